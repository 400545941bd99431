"""Samplers, which decide the row at each position of an epoch.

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
    """The settings of one epoch. `start` counts the positions of all earlier epochs."""

    seed: int
    number: int
    shuffle: bool
    start: int


class Sampler:
    extra_columns: tuple[str, ...] = ("index",)
    always_full = False  # whether an epoch is whole global batches, whatever their size
    depends_on_batch = False  # whether the order changes with the global batch size
    has_fillers = False  # whether `fillers` may find any
    is_random = False  # whether it reads rows out of order even with `shuffle=False`
    is_for_training = False  # whether ranks shard it by default even with `shuffle=False`
    blocks: Sequence[Blocks] = ()  # for `shuffle="blocks"`, the block order of each source

    def length(self, global_batch: int) -> int:
        """Count the positions in an epoch."""
        raise NotImplementedError

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        raise NotImplementedError

    def for_remainder(self, remainder: str) -> "Sampler":
        """Return the sampler configured for a way of handling partial batches."""
        return self

    def fillers(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        """Return a mask of the positions that only pad a batch in the middle of the epoch."""
        raise NotImplementedError

    def for_batches(self, batch_size: int, world_size: int) -> "Sampler":
        """Return the sampler configured for a batch size and a number of ranks."""
        return self

    def in_blocks(self, node: Node, window: int | None) -> Self:
        """Return the sampler configured for `shuffle="blocks"`."""
        if self.is_random:
            raise ConfigError(
                "shuffle='blocks' is for a dataset, a mix or repeats. Weighted and bucketed rows "
                "come from all shards at once; use shuffle=True."
            )
        made = copy.copy(self)
        made.blocks = [Blocks(runs_of(source), window) for source in self.sources(node)]
        return made

    def sources(self, node: Node) -> Sequence[Node]:
        """Return the parts of the dataset that are shuffled separately."""
        return [node]

    def by_lane(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        """Reorder a global batch's positions so that each rank reads only its own block lanes."""
        raise NotImplementedError

    def padding(self, positions: np.ndarray, length: int) -> np.ndarray:
        """Replace positions past the end of the epoch with valid ones."""
        if self.blocks:  # the first rows' shards may have been evicted
            return np.asarray(np.minimum(positions, length - 1))
        return np.asarray(positions % length)

    def fingerprint(self, dataset: str) -> str:
        """Combine the dataset's fingerprint with whatever else decides the order."""
        return dataset


class EveryRow(Sampler):
    """A sampler that serves every row once per epoch."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def length(self, global_batch: int) -> int:
        return self.rows

    def by_lane(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        lanes = self.blocks[0].lanes(self._indices(epoch, positions))
        return positions[np.argsort(lanes, kind="stable")]

    def _indices(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        """Map positions in the epoch to indices into the shuffle of all rows."""
        return positions

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        positions = self._indices(epoch, positions)
        if epoch.shuffle:
            key = key_of("order", epoch.seed, epoch.number)
            if self.blocks:
                positions = self.blocks[0].at(key, positions)
            else:
                positions = Shuffle(self.rows, key).at(positions)
        return positions, {"index": positions.copy()}


class Repeats(EveryRow):
    """A sampler that serves each row `times` times in a row, in an epoch of unchanged length."""

    def __init__(self, rows: int, times: float) -> None:
        super().__init__(rows)
        self.times = times

    def __repr__(self) -> str:
        return f"Repeated(times={self.times:g})"

    def _indices(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        indices = (positions // self.times).astype(np.int64)
        if not epoch.shuffle:  # continue from the last epoch, or most rows would never be served
            indices = (indices + epoch.number * math.ceil(self.rows / self.times)) % self.rows
        return np.asarray(indices)

    def fingerprint(self, dataset: str) -> str:
        return digest("repeated", dataset, self.times)


class Passes(Sampler):
    """A sampler of `count` positions, which reshuffles for each pass over the rows.

    It serves one rank, so the positions that it is given are consecutive.
    """

    is_random = True

    def __init__(self, rows: int, count: int) -> None:
        self.rows, self.count = rows, count

    def length(self, global_batch: int) -> int:
        return self.count

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        size = self.rows
        passes = []
        first = positions.item(0)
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
    """A sampler that interleaves concatenated sources in proportion to their shares."""

    extra_columns = ("index", "source")
    always_full = is_for_training = True

    def __init__(self, sizes: Sequence[int], shares: np.ndarray, steps: int | None) -> None:
        self.sizes, self.shares, self.steps = list(sizes), shares, steps

    def __repr__(self) -> str:
        weights = (self.shares / self.shares.sum()).round(4).tolist()
        return f"Mix(rows={self.sizes}, weights={weights}, steps={self.steps})"

    @cached_property
    def _turns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the source at each position of a period, and its count of earlier positions."""
        from pixfeed.kernels.order import interleave_sources

        return interleave_sources(self.shares)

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
        """Return each position's source, its completed passes, and the index within the pass."""
        owners, earlier = self._turns
        periods, turns = np.divmod(positions + epoch.start, len(owners))
        sources = owners[turns].astype(np.int64)
        served = periods * self.shares[sources] + earlier[turns]
        return sources, *np.divmod(served, np.array(self.sizes)[sources])

    def by_lane(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        """Reorder within each source's slots, so that every rank keeps its share of each source."""
        sources, _, indices = self._served(epoch, positions)
        arranged = positions.copy()
        for source in np.unique(sources).tolist():
            slots = np.flatnonzero(sources == source)
            order = np.argsort(self.blocks[source].lanes(indices[slots]), kind="stable")
            arranged[slots] = positions[slots[order]]
        return arranged

    def _in_passes(self, seed: int, groups: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Shuffle indices, with a separate order for each group: one pass over one source."""
        from pixfeed.kernels.order import permute_groups

        order = np.argsort(groups, kind="stable")
        distinct, counts = np.unique(groups, return_counts=True)
        passes, sources = np.divmod(distinct, len(self.sizes))
        keys = [_pass_key(seed, *it) for it in zip(sources.tolist(), passes.tolist(), strict=True)]
        indices = indices[order]
        ends = np.cumsum(counts)
        rows = np.empty_like(indices)
        if self.blocks:
            for source, key, end, count in zip(sources, keys, ends, counts, strict=True):
                rows[end - count : end] = self.blocks[source].at(key, indices[end - count : end])
        else:
            permute_groups(indices, ends, np.array(self.sizes)[sources], np.array(keys), rows)
        indices[order] = rows
        return indices

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        sources, passes, index = self._served(epoch, positions)
        if epoch.shuffle and len(positions):
            index = self._in_passes(epoch.seed, passes * len(self.sizes) + sources, index)
        return index + np.cumsum([0, *self.sizes])[sources], {"index": index, "source": sources}

    def fingerprint(self, dataset: str) -> str:
        return digest("mix", dataset, self.shares.tolist(), self.steps)


class WithReplacement(Sampler):
    """A sampler that picks `size` rows by weight, with replacement."""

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

        samples: np.ndarray = uniforms(positions, key_of("weighted", epoch.seed, epoch.number))
        rows = np.searchsorted(self.totals, samples, "right")
        return rows, {"index": rows.copy()}

    def fingerprint(self, dataset: str) -> str:
        return digest("weighted", dataset, self.totals, self.size)
