"""The `load` function, which opens a name, path, glob or URL as a dataset."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, overload

from pixfeed.base import checks, urls
from pixfeed.base.errors import ConfigError, some_of, suggest
from pixfeed.base.files import PathLike
from pixfeed.catalog import entry as catalog
from pixfeed.catalog import shapes
from pixfeed.catalog.locating import folder_for, locate
from pixfeed.data.pixel_options import Pixels
from pixfeed.dataset import split_strings
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.foreign import from_indexable
from pixfeed.formats import registry
from pixfeed.formats.assemble import Opened, Wanted, assemble
from pixfeed.formats.classes import class_list, renumbered
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.text_files import checked_encoding
from pixfeed.formats.layouts import naming
from pixfeed.formats.mask_roles import checked_palette
from pixfeed.formats.tables.structured import is_frame
from pixfeed.remote import hub
from pixfeed.remote.mirror import fetch_url

Options = dict[str, Any]


class _LoadArguments(NamedTuple):
    """The validated arguments of `load`. `options` holds the ones that may go to a reader."""

    format: str | None
    data_dir: PathLike | None
    encoding: str | None
    stream: bool
    wanted: Wanted
    options: Options


def _checked_arguments(format: str | None, options: Options) -> _LoadArguments:
    options = dict(options)
    data_dir = options.pop("data_dir", None)
    encoding = checked_encoding(options.pop("encoding", None))
    stream = checks.flag("stream", options.pop("stream", False))
    skip_bad = checks.flag("skip_bad", options.pop("skip_bad", False))
    if not stream and options.pop("cache_limit", None) is not None:
        raise ConfigError(
            "cache_limit is for stream=True; without that, the whole source is fetched"
        )
    if stream and (skip_bad or data_dir is not None):
        raise ConfigError("skip_bad and data_dir need all the files, and so not stream=True")
    channels = checks.choice("channels", options.pop("channels", None), (None, 1, 3, 4))
    exif, classes, columns = (options.pop(name, None) for name in ("exif", "classes", "columns"))
    wanted = Wanted(
        Pixels(
            channels,
            None if exif is None else checks.flag("exif", exif),
            options.get("dtype"),
            options.pop("background", None),
        ),
        None if classes is None else class_list(classes),
        [columns] if isinstance(columns, str) else list(columns or ()),
        skip_bad,
        checked_palette(options.pop("palette", None), encoding),
        keeps_unreadable=options.pop("_keeps_unreadable", False),
    )
    general = {"exif": exif, "classes": wanted.classes, "columns": wanted.columns or None}
    options |= {name: value for name, value in general.items() if value is not None}
    return _LoadArguments(format, data_dir, encoding, stream, wanted, options)


def pick_split(wanted: str | None, known: Sequence[str], name: str) -> str:
    """Return the split in `known` that `wanted` refers to. None selects the only split."""
    listed = some_of(known, 12)
    if wanted is None and len(known) != 1:
        raise ConfigError(f"{name} has several splits; choose one with split=: {listed}")
    found = known[0] if wanted is None else naming.find_split(wanted, known)
    if found is None and wanted and os.path.isdir(name):
        word = naming.split_in(wanted)[0]  # the folder "seg_train" is the split "train"
        if word in known and os.path.isdir(os.path.join(name, wanted)):
            found = word
    if found is None:
        raise ConfigError(f"{name} has no split {wanted!r}, only {listed}.{suggest(wanted, known)}")
    return found


def _entry_files(entry: catalog.Entry, split: str, request: _LoadArguments) -> tuple[Opened, str]:
    """Open a catalogue entry's files, downloading if needed, and find their name for `split`."""
    if entry.format == "federated":
        raise ConfigError(
            f"{entry.name} is a set of clients; use pf.federated.load({entry.name!r})"
        )
    options = dict(request.options)
    if entry.name == "shapes":
        if unknown := options.keys() - set(registry.GENERAL):
            raise ConfigError(f"shapes has no option {min(unknown)!r}")
        return Opened(entry.name, {split: shapes.dataset}), split
    storage = options.pop("storage_options", None)
    if request.data_dir is None and entry.format:  # a mistyped argument must not start a download
        registry.options_for(entry.format, entry.name, options)
    format, paths = locate(entry, split, request.data_dir, storage)
    source = Source.at(paths, request.encoding)
    if format == "tfrecord":
        naming.check_shards(source.files)
        source = dataclasses.replace(source, whole=True)  # the split's shards are all here
    if format == entry.format:
        options = dict(entry.options) | options
    found = registry.read(source, format, options)
    takes_only_split = len(found) == 1 and (format != "tfds" or split not in naming.SPLIT_NAMES)
    name = pick_split(None if takes_only_split else split, list(found), source.name)
    return Opened(entry.name, found), name


def _from_entry(entry: catalog.Entry, split: str, request: _LoadArguments) -> Dataset:
    wanted = request.wanted
    own = wanted if entry.classes is None else wanted._replace(classes=None)
    ds = assemble(*_entry_files(entry, split, request), own)
    if entry.classes is not None:
        classes = class_list(entry.classes)
        # Class folders are matched by name; other formats already number classes as the entry does.
        by_name = ds.classes is not None and set(ds.classes) <= set(classes)
        if entry.own_classes and by_name:
            ds = ds.with_info(category_ids=sorted(map(classes.index, ds.classes or ())))
        if ds.classes and not by_name:
            ds = ds.with_classes(None)
        ds = renumbered(ds, classes, entry.name)
        if wanted.classes is not None:
            ds = renumbered(ds, wanted.classes, entry.name)
    return ds.with_info(**entry.about)


class _Found(NamedTuple):
    """A source's name, and a function for each split that returns its dataset."""

    name: str
    splits: Mapping[str, Callable[[], Dataset]]
    default: str | None = None


def _in_catalog(name: str, request: _LoadArguments) -> _Found | None:
    entry, splits = catalog.find_splits(name)
    if entry is None:
        if request.format == "catalog":
            catalog.get(name)  # raises an error that suggests similar names
        return None
    is_local = request.format is None and request.data_dir is None and os.path.exists(name)
    if is_local:
        folder_for(entry, name, list(splits.values()))

    def opened(split: str) -> Dataset:
        folder = folder_for(entry, name, [split]) if is_local else request.data_dir
        return _from_entry(entry, split, request._replace(data_dir=folder))

    shown = entry.name if catalog.find(name) else name
    return _Found(shown, {key: functools.partial(opened, split) for key, split in splits.items()})


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _from_files(source: Any, split_names: list[str] | None, request: _LoadArguments) -> Opened:
    format, options = request.format, dict(request.options)
    if request.data_dir is not None:
        hint = catalog.suggest_name(source) if isinstance(source, str) else ""
        raise ConfigError(
            f"data_dir is for catalogue names, and {urls.redact(source)} is not one.{hint}"
        )
    if hub.is_repository(source):
        return Opened(source, hub.read(source, format, options, request.encoding))
    if urls.is_url(source):
        paths = fetch_url(source, split_names, options.pop("storage_options", None))
        found = Source.at(paths, request.encoding)
        if "*" in source:
            naming.check_shards(found.files)
        name = urls.redact(source)
    elif (
        isinstance(source, str)
        and source.replace("-", "_").isidentifier()
        and not os.path.exists(source)
    ):
        raise ConfigError(
            f"{source!r} is neither a file nor in the catalogue.{catalog.suggest_name(source)} "
            "`pixfeed list` shows the catalogue."
        )
    elif source == "" or (isinstance(source, list | tuple) and not source):
        raise ConfigError("source is empty; give a name, a path or a URL")
    else:
        found = Source.at(source, request.encoding)
        found = dataclasses.replace(found, keeps_order=not _is_path(source))
        name = found.name
    beside = functools.cache(functools.partial(registry.classes_beside, found, format, options))
    return Opened(name, registry.read(found, format, options), beside)


def _from_frame(frame: Any, options: Options) -> Opened:
    from pixfeed.formats.readers import csv

    name = "the DataFrame"
    return Opened(name, csv.read_frame(frame, **registry.options_for("csv", name, options)))


def _open_stream(source: Any, request: _LoadArguments) -> Opened:
    from pixfeed.streaming import opening  # imported late, since it imports requests

    if not _is_path(source) or (catalog.find(str(source)) and not os.path.exists(source)):
        raise ConfigError(f"stream=True needs one URL or path of shards, not {source!r:.80}")
    return opening.read(os.fspath(source), request.format, request.options, request.wanted)


def _find(source: Any, split_names: list[str] | None, request: _LoadArguments) -> _Found:
    format, wanted = request.format, request.wanted
    may_be_name = format == "catalog" or (format is None and isinstance(source, str))
    if request.stream:
        opened = _open_stream(source, request)
    elif may_be_name and (in_catalog := _in_catalog(str(source), request)):
        return in_catalog
    elif _is_path(source) or (isinstance(source, list | tuple) and all(map(_is_path, source))):
        opened = _from_files(source, split_names, request)
    elif is_frame(source):
        opened = _from_frame(source, request.options)
    else:
        is_dataset = isinstance(source, Dataset)
        ds = source if is_dataset else from_indexable(source, channels=wanted.pixels.channels)
        opened = Opened(type(source).__name__, {naming.DEFAULT_SPLIT: lambda: ds})
    splits = {name: functools.partial(assemble, opened, name, wanted) for name in opened.splits}
    return _Found(opened.name, splits, getattr(opened.splits, "default", None))


def splits(source: Any, *, format: str | None = None, **options: Any) -> list[str]:
    """Return the split names of a source, given the same source and options as `load`.

    >>> pf.splits("photos")
    ['train', 'val']
    """
    return list(_find(source, None, _checked_arguments(format, options)).splits)


def _split_of(source: Any, split: str | None, request: _LoadArguments) -> Dataset:
    found = _find(source, split_strings.names_in(split), request)

    @functools.cache
    def opened(name: str | None) -> Dataset:
        ds = found.splits[pick_split(name or found.default, list(found.splits), found.name)]()
        return ds if ds.info.name else ds.with_info(name=os.path.basename(found.name.rstrip("/")))

    # An exact name is not parsed, since it may contain "+" or "[".
    if split is None or (isinstance(split, str) and split in found.splits):
        return opened(split)
    return split_strings.select(split, found.splits, opened)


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

    Anything that was inferred from the files is listed in the dataset's `assumptions`.

    Args:
        split: A split's name, or a TFDS expression such as "train[:80%]" or "train[:800]+test".
            A list of splits returns a list of datasets.
        format: A format's name, which skips detection, or "catalog" if `source` is never a path.
        data_dir: The folder that already holds a catalogue dataset's files. Nothing is downloaded.
        classes: Class names in label order, or "imagenet".
        channels: Convert images to 1 (grey), 3 (RGB) or 4 (RGBA) channels.
        options: `layout` maps files to columns. `columns` adds spare columns to the batches.
            `palette` gives the colours of masks. `encoding` is for text files that are not UTF-8.
            `dtype` sets the pixel type, and `background` the colour under transparency.
            `exif=False` ignores EXIF rotation. `skip_bad=True` leaves out unreadable images.
            `storage_options` go to fsspec. `stream=True` fetches shards only as they are read,
            into a cache of `cache_limit` bytes, and takes row counts from the file `index` if one
            is named. Any other option goes to the format's reader.

    >>> pf.load("photos", "val")
    Dataset('photos', 4 rows, image: uint8[?, ?, 3], label: int64, 2 classes)
    """
    options |= {"data_dir": data_dir, "classes": classes, "channels": channels}
    request = _checked_arguments(format, options)
    if isinstance(split, list | tuple):
        return [_split_of(source, str(one), request) for one in split]
    return _split_of(source, split, request)  # type: ignore[arg-type]
