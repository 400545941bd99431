"""The leaf whose shards are fetched only when they are read.

A read holds one shard at a time and copies its rows out. So no batch keeps a shard in the cache,
and a read can always finish once there is room for one.
"""

import contextlib
import enum
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import urls
from pixfeed.base.errors import ConfigError, DataError, at_slots
from pixfeed.base.memory import Workspace
from pixfeed.dataset.build import common_spec
from pixfeed.dataset.nodes import Leaf, Node, Request, Specs, Values
from pixfeed.dataset.parts import by_part, in_slots
from pixfeed.ops.image_refs import ImageRefs, Images
from pixfeed.ops.lists import Lists
from pixfeed.ops.spec import Spec

PAUSE = 0.01  # seconds between two looks at a cache that has no room
_TIMEOUTS_TO_WAIT = 4  # for other processes to let go of shards


class Urgency(enum.IntEnum):
    """What may be evicted to make room for a shard."""

    NONE = 0  # nothing: it is taken only if it is there
    AHEAD = 1  # what no reader expects to use
    NOW = 2  # also what is expected, latest first, but never what another process has open


class Limit(NamedTuple):
    """The most that the cached shards of one address may take, or of all if `address` is ""."""

    address: str
    bytes: int

    def __str__(self) -> str:
        default = "" if self.address else " (by default half the free disk, for all addresses)"
        return f"cache_limit is {self.bytes:,} bytes{default}"


class Stopped(Exception):
    """The loop that wanted a shard has ended."""


class Supply:
    """The shards of one source, and the cache that they pass through."""

    name: str
    limit: Limit
    rows: np.ndarray
    kept: np.ndarray  # the bytes that each shard takes in the cache
    peak: np.ndarray  # and while it is being fetched

    def address(self, shard: int) -> str:
        raise NotImplementedError

    def claim(self, shard: int, urgency: Urgency) -> bool:
        """Make room for a shard and hold it until `release`. False if there is none now."""
        raise NotImplementedError

    def opened(self, shard: int, stopped: threading.Event) -> Node:
        """The rows of a claimed shard, which is fetched unless it is there."""
        raise NotImplementedError

    def release(self, shard: int, was_read: bool) -> None:
        raise NotImplementedError

    def expect(self, reader: object, shards: Sequence[int]) -> None:
        """Say which shards a loop will read, soonest first. They stay open between its reads."""
        raise NotImplementedError

    def is_filling(self) -> bool:
        """Whether any process is fetching a shard, after which there may be room."""
        raise NotImplementedError

    def located(self, shard: int, paths: np.ndarray) -> np.ndarray:
        """Paths in the cache as the addresses that they were fetched from."""
        raise NotImplementedError


class Turn:
    """A read's place among those of its loop. This one suits a read that is in no loop."""

    stopped = threading.Event()

    def is_next(self) -> bool:
        """Whether no earlier read is left, so that waiting would free nothing."""
        return True

    def done(self, supply: Supply, shard: int) -> None:
        """The read is over with this shard."""

    def finish(self) -> None:
        """And with all: a job that fails, or needs no column of a source, leaves some unread."""


def _claim(supply: Supply, shard: int, turn: Turn) -> None:
    if supply.peak[shard] > supply.limit.bytes:
        raise ConfigError(
            f"{supply.limit}, but fetching {supply.address(shard)} alone takes "
            f"{supply.peak[shard]:,}"
        )
    deadline = None
    while True:
        is_next = turn.is_next()
        if supply.claim(shard, Urgency.NOW if is_next else Urgency.NONE):
            return
        if turn.stopped.wait(PAUSE):
            raise Stopped
        if deadline is None or not is_next or supply.is_filling():
            deadline = time.monotonic() + _TIMEOUTS_TO_WAIT * urls.timeout()
        elif time.monotonic() > deadline:
            raise ConfigError(
                f"there is no room for {supply.address(shard)}, of {supply.peak[shard]:,} bytes: "
                f"{supply.limit}, and other ranks or jobs on this host have the rest open. Raise "
                "it to hold all their windows."
            )


@contextlib.contextmanager
def holding(supply: Supply, shard: int, turn: Turn) -> Iterator[None]:
    _claim(supply, shard, turn)
    try:
        yield
    finally:
        supply.release(shard, was_read=True)
    turn.done(supply, shard)


def _fits(found: Spec | None, wanted: Spec | None) -> bool:
    try:
        return found == wanted or common_spec([wanted, found]) == wanted
    except ValueError:
        return False


def _own_copy(values: Images, spec: Spec | None, space: Workspace) -> Images:
    if isinstance(values, ImageRefs):
        copied = values.copied()
        space.charge(copied.owner[0].nbytes)
        return copied
    if spec is None or spec.dtype.kind == "U":
        return values
    if isinstance(values, Lists):
        return Lists((row.astype(spec.dtype) for row in values), spec)
    return values.astype(spec.dtype, copy=False) if isinstance(values, np.ndarray) else values


class Streamed(Leaf):
    is_streamed = True

    def __init__(self, supply: Supply, specs: Specs) -> None:
        self.supply, self.specs, self.shard_rows = supply, specs, supply.rows.tolist()
        self.starts = np.append(0, np.cumsum(supply.rows))
        self.length = int(self.starts[-1])

    def shards_of(self, rows: np.ndarray) -> list[int]:
        """In the order in which `read` takes them: by their first rows, so lane by lane."""
        return list(dict.fromkeys((np.searchsorted(self.starts, rows, "right") - 1).tolist()))

    def _from(self, shard: int, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        supply, turn = self.supply, request.turn or Turn()
        with holding(supply, shard, turn):
            node = supply.opened(shard, turn.stopped)
            for name in names:
                if name not in node.specs or not _fits(node.specs[name], self.specs[name]):
                    raise DataError(
                        f"{supply.address(shard)} has {node.specs.get(name) or 'nothing'} for "
                        f"{name!r}, but the dataset was opened with {self.specs[name]}. If shards "
                        "differ, `pixfeed index` finds what they have in common."
                    )
            found = node.fetch(rows, names, Request(Workspace()))
            values: dict[str, Any] = {
                name: _own_copy(found[name], self.specs[name], request.space) for name in names
            }
            del found, node  # the last references to its maps
        if "path" in values and self.specs["path"] and self.specs["path"].kind == "text":
            values["path"] = supply.located(shard, values["path"])
        return values

    def read(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        parts = []
        for shard, slots, own in sorted(
            by_part(self.starts, rows), key=lambda it: it[1][:1].tolist()
        ):
            with at_slots(slots):
                parts.append((slots, self._from(shard, own, names, request)))
        return {name: in_slots(name, self.specs[name], parts, len(rows)) for name in names}

    def own_origin(self, row: int) -> str:
        (shard,) = self.shards_of(np.array([row]))
        return f"{self.supply.address(shard)}, row {row - self.starts[shard]} of the shard"
