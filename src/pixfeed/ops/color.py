"""Training transforms of single images: colour, blur, Cutout and the augmentation policies."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.ops.base import Geometric, Random, Transform
from pixfeed.ops.instructions import Call, Instruction
from pixfeed.ops.spec import Spec
from pixfeed.ops.windows import Size, fill_pixel, fill_values

Range = float | Sequence[float]


class _OnBytes(Transform):
    def output(self, spec: Spec) -> Spec:
        self._needs(spec, "uint8")
        return spec


class _OnColor(Transform):
    def output(self, spec: Spec) -> Spec:
        self._needs_color_bytes(spec)
        return spec


@dataclass(frozen=True)
class ColorJitter(Random, _OnColor):
    """Changes drawn from plus or minus each value, or from a range, in a random order."""

    brightness: Range = 0
    contrast: Range = 0
    saturation: Range = 0
    hue: Range = 0

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation", "hue"):
            centre, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, 1000)
            if not checks.is_sequence(value := getattr(self, name)):
                reach = checks.number(name, value, 0, high)
                value = max(low, centre - reach), min(high, centre + reach)
            self._set(**{name: checks.interval(name, value, low, high)})

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        ranges = np.ravel([self.brightness, self.contrast, self.saturation, self.hue])
        return [Call("color.jitter", tuple(ranges), salt)]


@dataclass(frozen=True)
class Grayscale(_OnColor):
    """Luma (ITU-R 601), in `channels` equal channels: by default as many as the image had."""

    channels: int | None = None

    def __post_init__(self) -> None:
        checks.choice("channels", self.channels, (None, 1, 3))

    def output(self, spec: Spec) -> Spec:
        return super().output(spec).replace(shape=(*spec.shape[:2], self.channels or spec.channels))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        if spec.channels == 3:
            return [Call("color.grayscale", (self.channels or 3,))]
        return [Call("values.to_rgb", (1,))] if self.channels == 3 else []


@dataclass(frozen=True)
class Solarize(_OnBytes):
    """Invert the values at or above `threshold`, which is from 0 to 256."""

    threshold: float = 128

    def __post_init__(self) -> None:
        self._set(threshold=checks.number("threshold", self.threshold, 0, 256))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return [Call("color.solarize", (self.threshold,))]


@dataclass(frozen=True)
class Binarize(_OnBytes):
    """255 for every value but 0."""

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return [Call("color.binarize")]


@dataclass(frozen=True)
class GaussianBlur(Random, _OnBytes):
    """Blur with a deviation drawn from `sigma`. `kernel_size` is odd, by default six deviations."""

    kernel_size: int | None = None
    sigma: Range = (0.1, 2.0)

    def __post_init__(self) -> None:
        if (
            self.kernel_size is not None
            and checks.integer("kernel_size", self.kernel_size, 1, 1001) % 2 == 0
        ):
            raise ConfigError(f"kernel_size must be odd, not {self.kernel_size}")
        self._set(sigma=checks.interval("sigma", self.sigma, 1e-6, 200))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        radius = -1 if self.kernel_size is None else self.kernel_size // 2
        return [Call("filters.gaussian_blur", (*checks.pair("sigma", self.sigma), radius), salt)]


@dataclass(frozen=True)
class Cutout(Random, Transform):
    """Fill a rectangle whose centre is uniform over the image, so it may overhang the edge."""

    size: Size
    fill: float | Sequence[float] = 0

    def __post_init__(self) -> None:
        self._set(size=checks.size("size", self.size), fill=fill_values(self.fill))

    def output(self, spec: Spec) -> Spec:
        fill_pixel(self, self.fill, spec)
        return spec

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        pixel = np.frombuffer(fill_pixel(self, self.fill, spec), np.uint8)
        return [Call("augment.cutout", (*checks.size("size", self.size), pixel), salt)]


@dataclass(frozen=True)
class RandAugment(Random, Geometric, _OnColor):
    """`num_ops` of torchvision's 14 operations, drawn per image, at one `magnitude`."""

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

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        params = self.num_ops, self.num_magnitude_bins, self.magnitude, 0, self.fill
        return [Call("augment.policy", params, salt)]


@dataclass(frozen=True)
class TrivialAugment(Random, Geometric, _OnColor):
    """One operation at a drawn magnitude, over the ranges of torchvision's TrivialAugmentWide."""

    num_magnitude_bins: int = 31
    _: KW_ONLY
    fill: int = 0

    def __post_init__(self) -> None:
        checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2, 10_000)
        checks.integer("fill", self.fill, 0, 255)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return [Call("augment.policy", (1, self.num_magnitude_bins, -1, 1, self.fill), salt)]
