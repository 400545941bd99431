"""`mix`, `weighted` and `repeated`, which pair a dataset with a sampling order for a Loader."""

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
from pixfeed.dataset.labels import has_class, labels_of
from pixfeed.dataset.samplers import EveryRow, Interleaved, Repeats, Sampler, WithReplacement
from pixfeed.ops.base import Transform

# Weights with no shorter period are rounded to this many parts: 2^10 * 3^2 * 5^3.
_LONGEST_PERIOD = 1_152_000
_LABELS_SAMPLED = 16


class Sampled:
    """A dataset paired with the order in which a `Loader` samples its rows.

    `mix`, `weighted`, `repeated` and `bucketed` return one. Pass it to a `Loader` as you would a
    dataset.
    """

    def __init__(self, dataset: Dataset, sampler: Sampler | None = None) -> None:
        self.dataset, self.sampler = dataset, sampler or EveryRow(len(dataset))

    def __repr__(self) -> str:
        return f"{self.sampler} of {self.dataset}"

    def __len__(self) -> int:
        """Count the rows in an epoch. A loader rounds a mix's epoch up to whole batches."""
        if self.sampler.depends_on_batch or getattr(self.sampler, "steps", None):
            raise TypeError("the length of this epoch depends on the batch size; use len(loader)")
        return self.sampler.length(1)

    def __bool__(self) -> bool:
        return True

    def map(self, *transforms: Transform | Sequence[Transform], seed: int | None = None) -> Self:
        """Apply transforms to the images as `Dataset.map` does, keeping the sampling order.

        Args:
            transforms: Transforms, or lists of them, applied in order.
            seed: Gives each row the same random parameters in every epoch.

        >>> flipped = pf.mix([ds, ds], [1, 3]).map(T.RandomFlip())
        """
        mapped = copy.copy(self)
        mapped.dataset = self.dataset.map(*transforms, seed=seed)
        return mapped

    @property
    def classes(self) -> list[str] | None:
        """The class names in label order, or None if the classes have no names."""
        return self.dataset.classes


def _shares(weights: np.ndarray) -> np.ndarray:
    """Return the smallest whole numbers that are in proportion to the weights."""
    parts = [Fraction(weight).limit_denominator(_LONGEST_PERIOD) for weight in weights.tolist()]
    period = math.lcm(*(part.denominator for part in parts))
    if period <= _LONGEST_PERIOD and sum(parts) == 1:
        return np.array([int(part * period) for part in parts])
    ends = np.rint(np.cumsum(weights) * _LONGEST_PERIOD)
    return np.asarray(np.diff(ends, prepend=0), np.int64)


def _refuse_stray_labels(parts: Sequence[Dataset]) -> None:
    """Refuse out-of-range labels in a part with no class names, which inherits the others'."""
    label = parts[0].schema.label_key or ""
    counts = {len(names) for part in parts if (names := part.classes_of(label))}
    if not counts:
        return
    for number, part in enumerate(parts):
        spec = part.columns.get(label)
        if part.classes_of(label) or spec is None or spec.shape or spec.dtype.kind not in "iu":
            continue
        some = part
        if part.node.is_streamed:  # reading all labels would fetch every shard
            some = part[:_LABELS_SAMPLED]
        elif part.node.is_foreign:  # another library's dataset decodes an image for each label
            some = part[:: max(1, len(part) // _LABELS_SAMPLED)]
        if (top := some.column(label).max(initial=-1)) >= max(counts):
            raise ConfigError(
                f"datasets[{number}] has the label {top}, but the others have {max(counts)} "
                "classes. If that is meant, give them all one list with with_classes()."
            )


def mix(
    datasets: Iterable[Dataset], weights: Sequence[float], *, steps: int | None = None
) -> Sampled:
    """Interleave datasets for a `Loader`, so that every batch holds its share of each.

    Each dataset keeps its own transforms. With `shuffle=True`, each is shuffled separately, without
    replacement, and continues across epochs. Batches have the columns that all the datasets share,
    and "source", the index of each row's dataset. Classes are matched by name, as in `concat`.

    Args:
        weights: The relative share of each dataset. They need not sum to 1.
        steps: The number of batches in an epoch. The default is one pass over the first dataset.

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
        for key in parts[0].schema.keys:
            if key in parts[0].columns and key not in part.columns:
                raise ConfigError(f"datasets[{number}] has no column {key!r}, as the first has")
    parts = list(with_common_classes(parts, names)[0])
    for name in names:
        shapes = {spec.array_shape for p in parts if (spec := p.columns[name]) and spec.is_fixed}
        if len(shapes) > 1:
            listed = " and ".join(map(str, sorted(shapes)))
            raise ConfigError(f"datasets must agree in the shape of {name!r}, but have {listed}")
    _refuse_stray_labels(parts)
    return Sampled(joined(parts, names), Interleaved([len(part) for part in parts], shares, steps))


def weighted(ds: Dataset, weights: Any, *, size: int | None = None) -> Sampled:
    """Sample rows by weight, with replacement, for a `Loader`. Each epoch is a new sample.

    Args:
        weights: A relative weight for each row, or "balanced" to make every class equally likely.
        size: The number of rows in an epoch. The default is `len(ds)`.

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
    size = checks.integer("size", len(ds) if size is None else size, 1)
    return Sampled(ds, WithReplacement(weights, size))


def repeated(ds: Dataset, times: float) -> Sampled:
    """Set up repeated augmentation for a `Loader`: each row is served `times` times in a row.

    Each copy gets its own random parameters. As in timm, an epoch keeps its length, so it covers
    only `1 / times` of the rows. Copies that do not fit in a batch start the next one.

    Args:
        times: The number of copies, at least 1. It need not be a whole number.

    >>> pf.Loader(pf.repeated(ds, 3), 4).peek()["index"].tolist()
    [0, 0, 0, 1]
    """
    (ds,) = dataset_list("ds", [ds])
    return Sampled(ds, Repeats(len(ds), checks.number("times", times, 1)))
