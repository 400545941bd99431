"""The `shapes` dataset: coloured figures rendered from the row number, with no files."""

import numpy as np

from pixfeed.base.memory import Workspace
from pixfeed.data.columns import Column
from pixfeed.data.image_refs import Images, as_image_refs
from pixfeed.data.spec import Spec
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset

ROWS = 250_000


class _Figures(Column):
    spec = Spec((32, 32, 3), np.dtype(np.uint8))

    def __len__(self) -> int:
        return ROWS

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        from pixfeed.kernels.images.shapes import render

        images = np.empty((len(rows), *self.spec.shape), np.uint8)
        render(rows, images)
        return as_image_refs(images, self.spec)


class _Labels(_Figures):
    spec = Spec((), np.dtype(np.int64))

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        return np.asarray(rows % 10)


def dataset() -> Dataset:
    return from_columns({"image": _Figures(), "label": _Labels()})
