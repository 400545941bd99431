"""Samplers: which row stands at each position of an epoch.

A sampler is a pure function of the epoch and the position. That is what lets a loader use any
threads and ranks, and resume from a few integers.
"""

import copy
import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest, key_of
from pixfeed.base.lazy import cached_property
from pixfeed.dataset.blocks import Blocks, runs_of
from pixfeed.dataset.nodes import Concat, Node, Shuffle

# The dataset's rows, and the columns that the sampler adds to the batch.
Located = tuple[np.ndarray, dict[str, np.ndarray]]


class Epoch(NamedTuple):
    """`start` counts the positions of all earlier epochs."""

    seed: int
    number: int
    shuffle: bool
    start: int


class Sampler:
    extra_columns: tuple[str, ...] = ("index",)
    always_full = False  # whether an epoch is whole global batches, whatever their size
    depends_on_batch = False  # whether the order changes with the global batch size
    has_fillers = False  # whether `fillers` may find any
    is_random = False  # whether it jumps about the rows even with `shuffle=False`
    is_for_training = False  # whether ranks shard it by default even with `shuffle=False`
    blocks: Sequence[Blocks] = ()  # for `shuffle="blocks"`, those of each source

    def length(self, global_batch: int) -> int:
        """The positions in an epoch."""
        raise NotImplementedError

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        raise NotImplementedError

    def for_remainder(self, remainder: str) -> "Sampler":
        """Itself, once it knows what becomes of batches that are not full."""
        return self

    def fillers(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        """Which positions only fill up a batch in the middle of the epoch."""
        raise NotImplementedError

    def for_batches(self, batch_size: int, world_size: int) -> "Sampler":
        """Itself, once it knows how its positions will be cut."""
        return self

    def in_blocks(self, node: Node, window: int | None) -> Self:
        """Itself with `shuffle="blocks"`."""
        if self.is_random:
            raise ConfigError(
                "shuffle='blocks' is for a dataset, a mix or repeats. Weighted and bucketed rows "
                "are drawn from all shards at once; use shuffle=True."
            )
        made = copy.copy(self)
        made.blocks = [Blocks(runs_of(source), window) for source in self.sources(node)]
        return made

    def sources(self, node: Node) -> Sequence[Node]:
        """The parts of the dataset that are each shuffled alone."""
        return [node]

    def by_lane(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        """With blocks: a global batch's positions, arranged to keep each rank to its lanes."""
        raise NotImplementedError

    def padding(self, positions: np.ndarray, length: int) -> np.ndarray:
        """The positions that stand in for any past the end."""
        if self.blocks:  # the first rows' shards are long gone
            return np.asarray(np.minimum(positions, length - 1))
        return np.asarray(positions % length)

    def _shuffled(self, source: int, size: int, key: int, places: np.ndarray) -> np.ndarray:
        return self.blocks[source].at(key, places) if self.blocks else Shuffle(size, key).at(places)

    def fingerprint(self, dataset: str) -> str:
        """The dataset's fingerprint, with whatever else decides the order."""
        return dataset


class EveryRow(Sampler):
    """Every row once an epoch."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def length(self, global_batch: int) -> int:
        return self.rows

    def by_lane(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        return positions[
            np.argsort(self.blocks[0].lanes(self._places(epoch, positions)), kind="stable")
        ]

    def _places(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        """The places in the shuffle of all the rows."""
        return positions

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        positions = self._places(epoch, positions)
        if epoch.shuffle:
            key = key_of("order", epoch.seed, epoch.number)
            positions = self._shuffled(0, self.rows, key, positions)
        return positions, {"index": positions.copy()}


class Repeats(EveryRow):
    """An epoch as long as the dataset, in which each row that comes comes `times` in succession."""

    def __init__(self, rows: int, times: float) -> None:
        super().__init__(rows)
        self.times = times

    def __repr__(self) -> str:
        return f"Repeated(times={self.times:g})"

    def _places(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        places = (positions // self.times).astype(np.int64)
        if not epoch.shuffle:  # the next epoch goes on, or most rows would never come
            places = (places + epoch.number * math.ceil(self.rows / self.times)) % self.rows
        return np.asarray(places)

    def fingerprint(self, dataset: str) -> str:
        return digest("repeated", dataset, self.times)


class Passes(Sampler):
    """`count` positions, in passes over the rows that are each shuffled anew.

    It serves one rank, so the positions that it is given are consecutive.
    """

    is_random = True

    def __init__(self, rows: int, count: int) -> None:
        self.rows, self.count = rows, count

    def length(self, global_batch: int) -> int:
        return self.count

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        size, first, passes = self.rows, positions.item(0), []
        stop = first + len(positions)
        for start in range(first - first % size, stop, size):
            order = Shuffle(size, key_of("pass", epoch.seed, epoch.number, start // size))
            passes.append(order.at(np.arange(max(first - start, 0), min(stop - start, size))))
        rows = passes[0] if len(passes) == 1 else np.concatenate(passes)
        return rows, {"index": rows.copy()}


@functools.lru_cache(4096)
def _pass_key(seed: int, source: int, number: int) -> int:
    return key_of("mix", seed, source, number)


class Interleaved(Sampler):
    """Sources that lie end to end take turns, each as often in a period as its share says."""

    extra_columns = ("index", "source")
    always_full = is_for_training = True

    def __init__(self, sizes: Sequence[int], shares: np.ndarray, steps: int | None) -> None:
        self.sizes, self.shares, self.steps = list(sizes), shares, steps

    def __repr__(self) -> str:
        weights = (self.shares / self.shares.sum()).round(4).tolist()
        return f"Mix(rows={self.sizes}, weights={weights}, steps={self.steps})"

    @cached_property
    def _turns(self) -> tuple[np.ndarray, np.ndarray]:
        """For each turn of a period: whose it is, and how many that source has had before."""
        from pixfeed.kernels.order import deal_turns

        return deal_turns(self.shares)

    def length(self, global_batch: int) -> int:
        if self.steps is not None:
            return self.steps * global_batch
        one_pass = Fraction(self.sizes[0] * int(self.shares.sum()), int(self.shares[0]))
        return math.ceil(one_pass / global_batch) * global_batch

    def sources(self, node: Node) -> Sequence[Node]:
        while not isinstance(node, Concat):  # transforms of the whole mix
            node = node.parents[0]
        return node.parents

    def _served(self, epoch: Epoch, positions: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each position: its source, the passes that has made, and its place in the next."""
        owners, earlier = self._turns
        periods, turns = np.divmod(positions + epoch.start, len(owners))
        sources = owners[turns].astype(np.int64)
        served = periods * self.shares[sources] + earlier[turns]
        return sources, *np.divmod(served, np.array(self.sizes)[sources])

    def by_lane(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        """Each source keeps its slots, so that every rank still has its share of each."""
        (sources, _, places), arranged = self._served(epoch, positions), positions.copy()
        for source in np.unique(sources).tolist():
            slots = np.flatnonzero(sources == source)
            order = np.argsort(self.blocks[source].lanes(places[slots]), kind="stable")
            arranged[slots] = positions[slots[order]]
        return arranged

    def _in_passes(self, seed: int, groups: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Shuffle places. Each group, which is one pass over one source, has its own order."""
        from pixfeed.kernels.order import permute_groups

        order = np.argsort(groups, kind="stable")
        distinct, counts = np.unique(groups, return_counts=True)
        passes, sources = np.divmod(distinct, len(self.sizes))
        keys = [_pass_key(seed, *it) for it in zip(sources.tolist(), passes.tolist(), strict=True)]
        places, ends, rows = places[order], np.cumsum(counts), np.empty_like(places)
        if self.blocks:
            for source, key, end, count in zip(sources, keys, ends, counts, strict=True):
                rows[end - count : end] = self.blocks[source].at(key, places[end - count : end])
        else:
            permute_groups(places, ends, np.array(self.sizes)[sources], np.array(keys), rows)
        places[order] = rows
        return places

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        sources, passes, index = self._served(epoch, positions)
        if epoch.shuffle and len(positions):
            index = self._in_passes(epoch.seed, passes * len(self.sizes) + sources, index)
        return index + np.cumsum([0, *self.sizes])[sources], {"index": index, "source": sources}

    def fingerprint(self, dataset: str) -> str:
        return digest("mix", dataset, self.shares.tolist(), self.steps)


class Drawn(Sampler):
    """`size` rows drawn by weight, with replacement."""

    is_random = is_for_training = True

    def __init__(self, weights: np.ndarray, size: int) -> None:
        totals = np.cumsum(weights)
        self.totals, self.size = totals / totals[-1], size

    def __repr__(self) -> str:
        return f"Weighted(size={self.size})"

    def length(self, global_batch: int) -> int:
        return self.size

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        from pixfeed.kernels.order import uniforms

        row_keys: np.ndarray = uniforms(positions, key_of("weighted", epoch.seed, epoch.number))
        rows = np.searchsorted(self.totals, row_keys, "right")
        return rows, {"index": rows.copy()}

    def fingerprint(self, dataset: str) -> str:
        return digest("weighted", dataset, self.totals, self.size)
