"""Streams for a Loader: which row stands at each position of an epoch."""

import copy
import functools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest, key_of
from pixfeed.dataset.build import dataset_list, joined
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Shuffle
from pixfeed.ops.base import Transform

# Weights with no shorter period are rounded to this many parts: 2^10 * 3^2 * 5^3.
_LONGEST_PERIOD = 1_152_000


class Epoch(NamedTuple):
    """`start` counts the positions of all earlier epochs."""

    seed: int
    number: int
    shuffle: bool
    start: int


class Stream:
    """Every row once an epoch. Subclasses choose otherwise."""

    extra_columns: tuple[str, ...] = ("index",)
    always_full = False

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def map(self, *transforms: Transform | Sequence[Transform], seed: int | None = None) -> Self:
        """The same stream with its rows transformed, as by `Dataset.map`."""
        mapped = copy.copy(self)
        mapped.dataset = self.dataset.map(*transforms, seed=seed)
        return mapped

    @property
    def classes(self) -> list[str] | None:
        """The name of each label."""
        return self.dataset.classes

    def _length(self, global_batch: int) -> int:
        return len(self.dataset)

    def _locate(
        self, epoch: Epoch, positions: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The rows of `dataset` at these positions, and the extra columns."""
        if epoch.shuffle:
            order = Shuffle(len(self.dataset), key_of("order", epoch.seed, epoch.number))
            positions = order.at(positions)
        return positions, {"index": positions.copy()}

    def _fingerprint(self) -> str:
        return self.dataset._fingerprint()


def _shares(weights: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to the weights, with as small a sum as can be."""
    parts = [Fraction(weight).limit_denominator(_LONGEST_PERIOD) for weight in weights.tolist()]
    period = math.lcm(*(part.denominator for part in parts))
    if period <= _LONGEST_PERIOD and sum(parts) == 1:
        return np.array([int(part * period) for part in parts])
    ends = np.rint(np.cumsum(weights) * _LONGEST_PERIOD)
    return np.asarray(np.diff(ends, prepend=0), np.int64)


class Mix(Stream):
    """Several datasets interleaved by weight. Made by `mix`."""

    extra_columns = ("index", "source")
    always_full = True

    def __init__(
        self, dataset: Dataset, sizes: list[int], shares: np.ndarray, steps: int | None
    ) -> None:
        super().__init__(dataset)
        self._sizes, self._shares, self._steps = sizes, shares, steps

    def __repr__(self) -> str:
        weights = (self._shares / self._shares.sum()).round(4).tolist()
        return f"Mix(rows={self._sizes}, weights={weights}, steps={self._steps})"

    @functools.cached_property
    def _turns(self) -> tuple[np.ndarray, np.ndarray]:
        from pixfeed.kernels.order import deal_turns

        return deal_turns(self._shares)

    def _length(self, global_batch: int) -> int:
        if self._steps is not None:
            return self._steps * global_batch
        one_pass = Fraction(self._sizes[0] * int(self._shares.sum()), int(self._shares[0]))
        return math.ceil(one_pass / global_batch) * global_batch

    def _locate(
        self, epoch: Epoch, positions: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        periods, turns = np.divmod(positions + epoch.start, len(self._turns[0]))
        sources = self._turns[0][turns].astype(np.int64)
        served = periods * self._shares[sources] + self._turns[1][turns]
        passes, index = np.divmod(served, np.array(self._sizes)[sources])
        if epoch.shuffle:
            groups = passes * len(self._sizes) + sources
            for group in np.unique(groups).tolist():
                number, source = divmod(group, len(self._sizes))
                order = Shuffle(self._sizes[source], key_of("mix", epoch.seed, source, number))
                slots = groups == group
                index[slots] = order.at(index[slots])
        return index + np.cumsum([0, *self._sizes])[sources], {"index": index, "source": sources}

    def _fingerprint(self) -> str:
        return digest("mix", super()._fingerprint(), self._shares.tolist(), self._steps)


def _refuse_stray_labels(parts: Sequence[Dataset]) -> None:
    """A part with no class names takes the others', so its labels must be among theirs."""
    label = parts[0]._layer.keys[1] or ""
    counts = {len(names) for part in parts if (names := part.classes_of(label))}
    for number, part in enumerate(parts if counts else ()):
        spec = part.columns.get(label)
        if part.classes_of(label) or spec is None or spec.shape or spec.dtype.kind not in "iu":
            continue
        # Another library's dataset decodes an image for each label, so it is only sampled.
        some = part[:: max(1, len(part) // 16)] if part._node.is_foreign else part
        if (top := some.column(label).max(initial=-1)) >= max(counts):
            raise ConfigError(
                f"datasets[{number}] has the label {top}, but the others have {max(counts)} "
                "classes. If that is meant, give them all one list with with_classes()."
            )


def mix(datasets: Iterable[Dataset], weights: Sequence[float], *, steps: int | None = None) -> Mix:
    """Interleave datasets for a Loader, so that every batch holds its share of each.

    Each keeps its own transforms and, with `shuffle=True`, its own shuffle without replacement,
    which carries on across epochs. An epoch is `steps` batches, by default one pass over the
    first dataset. Batches have the columns that all share, and "source".
    """
    parts = dataset_list("datasets", datasets)
    checks.integer("the number of datasets", len(parts), 1, 256)
    shares = _shares(checks.weights("weights", weights, len(parts), "datasets"))
    steps = None if steps is None else checks.integer("steps", steps, 1)
    if steps is None and shares[0] == 0:
        raise ConfigError("weights[0] is 0, so an epoch cannot be a pass over it; give steps=")
    names = [n for n in parts[0]._layer.names if all(n in part._layer.names for part in parts)]
    for number, part in enumerate(parts):
        if shares[number] and not len(part):
            raise ConfigError(f"datasets[{number}] is empty, but its weight is not 0")
        if missing := [
            key for key in parts[0]._layer.keys if key in parts[0].columns.keys() - part.columns
        ]:
            raise ConfigError(f"datasets[{number}] has no column {missing[0]!r}, as the first has")
    for name in names:
        shapes = {spec.array_shape for p in parts if (spec := p.columns[name]) and spec.is_fixed}
        if len(shapes) > 1:
            listed = " and ".join(map(str, sorted(shapes)))
            raise ConfigError(f"datasets must agree in the shape of {name!r}, but have {listed}")
    _refuse_stray_labels(parts)
    return Mix(joined(parts, names), [len(part) for part in parts], shares, steps)


class Weighted(Stream):
    """Rows drawn with replacement. Made by `weighted`."""

    def __init__(self, dataset: Dataset, weights: np.ndarray, size: int) -> None:
        super().__init__(dataset)
        totals = np.cumsum(weights)
        self._totals, self._size = totals / totals[-1], size

    def __repr__(self) -> str:
        return f"Weighted({self.dataset}, size={self._size})"

    def __len__(self) -> int:
        return self._size

    def _length(self, global_batch: int) -> int:
        return self._size

    def _locate(
        self, epoch: Epoch, positions: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        from pixfeed.kernels.order import uniforms

        draws: np.ndarray = uniforms(positions, key_of("weighted", epoch.seed, epoch.number))
        rows = np.searchsorted(self._totals, draws, "right")
        return rows, {"index": rows.copy()}

    def _fingerprint(self) -> str:
        return digest("weighted", super()._fingerprint(), self._totals, self._size)


def weighted(ds: Dataset, weights: Any, *, size: int | None = None) -> Weighted:
    """For a Loader: draw `size` rows (by default len(ds)) with replacement, afresh each epoch.

    `weights` has a number per row, or is "balanced" to make every class equally likely.
    """
    (ds,) = dataset_list("ds", [ds])
    if isinstance(weights, str):
        checks.choice("weights (if not numbers)", weights, ("balanced",))
        labels = ds._labels("weights='balanced'")
        _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
        weights = (labels != -1) / counts[inverse]
    weights = checks.weights("weights", weights, len(ds), "rows")
    return Weighted(ds, weights, checks.integer("size", len(ds) if size is None else size, 1))
