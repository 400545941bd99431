"""Ops that change values, dtype or channel layout, but not positions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.kernels.codes import Dtype
from pixfeed.kernels.core import simd
from pixfeed.kernels.core.compiler import (
    Array,
    entry,
    f32,
    f64,
    i16,
    i32,
    internal,
    u8,
    u16,
    u32,
    u64,
)
from pixfeed.kernels.core.lanes import store_rgb_bytes
from pixfeed.kernels.core.memory import (
    address,
    canvas,
    copy_bytes,
    empty_bytes,
    recast,
    refusal,
)
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    BYTES_OR_FLOATS,
    Geometry,
    NoParams,
    op,
)
from pixfeed.kernels.core.random import bits
from pixfeed.kernels.core.records import Floats
from pixfeed.kernels.core.simd import Vec, cast, load, shuffler, store

Terms = tuple[Vec, Vec]  # eight means and their gains

# Every third byte of 16 RGB pixels.
_red, _green, _blue = (shuffler(range(channel, 48, 3)) for channel in range(3))
# Three vectors of eight values hold a whole number of grey or RGB pixels.
_LANES = 8
_SHORTEST_PERIOD = 3 * _LANES

# Bit patterns of float32.
MAGNITUDE_MASK = 0x7FFFFFFF
_INFINITY = 0x7F800000
_QUIET_BIT = 0x400000
_POINT_FIVE = 0x3F000000
_SMALLEST_NORMAL_HALF = 0x38800000  # 2**-14
_HALF_OVERFLOW = 0x47800000  # 2**16
# Bit patterns of float16, and its differences from float32.
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _HALF_MANTISSA = 0x8000, 0x7C00, 0x7E00, 0x3FF
_DROPPED_BITS = 13
_BIAS_CHANGE = (127 - 15) << 23


class ConvertParams(NamedTuple):
    """The parameters of (x * scale - mean) * gain and a cast. Made by `conversion`."""

    source: Dtype
    target: Dtype
    scale: float
    planes: int
    period: int  # after this many values, vectors and pixels line up again
    table: Floats  # [plane][means, gains][period + _LANES], tiled to follow a flat run of pixels


def conversion(
    source: Dtype,
    target: Dtype,
    scale: float,
    mean: Sequence[float],
    std: Sequence[float],
    planar: bool,
) -> ConvertParams:
    terms = np.array([mean, np.reciprocal(std)], np.float32)
    period = math.lcm(_SHORTEST_PERIOD, len(mean))
    if planar:
        table = np.repeat(terms.T[:, :, None], period + _LANES, axis=2)
    else:
        table = terms[None, :, np.arange(period + _LANES) % len(mean)]
    return ConvertParams(source, target, scale, len(table), period, table.ravel())


class Channels(NamedTuple):
    channels: int


@internal(inline=True)
def clip_to_bytes(values: Vec) -> Vec:
    """Clip floats to 0..255 and truncate them to uint8. NaN gives 0."""
    return cast(simd.minimum(simd.maximum(values, 0.0), 255.0), u8)


@internal(inline=True)
def _write(result: Array, at: int, values: Vec, target: Dtype) -> None:
    if target == Dtype.FLOAT32:
        store(result, 4 * at, values)
    elif target == Dtype.BFLOAT16:
        word = simd.bitcast(values, u32)
        rounded = word + 0x7FFF + ((word >> 16) & 1)  # to the upper 16 bits, with ties to even
        rounded = simd.if_less(_INFINITY, word & MAGNITUDE_MASK, word | _QUIET_BIT, rounded)  # NaN
        store(result, 2 * at, cast(rounded >> 16, u16))
    else:
        store(result, at, clip_to_bytes(values))


@internal(inline=True)
def _terms(table: Array, means: int, gains: int) -> tuple[Terms, Terms, Terms]:
    return (
        (load(table, means, 8), load(table, gains, 8)),
        (load(table, means + 8, 8), load(table, gains + 8, 8)),
        (load(table, means + 16, 8), load(table, gains + 16, 8)),
    )


@internal(inline=True)
def _scale_bytes(
    image: Array, at: int, scale: float, terms: Terms, result: Array, streaming: bool
) -> None:
    values = (cast(load(image, at, 8), f32) * scale - terms[0]) * terms[1]
    if streaming:
        simd.stream(result, 4 * at, values)
    else:
        store(result, 4 * at, values)


@op(dtypes=BYTES_OR_FLOATS)
def convert(image: Array, params: ConvertParams, key: int, out: Array) -> Array:
    source, target, scale = params.source, params.target, f32(params.scale)
    planes, period, table = params.planes, params.period, params.table
    height, width, depth = image.shape
    channels = depth if source == Dtype.UINT8 else depth // 4
    size = 1
    if target == Dtype.FLOAT32:
        size = 4
    elif target == Dtype.BFLOAT16:
        size = 2
    result = canvas(out, height, width, channels * size)
    floats = recast(image, f32)
    count = height * width * channels // planes
    whole = count - count % 8
    for plane in range(planes):
        start, means = plane * count, plane * 2 * (period + _LANES)
        gains = means + period + _LANES
        at = 0
        if source == Dtype.UINT8 and target == Dtype.FLOAT32 and period == _SHORTEST_PERIOD:
            # Batches in flight exceed the caches, and a plain store would first read its line.
            in_batch = result.size == out.size and (address(out) + 4 * start) % 32 == 0
            first, second, third = _terms(table, means, gains)
            while at + _SHORTEST_PERIOD <= count:
                _scale_bytes(image, start + at, scale, first, result, in_batch)
                _scale_bytes(image, start + at + 8, scale, second, result, in_batch)
                _scale_bytes(image, start + at + 16, scale, third, result, in_batch)
                at += _SHORTEST_PERIOD
        phase = 0
        while at < whole:
            k = start + at
            x = cast(load(image, k, 8), f32) if source == Dtype.UINT8 else load(floats, k, 8)
            x = (x * scale - load(table, means + phase, 8)) * load(table, gains + phase, 8)
            _write(result, k, x, target)
            at += 8
            phase = phase + 8 if phase + 8 < period else 0
        for k in range(start + whole, start + count):
            y = cast(load(image, k, 1), f32) if source == Dtype.UINT8 else load(floats, k, 1)
            y = (y * scale - load(table, means + phase, 1)) * load(table, gains + phase, 1)
            _write(result, k, y, target)
            phase += 1
    return result


@internal(inline=True)
def _half_bits(values: Vec) -> Vec:
    """Convert float32 lanes to the bits of the nearest float16, with ties to even.

    This uses integers, since LLVM's own conversion needs F16C and aborts the process without it.
    """
    word = simd.bitcast(values, u32)
    size = word & MAGNITUDE_MASK
    normal = (size - _BIAS_CHANGE + 0xFFF + ((size >> _DROPPED_BITS) & 1)) >> _DROPPED_BITS
    # Adding a half lines a subnormal's bits up with the end of the mantissa, and rounds them.
    subnormal = simd.bitcast(simd.bitcast(size, f32) + 0.5, u32) - _POINT_FIVE
    half = simd.if_less(size, _SMALLEST_NORMAL_HALF, subnormal, normal)
    half = simd.if_less(size, _HALF_OVERFLOW, half, _HALF_INFINITY)
    half = simd.if_less(
        _INFINITY, size, _HALF_NAN | ((size >> _DROPPED_BITS) & _HALF_MANTISSA), half
    )
    return cast(half | ((word >> 16) & _HALF_SIGN), u16)


@op(dtypes=("float32",))
def to_half(image: Array, params: NoParams, key: int, out: Array) -> Array:
    result = canvas(out, image.shape[0], image.shape[1], image.shape[2] // 2)
    floats = recast(image, f32)
    whole = len(floats) - len(floats) % 8
    for k in range(0, whole, 8):
        store(result, 2 * k, _half_bits(load(floats, k, 8)))
    for k in range(whole, len(floats)):
        store(result, 2 * k, _half_bits(load(floats, k, 1)))
    return result


@op(dtypes=("float64",))
def from_double(image: Array, params: NoParams, key: int, out: Array) -> Array:
    result = canvas(out, image.shape[0], image.shape[1], image.shape[2] // 2)
    doubles, floats = recast(image, f64), recast(result, f32)
    for k in range(len(floats)):
        floats[k] = doubles[k]
    return result


class Integers(NamedTuple):
    size: int  # bytes in a value: 2 or 4
    is_signed: bool


@op(dtypes=("uint16", "int16", "int32"))
def from_integers(image: Array, params: Integers, key: int, out: Array) -> Array:
    result = canvas(out, image.shape[0], image.shape[1], image.shape[2] // params.size * 4)
    floats, shorts, longs = recast(result, f32), recast(image, i16), recast(image, i32)
    if params.size == 4:
        for k in range(len(floats)):
            floats[k] = longs[k]
    else:
        kept = -1 if params.is_signed else 0xFFFF
        for k in range(len(floats)):
            floats[k] = i32(shorts[k]) & kept
    return result


@op(dtypes=("float32",))
def to_uint16(image: Array, params: NoParams, key: int, out: Array) -> Array:
    """Round and clip float32 values to uint16."""
    result = canvas(out, image.shape[0], image.shape[1], image.shape[2] // 2)
    floats, shorts = recast(image, f32), recast(result, i16)
    for k in range(len(shorts)):
        shorts[k] = i32(min(max(floats[k], f32(0)), f32(0xFFFF)) + f32(0.5))
    return result


@op()
def to_planes(image: Array, params: Channels, key: int, out: Array) -> Array:
    """Convert an image to channels-first."""
    height, width, depth = image.shape
    channels, count = params.channels, height * width
    size, done = depth // channels, 0
    result = canvas(out, height, width, depth)
    if depth == 3 and channels == 3:
        done = count - count % 16
        for k in range(0, done, 16):
            pixels = load(image, 3 * k, 48)
            store(result, k, _red(pixels))
            store(result, count + k, _green(pixels))
            store(result, 2 * count + k, _blue(pixels))
    for c in range(channels):
        if size == 4:
            for k in range(count):
                store(result, 4 * (c * count + k), load(image, k * depth + 4 * c, 4))
        else:
            for k in range(done, count):
                copy_bytes(image, k * depth + c * size, result, (c * count + k) * size, size)
    return result


@op(dtypes=BYTES_ONLY, channels=(3,))
def from_planes(image: Array, params: NoParams, key: int, out: Array) -> Array:
    """Convert a channels-first uint8 image, as CIFAR stores it, to channels-last."""
    count = image.shape[0] * image.shape[1]
    result = canvas(out, image.shape[0], image.shape[1], 3)
    whole = count - count % 16
    for k in range(0, whole, 16):
        red, green = load(image, k, 16), load(image, count + k, 16)
        store_rgb_bytes(result, 3 * k, red, green, load(image, 2 * count + k, 16))
    for k in range(whole, count):
        for c in range(3):
            store(result, 3 * k + c, load(image, c * count + k, 1))
    return result


@op()
def to_rgb(image: Array, params: Channels, key: int, out: Array) -> Array:
    """Repeat a grey channel, and drop alpha."""
    height, width, depth = image.shape
    channels, count = params.channels, height * width
    size, done = depth // channels, 0
    result = canvas(out, height, width, 3 * size)
    if depth == 1:
        done = count - count % 16
        for k in range(0, done, 16):
            grey = load(image, k, 16)
            store_rgb_bytes(result, 3 * k, grey, grey, grey)
    for k in range(done, count):
        for c in range(3):
            start = k * depth + (c * size if channels >= 3 else 0)
            copy_bytes(image, start, result, (3 * k + c) * size, size)
    return result


class StandardizeParams(NamedTuple):
    source: Dtype
    least_deviation: float  # to divide by, or 0 for 1 / sqrt(number of values)


@op(dtypes=BYTES_OR_FLOATS)
def standardize(image: Array, params: StandardizeParams, key: int, out: Array) -> Array:
    height, width, depth = image.shape
    from_bytes = params.source == Dtype.UINT8
    result = canvas(out, height, width, 4 * depth if from_bytes else depth)
    raw, floats, values = recast(image, u8), recast(image, f32), recast(result, f32)
    count = len(values)
    if from_bytes:
        total, squares = 0, 0
        for k in range(count):
            total += raw[k]
            squares += i32(i32(raw[k]) * i32(raw[k]))
        mean = total / count
        variance = max(squares / count - mean * mean, 0.0)
    else:
        mean, variance = 0.0, 0.0
        for k in range(count):
            mean += floats[k]
        mean /= count
        for k in range(count):
            variance += (floats[k] - mean) ** 2
        variance /= count
    least = params.least_deviation or 1 / math.sqrt(count)
    centre, gain = f32(mean), f32(1 / max(math.sqrt(variance), least))
    if from_bytes:
        for k in range(count):
            values[k] = (f32(raw[k]) - centre) * gain
    else:
        for k in range(count):
            values[k] = (floats[k] - centre) * gain
    return result


@internal(inline=True)
def fill_random(words: Array, key: int) -> None:
    """Fill a uint64 array with random bits."""
    for k in range(len(words)):
        words[k] = bits(key, k)


class DequantizeParams(NamedTuple):
    bits: int  # how many bits of each value to keep


@op(dtypes=BYTES_ONLY, is_random=True)
def dequantize(image: Array, params: DequantizeParams, key: int, out: Array) -> Array:
    result = canvas(out, image.shape[0], image.shape[1], 4 * image.shape[2])
    raw, values = recast(image, u8), recast(result, f32)
    words = recast(empty_bytes(2 * len(raw) + 8), u64)
    fill_random(words, key)
    noise = recast(words, u16)
    dropped = 8 - params.bits
    step = f32(1 / (65536 << params.bits))
    for k in range(len(raw)):  # at most 24 bits, so the sum never rounds up into the next level
        values[k] = f32(i32(((raw[k] >> dropped) << 16) + noise[k])) * step - f32(0.5)
    return result


class DownsampleParams(NamedTuple):
    dtype: Dtype
    factor: int


@entry()
def _downsampled_geometry(height: int, width: int, params: DownsampleParams, key: int) -> Geometry:
    scale = 1 / params.factor
    return (scale, 0.0, 0.0, 0.0, scale, 0.0), height // params.factor, width // params.factor


@op(dtypes=BYTES_OR_FLOATS, geometry=_downsampled_geometry)
def downsample(image: Array, params: DownsampleParams, key: int, out: Array) -> Array:
    """Average square blocks of pixels. uint8 results are rounded half up."""
    height, width, depth = image.shape
    from_bytes, side = params.dtype == Dtype.UINT8, params.factor
    if height % side or width % side:
        return refusal()
    channels = depth if from_bytes else depth // 4
    result = canvas(out, height // side, width // side, depth)
    floats = recast(image, f32, height, width, depth // 4)
    means = recast(result, f32, height // side, width // side, depth // 4)
    for y in range(height // side):
        for x in range(width // side):
            for c in range(channels):
                total = 0.0
                for row in range(y * side, (y + 1) * side):
                    for column in range(x * side, (x + 1) * side):
                        if from_bytes:
                            total += image[u64(row), u64(column), c]
                        else:
                            total += floats[u64(row), u64(column), c]
                if from_bytes:
                    result[y, x, c] = int(total / (side * side) + 0.5)
                else:
                    means[y, x, c] = total / (side * side)
    return result
