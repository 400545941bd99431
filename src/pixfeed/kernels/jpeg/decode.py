"""Decodes the part of a JPEG that the first op of a chain will read."""

from pixfeed.kernels.core.compiler import Array, entry, i16, i64, internal, u8, u32, u64
from pixfeed.kernels.core.machine import DECODER
from pixfeed.kernels.core.memory import array_at, empty_bytes, recast, zero_bytes
from pixfeed.kernels.core.op import (
    Box,
    Kernel,
    call_footprint,
)
from pixfeed.kernels.jpeg import color, dct, header, huffman

# A row of `layout`, for each block of an MCU.
_DC, _AC, _COMPONENT, _START, _PITCH, _DOWN, _ACROSS, _COLUMNS = range(8)


@internal()
def _read_units(
    file: Array, info: Array, starts: Array, tables: Array, steps: Array, layout: Array,
    units: Box, across: int, data: Array, block: Array, dc: Array, planes: Array,
) -> bool:  # fmt: skip
    """Decode the MCUs in rows units[0]..units[2] and columns units[1]..units[3] into `planes`.

    Those before them in the same restart segment are read only for their length and DC value.
    """
    interval = info[header.INTERVAL] or 1 << 40
    reader, unit, boundary, size = (0, 0, 0), 0, 0, 0
    for row in range(units[0], units[2]):
        first, stop = row * across + units[1], row * across + units[3]
        if first >= boundary:
            unit = boundary = first - first % interval
        while unit < stop:
            if unit == boundary:
                segment = unit // interval
                marker = 0xFFD9 if segment == len(starts) - 2 else 0xFFD0 + segment % 8
                if header.word(file, starts[segment + 1] - 2) != marker:
                    return False  # the index of tiles leads past damage
                size = huffman.unstuff(file, starts[segment], starts[segment + 1], data)
                reader, boundary = huffman.refill(data, (0, 0, 0)), unit + interval
                dc[0] = dc[1] = dc[2] = 0
            for b in range(len(layout)):
                reader, difference, end = huffman.read_block(
                    data, reader, tables, layout[b, _DC], layout[b, _AC], block, unit >= first
                )
                if end >= huffman.DAMAGED or 8 * reader[2] - reader[1] > 8 * size:
                    return False
                component = u64(layout[b, _COMPONENT])
                dc[component] += difference
                if unit >= first:
                    block[0] = dc[component]
                    at = layout[b, _START] + (row - units[0]) * layout[b, _DOWN]
                    at += (unit - first) * layout[b, _ACROSS]
                    table, pitch = 64 * i64(component), layout[b, _PITCH]
                    if not dct.inverse(block, steps, table, planes, at, pitch):
                        return False
            unit += 1
    return True


@internal()
def _shares_tables(info: Array) -> bool:
    """Whether both chroma components use the same codes, as they nearly always do."""
    same_dc = info[header.DC + 1] == info[header.DC + 2]
    return bool(same_dc and info[header.AC + 1] == info[header.AC + 2])


@internal(allocates=True)
def _block_layout(info: Array, held: Box) -> Array:
    tall, wide = info[header.TALL], info[header.WIDE]
    lumas, area = tall * wide, held[2] * held[3]
    count = lumas + info[header.COMPONENTS] - 1
    layout = recast(empty_bytes(8 * count * _COLUMNS), i64, count, _COLUMNS)
    for b in range(count):
        c = max(b - lumas + 1, 0)
        pitch = held[3] // wide if c else held[3]
        layout[b, _DC] = 2 * (min(c, 1) if _shares_tables(info) else c) * huffman.TABLE_SIZE
        layout[b, _AC] = layout[b, _DC] + huffman.TABLE_SIZE
        luma_start = 8 * (b // wide * pitch + b % wide)
        layout[b, _START] = area + (c - 1) * area // lumas if c else luma_start
        layout[b, _COMPONENT], layout[b, _PITCH] = c, pitch
        layout[b, _DOWN] = 8 * pitch * (1 if c else tall)
        layout[b, _ACROSS] = 8 * (1 if c else wide)
    return layout


@entry()
def decode(file: Array, channels: int, exif: bool, footprint: int, params: int, key: int) -> Array:
    """A full-size image of which only the footprint is filled in, or an empty one to decline."""
    declined = array_at(0, u8, 0, 0, 0)
    info = recast(zero_bytes(8 * header.INFO_SIZE), i64)
    if not header.parse(file, info) or (exif and info[header.TURNED]):
        return declined
    height, width, components = info[header.HEIGHT], info[header.WIDTH], info[header.COMPONENTS]
    tall, wide = info[header.TALL], info[header.WIDE]
    down, across = (height - 1) // (8 * tall) + 1, (width - 1) // (8 * wide) + 1
    too_short = down * across > 4 * len(file)  # a block takes two bits at least
    if too_short or not (channels == 3 or channels == components):
        return declined
    count = (down * across - 1) // info[header.INTERVAL] + 1 if info[header.INTERVAL] else 1
    starts = recast(empty_bytes(8 * (count + 1)), i64)
    if not huffman.find_segments(file, info, starts):
        return declined

    tables = recast(empty_bytes(4 * 6 * huffman.TABLE_SIZE), u32)
    steps = recast(empty_bytes(2 * 3 * 64), i16)
    for c in range(components):
        for k in range(64):
            steps[64 * c + huffman.ZIGZAG[k]] = file[info[header.QUANT + c] + k]
        if c == 2 and _shares_tables(info):
            break
        for ac in range(2):
            at, base = info[(header.AC if ac else header.DC) + c], (2 * c + ac) * huffman.TABLE_SIZE
            if not huffman.build_table(file, at, ac == 1, tables, base):
                return declined
        huffman.add_runs(tables, (2 * c + 1) * huffman.TABLE_SIZE, count == 1)

    box = (
        call_footprint(footprint, height, width, params, key)
        if footprint
        else (0, 0, height, width)
    )
    units = (  # subsampled chroma is filtered, so it needs a pixel's margin
        max(box[0] - tall + 1, 0) // (8 * tall),
        max(box[1] - wide + 1, 0) // (8 * wide),
        min((box[2] + tall - 2) // (8 * tall) + 1, down),
        min((box[3] + wide - 2) // (8 * wide) + 1, across),
    )
    held = (
        units[0] * 8 * tall,
        units[1] * 8 * wide,
        (units[2] - units[0]) * 8 * tall,
        (units[3] - units[1]) * 8 * wide,
    )
    layout, longest = _block_layout(info, held), 0
    for k in range(count):
        longest = max(longest, starts[k + 1] - starts[k])
    planes = empty_bytes(held[2] * held[3] * len(layout) // (tall * wide) + color.SPARE)
    data = empty_bytes(longest + huffman.SLACK)
    block, dc = recast(zero_bytes(2 * 64), i16), recast(zero_bytes(24), i64)
    if not _read_units(
        file, info, starts, tables, steps, layout, units, across, data, block, dc, planes
    ):
        return declined
    image = recast(empty_bytes(height * width * channels), u8, height, width, channels)
    color.to_pixels(planes, components, (tall, wide), held, box, image)
    return image


decoder = Kernel(decode, DECODER)
