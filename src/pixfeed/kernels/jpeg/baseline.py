"""Reads a rectangle of MCUs from a baseline JPEG, which has one scan."""

from pixfeed.kernels.core.compiler import Array, i16, i64, internal, u8, u32, u64
from pixfeed.kernels.core.memory import address, array_at, empty_bytes, recast, zero_bytes
from pixfeed.kernels.core.op import Box
from pixfeed.kernels.core.simd import splat, store
from pixfeed.kernels.jpeg import header, huffman, index, streams
from pixfeed.kernels.jpeg.dct import BLOCK_BYTES
from pixfeed.kernels.jpeg.planes import COMPONENT, needs_ac, put_row

_NEVER = 1 << 40  # the restart interval of a file that has none


@internal()
def _read_units(
    file: Array, info: Array, starts: Array, tables: Array, codes: Array, steps: Array,
    layout: Array, units: Box, across: int, data: Array, blocks: Array, dc: Array,
    checkpoints: Array, planes: Array,
) -> bool:  # fmt: skip
    """Decode the MCUs in rows units[0]..units[2] and columns units[1]..units[3] into `planes`.

    Each row starts from the nearest restart marker or checkpoint. The MCUs between that
    and its first are read only for their length and DC value.
    """
    interval, stride = info[header.INTERVAL] or _NEVER, checkpoints[index.STRIDE]
    reader = (0, 0, 0)
    unit = boundary = size = 0
    unknown = index.next_unknown(checkpoints)
    if interval == _NEVER:
        size, boundary = huffman.unstuff(file, starts[0], starts[1], data), _NEVER
        reader = huffman.reader_at(data, 0)
    for row in range(units[0], units[2]):
        first, stop = row * across + units[1], row * across + units[3]
        nearest = min(first // stride, checkpoints[index.KNOWN] - 1)
        if nearest * stride > unit:
            unit, position = nearest * stride, index.recall(checkpoints, nearest, dc)
            if position > 8 * size:
                return False
            reader = huffman.reader_at(data, position)
        if first >= boundary:
            unit = boundary = first - first % interval
        while unit < stop:
            if unit == boundary:
                segment = unit // interval
                if not huffman.ends_well(file, starts, segment):
                    return False
                size = huffman.unstuff(file, starts[segment], starts[segment + 1], data)
                reader, boundary = huffman.reader_at(data, 0), unit + interval
                dc[0] = dc[1] = dc[2] = 0
            if unit == unknown:
                index.learn(checkpoints, huffman.position(reader), dc)
                unknown = index.next_unknown(checkpoints)
            for b in range(len(layout)):
                number = max(unit - first, 0) * len(layout) + b
                block = array_at(address(blocks) + BLOCK_BYTES * number, i16, 64)
                component = u64(layout[b, COMPONENT])
                dc_codes, keep = codes[component], unit >= first and needs_ac(layout, b)
                reader, difference, end = huffman.read_block(
                    data, reader, tables, dc_codes, dc_codes + huffman.TABLE_SIZE, block, keep
                )
                if end >= huffman.DAMAGED or huffman.position(reader) > 8 * size:
                    return False
                dc[component] += difference
                block[0] = dc[component]
            unit += 1
        # A whole row at once: each loop then keeps its own registers and predicts its branches.
        if not put_row(blocks, stop - first, steps, layout, row - units[0], planes):
            return False
        for k in range(0, len(blocks), 64):
            store(blocks, k, splat(0, u8, 128))
    return True


@internal()
def _build_tables(file: Array, info: Array, skips_much: bool, tables: Array, codes: Array) -> bool:
    """Build the Huffman tables. Component c's DC table starts at codes[c], and its AC follows."""
    for c in range(info[header.COMPONENTS]):
        dc, ac = info[header.DC + c], info[header.AC + c]
        if c == 2 and dc == info[header.DC + 1] and ac == info[header.AC + 1]:  # as is usual
            codes[2] = codes[1]
            break
        codes[c] = 2 * c * huffman.TABLE_SIZE
        if not huffman.build_table(file, dc, False, False, tables, codes[c]):
            return False
        if not huffman.build_table(file, ac, True, False, tables, codes[c] + huffman.TABLE_SIZE):
            return False
        huffman.add_runs(tables, codes[c] + huffman.TABLE_SIZE, skips_much)
    return True


@internal(allocates=True)
def read(
    file: Array, info: Array, slot: int, steps: Array, layout: Array, units: Box, planes: Array
) -> bool:
    """Decode the MCUs in `units` into `planes`. `slot` is the address of an IndexSlot, or 0."""
    grid = header.grid(info)
    total, interval = grid[0] * grid[1], info[header.INTERVAL]
    count = (total - 1) // interval + 1 if interval else 1
    starts = recast(empty_bytes(8 * (count + 1)), i64)
    if not huffman.find_segments(file, info, starts):
        return False
    checkpoints, file_hash = index.opened(0 if interval else slot, file, total)
    known = checkpoints[index.KNOWN]
    tables = recast(empty_bytes(4 * 6 * huffman.TABLE_SIZE), u32)
    codes = recast(zero_bytes(24), i64)
    is_parallel = needs_ac(layout, 0) and streams.can_start(info, checkpoints, units)
    has_few_starts = count == 1 and (known == 0 or checkpoints[index.STRIDE] > 8)
    skips_much = has_few_starts or not needs_ac(layout, 0)
    if not _build_tables(file, info, skips_much and not is_parallel, tables, codes):
        return False
    longest = 0
    for k in range(count):
        longest = max(longest, starts[k + 1] - starts[k])
    if is_parallel:
        coded = streams.Coded(file, info, starts, checkpoints, longest)
        return streams.read(coded, tables, codes, steps, layout, units, planes)
    data = empty_bytes(longest + huffman.SLACK)
    blocks = recast(zero_bytes(BLOCK_BYTES * len(layout) * (units[3] - units[1])), i16)
    dc = recast(zero_bytes(24), i64)
    is_valid = _read_units(
        file, info, starts, tables, codes, steps, layout, units, grid[1], data, blocks, dc,
        checkpoints, planes,
    )  # fmt: skip
    if checkpoints[index.KNOWN] > known:
        index.save(checkpoints, file_hash, slot)
    return is_valid
