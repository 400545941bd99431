"""The base class of tables, which are parsed once and kept in the cache as Arrow."""

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, DataError, UnknownColumnError, suggest
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import Workspace
from pixfeed.base.memory_maps import map_file
from pixfeed.base.stamps import Stamp
from pixfeed.data.columns import Column, MappedColumn
from pixfeed.data.image_refs import Images
from pixfeed.data.spec import TEXT, Spec
from pixfeed.store.cache import CacheEntry, cached, in_memory
from pixfeed.store.writing import Json, ShardWriter

LINES = "\0lines"  # the column of line numbers, under a name that no table has
HEAD_ROWS = 1000
_BUFFER_BYTES = 1 << 18


def in_system_memory(build: Callable[[ShardWriter], Json], writer: ShardWriter) -> Json:
    """Run `build` with the system allocator, since Arrow's own would not release the memory."""
    import pyarrow as pa

    usual = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        return build(writer)
    finally:
        pa.set_memory_pool(usual)


class _Sink(io.RawIOBase):
    """A file whose bytes go into a cache entry."""

    def __init__(self, writer: ShardWriter) -> None:
        self.writer = writer

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.writer.append({"bytes": np.frombuffer(data, np.uint8)})
        return len(data)


def _opened(stored: Column) -> Any:
    """Open the Arrow table whose bytes a column holds. A cached one is memory-mapped."""
    import pyarrow as pa

    if isinstance(stored, MappedColumn):
        ((stamp, offset, size),) = stored.extents
        data = map_file(stamp, False)[offset : offset + size]
    else:
        data = stored.values()
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


class _TableColumn(Column):
    def __init__(self, stored: Column, name: str, spec: Spec, rows: int) -> None:
        self.inputs = [stored]
        self.name, self.spec, self.rows = name, spec, rows

    def __len__(self) -> int:
        return self.rows

    @cached_property
    def _cells(self) -> Any:
        cells = _opened(self.inputs[0])[self.name]
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        from pixfeed.formats.tables import cells

        return cells.values_of(self._cells.take(cells.as_arrow(rows)), self.spec)


class Table:
    """A table of named columns. Subclasses implement `parse`."""

    name: str  # for messages
    is_typed = True  # False if every cell is text, which may spell a number
    stamps: Sequence[Stamp] = ()
    identity: Any = None  # tells it from other tables in the same files

    def parse(self) -> Iterator[Any]:
        """Yield Arrow tables that share one schema and have no nested structs."""
        raise NotImplementedError

    def derived(self, kind: str, identity: Any, build: Callable[[ShardWriter], Json]) -> CacheEntry:
        """Return a cache entry that `build` computes from the table once."""
        if not self.stamps:
            return in_memory(build)
        identity = type(self).__name__, self.identity, identity
        return cached(kind, identity, self.stamps, lambda it, _: in_system_memory(build, it))

    def _store(self, writer: ShardWriter) -> Json:
        import pyarrow as pa

        parts = self.parse()
        rows = 0
        if (first := next(parts, None)) is not None:
            names = [name for name in first.column_names if name != LINES]
            sink = io.BufferedWriter(_Sink(writer), _BUFFER_BYTES)
            with sink, pa.ipc.new_stream(sink, first.select(names).schema) as stream:
                for part in itertools.chain([first], parts):
                    stream.write(part.select(names))
                    rows += len(part)
        if first is None or not rows:
            raise DataError(f"{self.name} has no rows")
        return {"rows": rows, "has_lines": LINES in first.column_names}

    @cached_property
    def _stored(self) -> CacheEntry:
        return self.derived("table", None, self._store)

    @cached_property
    def cells(self) -> Any:
        """The whole Arrow table."""
        return _opened(self._stored.columns["bytes"])

    def __len__(self) -> int:
        return int(self._stored.notes["rows"])

    @cached_property
    def head(self) -> Mapping[str, Sequence[Any]]:
        """The first cells of each column, from which the columns' meanings are found."""
        return dict(self.cells.slice(0, HEAD_ROWS).to_pydict())

    @cached_property
    def _line_numbers(self) -> np.ndarray:
        """The line number of each row. Only messages need it, so the table is parsed again."""
        from pixfeed.formats.tables.cells import as_numpy

        return np.concatenate([as_numpy(part[LINES]) for part in self.parse()])

    def place(self, row: int) -> str:
        """Describe a row's location for a message: the file, and the line or row number."""
        if self._stored.notes["has_lines"]:
            return f"{self.name}, line {self._line_numbers[row]}"
        return f"{self.name}, row {row}"

    def columns(self, as_text: Sequence[str] = ()) -> dict[str, Column]:
        """Return every column with its inferred type. The columns in `as_text` stay text."""

        def find_specs(writer: ShardWriter) -> Json:
            from pixfeed.formats.tables.cells import spec_of

            return {
                name: (TEXT if name in as_text else spec_of(cells, not self.is_typed)).to_json()
                for name, cells in zip(self.cells.column_names, self.cells.columns, strict=True)
            }

        specs = self.derived("specs", as_text, find_specs).notes.items()
        stored = self._stored.columns["bytes"]
        return {k: _TableColumn(stored, k, Spec.from_json(spec), len(self)) for k, spec in specs}


def key_of_header(head: str) -> str:
    """Normalise a column header by dropping case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", head).lower()


def usual_column(names: Iterable[str], usual: Iterable[str]) -> str | None:
    by_key = {key_of_header(name): name for name in reversed(list(names))}
    return next((by_key[key] for key in map(key_of_header, usual) if key in by_key), None)


def chosen_column(names: Sequence[str], wanted: Any, argument: str, where: str) -> str:
    if not isinstance(wanted, str):
        raise ConfigError(f"{argument} must name a column, not {wanted!r}")
    found = wanted if wanted in names else usual_column(names, [wanted])
    if found is None:
        raise UnknownColumnError(
            f"{argument}={wanted!r} is not in {where}, which has {list(names)[:30]}."
            f"{suggest(wanted, names)}"
        )
    return found
