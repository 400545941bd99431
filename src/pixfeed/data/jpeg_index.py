"""Stores entropy-decoder checkpoints for a column of JPEGs, in one slot for each row.

`kernels/jpeg/index.py` fills the slots, and trusts none that does not match its file.
"""

import contextlib
import os
import tempfile
from collections.abc import Sequence

import numpy as np

from pixfeed.base import presence
from pixfeed.base.errors import PixfeedError
from pixfeed.base.home import writable_home
from pixfeed.base.jpeg_tags import TILE_TAG
from pixfeed.codecs import image_files
from pixfeed.data.columns import Extent
from pixfeed.data.image_refs import ImageRefs, address_of
from pixfeed.kernels.codes import IndexSlot, Storage

_SHARE = 0.025  # a slot's size as a fraction of the mean file size, which comes from a sample
_LEAST_BYTES = 128  # a smaller slot saves too little decoding
HEADER_BYTES = 64  # a tiled JPEG has its tag within this many bytes


def would_help(header: bytes) -> bool:
    """Return whether a file is a JPEG that is not tiled, and so would gain from an index."""
    return image_files.sniff(header) == "JPEG" and TILE_TAG not in header[:HEADER_BYTES]


def slot_bytes(lengths: np.ndarray) -> int:
    """Return the slot size for files of these lengths, or 0 if they are too small to index."""
    size = int(_SHARE * lengths.mean()) // 8 * 8 if len(lengths) else 0
    return size if size >= _LEAST_BYTES else 0


class _OpenFiles(list[int]):
    """File descriptors that are closed as soon as the batch releases them."""

    def __del__(self) -> None:
        for descriptor in self:
            os.close(descriptor)


def with_slots(
    refs: ImageRefs,
    paths: Sequence[str],
    files: np.ndarray,
    offsets: np.ndarray,
    size: int,
    flags: int,
) -> ImageRefs:
    """Attach index slots, with row k's in `paths[files[k]]`. Does nothing if one cannot open."""
    descriptors = _OpenFiles()
    try:
        for path in paths:
            descriptors.append(os.open(path, flags, 0o644))
    except OSError:
        return refs
    slots = np.stack([np.array(descriptors)[files], offsets, np.full(len(refs), size)], axis=1)
    return refs.with_index(slots, descriptors)


class LearntIndex:
    """An index in a sparse file in the cache directory, filled in as images are decoded."""

    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size
        self._path: str | None = None
        presence.use(f"cache/checkpoints-{name}")

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return LearntIndex, (self.name, self.size)  # the cache directory differs by machine

    def attach(self, refs: ImageRefs, rows: np.ndarray) -> ImageRefs:
        with contextlib.suppress(OSError, PixfeedError):
            if self._path is None or not os.path.exists(self._path):
                (folder := writable_home() / "cache").mkdir(parents=True, exist_ok=True)
                self._path = str(folder / f"checkpoints-{self.name}")
            files, flags = np.zeros_like(rows), os.O_RDWR | os.O_CREAT
            return with_slots(refs, [self._path], files, rows * self.size, self.size, flags)
        return refs


class PackedIndex:
    """A complete, read-only index, stored in each shard of a packed dataset."""

    def __init__(self, extents: Sequence[Extent], size: int) -> None:
        self.paths, self.size = [extent.stamp.path for extent in extents], size
        self.first_rows = np.cumsum([0, *(extent.rows for extent in extents)])
        self.offsets = np.array([extent.offset for extent in extents])

    def attach(self, refs: ImageRefs, rows: np.ndarray) -> ImageRefs:
        shards = np.searchsorted(self.first_rows, rows, "right") - 1
        used, files = np.unique(shards, return_inverse=True)
        offsets = self.offsets[shards] + (rows - self.first_rows[shards]) * self.size
        paths = [self.paths[k] for k in used]
        return with_slots(refs, paths, files, offsets, self.size, os.O_RDONLY)


def build_slots(refs: ImageRefs, size: int) -> np.ndarray:
    """Build the complete index slots of some files, for a store."""
    from pixfeed.kernels.jpeg.decode import learn_index

    slots = np.zeros((len(refs), size), np.uint8)
    with tempfile.TemporaryFile() as file:
        for slot in range(len(refs)):
            if refs[slot].storage == Storage.ENCODED:
                location = np.array(IndexSlot(file.fileno(), slot * size, size))
                learn_index(refs[slot].address, refs[slot].length, address_of(location))
        file.seek(0)
        file.readinto(slots.data)
    return slots
