"""Puts one image in its corner of a mosaic, and resamples only the part that will be seen."""

import math
from typing import NamedTuple

from pixfeed.kernels.codes import Filter
from pixfeed.kernels.core.compiler import Array, entry, internal, u8
from pixfeed.kernels.core.memory import canvas, copy_bytes, recast
from pixfeed.kernels.core.op import BYTES_ONLY, Box, Geometry, op
from pixfeed.kernels.core.random import below, salted, uniform
from pixfeed.kernels.core.records import Bytes
from pixfeed.kernels.images import warp
from pixfeed.kernels.images.resample import resized_part
from pixfeed.kernels.images.weights import reach_of
from pixfeed.kernels.images.window import counting, paint

# Along one axis: the first output pixel and their count, and the start and length of their source.
Span = tuple[int, int, float, float]


class Corner(NamedTuple):
    number: int  # from the top left, row by row
    size: int  # the image's long side, and half the canvas's
    chance: float  # of a mosaic. Otherwise the first image is centred alone
    fill: Bytes
    views: tuple[warp.WarpParams, ...]  # at most one, which only scales and shifts the canvas
    view_salt: int  # how far that warp's salt is from this op's


@entry()
def _on_canvas(height: int, width: int, params: Corner, key: int) -> Geometry:
    size, longest = params.size, max(height, width)
    tall, wide = -(-height * size // longest), -(-width * size // longest)
    top, left = size - tall // 2, size - wide // 2
    if uniform(key, 0) < params.chance:
        top = size // 2 + below(key, 1, size) - (tall if params.number < 2 else 0)
        left = size // 2 + below(key, 2, size) - (0 if params.number % 2 else wide)
    return (tall / height, 0.0, float(top), 0.0, wide / width, float(left)), 2 * size, 2 * size


@internal()
def _span(length: int, placed: tuple[float, float], view: tuple[float, float], ends: Box) -> Span:
    """Return the span of output pixels whose centres are inside both the image and the canvas.

    Each map is a scale and a shift. `ends` starts with the canvas's length and the output's.
    """
    low, high = max(placed[1], 0.0), min(placed[1] + placed[0] * length, ends[0])
    first = min(max(math.ceil(low * view[0] + view[1] - 0.5), 0), ends[1])
    count = max(min(math.ceil(high * view[0] + view[1] - 0.5), ends[1]) - first, 0)
    start = ((first - view[1]) / view[0] - placed[1]) / placed[0]
    return first, count, start, count / (view[0] * placed[0])


@internal()
def _spans(height: int, width: int, params: Corner, key: int) -> tuple[Span, Span, int, int]:
    """Return the row span, the column span, and the output's height and width."""
    placed, side, _ = _on_canvas(height, width, params, key)
    view, tall, wide = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0), side, side
    if len(params.views):
        view, tall, wide = warp.geometry(side, side, params.views[0], salted(key, params.view_salt))
    rows = _span(height, (placed[0], placed[2]), (view[0], view[2]), (side, tall, 0, 0))
    columns = _span(width, (placed[4], placed[5]), (view[4], view[5]), (side, wide, 0, 0))
    return rows, columns, tall, wide


@internal(inline=True)
def _read_by(span: Span, length: int) -> tuple[int, int]:
    margin = reach_of(span[3], span[1], Filter.BILINEAR) + 1
    return max(int(span[2] - margin), 0), min(int(span[2] + span[3] + margin) + 1, length)


@entry()
def _footprint(height: int, width: int, params: Corner, key: int) -> Box:
    rows, columns, _, _ = _spans(height, width, params, key)
    if rows[1] == 0 or columns[1] == 0:
        return 0, 0, 1, 1
    (top, bottom), (left, right) = _read_by(rows, height), _read_by(columns, width)
    return top, left, bottom, right


@op(dtypes=BYTES_ONLY, is_random=True, footprint=_footprint, geometry=_on_canvas)
def place(image: Array, params: Corner, key: int, out: Array) -> Array:
    """Paste one image of a mosaic. All four share one `out`, which the first fills with `fill`."""
    height, width, depth = image.shape
    rows, columns, tall, wide = _spans(height, width, params, key)
    result = canvas(out, tall, wide, depth)
    if params.number == 0:
        paint(recast(result, u8), params.fill)
    if rows[1] and columns[1]:
        lines = (height, rows[2], rows[3]), (width, columns[2], columns[3])
        wanted = counting(rows[1]), counting(columns[1])
        size, kind = (rows[1], columns[1]), Filter.BILINEAR
        part = resized_part(image, (0, 0), lines, size, wanted[0], wanted[1], kind, out[:0])
        length = columns[1] * depth
        for y in range(rows[1]):
            copy_bytes(
                part, y * length, result, ((rows[0] + y) * wide + columns[0]) * depth, length
            )
    return result
