"""A table, whatever holds it: named columns of cells that can be gone through more than once."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pixfeed.base.errors import ConfigError, UnknownColumnError, suggest
from pixfeed.base.stamps import Stamp
from pixfeed.dataset.records import flattened

CHUNK_ROWS = 4096


class Chunk(NamedTuple):
    """Some rows: the number by which a user finds each, and their cells. None is an empty cell."""

    lines: Sequence[int]
    cells: Mapping[str, Sequence[Any]]


class Table:
    name: str  # for messages
    unit = "row"  # what `Chunk.lines` counts
    is_typed = True  # False if every cell is text, which may spell a number
    stamps: Sequence[Stamp] = ()
    identity: Any = None  # tells it from other tables in the same files

    def chunks(self) -> Iterator[Chunk]:
        """A chunk may lack a column that others have."""
        raise NotImplementedError

    def notes(self) -> list[Sequence[Any]]:
        """The assumptions that going through it has needed."""
        return []

    def first_chunk(self) -> Chunk:
        return next(self.chunks(), Chunk([], {}))


def chunks_of(
    records: Iterable[tuple[int, Mapping[str, Any]]], size: int = CHUNK_ROWS
) -> Iterator[Chunk]:
    """From numbered records, whose nested fields get dotted names."""
    records = iter(records)
    while some := [(line, flattened(record)) for line, record in itertools.islice(records, size)]:
        names = dict.fromkeys(name for _, record in some for name in record)
        cells = {str(name): [record.get(name) for _, record in some] for name in names}
        yield Chunk([line for line, _ in some], cells)


def key_of_head(head: str) -> str:
    """A column's name without what people vary: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", head).lower()


def usual_column(names: Iterable[str], usual: Sequence[str]) -> str | None:
    by_key = {key_of_head(name): name for name in reversed(list(names))}
    return next((by_key[key] for key in usual if key in by_key), None)


def chosen_column(names: Sequence[str], wanted: Any, argument: str, where: str) -> str:
    if not isinstance(wanted, str):
        raise ConfigError(f"{argument} must name a column, not {wanted!r}")
    found = wanted if wanted in names else usual_column(names, [key_of_head(wanted)])
    if found is None:
        raise UnknownColumnError(
            f"{argument}={wanted!r} is not in {where}, which has {list(names)[:30]}."
            f"{suggest(wanted, names)}"
        )
    return found
