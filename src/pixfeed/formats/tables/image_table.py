"""Tables that list image files: their file column, the files' locations, and their splits."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError, PixfeedError, UnknownColumnError
from pixfeed.base.lazy import cached_property
from pixfeed.base.progress import progress
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import Picked
from pixfeed.data.schema import Assumption
from pixfeed.dataset.annotations import box_fault, look_normalised
from pixfeed.formats.containers import arrow
from pixfeed.formats.containers.image_finder import ImageFinder
from pixfeed.formats.containers.trees import Tree
from pixfeed.formats.layouts import evidence, naming
from pixfeed.formats.left_out import LeftOut, listing_each
from pixfeed.formats.rows import Rows
from pixfeed.formats.tables import box_columns, labels
from pixfeed.formats.tables.delimited import FILE_HEADERS, Delimited
from pixfeed.formats.tables.split_column import RowSplits
from pixfeed.formats.tables.structured import ArrowFiles, json_lines
from pixfeed.formats.tables.table import (
    Table,
    chosen_column,
    in_system_memory,
    key_of_header,
    usual_column,
)
from pixfeed.store.cache import CacheEntry, in_memory
from pixfeed.store.writing import Json, Part, ShardWriter

_NEVER_LABELS = re.compile(r"column0|unnamed\d+|index|id|k?fold|width|height|url|licen[cs]e|usage")
_ID_HEADER = re.compile(r"id$|name|file|im(age|g)|key|path|photo|pic|^column0", re.IGNORECASE)
_CELLS_TRIED, _CELLS_SAMPLED, _FOLDER_COLUMNS_TRIED, _ROWS_AT_ONCE = 50, 200, 3, 1 << 13
_RowsAndPaths = tuple[np.ndarray, np.ndarray]


class TableOptions(NamedTuple):
    root: str | None = None
    file_column: str | None = None
    label_column: str | Sequence[str] | bool | None = None
    label_separator: str | bool | None = None
    has_classes: bool = False


def texts_of(cells: Sequence[Any]) -> list[str]:
    """Convert cells that may name files to text. pandas makes floats of ids with gaps."""
    whole = (int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells)
    return [str(cell) if isinstance(cell, str | int) else "" for cell in whole]


class ImageTable:
    """A table that lists image files.

    `path` is the table's path in the tree. A DataFrame has no file, and is passed as `frame`.
    `split` is the split of rows that name none.
    """

    def __init__(
        self, tree: Tree, path: str, options: TableOptions, split: str, frame: Table | None = None
    ) -> None:
        self.tree = tree
        self.path = path
        self.options = options
        self.split = split
        self._frame = frame
        self.folder, self.name = posixpath.split(path)
        self.training: ImageTable | None = None  # the training split's table, if that is another

    def _table(self, is_headed: bool) -> Table:
        if self._frame is not None:
            return self._frame
        member = self.tree.member(self.path)
        if arrow.is_parquet(member.head):
            return ArrowFiles([member])
        if re.search(r"\.(jsonl|ndjson)(\.\w+)?$", self.name, re.IGNORECASE):
            return json_lines(member)
        return Delimited(member, self.options.file_column, is_headed)

    def note_read(self) -> None:
        """Make the cache entry that is being built depend on this table."""
        if self._frame is None:
            self.tree.member(self.path)

    def cached(self, kind: str, identity: Any, build: Callable[[ShardWriter], Json]) -> CacheEntry:
        """Return a cache entry that depends on the table and on the folders that are searched."""
        if self._frame is not None:
            return in_memory(build)

        def recorded(writer: ShardWriter) -> Json:
            self.note_read()
            return in_system_memory(build, writer)

        return self.tree.cached(kind, (self.path, self.options[:2], self.split, identity), recorded)

    def finder(self, names: Sequence[str], split: str) -> ImageFinder:
        return ImageFinder(
            self.tree, self.folder, self.options.root, split, names, naming.stem(self.name)
        )

    def _first_file(self, table: Table, name: str) -> str | None:
        """Return the path of the first image file that a column's top cells name, or None."""
        cells = texts_of(table.head[name][:_CELLS_TRIED])
        beside = (str(own[0]).lower() for key, own in table.head.items() if key != name)
        split = next((cell for cell in beside if cell in naming.SPLIT_NAMES), self.split)
        found = filter(None, map(self.finder(cells, split).find, filter(None, cells)))
        return next((k for k in found if naming.looks_like_image(k) or self.tree.is_image(k)), None)

    def _find_files(self, writer: ShardWriter) -> Json:
        table = self._table(is_headed=True)
        names = list(table.head)
        firsts = {name: str(cells[0]) for name, cells in table.head.items()}
        with_suffix = [name for name in names if naming.looks_like_image(firsts[name])]
        usual = [name for key in FILE_HEADERS if (name := usual_column(names, [key]))]
        with_suffix.sort(key=lambda name: (evidence.names_masks(name), name not in usual))
        likely = with_suffix + usual
        # Any small number may happen to be some file's name, so one needs a header that says so.
        possible = [
            k for k in names[:3] if _ID_HEADER.search(k) or k.isdigit() or not firsts[k].isdigit()
        ]
        if self.options.file_column is not None:
            likely = [chosen_column(names, self.options.file_column, "file_column", table.name)]
            possible = []
        for name in dict.fromkeys([*likely, *possible]):
            if first := self._first_file(table, name):
                # If the header itself names a file, it is the first row.
                is_row = not table.is_typed and name not in likely
                if is_row and self.finder([name], self.split).find(name):
                    column = f"column{names.index(name)}"
                    return {"column": column, "first": first, "is_headed": False}
                return {"column": name, "first": first, "is_headed": True}
        return {"column": next(iter(likely), None), "first": None, "is_headed": True}

    @cached_property
    def _found(self) -> Json:
        return self.cached("columns", None, self._find_files).notes

    @cached_property
    def table(self) -> Table:
        return self._table(self._found["is_headed"])

    @property
    def first_file(self) -> str | None:
        """The first listed file that exists, or None. A table that cannot be read has none."""
        with contextlib.suppress(PixfeedError):
            return self._found["first"]  # type: ignore[no-any-return]
        return None

    @property
    def file_column(self) -> str:
        if self._found["column"] is None:
            raise DataError(
                f"{self.table.name} has no column of image files, only "
                f"{list(self.table.head)[:30]}. Head one 'filename', or pass file_column=; if "
                "the images are elsewhere, pass root=."
            )
        return str(self._found["column"])

    @cached_property
    def splits(self) -> RowSplits:
        wanted = self.options.label_column
        is_one_split = naming.split_in(self.name)[0] or naming.is_split(self.folder.split("/")[-1])
        return RowSplits(
            self.table,
            self.split,
            [self.file_column, *([wanted] if isinstance(wanted, str) else [])],
            self.file_column if self._frame is None and not is_one_split else None,
        )

    @property
    def _is_download_log(self) -> bool:
        """Whether the table is from img2dataset, which also lists failed downloads."""
        return {"key", "status"} <= self.table.head.keys()

    def _may_be_label(self, name: str) -> bool:
        cells = [cell for cell in self.table.head[name] if cell not in (None, "")]
        is_nested = "." in name and self.table.is_typed
        if not cells or is_nested or self._is_download_log:
            return False
        if _NEVER_LABELS.fullmatch(key_of_header(name)) or naming.looks_like_image(str(cells[0])):
            return False
        return bool(self.options.label_separator) or not labels.is_prose(self.table, name)

    def _label_columns(self, as_in_training: list[str] | None) -> list[str]:
        wanted, table = self.options.label_column, self.table
        boxes = box_columns.certain(table.head)
        taken = (self.file_column, self.splits.column, *(boxes.names if boxes else ()))
        names = [name for name in table.head if name not in taken]
        if wanted is not None:
            try:
                return labels.named_columns(wanted, list(table.head), table.name)
            except UnknownColumnError:
                if as_in_training == []:
                    return []
                raise
        if usual := labels.usual_label(names):
            return [usual]
        if self.name == "val_annotations.txt":  # Tiny ImageNet's
            return names[:1]
        if as_in_training is not None:
            return as_in_training
        others = [name for name in names if self._may_be_label(name)]
        if len(others) <= 1 or all(labels.is_flag(table, name) for name in others):
            return others
        if naming.stem(self.name).lower() == "metadata":  # Hugging Face's need have no label
            return []
        raise DataError(
            f"{table.name} has {list(table.head)[:30]}; say which holds the labels with "
            "label_column=, which may be a list, or False for none"
        )

    @cached_property
    def label(self) -> labels.Label:
        # A table for testing has the columns of that for training, less the labels.
        as_in_training = None
        own = self.table.head.keys()
        wanted = self.options.label_column
        digits_are_names = False
        with contextlib.suppress(PixfeedError):
            if self.training and (trained := self.training.label.names.get("label")):
                digits_are_names = not trained.as_vector and any(map(str.isdigit, trained.names))
            if self.training and own <= self.training.table.head.keys():
                as_in_training = [name for name in self.training.label.columns if name in own]
        options = labels.LabelOptions(
            self.options.label_separator,
            isinstance(wanted, list | tuple),
            digits_are_names,
            self.options.has_classes,
        )
        identity = self.file_column, wanted, as_in_training
        return labels.Label(
            self.table, identity, lambda: self._label_columns(as_in_training), options
        )

    def _names_and_finder(
        self, column: str, split: str, sampled: list[int]
    ) -> tuple[Any, ImageFinder]:
        """Return a column's file names and their finder. Another column may give the folders.

        In a table such as train.csv, a split column is the user's own division of the train folder.
        """
        import pyarrow.compute as pc

        from pixfeed.formats.tables.cells import as_text

        def sample(key: str) -> list[str]:
            return texts_of([self.table.cells[key][row].as_py() for row in sampled])

        names = sample(column)
        is_divided = split != self.split and naming.is_split(naming.stem(self.name))
        if is_divided and all(map((finder := self.finder(names, self.split)).find, names)):
            return self.table.cells[column], finder
        finder = self.finder(names, split)
        is_found = any(map(finder.find, names))
        for other in [name for name in self.table.head if name != column][:_FOLDER_COLUMNS_TRIED]:
            folders = sample(other)
            paths = [f"{it}/{name}" if it else "" for it, name in zip(folders, names, strict=True)]
            below = self.finder(paths, split)
            found = [*map(below.find, paths)]
            is_exact = all(found) and below.takes_as_written and not finder.takes_as_written
            if is_exact or (any(found) and not is_found):
                parts = (as_text(self.table.cells[key]).cast("string") for key in (other, column))
                return pc.binary_join_element_wise(*parts, "/"), below
        return self.table.cells[column], finder

    def _paths(self, column: str, split: str, is_own: np.ndarray) -> Iterator[_RowsAndPaths]:
        """Yield chunks of rows, with the path that each names in a column, or None if missing."""
        from pixfeed.formats.tables import cells

        sampled = np.flatnonzero(is_own)[:: int(is_own.sum()) // _CELLS_SAMPLED + 1].tolist()
        names, finder = self._names_and_finder(column, split, sampled)
        for start in range(0, len(is_own), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            if len(own := np.flatnonzero(is_own[some])):
                texts, codes = cells.distinct(names[some].take(cells.as_arrow(own)))
                yield own + start, np.array([*map(finder.find, texts)], object)[codes]

    def _other_image_columns(self, split: str, is_own: np.ndarray) -> dict[str, np.ndarray]:
        """Return the path in every row for each other column that names image files."""
        found = {}
        for name, cells in self.table.head.items():
            first = next(filter(None, texts_of(cells)), "")
            if name != self.file_column and naming.looks_like_image(first) and "://" not in first:
                paths = np.full(len(is_own), None)
                for rows, some in self._paths(name, split, is_own):
                    paths[rows] = some
                is_found = paths[is_own].astype(bool)
                if is_found.any() if evidence.names_masks(name) else is_found.all():
                    found[name] = paths
        return found

    def _boxes(self) -> np.ndarray | None:
        """Return each row's box, or None unless the format is unambiguous and all are valid."""
        if (found := box_columns.certain(self.table.head)) is None:
            return None
        boxes = box_columns.corners(box_columns.values(self.table, found.names)[0], found.format)
        are_valid = not box_fault(boxes) and not look_normalised(boxes)
        return boxes.astype(np.float32)[:, None] if are_valid else None

    def _index(self, split: str, training: "Training", writer: ShardWriter) -> Json:
        from pixfeed.formats.tables import cells

        is_own = self.splits.has(split)
        assumptions = []
        if self._is_download_log:
            has_failed = is_own & ~cells.matching(self.table.cells["status"], "^success$")
            is_own = is_own & ~has_failed
            if has_failed.any():
                assumptions.append(f"left out {has_failed.sum():,} rows whose download failed")
        others = self._other_image_columns(split, is_own)
        boxes = self._boxes()
        trained = _hashes_of(training)
        bad: dict[str, list[np.ndarray]] = {}  # by column, with "" for rows also in training
        hashes = np.empty(is_own.sum(), np.int64)
        with progress("Finding files", len(hashes)) as advance:
            for rows, paths in self._paths(self.file_column, split, is_own):
                if not writer.rows and not bad:  # a column may only repeat the image's name
                    others = {k: own for k, own in others.items() if own[rows[0]] != paths[0]}
                own = np.fromiter(map(hash, paths), np.int64, len(paths))
                is_trained = trained.searchsorted(own) < trained.searchsorted(own, "right")
                tests = {self.file_column: ~paths.astype(bool), "": is_trained}
                tests |= {name: ~found[rows].astype(bool) for name, found in others.items()}
                for name, is_bad in tests.items():
                    if is_bad.any():
                        bad.setdefault(name, []).append(rows[is_bad])
                is_good = ~np.any(list(tests.values()), axis=0)
                chunk: dict[str, Part] = {"row": rows[is_good], **self.tree.located(paths[is_good])}
                for name, found in others.items():
                    located = self.tree.located(found[rows[is_good]])
                    chunk |= {f"{key}:{name}": values for key, values in located.items()}
                hashes[writer.rows : writer.rows + is_good.sum()] = own[is_good]
                writer.append(chunk if boxes is None else chunk | {"boxes": boxes[rows[is_good]]})
                advance(len(rows))
        hashes = hashes[: writer.rows]
        hashes.sort()
        if repeats := np.count_nonzero(hashes[1:] == hashes[:-1]):
            assumptions.append(f"{repeats:,} rows repeat a file, and each is an example")
        left_out = [self._why(name, np.concatenate(rows), split) for name, rows in bad.items()]
        return {
            "pictures": [*others],
            "said": assumptions,
            "left_out": left_out,
            "rows": writer.rows,
        }

    def _why(self, column: str, rows: np.ndarray, split: str) -> LeftOut:
        """Explain why rows are left out: `column` lacks a file, or, if "", training has them."""

        def case(row: int) -> str:
            name = self.table.cells[column or self.file_column][row].as_py()
            where = self.table.place(row)
            if not column:
                return f"{where} ({name!r:.200})"
            if name in ("", None):
                return f"{where}: there is no file name"
            return f"{where}: there is no file {name!r:.200}"

        count, first, cases = f"{len(rows):,}", case(int(rows[0])), map(case, map(int, rows))
        if not column:
            summary = f"{count} images of {split} are in the training split too, first {first}"
            return listing_each(summary, (f"{it} is in the training split too" for it in cases))
        remedy = "If they are elsewhere, pass root="
        return listing_each(f"{count} listed images are missing, first {first}. {remedy}", cases)

    def indexed(self, split: str, training: "Training" = ()) -> CacheEntry:
        """Index the locations of a split's files, leaving out any that `training` also has."""
        identity = split, self.splits.column, [(other.path, name) for other, name in training]
        return self.cached("files", identity, lambda writer: self._index(split, training, writer))

    def rows(self, split: str, training: "Training" = ()) -> Rows:
        label = self.label
        entry = self.indexed(split, training)
        stored, notes = entry.columns, entry.notes
        if not stored:
            raise DataError(f"{self.table.name} has no rows for {split!r}")

        def own(column: Column) -> Column:
            return column if notes["rows"] == len(self.table) else Picked(column, stored["row"])

        def files(suffix: str) -> tuple[Column, Column]:
            located = {k: stored[k + suffix] for k in ("path", "place") if k + suffix in stored}
            return self.tree.images(located)

        images, paths = files("")
        shown = {"image": images}
        if "boxes" in stored:
            shown["boxes"] = stored["boxes"]
        as_text = [self.file_column, *filter(None, [self.splits.column])]
        spare = {name: own(column) for name, column in self.table.columns(as_text).items()}
        for name in notes["pictures"]:
            if evidence.names_masks(name) and "segmentation" not in shown:
                shown["segmentation"] = files(f":{name}")[0]
            else:
                spare[name] = files(f":{name}")[0]
        # The table's own "image", "label" and "path" stay within reach under other names.
        taken = (*shown, "label", "path")
        spare = {
            f"table.{name}" if name in taken else name: column
            for name, column in spare.items()
            if name not in taken or name not in (self.file_column, *label.columns)
        }
        rows = Rows(
            shown | spare,
            roles={name: "mask" if name == "segmentation" else "boxes" for name in list(shown)[1:]},
            spare=spare,
            paths=paths,
            watched=self.table.stamps,
            assumptions=[*self.splits.assumptions, *map(Assumption, notes["said"])],
            left_out=notes["left_out"],
        )
        if "segmentation" in shown and not label.columns:
            return rows
        return label.added_to(rows, own(label.column))


Training = Sequence[tuple[ImageTable, str]]  # the tables of the training split, each with its name


def _hashes_of(splits: Training) -> np.ndarray:
    """Hash the paths of some splits' files. A bad split is reported when it is loaded."""
    hashes = [np.empty(0, np.int64)]
    for listing, split in splits:
        with contextlib.suppress(PixfeedError):
            listing.note_read()
            for _, paths in listing._paths(listing.file_column, split, listing.splits.has(split)):
                hashes.append(np.fromiter(map(hash, filter(None, paths)), np.int64))
    return np.sort(np.concatenate(hashes))
