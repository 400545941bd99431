"""Gathers batches, such as a model's outputs, in files that can be read as a dataset."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.memory import Workspace
from pixfeed.data.columns import ArrayColumn, Column
from pixfeed.data.image_columns import ImageList
from pixfeed.data.spec import Lists, Spec, list_spec, looks_channels_first
from pixfeed.dataset import arrays
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset

_ADDED_BY_LOADERS = ("index", "source")
# A model's outputs often have an image's shape, so only a column's name makes it the image.
_IMAGE_NAMES = ("image", "images", "img", "imgs", "pixels")


class _Rows(Column):
    """A list column held as one array per row, whose shapes may differ."""

    def __init__(self, rows: list[np.ndarray]) -> None:
        sides = zip(*{row.shape[1:] for row in rows}, strict=True)
        entry = tuple(some[0] if len(set(some)) == 1 else None for some in sides)
        self.rows = rows
        self.spec = list_spec(entry, rows[0].dtype)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray, space: Workspace) -> Lists:
        return Lists((np.array(self.rows[row]) for row in rows.tolist()), self.spec)


class _Spool:
    """A buffer for one column, which appends numbers to a file and keeps text in memory."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        self.texts: list[Any] = []
        self.runs: list[tuple[int, ...]] = []  # the shape of each array of rows
        self.kind: tuple[np.dtype, int] | None = None

    def _append_numbers(self, part: np.ndarray) -> None:
        if part.size:  # an empty list says nothing of its type
            self.kind = self.kind or (part.dtype, part.ndim)
            if self.kind != (part.dtype, part.ndim):
                raise ValueError(
                    f"{self.name!r} is {part.dtype} with {part.ndim - 1} axes in each row, but was "
                    f"{self.kind[0]} with {self.kind[1] - 1}"
                )
        with open(self.path, "ab") as file:
            file.write(part.tobytes())
        self.runs.append(part.shape)

    def _empty_rows(self) -> list[Any]:
        return [[] for shape in self.runs for _ in range(shape[0])]

    def append(self, values: Any) -> None:
        is_list = isinstance(values, list | tuple)
        if is_list and self.name in _IMAGE_NAMES:  # Pillow gives a palette's indices as the array
            values = [it.convert("RGB") if getattr(it, "mode", "") == "P" else it for it in values]
        parts = [as_numpy(row)[None] for row in values] if is_list else [as_numpy(values)]
        for part in parts:
            is_text = part.dtype.kind in "UOT"
            if is_text and self.kind is None and not self.texts:  # so far it had only empty lists
                self.texts = self._empty_rows()
                self.runs = []
            text_after_numbers = is_text and not self.texts and self.kind is not None
            numbers_after_text = not is_text and bool(self.texts) and part.size > 0
            if text_after_numbers or numbers_after_text:
                raise ValueError(f"{self.name!r} has both text and numbers")
            if is_text or self.texts:
                self.texts += part.tolist()
            else:
                self._append_numbers(part)

    def column(self) -> Column:
        if self.texts or self.kind is None:
            return arrays.column_of(self.name, self.texts or self._empty_rows())
        dtype, axes = self.kind
        is_image = self.name in _IMAGE_NAMES
        flat = np.asarray(np.memmap(self.path, np.uint8, "r")).view(dtype)
        if len(shapes := {shape[1:] for shape in self.runs}) == 1:
            shape = shapes.pop()
            is_planar = is_image and looks_channels_first(shape)
            spec = Spec((*shape[1:], shape[0]), dtype, planar=True) if is_planar else None
            return ArrayColumn(flat.reshape(-1, *shape), spec)
        usual = next(shape for shape in self.runs if len(shape) == axes)
        runs = [it if len(it) == axes else (it[0], 0, *usual[2:]) for it in self.runs]
        parts = np.split(flat, np.cumsum([np.prod(shape) for shape in runs])[:-1])
        rows = [row for part, shape in zip(parts, runs, strict=True) for row in part.reshape(shape)]
        if is_image and all(looks_channels_first(row.shape) for row in rows):
            raise DataError(f"{self.name!r} has images of several sizes, so put channels last")
        if is_image and axes == 4 and len({row.shape[2] for row in rows}) == 1:
            return ImageList(rows)
        return _Rows(rows)


def spooled(batches: Iterable[Any], folder: Path) -> Dataset:
    """Write the batches to files in `folder`, and return a dataset of all their rows."""
    padding = getattr(batches, "padding_mask", None)  # a Loader's repeated rows are left out
    spools: dict[str, _Spool] = {}
    for number, batch in enumerate(batches):
        if not isinstance(batch, Mapping) or not all(isinstance(name, str) for name in batch):
            raise ConfigError(f"batch {number} is {type(batch).__name__}, not a dict of columns")
        try:
            if padding is not None:
                is_real = as_numpy(batch[padding])
                batch = {k: it[: is_real.sum()] for k, it in batch.items() if k != padding}
            spools = spools or {name: _Spool(name, folder / f"{k}") for k, name in enumerate(batch)}
            if batch.keys() != spools.keys():
                raise ValueError(f"it has {list(batch)}, but the first has {list(spools)}")
            counts = {name: -1 if isinstance(it, str) else len(it) for name, it in batch.items()}
            if len(set(counts.values())) > 1 or -1 in counts.values():
                raise ValueError(f"each column needs a value for each row, but they have {counts}")
            for name, values in batch.items():
                spools[name].append(values)
        except (ValueError, TypeError) as error:
            raise DataError(f"batch {number}: {error}") from error
    if not any(spool.runs or spool.texts for spool in spools.values()):
        raise DataError("there are no rows to pack")
    columns = {name: spool.column() for name, spool in spools.items()}
    spare = [name for name in _ADDED_BY_LOADERS if name in columns]
    if any(name in columns for name in _IMAGE_NAMES):
        return from_columns(columns, spare=spare)
    label = next((name for name in arrays.LABEL_NAMES if name in columns), None)
    return from_columns(columns, keys=("image", label), spare=spare)
