"""The registry of formats, and format detection."""

import contextlib
import functools
import importlib
import inspect
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, NoRows, PixfeedError, suggest
from pixfeed.formats import readers
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import ClassNames, Contents, Split, Splits, class_names_of

Options = Mapping[str, Any]

_MOST_SUBFOLDERS = 8
_DEEPEST = 3
# The arguments that `load` applies to any dataset. A reader that names one is given it too.
GENERAL = ("dtype", "columns", "exif", "classes")


class Format(NamedTuple):
    detect: Callable[..., bool]
    read: Callable[..., Splits]
    # Returns the class names of a one-split source cheaply, or None if it cannot.
    class_names: Callable[[Source], Mapping[str, ClassNames] | None] | None = None


_registered: dict[str, Format] = {}


def register(
    name: str, read: Callable[..., Splits], detect: Callable[[Source], bool] | None = None
) -> None:
    """Register a custom format for `load`.

    Custom formats are tried first, and replace a built-in format of the same name.

    Args:
        read: Called as `read(source, **options)`. Returns a dict from each split's name to a
            function that returns its dataset.
        detect: Called as `detect(source)`. Returns whether the source is in this format. Without
            it, pass `format=name` to `load`.
    """
    if not isinstance(name, str) or name == "catalog":
        raise ConfigError(f"name must be text other than 'catalog', not {name!r}")
    if not callable(read) or not (detect is None or callable(detect)):
        raise ConfigError("read and detect must be functions")
    _registered[name] = Format(detect or (lambda source: False), read)


def names() -> list[str]:
    """Return the format names that `load` accepts as `format`."""
    return list(dict.fromkeys([*_registered, *readers.MODULES]))


def _format(name: str) -> Format:
    if checks.choice("format", name, names()) in _registered:
        return _registered[name]
    module = importlib.import_module(f"{readers.__name__}.{readers.MODULES[name]}")
    return Format(module.detect, module.read, getattr(module, "class_names", None))


def _parameters(function: Callable[..., Any]) -> list[str] | None:
    """Return the parameter names after the source, or None if the function takes `**kwargs`."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
    return None if takes_any else [parameter.name for parameter in parameters]


def _unknown_options(name: str, options: Options) -> list[str]:
    known = _parameters(_format(name).read)
    return [] if known is None else [k for k in options if k not in (*known, *GENERAL)]


def options_for(name: str, where: str, options: Options) -> dict[str, Any]:
    """Return the options that a format's reader takes. Raises ConfigError for an unknown one."""
    known = _parameters(_format(name).read)
    if unknown := _unknown_options(name, options):
        option = unknown[0]
        raise ConfigError(
            f"{where} is in the format {name!r}, which has no option {option!r}; "
            f"it takes {known or 'none'}.{suggest(option, known or ())}"
        )
    return {k: value for k, value in options.items() if known is None or k in known}


def _detects(name: str, source: Source, options: Options) -> bool:
    """Call a format's `detect` with the options that it names, since they may decide the format."""
    detect = _format(name).detect
    named = _parameters(detect) or ()
    return detect(source, **{k: value for k, value in options.items() if k in named})


def _unwrapped(source: Source) -> Iterator[Source]:
    """Yield the source, then each lone folder nested in it, as an unpacked archive has."""
    for _ in range(_DEEPEST):
        yield source
        has_more = source.has_images or not all(naming.is_note(file.name) for file in source.files)
        if has_more or len(source.subfolders) != 1 or naming.is_split(source.subfolders[0].name):
            return
        source = Source.at(source.subfolders[0], source.encoding)


def _find_in_subfolders(
    source: Source, among: list[str], options: Options, depth: int = 1
) -> list[tuple[str, Source]]:
    """Find the shallowest subfolders in which one of these formats is detected."""
    has_splits = {"train", "test"} <= {folder.name for folder in source.subfolders}
    if depth > _DEEPEST or len(source.subfolders) > (4 if has_splits else 1) * _MOST_SUBFOLDERS:
        return []
    found = []
    for inner in source.inside():
        name = next((name for name in among if _detects(name, inner, options)), None)
        found += [(name, inner)] if name else _find_in_subfolders(inner, among, options, depth + 1)
    return found


def _find(source: Source, among: list[str], options: Options) -> list[tuple[str, Source]]:
    """Return a (format, source) pair for the source, or one for each dataset in its subfolders."""
    built_in = [name for name in among if name not in _registered]
    last = [name for name in built_in if readers.MODULES.get(name) == readers.LAST_RESORT]
    first = [name for name in among if name not in last]
    # The order of formats comes before depth, so that a wrapping folder never changes the format.
    candidates = list(_unwrapped(source))
    for name, candidate in itertools.product(first, candidates):
        if _detects(name, candidate, options):
            return [(name, candidate)]
    if last and _detects(last[0], source, options):
        return [(last[0], source)]
    nested = [name for name in first if name not in readers.ONLY_AT_THE_TOP]
    return _find_in_subfolders(source, nested, options)


def _located(source: Source, format: str | None, options: Options) -> list[tuple[str, Source]]:
    if format:
        return _find(source, [format], options) or [(format, source)]
    # Prefer formats that accept the options. Failing that, the detected format reports the bad one.
    fitting = [name for name in names() if not _unknown_options(name, options)]
    found = _find(source, fitting, options)
    if not found and len(fitting) < len(names()):
        found = _find(source, names(), options)
    return found or [(fitting[0] if len(fitting) == 1 else readers.LAST_RESORT, source)]


def _read(name: str, source: Source, options: Options) -> Splits:
    return _format(name).read(source, **options_for(name, source.name, options))


def _as_split(name: str, source: Source, options: Options) -> Split:
    @functools.cache
    def only() -> Callable[[], Contents]:
        splits = _read(name, source, options)
        if len(splits) > 1:
            raise ConfigError(
                f"{source.name} has splits of its own, {list(splits)}; load that folder"
            )
        return next(iter(splits.values()))

    return Split(lambda: only()(), lambda: class_names_of(only()))


def read(source: Source, format: str | None, options: Options) -> Splits:
    """Read the splits of a source, or of the one dataset in its subfolders."""
    if source.folder is None and source.files and not any(file.size for file in source.files):
        raise NoRows(f"{source.files[0].path} is empty")
    found = _located(source, format, options)
    if len(found) == 1:
        return _read(*found[0], options)
    folders = [os.path.basename(inner.name.rstrip("/")) for _, inner in found]
    are_splits = any(naming.split_in(folder)[0] for folder in folders)
    if not are_splits or len(set(folders)) < len(found):
        listed = ", ".join(inner.name for _, inner in found)
        raise ConfigError(f"{source.name} holds several datasets; choose one of {listed}")
    splits = naming.split_names(folders)
    return {splits[k]: _as_split(*f, options) for k, f in zip(folders, found, strict=True)}


def classes_beside(
    source: Source, format: str | None, options: Options
) -> dict[str, Mapping[str, ClassNames]]:
    """Return the class names of each sibling split, for a source that is a single split.

    This lets photos/val or test.csv number its classes as photos/train or train.csv does. An
    unreadable sibling is skipped, and is reported when it is loaded itself.
    """
    found: dict[str, Mapping[str, ClassNames]] = {}
    for split, (path, is_alike) in naming.splits_beside(Path(source.name)).items():
        with contextlib.suppress(PixfeedError):
            other = Source.at(path, source.encoding)
            own_format, own = (format, options) if is_alike else (None, {})
            name, candidate = _located(other, own_format, own)[0]
            quick = _format(name).class_names if own.keys() <= set(GENERAL) else None
            if quick is not None and (names_there := quick(candidate)):
                found[split] = names_there
                continue
            for inner, opener in _read(name, candidate, own).items():
                found[f"{split}/{inner}" if split in found else split] = class_names_of(opener)
    return found
