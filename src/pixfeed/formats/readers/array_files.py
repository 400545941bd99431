"""Reads a .npy file for each image, in the same folder layouts as image files."""

import functools
import itertools
import os
import re
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, DataError
from pixfeed.codecs import deep, npy
from pixfeed.data.image_columns import DecodedInPython
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.readers import folders
from pixfeed.formats.rows import Splits

_FILES_LOOKED_AT, _MOST_BANDS, _MOST_LEADING_BANDS = 16, 32, 16
_NAME_OF_MANY = re.compile(
    r"(?<![a-z])(images|imgs|data|x|y|labels?|targets?|part|shard|batch|chunk)(?![a-z])", re.I
)


def is_one_image(shape: tuple[int, ...]) -> bool:
    """Return whether a shape is clearly one image, and not a stack of grey images."""
    if len(shape) != 3:
        return len(shape) == 2
    height, width, bands = shape
    is_thin = bands <= 4 or (bands <= _MOST_BANDS and 2 * bands < width)
    return width != bands and (height == width or is_thin)


def _shapes(source: Source) -> list[tuple[int, ...]]:
    """Read the shapes of the first .npy files, unless names show that they are no images."""
    paths: Any = (file.path for file in source.files)
    if source.folder is not None:
        paths = tree_of(source)[0].below(source.folder.as_posix())
    paths = itertools.islice(paths, _FILES_LOOKED_AT)
    some = [path for path in paths if not naming.is_note(os.path.basename(path))]
    if source.is_in_archive or source.has_images or any(map(naming.looks_like_image, some)):
        return []
    shapes = []
    for path in some:
        if not path.endswith(".npy"):
            continue
        stem = os.path.basename(path).removesuffix(".npy")
        if _NAME_OF_MANY.search(stem) or stem.lower() in naming.SPLIT_NAMES:
            return []
        try:
            with open(path, "rb") as file:
                shapes.append(npy.read_header(file, path, os.path.getsize(path)).shape)
        except (OSError, DataError):
            return []
    return shapes


def _all_have_bands_first(shapes: list[tuple[int, ...]]) -> bool:
    """Return whether each shape may be one channels-first image. It may also be a few grey ones."""
    for shape in shapes:
        if len(shape) != 3 or is_one_image(shape):
            return False
        if shape[0] > _MOST_LEADING_BANDS or shape[0] >= min(shape[1:]):
            return False
    return len({shape[0] for shape in shapes}) == 1


def detect(source: Source) -> bool:
    shapes = _shapes(source)
    return len(shapes) > 1 and (all(map(is_one_image, shapes)) or _all_have_bands_first(shapes))


def _pixels(data: bytes, channels_first: bool, dtype: np.dtype | None) -> np.ndarray:
    pixels = deep.array_pixels(data, channels_first)
    return deep.cast(pixels, dtype or pixels.dtype.newbyteorder("="), "pass dtype='float32'")


def read(
    source: Source,
    *,
    layout: Any = None,
    class_depth: int | None = None,
    channels_first: bool | None = None,
    dtype: Any = None,
) -> Splits:
    if channels_first is None and _all_have_bands_first(shapes := _shapes(source)):
        if not source.subfolders:
            raise ConfigError(
                f"{source.name} has .npy files of {list(shapes[0])}. If each is one image with its "
                "bands first, pass channels_first=True; if each is several grey images, pass "
                "format='numpy'"
            )
        channels_first = True  # folders of classes hold images, and not stacks of them
    try:
        dtype = np.dtype(dtype) if dtype else None
    except TypeError:
        raise ConfigError(f"dtype must be a NumPy dtype, not {dtype!r}") from None
    decode = functools.partial(_pixels, channels_first=bool(channels_first), dtype=dtype)
    index = folders.FolderIndex(source, folders.checked(layout, class_depth, ".npy"))
    return index.splits(lambda files: DecodedInPython(files, decode))
