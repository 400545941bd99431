"""The account of one source's cached shards, which all the processes of a host keep together.

Each shard is a folder. Room for it is booked before it is made and given back after it is deleted,
so the files never take more than the ledger says.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pixfeed.base import files, presence, system

FILE = "ledger.json"
_KEY = re.compile(r"shard-[0-9a-f]+")
READY = "ready.json"  # the last file to appear in a shard's folder
ENTRY_BYTES = 1024  # a shard's part of the ledger itself


class Ledger:
    """`sizes` are the booked bytes. Of the shards that no one expects, the least `worth` goes.

    `readers` has, for each live process, the shards that it has "open" and those that it "expects".
    """

    def __init__(self, folder: Path) -> None:
        self.folder, saved = folder, files.read_json(folder / FILE) or {}
        self.source: str = saved.get("source", "")
        there = [name for name in os.listdir(folder) if _KEY.fullmatch(name)]
        sizes, worth = saved.get("sizes", {}), saved.get("worth", {})
        self.sizes: dict[str, int] = {k: sizes.get(k) or files.size_of(folder / k) for k in there}
        self.worth: dict[str, float] = {key: worth.get(key, 0) for key in there}
        self.readers: dict[str, dict[str, list[str]]] = {
            token: claims
            for token, claims in saved.get("readers", {}).items()
            if presence.is_alive(folder.parents[1], token)
        }
        self.boot = system.boot_id()
        if saved.get("boot") != self.boot and not self.readers:
            for key in there:  # the machine may have stopped before they reached its disk
                self._evict(key)

    def _save(self) -> None:
        """With no fsync, which would wait for the shards: a lost ledger only empties the cache."""
        saved: dict[str, Any] = {k: v for k, v in vars(self).items() if k != "folder"}
        (self.folder / f".{FILE}").write_text(json.dumps(saved), "utf-8")
        os.replace(self.folder / f".{FILE}", self.folder / FILE)

    @property
    def open(self) -> set[str]:
        return {key for claims in self.readers.values() for key in claims["open"]}

    def is_filling(self) -> bool:
        return any(not (self.folder / key / READY).exists() for key in self.open)

    def _victims(self, even_expected: bool) -> list[str]:
        due: dict[str, int] = {}
        for claims in self.readers.values():
            for place, key in enumerate(claims["expects"]):
                due[key] = min(place, due.get(key, place))
        closed = self.sizes.keys() - self.open
        spent = sorted(closed - due.keys(), key=self.worth.__getitem__)
        later = sorted(closed & due.keys(), key=due.__getitem__, reverse=True)
        return spent + later if even_expected else spent

    def _evict(self, key: str) -> None:
        (self.folder / key / READY).unlink(missing_ok=True)  # first, in case this process is killed
        shutil.rmtree(self.folder / key)
        (self.folder / f".{key}.lock").unlink(missing_ok=True)
        del self.sizes[key], self.worth[key]

    def admit(self, key: str, size: int, limit: int, even_expected: bool) -> bool:
        """Book room for a shard unless it has some. If there cannot be any, nothing is evicted."""
        needed, chosen = 0 if key in self.sizes else size, []
        excess = sum(self.sizes.values()) + needed - limit
        for victim in self._victims(even_expected and needed > 0):
            if excess > 0 and victim != key:
                chosen.append(victim)
                excess -= self.sizes[victim]
        if needed and excess > 0:
            return False
        for victim in chosen:
            self._evict(victim)
        if needed:
            self.sizes[key], self.worth[key] = size, 0
            (self.folder / key).mkdir()
        return True


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Ledger]:
    with files.locked(folder / FILE):
        yield (ledger := Ledger(folder))
        ledger._save()
