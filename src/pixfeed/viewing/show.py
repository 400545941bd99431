"""`show`: a sheet of examples, with their labels, captions, annotations and predictions."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from pixfeed.base import checks
from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError
from pixfeed.data.roles import Mask, Role, name_of
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.following import by_picture
from pixfeed.dataset.sampled import Sampled
from pixfeed.loader.loader import Loader
from pixfeed.viewing.overlays import Painter
from pixfeed.viewing.predictions import by_row
from pixfeed.viewing.sheets import channels_last, sheet_of, with_legend

_LINE = 36  # letters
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
Pictures = dict[str, dict[str, Role]]  # each image column, with the roles of what is drawn on it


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
        options: dict[str, Any] = {"threads": 0, "distributed": False, "mixed_sizes": "list"}
        data = Loader(data, count, seed=0, **options)
    return _rows_of(data.peek() if isinstance(data, Loader) else data, count)


def _looks_like_an_image(value: Any) -> bool:
    shape = np.shape(value)
    sides = (
        shape[:2]
        if shape[2:] in ((1,), (3,), (4,))
        else shape[1:]
        if shape[:1] in ((1,), (3,))
        else ()
    )
    return len(shape) == 3 and min(sides, default=0) > 4 and np.asarray(value).dtype.kind != "U"


def _pictures(ds: Dataset | None, examples: Sequence[Example]) -> Pictures:
    first = examples[0]
    main = ds.schema.image_key if ds is not None and ds.schema.image_key in first else "image"
    if np.ndim(first.get(main, 0)) not in (2, 3):
        raise ConfigError(f"data must be a dataset or a batch with images, but has {list(first)}")
    found: Pictures = {main: {k: role for k, role in _USUAL_ROLES.items() if k in first}}
    if ds is not None and main == ds.schema.image_key and first.keys() >= ds.roles.keys():
        found = {main: {}} | by_picture(ds.roles, main, ds.node.specs)
    annotations = {k for roles in found.values() for k, it in roles.items() if it != "image"}
    for name in (name for name in first if name not in annotations):
        is_known = ds is not None and (name in ds.schema.views or name in ds.roles)
        if is_known or all(_looks_like_an_image(row[name]) for row in examples):
            found.setdefault(name, {})
    for roles in found.values():
        for name in (name for name, role in roles.items() if role == "mask"):
            if all(np.isin(row[name], (0, 255)).all() for row in examples):
                roles[name] = Mask(fill=0)  # then 255 is the object, and not what is ignored
    return {name: roles for name, roles in found.items() if name in first}


def _label_text(label: Any, classes: Sequence[str] | None) -> str:
    label, names = np.asarray(label), dict(enumerate(classes or ()))
    if label.ndim == 1 and label.size == len(names) and np.isin(label, (0, 1)).all():
        return ", ".join(names[k] for k in np.flatnonzero(label).tolist())
    if label.dtype.kind == "f":
        return " ".join(f"{value:.4g}" for value in label.ravel()[:6])
    return str(label.tolist()) if label.ndim else names.get(label.item(), str(label.item()))


def _caption(example: Example, label_key: str | None, classes: Sequence[str] | None) -> str:
    lines = []
    if label_key is not None and label_key in example and np.ndim(example[label_key]) < 2:
        lines.append(_label_text(example[label_key], classes))
    if np.asarray(example.get("source", "")).dtype.kind == "i":  # a mix's
        lines.append(f"from source {example['source']}")
    texts = [
        name
        for name, value in example.items()
        if name != label_key and np.asarray(value).dtype.kind == "U"
    ]
    for name in sorted(texts, key=lambda name: name not in _CAPTIONS)[:1]:
        lines += textwrap.wrap(" / ".join(np.ravel(example[name])), _LINE, max_lines=2)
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
        predictions: For each example a label or class scores, boxes (n, 4), a mask or its logits,
            or a dict as torchvision's detectors return. Boxes and masks get a tile of their own.

    >>> pf.show(ds, 4).size
    (788, 216)
    """
    count, columns = checks.integer("count", count, 1), checks.integer("columns", columns, 1)
    size = checks.integer("size", size, 16, 4096)
    source = data.data if isinstance(data, Loader) else data
    ds = source.dataset if isinstance(source, Sampled) else source
    ds = ds if isinstance(ds, Dataset) else None
    if (isinstance(data, Dataset) and not len(data)) or not (examples := _examples(data, count)):
        raise ConfigError("data has no rows to show")
    pictures, label = _pictures(ds, examples), "label"
    main = next(iter(pictures))
    sizes = [channels_last(row[main]).shape[:2] for row in examples]
    guesses = [{}] * len(examples) if predictions is None else by_row(predictions, sizes)
    names = {"": classes or ()}
    if ds is not None:
        label = ds.schema.label_key if ds.schema.label_key in examples[0] else label
        names = names if classes else {"": ds.classes or (), **ds.schema.classes}
    painter, tiles, captions = Painter(size, names), [], []
    for row, guess in zip(examples, guesses, strict=True):
        for name, roles in pictures.items():
            view = "" if name == main else f"{name}."
            tiles.append(painter.drawn(row[name], row, roles, view))
            captions.append(name if view else _caption(row, label, names[""]))
            if not view and "label" in guess:
                said = f"predicted: {_label_text(guess['label'], names[''])}"
                captions[-1] = f"{captions[-1]}\n{said}".strip()
        if guessed := {name: role for name, role in _USUAL_ROLES.items() if name in guess}:
            guessed |= {k: Mask(fill=0) for k, it in guessed.items() if name_of(it) == "mask"}
            tiles.append(painter.drawn(row[main], guess, guessed))
            captions.append("predicted")
    each = len(tiles) // len(examples)  # an example's tiles stay on one line
    sheet = sheet_of(tiles, captions, max(columns // each, 1) * each, size)
    return with_legend(sheet, painter.legend()) if painter.has_annotations else sheet
