"""Tables whose cells have types: JSON Lines, Parquet and Arrow files, and DataFrames."""

import collections
import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.data.nested import flattened
from pixfeed.formats.containers import arrow, text_files
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.tables.table import LINES, Table

Record = Mapping[str, Any]
_RECORDS_AT_ONCE = 8192


def _flat(columns: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    from pixfeed.formats.tables.cells import flat_columns

    return {
        key: flat for name, cells in columns for key, flat in flat_columns(str(name), cells).items()
    }


def _plain(value: Any) -> Any:
    """Convert paths and multidimensional arrays, which Arrow rejects, to strings and lists."""
    if isinstance(value, np.ndarray) and value.ndim != 1:
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Records(Table):
    """A table of the records that a function yields, such as the samples of a shard."""

    def __init__(
        self,
        members: Sequence[Member],
        records: Callable[[], Iterator[Record]],
        identity: Any = None,
    ) -> None:
        self.name = members[0].path
        self.records = records
        self.stamps = stamps_of(list(members))
        self.identity = [(member.path, member.encoding) for member in members], identity

    def parse(self) -> Iterator[Any]:
        import pyarrow as pa

        from pixfeed.formats.tables import cells

        records = self.records()
        counts: list[int] = []
        parts = collections.defaultdict[str, dict[int, Any]](dict)
        while some := list(itertools.islice(records, _RECORDS_AT_ONCE)):
            # Flatten nested fields first, so that one of mixed types does not spoil the others.
            some = [*map(flattened, some)]
            for name in dict.fromkeys(name for record in some for name in record):
                parts[name][len(counts)] = cells.from_values([it.get(name) for it in some])
            counts.append(len(some))
        # Drop an all-null parent column if other rows have given its fields their own columns.
        stems = {name.rpartition(".")[0] for name in parts}
        columns = {
            name: cells.joined([own.get(k, pa.nulls(count)) for k, count in enumerate(counts)])
            for name, own in parts.items()
        }
        yield pa.table(
            {k: it for k, it in columns.items() if k not in stems or "null" not in str(it.type)}
        )


def _json_records(member: Member) -> Iterator[Record]:
    with contextlib.closing(text_files.each_line(member)) as file:
        for number, line in enumerate(file, 1):
            if not (line := line.strip().lstrip("\ufeff")):
                continue
            try:
                record = json.loads(line)
                if not isinstance(record, dict):
                    raise ValueError("it is not one object")
                yield flattened(record) | {LINES: number}
            except (ValueError, RecursionError) as error:
                raise DataError(f"{member.path}, line {number}: it is not JSON ({error})") from None


def json_lines(member: Member) -> Table:
    """Open JSON Lines. Arrow's own reader turns some text into dates, and refuses mixed types."""
    return Records([member], lambda: _json_records(member))


class ArrowFiles(Table):
    """A table of some columns of Parquet or Arrow files, concatenated in order."""

    def __init__(self, members: Sequence[Member], columns: Sequence[str] | None = None) -> None:
        self.members, self.wanted = members, columns
        self.name = members[0].path
        self.stamps = stamps_of(list(members))
        self.identity = [member.path for member in members], columns

    def parse(self) -> Iterator[Any]:
        import pyarrow as pa

        schemas = [arrow.schema_of(member) for member in self.members]
        wanted = self.wanted or schemas[0].names
        schemas = [pa.schema(field for field in it if field.name in wanted) for it in schemas]
        try:
            common = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(f"{self.name} and the shards beside it disagree: {error}") from None
        for member in self.members:
            for batch in arrow.batches(member, wanted, _RECORDS_AT_ONCE):
                yield pa.table(_flat((k, batch[k].cast(common.field(k).type)) for k in wanted))


def is_frame(value: Any) -> bool:
    """Return whether a value is a pandas, Polars or Arrow table."""
    library = type(value).__module__.partition(".")[0]
    return library in ("pandas", "polars", "pyarrow") and hasattr(value, "columns")


class Frame(Table):
    """A table over a DataFrame, with rows in their stored order whatever the index is."""

    name = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def parse(self) -> Iterator[Any]:
        import pyarrow as pa

        from pixfeed.formats.tables.cells import from_values

        frame = self.frame
        if hasattr(frame, "iloc"):  # pandas, whose columns may hold any objects
            if any(frame.index.names):  # a named index is a column that was set aside
                is_column_too = any(name in frame.columns for name in frame.index.names)
                frame = frame.reset_index(drop=is_column_too)
            arrays = {
                str(name): from_values([*map(_plain, it)] if it.dtype == object else it)
                for name, it in frame.items()
            }
            frame = pa.table(arrays)
        for batch in pa.table(frame).to_batches():
            yield pa.table(_flat(zip(batch.schema.names, batch.columns, strict=True)))
