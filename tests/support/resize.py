"""What the tests of resize share, with and without frameworks."""

import numpy as np
from helpers import apply

from pixfeed import transforms as T

SIZES = [
    ((37, 53), (20, 31)),
    ((20, 31), (75, 44)),
    ((300, 211), (7, 9)),
    ((1, 1), (5, 40)),
    ((9, 8), (1, 1)),
    ((30, 40), (30, 13)),
]


def drawn_boxes(height, width, count, **options):
    """Read back from an image of coordinates, through an enlargement that skips no pixel."""
    grid = np.dstack(np.mgrid[:height, :width]).astype("u1")
    crop = T.RandomResizedCrop((height, width), filter="nearest", **options)
    made = apply(np.broadcast_to(grid, (count, *grid.shape)), crop).astype(int)
    return np.c_[made[:, 0, 0], made[:, -1, -1] - made[:, 0, 0] + 1]
