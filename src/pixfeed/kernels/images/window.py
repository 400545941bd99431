"""Any run of pads, crops, flips and rolls as one copy.

Most runs move one rectangle, which `block` finds by arithmetic. Where borders repeat or wrap,
`window` traces the steps back to the source of each output row and column. Pixels are moved as
bytes, so every dtype works.
"""

from pixfeed.base import opcodes as codes
from pixfeed.kernels.core.compiler import Array, f64, helper, i32, inline, kernel, loop, u8, u64
from pixfeed.kernels.core.memory import (
    address,
    array_at,
    canvas,
    copy_bytes,
    empty_bytes,
    recast,
    refusal,
)
from pixfeed.kernels.core.random import below, salted, uniform
from pixfeed.kernels.core.simd import join, load, shuffler, store
from pixfeed.kernels.images import crops

# Output pixel k of an axis is source pixel first + way * k if low <= k < high, and else fill.
Axis = tuple[int, int, int, int]

_reverse_grey = shuffler(range(7, -1, -1))
_reverse_rgb_head = shuffler(
    i + 8 * (i >= 16) for i in [21 - k // 3 * 3 + k % 3 for k in range(16)]
)
_reverse_rgb_tail = shuffler(21 - k // 3 * 3 + k % 3 for k in range(16, 24))


@inline
def fold(index: int, size: int, border: int) -> int:
    """The position inside range(size) that stands for `index`, or -1 for the fill value."""
    if 0 <= index < size:
        return index
    if border == codes.CONSTANT:
        return -1
    if border == codes.EDGE or size == 1:
        return 0 if index < 0 else size - 1
    if border == codes.WRAP:
        return index % size
    repeated = int(border == codes.SYMMETRIC)
    period = 2 * (size - 1 + repeated)
    index %= period
    return index if index < size else period - repeated - index


@loop
def place(steps: Array, at: int, height: int, width: int, key: int) -> crops.Box:
    """Draw the rectangle of its input that the step at steps[at] gives; empty if none fits."""
    kind, key = steps[at], salted(key, int(steps[at + 1]))
    a, b, c, d = steps[at + 2], steps[at + 3], steps[at + 4], steps[at + 5]
    if kind == codes.PAD:
        return -int(a), -int(b), height + int(a + c), width + int(b + d)
    if kind == codes.FLIP:
        return 0, 0, height, width
    if kind == codes.ROLL:
        return -int(a), -int(b), height, width
    if kind == codes.SQUARE:
        return crops.central_square(height, width, a)
    h, w, top, left = int(a), int(b), int(c), int(d)
    if top + h > height or left + w > width:
        return 0, 0, 0, 0
    if kind == codes.CENTER:
        return crops.round_even((height - h) / 2), crops.round_even((width - w) / 2), h, w
    if kind == codes.RANDOM:
        return below(key, 0, height - h + 1), below(key, 1, width - w + 1), h, w
    return top, left, h, w


@inline
def flips(steps: Array, at: int, key: int) -> bool:
    if steps[at] != codes.FLIP:
        return False
    return bool(uniform(salted(key, int(steps[at + 1])), 0) < steps[at + 2])


@loop
def _pull(index: Array, first: int, direction: int, size: int, border: int) -> None:
    if border == codes.CONSTANT:
        for k in range(len(index)):
            to = first + direction * index[k]
            index[k] = to if (index[k] >= 0) & (to >= 0) & (to < size) else -1
    else:
        for k in range(len(index)):
            if index[k] >= 0:
                index[k] = fold(first + direction * index[k], size, border)


@helper
def trace(steps: Array, height: int, width: int, key: int) -> tuple[Array, Array]:
    """The source row of each output row and the source column of each column; -1 is fill.

    Both are empty if a crop does not fit.
    """
    count = len(steps) // codes.STEP_SIZE
    moves = recast(empty_bytes(24 * count), i32, count, 2, 3)  # first, direction, size before
    for s in range(count):
        at = s * codes.STEP_SIZE
        top, left, h, w = place(steps, at, height, width, key)
        moves[s, 0, 0], moves[s, 0, 1], moves[s, 0, 2] = top, 1, height
        moves[s, 1, 0], moves[s, 1, 1], moves[s, 1, 2] = left, 1, width
        if flips(steps, at, key):
            axis = int(steps[at + 3])
            moves[s, axis, 0], moves[s, axis, 1] = moves[s, axis, 2] - 1, -1
        height, width = h, w
        if height == 0:
            count = 0
            break
    rows, columns = recast(empty_bytes(4 * height), i32), recast(empty_bytes(4 * width), i32)
    for k in range(height):
        rows[k] = k
    for k in range(width):
        columns[k] = k
    for s in range(count - 1, -1, -1):
        border = int(steps[s * codes.STEP_SIZE + 6])
        _pull(rows, moves[s, 0, 0], moves[s, 0, 1], moves[s, 0, 2], border)
        _pull(columns, moves[s, 1, 0], moves[s, 1, 1], moves[s, 1, 2], border)
    return rows, columns


@inline
def _copy_pixels(
    image: Array, start: int, way: int, result: Array, at: int, count: int, depth: int
) -> None:
    """Copy `count` pixels from the one at byte `start` on, going right (`way` 1) or left."""
    if way > 0:
        copy_bytes(image, start, result, at, count * depth)
    elif count >= 8 and (depth == 1 or depth == 3):
        k = 0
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


@loop
def remap(image: Array, rows: Array, columns: Array, result: Array) -> None:
    """result[y, x] = image[rows[y], columns[x]] where neither is -1, by runs of columns."""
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


@loop
def paint(flat: Array, pixel: Array) -> None:
    """Fill a flat byte array with one pixel, doubling the painted part each time."""
    done = len(pixel)
    copy_bytes(pixel, 0, flat, 0, done)
    while done < len(flat):
        count = min(done, len(flat) - done)
        copy_bytes(flat, 0, flat, done, count)
        done += count


@helper
def steps_in(params: Array, start: int, stop: int) -> Array:
    return array_at(address(params) + 8 * start, f64, stop - start)


@inline
def _fill(flat: Array, fill: float, depth: int) -> None:
    if fill < 0:
        for k in range(len(flat)):
            flat[k] = 0
    elif fill > 0:
        paint(flat, array_at(fill, u8, depth))


@inline
def _moved(axis: Axis, offset: int, size: int, flipped: bool) -> Axis:
    first, way, low, high = axis
    if flipped:
        return first + way * (size - 1), -way, size - high, size - low
    return first + way * offset, way, max(low - offset, 0), min(high - offset, size)


@kernel
def block(image: Array, params: Array, key: int, out: Array) -> Array:
    """`window` for steps whose only border is the fill."""
    height, width, depth = image.shape
    pitch = width * depth
    rows, columns = (0, 1, 0, height), (0, 1, 0, width)
    for at in range(1, len(params), codes.STEP_SIZE):
        top, left, height, width = place(params, at, height, width, key)
        if height == 0:
            return refusal()
        flipped, horizontal = flips(params, at, key), params[at + 3] == 1
        rows = _moved(rows, top, height, flipped and not horizontal)
        columns = _moved(columns, left, width, flipped and horizontal)
    result = canvas(out, height, width, depth)
    source, target = recast(image, u8), recast(result, u8)
    _fill(target, params[0], depth)
    first, way, low, high = columns
    for y in range(rows[2], rows[3] if low < high else 0):
        start = (rows[0] + rows[1] * y) * pitch + (first + way * low) * depth
        _copy_pixels(source, start, way, target, (y * width + low) * depth, high - low, depth)
    return result


@kernel
def window(image: Array, params: Array, key: int, out: Array) -> Array:
    """params: the address of the fill pixel (-1 for zeros, 0 if none is needed), the steps."""
    height, width, depth = image.shape
    rows, columns = trace(steps_in(params, 1, len(params)), height, width, key)
    if len(rows) == 0:
        return refusal()
    result = canvas(out, len(rows), len(columns), depth)
    _fill(recast(result, u8), params[0], depth)
    remap(image, rows, columns, result)
    return result


@loop
def _extent(index: Array) -> tuple[int, int]:
    low, high = 1 << 30, 0
    for value in index:
        if value >= 0:
            low, high = min(low, value), max(high, value)
    return min(low, high), high + 1  # at least one pixel, even if all is fill


@kernel
def window_footprint(height: int, width: int, params: Array, key: int) -> crops.Box:
    rows, columns = trace(steps_in(params, 1, len(params)), height, width, key)
    (top, bottom), (left, right) = _extent(rows), _extent(columns)
    return top, left, bottom, right


@kernel
def pad_with_minimum(image: Array, params: Array, key: int, out: Array) -> Array:
    """New rows take each column's least byte, then new columns each row's. params: the margins."""
    height, width, depth = image.shape
    top, left = int(params[0]), int(params[1])
    tall, wide = top + height + int(params[2]), left + width + int(params[3])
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
