"""Gaussian noise, sampled from a table of 65,536 normal quantiles."""

from typing import NamedTuple

from pixfeed.kernels.codes import Dtype, Range
from pixfeed.kernels.core.compiler import Array, f32, i32, internal, u8, u16, u64
from pixfeed.kernels.core.memory import empty_bytes, empty_floats, recast
from pixfeed.kernels.core.op import BYTES_OR_FLOATS, op
from pixfeed.kernels.core.random import part, within
from pixfeed.kernels.core.records import Floats
from pixfeed.kernels.images.color import like
from pixfeed.kernels.images.filters import SPARE
from pixfeed.kernels.images.values import fill_random

_RUN = 4096  # values at a time, whose noise then stays in the cache


@internal(allocates=True)
def random_shorts(count: int, key: int) -> Array:
    words = recast(empty_bytes(2 * count + 8), u64)
    fill_random(words, key)
    return recast(words, u16)


@internal(allocates=True)
def normals(count: int, mean: float, deviation: float, key: int, quantiles: Array) -> Array:
    picks = random_shorts(count, key)
    values = empty_floats(count + SPARE)
    for k in range(count):
        values[k] = quantiles[picks[k]] * f32(deviation) + f32(mean)
    values[count:] = 0
    return values


class AddedNoise(NamedTuple):
    source: Dtype
    mean: float
    sigma: Range
    limits: Range  # of the result
    quantiles: Floats


@op(dtypes=BYTES_OR_FLOATS, is_random=True)
def add_noise(image: Array, params: AddedNoise, key: int, out: Array) -> Array:
    result, sigma = like(image, out), within(key, 0, params.sigma)
    low, high = f32(params.limits[0]), f32(params.limits[1])
    is_uint8 = params.source == Dtype.UINT8
    total = image.size if is_uint8 else image.size // 4
    for start in range(0, total, _RUN):
        count = min(_RUN, total - start)
        noise = normals(count, params.mean, sigma, part(key, start), params.quantiles)
        if is_uint8:
            levels, noisy_levels = recast(image, u8)[start:], recast(result, u8)[start:]
            for k in range(count):
                noisy_levels[k] = i32(min(max(f32(levels[k]) + noise[k], low), high) + f32(0.5))
        else:
            values, noisy_values = recast(image, f32)[start:], recast(result, f32)[start:]
            for k in range(count):
                noisy_values[k] = min(max(values[k] + noise[k], low), high)
    return result
