"""Stamps, which tell whether a file is still the one that was opened."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.base.system import absolute

MISSING = (-1, -1, -1, -1)


def _status(path: PathLike) -> tuple[int, int, int, int]:
    found = os.stat(path)
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino % 2**63


class Stamp(NamedTuple):
    """A file's state when it was opened. The cache is reused only for equal stamps."""

    path: str
    size: int
    modified: int
    changed: int = 0  # the system's own time of the last change, which no copying tool can set
    inode: int = 0  # 0 if it is not known

    @classmethod
    def of(cls, path: PathLike) -> "Stamp":
        try:
            return cls(absolute(path), *_status(path))
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the inode, since another host may have its own copy at this path."""
        return Stamp, (self.path, self.size, self.modified)

    def check(self) -> None:
        """Raise DataError if the file was written to, replaced, or reached by a link that moved."""
        try:
            size, modified, changed, inode = _status(self.path)
        except OSError as error:
            raise DataError(f"cannot read {self.path}: {error.strerror}") from error
        # Neither a new owner nor a network mount that renumbers its inodes is a change.
        replaced = self.inode not in (0, inode) and (
            changed != self.changed or absolute(os.path.realpath(self.path)) != self.path
        )
        if replaced or size != self.size or modified != self.modified:
            how = f" (from {self.size} to {size} bytes)" if size != self.size else ""
            raise DataError(f"{self.path} has changed since it was opened{how}; load it again")


def state_of(path: str) -> tuple[int, ...]:
    """Return a file's size, mtime, ctime and inode, or MISSING if it cannot be reached."""
    try:
        return _status(path)
    except OSError:
        return MISSING


def states_of(paths: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(state_of, paths), np.dtype((np.int64, 4))).reshape(-1, 4)


def check_states(paths: Sequence[str], states: np.ndarray) -> None:
    """Raise DataError for the first file that has changed since `states_of` was called."""
    for row in np.flatnonzero((states_of(paths) != states).any(axis=1)).tolist():
        Stamp(paths[row], *states[row].tolist()).check()
