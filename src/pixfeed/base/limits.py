"""Sizes past which input is refused before memory or disk is spent on it.

Each is well above real data: ImageNet's largest picture has 61 million pixels and 15 MB, and
dSprites' pixels deflate about 150 times.
"""

MAX_PIXELS = 150_000_000
MAX_SIDE = 65_535
MAX_RECORD_BYTES = 1 << 30
# Compressed input may grow to MAX_EXPANSION times its size, or FREE_EXPANSION bytes if that is more.
MAX_EXPANSION = 500
FREE_EXPANSION = 1 << 28


def expansion_limit(compressed: int) -> int:
    return max(FREE_EXPANSION, compressed * MAX_EXPANSION)
