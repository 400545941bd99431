"""The cache folder, atomic writes, locks, and stamps that tell when a file has changed."""

import contextlib
import errno
import functools
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pixfeed.base.errors import DataError, warn

PathLike = str | os.PathLike[str]


def home() -> Path:
    """Where downloads, indexes and compiled kernels are kept. It may not exist or be writable."""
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


def writable_home() -> Path:
    """The home, or a private temporary folder in its place where that is read-only."""
    return home() if can_write(home()) else _spare_home(home())


@functools.cache
def _spare_home(wanted: Path) -> Path:
    spare = Path(tempfile.gettempdir()) / f"pixfeed-{os.getuid()}"
    with contextlib.suppress(FileExistsError):
        spare.mkdir(mode=0o700)
    found = spare.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o022:  # machine code is loaded from here
        spare = Path(tempfile.mkdtemp(prefix="pixfeed-"))
    warn(f"{wanted} is not writable, so the cache goes to {spare}. Set PIXFEED_HOME to choose.")
    return spare


def in_home(relative: PathLike) -> Path:
    """A path in the home if it is already there, else the path at which it can be made."""
    path = home() / relative
    return path if path.exists() else writable_home() / relative


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn a full or read-only disk into an error that says so."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not full and error.errno not in (errno.EROFS, errno.EACCES):
            raise
        remedy = "Free some space and run again" if full else "Choose a writable place"
        raise DataError(f"cannot write {path}: {error.strerror}. {remedy}.") from error


def require_space(folder: Path, needed: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise DataError(
            f"{purpose} needs {needed / 1e6:,.0f} MB of disk space in {folder}, which has "
            f"{free / 1e6:,.0f} MB free. Free some, or set PIXFEED_HOME to a larger disk."
        )


def _create(file: Path, purpose: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    except (FileNotFoundError, FileExistsError, NotADirectoryError) as error:
        reason = f"{file.parent} is not a folder that takes files"
        raise DataError(f"cannot write {purpose}: {reason}") from error


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, or not at all."""
    path = Path(path)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with writing(path):
            _create(temporary, path)
            with open(temporary, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_json(path: PathLike, value: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=1).encode() + b"\n")


def read_json(path: PathLike) -> Any:
    """The parsed file, or None if it is absent or damaged: for notes that can be made again."""
    try:
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError):
        return None


@contextlib.contextmanager
def locked(path: Path) -> Iterator[Path]:
    """Exclude other threads and processes from making `path`. A dead holder's lock is freed.

    Gives the lock's file.
    """
    from filelock import FileLock

    lock = path.with_name(f".{path.name}.lock")
    with writing(path):
        _create(lock, path)  # FileLock would wait for ever in a folder that takes no files
        with FileLock(lock):
            yield lock


def checksum(path: PathLike, algorithm: str = "sha256") -> str:
    with open(path, "rb") as file:
        fresh: Any = functools.partial(hashlib.new, algorithm, usedforsecurity=False)
        return str(hashlib.file_digest(file, fresh).hexdigest())


def _size_and_time(path: PathLike) -> tuple[int, int]:
    try:
        found = os.stat(path)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    return found.st_size, found.st_mtime_ns


class Stamp(NamedTuple):
    """A file's size and time when it was opened."""

    path: str
    size: int
    modified: int

    @classmethod
    def of(cls, path: PathLike) -> "Stamp":
        return cls(os.path.abspath(path), *_size_and_time(path))

    def check(self) -> None:
        size, modified = _size_and_time(self.path)
        if size != self.size or modified != self.modified:
            how = f" (from {self.size} to {size} bytes)" if size != self.size else ""
            raise DataError(f"{self.path} has changed since it was opened{how}; load it again")
