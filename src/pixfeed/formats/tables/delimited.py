"""Reading of CSV, TSV and list files with pyarrow, after detecting the delimiter and header."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.base.lazy import cached_property
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.layouts import naming
from pixfeed.formats.tables.table import HEAD_ROWS, LINES, Table, key_of_header

FILE_HEADERS = (
    "filename", "filepath", "file", "path", "imagepath", "imgpath", "imagename", "imagefile",
    "image", "img", "imageid", "imagefilename", "imgname", "imgid", "fname", "name", "id", "idcode",
)  # fmt: skip
_DELIMITERS = ",;\t| "
_PREAMBLE = 30  # the most rows of titles and notes above a header
_HEAD_CHARACTERS = 1 << 16
# Each piece of a file costs some calls for each column, so a wide table is read in larger ones.
_BYTES_PER_COLUMN, _MOST_BYTES_AT_ONCE = 1 << 16, 1 << 23
_BLANKS = " \t\xa0\u200b\ufeff\x1a\0"
_IMAGE_NAME = rf"({'|'.join(map(re.escape, naming.IMAGE_SUFFIXES))})\b"

Row = tuple[int, list[str]]


class Start(NamedTuple):
    """The line at which a table's rows start, and its header. `heads` is empty if it has none."""

    line: int
    heads: list[str]
    width: int  # the number of filled cells in the first row
    names_files: bool


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not blank, each with the number of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MAX_LINE))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    before = 0
    for row in reader:
        if any(cells := [cell.strip(_BLANKS) for cell in row]):
            yield before + 1, cells
        before = reader.line_num


def _start(rows: list[Row], file_column: str | None) -> Start | None:
    """Find the header and the first row, below any titles and notes."""

    def after(header: int | None, first: int, names_files: bool = True) -> Start:
        line, cells = rows[first] if first < len(rows) else (rows[-1][0] + 1, [])
        heads = [] if header is None else rows[header][1]
        return Start(line, heads, sum(map(bool, cells)), names_files)

    wanted = (key_of_header(file_column),) if file_column else FILE_HEADERS
    top = [cells for _, cells in rows[:_PREAMBLE]]
    headers = [k for k, cells in enumerate(top) if any(key_of_header(c) in wanted for c in cells)]
    if file_column and headers:
        return after(headers[0], headers[0] + 1)
    for number, cells in enumerate(top):
        files = [k for k, cell in enumerate(cells) if naming.looks_like_image(cell)]
        if files:
            # A header above rows that name no image file is still the header.
            if earlier := [k for k in headers if k < number and len(top[k]) >= len(cells) > 1]:
                return after(earlier[-1], earlier[-1] + 1)
            above = top[number - 1] if number else []
            least_filled = min(2, sum(map(bool, cells)))
            is_header = len(above) > files[0] and sum(map(bool, above)) >= least_filled
            return after(number - 1 if is_header else None, number)
    if headers:
        return after(headers[0], headers[0] + 1)
    widths = [sum(map(bool, cells)) for cells in top]
    first = next((k for k, width in enumerate(widths) if width > 1 or max(widths) == 1), None)
    return None if first is None else after(first, first + 1, names_files=False)


def _unique_names(headers: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, name in enumerate(headers):
        if not name:
            name = f"column{number}"
        elif name in names:
            name = f"{name}.{number}"
        names[name] = None
    return list(names)


def _top_of(member: Member) -> str:
    """Read the first lines: at least a header and a row, and more if they are short."""
    lines = []
    size = 0
    with contextlib.closing(text_files.each_line(member)) as file:
        for line in itertools.islice(file, HEAD_ROWS):
            lines.append(line)
            size += len(line)
            if size > _HEAD_CHARACTERS and len(lines) > 2:
                break
    return "".join(lines)


@functools.lru_cache(64)
def _dialect(member: Member, file_column: str | None) -> tuple[str, Start, list[Row]]:
    """Detect the delimiter and where the rows start, and parse the first rows."""
    top = _top_of(member)
    if not top.strip(_BLANKS + "\n"):
        raise DataError(f"{member.path} is empty")
    if max(line.count(k) for line in top.split("\n")[:2] for k in ",;\t|") > limits.MAX_COLUMNS:
        raise DataError(f"{member.path} is past the limit of {limits.MAX_COLUMNS:,} columns")
    starts = {}
    for delimiter in [k for k in _DELIMITERS if k in top or k == ","]:
        if start := _start([*itertools.islice(_rows(top, delimiter), _PREAMBLE + 1)], file_column):
            starts[delimiter] = start
    if not any(start.width for start in starts.values()):
        raise DataError(f"{member.path} has no rows")

    def score(delimiter: str) -> tuple[bool, ...]:
        start = starts[delimiter]
        return start.names_files, start.width > 1, len(start.heads) > 1, delimiter != " "

    best = max(starts, key=score)
    if best == " " and "," in starts and naming.looks_like_image(top.strip()):
        best = ","  # a list of names with spaces in them is one column
    return best, starts[best], list(_rows(top, best))


class Delimited(Table):
    """A table in a text file. Without `is_headed`, an apparent header is the first row."""

    is_typed = False

    def __init__(
        self, member: Member, file_column: str | None = None, is_headed: bool = True
    ) -> None:
        self.member, self.name, self.stamps = member, member.path, member.stamps
        self.file_column, self.is_headed = file_column, is_headed
        self.identity = member.offset, member.encoding, file_column, is_headed

    @cached_property
    def dialect(self) -> tuple[str, Start, list[Row]]:
        delimiter, start, rows = _dialect(self.member, self.file_column)
        if start.heads and not self.is_headed:
            header_line = max(line for line, _ in rows if line < start.line)
            start = start._replace(line=header_line, heads=[])
        return delimiter, start, [row for row in rows if row[0] >= start.line]

    @cached_property
    def names(self) -> list[str]:
        delimiter, start, ((_, first), *_) = self.dialect
        width = len(first)
        if delimiter == " " and not start.heads and "/" in first[0]:
            width -= next((k for k, cell in enumerate(first) if naming.looks_like_image(cell)), 0)
        return _unique_names(start.heads or [""] * width)

    def _fitted(self, cells: list[str]) -> list[str]:
        """Pad or trim a row to the number of columns. Extra cells that are filled are kept."""
        delimiter, start, _ = self.dialect
        width = len(self.names)
        extra = len(cells) - width
        is_spaced_list = delimiter == " " and not start.heads
        if is_spaced_list and extra > 0 and naming.looks_like_image(cells[extra]):
            cells = [" ".join(cells[: extra + 1]), *cells[extra + 1 :]]  # a name with spaces
        return cells if any(cells[width:]) else (cells + [""] * width)[:width]

    @cached_property
    def head(self) -> Mapping[str, Sequence[Any]]:
        rows = (self._fitted(cells) for _, cells in self.dialect[2])
        return dict(zip(self.names, zip(*rows, strict=False), strict=False))

    def _runs(self) -> Iterator[str]:
        """Yield the text below the header, in pieces that end at a line break."""
        above = self.dialect[1].line - 1
        block = min(_BYTES_PER_COLUMN * len(self.names), _MOST_BYTES_AT_ONCE)
        for run in text_files.runs_of_lines(self.member, block):
            lines = run.split("\n", above)
            above -= len(lines) - 1
            if lines[-1]:
                yield lines[-1]

    def _read(self, text: str) -> tuple[Any, list[int]]:
        """Parse text into a table with short rows padded, and list the rows that are too long."""
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        from pixfeed.formats.tables.cells import as_arrow

        delimiter = self.dialect[0]
        data = text.encode()
        odd: dict[int, list[str]] = {}  # the rows with the wrong number of cells

        def set_aside(row: Any) -> str:
            odd[row.number - 1] = self._fitted(next(_rows(row.text, delimiter), (0, []))[1])
            return "skip"

        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=self.names, use_threads=False, block_size=len(data)),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
        )
        if odd:
            columns = [*map(list, zip(*odd.values(), strict=False))][: len(self.names)]
            indices = np.append(np.delete(np.arange(len(table) + len(odd)), list(odd)), list(odd))
            table = pa.concat_tables([table, pa.table(columns, schema=table.schema)])
            table = table.take(as_arrow(np.argsort(indices)))
        return table, [row for row, cells in odd.items() if len(cells) > len(self.names)]

    def _open_quote(self, line: int) -> DataError:
        return DataError(
            f"{self.name}, line {line}: a quote is not closed, so its cell runs over other rows"
        )

    def _lines(self, table: Any, first: int, count: int) -> np.ndarray:
        """Return the first line number of each row of a table parsed from `count` lines."""
        import pyarrow.compute as pc

        from pixfeed.formats.tables.cells import as_numpy, matching

        lines = np.arange(len(table)) + first
        if count == len(table):
            return lines
        more = sum(as_numpy(pc.count_substring(cells, pattern="\n")) for cells in table.columns)
        lines += np.cumsum(more) - more
        swallowed = rf"\n[^\n]*{_IMAGE_NAME}[^\n]*[{self.dialect[0]}]"
        is_open = np.any([matching(cells, swallowed, True) for cells in table.columns], 0)
        if is_open.any():
            raise self._open_quote(lines[is_open.argmax()])
        return lines

    def _tidied(self, table: Any, lines: np.ndarray, has_late_quotes: bool) -> Any:
        """Trim cells, and drop blank rows and the headers that concatenated files repeat."""
        import pyarrow as pa
        import pyarrow.compute as pc

        from pixfeed.formats.tables.cells import as_arrow, as_numpy, matching

        columns = [pc.utf8_trim(cells, characters=_BLANKS) for cells in table.columns]
        if has_late_quotes:
            columns = [pc.replace_substring_regex(it, '^"(.*)"$', r"\1") for it in columns]
        is_kept = np.zeros(len(table), bool)
        for cells in columns:
            is_kept |= as_numpy(pc.binary_length(cells)) > 0
            if is_kept.all():
                break
        if heads := self.dialect[1].heads:
            ends = (matching(columns[k], f"^{re.escape(heads[k])}$", True) for k in (0, -1))
            is_kept &= ~np.logical_and(*ends)
        part = pa.table([*columns, as_arrow(lines)], [*self.names, LINES])
        return part if is_kept.all() else part.take(as_arrow(np.flatnonzero(is_kept)))

    def parse(self) -> Iterator[Any]:
        delimiter, (line, *_), _ = self.dialect
        has_late_quotes = f'{delimiter} "' in _top_of(self.member)
        rest = ""
        for run in self._runs():
            # A sentinel row goes last. If a quoted cell is still open, it swallows that, and the
            # row with that cell is left for the next piece.
            text = f"{rest}{run}end{delimiter * (len(self.names) - 1)}\n"
            table, too_long = self._read(text)
            count = text.count("\n")
            lines = self._lines(table, line, count)
            if too_long and too_long[0] < len(table) - 1:
                raise DataError(
                    f"{self.name}, line {lines[too_long[0]]}: more than {len(self.names)} cells. "
                    "Is a delimiter unquoted?"
                )
            done = int(lines[-1]) - line
            rest = (rest + run).split("\n", done)[-1] if done < count - 1 else ""
            line += done
            if len(table) > 1:
                yield self._tidied(table[:-1], lines[:-1], has_late_quotes)
            if len(rest) > limits.MAX_LINE:
                break
        if rest:
            raise self._open_quote(line)
