"""Bindings to Pillow's bundled libwebp, which can decode a crop and runs without the GIL.

Pillow itself goes through the decoder for animations, which takes nearly twice as long.
"""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from pixfeed.base import limits

_ABI = 0x0209  # libwebp checks only the first byte, which has been 2 since 2012
_OK, _MODE_RGB, _MODE_RGBA = 0, 0, 1
_HAS_EXIF = 0x08  # among the flags of an extended file
_MARGIN = 2  # pixels around a crop, so that chroma is filtered as in the whole image


class _DecoderConfig(ctypes.Structure):
    """WebPDecoderConfig, flattened, with the fields that are not used here as padding."""

    _fields_ = [
        *[(name, c_int) for name in ("width", "height", "has_alpha", "has_animation")],
        ("other_features", c_int * 6),
        *[(name, c_int) for name in ("colourspace", "made_width", "made_height", "is_external")],
        ("pixels", c_void_p),
        ("stride", c_int),
        ("size", c_size_t),
        ("other_buffers", c_void_p * 7),
        ("buffer_padding", c_int * 4),
        ("private_memory", c_void_p),
        ("filtering", c_int * 2),
        *[(name, c_int) for name in ("crops", "left", "top", "crop_width", "crop_height")],
        ("other_options", c_int * 16),
    ]


@functools.cache
def _library() -> Any:
    """Load libwebp, or return None if Pillow lacks it or hides its symbols."""
    try:
        from PIL import _webp

        library = ctypes.CDLL(_webp.__file__)
        library.WebPGetFeaturesInternal.argtypes = c_void_p, c_size_t, c_void_p, c_int
        library.WebPDecode.argtypes = c_void_p, c_size_t, c_void_p
    except (ImportError, OSError, AttributeError):
        return None
    return library if ctypes.sizeof(c_void_p) == 8 else None


def decode(file: np.ndarray, part_of: Callable[[int, int], tuple[int, ...]]) -> np.ndarray | None:
    """Decode to RGB or RGBA, or return None if Pillow must decode the file.

    The array has the full size, but only the box `part_of(height, width)` is filled in.
    """
    config = _DecoderConfig()
    library = _library()
    address = file.ctypes.data
    is_extended = file[12:16].tobytes() == b"VP8X"
    has_exif = is_extended and file[20:21].sum() & _HAS_EXIF
    is_whole = int.from_bytes(file[4:8].tobytes(), "little") + 8 == len(file)
    if not is_extended:  # its only chunk must fill it, to within a padding byte
        is_whole &= len(file) - int.from_bytes(file[16:20].tobytes(), "little") in (20, 21)
    if library is None or has_exif or not is_whole:
        return None
    if library.WebPGetFeaturesInternal(address, len(file), ctypes.byref(config), _ABI) != _OK:
        return None
    height, width = config.height, config.width
    if config.has_animation or height * width > limits.MAX_PIXELS:
        return None
    top, left, bottom, right = part_of(height, width)
    top, left = (max(start - _MARGIN, 0) // 2 * 2 for start in (top, left))
    depth, config.colourspace = (4, _MODE_RGBA) if config.has_alpha else (3, _MODE_RGB)
    pixels = np.empty((height, width, depth), np.uint8)
    start = (top * width + left) * depth
    config.is_external, config.pixels = True, pixels.ctypes.data + start
    config.stride, config.size = depth * width, pixels.size - start
    config.crops, config.top, config.left = True, top, left
    config.crop_height = min(bottom + _MARGIN, height) - top
    config.crop_width = min(right + _MARGIN, width) - left
    return pixels if library.WebPDecode(address, len(file), ctypes.byref(config)) == _OK else None
