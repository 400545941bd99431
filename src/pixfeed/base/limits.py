"""Size limits, above which input is rejected before it uses memory or disk space.

Each is well above real data: ImageNet's largest image has 61 million pixels and 15 MB, and
dSprites' pixels deflate about 150 times.
"""

import os

from pixfeed.base.errors import DataError

MAX_PIXELS = 150_000_000
MAX_SIDE = 65_535
MAX_RECORD_BYTES = 1 << 30
MAX_LINE = 1 << 24  # characters in a line of a table
MAX_COLUMNS = 200_000  # a table of 256 x 256 RGB pixels has 196,608
MAX_KEYPOINTS = 1024  # of one object; COCO-WholeBody has 133
# Compressed input may grow to MAX_EXPANSION times its size, or FREE_EXPANSION bytes if
# that is more.
MAX_EXPANSION = 500
FREE_EXPANSION = 1 << 28


def expansion_limit(compressed: int) -> int:
    chosen = os.environ.get("PIXFEED_MAX_EXPANSION", "")
    return max(FREE_EXPANSION, compressed * (int(chosen) if chosen.isdigit() else MAX_EXPANSION))


def check_expansion(name: str, compressed: int, expanded: int) -> None:
    if expanded > expansion_limit(compressed):
        raise DataError(
            f"{name} expands from {compressed:,} to {expanded:,} bytes or more, past the limit. "
            f"If that is right, set PIXFEED_MAX_EXPANSION above {MAX_EXPANSION} (times)."
        )
