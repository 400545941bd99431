"""Reading and writing of image files with Pillow, for all that the compiled decoders decline."""

import contextlib
import io
import math
import re
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.base.jpeg_tags import COEFFICIENT_HEADER_BYTES, COEFFICIENT_TAG, TILE_MARKER, TILE_TAG
from pixfeed.codecs import other_kinds
from pixfeed.codecs.conversion import (
    AS_PILLOW,
    Conversion,
    composited,
    has_transparency,
    is_class_map,
)

if TYPE_CHECKING:
    from PIL.Image import Image

SNIFF_BYTES = 16
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "COEFFICIENTS": re.escape(COEFFICIENT_TAG),  # pixfeed's own, which Pillow cannot open
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM....\0\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PPM": rb"P[1-6]\s+[#\d]",
    "AVIF": rb"....ftypavi[fs]",
}
_SNIFFER = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), s) for name, s in _SIGNATURES.items()), re.DOTALL
)
_SMALL_CHUNK = 512  # bytes, which cannot inflate to a megabyte
_BITS_PER_SAMPLE, _ORIENTATION, _SAMPLES_PER_PIXEL, _SAMPLE_FORMAT = 258, 274, 277, 339  # tags
_SAMPLE_KINDS = {2: "i", 3: "f"}  # any other is unsigned
_SIDEWAYS = (5, 6, 7, 8)  # the orientations that swap height and width
_MOST_PILLOW_BANDS = 6  # in a TIFF; past this Pillow also logs an error
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # JPEG's baseline, extended and progressive frames
_EXIF_MARKER, _SCAN_MARKER = 0xE1, 0xDA
_TABLE_MARKERS = (0xC4, 0xDB, 0xDD, 0xFE)  # Huffman and quantisation tables, restarts, comments
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Fewer MCUs to a tile waste less decoding left of a crop, but each tile costs about six bytes.
_TILE_UNITS = 4
_MOST_TILES = 32_000


def sniff(head: bytes) -> str | None:
    """Return Pillow's name for the format that starts with `head`, or None if unsupported."""
    found = _SNIFFER.match(head)
    return found.lastgroup if found else None


def _without_large_metadata(png: bytes) -> bytes:
    """Drop large profile and text chunks, since Pillow refuses any that inflate past 1 MB."""
    at = 8
    while at + 8 <= len(png):
        length, name = struct.unpack_from(">I4s", png, at)
        end = at + length + 12
        if name in (b"iCCP", b"zTXt", b"iTXt") and length > _SMALL_CHUNK and end <= len(png):
            png = png[:at] + png[end:]
        else:
            at = end
    return png


def tiff_samples(data: bytes) -> tuple[int, np.dtype] | None:
    """Return a TIFF's band count and dtype, or None if its tags are damaged.

    This also works for files that Pillow cannot open.
    """
    from PIL import Image

    with contextlib.suppress(Exception):
        tags = Image.Exif()
        tags.load_from_fp(io.BytesIO(data))
        bits = np.max(tags.get(_BITS_PER_SAMPLE, 1))
        size = next(size for size in (1, 2, 4, 8) if bits <= 8 * size)
        kind = _SAMPLE_KINDS.get(int(np.max(tags.get(_SAMPLE_FORMAT, 1))), "u")
        return int(tags.get(_SAMPLES_PER_PIXEL, 1)), np.dtype(f"{kind}{size}")
    return None


def _why_unopened(kind: str, data: bytes) -> str:
    if kind == "JPEG" and re.search(rb"\xff[\xc1\xc2\xc3]\0[\x0b\x11][\x0c\x10]", data):
        return "it is a JPEG of 12 or 16 bits, which Pillow cannot read; convert it to PNG or TIFF"
    if kind == "TIFF" and (samples := tiff_samples(data)):
        remedy = "pass dtype='float32' or 'uint16' to keep its values"
        return f"it is a TIFF with {samples[0]} bands of {samples[1]}; {remedy}"
    return f"the {kind} header is damaged, or of a kind Pillow cannot read"


@contextlib.contextmanager
def opened(data: bytes) -> Iterator["Image"]:
    """Open an image with Pillow, and turn every failure into a DataError that says why."""
    from PIL import Image, UnidentifiedImageError

    kind = sniff(data[:SNIFF_BYTES])
    if kind is None:
        what = f"is not an image that pixfeed reads (it starts with {data[:12]!r})"
        if other := other_kinds.kind_of(data[: other_kinds.HEAD_BYTES]):
            what = f"is not an image that pixfeed reads: it is {other}"
        raise DataError(f"the file {what if data else 'is empty'}")
    if kind == "COEFFICIENTS":  # the compiled decoder reads every valid one
        raise DataError("its coefficients are damaged; pack it again")
    if kind == "PNG":
        data = _without_large_metadata(data)
    if kind == "TIFF" and (tiff_samples(data) or (1,))[0] > _MOST_PILLOW_BANDS:
        raise DataError(_why_unopened(kind, data))
    too_large = f"the limit of {limits.MAX_PIXELS:,} pixels"
    try:
        with Image.open(io.BytesIO(data), formats=[kind]) as image:
            if image.width * image.height > limits.MAX_PIXELS:
                raise DataError(f"the image is {image.height} x {image.width}, past {too_large}")
            yield image
    except DataError:
        raise
    except MemoryError:
        raise DataError("there is not enough memory to decode it") from None
    except Image.DecompressionBombError as error:
        raise DataError(f"the image is past {too_large}") from error
    except UnidentifiedImageError as error:
        raise DataError(_why_unopened(kind, data)) from error
    except Exception as error:  # Pillow's plugins fail in many ways on damaged files
        reason = str(error) or type(error).__name__
        raise DataError(f"the {kind} file is truncated or damaged ({reason})") from error


def _orientation_in(block: bytes) -> int:
    if not block:
        return 1
    from PIL import Image

    with contextlib.suppress(Exception):  # a damaged block means no rotation
        exif = Image.Exif()
        exif.load(block)
        return int(exif[_ORIENTATION]) if exif[_ORIENTATION] in range(1, 9) else 1
    return 1


def orientation_of(image: "Image") -> int:
    """Read the orientation from the EXIF block alone, as the compiled decoder does.

    A TIFF gives 1, since Pillow rotates it itself.
    """
    return 1 if image.format == "TIFF" else _orientation_in(image.info.get("exif", b""))


def upright(image: "Image", orientation: int) -> "Image":
    from PIL import ImageOps

    if orientation == 1:
        return image
    image.info.clear()  # or Pillow would rewrite the EXIF block, which fails on many
    image.getexif()[_ORIENTATION] = orientation
    return ImageOps.exif_transpose(image)


class Header(NamedTuple):
    """An image's stored height and width, and its EXIF orientation, from 1 to 8."""

    stored: tuple[int, int]
    orientation: int = 1

    def size(self, exif: bool) -> tuple[int, int]:
        """Return the height and width that `decode` gives."""
        height, width = self.stored
        return (width, height) if exif and self.orientation in _SIDEWAYS else (height, width)


def jpeg_header(head: bytes) -> Header | None:
    """Parse an ordinary JPEG's header, ten times faster than Pillow. Other files give None."""
    if head.startswith(COEFFICIENT_TAG) and len(head) >= COEFFICIENT_HEADER_BYTES:
        height, width, orientation = struct.unpack_from(">HH3xB", head, len(COEFFICIENT_TAG))
        if not 0 < height * width <= limits.MAX_PIXELS:
            return None
        return Header((height, width), orientation)
    at = 2
    block = b""
    size = None
    while head.startswith(b"\xff\xd8") and at + 10 <= len(head) and head[at] == 0xFF:
        marker, length, bits, height, width = struct.unpack_from(">xBHBHH", head, at)
        if marker == _EXIF_MARKER and head.startswith(b"Exif\0\0", at + 4):
            block += head[at + (10 if block else 4) : at + 2 + length]
        elif marker in _FRAME_MARKERS:  # EXIF may still follow, up to the first scan
            if bits != 8 or not 0 < height * width <= limits.MAX_PIXELS:
                return None
            size = height, width
        elif marker not in _TABLE_MARKERS and not 0xE0 <= marker <= 0xEF:
            break
        at += 2 + length
    return Header(size, _orientation_in(block)) if size else None


def header(data: bytes) -> Header:
    """Return the header of an image in any format. `data` must be the whole file."""
    if found := jpeg_header(data):
        return found
    with opened(data) as image:
        if image.format == "PNG" and "exif" not in image.info and b"eXIf" in data:
            image.load()  # the block may follow the pixels
        return Header((image.height, image.width), orientation_of(image))


def stored_size(data: bytes) -> tuple[int, int]:
    """Return the height and width before EXIF rotation, from the start of a file."""
    if data.startswith(COEFFICIENT_TAG):
        return header(data).stored
    with opened(data) as image:
        return image.height, image.width


def _uncompressed(image: Any, data: bytes) -> np.ndarray | None:
    """Return a view of a TIFF's pixels if they are raw, upright and contiguous, or else None.

    Pillow would copy them three times.
    """
    if image.format != "TIFF" or not image.tile or image.tag_v2.get(_ORIENTATION, 1) != 1:
        return None
    shape = (image.height, image.width, len(image.mode))
    start = image.tile[0].offset
    for codec, (left, top, right, _), offset, layout in image.tile:
        is_plain = (codec, layout, left, right) == ("raw", (image.mode, 0, 1), 0, image.width)
        if not is_plain or offset != start + top * shape[1] * shape[2]:
            return None
    flat = np.frombuffer(data, np.uint8)[start : start + math.prod(shape)]
    return flat.reshape(shape) if flat.size == math.prod(shape) else None


def decode(
    data: bytes, channels: int = 3, exif: bool = True, conversion: Conversion = AS_PILLOW
) -> np.ndarray:
    """Decode the first frame to uint8 height x width x channels."""
    from PIL import Image

    with opened(data) as image:
        pixels = _uncompressed(image, data) if image.mode == _MODES[channels] else None
        if pixels is not None:
            return pixels
        image.load()
        kind = image.format
        orientation = orientation_of(image) if exif else 1
        if image.mode.startswith("I;16") or (image.mode == "I" and kind == "PPM"):
            # Pillow would clip these to white; it keeps the high byte of 16-bit colour.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif channels == 1 and not conversion.narrows and is_class_map(image):
            image = Image.fromarray(np.asarray(image))
        elif has_transparency(image) and conversion.composites(kind, channels):
            image = composited(image, conversion)
        if channels != 4:
            image.info.pop("transparency", None)  # or Pillow warns that it is being lost
        if image.mode != _MODES[channels]:
            image = image.convert(_MODES[channels])
        return np.atleast_3d(np.asarray(upright(image, orientation)))


def converted(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Change the number of channels of uint8 pixels with Pillow's `convert`."""
    from PIL import Image

    if pixels.shape[2] == channels:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def encode(pixels: np.ndarray, kind: str, **options: object) -> bytes:
    """Encode uint8 pixels with 1, 3 or 4 channels. `kind` and `options` go to Pillow."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, kind, **options)
    return file.getvalue()


def encode_tiled(pixels: np.ndarray, quality: int) -> bytes:
    """Encode a 4:2:0 JPEG with restart markers, indexed in a segment that other decoders skip."""
    height, width, channels = pixels.shape
    side = 8 if channels == 1 else 16
    units = -(-height // side) * -(-width // side)
    interval = max(_TILE_UNITS * (16 // side), -(-units // _MOST_TILES))
    sampling = {} if channels == 1 else {"subsampling": "4:2:0"}
    data = encode(pixels, "JPEG", quality=quality, restart_marker_blocks=interval, **sampling)
    at, marker = 2, 0
    while marker != _SCAN_MARKER:
        marker, length = struct.unpack_from(">xBH", data, at)
        at += 2 + length
    ends = [found.end() for found in re.finditer(rb"\xff[\xd0-\xd7\xd9]", data[at:])]
    lengths = np.diff(ends, prepend=0)
    if lengths.max() > 0xFFFF:  # the decoder then finds the markers for itself
        return data
    index = TILE_TAG + lengths.astype(">u2").tobytes()
    after_jfif = 4 + struct.unpack_from(">H", data, 4)[0]
    segment = struct.pack(">BBH", 0xFF, TILE_MARKER, len(index) + 2) + index
    return data[:after_jfif] + segment + data[after_jfif:]
