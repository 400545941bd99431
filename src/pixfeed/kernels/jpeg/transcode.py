"""Turns a JPEG into a coefficient file, and decodes a whole file of either kind for Python."""

import numpy as np

from pixfeed.base.jpeg_tags import COEFFICIENT_HEADER_BYTES, COEFFICIENT_TAG
from pixfeed.kernels.core.compiler import Array, entry, i16, i64, internal, u8, u64
from pixfeed.kernels.core.memory import copy_bytes, empty_bytes, recast, zero_bytes
from pixfeed.kernels.jpeg import coefficients, dct, decode, header, planes
from pixfeed.kernels.jpeg.coefficients import GROUP, LONGEST_GROUP, MASK_BYTES, PAIRS
from pixfeed.kernels.jpeg.dct import BLOCK_BYTES

_TAG = np.frombuffer(COEFFICIENT_TAG, np.uint8)
_WIDEST = 12  # bits, enough for any coefficient of a valid file


@internal()
def _width_of(group: Array, frequency: int) -> int:
    """Return the number of bits needed for one frequency's values in two's complement.

    11 is never used, since such a value could span three bytes.
    """
    any_set, magnitudes = 0, 0
    for k in range(GROUP):
        value = i64(group[u64(64 * k + dct.CELLS[frequency])])
        any_set, magnitudes = any_set | value, magnitudes | (value ^ value >> 63)
    width = 1 if any_set else 0
    while magnitudes:
        magnitudes, width = magnitudes >> 1, width + 1
    return _WIDEST if width == 11 else width


@internal()
def _put_values(group: Array, frequency: int, width: int, out: Array, at: int) -> None:
    bits, count = 0, 0
    for k in range(GROUP if width else 0):
        bits |= (i64(group[u64(64 * k + dct.CELLS[frequency])]) & (1 << width) - 1) << count
        count += width
        while count >= 8:
            out[u64(at)] = bits & 255
            at, bits, count = at + 1, bits >> 8, count - 8


@internal()
def _put_group(group: Array, widths: Array, out: Array, start: int) -> int:
    """Write one group. Return the offset of its end, or -1 if a coefficient is too large."""
    present, at = 0, start + MASK_BYTES
    for pair in range(PAIRS):
        first, second = _width_of(group, 2 * pair), _width_of(group, 2 * pair + 1)
        widths[2 * pair], widths[2 * pair + 1] = first, second
        if max(first, second) > _WIDEST:
            return -1
        if first or second:
            out[at] = first | second << 4
            present, at = present | 1 << pair, at + 1
    for k in range(MASK_BYTES):
        out[start + k] = present >> 8 * k & 255
    for frequency in range(64):
        _put_values(group, frequency, i64(widths[frequency]), out, at)
        at += widths[frequency]
    return at


@internal(inline=True)
def _put_word(out: Array, at: int, value: int) -> None:
    out[at], out[at + 1] = value >> 8, value & 255


@internal(allocates=True)
def _packed(file: Array, info: Array, orientation: int, blocks: Array) -> Array:
    """Build a coefficient file from `blocks`, a byte array of MCU x block x coefficient bytes."""
    components, groups = info[header.COMPONENTS], 0
    for c in range(components):
        groups += coefficients.groups_of(info, c)
    lengths_at = COEFFICIENT_HEADER_BYTES + 64 * components
    at = lengths_at + 2 * groups
    out = empty_bytes(at + groups * LONGEST_GROUP)
    group, widths = zero_bytes(GROUP * BLOCK_BYTES), empty_bytes(64)
    copy_bytes(_TAG, 0, out, 0, len(_TAG))
    _put_word(out, header.HEIGHT_AT, info[header.HEIGHT])
    _put_word(out, header.WIDTH_AT, info[header.WIDTH])
    out[header.COMPONENTS_AT] = components
    out[header.TALL_AT], out[header.WIDE_AT] = info[header.TALL], info[header.WIDE]
    out[header.ORIENTATION_AT] = orientation
    for c in range(components):
        copy_bytes(file, info[header.QUANT + c], out, COEFFICIENT_HEADER_BYTES + 64 * c, 64)
        own, count = coefficients.blocks_in_unit(info, c)
        for number in range(coefficients.groups_of(info, c)):
            for k in range(GROUP):  # the last block is repeated to fill its group
                block = min(number * GROUP + k, len(blocks) * count - 1)
                source = block // count * blocks.shape[1] + own + block % count
                copy_bytes(blocks, BLOCK_BYTES * source, group, BLOCK_BYTES * k, BLOCK_BYTES)
            end = _put_group(recast(group, i16), widths, out, at)
            if end < 0:
                return out[:0]
            _put_word(out, lengths_at, end - at)
            lengths_at, at = lengths_at + 2, end
    return out[:at]


@entry()
def to_coefficients(file: Array, readers: tuple[int, int], orientation: int) -> Array:
    """Convert a JPEG to a coefficient file, which is empty if the decoder declines the JPEG."""
    info, is_valid = decode.parsed(file)
    if not is_valid:
        return empty_bytes(0)
    down, across = header.grid(info)
    layout = planes.coefficient_layout(info)
    blocks = empty_bytes(BLOCK_BYTES * len(layout) * down * across)
    if not decode.read_units(file, info, readers, 0, layout, (0, 0, down, across), blocks):
        return empty_bytes(0)
    by_unit = recast(blocks, u8, down * across, len(layout), BLOCK_BYTES)
    return _packed(file, info, orientation, by_unit)


@entry()
def to_pixels(file: Array, readers: tuple[int, int]) -> Array:
    """Decode a whole file to grey or RGB, ignoring EXIF. The result is empty if it is declined."""
    info, is_valid = decode.parsed(file)
    height, width, depth = info[header.HEIGHT], info[header.WIDTH], info[header.COMPONENTS]
    if is_valid:
        image = recast(empty_bytes(height * width * depth), u8, height, width, depth)
        if decode.fill(file, info, readers, 0, 1, (0, 0, height, width), image):
            return image
    return recast(empty_bytes(0), u8, 0, 0, 0)
