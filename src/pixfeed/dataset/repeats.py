"""Finds the rows of a dataset that share an image."""

import os
from collections.abc import Iterator

import numpy as np

from pixfeed.data.columns import ArrayColumn, Column
from pixfeed.data.image_columns import DecodedFiles, DecodedInPython, FileRanges, LooseFiles
from pixfeed.data.schema import Schema
from pixfeed.dataset.nodes import ColumnSource, Concat, Node, Renaming, Take, by_part

_NAMES_AT_ONCE = 1 << 14
# A store has no paths to compare, so it keeps the first row of each image in this spare column.
_FIRST_ROW = "same_image_as"


def _files_of(column: Column) -> Column:
    """Return the files that a column was decoded from, or else the column itself."""
    while isinstance(column, DecodedFiles | DecodedInPython):
        column = column.files
    return column


def _may_repeat(node: Node) -> bool:
    """Return whether the tree could repeat an image, without listing a huge source's rows."""
    nodes = node.tree()
    parents = [parent for one in nodes for parent in one.parents]
    columns = [column for one in nodes for column in one.own_columns()]
    columns += [c for one in nodes if isinstance(one, ColumnSource) for c in one.originals.values()]
    return (
        len(set(parents)) < len(parents)
        or any(one.tile_starts is not None for one in nodes)
        or any(isinstance(one, ColumnSource) and _FIRST_ROW in one.columns for one in nodes)
        or any(isinstance(one, Take) and isinstance(one.rows, np.ndarray) for one in nodes)
        or any(isinstance(_files_of(column), LooseFiles | FileRanges) for column in columns)
    )


def _holders(top: Node, image: str) -> Iterator[tuple[Column | Node, np.ndarray, np.ndarray]]:
    """Yield each column or leaf that holds images, its rows, and which rows of `top` they are."""
    everything = np.arange(top.length)
    stack = [(top, image, everything, everything)]
    while stack:
        node, name, rows, slots = stack.pop()
        if isinstance(node, ColumnSource) and name in node.columns and _FIRST_ROW in node.columns:
            yield node, node.columns[_FIRST_ROW].values(rows), slots
        elif isinstance(node, ColumnSource) and name in node.columns:
            yield _files_of(node.originals.get(name, node.columns[name])), rows, slots
        elif isinstance(node, Renaming) and name in node.sources:
            source = node.sources[name]
            if isinstance(source, str):
                stack.append((node.parents[0], source, rows, slots))
            else:
                yield _files_of(source), rows, slots
        elif isinstance(node, Concat):
            for number, some, own in by_part(node.starts, rows):
                stack.append((node.parents[number], name, own, slots[some]))
        elif len(routes := node.route(rows)) == 1 and len(routes[0][1]) == len(rows):
            stack.append((routes[0][0], name, routes[0][1], slots))
        else:
            yield node, rows, slots


def _hashes(holder: Column | Node, rows: np.ndarray) -> np.ndarray:
    """Hash each image's path, or its offset in an archive, or else its row in the holder."""
    if isinstance(holder, LooseFiles):
        chunks = np.array_split(rows, len(rows) // _NAMES_AT_ONCE + 1)
        paths = (path for chunk in chunks for path in holder.paths.values(chunk).tolist())
        return np.fromiter(map(hash, map(os.path.normpath, paths)), np.int64, len(rows))
    if isinstance(holder, FileRanges):
        archives = np.array([hash(stamp.path) for stamp in holder.files], np.int64)
        ranges = holder.index.values(rows)
        return np.asarray(archives[ranges[:, 0]] ^ ranges[:, 1])
    return np.asarray(rows ^ hash(f"in memory at {id(holder)}"))


def first_rows(node: Node, image: str) -> np.ndarray | None:
    """Return, for each row, the first row with the same image, or None if no image repeats.

    Two rows have the same image if they name one file, or are views of one row of a source.
    """
    if not _may_repeat(node):
        return None
    hashes = np.empty(node.length, np.int64)
    for holder, rows, slots in _holders(node, image):
        hashes[slots] = _hashes(holder, rows)
    if np.diff(np.sort(hashes)).all():
        return None
    _, firsts, owners = np.unique(hashes, return_index=True, return_inverse=True)
    return np.asarray(firsts[owners])


def recorded(node: Node, schema: Schema) -> tuple[Node, Schema]:
    """Add a spare column that records which rows share an image, so that packing keeps it."""
    firsts = first_rows(node, schema.image_key) if schema.image_key in node.specs else None
    if firsts is None or node.is_streamed:
        return node, schema
    sources: dict[str, str | Column] = {name: name for name in node.specs}
    spare = tuple(dict.fromkeys([*schema.spare, _FIRST_ROW]))
    return Renaming(node, sources | {_FIRST_ROW: ArrayColumn(firsts)}), schema.replace(spare=spare)
