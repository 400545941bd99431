"""Simulates saving and loading a 4:2:0 JPEG with libjpeg, without making the file."""

from typing import NamedTuple

import numpy as np

from pixfeed.kernels.core.compiler import Array, f32, i16, i32, internal, u8, u64
from pixfeed.kernels.core.memory import empty_bytes, recast, zero_bytes
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    GREY_OR_RGB,
    op,
)
from pixfeed.kernels.core.simd import cast, if_less, load, store
from pixfeed.kernels.images.color import LUMA_BLUE, LUMA_GREEN, LUMA_RED, ROUNDING, like
from pixfeed.kernels.images.crops import round_even
from pixfeed.kernels.jpeg import color, dct

# libjpeg's RGB to chroma weights, in 16-bit fixed point.
_CB_RED, _CB_GREEN, _CB_BLUE = -11059, -21709, 32768
_CR_RED, _CR_GREEN, _CR_BLUE = 32768, -27439, -5329
_CHROMA_BIAS = (128 << 16) + ROUNDING - 1

# The quantization tables of the JPEG standard's annex K, for luma and then chroma.
_STEPS = np.array(
    [
        16, 11, 10, 16, 24, 40, 51, 61, 12, 12, 14, 19, 26, 58, 60, 55,
        14, 13, 16, 24, 40, 57, 69, 56, 14, 17, 22, 29, 51, 87, 80, 62,
        18, 22, 37, 56, 68, 109, 103, 77, 24, 35, 55, 64, 81, 104, 113, 92,
        49, 64, 78, 87, 103, 121, 120, 101, 72, 92, 95, 98, 112, 100, 103, 99,
        17, 18, 24, 47, 99, 99, 99, 99, 18, 21, 26, 66, 99, 99, 99, 99,
        24, 26, 56, 99, 99, 99, 99, 99, 47, 66, *[99] * 38,
    ]
)  # fmt: skip


@internal()
def _quantize(
    planes: Array, start: int, rows: int, pitch: int, steps: Array, table: int, block: Array
) -> None:
    for y in range(0, rows, 8):
        end = start + y * pitch + pitch
        for first in range(start + y * pitch, end, 16):
            offsets = first, min(first + 8, end - 8)
            for side in range(2):
                found = dct.forward(planes, offsets[side], pitch)
                for k in range(0, 8, 2):
                    value = cast(dct.band_of(found[dct.PAIRED[k]], found[dct.PAIRED[k + 1]]), f32)
                    step = cast(load(steps, table + 8 * k, 16), f32) * 8
                    rounded = cast(value / step + if_less(value, 0, -0.5, 0.5), i16)
                    store(block, 64 * side + 8 * k, rounded)
            dct.inverse(block, (0, 64), steps, table, planes, offsets, pitch)


@internal(allocates=True)
def _to_planes(image: Array, rows: int, pitch: int) -> Array:
    """Convert to luma and half-size chroma planes, repeating the edges to fill whole blocks."""
    height, width, depth = image.shape
    planes, flat = empty_bytes(rows * pitch * 3 // 2 + color.SPARE), recast(image, u8)
    sums = recast(empty_bytes(8 * pitch), i32, 2, pitch)
    for y in range(rows):
        start, line = min(y, height - 1) * width * depth, planes[y * pitch : (y + 1) * pitch]
        if y % 2 == 0 and y < height:
            sums[:] = 0
        adds = y < height + height % 2
        blues, reds = sums[0], sums[1]
        if depth == 1:
            for x in range(width):
                line[x] = flat[u64(start + x)]
        else:
            for x in range(width):
                at = start + 3 * x
                r, g, b = i32(flat[u64(at)]), i32(flat[u64(at + 1)]), i32(flat[u64(at + 2)])
                line[x] = i32(LUMA_RED * r + LUMA_GREEN * g + LUMA_BLUE * b + ROUNDING) >> 16
                cb = i32(_CB_RED * r + _CB_GREEN * g + _CB_BLUE * b + _CHROMA_BIAS) >> 16
                cr = i32(_CR_RED * r + _CR_GREEN * g + _CR_BLUE * b + _CHROMA_BIAS) >> 16
                blues[x] += adds * cb  # multiplying by the flag avoids a branch
                reds[x] += adds * cr
        for x in range(width, pitch):
            line[x], blues[x], reds[x] = line[width - 1], blues[width - 1], reds[width - 1]
        if y % 2 == 0:
            continue
        for c in range(2):
            to = rows * pitch + c * rows * pitch // 4 + y // 2 * pitch // 2
            for x in range(pitch // 2):
                planes[u64(to + x)] = (
                    sums[c, u64(2 * x)] + sums[c, u64(2 * x + 1)] + 1 + (x & 1)
                ) >> 2
    return planes


class Compression(NamedTuple):
    quality: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def jpeg_compression(image: Array, params: Compression, key: int, out: Array) -> Array:
    height, width, depth = image.shape
    quality = min(max(round_even(params.quality), 1), 100)
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality  # libjpeg's scaling
    steps = recast(empty_bytes(256), i16)
    for k in range(128):
        step = (_STEPS[k] * percent + 50) // 100
        steps[k // 64 * 64 + dct.CELLS[k % 64]] = min(max(step, 1), 255)
    rows, pitch = (height + 15) // 16 * 16, (width + 15) // 16 * 16
    planes, block = _to_planes(image, rows, pitch), recast(zero_bytes(2 * dct.BLOCK_BYTES), i16)
    _quantize(planes, 0, rows, pitch, steps, 0, block)
    if depth == 3:
        _quantize(planes, rows * pitch, rows, pitch // 2, steps, 64, block)
    result = like(image, out)
    color.to_pixels(planes, depth, (2, 2), (0, 0, rows, pitch), (0, 0, height, width), result)
    return result
