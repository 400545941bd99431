"""`mix`, `weighted` and `repeated`: a dataset together with a sampler, for a Loader."""

import copy
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, Self

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.dataset.build import dataset_list, joined
from pixfeed.dataset.class_matching import with_common_classes
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.row_views import has_class, labels_of
from pixfeed.dataset.samplers import Drawn, EveryRow, Interleaved, Repeats, Sampler
from pixfeed.ops.base import Transform

# Weights with no shorter period are rounded to this many parts: 2^10 * 3^2 * 5^3.
_LONGEST_PERIOD = 1_152_000


class Sampled:
    """A dataset, and the order in which a loader takes its rows.

    `mix`, `weighted`, `repeated` and `bucketed` make these.
    """

    def __init__(self, dataset: Dataset, sampler: Sampler | None = None) -> None:
        self.dataset, self.sampler = dataset, sampler or EveryRow(len(dataset))

    def __repr__(self) -> str:
        return f"{self.sampler} of {self.dataset}"

    def __len__(self) -> int:
        """The rows in an epoch. A mix's are rounded up to whole batches by its loader."""
        if self.sampler.depends_on_batch or getattr(self.sampler, "steps", None):
            raise TypeError("the length of this epoch depends on the batch size; use len(loader)")
        return self.sampler.length(1)

    def __bool__(self) -> bool:
        return True

    def map(self, *transforms: Transform | Sequence[Transform], seed: int | None = None) -> Self:
        """The same order, with the rows transformed, as by `Dataset.map`.

        Args:
            transforms: Transforms, or lists of them, in order.
            seed: Fixes the draws.

        >>> flipped = pf.mix([ds, ds], [1, 3]).map(T.RandomFlip())
        """
        mapped = copy.copy(self)
        mapped.dataset = self.dataset.map(*transforms, seed=seed)
        return mapped

    @property
    def classes(self) -> list[str] | None:
        """The name of each label."""
        return self.dataset.classes


def _shares(weights: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to the weights, with as small a sum as can be."""
    parts = [Fraction(weight).limit_denominator(_LONGEST_PERIOD) for weight in weights.tolist()]
    period = math.lcm(*(part.denominator for part in parts))
    if period <= _LONGEST_PERIOD and sum(parts) == 1:
        return np.array([int(part * period) for part in parts])
    ends = np.rint(np.cumsum(weights) * _LONGEST_PERIOD)
    return np.asarray(np.diff(ends, prepend=0), np.int64)


def _refuse_stray_labels(parts: Sequence[Dataset]) -> None:
    """A part with no class names takes the others', so its labels must be among theirs."""
    label = parts[0].schema.label_key or ""
    counts = {len(names) for part in parts if (names := part.classes_of(label))}
    for number, part in enumerate(parts if counts else ()):
        spec = part.columns.get(label)
        if part.classes_of(label) or spec is None or spec.shape or spec.dtype.kind not in "iu":
            continue
        # Another library's dataset decodes an image for each label, so it is only sampled.
        some = part[:: max(1, len(part) // 16)] if part.node.is_foreign else part
        some = part[:16] if part.node.is_streamed else some  # or every shard would be fetched
        if (top := some.column(label).max(initial=-1)) >= max(counts):
            raise ConfigError(
                f"datasets[{number}] has the label {top}, but the others have {max(counts)} "
                "classes. If that is meant, give them all one list with with_classes()."
            )


def mix(
    datasets: Iterable[Dataset], weights: Sequence[float], *, steps: int | None = None
) -> Sampled:
    """Interleave datasets for a Loader, so that every batch holds its share of each.

    Each keeps its own transforms and, with `shuffle=True`, its own shuffle without replacement,
    which carries on across epochs. An epoch is `steps` batches, by default one pass over the
    first dataset. Batches have the columns that all share, and "source". Classes are matched by
    name, as in `concat`.

    Args:
        datasets: A list of datasets.
        weights: A weight for each.
        steps: The number of batches.

    >>> pf.Loader(pf.mix([ds, ds], [3, 1]), 4).peek()["source"].tolist()
    [0, 0, 1, 0]
    """
    parts = dataset_list("datasets", datasets)
    checks.integer("the number of datasets", len(parts), 1, 256)
    shares = _shares(checks.weights("weights", weights, len(parts), "datasets"))
    steps = None if steps is None else checks.integer("steps", steps, 1)
    if steps is None and shares[0] == 0:
        raise ConfigError("weights[0] is 0, so an epoch cannot be a pass over it; give steps=")
    names = [n for n in parts[0].schema.names if all(n in part.schema.names for part in parts)]
    for number, part in enumerate(parts):
        if shares[number] and not len(part):
            raise ConfigError(f"datasets[{number}] is empty, but its weight is not 0")
        if missing := [
            key for key in parts[0].schema.keys if key in parts[0].columns.keys() - part.columns
        ]:
            raise ConfigError(f"datasets[{number}] has no column {missing[0]!r}, as the first has")
    parts = list(with_common_classes(parts, names)[0])
    for name in names:
        shapes = {spec.array_shape for p in parts if (spec := p.columns[name]) and spec.is_fixed}
        if len(shapes) > 1:
            listed = " and ".join(map(str, sorted(shapes)))
            raise ConfigError(f"datasets must agree in the shape of {name!r}, but have {listed}")
    _refuse_stray_labels(parts)
    return Sampled(joined(parts, names), Interleaved([len(part) for part in parts], shares, steps))


def weighted(ds: Dataset, weights: Any, *, size: int | None = None) -> Sampled:
    """For a Loader: draw `size` rows (by default len(ds)) with replacement, afresh each epoch.

    `weights` has a number per row, or is "balanced" to make every class equally likely.

    Args:
        ds: A dataset.
        weights: A weight for each.
        size: Rows in an epoch.

    >>> len(pf.weighted(ds, "balanced", size=100))
    100
    """
    (ds,) = dataset_list("ds", [ds])
    if isinstance(weights, str):
        checks.choice("weights (if not numbers)", weights, ("balanced",))
        labels = labels_of(ds, "weights='balanced'")
        _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
        weights = has_class(ds, labels) / counts[inverse]
    weights = checks.weights("weights", weights, len(ds), "rows")
    return Sampled(ds, Drawn(weights, checks.integer("size", len(ds) if size is None else size, 1)))


def repeated(ds: Dataset, times: float) -> Sampled:
    """For a Loader: repeated augmentation. Each row comes `times` in succession, with new draws.

    As in timm, an epoch keeps its length, so it holds only one in `times` of the rows. Copies that
    do not fit in a batch begin the next.

    Args:
        ds: A dataset.
        times: At least 1. It may be a fraction.

    >>> pf.Loader(pf.repeated(ds, 3), 4).peek()["index"].tolist()
    [0, 0, 0, 1]
    """
    (ds,) = dataset_list("ds", [ds])
    return Sampled(ds, Repeats(len(ds), checks.number("times", times, 1)))
