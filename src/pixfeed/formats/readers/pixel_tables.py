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


class _OtherColumns(Table):
    """The columns that are not pixels."""

    is_typed = False

    def __init__(self, table: Delimited, names: Sequence[str]) -> None:
        self.table, self.names = table, names
        self.name, self.stamps, self.identity = table.name, table.stamps, (table.identity, names)

    def parse(self) -> Iterator[Any]:
        return (part.select([*self.names, LINES]) for part in self.table.parse())


def _pixel_columns(table: Delimited) -> tuple[list[str], list[str]]:
    names = table.names
    if table.dialect[1].heads:
        pixels = [name for name in names if _PIXEL_HEADER.fullmatch(name)]
    else:  # the label comes first, if the pixels leave room for one
        pixels = names if math.isqrt(len(names)) ** 2 == len(names) else names[1:]
    return pixels, sorted(set(names) - set(pixels), key=names.index)


def _pixels(table: Delimited, names: Sequence[str]) -> MappedColumn:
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


def _image(
    flat: MappedColumn, shape: Sequence[int] | None, channels_first: bool | None, where: str
) -> Rows:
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
    return Rows(
        {"image": image, "label": RunColumn([-1], [len(image)])},
        ("image", "label"),
        assumptions=assumptions,
    )


def _split_column(others: Sequence[str]) -> str | None:
    return usual_column(others, ("usage", "split"))


def _label(rest: _OtherColumns, wanted: str | bool | None) -> labels.Label:
    def choose() -> list[str]:
        if wanted is not None:
            return labels.named_columns(wanted, rest.names, rest.name)
        likely = [
            k
            for k in rest.names
            if k != _split_column(rest.names) and k.lower() not in ("id", "index")
        ]
        if (usual := labels.usual_label(likely)) is None and len(likely) > 1:
            raise DataError(
                f"{rest.name} has {rest.names}; say which holds the labels with label_column="
            )
        return [usual] if usual else likely

    return labels.Label(rest, wanted, choose, labels.LabelOptions())


def _rows(table: Delimited, split: str, label_column: str | bool | None, **layout: Any) -> Rows:
    pixels, others = _pixel_columns(table)
    rows = _image(_pixels(table, pixels), where=table.name, **layout).replace(watched=table.stamps)
    if not others:
        return rows
    rest = _OtherColumns(table, others)
    spare = {name: column for name, column in rest.columns().items() if name not in rows.columns}
    rows = _label(rest, label_column).added_to(
        rows.replace(columns=rows.columns | spare, spare=spare)
    )
    if usage := _split_column(others):
        rows.picked = np.flatnonzero(np.char.lower(spare[usage].values().astype(str)) == split)
    return rows


def _class_names(table: Delimited, label_column: str | bool | None) -> dict[str, Any]:
    others = _pixel_columns(table)[1]
    return _label(_OtherColumns(table, others), label_column).names if others else {}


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
    channels_first: bool | None = None,
    label_column: str | bool | None = None,
) -> Splits:
    splits, members = {}, _tables(source) or source.files
    by_file = naming.split_names(naming.stem(member.name) for member in members)
    for member in members:
        table = _table(member)
        stem = naming.stem(member.name)
        others = _pixel_columns(table)[1]
        names = [
            by_file[stem] if len(members) > 1 or naming.split_in(stem)[0] else naming.DEFAULT_SPLIT
        ]
        if usage := _split_column(others):
            names = [
                cell.lower()
                for cell in _OtherColumns(table, others).cells[usage].unique().to_pylist()
            ]
        for name in names:
            rows = functools.partial(
                _rows, table, name, label_column, shape=shape, channels_first=channels_first
            )
            splits[name] = Split(rows, functools.partial(_class_names, table, label_column))
    return splits
