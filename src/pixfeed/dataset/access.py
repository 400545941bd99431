"""Reads a node's rows, at once or in chunks on threads, and names the row that fails."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.memory import Budget, TooLarge, Workspace
from pixfeed.base.text import is_text
from pixfeed.base.threads import cpu_count, ordered_map
from pixfeed.data.columns import spaced_rows
from pixfeed.data.image_refs import Images
from pixfeed.data.roles import Role
from pixfeed.data.schema import Schema
from pixfeed.data.spec import Lists
from pixfeed.dataset.nodes import Node, Request, Specs, Values
from pixfeed.ops.planner import materialize

Result = TypeVar("Result")

CHUNK_BYTES = 1 << 24
_BUDGET_BYTES = 1 << 28
_INDEX_BYTES = 8


def row_bytes(node: Node, names: Sequence[str]) -> int:
    """Estimate the memory needed to read one row, from its peak size over all stages."""
    return node.weight(tuple(names))[0] + _INDEX_BYTES


def chunks(node: Node, names: Sequence[str], rows: range | None = None) -> Iterator[np.ndarray]:
    rows = range(node.length) if rows is None else rows
    step = max(1, CHUNK_BYTES // row_bytes(node, names))
    return (np.arange(start, min(start + step, rows.stop)) for start in rows[::step])


def _run_within_limit(
    work: Callable[[np.ndarray, Workspace], Result],
    jobs: Iterable[np.ndarray],
    threads: int,
    limit: float,
) -> Generator[tuple[np.ndarray, list[Result]], None, None]:
    """Yield each job with `[result]`, or with `[]` if it needed more than `limit` bytes."""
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
    """Yield each chunk of rows in order, with the result of `work(rows, workspace)`.

    If images vary in size, a chunk's memory is only estimated. One that turns out far larger is
    abandoned and redone row by row, so `work` may see a row twice.
    """
    limit = 4 * CHUNK_BYTES if node.weight(tuple(names))[1] else math.inf
    done = _run_within_limit(work, chunks(node, names, rows), threads, limit)
    with contextlib.closing(done):
        for chunk, results in done:
            if results:
                yield chunk, results.pop()
                continue
            for row, own in _run_within_limit(work, chunk[:, None], threads, limit):
                yield row, own.pop()


# An array for each column, or for a list column a list.
Batch = dict[str, Any]
_SLOW_ROWS = 16


def failure(node: Node, error: SlotError, rows: np.ndarray, name: str = "") -> DataError:
    row = int(rows[error.slot])
    origin = node.origin(row)
    where = name or f"row {row}"
    return DataError(
        f"{where} ({origin}): {error.reason}" if origin else f"{where}: {error.reason}"
    )


@contextlib.contextmanager
def naming_rows(node: Node, rows: np.ndarray) -> Iterator[None]:
    try:
        yield
    except SlotError as error:
        raise failure(node, error, rows) from error.__cause__


def one_array(name: str, values: Images, space: Workspace) -> Any:
    """Stack a column's values into one array. A list column stays a list."""
    made = materialize(values, space)
    if isinstance(made, np.ndarray | Lists) or not made:
        return made
    for slot, image in enumerate(made):
        if image.shape != made[0].shape:
            raise SlotError(
                slot,
                f"its {name} has shape {image.shape}, but the one before has {made[0].shape}. "
                "Give images one size, with .map(T.Resize(256), T.CenterCrop(224)) or "
                ".map(T.RandomResizedCrop(224)), or give the Loader mixed_sizes=",
            )
    return np.stack(made)


def stacked(values: Values, space: Workspace) -> Batch:
    return {
        name: value if type(value) is np.ndarray else one_array(name, value, space)
        for name, value in values.items()
    }


def fetch(node: Node, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
    with naming_rows(node, rows):
        return node.fetch(rows, names, request)


def read_rows(
    node: Node, rows: np.ndarray, names: Sequence[str], request: Request | None = None
) -> Batch:
    request = request or Request(Workspace())
    with naming_rows(node, rows):
        batch = stacked(node.fetch(rows, names, request), request.space)
    return {name: list(v) if isinstance(v, Lists) else v for name, v in batch.items()}


class View(Protocol):
    """The part of `Dataset` that lower modules use, since they cannot import it."""

    node: Node
    schema: Schema

    @property
    def columns(self) -> Specs: ...
    @property
    def roles(self) -> dict[str, Role]: ...
    def __len__(self) -> int: ...


def sample_rows(node: Node, count: int) -> np.ndarray:
    """Return up to `count` evenly spaced rows, or only the first few if rows are slow to read."""
    if node.is_streamed or node.is_foreign:
        return np.arange(min(node.length, count, _SLOW_ROWS))
    return spaced_rows(node.length, count)


def read_all(node: Node, names: Sequence[str]) -> Batch:
    """Read whole columns. Large images are read in chunks on all cores, into one array."""
    specs = [node.specs[name] for name in names]
    has_images = any(spec is None or spec.is_image for spec in specs)
    check_files(node, has_images)
    everything = np.arange(node.length)
    if not has_images or node.length * row_bytes(node, names) <= CHUNK_BYTES:
        return read_rows(node, everything, names)
    first = read_rows(node, everything[:1], names)
    ragged = [name for name in names if isinstance(first[name], list) or is_text(first[name])]
    dense = [name for name in names if name not in ragged]
    whole = first | {k: np.empty((node.length, *first[k].shape[1:]), first[k].dtype) for k in dense}

    def fill(rows: np.ndarray, space: Workspace) -> None:
        # With row 0 in front, a chunk of another size fails like any other mixed batch.
        for name, values in read_rows(node, np.append(0, rows), dense, Request(space)).items():
            whole[name][rows[0] : rows[-1] + 1] = values[1:]

    for _ in sweep(node, names, fill, cpu_count()):
        pass
    return whole | read_rows(node, everything, ragged)


def check_files(node: Node, images_too: bool = True, mapped_too: bool = True) -> None:
    """Raise DataError if a file behind the node has changed since it was opened."""
    for stamp in node.files() if mapped_too else node.unread_files():
        stamp.check()
    if images_too:
        for column, rows in node.loose_columns():
            column.check_rows(rows)
