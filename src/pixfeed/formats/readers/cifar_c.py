"""Reads CIFAR-10-C and CIFAR-100-C: a .npy file for each corruption, with five severities.

Splits are named TYPE_SEVERITY, such as "fog_3".
"""

import functools

from pixfeed.base.errors import DataError
from pixfeed.data.derived_columns import RunColumn
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.readers import numpy
from pixfeed.formats.rows import Splits
from pixfeed.ops.corruption_names import CORRUPTIONS, LEVELS


def _types(source: Source) -> dict[str, Member]:
    files = {file.name: file for file in source.files}
    return {name: files[f"{name}.npy"] for name in CORRUPTIONS if f"{name}.npy" in files}


def _dataset(images: Member, labels: Member, level: int) -> Dataset:
    pixels, classes = numpy.stored(images), numpy.stored(labels)
    if len(pixels.shape) != 4 or pixels.shape[0] % len(LEVELS) or pixels.dtype.hasobject:
        raise DataError(f"{images.path} holds {list(pixels.shape)}, not five severities of images")
    rows = pixels.shape[0] // len(LEVELS)
    if classes.shape not in ((rows,), (pixels.shape[0],)) or classes.dtype.kind not in "iu":
        raise DataError(
            f"{images.path} has {pixels.shape[0]} images, "
            f"but {labels.path} has labels of shape {list(classes.shape)}"
        )
    start = (level - 1) * rows
    first_label = start % max(classes.shape[0], 1)
    columns = {
        "image": pixels.open().between(start, start + rows),
        "label": classes.open().between(first_label, first_label + rows),
    }
    return from_columns(
        columns, paths=RunColumn([images.path], [rows]), watched=stamps_of([images, labels])
    )


def detect(source: Source) -> bool:
    return bool(_types(source)) and source.named("labels.npy") is not None


def read(source: Source) -> Splits:
    labels = source.named("labels.npy")
    if labels is None or not _types(source):
        raise DataError(f"{source.name} needs labels.npy and files such as fog.npy")
    return {
        f"{name}_{level}": functools.partial(_dataset, images, labels, level)
        for name, images in _types(source).items()
        for level in LEVELS
    }
