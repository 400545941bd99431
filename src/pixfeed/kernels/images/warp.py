"""Affine and perspective warps.

A matrix (a, b, c, d, e, f) reads row a*y + b*x + c and column d*y + e*x + f. With perspective, both
are divided by a depth, g*y + h*x + i.
"""

import math
from typing import NamedTuple

from pixfeed.kernels.codes import Border, Dtype, Move, Range
from pixfeed.kernels.core import simd
from pixfeed.kernels.core.compiler import Array, entry, f32, f64, i32, internal, u8, u32, u64
from pixfeed.kernels.core.lanes import (
    alternator,
    high_pairs,
    high_singles,
    low_pairs,
    low_singles,
    store_rgb_floats,
)
from pixfeed.kernels.core.memory import canvas, copy_bytes, empty_bytes, empty_floats, recast
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    BYTES_OR_FLOATS,
    Geometry,
    Matrix,
    op,
)
from pixfeed.kernels.core.random import between, part, uniform, within
from pixfeed.kernels.core.simd import Vec, bitcast, cast, join, load, multiply_add, shuffler, store
from pixfeed.kernels.images import projections
from pixfeed.kernels.images.projections import Projection, shift, then
from pixfeed.kernels.images.window import flips, fold


class WarpParams(NamedTuple):
    """The parameters of a warp. Each range is sampled uniformly; a fixed warp has equal ends."""

    source: Dtype
    target: Dtype
    border: Border
    fill: float
    has_center: bool  # if not, it rotates about the image's centre
    center: Range  # row and column
    degrees: Range
    down: Range
    right: Range
    shear: Range
    row_zoom: Range
    column_zoom: Range
    relative: bool = False  # whether the shifts are fractions of the result's sides, or pixels
    scale: Range = (1.0, 1.0)  # of both axes. Unlike a zoom, more than 1 enlarges
    height: int = 0  # of the result, or 0 for the image's own
    width: int = 0
    perspective: float = 0.0  # the most that the depth changes from one pixel to the next
    distortion: float = 0.0  # if not 0, the corners move inwards in place of all the above
    chance: float = 1.0  # the probability of that distortion
    flips: tuple[Move, ...] = ()  # at most one, horizontal, of the result


ramp = simd.constant(f32, range(8))
# From eight int32 lanes r g b _ to 24 bytes r g b r g b ..., stored as 16 and 8.
_drop_fourth = shuffler([k // 3 * 4 + k % 3 for k in range(24)] + [0] * 8)
_head, _tail = shuffler(range(16)), shuffler(range(16, 24))
_alternate = alternator(32)
FIXED_BITS = 16  # Pillow's nearest-neighbour warps use 16.16 fixed point
FIXED_ONE = 1 << FIXED_BITS
_SPLINE_TERMS = 30  # the prefilter's pole to this power is below float64's precision
_EDGE_TOLERANCE = 1e-9  # pixels by which a point may be outside the image through rounding
_MOST_DEPTH = 0.9  # the change from the centre to a corner. At 1 the horizon would show
_LEAST_DEPTH = 1e-9  # points beyond the horizon get this, which sends them off the image


@internal()
def sample_affine(params: WarpParams, key: int) -> tuple[float, float, float, float, float, float]:
    return (
        within(key, 0, params.degrees),
        within(key, 1, params.down),
        within(key, 2, params.right),
        within(key, 3, params.shear),
        within(key, 4, params.row_zoom),
        within(key, 5, params.column_zoom),
    )


@internal(inline=True)
def _size(height: int, width: int, params: WarpParams) -> tuple[int, int]:
    return (params.height, params.width) if params.height else (height, width)


@internal()
def _matrix(height: int, width: int, params: WarpParams, key: int) -> Matrix:
    """Return the map by which pixel p reads centre + rotation (shift + shear zoom (p - centre))."""
    degrees, down, right, shear, tall, wide = sample_affine(params, key)
    scale = within(key, 6, params.scale)
    rows, columns = _size(height, width, params)
    tall, wide = tall / scale, wide / scale
    if params.relative:
        down, right = down * rows / scale, right * columns / scale
    cy, cx = params.center if params.has_center else ((height - 1) / 2, (width - 1) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    lean, upright = -math.sin(math.radians(shear)) * wide, math.cos(math.radians(shear)) * wide
    a, b = cos * tall, cos * lean - sin * upright
    d, e = sin * tall, sin * lean + cos * upright
    oy, ox = cy + (rows - height) / 2, cx + (columns - width) / 2  # the centre in the output
    c = cy + cos * down - sin * right - a * oy - b * ox
    f = cx + sin * down + cos * right - d * oy - e * ox
    return a, b, c, d, e, f


@internal()
def inverted(matrix: Matrix) -> Matrix:
    a, b, c, d, e, f = matrix
    area = a * e - b * d
    return e / area, -b / area, (b * f - e * c) / area, -d / area, a / area, (d * c - a * f) / area


@internal(inline=True)
def _has_perspective(params: WarpParams) -> bool:
    return params.perspective != 0 or params.distortion != 0


@internal()
def _reading(height: int, width: int, params: WarpParams, key: int) -> Projection:
    """Return the map from each output pixel to its source, with pixel centres at integers."""
    if params.distortion and uniform(key, 0) < params.chance:
        moved = projections.with_random_corners(height, width, params.distortion, part(key, 0))
        return then(then(shift(0.5, 0.5), projections.inverse(moved)), shift(-0.5, -0.5))
    affine = projections.of_affine(_matrix(height, width, params, key))
    if not params.perspective:
        return affine
    by_y = between(key, 7, -params.perspective, params.perspective)
    by_x = between(key, 8, -params.perspective, params.perspective)
    limit = max((abs(by_y) * height + abs(by_x) * width) / 2 / _MOST_DEPTH, 1.0)
    leaning = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, by_y / limit, by_x / limit, 1.0
    cy, cx = (height - 1) / 2, (width - 1) / 2
    return then(then(then(affine, shift(-cy, -cx)), leaning), shift(cy, cx))


@internal()
def _forward(height: int, width: int, params: WarpParams, key: int) -> Projection:
    """Return the map from input to output, with pixel centres at half-integers."""
    if _has_perspective(params):
        reading = _reading(height, width, params, key)
        found = projections.inverse(then(then(shift(-0.5, -0.5), reading), shift(0.5, 0.5)))
    else:
        a, b, c, d, e, f = _matrix(height, width, params, key)
        matrix = a, b, c + (1 - a - b) / 2, d, e, f + (1 - d - e) / 2
        found = projections.of_affine(inverted(matrix))
    if _mirrored(params, key):
        columns = float(_size(height, width, params)[1])
        return then(found, projections.of_affine((1.0, 0.0, 0.0, 0.0, -1.0, columns)))
    return found


@entry()
def geometry(height: int, width: int, params: WarpParams, key: int) -> Geometry:
    rows, columns = _size(height, width, params)
    return _forward(height, width, params, key)[:6], rows, columns


@entry()
def _tilt(height: int, width: int, params: WarpParams, key: int) -> Geometry:
    g, h, i = _forward(height, width, params, key)[6:]
    return (g, h, i, 0.0, 0.0, 0.0), 0, 0


@internal(inline=True)
def _mirrored(params: WarpParams, key: int) -> bool:
    return len(params.flips) > 0 and flips(params.flips[0], key)


@internal(allocates=True)
def _framed(image: Array, fill: int) -> Array:
    """Copy an image inside a one-pixel frame, with each byte followed by the one below it.

    All four neighbours of a point are then adjacent, and one load fetches them.
    """
    height, width, depth = image.shape
    pitch, flat = (width + 2) * depth, recast(image, u8)
    stride = pitch + 64
    lines = empty_bytes(2 * stride)  # two framed rows, which alternate as the lower one
    for k in range(len(lines)):
        lines[k] = fill
    frame = empty_bytes(2 * (height + 2) * pitch + 128)
    for y in range(height + 2):
        upper, lower = (0, stride) if y % 2 else (stride, 0)
        if y < height:
            copy_bytes(flat, y * width * depth, lines, lower + depth, width * depth)
        else:
            lines[lower : lower + pitch] = fill
        for k in range(0, pitch + 16, 32):  # what spills past a row is overwritten by the next
            both = _alternate(load(lines, upper + k, 32), load(lines, lower + k, 32))
            store(frame, 2 * (y * pitch + k), both)
    return frame


@internal(inline=True)
def _byte(words: Vec, which: int) -> Vec:
    return cast((words >> 8 * which) & 255, f32)


@internal(inline=True)
def _lerp(first: Vec, second: Vec, share: Vec) -> Vec:
    """Interpolate linearly. Equal inputs give an exact result, so flooring keeps flat areas."""
    return multiply_add(second - first, share, first)


@internal(inline=True)
def _blend(left: Vec, i: int, right: Vec, j: int, fy: Vec, fx: Vec) -> Vec:
    """Interpolate bilinearly from bytes i and i + 1 of `left`, and j and j + 1 of `right`.

    In each pair, the first byte is the upper pixel and the second is the lower.
    """
    first = _lerp(_byte(left, i), _byte(left, i + 1), fy)
    return _lerp(first, _lerp(_byte(right, j), _byte(right, j + 1), fy), fx)


@internal(inline=True)
def _two(frame: Array, offsets: Array, at: int) -> Vec:
    first, second = load(frame, offsets[u64(at)], 16), load(frame, offsets[u64(at + 4)], 16)
    return bitcast(join(first, second), i32)


@internal(inline=True)
def _neighbours(frame: Array, offsets: Array, at: int) -> tuple[Vec, Vec, Vec]:
    """Load the twelve bytes around each of eight points, as three vectors of four.

    With u for the upper pixel and l for the lower, on the left and then (') on the right:

        first  ru rl gu gl      second  bu bl ru' rl'      third  gu' gl' bu' bl'
    """
    a, b = _two(frame, offsets, at), _two(frame, offsets, at + 1)
    c, d = _two(frame, offsets, at + 2), _two(frame, offsets, at + 3)
    near, far = low_singles(a, b), low_singles(c, d)
    return (
        low_pairs(near, far),
        high_pairs(near, far),
        low_pairs(high_singles(a, b), high_singles(c, d)),
    )


@internal(inline=True)
def store_rgb(result: Array, at: int, red: Vec, green: Vec, blue: Vec) -> None:
    """Store eight RGB pixels from floats in 0..255, truncating them."""
    words = cast(red, i32) | (cast(green, i32) << 8) | (cast(blue, i32) << 16)
    pixels = _drop_fourth(bitcast(words, u8))
    store(result, at, _head(pixels))
    store(result, at + 16, _tail(pixels))


@op(dtypes=BYTES_ONLY, is_random=True, geometry=geometry, tilt=_tilt)
def warp_bytes(image: Array, params: WarpParams, key: int, out: Array) -> Array:
    """Warp a uint8 image bilinearly, eight pixels at a time.

    Falls back to `warp` unless the image is grey or RGB and the result is at least 8 pixels wide.
    """
    height, width, depth = image.shape
    rows, columns = _size(height, width, params)
    if columns < 8 or depth not in (1, 3):
        return _warp_any(image, params, key, out)
    a, b, c, d, e, f, g, h, i = _reading(height, width, params, key)
    to_bytes, is_tilted = params.target == Dtype.UINT8, _has_perspective(params)
    result = canvas(out, rows, columns, depth if to_bytes else 4 * depth)
    frame = _framed(image, int(params.fill))
    inset = 1.0 if params.border == Border.EDGE else 0.0
    # A first pass over each row computes the offsets, so that the second never waits for them.
    offsets = recast(empty_bytes(4 * columns + 32), u32)
    downs, acrosses = empty_floats(columns + 8), empty_floats(columns + 8)
    first, way = (columns - 1, -1) if _mirrored(params, key) else (0, 1)
    for y in range(rows):
        xs = ramp() * way + first
        for x in range(0, columns, 8):
            if is_tilted:
                near = 1.0 / simd.maximum(multiply_add(xs, h, g * y + i), _LEAST_DEPTH)
                qy = multiply_add(multiply_add(xs, b, a * y + c), near, 1.0)
                qx = multiply_add(multiply_add(xs, e, d * y + f), near, 1.0)
            else:
                qy, qx = multiply_add(xs, b, a * y + c + 1), multiply_add(xs, e, d * y + f + 1)
            qy = simd.minimum(simd.maximum(qy, inset), height + 1 - inset)
            qx = simd.minimum(simd.maximum(qx, inset), width + 1 - inset)
            store(offsets, x, (cast(qy, i32) * (width + 2) + cast(qx, i32)) * (2 * depth))
            store(downs, x, qy - simd.floor(qy))
            store(acrosses, x, qx - simd.floor(qx))
            xs += 8 * way
        for k in range(0, columns, 8):
            x = min(k, columns - 8)
            to, fy, fx = (y * columns + x) * depth, load(downs, x, 8), load(acrosses, x, 8)
            if depth == 3:
                p, q, r = _neighbours(frame, offsets, x)
                red, green = _blend(p, 0, q, 2, fy, fx), _blend(p, 2, r, 0, fy, fx)
                blue = _blend(q, 0, r, 2, fy, fx)
                if to_bytes:
                    store_rgb(result, to, red + 0.5, green + 0.5, blue + 0.5)
                else:
                    store_rgb_floats(result, 4 * to, red, green, blue)
            else:
                p = simd.gather(frame, offsets, x)
                grey = _blend(p, 0, p, 2, fy, fx)
                if to_bytes:
                    store(result, to, cast(grey + 0.5, u8))
                else:
                    store(result, 4 * to, grey)
    return result


@internal(allocates=True)
def _doubles(image: Array, source: Dtype) -> Array:
    height, width, depth = image.shape
    channels = depth if source == Dtype.UINT8 else depth // 4
    values = recast(empty_bytes(8 * height * width * channels), f64)
    raw, floats = recast(image, u8), recast(image, f32)
    for k in range(len(values)):
        values[k] = raw[k] if source == Dtype.UINT8 else floats[k]
    return recast(values, f64, height, width, channels)


@internal(inline=True)
def _put(result: Array, at: int, value: float, target: Dtype) -> None:
    if target == Dtype.UINT8:
        recast(result, u8)[at] = int(min(max(value + 0.5, 0.0), 255.0))
    else:
        recast(result, f32)[at] = value


@op(dtypes=BYTES_OR_FLOATS, is_random=True, geometry=geometry, tilt=_tilt)
def warp(image: Array, params: WarpParams, key: int, out: Array) -> Array:
    """Warp a uint8 or float32 image bilinearly, with any size and number of channels."""
    values, target = _doubles(image, params.source), params.target
    height, width, channels = values.shape
    rows, columns = _size(height, width, params)
    a, b, c, d, e, f, g, h, i = _reading(height, width, params, key)
    border, fill, mirrored = params.border, params.fill, _mirrored(params, key)
    result = canvas(out, rows, columns, channels if target == Dtype.UINT8 else 4 * channels)
    for y in range(rows):
        for x in range(columns):
            near = 1 / max(g * y + h * x + i, _LEAST_DEPTH)
            qy = min(max((a * y + b * x + c) * near, -1.0), height)
            qx = min(max((d * y + e * x + f) * near, -1.0), width)
            iy, ix = int(qy + 1) - 1, int(qx + 1) - 1
            y0, y1 = fold(iy, height, border), fold(iy + 1, height, border)
            x0, x1 = fold(ix, width, border), fold(ix + 1, width, border)
            to = (y * columns + (columns - 1 - x if mirrored else x)) * channels
            for k in range(channels):
                p = values[y0, x0, k] if y0 >= 0 and x0 >= 0 else fill
                q = values[y0, x1, k] if y0 >= 0 and x1 >= 0 else fill
                r = values[y1, x0, k] if y1 >= 0 and x0 >= 0 else fill
                s = values[y1, x1, k] if y1 >= 0 and x1 >= 0 else fill
                top, bottom = p + (q - p) * (qx - ix), r + (s - r) * (qx - ix)
                _put(result, to + k, top + (bottom - top) * (qy - iy), target)
    return result


_warp_any = warp.kernel.function


@internal()
def _spline_coefficients(flat: Array, start: int, stride: int, count: int) -> None:
    """Prefilter one line in place so that its cubic B-spline passes through the samples."""
    if count == 1:
        return
    pole = math.sqrt(3.0) - 2
    total, power = 0.0, 1.0
    for k in range(_SPLINE_TERMS):
        total += power * flat[start + stride * fold(k, count, Border.MIRROR)]
        power *= pole
    flat[start] = 6 * total
    last = start + stride * (count - 1)
    for at in range(start + stride, last + 1, stride):
        flat[at] = 6 * flat[at] + pole * flat[at - stride]
    flat[last] = (pole * flat[last - stride] + flat[last]) * pole / (pole * pole - 1)
    for at in range(last - stride, start - 1, -stride):
        flat[at] = pole * (flat[at + stride] - flat[at])


@internal(inline=True)
def _spline(distance: float) -> float:
    t = abs(distance)
    return 2 / 3 - t * t * (1 - t / 2) if t < 1 else (2 - t) * (2 - t) * (2 - t) / 6


@op(dtypes=BYTES_OR_FLOATS, is_random=True, geometry=geometry)
def warp_spline(image: Array, params: WarpParams, key: int, out: Array) -> Array:
    """Warp with cubic B-spline interpolation, as SciPy does with order=3."""
    values, target = _doubles(image, params.source), params.target
    height, width, channels = values.shape
    flat, pitch = recast(values, f64), width * channels
    for start in range(pitch):
        _spline_coefficients(flat, start, pitch, height)
    for y in range(height):
        for k in range(channels):
            _spline_coefficients(flat, y * pitch + k, channels, width)
    a, b, c, d, e, f = _matrix(height, width, params, key)
    result = canvas(out, height, width, channels if target == Dtype.UINT8 else 4 * channels)
    for y in range(height):
        for x in range(width):
            wanted_y, wanted_x = a * y + b * x + c, d * y + e * x + f
            qy, qx = min(max(wanted_y, 0.0), height - 1), min(max(wanted_x, 0.0), width - 1)
            outside = max(abs(qy - wanted_y), abs(qx - wanted_x)) > _EDGE_TOLERANCE
            for k in range(channels):
                total = 0.0
                if outside and params.border == Border.CONSTANT:
                    total = params.fill
                else:
                    for row in range(int(qy) - 1, int(qy) + 3):
                        for column in range(int(qx) - 1, int(qx) + 3):
                            i = fold(row, height, Border.MIRROR)
                            j = fold(column, width, Border.MIRROR)
                            total += _spline(qy - row) * _spline(qx - column) * values[i, j, k]
                _put(result, (y * width + x) * channels + k, total, target)
    return result
