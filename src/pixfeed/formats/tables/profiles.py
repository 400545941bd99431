"""Learns a column's type from all of its cells, and then turns cells into values of that type."""

import collections
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import SlotError
from pixfeed.base.text import from_bytes
from pixfeed.codecs import image_files
from pixfeed.formats.containers import text_files
from pixfeed.ops.lists import Lists, as_lists, list_spec
from pixfeed.ops.spec import Spec
from pixfeed.store.writing import Encoded, Json, Part

NO_VALUE = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")
MOST_DISTINCT = 20_000
_DECIMAL = re.compile(r"[+-]?([0-9]{1,15}([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
_PADDED = re.compile(r"0[0-9]")  # an id such as 007, which must keep its zeros
# 1,234 may be a thousand or one. A column is told by any cell that cannot be thousands.
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def number_in(text: str) -> float | None:
    """What a cell spells, with a point or a comma."""
    if (whole := text_files.whole_number(text)) is not None:
        return whole
    text = text.replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else None


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _as_text(cell: Any) -> str:
    if isinstance(cell, str) or _is_empty(cell):
        return cell if isinstance(cell, str) else ""
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return json.dumps(cell, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return from_bytes(cell) if isinstance(cell, bytes) else str(cell)


def _as_entries(cell: Any) -> Any:
    """A list's empty entries become NaN, or "" among strings."""
    if isinstance(cell, bytes):
        return np.frombuffer(cell, np.uint8)
    if isinstance(cell, np.ndarray):
        return cell.tolist() if cell.dtype == object else cell
    if _is_empty(cell):
        return []
    filler = "" if any(isinstance(entry, str) for entry in cell) else math.nan
    return [filler if entry is None else entry for entry in cell]


class Profile:
    """What the cells of one column have been so far."""

    def __init__(self, is_typed: bool) -> None:
        self.is_typed = is_typed
        self.kinds: set[str] = set()
        self.filled = self.numbers = self.words = 0
        self.is_whole, self.keeps_text = True, False
        self.first_word: tuple[int, str] | None = None  # the first cell that is no number
        self.thousands: tuple[int, str] | None = None
        self.has_decimal_comma = False
        self.distinct: dict[str, None] | None = {}
        self.entries: Spec | None = None
        self.shapes: set[tuple[int, ...]] = set()  # of cells that are arrays; two are enough

    def add(self, cells: Sequence[Any], lines: Sequence[int]) -> None:
        if self.is_typed:
            self._add_typed(cells, lines)
        else:
            self._add_texts(cells, lines)

    def _add_texts(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        counts = collections.Counter(cells)
        counts.pop("", None)
        self.kinds.add("text")
        self._remember(counts)
        self.words += sum((text.count(" ") + 1) * count for text, count in counts.items())
        for text, count in counts.items():
            if text in NO_VALUE:
                continue
            self.filled += count
            if not (text[-1].isdigit() or text[-1] in ".,") or (number := number_in(text)) is None:
                self.first_word = self.first_word or (lines[cells.index(text)], text)
                continue
            self.numbers += count
            self.is_whole &= float(number).is_integer()
            self.keeps_text |= self.is_typed or _PADDED.match(text) is not None
            if _THOUSANDS.fullmatch(text):
                self.thousands = self.thousands or (lines[cells.index(text)], text)
            else:
                self.has_decimal_comma |= "," in text

    def _remember(self, texts: Any) -> None:
        if self.distinct is not None:
            self.distinct.update(dict.fromkeys(texts))
            self.distinct = self.distinct if len(self.distinct) <= MOST_DISTINCT else None

    def _add_typed(self, cells: Sequence[Any], lines: Sequence[int]) -> None:
        texts, lists = [], []
        for cell in cells:
            is_number = isinstance(cell, int | float) and (
                isinstance(cell, float) or abs(cell) < 2**63
            )
            is_list = isinstance(cell, list | tuple | np.ndarray | bytes)
            texts.append("" if is_number or is_list else _as_text(cell))
            if is_number and not _is_empty(cell):
                self.kinds.add(type(cell).__name__)
                self.filled, self.numbers = self.filled + 1, self.numbers + 1
                self.is_whole &= float(cell).is_integer()
                self._remember([str(cell)])
            elif isinstance(cell, bytes) and image_files.sniff(cell):
                self.kinds.add("image")
            elif is_list:
                lists.append(cell)
        if any(texts):
            self._add_texts(texts, lines)
        if lists:
            self._add_lists(lists)

    def _add_lists(self, cells: Sequence[Any]) -> None:
        self.kinds.add("list")
        self.filled += len(cells)
        if len(self.shapes) < 2:
            self.shapes |= {getattr(cell, "shape", (-1,)) for cell in cells}
        rows = [row for row in map(_as_entries, cells) if len(row)]
        try:
            found = as_lists(rows).spec if rows else None
        except (SlotError, TypeError, OverflowError):
            self.kinds.add("text")  # such as polygons, whose entries differ in length: kept as JSON
            return
        if found is None or self.entries is None:
            self.entries = self.entries or found
        elif len(found.shape) != len(self.entries.shape) or (found.dtype.kind == "U") != (
            self.entries.dtype.kind == "U"
        ):
            self.kinds.add("text")
        else:
            sides = zip(found.shape[1:], self.entries.shape[1:], strict=True)
            entry = tuple(a if a == b else None for a, b in sides)
            self.entries = list_spec(entry, np.result_type(found.dtype, self.entries.dtype))

    def kind(self, rows: int) -> str:
        """One of "image", "list", "array", "bool", "int", "float" and "text"."""
        if self.kinds == {"image"}:
            return "image"
        if self.kinds == {"list"}:
            is_array = self.filled == rows and len(self.shapes) == 1 and -1 not in min(self.shapes)
            return (
                "array" if is_array and self.entries and self.entries.dtype.kind != "U" else "list"
            )
        is_doubtful = self.thousands is not None and not self.has_decimal_comma
        if not self.filled or self.numbers < self.filled or self.keeps_text or is_doubtful:
            return "text"
        if self.filled < rows or not self.is_whole or "float" in self.kinds:
            return "float"
        return "bool" if self.kinds == {"bool"} else "int"

    def summary(self, rows: int) -> Json:
        is_listed = self.distinct is not None and "list" not in self.kinds
        return {
            "kind": self.kind(rows),
            "filled": self.filled,
            "numbers": self.numbers,
            "words": self.words,
            "is_whole": self.is_whole,
            "first_word": self.first_word,
            "thousands": None if self.has_decimal_comma else self.thousands,
            "distinct": list(self.distinct or ()) if is_listed else None,
        }

    def values(self, cells: Sequence[Any], rows: int) -> Part:
        kind = self.kind(rows)
        if kind == "image":
            return Encoded([cell or b"" for cell in cells])
        if kind == "text":
            return np.array([*map(_as_text, cells)] if self.is_typed else cells, object)
        if kind in ("list", "array"):
            spec = self.entries or list_spec((), np.int64)
            if spec.dtype.kind == "U":
                return Lists(([*_as_entries(cell)] for cell in cells), spec)
            empty = np.empty([side or 0 for side in spec.shape], spec.dtype)
            made = [
                np.asarray(row, spec.dtype) if len(row) else empty
                for row in map(_as_entries, cells)
            ]
            return np.stack(made) if kind == "array" else Lists(made, spec)
        if not self.is_typed:
            numbers = {text: number_in(text) for text in set(cells)}
            cells = [numbers[text] for text in cells]
        return np.array(cells, {"bool": np.bool_, "int": np.int64, "float": np.float64}[kind])
