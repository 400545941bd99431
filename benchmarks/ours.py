"""pixfeed's side of each comparison, through the public API."""

import functools
import itertools

import inputs
import numpy as np

import pixfeed as pf
from pixfeed import transforms as T

CIFAR = (
    T.RandomCrop(32, padding=4),
    T.RandomFlip(),
    T.Normalize(inputs.MEAN / 255, inputs.STD / 255),
)
PHOTO = T.RandomResizedCrop(inputs.SIDE), T.RandomFlip()


def small() -> pf.Dataset:
    images, labels = inputs.small()
    return pf.from_arrays(image=images, label=labels)


def _images(ds, size=inputs.BATCH):
    loader = pf.Loader(ds, size, shuffle=True, remainder="drop")
    while True:
        yield from (batch["image"] for batch in loader)


def long_epoch(ds):
    return ds[np.arange(inputs.ROWS) % len(ds)].map(PHOTO)


@inputs.made_once
def tiled_pack(path):
    pf.pack(pf.load(inputs.photo_folder()), path, codec="jpeg", max_side=500, quality=90)


def cifar():
    return _images(small().map(CIFAR))


def affine():
    return _images(small().map(T.RandomAffine(15, 0.1, 0.1, 0.02), T.RandomFlip()))


def glow():
    return _images(small().map(pf.recipes.glow.augmentation("cifar10", 2)))


def randaugment():
    return _images(small().map(T.RandAugment()))


def simclr():
    view = [
        T.RandomResizedCrop(32),
        T.RandomFlip(),
        T.Maybe(0.8, T.ColorJitter(0.4, 0.4, 0.4, 0.1)),
    ]
    view += [T.Maybe(0.2, T.Grayscale()), T.Maybe(0.5, T.GaussianBlur(3))]
    return _images(small().map(T.Views(image=view, image2=view)))


def files():
    return _images(long_epoch(pf.load(inputs.photo_folder())), inputs.PHOTO_BATCH)


def records():
    return _images(long_epoch(pf.load(inputs.photo_records())), inputs.PHOTO_BATCH)


def tiled():
    return _images(long_epoch(pf.load(tiled_pack())), inputs.PHOTO_BATCH)


def sprites():
    ds = pf.load(inputs.sprites_chunked())
    for _ in pf.Loader(ds, 4096):  # into the page cache, as the peer's file is
        pass
    return _images(ds)


def federated():
    clients = pf.federated.load(inputs.clients())
    clients.pooled().read()  # into the page cache, as the peer's file is
    clients = clients.map(pf.recipes.federated_cifar100.transforms(True))
    for number in itertools.count():
        for ds in clients.sample(50, round=number).values():
            yield [list(pf.federated.shuffle_repeat_batches(ds, 20))]


def corruptions():
    """One image a call, as the peer is called."""
    return lambda image, name: (functools.partial(pf.shift.corrupt, image, name, 3), 1)


def corruptions_batched():
    """Sixteen a call. A Loader works on batches too."""
    return lambda image, name: (
        functools.partial(pf.shift.corrupt, np.stack([image] * 16), name, 3),
        16,
    )
