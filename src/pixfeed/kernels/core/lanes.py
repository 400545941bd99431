"""Shuffles of vector lanes that several kernels share."""

from typing import Any

from pixfeed.kernels.core.compiler import Array, internal
from pixfeed.kernels.core.simd import Vec, join, shuffler, store

# The steps of a transpose, on two vectors a and b of eight lanes. As on x86, the first four keep
# within each half of a vector:
#
#   low_singles   a0 b0 a1 b1 | a4 b4 a5 b5      high_singles   a2 b2 a3 b3 | a6 b6 a7 b7
#   low_pairs     a0 a1 b0 b1 | a4 a5 b4 b5      high_pairs     a2 a3 b2 b3 | a6 a7 b6 b7
#   low_halves    a0 a1 a2 a3 | b0 b1 b2 b3      high_halves    a4 a5 a6 a7 | b4 b5 b6 b7
low_singles = shuffler([0, 8, 1, 9, 4, 12, 5, 13])
high_singles = shuffler([2, 10, 3, 11, 6, 14, 7, 15])
low_pairs = shuffler([0, 1, 8, 9, 4, 5, 12, 13])
high_pairs = shuffler([2, 3, 10, 11, 6, 7, 14, 15])
low_halves = shuffler([0, 1, 2, 3, 8, 9, 10, 11])
high_halves = shuffler([4, 5, 6, 7, 12, 13, 14, 15])


def alternator(lanes: int) -> Any:
    """Make a function that gives a0 b0 a1 b1 ... from two vectors of this many lanes."""
    return shuffler(k // 2 + lanes * (k % 2) for k in range(2 * lanes))


def _weaver(lanes: int, lane_bytes: int) -> Any:
    """Make `store(target, at, red, green, blue)`, which writes r0 g0 b0 r1 g1 b1 ... as bytes.

    It makes three stores, since LLVM would take one long vector apart lane by lane.
    """
    first, second, third = (
        shuffler(k % 3 * lanes + k // 3 for k in range(start, start + lanes))
        for start in (0, lanes, 2 * lanes)
    )
    size = lanes * lane_bytes

    def store_woven(target: Array, at: int, red: Vec, green: Vec, blue: Vec) -> None:
        front, back = join(red, green), join(blue, blue)
        store(target, at, first(front, back))
        store(target, at + size, second(front, back))
        store(target, at + 2 * size, third(front, back))

    return internal(inline=True)(store_woven)


store_rgb_bytes = _weaver(16, 1)
store_rgb_floats = _weaver(8, 4)
