"""Reads tables with a row for each object: a box, or a mask in Kaggle's run-length encoding."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, PixfeedError
from pixfeed.base.files import PathLike
from pixfeed.data import outlines
from pixfeed.data.mask_columns import ClassMaps
from pixfeed.data.roles import BoxFormat
from pixfeed.dataset.annotations import box_fault
from pixfeed.formats import class_table
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.text_files import whole_number
from pixfeed.formats.containers.trees import checked_root
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects.samples import Objects, Sample, SplitFacts
from pixfeed.formats.rows import ClassNames, Rows, Splits
from pixfeed.formats.tables import box_columns, discovery, labels
from pixfeed.formats.tables.box_columns import BoxColumns
from pixfeed.formats.tables.image_table import ImageTable, TableOptions, Training
from pixfeed.formats.tables.table import chosen_column, key_of_header, usual_column
from pixfeed.kernels.codes import Outline

_OPEN_IMAGES = {"ImageID", "LabelName", "XMin"}  # these headers mean normalised boxes
_RUN_COLUMNS = (
    "encodedpixels",
    "rle",
    "rlemask",
    "maskrle",
    "encoding",
    "segmentation",
    "annotation",
    "mask",
)
_RUNS = re.compile(r"\s*(-1|\d+ \d+( \d+ \d+)*)?\s*")
_FILE_AND_CLASS = re.compile(r"(.+\.(?:jpe?g|png))_(.+)")  # as in "0011165.jpg_Fish"
_NOT_CLASSES = re.compile(
    r"source|split|.*(id|name|path|url|width|height|confidence|score)|is[a-z]+|column0"
)
_TABLES_TRIED, _IMAGES_TRIED = 16, 200
_OVERHANG = 1.05  # boxes may reach this multiple of the image's size


class _Boxes(NamedTuple):
    """The arguments of `load` that say where a table's boxes are."""

    names: Sequence[str] = ()
    format: str | None = None
    normalized: bool | None = None


def _are_numbers(cells: Sequence[Any]) -> bool:
    return all(re.fullmatch(r"[-+\d.,e]*", str(cell)) for cell in cells) and any(cells)


def _box_columns(listing: ImageTable, given: _Boxes) -> BoxColumns | None:
    head = listing.table.head
    if given.names:
        names = [
            chosen_column(list(head), name, "box_columns", listing.table.name)
            for name in given.names
        ]
        usual = box_columns.find(names) or BoxColumns(names, "xyxy", "xywh")
        found: BoxColumns | None = usual._replace(names=names)
    elif list(head) == [f"column{k}" for k in range(6)]:
        # With no header, six columns may be a file, four numbers and a class.
        numbers = [name for name in head if _are_numbers(head[name])]
        if len(numbers) < 4 or numbers[0] != "column1":
            return None
        found = BoxColumns(numbers[:4], "xyxy", "xywh")
    else:
        found = box_columns.find(head)
    if found and given.format:
        return BoxColumns(found.names, given.format)
    return found


def _run_column(listing: ImageTable) -> str | None:
    head = listing.table.head
    for name in filter(None, (usual_column(head, [key]) for key in _RUN_COLUMNS)):
        cells = [str(cell or "")[:200] for cell in head[name]]
        if all(re.fullmatch(r"[-\d ]*", it) for it in cells) and any(" " in it for it in cells):
            return name
    return None


def _has_row_for_each_object(listing: ImageTable) -> bool:
    """Return whether rows are objects. If no file repeats, they are images that have a box."""
    with contextlib.suppress(PixfeedError):
        if _run_column(listing):
            return True
        if _box_columns(listing, _Boxes()) is None:
            return False
        files = listing.table.head[listing.file_column]
        return len(set(map(str, files))) < len(files) or listing.table.head.keys() >= _OPEN_IMAGES
    return False


def _label_column(listing: ImageTable, taken: Sequence[str | None]) -> str | None:
    table, wanted = listing.table, listing.options.label_column
    if wanted is not None:
        return next(iter(labels.named_columns(wanted, list(table.head), table.name)), None)
    taken = [*taken, listing.file_column, listing.splits.column]
    others = [name for name in table.head if name not in taken]
    if usual := labels.usual_label(others) or usual_column(others, ("name", "type", "cell_type")):
        return usual
    if others == ["column5"]:
        return others[0]
    textual = [
        k
        for k in others
        if not _NOT_CLASSES.fullmatch(key_of_header(k)) and not _are_numbers(table.head[k])
    ]
    if len(textual := [name for name in textual if any(table.head[name])]) > 1:
        raise DataError(
            f"{table.name} has {textual}; say which holds the classes with label_column=, or "
            "False for none"
        )
    return next(iter(textual), None)


def _numbered(texts: Sequence[str], used: np.ndarray) -> tuple[ClassNames | None, np.ndarray]:
    """Return the class names in use, and each text's label. Whole numbers stay as they are."""
    own = {texts[code] for code in np.unique(used).tolist()} - {""}
    numbers: dict[str, Any] = {text: whole_number(text) for text in own}
    names = None
    if None in numbers.values():
        names = ClassNames(sorted(own))
        numbers = {text: number for number, text in enumerate(names.names)}
    return names, np.array([numbers.get(text, -1) for text in texts], np.int64)


class _Table(NamedTuple):
    """The objects of one split of a table."""

    listing: ImageTable
    split: str
    boxes: _Boxes

    def _column(self, name: str | None, default: str) -> tuple[list[str], np.ndarray]:
        """Return a column's distinct values, and each row's index into them."""
        from pixfeed.formats.tables import cells

        table = self.listing.table
        if name:
            return cells.distinct(table.cells[name])
        return [default], np.zeros(len(table), np.int32)

    def _by_file(
        self, files: list[str], owners: np.ndarray
    ) -> Iterator[tuple[str, str | None, np.ndarray]]:
        """Yield each image's name, path and rows of the table, in order of first mention."""
        rows = np.flatnonzero(self.listing.splits.has(self.split))
        rows = rows[np.argsort(owners[rows], kind="stable")]
        starts = np.flatnonzero(np.diff(owners[rows], prepend=-1))
        names = [files[owner] for owner in owners[rows[starts]].tolist()]
        finder = self.listing.finder(names, self.split)
        spans = itertools.pairwise([*starts.tolist(), len(rows)])
        for name, (start, stop) in zip(names, spans, strict=True):
            yield name, finder.find(name), rows[start:stop]

    def _format(
        self, facts: SplitFacts, found: BoxColumns, values: np.ndarray, images: Iterator[Any]
    ) -> str:
        """Choose between two possible box formats by which one keeps boxes inside the images."""
        outside = dict.fromkeys((found.format, str(found.rival)), 0)
        for _, path, rows in itertools.islice(images, _IMAGES_TRIED):
            if not path:
                continue
            with contextlib.suppress(DataError):
                sides = np.tile((1, 1) if self.boxes.normalized else facts.size(path)[::-1], 2)
                for format in outside:
                    boxes = box_columns.corners(values[rows], format) / sides
                    starts, ends = boxes[:, :2], boxes[:, 2:]
                    is_bad = (ends < starts) | (ends > _OVERHANG) | (starts < 1 - _OVERHANG)
                    outside[format] += int(is_bad.any(axis=1).sum())
        best, other = sorted(outside, key=outside.__getitem__)
        if outside[other] <= 2 * outside[best] and len(found.names) == 1:
            raise DataError(
                f"{self.listing.table.name}: {found.names[0]!r} may be corners, or a corner and a "
                "size. Say which with box_format='xyxy' or box_format='xywh'"
            )
        best = best if outside[other] > 2 * outside[best] else found.format
        facts.assumptions.append(f"{list(found.names)} are boxes of the form {best!r}")
        return best

    def box_samples(self, facts: SplitFacts) -> Iterator[Sample]:
        listing, table = self.listing, self.listing.table
        listing.note_read()
        if (found := _box_columns(listing, self.boxes)) is None:
            raise DataError(f"{table.name} has no usual columns of boxes; pass box_columns=")
        texts, codes = self._column(_label_column(listing, found.names), "0")
        values, has_box = box_columns.values(table, found.names)
        facts.names, numbers = _numbered(texts, codes[has_box])
        if facts.names_only:
            return
        facts.columns.append("iscrowd")
        flags, flag_codes = self._column(usual_column(table.head, ("iscrowd", "isgroupof")), "0")
        is_crowd = np.array([flag.lower() in ("1", "1.0", "true") for flag in flags])
        images = functools.partial(self._by_file, *self._column(listing.file_column, ""))
        format = self._format(facts, found, values, images()) if found.rival else found.format
        if (is_normalised := self.boxes.normalized) is None:
            is_normalised = table.head.keys() >= _OPEN_IMAGES
        for name, path, rows in images():
            shown_row = rows[0]
            fault = None
            rows = rows[has_box[rows]]
            boxes = box_columns.corners(values[rows], format)
            own = numbers[codes[rows]]
            if box_fault(boxes) or (own < 0).any():
                shown_row, fault = next(
                    (row, fault)
                    for row, box, label in zip(rows, boxes, own, strict=True)
                    if (fault := _fault(box, label))
                )
            try:
                boxes = boxes * np.tile(facts.size(path)[::-1], 2) if is_normalised else boxes
            except DataError as error:
                fault = str(error)
            annotations = {"boxes": boxes, "box_labels": own, "iscrowd": is_crowd[flag_codes[rows]]}
            yield Sample(f"{table.place(shown_row)} ({name})", path, name, annotations, fault=fault)

    def _files_and_classes(self, runs: str) -> tuple[list[str], np.ndarray, list[str], np.ndarray]:
        head = self.listing.table.head
        combined = [
            name
            for name, cells in head.items()
            if all(_FILE_AND_CLASS.fullmatch(str(cell)) for cell in cells)
        ]
        if not combined:
            names, owners = self._column(self.listing.file_column, "")
            return names, owners, *self._column(_label_column(self.listing, [runs]), "1")
        cells, codes = self._column(combined[0], "")
        files, texts = zip(
            *((_FILE_AND_CLASS.findall(cell) or [(cell, "")])[0] for cell in cells), strict=True
        )
        numbers = {name: number for number, name in enumerate(dict.fromkeys(files))}
        return list(numbers), np.array([*map(numbers.get, files)])[codes], list(texts), codes

    def run_samples(self, facts: SplitFacts) -> Iterator[Sample]:
        listing, table = self.listing, self.listing.table
        column = str(_run_column(listing))
        listing.note_read()
        files, owners, texts, codes = self._files_and_classes(column)
        names, numbers = _numbered(texts, codes)
        if names:  # numbered from 1, since 0 is the background
            names = ClassNames(["background", *class_table.in_order(names.names)], "declared")
            numbers = np.array([names.names.index(text) if text else -1 for text in texts])
        if 0 in numbers:
            numbers += 1
        facts.names, facts.needs_masks = names, True
        facts.columns.append("instance_masks")
        if facts.names_only:
            return
        for name, path, rows in self._by_file(files, owners):
            row = rows[0]
            fault = None
            annotations = dict[str, list[Any]](boxes=[], box_labels=[], instance_masks=[])
            readable = rows.tolist() if path else []
            try:
                for row in readable:
                    if found := _runs(table.cells[column][row].as_py() or "", facts.size(path)):
                        annotations["boxes"].append(found[0])
                        annotations["instance_masks"].append([found[1]])
                        annotations["box_labels"].append(max(numbers[codes[row]], 1))
            except (ValueError, DataError) as error:
                fault = str(error)
            yield Sample(f"{table.place(row)} ({name})", path, name, annotations, fault=fault)

    def objects(self, exif: bool | None) -> Objects:
        listing = self.listing
        identity = self.split, self.boxes, listing.options
        if not self.boxes.names and _run_column(listing):
            spare = ["boxes", "box_labels"]
            return Objects(listing.tree, listing.path, identity, self.run_samples, exif, spare)
        return Objects(listing.tree, listing.path, identity, self.box_samples, exif, ["iscrowd"])


def _fault(box: np.ndarray, label: int) -> str | None:
    if np.isnan(box).any():
        return "its box is not four numbers"
    if fault := box_fault(box[None]):
        return fault.replace("box 0", "its box")
    return "its box has no label" if label < 0 else None


def _runs(text: str, size: tuple[int, int]) -> tuple[list[int], outlines.Part] | None:
    """Convert (1-based start, length) pairs to a box and an outline, or None if they are empty."""
    if not _RUNS.fullmatch(text):
        raise ValueError(f"its runs are {text[:40]!r}, not pairs of whole numbers")
    pairs = np.array(text.split() if text.strip() != "-1" else [], np.int64).reshape(-1, 2)
    if not len(pairs := pairs[pairs[:, 1] > 0]):
        return None
    starts = pairs[:, 0] - 1
    height, width = size
    # Most tables are column-major. The order shows in that runs start about one line apart.
    steps = np.diff(starts)
    near = [
        np.count_nonzero(np.abs(steps - side) <= min(abs(height - width) / 4, 3)) for side in size
    ]
    by_rows = height != width and near[1] > max(2 * int(near[0]), 2)
    line = width if by_rows else height
    edges = np.stack([starts, starts + pairs[:, 1]], axis=1).ravel()
    runs = np.diff(edges, prepend=0, append=height * width)
    if runs.min() < 0:
        raise ValueError(f"its runs overlap, or pass the end of an image of {height} x {width}")
    lasts = starts + pairs[:, 1] - 1
    wraps = (starts // line != lasts // line).any()
    along = [0, line] if wraps else [(starts % line).min(), (lasts % line).max() + 1]
    across = [starts[0] // line, lasts[-1] // line + 1]
    x, y = (along, across) if by_rows else (across, along)
    kind = Outline.ROW_RUNS if by_rows else Outline.COLUMN_RUNS
    return [x[0], y[0], x[1], y[1]], (kind, runs.astype(np.int32).tobytes())


def _rows(
    boxes: _Boxes, exif: bool | None, listing: ImageTable, split: str, training: Training
) -> Rows:
    objects = _Table(listing, split, boxes).objects(exif)
    rows = objects.rows()
    rows = rows.replace(assumptions=[*listing.splits.assumptions, *rows.assumptions])
    if "boxes" not in objects.spare:
        return rows
    painted = ClassMaps(rows.columns["instance_masks"], rows.columns["box_labels"])
    names = rows.names.get("box_labels")
    return rows.replace(
        columns={"image": rows.columns["image"], "segmentation": painted} | rows.columns,
        roles={**rows.roles, "segmentation": "mask"},
        classes={"segmentation": names.names if names else None},
    )


def detect(
    source: Source,
    root: PathLike | None = None,
    file_column: str | None = None,
    box_columns: Sequence[str] | None = None,
) -> bool:
    def choose(found: Sequence[ImageTable], _: str) -> list[ImageTable]:
        if box_columns is not None:  # the user has said that the table holds boxes
            return list(found)
        return [
            it
            for it in found[:_TABLES_TRIED]
            if not it.name.endswith("parquet") and _has_row_for_each_object(it)
        ]

    is_list = source.folder is None and not source.archives
    if is_list and not all(naming.is_table(it.name) for it in source.files):
        return False
    top, found = discovery.find(source, TableOptions(checked_root(root), file_column), choose)
    return bool(choose(found, top))


def read(
    source: Source,
    *,
    root: PathLike | None = None,
    file_column: str | None = None,
    label_column: str | bool | None = None,
    box_columns: str | Sequence[str] | None = None,
    box_format: BoxFormat | None = None,
    normalized: bool | None = None,
    exif: bool | None = None,
) -> Splits:
    names = [box_columns] if isinstance(box_columns, str) else list(box_columns or ())
    if len(names) not in (0, 1, 4):
        raise ConfigError(f"box_columns must name one column or four, not {names}")
    checks.choice("box_format", box_format, (None, *get_args(BoxFormat)))
    boxes = _Boxes(
        names, box_format, None if normalized is None else checks.flag("normalized", normalized)
    )

    def has_objects(listing: ImageTable) -> bool:
        with contextlib.suppress(PixfeedError):
            return bool(_box_columns(listing, boxes) or _run_column(listing))
        return False

    options = TableOptions(checked_root(root), file_column, label_column)
    top, listings = discovery.find(source, options, lambda found, _: [*filter(has_objects, found)])
    if not listings:
        top, listings = discovery.find(source, options, lambda found, _: list(found[:1]))
    if not listings:
        raise DataError(f"{source.name} holds no table")

    def class_names(listing: ImageTable) -> Mapping[str, ClassNames]:
        return _Table(listing, listing.split, boxes).objects(exif).class_names()

    return discovery.splits_of(top, listings, functools.partial(_rows, boxes, exif), class_names)
