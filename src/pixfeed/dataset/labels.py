"""Reads the labels by which rows are selected, and tells which rows have none."""

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.dataset.access import View, read_all


def labels_of(ds: View, purpose: str) -> np.ndarray:
    name = ds.schema.label_key
    labels = None if name is None else read_all(ds.node, [name])[name]
    if not isinstance(labels, np.ndarray) or labels.ndim != 1:
        raise ConfigError(f"{purpose} needs one label per row, but this is {ds}")
    return labels


def has_negative_classes(ds: View, labels: np.ndarray) -> bool:
    """Return whether -1 is a class, rather than the marker of an unlabelled row.

    It is a class if the classes have no names, and the labels are only -1 and 1 or also include -2.
    """
    if ds.schema.label_key in ds.schema.classes or labels.dtype.kind not in "if":
        return False
    is_signs = (np.abs(labels) == 1).all() and (labels == 1).any()
    return bool((labels == -1).any() and (is_signs or (labels == -2).any()))


def has_class(ds: View, labels: np.ndarray) -> np.ndarray:
    return np.asarray((labels != -1) | has_negative_classes(ds, labels))


def refuse_negative_classes(ds: View, labels: np.ndarray, purpose: str) -> None:
    """Raise ConfigError for negative classes, where labels are about to be used as indices."""
    if has_negative_classes(ds, labels):
        name = ds.schema.label_key
        raise ConfigError(
            f"{purpose} needs classes numbered from 0, but the labels run from {labels.min()} to "
            f"{labels.max()}. Renumber them: ds.with_columns({name}=np.unique(ds.column({name!r}), "
            "return_inverse=True)[1]). If -1 marks rows with no label, name the classes with "
            "with_classes()."
        )
