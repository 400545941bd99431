"""The augmentation policies, which draw for each image among Pillow's operations."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from pixfeed.base import checks
from pixfeed.ops.base import Geometric, Random, Transform
from pixfeed.ops.instructions import Call, Instruction
from pixfeed.ops.spec import Spec


class _Policy(Random, Geometric):
    def _records(self) -> list[Any]:
        """A kernel's Policy for each operation that an image gets."""
        raise NotImplementedError

    def output(self, spec: Spec) -> Spec:
        from pixfeed.kernels.images import augment

        self.check_input(augment.policy, spec)
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import augment

        return [Call(augment.policy, record, salt) for record in self._records()]

    def for_second_image(self) -> Transform:
        return _MovesOf(self)


@dataclass(frozen=True)
class _MovesOf(_Policy):
    policy: _Policy

    def _records(self) -> list[Any]:
        return [record._replace(moves_only=True) for record in self.policy._records()]


@dataclass(frozen=True)
class RandAugment(_Policy):
    """`num_ops` of torchvision's 14 operations, drawn per image, at one `magnitude`.

    Args:
        num_ops: How many operations each image gets.
        magnitude: Their strength, as a bin.
        num_magnitude_bins: How many strengths there are.
        fill: The value of new pixels.

    >>> augmented = ds.map(T.RandAugment())
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: int = 0

    def __post_init__(self) -> None:
        checks.integer("num_ops", self.num_ops, 0, 100)
        bins = checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2, 10_000)
        checks.integer("magnitude", self.magnitude, 0, bins - 1)
        checks.integer("fill", self.fill, 0, 255)

    def _records(self) -> list[Any]:
        from pixfeed.kernels.images import augment

        bins, level = self.num_magnitude_bins, self.magnitude
        return [augment.Policy(turn, bins, level, False, self.fill) for turn in range(self.num_ops)]


@dataclass(frozen=True)
class TrivialAugment(_Policy):
    """One operation at a drawn magnitude, over the ranges of torchvision's TrivialAugmentWide.

    Args:
        num_magnitude_bins: How many strengths there are.
        fill: The value of new pixels.

    >>> augmented = ds.map(T.TrivialAugment())
    """

    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: int = 0

    def __post_init__(self) -> None:
        checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2, 10_000)
        checks.integer("fill", self.fill, 0, 255)

    def _records(self) -> list[Any]:
        from pixfeed.kernels.images import augment

        return [augment.Policy(0, self.num_magnitude_bins, magnitude=-1, wide=True, fill=self.fill)]
