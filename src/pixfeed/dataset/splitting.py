"""Chooses rows: indexing, seeded splits, and the order of TFDS."""

import hashlib
import itertools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, RowIndexError
from pixfeed.base.hashing import key_of
from pixfeed.dataset.nodes import Shuffle


def rows_of(key: Any, length: int) -> np.ndarray:
    """Convert integers or a boolean mask to a new array of valid, non-negative row indices."""
    rows = np.asarray(key)
    if rows.dtype == object and rows.ndim == 1 and all(isinstance(row, int) for row in rows):
        raise RowIndexError(f"row {max(rows, key=abs)} is out of range: there are {length} rows")
    if rows.ndim != 1 or (rows.dtype.kind not in "iub" and rows.size):
        hint = " Use column(name) for a column." if isinstance(key, str) else ""
        raise ConfigError(
            "a dataset is indexed by an integer, a slice, or one axis of integers or booleans, "
            f"not {key!r}.{hint}"
        )
    if rows.dtype.kind == "b":
        if len(rows) != length:
            raise RowIndexError(f"the mask has {len(rows)} values, but there are {length} rows")
        return np.flatnonzero(rows)
    if rows.size:
        for row in (int(rows.min()), int(rows.max())):
            if not -length <= row < length:
                raise RowIndexError(f"row {row} is out of range: there are {length} rows")
    rows = rows.astype(np.int64)
    return np.where(rows < 0, rows + length, rows)


def permutation(count: int, *parts: int | str) -> np.ndarray:
    """Return a permutation of `range(count)`, which is the same in every release."""
    return Shuffle(count, key_of(*parts)).at(np.arange(count)) if count else np.arange(0)


def cut_points(parts: Sequence[float], length: int) -> list[int]:
    """Return the row at which each part of a split ends. A single part is followed by the rest."""
    name = "fractions_or_counts"
    if not parts:
        raise ConfigError(f"{name} is empty: give fractions, as in split(0.9, 0.1), or counts")
    if all(isinstance(part, numbers.Integral) for part in parts):
        ends = list(itertools.accumulate(checks.integer(name, part, 0) for part in parts))
        if ends[-1] > length:
            raise ConfigError(f"{name} ask for {ends[-1]} rows, but there are {length}")
    else:
        totals = list(itertools.accumulate(checks.number(name, part, 0, 1) for part in parts))
        if totals[-1] > 1 + 1e-6:
            raise ConfigError(f"{name} sum to {totals[-1]:g}, which is more than 1")
        ends = [length if total > 1 - 1e-6 else round(total * length) for total in totals]
    return [*ends, length] if len(ends) == 1 else ends


def ranks_in_group(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count, for each value, the equal values before it and the equal values in total."""
    _, inverse, counts = np.unique(groups, return_inverse=True, return_counts=True)
    ranks = np.empty(len(groups), np.int64)
    ranks[np.argsort(inverse, kind="stable")] = np.arange(len(groups))
    return ranks - (np.cumsum(counts) - counts)[inverse], counts[inverse]


def rarest_classes(rows: Sequence[Any]) -> np.ndarray:
    """Return an id for the rarest class in each row's list of classes, or -1 if it is empty."""
    owners = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    strata = np.full(len(rows), -1)
    if len(owners):
        flat = np.concatenate([row for row in rows if len(row)])
        classes = np.unique(flat, return_inverse=True)[1]
        counts = np.bincount(np.unique(classes * len(rows) + owners) // len(rows))
        order = np.lexsort((classes, counts[classes], owners))
        filled, firsts = np.unique(owners[order], return_index=True)
        strata[filled] = classes[order[firsts]]
    return strata


def _interleaved(strata: np.ndarray) -> np.ndarray:
    """Return an order in which every contiguous range has each stratum in proportion."""
    ranks, sizes = ranks_in_group(strata)
    return np.argsort((ranks + 0.5) / sizes, kind="stable")


def stratified(order: np.ndarray, strata: np.ndarray, ends: Sequence[int]) -> list[np.ndarray]:
    """Cut `order` so that every part has each stratum in proportion, and keeps that order."""
    even = _interleaved(strata[order])
    return [order[np.sort(even[a:b])] for a, b in itertools.pairwise([0, *ends])]


def by_image(
    order: np.ndarray, firsts: np.ndarray, strata: np.ndarray | None, ends: Sequence[int]
) -> list[np.ndarray]:
    """Cut `order` near `ends`, keeping rows that share an image (by `firsts`) in the same part."""
    leaders = order[firsts[order] == order]
    if strata is not None:
        leaders = leaders[_interleaved(strata[leaders])]
    sizes = np.bincount(firsts)[leaders]
    owners = np.empty(len(order), np.int64)
    owners[leaders] = np.searchsorted(ends, np.cumsum(sizes) - sizes / 2)
    return [order[owners[firsts[order]] == number] for number in range(len(ends))]


def joined_groups(groups: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Number the groups, merging any that share an image."""
    names, numbers = np.unique(groups, return_inverse=True)
    roots = np.arange(len(names))
    while (roots[numbers] != roots[numbers[firsts]]).any():
        own, first = roots[numbers], roots[numbers[firsts]]
        np.minimum.at(roots, np.maximum(own, first), np.minimum(own, first))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return np.asarray(roots[numbers])


def grouped(
    order: np.ndarray,
    groups: np.ndarray,
    strata: np.ndarray | None,
    ends: Sequence[int],
    too_few: str = "groups has only {} different values",
) -> list[np.ndarray]:
    """Cut `order` into parts of about these ends, with each group wholly in one of them.

    From the largest group down, each goes to the part that lacks the most of its strata.
    """
    _, firsts, owners, sizes = np.unique(
        groups[order], return_index=True, return_inverse=True, return_counts=True
    )
    if strata is None:
        kinds = np.zeros(len(order), int)
    else:
        kinds = np.unique(strata[order], return_inverse=True)[1]
    counts = np.diff([0, *ends, len(order)])  # the last part holds the leftover rows
    if len(sizes) < np.count_nonzero(counts[:-1]):
        raise ConfigError(f"{too_few.format(len(sizes))}, too few for {len(ends)} parts")
    totals = np.bincount(kinds)
    wanted = np.outer(counts / max(len(order), 1), totals)
    held = np.zeros_like(wanted)
    parts = np.empty(len(sizes), int)
    members = np.split(kinds[np.argsort(owners, kind="stable")], np.cumsum(sizes)[:-1])
    # Among groups of about one size, the shuffled order decides, so that seeds matter.
    queue = np.lexsort((firsts, -np.log2(np.maximum(sizes, np.median(sizes))).astype(int)))
    for left, group in zip(range(len(queue), 0, -1), queue.tolist(), strict=True):
        own = members[group]
        fullness = ((held[:, own] + 0.5) / np.maximum(wanted[:, own], 1e-12)).mean(axis=1)
        is_empty = (counts > 0) & ~held.any(axis=1)
        is_empty[-1] = False
        if is_empty.sum() >= left:
            fullness[~is_empty] = np.inf
        parts[group] = fullness.argmin()
        np.add.at(held[parts[group]], own, 1)
    return [order[parts[owners] == part] for part in range(len(ends))]


def tfds_order(split: str, keys: Iterable[Any]) -> np.ndarray:
    """Return TFDS's order for these keys. It hashes them as text, with backslashes as slashes."""
    salt = split.encode()
    digests = bytearray()
    for key in keys:
        data = key if isinstance(key, bytes) else str(key).replace("\\", "/").encode()
        digests += hashlib.md5(salt + data, usedforsecurity=False).digest()
    high, low = np.frombuffer(digests, ">u8").reshape(-1, 2).T
    return np.lexsort((low, high))
