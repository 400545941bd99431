"""Looks ahead in a loader's order to fetch shards in time, and checks that they fit."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pixfeed.base import system
from pixfeed.base.errors import ConfigError, DataError, warn
from pixfeed.dataset.blocks import runs_of
from pixfeed.dataset.nodes import Node, StreamedLeaf
from pixfeed.dataset.samplers import Sampler
from pixfeed.loader import ranks
from pixfeed.streaming.ledger import Urgency
from pixfeed.streaming.shard_source import PAUSE, ReadTicket, ShardSource

Job = TypeVar("Job")
Use = tuple[ShardSource, int]

_FETCHERS = 8
_SECONDS_TO_RELEASE = 1
# The lookahead grows by this many jobs for each one started, so that the first need not wait.
_JOBS_AT_A_TIME = 16
_MOST_JOBS = 8192
_LEAST_AHEAD = 4  # shards

# All plans share one lock, which a fork waits for, so that the child can go on with its loop.
_LOCK = threading.RLock()
system.hold_during_fork(_LOCK)


class Share(NamedTuple):
    """The part of a source's cache that one rank may use for reading and prefetching."""

    shards: int
    bytes: int


def _shards_under(node: Node, rows: np.ndarray) -> Iterator[Use]:
    for leaf, own in node.descend(rows):
        if isinstance(leaf, StreamedLeaf):
            yield from ((leaf.shard_source, shard) for shard in leaf.shards_of(own))  # type: ignore[attr-defined]


class _PlannedTicket(ReadTicket):
    def __init__(self, plan: "Lookahead[Job]", uses: list[Use]) -> None:
        self.plan, self.uses, self.stopped = plan, uses, plan.stopped

    def is_next(self) -> bool:
        return self.plan.is_next(self)

    def done(self, source: ShardSource, shard: int) -> None:
        self.plan.finish_uses(self, [(source, shard)])

    def finish(self) -> None:
        self.plan.finish_uses(self, list(self.uses))


class Lookahead(Generic[Job]):
    """The prefetching for one loop. `rows_of` gives the rows of `node` that a job will read."""

    def __init__(
        self, node: Node, rows_of: Callable[[Job], np.ndarray], shares: Mapping[ShardSource, Share]
    ) -> None:
        self._node, self._rows_of, self._shares = node, rows_of, shares
        self.stopped = threading.Event()
        self._changed = threading.Condition(_LOCK)
        # These dicts keep their order, which is that of first use.
        self._tickets: dict[_PlannedTicket, None] = {}  # those with something left to read
        self._reads: collections.Counter[Use] = collections.Counter()  # how many each has left
        self._unfetched: dict[Use, None] = {}
        self._first: _PlannedTicket | None = None
        self._choosing = threading.Lock()

    def _ticket_for(self, job: Job) -> _PlannedTicket:
        uses = list(_shards_under(self._node, self._rows_of(job)))
        ticket = _PlannedTicket(self, uses)
        with self._changed:
            new = [use for use in uses if use not in self._reads]
            self._reads.update(uses)
            self._unfetched |= dict.fromkeys(new)
            if uses:
                self._tickets[ticket] = None
            self._first = self._first or ticket
            self._publish(new)
        return ticket

    def _publish(self, changed: list[Use]) -> None:
        for source in {source for source, _ in changed}:
            source.expect(self, [shard for own, shard in self._reads if own is source])
            self._changed.notify_all()

    def with_tickets(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, ReadTicket]]:
        """Yield each job with its ticket, on which the caller must call `finish`."""
        jobs = iter(jobs)
        ahead: collections.deque[tuple[Job, ReadTicket]] = collections.deque()
        most_shards = sum(share.shards for share in self._shares.values())
        for _ in range(_FETCHERS):
            threading.Thread(target=self._fetch_ahead, name="pixfeed", daemon=True).start()
        while True:
            for _ in range(_JOBS_AT_A_TIME):
                is_far = len(self._reads) > most_shards or len(ahead) >= _MOST_JOBS
                if (is_far and len(ahead) > 1) or (job := next(jobs, None)) is None:
                    break
                ahead.append((job, self._ticket_for(job)))
            if not ahead:
                return
            yield ahead.popleft()

    def is_next(self, ticket: _PlannedTicket) -> bool:
        with self._changed:
            return ticket not in self._tickets or next(iter(self._tickets)) is ticket

    def finish_uses(self, ticket: _PlannedTicket, uses: list[Use]) -> None:
        """Record that a job has finished reading these shards."""
        with self._changed:
            spent = []
            for use in uses:
                if use in ticket.uses and not self.stopped.is_set():
                    ticket.uses.remove(use)
                    self._unfetched.pop(use, None)
                    self._reads[use] -= 1
                    if not self._reads[use]:
                        del self._reads[use]
                        spent.append(use)
            if not ticket.uses:
                self._tickets.pop(ticket, None)
                if ticket is self._first:
                    self._changed.notify_all()
            self._publish(spent)

    def _may_start(self) -> Use | None:
        use = next(iter(self._unfetched), None)
        if use is None or (self._first and self._first.uses and use not in self._first.uses):
            return None  # the first batch has all the bandwidth to itself
        source, shard = use
        taken = [k for own, k in self._reads if own is source and (own, k) not in self._unfetched]
        fits = source.kept[[*taken, shard]].sum() <= self._shares[source].bytes
        return use if fits else None

    def _claim_next(self) -> Use | None:
        """Claim the next shard in order of use, so that it never takes an earlier one's room."""
        with self._choosing:
            while True:
                with self._changed:
                    while not self.stopped.is_set() and (use := self._may_start()) is None:
                        self._changed.wait()
                if self.stopped.is_set() or use is None:
                    return None
                source, shard = use
                if source.claim(shard, Urgency.AHEAD):
                    with self._changed:
                        self._unfetched.pop(use, None)
                    return use
                self.stopped.wait(2 * PAUSE)

    def _fetch_ahead(self) -> None:
        # Whatever fails here fails again when the shard is read, and is reported then.
        with contextlib.suppress(Exception):
            while (use := self._claim_next()) is not None:
                source, shard = use
                with contextlib.suppress(Exception):
                    source.opened(shard, self.stopped)
                source.release(shard, was_read=False)

    def close(self) -> None:
        with self._changed:
            self.stopped.set()
            self._changed.notify_all()
        # The garbage collector may be calling, on a thread that already holds a ShardSource's lock.
        releasing = threading.Thread(target=self._release, name="pixfeed", daemon=True)
        with contextlib.suppress(RuntimeError):  # at exit, which releases everything anyway
            if threading.main_thread().is_alive():
                releasing.start()
                releasing.join(_SECONDS_TO_RELEASE)

    def _release(self) -> None:
        for source in self._shares:
            with contextlib.suppress(DataError):  # a full disk, which the loop has reported
                source.expect(self, [])


def shards_reached(node: Node) -> tuple[dict[ShardSource, set[int]], bool]:
    """Return the shards that a view reads, and whether its order jumps between them."""
    runs = runs_of(node)
    found = collections.defaultdict(set)
    for source, shard in _shards_under(node, runs.rows(runs.starts[:-1])):
        found[source].add(shard)
    return found, runs.table is not None


def _largest(source: ShardSource, shards: set[int], count: int) -> int:
    return int(np.sort(source.kept[list(shards)])[::-1][:count].sum())


def _lanes_of(window: int, ranks: int, world_size: int) -> int:
    """Return the most lanes that `ranks` neighbouring ranks read. Uneven splits share lanes."""
    is_even = window % world_size == 0 and world_size.bit_count() == 1
    return min(window, window * ranks // world_size + (0 if is_even else 2))


def require_room_for_all(reached: dict[ShardSource, set[int]], why: str, remedy: str) -> None:
    needed = collections.Counter[str]()
    for source, shards in reached.items():
        needed[source.limit.address] += _largest(source, shards, len(shards))
        if needed[source.limit.address] > source.limit.bytes:
            raise ConfigError(
                f"{why} reads from all {len(shards):,} shards of {source.name} at once, which "
                f"needs {needed[source.limit.address]:,} bytes, but {source.limit}. {remedy}."
            )


class _Need(NamedTuple):
    """The shards of one ShardSource that one input of a sampler keeps open at a time."""

    source: ShardSource
    shards: set[int]
    window: int
    on_host: int  # how many shards this host has open
    on_rank: int


def _require_room_for_windows(needs: list[_Need]) -> None:
    """Raise ConfigError unless these windows fit together in the limit that they share."""
    source, shards, window, on_host, _ = needs[0]
    room = max(int((it.source.peak - it.source.kept).max()) for it in needs)
    taken = collections.Counter[ShardSource]()
    for need in needs:
        taken[need.source] += _largest(need.source, need.shards, need.on_host)
    needed = room + sum(min(size, int(own.kept.sum())) for own, size in taken.items())
    if needed > source.limit.bytes:
        more = f", and takes {room:,} more to fetch one" if room else ""
        if len(needs) > 1:
            more += f", beside the windows of {len(needs) - 1} other source(s)"
        raise ConfigError(
            f"{source.limit}, but {source.name} needs {needed:,}: this host has {on_host} "
            f"shard(s) of a window of {window} open, of up to {_largest(source, shards, 1):,} "
            f"bytes each{more}. Raise the limit, lower the Loader's window=, or pack smaller "
            "shards."
        )


def _shares_for(
    node: Node, sampler: Sampler, shuffle: bool, world_size: int
) -> dict[ShardSource, Share]:
    """Compute this rank's share of each cache. Raises ConfigError if open shards cannot fit."""
    known = ranks.on_this_host()
    local = min(known or 1, world_size)
    by_limit = collections.defaultdict[str, list[_Need]](list)
    for number, part in enumerate(sampler.sources(node)):
        reached, is_scattered = shards_reached(part)
        window = sampler.blocks[number].window if sampler.blocks else 1
        reads_all = not sampler.blocks and (shuffle or sampler.is_random or is_scattered)
        if reads_all:
            why = "shuffle=True" if shuffle else "this order"
            require_room_for_all(reached, why, 'Use shuffle="blocks", or raise the limit')
        if reached and sampler.blocks and world_size > window * local:
            warn(
                f"{world_size} ranks share a window of {window} shards, so hosts fetch the same "
                "shards. Set window= to a multiple of the number of hosts."
            )
        needs = [
            _Need(
                source,
                shards,
                window,
                min(_lanes_of(window, local, world_size), len(shards)),
                len(shards) if reads_all else _lanes_of(window, 1, world_size),
            )
            for source, shards in reached.items()
        ]
        for need in needs:
            _require_room_for_windows([need])
            by_limit[need.source.limit.address].append(need)
    shares = collections.defaultdict[ShardSource, Share](lambda: Share(0, 0))
    for needs in by_limit.values():
        if len(sampler.sources(node)) > 1:  # a mix reads its sources at the same time
            _require_room_for_windows(needs)
        for source, shards, _, _, own in needs:
            wanted = own + max(own, _LEAST_AHEAD)
            fair = source.limit.bytes // len(needs)
            if sampler.blocks:  # ranks read different shards, and may all be on this host
                fair //= local if known else world_size
            most = max(_largest(source, shards, own), min(_largest(source, shards, wanted), fair))
            shares[source] = Share(shares[source].shards + wanted, shares[source].bytes + most)
    return dict(shares)


class Prefetcher:
    """A loader's prefetching limits for its streamed sources."""

    def __init__(self, node: Node, sampler: Sampler, shuffle: bool, world_size: int) -> None:
        self.node = node
        self.shares = _shares_for(node, sampler, shuffle, world_size)
        # A job of more rows than this would need shards beyond the window.
        self.most_rows = min((int(source.rows.mean()) for source in self.shares), default=0)

    def lookahead(self, rows_of: Callable[[Job], np.ndarray]) -> Lookahead[Job]:
        return Lookahead(self.node, rows_of, self.shares)
