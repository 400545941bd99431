"""Conversion of Arrow columns to pixfeed's numbers, text and lists.

pyarrow imports pandas, which takes half a second, as soon as it is given a Python value or asked
for a NumPy array. So arrays cross over as buffers here.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pixfeed.base.errors import SlotError
from pixfeed.base.text import from_bytes, text_array
from pixfeed.data.spec import TEXT, Lists, Spec, as_lists, list_spec
from pixfeed.formats.layouts.naming import NO_VALUE

Cells = Any  # an Arrow array, chunked or not

_NUMBER = r"^[-+\x{2212}]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?$"
_BLANK = f"^({'|'.join(NO_VALUE)}|None|)$"
# 1,234 may be a thousand or one. Any cell that cannot be thousands settles it for the column.
_THOUSANDS = r"^[+-]?[1-9][0-9]{0,2},[0-9]{3}$"
_LARGEST_EXACT = 1e15  # a longer number is an id, whose digits a float would lose
_CELLS_TRIED, _CELLS_AT_ONCE = 256, 1 << 14
_PLAIN_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,14})$"


def as_numpy(cells: Cells) -> np.ndarray:
    """Convert numbers or booleans that have no nulls to a NumPy array."""
    if pa.types.is_boolean(cells.type):
        return as_numpy(cells.cast(pa.uint8())).view(bool)
    chunks = [chunk for chunk in getattr(cells, "chunks", [cells]) if len(chunk)]
    kind = "f" if pa.types.is_floating(cells.type) else str(cells.type)[0]
    dtype = np.dtype(f"{kind}{cells.type.byte_width}")
    parts = [
        np.frombuffer(it.buffers()[1], dtype, len(it), it.offset * dtype.itemsize) for it in chunks
    ]
    return np.concatenate([np.empty(0, dtype), *parts])


def as_arrow(numbers: np.ndarray) -> Cells:
    data = pa.py_buffer(np.ascontiguousarray(numbers, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, data])


def where(is_true: Cells) -> np.ndarray:
    """Return a boolean mask of the true cells, with nulls as false."""
    return as_numpy(pc.and_kleene(is_true, is_true.is_valid()))


def matching(texts: Cells, pattern: str, ignore_case: bool = False) -> np.ndarray:
    return where(pc.match_substring_regex(texts, pattern=pattern, ignore_case=ignore_case))


def _filled_in(values: Cells, is_filled: np.ndarray, blank: float) -> np.ndarray:
    found = as_numpy(values)
    made = np.full(len(is_filled), blank, found.dtype)
    made[is_filled] = found
    return made


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_binary(kind: Any) -> bool:
    return str(kind) in ("binary", "large_binary", "binary_view")


def is_number(kind: Any) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    )


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def text_of(value: Any) -> str:
    """Convert a cell of any type to text. Nested values become JSON."""
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(
            value, default=lambda it: it.tolist() if hasattr(it, "tolist") else str(it)
        )
    if isinstance(value, float) and value.is_integer():  # pandas makes floats of ids with a gap
        return str(int(value))
    if isinstance(value, bytes):
        return from_bytes(value)
    return "" if value is None else str(value)


def as_text(cells: Cells) -> Cells:
    return cells if is_text(cells) else pa.array(map(text_of, cells.to_pylist()), pa.string())


def distinct(cells: Cells) -> tuple[list[str], np.ndarray]:
    """Return the distinct cells as text, and the index of each cell among them."""
    encoded = pc.dictionary_encode(as_text(cells), null_encoding="encode")
    chunks = getattr(encoded, "chunks", [encoded])  # which share one dictionary
    names = [name or "" for name in chunks[-1].dictionary.to_pylist()] if chunks else []
    return names, as_numpy(pa.chunked_array([it.indices for it in chunks], pa.int32()))


class Numbers(NamedTuple):
    """A column parsed as numbers. A cell that is not a number has the value NaN."""

    values: np.ndarray
    words: np.ndarray  # the rows that are neither blank nor numbers
    thousands: np.ndarray  # the rows whose comma may be a decimal one or a separator

    @property
    def are_whole(self) -> bool:
        found = self.values[~np.isnan(self.values)]
        return bool((found % 1 == 0).all() and (np.abs(found) < _LARGEST_EXACT).all())


def whole_numbers(cells: Cells) -> np.ndarray | None:
    """Parse a text column of plain integers without a float copy, or else return None."""
    if not is_text(cells) or cells.null_count:
        return None
    values = np.empty(len(cells), np.int64)
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        some = cells[start : start + _CELLS_AT_ONCE]
        if not matching(some, _PLAIN_WHOLE_NUMBER).all():
            return None
        values[start : start + len(some)] = as_numpy(some.cast(pa.int64()))
    return values


def numbers(cells: Cells) -> Numbers:
    """Parse a column with decimal points or commas."""
    none = np.empty(0, np.int64)
    if is_number(cells.type):
        values = cells.drop_null().cast(pa.float64(), safe=False)
        return Numbers(_filled_in(values, as_numpy(cells.is_valid()), np.nan), none, none)
    cells = as_text(cells)
    try:
        cells[:_CELLS_TRIED].cast(pa.float64())  # failing on a whole column takes long
        return numbers(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        is_numeral = matching(cells, _NUMBER)
    rows = np.flatnonzero(is_numeral)
    numerals = cells.take(as_arrow(rows))
    may_be_thousands = matching(numerals, _THOUSANDS)
    has_decimal_comma = (matching(numerals, ",") & ~may_be_thousands).any()
    for old, new in ((",", "."), ("\N{MINUS SIGN}", "-"), ("+", "")):
        numerals = pc.replace_substring(numerals, pattern=old, replacement=new)
    is_word = ~is_numeral & ~matching(cells, _BLANK) & as_numpy(cells.is_valid())
    return Numbers(
        _filled_in(numerals.cast(pa.float64()), is_numeral, np.nan),
        np.flatnonzero(is_word),
        none if has_decimal_comma else rows[may_be_thousands],
    )


def _text_spec(texts: Cells) -> Spec:
    """Return a numeric spec for a text column only if nothing is lost, such as 007's zeros."""
    if len(texts) > _CELLS_TRIED and len(numbers(texts[:_CELLS_TRIED]).words):
        return TEXT
    if whole_numbers(texts) is not None:
        return Spec((), np.dtype(np.int64))
    found = numbers(texts)
    if len(found.words) or len(found.thousands) or np.isnan(found.values).all():
        return TEXT
    is_padded = where(pc.starts_with(texts, pattern="0")) & (found.values >= 1)
    is_long = (np.abs(found.values) >= _LARGEST_EXACT).any() and not matching(texts, "[.e]").any()
    if is_padded.any() or is_long:
        return TEXT
    is_whole = found.are_whole and not np.isnan(found.values).any()
    return Spec((), np.dtype(np.int64 if is_whole else np.float64))


def _list_spec(cells: Cells) -> Spec:
    """Return the spec of a list column. Lists that fit no array become JSON text."""
    entries = pc.list_flatten(cells)
    shape: list[int | None] = []
    while is_list(entries.type):
        lengths = as_numpy(pc.list_value_length(entries.drop_null()))
        is_even = not entries.null_count and (lengths == lengths[:1]).all()
        shape.append(int(lengths[:1].sum()) if is_even else None)
        entries = pc.list_flatten(entries)
    if is_text(entries) and not shape:
        return list_spec((), TEXT.dtype)
    if not is_number(entries.type) and not pa.types.is_null(entries.type):
        return TEXT
    if None in shape:
        try:
            for start in range(0, len(cells), _CELLS_TRIED):
                as_lists([row or [] for row in cells[start : start + _CELLS_TRIED].to_pylist()])
        except SlotError:
            return TEXT
    if pa.types.is_floating(entries.type) or entries.null_count:
        return list_spec(tuple(shape), np.float64)
    return list_spec(tuple(shape), bool if pa.types.is_boolean(entries.type) else np.int64)


def spec_of(cells: Cells, may_spell_numbers: bool) -> Spec:
    """Infer a column's spec. Integers with missing values become floats with NaN."""
    kind = cells.type
    if is_text(cells) and may_spell_numbers:
        return _text_spec(cells)
    if is_number(kind) and (cells.null_count or pa.types.is_floating(kind)):
        return Spec((), np.dtype(np.float64))
    if is_number(kind):
        return Spec((), np.dtype(bool if pa.types.is_boolean(kind) else np.int64))
    if is_binary(kind):
        return list_spec((), np.uint8)
    return _list_spec(cells) if is_list(kind) else TEXT


def _entries(row: Any, spec: Spec) -> Any:
    if isinstance(row, bytes):
        return np.frombuffer(row, np.uint8).copy()
    if spec.dtype.kind == "U":
        return [entry or "" for entry in row or ()]
    return np.array(row, spec.dtype) if row else np.empty([k or 0 for k in spec.shape], spec.dtype)


def values_of(cells: Cells, spec: Spec) -> np.ndarray | Lists:
    """Convert some cells of a column to the array or lists that a batch holds."""
    if spec.is_list:
        return Lists((_entries(row, spec) for row in cells.to_pylist()), spec)
    if spec == TEXT:
        return text_array([*map(text_of, cells.to_pylist())])
    is_exact = is_number(cells.type) and not cells.null_count
    return (as_numpy(cells) if is_exact else numbers(cells).values).astype(spec.dtype)


def extracted(cells: Cells, pattern: str) -> Cells:
    """Return the text that a pattern's one named group matches in each cell."""
    return pc.struct_field(pc.extract_regex(as_text(cells), pattern), 0)


def _fields(cells: Cells) -> Iterator[tuple[str, Cells]]:
    """Yield the fields of a struct column. A list of structs gives a list for each field."""
    if pa.types.is_struct(cells.type):
        yield from zip((field.name for field in cells.type), cells.flatten(), strict=True)
    elif is_list(cells.type):
        lengths = pc.list_value_length(cells).drop_null()
        ends = np.cumsum(_filled_in(lengths, as_numpy(cells.is_valid()), 0))
        for name, entries in _fields(cells.flatten()):
            yield name, pa.LargeListArray.from_arrays(as_arrow(np.append(0, ends)), entries)


def flat_columns(name: str, cells: Cells) -> dict[str, Cells]:
    """Decode a categorical column, and flatten struct fields into dotted column names."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if str(cells.type) in ("string_view", "binary_view"):
        cells = cells.cast(pa.large_string() if "string" in str(cells.type) else pa.large_binary())
    elif pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.float64())
    inner = (flat_columns(f"{name}.{field}", values) for field, values in _fields(cells))
    return {key: column for columns in inner for key, column in columns.items()} or {name: cells}


def from_values(values: Sequence[Any]) -> Cells:
    """Convert Python values to a column of the type that Arrow infers, or else of text."""
    with contextlib.suppress(pa.ArrowException, OverflowError, RecursionError, UnicodeError):
        typed = pa.array(values, from_pandas=True)
        if "extension<" not in str(typed.type):  # such as pandas's intervals
            return typed
    return pa.array([text_of(value).encode(errors="replace") for value in values], pa.string())


def joined(parts: Sequence[Cells]) -> Cells:
    """Concatenate parts of a column, as a type that covers them all or else as text."""
    try:
        tables = [pa.table({"": part}) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")[0]
    except pa.ArrowException:
        return pa.chunked_array([as_text(part).cast(pa.string()) for part in parts])
