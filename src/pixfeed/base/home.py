"""The folder that holds downloads, indexes and compiled kernels. Several users may share it."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path

from pixfeed.base.errors import warn
from pixfeed.base.files import PathLike, atomic_write
from pixfeed.base.system import OTHERS_WRITE, is_trusted, read_trusted, user_cache, user_id

_SECTIONS = ("cache", "datasets", "kernels", "remote", "running", "stream")


def home() -> Path:
    """The folder that the user chose, or the default. It may not exist or be writable."""
    if chosen := os.environ.get("PIXFEED_HOME"):
        return Path(chosen).expanduser().absolute()
    return user_cache() / "pixfeed"


def can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _is_anothers(section: Path) -> bool:
    try:
        return section.stat().st_uid != user_id() or not os.access(section, os.W_OK)
    except OSError:
        return False


def _make_private(folder: Path) -> bool:
    """Make a folder for this user alone. False if someone else got there first."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    return status.st_uid == user_id() and is_trusted(status)


def writable_home() -> Path:
    """Where this user writes.

    That is the home; or a private folder in it, if another user has filled it; or a temporary
    folder, if it is read-only. Readers look in the home itself first.
    """
    shared = home()
    if can_write(shared):
        if not any(_is_anothers(shared / name) for name in _SECTIONS):
            return shared
        if _make_private(own := shared / f"user-{user_id()}"):
            return own
    return _temporary_home(shared)


@functools.cache
def _temporary_home(wanted: Path) -> Path:
    folder = Path(tempfile.gettempdir()) / f"pixfeed-{user_id()}"
    if not _make_private(folder):
        folder = Path(tempfile.mkdtemp(prefix="pixfeed-"))
    warn(f"{wanted} is not writable, so the cache goes to {folder}. Set PIXFEED_HOME to choose.")
    return folder


def in_home(relative: PathLike) -> Path:
    """A path in the home if it is already there, else the path at which it can be made."""
    path = home() / relative
    return path if path.exists() else writable_home() / relative


def _folder_of(path: PathLike, section: str, depth: int) -> Path | None:
    """The folder, so many levels into a section of the home, that a file lies below."""
    for root in (home(), writable_home()) if section in Path(path).parts else ():
        if Path(path).is_relative_to(root / section):
            return root.joinpath(*Path(path).relative_to(root).parts[: depth + 1])
    return None


def mirror_of(path: PathLike) -> Path | None:
    """The folder of the download that a file is part of, if it is part of one."""
    return _folder_of(path, "remote", 1) or shard_folder_of(path)


def shard_folder_of(path: PathLike) -> Path | None:
    """The folder of the streamed shard that a file is part of, if it is part of one."""
    return _folder_of(path, "stream", 2)


def write_code(relative: str, data: bytes) -> None:
    """Keep machine code where `read_code` will trust it, whatever the umask is."""
    path = writable_home() / relative
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(exist_ok=True)
        if (mode := folder.stat().st_mode) & OTHERS_WRITE:
            folder.chmod(mode & ~OTHERS_WRITE)
    with atomic_write(path, mode=0o644) as file:
        file.write(data)


def read_code(path: Path) -> bytes | None:
    """A file that will be run, if it is there and no other user can have written it."""
    with contextlib.suppress(OSError):
        return read_trusted(path)
    return None
