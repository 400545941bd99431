"""Columns whose values are computed from other columns, or from a short list."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import at_slots
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import Workspace
from pixfeed.data.columns import ArrayColumn, Column, InMemory, MappedColumn, spec_of
from pixfeed.data.image_refs import Images
from pixfeed.data.spec import TEXT, Lists, Spec

SIZE = Spec((2,), np.dtype(np.int64))


class JoinedColumn(Column):
    """A concatenation of small columns, such as padded text whose width differs between files."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self.inputs, self.spec = list(parts), parts[0].spec

    def __len__(self) -> int:
        return sum(map(len, self.inputs))

    @cached_property
    def _values(self) -> np.ndarray:
        # Each copy's memory map is freed with it, so that only one file is mapped at a time.
        return np.concatenate([copy.copy(part).values() for part in self.inputs])

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        return np.asarray(self._values[rows])


class SizeColumn(Column):
    """A column of each image's height and width. Each header is read only once."""

    spec = SIZE

    def __init__(self, images: Column) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def _known(self) -> np.ndarray:
        return np.zeros((len(self), 2), np.int64)

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        if self.images.spec.is_fixed:
            return self.images.sizes(rows, space)
        known = self._known
        slots = np.flatnonzero((known[rows] == 0).any(axis=1))
        with at_slots(slots):
            known[rows[slots]] = self.images.sizes(rows[slots], space)
        return np.asarray(known[rows])


class Computed(Column):
    """A column computed as `function(*values)` of other columns. The function must pickle."""

    def __init__(self, function: Callable[..., Any], sources: Sequence[Column], spec: Spec) -> None:
        self.function, self.inputs, self.spec = function, list(sources), spec

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        made = self.function(*(source.take(rows, space) for source in self.inputs))
        if self.spec.is_list:
            return Lists(made, self.spec)
        return np.asarray(made, self.spec.dtype).reshape(len(rows), *self.spec.shape)


class Picked(Column):
    """A selection of another column's rows."""

    def __init__(self, whole: Column, rows: Column) -> None:
        self.inputs = self.whole, self.rows = whole, rows
        self.spec = whole.spec

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        return self.whole.take(self.rows.values(rows), space)


class RunColumn(Column):
    """A column with one value for each run of rows, such as the file that they came from."""

    def __init__(self, values: Sequence[Any], counts: Sequence[int]) -> None:
        self.runs = np.array(values, None if len(values) else str)
        self.ends = np.cumsum([0, *counts])
        self.spec = spec_of((), self.runs.dtype)

    def __len__(self) -> int:
        return int(self.ends[-1])

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        return np.asarray(self.runs[np.searchsorted(self.ends, rows, "right") - 1])


class LookupTextColumn(Column):
    """A column of strings, looked up in `texts` by the first value in each row of `index`."""

    spec = TEXT

    def __init__(self, index: Column, texts: Sequence[str]) -> None:
        self.index, self.texts = index, np.array(texts)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        return np.asarray(self.texts[self.index.values(rows)[:, 0]])


class PathColumn(Column):
    """A column of paths, each a stored name after a prefix: a folder, or an archive and "::"."""

    spec = TEXT

    def __init__(self, prefixes: Column, names: Column) -> None:
        self.prefixes, self.names, self.inputs = prefixes, names, [names]

    def identity(self) -> Any:
        return self.names.identity()

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        names = self.names.values(rows).astype(str, copy=False)
        return np.asarray(np.char.add(self.prefixes.values(rows), names))


class Recoded(Column):
    """A column of renumbered labels, with one label or a list of them per row. -1 stays -1.

    With a `width`, each row's list becomes a multi-hot vector of that length. A row that is already
    such a vector is reordered.
    """

    def __init__(self, labels: Column, numbers: Sequence[int], width: int | None = None) -> None:
        self.labels, self.table, self.width = labels, np.array([*numbers, -1], np.int64), width
        self.inputs, self.spec = [labels], labels.spec.replace(dtype=self.table.dtype)
        if width is not None:
            self.spec = Spec((width,), np.dtype(np.float32))

    def in_memory(self, rows: np.ndarray) -> InMemory | None:
        if not isinstance(self.labels, MappedColumn) or self.spec.shape:  # an array may change
            return None
        return ArrayColumn(self.values(rows)).in_memory(np.arange(len(rows)))

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        labels: Any = self.labels.take(rows, space)
        if self.width is None and not isinstance(labels, Lists):
            return np.asarray(self.table[labels])
        if not isinstance(labels, Lists):
            labels = map(np.flatnonzero, labels)
        lists = [self.table[row] for row in labels]
        if self.width is None:
            return Lists(lists, self.spec)
        vectors = np.zeros((len(rows), self.width), self.spec.dtype)
        for vector, row in zip(vectors, lists, strict=True):
            vector[row[row >= 0]] = 1
        return vectors
