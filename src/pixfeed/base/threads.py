"""An ordered parallel map whose threads end with it, and the default number of threads."""

import math
import os
import threading
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from queue import SimpleQueue
from typing import Generic, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def cpu_count() -> int:
    """Cores that this process may use, by its affinity and its cgroup's quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return max(1, math.ceil(min(cores, cgroup_quota())))


def cgroup_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """The tightest CPU quota, in cores, of this process's cgroup and those above it."""

    def words(path: Path) -> list[str]:
        try:
            return path.read_text().split()
        except OSError:
            return []

    own = Path(next((line[4:] for line in words(membership) if line.startswith("0::/")), ""))
    quotas = [words(root / folder / "cpu.max") for folder in (own, *own.parents)]
    quotas.append(words(root / "cpu/cpu.cfs_quota_us") + words(root / "cpu/cpu.cfs_period_us"))
    limits = [int(q[0]) / int(q[1]) for q in quotas if len(q) == 2 and q[0].isdigit()]
    return min(limits, default=math.inf)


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
        if self.error is not None:
            raise self.error
        return self.result


def ordered_map(
    work: Callable[[Job], Result], jobs: Iterable[Job], threads: int, ahead: int = 2
) -> Generator[Result, None, None]:
    """`map(work, jobs)` on threads, with at most `threads + ahead` results in hand.

    An executor would not do: its threads are joined at exit, which hangs a program that ends
    with an iterator still open, and its futures cost more than a small batch does.
    """
    if threads == 0:
        yield from map(work, jobs)
        return
    queue: SimpleQueue[_Task[Job, Result] | None] = SimpleQueue()
    stopped = False

    def serve() -> None:
        while (task := queue.get()) is not None and not stopped:
            try:
                task.result = work(task.job)
            except BaseException as error:
                task.error = error
            task.done.release()
            del task

    workers: list[threading.Thread] = []
    waiting: list[_Task[Job, Result]] = []
    try:
        for job in jobs:
            waiting.append(_Task(job))
            queue.put(waiting[-1])
            if len(workers) < threads:
                workers.append(threading.Thread(target=serve, name="pixfeed", daemon=True))
                workers[-1].start()
            if len(waiting) >= threads + ahead:
                yield waiting.pop(0).take()
        while waiting:
            yield waiting.pop(0).take()
    finally:
        stopped = True
        waiting.clear()
        for _ in workers:
            queue.put(None)
        if threading.main_thread().is_alive():  # at exit, daemon threads no longer run
            for worker in workers:
                if worker.is_alive() and worker is not threading.current_thread():
                    worker.join()
