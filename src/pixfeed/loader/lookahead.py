"""Looks ahead in a loader's order, to fetch streamed shards in time and let them go after."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pixfeed.base import system
from pixfeed.base.errors import DataError
from pixfeed.dataset.nodes import Node
from pixfeed.dataset.streamed import PAUSE, Streamed, Supply, Turn, Urgency

Job = TypeVar("Job")
Use = tuple[Supply, int]

_FETCHERS, _SECONDS_TO_LET_GO = 8, 1
# The horizon grows by so many jobs for each that is started, so that the first does not wait.
_JOBS_AT_A_TIME, _MOST_JOBS = 16, 8192

# All plans share one lock, which a fork waits for, so that the child can go on with its loop.
_LOCK = threading.RLock()
system.hold_during_fork(_LOCK)


class Share(NamedTuple):
    """What one rank may take of a supply's cache, for what it reads and fetches ahead."""

    shards: int
    bytes: int


class _PlannedTurn(Turn):
    def __init__(self, plan: "Lookahead[Job]", uses: list[Use]) -> None:
        self.plan, self.uses, self.stopped = plan, uses, plan.stopped

    def is_next(self) -> bool:
        return self.plan.is_next(self)

    def done(self, supply: Supply, shard: int) -> None:
        self.plan.strike(self, [(supply, shard)])

    def finish(self) -> None:
        self.plan.strike(self, list(self.uses))


class Lookahead(Generic[Job]):
    """For one run of jobs. `rows_of` gives the rows of `node` that a job will read."""

    def __init__(
        self, node: Node, rows_of: Callable[[Job], np.ndarray], shares: Mapping[Supply, Share]
    ) -> None:
        self._node, self._rows_of, self._shares = node, rows_of, shares
        self.stopped = threading.Event()
        self._changed = threading.Condition(_LOCK)
        # These dicts keep their order, which is that of first use.
        self._turns: dict[_PlannedTurn, None] = {}  # those with something left to read
        self._reads: collections.Counter[Use] = collections.Counter()  # how many each has left
        self._unfetched: dict[Use, None] = {}
        self._first: _PlannedTurn | None = None
        self._choosing = threading.Lock()

    def _turn_for(self, job: Job) -> _PlannedTurn:
        leaves = (it for it in self._node.descend(self._rows_of(job)) if not it[0].parents)
        uses = [
            (leaf.supply, shard)
            for leaf, rows in leaves
            if isinstance(leaf, Streamed)
            for shard in leaf.shards_of(rows)
        ]
        turn = _PlannedTurn(self, uses)
        with self._changed:
            new = [use for use in uses if use not in self._reads]
            self._reads.update(uses)
            self._unfetched |= dict.fromkeys(new)
            self._turns |= {turn: None} if uses else {}
            self._first = self._first or turn
            self._publish(new)
        return turn

    def _publish(self, changed: list[Use]) -> None:
        for supply in {supply for supply, _ in changed}:
            supply.expect(self, [shard for own, shard in self._reads if own is supply])
            self._changed.notify_all()

    def turns(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Turn]]:
        """Each job with its turn, which must be `finish`ed."""
        jobs, ahead = iter(jobs), collections.deque[tuple[Job, Turn]]()
        most_shards = sum(share.shards for share in self._shares.values())
        for _ in range(_FETCHERS):
            threading.Thread(target=self._fetch_ahead, name="pixfeed", daemon=True).start()
        while True:
            for _ in range(_JOBS_AT_A_TIME):
                is_far = len(self._reads) > most_shards or len(ahead) >= _MOST_JOBS
                if (is_far and len(ahead) > 1) or (job := next(jobs, None)) is None:
                    break
                ahead.append((job, self._turn_for(job)))
            if not ahead:
                return
            yield ahead.popleft()

    def is_next(self, turn: _PlannedTurn) -> bool:
        with self._changed:
            return turn not in self._turns or next(iter(self._turns)) is turn

    def strike(self, turn: _PlannedTurn, uses: list[Use]) -> None:
        """These reads are over."""
        with self._changed:
            spent = []
            for use in uses:
                if use in turn.uses and not self.stopped.is_set():
                    turn.uses.remove(use)
                    self._unfetched.pop(use, None)
                    self._reads[use] -= 1
                    if not self._reads[use]:
                        del self._reads[use]
                        spent.append(use)
            if not turn.uses:
                self._turns.pop(turn, None)
                if turn is self._first:
                    self._changed.notify_all()
            self._publish(spent)

    def _may_start(self) -> Use | None:
        use = next(iter(self._unfetched), None)
        if use is None or (self._first and self._first.uses and use not in self._first.uses):
            return None  # the first batch has all the bandwidth to itself
        supply, shard = use
        taken = [k for own, k in self._reads if own is supply and (own, k) not in self._unfetched]
        fits = supply.kept[[*taken, shard]].sum() <= self._shares[supply].bytes
        return use if fits else None

    def _claim_next(self) -> Use | None:
        """Room is made in the order of use, so that a later shard never takes an earlier's."""
        with self._choosing:
            while True:
                with self._changed:
                    while not self.stopped.is_set() and (use := self._may_start()) is None:
                        self._changed.wait()
                if self.stopped.is_set() or use is None:
                    return None
                if use[0].claim(use[1], Urgency.AHEAD):
                    with self._changed:
                        self._unfetched.pop(use, None)
                    return use
                self.stopped.wait(2 * PAUSE)

    def _fetch_ahead(self) -> None:
        # Whatever fails here fails again at the shard's turn, where the caller hears of it.
        with contextlib.suppress(Exception):
            while (use := self._claim_next()) is not None:
                supply, shard = use
                with contextlib.suppress(Exception):
                    supply.opened(shard, self.stopped)
                supply.release(shard, was_read=False)

    def close(self) -> None:
        with self._changed:
            self.stopped.set()
            self._changed.notify_all()
        # The garbage collector may be calling, on a thread that already holds a supply's lock.
        letting_go = threading.Thread(target=self._let_go, name="pixfeed", daemon=True)
        with contextlib.suppress(RuntimeError):  # at exit, which lets go of everything anyway
            if threading.main_thread().is_alive():
                letting_go.start()
                letting_go.join(_SECONDS_TO_LET_GO)

    def _let_go(self) -> None:
        for supply in self._shares:
            with contextlib.suppress(DataError):  # a full disk, which the loop has reported
                supply.expect(self, [])
