"""Reads a rectangle of MCUs from a progressive JPEG, whose scans add coefficients or bits.

Each scan is read only down to the last row that is wanted. For a block outside the wanted MCUs it
is enough to know which coefficients are not zero, since that tells how many bits refine it.
"""

from pixfeed.kernels.core.compiler import Array, by_address, i16, i64, internal, u32, u64
from pixfeed.kernels.core.kernel import Kernel
from pixfeed.kernels.core.memory import (
    count_bits,
    empty_bytes,
    lowest_bit,
    recast,
    zero_bytes,
)
from pixfeed.kernels.core.op import Box
from pixfeed.kernels.jpeg import header, huffman, markers
from pixfeed.kernels.jpeg.dct import BLOCK_BYTES
from pixfeed.kernels.jpeg.huffman import END, ZIGZAG, Reader, refill
from pixfeed.kernels.jpeg.planes import READ, put_row

# A row of `areas`, for each component, in blocks: those held; the rows and columns that a scan of
# it alone has, down to the last held; where its flags start; and 1 for each side on which an MCU
# has two. The last three locate its coefficients, stored MCU by MCU: its first block, and the
# blocks in a row of MCUs and in one.
_TOP, _LEFT, _BOTTOM, _RIGHT, _ROWS, _ACROSS, _FLAGS, _IS_TALL, _IS_WIDE = range(9)
_FIRST, _IN_ROW, _IN_UNIT, _COLUMNS = range(9, 13)
# A row of `bits_left`, for each component, has the low bits still missing from each coefficient.
_UNSEEN = 255
_MAX_SHIFT = 13  # the most low bits that a scan may leave out
_DUMMY = 0  # a block that receives the coefficients of all unwanted blocks

Band = tuple[int, int, int]  # the first and last coefficient of a scan, and its lowest bit


@internal(inline=True)
def _symbol(data: Array, reader: Reader, tables: Array, base: int) -> tuple[Reader, int, int, int]:
    """Read one code. Return the reader, the cells moved, the value's bits and their mask.

    At least 26 bits stay in the buffer.
    """
    bits, count, at = reader = refill(data, reader)
    entry = huffman.peek(reader, tables, base)
    if entry == 0:
        entry = huffman.long_code(tables, base, bits)
    used, mask = entry & 63, entry >> 16
    raw = i64(u64(bits) >> u64(-entry & 63)) & mask
    return (i64(u64(bits) << u64(used)), count - used, at), (entry >> 8) & 255, raw, mask


@internal(inline=True)
def _signed(raw: int, mask: int) -> int:
    return raw - (mask & ((2 * raw - mask) >> 63))


@internal(inline=True)
def _append_bits(data: Array, reader: Reader, count: int, gathered: int) -> tuple[Reader, int]:
    while True:
        if count > reader[1]:
            reader = refill(data, reader)
        bits, in_hand, at = reader
        some = min(count, in_hand)
        gathered = i64(u64(gathered) << u64(some) | u64(bits) >> u64(1) >> u64(63 - some))
        reader, count = (i64(u64(bits) << u64(some)), in_hand - some, at), count - some
        if count == 0:
            return reader, gathered


@internal(inline=True)
def _block_at(areas: Array, c: int, y: int, x: int) -> int:
    if areas[c, _TOP] <= y < areas[c, _BOTTOM] and areas[c, _LEFT] <= x < areas[c, _RIGHT]:
        y = y - areas[c, _TOP]
        x = x - areas[c, _LEFT]
        tall = areas[c, _IS_TALL]
        wide = areas[c, _IS_WIDE]
        unit = (y >> tall) * areas[c, _IN_ROW] + (x >> wide) * areas[c, _IN_UNIT]
        return int(64 * (areas[c, _FIRST] + unit + ((y & tall) << wide) + (x & wide)))
    return _DUMMY


@internal()
def _dc_scan(
    data: Array, size: int, tables: Array, info: Array, present: int, is_first: bool, shift: int,
    areas: Array, units: Box, across: int, dc: Array, coefficients: Array,
) -> bool:  # fmt: skip
    """Read a DC scan. `present` has a bit for each component; a lone one is not cut into MCUs."""
    reader = (0, 0, 0)
    rows, tall, wide = units[2], info[header.TALL], info[header.WIDE]
    if count_bits(present) == 1:
        only = lowest_bit(present)
        rows, across, tall, wide = areas[only, _ROWS], areas[only, _ACROSS], 1, 1
    dc[0] = dc[1] = dc[2] = 0
    for unit in range(rows * across):
        row, column = unit // across, unit % across
        for c in range(3):
            down, along = (1, 1) if c else (tall, wide)
            for b in range(down * along if present >> c & 1 else 0):
                at = _block_at(
                    areas, c, row * down + (b >> along - 1), column * along + (b & along - 1)
                )
                if is_first:
                    reader, move, raw, mask = _symbol(data, reader, tables, c * huffman.TABLE_SIZE)
                    if move != 1:
                        return False
                    dc[c] += _signed(raw, mask)
                    coefficients[at] = dc[c] << shift
                else:
                    reader, bit = _append_bits(data, reader, 1, 0)
                    coefficients[at] |= bit << shift
        if huffman.position(reader) > 8 * size:
            return False
    return True


@internal()
def _first_ac_scan(
    data: Array, size: int, tables: Array, c: int, band: Band, areas: Array, flags: Array,
    coefficients: Array,
) -> bool:  # fmt: skip
    first, last, shift = band
    reader, empty = (0, 0, 0), 0
    for y in range(areas[c, _ROWS]):
        for x in range(areas[c, _ACROSS]):
            if empty:
                empty -= 1
                continue
            at, k, nonzero = _block_at(areas, c, y, x), first - 1, 0
            while k < last:
                reader, move, raw, mask = _symbol(data, reader, tables, 0)
                k += move
                if k > last:
                    if move != END:
                        return False
                    empty = mask + raw
                    break
                coefficients[u64(at + ZIGZAG[u64(k)])] = _signed(raw, mask) << shift
                nonzero |= (mask & 1) << k
            flags[u64(areas[c, _FLAGS] + y * areas[c, _ACROSS] + x)] |= nonzero
            if huffman.position(reader) > 8 * size:
                return False
    return True


@internal(inline=True)
def _correct(coefficients: Array, at: int, nonzero: int, corrections: int, shift: int) -> None:
    """Move away from zero each coefficient whose correction bit is set, highest bit first."""
    left = count_bits(nonzero)
    while nonzero:
        cell, left = u64(at + ZIGZAG[u64(lowest_bit(nonzero))]), left - 1
        value = i64(coefficients[cell])
        coefficients[cell] = value + (value >> 63 | 1) * ((corrections >> left & 1) << shift)
        nonzero &= nonzero - 1


@internal()
def _refining_ac_scan(
    data: Array, size: int, tables: Array, c: int, band: Band, areas: Array, flags: Array,
    coefficients: Array,
) -> bool:  # fmt: skip
    """Read a scan that adds one more bit to a band of AC coefficients.

    Each code places a new coefficient among the zeros. A correction bit follows for each nonzero
    coefficient that it passed.
    """
    first, last, shift = band
    reader, empty = (0, 0, 0), 0
    in_band = i64(u64(-1) >> u64(63 - last)) & (-1 << first)
    for y in range(areas[c, _ROWS]):
        for x in range(areas[c, _ACROSS]):
            cell, at = u64(areas[c, _FLAGS] + y * areas[c, _ACROSS] + x), _block_at(areas, c, y, x)
            old = flags[cell] & in_band
            unpassed, zeros, new, corrections = old, ~old & in_band, 0, 0
            while not empty and zeros | unpassed:
                reader, move, raw, mask = _symbol(data, reader, tables, 0)
                if move == END:
                    empty = mask + 1 + raw
                    break
                for _ in range(move - 1):
                    zeros &= zeros - 1
                if zeros == 0 or mask > 1:
                    return False
                bit = zeros & -zeros
                passed = unpassed & (bit - 1)
                reader, corrections = _append_bits(data, reader, count_bits(passed), corrections)
                coefficients[u64(at + ZIGZAG[u64(lowest_bit(bit))])] = _signed(raw, mask) << shift
                zeros, unpassed, new = zeros ^ bit, unpassed ^ passed, new | bit * mask
            if empty:
                reader, corrections = _append_bits(data, reader, count_bits(unpassed), corrections)
                empty -= 1
            if at != _DUMMY and corrections:
                _correct(coefficients, at, old, corrections, shift)
            flags[cell] |= new
            if huffman.position(reader) > 8 * size:
                return False
    return True


@internal()
def _begin_scan(
    file: Array, at: int, end: int, info: Array, bits_left: Array, tables: Array
) -> int:
    """Check a scan's header and build its tables. Return a bit for each component, or 0 if bad."""
    count = i64(file[at]) if at < end else 0
    if not 0 < count <= 3 or at + 4 + 2 * count != end:
        return 0
    first, last = i64(file[end - 3]), i64(file[end - 2])
    high, low = i64(file[end - 1]) >> 4, i64(file[end - 1]) & 15
    is_band = last == 0 if first == 0 else first <= last < 64 and count == 1
    if not is_band or low > _MAX_SHIFT or (high and high != low + 1):
        return 0
    present, c = 0, -1
    for entry in range(at + 1, end - 3, 2):
        c += 1
        while c < info[header.COMPONENTS] and info[header.IDS + c] != file[entry]:
            c += 1
        if c == info[header.COMPONENTS] or file[entry + 1] & header.BAD_TABLE_BITS:
            return 0
        for k in range(first, last + 1):
            if bits_left[64 * c + k] != (high or _UNSEEN) or (k and bits_left[64 * c] == _UNSEEN):
                return 0
            bits_left[64 * c + k] = low
        if first or not high:
            number = 4 + (i64(file[entry + 1]) & 3) if first else i64(file[entry + 1]) >> 4
            codes, base = info[header.CODES + number], 0 if first else c * huffman.TABLE_SIZE
            if not codes or not huffman.build_table(file, codes, first > 0, True, tables, base):
                return 0
        present |= 1 << c
    return present


@internal(allocates=True)
def _areas(info: Array, units: Box) -> tuple[Array, int, int]:
    """Return `areas`, the number of stored blocks with the dummy, and the number with flags."""
    areas = recast(zero_bytes(8 * 3 * _COLUMNS), i64, 3, _COLUMNS)
    lumas, flags = info[header.TALL] * info[header.WIDE], 0
    in_unit = lumas + info[header.COMPONENTS] - 1
    in_row = in_unit * (units[3] - units[1])
    for c in range(info[header.COMPONENTS]):
        tall, wide = (1, 1) if c else (info[header.TALL], info[header.WIDE])
        areas[c, _TOP], areas[c, _BOTTOM] = units[0] * tall, units[2] * tall
        areas[c, _LEFT], areas[c, _RIGHT] = units[1] * wide, units[3] * wide
        rows = (info[header.HEIGHT] - 1) // (8 * info[header.TALL] // tall) + 1
        areas[c, _ROWS] = min(rows, units[2] * tall)
        areas[c, _ACROSS] = (info[header.WIDTH] - 1) // (8 * info[header.WIDE] // wide) + 1
        areas[c, _FLAGS], areas[c, _IS_TALL], areas[c, _IS_WIDE] = flags, tall - 1, wide - 1
        areas[c, _FIRST] = lumas + c if c else 1  # after the dummy
        areas[c, _IN_ROW], areas[c, _IN_UNIT] = in_row, in_unit
        flags += areas[c, _ROWS] * areas[c, _ACROSS]
    return areas, 1 + in_row * (units[2] - units[0]), flags


@internal(allocates=True)
def _read_scans(
    file: Array,
    info: Array,
    units: Box,
    across: int,
    areas: Array,
    flags: Array,
    coefficients: Array,
) -> bool:
    tables = recast(empty_bytes(12 * huffman.TABLE_SIZE), u32)
    data = empty_bytes(len(file) + huffman.SLACK)
    bits_left = empty_bytes(64 * info[header.COMPONENTS])
    dc = recast(zero_bytes(24), i64)
    for k in range(len(bits_left)):
        bits_left[k] = _UNSEEN
    at = info[header.SCAN]
    while at + 4 <= len(file) and header.word(file, at) in (markers.DHT, markers.SOS):
        is_scan = header.word(file, at) == markers.SOS
        end = at + 2 + header.word(file, at + 2)
        if not at + 4 <= end <= len(file):
            return False
        if not is_scan:
            if not header.read_tables(file, at + 4, end, info, True):
                return False
            at = end
            continue
        present = _begin_scan(file, at + 4, end, info, bits_left, tables)
        if not present:
            return False
        at = huffman.next_marker(file, end)
        size = huffman.unstuff(file, end, at, data)
        is_first = file[end - 1] < 16
        band = (i64(file[end - 3]), i64(file[end - 2]), i64(file[end - 1]) & 15)
        c = lowest_bit(present)
        if band[0] == 0:
            is_valid = _dc_scan(
                data, size, tables, info, present, is_first, band[2], areas, units, across, dc,
                coefficients,
            )  # fmt: skip
        elif is_first:
            is_valid = _first_ac_scan(data, size, tables, c, band, areas, flags, coefficients)
        else:
            is_valid = _refining_ac_scan(data, size, tables, c, band, areas, flags, coefficients)
        if not is_valid:
            return False
    for k in range(len(bits_left)):
        if bits_left[k]:  # libjpeg smooths an image whose scans leave bits out
            return False
    return at + 2 <= len(file) and header.word(file, at) == markers.EOI


@by_address
def read(file: Array, info: Array, steps: Array, layout: Array, units: Box, planes: Array) -> bool:
    across = header.grid(info)[1]
    areas, blocks, flag_count = _areas(info, units)
    coefficients = recast(zero_bytes(BLOCK_BYTES * blocks), i16)
    flags = recast(zero_bytes(8 * flag_count), i64)
    if not _read_scans(file, info, units, across, areas, flags, coefficients):
        return False
    for row in range(units[2] - units[0]):
        own = coefficients[64 * (1 + row * areas[0, _IN_ROW]) :]
        if not put_row(own, units[3] - units[1], steps, layout, row, planes):
            return False
    return True


READER = Kernel(read, READ)
