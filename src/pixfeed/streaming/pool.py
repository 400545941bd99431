"""One process's hold on the cached shards of a source. All its threads and loaders share it."""

import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pixfeed.base import files, presence
from pixfeed.base.errors import PixfeedError
from pixfeed.dataset.streamed import Urgency
from pixfeed.streaming import ledger


@dataclasses.dataclass
class _Open:
    users: int = 0
    was_read: bool = False
    rows: Any = None
    failure: tuple[float, PixfeedError] | None = None  # the last, and when it came
    opening: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class Pool:
    """The ledger is touched only when a shard is opened or closed, and not for each batch."""

    def __init__(self, folder: Path, source: str) -> None:
        self.folder, self._source = folder, source
        self._lock = threading.Lock()
        self._open: dict[str, _Open] = {}
        self._expected: dict[object, Sequence[str]] = {}
        presence.use(f"{folder.parent.name}/{folder.name}")
        self._token = presence.token()

    def _all_expected(self) -> dict[str, None]:
        return dict.fromkeys(key for keys in self._expected.values() for key in keys)

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[ledger.Ledger]:
        with ledger.opened(self.folder) as book:
            book.source = self._source
            self._declare(book)
            yield book
            self._declare(book)

    def _declare(self, book: ledger.Ledger) -> None:
        book.readers[self._token] = {"open": [*self._open], "expects": [*self._all_expected()]}

    def _admit(self, book: ledger.Ledger, key: str, size: int, limit: int, now: bool) -> bool:
        if book.admit(key, size, limit, even_expected=False):
            return True
        if not now or book.is_filling():  # a shard takes less room once it is ready
            return False
        # As a last resort this process closes its own idle shards, the latest expected first.
        idle = [k for k in self._all_expected() if k in self._open and not self._open[k].users]
        while not book.admit(key, size, limit, even_expected=True):
            if not idle:
                return False
            del self._open[idle.pop()]
            self._declare(book)
        return True

    def claim(self, key: str, size: int, limit: int, urgency: Urgency) -> bool:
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
        """`load` runs in one thread of one process at a time. Those who wait share a failure."""
        shard, asked = self._open[key], time.monotonic()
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

    def settle(self, key: str) -> None:
        """Book what a shard really takes, now that it is ready."""
        size = files.size_of(self.folder / key) + ledger.ENTRY_BYTES
        with self._lock, self._ledger() as book:
            book.sizes[key] = size

    def release(self, key: str, was_read: bool) -> None:
        with self._lock:
            shard = self._open[key]
            shard.users -= 1
            shard.was_read |= was_read
            stays = shard.was_read and any(key in keys for keys in self._expected.values())
            if not shard.users and not stays:
                self._close([key], worth=time.time())

    def expect(self, reader: object, keys: Sequence[str]) -> None:
        with self._lock:
            self._expected[reader] = keys
            if not keys:
                del self._expected[reader]
            expected = self._all_expected()
            # A loop is done with these for the epoch, while older shards may yet have their turn.
            spent = [k for k, shard in self._open.items() if not shard.users and k not in expected]
            self._close(spent, worth=-time.time())

    def _close(self, keys: list[str], worth: float) -> None:
        for key in keys:
            del self._open[key]
        with self._ledger() as book:
            book.worth |= dict.fromkeys(keys, worth)

    def is_filling(self) -> bool:
        with self._lock, self._ledger() as book:
            return book.is_filling()


_making = threading.Lock()


@functools.cache
def _pool(process: int, folder: Path, source: str) -> Pool:
    return Pool(folder, source)


def pool_for(folder: Path, source: str) -> Pool:
    """A forked child has its own."""
    with _making:
        return _pool(os.getpid(), folder, source)
