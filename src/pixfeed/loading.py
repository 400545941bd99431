"""`load`: from a name, path, glob or URL to a dataset."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any, overload

from pixfeed.base import checks, urls
from pixfeed.base.errors import ConfigError, DataError, UnknownKeyError, some_of, suggest, warn
from pixfeed.base.files import PathLike
from pixfeed.catalog import entry as catalog
from pixfeed.catalog import shapes
from pixfeed.catalog.locating import folder_for, locate
from pixfeed.dataset import split_strings
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.foreign import from_indexable
from pixfeed.dataset.schema import BAD_ROWS, Assumption
from pixfeed.formats import decoding, registry
from pixfeed.formats.classes import class_list, renumbered
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.pixels import Pixels, configured
from pixfeed.formats.registry import Splits
from pixfeed.formats.tables.structured import is_frame
from pixfeed.ops.color import Grayscale
from pixfeed.ops.values import ToRGB
from pixfeed.transfer import hub
from pixfeed.transfer.remote import fetch_url

Options = dict[str, Any]


def pick_split(wanted: str | None, known: Sequence[str], name: str) -> str:
    """The known split that is meant. None means the only one."""
    listed = some_of(known, 12)
    if wanted is None and len(known) != 1:
        raise ConfigError(f"{name} has several splits; choose one with split=: {listed}")
    found = known[0] if wanted is None else naming.find_split(wanted, known)
    word = wanted and naming.split_in(wanted)[0]
    if found is None and wanted and os.path.isdir(name) and word in known:  # "seg_train" is "train"
        found = word if os.path.isdir(os.path.join(name, wanted)) else None
    if found is None:
        raise ConfigError(f"{name} has no split {wanted!r}, only {listed}.{suggest(wanted, known)}")
    return found


def _from_entry(
    entry: catalog.Entry, split: str, data_dir: PathLike | None, options: Options
) -> Dataset:
    if entry.format == "federated":
        raise ConfigError(
            f"{entry.name} is a set of clients; use pf.federated.load({entry.name!r})"
        )
    if entry.name == "shapes":
        if unknown := options.keys() - {"columns", "dtype"}:
            raise ConfigError(f"shapes has no option {min(unknown)!r}")
        ds = shapes.dataset()
    else:
        options = dict(options)
        storage = options.pop("storage_options", None)
        if data_dir is None and entry.format:  # a mistyped argument must not start a download
            registry.options_for(entry.format, entry.name, options)
        format, paths = locate(entry, split, data_dir, storage)
        source = Source.at(paths)
        if format == "tfrecord":
            naming.check_shards(source.files)
        found = registry.read(
            source, format, (dict(entry.options) if format == entry.format else {}) | options
        )
        alone = len(found) == 1 and (format != "tfds" or split not in naming.SPLIT_NAMES)
        ds = found[pick_split(None if alone else split, list(found), source.name)]()
    if entry.classes is not None:
        classes = class_list(entry.classes)
        # Class folders are matched by name; other formats already number classes as the entry does.
        by_name = ds.classes is not None and set(ds.classes) <= set(classes)
        if entry.own_classes and by_name:
            ds = ds.with_info(category_ids=sorted(map(classes.index, ds.classes or ())))
        ds = renumbered(
            ds if by_name or not ds.classes else ds.with_classes(None), classes, entry.name
        )
    return ds.with_info(**entry.about)


def _from_frame(frame: Any, options: Options) -> Splits:
    from pixfeed.formats.readers import csv
    from pixfeed.formats.tables import listing

    own = {name: value for name, value in options.items() if name not in ("columns", "dtype")}
    for name in own:
        checks.choice("an option for a DataFrame", name, listing.Options._fields)
    return csv.read_frame(frame, **own)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _in_catalog(
    name: str, may_be_path: bool, data_dir: PathLike | None, options: Options
) -> tuple[str, Splits] | None:
    entry, splits = catalog.find_splits(name)
    if entry is None:
        if not may_be_path:
            catalog.get(name)  # which raises, with the nearest names
        return None
    is_local = may_be_path and data_dir is None and os.path.exists(name)
    if is_local:
        folder_for(entry, name, list(splits.values()))

    def opened(split: str) -> Dataset:
        folder = folder_for(entry, name, [split]) if is_local else data_dir
        return _from_entry(entry, split, folder, options)

    shown = entry.name if catalog.find(name) else name
    return shown, {key: functools.partial(opened, split) for key, split in splits.items()}


def _open(
    source: Any,
    wanted: list[str] | None,
    format: str | None,
    data_dir: PathLike | None,
    options: Options,
) -> tuple[str, Splits]:
    if format == "catalog" or (format is None and isinstance(source, str)):
        found_in_catalog = _in_catalog(str(source), format is None, data_dir, options)
        if found_in_catalog is not None:
            return found_in_catalog
    if data_dir is not None:
        hint = catalog.suggest_name(source) if isinstance(source, str) else ""
        raise ConfigError(
            f"data_dir is for catalogue names, and {urls.redact(source)} is not one.{hint}"
        )
    if hub.is_repository(source):
        return source, hub.read(source, format, options)
    if urls.is_url(source):
        options = dict(options)
        paths = fetch_url(source, wanted, options.pop("storage_options", None))
        found = Source.at(paths)
        if "*" in source:
            naming.check_shards(found.files)
        return urls.redact(source), registry.read(found, format, options)
    if (
        isinstance(source, str)
        and source.replace("-", "_").isidentifier()
        and not os.path.exists(source)
    ):
        raise ConfigError(
            f"{source!r} is neither a file nor in the catalogue.{catalog.suggest_name(source)} "
            "`pixfeed list` shows the catalogue."
        )
    if source == "" or (isinstance(source, list | tuple) and not source):
        raise ConfigError("source is empty; give a name, a path or a URL")
    found = dataclasses.replace(Source.at(source), keeps_order=not _is_path(source))
    return found.name, registry.read(found, format, options)


def _streamed(
    source: Any, format: str | None, options: Options, pixels: Pixels, classes: Sequence[str] | None
) -> tuple[str, Splits]:
    from pixfeed.streaming import opening  # which imports requests

    if not _is_path(source) or (catalog.find(str(source)) and not os.path.exists(source)):
        raise ConfigError(f"stream=True needs one URL or path of shards, not {source!r:.80}")
    return opening.read(os.fspath(source), format, options, pixels, classes)


def _wants_stream(options: Options) -> bool:
    stream = checks.flag("stream", options.pop("stream", False))
    if not stream and options.pop("cache_limit", None) is not None:
        raise ConfigError(
            "cache_limit is for stream=True; without that, the whole source is fetched"
        )
    return stream


def splits(source: Any, *, format: str | None = None, **options: Any) -> list[str]:
    """The names of the splits of anything that `load` takes.

    Args:
        source: What to open.
        format: A format's name, which skips detection.
        options: Those of `load`.

    >>> pf.splits("photos")
    ['train', 'val']
    """
    for general in ("data_dir", "classes", "channels", "exif", "skip_bad", "background"):
        options.pop(general, None)
    if _wants_stream(options):
        return list(_streamed(source, format, options, Pixels(), None)[1])
    if is_frame(source):
        return list(_from_frame(source, options))
    return list(_open(source, None, format, None, options)[1])


def _with_channels(ds: Dataset, channels: int | None, name: str) -> Dataset:
    spec = ds.columns.get(ds.info.supervised_keys[0])
    if channels is None or spec is None or spec.channels == channels:
        return ds
    if channels == 4:
        raise ConfigError(f"channels=4 needs image files, but {name} holds {spec}")
    return ds.map(ToRGB()) if channels == 3 else ds.map(ToRGB(), Grayscale(1))


def _showing(ds: Dataset, columns: str | Sequence[str] | None) -> Dataset:
    if columns is None:
        return ds
    wanted = [columns] if isinstance(columns, str) else list(columns)
    known = [*ds.schema.names, *ds.schema.spare]
    for name in wanted:
        if name not in ds.node.specs:
            raise UnknownKeyError(
                f"columns has {name!r}, but there are only {known}.{suggest(name, known)}"
            )
    return derived(ds, ds.node, ds.schema.showing(wanted))


def _reported(ds: Dataset, passed: set[str], name: str, told: set[Assumption]) -> Dataset:
    """Warns of the assumptions that no argument has settled, and keeps only those."""
    # Rows that were left out are still counted, but no longer stop a later `load` of this dataset.
    doubts = (
        it._replace(arguments=()) if it.arguments == BAD_ROWS else it for it in ds.assumptions
    )
    unsettled = tuple(doubt for doubt in doubts if passed.isdisjoint(doubt.arguments))
    for doubt in unsettled:
        if doubt not in told:
            warn(f"{name}: {doubt}")
    told.update(unsettled)
    return derived(ds, ds.node, ds.schema.replace(assumptions=unsettled))


@overload
def load(
    source: Any, split: str | None = None, *, format: str | None = None,
    data_dir: PathLike | None = None, classes: str | Sequence[str] | None = None,
    channels: int | None = None, **options: Any,
) -> Dataset: ...  # fmt: skip
@overload
def load(source: Any, split: list[str] | tuple[str, ...], **options: Any) -> list[Dataset]: ...
def load(
    source: Any,
    split: str | Sequence[str] | None = None,
    *,
    format: str | None = None,
    data_dir: PathLike | None = None,
    classes: str | Sequence[str] | None = None,
    channels: int | None = None,
    **options: Any,
) -> Dataset | list[Dataset]:
    """Open a catalogue name, a path, a glob, a list of files, a URL, a DataFrame or a dataset.

    What a reader has to assume comes as a warning, and stays in the dataset's `assumptions`.

    `split` takes TFDS's forms, such as "train[:80%]" and "train[:800]+test"; a list gives a list.
    `data_dir` holds a catalogue dataset's files. `classes` (names, or "imagenet") fixes the
    numbering. `exif=False` ignores orientation, `skip_bad=True` leaves out unreadable images, and
    `storage_options` go to fsspec.

    Args:
        source: What to open.
        split: The name of a split.
        format: A format's name, which skips detection, or "catalog" if `source` is never a path.
        data_dir: Where the dataset's files already lie; nothing is then downloaded.
        classes: Names that fix the numbering.
        channels: 1, 3 or 4.
        options: `columns` puts spare columns in the batches; `dtype` keeps deep pixels;
            `background` is the colour under transparency. `stream=True` fetches shards only as
            they are read, into a cache of `cache_limit` bytes, by the counts in the file `index`
            if one is named. Any other is the format's own.

    >>> pf.load("photos", "val")
    Dataset('photos', 4 rows, image: uint8[?, ?, 3], label: int64, 2 classes)
    """
    if isinstance(split, list | tuple):
        same: Options = {
            "format": format,
            "data_dir": data_dir,
            "classes": classes,
            "channels": channels,
        }
        return [load(source, str(one), **same, **options) for one in split]
    passed = {
        name
        for name, value in (options | {"format": format, "classes": classes}).items()
        if value is not None
    }
    skip_bad = checks.flag("skip_bad", options.pop("skip_bad", False))
    exif = options.pop("exif", None)
    exif = None if exif is None else checks.flag("exif", exif)
    channels = None if channels is None else checks.choice("channels", channels, (1, 3, 4))
    names = None if classes is None else class_list(classes)
    pixels = Pixels(channels, exif, options.get("dtype"), options.pop("background", None))
    if stream := _wants_stream(options):
        if skip_bad or data_dir is not None:
            raise ConfigError("skip_bad and data_dir need all the files, and so not stream=True")
        name, found = _streamed(source, format, options, pixels, names)
    elif _is_path(source) or (isinstance(source, list | tuple) and all(map(_is_path, source))):
        name, found = _open(source, split_strings.names_in(split), format, data_dir, options)
    elif is_frame(source):
        name, found = "the DataFrame", _from_frame(source, options)
    else:
        given = source if isinstance(source, Dataset) else from_indexable(source, channels=channels)
        name, found = type(source).__name__, {naming.DEFAULT_SPLIT: lambda: given}

    told: set[Assumption] = set()

    @functools.cache
    def opened(split: str | None) -> Dataset:
        ds = found[pick_split(split or getattr(found, "default", None), list(found), name)]()
        if not isinstance(ds, Dataset):
            raise DataError(f"the format of {name} gave {type(ds).__name__}, not a Dataset")
        if not skip_bad and (bad := [it for it in ds.assumptions if it.arguments == BAD_ROWS]):
            raise DataError(f"{name}: {' '.join(map(str, bad))}")
        ds = _showing(ds, options.get("columns"))
        ds = ds if stream else decoding.decoded_once(configured(ds, pixels))
        if skip_bad:
            ds, problems = decoding.without_bad(ds)
            if problems:
                warn(f"skipped {len(problems)} unreadable images in {name}, first {problems[0]}")
        ds = ds if names is None else renumbered(ds, names, name)
        ds = ds if ds.info.name else ds.with_info(name=os.path.basename(name.rstrip("/")))
        return _reported(_with_channels(ds, channels, name), passed, name, told)

    if split is None or (isinstance(split, str) and split in found):  # it may hold "+" or "["
        return opened(split)
    return split_strings.select(split, found, opened)
