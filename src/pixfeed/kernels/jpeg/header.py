"""Parses the segments before a JPEG's scan. Every read is checked against the file's length."""

import numpy as np

from pixfeed.base.jpeg_tags import COEFFICIENT_HEADER_BYTES, COEFFICIENT_TAG, TILE_TAG
from pixfeed.base.limits import MAX_PIXELS
from pixfeed.kernels.core.compiler import Array, i64, internal
from pixfeed.kernels.jpeg import markers

# The cells of `info`. A table is recorded as its offset in the file: from QUANT, DC and AC on,
# one for each component; the rest is scratch for the tables as the file numbers them.
HEIGHT, WIDTH, COMPONENTS, WIDE, TALL, INTERVAL, SCAN, TILES, TILES_SIZE = range(9)
ORIENTATION, FORM = 9, 10
QUANT, DC, AC, IDS, _QUANTS, CODES = 11, 14, 17, 20, 23, 27
INFO_SIZE = 35
BASELINE, PROGRESSIVE, COEFFICIENTS = range(3)  # the forms
UNCLEAR = -1  # an orientation that is left to Pillow. With no EXIF block it is 0.

# The byte offsets of the fields in a coefficient file's header.
HEIGHT_AT, WIDTH_AT, COMPONENTS_AT, TALL_AT, WIDE_AT, ORIENTATION_AT = 8, 10, 12, 13, 14, 15
BAD_TABLE_BITS = 0xCC  # set in a scan's table selector if the DC or AC table number exceeds 3
_NO_SUBSAMPLING = 0x11  # sampling factors of 1 x 1
_RED_ID = ord("R")  # libjpeg takes a file whose first component has this id for RGB

# EXIF data is a TIFF directory.
_LITTLE_ENDIAN, _BIG_ENDIAN = 0x4949, 0x4D4D  # "II" and "MM"
_TIFF_MAGIC = 42
_ENTRY_BYTES = 12
_ORIENTATION_TAG = 0x0112
_SHORT_TYPE = 3
_VALUE_BYTES = np.array([0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8])  # of each of TIFF's types
_TAG = np.frombuffer(TILE_TAG, np.uint8)
_COEFFICIENT_TAG = np.frombuffer(COEFFICIENT_TAG, np.uint8)
_EXIF = np.frombuffer(b"Exif\0\0", np.uint8)
_JFIF = np.frombuffer(b"JFIF\0", np.uint8)
_ADOBE = np.frombuffer(b"Adobe", np.uint8)


@internal(inline=True)
def word(file: Array, at: int) -> int:
    return int(i64(file[at]) << 8 | i64(file[at + 1]))


@internal(inline=True)
def grid(info: Array) -> tuple[int, int]:
    """Return the number of MCUs down and across."""
    return (info[HEIGHT] - 1) // (8 * info[TALL]) + 1, (info[WIDTH] - 1) // (8 * info[WIDE]) + 1


@internal()
def _starts(file: Array, at: int, end: int, text: Array) -> bool:
    same = at + len(text) <= end
    for k in range(len(text)):
        same = same and file[at + k] == text[k]
    return same


@internal()
def _number(file: Array, at: int, size: int, little: bool) -> int:
    value = 0
    for k in range(size):
        value = value << 8 | i64(file[at + size - 1 - k if little else at + k])
    return value


@internal()
def _orientation(file: Array, tiff: int, end: int) -> int:
    """Return the EXIF orientation from 1 to 8, or UNCLEAR if the block is malformed before it."""
    if tiff + 8 > end:
        return UNCLEAR
    little = file[tiff] == _LITTLE_ENDIAN >> 8
    at = tiff + _number(file, tiff + 4, 4, little)
    if at + 2 > end:
        return UNCLEAR
    found = 0
    is_valid = word(file, tiff) == (_LITTLE_ENDIAN if little else _BIG_ENDIAN)
    is_valid = is_valid and _number(file, tiff + 2, 2, little) == _TIFF_MAGIC
    for entry in range(at + 2, at + 2 + _ENTRY_BYTES * _number(file, at, 2, little), _ENTRY_BYTES):
        if entry + _ENTRY_BYTES > end:
            return UNCLEAR
        kind, count = _number(file, entry + 2, 2, little), _number(file, entry + 4, 4, little)
        if _number(file, entry, 2, little) == _ORIENTATION_TAG:
            value = _number(file, entry + 8, 2, little)
            if found or kind != _SHORT_TYPE or value > 8:
                return UNCLEAR
            if value > 1 and not (is_valid and count == 1):
                return UNCLEAR
            found = max(value, 1)
        elif kind < len(_VALUE_BYTES) and count * _VALUE_BYTES[kind] > 4:
            # Pillow stops at a value that is stored outside the block.
            reach = _number(file, entry + 8, 4, little) + count * _VALUE_BYTES[kind]
            is_valid = is_valid and tiff + reach <= end
        else:
            is_valid = is_valid and kind < len(_VALUE_BYTES)
    return max(found, 1)


@internal()
def _frame(file: Array, at: int, end: int, info: Array) -> bool:
    if at + 6 > end or file[at] != 8 or info[COMPONENTS]:
        return False
    count = i64(file[at + 5])
    if (count != 1 and count != 3) or at + 6 + 3 * count != end:
        return False
    info[HEIGHT], info[WIDTH], info[COMPONENTS] = word(file, at + 1), word(file, at + 3), count
    for c in range(count):
        sampling = i64(file[at + 7 + 3 * c])
        info[IDS + c], info[QUANT + c] = file[at + 6 + 3 * c], file[at + 8 + 3 * c]
        if info[QUANT + c] > 3 or (c > 0 and sampling != _NO_SUBSAMPLING):
            return False
        if c == 0:
            info[WIDE], info[TALL] = sampling >> 4, sampling & 15
    usual = 1 <= info[WIDE] <= 2 and 1 <= info[TALL] <= 2
    if count == 1:  # one component is never interleaved, whatever its sampling says
        info[WIDE] = info[TALL] = 1
    return bool(usual and 0 < info[HEIGHT] * info[WIDTH] <= MAX_PIXELS)


@internal()
def read_tables(file: Array, at: int, end: int, info: Array, huffman: bool) -> bool:
    """Record in `info` where a segment's Huffman or quantization tables start. False if invalid."""
    while at < end:
        kind, number = i64(file[at]) >> 4, i64(file[at]) & 15
        # Kind 1 is an AC table, or 16-bit quantization steps, which overflow libjpeg's SIMD.
        if number > 3 or kind > (1 if huffman else 0) or at + 17 > end:
            return False
        info[(CODES + 4 * kind if huffman else _QUANTS) + number] = at + 1
        size = 64
        if huffman:
            size = 16
            for k in range(16):
                size += file[at + 1 + k]
        at += 1 + size
    return at == end


@internal()
def _find_quantizers(info: Array) -> bool:
    for c in range(info[COMPONENTS]):
        info[QUANT + c] = info[_QUANTS + info[QUANT + c]]
        if info[QUANT + c] == 0:
            return False
    return bool(info[COMPONENTS] > 0)


@internal()
def _scan(file: Array, at: int, end: int, info: Array) -> bool:
    count = info[COMPONENTS]
    if info[FORM] == PROGRESSIVE:  # its scans are parsed as they come, from this one's marker on
        info[SCAN] = at - 4
        return bool(info[INTERVAL] == 0)
    if count == 0 or at + 4 + 2 * count != end or file[at] != count:
        return False
    for c in range(count):
        tables = i64(file[at + 2 + 2 * c])
        if file[at + 1 + 2 * c] != info[IDS + c] or tables & BAD_TABLE_BITS:
            return False
        info[DC + c], info[AC + c] = info[CODES + (tables >> 4)], info[CODES + 4 + (tables & 3)]
        if info[DC + c] == 0 or info[AC + c] == 0:
            return False
    info[SCAN] = end
    return bool(word(file, end - 3) == 63 and file[end - 1] == 0)


@internal()
def _coefficient_header(file: Array, info: Array) -> bool:
    """Parse a coefficient file's header. info[SCAN] is where its group lengths start."""
    count = info[COMPONENTS] = i64(file[COMPONENTS_AT])
    info[HEIGHT], info[WIDTH] = word(file, HEIGHT_AT), word(file, WIDTH_AT)
    info[TALL], info[WIDE] = file[TALL_AT], file[WIDE_AT]
    info[ORIENTATION] = file[ORIENTATION_AT]
    info[FORM], info[SCAN] = COEFFICIENTS, COEFFICIENT_HEADER_BYTES + 64 * count
    for c in range(3):
        info[QUANT + c] = COEFFICIENT_HEADER_BYTES + 64 * c
    densest = 2 if count == 3 else 1
    return bool(
        (count == 1 or count == 3)
        and 1 <= info[TALL] <= densest
        and 1 <= info[WIDE] <= densest
        and 1 <= info[ORIENTATION] <= 8
        and 0 < info[HEIGHT] * info[WIDTH] <= MAX_PIXELS
        and info[SCAN] <= len(file)
    )


@internal()
def parse(file: Array, info: Array) -> bool:
    """Fill `info`, which starts as zeros. Return whether the file is supported grey or YCbCr."""
    if len(file) > COEFFICIENT_HEADER_BYTES and _starts(file, 0, len(file), _COEFFICIENT_TAG):
        return _coefficient_header(file, info)
    if len(file) < 4 or word(file, 0) != markers.SOI:
        return False
    at, jfif, adobe = 2, False, -1
    while at + 4 <= len(file) and file[at] == markers.PREFIX:
        marker, end = word(file, at), at + 2 + word(file, at + 2)
        at += 4
        is_valid = at <= end <= len(file)
        if not is_valid:
            return False
        if markers.SOF0 <= marker <= markers.SOF2:
            info[FORM] = PROGRESSIVE if marker == markers.SOF2 else BASELINE
            is_valid = _frame(file, at, end, info)
        elif marker == markers.DHT or marker == markers.DQT:
            is_valid = read_tables(file, at, end, info, marker == markers.DHT)
        elif marker == markers.DRI and end == at + 2:
            info[INTERVAL] = word(file, at)
        elif marker == markers.SOS:
            rgb = not jfif and (adobe == 0 or (adobe < 0 and info[IDS] == _RED_ID))
            is_plain = _find_quantizers(info) and (info[COMPONENTS] == 1 or not rgb)
            return is_plain and _scan(file, at, end, info)
        elif marker == markers.APP0:
            jfif = jfif or (end - at >= 14 and _starts(file, at, end, _JFIF))
        elif marker == markers.APP1 and _starts(file, at, end, _EXIF):
            orientation, before = _orientation(file, at + 6, end), info[ORIENTATION]
            info[ORIENTATION] = (
                orientation if before == 0 or orientation == before == 1 else UNCLEAR
            )
        elif marker == markers.APP14 and end - at >= 12 and _starts(file, at, end, _ADOBE):
            adobe = i64(file[at + 11])
        elif marker == markers.TILES and _starts(file, at, end, _TAG):
            info[TILES], info[TILES_SIZE] = at + len(_TAG), end - at - len(_TAG)
        else:
            is_valid = markers.APP0 <= marker <= markers.APP15 or marker == markers.COM
        if not is_valid:
            return False
        at = end
    return False
