"""The base classes of all transforms, and the keys that seed their random parameters."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.data.roles import Role, name_of
from pixfeed.data.spec import Spec
from pixfeed.ops.instructions import Call, Instruction

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op


class RowKeys(NamedTuple):
    """The random keys of a batch's rows.

    Image i gets its random numbers from a hash of `key`, `counters[i]` and the transform's salt, an
    integer that keeps different transforms independent.
    """

    key: int
    counters: np.ndarray

    def take(self, slots: Any) -> "RowKeys":
        return RowKeys(self.key, self.counters[slots])


class Transform:
    """The base class of the steps that `Dataset.map` takes.

    To write your own, subclass it and define one of two methods:

    - `expand(self)` returns a list of other transforms, which may include a `Compiled`. They fuse
      with their neighbours and run without the GIL.
    - `apply(self, image)` returns the new image. It runs in Python, like the function of an
      `Apply`. Add an argument `rng` to get a seeded NumPy generator. Set `is_geometric = True` if
      it moves pixels.

    >>> class Darken(T.Transform):
    ...     def apply(self, image):
    ...         return image // 2
    >>> int(ds.map(Darken())[0]["image"].max()) < 128
    True
    """

    # What follows is the protocol of the built-in transforms, which are frozen dataclasses.

    takes_planes = False  # whether it also accepts channels-first images

    @property
    def is_random(self) -> bool:
        return False

    @property
    def is_geometric(self) -> bool:
        """Whether pixels move, so that a mask beside the image would no longer match it."""
        return False

    @property
    def is_compiled(self) -> bool:
        return True

    def output(self, spec: Spec) -> Spec:
        """Return the spec of the output images. Raises ConfigError if the input is unsupported."""
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        """Return the kernel calls for an input spec that `output` has accepted."""
        raise NotImplementedError

    def for_classes(self, count: int) -> "Transform":
        """Return the transform with the dataset's class count filled in (0 means unknown)."""
        return self

    @property
    def acts_on_roles(self) -> bool:
        """Whether masks, boxes or keypoints may change."""
        return self.is_geometric

    @property
    def needs_boxes(self) -> bool:
        return False

    @property
    def needs_mask(self) -> bool:
        return False

    def carries(self, role: Role) -> bool:
        """Return whether a column with this role stays aligned with the transformed image."""
        return not self.is_geometric

    def route(self, spec: Spec, salt: int) -> list[Instruction]:
        """Return the geometric instructions, which masks, boxes and keypoints must follow."""
        own = self.instructions(spec, salt) if self.is_geometric else []
        return [instruction for instruction in own if instruction.call().op.geometry]  # type: ignore[union-attr]

    def for_second_image(self) -> "Transform | None":
        """Return the transform for other columns with the role "image", or None to skip them."""
        return None

    def refuse_role(self, column: str, role: Role) -> NoReturn:
        self.refuse(
            f"cannot carry {column!r}, whose role is {name_of(role)!r}, so it would no longer "
            "line up with the image. If you do not need it, drop it with select()."
        )

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _check(self, name: str, check: Callable[..., Any], *bounds: float) -> None:
        """Replace a field with the plain form that a function of `checks` returns for it."""
        object.__setattr__(self, name, check(name, getattr(self, name), *bounds))

    def refuse(self, reason: str) -> NoReturn:
        raise ConfigError(f"{type(self).__name__} {reason}")

    def _needs(self, spec: Spec, *dtypes: str) -> None:
        if spec.dtype.name not in dtypes:
            remedy = "Put it before ToFloat, Normalize and Cast, or give it uint8 images"
            if spec.dtype.kind in "iub":
                remedy = "Convert the array to that first"
            self.refuse(f"needs {' or '.join(dtypes)} images, but these are {spec}. {remedy}.")

    def check_input(self, op: "Op", spec: Spec) -> None:
        """Raise ConfigError if `op` does not support the images' dtype or channel count."""
        if op.dtypes is not None:
            self._needs(spec, *op.dtypes)
        if op.channels is not None and spec.channels not in op.channels:
            wanted = " or ".join(map(str, op.channels))
            self.refuse(f"needs {wanted} channels, but the images are {spec}. Add ToRGB() first.")


class OpTransform(Transform):
    """A transform made of one kernel op, which declares its input types and its randomness."""

    @property
    def op(self) -> "Op":
        raise NotImplementedError

    def params(self, spec: Spec) -> tuple[Any, ...]:
        """Return the op's parameter record for this input spec.

        By default, it is filled from the transform's fields that have the same names.
        """
        record: Any = self.op.params
        fields = {name: getattr(self, name) for name in record._fields if hasattr(self, name)}
        return record(**fields)  # type: ignore[no-any-return]

    @property
    def is_random(self) -> bool:
        return self.op.is_random

    @property
    def is_geometric(self) -> bool:
        return self.op.geometry is not None

    def output(self, spec: Spec) -> Spec:
        self.check_input(self.op, spec)
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return [Call(self.op, self.params(spec), salt)]


class Random:
    """A mixin for transforms that sample random parameters."""

    is_random = True


class AlsoForSecondImages(Transform):
    """A transform that also applies to other "image" columns, with the same random parameters."""

    def for_second_image(self) -> Transform | None:
        return self


class Geometric(AlsoForSecondImages):
    """A transform that moves pixels, and moves masks, boxes and keypoints with them."""

    is_geometric = True

    def carries(self, role: Role) -> bool:
        return True


SaltedSteps = tuple[tuple[Transform, int], ...]


def with_salts(transforms: Iterable[Transform], first: int) -> SaltedSteps:
    """Pair each transform with a salt, counting from `first`.

    Only random transforms advance the count, so inserting a deterministic one leaves the random
    numbers of the others unchanged.
    """
    result = []
    for transform in transforms:
        result.append((transform, first))
        if transform.is_random:
            first += 1
    return tuple(result)
