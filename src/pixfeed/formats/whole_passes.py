"""Cached passes over a source's image files, to read sizes, find bad files or decode once."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError, SlotError, at_slots
from pixfeed.base.files import require_space
from pixfeed.base.hashing import digest
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import TooLarge, Workspace
from pixfeed.base.progress import progress
from pixfeed.base.threads import cpu_count, ordered_map
from pixfeed.codecs import image_files
from pixfeed.data.columns import Column, spaced_rows
from pixfeed.data.derived_columns import SizeColumn
from pixfeed.data.image_columns import DecodedFiles, EncodedColumn, LooseFiles
from pixfeed.data.image_refs import Images
from pixfeed.dataset import access
from pixfeed.dataset.dataset import Dataset, fingerprint
from pixfeed.dataset.nodes import Request
from pixfeed.ops.planner import materialize
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter

# Images of one size up to this are decoded once, since their headers cost more than their pixels.
SMALL_PIXELS = 96 * 96
# A change to any file makes the decoded pixels stale, so every file is checked at each load.
MOST_LOOSE_FILES = 250_000
_CHUNK_ROWS = 256
_DECODED_CHUNK_BYTES = 1 << 26


class CachedSizes(SizeColumn):
    """A column of image sizes that is cached the first time that most of them are read."""

    @cached_property
    def _stored(self) -> Column:
        images = self.images
        assert isinstance(images, EncodedColumn)

        def measure(rows: np.ndarray) -> np.ndarray:
            with at_slots(rows):
                return images.sizes(rows, Workspace())

        def build(writer: ShardWriter, _: object) -> None:
            with progress("Reading sizes", len(images)) as advance:
                for sizes in ordered_map(measure, _chunks(len(images)), cpu_count()):
                    writer.append({"size": sizes})
                    advance(len(sizes))

        identity, states = _identity(images)
        return cached("sizes", identity, images.stamps(), build, digest(states)).columns["size"]

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        is_most = 2 * len(rows) > len(self) and isinstance(self.images, EncodedColumn)
        if is_most or "_stored" in vars(self):
            with contextlib.suppress(SlotError):  # a bad file matters only if it is among the rows
                return self._stored.take(rows, space)
        return super().take(rows, space)


def _identity(column: EncodedColumn) -> tuple[Any, np.ndarray]:
    """Return the column's cache identity, and the states of its files if they are loose."""
    rows = np.arange(len(column))
    states = column.row_states(rows) if column.has_file_per_row else rows[:0]
    return (column.identity(), column.spec.channels, column.exif, column.conversion), states


def _small_size(column: EncodedColumn) -> tuple[int, int] | None:
    sizes = set()
    try:
        for row in spaced_rows(len(column)):
            sizes.add(size := image_files.stored_size(column.head(row)))
            if size[0] * size[1] > SMALL_PIXELS or len(sizes) > 1:
                return None
    except (SlotError, DataError, OSError):
        return None
    return sizes.pop() if sizes else None


def _chunks(count: int) -> Iterator[np.ndarray]:
    return (np.arange(at, min(at + _CHUNK_ROWS, count)) for at in range(0, count, _CHUNK_ROWS))


def decoded_once(column: Column | None) -> Column | None:
    """Return cached, decoded pixels if the images are small and of one size, or else None."""
    if not isinstance(column, EncodedColumn):
        return None
    if isinstance(column, LooseFiles) and len(column) > MOST_LOOSE_FILES:
        return None
    if (size := _small_size(column)) is None:
        return None

    def decode(rows: np.ndarray) -> np.ndarray | None:
        """Decode rows. Returns None if an image has another size or is bad (reported on read)."""
        space = Workspace(limit=_DECODED_CHUNK_BYTES)
        try:
            images = materialize(column.take(rows, space), space)
        except (SlotError, TooLarge):
            return None
        return images if isinstance(images, np.ndarray) and images.shape[1:3] == size else None

    def build(writer: ShardWriter, _: object) -> Json:
        needed = len(column) * size[0] * size[1] * column.spec.channels
        require_space(writer.folder, needed, "Decoding")
        chunks = list(_chunks(len(column)))
        with progress("Decoding", len(column)) as advance:
            for rows, images in zip(chunks, ordered_map(decode, chunks, cpu_count()), strict=True):
                if images is None:
                    writer.restart()
                    return {"unlike": rows.tolist()}
                writer.append({"image": images} | ({"states": states[rows]} if len(states) else {}))
                advance(len(images))
        return {}

    def is_valid(entry: CacheEntry) -> bool:
        """Check a cache entry by retrying the rows that failed, which may have been temporary."""
        return "unlike" not in entry.notes or decode(np.array(entry.notes["unlike"])) is None

    identity, states = _identity(column)
    found = cached("decoded", identity, column.stamps(), build, digest(states), is_valid).columns
    if found and isinstance(column, LooseFiles):
        return DecodedFiles(column, found["image"], found["states"])
    return found.get("image")


def _problems(ds: Dataset, rows: np.ndarray, space: Workspace) -> list[tuple[int, str]]:
    try:
        for images in ds.node.fetch(rows, ds.schema.names, Request(space)).values():
            materialize(images, space)
    except SlotError as error:
        if len(rows) == 1:
            return [(int(rows[0]), str(access.failure(ds.node, error, rows)))]
        parts = np.array_split(rows, min(len(rows), 8))
        return [found for part in parts for found in _problems(ds, part, space)]
    return []


def bad_rows(ds: Dataset) -> Iterator[tuple[int, str]]:
    """Read every row, and yield the index and error message of each row that fails."""
    check = functools.partial(_problems, ds)
    with progress("Checking", len(ds)) as advance:
        for rows, found in access.sweep(ds.node, ds.schema.names, check, cpu_count()):
            advance(len(rows))
            yield from found


def without_bad(ds: Dataset) -> tuple[Dataset, list[str]]:
    """Return the readable rows, and an error message for each other row. The scan is cached."""
    columns = [column for node in ds.node.tree() for column in node.own_columns()]
    stored = (getattr(column, "files", column) for column in columns)
    files = [it for it in (*columns, *stored) if isinstance(it, EncodedColumn)]
    if not files:
        return ds, []

    def build(writer: ShardWriter, _: object) -> Json:
        return {"suspects": [row for row, _ in bad_rows(ds)]}

    identities, states = zip(*map(_identity, dict.fromkeys(files)), strict=True)
    identity = identities, fingerprint(ds), str(ds.columns)
    entry = cached("bad", identity, ds.node.files(), build, digest(*states))
    # A failure may have been temporary, so each suspect is tried again at every load.
    suspects = np.array(entry.notes["suspects"], np.int64)
    bad = [found for row in suspects[:, None] for found in _problems(ds, row, Workspace())]
    good = np.ones(len(ds), bool)
    good[[row for row, _ in bad]] = False
    return ds[good] if bad else ds, [message for _, message in bad]
