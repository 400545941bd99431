"""Image files whose values do not fit three bytes: 16 bits, floats, many bands, or class ids."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError, require
from pixfeed.codecs import image_files, npy

if TYPE_CHECKING:
    from PIL.Image import Image

_PNG_DEPTH, _PNG_COLOUR = 24, 25  # places in the header
_PNG_GREY, _PNG_GREY_ALPHA = 0, 4
_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "F")


def is_deep_colour_png(data: bytes) -> bool:
    is_png = image_files.sniff(data) == "PNG" and len(data) > _PNG_COLOUR
    return is_png and data[_PNG_DEPTH] == 16 and data[_PNG_COLOUR] != _PNG_GREY


def _png_bytes(data: bytes, unpacking: str, exif: bool) -> np.ndarray:
    with image_files.opened(data) as image:
        tile: Any = image.tile  # type: ignore[attr-defined]
        tile[0] = tile[0]._replace(args=unpacking.format(image.mode))
        return _upright(image, exif).astype(np.uint16)


def _deep_colour_png(data: bytes, exif: bool) -> np.ndarray:
    """Pillow keeps one byte of each value, so it is asked for each in turn."""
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
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    pixels = np.atleast_3d(np.asarray(image_files.upright(image, orientation)))
    return (pixels != 0).astype(np.uint8) if pixels.dtype == bool else pixels


def needs_tifffile(data: bytes) -> bool:
    """Whether it is a TIFF that Pillow cannot open, or would open with bits or bands lost."""
    if image_files.sniff(data) != "TIFF":
        return False
    bands, bits = image_files.tiff_samples(data) or (1, 8)
    try:
        with image_files.opened(data) as image:
            is_stack = getattr(image, "n_frames", 1) > 1 and bands == 1
            return bool(is_stack or bands > len(image.getbands()) or (bands > 1 and bits > 8))
    except DataError:
        return True


def tiff_pixels(data: bytes) -> np.ndarray:
    """The first series of a TIFF, with its bands last however they are stored."""
    tifffile = require("tifffile", "A TIFF of this depth or number of bands", "'pixfeed[tiff]'")
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            series = file.series[0]
            if series.size > 4 * limits.MAX_PIXELS:
                raise DataError(f"the image is {series.shape}, past the limit on pixels")
            sides = series.axes.index("Y"), series.axes.index("X")
            pixels = np.moveaxis(series.asarray(), sides, (0, 1))
    except DataError:
        raise
    except Exception as error:  # its codecs fail in many ways, or ask for imagecodecs
        raise DataError(f"tifffile cannot read the TIFF file: {error}") from error
    return np.asarray(pixels.reshape(*pixels.shape[:2], -1))


def array_pixels(data: bytes, channels_first: bool = False) -> np.ndarray:
    """A .npy file that holds one image."""
    header = npy.read_header(io.BytesIO(data), "the file", len(data))
    if len(header.shape) not in (2, 3) or header.dtype.kind not in "iufb" or 0 in header.shape:
        raise DataError(f"it holds {header.dtype}{list(header.shape)}, which is not an image")
    pixels = np.ndarray(header.shape, header.dtype, data, header.offset, header.strides)
    return (
        np.moveaxis(pixels, 0, -1) if channels_first and pixels.ndim == 3 else np.atleast_3d(pixels)
    )


def _as_stored(data: bytes, exif: bool, palette: bool = False) -> np.ndarray:
    if data.startswith(npy.MAGIC):
        return array_pixels(data)
    if is_deep_colour_png(data):
        return _deep_colour_png(data, exif)
    if needs_tifffile(data):
        return tiff_pixels(data)
    with image_files.opened(data) as image:
        return _upright(image, exif, palette)


def cast(pixels: np.ndarray, dtype: np.dtype, remedy: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        result = np.ascontiguousarray(pixels, dtype)
    if dtype.kind != "f" and not np.can_cast(pixels.dtype, dtype) and (result != pixels).any():
        found = f"{pixels.dtype.name} from {pixels.min()} to {pixels.max()}"
        raise DataError(f"its values are {found}, which {dtype} cannot hold; {remedy}")
    return result


def decode(data: bytes, dtype: np.dtype, channels: int | None, exif: bool) -> np.ndarray:
    """The file's own values, unscaled. `channels` repeats grey or drops alpha, and no more."""
    pixels = _as_stored(data, exif)
    bands = pixels.shape[2]
    if (bands, channels) in ((2, 1), (2, 3), (4, 3)):
        pixels = pixels[..., :-1]
    if channels == 3 and pixels.shape[2] == 1:
        pixels = pixels.repeat(3, axis=2)
    if channels not in (None, pixels.shape[2]):
        raise DataError(f"it has {bands} bands, which cannot become channels={channels} unchanged")
    return cast(pixels, dtype, "pass dtype='float32'")


def class_ids(data: bytes, exif: bool) -> np.ndarray:
    """Bytes as height x width x bands, where a palette file gives its indices, not its colours."""
    pixels = _as_stored(data, exif, palette=True)
    return cast(pixels, np.dtype(np.uint8), "pass dtype='uint16' to pf.files")
