"""The operations and sampling of RandAugment and TrivialAugment, and mixing within a batch."""

import math
from typing import NamedTuple

from pixfeed.kernels.codes import Filter, OperationCode
from pixfeed.kernels.core.compiler import Array, entry, f32, i32, internal, u8, u64
from pixfeed.kernels.core.memory import recast
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    GREY_OR_RGB,
    Geometry,
    Matrix,
    op,
)
from pixfeed.kernels.core.random import below
from pixfeed.kernels.core.records import Bytes
from pixfeed.kernels.images import color
from pixfeed.kernels.images.crops import round_even
from pixfeed.kernels.images.warp import FIXED_BITS, FIXED_ONE, inverted

_OPERATIONS = int(OperationCode.EQUALIZE) + 1
# torchvision's largest magnitudes, for RandAugment and for TrivialAugmentWide.
_POSTERIZE_BITS, _WIDE_POSTERIZE_BITS = 4, 6  # dropped
_TRANSLATE_FRACTION, _WIDE_TRANSLATE_PIXELS = 150 / 331, 32.0
_DEGREES, _WIDE_DEGREES = 30, 135
_SHEAR, _COLOR_CHANGE, _WIDE_SHEAR_OR_COLOR = 0.3, 0.9, 0.99


class Policy(NamedTuple):
    """The parameters for one operation of a policy. `turn` is its position in the sequence."""

    turn: int
    bins: int
    magnitude: int  # a bin, or -1 for a random one
    wide: bool  # whether the ranges are TrivialAugmentWide's, or RandAugment's
    fill: Bytes  # one pixel
    filter: Filter = Filter.NEAREST
    moves_only: bool = False  # for a second image column, which keeps its colours


@internal(allocates=True)
def moved(image: Array, matrix: Matrix, fill: Array, out: Array) -> Array:
    """Warp as Pillow's nearest-neighbour affine does, in 16.16 fixed point, with x before y."""
    height, width, depth = image.shape
    result = color.like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    a, b, c, d, e, f = matrix
    c, f = c + (a + b) / 2, f + (d + e) / 2
    xx = math.floor(a * FIXED_ONE + 0.5)
    xy = math.floor(b * FIXED_ONE + 0.5)
    x0 = math.floor(c * FIXED_ONE + 0.5)
    yx = math.floor(d * FIXED_ONE + 0.5)
    yy = math.floor(e * FIXED_ONE + 0.5)
    y0 = math.floor(f * FIXED_ONE + 0.5)
    for y in range(height):
        for x in range(width):
            column = (x0 + xy * y + xx * x) >> FIXED_BITS
            row = (y0 + yy * y + yx * x) >> FIXED_BITS
            inside = 0 <= column < width and 0 <= row < height
            for k in range(depth):
                value = source[u64((row * width + column) * depth + k)] if inside else fill[k]
                target[u64((y * width + x) * depth + k)] = value
    return result


@internal()
def reading(which: int, amount: float, height: int, width: int) -> Matrix:
    """Return a geometric operation's map from output to input, with x before y as in Pillow."""
    a, b, c, d, e, f = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
    if which == OperationCode.SHEAR_X:
        b = amount
    elif which == OperationCode.SHEAR_Y:
        d = amount
    elif which == OperationCode.TRANSLATE_X:
        c = -amount
    elif which == OperationCode.TRANSLATE_Y:
        f = -amount
    elif which == OperationCode.ROTATE:
        cx, cy = width / 2, height / 2
        a, d = math.cos(math.radians(amount)), math.sin(math.radians(amount))
        b, e = -d, a
        c, f = cx - a * cx - b * cy, cy - d * cx - e * cy
    return a, b, c, d, e, f


@internal(allocates=True)
def operate(image: Array, which: int, amount: float, fill: Array, out: Array) -> Array:
    """Apply one operation, with its magnitude in torchvision's units."""
    if which == OperationCode.IDENTITY:
        return image
    if which <= OperationCode.ROTATE:
        return moved(image, reading(which, amount, image.shape[0], image.shape[1]), fill, out)
    if which == OperationCode.BRIGHTNESS:
        return color.brightness(image, 1 + amount, out)
    if which == OperationCode.COLOR:
        return color.saturation(image, 1 + amount, out)
    if which == OperationCode.CONTRAST:
        return color.contrast(image, 1 + amount, out)
    if which == OperationCode.SHARPNESS:
        return color.sharpness(image, 1 + amount, out)
    if which == OperationCode.POSTERIZE:
        return color.posterize(image, int(amount), out)
    if which == OperationCode.SOLARIZE:
        return color.solarized(image, amount, out)
    return color.stretched(image, which == OperationCode.EQUALIZE, out)


@internal()
def sample_operation(height: int, width: int, params: Policy, key: int) -> tuple[int, float]:
    """Sample an operation's code and magnitude from torchvision's ranges."""
    turn, bins, wide = params.turn, params.bins, params.wide
    which = below(key, 3 * turn, _OPERATIONS)
    magnitude = below(key, 3 * turn + 1, bins) if params.magnitude < 0 else params.magnitude
    strength = magnitude / (bins - 1)
    signed = strength * (2 * below(key, 3 * turn + 2, 2) - 1)
    if which == OperationCode.POSTERIZE:
        dropped = round_even(strength * (_WIDE_POSTERIZE_BITS if wide else _POSTERIZE_BITS))
        return which, float(8 - dropped)
    if which == OperationCode.SOLARIZE:
        return which, 255 * (1 - strength)
    if OperationCode.TRANSLATE_X <= which <= OperationCode.TRANSLATE_Y:
        side = width if which == OperationCode.TRANSLATE_X else height
        pixels = _WIDE_TRANSLATE_PIXELS if wide else _TRANSLATE_FRACTION * side
        return which, float(int(signed * pixels))
    if which == OperationCode.ROTATE:
        return which, signed * (_WIDE_DEGREES if wide else _DEGREES)
    if wide:
        return which, signed * _WIDE_SHEAR_OR_COLOR
    return which, signed * (_SHEAR if which <= OperationCode.SHEAR_Y else _COLOR_CHANGE)


@internal()
def geometry_of(which: int, amount: float, height: int, width: int) -> Geometry:
    xx, xy, x0, yx, yy, y0 = inverted(reading(which, amount, height, width))
    return (yy, yx, y0, xy, xx, x0), height, width


@entry()
def policy_geometry(height: int, width: int, params: Policy, key: int) -> Geometry:
    which, amount = sample_operation(height, width, params, key)
    return geometry_of(which, amount, height, width)


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True, geometry=policy_geometry)
def policy(image: Array, params: Policy, key: int, out: Array) -> Array:
    which, amount = sample_operation(image.shape[0], image.shape[1], params, key)
    if params.moves_only and which > OperationCode.ROTATE:
        return image
    return operate(image, which, amount, params.fill, out)


@entry()
def mix_rows(rows: Array, partners: Array, shares: Array, rounding: float, result: Array) -> None:
    """Set result[i] to shares[i] * rows[i] + (1 - shares[i]) * rows[partners[i]]."""
    for i in range(len(rows)):
        first, second, target = rows[i], rows[partners[i]], result[i]
        own, other = f32(shares[i]), f32(1 - shares[i])
        for k in range(len(target)):
            value = f32(first[k]) * own + f32(second[k]) * other
            if rounding:
                target[k] = i32(value + f32(rounding))
            else:
                target[k] = value
