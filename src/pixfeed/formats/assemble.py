"""Builds a dataset from what a reader found. Each rule that holds for all formats is here."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import (
    ConfigError,
    DataError,
    DownloadError,
    PixfeedError,
    UnknownKeyError,
    suggest,
)
from pixfeed.base.memory import Workspace
from pixfeed.codecs.masks import MaskForm
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import Recoded
from pixfeed.data.image_columns import EncodedColumn
from pixfeed.data.pixel_options import Pixels, check_arrays, pixel_column
from pixfeed.data.roles import Role, name_of
from pixfeed.data.schema import Assumption
from pixfeed.dataset.build import concat, from_columns
from pixfeed.dataset.dataset import Dataset, annotated, assuming, derived
from pixfeed.dataset.nodes import ColumnSource
from pixfeed.formats import class_table, mask_roles, whole_passes
from pixfeed.formats.class_table import ClassTable
from pixfeed.formats.classes import renumbered
from pixfeed.formats.layouts import naming
from pixfeed.formats.left_out import LeftOutError
from pixfeed.formats.rows import (
    ClassNames,
    Contents,
    Rows,
    Splits,
    class_names_of,
    joined_names,
    parts_of,
)
from pixfeed.ops.color import Grayscale
from pixfeed.ops.values import ToRGB


class Wanted(NamedTuple):
    """The arguments of `load` that apply to every format."""

    pixels: Pixels = Pixels()
    classes: Sequence[str] | None = None
    columns: Sequence[str] = ()
    skip_bad: bool = False
    palette: MaskForm | None = None
    keeps_unreadable: bool = False  # for `pixfeed verify`, which goes on to list such rows
    # A streamed shard is soon gone, so it is not decoded into the cache. Its masks are judged with
    # those of the other shards.
    is_shard: bool = False


_AS_READ = Wanted()


class Opened(NamedTuple):
    """A source whose splits have been found."""

    name: str
    splits: Splits
    # The class names of splits that lie beside it, if it is only one of a dataset's.
    beside: Callable[[], Mapping[str, Mapping[str, ClassNames]]] = dict


def _tables(
    opened: Opened, split: str, parts: Sequence[Rows], classes: Sequence[str] | None
) -> dict[str, ClassTable]:
    """For each column whose labels are still names, their numbers."""
    own = joined_names(parts)
    main = (
        parts[0].keys[1]
        if parts[0].keys and parts[0].keys[1]
        else "box_labels"
        if "box_labels" in own
        else "label"
    )
    tables = {main: class_table.given(own[main], classes, split)} if classes and main in own else {}
    if own.keys() == tables.keys():
        return tables
    everything = dict(opened.beside())
    if everything and len(opened.splits) == 1:
        split = naming.split_of_path(opened.name) or split
    else:
        for other in opened.splits.keys() - {split}:
            try:
                everything[other] = class_names_of(opened.splits[other])
            except DownloadError:
                raise
            except PixfeedError:  # it is reported when it is loaded itself
                continue
    everything[split] = own
    for column in own.keys() - tables.keys():
        splits = {name: found[column] for name, found in everything.items() if column in found}
        tables[column] = class_table.numbered(splits, split, opened.name)
    return tables


def _numbered(
    rows: Rows, own: Mapping[str, ClassNames], tables: Mapping[str, ClassTable], where: str
) -> Rows:
    """With numbers for its labels. `own` has the names of the whole split that it is a part of."""
    columns, classes, info = dict(rows.columns), dict(rows.classes), rows.info
    for column, names in rows.names.items():
        table = tables[column]
        numbers = table.numbers
        if list(names.names) != list(own[column].names):
            by_name = dict(zip(own[column].names, table.numbers, strict=True))
            numbers = [by_name[name] for name in names.names]
        if -2 in numbers:
            _check_unused(columns[column], names, numbers, where)
        width = len(table.names) if names.as_vector else None
        columns[column], classes[column] = Recoded(columns[column], numbers, width), table.names
        info = dataclasses.replace(info, category_ids=tuple(table.ids)) if table.ids else info
    notes = [Assumption(what) for table in tables.values() for what in table.assumptions]
    return rows.replace(
        columns=columns,
        classes=classes,
        names={},
        info=info,
        assumptions=[*rows.assumptions, *notes],
    )


def _check_unused(column: Column, names: ClassNames, numbers: Sequence[int], where: str) -> None:
    """`classes` may lack a name that no row has, such as that of an empty folder."""
    found: Any = column.take(np.arange(len(column)), Workspace())
    labels = np.concatenate([[-1], *found]).astype(int) if column.spec.is_list else found
    for label in np.unique(labels[labels >= 0]).tolist():
        if numbers[label] == -2:
            raise ConfigError(f"classes lacks {names.names[label]!r}, which {where} has")


def _roles(parts: Sequence[Rows], wanted: Wanted) -> Mapping[str, Role]:
    """Those that the reader gave, and those of masks and second images that it did not know."""
    first = parts[0]
    if first.are_roles_final or wanted.is_shard:
        return first.roles
    node, image = ColumnSource(first.columns), first.keys[0] if first.keys else "image"
    roles = {
        **first.roles,
        **mask_roles.found_roles(node, image, [*first.roles, *first.incomplete]),
    }
    for name in [name for name, role in roles.items() if role == "mask"]:
        if isinstance(first.columns[name], EncodedColumn):
            columns = [*(part.columns[name] for part in parts), *first.other_masks(name)]
            samples = [it if isinstance(it, list) else ColumnSource({name: it}) for it in columns]
            roles[name] = mask_roles.mask_role(
                samples, name, wanted.palette, first.palette, first.keeps_mask_values
            )
    return roles


def _pixel_columns(rows: Rows, roles: Mapping[str, Role], wanted: Wanted) -> dict[str, Column]:
    """Its columns, with image files decoded as they are wanted. A mask's values are not pixels."""
    columns, image = dict(rows.columns), rows.keys[0] if rows.keys else "image"
    for name, column in rows.columns.items():
        role = name_of(roles[name]) if name in roles else None
        if name == image:
            columns[name] = pixel_column(column, wanted.pixels)
        elif not isinstance(column, EncodedColumn) or wanted.is_shard:
            continue
        elif role == "mask" and wanted.pixels.exif is not None:
            columns[name] = copy.copy(column)
            columns[name].exif = wanted.pixels.exif  # type: ignore[attr-defined]
        elif role == "image":
            columns[name] = pixel_column(column, wanted.pixels)
        elif role is None and name not in rows.incomplete:
            columns[name] = pixel_column(
                column, Pixels(exif=wanted.pixels.exif, is_read_again=False)
            )
    return columns


def _built(rows: Rows, roles: Mapping[str, Role], wanted: Wanted, decodes_once: bool) -> Dataset:
    columns, image = _pixel_columns(rows, roles, wanted), rows.keys[0] if rows.keys else "image"
    originals = {}
    if decodes_once and (pixels := whole_passes.decoded_once(columns.get(image))) is not None:
        originals[image], columns[image] = columns[image], pixels
    ds = from_columns(
        columns,
        keys=rows.keys,
        classes={**mask_roles.class_names(roles), **rows.classes},
        spare=rows.spare,
        paths=rows.paths or (originals[image].file_names() if originals else None),
        watched=rows.watched,
        info=rows.info,
        shard_rows=rows.shard_rows,
        originals=originals,
        sizes=whole_passes.CachedSizes,
    )
    ds = assuming(annotated(ds, roles), rows.assumptions)
    schema = ds.schema.replace(
        layout=rows.layout, is_from_tfds=rows.is_from_tfds, left_alone=tuple(rows.left_alone)
    )
    ds = derived(ds, ds.node, schema)
    return ds if rows.picked is None else ds[rows.picked]


def _showing(ds: Dataset, columns: Sequence[str]) -> Dataset:
    known = [*ds.schema.names, *ds.schema.spare]
    for name in columns:
        if name not in ds.node.specs:
            raise UnknownKeyError(
                f"columns has {name!r}, but there are only {known}.{suggest(name, known)}"
            )
    return derived(ds, ds.node, ds.schema.showing(columns)) if columns else ds


def _with_channels(ds: Dataset, channels: int | None, where: str) -> Dataset:
    """Image files are decoded with the channels that are wanted, and arrays are converted."""
    spec = ds.columns.get(ds.info.supervised_keys[0])
    if channels is None or spec is None or spec.channels == channels:
        return ds
    if channels == 4:
        raise ConfigError(f"channels=4 needs image files, but {where} holds {spec}")
    return ds.map(ToRGB()) if channels == 3 else ds.map(ToRGB(), Grayscale(1))


def _from_parts(opened: Opened, split: str, parts: Sequence[Rows], wanted: Wanted) -> Dataset:
    left_out = [reason for part in parts for reason in part.left_out]
    if left_out and not (wanted.skip_bad and any(map(len, parts))):
        can_skip = any(map(len, parts)) and not wanted.is_shard
        remedy = ".\nTo leave those out, pass skip_bad=True" if can_skip else ""
        raise LeftOutError.of(opened.name, left_out, remedy)
    own, tables = joined_names(parts), _tables(opened, split, parts, wanted.classes)
    try:
        roles = _roles(parts, wanted)
    except DataError as error:
        raise DataError(f"{opened.name}: {error}") from None
    decodes_once = len(parts) == 1 and not wanted.is_shard
    datasets = [
        _built(_numbered(part, own, tables, opened.name), roles, wanted, decodes_once)
        for part in parts
    ]
    ds = assuming(
        datasets[0] if len(datasets) == 1 else concat(datasets),
        [Assumption(f"left out: {reason[0]}") for reason in left_out],
    )
    if any(table.is_by_value for table in tables.values()):
        ds = derived(ds, ds.node, ds.schema.replace(numbered_by_value=True))
    return ds


def assemble(opened: Opened, split: str, wanted: Wanted) -> Dataset:
    """One split of a source, as a dataset."""
    contents = opened.splits[split]()
    if not isinstance(contents, Rows | list | Dataset):
        raise DataError(
            f"the format of {opened.name} gave {type(contents).__name__}, not a Dataset"
        )
    if parts := parts_of(contents):
        ds = _from_parts(opened, split, parts, wanted)
    else:  # a view, or rows that are streamed
        assert isinstance(contents, Dataset)
        ds = contents
        if not ds.node.is_streamed:
            check_arrays(ds.columns.get(ds.schema.image_key), wanted.pixels)
    ds = _showing(ds, wanted.columns)
    if wanted.palette is not None and "mask" not in map(name_of, ds.roles.values()):
        raise ConfigError(f"palette is for masks, and {opened.name} has none")
    if wanted.skip_bad and not wanted.keeps_unreadable:
        ds, problems = whole_passes.without_bad(ds)
        if problems and not len(ds):
            raise DataError(f"no row of {opened.name} can be read, first {problems[0]}")
        if problems:
            what = f"left out: {len(problems):,} rows cannot be read, first {problems[0]}"
            ds = assuming(ds, [Assumption(what)])
    if wanted.classes is not None and not ds.node.is_streamed:
        ds = renumbered(ds, wanted.classes, opened.name)
    return ds if wanted.is_shard else _with_channels(ds, wanted.pixels.channels, opened.name)


def alone(name: str, contents: Callable[[], Contents], wanted: Wanted = _AS_READ) -> Dataset:
    """What a reader found, as a dataset that has no other splits."""
    return assemble(Opened(name, {naming.DEFAULT_SPLIT: contents}), naming.DEFAULT_SPLIT, wanted)
