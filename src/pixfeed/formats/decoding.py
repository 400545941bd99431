"""What `load` does to any source of encoded images: channels, EXIF, bad files, decoding once."""

import copy
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pixfeed import codecs
from pixfeed.base import files
from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.hashing import digest
from pixfeed.base.progress import progress
from pixfeed.base.threads import cpu_count, ordered_map
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.encoded import EncodedColumn, LooseFiles, encoded_spec
from pixfeed.dataset.nodes import Node, Request, Table
from pixfeed.ops.planner import materialize
from pixfeed.store.cache import cached
from pixfeed.store.writing import Json, ShardWriter

# Images up to this size, if all alike, are decoded once: their headers cost more than their pixels.
SMALL_PIXELS = 96 * 96
# Decoded pixels go stale with any one file, so each must be looked at whenever they are opened.
MOST_LOOSE_FILES = 250_000
_PROBES = 16


def _with_table(ds: Dataset, change: Callable[[Table, str, EncodedColumn], None]) -> Dataset:
    """A copy of a source as a format returned it, with `change` made to its column of images."""
    name = ds.info.supervised_keys[0]

    def rebuilt(node: Node) -> Node:
        node = copy.copy(node)
        if isinstance(node, Table) and isinstance(column := node.columns.get(name), EncodedColumn):
            node.columns, node.originals = dict(node.columns), {}
            change(node, name, column)
            node.specs = node.specs | {name: node.columns[name].spec}
        elif len(node.parents) == 1 and node.specs.get(name) == node.parents[0].specs.get(name):
            node.parents = (rebuilt(node.parents[0]),)
            node.specs = node.specs | {name: node.parents[0].specs[name]}
        return node

    spec = ds.columns.get(name)
    return ds if spec is None or spec.is_fixed else ds._over(rebuilt(ds._node))


def configured(ds: Dataset, channels: int | None = None, exif: bool | None = None) -> Dataset:
    def change(table: Table, name: str, column: EncodedColumn) -> None:
        column = table.columns[name] = copy.copy(column)
        column.spec = encoded_spec(channels or column.spec.channels)
        column.exif = column.exif if exif is None else exif

    return _with_table(ds, change)


def _identity(column: EncodedColumn) -> tuple[Any, str]:
    """What tells this column from others over the same files, and the state of loose files."""
    index = getattr(column, "index", None) or getattr(column, "paths", None)
    places = [extent.offset for extent in getattr(getattr(index, "names", index), "extents", ())]
    state = ""
    if isinstance(column, LooseFiles):
        found = []
        for path in column.paths.values().tolist():
            try:
                status = os.stat(path)
                found.append((status.st_size, status.st_mtime_ns))
            except OSError:
                found.append((-1, -1))
        state = digest(np.array(found))
    return (len(column), places, column.spec.channels, column.exif), state


def _small_size(column: EncodedColumn) -> tuple[int, int] | None:
    sizes = set()
    try:
        for row in np.linspace(0, len(column) - 1, min(len(column), _PROBES)).astype(np.int64):
            sizes.add(size := codecs.stored_size(column.head(row)))
            if size[0] * size[1] > SMALL_PIXELS or len(sizes) > 1:
                return None
    except (SlotError, DataError, OSError):
        return None
    return sizes.pop() if sizes else None


def _chunks(count: int, step: int) -> Iterator[np.ndarray]:
    return (np.arange(at, min(at + step, count)) for at in range(0, count, step))


class _NotAlike(Exception):
    """Some image has another size, or is bad and will be reported when it is read."""


def _decoded(column: EncodedColumn) -> Column | None:
    if isinstance(column, LooseFiles) and len(column) > MOST_LOOSE_FILES:
        return None
    if (size := _small_size(column)) is None:
        return None

    def decode(rows: np.ndarray) -> np.ndarray:
        try:
            images = materialize(column.take(rows))
        except SlotError:
            raise _NotAlike from None
        if not isinstance(images, np.ndarray) or images.shape[1:3] != size:
            raise _NotAlike
        return images

    def build(writer: ShardWriter, _: object) -> Json:
        files.require_space(
            writer.folder, len(column) * size[0] * size[1] * column.spec.channels, "Decoding"
        )
        try:
            with progress("Decoding", len(column)) as advance:
                for images in ordered_map(decode, _chunks(len(column), 256), cpu_count()):
                    writer.append({"image": images})
                    advance(len(images))
        except _NotAlike:
            writer.restart()
        return {}

    identity, state = _identity(column)
    return cached("decoded", identity, column.stamps(), build, state).columns.get("image")


def decoded_once(ds: Dataset) -> Dataset:
    def change(table: Table, name: str, column: EncodedColumn) -> None:
        if (pixels := _decoded(column)) is not None:
            table.originals[name], table.columns[name] = column, pixels

    return _with_table(ds, change)


def bad_rows(ds: Dataset) -> Iterator[tuple[int, str]]:
    """Reads every row, and gives each that fails with its message."""

    def check(rows: np.ndarray) -> list[tuple[int, str]]:
        try:
            for images in ds._node.fetch(rows, ds._layer.names, Request()).values():
                materialize(images)
        except SlotError as error:
            if len(rows) == 1:
                return [(int(rows[0]), str(ds._failure(error, rows)))]
            return [
                found for part in np.array_split(rows, min(len(rows), 8)) for found in check(part)
            ]
        return []

    chunks = list(ds._chunks(ds._layer.names))
    with progress("Checking", len(ds)) as advance:
        for rows, found in zip(chunks, ordered_map(check, chunks, cpu_count()), strict=True):
            advance(len(rows))
            yield from found


def without_bad(ds: Dataset) -> tuple[Dataset, list[str]]:
    """The rows that can be read, and what is wrong with the others. The search is cached."""
    columns: list[EncodedColumn] = []
    _with_table(ds, lambda table, name, column: columns.append(column))
    if not columns:
        return ds, []

    def build(writer: ShardWriter, _: object) -> Json:
        return {"bad": list(bad_rows(ds))}

    identity, state = _identity(columns[0])
    bad = cached("bad", (identity, ds._fingerprint()), columns[0].stamps(), build, state).notes[
        "bad"
    ]
    good = np.ones(len(ds), bool)
    good[[row for row, _ in bad]] = False
    return ds[good] if bad else ds, [message for _, message in bad]
