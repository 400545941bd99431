"""Reads a rectangle of MCUs from a coefficient file, which needs no Huffman decoding.

Each component's blocks are stored in groups of eight. A group holds each frequency's eight values
in the fewest bits that hold them all, so a byte shuffle and two multiplications unpack them.
docs/reference/store.md specifies the format.
"""

import numpy as np

from pixfeed.kernels.core.compiler import Array, by_address, i16, i32, i64, internal, u8, u32, u64
from pixfeed.kernels.core.kernel import Kernel
from pixfeed.kernels.core.memory import (
    CACHE_LINE,
    address,
    copy_bytes,
    count_bits,
    empty_bytes,
    lowest_bit,
    prefetch,
    recast,
    zero_bytes,
)
from pixfeed.kernels.core.op import Box
from pixfeed.kernels.core.simd import bitcast, cast, join, lane, load, pick_bytes, splat, store
from pixfeed.kernels.jpeg import dct, header
from pixfeed.kernels.jpeg.planes import READ, put_row

GROUP = 8  # blocks
# A pair is a frequency of an even column and the next one. It fills the two halves of a vector.
PAIRS = 32
MASK_BYTES = PAIRS // 8
# The most that unpacking a group can read, whatever its bytes are.
LONGEST_GROUP = MASK_BYTES + PAIRS + PAIRS * 2 * 15 + 16


def _unpacking_tables() -> np.ndarray:
    """Return the three vectors that `_unpack_group` applies, for each byte of two bit widths.

    They are the two bytes that hold each value, a factor that moves the value to the top of its 16
    bits, and a factor whose product's upper half moves it back down with its sign.
    """
    widths = np.arange(256)[:, None] >> np.repeat([0, 4], GROUP) & 15
    first_bits = widths * np.tile(np.arange(GROUP), 2)
    first_bytes = np.minimum(first_bits // 8, 14)
    offsets = first_bytes + (first_bytes + 1) * 256
    upwards = 1 << np.maximum(16 - widths - first_bits % 8, 0)
    return np.hstack([offsets, upwards, 1 << widths]).astype(np.uint16).view(np.int16).ravel()


_TABLES = _unpacking_tables()
# Where each pair's vector goes, so that transposing eight of them gives a band of each block.
_PAIR_OFFSETS = (dct.CELLS[::2] // 16 * 8 + dct.CELLS[::2] % 8).astype(np.int64) * 16


@internal(inline=True)
def blocks_in_unit(info: Array, component: int) -> tuple[int, int]:
    """Return the index of a component's first block in an MCU, and its number of blocks there."""
    lumas = info[header.TALL] * info[header.WIDE]
    return (lumas + component - 1, 1) if component else (0, lumas)


@internal(inline=True)
def groups_of(info: Array, component: int) -> int:
    down, across = header.grid(info)
    return int((down * across * blocks_in_unit(info, component)[1] - 1) // GROUP + 1)


@internal()
def _unpack_group(file: Array, start: int, pairs: Array, blocks: Array, offsets: Array) -> int:
    """Write the group's block k to blocks[offsets[k]]. Return the number of bytes read.

    `pairs` is scratch, which is all zeros before and after.
    """
    present = i64(lane(bitcast(load(file, start, MASK_BYTES), u32), 0))
    widths_at = start + MASK_BYTES
    at, left = widths_at + count_bits(present), present
    while left:
        widths = i64(file[u64(widths_at)])
        upper, table = at + (widths & 15), 48 * widths
        packed = join(load(file, at, 16), load(file, upper, 16))
        values = bitcast(pick_bytes(packed, bitcast(load(_TABLES, table, 16), u8)), i16)
        values = cast(values * load(_TABLES, table + 16, 16), i32)
        values = cast(values * cast(load(_TABLES, table + 32, 16), i32) >> 16, i16)
        store(pairs, _PAIR_OFFSETS[u64(lowest_bit(left))], values)
        widths_at, at, left = widths_at + 1, upper + (widths >> 4), left & left - 1
    for band in range(4):
        k = 128 * band
        rows = dct.transpose_halves((
            load(pairs, k, 16), load(pairs, k + 16, 16), load(pairs, k + 32, 16),
            load(pairs, k + 48, 16), load(pairs, k + 64, 16), load(pairs, k + 80, 16),
            load(pairs, k + 96, 16), load(pairs, k + 112, 16),
        ))  # fmt: skip
        store(pairs, k, splat(0, i16, 128))
        store(blocks, offsets[0] + 16 * band, rows[0])
        store(blocks, offsets[1] + 16 * band, rows[1])
        store(blocks, offsets[2] + 16 * band, rows[2])
        store(blocks, offsets[3] + 16 * band, rows[3])
        store(blocks, offsets[4] + 16 * band, rows[4])
        store(blocks, offsets[5] + 16 * band, rows[5])
        store(blocks, offsets[6] + 16 * band, rows[6])
        store(blocks, offsets[7] + 16 * band, rows[7])
    return int(at - start)


@internal(allocates=True)
def _group_starts(file: Array, info: Array) -> Array:
    """Return each group's offset and the last one's end, or nothing if the lengths are wrong."""
    count = 0
    for c in range(info[header.COMPONENTS]):
        count += groups_of(info, c)
    at = info[header.SCAN] + 2 * count
    starts = recast(empty_bytes(8 * (count + 1) if at <= len(file) else 0), i64)
    for k in range(len(starts) - 1):
        starts[k] = at
        at += header.word(file, u64(info[header.SCAN] + 2 * k))
    if at != len(file) or len(starts) == 0:
        return starts[:0]
    starts[count] = at
    return starts


@internal()
def _unpack_row(
    file: Array, info: Array, starts: Array, first: int, stop: int, ahead: int, last_bytes: Array,
    pairs: Array, offsets: Array, blocks: Array,
) -> bool:  # fmt: skip
    """Unpack the MCUs from `first` to `stop`. The next row starts `ahead` MCUs further on.

    Whole groups are written, so `blocks` has room for GROUP more MCUs on each side.
    """
    in_unit = info[header.TALL] * info[header.WIDE] + info[header.COMPONENTS] - 1
    before = 0  # the groups of the earlier components
    for c in range(info[header.COMPONENTS]):
        own, count = blocks_in_unit(info, c)
        shift = lowest_bit(count)
        for group in range(first * count // GROUP, (stop * count - 1) // GROUP + 1):
            for k in range(GROUP):
                block = group * GROUP + k
                unit = (block >> shift) - first + GROUP
                offsets[k] = 64 * (unit * in_unit + own + (block & count - 1))
            below = u64(min(before + group + ahead * count // GROUP, len(starts) - 2))
            for line in range(4):
                prefetch(address(file) + starts[below] + line * CACHE_LINE)
            start = starts[u64(before + group)]
            length, source = starts[u64(before + group + 1)] - start, file
            if start + LONGEST_GROUP > len(file):  # whole vectors would reach past the file
                copy_bytes(file, start, last_bytes, 0, length)
                start, source = 0, last_bytes
            if _unpack_group(source, start, pairs, blocks, offsets) != length:
                return False
        before += groups_of(info, c)
    return True


@by_address
def read(file: Array, info: Array, steps: Array, layout: Array, units: Box, planes: Array) -> bool:
    starts = _group_starts(file, info)
    across, count = header.grid(info)[1], units[3] - units[1]
    last_bytes, pairs = zero_bytes(LONGEST_GROUP), recast(zero_bytes(32 * PAIRS), i16)
    offsets = recast(empty_bytes(8 * GROUP), i64)
    blocks = recast(empty_bytes(dct.BLOCK_BYTES * len(layout) * (count + 2 * GROUP)), i16)
    is_valid = len(starts) > 0
    for row in range(units[0], units[2]):
        first = row * across + units[1]
        is_valid = is_valid and _unpack_row(
            file, info, starts, first, first + count, across, last_bytes, pairs, offsets, blocks
        )
        wanted = blocks[64 * len(layout) * GROUP :]
        is_valid = is_valid and put_row(wanted, count, steps, layout, row - units[0], planes)
    return is_valid


READER = Kernel(read, READ)
