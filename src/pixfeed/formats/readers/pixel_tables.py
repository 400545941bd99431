"""A CSV whose rows are the pixels, as Kaggle has MNIST: a column for each, or one for all."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.lazy import cached_property
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import MappedColumn
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.derived import RunColumn
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.named_arrays import Choice, shaped
from pixfeed.formats.registry import Splits
from pixfeed.formats.tables import labels
from pixfeed.formats.tables.delimited import Delimited, Start
from pixfeed.formats.tables.table import Chunk, Table, chosen_column, usual_column
from pixfeed.formats.tables.typed import typed
from pixfeed.store.cache import cached
from pixfeed.store.writing import ShardWriter

_PIXEL_HEAD = re.compile(r"(pixel|pix|px)[ _.-]?\d+|\d+x\d+|\d+(\.\d+)*|pixels", re.IGNORECASE)
_PIXELS = re.compile(
    rb"(?:(?:pixel|pix|px)[ _.-]?\d+\W+){4}|(?:\d+x\d+\W+){8}|(?:\d{1,4}[,; ]){60}", re.I
)


class _Pixels(Delimited):
    """A first row of numbers is data, unless it counts upwards as pandas's header does."""

    @cached_property
    def layout(self) -> tuple[str, Start, str]:
        delimiter, start, codec = super().layout
        is_numbers = all(map(str.isdigit, start.heads))
        if is_numbers and len(set(start.heads)) < len(start.heads):
            start = start._replace(line=1, heads=[])
        return delimiter, start, codec


class _Rest(Table):
    """The columns that are not pixels."""

    unit, is_typed = "line", False

    def __init__(self, table: Delimited, names: Sequence[str]) -> None:
        self.table, self.names = table, names
        self.name, self.stamps, self.identity = table.name, table.stamps, (table.identity, names)

    def chunks(self) -> Iterator[Chunk]:
        for lines, cells in self.table.chunks():
            yield Chunk(lines, {name: cells[name] for name in self.names})


def _pixel_columns(table: Delimited) -> tuple[list[str], list[str]]:
    names = list(table.first_chunk().cells)
    if table.layout[1].heads:
        pixels = [name for name in names if _PIXEL_HEAD.fullmatch(name)]
    else:  # the label comes first, if the pixels leave room for one
        pixels = names if math.isqrt(len(names)) ** 2 == len(names) else names[1:]
    return pixels, [name for name in names if name not in set(pixels)]


def _pixels(table: Delimited, names: Sequence[str]) -> MappedColumn:
    def build(writer: ShardWriter, _: object) -> None:
        width = None
        for lines, cells in table.chunks():
            rows = []
            for line, row in zip(
                lines, zip(*(cells[name] for name in names), strict=True), strict=True
            ):
                try:
                    values = np.array(row[0].split() if len(names) == 1 else row, np.float32)
                except ValueError as error:
                    raise DataError(
                        f"{table.name}, line {line}: a pixel is no number ({error})"
                    ) from None
                if len(values) != (width := width or len(values)):
                    raise DataError(f"{table.name}, line {line}: {len(values)} pixels, not {width}")
                if not np.array_equal(values, values.clip(0, 255).round()):
                    raise DataError(
                        f"{table.name}, line {line}: pixels must be whole, from 0 to 255"
                    )
                rows.append(values.astype(np.uint8))
            writer.append({"pixels": np.array(rows)})

    return cached("pixels", table.identity, table.stamps, build).mapped("pixels")


def _image(
    table: Delimited, names: Sequence[str], choice: Choice
) -> tuple[MappedColumn, list[Assumption]]:
    flat, doubts = _pixels(table, names), []
    if choice.shape is None:
        count = flat.shape[0]
        channels = next((c for c in (1, 3) if math.isqrt(count // c) ** 2 * c == count), None)
        if channels is None:
            raise ConfigError(
                f"{table.name} has {count} pixels in a row; pass shape=(height, width)"
            )
        side = math.isqrt(count // channels)
        choice = choice._replace(shape=(side, side, channels))
        if channels == 3:
            what = f"a row's {count} values are taken for {side} x {side} RGB pixels"
            doubts.append(
                Assumption(
                    what,
                    "Pass shape=, and channels_first=True if they are planes",
                    ("shape", "channels_first"),
                )
            )
    return shaped(flat, choice, table.name), doubts


def _dataset(
    table: Delimited, split: str, choice: Choice, label_column: str | bool | None
) -> Dataset:
    pixels, others = _pixel_columns(table)
    image, doubts = _image(table, pixels, choice)
    columns = {"image": image, "label": RunColumn([-1], [len(image)])}
    spare, classes, usage = {}, (), None
    if others:
        rest, usage = typed(_Rest(table, others)), usual_column(others, ("usage", "split"))
        likely = [name for name in others if name != usage and name.lower() not in ("id", "index")]
        name = usual_column(others, ("label", "class", "target", "y"))
        if isinstance(label_column, str):
            name = chosen_column(others, label_column, "label_column", table.name)
        elif name is None and len(likely) > 1 and label_column is None:
            raise DataError(
                f"{table.name} has {others}; say which holds the labels with label_column="
            )
        if label_column is not False and (name := name or next(iter(likely), None)):
            columns["label"], classes, more = labels.label_of(rest, name, None, {}, split)  # type: ignore[assignment]
            doubts += more
        spare = {name: column for name, column in rest.columns.items() if name not in columns}
    ds = from_columns(
        columns | spare, classes={"label": classes}, spare=spare, watched=table.stamps
    )
    if usage is not None:
        ds = ds[np.char.lower(ds.column(usage).astype(str)) == split]
    return assuming(ds, doubts)


def _tables(source: Source) -> list[Member]:
    named = (f for f in source.files if re.search(r"\.(csv|tsv)(\.gz)?$", f.name, re.IGNORECASE))
    return [
        f
        for f in named
        if _PIXELS.search(f.head)
        and not re.search(rb"\.(jpe?g|png)|image_?(id|name)", f.head, re.I)
    ]


def detect(source: Source) -> bool:
    has_image_files = source.has_images or any(
        naming.is_image_folder(f.name) for f in source.subfolders
    )
    return bool(_tables(source)) and not has_image_files


def read(
    source: Source,
    *,
    shape: Sequence[int] | None = None,
    channels_first: bool = False,
    label_column: str | bool | None = None,
    encoding: str | None = None,
) -> Splits:
    choice = Choice(shape=shape, channels_first=channels_first)
    splits: dict[str, Callable[[], Dataset]] = {}
    members = _tables(source) or source.files
    by_file = naming.split_names(naming.stem(member.name) for member in members)
    for member in members:
        table = _Pixels(member, None, encoding)
        others = _pixel_columns(table)[1]
        stem = naming.stem(member.name)
        names = [
            by_file[stem] if len(members) > 1 or naming.split_in(stem)[0] else naming.DEFAULT_SPLIT
        ]
        if usage := usual_column(others, ("usage", "split")):
            names = [cell.lower() for cell in typed(_Rest(table, others)).distinct(usage)]
        splits |= {
            name: functools.partial(_dataset, table, name, choice, label_column) for name in names
        }
    return splits
