"""Wraps another library's dataset: anything with a length whose items are dicts or tuples."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, SlotError
from pixfeed.base.system import hold_during_fork
from pixfeed.base.text import text_array
from pixfeed.codecs.conversion import Conversion, composited, has_transparency
from pixfeed.data.columns import spaced_rows
from pixfeed.data.derived_columns import SIZE
from pixfeed.data.image_refs import Images, as_image_refs
from pixfeed.data.nested import flattened
from pixfeed.data.schema import Info, Schema
from pixfeed.data.spec import TEXT, Lists, Spec, as_lists, looks_channels_first
from pixfeed.dataset import arrays
from pixfeed.dataset.callers import forwarding_row_keys
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Leaf, Request, Values
from pixfeed.ops.user import stack_if_alike

# Datasets are written for worker processes, so many seek in one open file or reuse a buffer. All
# share one lock, because two of them, such as torch's subsets, may share that file.
_READING = threading.RLock()
hold_during_fork(_READING)


def _is_safe_on_threads(source: Any) -> bool:
    """Return whether this is a torchvision or Hugging Face dataset that runs no user code."""
    module = type(source).__module__
    if module == "datasets.arrow_dataset":
        return bool(source.format["type"] != "custom")
    if not module.startswith("torchvision.datasets."):
        return False
    hooks = (
        getattr(source, name, None) for name in ("transform", "target_transform", "transforms")
    )
    loader = getattr(getattr(source, "loader", source), "__module__", None) or ""
    return all(hook is None for hook in hooks) and loader.startswith("torchvision.")


def _fields(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    names = itertools.chain(("image", "label"), (f"column{k}" for k in itertools.count(2)))
    return dict(zip(names, item if isinstance(item, tuple | list) else (item,), strict=False))


def _flat_fields(item: Any) -> dict[str, Any]:
    """Flatten an item. In (image, target), the target's fields get no "label." prefix."""
    flat = flattened(_fields(item))
    if isinstance(item, Mapping):
        return flat
    short = {name: name.removeprefix("label.") for name in flat}
    return {name if short[name] in flat else short[name]: value for name, value in flat.items()}


def _is_pillow_image(value: Any) -> bool:
    return hasattr(value, "getbands")


def _array(value: Any, is_image: bool, channels: int) -> np.ndarray:
    if _is_pillow_image(value):
        if is_image and not value.mode.startswith(("I", "F")):  # keep 16-bit and float pixels
            if channels != 4 and has_transparency(value):
                value = composited(value, Conversion())
            value = value.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        return np.atleast_3d(np.asarray(value))
    array = np.asarray(value)
    if is_image and looks_channels_first(array.shape):  # as torchvision's tensors are
        return array.transpose(1, 2, 0)
    return np.atleast_3d(array) if is_image else array


def _plain_spec(value: Any) -> Spec | None:
    with contextlib.suppress(ValueError):
        array = _array(value, False, 0)
        if array.dtype.kind in "SU":
            return TEXT.replace(shape=array.shape)
        return None if array.dtype == object else Spec(array.shape, array.dtype)
    return None


def _probed_spec(values: Sequence[Any], is_nested: bool) -> Spec | None:
    """Infer a field's spec from some of its values, or return None if no column can hold it."""
    specs = [_plain_spec(value) for value in values]
    first = specs[0]
    if (first is not None and not first.shape) or _is_pillow_image(values[0]):
        return first
    if first is not None and not is_nested:  # a nested array usually has an entry for each object
        is_image = first.is_image and first.shape[2] <= 4
        if is_image or (len(set(specs)) == 1 and 0 not in first.shape):
            return first
    with contextlib.suppress(SlotError):
        return as_lists(values).spec
    return None


class Foreign(Leaf):
    """A leaf that reads another library's dataset item by item, under a lock unless it is safe."""

    is_foreign = True

    def __init__(self, source: Any, channels: int | None) -> None:
        self.source, self.length = source, len(source)
        if not self.length:
            raise ConfigError(f"source is an empty {type(source).__name__}")
        self.needs_lock = not _is_safe_on_threads(source)
        with _READING:
            self._describe(channels)

    def _describe(self, channels: int | None) -> None:
        raw = [self.source[row] for row in spaced_rows(self.length).tolist()]
        items = [*map(_fields, raw)]
        plain = {name: spec for name, value in items[0].items() if (spec := _plain_spec(value))}
        self.keys = image, _ = arrays.supervised_keys(plain)
        if image not in plain or len(plain[image].shape) not in (2, 3):
            raise ConfigError(f"source has no image: its first item is {items[0]!r:.200}")
        grey = all(getattr(item[image], "mode", None) in ("1", "L") for item in items)
        self.channels = channels or (1 if grey else 3)
        self.specs = dict(self._probed([*map(_flat_fields, raw)], items[0]))
        self.names = tuple(name for name in self.specs if name in plain)
        self.spare = tuple(name for name in self.specs if name not in plain)
        self.measures = "size" not in self.specs
        self.specs.setdefault("size", SIZE)

    def _probed(
        self, items: list[dict[str, Any]], top: dict[str, Any]
    ) -> Iterator[tuple[str, Spec]]:
        for name in dict.fromkeys(name for item in items for name in item):
            values = [item[name] for item in items if item.get(name) is not None]
            if name == self.keys[0]:
                first = _array(values[0], True, self.channels)
                yield name, Spec((None, None, first.shape[2]), first.dtype)
            elif values and (spec := _probed_spec(values, name not in top)):
                is_stem = any(other.startswith(f"{name}.") for item in items for other in item)
                is_stem |= spec.is_list and not any(map(len, values)) and len(values) < len(items)
                if not is_stem:  # an empty list of records, whose fields are columns already
                    yield name, spec.sized(None, None) if spec.is_image else spec

    def _value(self, item: dict[str, Any], name: str, spec: Spec) -> Any:
        if name == "size" and self.measures:
            return np.array(_array(item[self.keys[0]], True, self.channels).shape[:2], np.int64)
        if spec.is_list:
            row = as_lists([item.get(name, [])])[0]
            if spec.dtype.kind == "U":
                return list(row)
            empty = np.empty([side or 0 for side in spec.shape], spec.dtype)
            return row.astype(spec.dtype, casting="same_kind") if len(row) else empty
        array = _array(item[name], name == self.keys[0], self.channels)
        if spec.is_image and Spec((None, None, *array.shape[2:]), array.dtype) != spec:
            raise DataError(f"{name} is {array.dtype}{list(array.shape)}, not {spec}")
        # The source may write its next item into the same buffer.
        return array if _is_pillow_image(item[name]) else array.copy()

    def read(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        if not names:
            return {}
        specs = {name: self.specs[name] or TEXT for name in names}
        found: dict[str, list[Any]] = {name: [] for name in names}
        guard: Any = _READING if self.needs_lock else contextlib.nullcontext()
        for slot, row in enumerate(rows.tolist()):
            try:
                with guard, forwarding_row_keys(request.row_keys, slot):
                    item = _flat_fields(self.source[row])
                    # Still under the lock, since Pillow reads a file only when it is converted.
                    for name, spec in specs.items():
                        found[name].append(self._value(item, name, spec))
            except Exception as error:
                raise SlotError(slot, f"{type(error).__name__}: {error}") from error
            request.space.charge(sum(getattr(some[-1], "nbytes", 0) for some in found.values()))
        return {name: _column(found[name], spec) for name, spec in specs.items()}


def _column(items: list[Any], spec: Spec) -> Images:
    if spec.is_image:
        return as_image_refs(items, spec)
    if spec.is_list:
        return Lists(items, spec)
    if spec == TEXT and all(item.dtype.kind == "U" and not item.ndim for item in items):
        return text_array([item.item() for item in items])
    return stack_if_alike(items) if items else np.empty((0, *spec.shape), spec.dtype)


def from_indexable(source: Any, *, channels: int | None = None) -> Dataset:
    """Wrap a torchvision, Hugging Face or any other map-style dataset.

    Items may be dicts, (image, label) tuples, or bare images. Images may be Pillow images, arrays
    or tensors. The fields of nested targets become spare columns with dotted names.

    Args:
        source: Any object with `__len__` and `__getitem__`.
        channels: Converts Pillow images to 1, 3 or 4 channels. The default is 1 if a sample of them
            is all greyscale, and otherwise 3.

    >>> pf.from_indexable([(np.zeros((4, 6, 3), "uint8"), 1)])
    Dataset('list', 1 rows, image: uint8[?, ?, 3], label: int64)
    """
    is_plain = isinstance(source, str | bytes | np.ndarray | Mapping)
    if is_plain or not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        hint = " For arrays, use from_arrays." if isinstance(source, np.ndarray | Mapping) else ""
        raise ConfigError(f"expected a dataset, not {type(source).__name__}.{hint}")
    if channels:
        channels = checks.choice("channels", channels, (1, 3, 4))
    node = Foreign(source, channels)
    label = node.keys[1]
    features = getattr(source, "features", None)
    names = getattr(source, "classes", None)
    if isinstance(features, Mapping):
        names = getattr(features.get(label), "names", None)
    label = label if label in node.names else None
    classes = {label: tuple(map(str, names))} if label and names is not None else {}
    schema = Schema(node.names, node.keys[0], label, node.spare, classes)
    return Dataset(node, schema, Info(type(source).__name__))
