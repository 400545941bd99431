"""Linear filters on float32 images, built on one weighted sum of shifted rows."""

import math
from typing import NamedTuple

from pixfeed.kernels.codes import Border, Range
from pixfeed.kernels.core.compiler import Array, f32, i64, internal, u8, u64
from pixfeed.kernels.core.memory import canvas, copy_bytes, empty_bytes, empty_floats, recast
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    op,
)
from pixfeed.kernels.core.random import within
from pixfeed.kernels.core.simd import load, multiply_add, splat, store
from pixfeed.kernels.images.values import clip_to_bytes
from pixfeed.kernels.images.window import fold

# Float images here are flat, and have this many spare values at their end for whole vectors.
SPARE = 64
_DENORMAL_WEIGHT = 1e-20  # smaller weights are zeroed, since denormal products are very slow
_LOST_WEIGHT = 1e-12  # a weight that float32 loses in a sum of uint8 values
_FAINT_WEIGHT = 1e-4  # a weight that adds far less than one uint8 level


@internal(allocates=True)
def to_floats(image: Array, scale: float) -> Array:
    flat = recast(image, u8)
    values = empty_floats(len(flat) + SPARE)
    for k in range(len(flat)):
        values[k] = f32(flat[k]) * f32(scale)
    values[len(flat) :] = 0
    return values


@internal(allocates=True)
def to_image(values: Array, scale: float, offset: float, like: Array, out: Array) -> Array:
    """Convert values * scale + offset to a uint8 image shaped as `like`, clipped and truncated."""
    result = canvas(out, like.shape[0], like.shape[1], like.shape[2])
    whole = result.size - result.size % 32
    for k in range(0, whole, 32):
        store(result, k, clip_to_bytes(load(values, k, 32) * scale + offset))
    for k in range(whole, result.size):
        store(result, k, clip_to_bytes(load(values, k, 1) * scale + offset))
    return result


@internal()
def add_plane(plane: Array, gains: tuple[float, float, float], values: Array) -> None:
    """Add to each grey or RGB pixel its value in a plane, times a gain for each channel."""
    red, green, blue = f32(gains[0]), f32(gains[1]), f32(gains[2])
    if len(values) == len(plane):
        for k in range(len(plane)):
            values[k] += plane[k] * red
        return
    for k in range(len(plane)):
        values[u64(3 * k)] += plane[k] * red
        values[u64(3 * k + 1)] += plane[k] * green
        values[u64(3 * k + 2)] += plane[k] * blue


@internal(allocates=True)
def padded(
    values: Array, shape: tuple[int, int, int], down: int, across: int, border: Border
) -> Array:
    """Pad by `down` rows above and below, and by `across` pixels on each side."""
    height, width, depth = shape
    pitch = (width + 2 * across) * depth
    result = empty_floats((height + 2 * down) * pitch + SPARE)
    result[len(result) - SPARE :] = 0
    source, target = recast(values, u8), recast(result, u8)
    for y in range(height + 2 * down):
        start = fold(y - down, height, border) * width * depth
        copy_bytes(source, 4 * start, target, 4 * (y * pitch + across * depth), 4 * width * depth)
    for k in range(2 * across):
        x = k if k < across else width + k
        offset = (fold(x - across, width, border) + across - x) * depth
        for y in range(height + 2 * down):
            for at in range(y * pitch + x * depth, y * pitch + (x + 1) * depth):
                result[u64(at)] = result[u64(at + offset)]
    return result


@internal()
def _sum_rows(
    source: Array, pitch: int, offsets: Array, weights: Array, rows: int, length: int, result: Array
) -> None:
    for y in range(rows):
        for x in range(0, length, 64):  # what spills past a row is overwritten by the next
            total, start = splat(0, f32, 64), y * pitch + x
            for k in range(len(weights)):
                total = multiply_add(load(source, start + offsets[k], 64), weights[k], total)
            store(result, y * length + x, total)


@internal(allocates=True)
def weighted_sum(
    source: Array, pitch: int, offsets: Array, weights: Array, rows: int, length: int
) -> Array:
    """Compute result[y, x], the sum over k of weights[k] * source[y * pitch + x + offsets[k]]."""
    result = empty_floats(rows * length + SPARE)
    _sum_rows(source, pitch, offsets, weights, rows, length, result)
    return result


@internal(allocates=True)
def folded_sum(
    source: Array, pitch: int, offsets: Array, weights: Array, reach: int, rows: int, length: int
) -> Array:
    """Compute `weighted_sum` for a filter that is symmetric about its middle row, `reach` down.

    The offsets are those of its lower half, from that row. Opposite rows are added first.
    """
    result, lines = empty_floats(rows * length + SPARE), empty_floats((reach + 1) * pitch + SPARE)
    lines[len(lines) - SPARE :] = 0
    for y in range(rows):
        for k in range(reach + 1):
            above, below = source[(y + reach - k) * pitch :], source[(y + reach + k) * pitch :]
            line, share = lines[k * pitch :], f32(1 if k else 0.5)
            for x in range(pitch):
                line[x] = (above[x] + below[x]) * share
        _sum_rows(lines, 0, offsets, weights, 1, length, result[y * length :])
    return result


@internal(allocates=True)
def empty_offsets(count: int) -> Array:
    return recast(empty_bytes(8 * count), i64)


@internal(allocates=True)
def gaussian_weights(sigma: float, radius: int) -> Array:
    weights, total = empty_floats(2 * radius + 1), 0.0
    for k in range(-radius, radius + 1):
        total += math.exp(-0.5 * (k / sigma) ** 2) if k else 1.0
    for k in range(-radius, radius + 1):
        weight = (math.exp(-0.5 * (k / sigma) ** 2) if k else 1.0) / total
        weights[k + radius] = weight if weight > _DENORMAL_WEIGHT else 0.0
    return weights


@internal(allocates=True)
def separable(values: Array, shape: tuple[int, int, int], weights: Array, border: Border) -> Array:
    height, width, depth = shape
    radius, offsets = len(weights) // 2, empty_offsets(len(weights))
    pitch = (width + 2 * radius) * depth
    for k in range(len(weights)):
        offsets[k] = k * depth
    wide = padded(values, shape, 0, radius, border)
    across = weighted_sum(wide, pitch, offsets, weights, height, width * depth)
    result = empty_floats(height * width * depth + SPARE)
    for y in range(height):
        for k in range(len(weights)):
            offsets[k] = fold(y + k - radius, height, border) * width * depth
        _sum_rows(across, 0, offsets, weights, 1, width * depth, result[y * width * depth :])
    return result


@internal()
def _padded_row(image: Array, y: int, radius: int, border: Border, line: Array) -> None:
    _, width, depth = image.shape
    row, inner = recast(image[y], u8), line[radius * depth :]
    for k in range(len(row)):
        inner[k] = row[k]
    for k in range(2 * radius):
        x = k if k < radius else width + k
        source = fold(x - radius, width, border) * depth
        for c in range(depth):
            line[u64(x * depth + c)] = row[u64(source + c)]


@internal(allocates=True)
def _separable_bytes(image: Array, weights: Array, border: Border, out: Array) -> Array:
    """Apply `separable` to uint8 pixels, holding only the rows in reach, for cache locality."""
    height, width, depth = image.shape
    taps, radius, length = len(weights), len(weights) // 2, width * depth
    pitch, held = (length + SPARE) // 16 * 16 + 16, min(taps, height)
    line, rows = empty_floats(length + taps * depth + SPARE), empty_floats((held + 1) * pitch)
    line[:] = 0
    across, down = empty_offsets(taps), empty_offsets(taps)
    for k in range(taps):
        across[k] = k * depth
    result, total = canvas(out, height, width, depth), rows[held * pitch :]
    made = 0
    for y in range(height):
        while made < min(y + radius + 1, height):
            _padded_row(image, made, radius, border, line)
            _sum_rows(line, 0, across, weights, 1, length, rows[made % held * pitch :])
            made += 1
        for k in range(taps):
            down[k] = fold(y + k - radius, height, border) % held * pitch
        _sum_rows(rows, 0, down, weights, 1, length, total)
        to_image(total, 1.0, 0.5, result[y : y + 1], recast(result[y], u8))
    return result


@internal(allocates=True)
def blurred(values: Array, shape: tuple[int, int, int], sigma: float) -> Array:
    """Blur as scikit-image's default Gaussian does: a radius of 4 sigma, with the edge repeated."""
    return separable(values, shape, gaussian_weights(sigma, int(4 * sigma + 0.5)), Border.EDGE)


class Blur(NamedTuple):
    sigma: Range
    radius: int  # or -1 for three standard deviations
    like_pillow: bool


@internal(allocates=True)
def _random_weights(params: Blur, key: int) -> Array:
    sigma = within(key, 0, params.sigma)
    return gaussian_weights(sigma, params.radius if params.radius >= 0 else math.ceil(3 * sigma))


@op(dtypes=BYTES_ONLY, is_random=True)
def gaussian_blur(image: Array, params: Blur, key: int, out: Array) -> Array:
    """Blur as torchvision's GaussianBlur does."""
    weights = _random_weights(params, key)
    while weights[0] < _LOST_WEIGHT:  # most taps of a narrow blur
        weights = weights[1:-1]
    return _separable_bytes(image, weights, Border.MIRROR, out)


@internal(allocates=True)
def _three_boxes(sigma: float) -> Array:
    """Return the weights of three passes of a box filter whose end pixels have partial weight."""
    variance = sigma * sigma / 3
    whole = math.floor((math.sqrt(12 * variance + 1) - 1) / 2)
    end = (
        (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    )
    weights = empty_floats(1)
    weights[0] = 1
    for _ in range(3):
        wider = empty_floats(len(weights) + 2 * whole + 2)
        wider[:] = 0
        for k in range(2 * whole + 3):
            share = (end if k in (0, 2 * whole + 2) else 1.0) / (2 * whole + 1 + 2 * end)
            for j in range(len(weights)):
                wider[k + j] += weights[j] * share
        weights = wider
    return weights


@op(dtypes=BYTES_ONLY, is_random=True)
def box_blurs(image: Array, params: Blur, key: int, out: Array) -> Array:
    """Blur as Pillow's GaussianBlur does, but without rounding between its passes."""
    weights = _three_boxes(within(key, 0, params.sigma))
    while weights[0] < _FAINT_WEIGHT:
        weights = weights[1:-1]
    return _separable_bytes(image, weights, Border.SYMMETRIC, out)


@op(dtypes=("float32",), is_random=True)
def blur_floats(image: Array, params: Blur, key: int, out: Array) -> Array:
    height, width, depth = image.shape
    weights, border = _random_weights(params, key), Border.MIRROR
    if params.like_pillow:
        weights, border = _three_boxes(within(key, 0, params.sigma)), Border.SYMMETRIC
    values = separable(recast(image, f32), (height, width, depth // 4), weights, border)
    result = canvas(out, height, width, depth)
    copy_bytes(recast(values, u8), 0, result, 0, result.size)
    return result
