"""Turns a table into typed columns, in the cache or in memory, holding only a chunk at a time."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.memory import Workspace
from pixfeed.base.progress import progress
from pixfeed.base.stamps import Stamp
from pixfeed.dataset import ragged
from pixfeed.dataset.columns import ArrayColumn, Column
from pixfeed.formats.tables.profiles import Profile
from pixfeed.formats.tables.table import Table
from pixfeed.ops.lists import Lists
from pixfeed.store.cache import cached
from pixfeed.store.writing import Encoded, Json, Part, ShardWriter

_LINES = "\0lines"  # a name that no table has


class Typed(NamedTuple):
    """`profiles` has each column's `Profile.summary`."""

    name: str
    unit: str
    columns: dict[str, Column]
    profiles: dict[str, Json]
    lines: Column
    assumptions: list[Any]
    watched: list[Stamp]

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines.values(np.array([row]))[0]}"

    def distinct(self, name: str) -> list[str]:
        """The different cells of a column of text."""
        known = self.profiles[name]["distinct"]
        if known is not None:
            return known  # type: ignore[no-any-return]
        return list(
            dict.fromkeys(text for part in in_chunks(self.columns[name]) for text in part if text)
        )


def in_chunks(column: Column, size: int = 1 << 16) -> Iterator[list[Any]]:
    for start in range(0, len(column), size):
        values = column.take(np.arange(start, min(start + size, len(column))), Workspace())
        yield values.tolist() if isinstance(values, np.ndarray) else list(values)  # type: ignore[arg-type]


def _parts(table: Table, as_text: Collection[str], notes: Json) -> Iterator[dict[str, Part]]:
    """Goes through the table twice: to learn the types, and to convert. It fills in `notes`."""
    profiles: dict[str, Profile] = {}
    rows = 0
    with progress("Reading the table", None) as advance:
        for chunk in table.chunks():
            for name, cells in chunk.cells.items():
                profile = profiles.setdefault(name, Profile(table.is_typed))
                profile.keeps_text |= name in as_text
                profile.add(cells, chunk.lines)
            rows += len(chunk.lines)
            advance(len(chunk.lines))
    if not rows:
        raise DataError(f"{table.name} has no rows")
    # An empty list of records, whose fields the other rows have made columns of, says nothing.
    stems = {name.rpartition(".")[0] for name in profiles}
    profiles = {
        k: p for k, p in profiles.items() if k not in stems or p.entries or p.kinds - {"list"}
    }
    notes["profiles"] = {name: profile.summary(rows) for name, profile in profiles.items()}
    notes["assumptions"] = table.notes()
    for chunk in table.chunks():
        absent = [None] * len(chunk.lines)
        parts = {
            name: p.values(chunk.cells.get(name, absent), rows) for name, p in profiles.items()
        }
        yield parts | {_LINES: np.array(chunk.lines, np.int64)}


def _joined(name: str, parts: list[Any]) -> Column:
    if isinstance(parts[0], Encoded):
        raise DataError(f"the column {name!r} holds image files' bytes; save the table as Parquet")
    if isinstance(parts[0], Lists):
        return ragged.in_memory(Lists((row for part in parts for row in part), parts[0].spec))
    values = np.concatenate(parts)
    return ragged.in_memory(values) if values.dtype == object else ArrayColumn(values)


def typed(table: Table, as_text: Collection[str] = ()) -> Typed:
    """The columns `as_text`, such as ids, are left as they are spelt."""
    notes: Json = {}

    def build(writer: ShardWriter, _: object) -> Json:
        for parts in _parts(table, as_text, notes):
            writer.append(parts)
        return notes

    if table.stamps:
        identity = type(table).__name__, table.identity, sorted(as_text)
        columns, notes, watched = cached("table", identity, table.stamps, build)
    else:
        chunks, watched = list(_parts(table, as_text, notes)), []
        columns = {name: _joined(name, [chunk[name] for chunk in chunks]) for name in chunks[0]}
    lines = columns.pop(_LINES)
    return Typed(
        table.name, table.unit, columns, notes["profiles"], lines, notes["assumptions"], watched
    )
