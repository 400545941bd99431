"""Makes a label of a table's columns: a class, a number, or a vector."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, DataError, some_of
from pixfeed.dataset.columns import Column
from pixfeed.dataset.derived import Computed
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.layouts import numbering
from pixfeed.formats.tables.profiles import NO_VALUE, number_in
from pixfeed.formats.tables.table import key_of_head
from pixfeed.formats.tables.typed import Typed, in_chunks
from pixfeed.ops.spec import Spec

CLASS = Spec((), np.dtype(np.int64))
_TARGET = Spec((), np.dtype(np.float32))
_PROSE_HEADS = re.compile(
    r".*(text|caption|prompt|description|sentence|comment|question|answer)s?\d*|alt|title|notes?|txt"
)
_TRUTH = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1}
_SEPARATORS = "|;, "
_MANY_ROWS = 20


class Label(NamedTuple):
    column: Column
    classes: Sequence[str] = ()
    assumptions: Sequence[Assumption] = ()


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def is_prose(table: Typed, name: str, is_usual: bool = False) -> bool:
    """Whether a column is free text. One that is named as labels are needs more to show it."""
    about = table.profiles[name]
    if about["kind"] != "text" or about["numbers"] == about["filled"]:
        return False
    if not is_usual and _PROSE_HEADS.fullmatch(key_of_head(name)):
        return True
    rows, words = about["filled"], about["words"] / about["filled"]
    is_unique = about["distinct"] is None or len(about["distinct"]) >= 0.9 * rows
    if is_usual:
        return bool(is_unique and (words >= 5 or (words >= 3 and rows >= _MANY_ROWS)))
    return bool(is_unique and (words >= 3 or rows >= _MANY_ROWS))


def is_flag(table: Typed, name: str) -> bool:
    cells = table.profiles[name]["distinct"]
    return bool(cells) and all(cell.lower() in _TRUTH for cell in cells)


def _looked_up(numbers: Mapping[str, float], default: float, texts: np.ndarray) -> list[float]:
    return [numbers.get(text, default) for text in texts.tolist()]


def _whole(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(values, nan=-1))


def _numbers(table: Typed, name: str, spec: Spec | None = None) -> Column:
    """Whole numbers keep their values, with -1 for none. Others are floats, with NaN for none."""
    about, column = table.profiles[name], table.columns[name]
    if about["thousands"]:
        line, text = about["thousands"]
        raise DataError(
            f"{table.name}, {table.unit} {line}: {text!r} may have a decimal comma or a thousands "
            "separator. Write the column with decimal points and no separators."
        )
    if about["numbers"] < about["filled"] and not is_flag(table, name):
        line, text = about["first_word"] or (0, "a list")
        raise DataError(
            f"{table.name}, {table.unit} {line}: the label {text!r} is not a number like the "
            "rest. If a cell may hold several labels, pass label_separator=."
        )
    spec = spec or (CLASS if about["is_whole"] else _TARGET)
    if about["kind"] != "text":
        return (
            column
            if column.spec == spec
            else Computed(_whole if spec == CLASS else np.asarray, [column], spec)
        )
    found = {text: _TRUTH.get(text.lower(), number_in(text)) for text in table.distinct(name)}
    numbers = {text: number for text, number in found.items() if number is not None}
    return Computed(
        functools.partial(_looked_up, numbers, -1 if spec == CLASS else np.nan), [column], spec
    )


def _side_by_side(*columns: np.ndarray) -> np.ndarray:
    return np.stack(columns, axis=1)


def vector(table: Typed, names: Sequence[str]) -> Label:
    columns = [_numbers(table, name, _TARGET) for name in names]
    gaps = [name for name in names if table.profiles[name]["filled"] < len(table.lines)]
    doubts = (
        [Assumption(f"the empty cells of {some_of(gaps, 3)} are NaN in the label")] if gaps else []
    )
    return Label(
        Computed(_side_by_side, columns, _TARGET.replace(shape=(len(names),))), names, doubts
    )


def tags_in(cell: Any, separator: str | None) -> list[str]:
    if not isinstance(cell, str):
        return [
            _tidy(str(tag))
            for tag in (cell if isinstance(cell, list) else np.ravel(cell).tolist())
            if tag == tag
        ]
    cell = cell[1:-1] if cell.startswith("[") and cell.endswith("]") else cell  # a printed list
    tags = (tag.strip().strip("'\"") for tag in cell.split(separator))
    return [_tidy(tag) for tag in tags if tag]


def _multi_hot(
    numbers: Mapping[str, int], count: int, separator: str | None, cells: Any
) -> np.ndarray:
    vectors = np.zeros((len(cells), count), np.float32)
    for slot, cell in enumerate(cells):
        vectors[slot, [numbers[tag] for tag in tags_in(cell, separator)]] = 1
    return vectors


def names_in(table: Typed, name: str, separator: str | None, is_typed: bool = False) -> set[str]:
    """The classes or tags that a column has. Empty if it holds plain numbers.

    Where columns have types, one of text holds names even if they are spelt in digits.
    """
    about = table.profiles[name]
    if about["kind"] == "text" and separator is None:
        is_numbers = 2 * about["numbers"] > about["filled"] and not is_typed
        return set() if is_numbers else {_tidy(text) for text in table.distinct(name)}
    if about["kind"] == "text":
        return {tag for text in table.distinct(name) for tag in tags_in(text, separator)}
    if about["kind"] == "list" or separator is not None:
        cells = (cell for part in in_chunks(table.columns[name]) for cell in part)
        return {tag for cell in cells for tag in tags_in(cell, separator)}
    return set()


def _tags(column: Column, classes: list[str], separator: str | None) -> Label:
    """Tags that are all whole numbers keep their values as places."""
    places = {tag: number_in(tag) for tag in classes}
    if classes and all(isinstance(k, int) and 0 <= k < 1 << 16 for k in places.values()):
        numbers = {tag: int(place or 0) for tag, place in places.items()}
        classes = [str(k) for k in range(max(numbers.values()) + 1)]
    else:
        numbers = {tag: number for number, tag in enumerate(classes)}
    function = functools.partial(_multi_hot, numbers, len(classes), separator)
    return Label(Computed(function, [column], _TARGET.replace(shape=(len(classes),))), classes)


def _padded_to(count: int, vectors: np.ndarray) -> np.ndarray:
    return np.pad(vectors, ((0, 0), (0, count - vectors.shape[1])))


def widened(label: Label, classes: Sequence[str]) -> Label:
    """Numbered tags, with a place for each class that the source names."""
    if not label.column.spec.shape or len(classes) < len(label.classes):
        return label
    spec = _TARGET.replace(shape=(len(classes),))
    return Label(
        Computed(functools.partial(_padded_to, len(classes)), [label.column], spec), classes
    )


def twins(names: Collection[str]) -> tuple[str, str] | None:
    """Two names that differ only in case, width or a stray mark, and so were probably one."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        bare = unicodedata.normalize("NFKC", name).casefold().strip(" .,;*\0")
        if (twin := seen.setdefault(bare, name)) != name:
            return twin, name
    return None


def _doubts(table: Typed, name: str, classes: list[str]) -> Iterator[Assumption]:
    if pair := twins(classes):
        yield Assumption(f"the classes {pair[0]!r} and {pair[1]!r} are kept apart")
    if blanks := [text for text in classes if text in NO_VALUE and text != "None"]:
        yield Assumption(
            f"{blanks[0]!r} is taken for a class",
            "For no label, leave the cell empty",
            ("classes",),
        )
    for separator in _SEPARATORS:
        several = {text: tags for text in classes if len(tags := tags_in(text, separator)) > 1}
        is_marked = separator in "|;" or key_of_head(name) in ("labels", "tags", "classes")
        every = {tag for text in classes for tag in tags_in(text, separator)}
        recur = len(every) < len(classes) or all(map(str.isdigit, every))
        for text, parts in several.items():
            if is_marked or recur or text.startswith("[") or set(parts) <= set(classes):
                remedy = f"If it is several, pass label_separator={separator!r}"
                yield Assumption(
                    f"a label such as {text!r} is taken for one class", remedy, ("classes",)
                )
                return
    if not all(map(str.isdigit, classes)) and all(
        re.fullmatch(r"[^\w\s]?\s?[0-9][0-9.,' ]*\s?[^\w\s]?", text) for text in classes
    ):
        what = f"labels such as {classes[0]!r} are taken for classes"
        yield Assumption(what, "If they are amounts, write them as plain numbers", ("classes",))


def _as_vectors(cells: Any) -> np.ndarray:
    return np.array(list(cells))


def _vector_length(table: Typed, name: str) -> int:
    """For a list column: the one length of its rows if they are amounts or flags, not tags."""
    if table.columns[name].spec.dtype.kind == "U" or len(table.columns[name].spec.shape) != 1:
        return 0
    lengths, are_flags = set(), True
    for part in in_chunks(table.columns[name]):
        lengths |= set(map(len, part))
        are_flags &= bool(np.isin(np.concatenate(part), (0, 1)).all())
    is_amounts = table.columns[name].spec.dtype.kind != "i"
    length = lengths.pop() if len(lengths) == 1 else 0
    return length if is_amounts or (are_flags and length > 1) else 0


def label_of(
    table: Typed,
    name: str,
    separator: str | None,
    others: Mapping[str, Collection[str]],
    split: str,
    is_typed: bool = False,
) -> Label:
    """`others` has the class names of the splits beside this one, which are numbered with it."""
    if separator is not None and (not isinstance(separator, str) or not separator):
        raise ConfigError(f"label_separator must be text such as ' ', not {separator!r}")
    column, kind = table.columns[name], table.profiles[name]["kind"]
    if kind == "list" and (length := _vector_length(table, name)):
        return Label(Computed(_as_vectors, [column], _TARGET.replace(shape=(length,))))
    if kind in ("array", "image") or (kind == "list" and len(column.spec.shape) > 1):
        return Label(column)
    own = names_in(table, name, separator, is_typed)
    if not own and kind != "list" and separator is None:
        return Label(_numbers(table, name))
    if separator is None and is_prose(table, name, is_usual=True):
        what = f"{name!r} is free text, so the label is that text and there are no classes"
        return Label(
            column,
            (),
            [Assumption(what, "For no label, pass label_column=False", ("label_column",))],
        )
    everything = {**others, split: own}
    classes = numbering.class_names(everything)
    if kind == "list" or separator is not None:
        return _tags(column, sorted({*classes, *own}), separator)
    doubts = list(_doubts(table, name, classes))
    if split in numbering.unlabelled(everything):
        if len(own) == 1 and numbering.is_placeholder(min(own)):
            own = set()
        else:  # they follow the others' classes, which keep their numbers
            classes += sorted(own)
            doubts.append(
                Assumption(
                    f"no other split has {some_of(sorted(own), 3)}, numbered last", "", ("classes",)
                )
            )
    places = {text: number for number, text in enumerate(classes)}
    numbers = {text: places[_tidy(text)] for text in table.distinct(name) if _tidy(text) in own}
    return Label(
        Computed(functools.partial(_looked_up, numbers, -1), [column], CLASS), classes, doubts
    )
