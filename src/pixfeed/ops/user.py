"""Transforms that call a user's Python function, and the base class of batch transforms."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.hashing import key_of
from pixfeed.base.lazy import cached_property
from pixfeed.data.image_refs import ImageArrays
from pixfeed.data.spec import Lists, Spec, as_lists
from pixfeed.ops import torch_steps
from pixfeed.ops.base import OpTransform, RowKeys, Transform
from pixfeed.ops.planner import Interpreted
from pixfeed.ops.scenes import Scene

Batch = dict[str, Any]


def stack_if_alike(items: list[np.ndarray], planar: bool = False) -> ImageArrays:
    """Stack the items if their shapes match, and otherwise return the list.

    Raises SlotError if they differ in anything but height and width.
    """
    first = items[0]
    for slot, item in enumerate(items):
        axis = 0 if planar else -1
        alike = item.ndim == first.ndim == 3 and item.shape[axis] == first.shape[axis]
        same_type = item.dtype == first.dtype or item.dtype.kind == first.dtype.kind == "U"
        if not same_type or not (alike or item.shape == first.shape):
            raise SlotError(
                slot,
                f"it gives {item.dtype}{list(item.shape)} where the row before gave "
                f"{first.dtype}{list(first.shape)}",
            )
    return np.stack(items) if all(item.shape == first.shape for item in items) else items


class Calling(Transform):
    """A transform that calls a user's function, with a seeded generator if it accepts one."""

    fn: Callable[..., Any]
    is_compiled = False

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ConfigError(f"fn must be callable, not {self.fn!r}")

    @cached_property
    def _rng_argument(self) -> str | None:
        """How `fn` takes a generator: by "keyword", by "position", or not at all (None)."""
        try:
            parameters = list(inspect.signature(self.fn).parameters.values())[1:]
        except (TypeError, ValueError):
            return None
        if any(p.name == "rng" and p.kind != p.POSITIONAL_ONLY for p in parameters):
            return "keyword"
        if parameters:
            second = parameters[0]
            if second.kind <= second.POSITIONAL_OR_KEYWORD and second.default is second.empty:
                return "position"
        return None

    @property
    def is_random(self) -> bool:
        return self._rng_argument is not None

    @property
    def is_geometric(self) -> bool:
        return torch_steps.moves_pixels(self.fn)

    def _call(
        self, value: Any, row_keys: RowKeys, slot: int, salt: int, planar: bool = False
    ) -> Any:
        try:
            if torch_steps.is_v2(self.fn):
                result = torch_steps.call_v2(self.fn, value, planar)
            elif self._rng_argument is None:
                result = self.fn(value)
            else:
                seed = key_of(row_keys.key, row_keys.counters[slot], salt) % 2**64
                rng = np.random.default_rng(seed)
                by_name = self._rng_argument == "keyword"
                result = self.fn(value, rng=rng) if by_name else self.fn(value, rng)
        except Exception as error:
            reason = f"{self._name} raised {type(error).__name__}: {error}"
            raise SlotError(slot, reason) from error
        if slot == 0 and result is value and torch_steps.gives_arrays_to_v2(self.fn):
            raise SlotError(
                slot,
                f"{self._name} gave its array back untouched, because torchvision's v2 transforms "
                "pass over NumPy arrays. Pass the transform itself, as in T.Apply(transform), or "
                "port it with T.from_torchvision(transform).",
            )
        return result

    @property
    def _name(self) -> str:
        return f"{type(self).__name__}({getattr(self.fn, '__name__', self.fn)})"

    def checked_array(self, result: Any, slot: int) -> np.ndarray:
        array = np.asarray(result)
        is_numbers_or_text = array.dtype != object or all(isinstance(v, str) for v in array.flat)
        if not is_numbers_or_text or (array.ndim >= 2 and array.size == 0):
            what = f"an empty array {array.shape}" if array.size == 0 else type(result).__name__
            raise SlotError(slot, f"{self._name} must return an array, but returned {what}")
        return array


@dataclass(frozen=True)
class Apply(Calling, Interpreted):
    """Call `fn(image)` on each image. It runs in Python, with the GIL.

    Args:
        fn: Takes an array and returns one. If it takes a second argument, or one named `rng`, it is
            passed a seeded NumPy generator.
        column: Apply `fn` to the values of this column instead of the image.

    >>> augmented = ds.map(T.Apply(lambda image: 255 - image))
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    column: str | None = None

    def run_in_python(
        self, images: ImageArrays, spec: Spec, row_keys: RowKeys, salt: int, scene: Scene | None
    ) -> ImageArrays:
        if isinstance(images, Lists):
            return as_lists([self._call(row, row_keys, k, salt) for k, row in enumerate(images)])
        results = []
        for slot, image in enumerate(images):
            result = self.checked_array(self._call(image, row_keys, slot, salt, spec.planar), slot)
            results.append(result[..., None] if result.ndim == 2 and image.ndim == 3 else result)
        return stack_if_alike(results, spec.planar)


@dataclass(frozen=True)
class _Subclassed(Apply):
    """The adapter that runs the `apply` method of a user's Transform subclass."""

    @property
    def _owner(self) -> Transform:
        return self.fn.__self__  # type: ignore[attr-defined, no-any-return]

    @property
    def is_geometric(self) -> bool:
        return self._owner.is_geometric

    @property
    def _name(self) -> str:
        return type(self._owner).__name__


def _built_in(transform: Transform) -> tuple[Transform, ...]:
    """Replace a user's Transform subclass with built-in transforms.

    The planner caches by equality, so it must only see classes whose equality is reliable.
    """
    name = type(transform).__name__
    if hasattr(transform, "expand"):
        return chain_of(f"{name}.expand", transform.expand())
    if hasattr(transform, "apply"):
        return (_Subclassed(transform.apply),)
    if not isinstance(transform, OpTransform) and not any(
        dataclasses.is_dataclass(kind) and kind.__module__.startswith("pixfeed.")
        for kind in type(transform).__mro__
    ):
        raise ConfigError(f"{name} must define apply(self, image) or expand(self)")
    return (transform,)


def chain_of(name: str, transforms: Any) -> tuple[Transform, ...]:
    """Flatten a transform, or nested lists of transforms, to a tuple of built-in ones."""
    if isinstance(transforms, Transform):
        return _built_in(transforms)
    if isinstance(transforms, list | tuple):
        return tuple(step for item in transforms for step in chain_of(name, item))
    hint = ""
    if isinstance(transforms, type) and issubclass(transforms, Transform):
        hint = f" Call it: {transforms.__name__}()."
    elif callable(transforms):
        hint = " Wrap a function of your own in Apply."
    raise ConfigError(f"{name} takes pixfeed transforms, not {transforms!r}.{hint}")


def _are_mixed_images(values: Any) -> bool:
    is_arrays = isinstance(values, list) and all(isinstance(it, np.ndarray) for it in values)
    return is_arrays and len({it.shape for it in values}) > 1 and values[0].ndim > 1


class BatchTransform(Transform):
    """A transform that needs the whole batch, and so works only in a Loader."""

    target: ClassVar[str | None] = None  # the column it adds to replace the label, if any
    is_compiled = False

    def outputs(
        self, specs: dict[str, Spec | None], keys: tuple[str, str | None]
    ) -> dict[str, Spec | None]:
        """Return the specs of the added or changed columns. `keys` name the image and the label."""
        raise NotImplementedError

    def apply_batch(
        self, batch: Batch, spec: Spec, keys: tuple[str, str | None], row_keys: RowKeys, salt: int
    ) -> Batch:
        raise NotImplementedError


@dataclass(frozen=True)
class ApplyBatch(Calling, BatchTransform):
    """Call `fn(images)` on each batch that a Loader makes. It runs in Python, with the GIL.

    Args:
        fn: Takes the batch's image array and returns one. Images of mixed sizes come as a list, and
            may be returned as one. It can take a seeded generator, as in `Apply`.
        columns: Pass `fn` a dict of all columns, and expect a dict back. Columns that it leaves out
            are unchanged.
        drop: Columns to remove from the batch after `fn` has run.

    >>> augmented = ds.map(T.ApplyBatch(lambda images: images // 2))
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    columns: bool = False
    drop: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if checks.flag("columns", self.columns) and torch_steps.is_v2(self.fn):
            self.refuse("gives torchvision's transforms the images alone: leave out columns=True")
        self._set(drop=(self.drop,) if isinstance(self.drop, str) else tuple(self.drop))

    def outputs(
        self, specs: dict[str, Spec | None], keys: tuple[str, str | None]
    ) -> dict[str, Spec | None]:
        return dict.fromkeys(specs if self.columns else keys[:1])

    def apply_batch(
        self, batch: Batch, spec: Spec, keys: tuple[str, str | None], row_keys: RowKeys, salt: int
    ) -> Batch:
        given = dict(batch) if self.columns else batch[keys[0]]
        result = self._call(given, row_keys, 0, salt, spec.planar)
        if self.columns and not isinstance(result, dict):
            raise SlotError(0, f"{self._name} must return a dict, not {type(result).__name__}")
        made = result if self.columns else {keys[0]: result}
        made = {name: value for name, value in made.items() if name not in self.drop}
        for name, value in made.items():
            if value is None and self.columns:
                raise SlotError(0, f"{self._name} gave None for {name!r}; to drop it, pass drop=")
        lists: Batch = {k: as_lists(v) for k, v in made.items() if isinstance(batch.get(k), Lists)}
        lists |= {k: v for k, v in made.items() if k not in lists and _are_mixed_images(v)}
        made = {k: lists.get(k) or self.checked_array(value, 0) for k, value in made.items()}
        for name, value in made.items():
            shape = (len(value),) if name in lists else value.shape
            if shape[:1] != (len(row_keys.counters),):
                rows = f"{len(row_keys.counters)} rows"
                raise SlotError(0, f"{self._name} got {rows} but gave {name!r} as {shape}")
        return batch | made
