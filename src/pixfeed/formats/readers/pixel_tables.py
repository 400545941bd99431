"""Reads CSV files of pixel values, such as Kaggle's MNIST: a column per pixel, or one for all."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, DataError
from pixfeed.data.columns import MappedColumn
from pixfeed.data.derived_columns import RunColumn
from pixfeed.data.schema import Assumption
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.named_arrays import ArraySelection, shaped
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import Rows, Split, Splits
from pixfeed.formats.tables import labels
from pixfeed.formats.tables.delimited import Delimited
from pixfeed.formats.tables.table import LINES, Table, usual_column
from pixfeed.store.writing import Json, ShardWriter

_ROWS_COMPARED = 64
_SMOOTHER = 0.8  # the right channel order is at most this rough, relative to the wrong one
_PIXEL_HEADER = re.compile(r"(pixel|pix|px)[ _.-]?\d+|\d+x\d+|\d+(\.\d+)*|pixels", re.IGNORECASE)
_PIXELS = re.compile(
    rb"(?:(?:pixel|pix|px)[ _.-]?\d+\W+){4}|(?:\d+x\d+\W+){8}|(?:\d{1,4}[,; ]){60}", re.I
)


def _table(member: Member) -> Delimited:
    """Open a table. A first row of numbers is data unless all differ, as in pandas's header."""
    heads = Delimited(member).dialect[1].heads
    is_data = all(map(str.isdigit, heads)) and len(set(heads)) < len(heads)
    return Delimited(member, is_headed=not is_data)


def _pixel_columns(table: Delimited) -> list[str]:
    names = table.names
    if table.dialect[1].heads:
        return [name for name in names if _PIXEL_HEADER.fullmatch(name)]
    # The label comes first, if the pixels leave room for one.
    return names if math.isqrt(len(names)) ** 2 == len(names) else names[1:]


class _OtherColumns(Table):
    """The columns that are not pixels. The one called `usage` gives each row's split."""

    is_typed = False

    def __init__(self, table: Delimited, label_column: str | bool | None) -> None:
        self.table, self.label_column = table, label_column
        self.names = sorted(set(table.names) - set(_pixel_columns(table)), key=table.names.index)
        self.usage = usual_column(self.names, ("usage", "split"))
        self.name, self.stamps = table.name, table.stamps
        self.identity = table.identity, self.names

    def parse(self) -> Iterator[Any]:
        return (part.select([*self.names, LINES]) for part in self.table.parse())

    def _label_columns(self) -> list[str]:
        if self.label_column is not None:
            return labels.named_columns(self.label_column, self.names, self.name)
        likely = [k for k in self.names if k != self.usage and k.lower() not in ("id", "index")]
        if (usual := labels.usual_label(likely)) is None and len(likely) > 1:
            raise DataError(
                f"{self.name} has {self.names}; say which holds the labels with label_column="
            )
        return [usual] if usual else likely

    def label(self) -> labels.Label:
        return labels.Label(self, self.label_column, self._label_columns, labels.LabelOptions())

    def class_names(self) -> dict[str, Any]:
        return self.label().names if self.names else {}


def _pixels(table: Delimited) -> MappedColumn:
    names = _pixel_columns(table)

    def build(writer: ShardWriter) -> Json:
        import pyarrow.compute as pc

        from pixfeed.formats.tables import cells

        width = None
        for part in table.parse():
            lines = cells.as_numpy(part[LINES])
            if len(names) > 1:
                values = np.stack([cells.numbers(part[name]).values for name in names], axis=1)
            else:
                lists = pc.utf8_split_whitespace(part[names[0]])
                lengths = cells.as_numpy(pc.list_value_length(lists))
                width = width or lengths[0]
                if (lengths != width).any():
                    row = np.argmax(lengths != width)
                    raise DataError(
                        f"{table.name}, line {lines[row]}: {lengths[row]} pixels, not {width}"
                    )
                values = cells.numbers(pc.list_flatten(lists)).values.reshape(len(part), width)
            is_bad = (values != values.clip(0, 255).round()).any(axis=1)
            if is_bad.any():
                row = np.argmax(is_bad)
                fault = "pixels must be whole, from 0 to 255"
                if np.isnan(values[row]).any():
                    fault = "a pixel is no number"
                raise DataError(f"{table.name}, line {lines[row]}: {fault}")
            writer.append({"pixels": values.astype(np.uint8)})
        return {}

    return table.derived("pixels", None, build).mapped("pixels")


def _is_channels_first(flat: MappedColumn, side: int, where: str) -> bool:
    """Infer the channel order: in the right one, neighbouring pixels are far more alike."""
    rows = flat.values(np.arange(min(len(flat), _ROWS_COMPARED))).astype(np.int16)
    orders = rows.reshape(-1, 3, side, side).transpose(0, 2, 3, 1), rows.reshape(-1, side, side, 3)
    planes, pixels = (
        sum(np.abs(np.diff(images, axis=k)).mean() for k in (1, 2)) for images in orders
    )
    if min(planes, pixels) >= _SMOOTHER * max(planes, pixels):
        raise ConfigError(
            f"{where} has {side} x {side} x 3 values in a row, in an order that they do not show. "
            "Pass channels_first=True if they are three planes, or channels_first=False if they "
            "are RGB pixels"
        )
    return bool(planes < pixels)


def _image(table: Delimited, shape: Sequence[int] | None, channels_first: bool | None) -> Rows:
    flat, where = _pixels(table), table.name
    assumptions = []
    if shape is None:
        count = flat.shape[0]
        channels = next((c for c in (1, 3) if math.isqrt(count // c) ** 2 * c == count), None)
        if channels is None:
            raise ConfigError(f"{where} has {count} pixels in a row; pass shape=(height, width)")
        side = math.isqrt(count // channels)
        shape = side, side, channels
        if channels == 3 and channels_first is None:
            channels_first = _is_channels_first(flat, side, where)
            order = "three planes" if channels_first else "RGB pixels"
            assumptions.append(Assumption(f"a row's {count} values are {order} of {side} x {side}"))
    image = shaped(flat, ArraySelection(shape=shape, channels_first=bool(channels_first)), where)
    columns = {"image": image, "label": RunColumn([-1], [len(image)])}
    return Rows(columns, ("image", "label"), watched=table.stamps, assumptions=assumptions)


def _tables(source: Source) -> list[Member]:
    return [
        file
        for file in source.files
        if re.search(r"\.(csv|tsv)(\.gz)?$", file.name, re.I)
        and _PIXELS.search(file.head)
        and not re.search(rb"\.(jpe?g|png)|image_?(id|name)", file.head, re.I)
    ]


def detect(source: Source) -> bool:
    has_image_folder = any(naming.is_image_folder(folder.name) for folder in source.subfolders)
    return bool(_tables(source)) and not source.has_images and not has_image_folder


def read(
    source: Source,
    *,
    shape: Sequence[int] | None = None,
    channels_first: bool | None = None,
    label_column: str | bool | None = None,
) -> Splits:
    def read_split(rest: _OtherColumns, split: str) -> Rows:
        rows = _image(rest.table, shape, channels_first)
        if not rest.names:
            return rows
        spare = {name: it for name, it in rest.columns().items() if name not in rows.columns}
        rows = rest.label().added_to(rows.replace(columns=rows.columns | spare, spare=spare))
        if rest.usage:
            usage = np.char.lower(spare[rest.usage].values().astype(str))
            rows.picked = np.flatnonzero(usage == split)
        return rows

    splits, members = {}, _tables(source) or source.files
    by_file = naming.split_names(naming.stem(member.name) for member in members)
    for member in members:
        rest, stem = _OtherColumns(_table(member), label_column), naming.stem(member.name)
        if rest.usage:
            names = [cell.lower() for cell in rest.cells[rest.usage].unique().to_pylist()]
        elif len(members) > 1 or naming.split_in(stem)[0]:
            names = [by_file[stem]]
        else:
            names = [naming.DEFAULT_SPLIT]
        for name in names:
            splits[name] = Split(functools.partial(read_split, rest, name), rest.class_names)
    return splits
