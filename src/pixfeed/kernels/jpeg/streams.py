"""Huffman-decodes four rows of MCUs at once, where checkpoints or restart markers give starts.

One stream is slow because each code's length must be known before the next can be looked up. Four
independent streams fill that wait, as long as the loop has no branch at the end of a block. So a
stream counts its position in cells, 64 to a block, and tables give each cell's codes and location.
"""

from typing import NamedTuple

import numpy as np

from pixfeed.kernels.core.compiler import Array, i16, i32, i64, internal, u8, u16, u32, u64
from pixfeed.kernels.core.memory import address, array_at, empty_bytes, recast, zero_bytes
from pixfeed.kernels.core.op import Box
from pixfeed.kernels.core.simd import load, splat, store
from pixfeed.kernels.jpeg import header, huffman, index
from pixfeed.kernels.jpeg.dct import BLOCK_BYTES
from pixfeed.kernels.jpeg.planes import COMPONENT, put_row

STREAMS = 4
# A table is indexed by the next _PEEK bits. An entry holds, from its lowest byte up, minus the bits
# that code and value take, the zeros before the value, and an int16 that turns those bits into the
# value. That depends on the value's first bit, so an entry is 0 unless that bit is in view too.
_PEEK = 11
_ENTRIES = 1 << _PEEK
_ROUNDS = 256  # between checks of the streams' positions. A round reads under 4 bytes of each
_SLACK = 4 * _ROUNDS + 64

# A row of `state`, for each stream: its bit position, its next cell, and the cell at which it needs
# attention; where its data ends; its row of MCUs, the MCU of its cell 0, and the cell that ends the
# row; the cell up to which its DC differences are summed; and the entry of its next code.
_POSITION, _CELL, _LIMIT, _END, _ROW, _UNIT, _STOP, _SUMMED, _ENTRY, _COLUMNS = range(10)
_IDLE = -1
# In the loop, a stream is its position, its cell, its next bits, and their entry.
Stream = tuple[int, int, int, int]

# `lookup` is int16 pairs: six tables, and then a pair for each cell of a row. That says where the
# cell's table starts, and the offset to the cell's location in the block. They share one array,
# because the loop has no register to spare.
_TABLES = 6  # DC and AC for each of three components
_CELLS = 2 * _TABLES * _ENTRIES
_UNZIGZAG = (huffman.ZIGZAG[:64] - np.arange(64)).astype(np.int32) << 16


class Coded(NamedTuple):
    """A JPEG file with its restart segment offsets, checkpoints and longest segment length."""

    file: Array
    info: Array
    starts: Array
    checkpoints: Array
    longest: int


@internal()
def _build_table(file: Array, at: int, is_ac: bool, table: Array) -> None:
    """Build a table from the codes at file[at], which `huffman.build_table` has validated."""
    code, number, filled = 0, 0, 0
    for length in range(1, _PEEK + 1):
        for _ in range(file[at + length - 1]):
            symbol = i64(file[at + 16 + number])
            size, zeros = symbol & 15, symbol >> 4
            zeros = 63 if is_ac and size == 0 and zeros != huffman.ZERO_RUN else zeros
            common, span = (-(length + size) & 255) | zeros << 8, 1 << _PEEK - length
            positive = common | (-(code << size) & 0xFFFF) << 16
            negative = common | (-(code << size) - (1 << size) + 1 & 0xFFFF) << 16
            if span == 1 and size:
                positive = 0
            for k in range(span // 2):
                table[u64(filled + k)] = negative
            for k in range(span // 2, span):
                table[u64(filled + k)] = positive
            code, number, filled = code + 1, number + 1, filled + span
        code <<= 1
    for k in range(filled, _ENTRIES):
        table[u64(k)] = 0


@internal(inline=True)
def _table_at(lookup: Array, cell: int) -> int:
    return int(u16(lookup[u64(_CELLS + 2 * cell)]))


@internal(inline=True)
def _look(data: Array, lookup: Array, position: int, cell: int) -> Stream:
    bits = huffman.eight_bytes(data, position >> 3) << u64(position & 7)
    entries = array_at(address(lookup), i32, len(lookup) // 2)
    entry = entries[u64(_table_at(lookup, cell) + i64(bits >> u64(64 - _PEEK)))]
    return position, cell, bits, i64(entry)


@internal(inline=True)
def _put(lookup: Array, out: Array, cell: int, zeros: int, value: int) -> int:
    """Store a value and return the next cell. As in libjpeg, an overlong run ends in cell 63."""
    cell = min(cell + zeros, cell | 63)
    out[u64(cell + lookup[u64(_CELLS + 2 * cell + 1)])] = value
    return cell + 1


@internal(inline=True)
def _step(data: Array, lookup: Array, out: Array, stream: Stream) -> Stream:
    """Consume the current entry and look up the next, which loads while other streams step."""
    position, cell, bits, entry = stream
    cell = _put(lookup, out, cell, entry >> 8 & 255, i64(bits >> u64(entry & 63)) + (entry >> 16))
    return _look(data, lookup, position - i64(np.int8(entry)), cell)


@internal()
def _run(data: Array, lookup: Array, out: Array, state: Array) -> None:
    """Decode until a stream reaches its limit or a long code, or for _ROUNDS."""
    a = _look(data, lookup, state[0, _POSITION], state[0, _CELL])
    b = _look(data, lookup, state[1, _POSITION], state[1, _CELL])
    c = _look(data, lookup, state[2, _POSITION], state[2, _CELL])
    d = _look(data, lookup, state[3, _POSITION], state[3, _CELL])
    limits = state[0, _LIMIT], state[1, _LIMIT], state[2, _LIMIT], state[3, _LIMIT]
    for _ in range(_ROUNDS):
        if a[3] == 0:
            break
        a = _step(data, lookup, out[0], a)
        if b[3] == 0:
            break
        b = _step(data, lookup, out[1], b)
        if c[3] == 0:
            break
        c = _step(data, lookup, out[2], c)
        if d[3] == 0:
            break
        d = _step(data, lookup, out[3], d)
        if a[1] == limits[0] or b[1] == limits[1] or c[1] == limits[2] or d[1] == limits[3]:
            break
    state[0, _POSITION], state[0, _CELL], _, state[0, _ENTRY] = a
    state[1, _POSITION], state[1, _CELL], _, state[1, _ENTRY] = b
    state[2, _POSITION], state[2, _CELL], _, state[2, _ENTRY] = c
    state[3, _POSITION], state[3, _CELL], _, state[3, _ENTRY] = d


@internal(inline=True)
def _long_step(data: Array, lookup: Array, codes: Array, out: Array, stream: Array) -> bool:
    """Decode one code through huffman.py's tables. Return False if the code is invalid."""
    reader = huffman.reader_at(data, stream[_POSITION])
    base = _table_at(lookup, stream[_CELL]) // _ENTRIES * huffman.TABLE_SIZE
    reader, value, move = huffman.take(reader, huffman.peek(reader, codes, base), codes, base)
    stream[_POSITION] = huffman.position(reader)
    stream[_CELL] = _put(lookup, out, stream[_CELL], move - 1, value)
    return move != huffman.DAMAGED


@internal(inline=True)
def _spacing(info: Array, checkpoints: Array) -> int:
    """Return the number of MCUs between the points where a stream can start."""
    return int(info[header.INTERVAL] or checkpoints[index.STRIDE])


@internal()
def can_start(info: Array, checkpoints: Array, units: Box) -> bool:
    """Return whether there are enough rows, each with a known start shortly before it."""
    across, spacing = header.grid(info)[1], _spacing(info, checkpoints)
    last_start = ((units[2] - 1) * across + units[1]) // spacing
    is_known = info[header.INTERVAL] > 0 or last_start < checkpoints[index.KNOWN]
    is_near = spacing <= max(units[3] - units[1], 8) or across % spacing == 0
    return bool(is_known and is_near and units[2] - units[0] > 2)


@internal()
def _enter_segment(coded: Coded, unit: int, data: Array, at: int, stream: Array) -> bool:
    """Point a stream at the restart segment that starts with this MCU, unstuffed to data[at]."""
    segment = unit // coded.info[header.INTERVAL]
    room = array_at(address(data) + at, u8, len(data) - at)
    size = huffman.unstuff(coded.file, coded.starts[segment], coded.starts[segment + 1], room)
    stream[_POSITION], stream[_END] = 8 * at, 8 * (at + size)
    return huffman.ends_well(coded.file, coded.starts, segment)


@internal()
def _sum_dc(blocks: Array, first: int, stop: int, layout: Array, dc: Array) -> None:
    """Turn the DC differences from cell `first` to cell `stop` into values."""
    for unit in range(first, stop, 64 * len(layout)):
        for b in range(len(layout)):
            component, cell = u64(layout[b, COMPONENT]), u64(unit + 64 * b)
            dc[component] += blocks[cell]
            blocks[cell] = dc[component]


@internal()
def _decode_rows(
    coded: Coded, data: Array, lookup: Array, codes: Array, out: Array, state: Array,
    dc: Array, steps: Array, layout: Array, units: Box, planes: Array,
) -> bool:  # fmt: skip
    """Give each stream a row, and the next row whenever it has finished."""
    across, interval = header.grid(coded.info)[1], coded.info[header.INTERVAL]
    spacing = _spacing(coded.info, coded.checkpoints)
    cells = 64 * len(layout)
    next_row = units[0]
    size = 0 if interval else huffman.unstuff(coded.file, coded.starts[0], coded.starts[1], data)
    while True:
        busy = -1
        for s in range(STREAMS):
            stream, blocks, own_dc = state[s], out[s], dc[s]
            if stream[_ROW] != _IDLE and stream[_POSITION] > stream[_END]:
                return False
            if stream[_ROW] != _IDLE and stream[_CELL] < stream[_LIMIT]:
                busy = s
                continue
            if stream[_ROW] != _IDLE:
                _sum_dc(blocks, stream[_SUMMED], stream[_CELL], layout, own_dc)
                if stream[_CELL] == stream[_STOP]:
                    count, row = units[3] - units[1], stream[_ROW] - units[0]
                    first = address(blocks) + 2 * (stream[_STOP] - count * cells)
                    wanted = array_at(first, i16, count * cells)
                    if not put_row(wanted, count, steps, layout, row, planes):
                        return False
                    for k in range(0, stream[_STOP], 64):
                        store(blocks, k, splat(0, i16, 64))
                    stream[_ROW] = _IDLE
            if stream[_ROW] == _IDLE:
                if next_row == units[2]:
                    continue
                stream[_UNIT] = (next_row * across + units[1]) // spacing * spacing
                stream[_STOP] = (next_row * across + units[3] - stream[_UNIT]) * cells
                stream[_ROW], stream[_CELL] = next_row, 0
                next_row += 1
            busy = s
            stream[_SUMMED], stream[_LIMIT] = stream[_CELL], stream[_STOP]
            if interval:
                stream[_LIMIT] = min(stream[_CELL] + interval * cells, stream[_STOP])
                own_dc[0] = own_dc[1] = own_dc[2] = 0
                unit = stream[_UNIT] + stream[_CELL] // cells
                if not _enter_segment(coded, unit, data, s * (coded.longest + _SLACK), stream):
                    return False
            else:
                stream[_POSITION] = index.recall(
                    coded.checkpoints, stream[_UNIT] // spacing, own_dc
                )
                stream[_END] = 8 * size
                if stream[_POSITION] > stream[_END]:
                    return False
        if busy < 0:
            return True
        for s in range(STREAMS):  # an idle stream repeats a busy one's work, which is discarded
            if state[s, _ROW] == _IDLE:
                for column in range(_LIMIT + 1):
                    state[s, column] = state[busy, column]
        _run(data, lookup, out, state)
        for s in range(STREAMS):
            is_stuck = state[s, _ENTRY] == 0 and state[s, _CELL] < state[s, _LIMIT]
            is_stuck = is_stuck and state[s, _ROW] != _IDLE
            if is_stuck and not _long_step(data, lookup, codes, out[s], state[s]):
                return False


@internal(allocates=True)
def read(
    coded: Coded, codes: Array, code_starts: Array, steps: Array, layout: Array, units: Box,
    planes: Array,
) -> bool:  # fmt: skip
    """Decode the MCUs in `units`. `codes` holds huffman.py's tables, located by `code_starts`."""
    file, info = coded.file, coded.info
    blocks = len(layout) * (units[3] - units[1] + _spacing(info, coded.checkpoints))
    lookup = recast(empty_bytes(4 * (_TABLES * _ENTRIES + 64 * blocks)), u32)
    for c in range(info[header.COMPONENTS]):
        if code_starts[c] == 2 * c * huffman.TABLE_SIZE:  # otherwise it shares another's
            _build_table(file, info[header.DC + c], False, lookup[2 * c * _ENTRIES :])
            _build_table(file, info[header.AC + c], True, lookup[(2 * c + 1) * _ENTRIES :])
    for b in range(len(layout)):
        dc_table = code_starts[layout[b, COMPONENT]] // huffman.TABLE_SIZE * _ENTRIES
        for at in range(_TABLES * _ENTRIES + 64 * b, len(lookup), 64 * len(layout)):
            store(lookup, at, load(_UNZIGZAG, 0, 64) + (dc_table + _ENTRIES))
            lookup[u64(at)] = dc_table
    out = recast(zero_bytes(STREAMS * BLOCK_BYTES * blocks), i16, STREAMS, 64 * blocks)
    state = recast(zero_bytes(8 * STREAMS * _COLUMNS), i64, STREAMS, _COLUMNS)
    for s in range(STREAMS):
        state[s, _ROW] = _IDLE
    data = empty_bytes((STREAMS if info[header.INTERVAL] else 1) * (coded.longest + _SLACK))
    dc = recast(zero_bytes(8 * STREAMS * 3), i64, STREAMS, 3)
    return _decode_rows(
        coded, data, recast(lookup, i16), codes, out, state, dc, steps, layout, units, planes
    )
