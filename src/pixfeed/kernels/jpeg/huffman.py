"""Entropy decoding: finds restart segments, removes byte stuffing, and reads or skips blocks."""

from pixfeed.kernels.core.compiler import Array, i64, internal, u64
from pixfeed.kernels.core.memory import count_bits, lowest_bit, swap_bytes
from pixfeed.kernels.core.simd import bitcast, equal_bits, lane, load, store
from pixfeed.kernels.jpeg import dct, header, markers

# A table is indexed by the next _PEEK bits. An entry holds, from the lowest byte up, the bits that
# code and value take, how far it moves along the block, and the value's mask. Longer codes have
# entry 0 and are found through the limits, offsets and entries that follow.
_PEEK = 10
_LIMITS = 1 << _PEEK
_OFFSETS, _ENTRIES = _LIMITS + 17, _LIMITS + 34
# For skipping, a second table takes all the codes in view at once, as long as those before the
# last move no further than _RUN_MOVE: early enough in a block, they cannot pass its end.
_RUNS, _RUN_MOVE = _ENTRIES + 256, 8
TABLE_SIZE = _RUNS + _LIMITS
END, DAMAGED = 64, 128  # the moves of an end-of-block code and of an invalid code
_MAX_CODE_BITS = 16
_MAX_VALUE_BITS = 11
ZERO_RUN = 15  # with no value, this run means sixteen zeros, and not the end of a block
# One block reads at most 64 * 27 bits, so with this much room a check per block is enough.
SLACK = 320


def _zigzag_rank(cell: int) -> tuple[int, int]:
    row, column = divmod(cell, 8)
    diagonal = row + column
    return diagonal, row if diagonal % 2 else -row


# As in libjpeg, a run that passes the end of a block puts its value in the last cell. So does the
# code that ends a block, harmlessly: its value is 0, and that cell is not yet written.
ZIGZAG = dct.CELLS[sorted(range(64), key=_zigzag_rank) + [63] * 192]

Reader = tuple[int, int, int]  # the buffered bits, their count, and the offset of the next byte


@internal()
def build_table(
    file: Array, at: int, is_ac: bool, ends_run: bool, tables: Array, base: int
) -> bool:
    """Build a lookup table from the counts and symbols at file[at]. Return False if invalid.

    With `ends_run`, as in progressive files, an end-of-block code carries a value: the number of
    empty blocks that follow.
    """
    for k in range(_LIMITS):
        tables[u64(base + k)] = 0
    code, index = 0, 0
    for length in range(1, _MAX_CODE_BITS + 1):
        count = i64(file[at + length - 1])
        if index + count > 256 or code + count >= 1 << length:
            return False
        tables[base + _OFFSETS + length] = code - index
        for _ in range(count):
            symbol = i64(file[at + _MAX_CODE_BITS + index])
            size, run = symbol & 15, symbol >> 4
            if size > _MAX_VALUE_BITS or (run and not is_ac):
                return False
            move = END if is_ac and size == 0 and run != ZERO_RUN else run + 1
            size = run if ends_run and move == END else size
            entry = (length + size) | move << 8 | ((1 << size) - 1) << 16
            tables[base + _ENTRIES + index] = entry
            if length <= _PEEK:
                for k in range(code << _PEEK - length, code + 1 << _PEEK - length):
                    tables[u64(base + k)] = entry
            code, index = code + 1, index + 1
        tables[base + _LIMITS + length] = code
        code <<= 1
    return True


@internal()
def add_runs(tables: Array, base: int, worthwhile: bool) -> None:
    for view in range(_LIMITS):
        entry = i64(tables[u64(base + view)]) & 0xFFFF
        while worthwhile and 0 < entry & 255 < _PEEK and entry >> 8 <= _RUN_MOVE:
            rest = (view << (entry & 255)) & (_LIMITS - 1)
            more = i64(tables[u64(base + rest)])
            length = (more & 255) - count_bits(more >> 16)
            if more == 0 or (entry & 255) + length > _PEEK:
                break
            entry += more & 0xFFFF
        tables[u64(base + _RUNS + view)] = entry


@internal(inline=True)
def long_code(tables: Array, base: int, bits: int) -> int:
    entry = 1 | DAMAGED << 8
    for length in range(_PEEK + 1, _MAX_CODE_BITS + 1):
        code = i64(u64(bits) >> u64(64 - length))
        if code < tables[u64(base + _LIMITS + length)]:
            entry = i64(tables[u64(base + _ENTRIES + code - tables[u64(base + _OFFSETS + length)])])
            break
    return entry


@internal(inline=True)
def eight_bytes(data: Array, at: int) -> int:
    """Read the eight bytes from data[at] on as a big-endian uint64."""
    word: int = swap_bytes(lane(bitcast(load(data, at, 8), u64), 0))
    return word


@internal(inline=True)
def refill(data: Array, reader: Reader) -> Reader:
    """Refill the bit buffer to at least 56 bits. The arithmetic avoids a branch."""
    bits, count, at = reader
    fresh = eight_bytes(data, at)
    return bits | i64(fresh >> u64(count & 63)), count | 56, at + ((63 - count) >> 3)


@internal(inline=True)
def position(reader: Reader) -> int:
    """Return the number of bits consumed."""
    return 8 * reader[2] - reader[1]


@internal(inline=True)
def reader_at(data: Array, bit: int) -> Reader:
    bits, count, at = refill(data, (0, 0, bit >> 3))
    return i64(u64(bits) << u64(bit & 7)), count - (bit & 7), at


@internal(inline=True)
def peek(reader: Reader, tables: Array, base: int) -> int:
    entry: int = i64(tables[u64(base) + (u64(reader[0]) >> u64(64 - _PEEK))])
    return entry


@internal(inline=True)
def take(reader: Reader, entry: int, tables: Array, base: int) -> tuple[Reader, int, int]:
    """Consume the code that `entry` describes. Return the reader, the value and the cells moved."""
    bits, count, at = reader
    if entry == 0:
        entry = long_code(tables, base, bits)
    used, mask = entry & 63, entry >> 16
    value = i64(u64(bits) >> u64(-entry & 63)) & mask
    value -= mask & ((2 * value - mask) >> 63)  # extends the sign without a branch
    return (i64(u64(bits) << u64(used)), count - used, at), value, (entry >> 8) & 255


@internal(inline=True)
def read_block(
    data: Array, reader: Reader, tables: Array, dc: int, ac: int, block: Array, keep: bool
) -> tuple[Reader, int, int]:
    """Read one block, into `block` if `keep`. Return the reader, DC difference and end cell.

    A refill serves two codes and the look at a third, which therefore need not wait for the next.
    """
    entry = peek(reader, tables, dc)
    reader, difference, k = take(refill(data, reader), entry, tables, dc)
    if keep:
        while k < 64:
            entry = peek(reader, tables, ac)
            reader, value, move = take(refill(data, reader), entry, tables, ac)
            k += move
            block[ZIGZAG[u64(k - 1)]] = value
            if k >= 64:
                break
            reader, value, move = take(reader, peek(reader, tables, ac), tables, ac)
            k += move
            block[ZIGZAG[u64(k - 1)]] = value
    else:
        while k < 64:  # multiplying by a comparison picks the table without a branch
            entry = peek(reader, tables, ac + _RUNS * (k < 64 - _RUN_MOVE))
            reader, _, move = take(refill(data, reader), entry, tables, ac)
            k += move
            if k >= 64:
                break
            entry = peek(reader, tables, ac + _RUNS * (k < 64 - _RUN_MOVE))
            reader, _, move = take(reader, entry, tables, ac)
            k += move
    return reader, difference, k


@internal()
def next_marker(file: Array, at: int) -> int:
    """Return the offset of the next marker, or the file's length if there is none."""
    while at + 1 < len(file):
        if at + 33 <= len(file):
            prefixes = equal_bits(load(file, at, 32), markers.PREFIX)
            found = prefixes & ~equal_bits(load(file, at + 1, 32), 0)
            if found == 0:
                at += 32
                continue
            at += lowest_bit(found)
        if file[at] == markers.PREFIX and 0 < file[at + 1] < markers.PREFIX:
            return at
        at += 1
    return len(file)


@internal(inline=True)
def _closing_marker(segment: int, count: int) -> int:
    return markers.EOI if segment == count - 1 else markers.RST0 + segment % 8


@internal()
def find_segments(file: Array, info: Array, starts: Array) -> bool:
    """Set starts[k] to the offset of restart segment k. Return False if a marker is missing.

    The last cell is set to the offset just past the end marker.
    """
    count, at, size = len(starts) - 1, info[header.SCAN], len(file)
    starts[0] = at
    if info[header.TILES_SIZE] == 2 * count:
        for k in range(count):
            at += header.word(file, info[header.TILES] + 2 * k)
            starts[k + 1] = at
        if at == size and header.word(file, size - 2) == markers.EOI:
            return True
        at = starts[0]
    for k in range(count):
        at = next_marker(file, at) + 2
        if at > size or header.word(file, at - 2) != _closing_marker(k, count):
            return False
        starts[k + 1] = at
    return True


@internal(inline=True)
def ends_well(file: Array, starts: Array, segment: int) -> bool:
    """Return whether a segment ends with its marker. A list of tiles can skip over such damage."""
    marker = _closing_marker(segment, len(starts) - 1)
    return bool(header.word(file, starts[segment + 1] - 2) == marker)


@internal()
def unstuff(file: Array, start: int, end: int, data: Array) -> int:
    """Copy a segment's entropy-coded bytes without the zero after each 0xFF. Return the count."""
    at, count = start, 0
    while at < end:
        if at + 32 <= len(file):
            chunk = load(file, at, 32)
            store(data, count, chunk)
            stuffed = equal_bits(chunk, markers.PREFIX)
            if stuffed == 0 and at + 32 <= end:  # a branch, so that the next load need not wait
                at, count = at + 32, count + 32
                continue
            plain = min(lowest_bit(stuffed | 1 << 32), end - at)
            at, count = at + plain, count + plain
            if at == end:
                continue
        data[count] = file[at]
        if file[at] == markers.PREFIX:
            if at + 1 == end or file[at + 1] != 0:
                break
            at += 1
        at, count = at + 1, count + 1
    return count
