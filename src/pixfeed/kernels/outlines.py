"""Rasterizes instance masks from polygons and run lengths, exactly as pycocotools does."""

from pixfeed.kernels.codes import FARTHEST, FINE, Outline
from pixfeed.kernels.core.compiler import Array, entry, i64, internal, u8
from pixfeed.kernels.core.memory import recast, zero_bytes


@internal()
def _mark_edge(x0: int, y0: int, x1: int, y1: int, top: int, left: int, marks: Array) -> None:
    """Toggle a mark wherever the edge crosses the middle of a column."""
    is_wide = abs(x1 - x0) >= abs(y1 - y0)
    if (x0 > x1) if is_wide else (y0 > y1):
        x0, y0, x1, y1 = x1, y1, x0, y0
    steps = x1 - x0 if is_wide else y1 - y0
    slope = (y1 - y0 if is_wide else x1 - x0) / max(steps, 1)
    last_x = last_y = 0
    for t in range(steps + 1):
        x = x0 + t if is_wide else int(x0 + slope * t + 0.5)
        y = int(y0 + slope * t + 0.5) if is_wide else y0 + t
        if t and x != last_x:
            column, past = divmod(min(x, last_x) - FINE // 2, FINE)
            row = max(-((FINE // 2 - min(y, last_y)) // FINE) - top, 0)
            if past == 0 and 0 <= column - left < marks.shape[1] and row < len(marks):
                marks[row, column - left] ^= 1
        last_x, last_y = x, y


@internal(allocates=True)
def _fill_polygon(points: Array, mask: Array) -> bool:
    low_x = low_y = FARTHEST
    high_x = high_y = -FARTHEST
    for k in range(0, len(points) - 1, 2):
        low_x, high_x = min(low_x, points[k]), max(high_x, points[k])
        low_y, high_y = min(low_y, points[k + 1]), max(high_y, points[k + 1])
    if len(points) % 2 or min(low_x, low_y) < -FARTHEST or max(high_x, high_y) > FARTHEST:
        return False
    top, left = max(low_y // FINE - 1, 0), max(low_x // FINE - 1, 0)
    height = max(min(high_y // FINE + 2, mask.shape[0]) - top, 0)
    width = max(min(high_x // FINE + 2, mask.shape[1]) - left, 0)
    marks = recast(zero_bytes(height * width), u8, height, width)
    for k in range(0, len(points), 2):
        to = (k + 2) % len(points)
        x0, y0, x1, y1 = i64(points[k]), i64(points[k + 1]), i64(points[to]), i64(points[to + 1])
        _mark_edge(x0, y0, x1, y1, top, left, marks)
    inside = zero_bytes(width)
    for y in range(height):
        line, toggles = mask[top + y][left:], marks[y]
        for x in range(width):
            inside[x] ^= toggles[x]
            line[x] |= inside[x]
    return True


@internal()
def _fill_runs(runs: Array, by_columns: bool, mask: Array) -> bool:
    height, flat = len(mask), recast(mask, u8)
    at = 0
    for k in range(len(runs)):
        if not 0 <= runs[k] <= mask.size - at:
            return False
        if k % 2 and by_columns:
            for pixel in range(at, at + runs[k]):
                mask[pixel % height, pixel // height] = 1
        elif k % 2:
            flat[at : at + runs[k]] = 1
        at += runs[k]
    return bool(at == mask.size)


@entry()
def fill(parts: Array, masks: Array) -> int:
    """Draw on `masks`, which start as zeros. Return the index of the first bad object, or -1.

    Each part in `parts` is an object's index, an Outline code, a count, and that many values.
    """
    at = 0
    while at + 3 <= len(parts):
        number, kind, count = parts[at], parts[at + 1], parts[at + 2]
        if not (0 <= number < len(masks) and 0 <= count <= len(parts) - at - 3):
            return 0
        values, is_good = parts[at + 3 : at + 3 + count], False
        if kind == Outline.POLYGON.value:
            is_good = _fill_polygon(values, masks[number])
        elif kind == Outline.COLUMN_RUNS.value or kind == Outline.ROW_RUNS.value:
            is_good = _fill_runs(values, kind == Outline.COLUMN_RUNS.value, masks[number])
        if not is_good:
            return int(number)
        at += 3 + count
    return -1
