"""The compact encoding of instance masks: one int32 array for all the objects of an image.

The array holds the height, the width and the number of objects, followed by parts. A part is its
object's number, an `Outline` kind, a count, and that many values. An object is the union of its
parts.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.data.spec import list_spec
from pixfeed.kernels.codes import FARTHEST, FINE, Outline

SPEC = list_spec((), np.int32)
_MOST_BYTES = 1 << 33

# An Outline, and its values as the bytes of int32, which take far less memory than an array.
Part = tuple[Outline, bytes]


def polygon(points: Any) -> Part:
    """Encode a polygon given as x, y, x, y, ... in pixels. Raises ValueError if it is invalid."""
    fine = np.array(points, np.float64) * FINE + 0.5
    if fine.ndim != 1 or len(fine) % 2 or len(fine) < 6:
        raise ValueError(f"a polygon needs three or more pairs of numbers, but has {fine.size}")
    if not np.abs(fine).max() < FARTHEST:
        raise ValueError("a polygon has a corner that is NaN, or far outside any image")
    return Outline.POLYGON, fine.astype(np.int32).tobytes()


def _unpacked(text: str) -> list[int]:
    """Decode COCO's compressed RLE: 5-bit groups, with differences from the fourth run on."""
    runs: list[int] = []
    value = shift = 0
    for group in (ord(letter) - ord("0") for letter in text):
        value |= (group & 31) << shift
        shift += 5
        if shift > 40 or not 0 <= group < 64:
            raise ValueError("its packed runs are damaged")
        if not group & 32:  # no continuation bit
            if group & 16:  # the sign bit
                value -= 1 << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def column_runs(counts: str | Sequence[int], height: int, width: int) -> Part:
    runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
    if runs.ndim != 1 or runs.min(initial=0) < 0 or runs.sum() != height * width:
        raise ValueError(f"its runs cover {runs.sum():,} pixels, not {height} x {width}")
    return Outline.COLUMN_RUNS, runs.astype(np.int32).tobytes()


def coded(height: int, width: int, objects: Sequence[Sequence[Part]]) -> np.ndarray:
    pieces = [np.array([height, width, len(objects)], np.int32).tobytes()]
    for number, parts in enumerate(objects):
        for kind, values in parts:
            pieces += np.array([number, kind, len(values) // 4], np.int32).tobytes(), values
    return np.frombuffer(b"".join(pieces), np.int32)


def row_runs(mask: np.ndarray) -> Part:
    flat = mask.ravel()
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    runs = np.diff(changes, prepend=[0, 0] if flat[0] else 0, append=flat.size)
    return Outline.ROW_RUNS, runs.astype(np.int32).tobytes()


def from_masks(masks: np.ndarray) -> np.ndarray:
    return coded(masks.shape[1], masks.shape[2], [[row_runs(mask)] for mask in masks])


def to_masks(codes: np.ndarray) -> np.ndarray:
    from pixfeed.kernels.outlines import fill

    height, width, count = codes[:3].tolist() if len(codes) >= 3 else (-1, -1, -1)
    pixels = height * width
    if min(height, width, count) < 0 or pixels > limits.MAX_PIXELS or count * pixels > _MOST_BYTES:
        raise DataError(f"{count} masks of {height} x {width} are damaged, or too large")
    masks = np.zeros((count, height, width), np.uint8)
    if (bad := fill(np.array(codes[3:], np.int32), masks)) >= 0:
        raise DataError(f"the polygon or the runs of object {bad} are bad")
    return masks
