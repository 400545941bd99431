"""Applies any sequence of pads, crops, flips and rolls as one copy.

Most runs move one rectangle, which `block` finds by arithmetic. Where borders repeat or wrap,
`window` traces the moves back to the source of each output row and column. Pixels are moved as
bytes, so every dtype works.
"""

from typing import NamedTuple

from pixfeed.base.limits import MAX_PIXELS
from pixfeed.kernels.codes import Border, Move, MoveKind
from pixfeed.kernels.core.compiler import Array, entry, i32, internal, u8, u64
from pixfeed.kernels.core.memory import (
    CACHE_LINE,
    address,
    canvas,
    copy_bytes,
    empty_bytes,
    prefetch,
    recast,
    refusal,
)
from pixfeed.kernels.core.op import BYTES_ONLY, Box, Geometry, op
from pixfeed.kernels.core.random import below, salted, uniform, within
from pixfeed.kernels.core.records import Bytes
from pixfeed.kernels.core.simd import join, load, shuffler, store
from pixfeed.kernels.images import crops

# Output pixel k of an axis is source pixel first + way * k if low <= k < high, and else fill.
Axis = tuple[int, int, int, int]
_LONG_ROW = 256  # bytes, above which flipped rows are prefetched
_ROWS_AHEAD = 4


class WindowParams(NamedTuple):
    moves: tuple[Move, ...]
    fill: Bytes  # one pixel, or empty if no move pads with one
    fill_is_zero: bool


# Eight pixels in reverse. For RGB, the 24 bytes are read as two overlapping loads of 16:
#   low   p0 p1 p2 p3 p4 p5.r        head, from low and high   p7 p6 p5 p4 p3 p2.r
#   high  p2.b p3 p4 p5 p6 p7        tail, from low            p2.g p2.b p1 p0
_reversed_rgb = [21 - k // 3 * 3 + k % 3 for k in range(24)]
_reverse_five = shuffler([13 - k // 3 * 3 + k % 3 for k in range(15)] + [0])
_reverse_grey = shuffler(range(7, -1, -1))
_reverse_rgb_head = shuffler(byte if byte < 16 else byte + 8 for byte in _reversed_rgb[:16])
_reverse_rgb_tail = shuffler(_reversed_rgb[16:])


@internal(inline=True)
def fold(index: int, size: int, border: Border) -> int:
    """Map `index` into range(size) by the border rule. Return -1 for the fill value."""
    if 0 <= index < size:
        return index
    if border == Border.CONSTANT:
        return -1
    if border == Border.EDGE or size == 1:
        return 0 if index < 0 else size - 1
    if border == Border.WRAP:
        return index % size
    repeated = int(border == Border.SYMMETRIC)
    period = 2 * (size - 1 + repeated)
    index %= period
    return index if index < size else period - repeated - index


@internal(inline=True)
def _random_span(key: int, n: int, size: int, least: int, most: int) -> tuple[int, int]:
    least, most = min(least, size), min(most, size)
    length = least + below(key, n + 2, most - least + 1)
    return below(key, n, size - length + 1), length


@internal()
def _canvas(move: Move, height: int, width: int, key: int) -> Box:
    """Return the box of a pad whose margins depend on the image's size."""
    tall, wide = max(height, move.height), max(width, move.width)
    down = right = move.fraction
    if move.kind == MoveKind.PAD_TO_MULTIPLE:
        tall, wide = height + -height % move.height, width + -width % move.width
    elif move.kind == MoveKind.PAD_IF_SMALL:
        tall, wide, down, right = 2 * tall - height, 2 * wide - width, 0.5, 0.5
    elif move.kind == MoveKind.ZOOM_OUT and uniform(key, 0) < move.chance:
        factor, down, right = within(key, 1, move.scale), uniform(key, 2), uniform(key, 3)
        tall, wide = int(factor * height), int(factor * width)
    if tall * wide > MAX_PIXELS:
        return 0, 0, 0, 0
    return -int(down * (tall - height)), -int(right * (wide - width)), tall, wide


@internal()
def _place_in_cells(move: Move, height: int, width: int, key: int) -> Box:
    if move.kind == MoveKind.PAD:
        return (
            -move.top,
            -move.left,
            move.top + height + move.bottom,
            move.left + width + move.right,
        )
    if move.kind == MoveKind.FLIP:
        return 0, 0, height, width
    if move.kind == MoveKind.ROLL:
        return -move.top, -move.left, height, width
    if move.kind == MoveKind.CENTER_SQUARE:
        return crops.central_square(height, width, move.fraction)
    own = salted(key, move.salt)
    if MoveKind.PAD_TO.value <= move.kind.value <= MoveKind.ZOOM_OUT.value:
        return _canvas(move, height, width, own)
    if move.kind == MoveKind.SIZED_CROP:
        top, height = _random_span(own, 0, height, move.height, move.bottom)
        left, width = _random_span(own, 1, width, move.width, move.right)
        return top, left, height, width
    spare_rows, spare_columns = height - move.height, width - move.width
    top, left = move.top, move.left
    if top > spare_rows or left > spare_columns:
        return 0, 0, 0, 0
    if move.kind == MoveKind.CENTER_CROP:
        top, left = crops.round_even(spare_rows / 2), crops.round_even(spare_columns / 2)
    elif move.kind == MoveKind.MIDDLE_CROP:
        top, left = spare_rows // 2, spare_columns // 2
    elif move.kind == MoveKind.RANDOM_CROP:
        top, left = below(own, 0, spare_rows + 1), below(own, 1, spare_columns + 1)
    return top, left, move.height, move.width


@internal(inline=True)
def in_pixels(box: Box, grid: int) -> Box:
    return box[0] * grid, box[1] * grid, box[2] * grid, box[3] * grid


@internal()
def place(move: Move, height: int, width: int, key: int) -> Box:
    """Return the (top, left, height, width) that a move takes from its input, or zeros to refuse.

    An empty input is an earlier step's refusal, which no move may undo: a pad or a central square
    would otherwise make pixels out of none, and the kernel would read outside its image.
    """
    if move.grid > 1:
        height, width = height // move.grid, width // move.grid
    if height == 0 or width == 0:
        return 0, 0, 0, 0
    return in_pixels(_place_in_cells(move, height, width, key), move.grid)


@internal(inline=True)
def flips(move: Move, key: int) -> bool:
    return move.kind == MoveKind.FLIP and uniform(salted(key, move.salt), 0) < move.chance


@internal()
def moved_geometry(before: Geometry, moves: tuple[Move, ...], key: int) -> Geometry:
    """Compose an axis-aligned map with these moves. A roll's points are not wrapped."""
    (tall, _, down, _, wide, right), height, width = before
    for move in moves:
        top, left, height, width = place(move, height, width, key)
        down, right = down - top, right - left
        if flips(move, key) and move.horizontal:
            wide, right = -wide, width - right
        elif flips(move, key):
            tall, down = -tall, height - down
    return (tall, 0.0, down, 0.0, wide, right), height, width


@internal()
def _pull(index: Array, first: int, direction: int, size: int, border: Border) -> None:
    if border == Border.CONSTANT:
        for k in range(len(index)):
            to = first + direction * index[k]
            index[k] = to if (index[k] >= 0) & (to >= 0) & (to < size) else -1
    else:
        for k in range(len(index)):
            if index[k] >= 0:
                index[k] = fold(first + direction * index[k], size, border)


@internal(allocates=True)
def counting(count: int) -> Array:
    numbers = recast(empty_bytes(4 * count), i32)
    for k in range(count):
        numbers[k] = k
    return numbers


@internal(allocates=True)
def trace(moves: tuple[Move, ...], height: int, width: int, key: int) -> tuple[Array, Array]:
    """Return the source index of each output row and of each output column. -1 means fill.

    Both are empty if the input is, or if a move is refused.
    """
    # For each move and axis: the first pixel that it reads, its direction, and the size before it.
    reads = recast(empty_bytes(4 * 6 * len(moves)), i32, len(moves), 2, 3)
    for m in range(len(moves)):
        top, left, new_height, new_width = place(moves[m], height, width, key)
        if new_height == 0:
            return counting(0), counting(0)
        reads[m, 0, 0], reads[m, 0, 1], reads[m, 0, 2] = top, 1, height
        reads[m, 1, 0], reads[m, 1, 1], reads[m, 1, 2] = left, 1, width
        if flips(moves[m], key):
            axis = int(moves[m].horizontal)
            reads[m, axis, 0], reads[m, axis, 1] = reads[m, axis, 2] - 1, -1
        height, width = new_height, new_width
    rows, columns = counting(height), counting(width)
    for m in range(len(moves) - 1, -1, -1):
        _pull(rows, reads[m, 0, 0], reads[m, 0, 1], reads[m, 0, 2], moves[m].border)
        _pull(columns, reads[m, 1, 0], reads[m, 1, 1], reads[m, 1, 2], moves[m].border)
    return rows, columns


@internal(inline=True)
def _copy_pixels(
    image: Array, start: int, way: int, result: Array, at: int, count: int, depth: int
) -> None:
    """Copy `count` pixels from the one at byte `start` on, going right (`way` 1) or left."""
    if way > 0:
        copy_bytes(image, start, result, at, count * depth)
    elif count >= 8 and (depth == 1 or depth == 3):
        k = 0
        while depth == 3 and k + 6 <= count and count > 32:  # five pixels, and a byte of the next
            store(result, at + 3 * k, _reverse_five(load(image, start - 3 * k - 13, 16)))
            k += 5
        while k < count:
            k = min(k, count - 8)
            first, to = start - (k + 7) * depth, at + k * depth
            if depth == 1:
                store(result, to, _reverse_grey(load(image, first, 8)))
            else:
                low, high = load(image, first, 16), load(image, first + 8, 16)
                store(result, to, _reverse_rgb_head(join(low, high)))
                store(result, to + 16, _reverse_rgb_tail(low))
            k += 8
    else:
        for k in range(count):
            copy_bytes(image, start - k * depth, result, at + k * depth, depth)


@internal()
def remap(image: Array, rows: Array, columns: Array, result: Array) -> None:
    """Set result[y, x] to image[rows[y], columns[x]] where neither is -1, copying whole runs."""
    width, depth = len(columns), image.shape[2]
    pitch = image.shape[1] * depth
    x = 0
    while x < width:
        first, count = columns[x], 1
        if first >= 0:
            way = -1 if x + 1 < width and columns[x + 1] == first - 1 else 1
            while x + count < width and 0 <= columns[u64(x + count)] == first + way * count:
                count += 1
            for y in range(len(rows)):
                if rows[y] >= 0:
                    start, at = rows[y] * pitch + first * depth, (y * width + x) * depth
                    _copy_pixels(image, start, way, result, at, count, depth)
        x += count


@internal()
def paint(flat: Array, pixel: Array) -> None:
    """Fill a flat byte array with one pixel, doubling the painted part each time."""
    done = len(pixel)
    copy_bytes(pixel, 0, flat, 0, done)
    while done < len(flat):
        count = min(done, len(flat) - done)
        copy_bytes(flat, 0, flat, done, count)
        done += count


@internal(inline=True)
def _fill(flat: Array, params: WindowParams) -> None:
    if params.fill_is_zero:
        for k in range(len(flat)):
            flat[k] = 0
    elif len(params.fill):
        paint(flat, params.fill)


@internal(inline=True)
def _moved(axis: Axis, offset: int, size: int, flipped: bool) -> Axis:
    first, way, low, high = axis
    if flipped:
        return first + way * (size - 1), -way, size - high, size - low
    return first + way * offset, way, max(low - offset, 0), min(high - offset, size)


@internal()
def _extent(index: Array) -> tuple[int, int]:
    low, high = 1 << 30, 0
    for value in index:
        if value >= 0:
            low, high = min(low, value), max(high, value)
    return min(low, high), high + 1  # at least one pixel, even if all is fill


@entry()
def _footprint(height: int, width: int, params: WindowParams, key: int) -> Box:
    rows, columns = trace(params.moves, height, width, key)
    (top, bottom), (left, right) = _extent(rows), _extent(columns)
    return top, left, bottom, right


@entry()
def _geometry(height: int, width: int, params: WindowParams, key: int) -> Geometry:
    return moved_geometry(((1.0, 0.0, 0.0, 0.0, 1.0, 0.0), height, width), params.moves, key)


@op(is_random=True, footprint=_footprint, geometry=_geometry)
def block(image: Array, params: WindowParams, key: int, out: Array) -> Array:
    """Apply moves that pad only with a constant, as one rectangle. This is faster than `window`."""
    height, width, depth = image.shape
    pitch = width * depth
    rows, columns = (0, 1, 0, height), (0, 1, 0, width)
    for move in params.moves:
        top, left, height, width = place(move, height, width, key)
        if height == 0:
            return refusal()
        flipped = flips(move, key)
        rows = _moved(rows, top, height, flipped and not move.horizontal)
        columns = _moved(columns, left, width, flipped and move.horizontal)
    result = canvas(out, height, width, depth)
    source, target = recast(image, u8), recast(result, u8)
    _fill(target, params)
    first, way, low, high = columns
    if low >= high:
        return result
    for y in range(rows[2], rows[3]):
        start = (rows[0] + rows[1] * y) * pitch + (first + way * low) * depth
        at, length = (y * width + low) * depth, (high - low) * depth
        if way < 0 and length > _LONG_ROW:  # the CPU does not prefetch rows that are read backwards
            ahead = address(source) + start + _ROWS_AHEAD * rows[1] * pitch - length
            for k in range(0, length + CACHE_LINE, CACHE_LINE):
                prefetch(ahead + k)
                prefetch(address(target) + at + _ROWS_AHEAD * width * depth + k)
        _copy_pixels(source, start, way, target, at, high - low, depth)
    return result


@op(is_random=True, footprint=_footprint, geometry=_geometry)
def window(image: Array, params: WindowParams, key: int, out: Array) -> Array:
    height, width, depth = image.shape
    rows, columns = trace(params.moves, height, width, key)
    if len(rows) == 0:
        return refusal()
    result = canvas(out, len(rows), len(columns), depth)
    _fill(recast(result, u8), params)
    remap(image, rows, columns, result)
    return result


class Margins(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int


@entry()
def _padded_geometry(height: int, width: int, params: Margins, key: int) -> Geometry:
    tall, wide = params.top + height + params.bottom, params.left + width + params.right
    return (1.0, 0.0, float(params.top), 0.0, 1.0, float(params.left)), tall, wide


@op(dtypes=BYTES_ONLY, geometry=_padded_geometry)
def pad_with_minimum(image: Array, params: Margins, key: int, out: Array) -> Array:
    """Pad new rows with each column's minimum, and then new columns with each row's minimum."""
    height, width, depth = image.shape
    top, left = params.top, params.left
    tall, wide = top + height + params.bottom, left + width + params.right
    result, least = canvas(out, tall, wide, depth), empty_bytes(width * depth)
    source = recast(image, u8, height, width * depth)
    target = recast(result, u8, tall, wide * depth)
    copy_bytes(source, 0, least, 0, len(least))
    for y in range(height):
        for k in range(len(least)):
            least[k] = min(least[k], source[y, k])
    for y in range(tall):
        line = source[y - top] if top <= y < top + height else least
        for c in range(depth):
            lowest = line[c]
            for x in range(width):
                lowest = min(lowest, line[u64(x * depth + c)])
            for x in range(wide):
                target[y, u64(x * depth + c)] = lowest
        copy_bytes(line, 0, target, (y * wide + left) * depth, len(line))
    return result
