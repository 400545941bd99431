"""The findings of `pixfeed verify`: bad rows, and copies within and between splits."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.checking import duplicates
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.formats.left_out import LeftOutError
from pixfeed.formats.whole_passes import bad_rows


class CheckedSplit(NamedTuple):
    """The result of reading a split. `good` has its readable rows, or is None if it won't open."""

    rows: int
    good: Dataset | None
    problems: list[str]


def check_split(load: Callable[..., Dataset]) -> CheckedSplit:
    """Read every row of every column. `load` takes further arguments of `pf.load`."""
    problems: list[str] = []
    try:
        try:
            ds = load()
        except LeftOutError as error:
            problems += error.cases
            ds = load(skip_bad=True, _keeps_unreadable=True)
    except DataError as error:
        if not (problems and isinstance(error, LeftOutError)):  # otherwise it is listed already
            problems.append(str(error))
        return CheckedSplit(0, None, problems)
    bad = dict(bad_rows(derived(ds, ds.node, ds.schema.showing(ds.schema.spare))))
    good = ds[np.delete(np.arange(len(ds)), list(bad))] if bad else ds
    return CheckedSplit(len(ds), good, [*problems, *bad.values()])


class Copy(NamedTuple):
    split: str
    row: int  # among the split's readable rows
    name: str
    label: str | None


class Copies(NamedTuple):
    """A group of rows that show the same image."""

    rows: list[Copy]
    is_leak: bool

    @property
    def labels_differ(self) -> bool:
        return len({copy.label for copy in self.rows} - {None}) > 1

    def __str__(self) -> str:
        if self.labels_differ:
            return " = ".join(f"{copy.split}: {copy.name} ({copy.label})" for copy in self.rows)
        return " = ".join(f"{copy.split}: {copy.name}" for copy in self.rows)

    def to_json(self) -> list[dict[str, Any]]:
        return [{"split": it.split, "name": it.name, "label": it.label} for it in self.rows]


def _label_texts(ds: Dataset) -> list[str | None]:
    if ds.schema.label_key is None:
        return [None] * len(ds)
    names: dict[Any, str | None] = dict(enumerate(ds.classes or ())) | {-1: None}
    labels = ds.column(ds.schema.label_key)
    is_multi_hot = isinstance(labels, np.ndarray) and labels.shape[1:] == (len(ds.classes or ()),)
    texts = []
    for label in (np.asarray(row).tolist() for row in labels):
        if is_multi_hot and set(label) <= {0, 1}:
            label = ", ".join(str(names[k]) for k in np.flatnonzero(label))
        texts.append(str(label) if isinstance(label, list) else names.get(label, str(label)))
    return texts


def _described(split: str, ds: Dataset, rows: np.ndarray) -> list[Copy]:
    some = ds[rows]
    spec = ds.node.specs.get("path")
    has_paths = spec is not None and not spec.is_image
    names = some.column("path").tolist() if has_paths else [f"row {k}" for k in some.indices]
    return [*map(Copy, itertools.repeat(split), rows.tolist(), names, _label_texts(some))]


def _are_nested(names: Sequence[str], groups: Mapping[str, np.ndarray]) -> bool:
    """Check whether one of two splits is meant to contain the other, as "trainval" does "val"."""
    part, whole = sorted(names, key=len)
    return part in whole and bool(np.isin(groups[part], groups[whole]).all())


def find_copies(splits: Mapping[str, Dataset]) -> list[Copies]:
    """Return the groups of copies, with leaks first and label conflicts next."""
    splits = {k: ds for k, ds in splits.items() if len(ds) and ds.schema.image_key in ds.columns}
    if not splits:
        return []
    signatures = [duplicates.signatures(ds) for ds in splits.values()]
    numbers = duplicates.groups_of(duplicates.joined(signatures))
    ends = np.cumsum([*map(len, splits.values())])
    groups = dict(zip(splits, np.split(numbers, ends[:-1]), strict=True))
    nested = {pair for pair in itertools.permutations(splits, 2) if _are_nested(pair, groups)}
    members: dict[int, list[Copy]] = {}
    is_repeated = np.bincount(numbers) > 1
    for split, own in groups.items():
        if len(rows := np.flatnonzero(is_repeated[own])):
            for copy in _described(split, splits[split], rows):
                members.setdefault(int(own[copy.row]), []).append(copy)
    found = []
    for copies in members.values():
        names = {copy.split for copy in copies}
        is_leak = not nested.issuperset(itertools.combinations(names, 2))
        group = Copies(copies, is_leak)
        if is_leak or group.labels_differ or len(copies) > len(names):
            found.append(group)
    return sorted(found, key=lambda it: (not it.is_leak, not it.labels_differ))
