"""Columns of images that vary in length. Encoded ones give their bytes; kernels decode them."""

import functools
import os
import zlib
from collections.abc import Sequence

import numpy as np

from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.mapping import LARGE_FILE, map_file, may_map
from pixfeed.base.memory import Workspace
from pixfeed.base.stamps import Stamp, check_states, states_of
from pixfeed.dataset import reading
from pixfeed.dataset.columns import Column, Extent
from pixfeed.ops.image_refs import ImageRefs, Images, address_of
from pixfeed.ops.spec import Spec

_HEAD_BYTES = 1 << 20


def encoded_spec(channels: int) -> Spec:
    return Spec((None, None, channels), np.dtype(np.uint8))


class EncodedColumn(Column):
    spec = encoded_spec(3)
    exif = True

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        raise NotImplementedError

    def head(self, row: int) -> bytes:
        """Enough of an image's file for its size. Opening asks, so it avoids importing Numba."""
        return self.take(np.array([row]), Workspace()).file(0) or b""

    def _files(self, addresses: np.ndarray, lengths: np.ndarray, owner: object) -> ImageRefs:
        return ImageRefs.of_files(addresses, lengths, self.spec, self.exif, owner)


def _head(path: str, start: int, length: int) -> bytes:
    with open(path, "rb") as file:
        return os.pread(file.fileno(), min(length, _HEAD_BYTES), start)


class LooseFiles(EncodedColumn):
    """A file per row, read afresh each time."""

    has_file_per_row = True

    def __init__(self, paths: Column) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def stamps(self) -> Sequence[Stamp]:
        return self.paths.stamps()

    def head(self, row: int) -> bytes:
        return _head(self.paths.values(np.array([row])).item(), 0, _HEAD_BYTES)

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        from pixfeed.kernels.reading import file_sizes

        names = reading.terminated(self.paths.values(rows).tolist())
        lengths = np.empty(len(rows), np.int64)
        file_sizes(names, lengths)
        if len(rows) and lengths.min() < 0:
            raise reading.unreadable(names, int(lengths.argmin()))
        buffer, addresses = reading.read_ranges(names, np.zeros_like(lengths), lengths, space)
        return self._files(addresses, lengths, buffer)

    def row_states(self, rows: np.ndarray) -> np.ndarray:
        return states_of(self.paths.values(rows).tolist())


class DecodedFiles(Column):
    """The cached pixels of loose files, with the `states` that those had when they were decoded."""

    has_file_per_row = True

    def __init__(self, files: LooseFiles, pixels: Column, states: Column) -> None:
        self.files, self.pixels, self.states, self.spec = files, pixels, states, pixels.spec

    def __len__(self) -> int:
        return len(self.pixels)

    def stamps(self) -> Sequence[Stamp]:
        return [*self.files.stamps(), *self.pixels.stamps()]

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        return self.pixels.take(rows, space)

    def row_states(self, rows: np.ndarray) -> np.ndarray:
        return self.states.values(rows)

    def check_rows(self, rows: np.ndarray) -> None:
        check_states(self.files.paths.values(rows).tolist(), self.states.values(rows))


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

    def head(self, row: int) -> bytes:
        file, start, length, inflated, _ = self.index.values(np.array([row]))[0].tolist()
        return super().head(row) if inflated >= 0 else _head(self.files[file].path, start, length)

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        files, starts, lengths, inflated, crcs = np.ascontiguousarray(self.index.values(rows).T)
        buffer, addresses = reading.read_stamped(self.files, files, starts, lengths, space)
        pixels = self._files(addresses, lengths, [buffer])
        for slot in np.flatnonzero(crcs >= 0).tolist():
            data = pixels.file(slot) or b""
            if inflated[slot] >= 0:
                space.charge(int(inflated[slot]))
                try:
                    data = zlib.decompressobj(-15).decompress(data, inflated[slot] + 1)
                except zlib.error as error:
                    raise SlotError(slot, f"the zip member is damaged ({error})") from None
                pixels.owner.append(np.frombuffer(data, np.uint8))
                pixels.addresses[slot], pixels.lengths[slot] = (
                    address_of(pixels.owner[-1]),
                    len(data),
                )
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
    def _ranges(self) -> tuple[list[Stamp], np.ndarray, np.ndarray, np.ndarray]:
        """The shards' stamps and first rows, and each image's start in its file and length."""
        starts, first = self.ends.values().astype(np.int64), 0
        lengths = np.empty_like(starts)
        for blob, count in zip(self.blobs, self.counts, strict=True):
            ends, sizes = starts[first : first + count], lengths[first : first + count]
            sizes[:] = np.diff(ends, prepend=0)
            room = min(blob.rows, blob.stamp.size - blob.offset)
            if (ends < 0).any() or (ends > room).any() or (sizes < 0).any():
                raise DataError(f"the offsets of {blob.stamp.path} are damaged; pack it again")
            ends += blob.offset - sizes
            first += count
        return [blob.stamp for blob in self.blobs], np.cumsum([0, *self.counts]), starts, lengths

    @functools.cached_property
    def _maps(self) -> tuple[list[np.ndarray], np.ndarray, bool] | None:
        """The maps, their addresses, and whether they are too large to expect in memory."""
        if not may_map(len(self.blobs)):
            return None
        large = sum(blob.rows for blob in self.blobs) >= LARGE_FILE
        maps = [map_file(blob.stamp, large) for blob in self.blobs]
        return maps, np.array([address_of(data) for data in maps], np.int64), large

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        stamps, first_rows, starts, lengths = self._ranges
        shards = np.searchsorted(first_rows, rows, "right") - 1
        starts, lengths = starts[rows], lengths[rows]
        if self._maps is None:
            buffer, addresses = reading.read_stamped(stamps, shards, starts, lengths, space)
            return self._files(addresses, lengths, buffer)
        maps, origins, large = self._maps
        reading.check_mapped(stamps, shards)
        addresses = origins[shards] + starts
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

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        pixels, sizes = self.blobs.take(rows, space), self.sizes.values(rows)
        sound = ((sizes > 0) & (sizes < 1 << 24)).all(axis=1)
        sound &= sizes.prod(axis=1) * self.spec.bytes_per_pixel == pixels.lengths
        if not sound.all():
            raise SlotError(int(sound.argmin()), "its stored size is damaged; pack it again")
        return ImageRefs.of_sizes(pixels.addresses, sizes, self.spec, pixels.owner)
