"""Tracks the memory that jobs use, so that the jobs in flight stay within a limit."""

import collections
import math
from collections.abc import Callable

import numpy as np

Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]


class TooLarge(Exception):
    """Raised when a job exceeds its workspace's limit and must be redone in smaller parts."""


class Workspace:
    """One job's allocator and thread count, and a record of the memory and time it has used."""

    __slots__ = ("_allocate", "decoding", "held", "limit", "reading", "scratch", "threads")

    def __init__(
        self, allocate: Allocate = np.empty, threads: int = 1, limit: float = math.inf
    ) -> None:
        self._allocate, self.threads, self.limit = allocate, threads, limit
        self.held = 0  # bytes that may live as long as the job
        self.scratch = 0  # the most that one thread needed for one image
        self.reading = self.decoding = 0.0  # seconds

    def charge(self, size: int) -> None:
        self.held += size
        if self.held > self.limit:
            raise TooLarge

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        self.charge(math.prod(shape) * dtype.itemsize)
        return self._allocate(shape, dtype)


class Budget:
    """An estimate of how many jobs fit in `limit` bytes, based on the largest recent job.

    Two jobs are always allowed. `guess` is a job's size until one has been measured. If it is None,
    only two jobs start until then.
    """

    def __init__(self, limit: int, guess: int | None) -> None:
        self.limit = limit
        held = limit if guess is None else guess
        self._largest = (held, 0)  # the largest job's held and scratch bytes
        self._recent: collections.deque[tuple[int, int]] = collections.deque(maxlen=64)

    def record(self, workspace: Workspace) -> None:
        taken = workspace.held, workspace.scratch
        self._recent.append(taken)
        if taken != self._largest:  # jobs are nearly always alike
            self._largest = max(self._recent, key=sum)

    def most_jobs(self) -> int:
        return max(2, self.limit // max(1, sum(self._largest)))

    def threads_per_job(self, threads: int) -> int:
        """Return the threads for each job, which are several if fewer jobs fit than threads."""
        scratch = self._largest[1]
        affordable = min(threads, self.limit // scratch) if scratch else threads
        return max(1, -(-affordable // self.most_jobs()))
