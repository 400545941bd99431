"""Converts decoded YCbCr planes to RGB, upsampling chroma and rounding as libjpeg does."""

from typing import Any

from pixfeed.kernels.core.compiler import Array, i16, i32, internal, u8, u64
from pixfeed.kernels.core.lanes import (
    high_bytes,
    high_halves,
    high_shorts,
    low_bytes,
    low_halves,
    low_shorts,
)
from pixfeed.kernels.core.memory import copy_bytes, empty_bytes, recast
from pixfeed.kernels.core.op import Box
from pixfeed.kernels.core.simd import (
    Vec,
    bitcast,
    cast,
    constant,
    load,
    pack,
    pair_dot,
    shuffler,
    splat,
    store,
)

# Planes need this many spare bytes at their end: whole vectors are read.
SPARE = 64
_AT_ONCE = 32  # pixels

# JFIF's factors times 65536. Whole parts are added separately, so that the rest fits 16 bits.
_CR_TO_RED = 26345  # 1.402 - 1
_CB_TO_GREEN = -22554  # -0.34414
_CR_TO_GREEN = 18734  # -0.71414 + 1
_CB_TO_BLUE = -14942  # 1.772 - 2
_HALF = 1 << 15
_NEUTRAL = 128  # the chroma of grey

_low_and_high = shuffler([0, 1, 2, 3, 12, 13, 14, 15])
_green_factors = constant(i16, [_CB_TO_GREEN, _CR_TO_GREEN] * 8)


@internal(inline=True)
def _scaled(values: Vec, factor: int) -> Vec:
    """Return values * factor / 65536, rounded, using only 16-bit multiplies."""
    return (cast((cast(values + values, i32) * factor) >> 16, i16) + 1) >> 1


@internal(inline=True)
def _to_rgb(luma: Vec, cb: Vec, cr: Vec) -> tuple[Vec, Vec, Vec]:
    """Convert int16 lanes of YCbCr to RGB, without clipping."""
    y, cb, cr = bitcast(luma, i16), bitcast(cb, i16) - _NEUTRAL, bitcast(cr, i16) - _NEUTRAL
    low = pair_dot(low_shorts(cb, cr), _green_factors()) + _HALF >> 16
    high = pair_dot(high_shorts(cb, cr), _green_factors()) + _HALF >> 16
    red, green = y + cr + _scaled(cr, _CR_TO_RED), y - cr + pack(low, high)
    return red, green, y + cb + cb + _scaled(cb, _CB_TO_BLUE)


def _weaver(part: int) -> Any:
    """Make a function that returns one third of r0 g0 b0 r1 ..., for each half of three vectors."""
    woven = [(half, 16 * part + k) for half in (0, 16) for k in range(16)]
    red_or_green = shuffler(half + k // 3 + (32 if k % 3 == 1 else 0) for half, k in woven)
    with_blue = shuffler(
        32 + half + k // 3 if k % 3 == 2 else lane for lane, (half, k) in enumerate(woven)
    )

    def weave(red: Vec, green: Vec, blue: Vec) -> Vec:
        return with_blue(red_or_green(red, green), blue)

    return internal(inline=True)(weave)


_first_third, _second_third, _last_third = map(_weaver, range(3))


@internal()
def _convert_row(
    planes: Array, luma: int, chroma: Array, cb: int, cr: int, count: int, target: Array, at: int
) -> None:
    """Convert `count` pixels to RGB. At least _AT_ONCE pixels are always written."""
    x, zero = 0, splat(0, u8, _AT_ONCE)
    while x < count:
        x = max(min(x, count - _AT_ONCE), 0)
        y = load(planes, luma + x, _AT_ONCE)
        blue = load(chroma, cb + x, _AT_ONCE)
        red = load(chroma, cr + x, _AT_ONCE)
        low = _to_rgb(low_bytes(y, zero), low_bytes(blue, zero), low_bytes(red, zero))
        high = _to_rgb(high_bytes(y, zero), high_bytes(blue, zero), high_bytes(red, zero))
        r, g, b = pack(low[0], high[0]), pack(low[1], high[1]), pack(low[2], high[2])
        first = bitcast(_first_third(r, g, b), i32)
        second = bitcast(_second_third(r, g, b), i32)
        last = bitcast(_last_third(r, g, b), i32)
        store(target, at + 3 * x, low_halves(first, second))
        store(target, at + 3 * x + 32, _low_and_high(last, first))
        store(target, at + 3 * x + 64, high_halves(second, last))
        x += _AT_ONCE


@internal()
def _upsample(
    planes: Array, near: int, far: int, count: int, wide: int, biases: tuple[int, int],
    sums: Array, line: Array, at: int,
) -> None:  # fmt: skip
    """Interpolate one full-size chroma line from `count` samples of the two nearest rows."""
    for k in range(0, count, 16):
        total = cast(load(planes, near + k, 16), i16) * 3 + cast(load(planes, far + k, 16), i16)
        store(sums, k + 1, total)
    sums[0], sums[u64(count + 1)] = sums[1], sums[u64(count)]
    for k in range(0, count, 16):
        centre = load(sums, k + 1, 16)
        if wide == 1:
            store(line, at + k, cast((centre + biases[0]) >> 2, u8))
        elif biases[0] < 0:  # libjpeg only repeats the samples of a very narrow image
            store(line, at + 2 * k, centre >> 2 | centre >> 2 << 8)
        else:
            even = (centre * 3 + load(sums, k, 16) + biases[0]) >> 4
            odd = (centre * 3 + load(sums, k + 2, 16) + biases[1]) >> 4
            store(line, at + 2 * k, even | odd << 8)  # two bytes in each int16


@internal(allocates=True)
def to_pixels(
    planes: Array, components: int, sampling: tuple[int, int], held: Box, box: Box, image: Array
) -> None:
    """Write the (top, left, bottom, right) `box` of `image`.

    `planes` holds the (top, left, height, width) area `held`: luma, then each chroma plane.
    """
    height, width, depth = image.shape
    (tall, wide), (top, left, bottom, right) = sampling, box
    pitch, count = held[3], right - left
    chroma_pitch, luma_size = pitch // wide, held[2] * pitch
    chroma_size = luma_size // (tall * wide)
    samples = min(chroma_pitch, (width + wide - 1) // wide - held[1] // wide)
    narrow = wide == 2 and width <= 4
    span = pitch + SPARE
    sums, line = recast(empty_bytes(2 * span), i16), empty_bytes(2 * span)
    short = empty_bytes(3 * _AT_ONCE)
    for y in range(top, bottom):
        luma, to = (y - held[0]) * pitch + left - held[1], (y * width + left) * depth
        if depth == 1:
            copy_bytes(planes, luma, image, to, count)
            continue
        chroma, cb, cr = planes, luma_size + luma, 2 * luma_size + luma
        if components == 1:
            chroma, cb, cr = line, 0, 0
            if y == top:
                for k in range(span):
                    line[k] = _NEUTRAL
        elif tall * wide > 1:
            near = far = y // tall
            if tall == 2 and not narrow:
                far = min(max(near + 2 * (y & 1) - 1, 0), (height - 1) // 2)
            biases = (8, 7) if tall == 2 else (4, 8)  # libjpeg's, for even and odd columns
            if wide == 1:
                biases = 1 + (y & 1), 0
            for c in range(2):
                start = luma_size + c * chroma_size - held[0] // tall * chroma_pitch
                _upsample(
                    planes, start + near * chroma_pitch, start + far * chroma_pitch, samples, wide,
                    (-1, -1) if narrow else biases, sums, line, c * span,
                )  # fmt: skip
            chroma, cb, cr = line, left - held[1], span + left - held[1]
        if count >= _AT_ONCE:
            _convert_row(planes, luma, chroma, cb, cr, count, recast(image, u8), to)
        else:
            _convert_row(planes, luma, chroma, cb, cr, count, short, 0)
            copy_bytes(short, 0, image, to, 3 * count)
