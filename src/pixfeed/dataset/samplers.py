"""Samplers: which row stands at each position of an epoch.

A sampler is a pure function of the epoch and the position. That is what lets a loader use any
threads and ranks, and resume from a few integers.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pixfeed.base.hashing import digest, key_of
from pixfeed.dataset.nodes import Shuffle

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

    def length(self, global_batch: int) -> int:
        """The positions in an epoch."""
        raise NotImplementedError

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        raise NotImplementedError

    def for_batches(self, batch_size: int, world_size: int) -> "Sampler":
        """Itself, once it knows how its positions will be cut."""
        return self

    def padding(self, positions: np.ndarray, length: int) -> np.ndarray:
        """The positions that stand in for any past the end."""
        return np.asarray(positions % length)

    def fingerprint(self, dataset: str) -> str:
        """The dataset's fingerprint, with whatever else decides the order."""
        return dataset


class EveryRow(Sampler):
    """Every row once an epoch."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def length(self, global_batch: int) -> int:
        return self.rows

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        if epoch.shuffle:
            positions = Shuffle(self.rows, key_of("order", epoch.seed, epoch.number)).at(positions)
        return positions, {"index": positions.copy()}


class Repeats(Sampler):
    """An epoch as long as the dataset, in which each row that comes comes `times` in succession."""

    def __init__(self, rows: int, times: float) -> None:
        self.rows, self.times = rows, times

    def length(self, global_batch: int) -> int:
        return self.rows

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        places = (positions // self.times).astype(np.int64)
        if not epoch.shuffle:  # the next epoch goes on, or most rows would never come
            places = (places + epoch.number * math.ceil(self.rows / self.times)) % self.rows
        return EveryRow(self.rows).locate(epoch, places)

    def fingerprint(self, dataset: str) -> str:
        return digest("repeated", dataset, self.times)


class Passes(Sampler):
    """`count` positions, in passes over the rows that are each shuffled anew.

    It serves one rank, so the positions that it is given are consecutive.
    """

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


class Interleaved(Sampler):
    """Sources that lie end to end take turns, each as often in a period as its share says."""

    extra_columns = ("index", "source")
    always_full = True

    def __init__(self, sizes: Sequence[int], shares: np.ndarray, steps: int | None) -> None:
        self.sizes, self.shares, self.steps = list(sizes), shares, steps

    @functools.cached_property
    def _turns(self) -> tuple[np.ndarray, np.ndarray]:
        """For each turn of a period: whose it is, and how many that source has had before."""
        from pixfeed.kernels.order import deal_turns

        return deal_turns(self.shares)

    def length(self, global_batch: int) -> int:
        if self.steps is not None:
            return self.steps * global_batch
        one_pass = Fraction(self.sizes[0] * int(self.shares.sum()), int(self.shares[0]))
        return math.ceil(one_pass / global_batch) * global_batch

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        owners, earlier = self._turns
        periods, turns = np.divmod(positions + epoch.start, len(owners))
        sources = owners[turns].astype(np.int64)
        served = periods * self.shares[sources] + earlier[turns]
        passes, index = np.divmod(served, np.array(self.sizes)[sources])
        if epoch.shuffle:
            groups = passes * len(self.sizes) + sources
            for group in np.unique(groups).tolist():
                number, source = divmod(group, len(self.sizes))
                order = Shuffle(self.sizes[source], key_of("mix", epoch.seed, source, number))
                slots = groups == group
                index[slots] = order.at(index[slots])
        return index + np.cumsum([0, *self.sizes])[sources], {"index": index, "source": sources}

    def fingerprint(self, dataset: str) -> str:
        return digest("mix", dataset, self.shares.tolist(), self.steps)


class Drawn(Sampler):
    """`size` rows drawn by weight, with replacement."""

    def __init__(self, weights: np.ndarray, size: int) -> None:
        totals = np.cumsum(weights)
        self.totals, self.size = totals / totals[-1], size

    def length(self, global_batch: int) -> int:
        return self.size

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        from pixfeed.kernels.order import uniforms

        draws: np.ndarray = uniforms(positions, key_of("weighted", epoch.seed, epoch.number))
        rows = np.searchsorted(self.totals, draws, "right")
        return rows, {"index": rows.copy()}

    def fingerprint(self, dataset: str) -> str:
        return digest("weighted", dataset, self.totals, self.size)
