"""Tracks the cached shards that one process has open, for all its threads and loaders."""

import contextlib
import dataclasses
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pixfeed.base import files, presence
from pixfeed.base.errors import PixfeedError
from pixfeed.base.home import writable_home
from pixfeed.streaming.ledger import ENTRY_BYTES, Ledger, Limit, Urgency

SOURCE = "source.json"  # in an address's folder, for listing the cache
_WANTED = ".wanted"  # a process that finds no room under a limit touches this file
_POLL_SECONDS = 0.1


@dataclasses.dataclass
class _Open:
    users: int = 0
    was_read: bool = False
    rows: Any = None
    failure: tuple[float, PixfeedError] | None = None  # the last, and when it came
    opening: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class OpenShards:
    """The shards that this process has open. Only opening or closing one touches the ledger."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._book = Ledger(folder)
        self._open: dict[str, _Open] = {}
        self._expected: dict[object, Sequence[str]] = {}
        self._watcher: threading.Thread | None = None
        self._token = presence.token()

    def use(self, address: str, name: str) -> None:
        """Keep an address's folder from being trimmed, and record the source's name in it."""
        presence.use(f"{self.folder.name}/{address}")
        if not (self.folder / address / SOURCE).exists():
            files.write_json(self.folder / address / SOURCE, name)

    def default_limit(self) -> Limit:
        """Return a limit of half the available disk space, for all addresses together."""
        with self._lock, self._ledger() as book:
            return Limit("", (shutil.disk_usage(self.folder).free + book.booked_bytes) // 2)

    def _all_expected(self) -> dict[str, None]:
        return dict.fromkeys(key for keys in self._expected.values() for key in keys)

    def _idle(self, address: str) -> list[str]:
        """List the shards that are open only because a loop will read them again, soonest first."""
        keys = (key for key in self._all_expected() if key.startswith(address))
        return [key for key in keys if key in self._open and not self._open[key].users]

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        with self._book.opened() as book:
            self._declare(book)
            yield book
            self._declare(book)

    def _declare(self, book: Ledger) -> None:
        book.readers[self._token] = {"open": [*self._open], "expects": [*self._all_expected()]}

    def _admit(self, book: Ledger, key: str, size: int, limit: Limit, now: bool) -> bool:
        if book.admit(key, size, limit, even_expected=False):
            return True
        if not now or book.is_filling(limit):
            return False
        # As a last resort this process closes its own idle shards, and then asks the others to.
        idle = self._idle(limit.address)
        while not book.admit(key, size, limit, even_expected=True):
            if not idle:
                (self.folder / limit.address / _WANTED).touch()
                return False
            del self._open[idle.pop()]
            self._declare(book)
        return True

    def claim(self, key: str, size: int, limit: Limit, urgency: Urgency) -> bool:
        with self._lock:
            if key not in self._open:
                if urgency == Urgency.NONE and not (self.folder / key).exists():
                    return False
                with self._ledger() as book:
                    if not self._admit(book, key, size, limit, urgency == Urgency.NOW):
                        return False
                    self._open[key] = _Open()
            self._open[key].users += 1
            return True

    def opened(self, key: str, load: Callable[[Path], Any]) -> Any:
        """Return a claimed shard's data, calling `load` if it is not loaded yet.

        `load` runs in one thread of one process at a time. If it fails, the threads that were
        waiting get the same error.
        """
        shard = self._open[key]
        asked = time.monotonic()
        with shard.opening:
            if shard.rows is None:
                if shard.failure and shard.failure[0] > asked:
                    raise shard.failure[1]
                try:
                    with files.locked(self.folder / key):
                        shard.rows = load(self.folder / key)
                except PixfeedError as error:
                    shard.failure = time.monotonic(), error
                    raise
            return shard.rows

    def settle(self, key: str, limit: Limit) -> None:
        """Book the real size of a shard that is now ready, and evict others if necessary."""
        size = files.size_of(self.folder / key) + ENTRY_BYTES
        with self._lock, self._ledger() as book:
            book.revise(key, bytes=size)
            book.admit(key, size, limit, even_expected=True)

    def release(self, key: str, was_read: bool) -> None:
        with self._lock:
            shard = self._open[key]
            shard.users -= 1
            shard.was_read |= was_read
            stays = shard.was_read and any(key in keys for keys in self._expected.values())
            if not shard.users and not stays:
                self._close([key], priority=time.time())

    def expect(self, reader: object, keys: Sequence[str]) -> None:
        with self._lock:
            self._expected[reader] = keys
            if not keys:
                del self._expected[reader]
            elif self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="pixfeed", daemon=True)
                self._watcher.start()
            expected = self._all_expected()
            # A loop is done with these for the epoch, while older shards may still be needed.
            spent = [k for k, shard in self._open.items() if not shard.users and k not in expected]
            self._close(spent, priority=-time.time())

    def _watch(self) -> None:
        """Close idle shards when another process finds no room, as this one may be at a barrier."""
        seen: dict[str, int] = {}
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                if not self._expected:
                    self._watcher = None
                    return
                for address in {"", *(key.partition("/")[0] for key in self._open)}:
                    with contextlib.suppress(OSError, PixfeedError):
                        asked = (self.folder / address / _WANTED).stat().st_mtime_ns
                        if seen.setdefault(address, asked) != asked:
                            seen[address] = asked
                            self._close(self._idle(address), priority=time.time())

    def _close(self, keys: list[str], priority: float) -> None:
        for key in keys:
            del self._open[key]
        with self._ledger() as book:
            for key in keys:
                book.revise(key, priority=priority)

    def is_filling(self, limit: Limit) -> bool:
        with self._lock, self._ledger() as book:
            return book.is_filling(limit)


_by_process: dict[tuple[int, Path], OpenShards] = {}


def current_open_shards() -> OpenShards:
    """Return the OpenShards of this process and cache directory. A forked child has its own."""
    key = os.getpid(), writable_home() / "stream"
    return _by_process.get(key) or _by_process.setdefault(key, OpenShards(key[1]))
