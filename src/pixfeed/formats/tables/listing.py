"""A table that lists image files, as a dataset for each split that it has."""

import contextlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, DataError, PixfeedError, UnknownColumnError
from pixfeed.base.files import PathLike
from pixfeed.base.lazy import cached_property
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.derived import Picked, RunColumn
from pixfeed.dataset.encoded import LooseFiles
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers import arrow
from pixfeed.formats.containers.members import Member
from pixfeed.formats.layouts import naming
from pixfeed.formats.tables import labels
from pixfeed.formats.tables.box_columns import box_columns
from pixfeed.formats.tables.delimited import FILE_HEADS, Delimited
from pixfeed.formats.tables.image_paths import Finder, folders_for, image_paths
from pixfeed.formats.tables.structured import ArrowTable, JsonLines
from pixfeed.formats.tables.table import Table, chosen_column, key_of_head, usual_column
from pixfeed.formats.tables.typed import Typed, in_chunks, typed

LABEL_HEADS = ("label", "labels", "class", "classname", "classid", "category", "target", "y")
_SPLIT_HEADS = ("split", "set", "subset", "partition")
_FLAG_SPLITS = {"isvalid": "validation", "isval": "validation", "istest": "test"}
_NEVER_LABELS = re.compile(r"unnamed\d+|index|id|k?fold|width|height|url|licen[cs]e|usage")
_ID_HEAD = re.compile(r"id$|name|file|im(age|g)|key|path|photo|pic", re.IGNORECASE)
_CELLS_TRIED = 5


class Options(NamedTuple):
    root: PathLike | None = None
    file_column: str | None = None
    label_column: str | Sequence[str] | bool | None = None
    label_separator: str | None = None
    encoding: str | None = None


def table_in(member: Member, options: Options) -> Table:
    if arrow.is_parquet(member.head):
        return ArrowTable([member])
    if re.search(r"\.(jsonl|ndjson)(\.\w+)?$", member.name, re.IGNORECASE):
        return JsonLines(member, options.encoding)
    return Delimited(member, options.file_column, options.encoding)


class Listing:
    """`split` is that of rows which name none. `beside` are the tables of the other splits."""

    def __init__(self, table: Table, member: Member | None, options: Options, split: str) -> None:
        self.table, self.member, self.options, self.split = table, member, options, split
        self.beside: Sequence[Listing] = ()
        self.folder_classes: Callable[[], Mapping[str, Collection[str]]] = dict

    @cached_property
    def _first(self) -> Mapping[str, Sequence[Any]]:
        if not (cells := self.table.first_chunk().cells):
            raise DataError(f"{self.table.name} has no rows")
        return cells

    def first_file(self, name: str) -> str | None:
        """The first of a column's top cells that leads to a file."""
        split = self.split_column and str(self._first[self.split_column][0]).lower()
        finder = Finder(folders_for(self.member, self.options.root, split or None))
        cells = (cell for cell in self._first[name][:_CELLS_TRIED] if isinstance(cell, str | int))
        return next(filter(None, (finder.find(str(cell)) for cell in cells if cell != "")), None)

    @cached_property
    def file_column(self) -> str:
        names = list(self._first)
        if self.options.file_column is not None:
            return chosen_column(names, self.options.file_column, "file_column", self.table.name)
        spelt = [name for name in names if naming.looks_like_image(str(self._first[name][0]))]
        usual = [name for key in FILE_HEADS if (name := usual_column(names, [key]))]
        likely = sorted(spelt, key=lambda name: name not in usual) + usual
        # Any small number may happen to be some file's name, so one needs a head that says so.
        possible = [
            k for k in names[:3] if _ID_HEAD.search(k) or not str(self._first[k][0]).isdigit()
        ]
        found = next((name for name in (*likely, *possible) if self.first_file(name)), None)
        if found is None and not likely:
            raise DataError(
                f"{self.table.name} has no column of image files, only {names[:30]}. Head one "
                "'filename', or pass file_column=; if the images are elsewhere, pass root=."
            )
        return found or likely[0]

    @cached_property
    def split_column(self) -> str | None:
        return usual_column(self._first, _SPLIT_HEADS)

    @cached_property
    def typed(self) -> Typed:
        return typed(self.table, [self.file_column, *filter(None, [self.split_column])])

    @property
    def is_metadata(self) -> bool:
        """Hugging Face's and img2dataset's tables describe images, and need have no label."""
        is_named = self.member is not None and naming.stem(self.member.name).lower() == "metadata"
        return is_named or {"key", "status"} <= self._first.keys()

    def _from_training_table(self) -> list[str] | None:
        """A table for testing has the columns of that for training, less the labels."""
        for other in self.beside if not self.split.startswith("train") else ():
            with contextlib.suppress(PixfeedError):
                if other.split.startswith("train") and self._first.keys() <= other._first.keys():
                    return [name for name in other.label_columns if name in self.typed.columns]
        return None

    @cached_property
    def label_columns(self) -> list[str]:
        wanted, table = self.options.label_column, self.typed
        names = [
            name for name in table.columns if name not in (self.file_column, self.split_column)
        ]
        if wanted is False:
            return []
        if wanted is not None:
            try:
                listed = wanted if isinstance(wanted, list | tuple) else [wanted]
                return [
                    chosen_column(list(table.columns), name, "label_column", table.name)
                    for name in listed
                ]
            except UnknownColumnError:
                if self._from_training_table() == []:
                    return []
                raise
        if usual := usual_column(names, LABEL_HEADS):
            return [usual]
        if self.member is not None and self.member.name == "val_annotations.txt":  # Tiny ImageNet's
            return names[:1]
        if (found := self._from_training_table()) is not None:
            return found
        others = [name for name in names if self._may_be_label(name)]
        are_flags = all(labels.is_flag(table, name) for name in others)
        if len(others) <= 1 or are_flags:
            return others
        if self.is_metadata:
            return []
        raise DataError(
            f"{table.name} has {list(table.columns)[:30]}; say which holds the labels with "
            "label_column=, which may be a list, or False for none"
        )

    def _may_be_label(self, name: str) -> bool:
        about, key = self.typed.profiles[name], key_of_head(name)
        is_row_number = name == "column0" or _NEVER_LABELS.fullmatch(key) or key in _FLAG_SPLITS
        is_more_files = naming.looks_like_image(str(self._first.get(name, [""])[0]))
        is_nested = "." in name and self.table.is_typed
        if (
            not about["filled"]
            or is_row_number
            or is_more_files
            or is_nested
            or {"key", "status"} <= self._first.keys()
        ):
            return False
        return self.options.label_separator is not None or not labels.is_prose(self.typed, name)

    def _names_beside(self, name: str) -> dict[str, Collection[str]]:
        """A table that was not asked for must not stop this one."""
        found = dict(self.folder_classes())
        for other in self.beside:
            with contextlib.suppress(PixfeedError):
                if its := usual_column(other._first, [key_of_head(name)]):
                    key = other.split if other.split != self.split else f"{self.split} {len(found)}"
                    found[key] = labels.names_in(other.typed, its, self.options.label_separator)
        return found

    @cached_property
    def label(self) -> labels.Label:
        names, table = self.label_columns, self.typed
        if isinstance(self.options.label_column, list | tuple) and not self.options.label_column:
            raise ConfigError("label_column is an empty list; for no label, pass False")
        if not names:
            return labels.Label(RunColumn([-1], [len(table.lines)]))
        if len(names) > 1 or isinstance(self.options.label_column, list | tuple):
            return labels.vector(table, names)
        is_numbers = table.profiles[names[0]]["kind"] not in ("text", "list")
        beside = (
            {} if is_numbers and not self.options.label_separator else self._names_beside(names[0])
        )
        return labels.label_of(table, names[0], self.options.label_separator, beside, self.split)

    def _split_of(self, cell: Any) -> str:
        return str(cell).lower() or self.split

    def splits(self) -> list[str]:
        if self.split_column is None:
            return [self.split]
        cells = self.typed.distinct(self.split_column)
        has_blanks = self.typed.profiles[self.split_column]["filled"] < len(self.typed.lines)
        return list(dict.fromkeys(map(self._split_of, [*cells, ""] if has_blanks else cells)))

    def _rows(self, split: str) -> tuple[np.ndarray | None, list[Assumption]]:
        """Those of a split, or None for all, and what was assumed in choosing them."""
        table, doubts = self.typed, []
        kept = np.ones(len(table.lines), bool)
        if self.split_column is not None:
            cells = in_chunks(table.columns[self.split_column])
            kept = np.concatenate(
                [[self._split_of(cell) == split for cell in part] for part in cells]
            )
            if pair := labels.twins(self.splits()):
                doubts.append(Assumption(f"the splits {pair[0]!r} and {pair[1]!r} are kept apart"))
        if {"key", "status"} <= table.columns.keys():
            failed = table.columns["status"].values() != "success"
            if failed.any():
                doubts.append(Assumption(f"left out {failed.sum():,} rows whose download failed"))
            kept &= ~failed
        if flag := usual_column(table.columns, list(_FLAG_SPLITS)):
            what = f"{flag!r} is not taken for a split, so both parts are here"
            doubts.append(Assumption(what, f"Choose rows with ds[ds.column({flag!r}) == ...]"))
        if self.member is not None and (boxes := box_columns(table.columns)) and boxes.is_certain:
            what = f"each row is taken for an image, and {list(boxes.names)} are spare columns"
            doubts.append(Assumption(what, "For detection, pass format='boxes'", ("format",)))
        return None if kept.all() else np.flatnonzero(kept), doubts

    def dataset(self, split: str) -> Dataset:
        table, label = self.typed, self.label
        rows, doubts = self._rows(split)

        def own(column: Column) -> Column:
            return column if rows is None else Picked(column, rows)

        named = split if self.split_column else None
        names = own(table.columns[self.file_column])
        paths, repeats = image_paths(table, names, self.member, self.options.root, named, rows)
        columns = {"image": LooseFiles(paths), "label": own(label.column)}
        # The table's own "image", "label" and "path" stay within reach under other names.
        spare = {
            f"table.{name}" if name in (*columns, "path") else name: own(column)
            for name, column in table.columns.items()
            if name not in (*columns, "path") or name not in (self.file_column, *self.label_columns)
        }
        ds = from_columns(
            columns | spare,
            keys=("image", "label"),
            classes={"label": label.classes},
            spare=spare,
            paths=paths,
            watched=table.watched,
        )
        return assuming(ds, [*table.assumptions, *label.assumptions, *doubts, *repeats])
