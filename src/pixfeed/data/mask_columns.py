"""Columns of masks that are built as they are read, from a file or an outline for each object."""

from typing import Any

import numpy as np

from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.codecs import deep
from pixfeed.data import outlines
from pixfeed.data.columns import Column
from pixfeed.data.image_columns import EncodedColumn
from pixfeed.data.image_refs import Images, as_image_refs
from pixfeed.data.spec import Lists, Spec, list_spec


class MaskStacks(Column):
    """A column of instance masks with one file per object. `owners` has each file's row, sorted."""

    spec = list_spec((None, None), np.uint8)

    def __init__(self, files: EncodedColumn, owners: Column, rows: int) -> None:
        self.files, self.starts = files, np.searchsorted(owners.values(), np.arange(rows + 1))
        self.inputs = [files]

    def __len__(self) -> int:
        return len(self.starts) - 1

    def _stack(self, row: int, space: Workspace) -> np.ndarray:
        refs = self.files.take(np.arange(self.starts[row], self.starts[row + 1]), space)
        masks = [deep.class_ids(refs.file(k) or b"", self.files.exif) for k in range(len(refs))]
        if len({mask.shape[:2] for mask in masks}) > 1:
            raise DataError("the masks of its objects differ in size")
        stack = np.array([mask[..., :3].any(axis=2) for mask in masks], np.uint8)
        space.charge(stack.nbytes)
        return stack

    def take(self, rows: np.ndarray, space: Workspace) -> Lists:
        stacks = Lists((), self.spec)
        for slot, row in enumerate(rows.tolist()):
            try:
                stacks.append(self._stack(row, space))
            except SlotError as error:
                raise SlotError(slot, error.reason) from error.__cause__
            except DataError as error:
                raise SlotError(slot, str(error)) from error.__cause__
        return stacks


class ClassMaps(Column):
    """A column of masks made by painting each object's label, in order, on a background of 0."""

    spec = Spec((None, None, 1), np.dtype(np.uint8))

    def __init__(self, objects: Column, labels: Column) -> None:
        self.inputs = [objects, labels]

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        lists: Any = [column.take(rows, space) for column in self.inputs]
        maps = []
        for slot, (codes, labels) in enumerate(zip(*lists, strict=True)):
            if labels.max(initial=0) > 255:
                raise SlotError(slot, "its classes do not fit a uint8 mask; use 'instance_masks'")
            masks = outlines.to_masks(codes)
            maps.append(np.zeros((*masks.shape[1:], 1), np.uint8))
            for mask, label in zip(masks, labels, strict=True):
                maps[-1][mask > 0] = label
            space.charge(maps[-1].nbytes)
        return as_image_refs(maps, self.spec)
