"""Inference of a table's label: its column, and whether it is a class, a number or a vector."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, DataError, some_of
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import RunColumn
from pixfeed.data.schema import Assumption
from pixfeed.data.spec import Lists, list_spec
from pixfeed.dataset.arrays import LABEL_NAMES
from pixfeed.formats.containers.text_files import whole_number
from pixfeed.formats.rows import ClassNames, Rows
from pixfeed.formats.tables.table import Table, chosen_column, key_of_header, usual_column
from pixfeed.store.writing import Json, ShardWriter

_USUAL = (
    *LABEL_NAMES[:4], "class", "class_name", "class_id", "category", *LABEL_NAMES[4:], "label_name",
    "category_id", "category_name",
)  # fmt: skip
_PROSE_HEADERS = re.compile(
    r".*(text|caption|prompt|description|sentence|comment|question|answer)s?\d*|alt|title|notes?|txt"
)
_TRUTH = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1, "": -1}
_AMOUNT = re.compile(r"[^\w\s]?\s?[0-9][0-9.,' ]*\s?[^\w\s]?")
_NAMED_BOXES = re.compile(r"(\S+)( [\d.]+){4}( \1( [\d.]+){4})*")  # as Kaggle's ImageNet has them
_ROWS_TRIED = 1 << 16
_MANY_ROWS, _MOST_NUMBERED_TAGS = 20, 1 << 16


def usual_label(names: Iterable[str]) -> str | None:
    """Return the column or array that has a usual name for labels, or None."""
    return usual_column(names, _USUAL)


def named_columns(
    wanted: Any, names: Sequence[str], where: str, argument: str = "label_column"
) -> list[str]:
    """Return the columns that the user chose as the label. False chooses none."""
    if isinstance(wanted, list | tuple) and not wanted:
        raise ConfigError(f"{argument} is an empty list; for no label, pass False")
    if wanted is False:
        return []
    listed = wanted if isinstance(wanted, list | tuple) else [wanted]
    return [chosen_column(names, name, argument, where) for name in listed]


class LabelOptions(NamedTuple):
    """Options for turning a table's cells into labels."""

    separator: str | bool | None = None  # between tags. False says that each cell is one class
    is_vector: bool = False  # whether even one column is a vector
    digits_are_names: bool = False  # as in a column of text, or beside a split that has such names
    has_classes: bool = False  # whether the user has listed the classes, so none is ambiguous


class _Label(NamedTuple):
    values: np.ndarray | Lists | None  # None if the column is the label as it is
    names: ClassNames | None = None
    assumptions: Sequence[Assumption] = ()


def _is_prose(texts: Sequence[str], codes: np.ndarray, is_usual: bool) -> bool:
    """Return whether cells are free text. A usual label name needs stronger evidence."""
    rows = len(codes) - (np.count_nonzero(codes == texts.index("")) if "" in texts else 0)
    texts = [text for text in texts if text]
    if not texts or len(texts) < 0.9 * rows:
        return False
    words = np.mean([text.count(" ") + 1 for text in texts[:1000]])
    if is_usual:
        return bool(words >= 5 or (words >= 3 and rows >= _MANY_ROWS))
    return bool(words >= 3 or rows >= _MANY_ROWS)


def is_prose(table: Table, name: str) -> bool:
    """Return whether a column is free text, or a unique id for each row."""
    from pixfeed.formats.tables import cells

    if not cells.is_text(column := table.cells[name]) or not len(cells.numbers(column).words):
        return False
    texts, codes = cells.distinct(column)
    if all(map(_NAMED_BOXES.fullmatch, texts)):
        return False
    return bool(_PROSE_HEADERS.fullmatch(key_of_header(name))) or _is_prose(texts, codes, False)


def is_flag(table: Table, name: str) -> bool:
    return all(cell is None or str(cell).lower() in _TRUTH for cell in table.head[name])


def _numbers(table: Table, name: str) -> tuple[np.ndarray, bool]:
    """Return a column's numbers, with NaN for blanks, and whether all are integers."""
    from pixfeed.formats.tables import cells

    column = table.cells[name]
    found = cells.numbers(column)
    if len(found.words) and is_flag(table, name):
        is_true, is_false = (cells.matching(column, f"^{k}$", True) for k in ("true", "false"))
        found.values[is_true], found.values[is_false] = 1, 0
        found = found._replace(words=found.words[~(is_true | is_false)[found.words]])
    if len(found.thousands):
        row = int(found.thousands[0])
        raise DataError(
            f"{table.place(row)}: {column[row].as_py()!r} may have a decimal comma or a thousands "
            "separator. Write the column with decimal points and no separators."
        )
    if len(found.words):
        row = int(found.words[0])
        raise DataError(
            f"{table.place(row)}: the label {column[row].as_py()!r:.80} is not a number like the "
            "rest. If a cell may hold several labels, pass label_separator=."
        )
    return found.values, found.are_whole


def _vector(table: Table, names: Sequence[str], options: LabelOptions) -> _Label:
    values = np.stack([_numbers(table, name)[0].astype(np.float32) for name in names], axis=1)
    gaps = [name for name, own in zip(names, values.T, strict=True) if np.isnan(own).any()]
    what = f"the empty cells of {some_of(gaps, 3)} are NaN in the label"
    # Columns of flags are classes, of which another split may have more.
    are_classes = not (options.is_vector or options.has_classes) and np.isin(values, (0, 1)).all()
    classes = ClassNames(names, "declared", as_vector=True) if are_classes else None
    return _Label(values, classes, [Assumption(what)] if gaps else [])


def _tags_in(text: str, separator: str) -> list[str]:
    text = text[1:-1] if text.startswith("[") and text.endswith("]") else text  # a printed list
    return [tag for tag in (tag.strip().strip("'\"") for tag in text.split(separator)) if tag]


def _tags(lists: Sequence[Sequence[Any]], codes: np.ndarray) -> _Label:
    """Number the tags of a multi-label column. `codes` gives each row's index in `lists`.

    If all tags are small whole numbers, each is its own class id.
    """
    names = sorted({str(tag) for tags in lists for tag in tags})
    class_ids: dict[str, Any] = {name: whole_number(name) for name in names}
    if names and all(k is not None and 0 <= k < _MOST_NUMBERED_TAGS for k in class_ids.values()):
        names = [str(k) for k in range(max(class_ids.values()) + 1)]
    else:
        class_ids = {name: k for k, name in enumerate(names)}
    arrays = [np.array([class_ids[str(tag)] for tag in tags], np.int64) for tags in lists]
    values = Lists(map(arrays.__getitem__, codes.tolist()), list_spec((), np.int64))
    return _Label(values, ClassNames(names, as_vector=True))


def _from_lists(table: Table, name: str) -> _Label:
    """Read a list column as a vector if it has floats or flags of one length, or else as tags."""
    from pixfeed.formats.tables import cells

    spec = cells.spec_of(table.cells[name], False)
    if len(spec.shape) != 1:
        return _Label(None)
    rows = list(cells.values_of(table.cells[name], spec))
    if spec.dtype.kind != "U" and len({*map(len, rows)}) == 1 and len(rows[0]):
        values = np.array(rows, np.float32)
        if spec.dtype.kind != "i" or (len(rows[0]) > 1 and np.isin(values, (0, 1)).all()):
            return _Label(values)
    lists = [
        [tag for tag in np.array(row, object).tolist() if tag == tag and tag != ""] for row in rows
    ]
    return _tags(lists, np.arange(len(lists)))


def _refuse_ambiguous(table: Table, name: str, classes: Collection[str]) -> None:
    """Raise DataError if cells look like several tags or like amounts, and not one class."""
    for separator in "|;, ":
        several = {text: tags for text in classes if len(tags := _tags_in(text, separator)) > 1}
        every = [tag for text in classes for tag in _tags_in(text, separator)]
        is_marked = separator in "|;" or key_of_header(name) in ("labels", "tags", "classes")
        are_classes = sum(all(tag in classes for tag in tags) for tags in several.values())
        recur = len(set(every)) < len(every) * (1 if separator in "|;" else 0.67)
        is_plain = all(map(str.isdigit, every)) or any(text.startswith("[") for text in several)
        if several and (is_plain or (is_marked and recur) or 2 * are_classes > len(several)):
            raise DataError(
                f"{table.name} has labels such as {min(several)!r}. If that is several tags, pass "
                f"label_separator={separator!r}; if it is one class, pass label_separator=False"
            )
    if all(map(_AMOUNT.fullmatch, classes)) and not all(map(str.isdigit, classes)):
        raise DataError(
            f"{table.name} has labels such as {min(classes)!r}. If they are amounts, write them "
            "as plain numbers; if they are classes, pass label_separator=False"
        )


def _from_names(table: Table, name: str, options: LabelOptions) -> _Label:
    from pixfeed.formats.tables import cells

    texts, codes = cells.distinct(table.cells[name])
    if isinstance(options.separator, str):
        return _tags([_tags_in(text, options.separator) for text in texts], codes)
    if all(map(_NAMED_BOXES.fullmatch, texts)) and not texts[0][:1].isdigit():
        texts = [text.split()[0] for text in texts]
    elif options.separator is None and not options.has_classes:
        if _is_prose(texts, codes, is_usual=True):
            what = f"{name!r} is free text, so the label is that text and there are no classes"
            return _Label(None, None, [Assumption(what, "For no label, pass label_column=False")])
        if any(texts):
            _refuse_ambiguous(table, name, set(texts) - {""})
    names = sorted({text.strip() for text in texts} - {""})
    class_ids = {text: k for k, text in enumerate(names)}
    numbers = np.array([class_ids.get(text.strip(), -1) for text in texts], np.int64)
    return _Label(numbers[codes], ClassNames(names))


def _label_of(table: Table, names: Sequence[str], options: LabelOptions) -> _Label:
    from pixfeed.formats.tables import cells

    if len(names) > 1 or options.is_vector:
        return _vector(table, names, options)
    column = table.cells[names[0]]
    if cells.is_list(column.type) or cells.is_binary(column.type):
        return _from_lists(table, names[0])
    if isinstance(options.separator, str) or options.digits_are_names:
        return _from_names(table, names[0], options)
    if (whole := cells.whole_numbers(column)) is not None:
        return _Label(whole)
    top = cells.numbers(column[:_ROWS_TRIED])
    is_mostly_words = len(top.words) >= np.count_nonzero(~np.isnan(top.values))
    if is_mostly_words and not (len(top.words) and is_flag(table, names[0])):
        return _from_names(table, names[0], options)
    values, are_whole = _numbers(table, names[0])
    if are_whole:
        return _Label(np.nan_to_num(values, nan=-1).astype(np.int64))
    return _Label(values.astype(np.float32))


class Label:
    """A table's label, computed once and cached. `choose` returns the columns that make it."""

    def __init__(
        self,
        table: Table,
        identity: Any,
        choose: Callable[[], Sequence[str]],
        options: LabelOptions,
    ) -> None:
        separator = options.separator
        if separator not in (None, False) and not (isinstance(separator, str) and separator):
            raise ConfigError(f"label_separator must be text such as ' ', not {separator!r}")

        def build(writer: ShardWriter) -> Json:
            columns = choose()
            label = _label_of(table, columns, options) if columns else _Label(None, ClassNames([]))
            if label.values is not None:
                writer.append({"label": label.values})
            return {"columns": columns, "names": label.names, "assumptions": label.assumptions}

        entry = table.derived("label", (identity, options), build)
        self.table = table
        self.columns = entry.notes["columns"]
        self._values = entry.columns.get("label")
        self.names = {"label": ClassNames(*entry.notes["names"])} if entry.notes["names"] else {}
        self.assumptions = [Assumption(*cells) for cells in entry.notes["assumptions"]]
        self.classes = {"label": self.columns} if len(self.columns) > 1 or options.is_vector else {}

    @property
    def column(self) -> Column:
        if not self.columns:
            return RunColumn([-1], [len(self.table)])
        return self.table.columns()[self.columns[0]] if self._values is None else self._values

    def added_to(self, rows: Rows, column: Column | None = None) -> Rows:
        """Add this label to rows. Pass `column` if they are only a subset of the table."""
        label = self.column if column is None else column
        others = {name: it for name, it in rows.columns.items() if name != "label"}
        return rows.replace(
            columns={"image": rows.columns["image"], "label": label, **others},
            keys=("image", "label"),
            classes={**rows.classes, **self.classes},
            names={**rows.names, **self.names},
            assumptions=[*rows.assumptions, *self.assumptions],
        )
