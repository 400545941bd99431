"""FFCV, from its own file, held in the page cache."""

import inputs
import numpy as np
from ffcv import fields, transforms
from ffcv.fields import decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from torchvision.datasets import ImageFolder


def _write(path, rows, **options):
    columns = {"image": fields.RGBImageField(**options), "label": fields.IntField()}
    DatasetWriter(str(path), columns, num_workers=inputs.CORES).from_indexed_dataset(rows)


@inputs.made_once
def small_beton(path):
    _write(path, list(zip(*inputs.small(), strict=True)), write_mode="raw")


@inputs.made_once
def photo_beton(path):
    _write(
        path,
        ImageFolder(inputs.photo_folder()),
        write_mode="jpg",
        max_resolution=500,
        jpeg_quality=90,
    )


def _images(path, size, steps, indices=None):
    pipelines = {"image": steps, "label": [decoders.IntDecoder()]}
    loader = Loader(
        str(path),
        size,
        inputs.CORES,
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=indices,
        pipelines=pipelines,
    )
    while True:
        yield from (images for images, _ in loader)


def cifar():
    steps = [
        decoders.SimpleRGBImageDecoder(),
        transforms.RandomHorizontalFlip(),
        transforms.RandomTranslate(4),
    ]
    return _images(
        small_beton(),
        inputs.BATCH,
        [*steps, transforms.NormalizeImage(inputs.MEAN, inputs.STD, np.float32)],
    )


def photos():
    steps = [
        decoders.RandomResizedCropRGBImageDecoder((inputs.SIDE,) * 2),
        transforms.RandomHorizontalFlip(),
    ]
    long_epoch = np.arange(inputs.ROWS) % len(inputs.photos())
    return _images(photo_beton(), inputs.PHOTO_BATCH, steps, long_epoch)
