"""Pads or lists the columns of a batch whose rows differ in shape."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pixfeed.base.errors import SlotError
from pixfeed.base.memory import Workspace
from pixfeed.base.text import text_array
from pixfeed.data.roles import fill_of, name_of
from pixfeed.data.spec import Lists
from pixfeed.dataset.access import Batch, one_array, stacked
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Values
from pixfeed.ops.planner import infer_spec, materialize

MixedSizes = Literal["list", "pad"]


def _padded(
    rows: list[np.ndarray], shape: tuple[int, ...], dtype: Any, fill: int = 0
) -> np.ndarray:
    """Stack the rows, padding each at the end of every axis to `shape`."""
    padded = np.full((len(rows), *shape), np.array(fill).astype(dtype))
    for slot, row in enumerate(rows):
        padded[slot][tuple(slice(side) for side in row.shape)] = row
    return padded


def _largest(rows: list[np.ndarray]) -> tuple[int, ...]:
    return tuple(map(max, zip(*(row.shape for row in rows), strict=True)))


def _size_name(ds: Dataset) -> str:
    """Name the column of sizes before padding, avoiding an existing "size" column."""
    return "unpadded_size" if "size" in ds.schema.names else "size"


@dataclass(frozen=True)
class Shaping:
    """The Loader's arguments that control padding."""

    pad_lists: int | None = None
    mixed_sizes: MixedSizes | None = None
    mask_name: str = "mask"

    def added_columns(self, ds: Dataset) -> list[str]:
        names = [_size_name(ds)] if self.mixed_sizes == "pad" else []
        if self.pad_lists is not None:
            names += [
                f"{name}_length" for name, spec in ds.columns.items() if spec and spec.is_list
            ]
        return names

    def batch(self, ds: Dataset, values: Values, space: Workspace) -> Batch:
        if self.pad_lists is None and self.mixed_sizes is None:
            return stacked(values, space)
        batch: Batch = {}
        for name, column in values.items():
            if isinstance(column, Lists) and self.pad_lists is not None:
                batch |= self._dense_lists(name, column, self.pad_lists)
            elif self.mixed_sizes is None or isinstance(column, Lists):
                batch[name] = one_array(name, column, space)
            else:
                batch |= self._mixed(ds, name, materialize(column, space))
        return batch

    def _dense_lists(self, name: str, rows: Lists, count: int) -> Batch:
        lengths = np.array([len(row) for row in rows], np.int64)
        if lengths.max() > count:
            reason = f"{name!r} has {lengths.max()} entries, more than pad_lists={count}"
            raise SlotError(int(lengths.argmax()), reason)
        if rows.spec.dtype.kind == "U":
            words = [word for row in rows for word in (*row, *[""] * (count - len(row)))]
            dense = text_array(words).reshape(len(rows), count)
        else:
            entry = _largest(rows)[1:]
            odd = [slot for slot, row in enumerate(rows) if len(row) and row.shape[1:] != entry]
            if odd and self.mixed_sizes != "pad":
                found = f"entries of {rows[odd[0]].shape[1:]} beside others of {entry}"
                raise SlotError(odd[0], f"{name!r} has {found}; pass mixed_sizes='pad' too")
            dense = _padded(rows, (count, *entry), rows.spec.dtype)
        return {name: dense, f"{name}_length": lengths}

    def _mixed(self, ds: Dataset, name: str, images: Any) -> Batch:
        role = ds.schema.roles.get(name, "objects")
        is_image = name in (ds.schema.image_key, *ds.schema.views) or name_of(role) != "objects"
        if self.mixed_sizes == "list":
            return {name: list(images) if is_image else images}
        made = {name: images}
        if isinstance(images, list):
            made[name] = _padded(images, _largest(images), images[0].dtype, fill_of(role))
        if name == ds.schema.image_key:
            spec = ds.node.specs[name] or infer_spec(images, None)
            sides = slice(1, 3) if spec.planar else slice(2)
            made[_size_name(ds)] = np.array([image.shape[sides] for image in images], np.int64)
        return made
