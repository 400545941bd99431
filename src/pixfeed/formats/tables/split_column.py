"""Detection of the column that gives each row's split, by its header or by its values."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.data.columns import Column
from pixfeed.data.schema import Assumption
from pixfeed.formats.layouts import naming
from pixfeed.formats.tables.labels import is_flag, usual_label
from pixfeed.formats.tables.table import Table, key_of_header, usual_column
from pixfeed.store.writing import Json, ShardWriter

_USUAL = ("split", "set", "subset", "partition")
# For a column of flags, the split of the rows that are false and of those that are true.
_FLAGS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), ("train", "validation")),
    "istest": ("train", "test"),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage"), ("test", "train")),
}

_SPLIT_FOLDER = rf"(?i)^(?:.*[/\\])?(?P<split>{'|'.join(naming.SPLIT_NAMES)})[/\\]"


def _normalised(cell: Any) -> str:
    return unicodedata.normalize("NFKC", str(cell or "")).casefold().strip(" .,;:*'\"")


def _names_splits(cells: Sequence[Any]) -> bool:
    """Return whether nearly all cells are split words, and not file names or classes."""
    counts = collections.Counter(str(cell).strip() for cell in cells if cell)
    are_words = {
        k: n for k, n in counts.items() if naming.split_in(k)[0] and "." not in k.removesuffix(".")
    }
    return 0 < len(counts) <= 8 and sum(are_words.values()) >= 0.9 * counts.total()


def _merged(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each normalised cell to its split. Synonyms and typos join the commonest spelling."""
    splits: dict[str, str] = {}
    for cell in sorted(counts, key=lambda it: (it not in naming.SPLIT_NAMES, -counts[it])):
        plain = [split for split in splits.values() if split in naming.SPLIT_NAMES]
        alike = [split for split in plain if naming.are_synonyms(cell, split)]
        if not alike and cell.isalpha() and not naming.split_in(cell)[0]:
            alike = difflib.get_close_matches(cell, plain, 1, 0.75)
        splits[cell] = alike[0] if alike else cell
    return splits


class RowSplits:
    """The split of each row of a table.

    `default` is the split of rows that name none. The columns in `taken` have other meanings. If no
    column gives the splits, the folders in the column `paths` may.
    """

    def __init__(
        self, table: Table, default: str, taken: Sequence[str], paths: str | None = None
    ) -> None:
        self.table, self.default, self._paths = table, default, paths
        others = [name for name in table.head if name not in taken]
        self._usual = usual_column(others, _USUAL)
        flags = [name for name in others if key_of_header(name) in _FLAGS and is_flag(table, name)]
        label = usual_label(others)  # "train" is a class too
        worded = [name for name in others if name != label and _names_splits(table.head[name])]
        self._candidates = [self._usual] if self._usual else [*flags, *worded]
        if paths and any(re.match(_SPLIT_FOLDER, str(cell)) for cell in table.head[paths]):
            self._candidates.append(paths)
        self.column: str | None = None
        self.names = [default]
        self.assumptions: list[Assumption] = []
        self._numbers: Column | None = None
        if self._candidates:
            entry = table.derived("splits", (default, self._candidates), self._build)
            self._numbers = entry.columns.get("number")
            if self._numbers is not None:
                self.column, self.names = entry.notes["column"], entry.notes["names"]
                self.assumptions = [Assumption(what) for what in entry.notes["assumptions"]]

    def _build(self, writer: ShardWriter) -> Json:
        from pixfeed.formats.tables import cells

        for name in self._candidates:
            column = self.table.cells[name]
            if name == self._paths:
                column = cells.extracted(column, _SPLIT_FOLDER)
            texts, codes = cells.distinct(column)
            texts = [*map(_normalised, texts)]
            if flags := _FLAGS.get(key_of_header(name)):
                texts = [flags[1] if text in ("1", "1.0", "true") else flags[0] for text in texts]
            counts = collections.Counter[str]()
            for text, count in zip(texts, np.bincount(codes).tolist(), strict=False):
                counts[text or self.default] += count
            splits = _merged(counts)
            words = {naming.split_in(split)[0] for split in splits.values()}
            is_doubtful = len(words - {None}) < 2 or 2 * len(words) <= len(set(splits.values()))
            if name != self._usual and is_doubtful:
                continue
            own = [splits[text or self.default] for text in texts]
            names = list(dict.fromkeys(own))
            writer.append({"number": np.array([*map(names.index, own)], np.int32)[codes]})
            renamed = {cell: split for cell, split in splits.items() if cell != split}
            assumptions = [f"the split {k!r} is taken for {it!r}" for k, it in renamed.items()]
            if name != self._usual:
                assumptions.append(f"{name!r} gives the splits")
            return {"column": name, "names": names, "assumptions": assumptions}
        return {}

    def has(self, split: str) -> np.ndarray:
        """Return a boolean mask of a split's rows."""
        if self._numbers is None:
            return np.ones(len(self.table), bool)
        return np.asarray(self._numbers.values() == self.names.index(split))
