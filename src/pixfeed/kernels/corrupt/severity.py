"""Samples a severity for each image and runs a corruption with the matching table row."""

from typing import NamedTuple

from pixfeed.kernels.codes import Range
from pixfeed.kernels.core.compiler import Array, f64, u8
from pixfeed.kernels.core.memory import address, copy_bytes, empty_bytes, recast
from pixfeed.kernels.core.op import BYTES_ONLY, GREY_OR_RGB, call_op, op
from pixfeed.kernels.core.random import part, within
from pixfeed.kernels.core.records import CELL, Cells, Code

_LEVELS = 6  # severities 0 to 5


class Severity(NamedTuple):
    corruption: Code
    severity: Range
    small_side: int  # images with a longer short side take the second table
    rows: Cells  # the corruption's records: a table for small images, then one for large ones
    floats: int  # how many leading fields of a record are floats, which fractions interpolate


@op(dtypes=BYTES_ONLY, channels=GREY_OR_RGB, is_random=True)
def corrupt(image: Array, params: Severity, key: int, out: Array) -> Array:
    severity = within(part(key, 0), 0, params.severity)
    if severity == 0:
        return image
    level, cells = min(int(severity), _LEVELS - 2), len(params.rows) // (2 * _LEVELS)
    is_large = min(image.shape[0], image.shape[1]) > params.small_side
    lower = cells * (level + _LEVELS if is_large else level)
    row, share = recast(empty_bytes(CELL * cells), f64), severity - level
    copy_bytes(recast(params.rows, u8), CELL * lower, recast(row, u8), 0, CELL * cells)
    for k in range(params.floats):
        low, high = params.rows[lower + k], params.rows[lower + cells + k]
        row[k] = high if share == 1 else low + (high - low) * share
    result: Array = call_op(params.corruption, image, address(row), key, out)
    row[0] = 0  # keeps it alive until here
    return result
