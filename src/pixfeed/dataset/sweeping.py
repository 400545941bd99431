"""Goes through a dataset's rows in chunks, on threads, in memory that is bounded in bytes."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from pixfeed.base.memory import Budget, TooLarge, Workspace
from pixfeed.base.threads import ordered_map
from pixfeed.dataset.nodes import Node

Result = TypeVar("Result")

CHUNK_BYTES = 1 << 24
_BUDGET_BYTES = 1 << 28
_INDEX_BYTES = 8


def row_bytes(node: Node, names: Sequence[str]) -> int:
    """Roughly what a row costs to make: the most that its columns weigh at any stage."""
    return node.weight(tuple(names))[0] + _INDEX_BYTES


def chunks(node: Node, names: Sequence[str], rows: range | None = None) -> Iterator[np.ndarray]:
    rows = range(node.length) if rows is None else rows
    step = max(1, CHUNK_BYTES // row_bytes(node, names))
    return (np.arange(start, min(start + step, rows.stop)) for start in rows[::step])


def _measured(
    work: Callable[[np.ndarray, Workspace], Result],
    jobs: Iterable[np.ndarray],
    threads: int,
    limit: float,
) -> Generator[tuple[np.ndarray, list[Result]], None, None]:
    """Each job with its result, or with none if it took more than `limit` bytes."""
    budget = Budget(_BUDGET_BYTES, None)

    def attempt(rows: np.ndarray) -> tuple[np.ndarray, list[Result], Workspace]:
        space = Workspace(limit=limit if len(rows) > 1 else math.inf)
        try:
            return rows, [work(rows, space)], space
        except TooLarge:
            return rows, [], space

    with contextlib.closing(ordered_map(attempt, jobs, threads, budget.most_jobs)) as attempts:
        for rows, results, space in attempts:
            budget.record(space)
            yield rows, results


def sweep(
    node: Node,
    names: Sequence[str],
    work: Callable[[np.ndarray, Workspace], Result],
    threads: int,
    rows: range | None = None,
) -> Generator[tuple[np.ndarray, Result], None, None]:
    """Each chunk of rows in order, with `work(rows, workspace)`, which may be called twice.

    Where images vary in size a chunk's weight is a guess, so one that turns out far heavier is
    abandoned and done row by row.
    """
    limit = 4 * CHUNK_BYTES if node.weight(tuple(names))[1] else math.inf
    with contextlib.closing(_measured(work, chunks(node, names, rows), threads, limit)) as done:
        for chunk, results in done:
            if results:
                yield chunk, results.pop()
                continue
            for row, own in _measured(work, chunk[:, None], threads, limit):
                yield row, own.pop()
