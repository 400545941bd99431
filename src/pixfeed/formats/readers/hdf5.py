"""Reads HDF5. Contiguous arrays are memory-mapped; chunked ones are copied once into the cache."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from pixfeed.base import files, limits
from pixfeed.base.errors import DataError, PixfeedError
from pixfeed.base.progress import progress
from pixfeed.data.columns import ArrayColumn, Column, MappedColumn
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.named_arrays import ArraySelection, Stored, holds_images, splits_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.rows import Splits
from pixfeed.store.cache import cached
from pixfeed.store.writing import ShardWriter

_MAGIC = b"\x89HDF\r\n\x1a\n"
_SLAB_BYTES, _LARGEST_SLAB = 1 << 24, 1 << 28


def is_hdf5(head: bytes) -> bool:
    return _MAGIC in (head[:8], head[512:520])


def _open_file(member: Member, file: IO[bytes]) -> Any:
    """Open by name where possible, so that reads bypass Python and external links resolve."""
    import h5py

    # HDF5 opens a name twice in one process only with the same locking, and not while writing.
    if member.offset == 0:
        for locking in (False, None):
            with contextlib.suppress(OSError):
                return h5py.File(member.stamp.path, "r", locking=locking)
    return h5py.File(file, "r")


@contextlib.contextmanager
def _opened(member: Member) -> Iterator[Any]:
    with member.open() as file:
        try:
            with _open_file(member, file) as opened:
                yield opened
        except (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError) as error:
            if isinstance(error, PixfeedError) or getattr(error, "errno", None):
                raise
            raise DataError(f"{member.path} is truncated or damaged ({error})") from error


def _slabs(array: Any) -> Iterator[np.ndarray]:
    """Yield slabs of rows, aligned to chunks where they fit in memory, to decompress each once."""
    row_bytes = max(1, math.prod(array.shape[1:]) * array.dtype.itemsize)
    chunk_rows = array.chunks[0] if array.chunks else 1
    rows = max(chunk_rows, _SLAB_BYTES // row_bytes // chunk_rows * chunk_rows)
    rows = max(1, min(rows, _LARGEST_SLAB // row_bytes))
    reader = array.asstr() if array.dtype.hasobject else array
    for start in range(0, max(len(array), 1), rows):
        yield reader[start : start + rows]


def _column(member: Member, key: str) -> Column:
    def build(writer: ShardWriter, _: object) -> None:
        size = math.prod(array.shape) * array.dtype.itemsize
        limits.check_expansion(f"{member.path}::{key}", member.size, size)
        files.require_space(writer.folder, size, f"Preparing {member.path}")
        with progress(f"Preparing {key}", len(array)) as advance:
            for slab in _slabs(array):
                writer.append({"values": slab})
                advance(len(slab))

    with _opened(member) as file:
        array = file[key]
        offset = None if array.dtype.hasobject or array.external else array.id.get_offset()
        if offset is not None:
            return MappedColumn([member.extent(offset, len(array))], array.shape[1:], array.dtype)
        return cached("hdf5", (member.offset, key), member.stamps, build).columns["values"]


def arrays_in(member: Member) -> dict[str, Stored]:
    import h5py

    member = member.plain()
    found = {}

    def visit(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and isinstance(key, str):
            dtype = np.dtype("U1") if h5py.check_string_dtype(item.dtype) else item.dtype
            found[key] = Stored(member, item.shape, dtype, functools.partial(_column, member, key))
            if member.head.startswith(b"MATLAB") and item.shape[0] == 1 and item.ndim == 2:
                values = item[0]  # a column vector, which MATLAB stores as a row
                found[key] = Stored(member, values.shape, dtype, lambda: ArrayColumn(values))

    with _opened(member) as file:
        file.visititems(visit)
    return found


def detect(source: Source) -> bool:
    return any(holds_images(source, arrays_in(member)) for member in source.having(is_hdf5))


def read(
    source: Source,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: Sequence[int] | None = None,
    channels_first: bool = False,
) -> Splits:
    members = source.having(is_hdf5)
    choice = ArraySelection(image_key, label_key, shape, channels_first)
    if members and all(member.head.startswith(b"MATLAB") for member in members):
        choice = choice._replace(channels_first=True, transposed=True)  # MATLAB reverses axes
    return splits_of([(member.name, arrays_in(member)) for member in members], choice, source.name)
