"""Finds the table in a CSV, TSV or list file: its delimiter, its header and its first row."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pixfeed.base.errors import DataError
from pixfeed.base.lazy import cached_property
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.layouts import naming
from pixfeed.formats.tables.table import CHUNK_ROWS, Chunk, Table, key_of_head

FILE_HEADS = (
    "filename", "filepath", "file", "path", "imagepath", "imgpath", "imagename", "imagefile",
    "image", "img", "imageid", "imagefilename", "imgname", "imgid", "fname", "name", "id", "idcode",
)  # fmt: skip
_DELIMITERS = ",;\t| "
_PREAMBLE = 30  # the most rows of titles and notes above a header
_BLANKS = " \t\xa0\u200b\ufeff\x1a\0"
_CELLS_AT_ONCE = 1 << 18

Row = tuple[int, list[str]]


class Start(NamedTuple):
    """`heads` is empty if there is no header."""

    line: int
    heads: list[str]
    width: int  # the cells of the first row that are filled
    names_files: bool


def _rows(lines: Iterable[str], delimiter: str, path: str, strict: bool = False) -> Iterator[Row]:
    """Those that are not blank, each with the number of its last line."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    before = 0
    try:
        for row in reader:
            cells = [cell.strip(_BLANKS) for cell in row]
            if strict and reader.line_num > before + 1:
                _refuse_open_quote(cells, f"{path}, line {before + 1}", delimiter)
            before = reader.line_num
            if any(cells):
                yield before, cells
    except csv.Error as error:
        raise DataError(f"{path}, line {reader.line_num}: {error}") from error


def _refuse_open_quote(cells: Sequence[str], where: str, delimiter: str) -> None:
    """A quote that is never closed swallows the rows after it."""
    for cell in cells:
        for line in cell.split("\n")[1:]:
            if delimiter in line and any(map(naming.looks_like_image, line.split(delimiter))):
                raise DataError(f"{where}: a quote is not closed, so its cell runs over other rows")


def _start(rows: list[Row], file_column: str | None) -> Start | None:
    def after(header: int | None, first: int, names_files: bool = True) -> Start:
        line, cells = rows[first] if first < len(rows) else (rows[-1][0] + 1, [])
        heads = [] if header is None else rows[header][1]
        return Start(line, heads, sum(map(bool, cells)), names_files)

    wanted = (key_of_head(file_column),) if file_column else FILE_HEADS
    top = [cells for _, cells in rows[:_PREAMBLE]]
    headers = [k for k, cells in enumerate(top) if any(key_of_head(c) in wanted for c in cells)]
    for number, cells in enumerate(top if not (file_column and headers) else ()):
        files = [k for k, cell in enumerate(cells) if naming.looks_like_image(cell)]
        if files:
            # A header above rows that name no image file is still the header.
            if earlier := [k for k in headers if k < number and len(top[k]) >= len(cells) > 1]:
                return after(earlier[-1], earlier[-1] + 1)
            above = top[number - 1] if number else []
            is_header = len(above) > files[0] and sum(map(bool, above)) >= min(
                2, sum(map(bool, cells))
            )
            return after(number - 1 if is_header else None, number)
    if headers:
        return after(headers[0], headers[0] + 1)
    widths = [sum(map(bool, cells)) for cells in top]
    first = next((k for k, width in enumerate(widths) if width > 1 or max(widths) == 1), None)
    return None if first is None else after(first, first + 1, names_files=False)


def _distinct(heads: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, head in enumerate(heads):
        names[f"column{number}" if not head else f"{head}.{number}" if head in names else head] = (
            None
        )
    return list(names)


class Delimited(Table):
    unit, is_typed = "line", False

    def __init__(self, member: Member, file_column: str | None, encoding: str | None) -> None:
        self.member, self.file_column, self.encoding = member, file_column, encoding
        self.name, self.stamps = member.path, member.stamps
        self.identity = member.offset, file_column, encoding

    @cached_property
    def layout(self) -> tuple[str, Start, str]:
        """The delimiter, where the rows start, and the encoding."""
        with text_files.opened(self.member, self.encoding) as file:
            sample, codec = list(itertools.islice(file, 4 * _PREAMBLE)), file.encoding  # type: ignore[attr-defined]
        starts = {
            delimiter: start
            for delimiter in _DELIMITERS
            if (start := _start(list(_rows(sample, delimiter, self.name)), self.file_column))
        }
        if not any(start.width for start in starts.values()):
            raise DataError(f"{self.name} has no rows")

        def score(delimiter: str) -> tuple[bool, ...]:
            start = starts[delimiter]
            return start.names_files, start.width > 1, len(start.heads) > 1, delimiter != " "

        best = max(starts, key=score)
        last = "".join(sample).strip().rpartition("\n")[2]
        if best == " " and "," in starts and naming.looks_like_image(last):
            best = ","  # a list of names with spaces in them is one column
        return best, starts[best], codec

    def rows(self) -> Iterator[Row]:
        delimiter, start, codec = self.layout
        with text_files.opened(self.member, codec) as file:
            for row in _rows(file, delimiter, self.name, strict=True):
                if row[0] >= start.line and not self._is_header(row[1], start.heads):
                    yield row

    def _is_header(self, cells: list[str], heads: list[str]) -> bool:
        """Files that were joined repeat it."""
        return (
            bool(heads)
            and cells[-1].lower() == heads[-1].lower()
            and [*map(key_of_head, cells)] == [*map(key_of_head, heads)]
        )

    def chunks(self) -> Iterator[Chunk]:
        rows = self.rows()
        if (first := next(rows, None)) is None:
            return
        delimiter, start, _ = self.layout
        if delimiter == " " and not start.heads and "/" in first[1][0]:
            ends = [k for k, cell in enumerate(first[1]) if naming.looks_like_image(cell)]
            _rejoin_name(first[1], len(first[1]) - min(ends, default=0))
        names = _distinct(start.heads or [""] * len(first[1]))
        width, rows = len(names), itertools.chain([first], rows)
        while some := list(itertools.islice(rows, min(CHUNK_ROWS, _CELLS_AT_ONCE // width + 1))):
            for line, cells in some:
                if len(cells) == width:
                    continue
                if delimiter == " " and not start.heads:
                    _rejoin_name(cells, width)
                if any(cells[width:]):
                    raise DataError(
                        f"{self.name}, line {line}: more than {width} cells. "
                        "Is a delimiter unquoted?"
                    )
                cells[:] = (cells + [""] * width)[:width]
            lines, filled = zip(*some, strict=True)
            yield Chunk(lines, dict(zip(names, zip(*filled, strict=True), strict=True)))

    def notes(self) -> list[Sequence[Any]]:
        return text_files.doubts(self.member, self.layout[2], self.encoding)


def _rejoin_name(cells: list[str], width: int) -> None:
    """In a list of "NAME LABEL", a name may have spaces."""
    extra = len(cells) - width
    if extra > 0 and naming.looks_like_image(cells[extra]):
        cells[: extra + 1] = [" ".join(cells[: extra + 1])]
