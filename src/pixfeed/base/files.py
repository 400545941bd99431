"""Atomic writes, locks, checksums, and errors for full or read-only disks."""

import contextlib
import errno
import functools
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pixfeed.base import system
from pixfeed.base.errors import DataError, NoSpace

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn a full or read-only disk into an error that says so."""
    try:
        yield
    except OSError as error:
        problem = f"cannot write {path}: {error.strerror}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise NoSpace(f"{problem} Free some space and run again.") from error
        if error.errno in (errno.EROFS, errno.EACCES):
            raise DataError(f"{problem} Choose a writable location.") from error
        raise


def require_space(folder: Path, needed: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        from rich.filesize import decimal

        raise NoSpace(
            f"{purpose} needs {decimal(needed)} of disk space in {folder}, which has "
            f"{decimal(free)} free. Free some, or set PIXFEED_HOME to a larger disk."
        )


def is_plain_name(name: str) -> bool:
    """Return whether an untrusted relative path stays inside the folder it is joined to."""
    if "\0" in name or (system.COLON_NAMES_DRIVE and ":" in name):
        return False
    return not {"", ".", ".."} & set(name.replace("\\", "/").split("/"))


def _create(file: Path, purpose: Path, mode: int = 0o666) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode)
    except (FileNotFoundError, FileExistsError, NotADirectoryError) as error:
        reason = f"{file.parent} is not a folder that takes files"
        raise DataError(f"cannot write {purpose}: {reason}") from error


@contextlib.contextmanager
def atomic_write(path: PathLike, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a file for writing that appears at `path` only once it is complete."""
    path = Path(path)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with writing(path):
            _create(temporary, path, mode)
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
    """Parse a JSON file that can be regenerated. Returns None if it is missing or damaged."""
    try:
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError):
        return None


def open_lock(lock: Path, wait: bool = True) -> int | None:
    """Lock a file and return a descriptor to pass to `system.unlock`.

    Returns None if the lock is taken and `wait` is False.
    """
    with contextlib.ExitStack() as undo:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        undo.callback(os.close, descriptor)
        try:
            if not system.lock(descriptor, wait):
                return None
        except OSError as error:
            raise DataError(
                f"cannot lock {lock}: {error.strerror}. Use a local disk, or mount this one with "
                "file locks on."
            ) from error
        undo.pop_all()
    return descriptor


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def is_held(lock: Path) -> bool:
    """Return whether any thread or process currently holds `open_lock(lock)`."""
    if (descriptor := open_lock(lock, wait=False)) is not None:
        system.unlock(descriptor)
    return descriptor is None


def is_locked(path: Path) -> bool:
    """Return whether any thread or process is currently inside `locked(path)`."""
    return is_held(_lock_of(path))


@contextlib.contextmanager
def locked(path: Path) -> Iterator[Path]:
    """Keep other threads and processes from creating `path`, and yield the lock file.

    The lock is released if its holder dies.
    """
    lock = _lock_of(path)
    with writing(path):
        _create(lock, path)
        descriptor = open_lock(lock)
        assert descriptor is not None
        try:
            yield lock
        finally:
            system.unlock(descriptor)


def size_of(path: Path) -> int:
    """Return the size in bytes of a file or a folder tree, without following links."""
    paths = [path]
    if path.is_dir():
        paths = [Path(top, name) for top, _, names in os.walk(path) for name in names]
    total = 0
    for file in paths:
        with contextlib.suppress(FileNotFoundError):  # another process has just removed it
            total += file.lstat().st_size
    return total


def checksum(path: PathLike, algorithm: str = "sha256") -> str:
    """Return a file's checksum in hexadecimal.

    `algorithm` is any of hashlib's, or "crc32c", which is faster but detects only accidental
    damage.
    """
    with open(path, "rb", buffering=0) as file:
        if algorithm == "crc32c":
            import google_crc32c

            value = 0
            while block := file.read(1 << 18):
                value = google_crc32c.extend(value, block)
            return f"{value:08x}"
        fresh: Any = functools.partial(hashlib.new, algorithm, usedforsecurity=False)
        return str(hashlib.file_digest(file, fresh).hexdigest())
