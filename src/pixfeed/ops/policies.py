"""Augmentation policies, which sample Pillow operations for each image."""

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
from pixfeed.ops.operations import NAMES, WARP_FILTERS, Fill, Operation, WarpFilter
from pixfeed.ops.windows import fill_values, pixel_of


class _Policy(Random, Geometric):
    def _records(self, spec: Spec) -> list[Any]:
        """Return one `augment.Policy` record for each operation that an image gets."""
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
        return _GeometryOnly(self)


@dataclass(frozen=True)
class _GeometryOnly(_Policy):
    """Only the geometric operations of a policy, for a second image that keeps its colours."""

    policy: _Policy

    def _records(self, spec: Spec) -> list[Any]:
        return [record._replace(moves_only=True) for record in self.policy._records(spec)]


@dataclass(frozen=True)
class RandAugment(_Policy):
    """Apply `num_ops` random operations to each uint8 image, from torchvision's set of 14.

    Args:
        magnitude: The strength of every operation, from 0 to `num_magnitude_bins` - 1.
        fill: The value for pixels outside the source image: one integer, or one per channel.
        filter: The interpolation for geometric operations, as in `Operation`.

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
        return [augment.Policy(index, bins, level, False, *warps) for index in range(self.num_ops)]


@dataclass(frozen=True)
class TrivialAugment(_Policy):
    """Apply one random operation at a random strength, as torchvision's TrivialAugmentWide does.

    Args:
        num_magnitude_bins: The number of evenly spaced strengths to sample from.
        fill: The value for pixels outside the source image: one integer, or one per channel.
        filter: The interpolation for geometric operations, as in `Operation`.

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
    """Apply one of the 25 sub-policies of a published AutoAugment policy to each image.

    A sub-policy is two operations, each with its own probability and magnitude.

    Args:
        policy: "imagenet", "cifar10" or "svhn".
        filter: The interpolation for geometric operations, as in `Operation`.
        fill: The value for pixels outside the source image: one number, or one per channel.
        ranges: The table that maps magnitudes to amounts, as in `Operation`.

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
    """Blend each image with several randomly augmented copies, as torchvision's AugMix does.

    The copies are warped differently, so masks, boxes and keypoints are not supported.

    Args:
        severity: The strength of the operations, from 1 to 10.
        mixture_width: The number of augmented copies.
        chain_depth: The number of operations per copy, or -1 to sample it from 1 to 3.
        alpha: The parameter of the Dirichlet and beta distributions of the blending weights.
        all_ops: False leaves out brightness, color, contrast and sharpness, which overlap with the
            corruption benchmarks.
        filter: The interpolation for geometric operations, as in `Operation`.
        fill: The value for pixels outside the source image: one number, or one per channel.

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
    is_geometric = True

    def __post_init__(self) -> None:
        checks.integer("severity", self.severity, 1, 10)
        checks.integer("mixture_width", self.mixture_width, 1, 100)
        checks.integer("chain_depth", self.chain_depth, -1, 100)
        checks.flag("all_ops", self.all_ops)
        checks.choice("filter", self.filter, WARP_FILTERS)
        self._check("alpha", checks.positive)
        self._set(fill=fill_values(self.fill))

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
        if not self.all_ops:
            left_out += ["brightness", "color", "contrast", "sharpness"]
        records = tuple(
            Operation(name, ranges="augmix", filter=self.filter, fill=self.fill).params(spec)
            for name in NAMES
            if name not in left_out
        )
        sizes = self.severity, self.mixture_width, max(self.chain_depth, 0)
        params = operations.AugMixParams(records, *sizes, self.alpha)  # type: ignore[arg-type]
        return [Call(operations.augmix, params, salt)]
