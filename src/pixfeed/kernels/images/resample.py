"""Crop, resize, then crop and flip again, computing only the pixels that are kept.

uint8 images follow Pillow: columns are filtered and rounded, then rows. Weights have 14 bits.
"""

from typing import NamedTuple

from pixfeed.base.limits import MAX_PIXELS
from pixfeed.kernels.codes import Dtype, Filter, Move, MoveKind, Target
from pixfeed.kernels.core import simd
from pixfeed.kernels.core.compiler import Array, entry, f32, i16, i32, internal, u8, u64
from pixfeed.kernels.core.lanes import (
    high_bytes,
    high_half,
    low_bytes,
    low_half,
    without_fourth_bytes,
)
from pixfeed.kernels.core.memory import (
    canvas,
    copy_bytes,
    empty_bytes,
    empty_floats,
    recast,
    refusal,
)
from pixfeed.kernels.core.op import (
    BYTES_ONLY,
    BYTES_OR_FLOATS,
    Box,
    Geometry,
    op,
)
from pixfeed.kernels.core.random import below, part, salted, within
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
from pixfeed.kernels.images.weights import (
    ONE,
    WEIGHT_BITS,
    Line,
    cover,
    filter_table,
    fixed_point,
    reach_of,
    resolved_filter,
    whole_line,
)
from pixfeed.kernels.images.window import counting, in_pixels, moved_geometry, place, trace


class ResampleParams(NamedTuple):
    filter: Filter
    height: int  # or, if `width` is 0, the short side
    width: int
    source: Dtype
    target: Dtype
    before: tuple[Move, ...]  # crops only
    after: tuple[Move, ...]  # none of which needs a fill
    targets: tuple[Target, ...] = ()  # if given, a random one replaces the size
    salt: int = 0  # for Filter.RANDOM
    grid: int = 1  # see `Move.grid`


_ZERO_LANE = 32  # the first lane of the second vector, which holds zeros


def _neighbour_lanes(first_pixel: int) -> list[int]:
    """Return the shuffle that pairs up the channels of two neighbouring pixels.

    Each half of a vector holds pixels 0 to 3 of one row. For pixels 0 and 1 the result is

        r0 _ r1 _ g0 _ g1 _ b0 _ b1 _ _ _ _ _ | the same for the other row

    where _ is a zero byte. As int16, `pair_dot` then weighs both neighbours in one step.
    """
    half: list[int | None] = []
    for channel in range(3):
        half += [3 * first_pixel + channel, None, 3 * (first_pixel + 1) + channel, None]
    half += [None] * 4
    return [_ZERO_LANE if byte is None else start + byte for start in (0, 16) for byte in half]


_near_pair, _far_pair = shuffler(_neighbour_lanes(0)), shuffler(_neighbour_lanes(2))


@internal()
def _crop(move: Move, height: int, width: int, key: int) -> Box:
    """Return the box of a crop. Unlike `place`, this also handles random-area crops."""
    least, most = move.scale
    narrow, wide = move.ratio
    own = salted(key, move.salt)
    rows, columns = height // move.grid, width // move.grid
    if move.kind == MoveKind.AREA_CROP:
        return in_pixels(crops.by_area(rows, columns, own, least, most, narrow, wide), move.grid)
    if move.kind == MoveKind.TENSORFLOW_AREA_CROP:
        return in_pixels(crops.by_height(rows, columns, own, least, most, narrow, wide), move.grid)
    return place(move, height, width, key)


@internal(inline=True)
def _filter(params: ResampleParams, key: int) -> Filter:
    return resolved_filter(params.filter, part(salted(key, params.salt), 0))


@internal()
def _size_for(targets: tuple[Target, ...], height: int, width: int, key: int) -> tuple[int, int]:
    own = salted(key, targets[0].salt)
    target = targets[below(own, 0, len(targets))]
    # The factor stays a fraction, so that the side which decides it comes out exactly.
    by_height = (target.height * width > target.width * height) == target.covers
    new, old = (target.height, height) if by_height else (target.width, width)
    if target.caps_floored:
        height, width, new, old = height * new // old, width * new // old, 1, 1
    if target.longest and target.longest * old < new * max(height, width):
        new, old = target.longest, max(height, width)
    new = new if target.enlarges else min(new, old)
    scale = within(own, 1, target.scale)
    tall, wide = height * new / old * scale, width * new / old * scale
    if target.rounds:
        return max(crops.round_even(tall), 1), max(crops.round_even(wide), 1)
    return max(int(tall), 1), max(int(wide), 1)


@internal()
def crop_and_size(
    height: int, width: int, params: ResampleParams, key: int
) -> tuple[Box, int, int]:
    """Return the crop and its resized size, or zeros if it does not fit or would be too large."""
    top, left, grid = 0, 0, params.grid
    if min(height, width) < grid:
        return (0, 0, 0, 0), 0, 0
    for move in params.before:
        down, right, height, width = _crop(move, height, width, key)
        top, left = top + down, left + right
        if height == 0:
            return (0, 0, 0, 0), 0, 0
    tall, wide = params.height, params.width
    if len(params.targets):
        tall, wide = _size_for(params.targets, height // grid, width // grid, key)
    elif wide == 0:
        short = min(height, width)
        tall, wide = tall * height // short, tall * width // short
    tall, wide = tall * grid, wide * grid
    if tall * wide > MAX_PIXELS:
        return (0, 0, 0, 0), 0, 0
    return (top, left, height, width), tall, wide


@internal(allocates=True)
def layout(
    height: int, width: int, params: ResampleParams, key: int
) -> tuple[Box, tuple[int, int], Array, Array]:
    """Return the crop, its resized size, and the wanted rows and columns (empty to refuse)."""
    box, tall, wide = crop_and_size(height, width, params, key)
    rows, columns = trace(params.after, tall, wide, key)
    return box, (tall, wide), rows, columns


@internal()
def _extremes(values: Array) -> tuple[int, int]:
    """Return the minimum and maximum. NumPy's `min` and `max` take seconds to compile."""
    least = most = values[0] + 0
    for k in range(len(values)):
        least, most = min(least, values[k]), max(most, values[k])
    return least, most


@entry()
def footprint(height: int, width: int, params: ResampleParams, key: int) -> Box:
    (top, left, h, w), (tall, wide), rows, columns = layout(height, width, params, key)
    if len(rows) == 0:
        return 0, 0, 1, 1
    kind = _filter(params, key)
    margin_y, margin_x = reach_of(h, tall, kind) + 1, reach_of(w, wide, kind) + 1
    if kind == Filter.TF_LEGACY_BILINEAR:  # it reads from each pixel's corner, and not its middle
        margin_y, margin_x = margin_y + 1, margin_x + 1
    (first_row, last_row), (first_column, last_column) = _extremes(rows), _extremes(columns)
    return (
        top + max(int(first_row * h / tall - margin_y), 0),
        left + max(int(first_column * w / wide - margin_x), 0),
        top + min(int((last_row + 1) * h / tall + margin_y) + 1, h),
        left + min(int((last_column + 1) * w / wide + margin_x) + 1, w),
    )


@entry()
def geometry(height: int, width: int, params: ResampleParams, key: int) -> Geometry:
    (top, left, h, w), tall, wide = crop_and_size(height, width, params, key)
    resized = tall / h, 0.0, -top * tall / h, 0.0, wide / w, -left * wide / w
    return moved_geometry((resized, tall, wide), params.after, key)


@internal(inline=True)
def _pair(words: Array, at: int) -> Vec:
    return bitcast(splat(words[u64(at)], i32, 8), i16)


@internal(inline=True)
def _taps(pixels: Vec, words: Array, at: int, has_four: bool) -> Vec:
    zero = splat(0, u8, 32)
    total = pair_dot(bitcast(_near_pair(pixels, zero), i16), _pair(words, at))
    if has_four:
        total += pair_dot(bitcast(_far_pair(pixels, zero), i16), _pair(words, at + 1))
    return total


@internal(inline=True)
def _two_rows(lines: Array, at: int, pitch: int) -> Vec:
    return join(load(lines, at, 16), load(lines, at + pitch, 16))


@internal(inline=True)
def _filtered_pixel(
    lines: Array, start: int, pitch: int, spans: Array, weights: Array, pairs: int, x: int
) -> tuple[Vec, Vec]:
    """Filter output pixel x for the upper two rows and the lower two. Four taps read 16 bytes."""
    words, at = recast(weights, i32), x * (weights.shape[1] // 2)
    first, upper = start + 3 * spans[u64(x), 0], splat(ONE // 2, i32, 8)
    lower = upper
    for k in range(0, pairs, 2):
        above = _two_rows(lines, first + 6 * k, pitch)
        below = _two_rows(lines, first + 6 * k + 2 * pitch, pitch)
        upper += _taps(above, words, at + k, k + 1 < pairs)
        lower += _taps(below, words, at + k, k + 1 < pairs)
    return upper >> WEIGHT_BITS, lower >> WEIGHT_BITS


@internal(inline=True)
def _filter_four_rows(
    lines: Array, start: int, pitch: int, spans: Array, weights: Array, pairs: int,
    between: Array, at: int, stride: int,
) -> None:  # fmt: skip
    last = len(spans) - 1
    for x in range(0, len(spans), 4):
        a = _filtered_pixel(lines, start, pitch, spans, weights, pairs, x)
        b = _filtered_pixel(lines, start, pitch, spans, weights, pairs, min(x + 1, last))
        c = _filtered_pixel(lines, start, pitch, spans, weights, pairs, min(x + 2, last))
        d = _filtered_pixel(lines, start, pitch, spans, weights, pairs, min(x + 3, last))
        upper = without_fourth_bytes(pack(pack(a[0], b[0]), pack(c[0], d[0])))
        lower = without_fourth_bytes(pack(pack(a[1], b[1]), pack(c[1], d[1])))
        store(between, at + 3 * x, low_half(upper))
        store(between, at + 3 * x + stride, high_half(upper))
        store(between, at + 3 * x + 2 * stride, low_half(lower))
        store(between, at + 3 * x + 3 * stride, high_half(lower))


@internal()
def _filter_rgb_rows(
    lines: Array, start: int, pitch: int, spans: Array, weights: Array, longest: int,
    between: Array, at: int, stride: int,
) -> None:  # fmt: skip
    """Filter the columns of four rows. The usual numbers of taps each get an unrolled loop."""
    pairs = (longest + 1) // 2
    if pairs == 1:
        _filter_four_rows(lines, start, pitch, spans, weights, 1, between, at, stride)
    elif pairs == 2:
        _filter_four_rows(lines, start, pitch, spans, weights, 2, between, at, stride)
    elif pairs == 3:
        _filter_four_rows(lines, start, pitch, spans, weights, 3, between, at, stride)
    else:
        even = (pairs + 1) // 2 * 2
        _filter_four_rows(lines, start, pitch, spans, weights, even, between, at, stride)


@internal(allocates=True)
def _filter_columns(
    image: Array, top: int, bottom: int, left: int, spans: Array, weights: Array
) -> Array:
    """Resize rows top..bottom horizontally, leaving spare rows and columns for whole vectors."""
    depth, flat = image.shape[2], recast(image, u8)
    pitch, stride = image.shape[1] * depth, len(spans) * depth + 32
    between = recast(empty_bytes((bottom - top + 4) * stride), u8, bottom - top + 4, stride)
    if depth != 3:
        for y in range(top, bottom):
            for x in range(len(spans)):
                for c in range(depth):
                    total, first = ONE // 2, y * pitch + (left + spans[x, 0]) * depth + c
                    for k in range(spans[x, 1]):
                        total += flat[u64(first + k * depth)] * weights[x, k]
                    between[u64(y - top), u64(x * depth + c)] = min(
                        max(total >> WEIGHT_BITS, 0), 255
                    )
        return between
    _, right, longest = cover(spans)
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


@internal()
def _filter_rows(between: Array, top: int, spans: Array, weights: Array, result: Array) -> None:
    words, half = recast(weights, i32), weights.shape[1] // 2
    stride, length = between.shape[1], result.shape[1] * result.shape[2]
    zero, flat = splat(0, u8, 32), recast(result, u8)
    for y in range(len(spans)):
        first, pairs, x = (spans[y, 0] - top) * stride, (spans[y, 1] + 1) >> 1, 0
        while x < length:
            x = max(min(x, length - 32), 0)
            s0 = s1 = s2 = s3 = splat(ONE // 2, i32, 8)
            for k in range(pairs):
                at, weight = first + 2 * k * stride + x, _pair(words, y * half + k)
                upper, lower = load(between, at, 32), load(between, at + stride, 32)
                low, high = low_bytes(upper, lower), high_bytes(upper, lower)
                s0 += pair_dot(bitcast(low_bytes(low, zero), i16), weight)
                s1 += pair_dot(bitcast(high_bytes(low, zero), i16), weight)
                s2 += pair_dot(bitcast(low_bytes(high, zero), i16), weight)
                s3 += pair_dot(bitcast(high_bytes(high, zero), i16), weight)
            front = pack(s0 >> WEIGHT_BITS, s1 >> WEIGHT_BITS)
            values = pack(front, pack(s2 >> WEIGHT_BITS, s3 >> WEIGHT_BITS))
            if length >= 32:
                store(result, y * length + x, values)
            else:
                for k in range(length):
                    flat[y * length + k] = simd.lane(values, k)
            x += 32


@internal(allocates=True)
def resized_part(
    image: Array, corner: tuple[int, int], lines: tuple[Line, Line], size: tuple[int, int],
    rows: Array, columns: Array, kind: Filter, out: Array,
) -> Array:  # fmt: skip
    tall, wide = size
    row_spans, row_weights = filter_table(rows, lines[0], tall, kind)
    spans, weights = filter_table(columns, lines[1], wide, kind)
    top, bottom, _ = cover(row_spans)
    between = _filter_columns(
        image, corner[0] + top, corner[0] + bottom, corner[1], spans, fixed_point(weights)
    )
    result = canvas(out, len(rows), len(columns), image.shape[2])
    _filter_rows(between, top, row_spans, fixed_point(row_weights), result)
    return result


@internal(allocates=True)
def resized(image: Array, height: int, width: int, kind: Filter, out: Array) -> Array:
    """Resize a whole uint8 image."""
    lines = whole_line(image.shape[0]), whole_line(image.shape[1])
    rows, columns = counting(height), counting(width)
    return resized_part(image, (0, 0), lines, (height, width), rows, columns, kind, out)


@internal(allocates=True)
def reduced_resample(
    image: Array, factor: int, params: ResampleParams, key: int, out: Array
) -> Array:
    """Resample an `image` that has its full shape, but starts with pixels reduced by `factor`."""
    height, width, depth = image.shape
    (top, left, h, w), size, rows, columns = layout(height, width, params, key)
    if len(rows) == 0:
        return refusal()
    small = recast(image, u8, (height - 1) // factor + 1, (width - 1) // factor + 1, depth)
    down = (top % factor + h - 1) // factor + 1, top % factor / factor, h / factor
    along = (left % factor + w - 1) // factor + 1, left % factor / factor, w / factor
    corner = top // factor, left // factor
    return resized_part(
        small, corner, (down, along), size, rows, columns, _filter(params, key), out
    )


@op(dtypes=BYTES_ONLY, is_random=True, footprint=footprint, geometry=geometry)
def resample_bytes(image: Array, params: ResampleParams, key: int, out: Array) -> Array:
    return reduced_resample(image, 1, params, key, out)


@op(dtypes=BYTES_OR_FLOATS, is_random=True, footprint=footprint, geometry=geometry)
def resample_floats(image: Array, params: ResampleParams, key: int, out: Array) -> Array:
    """Resample without rounding between the passes. Results from uint8 are clipped to 0..255."""
    box, (tall, wide), rows, columns = layout(image.shape[0], image.shape[1], params, key)
    if len(rows) == 0:
        return refusal()
    kind = _filter(params, key)
    row_spans, row_weights = filter_table(rows, whole_line(box[2]), tall, kind)
    spans, weights = filter_table(columns, whole_line(box[3]), wide, kind)
    from_bytes, to_bytes = params.source == Dtype.UINT8, params.target == Dtype.UINT8
    channels = image.shape[2] if from_bytes else image.shape[2] // 4
    result = canvas(out, len(rows), len(columns), channels if to_bytes else 4 * channels)
    raw, floats = recast(image, u8), recast(image, f32)
    left, right, _ = cover(spans)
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
