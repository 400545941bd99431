"""A .npy file for each image, in folders as image files may be."""

import functools
import itertools
import os
import re
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, DataError
from pixfeed.codecs import deep, npy
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.encoded import DecodedInPython
from pixfeed.formats import decoding
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.readers import folders
from pixfeed.formats.registry import Splits

_FILES_LOOKED_AT, _MOST_BANDS = 16, 32
_NAME_OF_MANY = re.compile(
    r"(?<![a-z])(images|imgs|data|x|y|labels?|targets?|part|shard|batch|chunk)(?![a-z])", re.I
)


def is_one_image(shape: tuple[int, ...]) -> bool:
    """Whether an array is plainly height x width x bands, and not a stack of grey images."""
    if len(shape) != 3:
        return len(shape) == 2
    height, width, bands = shape
    is_thin = bands <= 4 or (bands <= _MOST_BANDS and 2 * bands < width)
    return width != bands and (height == width or is_thin)


def detect(source: Source) -> bool:
    paths: Any = (file.path for file in source.files)
    if source.folder is not None:
        names = folders.walk(str(source.folder), [])
        paths = (os.path.join(source.folder, name) for name in names if not name.endswith("/"))
    some = [
        p
        for p in itertools.islice(paths, _FILES_LOOKED_AT)
        if not naming.is_note(os.path.basename(p))
    ]
    arrays = [path for path in some if path.endswith(".npy")]
    if source.is_in_archive or len(arrays) < 2 or any(map(naming.looks_like_image, some)):
        return False
    for path in arrays:
        stem = os.path.basename(path).removesuffix(".npy")
        if _NAME_OF_MANY.search(stem) or stem.lower() in naming.SPLIT_NAMES:
            return False
        try:
            with open(path, "rb") as file:
                if not is_one_image(npy.read_header(file, path, os.path.getsize(path)).shape):
                    return False
        except (OSError, DataError):
            return False
    return True


def _pixels(data: bytes, channels_first: bool, dtype: np.dtype | None) -> np.ndarray:
    pixels = deep.array_pixels(data, channels_first)
    return deep.cast(pixels, dtype or pixels.dtype.newbyteorder("="), "pass dtype='float32'")


def read(
    source: Source,
    *,
    class_depth: int | None = None,
    channels_first: bool = False,
    dtype: Any = None,
) -> Splits:
    try:
        decode = functools.partial(
            _pixels, channels_first=channels_first, dtype=dtype and np.dtype(dtype)
        )
    except TypeError:
        raise ConfigError(f"dtype must be a NumPy dtype, not {dtype!r}") from None
    root, index = folders.loose_index(source, folders.checked_depth(class_depth), ".npy")

    def dataset(split: str) -> Dataset:
        ds = folders.dataset(source, root, index, split)
        files = decoding.encoded_images(ds)
        assert files is not None
        return decoding.with_images(ds, DecodedInPython(files, decode))

    return {split: functools.partial(dataset, split) for split in index.notes["splits"]}
