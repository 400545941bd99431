"""Turns what models return into the columns that `show` draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError

# The keys of torchvision's and Transformers' results, as pixfeed's columns.
_COLUMNS = {"labels": "box_labels", "masks": "instance_masks", "mask": "segmentation"}
_COLUMNS |= dict.fromkeys(("out", "seg", "segmentation"), "segmentation")
_COLUMNS |= {name: name for name in ("label", "boxes", "box_labels", "scores", "keypoints")}


def _class_ids(values: np.ndarray) -> np.ndarray:
    """Class ids from ids, or from channels-first scores. A single channel is the foreground."""
    values = values[0] if values.ndim == 3 and len(values) == 1 else values
    if values.ndim == 3:
        return np.asarray(values.argmax(axis=0))
    if values.dtype.kind in "iub" or not (values % 1).any():
        return values.astype(np.int64)
    are_logits = values.min() < 0 or values.max() > 1
    return np.asarray(values > (0 if are_logits else 0.5), np.int64)


def _of_row(row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        values = as_numpy(row)
        is_boxes = values.shape[1:] == (4,) or not values.size
        row = {"boxes" if is_boxes else "label" if values.ndim < 2 else "mask": values}
    columns = {_COLUMNS.get(name, name): as_numpy(values) for name, values in row.items()}
    if "box_labels" in columns and not columns["box_labels"].ndim:
        columns["label"] = columns.pop("box_labels")
    if columns.keys().isdisjoint(("label", "boxes", "segmentation", "instance_masks", "keypoints")):
        raise ConfigError(f"predictions has {list(row)}, and no 'label', 'boxes' or 'mask'")
    label = columns.get("label", np.empty(0))
    if label.ndim == 1 and len(label) > 1 and label.dtype.kind not in "iub":  # class scores
        columns["label"] = np.asarray(label.argmax())
    if "segmentation" in columns:
        columns["segmentation"] = _class_ids(columns["segmentation"])
    if "instance_masks" in columns and columns["instance_masks"].ndim == 4:
        columns["instance_masks"] = columns["instance_masks"][:, 0]
    if "instance_masks" in columns and columns["instance_masks"].ndim == 2:
        columns["segmentation"] = _class_ids(columns.pop("instance_masks"))
    return columns


def by_row(predictions: Any, count: int) -> list[dict[str, Any]]:
    """The first `count` rows of an array, of a list, or of a dict of those."""
    columns = predictions.values() if isinstance(predictions, Mapping) else [predictions]
    lengths = [len(column) if hasattr(column, "__len__") else 0 for column in columns]
    if min(lengths, default=0) < count:
        found = min(lengths, default=0)
        raise ConfigError(f"predictions has {found} rows, but {count} examples are shown")
    if isinstance(predictions, Mapping):
        return [_of_row({k: it[row] for k, it in predictions.items()}) for row in range(count)]
    return [_of_row(predictions[row]) for row in range(count)]
