"""Decodes the part of a JPEG that the first op of a chain will read."""

from pixfeed.kernels.core.compiler import Array, entry, i16, i64, internal, u8
from pixfeed.kernels.core.kernel import Kernel
from pixfeed.kernels.core.machine import DECODER, image_ref_at, linked_at, needs
from pixfeed.kernels.core.memory import array_at, caller, empty_bytes, recast, zero_bytes
from pixfeed.kernels.core.op import Box
from pixfeed.kernels.jpeg import baseline, color, header, huffman, planes, turning

_MOST_UNITS_IN_A_BYTE = 8  # an MCU takes at least one bit, so a valid header cannot claim more
_call_reader = caller(planes.READ)
Readers = tuple[int, int]  # the addresses of the progressive and the coefficient reader, or 0


@internal()
def _units_under(box: Box, info: Array, factor: int, grid: tuple[int, int]) -> Box:
    """Return the MCUs that cover a box, with one pixel of margin where chroma is upsampled."""
    tall, wide = 8 * info[header.TALL] // factor, 8 * info[header.WIDE] // factor
    above, beside = (info[header.TALL] - 1, info[header.WIDE] - 1) if factor == 1 else (0, 0)
    return (
        max(box[0] - above, 0) // tall,
        max(box[1] - beside, 0) // wide,
        min((box[2] + above - 1) // tall + 1, grid[0]),
        min((box[3] + beside - 1) // wide + 1, grid[1]),
    )


@internal(allocates=True)
def _quantizer_steps(file: Array, info: Array) -> Array:
    steps = recast(empty_bytes(2 * 3 * 64), i16)
    for c in range(info[header.COMPONENTS]):
        for k in range(64):
            steps[64 * c + huffman.ZIGZAG[k]] = file[info[header.QUANT + c] + k]
    return steps


@internal(allocates=True)
def read_units(
    file: Array, info: Array, readers: Readers, slot: int, layout: Array, units: Box, samples: Array
) -> bool:
    """Read MCUs into `samples`. Return False if the file is damaged or its reader is not linked."""
    steps = _quantizer_steps(file, info)
    if info[header.FORM] == header.BASELINE:
        return baseline.read(file, info, slot, steps, layout, units, samples)
    reader = readers[0] if info[header.FORM] == header.PROGRESSIVE else readers[1]
    return bool(reader and _call_reader(reader, file, info, steps, layout, units, samples))


@internal(allocates=True)
def fill(
    file: Array, info: Array, readers: Readers, slot: int, factor: int, box: Box, image: Array
) -> bool:
    """Fill a box of `image`, which is the stored one reduced by `factor`."""
    units = _units_under(box, info, factor, header.grid(info))
    held = planes.held_area(info, units, factor)
    layout = planes.block_layout(info, held, factor)
    sampling = (info[header.TALL], info[header.WIDE]) if factor == 1 else (1, 1)
    area, chromas = held[2] * held[3], info[header.COMPONENTS] - 1
    samples = empty_bytes(area + chromas * area // (sampling[0] * sampling[1]) + color.SPARE)
    is_valid = read_units(file, info, readers, slot, layout, units, samples)
    if is_valid:
        color.to_pixels(samples, info[header.COMPONENTS], sampling, held, box, image)
    return is_valid


@internal(allocates=True)
def parsed(file: Array) -> tuple[Array, bool]:
    info = recast(zero_bytes(8 * header.INFO_SIZE), i64)
    if not header.parse(file, info):
        return info, False
    down, across = header.grid(info)
    return info, down * across <= _MOST_UNITS_IN_A_BYTE * len(file)


@entry()
def decode(source: int, programs: int, count: int, row_key: int) -> Array:
    """Decode the part of a file that the programs need. See `machine.DECODER`."""
    ref, linked = image_ref_at(source), linked_at(programs)
    declined = array_at(0, u8, 0, 0, 0)
    file, channels = array_at(ref.address, u8, ref.length), linked.bytes_per_pixel
    info, is_valid = parsed(file)
    orientation = info[header.ORIENTATION] if ref.exif else 0
    if (
        not is_valid
        or orientation == header.UNCLEAR
        or channels not in (3, info[header.COMPONENTS])
    ):
        return declined
    height, width = info[header.HEIGHT], info[header.WIDTH]
    if turning.swaps_sides(orientation):
        height, width = width, height
    box, factor = needs(programs, count, height, width, row_key)
    rows, columns = (height - 1) // factor + 1, (width - 1) // factor + 1
    box = box[0] // factor, box[1] // factor, (box[2] - 1) // factor + 1, (box[3] - 1) // factor + 1
    whole = recast(empty_bytes(height * width * channels), u8, height, width, channels)
    image = stored = recast(whole, u8, rows, columns, channels)
    stored_box = box
    if orientation > 1:
        rows, columns = (columns, rows) if turning.swaps_sides(orientation) else (rows, columns)
        stored = recast(empty_bytes(image.size + 1), u8, rows, columns, channels)
        stored_box = turning.as_stored(box, orientation, rows, columns)
    readers = linked.progressive, linked.coefficients
    if not fill(file, info, readers, ref.slot, factor, stored_box, stored):
        return declined
    if orientation > 1:
        turning.orient(stored, orientation, box, image)
    return whole


@entry()
def read_sizes(sources: int, stride: int, sizes: Array) -> None:
    """Fill in each JPEG's height and width after EXIF rotation. Unusual files are skipped."""
    for k in range(len(sizes)):
        ref = image_ref_at(sources + k * stride)
        info, is_valid = parsed(array_at(ref.address, u8, ref.length))
        orientation = info[header.ORIENTATION] if ref.exif else 0
        if is_valid and orientation != header.UNCLEAR:
            height, width = info[header.HEIGHT], info[header.WIDTH]
            if turning.swaps_sides(orientation):
                height, width = width, height
            sizes[k, 0], sizes[k, 1] = height, width


@entry()
def learn_index(start: int, length: int, slot: int) -> None:
    """Record all of a file's checkpoints by decoding its last pixel."""
    file = array_at(start, u8, length)
    info, is_valid = parsed(file)
    if is_valid and info[header.FORM] == header.BASELINE:
        height, width = info[header.HEIGHT], info[header.WIDTH]
        image = recast(empty_bytes(height * width * 3), u8, height, width, 3)
        fill(file, info, (0, 0), slot, 1, (height - 1, width - 1, height, width), image)


decoder = Kernel(decode, DECODER)
