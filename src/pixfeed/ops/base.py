"""What all transforms have in common, and the draws that they are given."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.data.roles import Role, name_of
from pixfeed.data.spec import Spec
from pixfeed.ops.instructions import Call, Instruction

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op


class RowKeys(NamedTuple):
    """Image i draws from a hash of `key`, `counters[i]` and the transform's salt."""

    key: int
    counters: np.ndarray

    def take(self, slots: Any) -> "RowKeys":
        return RowKeys(self.key, self.counters[slots])


class Transform:
    """One step of `Dataset.map`.

    To write your own, subclass it and define one of two methods:

    - `expand(self)` gives the transforms that it stands for, which may include a `Compiled`. They
      fuse with their neighbours, and run without the GIL.
    - `apply(self, image)` gives the new image, in Python, as the function of an `Apply` does. Add
      an argument `rng` to draw. Set `is_geometric = True` if it moves pixels.

    >>> class Darken(T.Transform):
    ...     def apply(self, image):
    ...         return image // 2
    >>> int(ds.map(Darken())[0]["image"].max()) < 128
    True
    """

    # What follows is the protocol of the built-in transforms, which are frozen dataclasses.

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

    @property
    def takes_planes(self) -> bool:
        """Whether it also works on images that are already channels-first."""
        return False

    def output(self, spec: Spec) -> Spec:
        """What this makes of such images. Raises ConfigError if it cannot take them."""
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        """The kernel calls for images that `output` has accepted."""
        raise NotImplementedError

    def for_classes(self, count: int) -> "Transform":
        """Itself, with what it left to the dataset filled in. `count` is 0 if it is not known."""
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
        """Whether a column with this role can stay in line with the image."""
        return not self.is_geometric

    def route(self, spec: Spec, salt: int) -> list[Instruction]:
        """Those of its instructions that masks, boxes and keypoints follow."""
        own = self.instructions(spec, salt) if self.is_geometric else []
        return [instruction for instruction in own if instruction.call().op.geometry]  # type: ignore[union-attr]

    def for_second_image(self) -> "Transform | None":
        """What it does to a column with the role "image", or None if it leaves that alone."""
        return None

    def refuse_role(self, column: str, role: Role) -> NoReturn:
        self.refuse(
            f"cannot carry {column!r}, whose role is {name_of(role)!r}, so it would no longer "
            "line up with the image. If you do not need it, drop it with select()."
        )

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def refuse(self, reason: str) -> NoReturn:
        raise ConfigError(f"{type(self).__name__} {reason}")

    def _needs(self, spec: Spec, *dtypes: str) -> None:
        if spec.dtype.name not in dtypes:
            remedy = "Put it before ToFloat, Normalize and Cast, or give it uint8 images"
            if spec.dtype.kind in "iub":
                remedy = "Convert the array to that first"
            self.refuse(f"needs {' or '.join(dtypes)} images, but these are {spec}. {remedy}.")

    def check_input(self, op: "Op", spec: Spec) -> None:
        """Refuse images that an op does not declare."""
        if op.dtypes is not None:
            self._needs(spec, *op.dtypes)
        if op.channels is not None and spec.channels not in op.channels:
            wanted = " or ".join(map(str, op.channels))
            self.refuse(f"needs {wanted} channels, but the images are {spec}. Add ToRGB() first.")


class OpTransform(Transform):
    """A transform that is one op, whose declaration says what it takes and whether it draws."""

    @property
    def op(self) -> "Op":
        raise NotImplementedError

    def params(self, spec: Spec) -> tuple[Any, ...]:
        """The op's record, for such images."""
        return self.op.params()  # type: ignore[no-any-return]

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
    """Marks a transform that draws."""

    @property
    def is_random(self) -> bool:
        return True


class AlsoForSecondImages(Transform):
    """For a transform that a column with the role "image" undergoes too, with the same draws."""

    def for_second_image(self) -> Transform | None:
        return self


class Geometric(AlsoForSecondImages):
    """Marks a transform that moves pixels."""

    @property
    def is_geometric(self) -> bool:
        return True

    def carries(self, role: Role) -> bool:
        return True


SaltedSteps = tuple[tuple[Transform, int], ...]


def with_salts(transforms: Iterable[Transform], first: int) -> SaltedSteps:
    """Number the random transforms from `first`, so that adding a fixed one moves no draw."""
    result = []
    for transform in transforms:
        result.append((transform, first))
        first += transform.is_random
    return tuple(result)
