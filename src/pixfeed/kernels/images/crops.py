"""Draws crop rectangles. Each function gives (top, left, height, width)."""

import math

import numpy as np

from pixfeed.kernels.core.compiler import internal
from pixfeed.kernels.core.op import (
    Box,
)
from pixfeed.kernels.core.random import below, between


@internal(inline=True)
def round_even(value: float) -> int:
    """Ties go to even, as with Python's round."""
    return int(np.rint(value))


@internal(inline=True)
def central_square(height: int, width: int, fraction: float) -> Box:
    side = max(1, int(fraction * min(height, width)))
    return (height - side + 1) // 2, (width - side + 1) // 2, side, side


@internal()
def by_area(
    height: int, width: int, key: int, least: float, most: float, narrow: float, wide: float
) -> Box:
    """The sampler of torchvision's RandomResizedCrop."""
    for attempt in range(10):
        area = height * width * between(key, attempt + 2, least, most)
        ratio = math.exp(between(key, attempt + 12, math.log(narrow), math.log(wide)))
        w, h = round_even(math.sqrt(area * ratio)), round_even(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            return below(key, 0, height - h + 1), below(key, 1, width - w + 1), h, w
    h, w = height, width
    if width / height < narrow:
        h = min(height, max(1, round_even(width / narrow)))
    elif width / height > wide:
        w = min(width, max(1, round_even(height * wide)))
    return (height - h) // 2, (width - w) // 2, h, w


@internal()
def by_height(
    height: int, width: int, key: int, least: float, most: float, narrow: float, wide: float
) -> Box:
    """TensorFlow's sample_distorted_bounding_box, as its ImageNet pipelines call it.

    They ask that a tenth of the image be covered, and take the evaluation crop when the sampler
    fails or gives the whole image.
    """
    area = height * width
    for attempt in range(10):
        ratio = between(key, attempt + 2, narrow, wide)
        tallest = min(round_even(math.sqrt(most * area / ratio)), height)
        if round_even(tallest * ratio) > width:
            tallest = int((width + 0.5 - 1e-7) / ratio)
        shortest = min(round_even(math.sqrt(least * area / ratio)), tallest)
        h = shortest + below(key, attempt + 12, tallest - shortest + 1)
        if h * round_even(h * ratio) < least * area:
            h += 1
        if h * round_even(h * ratio) > most * area:
            h -= 1
        w = round_even(h * ratio)
        if 0 < h <= height and 0 < w <= width and max(least, 0.1) * area <= h * w <= most * area:
            if h * w == area:
                break
            return below(key, 0, height - h), below(key, 1, width - w), h, w
    return central_square(height, width, 0.875)
