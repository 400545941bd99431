"""Training transforms of single images: colour and blur."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.data.spec import Spec
from pixfeed.ops.base import OpTransform

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op

Amount = float | Sequence[float]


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
            centre, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, 1000)
            if not checks.is_sequence(value := getattr(self, name)):
                reach = checks.number(name, value, 0, high)
                value = max(low, centre - reach), min(high, centre + reach)
            self._set(**{name: checks.interval(name, value, low, high)})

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

        return color.Grayscale(self.channels or spec.channels)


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

        return color.Solarize(self.threshold)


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
class GaussianBlur(OpTransform):
    """Blur with a deviation drawn from `sigma`. `kernel_size` is odd, by default six deviations.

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
            self._refuse("takes no kernel_size with method='pillow'")

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import filters

        return filters.box_blurs if self.method == "pillow" else filters.gaussian_blur

    def params(self, spec: Spec) -> tuple[Any, ...]:
        from pixfeed.kernels.images import filters

        radius = -1 if self.kernel_size is None else self.kernel_size // 2
        return filters.Blur(checks.pair("sigma", self.sigma), radius)


@dataclass(frozen=True)
class ShuffleChannels(OpTransform):
    """Put the channels in a drawn order, as the last step of SSD's colour changes does.

    >>> augmented = ds.map(T.ShuffleChannels())
    """

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import color

        return color.shuffle_channels
