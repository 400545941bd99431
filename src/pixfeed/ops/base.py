"""What all transforms have in common, and the draws that they are given."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from pixfeed.base import opcodes as codes
from pixfeed.base.errors import ConfigError
from pixfeed.ops.spec import Spec

if TYPE_CHECKING:
    from pixfeed.ops.instructions import Instruction

DTYPE_CODES = {"uint8": codes.UINT8, "float32": codes.FLOAT32, "bfloat16": codes.BFLOAT16}


class Draws(NamedTuple):
    """Image i draws from a hash of `key`, `counters[i]` and the transform's salt."""

    key: int
    counters: np.ndarray

    def take(self, slots: Any) -> "Draws":
        return Draws(self.key, self.counters[slots])


@dataclasses.dataclass(frozen=True)
class Transform:
    """A frozen, picklable description of one step, checked when it is built."""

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

    def instructions(self, spec: Spec, salt: int) -> list["Instruction"]:
        """The kernel calls for images that `output` has accepted."""
        raise NotImplementedError

    def for_classes(self, count: int) -> "Transform":
        """Itself, with what it left to the dataset filled in. `count` is 0 if it is not known."""
        return self

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _refuse(self, reason: str) -> NoReturn:
        raise ConfigError(f"{type(self).__name__} {reason}")

    def _needs(self, spec: Spec, *dtypes: str) -> None:
        if spec.dtype.name not in dtypes:
            remedy = "Put it before ToFloat, Normalize and Cast, or give it uint8 images"
            if spec.dtype.kind in "iub":
                remedy = "Convert the array to that first"
            self._refuse(f"needs {' or '.join(dtypes)} images, but these are {spec}. {remedy}.")

    def _needs_color_bytes(self, spec: Spec) -> None:
        self._needs(spec, "uint8")
        if spec.channels not in (1, 3):
            self._refuse(f"needs 1 or 3 channels, but the images are {spec}. Add ToRGB() first.")


class Random:
    """Marks a transform that draws."""

    @property
    def is_random(self) -> bool:
        return True


class Geometric:
    """Marks a transform that moves pixels."""

    @property
    def is_geometric(self) -> bool:
        return True


def chain_of(name: str, transforms: Any) -> tuple[Transform, ...]:
    """One transform, or lists of them, as a flat tuple."""
    if isinstance(transforms, Transform):
        return (transforms,)
    if isinstance(transforms, list | tuple):
        return tuple(step for item in transforms for step in chain_of(name, item))
    hint = ""
    if isinstance(transforms, type) and issubclass(transforms, Transform):
        hint = f" Call it: {transforms.__name__}()."
    elif callable(transforms):
        hint = " Wrap a function of your own in Apply."
    raise ConfigError(f"{name} takes pixfeed transforms, not {transforms!r}.{hint}")


Salted = tuple[tuple[Transform, int], ...]


def with_salts(transforms: Iterable[Transform], first: int) -> Salted:
    """Number the random transforms from `first`, so that adding a fixed one moves no draw."""
    result = []
    for transform in transforms:
        result.append((transform, first))
        first += transform.is_random
    return tuple(result)
