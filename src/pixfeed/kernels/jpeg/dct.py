"""The accurate integer DCT of libjpeg (Loeffler's, with 13-bit constants), in vectors.

The inverse takes two blocks at once, one in each half of its vectors. Its blocks are not in natural
order, but in the one that needs the fewest shuffles: see CELLS.
"""

import numpy as np

from pixfeed.kernels.core.compiler import Array, i16, i32, i64, internal
from pixfeed.kernels.core.lanes import (
    high_halves,
    high_pairs,
    high_shorts,
    high_singles,
    low_halves,
    low_pairs,
    low_shorts,
    low_singles,
)
from pixfeed.kernels.core.simd import (
    Vec,
    bitcast,
    cast,
    join,
    less_bits,
    load,
    maximum,
    minimum,
    pack,
    pair_dot,
    shuffler,
    splat,
    store,
)

Rows = tuple[Vec, Vec, Vec, Vec, Vec, Vec, Vec, Vec]

BLOCK_BYTES = 128  # 64 coefficients of int16
LEVEL_SHIFT = 128  # JPEG centres uint8 samples on zero

# libjpeg's fixed point: constants have _CONST_BITS, and the first pass keeps _PASS1_BITS extra.
_CONST_BITS, _PASS1_BITS = 13, 2
_ONE = 1 << _CONST_BITS
_FIRST_SHIFT = _CONST_BITS - _PASS1_BITS
_FORWARD_SHIFT = _CONST_BITS + _PASS1_BITS
_INVERSE_SHIFT = _FORWARD_SHIFT + 3  # also divides by 8
_INVERSE_BIAS = (1 << _INVERSE_SHIFT - 1) + (LEVEL_SHIFT << _INVERSE_SHIFT)
# Named for their values, as in libjpeg: _FIX_0_298 is 0.298... times _ONE.
_FIX_0_298, _FIX_0_390, _FIX_0_541, _FIX_0_765 = 2446, 3196, 4433, 6270
_FIX_0_899, _FIX_1_175, _FIX_1_501, _FIX_1_847 = 7373, 9633, 12299, 15137
_FIX_1_961, _FIX_2_053, _FIX_2_562, _FIX_3_072 = 16069, 16819, 20995, 25172

_quad0, _quad1, _quad2, _quad3 = (shuffler([k]) for k in range(4))
_transposed_bytes = shuffler(k // 16 * 16 + k % 4 * 4 + k % 16 // 4 for k in range(32))

# Each pass multiplies its frequencies in pairs: 0 and 4, 2 and 6, 1 and 5, 3 and 7. So a block is
# four bands of 16 cells. A band has one such pair of rows, interleaved, with its columns in the
# same order. CELLS gives the cell of each frequency, by 8 * row + column.
PAIRED = 0, 4, 2, 6, 1, 5, 3, 7
_RANKS = np.argsort(PAIRED)
CELLS = (_RANKS[:, None] // 2 * 16 + _RANKS[:, None] % 2 + 2 * _RANKS).astype(np.uint8).ravel()
band_of = shuffler(8 * row + column for column in PAIRED for row in (0, 1))
first_row, second_row = (shuffler((2 * _RANKS + row).tolist()) for row in (0, 1))


@internal(inline=True)
def transpose(r: Rows) -> Rows:
    a = low_singles(r[0], r[1])
    b = high_singles(r[0], r[1])
    c = low_singles(r[2], r[3])
    d = high_singles(r[2], r[3])
    e = low_singles(r[4], r[5])
    f = high_singles(r[4], r[5])
    g = low_singles(r[6], r[7])
    h = high_singles(r[6], r[7])
    a, b, c, d = low_pairs(a, c), high_pairs(a, c), low_pairs(b, d), high_pairs(b, d)
    e, f, g, h = low_pairs(e, g), high_pairs(e, g), low_pairs(f, h), high_pairs(f, h)
    return (
        low_halves(a, e), low_halves(b, f), low_halves(c, g), low_halves(d, h),
        high_halves(a, e), high_halves(b, f), high_halves(c, g), high_halves(d, h),
    )  # fmt: skip


@internal(inline=True)
def _odd_part(a: Vec, b: Vec, c: Vec, d: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """Compute the rotations that the forward and inverse transforms share."""
    shared = (a + c + b + d) * _FIX_1_175
    outer, inner = (a + d) * -_FIX_0_899, (b + c) * -_FIX_2_562
    first, second = (a + c) * -_FIX_1_961 + shared, (b + d) * -_FIX_0_390 + shared
    return (
        a * _FIX_0_298 + outer + first,
        b * _FIX_2_053 + inner + second,
        c * _FIX_3_072 + inner + first,
        d * _FIX_1_501 + outer + second,
    )


def _inverse_weights() -> np.ndarray:
    """Return the int16 pairs, each packed in an int32, that `pair_dot` applies to two rows.

    The sums are exact, so multiplying Loeffler's steps out changes no result.
    """
    with_rows_0_and_4 = [(_ONE, _ONE), (_ONE, -_ONE)]
    with_rows_2_and_6 = [
        (_FIX_0_541 + _FIX_0_765, _FIX_0_541),
        (_FIX_0_541, _FIX_0_541 - _FIX_1_847),
    ]
    row_1, row_5, row_3, row_7 = np.eye(4, dtype=int)
    odd = _odd_part.py_func(row_7, row_5, row_3, row_1)[::-1]  # type: ignore[attr-defined]
    pairs = [*with_rows_0_and_4, *with_rows_2_and_6, *np.reshape(odd, (8, 2))]
    return np.array(pairs, np.int16).view(np.int32).ravel()


_WEIGHTS = _inverse_weights()


@internal(inline=True)
def _weighed(pairs: Vec, number: int) -> Vec:
    return pair_dot(pairs, bitcast(splat(_WEIGHTS[number], i32, 8), i16))


@internal(inline=True)
def _four_columns(r04: Vec, r26: Vec, r15: Vec, r37: Vec, bias: int, shift: int) -> Rows:
    total, gap = _weighed(r04, 0) + bias, _weighed(r04, 1) + bias
    large, small = _weighed(r26, 2), _weighed(r26, 3)
    e0, e1, e2, e3 = total + large, gap + small, gap - small, total - large
    o0, o1 = _weighed(r15, 4) + _weighed(r37, 5), _weighed(r15, 6) + _weighed(r37, 7)
    o2, o3 = _weighed(r15, 8) + _weighed(r37, 9), _weighed(r15, 10) + _weighed(r37, 11)
    return (
        (e0 + o0) >> shift, (e1 + o1) >> shift, (e2 + o2) >> shift, (e3 + o3) >> shift,
        (e3 - o3) >> shift, (e2 - o2) >> shift, (e1 - o1) >> shift, (e0 - o0) >> shift,
    )  # fmt: skip


@internal(inline=True)
def transpose_halves(r: Rows) -> Rows:
    """Transpose the two 8 x 8 matrices of int16 that are side by side in these rows."""
    a, b = _zipped(r[0], r[1])
    c, d = _zipped(r[2], r[3])
    e, f = _zipped(r[4], r[5])
    g, h = _zipped(r[6], r[7])
    return _four_lines(a, c, e, g) + _four_lines(b, d, f, h)


@internal(inline=True)
def _zipped(first: Vec, second: Vec) -> tuple[Vec, Vec]:
    return bitcast(low_shorts(first, second), i32), bitcast(high_shorts(first, second), i32)


@internal(inline=True)
def _four_lines(r01: Vec, r23: Vec, r45: Vec, r67: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """Assemble four columns from their values in each pair of rows."""
    a, b = low_singles(r01, r23), high_singles(r01, r23)
    c, d = low_singles(r45, r67), high_singles(r45, r67)
    first, second = bitcast(low_pairs(a, c), i16), bitcast(high_pairs(a, c), i16)
    return first, second, bitcast(low_pairs(b, d), i16), bitcast(high_pairs(b, d), i16)


@internal(inline=True)
def _dequantized(blocks: Array, pair: tuple[int, int], steps: Array, table: int, at: int) -> Vec:
    own = load(steps, table + at, 8)
    return join(load(blocks, pair[0] + at, 8), load(blocks, pair[1] + at, 8)) * join(own, own)


@internal(inline=True)
def _first_pass(blocks: Array, pair: tuple[int, int], steps: Array, table: int, at: int) -> Rows:
    """Transform four columns, which start at cell `at` of each band."""
    return _four_columns(
        _dequantized(blocks, pair, steps, table, at),
        _dequantized(blocks, pair, steps, table, at + 16),
        _dequantized(blocks, pair, steps, table, at + 32),
        _dequantized(blocks, pair, steps, table, at + 48),
        1 << _FIRST_SHIFT - 1,
        _FIRST_SHIFT,
    )


@internal(inline=True)
def _fits_15_bits(r: Rows) -> bool:
    highest = maximum(maximum(maximum(r[0], r[1]), maximum(r[2], r[3])), maximum(r[4], r[5]))
    lowest = minimum(minimum(minimum(r[0], r[1]), minimum(r[2], r[3])), minimum(r[4], r[5]))
    highest, lowest = maximum(highest, maximum(r[6], r[7])), minimum(lowest, minimum(r[6], r[7]))
    return bool(less_bits(maximum(highest, 0 - maximum(lowest, -(1 << 14))), 1 << 14) == 0xFFFF)


@internal(inline=True)
def _store_lines(plane: Array, offsets: tuple[int, int], at: int, pitch: int, two: Vec) -> None:
    lines = bitcast(two, i64)
    store(plane, offsets[0] + at, _quad0(lines))
    store(plane, offsets[0] + at + pitch, _quad1(lines))
    store(plane, offsets[1] + at, _quad2(lines))
    store(plane, offsets[1] + at + pitch, _quad3(lines))


@internal(inline=True)
def _second_pass(
    rows: tuple[Vec, Vec, Vec, Vec], plane: Array, offsets: tuple[int, int], at: int, pitch: int
) -> None:
    """Transform four rows and store their pixels."""
    c04, c26, c15, c37 = _four_lines(
        bitcast(rows[0], i32), bitcast(rows[1], i32), bitcast(rows[2], i32), bitcast(rows[3], i32)
    )
    x = _four_columns(c04, c26, c15, c37, _INVERSE_BIAS, _INVERSE_SHIFT)
    left = bitcast(_transposed_bytes(pack(pack(x[0], x[1]), pack(x[2], x[3]))), i32)
    right = bitcast(_transposed_bytes(pack(pack(x[4], x[5]), pack(x[6], x[7]))), i32)
    _store_lines(plane, offsets, at, pitch, low_singles(left, right))
    _store_lines(plane, offsets, at + 2 * pitch, pitch, high_singles(left, right))


@internal()
def inverse(
    blocks: Array, pair: tuple[int, int], steps: Array, table: int, plane: Array,
    offsets: tuple[int, int], pitch: int,
) -> bool:  # fmt: skip
    """Dequantize and transform the blocks at a `pair` of starts into 8 x 8 uint8 at `offsets`.

    The two blocks may be the same. Returns False if the coefficients are large enough to overflow
    libjpeg's 16 bits, which happens only in a damaged file.
    """
    left = _first_pass(blocks, pair, steps, table, 0)
    right = _first_pass(blocks, pair, steps, table, 8)
    r = (
        pack(left[0], right[0]), pack(left[1], right[1]), pack(left[2], right[2]),
        pack(left[3], right[3]), pack(left[4], right[4]), pack(left[5], right[5]),
        pack(left[6], right[6]), pack(left[7], right[7]),
    )  # fmt: skip
    fits = _fits_15_bits(r)
    _second_pass(r[:4], plane, offsets, 0, pitch)
    _second_pass(r[4:], plane, offsets, 4 * pitch, pitch)
    return fits


@internal(inline=True)
def _forward_pass(r: Rows, shift: int) -> Rows:
    bias = 1 << shift - 1
    outer, inner = r[0] + r[7] + r[3] + r[4], r[1] + r[6] + r[2] + r[5]
    first, second = r[0] + r[7] - r[3] - r[4], r[1] + r[6] - r[2] - r[5]
    shared = (first + second) * _FIX_0_541 + bias
    o7, o5, o3, o1 = _odd_part(r[3] - r[4], r[2] - r[5], r[1] - r[6], r[0] - r[7])
    return (
        (((outer + inner) << _CONST_BITS) + bias) >> shift, (o1 + bias) >> shift,
        (shared + first * _FIX_0_765) >> shift, (o3 + bias) >> shift,
        (((outer - inner) << _CONST_BITS) + bias) >> shift, (o5 + bias) >> shift,
        (shared - second * _FIX_1_847) >> shift, (o7 + bias) >> shift,
    )  # fmt: skip


@internal(inline=True)
def _centred(plane: Array, at: int) -> Vec:
    return cast(load(plane, at, 8), i32) - LEVEL_SHIFT


@internal(inline=True)
def forward(plane: Array, at: int, pitch: int) -> Rows:
    """Return the DCT coefficients, times 8, of the 8 x 8 uint8 block at plane[at]."""
    r = (
        _centred(plane, at), _centred(plane, at + pitch),
        _centred(plane, at + 2 * pitch), _centred(plane, at + 3 * pitch),
        _centred(plane, at + 4 * pitch), _centred(plane, at + 5 * pitch),
        _centred(plane, at + 6 * pitch), _centred(plane, at + 7 * pitch),
    )  # fmt: skip
    return _forward_pass(transpose(_forward_pass(transpose(r), _FIRST_SHIFT)), _FORWARD_SHIFT)
