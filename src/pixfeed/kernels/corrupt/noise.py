"""The noise corruptions. Normal samples come from a table of 65,536 quantiles."""

import math
from typing import NamedTuple

from pixfeed.kernels.core.compiler import Array, f32, i32, i64, u8, u16
from pixfeed.kernels.core.memory import count_bits, empty_bytes, recast
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    GREY_OR_RGB,
    op,
)
from pixfeed.kernels.core.records import Floats
from pixfeed.kernels.core.simd import less_bits, load
from pixfeed.kernels.images.color import like
from pixfeed.kernels.images.filters import to_floats, to_image
from pixfeed.kernels.images.noise import normals, random_shorts

# Up to this mean, Poisson sampling is exact, from the distribution function at _POINTS points.
_EXACT_MEAN = 13.0
_POINTS = 32


class Noise(NamedTuple):
    deviation: float
    normals: Floats


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def gaussian_noise(image: Array, params: Noise, key: int, out: Array) -> Array:
    flat = recast(image, u8)
    values = normals(image.size, 0.0, 255 * params.deviation, key, params.normals)
    for k in range(len(flat)):
        values[k] += f32(flat[k])
    return to_image(values, 1.0, 0.0, image, out)


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def speckle_noise(image: Array, params: Noise, key: int, out: Array) -> Array:
    flat = recast(image, u8)
    values = normals(image.size, 1.0, params.deviation, key, params.normals)
    for k in range(len(flat)):
        values[k] *= f32(flat[k])
    return to_image(values, 1.0, 0.0, image, out)


class Impulses(NamedTuple):
    share: float


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def impulse_noise(image: Array, params: Impulses, key: int, out: Array) -> Array:
    result, picks = like(image, out), random_shorts(image.size, key)
    source, target, limit = recast(image, u8), recast(result, u8), u16(params.share * 32768 + 0.5)
    for k in range(len(source)):
        hit = u8(255 * (u16(picks[k] >> 1) < limit))  # a mask, since a branch is not vectorised
        target[k] = source[k] & ~hit | u8(255 * (picks[k] & 1)) & hit
    return result


class Shot(NamedTuple):
    variance: float  # 1 / photons at white
    normals: Floats


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def shot_noise(image: Array, params: Shot, key: int, out: Array) -> Array:
    """Apply Poisson noise. Large means use the Cornish-Fisher quantile, which is off by 1e-3."""
    photons = round(1e6 / max(params.variance, 1e-6)) / 1e6
    exact = min(int(_EXACT_MEAN * 255 / photons) + 1, 256)
    steps, levels = recast(empty_bytes(2 * _POINTS * exact), u16), empty_bytes(_POINTS + 1)
    for count in range(_POINTS + 1):
        levels[count] = int(min(count / photons, 1.0) * 255)
    for level in range(exact):
        mean = level / 255 * photons
        chance = total = math.exp(-mean)
        for count in range(_POINTS):
            steps[_POINTS * level + count] = min(max(int(total * 65536 + 0.5) - 1, 0), 65535)
            chance *= mean * (1 / (count + 1))
            total += chance
    source, picks = recast(image, u8), random_shorts(image.size, key)
    if exact < 256:
        values = to_floats(image, photons / 255)
        z = normals(image.size, 0.0, 1.0, key, params.normals)
        for k in range(len(source)):
            skew = (z[k] * z[k] + f32(2)) * f32(1 / 6)
            values[k] = f32(i32(values[k] + math.sqrt(values[k]) * z[k] + skew))
        result = to_image(values, 255 / photons, 1e-4, image, out)
    else:
        result = like(image, out)
    target = recast(result, u8)
    for k in range(len(source)):
        if source[k] < exact:
            cumulative = load(steps, _POINTS * i64(source[k]), _POINTS)
            target[k] = levels[count_bits(less_bits(cumulative, picks[k]))]
    return result
