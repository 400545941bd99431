"""The exceptions and the warning that pixfeed raises."""

import contextlib
import importlib
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from types import ModuleType
from typing import Any

# Control characters, line separators, and the marks that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape control characters, so that a file name cannot send commands to a terminal."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Escape control characters as `printable` does, but keep line breaks."""
    return "\n".join(map(printable, text.split("\n")))


class PixfeedError(Exception):
    """The base class of every error that pixfeed raises."""

    def __str__(self) -> str:
        # Messages quote names from the data. Exception's own method is called because KeyError's
        # would put the message in quotes.
        return printable_lines(Exception.__str__(self))


class ConfigError(PixfeedError, ValueError):
    """An argument, or a combination of arguments, that cannot work."""


class DataError(PixfeedError):
    """A file or row that is missing, damaged or not what it claims to be."""


class NoRows(DataError):
    """Files that are valid but have no rows."""


class NoSpace(DataError):
    """A write that failed, or would fail, because the disk is full."""


class DownloadError(PixfeedError):
    """A file that could not be fetched."""


class AccessDenied(DownloadError):
    """A request that a server refused. Many servers also refuse requests for missing files."""


class Dropped(DownloadError):
    """A transfer that broke off, and that a retry may resume."""


class Mismatch(DownloadError):
    """A complete download whose size, checksum or version is not the expected one."""


class PixfeedWarning(UserWarning):
    """A warning about a cost in time, memory or disk space. The result is still correct."""


class RowIndexError(ConfigError, IndexError):
    """A row number outside the dataset."""


class UnknownKeyError(ConfigError, KeyError):
    """A name that a mapping does not hold."""


class UnknownColumnError(ConfigError, DataError):
    """A column that a file lacks, for which either the argument or the file may be to blame."""


class MissingPackageError(ConfigError, ImportError):
    """An optional dependency that is not installed."""


class SlotError(Exception):
    """A failure at one slot of a batch. The dataset turns it into a DataError with row and file."""

    def __init__(self, slot: int, reason: str) -> None:
        super().__init__(slot, reason)
        self.slot, self.reason = slot, reason


@contextlib.contextmanager
def at_slots(slots: Any) -> Iterator[None]:
    """Translate a SlotError raised for a subset of a batch to its slot in the whole batch."""
    try:
        yield
    except SlotError as error:
        raise SlotError(int(slots[error.slot]), error.reason) from error.__cause__


def warn(message: str) -> None:
    """Issue a PixfeedWarning, attributed to the first caller outside pixfeed."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_lines(message), PixfeedWarning, stacklevel=level)


def some_of(names: Sequence[str], most: int) -> str:
    """List at most `most` names, as in "a, b and 7 more"."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def suggest(name: Any, known: Any) -> str:
    """Return " Did you mean ...?" for the closest match in `known`, or "" if none is close."""
    spellings = {str(other).lower(): str(other) for other in known}
    close = get_close_matches(str(name).lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        raise MissingPackageError(
            f"{purpose} needs {module.partition('.')[0]}, which failed to import ({error}). "
            f"Install it with: pip install {package}"
        ) from error
