"""The weights with which a resize filters each row or column."""

import math

from pixfeed.kernels.codes import Filter
from pixfeed.kernels.core.compiler import Array, f32, f64, i16, i32, internal
from pixfeed.kernels.core.memory import (
    empty_bytes,
    recast,
)
from pixfeed.kernels.core.random import below
from pixfeed.kernels.images import crops

WEIGHT_BITS = 14
ONE = 1 << WEIGHT_BITS  # a weight of 1, in fixed point
_PILLOW_CUBIC, _TF_CUBIC = -0.5, -0.75  # the parameter of each library's bicubic filter
_TF_TABLE_SIZE = 1024  # TensorFlow reads bicubic weights from a table with this many steps

# The pixels that a line has, and the start and length of the part of them that is resized. Only
# Pillow's smoothing filters take a part that is not the whole.
Line = tuple[int, float, float]


@internal(inline=True)
def whole_line(size: int) -> Line:
    return size, 0.0, float(size)


@internal(inline=True)
def resolved_filter(kind: Filter, key: int) -> Filter:
    if kind != Filter.RANDOM:
        return kind
    return Filter.BICUBIC if below(key, 0, 2) else Filter.BILINEAR


@internal(inline=True)
def _cubic(x: float, a: float) -> float:
    if x < 1:
        return ((a + 2) * x - (a + 3)) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * a if x < 2 else 0.0


@internal(inline=True)
def _lanczos(x: float) -> float:
    """Compute sinc(x) sinc(x / 3) with one sine, by the triple-angle formula."""
    if x == 0 or x >= 3:
        return 1.0 if x == 0 else 0.0
    third = math.sin(math.pi * x / 3)
    return 3 * third * third * (3 - 4 * third * third) / (math.pi * x) ** 2


@internal(inline=True)
def reach_of(size: float, target: int, kind: Filter) -> float:
    """Return how far from its centre an output pixel reads, in source pixels."""
    support = 2.0 if kind in (Filter.BICUBIC, Filter.TF_BICUBIC) else 0.5
    if kind in (Filter.BILINEAR, Filter.TF_BILINEAR, Filter.TF_LEGACY_BILINEAR):
        support = 1.0
    elif kind == Filter.LANCZOS:
        support = 3.0
    antialiased = kind in (Filter.BOX, Filter.BILINEAR, Filter.BICUBIC, Filter.LANCZOS)
    return support * max(size / target, 1.0) if antialiased else support


@internal()
def _weigh(
    i: int, line: Line, target: int, kind: Filter, weights: Array, at: int
) -> tuple[int, int]:
    """Write output pixel i's weights from weights[at] on. Return its first source and the count."""
    size, start, length = line
    scale = length / target
    if kind in (Filter.TF_BILINEAR, Filter.TF_BICUBIC, Filter.TF_LEGACY_BILINEAR):
        if kind == Filter.TF_BILINEAR:
            source, side = (f32(i) + f32(0.5)) * f32(scale) - f32(0.5), 1
        else:
            source, side = f32(i) * f32(scale), 2 if kind == Filter.TF_BICUBIC else 1
        base = math.floor(source)
        part = source - base
        if side == 2:
            part = crops.round_even(part * _TF_TABLE_SIZE) / _TF_TABLE_SIZE
        first, last = max(base - side + 1, 0), min(base + side, size - 1)
        for k in range(last - first + 1):
            weights[at + k] = 0
        for k in range(1 - side, side + 1):
            weight = 1 - abs(k - part) if side == 1 else _cubic(abs(k - part), _TF_CUBIC)
            weights[at + min(max(base + k, first), last) - first] += weight
        return first, last - first + 1
    centre = start + (i + 0.5) * scale
    reach = reach_of(length, target, kind)
    squeeze = 1 / max(scale, 1.0)
    first = max(int(centre - reach + 0.5), 0)
    count, total = min(int(centre + reach + 0.5), size) - first, 0.0
    for k in range(count):
        x = (first + k - centre + 0.5) * squeeze
        if kind == Filter.BOX:
            weight = 1.0 if -0.5 < x <= 0.5 else 0.0
        elif kind == Filter.LANCZOS:
            weight = _lanczos(abs(x))
        elif kind == Filter.BILINEAR:
            weight = max(1 - abs(x), 0.0)
        else:
            weight = _cubic(abs(x), _PILLOW_CUBIC)
        weights[at + k] = weight
        total += weight
    share = 1 / total if total else 0.0
    for k in range(count):
        weights[at + k] *= share
    return first, count


@internal(allocates=True)
def filter_table(wanted: Array, line: Line, target: int, kind: Filter) -> tuple[Array, Array]:
    """Return (first source pixel, count) and zero-padded weights for each `wanted` output pixel."""
    size = line[0]
    taps = (int(2 * reach_of(line[2], target, kind)) + 4) // 4 * 4
    spans = recast(empty_bytes(8 * len(wanted)), i32, len(wanted), 2)
    weights = recast(empty_bytes(8 * len(wanted) * taps), f64)
    for k in range(len(weights)):
        weights[k] = 0
    if kind == Filter.NEAREST:
        # Pillow adds the step up instead of multiplying, and that decides the ties.
        picks, position = recast(empty_bytes(4 * target), i32), 0.5 * (size / target)
        for i in range(target):
            picks[i] = min(int(position), size - 1)
            position += size / target
        for i in range(len(wanted)):
            spans[i, 0], spans[i, 1], weights[i * taps] = picks[wanted[i]], 1, 1
    else:
        for i in range(len(wanted)):
            spans[i, 0], spans[i, 1] = _weigh(wanted[i], line, target, kind, weights, i * taps)
    return spans, recast(weights, f64, len(wanted), taps)


@internal(allocates=True)
def fixed_point(weights: Array) -> Array:
    """Convert weights to fixed point. Rounding the running sum keeps each total exactly ONE."""
    count, taps = weights.shape
    result = recast(empty_bytes(2 * count * taps), i16, count, taps)
    for i in range(count):
        total, before = 0.0, 0
        for k in range(taps):
            total += weights[i, k]
            now = int(total * ONE + (ONE + 0.5)) - ONE
            result[i, k], before = now - before, now
    return result


@internal()
def cover(spans: Array) -> tuple[int, int, int]:
    """Return the first pixel that any span reads, one past the last, and the longest span."""
    low, high, longest = spans[0, 0] + 0, 0, 0
    for i in range(len(spans)):
        low, high = min(low, spans[i, 0]), max(high, spans[i, 0] + spans[i, 1])
        longest = max(longest, spans[i, 1])
    return low, high, longest
