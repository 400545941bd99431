"""Parses the `split` argument of `load`: a name, "all", or a form such as "train[:80%]+test"."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.dataset import access, repeats
from pixfeed.dataset.build import concat
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.splitting import ranks_in_group

_BOUND = r"\s*(-?\d[\d_]*(?:\.\d+)?%?)?\s*"
_TERM = re.compile(rf"\s*([^\[\]+]+?)\s*(?:\[{_BOUND}:{_BOUND}\])?\s*")
# Among this many shuffled rows, some class almost surely recurs.
_STREAMED_ROWS_LOOKED_AT = 2048


class Bound(NamedTuple):
    """One end of a slice, as a row number or as a percentage from 0 to 100."""

    value: float
    is_percentage: bool

    def row(self, length: int) -> int:
        """Convert to a row number. Percentages round to the nearest row, as in TFDS."""
        return round(self.value * length / 100) if self.is_percentage else int(self.value)


def _bound(text: str | None) -> Bound | None:
    if text is None:
        return None
    value = float(text.rstrip("%"))
    if text.endswith("%") and abs(value) <= 100:
        return Bound(value + 100 if value < 0 else value, True)
    if text.endswith("%") or not value.is_integer():
        raise ConfigError(f"split has the bound {text}; use rows, or a percentage up to 100%")
    return Bound(value, False)


def names_in(split: Any) -> list[str] | None:
    """Return the split names that a split string may need, or None for all of them."""
    names = [term.partition("[")[0].strip() for term in str(split).split("+")]
    return None if split is None or "all" in names else names


def _has_one_run_each(labels: np.ndarray) -> bool:
    run_labels = np.append(labels[:1], labels[1:][labels[1:] != labels[:-1]])
    return len(np.unique(run_labels)) == len(run_labels)


def _is_sorted_by_class(ds: Dataset, term: str) -> bool:
    """Return whether each class is one run of rows. A stream is read only until disproved."""
    key = ds.schema.label_key or ""
    spec = ds.node.specs.get(key)
    if ds.schema.is_from_tfds or spec is None or spec.shape or spec.dtype.kind not in "iubU":
        return False
    if not ds.node.is_streamed:
        return _has_one_run_each(ds.column(key))
    count = 0
    while count < len(ds):
        if count >= _STREAMED_ROWS_LOOKED_AT:
            raise ConfigError(
                f"{term!r} takes a share of each class if the rows are sorted by class, as the "
                f"first {count:,} are, and that needs the labels of every shard. Slice by row "
                "counts, as in 'train[:1000]', or leave out stream=True."
            )
        count = min(len(ds), max(4 * count, 8))
        if not _has_one_run_each(access.read_rows(ds.node, np.arange(count), [key])[key]):
            return False
    return True


def _share_of_each_class(labels: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Return a mask of the rows from `start` to `stop` percent of each class, within one row.

    Each class rounds at its own point, so that the total is right even if all classes are small.
    """
    ranks, sizes = ranks_in_group(labels)
    runs = np.cumsum(ranks == 0)  # so that the rows do not depend on how classes are numbered
    percentages = (ranks + (runs - 0.5) / runs.max(initial=1)) * 100 / sizes
    return np.asarray((percentages >= start) & (percentages < stop))


def _each_file_once(parts: list[Dataset]) -> Dataset:
    """Concatenate splits, skipping images that an earlier split has, as "trainval" may."""
    whole = concat(parts)
    firsts = repeats.first_rows(whole.node, whole.schema.image_key)
    if firsts is None:
        return whole
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    is_new = owners[firsts] == owners
    return whole if is_new.all() else whole[is_new]


def _rows_of(
    term: re.Match[str], known: Collection[str], opened: Callable[[str], Dataset]
) -> Dataset:
    name, start, stop = term[1], _bound(term[2]), _bound(term[3])
    if name == "all" and name not in known:
        parts = [opened(one) for one in known]
        whole = _each_file_once(parts)
    else:
        whole = opened(name)
        parts = [whole]
    bounds = [bound for bound in (start, stop) if bound is not None]
    if not bounds:
        return whole
    has_percentage = any(bound.is_percentage for bound in bounds)
    if has_percentage and all(_is_sorted_by_class(part, term[0]) for part in parts):
        labels = whole.column(whole.schema.label_key or "")
        if 1 < len(np.unique(labels)) < len(labels):
            if not all(bound.is_percentage or bound.value == 0 for bound in bounds):
                raise ConfigError(
                    f"the rows of {name!r} are sorted by class, so a percentage is a share of "
                    f"each class, and {term[0]!r} cannot mix one with a row number. Give two "
                    "percentages, or two row numbers."
                )
            first = start.value if start else 0
            last = stop.value if stop else 100
            return whole[_share_of_each_class(labels, first, last)]
    rows = [None if bound is None else bound.row(len(whole)) for bound in (start, stop)]
    return whole[slice(*rows)]


def select(split: Any, known: Collection[str], opened: Callable[[str], Dataset]) -> Dataset:
    """Return the rows that a split string selects. `opened` opens a split by name, or raises."""
    terms = [_TERM.fullmatch(term) for term in split.split("+")] if isinstance(split, str) else []
    if not terms or None in terms:
        raise ConfigError(
            f"split must look like 'train', 'train[:80%]' or 'train[:800]+test', not {split!r}"
        )
    parts = [_rows_of(term, known, opened) for term in terms if term]
    return parts[0] if len(parts) == 1 else concat(parts)
