"""The folder that holds downloads, indexes and compiled kernels. Several users may share it."""

import contextlib
import functools
import os
import stat
import tempfile
from pathlib import Path

from pixfeed.base.errors import warn
from pixfeed.base.files import PathLike, atomic_write

_SECTIONS = ("cache", "datasets", "kernels", "remote")
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def home() -> Path:
    """The folder that the user chose, or the default. It may not exist or be writable."""
    if chosen := os.environ.get("PIXFEED_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("pixfeed")


def can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def is_trusted(status: os.stat_result) -> bool:
    """Whether only this user or root can have written a file or folder."""
    return status.st_uid in (0, os.getuid()) and not status.st_mode & _OTHERS_WRITE


def _is_anothers(section: Path) -> bool:
    try:
        return section.stat().st_uid != os.getuid() or not os.access(section, os.W_OK)
    except OSError:
        return False


def _make_private(folder: Path) -> bool:
    """Make a folder for this user alone. False if someone else got there first."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    return status.st_uid == os.getuid() and is_trusted(status)


def writable_home() -> Path:
    """Where this user writes.

    That is the home; or a private folder in it, if another user has filled it; or a temporary
    folder, if it is read-only. Readers look in the home itself first.
    """
    shared = home()
    if can_write(shared):
        if not any(_is_anothers(shared / name) for name in _SECTIONS):
            return shared
        if _make_private(own := shared / f"user-{os.getuid()}"):
            return own
    return _temporary_home(shared)


@functools.cache
def _temporary_home(wanted: Path) -> Path:
    folder = Path(tempfile.gettempdir()) / f"pixfeed-{os.getuid()}"
    if not _make_private(folder):
        folder = Path(tempfile.mkdtemp(prefix="pixfeed-"))
    warn(f"{wanted} is not writable, so the cache goes to {folder}. Set PIXFEED_HOME to choose.")
    return folder


def in_home(relative: PathLike) -> Path:
    """A path in the home if it is already there, else the path at which it can be made."""
    path = home() / relative
    return path if path.exists() else writable_home() / relative


def mirror_of(path: PathLike) -> Path | None:
    """The folder of the download that a file is part of, if it is part of one."""
    if not Path(path).is_relative_to(home()):
        return None
    parts = Path(path).relative_to(home()).parts
    return home().joinpath(*parts[: parts.index("remote") + 2]) if "remote" in parts[:2] else None


def write_code(relative: str, data: bytes) -> None:
    """Keep machine code where `read_code` will trust it, whatever the umask is."""
    path = writable_home() / relative
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(exist_ok=True)
        if (mode := folder.stat().st_mode) & _OTHERS_WRITE:
            folder.chmod(mode & ~_OTHERS_WRITE)
    with atomic_write(path, mode=0o644) as file:
        file.write(data)


def read_code(path: Path) -> bytes | None:
    """A file that will be run, unless another user could have put it or its two folders there."""
    with contextlib.ExitStack() as opened, contextlib.suppress(OSError):
        # Each step opens below the last, so nothing can be swapped once it has been checked.
        descriptor = None
        for name in (path.parent.parent, path.parent.name, path.name):
            descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=descriptor)
            opened.callback(os.close, descriptor)
            if not is_trusted(os.fstat(descriptor)):
                return None
        assert descriptor is not None
        with open(descriptor, "rb", closefd=False) as file:
            return file.read()
    return None
