"""The blurs, and the zoom and motion filters that snow shares."""

import math
from typing import NamedTuple

from pixfeed.kernels.codes import Border
from pixfeed.kernels.core.compiler import Array, f32, i64, internal, u8, u32, u64
from pixfeed.kernels.core.memory import empty_floats, recast, zero_bytes
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    GREY_OR_RGB,
    op,
)
from pixfeed.kernels.core.random import between
from pixfeed.kernels.core.simd import load, multiply_add, store
from pixfeed.kernels.images import filters
from pixfeed.kernels.images.crops import round_even
from pixfeed.kernels.images.filters import SPARE, blurred, empty_offsets, to_floats, to_image
from pixfeed.kernels.images.noise import random_shorts
from pixfeed.kernels.images.window import fold

Shape = tuple[int, int, int]
# Float32 sums fall just short of a whole level where the original's float64 ones reach it.
_NUDGE = 1e-5
MAGICK_ROUNDING = 0.5 / 257  # ImageMagick rounds to 16 bits, in which one uint8 level is 257
_MIN_DISC_WEIGHT = 1e-9


@internal(allocates=True)
def _gaussian(image: Array, sigma: float, offset: float, out: Array) -> Array:
    return to_image(blurred(to_floats(image, 1.0), image.shape, sigma), 1.0, offset, image, out)


class Gaussian(NamedTuple):
    sigma: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def gaussian_blur(image: Array, params: Gaussian, key: int, out: Array) -> Array:
    return _gaussian(image, params.sigma, _NUDGE, out)


class Defocus(NamedTuple):
    radius: float
    sigma: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def defocus_blur(image: Array, params: Defocus, key: int, out: Array) -> Array:
    """Blur with a smoothed disc. Smoothing mirrors at the edge, so large discs sum to over 1."""
    height, width, depth = image.shape
    radius, half = params.radius, max(8, int(params.radius))
    side, reach = 2 * half + 1, 2 if radius > 8 else 1
    used = min(half, int(radius) + reach)
    disc, area = empty_floats(side * side + SPARE), 0
    disc[:] = 0
    for y in range(-used, used + 1):
        for x in range(-used, used + 1):
            if y * y + x * x <= radius * radius:
                disc[(y + half) * side + x + half] = 1
                area += 1
    disc = filters.separable(
        disc, (side, side, 1), filters.gaussian_weights(params.sigma, reach), Border.MIRROR
    )
    pitch, count = (width + 2 * used) * depth, 0
    offsets, weights = empty_offsets(side * side), empty_floats(side * side)
    for y in range(used + 1):
        for x in range(-used, used + 1):
            if disc[(y + half) * side + x + half] > _MIN_DISC_WEIGHT:
                offsets[count] = y * pitch + (x + used) * depth
                weights[count] = disc[(y + half) * side + x + half] / area
                count += 1
    source = filters.padded(to_floats(image, 1.0), image.shape, used, used, Border.MIRROR)
    values = filters.folded_sum(
        source, pitch, offsets[:count], weights[:count], used, height, width * depth
    )
    return to_image(values, 1.0, _NUDGE, image, out)


class Glass(NamedTuple):
    sigma: float
    reach: float
    passes: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def glass_blur(image: Array, params: Glass, key: int, out: Array) -> Array:
    """Blur, scatter pixels locally, and blur again.

    The original code means to swap pixels but only copies one way, and so does this.
    """
    height, width, depth = image.shape
    reach, passes = round_even(params.reach), round_even(params.passes)
    smooth = _gaussian(image, params.sigma, 0.0, out[:0])
    flat, picks = recast(smooth, u8), random_shorts(2 * passes * height * width, key)
    pairs, k = recast(picks, u32), 0
    for _ in range(passes if reach else 0):
        for y in range(height - reach, reach, -1):
            for x in range(width - reach, reach, -1):
                pair, to = i64(pairs[u64(k)]), (y * width + x) * depth
                dy = ((pair >> 16) * reach >> 15) - reach
                dx = ((pair & 0xFFFF) * reach >> 15) - reach
                start, k = to + (dy * width + dx) * depth, k + 1
                flat[u64(to)] = flat[u64(start)]
                if depth == 3:
                    flat[u64(to + 1)] = flat[u64(start + 1)]
                    flat[u64(to + 2)] = flat[u64(start + 2)]
    return _gaussian(smooth, params.sigma, _NUDGE, out)


@internal(allocates=True)
def streaked(values: Array, shape: Shape, radius: float, sigma: float, degrees: float) -> Array:
    """Apply ImageMagick's one-sided motion blur."""
    height, width, depth = shape
    count, total = 2 * math.ceil(radius) + 1, 0.0
    count = min(count, int(6 * sigma) + 1)  # further taps weigh less than float32 can show
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    down, across = math.ceil(count * abs(sin)), math.ceil(count * abs(cos))
    pitch = (width + 2 * across) * depth
    offsets = empty_offsets(count)
    weights = empty_floats(count)
    for k in range(count):
        weights[k] = math.exp(-0.5 * (k / sigma) ** 2) if k else 1.0
        row, column = down + math.ceil(k * sin - 0.5), across + math.ceil(k * cos - 0.5)
        offsets[k] = row * pitch + column * depth
        total += weights[k]
    for k in range(count):
        weights[k] /= total
    source = filters.padded(values, shape, down, across, Border.EDGE)
    return filters.weighted_sum(source, pitch, offsets, weights, height, width * depth)


class Motion(NamedTuple):
    radius: float
    sigma: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def motion_blur(image: Array, params: Motion, key: int, out: Array) -> Array:
    values = streaked(
        to_floats(image, 1.0), image.shape, params.radius, params.sigma, between(key, 0, -45, 45)
    )
    return to_image(values, 1.0, MAGICK_ROUNDING, image, out)


@internal(inline=True)
def _zoom_axis(size: int, factor: float) -> tuple[float, float]:
    """Return the source position of output 0 and the step, for a zoom into the centre."""
    kept = math.ceil(size / factor)
    grown = round_even(kept * factor)
    step = (kept - 1) / max(grown - 1, 1)
    return (size - kept) // 2 + (grown - size) // 2 * step, step


@internal(allocates=True)
def add_zoomed(values: Array, shape: Shape, factor: float, total: Array) -> None:
    """Add a zoomed image to `total`, which has four floats per pixel so that a vector holds one."""
    height, width, depth = shape
    y0, dy = _zoom_axis(height, factor)
    x0, dx = _zoom_axis(width, factor)
    length = width * depth
    starts, parts = empty_offsets(width), empty_floats(width)
    for x in range(width):
        position = max(x0 + x * dx, 0.0)
        starts[x], parts[x] = int(position) * depth, position - int(position)
    line = recast(zero_bytes(4 * (length + SPARE)), f32)
    for y in range(height):
        position = max(y0 + y * dy, 0.0)
        upper, lower = int(position) * length, fold(int(position) + 1, height, Border.EDGE) * length
        for k in range(0, length, 8):
            top = load(values, upper + k, 8)
            store(
                line,
                k,
                multiply_add(load(values, lower + k, 8) - top, position - int(position), top),
            )
        for x in range(width):
            left, at = load(line, starts[x], 4), 4 * (y * width + x)
            mixed = multiply_add(load(line, starts[x] + depth, 4) - left, parts[x], left)
            store(total, at, load(total, at, 4) + mixed)


class Zoom(NamedTuple):
    zooms: float
    step: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB)
def zoom_blur(image: Array, params: Zoom, key: int, out: Array) -> Array:
    count, pixels, depth = round_even(params.zooms), image.shape[0] * image.shape[1], image.shape[2]
    values, total = to_floats(image, 1.0), recast(zero_bytes(16 * pixels), f32)
    step = (1 + params.step) - 1  # as NumPy's arange has it, which decides some roundings
    for k in range(1, count):
        add_zoomed(values, image.shape, 1 + k * step, total)
    for k in range(pixels):  # in place: a pixel's spare floats are overwritten by the next
        store(total, k * depth, load(total, 4 * k, 4))
    for k in range(image.size):  # the image itself counts, and so does its zoom by 1
        values[k] = f32(2) * values[k] + total[k]
    return to_image(values, 1 / (max(count, 1) + 1), _NUDGE, image, out)
