"""Colour, blur and noise augmentations."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Dtype, Range
from pixfeed.ops.base import OpTransform, Random, Transform
from pixfeed.ops.erasing import normal_quantiles
from pixfeed.ops.instructions import Call, Instruction
from pixfeed.ops.planner import Scaling
from pixfeed.ops.values import as_float32, back_from_float32, filter_output, white_of

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op

Amount = float | Sequence[float]


def _range_of(name: str, value: Any) -> Range:
    """Return a checked range. A single number is the distance from 1, or from 0 for hue."""
    centre, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, 1000)
    if not checks.is_sequence(value):
        distance = checks.number(name, value, 0, high)
        value = max(low, centre - distance), min(high, centre + distance)
    return checks.interval(name, value, low, high)


@dataclass(frozen=True)
class ColorJitter(OpTransform):
    """Randomly change the brightness, contrast, saturation and hue, in a random order.

    Each argument is a (low, high) range to sample uniformly, or a single number as in torchvision.
    Takes uint8 images.

    Args:
        brightness: A number x samples a factor from max(0, 1 - x) to 1 + x.
        contrast: A factor, sampled as for `brightness`.
        saturation: A factor, sampled as for `brightness`.
        hue: A number x, at most 0.5, samples a shift from -x to x, as a fraction of the colour
            circle.

    >>> augmented = ds.map(T.ColorJitter(0.4, 0.4, 0.4, 0.1))
    """

    brightness: Amount = 0
    contrast: Amount = 0
    saturation: Amount = 0
    hue: Amount = 0

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation", "hue"):
            self._check(name, _range_of)

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.jitter


@dataclass(frozen=True)
class RandomHSV(OpTransform):
    """Randomly shift the hue and scale the saturation and value in one step, as YOLO does.

    Each argument is a (low, high) range to sample uniformly, or a single number.

    Args:
        hue: A number x, at most 0.5, samples a shift from -x to x, as a fraction of the colour
            circle.
        saturation: A number x samples a factor from max(0, 1 - x) to 1 + x.
        value: A factor, sampled as for `saturation`.

    >>> augmented = ds.map(T.RandomHSV())
    """

    hue: Amount = 0.015
    saturation: Amount = 0.7
    value: Amount = 0.4

    def __post_init__(self) -> None:
        for name in ("hue", "saturation", "value"):
            self._check(name, _range_of)

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.scale_hsv


@dataclass(frozen=True)
class RandomGamma(OpTransform):
    """Apply a random gamma correction to a uint8 image, as torchvision's `adjust_gamma` does.

    On a scale of 0 to 1, each value x becomes `gain * x ** gamma`.

    Args:
        gamma: A fixed exponent, or a (low, high) range to sample uniformly. Above 1 darkens.

    >>> augmented = ds.map(T.RandomGamma((0.7, 1.5)))
    """

    gamma: Amount = (0.8, 1.2)
    gain: float = 1.0

    def __post_init__(self) -> None:
        self._check("gamma", checks.interval, 0, 1000)
        self._check("gain", checks.number, 0, 1000)

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.gamma


@dataclass(frozen=True)
class GaussianNoise(Random, Scaling):
    """Add Gaussian noise to each value of a uint8, uint16 or float image.

    `mean` and `sigma` are fractions of the full range: 255 for uint8, 65,535 for uint16 and 1 for
    floats.

    Args:
        sigma: A fixed standard deviation, or a (low, high) range to sample per image.
        clip: Clip floats to the range from black to white. Integers are always clipped.

    >>> augmented = ds.map(T.GaussianNoise(sigma=0.05))
    """

    mean: float = 0.0
    sigma: Amount = 0.1
    clip: bool = False

    def __post_init__(self) -> None:
        if max(checks.interval("sigma", self.sigma, 0, math.inf)) > 1:
            self.refuse(
                f"takes sigma as a fraction of white, so divide {self.sigma!r} by 255 for uint8"
            )
        self._check("mean", checks.number, -1, 1)
        self._check("sigma", checks.interval, 0, 1)
        self._check("clip", checks.flag)

    def output(self, spec: Spec) -> Spec:
        if spec.dtype.kind == "i":
            self.refuse(f"cannot tell the scale of {spec}. Put T.ToFloat(max_value=...) before it.")
        return filter_output(self, spec)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import noise

        calls, source = as_float32(spec)
        white = white_of(spec)
        low, high = checks.pair("sigma", self.sigma)
        limits = (0, white) if self.clip or spec.dtype.kind == "u" else (-math.inf, math.inf)
        sigma = low * white, high * white
        fields: Any = source, self.mean * white, sigma, limits, normal_quantiles
        call = Call(noise.add_noise, noise.AddedNoise(*fields), salt)
        return [*calls, call, *back_from_float32(spec)]


@dataclass(frozen=True)
class Grayscale(OpTransform):
    """Convert a uint8 image to grayscale, with the ITU-R 601 luma weights.

    Args:
        channels: 1, or 3 for three equal channels. By default the channel count is unchanged.

    >>> print(ds.map(T.Grayscale()).columns["image"])
    uint8[32, 32, 3]
    """

    channels: int | None = None

    def __post_init__(self) -> None:
        checks.choice("channels", self.channels, (None, 1, 3))

    def output(self, spec: Spec) -> Spec:
        return super().output(spec).replace(shape=(*spec.shape[:2], self.channels or spec.channels))

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.grayscale

    def params(self, spec: Spec) -> tuple[Any, ...]:
        from pixfeed.kernels.images import color

        return color.GrayscaleParams(self.channels or spec.channels)


@dataclass(frozen=True)
class Solarize(OpTransform):
    """Invert the uint8 values at or above `threshold`, which is from 0 to 256.

    >>> augmented = ds.map(T.Solarize(128))
    """

    threshold: float = 128

    def __post_init__(self) -> None:
        self._check("threshold", checks.number, 0, 256)

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.solarize


@dataclass(frozen=True)
class Binarize(OpTransform):
    """Set every nonzero value of a uint8 image to 255.

    >>> augmented = ds.map(T.Binarize())
    """

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.binarize


@dataclass(frozen=True)
class GaussianBlur(Random, Transform):
    """Blur each image with a Gaussian of random strength.

    uint8 and uint16 images keep their dtype. Other dtypes become float32.

    Args:
        kernel_size: An odd width in pixels. By default it spans six standard deviations.
        sigma: A fixed standard deviation in pixels, or a (low, high) range to sample per image.
        method: The library to match. "pillow" uses three box filters with `sigma` as Pillow's
            radius, and takes no `kernel_size`.

    >>> augmented = ds.map(T.GaussianBlur(5))
    """

    kernel_size: int | None = None
    sigma: Amount = (0.1, 2.0)
    _: KW_ONLY
    method: Literal["torchvision", "pillow"] = "torchvision"

    def __post_init__(self) -> None:
        if self.kernel_size is not None:
            checks.integer("kernel_size", self.kernel_size, 1, 1001)
            if self.kernel_size % 2 == 0:
                raise ConfigError(f"kernel_size must be odd, not {self.kernel_size}")
        self._check("sigma", checks.interval, 1e-6, 200)
        checks.choice("method", self.method, ("torchvision", "pillow"))
        if self.method == "pillow" and self.kernel_size:
            self.refuse("takes no kernel_size with method='pillow'")

    def output(self, spec: Spec) -> Spec:
        return filter_output(self, spec)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import filters

        calls, source = as_float32(spec)
        like_pillow = self.method == "pillow"
        radius = -1 if self.kernel_size is None else self.kernel_size // 2
        params = filters.Blur(checks.pair("sigma", self.sigma), radius, like_pillow)
        uint8_op = filters.box_blurs if like_pillow else filters.gaussian_blur
        call = Call(uint8_op if source == Dtype.UINT8 else filters.blur_floats, params, salt)
        return [*calls, call, *back_from_float32(spec)]


@dataclass(frozen=True)
class ShuffleChannels(OpTransform):
    """Put the channels of a uint8 image in random order, as SSD's photometric distortion does.

    >>> augmented = ds.map(T.ShuffleChannels())
    """

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.shuffle_channels
