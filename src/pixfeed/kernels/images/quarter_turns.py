"""Rotates by a random multiple of 90 degrees. Pixels are copied as bytes, so any dtype works."""

from pixfeed.kernels.core.compiler import Array, entry, internal
from pixfeed.kernels.core.memory import canvas, copy_bytes
from pixfeed.kernels.core.op import Geometry, NoParams, op
from pixfeed.kernels.core.random import below
from pixfeed.kernels.core.simd import load, store

_STRIP = 128  # output columns at a time, whose source rows then stay in the cache


@entry()
def _geometry(height: int, width: int, params: NoParams, key: int) -> Geometry:
    turns, bottom, right = below(key, 0, 4), float(height), float(width)
    if turns == 1:
        return (0.0, -1.0, right, 1.0, 0.0, 0.0), width, height
    if turns == 2:
        return (-1.0, 0.0, bottom, 0.0, -1.0, right), height, width
    if turns == 3:
        return (0.0, 1.0, 0.0, -1.0, 0.0, bottom), width, height
    return (1.0, 0.0, 0.0, 0.0, 1.0, 0.0), height, width


@internal(inline=True)
def _copy_line(image: Array, start: int, step: int, result: Array, at: int, count: int) -> None:
    """Copy `count` pixels that are `step` bytes apart."""
    depth = image.shape[2]
    if depth == 3 and max(start, start + step * (count - 1)) + 4 <= image.size:
        for x in range(count - 1):  # four bytes are one move, and the next pixel covers the last
            store(result, at + 3 * x, load(image, start + step * x, 4))
        copy_bytes(image, start + step * (count - 1), result, at + 3 * (count - 1), 3)
    elif depth == 1:
        for x in range(count):
            store(result, at + x, load(image, start + step * x, 1))
    else:
        for x in range(count):
            copy_bytes(image, start + step * x, result, at + depth * x, depth)


@op(is_random=True, geometry=_geometry)
def quarter_turn(image: Array, params: NoParams, key: int, out: Array) -> Array:
    """Rotate anticlockwise, as `np.rot90` does, by a random number of quarter turns."""
    height, width, depth = image.shape
    turns, pitch = below(key, 0, 4), width * depth
    if turns == 0:
        return image
    # The byte of the first output pixel, and the steps to the next row and the next column.
    first, down, along = pitch - depth, -depth, pitch
    if turns == 2:
        first, down, along = height * pitch - depth, -pitch, -depth
    elif turns == 3:
        first, down, along = (height - 1) * pitch, depth, -pitch
    tall, wide = (height, width) if turns == 2 else (width, height)
    result = canvas(out, tall, wide, depth)
    for x in range(0, wide, _STRIP):
        for y in range(tall):
            start, at = first + y * down + x * along, (y * wide + x) * depth
            _copy_line(image, start, along, result, at, min(_STRIP, wide - x))
    return result
