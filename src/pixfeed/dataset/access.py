"""Reads a node's rows as arrays, and turns a failure at a slot into an error that names the row."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pixfeed.base.cores import cpu_count
from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.base.text import is_text
from pixfeed.dataset import sweeping
from pixfeed.dataset.nodes import Node, Request, Values
from pixfeed.ops.image_refs import Images
from pixfeed.ops.lists import Lists
from pixfeed.ops.planner import materialize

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
    """A column's values as one array. A list column stays a list."""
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


def sample_rows(node: Node, count: int) -> np.ndarray:
    """Up to `count` rows, spread evenly. Rows that are slow to get are fewer, and come first."""
    if node.is_streamed or node.is_foreign:
        return np.arange(min(node.length, count, _SLOW_ROWS))
    return np.linspace(0, node.length - 1, min(node.length, count)).astype(np.int64)


def read_all(node: Node, names: Sequence[str]) -> Batch:
    """Large images are read in chunks, on all cores, straight into their place."""
    specs = [node.specs[name] for name in names]
    has_images = any(spec is None or spec.is_image for spec in specs)
    check_files(node, has_images)
    everything = np.arange(node.length)
    if not has_images or node.length * sweeping.row_bytes(node, names) <= sweeping.CHUNK_BYTES:
        return read_rows(node, everything, names)
    first = read_rows(node, everything[:1], names)
    ragged = [name for name in names if isinstance(first[name], list) or is_text(first[name])]
    dense = [name for name in names if name not in ragged]
    whole = first | {k: np.empty((node.length, *first[k].shape[1:]), first[k].dtype) for k in dense}

    def fill(rows: np.ndarray, space: Workspace) -> None:
        # With row 0 in front, a chunk of another size fails like any other mixed batch.
        for name, values in read_rows(node, np.append(0, rows), dense, Request(space)).items():
            whole[name][rows[0] : rows[-1] + 1] = values[1:]

    for _ in sweeping.sweep(node, names, fill, cpu_count()):
        pass
    return whole | read_rows(node, everything, ragged)


def check_files(node: Node, images_too: bool = True, mapped_too: bool = True) -> None:
    """Raise DataError if a file behind the node has changed since it was opened."""
    for stamp in node.files() if mapped_too else node.unread_files():
        stamp.check()
    if images_too:
        for column, rows in node.loose_columns():
            column.check_rows(rows)
