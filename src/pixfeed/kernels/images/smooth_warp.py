"""Pillow's bilinear and bicubic affine transforms, for grey or RGB uint8 images.

Unlike its resizes they repeat the edge, truncate, and use the cubic whose parameter is -1.
"""

import math

from pixfeed.kernels.core import simd
from pixfeed.kernels.core.compiler import Array, f32, internal, u8
from pixfeed.kernels.core.memory import copy_bytes, empty_bytes, recast
from pixfeed.kernels.core.op import Matrix
from pixfeed.kernels.core.simd import Vec, cast, lane, load, multiply_add, shuffler, splat, store
from pixfeed.kernels.images import color
from pixfeed.kernels.images.values import clip_to_bytes

_MARGIN, _SPARE = 2, 64
_NUDGE = 1e-3  # so that rounding errors never take a flat area down a level
# The weights of four neighbours, as polynomials in the distance past the second.
_ones = simd.constant(f32, [0, 1, 0, 0])
_linear = simd.constant(f32, [0, -1, 1, 0])
_first, _second, _third = (
    simd.constant(f32, terms) for terms in ([-1, 0, 1, 0], [2, -2, 1, -1], [-1, 1, -1, 1])
)
_rgb0, _rgb1, _rgb2, _rgb3 = (shuffler(range(3 * k, 3 * k + 4)) for k in range(4))
_grey1, _grey2, _grey3 = (shuffler(range(k, k + 4)) for k in (1, 2, 3))


@internal(inline=True)
def _weights(past: float, cubic: bool) -> Vec:
    d = splat(past, f32, 4)
    slope = multiply_add(multiply_add(_third(), d, _second()), d, _first()) if cubic else _linear()
    return multiply_add(slope, d, _ones())


@internal(allocates=True)
def _with_edges(image: Array) -> Array:
    height, width, depth = image.shape
    pitch, flat = (width + 2 * _MARGIN) * depth, recast(image, u8)
    framed = empty_bytes((height + 2 * _MARGIN) * pitch + _SPARE)
    for y in range(height + 2 * _MARGIN):
        start = min(max(y - _MARGIN, 0), height - 1) * width * depth
        copy_bytes(flat, start, framed, y * pitch + _MARGIN * depth, width * depth)
        for k in range(_MARGIN * depth):
            framed[y * pitch + k] = flat[start + k % depth]
            framed[(y + 1) * pitch - 1 - k] = flat[start + width * depth - 1 - k % depth]
    return framed


@internal(inline=True)
def _sample(framed: Array, at: int, pitch: int, depth: int, down: Vec, along: Vec) -> Vec:
    """Interpolate the 4 x 4 pixels that start at byte `at`. The first `depth` lanes are valid."""
    row = cast(load(framed, at, 16), f32) * lane(down, 0)
    for k in (1, 2, 3):
        row = multiply_add(cast(load(framed, at + k * pitch, 16), f32), lane(down, k), row)
    total = multiply_add(_rgb0(row), lane(along, 0), _NUDGE)
    total = multiply_add(_rgb1(row) if depth == 3 else _grey1(row), lane(along, 1), total)
    total = multiply_add(_rgb2(row) if depth == 3 else _grey2(row), lane(along, 2), total)
    return multiply_add(_rgb3(row) if depth == 3 else _grey3(row), lane(along, 3), total)


@internal(inline=True)
def _shifted(
    framed: Array, at: int, pitch: int, depth: int, down: Vec, along: Vec, line: Array, count: int
) -> None:
    """Interpolate `count` pixels that share their weights, as in a shift or horizontal shear."""
    for x in range(0, count * depth, 32):
        total = splat(_NUDGE, f32, 32)
        for j in range(4):
            for k in range(4 if lane(down, j) != 0 else 0):
                weight = lane(down, j) * lane(along, k)
                if weight != 0:
                    values = cast(load(framed, at + j * pitch + k * depth + x, 32), f32)
                    total = multiply_add(values, weight, total)
        store(line, x, clip_to_bytes(total))


@internal(allocates=True)
def smoothly_moved(image: Array, matrix: Matrix, cubic: bool, fill: Array, out: Array) -> Array:
    """Warp an image. As in Pillow, the matrix maps output to input, with x before y."""
    height, width, depth = image.shape
    a, b, c, d, e, f = matrix
    result, framed = color.like(image, out), _with_edges(image)
    pitch, line = (width + 2 * _MARGIN) * depth, empty_bytes(width * depth + _SPARE)
    for y in range(height):
        x = 0
        while x < width:
            column, row = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
            count = 1
            if 0 <= column < width and 0 <= row < height:
                left, top = math.floor(column - 0.5), math.floor(row - 0.5)
                along, down = _weights(column - 0.5 - left, cubic), _weights(row - 0.5 - top, cubic)
                at = (top + _MARGIN - 1) * pitch + (left + _MARGIN - 1) * depth
                if a == 1 and d == 0:
                    count = max(min(width - x, math.ceil(width - column)), 1)
                    _shifted(framed, at, pitch, depth, down, along, line[x * depth :], count)
                else:
                    pixel = _sample(framed, at, pitch, depth, down, along)
                    store(line, x * depth, clip_to_bytes(pixel))
            else:
                for k in range(depth):
                    line[x * depth + k] = fill[k]
            x += count
        copy_bytes(line, 0, recast(result, u8), y * width * depth, width * depth)
    return result
