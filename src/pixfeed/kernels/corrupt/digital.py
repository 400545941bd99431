"""The digital corruptions: contrast, brightness, saturation, pixelation and the elastic warp."""

import math
from typing import NamedTuple

import numpy as np

from pixfeed.kernels.codes import Border, Filter
from pixfeed.kernels.core.compiler import Array, f32, f64, i32, internal, u8, u64
from pixfeed.kernels.core.memory import empty_bytes, empty_floats, recast
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    GREY_OR_RGB,
    op,
)
from pixfeed.kernels.core.random import between, part
from pixfeed.kernels.core.simd import load, multiply_add, store
from pixfeed.kernels.images import filters, resample
from pixfeed.kernels.images.color import like
from pixfeed.kernels.images.filters import SPARE, to_floats, to_image
from pixfeed.kernels.images.noise import random_shorts
from pixfeed.kernels.images.window import fold

Shape = tuple[int, int, int]
# Added before truncation, so that rounding errors do not lose a level.
_FLOAT64_NUDGE, _FLOAT32_NUDGE = 1e-9, 2e-5
_LEAST_DETERMINANT = 1e-6


class Contrast(NamedTuple):
    factor: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def contrast(image: Array, params: Contrast, key: int, out: Array) -> Array:
    result, depth = like(image, out), image.shape[2]
    source, target, table = recast(image, u8), recast(result, u8), empty_bytes(256)
    for c in range(depth):
        total = 0
        for k in range(c, len(source), depth):
            total += source[u64(k)]
        mean = total / (len(source) // depth)
        for level in range(256):
            value = mean + params.factor * (level - mean) + _FLOAT64_NUDGE
            table[level] = int(min(max(value, 0.0), 255.0))
        for k in range(c, len(source), depth):
            target[u64(k)] = table[source[u64(k)]]
    return result


@internal(allocates=True)
def _through_hsv(image: Array, gain: float, tint: float, lift: float, out: Array) -> Array:
    """Set saturation to saturation * gain + tint, and value to value + lift.

    Greys have the hue of red, so a tint reddens them. Truncation turns rounding errors into whole
    levels, so this keeps the original's float64 steps.
    """
    result, count = like(image, out), image.size // 3
    source, target = recast(image, u8), recast(result, u8)
    planes = recast(empty_bytes(24 * count), f64, 3, count)
    reds, greens, blues = planes[0], planes[1], planes[2]
    for k in range(count):
        reds[k] = source[u64(3 * k)]
        greens[k] = source[u64(3 * k + 1)]
        blues[k] = source[u64(3 * k + 2)]
    for k in range(count):
        r, g, b = reds[k] / 255, greens[k] / 255, blues[k] / 255
        top = max(r, max(g, b))
        span = top - min(r, min(g, b))
        rise, base = (r - g, 4.0) if b == top else (b - r, 2.0) if g == top else (g - b, 0.0)
        hue = (base + rise / span) / 6 if span > 0 else 0.0
        sixths = (hue + 1 if hue < 0 else hue) * 6
        sector = np.floor(sixths)
        part = sixths - sector
        s = min(max((span / top if span > 0 else 0.0) * gain + tint, 0.0), 1.0)
        v = min(max(top + lift, 0.0), 1.0)
        p, q, t = v * (1 - s), v * (1 - part * s), v * (1 - (1 - part) * s)
        # Conditional expressions compile to selects, which avoids branches.
        reds[k] = (
            v if (sector < 1) | (sector > 4) else q if sector == 1 else t if sector == 4 else p
        )
        greens[k] = t if sector == 0 else v if sector < 3 else q if sector == 3 else p
        blues[k] = p if sector < 2 else t if sector == 2 else v if sector < 5 else q
    for k in range(count):
        target[u64(3 * k)], target[u64(3 * k + 1)] = i32(reds[k] * 255), i32(greens[k] * 255)
        target[u64(3 * k + 2)] = i32(blues[k] * 255)
    return result


class Brightness(NamedTuple):
    lift: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def brightness(image: Array, params: Brightness, key: int, out: Array) -> Array:
    if image.shape[2] == 1:
        return to_image(to_floats(image, 1.0), 1.0, 255 * params.lift, image, out)
    return _through_hsv(image, 1.0, 0.0, params.lift, out)


class Saturation(NamedTuple):
    gain: float
    lift: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def saturate(image: Array, params: Saturation, key: int, out: Array) -> Array:
    return image if image.shape[2] == 1 else _through_hsv(image, params.gain, params.lift, 0.0, out)


class Pixelation(NamedTuple):
    share: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def pixelate(image: Array, params: Pixelation, key: int, out: Array) -> Array:
    height, width, _ = image.shape
    tall, wide = max(int(height * params.share), 1), max(int(width * params.share), 1)
    small = resample.resized(image, tall, wide, Filter.BOX, out[:0])
    return resample.resized(small, height, width, Filter.BOX, out)


@internal(inline=True)
def _sample(
    values: Array, shape: Shape, y: float, x: float, border: Border, result: Array, at: int
) -> None:
    """Sample one pixel bilinearly. It writes four floats, so pixels must be written in order."""
    height, width, depth = shape
    top, left = math.floor(y), math.floor(x)
    y0, y1, x0, x1 = top, top + 1, left, left + 1
    if not (0 <= top < height - 1 and 0 <= left < width - 1):
        y0, y1 = fold(y0, height, border), fold(y1, height, border)
        x0, x1 = fold(x0, width, border), fold(x1, width, border)
    a, b = load(values, (y0 * width + x0) * depth, 4), load(values, (y0 * width + x1) * depth, 4)
    c, d = load(values, (y1 * width + x0) * depth, 4), load(values, (y1 * width + x1) * depth, 4)
    upper, lower = multiply_add(b - a, x - left, a), multiply_add(d - c, x - left, c)
    store(result, at, multiply_add(lower - upper, y - top, upper))


@internal(allocates=True)
def _displacements(height: int, width: int, sigma: float, key: int) -> Array:
    """Return two smoothed planes of uniform noise in (-1, 1), interleaved."""
    count = 2 * height * width
    noise, picks = empty_floats(count + SPARE), random_shorts(count, key)
    for k in range(count):
        noise[k] = (f32(picks[k]) - f32(32767.5)) * f32(1 / 32768)
    noise[count:] = 0
    weights = filters.gaussian_weights(sigma, int(3 * sigma + 0.5))
    return filters.separable(noise, (height, width, 2), weights, Border.SYMMETRIC)


class Elastic(NamedTuple):
    amount: float
    sigma: float
    jolt: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def elastic_transform(image: Array, params: Elastic, key: int, out: Array) -> Array:
    """Apply an affine map that jitters three points, and then a smooth random displacement."""
    height, width, depth = image.shape
    reach, values = max(min(height, width) // 3, 1), to_floats(image, 1.0)
    jolts = recast(empty_bytes(48), f64, 3, 2)  # of (+, +), (+, -) and (-, -), as (column, row)
    for k in range(6):
        jolts[k // 2, k % 2] = between(key, k, -params.jolt, params.jolt)
    xx = 1 + (jolts[1, 0] - jolts[2, 0]) / (2 * reach)
    yx = (jolts[1, 1] - jolts[2, 1]) / (2 * reach)
    xy = (jolts[0, 0] - jolts[1, 0]) / (2 * reach)
    yy = 1 + (jolts[0, 1] - jolts[1, 1]) / (2 * reach)
    area = xx * yy - xy * yx
    scale = 1 / area if abs(area) > _LEAST_DETERMINANT else 0.0
    x0, y0 = width // 2 + reach, height // 2 - reach
    warped = empty_floats(image.size + SPARE)
    warped[image.size :] = 0
    for y in range(height):
        for x in range(width):
            u, v = (x - x0 - jolts[1, 0]) * scale, (y - y0 - jolts[1, 1]) * scale
            row, column = y0 + xx * v - yx * u, x0 + yy * u - xy * v
            _sample(
                values, image.shape, row, column, Border.MIRROR, warped, (y * width + x) * depth
            )
    if params.amount == 0:
        return to_image(warped, 1.0, _FLOAT32_NUDGE, image, out)
    moves = _displacements(height, width, params.sigma, part(key, 1))
    for y in range(height):
        for x in range(width):
            k = y * width + x
            row = y + params.amount * moves[u64(2 * k)]
            column = x + params.amount * moves[u64(2 * k + 1)]
            _sample(warped, image.shape, row, column, Border.SYMMETRIC, values, k * depth)
    return to_image(values, 1.0, _FLOAT32_NUDGE, image, out)
