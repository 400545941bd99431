"""Decodes a file that the compiled JPEG decoder has declined, in the fastest way that suits it."""

from collections.abc import Callable

import numpy as np

from pixfeed.codecs import deep, image_files, png, webp

# Gives the (top, left, bottom, right) that is wanted of an image of this height and width.
PartOf = Callable[[int, int], tuple[int, ...]]


def _png(lines: png.Lines, channels: int, part_of: PartOf) -> np.ndarray | None:
    from pixfeed.kernels.png import SPARE, unfilter

    height, width, depth, data = lines
    _, _, bottom, right = part_of(height, width) if depth == channels else (0, 0, height, width)
    data += bytes(SPARE)
    flat = np.empty(height * width * depth + SPARE, np.uint8)
    if not unfilter(
        np.frombuffer(data, np.uint8), width * depth, depth, bottom, right * depth, flat
    ):
        return None
    pixels = flat[:-SPARE].reshape(height, width, depth)
    return pixels if depth == channels else image_files.converted(pixels, channels)


def decode(file: np.ndarray, channels: int, exif: bool, part_of: PartOf) -> np.ndarray:
    """The pixels that Pillow gives, of which only the wanted part need be filled in."""
    kind, pixels = image_files.sniff(file[: image_files.SNIFF_BYTES].tobytes()), None
    if kind == "PNG" and (lines := png.lines_of(file.data)):
        pixels = _png(lines, channels, part_of)
    elif kind == "WEBP" and channels == 3:
        pixels = webp.decode(file, part_of)
    return image_files.decode(file.tobytes(), channels, exif) if pixels is None else pixels


def class_ids(file: bytes, exif: bool) -> np.ndarray:
    """A mask's bytes, as height x width x bands. A palette file gives its indices."""
    lines = png.lines_of(file, indices=True)
    ids = lines and _png(lines, lines.channels, lambda height, width: (0, 0, height, width))
    return ids if isinstance(ids, np.ndarray) else deep.class_ids(file, exif)
