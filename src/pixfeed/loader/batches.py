"""Makes the batches of a run of steps, on threads or inline."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.hashing import key_of
from pixfeed.base.threads import ordered_map
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.mapped import stacked
from pixfeed.dataset.nodes import Request
from pixfeed.dataset.sampling import Epoch, Stream
from pixfeed.loader.frameworks import Batch, Output
from pixfeed.loader.schedule import Schedule, Step
from pixfeed.loader.state import Place
from pixfeed.ops.base import Allocate, Draws

# A thread takes steps until it has this much work, so that Python's share of it stays small.
JOB_BYTES = 13 << 20
_JOB_ROWS = 2048


class Job(NamedTuple):
    place: Place
    steps: list[Step]


def refuse_clash(dataset: Dataset, name: str) -> None:
    if name in dataset._layer.names:
        raise ConfigError(
            f"data has a column {name!r}, which the loader adds itself; "
            f"use .rename({name}='...') first"
        )


class Maker:
    """A pure function from a place in the data to batches."""

    def __init__(
        self,
        stream: Stream,
        schedule: Schedule,
        seed: int,
        shuffle: bool,
        output: Output,
        allocate: Allocate,
    ) -> None:
        self.stream, self.schedule, self.seed, self.shuffle = stream, schedule, seed, shuffle
        self.output, self.allocate = output, allocate
        dataset = stream.dataset
        for name in (*stream.extra_columns, *["mask"] * (schedule.remainder == "pad")):
            refuse_clash(dataset, name)
        self.key = key_of(seed, dataset._node.client) if dataset._node.client else seed
        self.row_bytes = dataset._row_bytes(dataset._layer.names)
        known = dataset._node.is_fixed(dataset._layer.names)
        rows = min(_JOB_ROWS, JOB_BYTES // self.row_bytes)
        together = known and not dataset._node.per_batch
        self.steps_per_job = max(1, rows // schedule.batch_size) if together else 1

    def make(self, job: Job) -> list[Batch]:
        dataset, length = self.stream.dataset, self.schedule.length
        if self.schedule.world_size == 1:
            positions = np.arange(job.steps[0].start, job.steps[-1].stop)
        else:
            positions = np.concatenate([np.arange(step.start, step.stop) for step in job.steps])
        number, padded = job.place.epoch, self.schedule.remainder == "pad"
        epoch = Epoch(self.key, number, self.shuffle, number * length + job.place.shift)
        rows, extra = self.stream._locate(epoch, positions % length if padded else positions)
        if padded:
            extra["mask"] = positions < length
        request = Request(Draws(key_of("draws", self.key, number), positions), self.allocate)
        try:
            whole = stacked(dataset._node.fetch(rows, dataset._layer.names, request), request)
        except SlotError as error:
            name = f"row {extra['index'][error.slot]}"
            name += f" of source {extra['source'][error.slot]}" if "source" in extra else ""
            raise dataset._failure(error, rows, name) from error.__cause__
        columns = ({name: whole[name] for name in dataset._layer.names} | whole | extra).items()
        batches, at = [], 0
        for start, stop, _ in job.steps:
            end = at + stop - start
            batches.append(self.output.send({name: values[at:end] for name, values in columns}))
            at = end
        return batches

    def _attempt(self, job: Job) -> tuple[Job, list[Batch], Exception | None]:
        try:
            return job, self.make(job), None
        except Exception as error:
            failure = error
        # Which batches come before an error must not depend on how steps were grouped.
        good: list[Batch] = []
        with contextlib.suppress(Exception):
            for step in job.steps[:-1]:
                good += self.make(Job(job.place, [step]))
        return job, good, failure

    def jobs(self, place: Place, endless: bool, limit: int | None) -> Iterator[Job]:
        while limit != 0:
            steps = itertools.islice(self.schedule.steps(place.position), limit)
            while some := list(itertools.islice(steps, self.steps_per_job)):
                limit = None if limit is None else limit - len(some)
                yield Job(place, some)
            if not endless:
                return
            place = place.next_epoch()

    def run(self, jobs: Iterable[Job], threads: int) -> Generator[tuple[Any, Place], None, None]:
        """Each batch, with the place that follows it."""
        checked = self._checking(jobs)
        with contextlib.closing(ordered_map(self._attempt, checked, threads)) as results:
            for job, batches, failure in results:
                batches.reverse()
                for step in job.steps[: len(batches)]:
                    place = Place(job.place.epoch, step.following, job.place.shift)
                    yield self.output.receive(batches.pop()), place
                if failure is not None:
                    raise failure

    def _checking(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Reading a mapped file that has shrunk would kill the process, so look every epoch."""
        epoch = None
        for job in jobs:
            if job.place.epoch != epoch:
                epoch = job.place.epoch
                self.stream.dataset._check_files()
            yield job
