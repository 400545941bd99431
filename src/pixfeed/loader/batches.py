"""Builds the batches for a sequence of steps, on threads or inline."""

import collections
import contextlib
import copy
import functools
import itertools
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.hashing import key_of
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import Allocate, Budget, Workspace
from pixfeed.base.text import text_array
from pixfeed.base.threads import ordered_map
from pixfeed.dataset import access
from pixfeed.dataset.access import row_bytes
from pixfeed.dataset.blocks import SortedWatch
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Node, Request, streamed_leaf
from pixfeed.dataset.sampled import Sampled
from pixfeed.dataset.samplers import Epoch
from pixfeed.loader import finishing
from pixfeed.loader.frameworks import Batch, Output
from pixfeed.loader.schedule import BatchSpan, Schedule
from pixfeed.loader.shaping import Shaping
from pixfeed.loader.state import Cursor
from pixfeed.loader.stats import Stats
from pixfeed.ops.base import RowKeys

# The target size of a job: large enough to hide Python's overhead, small enough to keep memory low.
JOB_BYTES = 19 * 2**20
_LABELS_SAMPLED = 1 << 14
_JOB_ROWS = 2048
# Jobs that decode images grow to this duration, as long as an epoch keeps `_LEAST_JOBS` of them.
_JOB_SECONDS = 0.1
_LEAST_JOBS = 32
PREFETCH_BYTES = 1 << 30
_NO_PADDING = Shaping()


class Job(NamedTuple):
    """The steps of one epoch that a thread builds together."""

    cursor: Cursor
    steps: list[BatchSpan]
    ticket: Any = None  # a ReadTicket, set when the job starts, if any shards are streamed


class _Outcome(NamedTuple):
    job: Job
    batches: list[Batch]
    failures: list[Exception]  # at most one, popped to be raised so that no cycle keeps it alive
    space: Workspace
    seconds: float


def _prefetch_one(items: Iterator[Any]) -> Iterator[Any]:
    """Yield the items, fetching one ahead. An error is raised after the items before it."""
    held: collections.deque[Any] = collections.deque()
    try:
        for item in items:
            held.append(item)
            if len(held) == 2:
                yield held.popleft()
    except Exception:
        yield from held
        raise
    yield from held


def _refitted(texts: np.ndarray) -> np.ndarray:
    """Rebuild a text array, so that its dtype does not depend on the other steps of its job."""
    return text_array(texts.ravel().tolist()).reshape(texts.shape)


def refuse_clash(dataset: Dataset, name: str, remedy: str = "") -> None:
    if name in dataset.schema.names:
        raise ConfigError(
            f"data has a column {name!r}, which the loader adds itself; "
            f"use .rename({name}='...') first{remedy}"
        )


class BatchBuilder:
    """A pure function from a position in the data to batches."""

    def __init__(
        self,
        data: Sampled,
        schedule: Schedule,
        seed: int,
        shuffle: bool,
        output: Output,
        allocate: Allocate,
        prefetch_bytes: int = PREFETCH_BYTES,
        shaping: Shaping = _NO_PADDING,
    ) -> None:
        dataset = self.dataset = data.dataset
        self.sampler = data.sampler.for_batches(schedule.batch_size, schedule.world_size)
        self.schedule, self.seed, self.shuffle = schedule, seed, shuffle
        self.allocate, self.shaping = allocate, shaping
        self._set_output(output)
        for name in (*self.sampler.extra_columns, *shaping.added_columns(dataset)):
            refuse_clash(dataset, name)
        if schedule.remainder == "pad":
            refuse_clash(dataset, shaping.mask_name, ", or pass mask_name=")
        self.key = key_of(seed, dataset.hints.scope) if dataset.hints.scope else seed
        self.row_bytes = row_bytes(dataset.node, dataset.schema.names)
        is_fixed = dataset.node.is_fixed(dataset.schema.names)
        rows = min(_JOB_ROWS, min(JOB_BYTES, prefetch_bytes // 2) // self.row_bytes)
        can_group = is_fixed and not dataset.node.per_batch and not self.sampler.has_fillers
        self.steps_per_job = max(1, rows // schedule.batch_size) if can_group else 1
        self.prefetch_bytes = prefetch_bytes
        self._may_grow = can_group and not dataset.node.is_streamed
        sources = self.sampler.sources(dataset.node) if self.sampler.blocks else ()
        self._watches = [
            SortedWatch(blocks, functools.partial(self._class_shares, source), schedule.batch_size)
            for blocks, source in zip(self.sampler.blocks, sources, strict=True)
        ]
        self._prefetcher = None
        if leaf := streamed_leaf(dataset.node):
            ranks = schedule.world_size
            self._prefetcher = leaf.prefetcher(dataset.node, self.sampler, shuffle, ranks)
            steps = self._prefetcher.most_rows // (schedule.batch_size * ranks)
            self.steps_per_job = min(self.steps_per_job, max(1, steps))

    @cached_property
    def _budget(self) -> Budget:
        dataset = self.dataset
        is_guess = dataset.node.weight(dataset.schema.names)[1]
        job_bytes = self.steps_per_job * self.schedule.batch_size * self.row_bytes
        return Budget(self.prefetch_bytes, None if is_guess else job_bytes)

    def _set_output(self, output: Output) -> None:
        """Set the output, and move the last transforms to its device if it is an accelerator."""
        self.output, self._node = output, self.dataset.node
        self._finishes: dict[str, finishing.Finish] = {}
        if output.is_accelerator and self.shaping.mixed_sizes is None:
            self._node, self._finishes = finishing.split(self._node)

    def _grow_jobs(self, done: _Outcome) -> None:
        """Resize jobs by the measured cost of decoding, which is not known in advance."""
        if self._may_grow and done.space.decoding and done.batches:
            share = min(_JOB_SECONDS / done.seconds, 3 * JOB_BYTES / (done.space.held + 1))
            most = min(self.schedule.count(), self.prefetch_bytes // JOB_BYTES * 4) // _LEAST_JOBS
            self.steps_per_job = max(1, min(int(share * len(done.batches)), most))

    def giving(self, output: Output) -> "BatchBuilder":
        """Return a builder of the same batches for another framework or device."""
        twin = copy.copy(self)
        twin._budget = self._budget
        twin._set_output(output)
        return twin

    def _positions(self, job: Job, epoch: Epoch) -> np.ndarray:
        if self.sampler.blocks:
            return np.concatenate([self._in_lanes(step, epoch) for step in job.steps])
        if self.schedule.world_size == 1:
            return np.arange(job.steps[0].start, job.steps[-1].stop)
        return np.concatenate([np.arange(step.start, step.stop) for step in job.steps])

    def _in_lanes(self, step: BatchSpan, epoch: Epoch) -> np.ndarray:
        """Return this rank's positions in a global batch sorted by lane, with padding last."""
        positions = np.arange(step.first, step.end)
        real = self.schedule.length - step.first
        positions[:real] = self.sampler.by_lane(epoch, positions[:real])
        return positions[step.start - step.first : step.stop - step.first]

    def _locate(self, job: Job) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Return a job's positions, its rows, and the columns that the loader adds."""
        length, number = self.schedule.length, job.cursor.epoch
        epoch = Epoch(self.key, number, self.shuffle, number * length + job.cursor.shift)
        positions = self._positions(job, epoch)
        padded = self.schedule.remainder == "pad"
        is_real = positions < length if padded else None
        if self.sampler.has_fillers:
            is_real = ~self.sampler.fillers(epoch, positions)
            if not padded:
                positions = positions[is_real]
        real = self.sampler.padding(positions, length) if padded else positions
        rows, extra = self.sampler.locate(epoch, real)
        if padded and is_real is not None:
            extra[self.shaping.mask_name] = is_real
        return positions, rows, extra

    def make(self, job: Job, space: Workspace | None = None) -> list[Batch]:
        dataset, names = self.dataset, self.dataset.schema.names
        positions, rows, extra = self._locate(job)
        row_keys = RowKeys(key_of("draws", self.key, job.cursor.epoch), positions)
        space = space or Workspace(self.output.allocate or self.allocate)
        request = Request(space, row_keys, ticket=job.ticket)
        try:
            whole = self.shaping.batch(dataset, self._node.fetch(rows, names, request), space)
        except SlotError as error:
            name = f"row {extra['index'][error.slot]}"
            if "source" in extra:
                name += f" of source {extra['source'][error.slot]}"
            raise access.failure(dataset.node, error, rows, name) from error.__cause__
        if self._watches:
            self._check_order(rows, whole.get(dataset.schema.label_key or ""), extra.get("source"))
        columns = ({name: whole[name] for name in names} | whole | extra).items()
        long_texts = [k for k, v in whole.items() if type(v) is np.ndarray and v.dtype.hasobject]
        batches = []
        start = 0
        for step in job.steps:
            end = start + step.stop - step.start
            batch, part = {}, slice(start, end)
            for name, values in columns:
                batch[name] = values[part]
            for name in long_texts:
                batch[name] = _refitted(batch[name])
            batches.append(self.output.prepare(batch))
            start = end
        return batches

    def _class_shares(self, source: Node) -> np.ndarray:
        """Estimate class frequencies from a sample, or as uniform if labels are not local."""
        key = self.dataset.schema.label_key or ""
        if source.is_streamed or source.is_foreign:
            if len(self._watches) > 1:  # each source of a mix may have only some of the classes
                return np.empty(0)
            classes = len(self.dataset.classes or ())
            return np.full(classes, 1 / max(classes, 1))
        labels = access.read_rows(source, access.sample_rows(source, _LABELS_SAMPLED), [key])[key]
        return np.asarray(np.unique(labels, return_counts=True)[1] / len(labels))

    def _check_order(self, rows: np.ndarray, labels: object, sources: np.ndarray | None) -> None:
        if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iu":
            for number, watch in enumerate(self._watches):
                if not watch.is_over:
                    own = slice(None) if sources is None else sources == number
                    watch.see(rows[own], labels[own])

    def _attempt(self, threads: int, job: Job) -> "_Outcome":
        allocate = self.output.allocate or self.allocate
        space = Workspace(allocate, self._budget.threads_per_job(threads))
        start = time.perf_counter()
        try:
            return _Outcome(job, self.make(job, space), [], space, time.perf_counter() - start)
        except Exception as error:
            # Which batches come before an error must not depend on how steps were grouped.
            good: list[Batch] = []
            with contextlib.suppress(Exception):
                for step in job.steps[:-1]:
                    good += self.make(job._replace(steps=[step]))
            return _Outcome(job, good, [error], space, time.perf_counter() - start)
        finally:
            if job.ticket is not None:
                job.ticket.finish()

    def jobs(self, cursor: Cursor, endless: bool, limit: int | None) -> Iterator[Job]:
        while limit != 0:
            steps = itertools.islice(self.schedule.steps(cursor.position), limit)
            while some := list(itertools.islice(steps, self.steps_per_job)):
                limit = None if limit is None else limit - len(some)
                yield Job(cursor, some)
            if not endless:
                return
            cursor = cursor.next_epoch()

    def _sent(
        self, jobs: Iterable[Job], threads: int, stats: Stats
    ) -> Generator[tuple[Any, Cursor], None, None]:
        attempt = functools.partial(self._attempt, threads)
        with contextlib.ExitStack() as stack:
            plan = None
            if self._prefetcher is not None:
                plan = self._prefetcher.lookahead(lambda job: self._locate(job)[1])
                jobs = (job._replace(ticket=ticket) for job, ticket in plan.with_tickets(jobs))
            outcomes = ordered_map(attempt, self._checking(jobs), threads, self._budget.most_jobs)
            stack.callback(outcomes.close)
            if plan:
                stack.callback(plan.close)  # first, so that threads that wait for shards give up
            for outcome in outcomes:
                job, batches, failures, space, seconds = outcome
                self._budget.record(space)
                self._grow_jobs(outcome)
                stats.reading += space.reading
                stats.decoding += space.decoding
                stats.transforming += max(0.0, seconds - space.reading - space.decoding)
                batches.reverse()
                for step in job.steps[: len(batches)]:
                    stats.images += step.stop - step.start
                    cursor = Cursor(job.cursor.epoch, step.following, job.cursor.shift)
                    yield self.output.send(batches.pop()), cursor
                if failures:
                    raise failures.pop()

    def run(
        self, jobs: Iterable[Job], threads: int, stats: Stats
    ) -> Generator[tuple[Any, Cursor], None, None]:
        """Yield each batch with the cursor that follows it."""
        self.output.start()
        with contextlib.closing(self._sent(jobs, threads, stats)) as sending:
            early = threads > 0 and self.output.sends_early
            asked = time.perf_counter()
            for sent, cursor in _prefetch_one(sending) if early else sending:
                stats.batches += 1
                stats.waited += time.perf_counter() - asked
                yield self._finished(self.output.receive(sent)), cursor
                asked = time.perf_counter()

    def _finished(self, batch: Batch) -> Batch:
        for name, finish in self._finishes.items():
            if name in batch:
                batch[name] = self.output.finish(batch[name], finish)
        return batch

    def _checking(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield the jobs, checking as each epoch starts that no file has changed."""
        epoch = None
        for job in jobs:
            if job.cursor.epoch != epoch:
                epoch = job.cursor.epoch
                # A client's loader lives for a few batches, whose reads check the mapped files.
                access.check_files(self.dataset.node, mapped_too=not self.dataset.hints.scope)
            yield job
