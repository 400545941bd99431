"""Columns of fixed-size values, in memory or mapped from files."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.hashing import digest
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import Workspace
from pixfeed.base.memory_maps import LARGE_FILE, map_file, may_map
from pixfeed.base.stamps import Stamp
from pixfeed.base.text import decoded
from pixfeed.data.file_ranges import check_mapped, read_stamped
from pixfeed.data.image_refs import ImageRefs, Images, address_of, as_image_refs
from pixfeed.data.spec import TEXT, Spec
from pixfeed.kernels.codes import Storage

_KEPT_IN_MEMORY = 1 << 28  # the largest column, in bytes, that is copied rather than mapped
_COPIED_FOR_A_PART = 1 << 22  # the largest that is copied for one part of a concatenation


class InMemory(NamedTuple):
    """The memory addresses of some rows. `owner` keeps that memory alive."""

    addresses: np.ndarray
    storage: Storage
    owner: Any


class Column:
    """A column of values, read by row. Attributes with a leading underscore are not pickled."""

    spec: Spec
    inputs: Sequence["Column"] = ()  # the columns that its values are made from
    has_file_per_row = False  # then `stamps` does not cover it, and `row_states` does

    def __len__(self) -> int:
        """Count the rows, which by default are those of the first input."""
        return len(self.inputs[0])

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        """Read in-range rows as a new array, or as references if they are images."""
        raise NotImplementedError

    def values(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Read rows of a non-image column as an array. The default is all rows."""
        values = self.take(np.arange(len(self)) if rows is None else rows, Workspace())
        assert isinstance(values, np.ndarray)
        return values

    def spans(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Read runs of consecutive rows of a non-image column, concatenated."""
        skipped = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        return self.values(skipped + np.arange(len(skipped)))

    def in_memory(self, rows: np.ndarray) -> InMemory | None:
        """Return the rows' addresses, or None unless each is contiguous at a fixed address."""
        return None

    def between(self, start: int, stop: int) -> "Column":
        """Return a view of the rows from `start` to `stop`."""
        return _Between(self, start, stop)

    def stamps(self) -> Sequence[Stamp]:
        """Return the stamps of the files that must not change."""
        return [stamp for column in self.inputs for stamp in column.stamps()]

    def file_names(self) -> "Column | None":
        """Return a column of each row's file path, or None if rows have no files of their own."""
        return None

    def identity(self) -> Any:
        """Return a value that tells this column from others that are read from the same files."""
        return len(self)

    def sizes(self, rows: np.ndarray, space: Workspace) -> np.ndarray:
        """Return the height and width of the images at these rows."""
        if self.spec.is_fixed:
            return np.tile(np.array(self.spec.shape[:2], np.int64), (len(rows), 1))
        return as_image_refs(self.take(rows, space), self.spec).sizes.copy()

    def row_states(self, rows: np.ndarray) -> np.ndarray:
        """Return the current `states_of` the rows' files, in a column with a file per row."""
        raise NotImplementedError

    def check_rows(self, rows: np.ndarray) -> None:
        """Raise DataError if these rows were copied from files that have changed since."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class _Between(Column):
    def __init__(self, whole: Column, start: int, stop: int) -> None:
        self.whole, self.start, self.stop, self.spec = whole, start, stop, whole.spec
        self.inputs = [whole]

    def __len__(self) -> int:
        return self.stop - self.start

    def identity(self) -> Any:
        return self.whole.identity(), self.start, self.stop

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        return self.whole.take(rows + self.start, space)


def _layout(array: np.ndarray, spec: Spec) -> Storage | None:
    """Return the layout in which kernels can read the array's images in place, or None."""
    if not spec.is_image or array.dtype != spec.dtype or len(array) == 0:
        return None
    if array[0].flags.c_contiguous:
        return Storage.DENSE
    planes = (
        spec.bytes_per_pixel == spec.channels == 3
        and array[0].transpose(2, 0, 1).flags.c_contiguous
    )
    return Storage.PLANAR if planes and not spec.planar else None


def spaced_rows(length: int, count: int = 16) -> np.ndarray:
    """Return up to `count` evenly spaced row numbers, from the first to the last."""
    return np.linspace(0, length - 1, min(length, count)).astype(np.int64)


def spec_of(shape: tuple[int, ...], dtype: np.dtype) -> Spec:
    return Spec(shape, TEXT.dtype if dtype.kind in "SU" else dtype.newbyteorder("="))


def _finished(values: np.ndarray, spec: Spec) -> Images:
    if values.dtype.kind in "SU":
        return decoded(values) if values.dtype.kind == "S" else values
    values = values.astype(spec.dtype, copy=False)
    return as_image_refs(values, spec) if values.ndim == 4 and spec.is_image else values


class ArrayColumn(Column):
    """A column over an in-memory array, which is not copied."""

    def __init__(self, array: np.ndarray, spec: Spec | None = None) -> None:
        self.source, self.spec = array, spec or spec_of(array.shape[1:], array.dtype)

    def __len__(self) -> int:
        return len(self.source)

    def identity(self) -> Any:
        return digest(self.source)  # it has no file to identify it

    @cached_property
    def _location(self) -> tuple[Storage | None, int]:
        return _layout(self.source, self.spec), address_of(self.source)

    def in_memory(self, rows: np.ndarray) -> InMemory | None:
        array, storage = self.source, _layout(self.source, self.spec)
        if not self.spec.is_image and array.dtype == self.spec.dtype and array.dtype.kind in "biuf":
            storage = Storage.DENSE if array[:1].flags.c_contiguous else None
        if storage is None:
            return None
        return InMemory(rows * array.strides[0] + address_of(array), storage, array)

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        kind, address = self._location
        if kind is None:
            return _finished(np.asarray(self.source[rows]), self.spec)
        return ImageRefs.of_pixels(
            rows * self.source.strides[0] + address, self.spec, self.source, kind
        )


class Extent(NamedTuple):
    """A run of `rows` rows that starts at byte `offset` of a file."""

    stamp: Stamp
    offset: int
    rows: int


class MappedColumn(Column):
    """A column stored in one or more files. `strides` includes the row axis, and is positive."""

    prefers_copy = False  # for a column that is read a few rows at a time, very often

    def __init__(
        self,
        extents: Sequence[Extent],
        shape: tuple[int, ...],
        dtype: Any,
        strides: tuple[int, ...] | None = None,
        spec: Spec | None = None,
    ) -> None:
        self.extents, self.shape, self.dtype = list(extents), shape, np.dtype(dtype)
        item = self.dtype.itemsize
        self.strides = strides or tuple(item * math.prod(shape[k:]) for k in range(len(shape) + 1))
        self.spec = spec or spec_of(shape, self.dtype)
        self.row_bytes = item + sum(
            (n - 1) * s for n, s in zip(shape, self.strides[1:], strict=True)
        )
        for stamp, offset, rows in self.extents:
            end = offset + (rows - 1) * self.strides[0] + self.row_bytes
            if rows and end > stamp.size:
                raise DataError(
                    f"{stamp.path} is truncated: {rows} rows need {end} bytes, "
                    f"but it has {stamp.size}"
                )
        self.starts = np.cumsum([0, *(extent.rows for extent in self.extents)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def stamps(self) -> Sequence[Stamp]:
        return self._stamps

    @cached_property
    def _stamps(self) -> list[Stamp]:
        return [extent.stamp for extent in self.extents]

    def identity(self) -> Any:
        return len(self), [extent.offset for extent in self.extents]

    def with_spec(self, spec: Spec) -> "MappedColumn":
        """Return the column in another dtype, or with an extra trailing axis of length 1."""
        more = len(spec.shape) - len(self.shape)
        shape, strides = (*self.shape, *[1] * more), (*self.strides, *[self.dtype.itemsize] * more)
        return MappedColumn(self.extents, shape, self.dtype, strides, spec)

    def between(self, start: int, stop: int) -> "MappedColumn":
        """Return a view of the rows from `start` to `stop`. The column must be in one file."""
        ((stamp, offset, _),) = self.extents
        extent = Extent(stamp, offset + start * self.strides[0], stop - start)
        return MappedColumn([extent], self.shape, self.dtype, self.strides, self.spec)

    @cached_property
    def _large(self) -> bool:
        return self.spec.is_image and len(self) * self.strides[0] >= LARGE_FILE

    def _mapped(self, extent: Extent) -> np.ndarray:
        stamp, offset, rows = extent
        if not rows:
            return np.empty((0, *self.shape), self.dtype)
        data = map_file(stamp, self._large)
        return np.ndarray((rows, *self.shape), self.dtype, data, offset, self.strides)

    @cached_property
    def _copy(self) -> np.ndarray | None:
        """Copy a small column into memory if it prefers that, spans files, or cannot be mapped."""
        small = not self.spec.is_image and len(self) * self.row_bytes <= _KEPT_IN_MEMORY
        wants_copy = small and (self.prefers_copy or len(self.extents) > 1 or not may_map(1))
        if len(self) and not wants_copy:
            return None
        values = np.empty((len(self), *self.shape), self.dtype)
        for extent, start in zip(self.extents, self.starts.tolist(), strict=False):
            values[start : start + extent.rows] = self._mapped(extent)
        return values

    @cached_property
    def _maps(self) -> tuple[Storage | None, np.ndarray, list[np.ndarray]] | None:
        """Return the layout, the address that row 0 would have in each extent, and the maps."""
        if not may_map(len(self.extents)):
            return None
        arrays = [self._mapped(extent) for extent in self.extents]
        addresses = np.array([address_of(array) for array in arrays])
        origins = addresses - self.starts[:-1] * self.strides[0]
        return _layout(max(arrays, key=len), self.spec), origins, arrays

    def in_memory(self, rows: np.ndarray) -> InMemory | None:
        if not self.spec.is_image and len(self) * self.row_bytes <= _COPIED_FOR_A_PART:
            return ArrayColumn(self.values(rows), self.spec).in_memory(np.arange(len(rows)))
        if self._large or self._maps is None or (storage := self._maps[0]) is None:
            return None
        _, origins, arrays = self._maps
        parts = np.searchsorted(self.starts, rows, "right") - 1
        return InMemory(rows * self.strides[0] + origins[parts], storage, arrays)

    def _read(self, rows: np.ndarray, space: Workspace) -> np.ndarray:
        parts = np.searchsorted(self.starts, rows, "right") - 1
        offsets = np.array([self.extents[part].offset for part in parts.tolist()], np.int64)
        starts = offsets + (rows - self.starts[parts]) * self.strides[0]
        lengths = np.full(len(rows), self.row_bytes)
        buffer, _ = read_stamped(self._stamps, parts, starts, lengths, space)
        strides = self.row_bytes, *self.strides[1:]
        return np.ndarray((len(rows), *self.shape), self.dtype, buffer, 0, strides).copy()

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        if self._copy is not None:
            return _finished(self._copy[rows], self.spec)
        if self._maps is None:
            return _finished(self._read(rows, space), self.spec)
        kind, origins, arrays = self._maps
        parts: Any = np.searchsorted(self.starts, rows, "right") - 1 if len(arrays) > 1 else 0
        check_mapped(self._stamps, parts)
        if kind is not None:
            addresses = rows * self.strides[0] + origins[parts]
            if self._large:
                from pixfeed.kernels.reading import request_pages

                request_pages(addresses, np.full(len(rows), self.row_bytes))
            return ImageRefs.of_pixels(addresses, self.spec, arrays, kind)
        if len(arrays) == 1:
            return _finished(arrays[0][rows], self.spec)
        values = np.empty((len(rows), *self.shape), self.dtype)
        for part in np.unique(parts):
            slots = np.flatnonzero(parts == part)
            values[slots] = arrays[part][rows[slots] - self.starts[part]]
        return _finished(values, self.spec)
