"""Wraps another library's dataset: anything with a length whose items are dicts or tuples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, SlotError
from pixfeed.dataset import arrays
from pixfeed.dataset.columns import TEXT
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.info import Info
from pixfeed.dataset.mapped import Layer
from pixfeed.dataset.nodes import Leaf, Request, Values
from pixfeed.ops.image_refs import as_image_refs
from pixfeed.ops.spec import Spec
from pixfeed.ops.user import stack_if_alike

_PROBES = 16


def is_indexable(source: Any) -> bool:
    plain = isinstance(source, str | bytes | np.ndarray | Mapping)
    return not plain and hasattr(source, "__getitem__") and hasattr(source, "__len__")


def _fields(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    parts = item if isinstance(item, tuple | list) else (item,)
    return {("image", "label")[k] if k < 2 else f"column{k}": v for k, v in enumerate(parts)}


def _is_picture(value: Any) -> bool:
    return hasattr(value, "getbands")


def _array(value: Any, is_image: bool, channels: int) -> np.ndarray:
    if _is_picture(value):
        value = value.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]) if is_image else value
        return np.atleast_3d(np.asarray(value))
    array = np.asarray(value)
    if is_image and array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        return array.transpose(1, 2, 0)  # torchvision's tensors are channels-first
    return np.atleast_3d(array) if is_image else array


class Foreign(Leaf):
    """Reads one item at a time, holding the GIL as its library does."""

    is_foreign = True

    def __init__(self, source: Any, channels: int | None) -> None:
        self.source, self.length = source, len(source)
        if not self.length:
            raise ConfigError(f"source is an empty {type(source).__name__}")
        rows = np.unique(np.linspace(0, self.length - 1, _PROBES).astype(int)).tolist()
        items = [_fields(source[row]) for row in rows]
        specs = {}
        for name, value in items[0].items():
            array = _array(value, False, 0)
            if array.dtype != object:  # nested records are left out
                specs[name] = TEXT if array.dtype.kind in "SU" else Spec(array.shape, array.dtype)
        self.keys = image, _ = arrays.supervised_keys(specs)
        if image not in specs or len(specs[image].shape) not in (2, 3):
            raise ConfigError(f"source has no image: its first item is {items[0]!r:.200}")
        grey = all(getattr(item[image], "mode", None) in ("1", "L") for item in items)
        self.channels = channels or (1 if grey else 3)
        for name, spec in specs.items():
            if name == image or spec.is_image:
                first = _array(items[0][name], name == image, self.channels)
                specs[name] = Spec((None, None, first.shape[2]), first.dtype)
        self.specs = dict(specs)

    def read(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        found: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for slot, row in enumerate(rows.tolist() if names else ()):
            try:
                item = _fields(self.source[row])
                for name in names:
                    array = _array(item[name], name == self.keys[0], self.channels)
                    spec = self.specs[name]
                    if (
                        spec
                        and spec.is_image
                        and Spec((None, None, *array.shape[2:]), array.dtype) != spec
                    ):
                        raise DataError(f"{name} is {array.dtype}{list(array.shape)}, not {spec}")
                    found[name].append(array)
            except Exception as error:
                raise SlotError(slot, f"{type(error).__name__}: {error}") from error
            request.space.charge(sum(some[-1].nbytes for some in found.values()))
        values: Values = {}
        for name, items in found.items():
            spec = self.specs[name]
            assert spec is not None
            if spec.is_image:
                values[name] = as_image_refs(items, spec)
            else:
                values[name] = (
                    stack_if_alike(items) if items else np.empty((0, *spec.shape), spec.dtype)
                )
        return values


def from_indexable(source: Any, *, channels: int | None = None) -> Dataset:
    """A dataset over a torchvision, Hugging Face or any other indexable dataset.

    Items are dicts, (image, label) tuples, or images: Pillow's, arrays or tensors.
    """
    if not is_indexable(source):
        hint = " For arrays, use from_arrays." if isinstance(source, np.ndarray | Mapping) else ""
        raise ConfigError(f"expected a dataset, not {type(source).__name__}.{hint}")
    node = Foreign(source, channels and checks.choice("channels", channels, (1, 3, 4)))
    features, label = getattr(source, "features", None), node.keys[1]
    names = getattr(source, "classes", None)
    if isinstance(features, Mapping):
        names = getattr(features.get(label), "names", None)
    classes = {label: tuple(map(str, names))} if label and names is not None else {}
    return Dataset(Layer(node, tuple(node.specs), node.keys), Info(type(source).__name__), classes)
