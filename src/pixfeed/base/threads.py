"""Counts the usable CPU cores, and provides an ordered parallel map on short-lived threads."""

import collections
import math
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from queue import SimpleQueue
from typing import Generic, TypeVar


def cpu_count() -> int:
    """Count the cores that this process may use, given its affinity and its cgroup's quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return max(1, math.ceil(min(cores, cgroup_quota())))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def cgroup_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """Return the tightest CPU quota, in cores, of this process's cgroup and its ancestors.

    The libraries that count cores read only the root, and so miss a batch job's nested quota.
    """
    quotas = []
    for line in _words(membership) or ["0::/", "1:cpu:/"]:
        controllers, _, group = line.partition(":")[2].partition(":")
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            if not controllers:  # version 2
                quotas.append(_words(root / folder / "cpu.max"))
            elif "cpu" in controllers.split(","):
                names = "cpu.cfs_quota_us", "cpu.cfs_period_us"
                quotas.append([w for name in names for w in _words(root / "cpu" / folder / name)])
    limits = [int(q[0]) / int(q[1]) for q in quotas if len(q) == 2 and q[0].isdigit()]
    return min(limits, default=math.inf)


Job = TypeVar("Job")
Result = TypeVar("Result")


# How long a map that is closed early waits for running jobs. Slower ones finish on their own.
_GRACE_SECONDS = 1.0


class _Task(Generic[Job, Result]):
    __slots__ = ("done", "error", "job", "result")
    result: Result

    def __init__(self, job: Job) -> None:
        self.job = job
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def take(self) -> Result:
        self.done.acquire()
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None  # or the traceback and this task would keep each other alive


class _Workers(Generic[Job, Result]):
    """Threads that serve one queue. They exist only in the process that made them."""

    def __init__(self, work: Callable[[Job], Result], most: int) -> None:
        self._work, self._most = work, most
        self.process = os.getpid()
        self._queue: SimpleQueue[_Task[Job, Result] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stopped = False

    def _serve(self) -> None:
        while (task := self._queue.get()) is not None and not self._stopped:
            try:
                task.result = self._work(task.job)
            except BaseException as error:
                task.error = error
            task.done.release()
            del task

    def submit(self, job: Job, in_flight: int) -> _Task[Job, Result]:
        """Queue a job, and add a thread if there are fewer threads than jobs in flight."""
        task: _Task[Job, Result] = _Task(job)
        self._queue.put(task)
        if len(self._threads) < min(self._most, in_flight + 1):
            thread = threading.Thread(target=self._serve, name="pixfeed", daemon=True)
            thread.start()
            self._threads.append(thread)
        return task

    def stop(self) -> None:
        self._stopped = True
        for _ in self._threads:
            self._queue.put(None)
        if not threading.main_thread().is_alive():  # at exit, daemon threads no longer run
            return
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0.0, deadline - time.monotonic()))


def ordered_map(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    threads: int,
    most_in_flight: Callable[[], int] | None = None,
) -> Generator[Result, None, None]:
    """Run `map(work, jobs)` on threads. A forked child may continue the iteration.

    At most `threads + 2` jobs are running or waiting to be consumed, and no more than
    `most_in_flight()`, which is called for each job.

    An executor would not do: its threads are joined at exit, which hangs a program that ends with
    an iterator still open, and its futures cost more than a small batch does.
    """
    if threads == 0:
        yield from map(work, jobs)
        return
    workers = _Workers(work, threads)
    waiting: collections.deque[_Task[Job, Result]] = collections.deque()

    def oldest() -> Result:
        nonlocal workers
        if workers.process != os.getpid():  # a fork copies no threads
            workers = _Workers(work, threads)
            for position, task in enumerate(list(waiting)):
                waiting[position] = workers.submit(task.job, position)
        return waiting.popleft().take()

    def is_full() -> bool:
        too_many = most_in_flight is not None and len(waiting) >= most_in_flight()
        return too_many or len(waiting) >= threads + 2

    try:
        for job in jobs:
            waiting.append(workers.submit(job, len(waiting)))
            while waiting and is_full():
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        waiting.clear()
        workers.stop()


def in_background(work: Callable[[Job], Result], job: Job) -> Result:
    """Run `work(job)` on another thread, so that Ctrl-C always reaches this one."""
    (result,) = ordered_map(work, [job], 1)
    return result
