"""Applies a chain's geometry to boxes and masks, so that they stay aligned with the image.

A stage is one op's map for one image. A stage of height 0 was not reached, and is skipped.
"""

import math

from pixfeed.kernels.codes import Border, Limits
from pixfeed.kernels.core.compiler import Array, entry, i32, internal, u8, u64
from pixfeed.kernels.core.machine import branch, key_for, linked_at
from pixfeed.kernels.core.memory import address, array_at, copy_bytes, empty_bytes, recast
from pixfeed.kernels.core.op import Geometry, call_geometry, op
from pixfeed.kernels.core.random import bits
from pixfeed.kernels.images import projections
from pixfeed.kernels.images.warp import FIXED_BITS, FIXED_ONE, inverted
from pixfeed.kernels.images.window import counting, fold, paint

Corners = tuple[float, float, float, float]
_NEARLY_WHOLE = 1e-6
_SHARE_SLACK = 1e-6  # relative, so that rounding never drops a box that is exactly at the limit
_SLACK = 1e-3  # float32 may make a side of one pixel a little less
_FAR = 1e9  # no image reaches so far, and 16.16 fixed point still holds it


@entry()
def _unmoved(height: int, width: int, params: Limits, key: int) -> Geometry:
    return (1.0, 0.0, 0.0, 0.0, 1.0, 0.0), height, width


@op(geometry=_unmoved)
def drop_boxes(image: Array, params: Limits, key: int, out: Array) -> Array:
    """Return the image unchanged. This op only marks the stage at which boxes are filtered."""
    return image


@entry(nogil=False)
def trace(route: int, sizes: Array, key: int, counters: Array, stages: Array) -> None:
    """Fill stages[i, k] for each step k that image i reaches, and leave its last size in `sizes`.

    `route` is the address of a Linked whose kernels are its ops' geometries.
    """
    steps = linked_at(route).steps
    for i in range(len(stages)):
        height, width, row_key, at = sizes[i, 0], sizes[i, 1], bits(key, counters[i]), 0
        while at < len(steps):
            step, stage = steps[at], stages[i, at]
            own = key_for(step, row_key)
            if not step.kernel:
                at = branch(step.arms, own)
                continue
            params = address(step.params)
            if step.tilt:
                third = call_geometry(step.tilt, height, width, params, own)[0]
                stage.wy, stage.wx, stage.w1 = third[0], third[1], third[2] - 1
            matrix, height, width = call_geometry(step.kernel, height, width, params, own)
            stage.yy, stage.yx, stage.y0, stage.xy, stage.xx, stage.x0 = matrix
            stage.height, stage.width = height, width
            at += 1
        sizes[i, 0], sizes[i, 1] = height, width


@internal(inline=True)
def _around_corners(stage: Array, box: Corners) -> Corners:
    """Return the bounding box of a box's four corners after a stage has mapped them."""
    left, top, right, bottom = math.inf, math.inf, -math.inf, -math.inf
    for x, y in ((box[0], box[1]), (box[2], box[1]), (box[0], box[3]), (box[2], box[3])):
        depth = stage.wy * y + stage.wx * x + stage.w1 + 1
        across = (stage.xy * y + stage.xx * x + stage.x0) / depth
        down = (stage.yy * y + stage.yx * x + stage.y0) / depth
        left, right = min(left, across), max(right, across)
        top, bottom = min(top, down), max(bottom, down)
    return left, top, right, bottom


@entry(nogil=False)
def move_boxes(stages: Array, counts: Array, boxes: Array, kept: Array) -> None:
    """Map image i's counts[i] boxes through its stages, and clear `kept` for dropped boxes.

    `boxes` is flat, with x1, y1, x2 and y2 for each.
    """
    first = 0
    for i in range(len(counts)):
        for k in range(first, first + counts[i]):
            x1, y1, x2, y2 = boxes[4 * k], boxes[4 * k + 1], boxes[4 * k + 2], boxes[4 * k + 3]
            in_view = 1.0
            for stage in stages[i]:
                if stage.height == 0:
                    continue
                left, top, right, bottom = _around_corners(stage, (x1, y1, x2, y2))
                x1, x2 = min(max(left, 0.0), stage.width), min(max(right, 0.0), stage.width)
                y1, y2 = min(max(top, 0.0), stage.height), min(max(bottom, 0.0), stage.height)
                if stage.by_centre:
                    kept[k] &= 0 < left + right < 2 * stage.width
                    kept[k] &= 0 < top + bottom < 2 * stage.height
                area = (x2 - x1) * (y2 - y1)
                in_view *= area / ((right - left) * (bottom - top))
                kept[k] &= min(x2 - x1, y2 - y1) >= stage.side - _SLACK
                kept[k] &= area >= stage.area - _SLACK
                kept[k] &= in_view >= stage.share * (1 - _SHARE_SLACK)
            kept[k] &= min(x2 - x1, y2 - y1) >= 1 - _SLACK
            boxes[4 * k], boxes[4 * k + 1], boxes[4 * k + 2], boxes[4 * k + 3] = x1, y1, x2, y2
        first += counts[i]


@internal(allocates=True)
def _picked(before: Array, scale: float, shift: float, count: int, border: Border) -> Array:
    """Resample an axis's index table as Pillow's nearest filter would. -1 marks a fill pixel."""
    start, length = -shift / scale, count / scale
    if abs(start - round(start)) + abs(length - round(length)) < _NEARLY_WHOLE:
        start, length = round(start), round(length)  # a crop, whose ties must fall as Pillow's do
    first, picks = math.floor(start), recast(empty_bytes(4 * count), i32)
    position = start - first + 0.5 * (length / count)
    for k in range(count):
        index = fold(first + math.floor(position), len(before), border)
        picks[k] = before[index] if index >= 0 else -1
        position += length / count
    return picks


@internal(allocates=True)
def _gather(plane: Array, rows: Array, columns: Array, fill: Array, result: Array) -> None:
    """Set result[y, x] to plane[rows[y], columns[x]], or to `fill` where either index is -1."""
    _, width, depth = plane.shape
    pitch, length = width * depth, len(columns) * depth
    source, line = recast(plane, u8), empty_bytes(pitch + depth)
    has_fill = False
    copy_bytes(fill, 0, line, pitch, depth)  # one past the row's end
    for x in range(len(columns)):
        has_fill |= columns[x] < 0
        columns[x] = width if columns[x] < 0 else columns[x]
    for y in range(len(rows)):
        target = result[y * length : (y + 1) * length]
        if y and rows[y] == rows[y - 1]:
            copy_bytes(result, (y - 1) * length, target, 0, length)
            continue
        if rows[y] < 0:
            paint(target, fill)
            continue
        row = source[rows[y] * pitch : (rows[y] + 1) * pitch]
        differences = u8(row[0] ^ fill[0] if has_fill else 0)
        for k in range(pitch):
            differences = u8(differences | (row[k] ^ row[0]))
        if depth == 1 and not differences:  # as most rows of an instance mask are
            target[:] = row[0]
            continue
        copy_bytes(row, 0, line, 0, pitch)
        if depth == 1:
            for x in range(length):
                target[x] = line[u64(columns[x])]
        else:
            for x in range(len(columns)):
                copy_bytes(line, columns[x] * depth, target, x * depth, depth)


@internal(inline=True)
def _to_fixed(value: float) -> int:
    return math.floor(min(max(value, -_FAR), _FAR) * FIXED_ONE + 0.5)


@internal()
def _warp(plane: Array, stage: Array, fill: Array, result: Array) -> None:
    """Apply an affine stage with Pillow's nearest-neighbour sampling, in 16.16 fixed point."""
    height, width, depth = plane.shape
    a, b, c, d, e, f = inverted((stage.yy, stage.yx, stage.y0, stage.xy, stage.xx, stage.x0))
    down, along, at = _to_fixed(b), _to_fixed(e), 0
    for y in range(stage.height):
        row, column = (
            _to_fixed(c + (a + b) / 2) + y * _to_fixed(a),
            _to_fixed(f + (d + e) / 2) + y * _to_fixed(d),
        )
        for _ in range(stage.width):
            i, j = row >> FIXED_BITS, column >> FIXED_BITS
            is_inside = 0 <= i < height and 0 <= j < width
            for k in range(depth):
                result[u64(at + k)] = plane[u64(i), u64(j), k] if is_inside else fill[k]
            row, column, at = row + down, column + along, at + depth


@internal()
def _project(plane: Array, stage: Array, fill: Array, result: Array) -> None:
    """Apply a perspective stage with nearest-neighbour sampling."""
    height, width, depth = plane.shape
    upper = stage.yy, stage.yx, stage.y0, stage.xy, stage.xx, stage.x0
    a, b, c, d, e, f, g, h, i = projections.inverse((*upper, stage.wy, stage.wx, stage.w1 + 1))
    for row in range(stage.height):
        for column in range(stage.width):
            y, x, at = row + 0.5, column + 0.5, (row * stage.width + column) * depth
            far = g * y + h * x + i
            y, x = (a * y + b * x + c) / far, (d * y + e * x + f) / far
            is_inside = far > 0 and 0 <= y < height and 0 <= x < width
            for k in range(depth):
                result[u64(at + k)] = plane[u64(y), u64(x), k] if is_inside else fill[k]


@internal(inline=True)
def _border(code: int) -> Border:
    for border in (Border.EDGE, Border.MIRROR, Border.SYMMETRIC, Border.WRAP):
        if code == border.value:
            return border
    return Border.CONSTANT


@internal(allocates=True)
def _carry(plane: Array, stages: Array, repeats: bool, fill: Array, target: int) -> None:
    """Map one plane through its stages. Axis-aligned stages only update two index tables."""
    depth = plane.shape[2]
    rows, columns = counting(plane.shape[0]), counting(plane.shape[1])
    for stage in stages:
        if stage.height == 0:
            continue
        is_flat = stage.wy == 0 and stage.wx == 0 and stage.w1 == 0
        is_upright = is_flat and stage.yx == 0 and stage.xy == 0
        if is_upright and math.isfinite(1 / (stage.yy * stage.xx)):
            is_roll = (stage.height, stage.width) == (len(rows), len(columns))
            border = _border(stage.border) if repeats or is_roll else Border.CONSTANT
            rows = _picked(rows, stage.yy, stage.y0, stage.height, border)
            columns = _picked(columns, stage.xx, stage.x0, stage.width, border)
            continue
        before = empty_bytes(len(rows) * len(columns) * depth)
        _gather(plane, rows, columns, fill, before)
        after = empty_bytes(stage.height * stage.width * depth)
        plane = recast(before, u8, len(rows), len(columns), depth)
        if is_flat:
            _warp(plane, stage, fill, after)
        else:
            _project(plane, stage, fill, after)
        plane = recast(after, u8, stage.height, stage.width, depth)
        rows, columns = counting(stage.height), counting(stage.width)
    _gather(plane, rows, columns, fill, array_at(target, u8, len(rows) * len(columns) * depth))


@entry()
def carry_planes(table: Array, stages: Array, repeats: bool, fill: Array) -> None:
    """Map mask planes through their images' stages. `fill` is one id, as raw bytes.

    A row of `table` has, for one image, the address, number, height and width of its planes, and
    the address and the bytes of each of their results. `repeats` says whether padding that
    repeats the image repeats its ids too.
    """
    for i in range(len(table)):
        source, count, height, width, target, size = table[i]
        for k in range(count):
            plane = array_at(source + k * height * width * len(fill), u8, height, width, len(fill))
            _carry(plane, stages[i], repeats, fill, target + k * size)
