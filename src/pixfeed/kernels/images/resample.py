"""Crop, resize, then crop and flip again, computing only the pixels that are kept.

Bytes follow Pillow: columns are filtered first and rounded, then rows. Weights have 14 bits.
"""

import math

from pixfeed.base import opcodes as codes
from pixfeed.base.limits import MAX_PIXELS
from pixfeed.kernels.core import simd
from pixfeed.kernels.core.compiler import (
    Array,
    f32,
    f64,
    helper,
    i16,
    i32,
    inline,
    kernel,
    loop,
    u8,
    u64,
)
from pixfeed.kernels.core.memory import (
    canvas,
    copy_bytes,
    empty_bytes,
    empty_floats,
    recast,
    refusal,
)
from pixfeed.kernels.core.random import salted
from pixfeed.kernels.core.simd import (
    Vec,
    bitcast,
    join,
    load,
    pack,
    pair_dot,
    shuffler,
    splat,
    store,
)
from pixfeed.kernels.images import crops
from pixfeed.kernels.images.window import place, steps_in, trace

# The cells of the params. WIDTH 0 makes HEIGHT the short side. From STEPS on lie the steps before
# the resize, which are plain crops, and from params[SPLIT] on those after it, which need no fill.
FILTER, HEIGHT, WIDTH, SOURCE, TARGET, SPLIT, STEPS = range(7)

_ONE = 1 << 14
# From four RGB pixels in each half of a vector, two neighbours' channels side by side as int16.
_near_pair, _far_pair = (
    shuffler(
        32 if k % 2 or k % 16 >= 12 else k // 16 * 16 + first + k % 16 // 4 + k % 4 // 2 * 3
        for k in range(32)
    )
    for first in (0, 6)
)
_low_bytes, _high_bytes = (
    shuffler(k // 16 * 16 + first + k % 16 // 2 + 32 * (k % 2) for k in range(32))
    for first in (0, 8)
)
_word0, _word1, _word4, _word5 = (shuffler([k]) for k in (0, 1, 4, 5))


@inline
def _cubic(x: float, a: float) -> float:
    if x < 1:
        return ((a + 2) * x - (a + 3)) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * a if x < 2 else 0.0


@inline
def _reach(size: int, target: int, kind: int) -> float:
    """How far from its centre an output pixel reads."""
    support = 2.0 if kind in (codes.BICUBIC, codes.TF_BICUBIC) else 0.5
    if kind in (codes.BILINEAR, codes.TF_BILINEAR):
        support = 1.0
    antialiased = kind in (codes.BOX, codes.BILINEAR, codes.BICUBIC)
    return support * max(size / target, 1.0) if antialiased else support


@loop
def _weigh(i: int, size: int, target: int, kind: int, weights: Array, at: int) -> tuple[int, int]:
    """Write the weights of output pixel `i` from weights[at] on; give its first pixel and count."""
    scale = size / target
    if kind in (codes.TF_BILINEAR, codes.TF_BICUBIC):
        if kind == codes.TF_BILINEAR:
            source, side = (f32(i) + f32(0.5)) * f32(scale) - f32(0.5), 1
        else:
            source, side = f32(i) * f32(scale), 2
        base = math.floor(source)
        part = source - base if side == 1 else crops.round_even((source - base) * 1024) / 1024
        first, last = max(base - side + 1, 0), min(base + side, size - 1)
        for k in range(last - first + 1):
            weights[at + k] = 0
        for k in range(1 - side, side + 1):
            weight = 1 - abs(k - part) if side == 1 else _cubic(abs(k - part), -0.75)
            weights[at + min(max(base + k, first), last) - first] += weight
        return first, last - first + 1
    centre, reach, squeeze = (i + 0.5) * scale, _reach(size, target, kind), 1 / max(scale, 1.0)
    first = max(int(centre - reach + 0.5), 0)
    count, total = min(int(centre + reach + 0.5), size) - first, 0.0
    for k in range(count):
        x = (first + k - centre + 0.5) * squeeze
        if kind == codes.BOX:
            weight = 1.0 if -0.5 < x <= 0.5 else 0.0
        else:
            weight = max(1 - abs(x), 0.0) if kind == codes.BILINEAR else _cubic(abs(x), -0.5)
        weights[at + k] = weight
        total += weight
    share = 1 / total if total else 0.0
    for k in range(count):
        weights[at + k] *= share
    return first, count


@helper
def filter_table(wanted: Array, size: int, target: int, kind: int) -> tuple[Array, Array]:
    """(first pixel, count) and zero-padded weights of the `wanted` pixels of a resized line."""
    taps = (int(2 * _reach(size, target, kind)) + 4) // 4 * 4
    spans = recast(empty_bytes(8 * len(wanted)), i32, len(wanted), 2)
    weights = recast(empty_bytes(8 * len(wanted) * taps), f64)
    for k in range(len(weights)):
        weights[k] = 0
    if kind == codes.NEAREST:
        # Pillow adds the step up instead of multiplying, and that decides the ties.
        picks, position = recast(empty_bytes(4 * target), i32), 0.5 * (size / target)
        for i in range(target):
            picks[i] = min(int(position), size - 1)
            position += size / target
        for i in range(len(wanted)):
            spans[i, 0], spans[i, 1], weights[i * taps] = picks[wanted[i]], 1, 1
    else:
        for i in range(len(wanted)):
            spans[i, 0], spans[i, 1] = _weigh(wanted[i], size, target, kind, weights, i * taps)
    return spans, recast(weights, f64, len(wanted), taps)


@helper
def _fixed_point(weights: Array) -> Array:
    """Rounding the running sum keeps each total exact, so flat areas stay flat."""
    count, taps = weights.shape
    result = recast(empty_bytes(2 * count * taps), i16, count, taps)
    for i in range(count):
        total, before = 0.0, 0
        for k in range(taps):
            total += weights[i, k]
            now = int(total * _ONE + (_ONE + 0.5)) - _ONE
            result[i, k], before = now - before, now
    return result


@loop
def _cover(spans: Array) -> tuple[int, int, int]:
    """The first pixel that any span reads, one past the last, and the longest span."""
    low, high, longest = spans[0, 0] + 0, 0, 0
    for i in range(len(spans)):
        low, high = min(low, spans[i, 0]), max(high, spans[i, 0] + spans[i, 1])
        longest = max(longest, spans[i, 1])
    return low, high, longest


@loop
def _crop(steps: Array, at: int, height: int, width: int, key: int) -> crops.Box:
    """`place`, and the crops that only a resize can follow, whose size is drawn."""
    own = salted(key, int(steps[at + 1]))
    a, b, c, d = steps[at + 2], steps[at + 3], steps[at + 4], steps[at + 5]
    if steps[at] == codes.AREA:
        return crops.by_area(height, width, own, a, b, c, d)
    if steps[at] == codes.AREA_TENSORFLOW:
        return crops.by_height(height, width, own, a, b, c, d)
    return place(steps, at, height, width, key)


@helper
def _layout(
    height: int, width: int, params: Array, key: int
) -> tuple[crops.Box, tuple[int, int], Array, Array]:
    """The crop, its size once resized, and the rows and columns of that which are wanted.

    No rows are wanted if a crop does not fit, or if the result would be too large.
    """
    nothing = recast(empty_bytes(0), i32)
    top, left, split = 0, 0, int(params[SPLIT])
    for at in range(STEPS, split, codes.STEP_SIZE):
        down, right, height, width = _crop(params, at, height, width, key)
        top, left = top + down, left + right
        if height == 0:
            return (0, 0, 0, 0), (0, 0), nothing, nothing
    tall, wide = int(params[HEIGHT]), int(params[WIDTH])
    if wide == 0:
        short = min(height, width)
        tall, wide = tall * height // short, tall * width // short
    if tall * wide > MAX_PIXELS:
        return (0, 0, 0, 0), (0, 0), nothing, nothing
    rows, columns = trace(steps_in(params, split, len(params)), tall, wide, key)
    return (top, left, height, width), (tall, wide), rows, columns


@kernel
def resample_footprint(height: int, width: int, params: Array, key: int) -> crops.Box:
    (top, left, h, w), (tall, wide), rows, columns = _layout(height, width, params, key)
    if len(rows) == 0:
        return 0, 0, 1, 1
    kind = int(params[FILTER])
    margin_y, margin_x = _reach(h, tall, kind) + 1, _reach(w, wide, kind) + 1
    return (
        top + max(int(rows.min() * h / tall - margin_y), 0),
        left + max(int(columns.min() * w / wide - margin_x), 0),
        top + min(int((rows.max() + 1) * h / tall + margin_y) + 1, h),
        left + min(int((columns.max() + 1) * w / wide + margin_x) + 1, w),
    )


@inline
def _pair(words: Array, at: int) -> Vec:
    return bitcast(splat(words[u64(at)], i32, 8), i16)


@inline
def _four_taps(lines: Array, at: int, pitch: int, near: Vec, far: Vec) -> Vec:
    pixels, zero = join(load(lines, at, 16), load(lines, at + pitch, 16)), splat(0, u8, 32)
    return pair_dot(bitcast(_near_pair(pixels, zero), i16), near) + pair_dot(
        bitcast(_far_pair(pixels, zero), i16), far
    )


@loop
def _filter_rgb_rows(
    lines: Array, start: int, pitch: int, spans: Array, weights: Array, longest: int,
    between: Array, at: int, stride: int,
) -> None:  # fmt: skip
    """Filter the columns of four rows. Reads 16 bytes for each four taps and writes 4 a pixel."""
    words, half = recast(weights, i32), weights.shape[1] // 2
    for x in range(len(spans)):
        first = start + 3 * spans[x, 0]
        near, far = _pair(words, x * half), _pair(words, x * half + 1)
        upper = _four_taps(lines, first, pitch, near, far) + _ONE // 2
        lower = _four_taps(lines, first + 2 * pitch, pitch, near, far) + _ONE // 2
        k = 2
        while 2 * k < longest:
            near, far = _pair(words, x * half + k), _pair(words, x * half + k + 1)
            upper += _four_taps(lines, first + 6 * k, pitch, near, far)
            lower += _four_taps(lines, first + 6 * k + 2 * pitch, pitch, near, far)
            k += 2
        shorts = pack(upper >> 14, lower >> 14)
        pixels, to = bitcast(pack(shorts, shorts), i32), at + 3 * x
        store(between, to, _word0(pixels))
        store(between, to + stride, _word4(pixels))
        store(between, to + 2 * stride, _word1(pixels))
        store(between, to + 3 * stride, _word5(pixels))


@helper
def _filter_columns(
    image: Array, top: int, bottom: int, left: int, spans: Array, weights: Array
) -> Array:
    """Rows top..bottom, filtered, with spare rows and columns for whole vectors."""
    depth, flat = image.shape[2], recast(image, u8)
    pitch, stride = image.shape[1] * depth, len(spans) * depth + 32
    between = recast(empty_bytes((bottom - top + 4) * stride), u8, bottom - top + 4, stride)
    if depth != 3:
        for y in range(top, bottom):
            for x in range(len(spans)):
                for c in range(depth):
                    total, first = _ONE // 2, y * pitch + (left + spans[x, 0]) * depth + c
                    for k in range(spans[x, 1]):
                        total += flat[u64(first + k * depth)] * weights[x, k]
                    between[u64(y - top), u64(x * depth + c)] = min(max(total >> 14, 0), 255)
        return between
    _, right, longest = _cover(spans)
    spare = 3 * weights.shape[1] + 16
    for y in range(top, bottom, 4):
        start, at = y * pitch + 3 * left, (y - top) * stride
        if start + 3 * pitch + 3 * right + spare <= len(flat):
            _filter_rgb_rows(flat, start, pitch, spans, weights, longest, between, at, stride)
        else:  # whole vectors would reach past the image
            lines = empty_bytes(12 * right + spare)
            for k in range(min(4, bottom - y)):
                copy_bytes(flat, start + k * pitch, lines, 3 * right * k, 3 * right)
            _filter_rgb_rows(lines, 0, 3 * right, spans, weights, longest, between, at, stride)
    return between


@loop
def _filter_rows(between: Array, top: int, spans: Array, weights: Array, result: Array) -> None:
    words, half = recast(weights, i32), weights.shape[1] // 2
    stride, length = between.shape[1], result.shape[1] * result.shape[2]
    zero, flat = splat(0, u8, 32), recast(result, u8)
    for y in range(len(spans)):
        first, pairs, x = (spans[y, 0] - top) * stride, (spans[y, 1] + 1) >> 1, 0
        while x < length:
            x = max(min(x, length - 32), 0)
            s0 = s1 = s2 = s3 = splat(_ONE // 2, i32, 8)
            for k in range(pairs):
                at, weight = first + 2 * k * stride + x, _pair(words, y * half + k)
                upper, lower = load(between, at, 32), load(between, at + stride, 32)
                low, high = _low_bytes(upper, lower), _high_bytes(upper, lower)
                s0 += pair_dot(bitcast(_low_bytes(low, zero), i16), weight)
                s1 += pair_dot(bitcast(_high_bytes(low, zero), i16), weight)
                s2 += pair_dot(bitcast(_low_bytes(high, zero), i16), weight)
                s3 += pair_dot(bitcast(_high_bytes(high, zero), i16), weight)
            values = pack(pack(s0 >> 14, s1 >> 14), pack(s2 >> 14, s3 >> 14))
            if length >= 32:
                store(result, y * length + x, values)
            else:
                for k in range(length):
                    flat[y * length + k] = simd.lane(values, k)
            x += 32


@kernel
def resample_bytes(image: Array, params: Array, key: int, out: Array) -> Array:
    box, (tall, wide), rows, columns = _layout(image.shape[0], image.shape[1], params, key)
    if len(rows) == 0:
        return refusal()
    row_spans, row_weights = filter_table(rows, box[2], tall, int(params[FILTER]))
    spans, weights = filter_table(columns, box[3], wide, int(params[FILTER]))
    top, bottom, _ = _cover(row_spans)
    between = _filter_columns(
        image, box[0] + top, box[0] + bottom, box[1], spans, _fixed_point(weights)
    )
    result = canvas(out, len(rows), len(columns), image.shape[2])
    _filter_rows(between, top, row_spans, _fixed_point(row_weights), result)
    return result


@kernel
def resample_floats(image: Array, params: Array, key: int, out: Array) -> Array:
    """With no rounding between the passes. A result made from bytes is clipped to 0..255."""
    box, (tall, wide), rows, columns = _layout(image.shape[0], image.shape[1], params, key)
    if len(rows) == 0:
        return refusal()
    row_spans, row_weights = filter_table(rows, box[2], tall, int(params[FILTER]))
    spans, weights = filter_table(columns, box[3], wide, int(params[FILTER]))
    from_bytes, to_bytes = params[SOURCE] == codes.UINT8, params[TARGET] == codes.UINT8
    channels = image.shape[2] if from_bytes else image.shape[2] // 4
    result = canvas(out, len(rows), len(columns), channels if to_bytes else 4 * channels)
    raw, floats = recast(image, u8), recast(image, f32)
    left, right, _ = _cover(spans)
    length, made = (right - left) * channels, len(columns) * channels
    line, values = empty_floats(length + 4), empty_floats(made + 4)
    for y in range(len(rows)):
        for k in range(len(line)):
            line[k] = 0
        for t in range(row_spans[y, 1]):
            start = ((box[0] + row_spans[y, 0] + t) * image.shape[1] + box[1] + left) * channels
            weight = f32(row_weights[y, t])
            if from_bytes:
                for k in range(length):
                    line[k] += weight * f32(raw[u64(start + k)])
            else:
                for k in range(length):
                    line[k] += weight * floats[u64(start + k)]
        for x in range(len(columns)):
            for c in range(0, channels, 4):
                total, first = splat(0, f32, 4), (spans[x, 0] - left) * channels + c
                for t in range(spans[x, 1]):
                    total += load(line, first + t * channels, 4) * weights[x, t]
                if from_bytes:
                    total = simd.minimum(simd.maximum(total, 0.0), 255.0)
                store(values, x * channels + c, total)
        if to_bytes:
            target = recast(result, u8)
            for k in range(made):
                target[u64(y * made + k)] = i32(values[k] + f32(0.5))
        else:
            copy_bytes(recast(values, u8), 0, result, 4 * y * made, 4 * made)
    return result
