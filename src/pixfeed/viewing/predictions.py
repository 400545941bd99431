"""Conversion of model outputs into the columns that `show` draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError

# The keys of torchvision's and Transformers' results, as pixfeed's columns.
_COLUMNS = {"labels": "box_labels", "masks": "instance_masks"}
_COLUMNS |= dict.fromkeys(("mask", "out", "seg"), "segmentation")


def _class_axis(shape: tuple[int, ...], image_size: tuple[int, ...]) -> int:
    """Return 0 if a mask's class scores are channels-first, and -1 if they are channels-last.

    The other two axes have the image's size, or else are square, or else are the longer ones.
    """
    if image_size in (shape[1:], shape[:2]):
        return 0 if shape[1:] == image_size else -1
    if shape[1] in (shape[2], shape[0]):
        return 0 if shape[1] == shape[2] else -1
    return 0 if shape[0] <= shape[2] else -1


def _class_ids(values: np.ndarray, image_size: tuple[int, ...]) -> np.ndarray:
    """Convert a predicted mask or its scores to class ids. A single channel is the foreground."""
    if values.ndim == 3:
        axis = _class_axis(values.shape, image_size)
        if values.shape[axis] > 1:
            return np.asarray(values.argmax(axis))
        values = values.squeeze(axis)
    if values.dtype.kind in "iub" or not (values % 1).any():
        return values.astype(np.int64)
    are_logits = values.min() < 0 or values.max() > 1
    return np.asarray(values > (0 if are_logits else 0.5), np.int64)


def _as_columns(row: Any, image_size: tuple[int, ...]) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        values = as_numpy(row)
        if values.shape[1:] == (4,) or not values.size:
            row = {"boxes": values}
        else:
            row = {"label" if values.ndim < 2 else "mask": values}
    columns = {_COLUMNS.get(name, name): as_numpy(values) for name, values in row.items()}
    if "box_labels" in columns and not columns["box_labels"].ndim:
        columns["label"] = columns.pop("box_labels")
    if columns.keys().isdisjoint(("label", "boxes", "segmentation", "instance_masks", "keypoints")):
        raise ConfigError(f"predictions has {list(row)}, and no 'label', 'boxes' or 'mask'")
    label = columns.get("label", np.empty(0))
    if label.ndim == 1 and len(label) > 1 and label.dtype.kind not in "iub":  # class scores
        columns["label"] = np.asarray(label.argmax())
    if "segmentation" in columns:
        columns["segmentation"] = _class_ids(columns["segmentation"], image_size)
    if "instance_masks" in columns and columns["instance_masks"].ndim == 4:
        columns["instance_masks"] = columns["instance_masks"][:, 0]
    if "instance_masks" in columns and columns["instance_masks"].ndim == 2:
        columns["segmentation"] = _class_ids(columns.pop("instance_masks"), image_size)
    return columns


def by_row(predictions: Any, image_sizes: Sequence[tuple[int, ...]]) -> list[dict[str, Any]]:
    """Split an array, a list, or a dict of either into the predicted columns for each image."""
    count = len(image_sizes)
    columns = predictions.values() if isinstance(predictions, Mapping) else [predictions]
    lengths = [len(column) if hasattr(column, "__len__") else 0 for column in columns]
    found = min(lengths, default=0)
    if found < count:
        raise ConfigError(f"predictions has {found} rows, but {count} examples are shown")
    if isinstance(predictions, Mapping):
        predictions = [{k: it[row] for k, it in predictions.items()} for row in range(count)]
    return [_as_columns(predictions[row], size) for row, size in enumerate(image_sizes)]
