"""Applies the eight EXIF orientations to a part of an image."""

from pixfeed.kernels.core.compiler import Array, internal, u8, u64
from pixfeed.kernels.core.memory import address, array_at, recast
from pixfeed.kernels.core.op import Box
from pixfeed.kernels.core.simd import load, store

_BAND = 32  # columns rotated at a time, so that the rows which they read stay in the cache


@internal(inline=True)
def swaps_sides(orientation: int) -> bool:
    return orientation > 4


@internal(inline=True)
def _reversals(orientation: int) -> tuple[bool, bool]:
    """Return whether the stored rows, and the stored columns, are read in reverse."""
    return orientation in (3, 4, 6, 7), orientation in (2, 3, 7, 8)


@internal()
def as_stored(box: Box, orientation: int, height: int, width: int) -> Box:
    """Map a box of the upright image to the stored image, which has this size."""
    top, left, bottom, right = (box[1], box[0], box[3], box[2]) if swaps_sides(orientation) else box
    rows_reversed, columns_reversed = _reversals(orientation)
    top, bottom = (height - bottom, height - top) if rows_reversed else (top, bottom)
    left, right = (width - right, width - left) if columns_reversed else (left, right)
    return top, left, bottom, right


@internal(allocates=True)
def orient(stored: Array, orientation: int, box: Box, upright: Array) -> None:
    """Fill a box of `upright`. A byte after the end of `stored` must be readable."""
    height, width, depth = stored.shape
    rows_reversed, columns_reversed = _reversals(orientation)
    first_row = height - 1 if rows_reversed else 0
    first_column = width - 1 if columns_reversed else 0
    origin = (first_row * width + first_column) * depth
    down = -width * depth if rows_reversed else width * depth
    along = -depth if columns_reversed else depth
    down, along = (along, down) if swaps_sides(orientation) else (down, along)
    source = array_at(address(stored), u8, stored.size + 1)
    target, pitch = recast(upright, u8), upright.shape[1] * depth
    for left in range(box[1], box[3], _BAND):
        count = min(_BAND, box[3] - left)
        for y in range(box[0], box[2]):
            start, at = origin + y * down + left * along, y * pitch + left * depth
            wide_ones = count - 1 if depth == 3 else 0  # their fourth byte is the next one's first
            for x in range(wide_ones):
                store(target, at + 3 * x, load(source, start + x * along, 4))
            for x in range(wide_ones, count):
                for c in range(depth):
                    target[u64(at + x * depth + c)] = source[u64(start + x * along + c)]
