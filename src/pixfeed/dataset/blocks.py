"""The row order of `shuffle="blocks"`, which reads only a few shards at a time.

The shards are shuffled, concatenated and cut into `window` lanes of equal length. Positions take a
row from each lane in turn, and a shard gives its rows in a shuffled order. So each lane has one
shard open, and a rank that reads only some lanes needs only their shards.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest, key_of
from pixfeed.dataset.nodes import Concat, Node, Shuffle, Take

# The default window is a sixteenth of the shards, within these bounds, which affect the order.
_SHARDS_PER_LANE, _FEWEST_LANES, _MOST_LANES = 16, 4, 64
# A source that has no shards is cut into this many blocks, or more if they would be longer.
_USUAL_BLOCKS, _LONGEST_BLOCK = 1024, 4096


class Runs(NamedTuple):
    """Blocks of rows that are stored together. Block k is `starts[k]` to `starts[k + 1]`.

    A view that scatters its source's rows has a `table` of its own rows in the stored order.
    """

    starts: np.ndarray
    table: np.ndarray | None = None

    def rows(self, indices: np.ndarray) -> np.ndarray:
        return indices if self.table is None else np.asarray(self.table[indices])


def _of_leaf(node: Node) -> Runs:
    step = min(max(1, node.length // _USUAL_BLOCKS), _LONGEST_BLOCK)
    if node.shard_rows is None:
        return Runs(np.append(np.arange(0, node.length, step), node.length))
    return Runs(np.unique(np.cumsum([0, *node.shard_rows])))


def _of_view(node: Take, parent: Runs) -> Runs:
    taken = node.rows
    if parent.table is None and isinstance(taken, range) and taken.step > 0:
        starts = -((taken.start - parent.starts) // taken.step)
        return Runs(np.unique(starts.clip(0, node.length)))
    indices = node.lookup(np.arange(node.length))
    indices = indices if parent.table is None else np.argsort(parent.table)[indices]
    order = np.argsort(indices, kind="stable")
    starts = np.unique(np.searchsorted(indices[order], parent.starts))
    return Runs(starts, order if (np.diff(indices) < 0).any() else None)


def _of_concat(node: Concat, parts: list[Runs]) -> Runs:
    pairs = list(zip(parts, node.starts, strict=False))
    starts = np.unique(np.concatenate([part.starts + at for part, at in pairs]))
    if all(part.table is None for part in parts):
        return Runs(starts)
    tables = [part.rows(np.arange(part.starts[-1])) + at for part, at in pairs]
    return Runs(starts, np.concatenate(tables))


def _of_tiles(node: Node, tile_starts: np.ndarray, images: Runs) -> Runs:
    """Make a block of each image's tiles, so it is decoded once, or of each streamed shard's."""
    if not node.is_streamed:
        return Runs(tile_starts)
    order = images.rows(np.arange(len(tile_starts) - 1))
    counts = np.diff(tile_starts)[order]
    starts = np.append(0, np.cumsum(counts))
    table = np.arange(node.length) + np.repeat(tile_starts[order] - starts[:-1], counts)
    return Runs(starts[images.starts], None if images.table is None else table)


def runs_of(top: Node) -> Runs:
    found: dict[Node, Runs] = {}
    for node in top.tree():
        parents = [found[parent] for parent in node.parents]
        if isinstance(node, Take):
            found[node] = _of_view(node, parents[0])
        elif isinstance(node, Concat):
            found[node] = _of_concat(node, parents)
        elif node.tile_starts is not None:
            found[node] = _of_tiles(node, node.tile_starts, parents[0])
        else:
            found[node] = parents[0] if parents else _of_leaf(node)
    return found[top]


class Blocks:
    """The block shuffles of one dataset. A random key selects one of them."""

    def __init__(self, runs: Runs, window: int | None) -> None:
        self.runs, self.sizes = runs, np.diff(runs.starts)
        usual = min(max(len(self.sizes) // _SHARDS_PER_LANE, _FEWEST_LANES), _MOST_LANES)
        default = 1 << (usual.bit_length() - 1)  # a power of two, as world sizes usually are
        lanes = self.window = max(1, min(window or default, len(self.sizes)))
        # Lanes are visited in bit-reversed order, so that any run of positions gives each half,
        # quarter or eighth of the lanes its exact share.
        turns = sorted(range(lanes), key=lambda turn: f"{turn:032b}"[::-1])
        self._lanes = np.argsort(turns)
        lengths = (runs.starts[-1] - np.array(turns) + lanes - 1) // lanes
        self._lane_starts = np.cumsum([0, *lengths])

    @property
    def fingerprint(self) -> str:
        return digest(self.runs.starts.astype("<i8"), self.window)

    def lanes(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(self._lanes[positions % self.window])

    def at(self, key: int, positions: np.ndarray) -> np.ndarray:
        from pixfeed.kernels.order import permute_within

        lanes = self.lanes(positions)
        depths = positions // self.window
        # Odd lanes run backwards, so that two lanes that share a shard read it at the same time.
        indices = np.where(
            lanes % 2, self._lane_starts[lanes + 1] - 1 - depths, self._lane_starts[lanes] + depths
        )
        order, starts = _shuffled_blocks(self, key)
        numbers = np.searchsorted(starts, indices, "right") - 1
        blocks = order[numbers]
        within = np.empty(len(indices), np.int64)
        permute_within(indices - starts[numbers], blocks, self.sizes, key, within)
        return self.runs.rows(self.runs.starts[blocks] + within)


@functools.lru_cache(maxsize=32)
def _shuffled_blocks(blocks: Blocks, key: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the blocks in shuffled order, and the position at which each then starts."""
    count = len(blocks.sizes)
    order = Shuffle(count, key_of("blocks", key)).at(np.arange(count))
    return order, np.append(0, np.cumsum(blocks.sizes[order]))


class SortedWatch:
    """A check that refuses class-sorted rows if the window leaves too few classes in a batch.

    It judges by the first rows that are served. `shares` returns each class's fraction of all rows.
    """

    _MOST_ROWS = 4096  # the check ends after this many
    _LEAST_CHANGES = 24  # with fewer expected changes of label, the sample is too small
    _TIMES_FEWER = 5  # rows count as sorted if the label changes this many times less often
    _OFTEN = 0.05  # of the batches
    _ENOUGH = 0.75  # of the classes that a true shuffle would give a batch

    def __init__(self, blocks: Blocks, shares: Callable[[], np.ndarray], batch_size: int) -> None:
        self._window, self._blocks, self._shares = blocks.window, len(blocks.sizes), shares
        self._batch = min(max(batch_size, 16), 1024)  # a smaller one would show little
        self._labels: dict[int, int] = {}
        self._next_look = 0  # the number of rows at which they are judged again
        self._refusal = ""
        self.is_over = self._window >= self._blocks

    def see(self, rows: np.ndarray, labels: np.ndarray) -> None:
        if not self._refusal:
            self._labels.update(zip(rows.tolist(), labels.tolist(), strict=True))
            if len(self._labels) >= max(self._next_look, 1):
                self._judge(self._labels.copy())  # other threads go on adding to it
        if self._refusal:
            raise ConfigError(self._refusal)

    def _judge(self, seen: dict[int, int]) -> None:
        stored = np.array([seen[row] for row in sorted(seen)])
        shares = np.unique(stored, return_counts=True)[1] / len(stored)
        if len(shares) == 1:  # a rank with one lane must see its next shard to tell
            self._labels = dict(itertools.islice(seen.items(), self._batch))
            return
        expected = len(stored) * (1 - (shares**2).sum())  # changes of label, in a random order
        changes = np.count_nonzero(np.diff(stored))
        batches = np.array_split([*seen.values()], max(len(seen) // self._batch, 1))
        found = np.mean([len(np.unique(batch)) for batch in batches])
        is_sorted = expected >= max(self._LEAST_CHANGES, self._TIMES_FEWER * changes)
        if is_sorted and len(known := self._shares()):
            shares = known
        possible = (1 - (1 - shares) ** len(batches[0])).sum()
        # With few classes, the open shards are now and then all of the same one.
        is_often_one = (shares**self._window).sum() > self._OFTEN > (shares**self._batch).sum()
        if is_sorted and (found < self._ENOUGH * possible or is_often_one):
            self._refusal = (
                f"the rows are sorted by class, and shuffle='blocks' reads only {self._window} of "
                f"their {self._blocks:,} shards at a time, so batches lack some of the "
                f"{possible:.0f} classes that they should have. Write them with "
                "pf.pack(..., shuffle=True), raise window=, or give the Loader shuffle=True."
            )
        self._next_look = min(2 * len(seen), self._MOST_ROWS)
        self.is_over = len(seen) >= self._MOST_ROWS and not self._refusal
