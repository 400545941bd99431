"""Ops that paint over rectangles."""

import math
from typing import NamedTuple

from pixfeed.kernels.codes import Range
from pixfeed.kernels.core.compiler import Array, f32, internal, u8, u64
from pixfeed.kernels.core.memory import address, copy_bytes, empty_bytes, recast
from pixfeed.kernels.core.op import Box, op
from pixfeed.kernels.core.random import below, between, part, uniform, within
from pixfeed.kernels.core.records import Bytes, Floats
from pixfeed.kernels.images import color
from pixfeed.kernels.images.crops import ATTEMPTS, round_even
from pixfeed.kernels.images.noise import random_shorts
from pixfeed.kernels.images.window import paint


class CutoutParams(NamedTuple):
    height: int
    width: int
    pixel: Bytes


@op(is_random=True)
def cutout(image: Array, params: CutoutParams, key: int, out: Array) -> Array:
    """Fill one rectangle, whose centre is uniformly distributed over the image."""
    height, width, depth = image.shape
    result = color.like(image, out)
    flat, tall, wide = recast(result, u8), params.height, params.width
    copy_bytes(image, 0, flat, 0, len(flat))
    top, left = below(key, 0, height) - tall // 2, below(key, 1, width) - wide // 2
    for y in range(max(top, 0), min(top + tall, height)):
        start, stop = y * width + max(left, 0), y * width + min(left + wide, width)
        paint(flat[start * depth : stop * depth], params.pixel)
    return result


class Erasing(NamedTuple):
    chance: float
    scale: Range
    ratio: Range
    most: int  # boxes
    pixel: Bytes  # or empty for noise, which is float32
    normals: Floats  # quantiles
    each_value: bool  # whether noise differs from pixel to pixel, or only by box and channel
    planes: int = 1


@internal()
def _box(height: int, width: int, params: Erasing, count: int, key: int) -> Box:
    for attempt in range(ATTEMPTS):
        area = within(key, 2 + attempt, params.scale) * height * width / count
        low, high = math.log(params.ratio[0]), math.log(params.ratio[1])
        ratio = math.exp(between(key, 2 + ATTEMPTS + attempt, low, high))
        h, w = round_even(math.sqrt(area * ratio)), round_even(math.sqrt(area / ratio))
        if h < height and w < width:
            return below(key, 0, height - h + 1), below(key, 1, width - w + 1), h, w
    return 0, 0, 0, 0


@internal(allocates=True)
def _noise(values: Array, key: int, quantiles: Array) -> None:
    picks = random_shorts(len(values), key)
    for k in range(len(values)):
        values[k] = quantiles[picks[k]]


@op(is_random=True, in_place=True)
def erase(image: Array, params: Erasing, key: int, out: Array) -> Array:
    """Erase random rectangles. The noise is the same for channels-first and channels-last."""
    if uniform(key, 0) >= params.chance:
        return image
    height, width, depth = image.shape
    result, size = color.like(image, out), depth // params.planes
    flat, count = recast(result, u8), 1 + below(key, 1, params.most)
    if address(image) != address(result):
        copy_bytes(image, 0, flat, 0, len(flat))
    for number in range(count):
        own = part(key, number)
        top, left, h, w = _box(height, width, params, count, own)
        if w == 0:
            continue
        line = empty_bytes(w * depth)
        for y in range(h):
            if params.each_value:
                _noise(recast(line, f32), part(own, y), params.normals)
            elif y == 0 and len(params.pixel):
                paint(line, params.pixel)
            elif y == 0:
                _noise(recast(line[:depth], f32), part(own, 0), params.normals)
                paint(line, line[:depth])
            at = (top + y) * width + left
            if params.planes == 1:
                copy_bytes(line, 0, flat, at * depth, len(line))
                continue
            for plane in range(params.planes):
                start = (plane * height * width + at) * size
                for x in range(w):
                    for k in range(size):
                        flat[u64(start + x * size + k)] = line[u64(x * depth + plane * size + k)]
    return result
