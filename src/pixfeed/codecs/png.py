"""Inflation of common 8-bit PNGs to filtered scanlines. Other PNGs are left to Pillow."""

import struct
import zlib
from typing import NamedTuple

from pixfeed.base import limits

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_CHANNELS = {0: 1, 2: 3, 3: 1, 6: 4}  # by colour type
_PALETTE = 3
_FIRST_CHUNK_END = 33
_MOST_INFLATION = 1032  # the highest compression ratio of deflate
# Chunks that change what Pillow gives: a colour key, an orientation, or frames.
_FOR_PILLOW = (b"tRNS", b"eXIf", b"acTL")


class Lines(NamedTuple):
    """A PNG's filtered scanlines. Each starts with one byte for its filter type."""

    height: int
    width: int
    channels: int
    data: bytearray


def lines_of(file: bytes | memoryview, indices: bool = False) -> Lines | None:
    """Inflate a PNG's scanlines, or return None if Pillow must decode the file.

    With `indices`, a palette file is accepted too, and gives its indices.
    """
    import deflate

    if len(file) < _FIRST_CHUNK_END or file[: len(_START)] != _START:
        return None
    width, height, bits, colour, *methods, crc = struct.unpack_from(">2I5BI", file, len(_START))
    if bits != 8 or colour not in _CHANNELS or (colour == _PALETTE and not indices) or any(methods):
        return None
    if crc != zlib.crc32(file[12:29]) or not 0 < height * width <= limits.MAX_PIXELS:
        return None
    parts = []
    at = _FIRST_CHUNK_END
    name = b""
    while name != b"IEND":
        if at + 12 > len(file):
            return None
        length, name = struct.unpack_from(">I4s", file, at)
        if name in _FOR_PILLOW or (name == b"tEXt" and file[at + 8 : at + 13] == b"exif\0"):
            return None
        if name == b"IDAT":
            parts.append(file[at + 8 : at + 8 + length])
        at += length + 12
    size = height * (width * _CHANNELS[colour] + 1)
    if size > _MOST_INFLATION * len(file):
        return None
    try:
        data = deflate.zlib_decompress(b"".join(parts), size)
    except (deflate.DeflateError, ValueError):
        return None
    return Lines(height, width, _CHANNELS[colour], data) if len(data) == size else None
