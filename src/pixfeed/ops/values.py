"""Transforms of values, dtype and channel layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Dtype
from pixfeed.ops.base import AlsoForSecondImages, OpTransform, Transform
from pixfeed.ops.instructions import Call, Convert, Instruction, Planes
from pixfeed.ops.planner import LayoutChange, Scaling

if TYPE_CHECKING:
    from pixfeed.kernels.core.op import Op


_WIDE_INTEGERS = ("uint16", "int16", "int32")
NUMBERS = ("uint8", "float32", "float64", *_WIDE_INTEGERS)


def as_float32(spec: Spec) -> tuple[list[Instruction], Dtype]:
    """Return the calls that convert wide dtypes to float32, and the dtype that kernels then see."""
    from pixfeed.kernels.images import values

    if spec.dtype.name == "float64":
        return [Call(values.from_double, values.from_double.params())], Dtype.FLOAT32
    if spec.dtype.name in _WIDE_INTEGERS:
        params = values.Integers(spec.dtype.itemsize, spec.dtype.kind == "i")
        return [Call(values.from_integers, params)], Dtype.FLOAT32
    return [], Dtype.named(spec.dtype.name)


def back_from_float32(spec: Spec) -> list[Instruction]:
    """Return the calls that convert a float32 result back to uint16, if `spec` needs that."""
    from pixfeed.kernels.images import values

    return [Call(values.to_uint16, values.to_uint16.params())] if spec.dtype == np.uint16 else []


def filter_output(transform: Transform, spec: Spec) -> Spec:
    """Return the output spec of a filter: uint8 and uint16 are kept, and others become float32."""
    transform._needs(spec, *NUMBERS)
    return spec if spec.dtype.name in ("uint8", "uint16") else spec.replace(dtype="float32")


def white_of(spec: Spec) -> int:
    """Return the value of white: 1, 255 or 65,535."""
    if spec.dtype.name == "uint16":
        return 65535
    return 255 if spec.dtype.name == "uint8" or spec.is_0_to_255 else 1


class _Numeric(AlsoForSecondImages):
    """A transform from any numeric dtype to float32, in either channel layout."""

    takes_planes = True

    def output(self, spec: Spec) -> Spec:
        self._needs(spec, *NUMBERS)
        if isinstance(self, Scaling) and self.assumes_white_is_one and spec.dtype.kind == "i":
            self.refuse(
                f"cannot tell the scale of {spec}. Say which value is white with "
                "T.ToFloat(max_value=...), or keep the values with T.Cast('float32')."
            )
        return spec.replace(dtype="float32", is_0_to_255=False)


@dataclass(frozen=True)
class ToFloat(_Numeric, Scaling):
    """Convert to float32 from 0 to 1. uint8 is divided by 255, and uint16 by 65,535.

    Floats keep their values, unless an earlier transform made them from uint8 without scaling.

    Args:
        max_value: The value that becomes 1, when the dtype does not imply it: 255 for floats that
            were saved on that scale, or 4095 for a 12-bit sensor.

    >>> print(ds.map(T.ToFloat()).columns["image"])
    float32[32, 32, 3]
    """

    max_value: float | None = None

    def __post_init__(self) -> None:
        if self.max_value is not None:
            self._check("max_value", checks.positive)

    @property
    def assumes_white_is_one(self) -> bool:
        return self.max_value is None

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        calls, source = as_float32(spec)
        scale = 1 / white_of(spec) if self.max_value is None else 1 / self.max_value
        return [*calls, Convert(source, Dtype.FLOAT32, scale)]


@dataclass(frozen=True)
class ToBytes(_Numeric, Scaling):
    """Convert floats from 0 to 1 back to uint8: floor(255.5 x), clipped, as TensorFlow does.

    >>> print(ds.map(T.ToFloat(), T.ToBytes()).columns["image"])
    uint8[32, 32, 3]
    """

    def output(self, spec: Spec) -> Spec:
        return super().output(spec).replace(dtype="uint8")

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        calls, source = as_float32(spec)
        convert = Convert(source, Dtype.UINT8, 1 / white_of(spec), std=(1 / 255.5,))
        return [] if source == Dtype.UINT8 else [*calls, convert]


@dataclass(frozen=True)
class Normalize(_Numeric, Scaling):
    """Compute (x - mean) / std per channel, as float32.

    Images are first scaled to 0..1 as by `ToFloat`, so uint8 input needs no separate conversion.

    Args:
        mean: One number, or one per channel, on the scale of 0 to 1.
        std: One number, or one per channel, on the same scale.

    >>> print(ds.map(T.Normalize(0.5, 0.25)).columns["image"])
    float32[32, 32, 3]
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]

    def __post_init__(self) -> None:
        mean = tuple(checks.number("mean", v) for v in np.ravel(self.mean).tolist())
        std = tuple(checks.positive("std", v) for v in np.ravel(self.std).tolist())
        if not mean or not std or (len(mean) != len(std) and 1 not in (len(mean), len(std))):
            raise ConfigError(f"mean has {len(mean)} values but std has {len(std)}")
        if max(mean) > 1:
            raise ConfigError(
                f"mean must be on the scale of 0 to 1, not {self.mean!r}: divide mean and std by "
                "255 for uint8 images, or by 65535 for uint16. For any other scale, divide them by "
                "the max_value of a T.ToFloat(max_value=...) that you put before this."
            )
        self._set(mean=mean, std=std)

    @property
    def assumes_white_is_one(self) -> bool:
        """Whether `std` is at most 1. A larger one cannot describe values from 0 to 1."""
        return bool(np.max(self.std) <= 1)

    def output(self, spec: Spec) -> Spec:
        count = max(np.size(self.mean), np.size(self.std))
        if count not in (1, spec.channels):
            self.refuse(f"has {count} values in mean or std, but the images are {spec}")
        return super().output(spec)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        calls, source = as_float32(spec)
        mean, std = (tuple(np.resize(v, spec.channels).tolist()) for v in (self.mean, self.std))
        return [*calls, Convert(source, Dtype.FLOAT32, 1 / white_of(spec), mean, std, spec.planar)]


@dataclass(frozen=True)
class Standardize(_Numeric):
    """Scale each image to mean 0 and variance 1, like TensorFlow's `per_image_standardization`.

    Args:
        min_std: A lower limit on the divisor. The default is 1 / sqrt(number of values).

    >>> print(ds.map(T.Standardize()).columns["image"])
    float32[32, 32, 3]
    """

    min_std: float | None = None

    def __post_init__(self) -> None:
        if self.min_std is not None:
            self._check("min_std", checks.positive)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import values

        calls, source = as_float32(spec)
        return [
            *calls,
            Call(values.standardize, values.StandardizeParams(source, self.min_std or 0)),
        ]


@dataclass(frozen=True)
class Dequantize(OpTransform):
    """Keep the top `bits` bits of each uint8 value and add uniform noise, as Glow does.

    The result is float32 in [-0.5, 0.5).

    >>> print(ds.map(T.Dequantize(5)).columns["image"])
    float32[32, 32, 3]
    """

    bits: int = 8

    def __post_init__(self) -> None:
        self._check("bits", checks.integer, 1, 8)

    @property
    def op(self) -> "Op":
        from pixfeed.kernels.images import values

        return values.dequantize

    def output(self, spec: Spec) -> Spec:
        return super().output(spec).replace(dtype="float32")


@dataclass(frozen=True)
class Cast(_Numeric):
    """Change the dtype without rescaling the values.

    Args:
        dtype: "float32", "bfloat16", "float16" or "uint8". Casts to a float round to nearest. A
            cast to "uint8" rounds down and clips.

    >>> print(ds.map(T.Cast("float32")).columns["image"])
    float32[32, 32, 3]
    """

    dtype: Any

    def __post_init__(self) -> None:
        name = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        self._set(dtype=checks.choice("dtype", name, ("float32", "bfloat16", "float16", "uint8")))

    def output(self, spec: Spec) -> Spec:
        if spec.dtype.name == self.dtype:
            return spec
        is_0_to_255 = self.dtype != "uint8" and white_of(spec) == 255
        return super().output(spec).replace(dtype=self.dtype, is_0_to_255=is_0_to_255)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import values

        if spec.dtype.name == self.dtype:
            return []
        calls, source = as_float32(spec)
        target = Dtype.FLOAT32 if self.dtype == "float16" else Dtype.named(self.dtype)
        if source != target:
            calls.append(Convert(source, target))
        if self.dtype == "float16":
            calls.append(Call(values.to_half, values.to_half.params()))
        return calls


@dataclass(frozen=True)
class ToRGB(Transform):
    """Convert to three channels, by repeating a gray channel and dropping any alpha channel.

    >>> print(ds.map(T.ToRGB()).columns["image"])
    uint8[32, 32, 3]
    """

    def output(self, spec: Spec) -> Spec:
        if spec.channels > 4:
            self.refuse(f"needs at most 4 channels, but the images are {spec}")
        return spec.replace(shape=(*spec.shape[:2], 3))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import values

        return [] if spec.channels == 3 else [Call(values.to_rgb, values.Channels(spec.channels))]


@dataclass(frozen=True)
class ChannelsFirst(AlsoForSecondImages, LayoutChange):
    """Transpose to channel x height x width, the layout that PyTorch expects.

    >>> print(ds.map(T.ChannelsFirst()).columns["image"])
    uint8[3, 32, 32]
    """

    def output(self, spec: Spec) -> Spec:
        return spec.replace(planar=True)

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        return [Planes(spec.channels)] if spec.channels > 1 else []
