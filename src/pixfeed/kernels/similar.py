"""Joins images whose perceptual hashes and thumbnails agree, by union-find."""

from pixfeed.kernels.core.compiler import Array, entry, i32, internal
from pixfeed.kernels.core.memory import count_bits

MOST_BITS = 6  # by which two hashes may differ
THUMBNAIL_UNIT = 16  # a thumbnail's value for one standard deviation of its image
_NEIGHBOURS = 1024  # the most that a row is compared with, to bound the time in a large bucket
# Two copies' thumbnails differ by at most this share of their contrast, plus some rounding.
_SHARE, _LEVELS = 0.06, 1.0


@internal(inline=True)
def _root(parents: Array, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@internal()
def _look_alike(thumbnails: Array, tones: Array, first: int, second: int) -> bool:
    """Return whether two images' thumbnails and colours match within rounding.

    A row of `tones` holds an image's rounding step, its contrast, and three channel means.
    """
    contrast = min(tones[first, 1], tones[second, 1])
    allowed = _SHARE * contrast + _LEVELS * tones[first, 0]
    for k in range(1, tones.shape[1]):
        if abs(tones[first, k] - tones[second, k]) > 2 * allowed:
            return False
    total = 0
    for k in range(thumbnails.shape[1]):
        difference = i32(thumbnails[first, k]) - i32(thumbnails[second, k])
        total += difference * difference
    return bool(total <= thumbnails.shape[1] * (THUMBNAIL_UNIT * allowed / contrast) ** 2)


@entry()
def join_within_buckets(
    rows: Array, hashes: Array, key_bits: int, thumbnails: Array, tones: Array, parents: Array
) -> None:
    """Merge the sets of similar images whose hashes agree in `key_bits`.

    `rows` and `hashes` must be sorted by those bits, so that each bucket is contiguous.
    """
    for i in range(len(rows)):
        for j in range(i + 1, min(i + 1 + _NEIGHBOURS, len(rows))):
            differing = hashes[i] ^ hashes[j]
            if differing & key_bits:
                break
            if count_bits(differing) <= MOST_BITS:
                first, second = _root(parents, rows[i]), _root(parents, rows[j])
                if first != second and _look_alike(thumbnails, tones, rows[i], rows[j]):
                    parents[max(first, second)] = min(first, second)
