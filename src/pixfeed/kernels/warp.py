"""Affine warps. A matrix (a, b, c, d, e, f) reads row a*y + b*x + c and column d*y + e*x + f."""

import math

from pixfeed.base import opcodes as codes
from pixfeed.kernels import simd
from pixfeed.kernels.compiler import (
    Array,
    f32,
    f64,
    helper,
    i32,
    inline,
    kernel,
    loop,
    u8,
    u32,
    u64,
)
from pixfeed.kernels.memory import canvas, copy_bytes, empty_bytes, empty_floats, recast
from pixfeed.kernels.random import between
from pixfeed.kernels.simd import Vec, bitcast, cast, join, multiply_add, shuffler, store
from pixfeed.kernels.window import fold

Matrix = tuple[float, float, float, float, float, float]

# The cells of the params. Six (low, high) ranges start at RANGES: degrees, row and column shift,
# shear, row and column zoom.
SOURCE, TARGET, BORDER, FILL, CENTRED, CENTRE_Y, CENTRE_X, RELATIVE, RANGES = range(9)

ramp = simd.constant(f32, range(8))
_drop_fourth = shuffler([k // 3 * 4 + k % 3 for k in range(24)] + [0] * 8)
_head, _tail = shuffler(range(16)), shuffler(range(16, 24))
_weave0, _weave1, _weave2 = (
    shuffler(k % 3 * 8 + k // 3 for k in range(first, first + 8)) for first in (0, 8, 16)
)
# Fetched in this order, one cheap shuffle puts eight pixels in theirs.
_gather_a, _gather_b = simd.gatherer(u64, [0, 1, 4, 5]), simd.gatherer(u64, [2, 3, 6, 7])
_low_words = shuffler([0, 2, 8, 10, 4, 6, 12, 14])
_gather_grey = simd.gatherer(i32, range(8))


@kernel
def draw_affine(params: Array, key: int) -> Matrix:
    """Degrees, row and column shift, shear, row and column zoom."""
    p, k = params, RANGES
    return (
        between(key, 0, p[k], p[k + 1]),
        between(key, 1, p[k + 2], p[k + 3]),
        between(key, 2, p[k + 4], p[k + 5]),
        between(key, 3, p[k + 6], p[k + 7]),
        between(key, 4, p[k + 8], p[k + 9]),
        between(key, 5, p[k + 10], p[k + 11]),
    )


@helper
def _matrix(height: int, width: int, params: Array, key: int) -> Matrix:
    """q = centre + rotation (shift + shear zoom (p - centre))."""
    degrees, down, right, shear, tall, wide = draw_affine(params, key)
    if params[RELATIVE]:
        down, right = down * height, right * width
    cy, cx = params[CENTRE_Y], params[CENTRE_X]
    if params[CENTRED]:
        cy, cx = (height - 1) / 2, (width - 1) / 2
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    lean, upright = -math.sin(math.radians(shear)) * wide, math.cos(math.radians(shear)) * wide
    a, b = cos * tall, cos * lean - sin * upright
    d, e = sin * tall, sin * lean + cos * upright
    c = cy + cos * down - sin * right - a * cy - b * cx
    f = cx + sin * down + cos * right - d * cy - e * cx
    return a, b, c, d, e, f


@helper
def _framed(image: Array, fill: int) -> Array:
    """A flat copy inside a frame one pixel wide, with room to read past its last pixel."""
    height, width, depth = image.shape
    pitch = (width + 2) * depth
    frame = empty_bytes((height + 3) * pitch + 16)
    for k in range(len(frame)):
        frame[k] = fill
    for y in range(height):
        copy_bytes(image, y * width * depth, frame, (y + 1) * pitch + depth, width * depth)
    return frame


@inline
def _blend(a: Vec, b: Vec, c: Vec, d: Vec, fy: Vec, fx: Vec) -> Vec:
    """From the upper left, upper right, lower left and lower right neighbours, as int32."""
    top = multiply_add(cast(b - a, f32), fx, cast(a, f32))
    bottom = multiply_add(cast(d - c, f32), fx, cast(c, f32))
    return multiply_add(bottom - top, fy, top)


@inline
def _channel(upper: tuple[Vec, Vec], lower: tuple[Vec, Vec], shift: int, fy: Vec, fx: Vec) -> Vec:
    a, b = (upper[0] >> shift) & 255, (upper[1] >> shift) & 255
    return _blend(a, b, (lower[0] >> shift) & 255, (lower[1] >> shift) & 255, fy, fx)


@inline
def _neighbours(frame: Array, start: int, places: Array, at: int) -> tuple[Vec, Vec]:
    """Eight RGB pixels and the eight to their right. One 64-bit load fetches a pair."""
    first = _gather_a(frame, start, places, at)
    second = _gather_b(frame, start, places, at)
    left = _low_words(bitcast(first, i32), bitcast(second, i32))
    return left, _low_words(bitcast(first >> 24, i32), bitcast(second >> 24, i32))


@inline
def store_rgb(result: Array, at: int, red: Vec, green: Vec, blue: Vec) -> None:
    """Eight pixels from floats in 0..255, truncated."""
    words = cast(red, i32) | (cast(green, i32) << 8) | (cast(blue, i32) << 16)
    pixels = _drop_fourth(bitcast(words, u8))
    store(result, at, _head(pixels))
    store(result, at + 16, _tail(pixels))


@inline
def store_rgb_floats(result: Array, at: int, red: Vec, green: Vec, blue: Vec) -> None:
    first, second = join(red, green), join(blue, blue)
    store(result, at, _weave0(first, second))
    store(result, at + 32, _weave1(first, second))
    store(result, at + 64, _weave2(first, second))


@kernel
def warp_bytes(image: Array, params: Array, key: int, out: Array) -> Array:
    """Bilinear, eight pixels at a time: for grey or RGB bytes at least eight pixels wide."""
    height, width, depth = image.shape
    if width < 8 or depth not in (1, 3):
        return warp(image, params, key, out)
    a, b, c, d, e, f = _matrix(height, width, params, key)
    to_bytes = params[TARGET] == codes.UINT8
    result = canvas(out, height, width, depth if to_bytes else 4 * depth)
    frame, pitch = _framed(image, int(params[FILL])), (width + 2) * depth
    inset = 1.0 if params[BORDER] == codes.EDGE else 0.0
    # A first pass over each row finds where to read, so the second has addresses ready to hand.
    places = recast(empty_bytes(4 * width), u32)
    parts = empty_floats(2 * width)
    for y in range(height):
        first_y, first_x = ramp() * b + (a * y + c + 1), ramp() * e + (d * y + f + 1)
        for k in range(0, width, 8):
            x = min(k, width - 8)
            qy = multiply_add(simd.splat(x, f32, 8), b, first_y)
            qx = multiply_add(simd.splat(x, f32, 8), e, first_x)
            qy = simd.minimum(simd.maximum(qy, inset), height + 1 - inset)
            qx = simd.minimum(simd.maximum(qx, inset), width + 1 - inset)
            store(places, x, cast(qy, i32) * pitch + cast(qx, i32) * depth)
            store(parts, x, qy - simd.floor(qy))
            store(parts, width + x, qx - simd.floor(qx))
        for k in range(0, width, 8):
            x = min(k, width - 8)
            to = (y * width + x) * depth
            fy, fx = simd.load(parts, x, 8), simd.load(parts, width + x, 8)
            if depth == 3:
                upper, lower = (
                    _neighbours(frame, 0, places, x),
                    _neighbours(frame, pitch, places, x),
                )
                red, green = _channel(upper, lower, 0, fy, fx), _channel(upper, lower, 8, fy, fx)
                blue = _channel(upper, lower, 16, fy, fx)
                if to_bytes:
                    store_rgb(result, to, red + 0.5, green + 0.5, blue + 0.5)
                else:
                    store_rgb_floats(result, 4 * to, red, green, blue)
            else:
                top, bottom = (
                    _gather_grey(frame, 0, places, x),
                    _gather_grey(frame, pitch, places, x),
                )
                grey = _channel((top, top >> 8), (bottom, bottom >> 8), 0, fy, fx)
                if to_bytes:
                    store(result, to, cast(grey + 0.5, u8))
                else:
                    store(result, 4 * to, grey)
    return result


@helper
def _doubles(image: Array, source: int) -> Array:
    height, width, depth = image.shape
    channels = depth if source == codes.UINT8 else depth // 4
    values = recast(empty_bytes(8 * height * width * channels), f64)
    raw, floats = recast(image, u8), recast(image, f32)
    for k in range(len(values)):
        values[k] = raw[k] if source == codes.UINT8 else floats[k]
    return recast(values, f64, height, width, channels)


@inline
def _put(result: Array, at: int, value: float, target: int) -> None:
    if target == codes.UINT8:
        recast(result, u8)[at] = int(min(max(value + 0.5, 0.0), 255.0))
    else:
        recast(result, f32)[at] = value


@kernel
def warp(image: Array, params: Array, key: int, out: Array) -> Array:
    """Bilinear, for any size and number of channels, bytes or float32."""
    values, target = _doubles(image, int(params[SOURCE])), int(params[TARGET])
    height, width, channels = values.shape
    a, b, c, d, e, f = _matrix(height, width, params, key)
    border, fill = int(params[BORDER]), params[FILL]
    result = canvas(out, height, width, channels if target == codes.UINT8 else 4 * channels)
    for y in range(height):
        for x in range(width):
            qy = min(max(a * y + b * x + c, -1.0), height)
            qx = min(max(d * y + e * x + f, -1.0), width)
            iy, ix = int(qy + 1) - 1, int(qx + 1) - 1
            y0, y1 = fold(iy, height, border), fold(iy + 1, height, border)
            x0, x1 = fold(ix, width, border), fold(ix + 1, width, border)
            for k in range(channels):
                p = values[y0, x0, k] if y0 >= 0 and x0 >= 0 else fill
                q = values[y0, x1, k] if y0 >= 0 and x1 >= 0 else fill
                r = values[y1, x0, k] if y1 >= 0 and x0 >= 0 else fill
                s = values[y1, x1, k] if y1 >= 0 and x1 >= 0 else fill
                top, bottom = p + (q - p) * (qx - ix), r + (s - r) * (qx - ix)
                _put(
                    result, (y * width + x) * channels + k, top + (bottom - top) * (qy - iy), target
                )
    return result


@loop
def _spline_coefficients(flat: Array, start: int, stride: int, count: int) -> None:
    """Prefilter one line in place so that its cubic B-spline passes through the samples."""
    if count == 1:
        return
    pole = math.sqrt(3.0) - 2
    total, power = 0.0, 1.0
    for k in range(30):  # the pole's 30th power is below float64's precision
        total += power * flat[start + stride * fold(k, count, codes.MIRROR)]
        power *= pole
    flat[start] = 6 * total
    last = start + stride * (count - 1)
    for at in range(start + stride, last + 1, stride):
        flat[at] = 6 * flat[at] + pole * flat[at - stride]
    flat[last] = (pole * flat[last - stride] + flat[last]) * pole / (pole * pole - 1)
    for at in range(last - stride, start - 1, -stride):
        flat[at] = pole * (flat[at + stride] - flat[at])


@inline
def _spline(distance: float) -> float:
    t = abs(distance)
    return 2 / 3 - t * t * (1 - t / 2) if t < 1 else (2 - t) * (2 - t) * (2 - t) / 6


@kernel
def warp_spline(image: Array, params: Array, key: int, out: Array) -> Array:
    """Cubic B-spline interpolation, as SciPy's of order 3."""
    values, target = _doubles(image, int(params[SOURCE])), int(params[TARGET])
    height, width, channels = values.shape
    flat, pitch = recast(values, f64), width * channels
    for start in range(pitch):
        _spline_coefficients(flat, start, pitch, height)
    for y in range(height):
        for k in range(channels):
            _spline_coefficients(flat, y * pitch + k, channels, width)
    a, b, c, d, e, f = _matrix(height, width, params, key)
    result = canvas(out, height, width, channels if target == codes.UINT8 else 4 * channels)
    for y in range(height):
        for x in range(width):
            wanted_y, wanted_x = a * y + b * x + c, d * y + e * x + f
            qy, qx = min(max(wanted_y, 0.0), height - 1), min(max(wanted_x, 0.0), width - 1)
            outside = max(abs(qy - wanted_y), abs(qx - wanted_x)) > 1e-9
            for k in range(channels):
                total = 0.0
                if outside and params[BORDER] == codes.CONSTANT:
                    total = params[FILL]
                else:
                    for row in range(int(qy) - 1, int(qy) + 3):
                        for column in range(int(qx) - 1, int(qx) + 3):
                            i, j = (
                                fold(row, height, codes.MIRROR),
                                fold(column, width, codes.MIRROR),
                            )
                            total += _spline(qy - row) * _spline(qx - column) * values[i, j, k]
                _put(result, (y * width + x) * channels + k, total, target)
    return result
