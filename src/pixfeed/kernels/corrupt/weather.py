"""Snow, frost and fog."""

from typing import NamedTuple

from pixfeed.kernels.codes import Border
from pixfeed.kernels.core.compiler import Array, f32, i32, internal, u8, u64
from pixfeed.kernels.core.memory import empty_floats, recast, zero_bytes
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    GREY_OR_RGB,
    op,
)
from pixfeed.kernels.core.random import below, between, part
from pixfeed.kernels.core.records import Floats, Image
from pixfeed.kernels.core.simd import lane, load, maximum, minimum, splat
from pixfeed.kernels.corrupt.blur import MAGICK_ROUNDING, add_zoomed, streaked
from pixfeed.kernels.images.color import like
from pixfeed.kernels.images.filters import add_plane, to_floats, to_image
from pixfeed.kernels.images.noise import normals, random_shorts
from pixfeed.kernels.images.window import fold

_LARGEST_SPARSE_CLOUD, _SMALLEST_REPEATED_CLOUD = 8192, 1024
_GREY_RED, _GREY_GREEN, _GREY_BLUE = 0.299, 0.587, 0.114  # OpenCV's luma weights
_NUDGE = 1e-5  # so that float32 rounding does not lose a level in truncation
_LEAST_DIVISOR = 1e-12


@internal(inline=True)
def _whitened(value: float, grey: float, share: float) -> float:
    white: float = grey * f32(1.5) + f32(127.5)
    return value + share * (max(value, white) - value)


class Snow(NamedTuple):
    mean: float
    deviation: float
    zoom: float
    threshold: float
    radius: float
    sigma: float
    blend: float
    strength: float
    normals: Floats


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def snow(image: Array, params: Snow, key: int, out: Array) -> Array:
    height, width, depth = image.shape
    count, plane = height * width, (height, width, 1)
    flakes = normals(count, params.mean, params.deviation, part(key, 1), params.normals)
    zoomed = recast(zero_bytes(16 * count), f32)
    add_zoomed(flakes, plane, params.zoom, zoomed)
    for k in range(count):
        value = zoomed[4 * k]
        flakes[k] = (
            i32(min(max(value, f32(0)), f32(1)) * f32(255)) if value >= params.threshold else 0
        )
    flakes = streaked(flakes, plane, params.radius, params.sigma, between(key, 0, -135, -45))
    for k in range(count):
        flakes[k] = f32(i32(flakes[k] + f32(MAGICK_ROUNDING))) * f32(params.strength)
    values, share = to_floats(image, 1.0), f32(1) - f32(params.blend)
    if depth == 1:
        for k in range(count):
            fallen = flakes[k] + flakes[u64(count - 1 - k)]
            values[k] = _whitened(values[k], values[k], share) + fallen
    else:
        for k in range(count):
            r, g, b = values[u64(3 * k)], values[u64(3 * k + 1)], values[u64(3 * k + 2)]
            grey = f32(_GREY_RED) * r + f32(_GREY_GREEN) * g + f32(_GREY_BLUE) * b
            fallen = flakes[k] + flakes[u64(count - 1 - k)]
            values[u64(3 * k)] = _whitened(r, grey, share) + fallen
            values[u64(3 * k + 1)] = _whitened(g, grey, share) + fallen
            values[u64(3 * k + 2)] = _whitened(b, grey, share) + fallen
    return to_image(values, 1.0, 0.0, image, out)


class Picture(NamedTuple):
    pixels: Image


class Frost(NamedTuple):
    image: float
    frost: float
    pictures: tuple[Picture, ...]


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def frost(image: Array, params: Frost, key: int, out: Array) -> Array:
    """Blend with a random crop of a frost texture, which is mirrored if it is too small."""
    height, width, depth = image.shape
    chosen = params.pictures[below(key, 0, len(params.pictures))].pixels
    (tall, wide, _), texture = chosen.shape, recast(chosen, u8)
    pitch = wide * depth
    top, left = below(key, 1, max(tall - height, 1)), below(key, 2, max(wide - width, 1))
    result, own, other = like(image, out), f32(params.image), f32(params.frost)
    source, target, inside = recast(image, u8), recast(result, u8), min(width, wide)
    for y in range(height):
        start, to = fold(top + y, tall, Border.SYMMETRIC) * pitch, y * width * depth
        for k in range(inside * depth):
            ice = f32(texture[u64(start + left * depth + k)])
            value = own * f32(source[u64(to + k)]) + other * ice
            target[u64(to + k)] = i32(min(value + f32(_NUDGE), f32(255)))
        for k in range(inside * depth, width * depth):
            at = start + fold(k // depth, wide, Border.SYMMETRIC) * depth + k % depth
            value = own * f32(source[to + k]) + other * f32(texture[at])
            target[to + k] = i32(min(value, f32(255)))
    return result


@internal(allocates=True)
def _plasma(side: int, decay: float, key: int) -> Array:
    """Generate a plasma fractal by diamond-square on a torus.

    The original code multiplies its noise by the scale twice, hence decay squared.
    """
    cloud, picks = empty_floats(side * side), random_shorts(side * side, key)
    cloud[0] = 0
    step, wrap = side, side - 1
    scale, k = 1.0, 0
    while step > 1:
        half, gain, shift = step // 2, f32(scale / 32768), f32(scale)
        for y in range(half, side, step):
            above, under = (y - half) * side, ((y + half) & wrap) * side
            for x in range(half, side, step):
                left, right = x - half, (x + half) & wrap
                total = cloud[u64(above + left)] + cloud[u64(above + right)]
                total += cloud[u64(under + left)] + cloud[u64(under + right)]
                cloud[u64(y * side + x)] = total * f32(0.25) + f32(picks[u64(k)]) * gain - shift
                k += 1
        for y in range(0, side, half):
            above, under = ((y - half) & wrap) * side, ((y + half) & wrap) * side
            for x in range((y + half) % step, side, step):
                total = (
                    cloud[u64(y * side + ((x - half) & wrap))]
                    + cloud[u64(y * side + ((x + half) & wrap))]
                )
                total += cloud[u64(above + x)] + cloud[u64(under + x)]
                cloud[u64(y * side + x)] = total * f32(0.25) + f32(picks[u64(k)]) * gain - shift
                k += 1
        step, scale = half, scale / (decay * decay)
    return cloud


@internal(inline=True)
def _cloud_side(height: int, width: int) -> int:
    """Return the power of two that covers the image, or less for a very long, thin image."""
    side = 2
    while side < max(height, width):
        side *= 2
    if side > _LARGEST_SPARSE_CLOUD and side * side > 16 * height * width:
        side = _SMALLEST_REPEATED_CLOUD
        while side * side < height * width:
            side *= 2
    return side


class Fog(NamedTuple):
    amount: float
    decay: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def fog(image: Array, params: Fog, key: int, out: Array) -> Array:
    height, width, depth = image.shape
    side, flat = _cloud_side(height, width), recast(image, u8)
    cloud = _plasma(side, params.decay, key)
    lows = highs = splat(0, f32, 4)
    for k in range(0, len(cloud), 4):
        lows, highs = minimum(load(cloud, k, 4), lows), maximum(load(cloud, k, 4), highs)
    low, high, brightest = f32(0), f32(0), u8(0)
    for k in range(4):
        low, high = min(low, lane(lows, k)), max(high, lane(highs, k))
    for k in range(len(flat)):
        brightest = max(brightest, flat[k])
    values = to_floats(image, 1.0)
    gain = f32(255 * params.amount / max(high - low, _LEAST_DIVISOR))
    for y in range(height):
        for x in range(0, width, side):  # the cloud is a torus, so it repeats with no seam
            count, start, to = min(side, width - x), y % side * side, (y * width + x) * depth
            line = values[to : to + count * depth]
            add_plane(cloud[start : start + count], (gain, gain, gain), line)
    scale = brightest / max(brightest + 255 * params.amount, _LEAST_DIVISOR)
    return to_image(values, scale, -low * gain * scale, image, out)
