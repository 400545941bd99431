"""Tables whose cells have types: JSON Lines, Arrow's files and DataFrames."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.formats.containers import arrow, text_files
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.tables.table import CHUNK_ROWS, Chunk, Table, chunks_of


class JsonLines(Table):
    unit = "line"

    def __init__(self, member: Member, encoding: str | None) -> None:
        self.member, self.encoding = member, encoding
        self.name, self.stamps, self.identity = (
            member.path,
            member.stamps,
            (member.offset, encoding),
        )

    def _records(self) -> Iterator[tuple[int, Any]]:
        with text_files.opened(self.member, self.encoding) as file:
            self.codec = file.encoding  # type: ignore[attr-defined]
            for number, line in enumerate(file, 1):
                if not (line := line.strip().lstrip("\ufeff")):
                    continue
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise DataError(
                        f"{self.name}, line {number}: it is not JSON ({error})"
                    ) from None
                if not isinstance(record, dict):
                    raise DataError(f"{self.name}, line {number}: it is not one JSON object")
                yield number, record

    def chunks(self) -> Iterator[Chunk]:
        return chunks_of(self._records())

    def notes(self) -> list[Sequence[Any]]:
        return text_files.doubts(self.member, self.codec, self.encoding)


class ArrowTable(Table):
    """Some columns of Parquet or Arrow files, whose rows run on from file to file."""

    def __init__(self, members: Sequence[Member], columns: Sequence[str] | None = None) -> None:
        self.members, self.columns = members, columns
        self.name, self.stamps = members[0].path, stamps_of(list(members))
        self.identity = [member.path for member in members], columns

    def _records(self) -> Iterator[Any]:
        for member in self.members:
            for batch in arrow.batches(member, self.columns):
                yield from batch.to_pylist()

    def chunks(self) -> Iterator[Chunk]:
        return chunks_of(enumerate(self._records()), arrow.BATCH_ROWS)


class Records(Table):
    """What a function gives, such as the fields of each sample of a shard."""

    def __init__(
        self, name: str, members: Sequence[Member], records: Callable[[], Iterator[Any]]
    ) -> None:
        self.name, self.records = name, records
        self.stamps, self.identity = stamps_of(list(members)), [member.path for member in members]

    def chunks(self) -> Iterator[Chunk]:
        return chunks_of(enumerate(self.records()), arrow.BATCH_ROWS)


def is_frame(value: Any) -> bool:
    """Whether it is a table of pandas, Polars or Arrow."""
    library = type(value).__module__.partition(".")[0]
    return library in ("pandas", "polars", "pyarrow") and hasattr(value, "columns")


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.generic):
        return cell.item()
    return os.fspath(cell) if isinstance(cell, os.PathLike) else cell


class Frame(Table):
    """Its rows in their order, whatever its index says."""

    name = "the DataFrame"

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def _records(self) -> Iterator[dict[Any, Any]]:
        for start in range(0, len(self.frame), CHUNK_ROWS):
            if hasattr(self.frame, "iloc"):
                part = self.frame.iloc[start : start + CHUNK_ROWS]
                if any(part.index.names):  # a named index is a column that was set aside
                    part = part.reset_index(drop=any(n in part.columns for n in part.index.names))
                records = part.astype(object).where(part.notna(), None).to_dict("records")
            else:
                part = self.frame.slice(start, CHUNK_ROWS)
                records = part.to_dicts() if hasattr(part, "to_dicts") else part.to_pylist()
            yield from ({name: _plain(cell) for name, cell in row.items()} for row in records)

    def chunks(self) -> Iterator[Chunk]:
        return chunks_of(enumerate(self._records()))
