"""Lays out the luma and chroma planes of a range of MCUs, and fills them from coefficients."""

import math

import numpy as np
from numba import types

from pixfeed.kernels.core.compiler import Array, f32, i16, i64, internal, u8
from pixfeed.kernels.core.memory import address, array_at, copy_bytes, empty_bytes, recast
from pixfeed.kernels.core.op import BOX, BYTES, Box
from pixfeed.kernels.core.simd import Vec, cast, lane, load, maximum, minimum, splat, store
from pixfeed.kernels.jpeg import dct, header

# A row of `layout`, for each block of an MCU: its component; its offset in the planes for the first
# MCU; the bytes to the next line, MCU row and MCU; and its size in pixels.
COMPONENT, _START, _PITCH, _DOWN, _ACROSS, _TALL, _WIDE, _COLUMNS = range(8)
_UNTRANSFORMED = 16  # a size that says to keep a block's coefficients
_SPILL = 8  # a reduced block's line is stored as a whole vector

# The signature of a reader that is called by address: (file, info, steps, layout, units, planes).
# Such a reader is compiled only when a dataset has files of its form.
READ = types.boolean(BYTES, types.int64[::1], types.int16[::1], types.int64[:, ::1], BOX, BYTES)


def _basis(size: int) -> np.ndarray:
    """Return the inverse DCT as a [pixel, frequency] matrix, with 8 pixels averaged to `size`."""
    waves = np.cos((2 * np.arange(8)[:, None] + 1) * np.arange(8) * math.pi / 16) / 2
    waves[:, 0] /= math.sqrt(2)
    averaged = np.zeros((8, 8), np.float32)
    averaged[:size] = waves.reshape(size, -1, 8).mean(axis=1).round(9)
    return averaged


# Indexed by block size, which is 1, 2, 4 or 8.
_DOWNWARDS = np.array([_basis(size if size in (1, 2, 4) else 8) for size in range(9)])
_SIDEWAYS = np.ascontiguousarray(_DOWNWARDS.transpose(0, 2, 1))


@internal()
def held_area(info: Array, units: Box, factor: int) -> Box:
    """Return the (top, left, height, pitch) of the luma plane for these MCUs."""
    tall, wide = 8 * info[header.TALL] // factor, 8 * info[header.WIDE] // factor
    spill = _SPILL if factor > 1 else 0
    height, width = (units[2] - units[0]) * tall, (units[3] - units[1]) * wide
    return units[0] * tall, units[1] * wide, height, width + spill


@internal(allocates=True)
def block_layout(info: Array, held: Box, factor: int) -> Array:
    """Return a `layout` row for each block of an MCU.

    At reduced scales chroma is decoded as large as luma, so that it needs no upsampling.
    """
    tall, wide, side = info[header.TALL], info[header.WIDE], 8 // factor
    lumas, area = tall * wide, held[2] * held[3]
    count = lumas + info[header.COMPONENTS] - 1
    layout = recast(empty_bytes(8 * count * _COLUMNS), i64, count, _COLUMNS)
    for b in range(count):
        c = max(b - lumas + 1, 0)
        if c == 0:
            pitch, down, across, size = held[3], side * tall, side * wide, (side, side)
            start = side * (b // wide * pitch + b % wide)
        elif factor == 1:
            pitch, down, across, size = held[3] // wide, 8, 8, (8, 8)
            start = area + (c - 1) * area // lumas
        else:
            pitch, down, across, start = held[3], side * tall, side * wide, c * area
            size = down, across
        layout[b, COMPONENT], layout[b, _START], layout[b, _PITCH] = c, start, pitch
        layout[b, _DOWN], layout[b, _ACROSS] = down * pitch, across
        layout[b, _TALL], layout[b, _WIDE] = size
    return layout


@internal(allocates=True)
def coefficient_layout(info: Array) -> Array:
    """Return a layout that copies each MCU's coefficients to the planes untransformed."""
    layout = block_layout(info, (0, 0, 0, 0), 1)
    for b in range(len(layout)):
        layout[b, _TALL] = _UNTRANSFORMED
    return layout


@internal(inline=True)
def needs_ac(layout: Array, b: int) -> bool:
    return bool(layout[b, _TALL] * layout[b, _WIDE] > 1)


@internal(inline=True)
def _two_rows(block: Array, steps: Array, table: int, band: int) -> tuple[Vec, Vec]:
    values = load(block, 16 * band, 16) * load(steps, table + 16 * band, 16)
    return cast(dct.first_row(values), f32), cast(dct.second_row(values), f32)


@internal()
def _reduced_block(
    block: Array, steps: Array, table: int, tall: int, wide: int, plane: Array, at: int, pitch: int
) -> None:
    r0, r4 = _two_rows(block, steps, table, 0)
    r2, r6 = _two_rows(block, steps, table, 1)
    r1, r5 = _two_rows(block, steps, table, 2)
    r3, r7 = _two_rows(block, steps, table, 3)
    for y in range(tall):
        w = _DOWNWARDS[tall, y]
        line = (r0 * w[0] + r1 * w[1]) + (r2 * w[2] + r3 * w[3])
        line += (r4 * w[4] + r5 * w[5]) + (r6 * w[6] + r7 * w[7])
        pixels = splat(dct.LEVEL_SHIFT + 0.5, f32, 8)
        for u in range(8):
            pixels += load(_SIDEWAYS, 64 * wide + 8 * u, 8) * lane(line, u)
        store(plane, at + y * pitch, cast(minimum(maximum(pixels, 0.0), 255.0), u8))


@internal()
def put_row(
    blocks: Array, count: int, steps: Array, layout: Array, row: int, planes: Array
) -> bool:
    """Transform one row of `count` MCUs into the planes. Return False if the data is damaged."""
    is_valid, unit = True, 64 * len(layout)
    if layout[0, _TALL] == _UNTRANSFORMED:
        size = 2 * unit * count
        copy_bytes(array_at(address(blocks), u8, size), 0, planes, row * size, size)
        return True
    for b in range(len(layout)):
        start, across = layout[b, _START] + row * layout[b, _DOWN], layout[b, _ACROSS]
        table, pitch = 64 * layout[b, COMPONENT], layout[b, _PITCH]
        if layout[b, _TALL] * layout[b, _WIDE] == 64:
            for x in range(0, count, 2):
                other = min(x + 1, count - 1)
                pair = x * unit + 64 * b, other * unit + 64 * b
                offsets = start + x * across, start + other * across
                is_valid &= dct.inverse(blocks, pair, steps, table, planes, offsets, pitch)
    if layout[0, _TALL] == 8:
        return is_valid
    # A reduced block spills to its right, so those go strictly from left to right.
    for x in range(count):
        for b in range(len(layout)):
            at = layout[b, _START] + row * layout[b, _DOWN] + x * layout[b, _ACROSS]
            table, tall, wide = 64 * layout[b, COMPONENT], layout[b, _TALL], layout[b, _WIDE]
            block = array_at(address(blocks) + 2 * (x * unit + 64 * b), i16, 64)
            if tall * wide == 1:
                mean = (i64(block[0]) * steps[table] + 4) >> 3
                planes[at] = min(max(mean + dct.LEVEL_SHIFT, 0), 255)
            elif tall * wide < 64:
                _reduced_block(block, steps, table, tall, wide, planes, at, layout[b, _PITCH])
    return is_valid
