"""The arguments of `load` that say how files become pixels."""

from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.pixels import Pixels, check_arrays, pixel_column
from pixfeed.formats.decoding import encoded_images, with_images

__all__ = ["Pixels", "configured"]


def configured(ds: Dataset, wanted: Pixels) -> Dataset:
    """A source as a format returned it, with its image files decoded as they are wanted."""
    if (files := encoded_images(ds)) is not None:
        return with_images(ds, pixel_column(files, wanted))
    check_arrays(ds.columns.get(ds.schema.image_key), wanted)
    return ds
