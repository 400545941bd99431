"""Columns of images that vary in length. Encoded ones give their bytes; kernels decode them."""

import functools
import os
import zlib
from collections.abc import Sequence

import numpy as np

from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.files import Stamp
from pixfeed.base.limits import MAX_RECORD_BYTES
from pixfeed.base.mapping import LARGE_FILE, map_file
from pixfeed.base.opcodes import DENSE
from pixfeed.dataset.columns import Column, Extent
from pixfeed.ops.pixels import Pixels, address_of
from pixfeed.ops.spec import Spec

_HEAD_BYTES = 1 << 20


def encoded_spec(channels: int) -> Spec:
    return Spec((None, None, channels), np.dtype(np.uint8))


class EncodedColumn(Column):
    spec = encoded_spec(3)
    exif = True

    def take(self, rows: np.ndarray) -> Pixels:
        raise NotImplementedError

    def head(self, row: int) -> bytes:
        """Enough of an image's file for its size. Opening asks, so it avoids importing Numba."""
        return self.take(np.array([row])).file(0) or b""

    def _files(self, addresses: np.ndarray, lengths: np.ndarray, owner: object) -> Pixels:
        return Pixels.files(addresses, lengths, self.spec, self.exif, owner)

    def _read(self, names: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Pixels:
        from pixfeed.kernels.reading import read_ranges

        if len(lengths) and lengths.max() > MAX_RECORD_BYTES:
            reason = f"the file has {lengths.max():,} bytes, past the limit of {MAX_RECORD_BYTES:,}"
            raise SlotError(int(lengths.argmax()), reason)
        buffer = np.empty(lengths.sum(), np.uint8)
        addresses = np.cumsum(lengths) - lengths + address_of(buffer)
        if (slot := read_ranges(names, starts, lengths, addresses)) >= 0:
            raise _unreadable(names, slot)
        return self._files(addresses, lengths, buffer)


def _head(path: str, start: int, length: int) -> bytes:
    with open(path, "rb") as file:
        return os.pread(file.fileno(), min(length, _HEAD_BYTES), start)


def _terminated(names: np.ndarray) -> np.ndarray:
    """Names as bytes, in rows that end in a zero."""
    width = names.dtype.itemsize + 1
    return names.astype(f"S{width}").view(np.uint8).reshape(len(names), width)


def _unreadable(names: np.ndarray, slot: int) -> SlotError:
    try:
        with open(names[slot].tobytes().rstrip(b"\0"), "rb"):
            return SlotError(slot, "the file is shorter than it was; load the dataset again")
    except OSError as error:
        return SlotError(slot, f"the file cannot be read: {error.strerror}")


class LooseFiles(EncodedColumn):
    """A file per row, read afresh each time."""

    def __init__(self, paths: Column) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def stamps(self) -> Sequence[Stamp]:
        return self.paths.stamps()

    def head(self, row: int) -> bytes:
        return _head(self.paths.values(np.array([row])).item(), 0, _HEAD_BYTES)

    def take(self, rows: np.ndarray) -> Pixels:
        from pixfeed.kernels.reading import file_sizes

        paths = self.paths.values(rows).tolist()
        names = _terminated(np.array([os.fsencode(path) for path in paths], "S"))
        lengths = np.empty(len(rows), np.int64)
        file_sizes(names, lengths)
        if len(rows) and lengths.min() < 0:
            raise _unreadable(names, int(lengths.argmin()))
        return self._read(names, np.zeros_like(lengths), lengths)


class FileRanges(EncodedColumn):
    """Images inside containers. A row of `index` is (file, offset, length, inflated length, CRC).

    The last two are for members of a zip, and are -1 where they do not apply.
    """

    def __init__(self, files: Sequence[Stamp], index: Column) -> None:
        self.files, self.index = list(files), index

    def __len__(self) -> int:
        return len(self.index)

    def stamps(self) -> Sequence[Stamp]:
        return [*self.files, *self.index.stamps()]

    @functools.cached_property
    def _names(self) -> np.ndarray:
        return _terminated(np.array([os.fsencode(file.path) for file in self.files], "S"))

    def head(self, row: int) -> bytes:
        file, start, length, inflated, _ = self.index.values(np.array([row]))[0].tolist()
        return super().head(row) if inflated >= 0 else _head(self.files[file].path, start, length)

    def take(self, rows: np.ndarray) -> Pixels:
        files, starts, lengths, inflated, crcs = np.ascontiguousarray(self.index.values(rows).T)
        pixels = self._read(self._names[files], starts, lengths)
        pixels.owner = [pixels.owner]
        for slot in np.flatnonzero(crcs >= 0).tolist():
            data = pixels.file(slot) or b""
            if inflated[slot] >= 0:
                try:
                    data = zlib.decompressobj(-15).decompress(data, inflated[slot] + 1)
                except zlib.error as error:
                    raise SlotError(slot, f"the zip member is damaged ({error})") from None
                pixels.owner.append(np.frombuffer(data, np.uint8))
                pixels.table[slot, [0, 2]] = address_of(pixels.owner[-1]), len(data)
            if zlib.crc32(data) != crcs[slot]:
                raise SlotError(slot, "the zip member is damaged (its CRC is wrong)")
        return pixels


class MappedFiles(EncodedColumn):
    """Images laid end to end in mapped shards, so that only the bytes decoded are touched.

    An extent's `rows` counts its bytes. `ends` holds where each image ends within its shard.
    """

    def __init__(self, blobs: Sequence[Extent], ends: Column, counts: Sequence[int]) -> None:
        self.blobs, self.ends, self.counts = list(blobs), ends, list(counts)

    def __len__(self) -> int:
        return len(self.ends)

    def stamps(self) -> Sequence[Stamp]:
        return [*(blob.stamp for blob in self.blobs), *self.ends.stamps()]

    @functools.cached_property
    def _place(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], bool]:
        large = sum(blob.rows for blob in self.blobs) >= LARGE_FILE
        maps = [map_file(blob.stamp, large) for blob in self.blobs]
        addresses, at = self.ends.values().astype(np.int64), 0
        lengths = np.empty_like(addresses)
        for blob, data, count in zip(self.blobs, maps, self.counts, strict=True):
            ends, sizes = addresses[at : at + count], lengths[at : at + count]
            sizes[:] = np.diff(ends, prepend=0)
            inside = (ends >= 0).all() and (ends <= min(blob.rows, len(data) - blob.offset)).all()
            if not inside or (sizes < 0).any():
                raise DataError(f"the offsets of {blob.stamp.path} are damaged; pack it again")
            ends += address_of(data) + blob.offset - sizes
            at += count
        return addresses, lengths, maps, large

    def take(self, rows: np.ndarray) -> Pixels:
        addresses, lengths, maps, large = self._place
        addresses, lengths = addresses[rows], lengths[rows]
        if large:
            from pixfeed.kernels.reading import request_pages

            request_pages(addresses, lengths)
        return self._files(addresses, lengths, maps)


class RaggedImages(Column):
    """Raw pixels of varying size: `blobs` holds each image's bytes and `sizes` its two sides."""

    def __init__(self, blobs: MappedFiles, sizes: Column, spec: Spec) -> None:
        self.blobs, self.sizes, self.spec = blobs, sizes, spec

    def __len__(self) -> int:
        return len(self.sizes)

    def stamps(self) -> Sequence[Stamp]:
        return [*self.blobs.stamps(), *self.sizes.stamps()]

    def take(self, rows: np.ndarray) -> Pixels:
        pixels, sizes = self.blobs.take(rows), self.sizes.values(rows)
        sound = ((sizes > 0) & (sizes < 1 << 24)).all(axis=1)
        sound &= sizes.prod(axis=1) * self.spec.depth == pixels.table[:, 2]
        if not sound.all():
            raise SlotError(int(sound.argmin()), "its stored size is damaged; pack it again")
        pixels.table[:, 1:3], pixels.table[:, 3] = sizes, DENSE
        return Pixels(pixels.table, self.spec, pixels.owner)
