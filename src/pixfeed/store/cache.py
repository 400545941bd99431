"""Indexes and decoded arrays, made once and kept as stores in the cache directory.

An entry is built in a scratch folder under a lock and published by rename. It is rebuilt when a
file that it was made from has changed, or when it is damaged.
"""

import contextlib
import itertools
import json
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import files, presence
from pixfeed.base.errors import DataError
from pixfeed.base.hashing import digest
from pixfeed.base.home import home, shard_folder_of, writable_home
from pixfeed.base.stamps import Stamp
from pixfeed.base.text import is_text
from pixfeed.data import ragged
from pixfeed.data.columns import ArrayColumn, Column, MappedColumn
from pixfeed.data.spec import Lists
from pixfeed.store.reading import Store
from pixfeed.store.writing import MANIFEST, Json, Part, ShardWriter, files_of, manifest_of

# Raise this when a format would now index or decode the same file differently.
_GENERATION = 7
_SEAL = "seal.json"

# Appends rows, and may return notes to keep. It may add to the list of files to watch.
Build = Callable[[ShardWriter, list[Stamp]], Json | None]


class CacheEntry(NamedTuple):
    columns: dict[str, Column]
    notes: Json
    watched: list[Stamp]

    def mapped(self, name: str) -> MappedColumn:
        column = self.columns[name]
        assert isinstance(column, MappedColumn)
        return column


class _Collector(ShardWriter):
    """A ShardWriter that keeps its rows in memory instead of writing them."""

    def __init__(self) -> None:
        super().__init__(Path())
        self.parts: dict[str, list[Any]] = {}

    def append(self, chunk: Mapping[str, Part]) -> None:
        for name, part in chunk.items():
            self.parts.setdefault(name, []).append(part.copy())  # type: ignore[union-attr]
        self.rows += len(part)


def in_memory(build: Callable[[ShardWriter], Json]) -> CacheEntry:
    """Build an entry in memory, for data that has no file to key the cache by."""
    collector = _Collector()
    notes = build(collector)
    columns: dict[str, Column] = {}
    for name, parts in collector.parts.items():
        if isinstance(parts[0], Lists):
            columns[name] = ragged.in_memory(Lists(itertools.chain(*parts), parts[0].spec))
        else:
            values = np.concatenate(parts)
            columns[name] = ragged.in_memory(values) if is_text(values) else ArrayColumn(values)
    return CacheEntry(columns, json.loads(json.dumps(notes)), [])


def _seal(folder: Path, manifest: Json) -> Json:
    names = [file["name"] for file in files_of(manifest["shards"])]
    times = [Stamp.of(folder / name).modified for name in names]
    return {"manifest": files.checksum(folder / MANIFEST), "times": times}


def _open(folder: Path, stamps: Sequence[Stamp], state: str) -> CacheEntry | None:
    try:
        store = Store(folder)
        sealed = files.read_json(folder / _SEAL)
        now = _seal(folder, store.manifest)
        if not isinstance(sealed, dict) or sealed.get("manifest") != now["manifest"]:
            return None
        watched = [Stamp(*stamp) for stamp in store.manifest["watched"]]
        if store.manifest["state"] != state or watched[: len(stamps)] != list(stamps):
            return None
        if any(Stamp.of(stamp.path) != stamp for stamp in watched[len(stamps) :]):
            return None
        if sealed != now:  # written to, or only copied
            if store.verify():
                return None
            with contextlib.suppress(DataError):
                files.write_json(folder / _SEAL, now)
        return CacheEntry(store.columns(), store.manifest["notes"], watched)
    except (DataError, OSError):
        return None


def cached(
    kind: str,
    identity: Any,
    stamps: Sequence[Stamp],
    build: Build,
    state: str = "",
    holds: Callable[[CacheEntry], bool] = lambda entry: True,
) -> CacheEntry:
    """Return the entry for these files and `identity`, building it if it is missing or stale.

    An entry is stale if the files or `state` have changed, or if `holds(entry)` is false.
    """
    name = f"cache/{kind}-{digest(_GENERATION, identity, [stamp.path for stamp in stamps])}"
    # An entry made from a streamed shard is stored with it, to be counted and evicted with it.
    shard = shard_folder_of(stamps[0].path) if stamps else None
    if shard is None:
        presence.use(name)
    else:
        stamps = ()  # the shard cache checks its own files, and empties those that were copied out
    if (entry := _open((shard or home()) / name, stamps, state)) and holds(entry):
        return entry
    folder = (shard or writable_home()) / name
    with files.locked(folder):
        if (entry := _open(folder, stamps, state)) and holds(entry):
            return entry
        scratch = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed builder left
        fresh = scratch / uuid.uuid4().hex
        try:
            fresh.mkdir(parents=True)
            watched = list(stamps)
            with ShardWriter(fresh) as writer:
                notes = build(writer, watched) or {}
                manifest = manifest_of([writer.finish()], watched=watched, state=state, notes=notes)
            for stamp in watched:
                stamp.check()
            files.write_json(fresh / MANIFEST, manifest)
            files.write_json(fresh / _SEAL, _seal(fresh, manifest))
            if folder.exists():
                folder.rename(scratch / f"stale-{fresh.name}")  # Windows keeps one that is mapped
            fresh.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        store = Store(folder)
        return CacheEntry(store.columns(), store.manifest["notes"], watched)
