"""Cutout, the operations and draws of RandAugment and TrivialAugment, and mixing within a batch."""

import math

from pixfeed.base.opcodes import POLICY_OPS
from pixfeed.kernels.core.compiler import Array, f32, helper, i32, kernel, u8, u64
from pixfeed.kernels.core.memory import array_at, copy_bytes, recast
from pixfeed.kernels.core.random import below
from pixfeed.kernels.images import color
from pixfeed.kernels.images.crops import round_even
from pixfeed.kernels.images.warp import Matrix
from pixfeed.kernels.images.window import paint

(
    _IDENTITY, _SHEAR_X, _SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE, _BRIGHTNESS, _COLOR,
    _CONTRAST, _SHARPNESS, _POSTERIZE, _SOLARIZE, _AUTOCONTRAST, _EQUALIZE,
) = range(len(POLICY_OPS))  # fmt: skip


@kernel
def cutout(image: Array, params: Array, key: int, out: Array) -> Array:
    """params: the hole's height and width, and the address of its pixel. Its centre is uniform."""
    height, width, depth = image.shape
    result = color.like(image, out)
    flat, tall, wide = recast(result, u8), int(params[0]), int(params[1])
    copy_bytes(image, 0, flat, 0, len(flat))
    top, left = below(key, 0, height) - tall // 2, below(key, 1, width) - wide // 2
    for y in range(max(top, 0), min(top + tall, height)):
        start, stop = y * width + max(left, 0), y * width + min(left + wide, width)
        paint(flat[start * depth : stop * depth], array_at(params[2], u8, depth))
    return result


@helper
def _moved(image: Array, matrix: Matrix, fill: int, out: Array) -> Array:
    """Pillow's nearest-neighbour affine map, in its 16.16 fixed point. The matrix is (x, y)."""
    height, width, depth = image.shape
    result = color.like(image, out)
    source, target = recast(image, u8), recast(result, u8)
    a, b, c, d, e, f = matrix
    c, f = c + (a + b) / 2, f + (d + e) / 2
    xx = math.floor(a * 65536 + 0.5)
    xy = math.floor(b * 65536 + 0.5)
    x0 = math.floor(c * 65536 + 0.5)
    yx = math.floor(d * 65536 + 0.5)
    yy = math.floor(e * 65536 + 0.5)
    y0 = math.floor(f * 65536 + 0.5)
    for y in range(height):
        for x in range(width):
            column, row = (x0 + xy * y + xx * x) >> 16, (y0 + yy * y + yx * x) >> 16
            inside = 0 <= column < width and 0 <= row < height
            for k in range(depth):
                value = source[u64((row * width + column) * depth + k)] if inside else u8(fill)
                target[u64((y * width + x) * depth + k)] = value
    return result


@kernel
def operate(image: Array, which: int, amount: float, fill: int, out: Array) -> Array:
    """One of POLICY_OPS, with its magnitude as torchvision gives it."""
    if which == _IDENTITY:
        return image
    if which <= _ROTATE:
        a, b, c, d, e, f = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
        if which == _SHEAR_X:
            b = amount
        elif which == _SHEAR_Y:
            d = amount
        elif which == _TRANSLATE_X:
            c = -float(int(amount))
        elif which == _TRANSLATE_Y:
            f = -float(int(amount))
        else:
            cx, cy = image.shape[1] / 2, image.shape[0] / 2
            a, d = math.cos(math.radians(amount)), math.sin(math.radians(amount))
            b, e = -d, a
            c, f = cx - a * cx - b * cy, cy - d * cx - e * cy
        return _moved(image, (a, b, c, d, e, f), fill, out)
    if which == _BRIGHTNESS:
        return color.brightness(image, 1 + amount, out)
    if which == _COLOR:
        return color.saturation(image, 1 + amount, out)
    if which == _CONTRAST:
        return color.contrast(image, 1 + amount, out)
    if which == _SHARPNESS:
        return color.sharpness(image, 1 + amount, out)
    if which == _POSTERIZE:
        return color.posterize(image, int(amount), out)
    if which == _SOLARIZE:
        return color.solarized(image, amount, out)
    return color.stretched(image, which == _EQUALIZE, out)


@kernel
def draw_operation(
    height: int, width: int, params: Array, key: int, turn: int
) -> tuple[int, float]:
    """params: operations per image, bins, the bin or -1 to draw it, 1 for wide ranges, fill."""
    which, bins, wide = below(key, 3 * turn, _EQUALIZE + 1), int(params[1]), params[3] > 0
    strength = (below(key, 3 * turn + 1, bins) if params[2] < 0 else params[2]) / (bins - 1)
    signed = strength * (2 * below(key, 3 * turn + 2, 2) - 1)
    if which == _POSTERIZE:
        return which, float(8 - round_even(strength * (6 if wide else 4)))
    if which == _SOLARIZE:
        return which, 255 * (1 - strength)
    if which in (_TRANSLATE_X, _TRANSLATE_Y):
        return which, signed * (
            32.0 if wide else 150 / 331 * (width if which == _TRANSLATE_X else height)
        )
    if which == _ROTATE:
        return which, signed * (135 if wide else 30)
    return which, signed * (0.99 if wide else 0.3 if which <= _SHEAR_Y else 0.9)


@kernel
def policy(image: Array, params: Array, key: int, out: Array) -> Array:
    count = int(params[0])
    for turn in range(count):
        which, amount = draw_operation(image.shape[0], image.shape[1], params, key, turn)
        image = operate(image, which, amount, int(params[4]), out if turn == count - 1 else out[:0])
    return image


@kernel
def mix_rows(rows: Array, share: float, rounding: float, result: Array) -> None:
    """`share` of each row plus the rest of the row before it."""
    own, other = f32(share), f32(1 - share)
    for i in range(len(rows)):
        first, second, target = rows[i], rows[i - 1], result[i]
        for k in range(len(target)):
            value = f32(first[k]) * own + f32(second[k]) * other
            if rounding:
                target[k] = i32(value + f32(rounding))
            else:
                target[k] = value
