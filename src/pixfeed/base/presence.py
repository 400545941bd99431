"""Tracks which processes are using the cache directory, and which entries they use.

Each process holds a lock in the folder "running" until it exits, and lists its entries beside it.
"""

import contextlib
import os
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from pixfeed.base import files
from pixfeed.base.errors import DataError
from pixfeed.base.home import can_write, home, writable_home

RUNNING = "running"


class _Presence:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.process = os.getpid()
        self.token = uuid.uuid4().hex[:12]
        self.entries: set[str] = set()
        with in_use(root):  # this also deletes the files of dead processes
            self.descriptor = files.open_lock(root / RUNNING / f"{self.token}.lock")


_current: _Presence | None = None
# A lock for each process, since a child may be forked while another thread holds its parent's.
_changing: dict[int, threading.Lock] = {}


def _present() -> _Presence:
    global _current
    root = writable_home()
    with _changing.setdefault(os.getpid(), threading.Lock()):
        old = _current
        if old is None or (old.root, old.process) != (root, os.getpid()):
            _current = _Presence(root)
            if old is not None and old.descriptor is not None:
                os.close(old.descriptor)
        assert _current is not None
        return _current


def token() -> str:
    """Return the id that identifies this process to `is_alive`."""
    return _present().token


def is_alive(root: Path, token: str) -> bool:
    lock = root / RUNNING / f"{token}.lock"
    if not lock.exists():
        return False
    with files.locked(root / RUNNING / "looking"):  # concurrent probes would see each other
        return files.is_held(lock)


@contextlib.contextmanager
def in_use(root: Path) -> Iterator[set[str]]:
    """Yield the entries that live processes use. No entry can be added until the block ends."""
    with files.locked(root / RUNNING / "entries"):
        entries: set[str] = set()
        for name in os.listdir(root / RUNNING):
            path = root / RUNNING / name
            if name.startswith("."):
                continue
            if not is_alive(root, path.stem):
                path.unlink(missing_ok=True)
            elif path.suffix == ".txt":
                entries.update(path.read_text("utf-8").splitlines())
        yield entries


def use(entry: str) -> None:
    """Keep an entry such as "cache/listing-1a2b" from being trimmed while this process lives.

    Call this before reading the entry. It also resets the entry's idle time.
    """
    if not can_write(home()):  # no one can trim it either
        return
    with contextlib.suppress(OSError, DataError):  # a full disk must not stop a read
        own = _present()
        if entry not in own.entries:
            listing = own.root / RUNNING / f"{own.token}.txt"
            with files.locked(own.root / RUNNING / "entries"), open(listing, "ab") as file:
                file.write(f"{entry}\n".encode())
            own.entries.add(entry)
            os.utime(own.root / entry)
