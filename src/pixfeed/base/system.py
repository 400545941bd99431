"""Hides the differences between POSIX and Windows. `kernels/core/system.py` does so for kernels."""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

IS_WINDOWS = sys.platform == "win32"
COLON_NAMES_DRIVE = IS_WINDOWS  # as in C:/Users
OTHERS_WRITE = 0 if IS_WINDOWS else stat.S_IWGRP | stat.S_IWOTH
_BUSY = (errno.EACCES, errno.EAGAIN, errno.EDEADLK)
_PATH_ENCODING = ("utf-16-le", "surrogatepass")

if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, is_locked: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_locked else msvcrt.LK_UNLCK, 1)

    def user_id() -> int:
        """Return 0, the owner that Python reports for every file on Windows."""
        return 0

    def read_trusted(path: Path) -> bytes | None:
        return path.read_bytes()

    def map_pages(descriptor: int, size: int, scattered: bool) -> tuple[int, Callable[[], object]]:
        import numpy as np

        pages = mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
        return np.frombuffer(pages, np.uint8).ctypes.data, pages.close

    def fresh_pages(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size)

    def hold_during_fork(*locks: Any) -> None:
        """Do nothing, since Windows has no fork."""

else:
    import fcntl

    def _set_lock(descriptor: int, is_locked: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_locked else fcntl.LOCK_UN)

    def user_id() -> int:
        return os.getuid()

    def read_trusted(path: Path) -> bytes | None:
        """Read a file. Returns None if another user can write it or the two folders above it."""
        with contextlib.ExitStack() as opened:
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

    @functools.cache
    def _libc() -> ctypes.CDLL:
        libc = ctypes.CDLL(None, use_errno=True)
        libc.mmap.restype = ctypes.c_void_p
        libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
        libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
        libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        return libc

    def map_pages(descriptor: int, size: int, scattered: bool) -> tuple[int, Callable[[], object]]:
        """Map a file read-only, and return the address and a function that unmaps it.

        Python's `mmap` would keep the file open.
        """
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        if scattered:
            _libc().madvise(address, size, mmap.MADV_RANDOM)
        return address, functools.partial(_libc().munmap, address, size)

    def fresh_pages(size: int) -> mmap.mmap:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # only some systems have huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
        return pages

    def hold_during_fork(*locks: Any) -> None:
        """Make each fork wait for these locks, in order, so that the child finds them free."""
        for lock in reversed(locks):  # Python calls the last one to be registered first
            release = functools.partial(lock.__exit__, None, None, None)
            os.register_at_fork(
                before=lock.__enter__, after_in_parent=release, after_in_child=release
            )


def is_trusted(status: os.stat_result) -> bool:
    """Return whether only this user or root can have written a file or folder."""
    return status.st_uid in (0, user_id()) and not status.st_mode & OTHERS_WRITE


def user_cache() -> Path:
    if IS_WINDOWS:
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME", "").strip() or usual))


def absolute(path: str | os.PathLike[str]) -> str:
    """Return an absolute path with "/" as its separator on any system, as readers expect."""
    return os.path.abspath(path).replace(os.sep, "/")


def c_path(path: str) -> bytes:
    """Encode a path for compiled code, without the terminating zeros."""
    return path.encode(*_PATH_ENCODING) if IS_WINDOWS else os.fsencode(path)


def from_c_path(data: bytes) -> str:
    return (data.decode(*_PATH_ENCODING) if IS_WINDOWS else os.fsdecode(data)).rstrip("\0")


def still_maps(address: int, path: str) -> bool:
    """Return whether the map at `address` is still of the file at `path`, or True if unknown."""
    try:
        with open("/proc/self/maps", "rb") as table:
            lines = table.read().splitlines()
    except OSError:
        return True
    for line in lines:
        span, *_, name = line.split(maxsplit=5)
        start, end = (int(number, 16) for number in span.split(b"-"))
        if start <= address < end:
            return name == os.fsencode(os.path.realpath(path))
    return False


def lock(descriptor: int, wait: bool = True) -> bool:
    """Lock an open file exclusively, and return whether that succeeded.

    The lock is released if its holder dies.
    """
    pause = 0.0005
    while True:
        try:
            _set_lock(descriptor, True)
            return True
        except OSError as error:
            if error.errno not in _BUSY:
                raise
        if not wait:
            return False
        pause = min(2 * pause, 0.05)
        time.sleep(pause)


def unlock(descriptor: int) -> None:
    """Unlock and close a file. Closing alone would leave the lock with any forked child."""
    _set_lock(descriptor, False)
    os.close(descriptor)


@functools.cache
def boot_id() -> str:
    """Return an id that changes when the machine restarts, or "" if the system has none."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text("ascii").strip() if path.exists() else ""
