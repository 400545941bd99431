"""Text and list columns, stored as concatenated values and the offset at which each row ends.

The layout is the same in memory, in the cache and in a store. Its pieces are:

    text      "data" UTF-8 bytes; "ends" where each string ends among them
    list      "data" the entries; "list_ends" where each row ends among them

A list of strings has all three. Where entries differ in shape, "data" is flat and "sizes" holds
each row's shape.
"""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base import text
from pixfeed.base.errors import SlotError
from pixfeed.base.memory import Workspace
from pixfeed.data.columns import ArrayColumn, Column
from pixfeed.data.image_refs import Images
from pixfeed.data.spec import TEXT, Lists, Spec

_STRINGS_AT_ONCE = 1 << 14  # limits the size of the temporary byte index


class Offsets:
    """The location of each row's values. `ends` restarts from zero in each shard.

    `rows` and `values` give the number of rows and of values in each shard.
    """

    def __init__(self, ends: Column, rows: Sequence[int], values: Sequence[int]) -> None:
        self.ends = ends
        self.first_rows, self.first_values = np.cumsum([0, *rows]), np.cumsum([0, *values])

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's shard, its start within that shard, and its length."""
        shards = np.searchsorted(self.first_rows, rows, "right") - 1
        is_first = rows == self.first_rows[shards]
        previous = np.where(is_first, rows, rows - 1)
        starts, stops = self.ends.values(np.append(previous, rows)).reshape(2, -1)
        starts[is_first] = 0
        room = self.first_values[shards + 1] - self.first_values[shards]
        if (bad := (starts < 0) | (stops < starts) | (stops > room)).any():
            slot = int(bad.argmax())
            file = self.ends.stamps()[shards[slot]].path
            raise SlotError(slot, f"the offsets in {file} are damaged; pack it again")
        return shards, starts, stops - starts

    def gather(self, values: Column, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the concatenated values of these rows, and how many each row has."""
        shards, starts, lengths = self.locate(rows)
        return values.spans(self.first_values[shards] + starts, lengths), lengths


def _split(flat: Any, lengths: np.ndarray) -> list[Any]:
    ends = itertools.accumulate(lengths.tolist(), initial=0)
    return [flat[start:stop] for start, stop in itertools.pairwise(ends)]


class _Ragged(Column):
    def __init__(self, data: Column, offsets: Offsets, spec: Spec) -> None:
        self.data, self.offsets, self.spec = data, offsets, spec
        self.inputs = [data, offsets.ends]

    def identity(self) -> Any:
        return self.offsets.ends.identity(), self.data.identity()


class TextColumn(_Ragged):
    """A column with one string per row, or an array of strings if `spec` has a shape."""

    def __len__(self) -> int:
        return len(self.offsets.ends) // max(1, math.prod(self.spec.shape))

    def _strings(self, numbers: np.ndarray) -> np.ndarray:
        flat, lengths = self.offsets.gather(self.data, numbers)
        if not text.is_worth_padding(lengths):
            return np.array([*map(text.from_bytes, _split(flat.tobytes(), lengths))], object)
        width = lengths.max(initial=1)
        padded = np.zeros((len(numbers), width), np.uint8)
        padded[np.arange(width) < lengths[:, None]] = flat
        return text.decoded(padded.view(f"S{width}")[:, 0])

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        each = math.prod(self.spec.shape)
        numbers = (rows[:, None] * each + np.arange(each)).ravel()
        parts = np.array_split(numbers, len(numbers) // _STRINGS_AT_ONCE + 1)
        return joined_text([*map(self._strings, parts)]).reshape(len(rows), *self.spec.shape)


def joined_text(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate arrays of text, without padding all strings to a very long one."""
    if len(parts) == 1:
        return parts[0]
    if all(text.is_narrow(part) for part in parts):
        return np.concatenate(parts)
    strings = [string for part in parts for string in part.ravel().tolist()]
    return text.text_array(strings).reshape(-1, *parts[0].shape[1:])


class ListColumn(_Ragged):
    """A column of variable-length rows. `shapes` has each row's shape, if the entries vary."""

    def __init__(self, data: Column, offsets: Offsets, spec: Spec, shapes: Column | None) -> None:
        super().__init__(data, offsets, spec)
        self.shapes = shapes
        if shapes is not None:
            self.inputs = [*self.inputs, shapes]

    def __len__(self) -> int:
        return len(self.offsets.ends)

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        flat, lengths = self.offsets.gather(self.data, rows)
        space.charge(flat.nbytes)
        if text.is_text(flat):
            return Lists(_split(flat.tolist(), lengths), self.spec)
        if self.shapes is None:
            entries = flat.reshape(lengths.sum(), *self.spec.shape[1:])
            return Lists(_split(entries, lengths), self.spec)
        shapes = self.shapes.values(rows)
        if (bad := (shapes.prod(axis=1) != lengths) | (shapes < 0).any(axis=1)).any():
            raise SlotError(int(bad.argmax()), "its stored shape is damaged; pack it again")
        return Lists(map(np.reshape, _split(flat, lengths), shapes.tolist()), self.spec)


def entries_vary(spec: Spec) -> bool:
    return None in spec.shape[1:]


def data_spec(spec: Spec) -> Spec:
    """Return the spec of the "data" piece. Entries are flat, so none is taken for an image."""
    if spec.dtype.kind == "U":
        return Spec((), np.dtype(np.uint8))
    is_flat = entries_vary(spec) or len(spec.shape) == 1
    return Spec(() if is_flat else (math.prod(spec.shape[1:]),), spec.dtype)


def _ends(rows: Sequence[Any]) -> np.ndarray:
    return np.cumsum(np.fromiter(map(len, rows), np.int64, len(rows)))


def _text_pieces(strings: Sequence[str | bytes]) -> dict[str, np.ndarray]:
    with contextlib.suppress(TypeError):  # ASCII strings are encoded all at once
        if (joined := "".join(strings)).isascii():  # type: ignore[arg-type]
            return {"data": np.frombuffer(joined.encode(), np.uint8), "ends": _ends(strings)}
    encoded = [text.to_bytes(string) for string in strings]
    return {"data": np.frombuffer(b"".join(encoded), np.uint8), "ends": _ends(encoded)}


def pieces_of(values: np.ndarray | Lists) -> dict[str, np.ndarray]:
    """Encode rows of text or of lists as the pieces of the stored layout."""
    if not isinstance(values, Lists):
        return _text_pieces(values.ravel().tolist())
    spec = values.spec
    if spec.dtype.kind == "U":
        return _text_pieces([*itertools.chain(*values)]) | {"list_ends": _ends(values)}
    entry = data_spec(spec).shape
    flat = [row.reshape(len(row), *entry) if entry else row.ravel() for row in values]
    pieces = {"data": np.concatenate([np.empty((0, *entry), spec.dtype), *flat])}
    if entries_vary(spec):
        shapes = np.array([row.shape for row in values], np.int64)
        pieces["sizes"] = shapes.reshape(-1, len(spec.shape))
    return pieces | {"list_ends": _ends(flat)}


def counted_by(piece: str, spec: Spec) -> str:
    """Return the name of the piece that the offsets in `piece` point into."""
    return "ends" if piece == "list_ends" and spec.dtype.kind == "U" else "data"


def column_over(
    pieces: Mapping[str, Column], counts: Mapping[str, Sequence[int]], spec: Spec
) -> Column:
    """Return the column that these pieces hold. `counts` has each piece's rows per shard."""

    def offsets(piece: str) -> Offsets:
        return Offsets(pieces[piece], counts[piece], counts[counted_by(piece, spec)])

    data = pieces["data"]
    if spec.dtype.kind == "U":
        data = TextColumn(data, offsets("ends"), TEXT if spec.is_list else spec)
    if spec.is_list:
        return ListColumn(data, offsets("list_ends"), spec, pieces.get("sizes"))
    return data


def in_memory(values: np.ndarray | Lists) -> Column:
    spec = values.spec if isinstance(values, Lists) else TEXT.replace(shape=values.shape[1:])
    pieces = pieces_of(values)
    columns = {name: ArrayColumn(piece) for name, piece in pieces.items()}
    return column_over(columns, {name: [len(piece)] for name, piece in pieces.items()}, spec)
