"""`show`: a sheet of examples, with their labels, captions, masks, boxes and keypoints."""

import colorsys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.data.roles import name_of
from pixfeed.data.spec import looks_channels_first
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.following import by_picture
from pixfeed.loader.loader import Loader
from pixfeed.sheets import sheet_of, viewable

_CELL, _LINE = 192, 36  # pixels, and letters
_IGNORED = 255
_NAMED_WIDTH = 24  # a narrower box has no room for its class
# A bare batch has no roles, so those that readers' names imply are taken.
_USUAL_ROLES = {
    "segmentation": "mask",
    "seg": "mask",
    "mask": "mask",
    "boxes": "boxes",
    "keypoints": "keypoints",
    "instance_masks": "instance_masks",
}
_CAPTIONS = ("caption", "captions", "text", "txt")

Example = dict[str, Any]


def _plain(value: Any) -> Any:
    """Any framework's tensor as NumPy's array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return (
        value
        if isinstance(value, str) or (isinstance(value, list) and value)
        else np.asarray(value)
    )


def _examples(batch: Any, count: int) -> list[Example]:
    if isinstance(batch, tuple):
        batch = dict(zip(("image", "label"), batch, strict=False))
    if not isinstance(batch, Mapping):
        batch = {"image": batch}
    rows = min(count, len(next(iter(batch.values()))))
    return [{name: _plain(values[row]) for name, values in batch.items()} for row in range(rows)]


def _colour(number: int) -> tuple[int, ...]:
    hue = number * 0.618 % 1  # the golden ratio keeps neighbours far apart
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.9, 1))


def _tint(picture: Image.Image, where: np.ndarray, number: int) -> None:
    cover = Image.fromarray(where.astype(np.uint8) * 128).resize(
        picture.size, Image.Resampling.NEAREST
    )
    picture.paste(_colour(number), mask=cover)


def _drawn(
    example: Example, image_key: str, roles: Mapping[str, str], names: Sequence[str]
) -> np.ndarray:
    pixels = np.atleast_3d(example[image_key])
    pixels = viewable(pixels[None], looks_channels_first(pixels.shape))[0]
    scale = _CELL / max(pixels.shape[:2])
    picture = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
    size = [max(1, round(side * scale)) for side in picture.size]
    smooth = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    picture = picture.convert("RGB").resize((size[0], size[1]), smooth)
    draw = ImageDraw.Draw(picture)
    for name, role in roles.items():
        values = np.asarray(example[name])
        if role == "mask" and values.ndim == 2:
            for number in np.setdiff1d(values, (0, _IGNORED)).tolist():
                _tint(picture, values == number, number)
        entries = values[: example.get(f"{name}_length")] if values.ndim > 1 else ()
        for number, entry in enumerate(entries):
            if role == "instance_masks":
                _tint(picture, entry != 0, number)
            elif role == "boxes" and entry.shape == (4,):
                corners = np.sort(entry.reshape(2, 2) * scale, axis=0)
                draw.rectangle(corners.ravel().tolist(), outline=_colour(number), width=2)
                if "box_labels" in example and np.ptp(corners[:, 0]) > _NAMED_WIDTH:
                    text = _label_text(example["box_labels"][number], names)
                    draw.text(corners[0] + (3, 1), text, "white", stroke_width=1, stroke_fill=0)
            elif role == "keypoints" and entry.shape[1:] == (3,):
                for x, y in entry[entry[:, 2] > 0, :2] * scale:
                    draw.ellipse((x - 2, y - 2, x + 2, y + 2), fill=_colour(number))
    return np.asarray(picture)


def _label_text(label: Any, classes: Sequence[str] | None) -> str:
    label, names = np.asarray(label), dict(enumerate(classes or ()))
    if label.ndim == 1 and label.size == len(names) and np.isin(label, (0, 1)).all():
        return ", ".join(names[k] for k in np.flatnonzero(label).tolist())
    if label.dtype.kind == "f":
        return " ".join(f"{value:.4g}" for value in label.ravel()[:6])
    return str(label.tolist()) if label.ndim else names.get(label.item(), str(label.item()))


def _caption(example: Example, label_key: str | None, classes: Sequence[str] | None) -> str:
    lines = [_label_text(example[label_key], classes)] if label_key in example else []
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
    data: Any, count: int = 24, *, columns: int = 6, classes: Sequence[str] | None = None
) -> Image.Image:
    """A labelled sheet as a Pillow image, which a notebook displays and `.save(path)` writes.

    Args:
        data: A dataset, a loader (for its next batch), or a batch from any framework.
        count: The most examples to show, from the first on.
        columns: How many stand side by side.
        classes: Names for the labels of a batch. A dataset has its own.

    >>> pf.show(ds, 4).size
    (788, 216)
    """
    count, columns = checks.integer("count", count, 1), checks.integer("columns", columns, 1)
    source = data.data if isinstance(data, Loader) else data
    ds = source if isinstance(source, Dataset) else getattr(source, "dataset", None)
    if isinstance(data, Dataset):
        captions = [name for name in data.spare if name in _CAPTIONS]
        examples = list(data.select(*data.columns, *captions)[:count])
    else:
        examples = _examples(data.peek() if isinstance(data, Loader) else data, count)
    if not examples:
        raise ConfigError("data has no rows to show")
    image, label = ds.schema.keys if isinstance(ds, Dataset) else ("image", "label")
    image = image if image in examples[0] else "image"
    if np.ndim(examples[0].get(image, 0)) not in (2, 3):
        raise ConfigError(
            f"data must be a dataset or a batch with images, but has {list(examples[0])}"
        )
    roles = {name: role for name, role in _USUAL_ROLES.items() if name in examples[0]}
    if isinstance(ds, Dataset):
        classes = classes or ds.classes
        own = by_picture(ds.roles, image, ds.node.specs).get(image, {})
        roles = {name: name_of(role) for name, role in own.items() if name in examples[0]}
    pictures = [_drawn(example, image, roles, classes or ()) for example in examples]
    return sheet_of(pictures, [_caption(row, label, classes) for row in examples], columns, _CELL)
