"""Reads dSprites from HDF5 or .npz, with pixels of 0 and 255 and a column for each factor.

It is never detected: without `format="dsprites"` those files load as they are stored.
"""

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.assemble import alone
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts.naming import DEFAULT_SPLIT
from pixfeed.formats.readers import hdf5, numpy
from pixfeed.formats.rows import Splits
from pixfeed.ops.color import Binarize

_FACTORS = ("color", "shape", "scale", "orientation", "x_position", "y_position")


def detect(source: Source) -> bool:
    return False


def read(source: Source) -> Splits:
    def dataset() -> Dataset:
        read, *_ = (hdf5 if hdf5.detect(source) else numpy).read(source).values()
        stored = alone(source.name, read)
        factors = {}
        for key, prefix, colour in (
            ("latents_classes", "label", 0),
            ("latents_values", "value", 1),
        ):
            spec = stored.columns.get(key)
            if spec is None or spec.shape not in ((5,), (6,)):
                raise DataError(f"{source.name} is not dSprites: it has no {key} of six factors")
            table = stored.column(key).astype(np.int64 if prefix == "label" else np.float64)
            if spec.shape == (5,):  # some copies leave out the colour, which never varies
                table = np.insert(table, 0, colour, axis=1)
            factors[key] = table
            factors |= {f"{prefix}_{name}": table[:, k] for k, name in enumerate(_FACTORS) if k}
        return stored.select("image").with_columns(**factors).map(Binarize())

    return {DEFAULT_SPLIT: dataset}
