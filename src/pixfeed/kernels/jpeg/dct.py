"""The accurate integer DCT of libjpeg (Loeffler's, with 13-bit constants), on 8 lanes at once."""

from pixfeed.kernels.core.compiler import Array, i32, i64, internal, u8
from pixfeed.kernels.core.lanes import (
    high_halves,
    high_pairs,
    high_singles,
    low_halves,
    low_pairs,
    low_singles,
)
from pixfeed.kernels.core.simd import (
    Vec,
    bitcast,
    cast,
    less_bits,
    load,
    maximum,
    minimum,
    pack,
    shuffler,
    splat,
    store,
)

Rows = tuple[Vec, Vec, Vec, Vec, Vec, Vec, Vec, Vec]

# Transposes the 4 x 4 bytes in each half of a vector.
_turn_bytes = shuffler(k // 16 * 16 + k % 4 * 4 + k % 16 // 4 for k in range(32))
_quad0, _quad1, _quad2, _quad3 = (shuffler([k]) for k in range(4))


@internal(inline=True)
def transpose(r: Rows) -> Rows:
    a, b, c, d = (
        low_singles(r[0], r[1]),
        high_singles(r[0], r[1]),
        low_singles(r[2], r[3]),
        high_singles(r[2], r[3]),
    )
    e, f, g, h = (
        low_singles(r[4], r[5]),
        high_singles(r[4], r[5]),
        low_singles(r[6], r[7]),
        high_singles(r[6], r[7]),
    )
    a, b, c, d = low_pairs(a, c), high_pairs(a, c), low_pairs(b, d), high_pairs(b, d)
    e, f, g, h = low_pairs(e, g), high_pairs(e, g), low_pairs(f, h), high_pairs(f, h)
    return (
        low_halves(a, e), low_halves(b, f), low_halves(c, g), low_halves(d, h),
        high_halves(a, e), high_halves(b, f), high_halves(c, g), high_halves(d, h),
    )  # fmt: skip


@internal(inline=True)
def _odd_part(a: Vec, b: Vec, c: Vec, d: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """The rotations that the forward and the inverse transform share."""
    shared = (a + c + b + d) * 9633
    outer, inner = (a + d) * -7373, (b + c) * -20995
    first, second = (a + c) * -16069 + shared, (b + d) * -3196 + shared
    return (
        a * 2446 + outer + first,
        b * 16819 + inner + second,
        c * 25172 + inner + first,
        d * 12299 + outer + second,
    )


@internal(inline=True)
def _inverse_pass(r: Rows, bias: int, shift: int) -> Rows:
    shared = (r[2] + r[6]) * 4433
    small, large = shared - r[6] * 15137, shared + r[2] * 6270
    total, gap = ((r[0] + r[4]) << 13) + bias, ((r[0] - r[4]) << 13) + bias
    e0, e1, e2, e3 = total + large, gap + small, gap - small, total - large
    o3, o2, o1, o0 = _odd_part(r[7], r[5], r[3], r[1])
    return (
        (e0 + o0) >> shift, (e1 + o1) >> shift, (e2 + o2) >> shift, (e3 + o3) >> shift,
        (e3 - o3) >> shift, (e2 - o2) >> shift, (e1 - o1) >> shift, (e0 - o0) >> shift,
    )  # fmt: skip


@internal(inline=True)
def _dequantized(block: Array, steps: Array, table: int, row: int) -> Vec:
    return cast(load(block, 8 * row, 8) * load(steps, table + 8 * row, 8), i32)


@internal(inline=True)
def _fits_15_bits(r: Rows) -> bool:
    highest = maximum(maximum(maximum(r[0], r[1]), maximum(r[2], r[3])), maximum(r[4], r[5]))
    lowest = minimum(minimum(minimum(r[0], r[1]), minimum(r[2], r[3])), minimum(r[4], r[5]))
    highest, lowest = maximum(highest, maximum(r[6], r[7])), minimum(lowest, minimum(r[6], r[7]))
    return bool(less_bits(maximum(highest, 0 - lowest), 1 << 14) == 0xFF)


@internal()
def inverse(block: Array, steps: Array, table: int, plane: Array, at: int, pitch: int) -> bool:
    """Turn 64 int16 coefficients into 8 x 8 bytes at plane[at], and clear them.

    False if they are so large, as only in a damaged file, that libjpeg's 16 bits might overflow.
    """
    r = (
        _dequantized(block, steps, table, 0), _dequantized(block, steps, table, 1),
        _dequantized(block, steps, table, 2), _dequantized(block, steps, table, 3),
        _dequantized(block, steps, table, 4), _dequantized(block, steps, table, 5),
        _dequantized(block, steps, table, 6), _dequantized(block, steps, table, 7),
    )  # fmt: skip
    store(block, 0, splat(0, u8, 128))
    r = _inverse_pass(r, 1 << 10, 11)
    fits = _fits_15_bits(r)
    r = _inverse_pass(transpose(r), (1 << 17) + (128 << 18), 18)
    # Each vector is now a column. It is cheaper to turn them back once they are bytes.
    left = bitcast(_turn_bytes(pack(pack(r[0], r[1]), pack(r[2], r[3]))), i32)
    right = bitcast(_turn_bytes(pack(pack(r[4], r[5]), pack(r[6], r[7]))), i32)
    first, second = bitcast(low_singles(left, right), i64), bitcast(high_singles(left, right), i64)
    store(plane, at, _quad0(first))
    store(plane, at + pitch, _quad1(first))
    store(plane, at + 2 * pitch, _quad0(second))
    store(plane, at + 3 * pitch, _quad1(second))
    store(plane, at + 4 * pitch, _quad2(first))
    store(plane, at + 5 * pitch, _quad3(first))
    store(plane, at + 6 * pitch, _quad2(second))
    store(plane, at + 7 * pitch, _quad3(second))
    return fits


@internal(inline=True)
def _forward_pass(r: Rows, shift: int) -> Rows:
    bias = 1 << shift - 1
    outer, inner = r[0] + r[7] + r[3] + r[4], r[1] + r[6] + r[2] + r[5]
    first, second = r[0] + r[7] - r[3] - r[4], r[1] + r[6] - r[2] - r[5]
    shared = (first + second) * 4433 + bias
    o7, o5, o3, o1 = _odd_part(r[3] - r[4], r[2] - r[5], r[1] - r[6], r[0] - r[7])
    return (
        (((outer + inner) << 13) + bias) >> shift, (o1 + bias) >> shift,
        (shared + first * 6270) >> shift, (o3 + bias) >> shift,
        (((outer - inner) << 13) + bias) >> shift, (o5 + bias) >> shift,
        (shared - second * 15137) >> shift, (o7 + bias) >> shift,
    )  # fmt: skip


@internal(inline=True)
def _centred(plane: Array, at: int) -> Vec:
    return cast(load(plane, at, 8), i32) - 128


@internal(inline=True)
def forward(plane: Array, at: int, pitch: int) -> Rows:
    """The coefficients of the 8 x 8 bytes at plane[at], times 8."""
    r = (
        _centred(plane, at), _centred(plane, at + pitch),
        _centred(plane, at + 2 * pitch), _centred(plane, at + 3 * pitch),
        _centred(plane, at + 4 * pitch), _centred(plane, at + 5 * pitch),
        _centred(plane, at + 6 * pitch), _centred(plane, at + 7 * pitch),
    )  # fmt: skip
    return _forward_pass(transpose(_forward_pass(transpose(r), 11)), 15)
