"""The `Dataset` methods that select rows."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import key_of
from pixfeed.data.schema import Schema
from pixfeed.dataset import access, repeats, splitting
from pixfeed.dataset.nodes import Cut, Node, Shuffle

# A shuffle of up to this many rows is kept as a table, which is faster to look up.
_TABLED_SHUFFLE = 1 << 20


class RowViews:
    """The base class of `Dataset`, with the methods that select rows and keep the columns."""

    node: Node
    schema: Schema

    def __len__(self) -> int:
        return self.node.length

    def _take(self, rows: range | np.ndarray | Shuffle) -> Self:
        raise NotImplementedError

    def _known(self, *names: str) -> tuple[str, ...]:
        raise NotImplementedError

    def _for_each_row(self, argument: str, value: Any) -> np.ndarray:
        """Return one value per row, given True (for the label), a column name or an array."""
        if value is True:
            return labels_of(self, argument)
        if isinstance(value, str):
            value = access.read_all(self.node, self._known(value))[value]
        if isinstance(value, list) and value and not np.isscalar(value[0]):
            raise ConfigError(f"{argument} needs one value for each row, not a list")
        if np.shape(value) != (len(self),):
            raise ConfigError(f"{argument} has shape {np.shape(value)}; there are {len(self)} rows")
        return np.asarray(value)

    def _strata(self, stratify: Any) -> np.ndarray:
        """Return each row's stratum. A row with several boxes or tags takes its rarest class."""
        if stratify is True and self.schema.label_key is None and "box_labels" in self.node.specs:
            stratify = "box_labels"
        name: Any = self.schema.label_key if stratify is True else stratify
        spec = self.node.specs.get(name) if isinstance(name, str) else None
        if spec is None or len(spec.shape) != 1:
            return self._for_each_row("stratify", stratify)
        rows = access.read_all(self.node, [name])[name]
        return splitting.rarest_classes(rows if spec.is_list else [*map(np.flatnonzero, rows)])

    def shuffled(self, seed: int = 0) -> Self:
        """Return a view with the rows in one fixed random order, which depends on `seed`.

        To reshuffle every epoch, give the `Loader` `shuffle=True` instead.

        >>> ds.shuffled(1).indices.tolist()
        [1, 5, 0, 7, 2, 3, 6, 4]
        """
        order = Shuffle(len(self), key_of("shuffled", checks.seed(seed)))
        return self._take(order.at(np.arange(len(self))) if len(self) <= _TABLED_SHUFFLE else order)

    def split(
        self,
        *fractions_or_counts: float,
        seed: int = 0,
        shuffle: bool = True,
        stratify: Any = None,
        groups: Any = None,
    ) -> list[Self]:
        """Split the rows into disjoint parts, such as train and validation.

        Rows that share an image, as when a table lists a file twice, stay in the same part.

        Args:
            fractions_or_counts: The size of each part, as fractions or as row counts. A single
                number returns two parts: that one and the rest.
            shuffle: Whether to assign rows at random. False takes them in their current order.
            stratify: Values whose proportions every part keeps: True for the label, a column name,
                or an array. A row with several boxes or tags counts as its rarest class.
            groups: A column name or an array. Rows with the same value, such as a patient id, stay
                in the same part, so the sizes are approximate.

        >>> [len(part) for part in ds.split(0.75, stratify=True)]
        [6, 2]
        """
        ends = splitting.cut_points(fractions_or_counts, len(self))
        seed, shuffle = checks.seed(seed), checks.flag("shuffle", shuffle)
        firsts = repeats.first_rows(self.node, self.schema.image_key)
        if firsts is None and groups is None and (stratify is None or stratify is False):
            ordered = self.shuffled(seed) if shuffle else self
            return [ordered._take(range(a, b)) for a, b in itertools.pairwise([0, *ends])]
        order = (
            splitting.permutation(len(self), "shuffled", seed) if shuffle else np.arange(len(self))
        )
        return [self._take(rows) for rows in self._parts(order, ends, stratify, groups, firsts)]

    def _parts(
        self,
        order: np.ndarray,
        ends: Sequence[int],
        stratify: Any,
        groups: Any,
        firsts: np.ndarray | None,
    ) -> list[np.ndarray]:
        strata = None if stratify is None or stratify is False else self._strata(stratify)
        if groups is not None:
            groups = self._for_each_row("groups", groups)
            groups = groups if firsts is None else splitting.joined_groups(groups, firsts)
            return splitting.grouped(order, groups, strata, ends)
        if firsts is not None:
            parts = splitting.by_image(order, firsts, strata, ends)
            wanted = np.diff([0, *ends])
            if all(len(part) or not count for part, count in zip(parts, wanted, strict=True)):
                return parts
            too_few = "the dataset has only {} different images"
            return splitting.grouped(order, firsts, strata, ends, too_few)
        if strata is None:
            return np.split(order, ends[:-1])
        return splitting.stratified(order, strata, ends)

    def folds(
        self, k: int, stratify: Any = None, groups: Any = None, seed: int = 0
    ) -> list[tuple[Self, Self]]:
        """Return `k` (train, validation) pairs for k-fold cross-validation.

        Each row is in exactly one validation part. Every part keeps the dataset's row order.

        Args:
            k: The number of folds, from 2 to the number of rows.
            stratify: Values whose proportions every fold keeps, as in `split`.
            groups: Rows with the same value stay in the same fold, as in `split`.

        >>> [(len(train), len(validation)) for train, validation in ds.folds(2, stratify=True)]
        [(4, 4), (4, 4)]
        """
        k = checks.integer("k", k, 2, max(len(self), 2))
        order = splitting.permutation(len(self), "folds", checks.seed(seed))
        ends = [len(self) * (number + 1) // k for number in range(k)]
        firsts = repeats.first_rows(self.node, self.schema.image_key)
        parts = map(np.sort, self._parts(order, ends, stratify, groups, firsts))
        return [
            (self._take(np.delete(np.arange(len(self)), rows)), self._take(rows)) for rows in parts
        ]

    def shard(self, rank: int, count: int) -> Self:
        """Return part `rank` of `count` contiguous parts, whose sizes differ by at most one.

        >>> ds.shard(1, 2).indices.tolist()
        [4, 5, 6, 7]
        """
        count = checks.integer("count", count, 1)
        rank = checks.integer("rank", rank, 0, count - 1)
        part = self._take(range(rank * len(self) // count, (rank + 1) * len(self) // count))
        part.node.note_cut(Cut(rank, count))
        return part

    def per_class(self, k: int, seed: int = 0) -> Self:
        """Sample `k` random rows from each class that occurs, keeping the dataset's row order.

        Unlabelled rows are left out. Raises `ConfigError` if a class has fewer than `k` rows.

        >>> len(ds.per_class(3))
        6
        """
        k, labels = checks.integer("k", k, 0), labels_of(self, "per_class")
        order = splitting.permutation(len(self), "per_class", checks.seed(seed))
        order = order[has_class(self, labels)[order]]
        ranks, sizes = splitting.ranks_in_group(labels[order])
        if len(order) and sizes.min() < k:
            label = labels[order[sizes.argmin()]]
            raise ConfigError(f"k is {k}, but class {label} has only {sizes.min()} rows")
        return self._take(np.sort(order[ranks < k]))

    def in_tfds_order(self, split: str = "train", keys: Sequence[Any] | None = None) -> Self:
        """Return the rows in the order in which TensorFlow Datasets (TFDS) stores a split.

        Args:
            split: The TFDS split name. Rows are sorted by the MD5 hash of this name and their key.
            keys: Each row's TFDS example key. The default is the row's index.

        >>> ds.in_tfds_order().indices.tolist()
        [6, 5, 4, 0, 3, 1, 7, 2]
        """
        if keys is not None and len(keys) != len(self):
            raise ConfigError(f"keys has {len(keys)} values, but there are {len(self)} rows")
        order = splitting.tfds_order(split, range(len(self)) if keys is None else keys)
        return self._take(splitting.rows_of(order, len(self)))


def labels_of(ds: RowViews, purpose: str) -> np.ndarray:
    name = ds.schema.label_key
    labels = None if name is None else access.read_all(ds.node, [name])[name]
    if not isinstance(labels, np.ndarray) or labels.ndim != 1:
        raise ConfigError(f"{purpose} needs one label per row, but this is {ds}")
    return labels


def has_negative_classes(ds: RowViews, labels: np.ndarray) -> bool:
    """Return whether -1 is a class, rather than the marker of an unlabelled row.

    It is a class if the classes have no names, and the labels are only -1 and 1 or also include -2.
    """
    if ds.schema.label_key in ds.schema.classes or labels.dtype.kind not in "if":
        return False
    is_signs = (np.abs(labels) == 1).all() and (labels == 1).any()
    return bool((labels == -1).any() and (is_signs or (labels == -2).any()))


def has_class(ds: RowViews, labels: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the labelled rows."""
    return np.asarray((labels != -1) | has_negative_classes(ds, labels))


def refuse_negative_classes(ds: RowViews, labels: np.ndarray, purpose: str) -> None:
    """Raise ConfigError for negative classes, where labels are about to be used as indices."""
    if has_negative_classes(ds, labels):
        name = ds.schema.label_key
        raise ConfigError(
            f"{purpose} needs classes numbered from 0, but the labels run from {labels.min()} to "
            f"{labels.max()}. Renumber them: ds.with_columns({name}=np.unique(ds.column({name!r}), "
            "return_inverse=True)[1]). If -1 marks rows with no label, name the classes with "
            "with_classes()."
        )
