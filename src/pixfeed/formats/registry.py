"""The known formats, and finding the one that a source is in."""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, suggest
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming

# Each split's name, and a function that opens it. Only the splits asked for are opened.
Splits = Mapping[str, Callable[[], Dataset]]

# In the order in which they are tried: each module has `detect(source)` and `read(source, ...)`.
_BUILT_IN = (
    "store", "tfds", "celeba", "imagenet", "cifar", "cifar_c", "idx", "svhn", "parquet",
    "tfrecord", "webdataset", "hdf5", "numpy", "csv", "folders", "dsprites", "raw",
)  # fmt: skip
_MOST_SUBFOLDERS, _DEEPEST = 8, 3


class Format(NamedTuple):
    detect: Callable[[Source], bool]
    read: Callable[..., Splits]


_registered: dict[str, Format] = {}


def register(
    name: str, read: Callable[..., Splits], detect: Callable[[Source], bool] | None = None
) -> None:
    """Teach `load` a format. Yours are tried before the built-in ones.

    `read(source, **options)` gives a dict from split name to a function that returns the dataset.
    `detect(source)` says whether a source is in this format; without it, pass `format=name`.

    Args:
        name: Its name.
        read: Gives the splits.
        detect: Says whether a source is in this format.
    """
    if not isinstance(name, str) or name in _BUILT_IN:
        raise ConfigError(f"name must be text other than a built-in format's, not {name!r}")
    if not callable(read) or not (detect is None or callable(detect)):
        raise ConfigError("read and detect must be functions")
    _registered[name] = Format(detect or (lambda source: False), read)


def names() -> list[str]:
    """What `load` takes as `format`."""
    return [*_registered, *_BUILT_IN]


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
    if depth == _DEEPEST or len(source.subfolders) > _MOST_SUBFOLDERS:
        return []
    # Deeper down, tables and archives are more likely to be strays among class folders.
    among = [name for name in among if name != "csv"]
    return [found for inner in source.inside() for found in _search(inner, among, depth + 1)]


def _read(name: str, source: Source, options: dict[str, Any]) -> Splits:
    read = _format(name).read
    parameters = list(inspect.signature(read).parameters.values())[1:]
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        known = [parameter.name for parameter in parameters]
        for option in options.keys() - known:
            raise ConfigError(
                f"{source.name} is in the format {name!r}, which has no option {option!r}; "
                f"it takes {known or 'none'}.{suggest(option, known)}"
            )
    return read(source, **options)


def _only(name: str, source: Source, options: dict[str, Any]) -> Dataset:
    return next(iter(_read(name, source, options).values()))()


def read(source: Source, format: str | None, options: dict[str, Any]) -> Splits:
    """The splits of a source, or of the one dataset in its subfolders."""
    among = [format] if format else [name for name in names() if name != "folders"]
    found = _search(source, among)
    here = bool(found) and found[0][1] is source
    if not here and not format and _format("folders").detect(source):
        return _read("folders", source, options)
    if len(found) == 1:
        return _read(*found[0], options)
    folders = [os.path.basename(inner.name.rstrip("/")) for _, inner in found]
    if found and len(set(folders) & set(naming.SPLIT_NAMES)) == len(found):
        return {
            k: functools.partial(_only, *f, options) for k, f in zip(folders, found, strict=True)
        }
    if found:
        listed = ", ".join(inner.name for _, inner in found)
        raise ConfigError(f"{source.name} holds several datasets; choose one of {listed}")
    if format or "shape" in options:
        return _read(format or "raw", source, options)
    raise DataError(
        f"{source.name} holds no images in a format that pixfeed knows. If it should, pass "
        f"format= (one of {', '.join(names())}) to see what is wrong; raw records also need shape=."
    )
