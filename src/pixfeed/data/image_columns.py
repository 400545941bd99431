"""Columns of images that vary in size. Encoded columns return bytes for kernels to decode."""

import contextlib
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError, SlotError, at_slots
from pixfeed.base.hashing import digest
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import Workspace
from pixfeed.base.memory_maps import LARGE_FILE, map_file, may_map
from pixfeed.base.stamps import Stamp, check_states, states_of
from pixfeed.codecs import image_files
from pixfeed.codecs.conversion import Conversion
from pixfeed.data import file_ranges
from pixfeed.data.coefficient_files import for_pillow
from pixfeed.data.columns import Column, Extent, InMemory, spaced_rows
from pixfeed.data.image_refs import ImageRefs, Images, address_of, as_image_refs
from pixfeed.data.jpeg_index import HEADER_BYTES, LearntIndex, PackedIndex, slot_bytes, would_help
from pixfeed.data.ragged import Offsets
from pixfeed.data.spec import Spec

_FIRST_FILES = 16  # tried in order, until one decodes
_LENGTHS_SAMPLED = 256
_SHORT_HEAD_BYTES = 1 << 12
_HEAD_BYTES = 1 << 17  # room for the largest EXIF block, and a colour profile
Location = tuple[str, int, int]  # a path, the image's offset in it, and its maximum length


def encoded_spec(channels: int) -> Spec:
    return Spec((None, None, channels), np.dtype(np.uint8))


class EncodedColumn(Column):
    spec = encoded_spec(3)
    exif = True
    conversion = Conversion()
    is_packed = False  # if so, files are decoded as `pack` recorded, not as a sample suggests
    jpeg_index: LearntIndex | PackedIndex | None = None

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        raise NotImplementedError

    def as_packed(self, conversion: Mapping[str, Any]) -> None:
        """Mark this as a store's column, with the conversion that the manifest records."""
        self.conversion, self.is_packed = Conversion.from_json(conversion), True

    def locations(self, rows: np.ndarray) -> Iterable[Location | None]:
        """Return where each row's file is on disk, or None if it is stored compressed."""
        return [None] * len(rows)

    def _head(self, row: int, location: Location | None, most: int) -> bytes:
        if location is None:
            return self.take(np.array([row]), Workspace()).file(0) or b""
        path, start, length = location
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(min(length, most, os.fstat(file.fileno()).st_size))

    def head(self, row: int, most: int = _HEAD_BYTES) -> bytes:
        """Read the first bytes of a row's file. `load` calls this, so it avoids importing Numba."""
        (location,) = self.locations(np.array([row]))
        return self._head(row, location, most)

    def file(self, row: int) -> bytes:
        return self.head(row, sys.maxsize)

    def sizes(self, rows: np.ndarray, space: Workspace) -> np.ndarray:
        sizes = np.empty((len(rows), 2), np.int64)
        for slot, location in enumerate(self.locations(rows)):
            with at_slots([slot]):
                sizes[slot] = self._size(int(rows[slot]), location)
        return sizes

    def _size(self, row: int, location: Location | None) -> tuple[int, int]:
        with contextlib.suppress(OSError):  # reading the whole file reports the error
            for most in (_SHORT_HEAD_BYTES, _HEAD_BYTES):
                if found := image_files.jpeg_header(self._head(row, location, most)):
                    return found.size(self.exif)
        try:
            file = self.take(np.array([row]), Workspace()).file(0) or b""
            return image_files.header(file).size(self.exif)
        except DataError as error:
            raise SlotError(0, str(error)) from error.__cause__

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """Return the size in bytes of each row's file."""
        return self.take(rows, Workspace()).lengths

    def _files(
        self, rows: np.ndarray, addresses: np.ndarray, lengths: np.ndarray, owner: object
    ) -> ImageRefs:
        refs = ImageRefs.of_files(addresses, lengths, self.spec, self.exif, self.conversion, owner)
        return self.jpeg_index.attach(refs, rows) if self.jpeg_index and len(rows) else refs


class LooseFiles(EncodedColumn):
    """A column with one image file per row, which is read from disk each time."""

    has_file_per_row = True

    def __init__(self, paths: Column) -> None:
        self.paths, self.inputs = paths, [paths]

    def identity(self) -> Any:
        return self.paths.identity()

    def file_names(self) -> Column:
        return self.paths

    def locations(self, rows: np.ndarray) -> Iterable[Location | None]:
        return [(path, 0, sys.maxsize) for path in self.paths.values(rows).tolist()]

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        from pixfeed.kernels.reading import file_sizes

        names = file_ranges.terminated(self.paths.values(rows).tolist())
        lengths = np.empty(len(rows), np.int64)
        file_sizes(names, lengths)
        if len(rows) and lengths.min() < 0:
            raise file_ranges.unreadable(names, int(lengths.argmin()))
        buffer, addresses = file_ranges.read_ranges(names, np.zeros_like(lengths), lengths, space)
        return self._files(rows, addresses, lengths, buffer)

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.row_states(rows)[:, 0].clip(0))

    def row_states(self, rows: np.ndarray) -> np.ndarray:
        return states_of(self.paths.values(rows).tolist())


class DecodedFiles(Column):
    """The cached pixels of loose files, with the files' `states` when they were decoded."""

    has_file_per_row = True

    def __init__(self, files: LooseFiles, pixels: Column, states: Column) -> None:
        self.files, self.pixels, self.states, self.spec = files, pixels, states, pixels.spec
        self.inputs = [files, pixels]

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        return self.pixels.take(rows, space)

    def in_memory(self, rows: np.ndarray) -> InMemory | None:
        return self.pixels.in_memory(rows)

    def row_states(self, rows: np.ndarray) -> np.ndarray:
        return self.states.values(rows)

    def check_rows(self, rows: np.ndarray) -> None:
        check_states(self.files.paths.values(rows).tolist(), self.states.values(rows))


class FileRanges(EncodedColumn):
    """A column of images that are stored inside archives or other containers.

    A row of `index` is (file, offset, length, inflated length, CRC). The last two are for zip
    members, and are -1 where they do not apply.
    """

    def __init__(self, files: Sequence[Stamp], index: Column) -> None:
        self.files, self.index = list(files), index

    def __len__(self) -> int:
        return len(self.index)

    def stamps(self) -> Sequence[Stamp]:
        return [*self.files, *self.index.stamps()]

    def identity(self) -> Any:
        return self.index.identity()

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.index.values(rows)[:, 2:4].max(axis=1))

    def locations(self, rows: np.ndarray) -> Iterable[Location | None]:
        for file, start, length, inflated, _ in self.index.values(rows).tolist():
            yield None if inflated >= 0 else (self.files[file].path, start, length)

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        files, starts, lengths, inflated, crcs = np.ascontiguousarray(self.index.values(rows).T)
        buffer, addresses = file_ranges.read_stamped(self.files, files, starts, lengths, space)
        inflations = [buffer]
        pixels = self._files(rows, addresses, lengths, inflations)
        for slot in np.flatnonzero(crcs >= 0).tolist():
            data = pixels.file(slot) or b""
            if inflated[slot] >= 0:
                space.charge(int(inflated[slot]))
                try:
                    data = zlib.decompressobj(-15).decompress(data, inflated[slot] + 1)
                except zlib.error as error:
                    raise SlotError(slot, f"the zip member is damaged ({error})") from None
                inflations.append(np.frombuffer(data, np.uint8))
                pixels.addresses[slot], pixels.lengths[slot] = address_of(inflations[-1]), len(data)
            if zlib.crc32(data) != crcs[slot]:
                raise SlotError(slot, "the zip member is damaged (its CRC is wrong)")
        return pixels


class MappedFiles(EncodedColumn):
    """A column of images concatenated in memory-mapped shards, so only bytes in use are read.

    An extent's `rows` counts its bytes. `ends` holds where each image ends within its shard.
    """

    def __init__(self, blobs: Sequence[Extent], ends: Column, counts: Sequence[int]) -> None:
        self.blobs = list(blobs)
        self.offsets = Offsets(ends, counts, [blob.rows for blob in blobs])

    def __len__(self) -> int:
        return len(self.offsets.ends)

    def stamps(self) -> Sequence[Stamp]:
        return [*self._shards[0], *self.offsets.ends.stamps()]

    def identity(self) -> Any:
        return len(self), [(blob.stamp.path, blob.offset) for blob in self.blobs[:1]]

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return self.offsets.locate(rows)[2]

    @cached_property
    def _shards(self) -> tuple[list[Stamp], np.ndarray]:
        """Return the shards' stamps, and the offset at which the images start in each."""
        return [blob.stamp for blob in self.blobs], np.array([blob.offset for blob in self.blobs])

    @cached_property
    def _maps(self) -> tuple[list[np.ndarray], np.ndarray, bool] | None:
        """Return the maps, their addresses, and whether they are too large to expect in memory."""
        if not may_map(len(self.blobs)):
            return None
        large = sum(blob.rows for blob in self.blobs) >= LARGE_FILE
        maps = [map_file(blob.stamp, large) for blob in self.blobs]
        return maps, np.array([address_of(data) for data in maps], np.int64), large

    def locations(self, rows: np.ndarray) -> Iterable[Location | None]:
        for shard, start, length in np.transpose(self.offsets.locate(rows)).tolist():
            yield self.blobs[shard].stamp.path, self.blobs[shard].offset + start, length

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        stamps, headers = self._shards
        shards, starts, lengths = self.offsets.locate(rows)
        starts += headers[shards]
        if self._maps is None:
            buffer, addresses = file_ranges.read_stamped(stamps, shards, starts, lengths, space)
            return self._files(rows, addresses, lengths, buffer)
        maps, origins, large = self._maps
        file_ranges.check_mapped(stamps, shards)
        addresses = origins[shards] + starts
        if large:
            from pixfeed.kernels.reading import request_pages

            request_pages(addresses, lengths)
        return self._files(rows, addresses, lengths, maps)


class RaggedImages(Column):
    """A column of raw images of varying size. `blobs` has the pixels and `sides` the sizes."""

    def __init__(self, blobs: MappedFiles, sides: Column, spec: Spec) -> None:
        self.blobs, self.sides, self.spec, self.inputs = blobs, sides, spec, [blobs, sides]

    def __len__(self) -> int:
        return len(self.sides)

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        pixels, sizes = self.blobs.take(rows, space), self.sides.values(rows)
        valid = ((sizes > 0) & (sizes < 1 << 24)).all(axis=1)
        valid &= sizes.prod(axis=1) * self.spec.bytes_per_pixel == pixels.lengths
        if not valid.all():
            raise SlotError(int(valid.argmin()), "its stored size is damaged; pack it again")
        return ImageRefs.of_sizes(pixels.addresses, sizes, self.spec, pixels.owner)


class DecodedInPython(Column):
    """A column of image files that the fast decoders cannot handle, such as 16-bit ones.

    `decode(data)` must pickle. The first file settles the dtype and the number of bands.
    """

    def __init__(self, files: EncodedColumn, decode: Callable[[bytes], np.ndarray]) -> None:
        self.files, self.decode, self.has_file_per_row = files, decode, files.has_file_per_row
        self.inputs, self.spec = [files], files.spec
        failures = []
        for row in range(min(len(files), _FIRST_FILES)):  # a bad one is reported when it is read
            try:
                (first,) = self._decoded(np.array([row]), Workspace())
            except SlotError as error:
                failures.append(error)
            else:
                self.spec = Spec((None, None, first.shape[2]), first.dtype)
                return
        if failures:
            names = files.file_names()
            name = "the first image" if names is None else names.values(np.arange(1))[0]
            raise DataError(f"row 0 ({name}): {failures[0].reason}") from failures[0].__cause__

    def identity(self) -> Any:
        return self.files.identity()

    def row_states(self, rows: np.ndarray) -> np.ndarray:
        return self.files.row_states(rows)

    def file_names(self) -> Column | None:
        return self.files.file_names()

    def sizes(self, rows: np.ndarray, space: Workspace) -> np.ndarray:
        with contextlib.suppress(SlotError):  # Pillow cannot open every TIFF
            return self.files.sizes(rows, space)
        return super().sizes(rows, space)

    def _decoded(self, rows: np.ndarray, space: Workspace) -> list[np.ndarray]:
        refs = self.files.take(rows, space)
        images = []
        for slot in range(len(rows)):
            try:
                images.append(self.decode(for_pillow(refs.file(slot) or b"", self.files.exif)))
            except DataError as error:
                raise SlotError(slot, str(error)) from error.__cause__
            space.charge(images[-1].nbytes)
        return images

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        images = self._decoded(rows, space)
        for slot, image in enumerate(images):
            bands, wanted = image.shape[2], self.spec.channels
            if (bands, image.dtype) != (wanted, self.spec.dtype):
                found = f"it has {bands} bands of {image.dtype}, but the first is {self.spec}"
                remedy = "skip_bad=True"
                if bands != wanted and max(bands, wanted) <= 4:
                    remedy = f"channels=3 to make them alike, or {remedy}"
                raise SlotError(slot, f"{found}. Pass {remedy}.")
        return as_image_refs(images, self.spec)


class ImageList(Column):
    """A column of in-memory arrays that differ in height and width. They are not copied."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self.images = list(images)
        self.spec = Spec((None, None, images[0].shape[2]), images[0].dtype)

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        return as_image_refs([self.images[row] for row in rows.tolist()], self.spec)


def with_cached_index(files: EncodedColumn) -> EncodedColumn:
    """Give a column of JPEGs an index in the cache if it has none. Nothing is written yet."""
    rows = spaced_rows(len(files), _LENGTHS_SAMPLED)
    with contextlib.suppress(SlotError, DataError, OSError):  # it is reported when it is read
        headers = [files.head(row, HEADER_BYTES) for row in rows[:: len(rows) // 4 + 1]]
        untiled = any(map(would_help, headers))
        if files.jpeg_index is None and untiled and (size := slot_bytes(files.lengths(rows))):
            paths = [stamp.path for stamp in files.stamps()[:1]]
            files.jpeg_index = LearntIndex(digest(paths, files.identity(), size), size)
    return files
