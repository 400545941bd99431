"""Samples crop rectangles. Each sampler returns (top, left, height, width)."""

import math

import numpy as np

from pixfeed.kernels.core.compiler import Array, entry, internal
from pixfeed.kernels.core.op import (
    Box,
)
from pixfeed.kernels.core.random import below, between, part, uniform

ATTEMPTS = 10  # to sample a rectangle that fits, as in torchvision
# The settings of TensorFlow's ImageNet pipelines.
_TF_MIN_COVERED = 0.1
_TF_EVAL_FRACTION = 0.875
_TF_EPSILON = 1e-7
_MOST_ROUNDS = 100  # torchvision has no limit, and hangs if no option can be met


@internal(inline=True)
def round_even(value: float) -> int:
    """Round to the nearest integer with ties to even, as Python's `round` does."""
    return int(np.rint(value))


@internal(inline=True)
def central_square(height: int, width: int, fraction: float) -> Box:
    side = max(1, int(fraction * min(height, width)))
    return (height - side + 1) // 2, (width - side + 1) // 2, side, side


@internal()
def by_area(
    height: int, width: int, key: int, least: float, most: float, narrow: float, wide: float
) -> Box:
    """Sample a crop as torchvision's RandomResizedCrop does."""
    for attempt in range(ATTEMPTS):
        area = height * width * between(key, attempt + 2, least, most)
        ratio = math.exp(between(key, attempt + 2 + ATTEMPTS, math.log(narrow), math.log(wide)))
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
    """Sample a crop as TensorFlow's ImageNet pipelines do, with sample_distorted_bounding_box.

    They ask that a tenth of the image be covered, and take the evaluation crop when the sampler
    fails or gives the whole image.
    """
    area = height * width
    for attempt in range(ATTEMPTS):
        ratio = between(key, attempt + 2, narrow, wide)
        tallest = min(round_even(math.sqrt(most * area / ratio)), height)
        if round_even(tallest * ratio) > width:
            tallest = int((width + 0.5 - _TF_EPSILON) / ratio)
        shortest = min(round_even(math.sqrt(least * area / ratio)), tallest)
        h = shortest + below(key, attempt + 2 + ATTEMPTS, tallest - shortest + 1)
        if h * round_even(h * ratio) < least * area:
            h += 1
        if h * round_even(h * ratio) > most * area:
            h -= 1
        w = round_even(h * ratio)
        fits = 0 < h <= height and 0 < w <= width
        if fits and max(least, _TF_MIN_COVERED) * area <= h * w <= most * area:
            if h * w == area:
                break
            return below(key, 0, height - h), below(key, 1, width - w), h, w
    return central_square(height, width, _TF_EVAL_FRACTION)


@internal()
def _best_overlap(boxes: Array, top: int, left: int, bottom: int, right: int) -> float:
    """Return the best IoU of a crop with the boxes centred inside it, or -1 if there are none."""
    best = -1.0
    for k in range(len(boxes)):
        x1, y1, x2, y2 = boxes[k, 0], boxes[k, 1], boxes[k, 2], boxes[k, 3]
        if left < (x1 + x2) / 2 < right and top < (y1 + y2) / 2 < bottom:
            both = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
            either = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - both
            best = max(best, both / either)
    return best


@entry(nogil=False)
def by_overlap(
    height: int, width: int, boxes: Array, key: int, ranges: Array, options: Array, trials: int
) -> Box:
    """Sample a crop as torchvision's RandomIoUCrop does."""
    least, most, narrow, wide = ranges[0], ranges[1], ranges[2], ranges[3]
    if len(boxes) == 0:
        return 0, 0, height, width
    for round in range(_MOST_ROUNDS):
        own, wanted = part(key, round), options[below(key, round, len(options))]
        if wanted >= 1:
            break
        for n in range(0, 4 * trials, 4):
            h = int(height * between(own, n, least, most))
            w = int(width * between(own, n + 1, least, most))
            top = int(uniform(own, n + 2) * (height - h))
            left = int(uniform(own, n + 3) * (width - w))
            fits = h > 0 and w > 0 and narrow <= w / h <= wide
            if fits and _best_overlap(boxes, top, left, top + h, left + w) >= wanted:
                return top, left, h, w
    return 0, 0, height, width
