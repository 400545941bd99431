"""Decoding of images that are not 8-bit RGB: 16 bits, floats, many bands, or class ids."""

import contextlib
import io
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError, require
from pixfeed.codecs import image_files, npy
from pixfeed.codecs.conversion import DEFAULT, IGNORE, Conversion, refuse_hidden

if TYPE_CHECKING:
    from PIL.Image import Image

_PNG_DEPTH, _PNG_COLOUR = 24, 25  # byte offsets in the header
_PNG_GREY, _PNG_GREY_ALPHA = 0, 4
_PNG_BANDS = {_PNG_GREY: 1, _PNG_GREY_ALPHA: 2, 2: 3, 6: 4}
# A binary PGM or PPM: its kind, width, height and greatest value, with comments between them.
_PPM_HEADER = re.compile(rb"P([56])" + rb"(?:\s|#[^\r\n]*+)++(\d{1,9})" * 3 + rb"\s")
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "F")
_TIFF_SUBFILE, _THUMBNAIL_OR_MASK = 254, 0b101  # a tag, and its bits
_FIRST_PAGE = "Pass dtype='uint8' to keep only its first page and bands, or skip_bad=True"
_LUMA = (0.299, 0.587, 0.114)
_BRIGHT_UINT8 = 128  # lower values may be counts or depths that happened to fit in uint8
# A 16-bit image may be cut to its high bytes if it reaches this value and keeps this many levels.
_BRIGHT_ENOUGH, _LEVELS_ENOUGH = 1 << 14, 64


class Depth(NamedTuple):
    """The dtype and bands of a file that is not an 8-bit image. `bands` covers all pages."""

    dtype: np.dtype
    bands: int
    pages: int = 1


def _tiff_pages(image: "Image") -> int:
    """Count a TIFF's pages, leaving out thumbnails and the lower levels of a pyramid."""
    from PIL import ImageSequence

    width, height = image.size
    count = 0
    for page in ImageSequence.Iterator(image):
        is_alike = abs(page.width * height - page.height * width) <= width + height
        is_reduced = page.width < width and (is_alike or 4 * max(page.size) <= max(width, height))
        is_marked = page.tag_v2.get(_TIFF_SUBFILE, 0) & _THUMBNAIL_OR_MASK  # type: ignore[attr-defined]
        if page.tell() == 0 or not (is_reduced or is_marked):
            count += 1
    return count


def _tiff_depth(data: bytes) -> Depth | None:
    if (samples := image_files.tiff_samples(data)) is None:
        return None
    bands, dtype = samples
    pages = 1
    is_8_bit = False
    with contextlib.suppress(DataError), image_files.opened(data) as image:
        is_8_bit = dtype == np.uint8 and bands <= 4
        pages = _tiff_pages(image)
    return None if is_8_bit and pages == 1 else Depth(dtype, bands * pages, pages)


def depth_of(data: bytes) -> Depth | None:
    """Return a file's depth, or None for an ordinary 8-bit image.

    `data` must be the whole file for a TIFF. For other formats the header is enough.
    """
    kind = image_files.sniff(data)
    if kind == "PNG" and len(data) > _PNG_COLOUR and data[_PNG_DEPTH] == 16:
        return Depth(np.dtype(np.uint16), _PNG_BANDS.get(data[_PNG_COLOUR], 1))
    if kind == "PPM" and (header := _PPM_HEADER.match(data)) and int(header[4]) > 255:
        return Depth(np.dtype(np.uint16), 1 if header[1] == b"5" else 3)
    return _tiff_depth(data) if kind == "TIFF" else None


def _png_bytes(data: bytes, unpacking: str, exif: bool) -> np.ndarray:
    with image_files.opened(data) as image:
        tile: Any = image.tile  # type: ignore[attr-defined]
        tile[0] = tile[0]._replace(args=unpacking.format(image.mode))
        return _upright(image, exif).astype(np.uint16)


def _deep_colour_png(data: bytes, exif: bool) -> np.ndarray:
    """Decode a 16-bit colour PNG in two passes, since Pillow keeps one byte of each value."""
    if data[_PNG_COLOUR] == _PNG_GREY_ALPHA:  # its four bytes fit RGBA as they are
        both = _png_bytes(data, "RGBA", exif)
        high, low = both[..., 0::2], both[..., 1::2]
    else:
        high, low = _png_bytes(data, "{};16B", exif), _png_bytes(data, "{};16L", exif)
    return np.asarray(high << 8 | low)


def _upright(image: "Image", exif: bool, palette: bool = False) -> np.ndarray:
    image.load()
    orientation = image_files.orientation_of(image) if exif else 1
    is_plain = image.mode in _PLAIN_MODES or image.mode.startswith("I;16")
    if not is_plain and not (palette and image.mode in ("P", "1")):
        image = image.convert("L" if image.mode == "1" else "RGB")
    pixels = np.atleast_3d(np.asarray(image_files.upright(image, orientation)))
    return (pixels != 0).astype(np.uint8) if pixels.dtype == bool else pixels


def _deep_ppm(data: bytes, bands: int) -> np.ndarray:
    """Decode a 16-bit PPM without Pillow, which would rescale by the header's maximum."""
    header: Any = _PPM_HEADER.match(data)
    height, width = image_files.stored_size(data)
    if len(data) < header.end() + 2 * height * width * bands:
        raise DataError("the PPM file is truncated")
    return np.ndarray((height, width, bands), ">u2", data, header.end()).astype(np.uint16)


def _tiff_pixels(data: bytes, depth: Depth) -> np.ndarray:
    """Decode all full-size pages of a TIFF into one channels-last array."""
    tifffile = require("tifffile", "A TIFF of this depth or number of bands", "'pixfeed[tiff]'")
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            first = file.series[0]
            stack = [series for series in file.series if series.shape == first.shape]
            if first.size * len(stack) > 4 * limits.MAX_PIXELS:
                raise DataError(f"the image is {first.shape}, past the limit on pixels")
            sides = first.axes.index("Y"), first.axes.index("X")
            parts = [np.moveaxis(series.asarray(), sides, (0, 1)) for series in stack]
    except DataError:
        raise
    except Exception as error:  # its codecs fail in many ways, or ask for imagecodecs
        raise DataError(f"tifffile cannot read the TIFF file: {error}") from error
    pixels = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)
    if pixels.shape[2] < depth.bands:
        raise DataError(f"its {depth.pages} pages differ in size or kind. {_FIRST_PAGE}")
    return pixels


def array_pixels(data: bytes, channels_first: bool = False) -> np.ndarray:
    """Read a .npy file that holds one image, as height x width x bands."""
    header = npy.read_header(io.BytesIO(data), "the file", len(data))
    if len(header.shape) not in (2, 3) or header.dtype.kind not in "iufb" or 0 in header.shape:
        raise DataError(f"it holds {header.dtype}{list(header.shape)}, which is not an image")
    pixels = np.ndarray(header.shape, header.dtype, data, header.offset, header.strides)
    if channels_first and pixels.ndim == 3:
        return np.moveaxis(pixels, 0, -1)
    return np.atleast_3d(pixels)


def as_stored(data: bytes, exif: bool, palette: bool = False) -> np.ndarray:
    """Decode a file with its own values and bands. `palette` keeps palette indices."""
    if data.startswith(npy.MAGIC):
        return array_pixels(data)
    kind, depth = image_files.sniff(data), depth_of(data)
    if depth is not None and kind == "PPM":
        return _deep_ppm(data, depth.bands)
    if depth is not None and depth.bands > 1:
        return _deep_colour_png(data, exif) if kind == "PNG" else _tiff_pixels(data, depth)
    try:
        with image_files.opened(data) as image:
            pixels = _upright(image, exif, palette)
    except DataError:
        if kind != "TIFF" or depth is None:
            raise
        return _tiff_pixels(data, depth)
    return pixels if depth is None else pixels.astype(depth.dtype, copy=False)


def cast(pixels: np.ndarray, dtype: np.dtype, remedy: str) -> np.ndarray:
    """Cast pixels to `dtype`. Raises DataError if an integer dtype would change a value."""
    with np.errstate(invalid="ignore"):
        result = np.ascontiguousarray(pixels, dtype)
    if dtype.kind != "f" and not np.can_cast(pixels.dtype, dtype) and (result != pixels).any():
        found = f"{pixels.dtype.name} from {pixels.min()} to {pixels.max()}"
        raise DataError(f"its values are {found}, which {dtype} cannot hold; {remedy}")
    return result


def _without_alpha(layer: np.ndarray, kind: str | None, conversion: Conversion) -> np.ndarray:
    if layer.dtype.kind != "u" or not conversion.composites(kind, 3):
        return layer[..., :-1]
    full = np.iinfo(layer.dtype).max
    alpha = layer[..., -1:] / full
    background = np.multiply(conversion.colour, full / 255)
    if layer.shape[2] != 4:
        background = background @ _LUMA
    shown = np.rint(layer[..., :-1] * alpha + background * (1 - alpha)).astype(layer.dtype)
    if conversion.background == DEFAULT:
        refuse_hidden(layer, shown)
    return np.asarray(shown)


def _with_channels(pixels: np.ndarray, channels: int | None) -> np.ndarray:
    """Convert between grey and RGB, or add an opaque alpha band to unsigned pixels."""
    bands, dtype = pixels.shape[2], pixels.dtype
    if channels in (None, bands):
        return pixels
    if (bands, channels) == (3, 1):
        grey = np.atleast_3d(pixels @ _LUMA)
        return (grey if dtype.kind == "f" else np.rint(grey)).astype(dtype)
    if (bands, channels) in ((1, 3), (2, 4)):
        return pixels[..., [0, 0, 0, 1][:channels]]
    if bands in (1, 3) and dtype.kind == "u":
        opaque = np.full_like(pixels[..., 0], np.iinfo(dtype).max)
        return np.dstack([_with_channels(pixels, 3), opaque])
    raise DataError(
        f"it has {bands} bands, which cannot become channels={channels}; leave that out"
    )


def _decode_8_bit(
    data: bytes, channels: int | None, exif: bool, conversion: Conversion
) -> np.ndarray:
    """Decode an 8-bit image. With `channels=None` the file's mode decides the channels."""
    if channels is None:
        with image_files.opened(data) as image:
            has_alpha = image.mode == "RGBA" and conversion.background in (DEFAULT, IGNORE)
            channels = 1 if image.mode in ("1", "L", "LA") else 3
            if has_alpha:
                channels = 4
    return image_files.decode(data, channels, exif, conversion)


def decode(
    data: bytes,
    dtype: np.dtype,
    channels: int | None,
    exif: bool,
    conversion: Conversion,
    is_inferred: bool = False,
) -> np.ndarray:
    """Decode a file to `dtype` without scaling its values.

    Alpha stays a band unless `channels` is 1 or 3, or the background is a colour. `is_inferred`
    means that the dtype is that of most other files, and was not chosen by the user.
    """
    kind = image_files.sniff(data)
    remedy = "pass dtype='float32'"
    depth = depth_of(data)
    if kind is not None and depth is None:
        pixels = _decode_8_bit(data, channels, exif, conversion)
        if is_inferred and dtype == np.uint16 and pixels.max() >= _BRIGHT_UINT8:
            raise DataError(
                f"it is an 8-bit image among files of {dtype}, so it is on another scale. Pass "
                f"dtype='uint8' to make them all 8-bit, or dtype='{dtype}' to keep its values"
            )
        return cast(pixels, dtype, remedy)
    pixels = as_stored(data, exif)
    if depth is not None and depth.pages > 1 and channels not in (None, pixels.shape[2]):
        raise DataError(f"its {depth.pages} pages cannot become channels={channels}. {_FIRST_PAGE}")
    is_opaque = channels in (1, 3) or conversion.background not in (DEFAULT, IGNORE)
    if pixels.shape[2] in (2, 4) and is_opaque:
        pixels = _without_alpha(pixels, kind, conversion)
    return cast(_with_channels(pixels, channels), dtype, remedy)


def _survives_as_high_bytes(pixels: np.ndarray) -> bool:
    if pixels.dtype != np.uint16:
        return False
    counts = np.bincount(pixels.ravel(), minlength=1 << 16)
    levels = np.count_nonzero(counts)
    kept = np.count_nonzero(counts.reshape(256, 256).any(axis=1))
    is_exact = not (np.flatnonzero(counts) % 257).any()  # uint8 values saved with 16 bits
    keeps_detail = kept >= levels or kept >= _LEVELS_ENOUGH
    return is_exact or bool(pixels.max() >= _BRIGHT_ENOUGH and keeps_detail)


def as_bytes(data: bytes, channels: int, exif: bool, conversion: Conversion) -> np.ndarray:
    """Decode a file of a uint8 dataset. Raises DataError if a deeper file would lose content."""
    if conversion.narrows or (depth := depth_of(data)) is None:
        return image_files.decode(data, channels, exif, conversion)
    is_png = image_files.sniff(data) == "PNG"
    if depth.dtype == np.uint8 or depth.pages > 1 or not (is_png or depth.bands in (1, 3)):
        found = (
            f"{depth.pages} pages" if depth.pages > 1 else f"{depth.bands} bands of {depth.dtype}"
        )
        raise DataError(f"it has {found}, but the dataset is of 8-bit images. {_FIRST_PAGE}")
    pixels = as_stored(data, exif)
    colours = pixels[..., :-1] if depth.bands in (2, 4) else pixels
    if _survives_as_high_bytes(colours):
        pixels = pixels >> 8
    wider = "uint16" if depth.dtype == np.uint16 else "float32"
    remedy = (
        f"the dataset is of 8-bit images. Pass dtype='{wider}', channels={channels} to keep "
        "every file's values, or dtype='uint8' to accept the loss"
    )
    pixels = cast(pixels, np.dtype(np.uint8), remedy)
    if depth.bands in (2, 4) and channels != 4:
        pixels = _without_alpha(_with_channels(pixels, 4), "PNG", conversion)
    return image_files.converted(pixels, channels)


def class_ids(data: bytes, exif: bool) -> np.ndarray:
    """Decode to uint8 height x width x bands, with indices for a palette file."""
    pixels = as_stored(data, exif, palette=True)
    return cast(pixels, np.dtype(np.uint8), "pass dtype='uint16' to pf.files")
