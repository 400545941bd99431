"""Numbers a dataset's labels by a given list of class names."""

import functools
from collections.abc import Sequence
from importlib import resources

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.dataset.dataset import Dataset


@functools.cache
def wnids() -> tuple[str, ...]:
    """ImageNet's 1,000 WordNet ids, in the order that pretrained models use."""
    return tuple(resources.files(__package__).joinpath("wnids.txt").read_text().split())


def class_list(classes: str | Sequence[str]) -> tuple[str, ...]:
    if isinstance(classes, str):
        checks.choice("classes (if not a list of names)", classes, ("imagenet",))
        return wnids()
    names = tuple(map(str, classes)) if checks.is_sequence(classes) else ()
    if not names or len(set(names)) < len(names):
        raise ConfigError(f"classes must be a list of distinct names, not {classes!r:.200}")
    return names


def renumbered(ds: Dataset, classes: Sequence[str], where: str) -> Dataset:
    """Labels with names are matched by name. Labels without keep their numbers and get names."""
    key, old = ds.info.supervised_keys[1], ds.classes
    if key is None or old == list(classes):
        return ds
    labels = ds.column(key)
    if labels.dtype.kind == "U":
        texts, labels = np.unique(labels, return_inverse=True)
        old = texts.tolist()
    known = len(classes if old is None else old)
    if labels.dtype.kind not in "iu" or (
        labels.size and not -1 <= labels.min() <= labels.max() < known
    ):
        row = int(np.argmax((labels < -1) | (labels >= known)))
        raise DataError(
            f"{where}: row {row} has the label {labels.flat[row]}, but there are {known} classes"
        )
    if old is not None:
        numbers = {name: k for k, name in enumerate(classes)}
        for label in np.unique(labels[labels >= 0]).tolist():
            if old[label] not in numbers:
                raise ConfigError(f"classes lacks {old[label]!r}, which {where} has")
        table = np.array([*(numbers.get(name, -1) for name in old), -1])
        ds = ds.with_columns(**{key: table[labels]})
    return ds.with_classes(classes)
