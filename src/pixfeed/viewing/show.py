"""A sheet of examples, with their labels, captions, annotations and predictions."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from pixfeed.base import checks
from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError
from pixfeed.data.roles import Mask, Role
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.following import by_image
from pixfeed.dataset.sampled import Sampled
from pixfeed.loader.loader import Loader
from pixfeed.viewing.overlays import Painter
from pixfeed.viewing.predictions import by_row
from pixfeed.viewing.sheets import channels_last, sheet_of, with_legend

_CAPTION_WIDTH = 36  # characters
# A bare batch has no roles, so it gets those that the readers' column names imply.
_USUAL_ROLES: dict[str, Role] = {
    "segmentation": "mask",
    "seg": "mask",
    "mask": "mask",
    "boxes": "boxes",
    "keypoints": "keypoints",
    "instance_masks": "instance_masks",
}
_CAPTIONS = ("caption", "captions", "text", "txt")

Example = dict[str, Any]
# Each image column, with the roles of what is drawn on it.
ImageColumns = dict[str, dict[str, Role]]


def _rows_of(batch: Any, count: int) -> list[Example]:
    if isinstance(batch, tuple):
        is_mask = len(batch) > 1 and np.ndim(as_numpy(batch[1][0])) == 2
        batch = dict(zip(("image", "segmentation" if is_mask else "label"), batch, strict=False))
    if not isinstance(batch, Mapping):
        batch = {"image": batch}
    if not batch or not all(hasattr(values, "__len__") for values in batch.values()):
        raise ConfigError("data must be a dataset, a sampler, a loader or a batch")
    rows = range(min(count, *map(len, batch.values())))
    return [{name: as_numpy(values[row]) for name, values in batch.items()} for row in rows]


def _examples(data: Any, count: int) -> list[Example]:
    if isinstance(data, Dataset) and not data.node.per_batch:
        captions = [name for name in data.spare if name in _CAPTIONS]
        return list(data.select(*data.columns, *captions)[:count])
    if isinstance(data, Dataset | Sampled):
        data = Loader(data, count, seed=0, threads=0, distributed=False, mixed_sizes="list")
    return _rows_of(data.peek() if isinstance(data, Loader) else data, count)


def _looks_like_an_image(value: Any) -> bool:
    shape: tuple[int, ...] = np.shape(value)
    if len(shape) != 3 or np.asarray(value).dtype.kind == "U":
        return False
    if shape[2] in (1, 3, 4):
        return min(shape[:2]) > 4
    return shape[0] in (1, 3) and min(shape[1:]) > 4


def _image_columns(ds: Dataset | None, examples: Sequence[Example]) -> ImageColumns:
    first = examples[0]
    main = ds.schema.image_key if ds is not None and ds.schema.image_key in first else "image"
    if np.ndim(first.get(main, 0)) not in (2, 3):
        raise ConfigError(f"data must be a dataset or a batch with images, but has {list(first)}")
    found: ImageColumns = {main: {k: role for k, role in _USUAL_ROLES.items() if k in first}}
    if ds is not None and main == ds.schema.image_key and first.keys() >= ds.roles.keys():
        found = {main: {}} | by_image(ds.roles, main, ds.node.specs)
    annotations = {k for roles in found.values() for k, it in roles.items() if it != "image"}
    for name in first:
        if name in annotations:
            continue
        is_known = ds is not None and (name in ds.schema.views or name in ds.roles)
        if is_known or all(_looks_like_an_image(row[name]) for row in examples):
            found.setdefault(name, {})
    for roles in found.values():
        for name, role in roles.items():
            if role == "mask" and all(np.isin(row[name], (0, 255)).all() for row in examples):
                roles[name] = Mask(fill=0)  # a binary mask: 255 is the object, not "ignore"
    return {name: roles for name, roles in found.items() if name in first}


def _label_text(label: Any, classes: Sequence[str] | None) -> str:
    label = np.asarray(label)
    names = dict(enumerate(classes or ()))
    if label.ndim == 1 and label.size == len(names) and np.isin(label, (0, 1)).all():
        return ", ".join(names[k] for k in np.flatnonzero(label).tolist())
    if label.dtype.kind == "f":
        return " ".join(f"{value:.4g}" for value in label.ravel()[:6])
    return str(label.tolist()) if label.ndim else names.get(label.item(), str(label.item()))


def _caption(example: Example, label_key: str | None, classes: Sequence[str] | None) -> str:
    lines = []
    if label_key is not None and label_key in example and np.ndim(example[label_key]) < 2:
        lines.append(_label_text(example[label_key], classes))
    if np.asarray(example.get("source", "")).dtype.kind == "i":  # the column that `mix` adds
        lines.append(f"from source {example['source']}")
    texts = [
        name
        for name, value in example.items()
        if name != label_key and np.asarray(value).dtype.kind == "U"
    ]
    if texts:
        name = next((name for name in texts if name in _CAPTIONS), texts[0])
        lines += textwrap.wrap(" / ".join(np.ravel(example[name])), _CAPTION_WIDTH, max_lines=2)
    return "\n".join(lines)


def show(
    data: Any,
    count: int = 24,
    *,
    columns: int = 6,
    classes: Sequence[str] | None = None,
    size: int = 192,
    predictions: Any = None,
) -> Image.Image:
    """Draw examples on a sheet, as a Pillow image that a notebook displays and `.save` writes.

    Every image column gets a tile. Masks and boxes are coloured by class, with a legend.

    Args:
        data: A dataset, a sampler such as a `mix`, a loader (for its next batch), or a batch.
        count: The most examples to show, from the first on.
        columns: The number of tiles side by side.
        classes: Names for the labels of a batch. A dataset has its own.
        size: A tile's side, in pixels.
        predictions: For each example a label or class scores, boxes (n, 4), a mask or its logits
            (channels first or last), or a dict as torchvision's detectors return. Boxes and masks
            get a tile of their own.

    >>> pf.show(ds, 4).size
    (788, 216)
    """
    count = checks.integer("count", count, 1)
    columns = checks.integer("columns", columns, 1)
    size = checks.integer("size", size, 16, 4096)
    source = data.data if isinstance(data, Loader) else data
    ds = source.dataset if isinstance(source, Sampled) else source
    ds = ds if isinstance(ds, Dataset) else None
    if (isinstance(data, Dataset) and not len(data)) or not (examples := _examples(data, count)):
        raise ConfigError("data has no rows to show")
    image_columns = _image_columns(ds, examples)
    main = next(iter(image_columns))
    sizes = [channels_last(row[main]).shape[:2] for row in examples]
    predicted_rows = [{}] * len(sizes) if predictions is None else by_row(predictions, sizes)
    label = "label"
    names = {"": classes or ()}
    if ds is not None:
        if ds.schema.label_key in examples[0]:
            label = ds.schema.label_key
        if not classes:
            names = {"": ds.classes or (), **ds.schema.classes}
    painter = Painter(size, names)
    tiles, captions = [], []
    for row, predicted in zip(examples, predicted_rows, strict=True):
        for name, roles in image_columns.items():
            view = "" if name == main else f"{name}."
            tiles.append(painter.drawn(row[name], row, roles, view))
            captions.append(name if view else _caption(row, label, names[""]))
            if not view and "label" in predicted:
                line = f"predicted: {_label_text(predicted['label'], names[''])}"
                captions[-1] = f"{captions[-1]}\n{line}".strip()
        predicted_roles = {
            name: Mask(fill=0) if role == "mask" else role
            for name, role in _USUAL_ROLES.items()
            if name in predicted
        }
        if predicted_roles:
            tiles.append(painter.drawn(row[main], predicted, predicted_roles))
            captions.append("predicted")
    each = len(tiles) // len(examples)  # an example's tiles stay on one line
    sheet = sheet_of(tiles, captions, max(columns // each, 1) * each, size)
    return with_legend(sheet, painter.legend()) if painter.has_annotations else sheet
