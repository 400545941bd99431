"""Fallback decoders for the files that the compiled JPEG decoder does not handle."""

from collections.abc import Callable

import numpy as np

from pixfeed.codecs import deep, image_files, masks, png, webp
from pixfeed.codecs.conversion import DEFAULT, FAINT, Conversion
from pixfeed.data.coefficient_files import for_pillow

# Maps an image's height and width to the (top, left, bottom, right) region that is needed.
PartOf = Callable[[int, int], tuple[int, ...]]


def _whole(height: int, width: int) -> tuple[int, ...]:
    return 0, 0, height, width


def _unfiltered(lines: png.Lines, part_of: PartOf) -> np.ndarray | None:
    """Undo PNG's row filters as far as the needed region. Returns None if that fails."""
    from pixfeed.kernels.png import SPARE, unfilter

    height, width, depth, data = lines
    _, _, bottom, right = part_of(height, width)
    data += bytes(SPARE)
    flat = np.empty(height * width * depth + SPARE, np.uint8)
    if not unfilter(
        np.frombuffer(data, np.uint8), width * depth, depth, bottom, right * depth, flat
    ):
        return None
    return flat[:-SPARE].reshape(height, width, depth)


def _composited(layer: np.ndarray, conversion: Conversion, part_of: PartOf) -> np.ndarray | None:
    """Blend the needed region of an RGBA image onto the background colour.

    Returns None if the region is blank on the default background, since only the whole image can
    show whether that background hides its content.
    """
    from pixfeed.kernels.png import SPARE, composite

    height, width, _ = layer.shape
    top, left, bottom, right = part_of(height, width)
    background = np.array([*conversion.colour, 255] * 4, np.uint8)
    flat = np.empty(height * width * 3 + SPARE, np.uint8)
    darkest = composite(layer.reshape(-1), width, top, left, bottom, right, background, flat)
    if conversion.background == DEFAULT and darkest >= 255 - FAINT:
        return None
    return flat[:-SPARE].reshape(height, width, 3)


def decode(
    file: np.ndarray, channels: int, exif: bool, conversion: Conversion, part_of: PartOf = _whole
) -> np.ndarray:
    """Decode a file to the same pixels as Pillow. Only the `part_of` region is sure to be set."""
    kind = image_files.sniff(file[: image_files.SNIFF_BYTES].tobytes())
    pixels = None
    if kind == "PNG" and (lines := png.lines_of(file.data)):
        pixels = _unfiltered(lines, part_of)
    elif kind == "WEBP":
        pixels = webp.decode(file, part_of)
    if pixels is not None and pixels.shape[2] == 4 and conversion.composites(kind, channels):
        pixels = _composited(pixels, conversion, part_of)
    if pixels is None:
        return deep.as_bytes(for_pillow(file.tobytes(), exif), channels, exif, conversion)
    return image_files.converted(pixels, channels)


def stored_values(file: bytes, exif: bool) -> np.ndarray:
    """Decode a file's raw values as height x width x bands. A palette file gives its indices."""
    lines = png.lines_of(file, indices=True)
    values = None if lines is None else _unfiltered(lines, _whole)
    return masks.values_of(file, exif) if values is None else values


def class_ids(file: bytes, exif: bool) -> np.ndarray:
    """Decode a mask file to uint8 class ids."""
    return deep.cast(
        stored_values(file, exif), np.dtype(np.uint8), "pass dtype='uint16' to pf.files"
    )
