"""The cache directory, which holds downloads, indexes and kernels. Several users may share it."""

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
    """Return the cache directory, $PIXFEED_HOME if set. It may not exist or be writable."""
    if chosen := os.environ.get("PIXFEED_HOME"):
        return Path(chosen).expanduser().absolute()
    return user_cache() / "pixfeed"


def can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _belongs_to_another_user(section: Path) -> bool:
    try:
        return section.stat().st_uid != user_id() or not os.access(section, os.W_OK)
    except OSError:
        return False


def _make_private(folder: Path) -> bool:
    """Create a folder for this user alone. Returns False if another user controls it."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    return status.st_uid == user_id() and is_trusted(status)


def writable_home() -> Path:
    """Return the directory in which this user writes cache entries.

    That is normally the cache directory. If another user has filled that, it is a private folder
    inside it, and if that is read-only, a temporary folder. Readers try the cache directory first.
    """
    shared = home()
    if can_write(shared):
        if not any(_belongs_to_another_user(shared / name) for name in _SECTIONS):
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
    """Return a path in the cache directory if it exists, or else the path to create it at."""
    path = home() / relative
    return path if path.exists() else writable_home() / relative


def _folder_of(path: PathLike, section: str, depth: int) -> Path | None:
    """Return the folder, `depth` levels into a section of the cache, that contains `path`."""
    if section not in Path(path).parts:
        return None
    for root in (home(), writable_home()):
        if Path(path).is_relative_to(root / section):
            return root.joinpath(*Path(path).relative_to(root).parts[: depth + 1])
    return None


def mirror_of(path: PathLike) -> Path | None:
    """Return the folder of the download or streamed shard that contains `path`, or None."""
    return _folder_of(path, "remote", 1) or shard_folder_of(path)


def shard_folder_of(path: PathLike) -> Path | None:
    """Return the folder of the streamed shard that contains `path`, or None."""
    return _folder_of(path, "stream", 2)


def write_code(relative: str, data: bytes) -> None:
    """Write machine code with permissions that `read_code` trusts, whatever the umask is."""
    path = writable_home() / relative
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(exist_ok=True)
        if (mode := folder.stat().st_mode) & OTHERS_WRITE:
            folder.chmod(mode & ~OTHERS_WRITE)
    with atomic_write(path, mode=0o644) as file:
        file.write(data)


def read_code(path: Path) -> bytes | None:
    """Read a file of machine code. Returns None if it is missing or others can write to it."""
    with contextlib.suppress(OSError):
        return read_trusted(path)
    return None
