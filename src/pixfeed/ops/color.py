"""Training transforms of single images: colour, blur and noise."""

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
from pixfeed.ops.values import NUMBERS, as_float32, back_from_float32, white_of

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op

Amount = float | Sequence[float]


def _range_of(name: str, value: Any) -> Range:
    """From a range, or from how far a factor may differ from 1, or a hue from 0."""
    centre, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, 1000)
    if not checks.is_sequence(value):
        reach = checks.number(name, value, 0, high)
        value = max(low, centre - reach), min(high, centre + reach)
    return checks.interval(name, value, low, high)


def _filtered(spec: Spec) -> Spec:
    """What a step that works in floats gives: uint8 and uint16 stay, and the rest are float32."""
    return spec if spec.dtype.name in ("uint8", "uint16") else spec.replace(dtype="float32")


@dataclass(frozen=True)
class ColorJitter(OpTransform):
    """Changes drawn from plus or minus each value, or from a range, in a random order.

    Args:
        brightness: How far it may change.
        contrast: How far it may change.
        saturation: How far it may change.
        hue: How far it may turn, up to 0.5.

    >>> augmented = ds.map(T.ColorJitter(0.4, 0.4, 0.4, 0.1))
    """

    brightness: Amount = 0
    contrast: Amount = 0
    saturation: Amount = 0
    hue: Amount = 0

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation", "hue"):
            self._set(**{name: _range_of(name, getattr(self, name))})

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.jitter

    def params(self, spec: Spec) -> tuple[Any, ...]:
        from pixfeed.kernels.images import color

        return color.Jitter(
            *(checks.pair(name, getattr(self, name)) for name in color.Jitter._fields)
        )


@dataclass(frozen=True)
class RandomHSV(OpTransform):
    """YOLO's colour change: turn the hue, and scale the saturation and the value, in one step.

    Args:
        hue: How far it may turn, as a share of the colour circle, or a range.
        saturation: How far its factor may differ from 1, or a range.
        value: Likewise.

    >>> augmented = ds.map(T.RandomHSV())
    """

    hue: Amount = 0.015
    saturation: Amount = 0.7
    value: Amount = 0.4

    def __post_init__(self) -> None:
        for name in ("hue", "saturation", "value"):
            self._set(**{name: _range_of(name, getattr(self, name))})

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.scale_hsv

    def params(self, spec: Spec) -> tuple[Any, ...]:
        return self.op.params(self.hue, self.saturation, self.value)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class RandomGamma(OpTransform):
    """Raise the values, on the scale of 0 to 1, to a random power, as `adjust_gamma` does.

    Args:
        gamma: The power, or the range to draw it from. More than 1 darkens.
        gain: A factor for the result.

    >>> augmented = ds.map(T.RandomGamma((0.7, 1.5)))
    """

    gamma: Amount = (0.8, 1.2)
    gain: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            gamma=checks.interval("gamma", self.gamma, 0, 1000),
            gain=checks.number("gain", self.gain, 0, 1000),
        )

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.gamma

    def params(self, spec: Spec) -> tuple[Any, ...]:
        return self.op.params(self.gamma, self.gain)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class GaussianNoise(Random, Scaling):
    """Add normal noise to each value of a uint8, uint16 or float image.

    Args:
        mean: The noise's mean, as a share of white: of 255, of 65,535 or of 1.
        sigma: Its deviation on that scale, or the range to draw it from.
        clip: Keeps floats between black and white too. Integers always are.

    >>> augmented = ds.map(T.GaussianNoise(sigma=0.05))
    """

    mean: float = 0.0
    sigma: Amount = 0.1
    clip: bool = False

    def __post_init__(self) -> None:
        if max(checks.interval("sigma", self.sigma, 0, math.inf)) > 1:
            self.refuse(
                f"takes sigma as a share of white, so divide {self.sigma!r} by 255 for uint8"
            )
        self._set(
            mean=checks.number("mean", self.mean, -1, 1),
            sigma=checks.interval("sigma", self.sigma, 0, 1),
            clip=checks.flag("clip", self.clip),
        )

    def output(self, spec: Spec) -> Spec:
        if spec.dtype.kind == "i":
            self.refuse(f"cannot tell the scale of {spec}. Put T.ToFloat(max_value=...) before it.")
        self._needs(spec, *NUMBERS)
        return _filtered(spec)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import noise

        (calls, source), white = as_float32(spec), white_of(spec)
        low, high = checks.pair("sigma", self.sigma)
        limits = (0, white) if self.clip or spec.dtype.kind == "u" else (-math.inf, math.inf)
        fields: Any = (
            source,
            self.mean * white,
            (low * white, high * white),
            limits,
            normal_quantiles,
        )
        call = Call(noise.add_noise, noise.AddedNoise(*fields), salt)
        return [*calls, call, *back_from_float32(spec)]


@dataclass(frozen=True)
class Grayscale(OpTransform):
    """Luma (ITU-R 601), in `channels` equal channels: by default as many as the image had.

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
    """Invert the values at or above `threshold`, which is from 0 to 256.

    >>> augmented = ds.map(T.Solarize(128))
    """

    threshold: float = 128

    def __post_init__(self) -> None:
        self._set(threshold=checks.number("threshold", self.threshold, 0, 256))

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.solarize

    def params(self, spec: Spec) -> tuple[Any, ...]:
        from pixfeed.kernels.images import color

        return color.SolarizeParams(self.threshold)


@dataclass(frozen=True)
class Binarize(OpTransform):
    """255 for every value but 0.

    >>> augmented = ds.map(T.Binarize())
    """

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.binarize


@dataclass(frozen=True)
class GaussianBlur(Random, Transform):
    """Blur with a deviation drawn from `sigma`. `kernel_size` is odd, by default six deviations.

    uint8 and uint16 images keep their dtype, and other numbers give float32.

    Args:
        kernel_size: The number of taps.
        sigma: The deviation, or the range to draw it from.
        method: "torchvision", or "pillow" for its three box filters, whose radius `sigma` is.

    >>> augmented = ds.map(T.GaussianBlur(5))
    """

    kernel_size: int | None = None
    sigma: Amount = (0.1, 2.0)
    _: KW_ONLY
    method: Literal["torchvision", "pillow"] = "torchvision"

    def __post_init__(self) -> None:
        if (
            self.kernel_size is not None
            and checks.integer("kernel_size", self.kernel_size, 1, 1001) % 2 == 0
        ):
            raise ConfigError(f"kernel_size must be odd, not {self.kernel_size}")
        self._set(sigma=checks.interval("sigma", self.sigma, 1e-6, 200))
        if (
            checks.choice("method", self.method, ("torchvision", "pillow")) == "pillow"
            and self.kernel_size
        ):
            self.refuse("takes no kernel_size with method='pillow'")

    def output(self, spec: Spec) -> Spec:
        self._needs(spec, *NUMBERS)
        return _filtered(spec)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import filters

        (calls, source), like_pillow = as_float32(spec), self.method == "pillow"
        radius = -1 if self.kernel_size is None else self.kernel_size // 2
        params = filters.Blur(checks.pair("sigma", self.sigma), radius, like_pillow)
        of_bytes = filters.box_blurs if like_pillow else filters.gaussian_blur
        call = Call(of_bytes if source == Dtype.UINT8 else filters.blur_floats, params, salt)
        return [*calls, call, *back_from_float32(spec)]


@dataclass(frozen=True)
class ShuffleChannels(OpTransform):
    """Put the channels in a drawn order, as the last step of SSD's colour changes does.

    >>> augmented = ds.map(T.ShuffleChannels())
    """

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.shuffle_channels
