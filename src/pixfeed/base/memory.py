"""Counts the bytes that jobs take, so that those in hand stay within a limit."""

import collections
import math
from collections.abc import Callable

import numpy as np

Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]


class TooLarge(Exception):
    """A job passed its workspace's limit, and must be done again in smaller parts."""


class Workspace:
    """Where one job gets its arrays, how many threads it may use, and what it has taken."""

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
    """Says how many jobs fit in `limit` bytes, by the largest of the recent ones.

    Two always do. `guess` is a job's size until one has been measured; with None, only those two
    start.
    """

    def __init__(self, limit: int, guess: int | None) -> None:
        self.limit = limit
        self._largest = limit if guess is None else guess, 0
        self._recent: collections.deque[tuple[int, int]] = collections.deque(maxlen=64)

    def record(self, workspace: Workspace) -> None:
        taken = workspace.held, workspace.scratch
        self._recent.append(taken)
        if taken != self._largest:  # jobs are nearly always alike
            self._largest = max(self._recent, key=sum)

    def most_jobs(self) -> int:
        return max(2, self.limit // max(1, sum(self._largest)))

    def threads_per_job(self, threads: int) -> int:
        """When fewer jobs fit than there are threads, each job shares its images among several."""
        scratch = self._largest[1]
        affordable = min(threads, self.limit // scratch) if scratch else threads
        return max(1, -(-affordable // self.most_jobs()))
