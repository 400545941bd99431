"""Finds the table in a CSV or TSV file: its delimiter, its header, and the columns that matter."""

import csv
import io
import re
import unicodedata
from typing import NamedTuple

from pixfeed.base.errors import DataError
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.layouts import naming

_FILE_HEADS = (
    "filename", "filepath", "file", "path", "imagepath", "imgpath", "imagename", "imagefile",
    "image", "img", "imageid", "name", "id",
)  # fmt: skip
_LABEL_HEADS = ("label", "labels", "class", "classname", "classid", "category", "target", "y")
_SPLIT_HEADS = ("split", "set", "subset", "partition")
_DELIMITERS = ",;\t| "
_PREAMBLE = 30


class Row(NamedTuple):
    line: int
    file: str
    label: str
    split: str


def _key(head: str) -> str:
    return re.sub(r"[\W_]", "", head).lower()


def _parse(text: str, delimiter: str, path: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [
            (reader.line_num, [cell.strip(" \t\xa0\u200b\ufeff") for cell in row]) for row in reader
        ]
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _named(heads: list[str], wanted: tuple[str, ...]) -> int | None:
    return next((heads.index(name) for name in wanted if name in heads), None)


def _start(
    rows: list[tuple[int, list[str]]], file_column: str | None
) -> tuple[int, int, list[str]] | None:
    """The first data row, the file column, and the header's keys (empty if there is none)."""
    for number, (_, cells) in enumerate(rows[:_PREAMBLE]):
        files = [k for k, cell in enumerate(cells) if naming.looks_like_image(cell)]
        if files and file_column is None:
            above = rows[number - 1][1] if number else []
            headed = len(above) > files[0] and sum(map(bool, above)) >= min(
                2, sum(map(bool, cells))
            )
            return number, files[0], [*map(_key, above)] if headed else []
    for number, (_, cells) in enumerate(rows[:_PREAMBLE]):
        heads = [*map(_key, cells)]
        column = _named(heads, (_key(file_column),) if file_column else _FILE_HEADS)
        if column is not None:
            return number + 1, column, heads
    return None


def read_rows(member: Member, file_column: str | None, label_column: str | None) -> list[Row]:
    text, path = text_files.text_of(member), member.path
    sample = "\n".join(text.split("\n", 4 * _PREAMBLE)[: 4 * _PREAMBLE])
    scores = {}
    for delimiter in _DELIMITERS:
        rows = _parse(sample, delimiter, path)
        if (start := _start(rows, file_column)) and start[0] < len(rows):
            width = sum(map(bool, rows[start[0]][1]))
            scores[delimiter] = width > 1, bool(start[2]) and len(start[2]) > 1, delimiter != " "
    if not scores and "\n" not in text.strip():
        raise DataError(f"{path} has no rows")
    if not scores:
        raise DataError(
            f"{path} has no column of image files. Head one 'filename', or pass file_column=."
        )
    best = max(scores, key=lambda delimiter: scores[delimiter])
    lone = (
        best == " "
        and "," in scores
        and naming.looks_like_image(sample.strip().rpartition("\n")[2])
    )
    rows = _parse(text, "," if lone else best, path)  # a list of names with spaces is one column
    first, file, heads = _start(rows, file_column) or (0, 0, [])
    rows = [row for row in rows[first:] if [*map(_key, row[1])] != heads]
    split = _named(heads, _SPLIT_HEADS)
    label = _named(heads, (_key(label_column),) if label_column else _LABEL_HEADS)
    if label is None:
        used = {k for _, cells in rows for k, cell in enumerate(cells) if cell} - {file, split}
        used -= {k for k, head in enumerate(heads) if head in ("", "unnamed0", "index", "id")}
        if label_column or len(used) > 1:
            found = [head for head in heads if head] or f"{len(used) + 1} columns and no header"
            raise DataError(f"{path} has {found}; say which holds the labels with label_column=")
        label = used.pop() if used else None
    width = len(heads) or len(rows[0][1])
    result = []
    for line, cells in rows:
        if any(cells[width:]):
            raise DataError(
                f"{path}, line {line}: more than {width} cells. Is a delimiter unquoted?"
            )
        values = [
            cells[k] if k is not None and k < len(cells) else "" for k in (file, label, split)
        ]
        if not values[0]:
            raise DataError(f"{path}, line {line}: there is no file name")
        texts = (unicodedata.normalize("NFC", value) for value in values[1:])
        result.append(Row(line, values[0].replace("\\", "/"), *texts))
    return result
