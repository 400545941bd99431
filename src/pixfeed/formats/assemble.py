"""Builds a dataset from a reader's output, applying the rules that all formats share."""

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
    keeps_unreadable: bool = False  # for `pixfeed verify`, which lists such rows itself
    # A streamed shard is short-lived, so it is not decoded into the cache. How to read its masks is
    # decided once for the whole stream.
    is_shard: bool = False


_DEFAULTS = Wanted()


class Opened(NamedTuple):
    """A source whose splits have been found."""

    name: str
    splits: Splits
    # Returns the class names of sibling splits, if the source is one split of a larger dataset.
    beside: Callable[[], Mapping[str, Mapping[str, ClassNames]]] = dict


def _class_tables(
    opened: Opened, split: str, parts: Sequence[Rows], classes: Sequence[str] | None
) -> dict[str, ClassTable]:
    """Build a class table for each column whose labels are not numbered yet."""
    own = joined_names(parts)
    main = "box_labels" if "box_labels" in own else "label"
    if parts[0].keys and parts[0].keys[1]:
        main = parts[0].keys[1]
    tables = {}
    if classes and main in own:
        tables[main] = class_table.given(own[main], classes, split)
    if own.keys() == tables.keys():
        return tables
    by_split = dict(opened.beside())
    if by_split and len(opened.splits) == 1:
        split = naming.split_of_path(opened.name) or split
    else:
        for other in opened.splits.keys() - {split}:
            try:
                by_split[other] = class_names_of(opened.splits[other])
            except DownloadError:
                raise
            except PixfeedError:  # reported when that split is loaded
                continue
    by_split[split] = own
    for column in own.keys() - tables.keys():
        splits = {name: found[column] for name, found in by_split.items() if column in found}
        tables[column] = class_table.numbered(splits, split, opened.name)
    return tables


def _numbered(
    rows: Rows, own: Mapping[str, ClassNames], tables: Mapping[str, ClassTable], where: str
) -> Rows:
    """Number the labels of one part of a split. `own` has the class names of the whole split."""
    columns, classes = dict(rows.columns), dict(rows.classes)
    info = rows.info
    for column, names in rows.names.items():
        table = tables[column]
        numbers = table.numbers
        if list(names.names) != list(own[column].names):
            by_name = dict(zip(own[column].names, table.numbers, strict=True))
            numbers = [by_name[name] for name in names.names]
        if class_table.UNLISTED in numbers:
            _check_unused(columns[column], names, numbers, where)
        width = len(table.names) if names.as_vector else None
        columns[column] = Recoded(columns[column], numbers, width)
        classes[column] = table.names
        if table.ids:
            info = dataclasses.replace(info, category_ids=tuple(table.ids))
    assumptions = list(rows.assumptions)
    assumptions += [Assumption(what) for table in tables.values() for what in table.assumptions]
    return rows.replace(
        columns=columns, classes=classes, names={}, info=info, assumptions=assumptions
    )


def _check_unused(column: Column, names: ClassNames, numbers: Sequence[int], where: str) -> None:
    """Raise if a row has a class that `classes` lacks. An unused class may be left out."""
    found: Any = column.take(np.arange(len(column)), Workspace())
    labels = np.concatenate([[-1], *found]).astype(int) if column.spec.is_list else found
    for label in np.unique(labels[labels >= 0]).tolist():
        if numbers[label] == class_table.UNLISTED:
            raise ConfigError(f"classes lacks {names.names[label]!r}, which {where} has")


def _image_key(rows: Rows) -> str:
    return rows.keys[0] if rows.keys else "image"


def _roles(parts: Sequence[Rows], wanted: Wanted) -> Mapping[str, Role]:
    """Return the reader's column roles, plus those detected for masks and second images."""
    first = parts[0]
    if first.are_roles_final or wanted.is_shard:
        return first.roles
    settled = [*first.roles, *first.incomplete]
    found = mask_roles.found_roles(ColumnSource(first.columns), _image_key(first), settled)
    roles = {**first.roles, **found}
    for name in [name for name, role in roles.items() if role == "mask"]:
        if isinstance(first.columns[name], EncodedColumn):
            columns = [*(part.columns[name] for part in parts), *first.other_masks(name)]
            samples = [it if isinstance(it, list) else ColumnSource({name: it}) for it in columns]
            roles[name] = mask_roles.mask_role(
                samples, name, wanted.palette, first.palette, first.keeps_mask_values
            )
    return roles


def _pixel_columns(rows: Rows, roles: Mapping[str, Role], wanted: Wanted) -> dict[str, Column]:
    """Return the columns with the pixel options applied. Masks take only the `exif` option."""
    columns = dict(rows.columns)
    exif = wanted.pixels.exif
    for name, column in rows.columns.items():
        role = name_of(roles[name]) if name in roles else None
        if name == _image_key(rows):
            columns[name] = pixel_column(column, wanted.pixels)
        elif not isinstance(column, EncodedColumn) or wanted.is_shard:
            continue
        elif role == "mask" and exif is not None:
            columns[name] = copy.copy(column)
            columns[name].exif = exif  # type: ignore[attr-defined]
        elif role == "image":
            columns[name] = pixel_column(column, wanted.pixels)
        elif role is None and name not in rows.incomplete:
            columns[name] = pixel_column(column, Pixels(exif=exif, is_read_again=False))
    return columns


def _build_dataset(
    rows: Rows, roles: Mapping[str, Role], wanted: Wanted, decodes_once: bool
) -> Dataset:
    columns = _pixel_columns(rows, roles, wanted)
    image = _image_key(rows)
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


def _show_columns(ds: Dataset, columns: Sequence[str]) -> Dataset:
    known = [*ds.schema.names, *ds.schema.spare]
    for name in columns:
        if name not in ds.node.specs:
            raise UnknownKeyError(
                f"columns has {name!r}, but there are only {known}.{suggest(name, known)}"
            )
    return derived(ds, ds.node, ds.schema.showing(columns)) if columns else ds


def _with_channels(ds: Dataset, channels: int | None, where: str) -> Dataset:
    """Convert image arrays to `channels`. Image files are already decoded with that many."""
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
    own = joined_names(parts)
    tables = _class_tables(opened, split, parts, wanted.classes)
    try:
        roles = _roles(parts, wanted)
    except DataError as error:
        raise DataError(f"{opened.name}: {error}") from None
    decodes_once = len(parts) == 1 and not wanted.is_shard
    datasets = [
        _build_dataset(_numbered(part, own, tables, opened.name), roles, wanted, decodes_once)
        for part in parts
    ]
    ds = datasets[0] if len(datasets) == 1 else concat(datasets)
    ds = assuming(ds, [Assumption(f"left out: {reason[0]}") for reason in left_out])
    if any(table.is_by_value for table in tables.values()):
        ds = derived(ds, ds.node, ds.schema.replace(numbered_by_value=True))
    return ds


def assemble(opened: Opened, split: str, wanted: Wanted) -> Dataset:
    """Build the dataset for one split of a source."""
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
    ds = _show_columns(ds, wanted.columns)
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


def alone(name: str, contents: Callable[[], Contents], wanted: Wanted = _DEFAULTS) -> Dataset:
    """Build a dataset from a reader's output, treating it as the only split."""
    return assemble(Opened(name, {naming.DEFAULT_SPLIT: contents}), naming.DEFAULT_SPLIT, wanted)
