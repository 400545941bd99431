"""Shuffles of vector lanes that several kernels share."""

from typing import Any

from pixfeed.kernels.core.compiler import Array, i32, internal, u8
from pixfeed.kernels.core.memory import array_at, copy_bytes, stack_words
from pixfeed.kernels.core.simd import Vec, bitcast, join, load, shuffler, splat, store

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
# The bytes of two vectors interleaved, within each half:
#   low    a0 b0 ... a7 b7    | a16 b16 ... a23 b23
#   high   a8 b8 ... a15 b15  | a24 b24 ... a31 b31
low_bytes, high_bytes = (
    shuffler(half + first + k + other for half in (0, 16) for k in range(8) for other in (0, 32))
    for first in (0, 8)
)
# The same for int16.
low_shorts, high_shorts = (
    shuffler(half + first + k + other for half in (0, 8) for k in range(4) for other in (0, 16))
    for first in (0, 4)
)
low_half, high_half = shuffler(range(16)), shuffler(range(16, 32))
# Packs four 4-byte pixels into 12 RGB bytes, in each half of a vector.
without_fourth_bytes = shuffler(
    half + min(k // 3 * 4 + k % 3, 15) for half in (0, 16) for k in range(16)
)


def alternator(lanes: int) -> Any:
    """Make a function that interleaves two vectors of this many lanes: a0 b0 a1 b1 ..."""
    return shuffler(k // 2 + lanes * (k % 2) for k in range(2 * lanes))


def _rgb_storer(lanes: int, lane_bytes: int) -> Any:
    """Make `store(target, at, red, green, blue)`, which writes r0 g0 b0 r1 g1 b1 ... as bytes.

    It makes three stores, since LLVM would take one long vector apart lane by lane.
    """
    first, second, third = (
        shuffler(k % 3 * lanes + k // 3 for k in range(start, start + lanes))
        for start in (0, lanes, 2 * lanes)
    )
    size = lanes * lane_bytes

    def store_interleaved(target: Array, at: int, red: Vec, green: Vec, blue: Vec) -> None:
        front, back = join(red, green), join(blue, blue)
        store(target, at, first(front, back))
        store(target, at + size, second(front, back))
        store(target, at + 2 * size, third(front, back))

    return internal(inline=True)(store_interleaved)


store_rgb_bytes = _rgb_storer(16, 1)
store_rgb_floats = _rgb_storer(8, 4)

# From four RGB pixels in each half of a vector, and a vector of zeros: one channel as int32.
_reds, _greens, _blues = (
    shuffler(32 if k % 4 else k // 16 * 16 + k % 16 // 4 * 3 + channel for k in range(32))
    for channel in range(3)
)
PIXELS = 16  # per `load_pixels` call: two registers, so that their instructions can overlap
_REACH = 3 * PIXELS + 4  # the bytes that it touches
_first_eight, _second_eight = shuffler(range(8)), shuffler(range(8, 16))


@internal(inline=True)
def load_pixels(flat: Array, at: int) -> tuple[Vec, Vec, Vec]:
    """Load RGB pixels from byte `at` as three int32 vectors. Pixels past the end are zeros."""
    if at + _REACH > len(flat):
        last = array_at(stack_words(8), u8, 64)
        copy_bytes(flat, at, last, 0, len(flat) - at)
        flat, at = last, 0
    a, zero = join(load(flat, at, 16), load(flat, at + 12, 16)), splat(0, u8, 32)
    b = join(load(flat, at + 24, 16), load(flat, at + 36, 16))
    return (
        bitcast(join(_reds(a, zero), _reds(b, zero)), i32),
        bitcast(join(_greens(a, zero), _greens(b, zero)), i32),
        bitcast(join(_blues(a, zero), _blues(b, zero)), i32),
    )


@internal(inline=True)
def _store_words(flat: Array, at: int, words: Vec) -> None:
    a = without_fourth_bytes(bitcast(_first_eight(words), u8))
    b = without_fourth_bytes(bitcast(_second_eight(words), u8))
    store(flat, at, low_half(a))
    store(flat, at + 12, high_half(a))
    store(flat, at + 24, low_half(b))
    store(flat, at + 36, high_half(b))


@internal(inline=True)
def store_pixels(flat: Array, at: int, red: Vec, green: Vec, blue: Vec) -> None:
    """Write as many RGB pixels as fit, from int32 in 0..255. Four more bytes are overwritten."""
    words = red | green << 8 | blue << 16
    if at + _REACH <= len(flat):
        _store_words(flat, at, words)
    else:
        last = array_at(stack_words(8), u8, 64)
        _store_words(last, 0, words)
        copy_bytes(last, 0, flat, at, min(len(flat) - at, 3 * PIXELS))
