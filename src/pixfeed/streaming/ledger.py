"""The record of cached shards, which all the processes of a host share.

Each shard is a folder, and its key is its path in the cache: "<address>/shard-<digest>". Space is
booked before a shard is fetched and released after it is deleted, so the files never take more than
the ledger says. Bookings are appended to a journal, so that a change costs the same however many
shards are cached.
"""

import collections
import contextlib
import enum
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pixfeed.base import files, presence, system

READY = "ready.json"  # the last file to appear in a shard's folder
ENTRY_BYTES = 1024  # a shard's part of the ledger itself
_READERS = ".readers.json"
_JOURNAL = ".journal"


class Urgency(enum.IntEnum):
    """The urgency of a claim, which decides what may be evicted to make room for its shard."""

    NONE = 0  # nothing: it is taken only if it is there
    AHEAD = 1  # what no reader expects to use
    NOW = 2  # also what is expected, latest first, but never what another process has open


class Limit(NamedTuple):
    """A limit on the cached shards of one address, or of all addresses if `address` is ""."""

    address: str
    bytes: int

    def __str__(self) -> str:
        default = "" if self.address else " (by default half the free disk, for all addresses)"
        return f"cache_limit is {self.bytes:,} bytes{default}"


class Booking(NamedTuple):
    """The space reserved for a shard. Unneeded shards are evicted lowest `priority` first."""

    bytes: int
    priority: float = 0


class Ledger:
    """One process's copy of the ledger, which is up to date inside `with ledger.opened()`.

    `readers` has, for each live process, the shards that it has "open" and those that it "expects".
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.readers: dict[str, dict[str, list[str]]] = {}
        self._bookings: dict[str, Booking] = {}
        self._totals = collections.Counter[str]()  # for each address, and under "" for all
        self._journal_id = ""
        self._journal_bytes = self._journal_lines = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator["Ledger"]:
        """Lock the ledger and bring it up to date.

        Nothing is synced to disk, as that would wait for the shards too. The cached shards are
        therefore evicted after a reboot.
        """
        with files.locked(self.folder / "ledger"):
            saved = files.read_json(self.folder / _READERS) or {}
            self.readers = {
                token: claims
                for token, claims in saved.get("readers", {}).items()
                if presence.is_alive(self.folder.parent, token)
            }
            is_new = not self._journal_id
            is_whole = self._catch_up(saved.get("journal", ""))
            if is_new or not is_whole or self._journal_lines > 2 * len(self._bookings) + 8:
                self._rewrite_journal()
            if saved.get("boot") != system.boot_id() and not self.readers:
                for key in list(self._bookings):  # they may never have reached the disk
                    self._evict(key)
            yield self
            state = {"boot": system.boot_id(), "journal": self._journal_id, "readers": self.readers}
            self._replace(_READERS, json.dumps(state).encode())

    def _replace(self, name: str, data: bytes) -> None:
        (self.folder / f"{name}.new").write_bytes(data)
        os.replace(self.folder / f"{name}.new", self.folder / name)

    def _apply(self, key: str, booking: Booking | None) -> None:
        change = -self._bookings.pop(key, Booking(0)).bytes
        if booking is not None:
            self._bookings[key] = booking
            change += booking.bytes
        self._totals.update({"": change, key.partition("/")[0]: change})

    def _catch_up(self, journal_id: str) -> bool:
        """Apply other processes' bookings. Returns False if the journal is missing or damaged."""
        try:
            with open(self.folder / _JOURNAL, "rb") as file:
                if file.readline().decode().strip() != journal_id:
                    return False
                if journal_id == self._journal_id:
                    file.seek(self._journal_bytes)
                else:
                    self._bookings = {}
                    self._journal_lines = 0
                    self._totals.clear()
                for key, booking in map(json.loads, file):
                    self._apply(key, Booking(*booking) if booking else None)
                    self._journal_lines += 1
                self._journal_id, self._journal_bytes = journal_id, file.tell()
        except (OSError, ValueError, TypeError):
            return False
        return True

    def _rewrite_journal(self) -> None:
        """Rebuild the journal from the folders that exist, since users and `trim` delete some."""
        known, self._bookings = self._bookings, {}
        self._totals.clear()
        for path in self.folder.glob("*/shard-*"):
            key = f"{path.parent.name}/{path.name}"
            self._apply(key, known.get(key) or Booking(files.size_of(path) + ENTRY_BYTES))
        self._journal_id = uuid.uuid4().hex
        lines = [self._journal_id, *map(json.dumps, self._bookings.items()), ""]
        data = "\n".join(lines).encode()
        self._replace(_JOURNAL, data)
        self._journal_bytes, self._journal_lines = len(data), len(self._bookings)

    def _book(self, key: str, booking: Booking | None) -> None:
        with open(self.folder / _JOURNAL, "ab") as file:
            self._journal_bytes += file.write(f"{json.dumps([key, booking])}\n".encode())
        self._journal_lines += 1
        self._apply(key, booking)

    def revise(self, key: str, **changes: float) -> None:
        """Change a shard's booking, unless its folder has been deleted."""
        if key in self._bookings:
            self._book(key, self._bookings[key]._replace(**changes))  # type: ignore[arg-type]

    @property
    def booked_bytes(self) -> int:
        return self._totals[""]

    def _open(self, limit: Limit) -> set[str]:
        keys = (key for claims in self.readers.values() for key in claims["open"])
        return {key for key in keys if key.startswith(limit.address)}

    def is_filling(self, limit: Limit) -> bool:
        """Return whether a shard under this limit is being fetched, and so may yet shrink."""
        return any(not (self.folder / key / READY).exists() for key in self._open(limit))

    def _victims(self, limit: Limit, even_expected: bool) -> list[str]:
        due: dict[str, int] = {}
        for claims in self.readers.values():
            for position, key in enumerate(claims["expects"]):
                due[key] = min(position, due.get(key, position))
        closed = {key for key in self._bookings if key.startswith(limit.address)}
        closed -= self._open(limit)
        spent = sorted(closed - due.keys(), key=lambda key: self._bookings[key].priority)
        later = sorted(closed & due.keys(), key=due.__getitem__, reverse=True)
        return spent + later if even_expected else spent

    def _evict(self, key: str) -> None:
        path = self.folder / key
        (path / READY).unlink(missing_ok=True)  # first, in case this process is killed
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path)
        path.with_name(f".{path.name}.lock").unlink(missing_ok=True)
        self._book(key, None)

    def admit(self, key: str, size: int, limit: Limit, even_expected: bool) -> bool:
        """Book room for a shard, evicting others.

        Returns False, evicting none, if it cannot fit.
        """
        if key in self._bookings and not (self.folder / key).exists():
            self._book(key, None)
        needed = 0 if key in self._bookings else size
        excess = self._totals[limit.address] + needed - limit.bytes
        chosen = []
        if excess > 0:
            for victim in self._victims(limit, even_expected):
                if excess > 0 and victim != key:
                    chosen.append(victim)
                    excess -= self._bookings[victim].bytes
        if needed and excess > 0:
            return False
        for victim in chosen:
            self._evict(victim)
        if needed:
            self._book(key, Booking(size))
            (self.folder / key).mkdir(parents=True)
        return True
