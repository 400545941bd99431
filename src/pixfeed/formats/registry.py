"""The known formats, and finding the one that a source is in."""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, suggest
from pixfeed.codecs import other_kinds
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming

# Each split's name, and a function that opens it. Only the splits asked for are opened.
Splits = Mapping[str, Callable[[], Dataset]]

# In the order in which they are tried: each module has `detect(source)` and `read(source, ...)`.
_BUILT_IN = (
    "store", "tfds", "celeba", "cub", "imagenet", "stl10", "cifar", "cifar_c", "idx", "svhn",
    "parquet", "tfrecord", "webdataset", "hdf5", "raw", "array_files", "numpy", "pixel_tables",
    "boxes", "coco", "voc", "yolo", "csv", "masks", "folders", "dsprites", "published",
)  # fmt: skip
# These look inside folders themselves.
_ANNOTATED = ("boxes", "coco", "voc", "yolo", "masks")
_MOST_SUBFOLDERS, _DEEPEST = 8, 3
# The arguments that `load` applies to any dataset. A reader that names one is given it too.
_GENERAL = ("dtype", "columns")
_TABLES = ("csv", "pixel_tables")


class NamedSplits(dict[str, Callable[[], Dataset]]):
    """Splits, of which one may be what `load` gives when it is asked for none."""

    default: str | None = None


class Format(NamedTuple):
    detect: Callable[[Source], bool]
    read: Callable[..., Splits]


_registered: dict[str, Format] = {}


def register(
    name: str, read: Callable[..., Splits], detect: Callable[[Source], bool] | None = None
) -> None:
    """Teach `load` a format. Yours are tried first, and replace a built-in one of that name.

    `read(source, **options)` gives a dict from split name to a function that returns the dataset.
    `detect(source)` says whether a source is in this format; without it, pass `format=name`.

    Args:
        name: Its name.
        read: Gives the splits.
        detect: Says whether a source is in this format.
    """
    if not isinstance(name, str) or name == "catalog":
        raise ConfigError(f"name must be text other than 'catalog', not {name!r}")
    if not callable(read) or not (detect is None or callable(detect)):
        raise ConfigError("read and detect must be functions")
    _registered[name] = Format(detect or (lambda source: False), read)


def names() -> list[str]:
    """What `load` takes as `format`."""
    return list(dict.fromkeys([*_registered, *_BUILT_IN]))


def _format(name: str) -> Format:
    if checks.choice("format", name, names()) in _registered:
        return _registered[name]
    module = importlib.import_module(f"pixfeed.formats.readers.{name}")
    return Format(module.detect, module.read)


def _search(source: Source, among: list[str], depth: int = 0) -> list[tuple[str, Source]]:
    """The shallowest places at which one of these formats is detected."""
    for name in among:
        if _format(name).detect(source):
            return [(name, source)]
    has_splits = {"train", "test"} <= {folder.name for folder in source.subfolders}
    if depth == _DEEPEST or len(source.subfolders) > (4 if has_splits else 1) * _MOST_SUBFOLDERS:
        return []
    # Deeper down, tables and archives are more likely to be strays among class folders.
    among = [name for name in among if name not in (*_TABLES, *_ANNOTATED)]
    return [found for inner in source.inside() for found in _search(inner, among, depth + 1)]


def options_for(name: str, where: str, options: dict[str, Any]) -> dict[str, Any]:
    """Those that go to a format's reader. Any that it does not know is refused."""
    parameters = list(inspect.signature(_format(name).read).parameters.values())[1:]
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        known = [parameter.name for parameter in parameters]
        options = {k: v for k, v in options.items() if k in known or k not in _GENERAL}
        for option in options.keys() - known:
            raise ConfigError(
                f"{where} is in the format {name!r}, which has no option {option!r}; "
                f"it takes {known or 'none'}.{suggest(option, known)}"
            )
    return options


def _read(name: str, source: Source, options: dict[str, Any]) -> Splits:
    return _format(name).read(source, **options_for(name, source.name, options))


def _only(name: str, source: Source, options: dict[str, Any]) -> Dataset:
    splits = _read(name, source, options)
    if len(splits) > 1:
        raise ConfigError(f"{source.name} has splits of its own, {list(splits)}; load that folder")
    return next(iter(splits.values()))()


def _may_be(name: str, options: dict[str, Any]) -> bool:
    """A format whose files another also reads is tried only if it takes all the options."""
    if name not in ("cub", "stl10", "array_files", "pixel_tables", "published", *_ANNOTATED):
        return name != "folders"  # which is the last resort
    return options.keys() <= {*inspect.signature(_format(name).read).parameters, *_GENERAL}


def _unwrapped(source: Source) -> Source | None:
    """The one folder inside, as an archive unpacks, if there is nothing beside it."""
    has_more = source.has_images or not all(naming.is_note(file.name) for file in source.files)
    if (
        has_more
        or len(source.subfolders) != 1
        or source.subfolders[0].name.lower() in naming.SPLIT_NAMES
    ):
        return None
    return Source.at(source.subfolders[0])


def read(source: Source, format: str | None, options: dict[str, Any]) -> Splits:
    """The splits of a source, or of the one dataset in its subfolders."""
    if format is None and options.keys() & {"box_columns", "box_format", "normalized"}:
        format = None if _search(source, list(_registered)) else "boxes"
    among = [format] if format else [name for name in names() if _may_be(name, options)]
    if (
        format is None
        and (inner := _unwrapped(source))
        and _search(inner, ["cub", "boxes", *_TABLES], _DEEPEST)
    ):
        source = inner
    found = _search(source, among)
    here = bool(found) and found[0][1] is source
    names_a_table = options.keys() & {"root", "file_column", "label_column", "label_separator"}
    if (
        not found
        and not format
        and names_a_table
        and any(naming.is_table(f.name) for f in source.files)
    ):
        return _read("csv", source, options)
    if "class_depth" in options and not format and here and found[0][0] == "csv":
        here = False
    if not here and not format and _format("folders").detect(source):
        return _read("folders", source, options)
    folders = [os.path.basename(inner.name.rstrip("/")) for _, inner in found]
    is_saved_dict = source.folder is not None and source.named("dataset_dict.json") is not None
    if len(found) == 1 and not is_saved_dict:
        return _read(*found[0], options)
    are_splits = is_saved_dict or any(naming.split_in(folder)[0] for folder in folders)
    if found and are_splits and len(set(folders)) == len(found):
        splits = {k: k for k in folders} if is_saved_dict else naming.split_names(folders)
        return {
            splits[k]: functools.partial(_only, *f, options)
            for k, f in zip(folders, found, strict=True)
        }
    if found:
        listed = ", ".join(inner.name for _, inner in found)
        raise ConfigError(f"{source.name} holds several datasets; choose one of {listed}")
    if format or "shape" in options:
        return _read(format or "raw", source, options)
    raise DataError(_why_nothing(source))


def _why_nothing(source: Source) -> str:
    inner = [Source.at(folder) for folder in source.subfolders[:_MOST_SUBFOLDERS]]
    for archive in (archive for folder in inner for archive in folder.archives):
        return f"{source.name} holds no images itself; if they are in {archive.path}, load that"
    for file in (*source.files, *(file for folder in inner for file in folder.files[:1])):
        kind = None if naming.is_note(file.name) else other_kinds.kind_of(file.head)
        if file.name.endswith((".xlsx", ".ods")):
            kind = "a spreadsheet; save it as CSV"
        if kind is not None:
            return f"{source.name} holds no images that pixfeed reads: {file.name} is {kind}"
    return (
        f"{source.name} holds no images in a format that pixfeed knows. If it should, pass "
        f"format= (one of {', '.join(names())}) to see what is wrong; raw records also need shape=."
    )
