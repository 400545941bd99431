"""Conversion of the named arrays in .npy, .npz, HDF5 and IDX files to dataset rows."""

import collections
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, some_of, suggest
from pixfeed.data.columns import ArrayColumn, Column, MappedColumn
from pixfeed.data.derived_columns import RunColumn
from pixfeed.data.schema import Assumption
from pixfeed.data.spec import looks_channels_first
from pixfeed.dataset import arrays
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import Rows

_LABEL_WORD = re.compile(r"(?<![a-z])(labels?|y|targets?)(?![a-z])", re.IGNORECASE)
_CONTENT_WORD = re.compile(
    rf"{_LABEL_WORD.pattern}|(?<![a-z])(images?|imgs?|data|x)(?![a-z])", re.I
)
_LEAST_SIDE = 16
_CLASS_LISTS = ("classes", "class_names", "label_names", "fine_label_names", "list_classes")


class Stored(NamedTuple):
    """An array that is opened only if it is needed."""

    member: Member
    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], Column]


Container = tuple[str, Mapping[str, Stored]]  # a file's name, and its arrays


class ArraySelection(NamedTuple):
    """The user's choice of the image and label arrays, and of the images' memory layout."""

    image_key: str | None = None
    label_key: str | None = None
    shape: Sequence[int] | None = None
    channels_first: bool = False
    transposed: bool = False  # whether each plane is stored column by column


def _by_name(found: Mapping[str, Stored], usual: Sequence[str]) -> list[str]:
    """Return the arrays that have a usual name, or else those whose name contains one."""
    exact = [key for name in usual for key in found if key.lower() == name.lower()]
    words = {key: set(re.split(r"[^a-z]+", key.lower())) for key in found}
    return exact or [key for key in found if words[key] & {name.lower() for name in usual}]


def _is_label(key: str, stored: Stored) -> bool:
    """Return whether an array holds labels of shape 1 x 1 x 1 or alike, as PatchCamelyon's do."""
    return key in arrays.LABEL_NAMES and set(stored.shape[1:]) == {1}


def _paired(containers: Sequence[Container]) -> list[Container]:
    """Merge each file of images with its file of labels, such as x_train with y_train."""
    kinds = collections.defaultdict(list)
    for file, found in containers:
        kinds[_CONTENT_WORD.sub("", file)].append((file, found))
    paired: list[Container] = []
    for some in kinds.values():
        labels = [found for file, found in some if _LABEL_WORD.search(file) and len(found) == 1]
        if len(some) == 2 and len(labels) == 1:
            file, images = next(pair for pair in some if pair[1] is not labels[0])
            some = [(file, {**images, "label": next(iter(labels[0].values()))})]
        paired += some
    return paired


def image_name(found: Mapping[str, Stored], choice: ArraySelection) -> str | None:
    if choice.image_key is not None:
        return choice.image_key if choice.image_key in found else None
    ranks = (3, 4) if choice.shape is None else (2, 3, 4)
    shaped = {
        key: stored
        for key, stored in found.items()
        if len(stored.shape) in ranks and stored.dtype.kind in "iufb" and not _is_label(key, stored)
    }
    return next(iter(_by_name(shaped, arrays.IMAGE_NAMES) or shaped), None)


def holds_images(source: Source, found: Mapping[str, Stored]) -> bool:
    """Return whether a file's arrays should be read as the dataset.

    Next to images or subfolders, a file may hold weights or statistics. It then counts only if one
    of its arrays is named as images.
    """
    if not source.subfolders and not source.has_images:
        return True
    return bool(_by_name({k: v for k, v in found.items() if len(v.shape) >= 3}, arrays.IMAGE_NAMES))


def shaped(column: Column, choice: ArraySelection, path: str) -> MappedColumn:
    """View rows as channels-last images without a copy, reshaping flat rows to `shape`."""
    if not isinstance(column, MappedColumn):
        raise DataError(f"{path} holds {column.spec} in each row, which is not an image")
    shape, strides = column.shape, column.strides
    if choice.shape is not None:
        shape = tuple(checks.integer("shape", side, 1) for side in np.ravel(choice.shape).tolist())
        if len(shape) not in (2, 3) or math.prod(shape) != math.prod(column.shape):
            raise ConfigError(f"shape={shape} does not fit the rows of {path}, {column.spec}")
        if choice.channels_first and len(shape) == 3:
            shape = (shape[2], *shape[:2])
        steps = [strides[-1] * math.prod(shape[k + 1 :]) for k in range(len(shape))]
        strides = (strides[0], *steps)
    if choice.channels_first and len(shape) == 3:
        shape, strides = (*shape[1:], shape[0]), (strides[0], *strides[2:], strides[1])
    if looks_channels_first(shape):
        raise ConfigError(f"{path} looks channels-first, {column.spec}: pass channels_first=True")
    if 0 in shape or len(shape) not in (2, 3):
        raise DataError(f"{path} holds {column.spec} in each row, which is not an image")
    if choice.transposed:
        shape = (shape[1], shape[0], *shape[2:])
        strides = (strides[0], strides[2], strides[1], *strides[3:])
    return MappedColumn(column.extents, shape, column.dtype, strides)


def whole_labels(column: Column) -> Column:
    """Convert float labels that are all whole numbers, as MATLAB saves them, to int64."""
    if column.spec.dtype.kind == "f" and not set(column.spec.shape) - {1}:
        values = arrays.single_values(column)
        if (np.abs(values) < 2**31).all() and (values == np.floor(values)).all():
            return ArrayColumn(values.astype(np.int64))
    return column


def _is_one_image(shape: tuple[int, ...], found: Mapping[str, Stored]) -> bool:
    """Return whether an array is one colour image, as in a file that holds one sample."""
    if len(shape) != 3:
        return False
    has_map = any(other.shape == shape[1:] for other in found.values())
    return (shape[2] in (3, 4) and min(shape[:2]) >= _LEAST_SIDE) or (shape[0] == 3 and has_map)


def _rows(found: Mapping[str, Stored], choice: ArraySelection) -> Rows:
    image = image_name(found, choice)
    assert image is not None
    rows = found[image].shape[0]
    path = found[image].member.path
    if choice.shape is None and _is_one_image(found[image].shape, found):
        raise DataError(
            f"{path} has an array of {list(found[image].shape)}, which looks like one image. A "
            "file must hold a stack of them; if this is one of grey images, pass "
            f"shape={found[image].shape[1:]}"
        )
    lists = {key for key in found if key.endswith("_names") or key in _CLASS_LISTS}
    rest = {k: v for k, v in found.items() if k != image and v.shape and k not in lists}
    label = choice.label_key or next(iter(_by_name(rest, arrays.LABEL_NAMES)), None)
    if label is not None and label not in rest:
        hint = suggest(label, rest)
        raise ConfigError(f"label_key={label!r} is not in {path}, which has {list(rest)}.{hint}")
    columns: dict[str, Column] = {
        "image": arrays.as_image("image", shaped(found[image].open(), choice, path))
    }
    if label is not None:
        if rest[label].shape[0] != rows:
            labels = f"{rest[label].member.path} has {rest[label].shape[0]} labels"
            raise DataError(f"{path} has {rows} images, but {labels}")
        columns["label"] = whole_labels(rest[label].open())
    for key, stored in rest.items():
        if key != label and stored.shape[0] == rows:
            column = arrays.as_label(stored.open()) if key.endswith("_label") else stored.open()
            columns.setdefault(key.replace("/", "_"), column)
    classes = {}
    for key in sorted(lists):
        if found[key].dtype.kind in "SU" and len(found[key].shape) == 1:
            name = "label" if key in _CLASS_LISTS else key.removesuffix("_names")
            classes[name] = found[key].open().values().tolist()
    watched = stamps_of([stored.member for stored in found.values()])
    return Rows(columns, classes=classes, paths=RunColumn([path], [rows]), watched=watched)


def _joined(
    parts: Sequence[Mapping[str, Stored]], choice: ArraySelection, assumptions: Sequence[Assumption]
) -> list[Rows]:
    return [_rows(part, choice).replace(assumptions=assumptions) for part in parts]


def splits_of(
    containers: Sequence[Container], choice: ArraySelection, where: str
) -> dict[str, Callable[[], list[Rows]]]:
    """Group arrays by the split in their name or their file's name. Files join in order."""
    parts = collections.defaultdict(list)
    unused = []
    containers = _paired(containers)
    some_lack_split = {naming.split_in(file)[0] is None for file, _ in containers} == {True, False}
    for file, found in containers:
        default = re.sub(r"[-_.]*\d*\.\w+$", "", file) if some_lack_split else naming.DEFAULT_SPLIT
        if all(image_name({key: stored}, choice) is None for key, stored in found.items()):
            unused.append(file)
        groups: dict[str | None, dict[str, Stored]] = collections.defaultdict(dict)
        for key, stored in found.items():
            split, rest = naming.split_in(key)
            chosen = key in (choice.image_key, choice.label_key)
            if not stored.dtype.hasobject and stored.dtype.kind != "V" and stored.dtype.itemsize:
                groups[split][key if chosen else rest] = stored
        shared = {k: v for k, v in groups[None].items() if v.dtype.kind in "SU"}
        for split, group in groups.items():
            if image_name(group, choice) is not None:
                parts[split or naming.split_in(file)[0] or default].append(shared | group)
    if not parts:
        seen = {
            key: f"{v.dtype}{list(v.shape)}" for _, found in containers for key, v in found.items()
        }
        wanted = f"array {choice.image_key!r}" if choice.image_key else "array of images"
        hint = suggest(choice.image_key, seen) if choice.image_key else ""
        raise DataError(f"{where} has no {wanted}, only {seen}. Flat rows need shape=.{hint}")
    assumptions = []
    if unused:
        assumptions.append(Assumption(f"passed over {some_of(unused, 3)}, with no array of images"))
    return {
        split: functools.partial(_joined, found, choice, assumptions)
        for split, found in parts.items()
    }
