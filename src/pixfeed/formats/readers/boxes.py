"""A table with a row for each box, in which the rows that name one file are one image's."""

import collections
import contextlib
import functools
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, PixfeedError
from pixfeed.base.files import PathLike
from pixfeed.base.lazy import cached_property
from pixfeed.dataset.annotations import box_fault
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects import index
from pixfeed.formats.objects.finding import ImageFolder, checked_root
from pixfeed.formats.objects.index import About, Sample
from pixfeed.formats.registry import Splits
from pixfeed.formats.tables import listing
from pixfeed.formats.tables.box_columns import BoxColumns, box_columns, corners
from pixfeed.formats.tables.delimited import FILE_HEADS
from pixfeed.formats.tables.table import Table, chosen_column, usual_column
from pixfeed.ops.roles import BoxFormat

_LABEL_HEADS = (*listing.LABEL_HEADS, "labelname", "categoryid", "categoryname", "name", "type")
_OPEN_IMAGES = {"ImageID", "LabelName", "XMin"}  # whose boxes are normalised
_MOST_TABLES = 16


class _Options(NamedTuple):
    root: str | None = None
    file_column: str | None = None
    label_column: Any = None
    encoding: str | None = None
    box_columns: Sequence[str] | None = None
    box_format: str | None = None
    normalized: bool | None = None


class _Box(NamedTuple):
    place: str
    cells: Sequence[Any]
    label: str
    is_crowd: bool


class _Boxes:
    """One table."""

    def __init__(self, member: Member, options: _Options) -> None:
        self.member, self.options = member, options
        general = listing.Options(file_column=options.file_column, encoding=options.encoding)
        self.table: Table = listing.table_in(member, general)
        self.first = self.table.first_chunk().cells

    def _named(self, wanted: Any, argument: str) -> str:
        return chosen_column(list(self.first), wanted, argument, self.table.name)

    @cached_property
    def file_column(self) -> str:
        if self.options.file_column is not None:
            return self._named(self.options.file_column, "file_column")
        spelt = (k for k, cells in self.first.items() if naming.looks_like_image(str(cells[0])))
        if (name := next(spelt, None) or usual_column(self.first, FILE_HEADS)) is None:
            raise DataError(f"{self.table.name} has no column of image files; pass file_column=")
        return name

    @cached_property
    def columns(self) -> BoxColumns:
        found, given = box_columns(self.first), index.wanted(self.options.box_columns)
        if given:
            if len(given) not in (1, 4):
                raise ConfigError(f"box_columns must name one column or four, not {given}")
            names = [self._named(name, "box_columns") for name in given]
            found = (box_columns(names) or BoxColumns(names, "xyxy", False))._replace(names=names)
        if found is None:
            raise DataError(f"{self.table.name} has no usual columns of boxes; pass box_columns=")
        return found._replace(format=self.options.box_format or found.format)

    @cached_property
    def label_column(self) -> str | None:
        if self.options.label_column not in (None, False):
            return self._named(self.options.label_column, "label_column")
        others = [name for name in self.first if name != self.file_column]
        return None if self.options.label_column is False else usual_column(others, _LABEL_HEADS)

    def has_row_for_each_box(self) -> bool:
        """If no file repeats, it may as well be a table of labels that has a box for each."""
        files = self.first[self.file_column]
        return bool(self.columns) and (
            len(set(files)) < len(files) or self.first.keys() >= _OPEN_IMAGES
        )

    def by_file(self) -> dict[str, list[_Box]]:
        found = collections.defaultdict(list)
        crowd = usual_column(self.first, ("iscrowd", "isgroupof"))
        for lines, cells in self.table.chunks():
            names = self.file_column, self.label_column, crowd, *self.columns.names
            columns = (cells.get(name or "", [None] * len(lines)) for name in names)
            for line, file, label, flag, *box in zip(lines, *columns, strict=True):
                place = f"{self.table.name}, {self.table.unit} {line}"
                text = "0" if self.label_column is None else "" if label is None else str(label)
                is_crowd = str(flag).lower() in ("1", "1.0", "true")
                found[str(file or "")].append(_Box(place, box, text, is_crowd))
        return found


def _numbering(names: set[str], about: About) -> dict[str, int]:
    """Whole numbers stay as they are, and names are numbered in sorted order."""
    numbers = {name: text_files.whole_number(name) for name in names}
    if None not in numbers.values():
        return {name: number or 0 for name, number in numbers.items()}
    about.classes["box_labels"] = sorted(names)
    return {name: number for number, name in enumerate(sorted(names))}


def _values(rows: Sequence[_Box], format: str, labels: dict[str, int]) -> dict[str, Any]:
    """Raises ValueError with a bad row's place and fault."""
    values: dict[str, Any] = {"boxes": [], "box_labels": [], "iscrowd": []}
    for place, cells, label, is_crowd in rows:
        try:
            if (box := corners(cells, format)) is None:
                continue
            if fault := box_fault(np.array([box])) or (not label and "its box has no label"):
                raise ValueError(fault.replace("box 0", "its box"))
        except ValueError as error:
            raise ValueError(place, str(error)) from None
        values["boxes"].append(box)
        values["box_labels"].append(labels[label])
        values["iscrowd"].append(is_crowd)
    return values


def _samples(tables: dict[str, _Boxes], split: str, tree: Tree, about: About) -> Iterator[Sample]:
    own, everything = tables[split], {name: table.by_file() for name, table in tables.items()}
    rows = (row for files in everything.values() for rows in files.values() for row in rows)
    labels = _numbering({row.label for row in rows if row.label and any(row.cells)}, about)
    about.assumptions += [Assumption(*note) for note in own.table.notes()]
    if not own.columns.is_certain:
        what = f"{list(own.columns.names)} are taken for boxes of the form {own.columns.format!r}"
        about.assumptions.append(Assumption(what, "Say which with box_format=", ("box_format",)))
    is_normalised = own.options.normalized
    is_normalised = own.first.keys() >= _OPEN_IMAGES if is_normalised is None else is_normalised
    here, files = posixpath.dirname(own.member.path), everything[split]
    folder = ImageFolder(tree, here, own.options.root, split, list(files))
    for name, boxes in files.items():
        place, path, values, fault = boxes[0].place, folder.find(name), {}, None
        try:
            values = _values(boxes, own.columns.format, labels)
            if is_normalised and path:
                height, width = index.size_of(tree, path)
                values["boxes"] = np.reshape(values["boxes"], (-1, 4)) * ((width, height) * 2)
        except DataError as error:
            fault = str(error)
        except ValueError as error:
            place, fault = error.args
        yield Sample(f"{place} ({name})", path, values | {"image_id": name}, fault=fault)


def _dataset(tables: dict[str, _Boxes], split: str) -> Dataset:
    tree, own = Tree(), tables[split]
    paths = [table.member.path for table in tables.values()]
    samples = functools.partial(_samples, tables, split, tree)
    return index.indexed(tree, own.member.path, tuple(own.options), paths, samples, ["iscrowd"])


def _members(source: Source) -> list[Member]:
    """Its tables, or else the one that Roboflow puts in each split's folder."""
    inner = (folder / "_annotations.csv" for folder in source.subfolders[:_MOST_TABLES])
    tables = [f for f in source.files if naming.is_table(f.name) and not naming.is_note(f.name)]
    return tables[:_MOST_TABLES] or [Member.of(path) for path in inner if path.is_file()]


def _split_of(member: Member) -> str:
    folder = posixpath.basename(posixpath.dirname(member.path))
    return naming.split_in(member.name)[0] or naming.split_in(folder)[0] or naming.DEFAULT_SPLIT


def _with_boxes(members: Sequence[Member], options: _Options) -> Iterator[_Boxes]:
    for member in members:
        with contextlib.suppress(PixfeedError):
            if (table := _Boxes(member, options)).columns:
                yield table


def detect(source: Source) -> bool:
    members = [] if source.is_in_archive else _members(source)
    for table in _with_boxes([it for it in members if not it.name.endswith("parquet")], _Options()):
        with contextlib.suppress(PixfeedError):
            if table.has_row_for_each_box():
                return True
    return False


def read(
    source: Source,
    *,
    root: PathLike | None = None,
    file_column: str | None = None,
    label_column: str | bool | None = None,
    encoding: str | None = None,
    box_columns: str | Sequence[str] | None = None,
    box_format: BoxFormat | None = None,
    normalized: bool | None = None,
) -> Splits:
    checks.choice("box_format", box_format, (None, *get_args(BoxFormat)))
    normalized = None if normalized is None else checks.flag("normalized", normalized)
    names = tuple(index.wanted(box_columns))
    options = _Options(
        checked_root(root), file_column, label_column, encoding, names, box_format, normalized
    )
    if not (members := _members(source) or ([] if source.folder else list(source.files))):
        raise DataError(f"{source.name} holds no table")
    own = list(_with_boxes(members, options)) or [_Boxes(members[0], options)]
    uses = collections.Counter(_split_of(table.member) for table in own)
    tables = {}
    for table in own:
        split = _split_of(table.member)
        tables[split if uses[split] == 1 else naming.stem(table.member.name)] = table
    splits = list(tables)
    # Loading one split's table alone must number its classes as the others do.
    path = Path(own[0].member.path)
    beside = [*naming.siblings(path), *(it / path.name for it in naming.siblings(path.parent))]
    for other in _with_boxes([Member.of(it) for it in beside if it.is_file()], options):
        tables.setdefault(_split_of(other.member), other)
    return {split: functools.partial(_dataset, tables, split) for split in splits}
