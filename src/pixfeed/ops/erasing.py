"""Transforms that erase random rectangles."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pixfeed.base import checks
from pixfeed.data.spec import Spec
from pixfeed.ops.base import OpTransform, Random, Transform
from pixfeed.ops.instructions import Call, Erase, Instruction
from pixfeed.ops.resampling import Pair
from pixfeed.ops.windows import Size, fill_pixel, fill_values, pixel_of

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op

_QUANTILES = 1 << 16


@functools.cache
def normal_quantiles() -> np.ndarray:
    """Return the lookup table from which kernels sample standard normal values."""
    normal = statistics.NormalDist()
    lower = [normal.inv_cdf((k + 0.5) / _QUANTILES) for k in range(_QUANTILES // 2)]
    return np.array([*lower, *(-z for z in reversed(lower))], np.float32)


@dataclass(frozen=True)
class Cutout(OpTransform):
    """Erase one rectangle of a fixed size at a random position.

    Its centre is uniform over the image, so it may extend past the edge.

    Args:
        size: The side of a square, or (height, width), in pixels.
        fill: The value for erased pixels: one number, or one per channel.

    >>> augmented = ds.map(T.Cutout(8))
    """

    size: Size
    fill: float | Sequence[float] = 0

    def __post_init__(self) -> None:
        self._check("size", checks.size)
        self._set(fill=fill_values(self.fill))

    def output(self, spec: Spec) -> Spec:
        fill_pixel(self, self.fill, spec)
        return spec

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import erasing

        return erasing.cutout

    def params(self, spec: Spec) -> tuple[Any, ...]:
        from pixfeed.kernels.images import erasing

        pixel = pixel_of(self, self.fill, spec)
        return erasing.CutoutParams(*checks.size("size", self.size), pixel)


@dataclass(frozen=True)
class RandomErasing(Random, Transform):
    """Erase a rectangle of random area and shape, fully inside the image.

    It usually comes after `Normalize`, as in torchvision and timm.

    Args:
        p: The probability of erasing, per image.
        scale: The range of the erased area, as a fraction of the image's.
        ratio: The range of the rectangle's height / width.
        value: One number, or one per channel. "random" is standard normal noise per pixel, and
            "random_color" is one such value per channel. Both need float32 images.
        max_count: The number of rectangles is sampled from 1 to this, and the area is divided
            between them.

    >>> augmented = ds.map(T.Normalize(0.5, 0.25), T.RandomErasing(0.25, value="random"))
    """

    p: float = 0.5
    scale: Pair = (0.02, 0.33)
    ratio: Pair = (0.3, 3.3)
    value: float | Sequence[float] | Literal["random", "random_color"] = 0
    _: KW_ONLY
    max_count: int = 1
    takes_planes = True

    def __post_init__(self) -> None:
        if isinstance(self.value, str):
            checks.choice("value (if not numbers)", self.value, ("random", "random_color"))
        else:
            self._set(value=fill_values(self.value))
        self._check("p", checks.number, 0, 1)
        self._check("scale", checks.interval, 0, 1)
        self._check("ratio", checks.interval, 0.001, 1000)
        self._check("max_count", checks.integer, 1, 1000)

    def _pixel(self, spec: Spec) -> bytes:
        if not isinstance(self.value, str):
            return fill_pixel(self, self.value, spec)
        if spec.dtype != np.float32:
            self.refuse(
                f"needs float32 for noise, but the images are {spec}. Put it after Normalize."
            )
        return b""

    def output(self, spec: Spec) -> Spec:
        self._pixel(spec)
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import erasing

        pixel = np.frombuffer(self._pixel(spec), np.uint8)
        params = erasing.Erasing(
            self.p, checks.pair("scale", self.scale), checks.pair("ratio", self.ratio),
            self.max_count, pixel, np.zeros(0, np.float32) if len(pixel) else normal_quantiles,
            each_value=self.value == "random",
        )  # fmt: skip
        return [Erase(Call(erasing.erase, params, salt), spec.channels if spec.planar else 1)]
