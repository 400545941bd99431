"""Draws a severity for each image and runs a corruption with the table row that goes with it."""

from pixfeed.kernels.core.compiler import Array, f64, kernel
from pixfeed.kernels.core.machine import call_op
from pixfeed.kernels.core.memory import empty_bytes, recast
from pixfeed.kernels.core.random import between, part

# The cells of the params. From TABLES on: rows for severities 0 to 5, for small images and then
# for large ones. Images whose short side is over SMALL_SIDE are large.
OP, LOW, HIGH, SMALL_SIDE, COLUMNS, TABLES = range(6)


@kernel
def corrupt(image: Array, params: Array, key: int, out: Array) -> Array:
    severity, columns = between(part(key, 0), 0, params[LOW], params[HIGH]), int(params[COLUMNS])
    if severity == 0:
        return image
    level = min(int(severity), 4)
    at = TABLES + columns * (level + 6 * (min(image.shape[0], image.shape[1]) > params[SMALL_SIDE]))
    row, share = recast(empty_bytes(8 * columns), f64), severity - level
    for k in range(columns):
        low, high = params[at + k], params[at + columns + k]
        row[k] = high if share == 1 else low + (high - low) * share
    result: Array = call_op(params[OP], image, row, key, out)
    return result
