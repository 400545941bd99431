"""Serves the shards of one split through the cache."""

import contextlib
import functools
import json
import os
import posixpath
import shutil
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from pixfeed.base import files, urls
from pixfeed.base.errors import ConfigError, DataError, PixfeedError
from pixfeed.base.hashing import digest
from pixfeed.base.stamps import Stamp
from pixfeed.base.text import text_array
from pixfeed.base.version import __version__
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Node
from pixfeed.formats.classes import renumbered
from pixfeed.streaming import ledger
from pixfeed.streaming.description import Description
from pixfeed.streaming.ledger import Limit, Urgency
from pixfeed.streaming.open_shards import OpenShards, current_open_shards
from pixfeed.streaming.shards import FETCHED, Reader, Shard, ShardFolder, Stopped, as_remote

# Raise this when a shard's folder is laid out differently.
_GENERATION = 4
PAUSE = 0.01  # seconds between polls of a cache that has no room
_TIMEOUTS_TO_WAIT = 4  # for other processes to release shards
_Opened = tuple[Dataset, Description]


class ReadTicket:
    """A read's position in its loop's queue. This base class is for reads outside any loop."""

    stopped = threading.Event()

    def is_next(self) -> bool:
        """Return whether no earlier read is left, so that waiting would free nothing."""
        return True

    def done(self, source: "ShardSource", shard: int) -> None:
        """Record that the read has finished with this shard."""

    def finish(self) -> None:
        """Give up any unread shards, which a job leaves if it fails or skips a source."""


class ShardSource:
    """The shards of one split, and the cache that they pass through.

    `kept` holds the bytes that each shard takes in the cache, and `peak` the bytes while it is
    fetched. Every shard's labels are renumbered to `classes`.
    """

    classes: Sequence[str] | None = None

    def __init__(
        self, server: ShardFolder, shards: Sequence[Shard], reader: Reader, limit: int | None
    ) -> None:
        self.server, self.shards, self.reader = server, shards, reader
        self.name = server.url_of("")
        # All splits of one address share a folder, and so a limit.
        self.folder = urls.identity(server.url, server.options)
        self.limit = Limit(self.folder, limit) if limit else current_open_shards().default_limit()
        self.rows = np.array([shard.rows for shard in shards], np.int64)
        self.kept = np.array([shard.kept for shard in shards]) + ledger.ENTRY_BYTES
        self.peak = np.array([shard.peak for shard in shards]) + ledger.ENTRY_BYTES
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._by_process: dict[int, OpenShards] = {}
        self._keys: dict[int, str] = {}
        self._numbered = weakref.WeakKeyDictionary[Dataset, Node]()

    @property
    def _open_shards(self) -> OpenShards:
        if os.getpid() not in self._by_process:
            current_open_shards().use(self.folder, self.name)
            self._by_process[os.getpid()] = current_open_shards()
        return self._by_process[os.getpid()]

    def _key(self, shard: int) -> str:
        if shard not in self._keys:
            own = self.shards[shard]
            how = _GENERATION, __version__, np.__version__, repr(self.reader)
            name = digest(how, sorted(own.files.items()), own.tag)
            self._keys[shard] = f"{self.folder}/shard-{name}"
        return self._keys[shard]

    def address(self, shard: int) -> str:
        return self.server.url_of(self.shards[shard].name)

    def claim(self, shard: int, urgency: Urgency) -> bool:
        """Make room for a shard and hold it until `release`. Returns False if there is none."""
        return self._open_shards.claim(self._key(shard), int(self.peak[shard]), self.limit, urgency)

    def release(self, shard: int, was_read: bool) -> None:
        self._open_shards.release(self._key(shard), was_read)

    def expect(self, reader: object, shards: Sequence[int]) -> None:
        """Declare the shards that a loop will read, soonest first. They stay open between reads."""
        self._open_shards.expect((reader, self), [self._key(shard) for shard in shards])

    @contextlib.contextmanager
    def holding(self, shard: int, ticket: ReadTicket) -> Iterator[None]:
        """Wait until there is room for a shard, and hold it for one read."""
        if self.peak[shard] > self.limit.bytes:
            raise ConfigError(
                f"{self.limit}, but fetching {self.address(shard)} alone takes {self.peak[shard]:,}"
            )
        deadline = None
        while True:
            is_next = ticket.is_next()
            if self.claim(shard, Urgency.NOW if is_next else Urgency.NONE):
                break
            if ticket.stopped.wait(PAUSE):
                raise Stopped
            if deadline is None or not is_next or self._open_shards.is_filling(self.limit):
                deadline = time.monotonic() + _TIMEOUTS_TO_WAIT * urls.timeout()
            elif time.monotonic() > deadline:
                raise ConfigError(
                    f"there is no room for {self.address(shard)}, of {self.peak[shard]:,} bytes: "
                    f"{self.limit}, and other ranks or jobs on this host have the rest open. Raise "
                    "it to hold all their windows."
                )
        try:
            yield
        finally:
            self.release(shard, was_read=True)
        ticket.done(self, shard)

    def located(self, shard: int, paths: np.ndarray) -> np.ndarray:
        """Translate paths in the cache to the URLs that they were fetched from."""
        here = f"{self._open_shards.folder.as_posix()}/{self._key(shard)}/{FETCHED}/"
        there = f"{self.server.url_of(posixpath.dirname(self.shards[shard].name))}/"
        return text_array([path.replace(here, there) for path in paths.tolist()])

    def _filled(self, number: int, folder: Path, stopped: threading.Event) -> _Opened:
        shard = self.shards[number]
        for old in folder.iterdir():  # what a killed process left, or what is no longer valid
            if old.is_dir():
                shutil.rmtree(old)
            else:
                old.unlink()
        (folder / FETCHED).mkdir()
        self.server.fetch(shard, folder / FETCHED, stopped)
        try:
            ds, about, _ = self.reader.prepare(shard, folder / FETCHED)
        except PixfeedError as error:
            raise as_remote(error, folder / FETCHED, self.server, shard) from error.__cause__
        if len(ds) != shard.rows:
            raise DataError(
                f"{self.address(number)} has {len(ds):,} rows with images, but {shard.rows:,} were "
                "expected. `pixfeed index` counts them anew."
            )
        found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        states = {
            str(name): Stamp.of(folder / name)[1:3] for name in found if name.suffix != ".lock"
        }
        (folder / ledger.READY).write_text(json.dumps(states), "utf-8")
        self._open_shards.settle(self._key(number), self.limit)
        return ds, about

    def _load(self, number: int, stopped: threading.Event, folder: Path) -> _Opened:
        with contextlib.suppress(Exception):  # absent, damaged or changed: it is fetched again
            for name, state in files.read_json(folder / ledger.READY).items():
                Stamp(str(folder / name), *state).check()
            ds, about = self.reader.open(self.shards[number], folder / FETCHED)
            if len(ds) == self.rows[number]:
                return ds, about
        return self._filled(number, folder, stopped)

    def _dataset(self, shard: int, stopped: threading.Event) -> _Opened:
        load = functools.partial(self._load, shard, stopped)
        return cast(_Opened, self._open_shards.opened(self._key(shard), load))

    def opened(self, shard: int, stopped: threading.Event) -> Node:
        """Return the rows of a claimed shard, fetching it if it is not cached."""
        ds, _ = self._dataset(shard, stopped)
        if ds not in self._numbered:
            if self.classes is None and ds.classes and ds.schema.label_key:
                raise DataError(
                    f"{self.address(shard)} has labels that are names, but the dataset was opened "
                    "with numbers. Pass classes=, or run `pixfeed index`."
                )
            numbered = renumbered(ds, self.classes, self.address(shard)) if self.classes else ds
            self._numbered[ds] = numbered.node
        return self._numbered[ds]

    def sample(self) -> Description:
        """Describe the columns by opening the smallest shard that has rows."""
        number = int(np.where(self.rows > 0, self.peak, self.peak.max() + 1).argmin())
        with self.holding(number, ReadTicket()):
            return self._dataset(number, threading.Event())[1]
