"""The augmentation policies, which draw for each image among Pillow's operations."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.data.roles import Role, name_of
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Filter
from pixfeed.ops.autoaugment_tables import POLICIES, pairs_of
from pixfeed.ops.base import Geometric, Random, Transform
from pixfeed.ops.choices import OneOf
from pixfeed.ops.instructions import Call, Instruction
from pixfeed.ops.operations import NAMES, WARP_FILTERS, Fill, Operation, WarpFilter, pixel_of
from pixfeed.ops.windows import fill_values


class _Policy(Random, Geometric):
    def _records(self, spec: Spec) -> list[Any]:
        """A kernel's Policy for each operation that an image gets."""
        raise NotImplementedError

    def _check_warps(self, fill: Fill, filter: str) -> None:
        checks.choice("filter", filter, WARP_FILTERS)
        levels = tuple(checks.integer("fill", level, 0, 255) for level in np.ravel(fill).tolist())
        self._set(fill=levels if checks.is_sequence(fill) else levels[0])

    def output(self, spec: Spec) -> Spec:
        from pixfeed.kernels.images import augment

        self.check_input(augment.policy, spec)
        self._records(spec)
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import augment

        records = self._records(spec)
        if any(record.filter != Filter.NEAREST for record in records):
            from pixfeed.kernels.images.operations import smooth_policy

            return [Call(smooth_policy, record, salt) for record in records]
        return [Call(augment.policy, record, salt) for record in records]

    def for_second_image(self) -> Transform:
        return _MovesOf(self)


@dataclass(frozen=True)
class _MovesOf(_Policy):
    policy: _Policy

    def _records(self, spec: Spec) -> list[Any]:
        return [record._replace(moves_only=True) for record in self.policy._records(spec)]


@dataclass(frozen=True)
class RandAugment(_Policy):
    """`num_ops` of torchvision's 14 operations, drawn per image, at one `magnitude`.

    Args:
        num_ops: How many operations each image gets.
        magnitude: Their strength, as a bin.
        num_magnitude_bins: How many strengths there are.
        fill: The value of new pixels.
        filter: How warps interpolate.

    >>> augmented = ds.map(T.RandAugment())
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: Fill = 0
    filter: WarpFilter = "nearest"

    def __post_init__(self) -> None:
        checks.integer("num_ops", self.num_ops, 0, 100)
        bins = checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2, 10_000)
        checks.integer("magnitude", self.magnitude, 0, bins - 1)
        self._check_warps(self.fill, self.filter)

    def _records(self, spec: Spec) -> list[Any]:
        from pixfeed.kernels.images import augment

        bins, level = self.num_magnitude_bins, self.magnitude
        warps = pixel_of(self, self.fill, spec), WARP_FILTERS[self.filter]
        return [augment.Policy(turn, bins, level, False, *warps) for turn in range(self.num_ops)]


@dataclass(frozen=True)
class TrivialAugment(_Policy):
    """One operation at a drawn magnitude, over the ranges of torchvision's TrivialAugmentWide.

    Args:
        num_magnitude_bins: How many strengths there are.
        fill: The value of new pixels.
        filter: How warps interpolate.

    >>> augmented = ds.map(T.TrivialAugment())
    """

    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: Fill = 0
    filter: WarpFilter = "nearest"

    def __post_init__(self) -> None:
        checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2, 10_000)
        self._check_warps(self.fill, self.filter)

    def _records(self, spec: Spec) -> list[Any]:
        from pixfeed.kernels.images import augment

        warps = pixel_of(self, self.fill, spec), WARP_FILTERS[self.filter]
        return [augment.Policy(0, self.num_magnitude_bins, -1, True, *warps)]


class AutoAugment(OneOf):
    """One of a published policy's 25 pairs of operations, each of which has its own probability.

    Args:
        policy: "imagenet", "cifar10" or "svhn".
        filter: How warps interpolate.
        fill: The value of new pixels.
        ranges: Whose amounts the levels stand for, as in `Operation`.

    >>> augmented = ds.map(T.AutoAugment("cifar10"))
    """

    def __init__(
        self,
        policy: str = "imagenet",
        *,
        filter: WarpFilter = "nearest",
        fill: Fill = 0,
        ranges: str = "torchvision",
    ) -> None:
        top = 10 if str(ranges).startswith("timm") else 9
        self._set(policy=checks.choice("policy", getattr(policy, "value", policy), POLICIES))
        shared: dict[str, Any] = {"ranges": ranges, "filter": filter, "fill": fill}
        super().__init__(
            *(
                [Operation(name, level / top, p=p, **shared) for name, p, level in pair]
                for pair in pairs_of(vars(self)["policy"])
            )
        )

    def __repr__(self) -> str:
        return f"AutoAugment({vars(self)['policy']!r})"


@dataclass(frozen=True)
class AugMix(Random, Transform):
    """Blend the image with several chains of drawn operations, as torchvision does.

    Args:
        severity: From 1 to 10.
        mixture_width: The number of chains.
        chain_depth: The operations in each, or -1 to draw from 1 to 3.
        alpha: The parameter of the distributions that the weights are drawn from.
        all_ops: False leaves out the four that overlap with the corruption benchmark.
        filter: How warps interpolate.
        fill: The value of new pixels.

    >>> augmented = ds.map(T.AugMix())
    """

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    _: KW_ONLY
    filter: WarpFilter = "bilinear"
    fill: Fill = 0

    def __post_init__(self) -> None:
        checks.integer("severity", self.severity, 1, 10)
        checks.integer("mixture_width", self.mixture_width, 1, 100)
        checks.integer("chain_depth", self.chain_depth, -1, 100)
        checks.flag("all_ops", self.all_ops)
        checks.choice("filter", self.filter, WARP_FILTERS)
        self._set(alpha=checks.positive("alpha", self.alpha), fill=fill_values(self.fill))

    @property
    def is_geometric(self) -> bool:
        return True

    def carries(self, role: Role) -> bool:
        return name_of(role) == "objects"  # it blends several warps

    def route(self, spec: Spec, salt: int) -> list[Instruction]:
        return []

    def output(self, spec: Spec) -> Spec:
        from pixfeed.kernels.images import operations

        self.check_input(operations.augmix, spec)
        pixel_of(self, self.fill, spec)
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import operations

        left_out = ["identity", "invert", "solarize_add"]
        left_out += [] if self.all_ops else ["brightness", "color", "contrast", "sharpness"]
        records = tuple(
            Operation(name, ranges="augmix", filter=self.filter, fill=self.fill).params(spec)
            for name in NAMES
            if name not in left_out
        )
        sizes = self.severity, self.mixture_width, max(self.chain_depth, 0)
        params = operations.AugMixParams(records, *sizes, self.alpha)  # type: ignore[arg-type]
        return [Call(operations.augmix, params, salt)]
