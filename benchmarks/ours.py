"""pixfeed's side of each comparison, through the public API."""

import functools
import itertools

import inputs
import numpy as np

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.base.home import home

CIFAR = (
    T.RandomCrop(32, padding=4),
    T.RandomFlip(),
    T.Normalize(inputs.MEAN / 255, inputs.STD / 255),
)
PHOTO = T.RandomResizedCrop(inputs.SIDE), T.RandomFlip()
REDUCED = T.RandomResizedCrop(inputs.SIDE, reduce=True), T.RandomFlip()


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


@inputs.made_once
def original_pack(path):
    pf.pack(pf.load(inputs.photo_folder()), path, codec="original")


@inputs.made_once
def coefficient_pack(path):
    pf.pack(pf.load(inputs.photo_folder()), path, codec="coefficients")


@inputs.made_once
def small_coefficient_pack(path):
    pf.pack(pf.load(inputs.photo_folder()), path, codec="coefficients", max_side=500, quality=90)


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


def first_epoch():
    """Each row has a slot of its own in the index, which starts empty, and none comes twice."""
    for index in home().glob("cache/checkpoints-*"):
        index.unlink()
    paths = [name for name, _ in inputs.photos()] * 250
    return _images(pf.from_arrays(image=pf.files(paths)).map(PHOTO), inputs.PHOTO_BATCH)


def _photos(folder, chain=PHOTO, size=inputs.SLOW_BATCH):
    ds = pf.load(folder)
    return _images(ds[np.arange(inputs.ROWS) % len(ds)].map(chain), size)


def floats():
    """What TurboLoader gives."""
    chain = *PHOTO, T.Normalize(inputs.MEAN / 255, inputs.STD / 255), T.ChannelsFirst()
    return _photos(inputs.photo_folder(), chain, inputs.PHOTO_BATCH)


def evaluation():
    return _photos(inputs.photo_folder(), (T.Resize(256), T.CenterCrop(224)), inputs.PHOTO_BATCH)


def png():
    return _photos(inputs.kinds() / "png")


def webp():
    return _photos(inputs.kinds() / "webp")


def progressive():
    return _photos(inputs.kinds() / "progressive")


def large():
    return _photos(inputs.kinds() / "large", REDUCED, inputs.LARGE_BATCH)


def turned():
    return _photos(inputs.kinds() / "turned", REDUCED, inputs.LARGE_BATCH)


def views():
    view = [*PHOTO, T.Maybe(0.8, T.ColorJitter(0.8, 0.8, 0.8, 0.2)), T.Maybe(0.2, T.Grayscale())]
    view.append(T.Maybe(0.5, T.GaussianBlur(23)))
    return _photos(inputs.photo_folder(), T.Views(image=view, image2=view))


def segment():
    return _photos(inputs.masked(), (T.RandomResizedCrop(512, (0.25, 1)), T.RandomFlip()))


def coco():
    ds = pf.load(inputs.coco(), columns=["instance_masks"])
    ds = ds.map(T.RandomResize(inputs.COCO_SIDES, max_size=1333), T.RandomFlip(), T.DropBoxes())
    loader = pf.Loader(ds, inputs.LARGE_BATCH, shuffle=True, mixed_sizes="list")
    return (batch["image"] for batch in loader.steps())


def yolo_loader():
    ds = pf.recipes.yolo.augment(pf.load(inputs.yolo() / "data.yaml", "train"))
    return pf.Loader(ds, inputs.SLOW_BATCH, shuffle=True)


def yolo():
    return (batch["image"] for batch in yolo_loader().steps())


def duplicates():
    """In a new order each time, so that no hash comes from the cache."""
    names, rng = [name for name, _ in inputs.photos()] * 10, np.random.default_rng()
    while True:
        yield pf.duplicates(pf.from_arrays(image=pf.files(rng.permutation(names).tolist())))


def deit():
    return _photos(inputs.photo_folder(), pf.recipes.timm.transforms(224, True, **inputs.DEIT))


def dino():
    ds = pf.load(inputs.photo_folder()).map(pf.recipes.dino.multi_crop())
    loader = pf.Loader(ds[np.arange(inputs.ROWS) % len(ds)], inputs.LARGE_BATCH, shuffle=True)
    return (batch["global0"] for batch in loader.steps())


def singles():
    transforms = {
        "flip": T.RandomFlip(1),
        "crop": T.CenterCrop(192),
        "pad": T.Pad(8, "reflect"),
        "resize": T.Resize(160),
        "enlarge": T.Resize(256),
        "grey": T.Grayscale(),
        "solarize": T.Solarize(),
        "normalize": T.Normalize(inputs.MEAN / 255, inputs.STD / 255),
        "jitter": T.ColorJitter(0.4, 0.4, 0.4, 0.1),
        "affine": T.RandomAffine(15, 0.1, 0.1),
        "blur": T.GaussianBlur(23),
        "cutout": T.Cutout(56),
        "scale": T.RandomAffine(fill=114, scale=(0.5, 1.5)),
        "quarter turn": T.RandomRotate90(),
        "perspective": T.RandomPerspective(p=1),
        "hsv": T.RandomHSV(),
        "gamma": T.RandomGamma(),
        "noise": T.GaussianNoise(),
        "lanczos": T.Resize(160, "lanczos"),
    }
    ds = pf.from_arrays(image=inputs.single_input())
    return {
        name: pf.Loader(ds.map(transform), len(ds), threads=0).steps().__next__
        for name, transform in transforms.items()
    }


def records():
    return _images(long_epoch(pf.load(inputs.photo_records())), inputs.PHOTO_BATCH)


def tiled():
    return _images(long_epoch(pf.load(tiled_pack())), inputs.PHOTO_BATCH)


def originals():
    return _images(long_epoch(pf.load(original_pack())), inputs.PHOTO_BATCH)


def coefficients():
    return _images(long_epoch(pf.load(coefficient_pack())), inputs.PHOTO_BATCH)


def small_coefficients():
    return _images(long_epoch(pf.load(small_coefficient_pack())), inputs.PHOTO_BATCH)


def _parts(count):
    images, labels = inputs.small()
    rows = np.array_split(np.arange(len(images)), count)
    return [pf.from_arrays(image=images[some], label=labels[some]) for some in rows]


def concat_2():
    return _images(pf.concat(_parts(2)).map(CIFAR[:2]))


def concat_256():
    return _images(pf.concat(_parts(256)).map(CIFAR[:2]))


def mix_2():
    return _images(pf.mix([part.map(CIFAR[:2]) for part in _parts(2)], [1] * 2, steps=1000))


def mix_256():
    return _images(pf.mix([part.map(CIFAR[:2]) for part in _parts(256)], [1] * 256, steps=1000))


def sprites():
    ds = pf.load(inputs.sprites_chunked())
    for _ in pf.Loader(ds, 4096):  # into the page cache, as the peer's file is
        pass
    return _images(ds)


def _clients():
    clients = pf.federated.load(inputs.clients())
    clients.pooled().read()  # into the page cache, as the peer's file is
    return clients.map(pf.recipes.federated_cifar100.transforms(True))


def cohort():
    clients = _clients()
    for number in itertools.count():
        yield clients.sample(50, round=number).cohort(20, round=number)["image"]


def federated():
    clients = _clients()
    for number in itertools.count():
        for ds in clients.sample(50, round=number).values():
            yield [list(pf.federated.shuffle_repeat_batches(ds, 20))]


def client_loaders():
    clients = _clients()
    for number in itertools.count():
        for ds in clients.sample(50, round=number).values():
            yield [list(pf.Loader(ds, 20, shuffle=True, seed=number))]


def corruptions():
    """One image a call, as the peer is called."""
    return lambda image, name: (functools.partial(pf.shift.corrupt, image, name, 3), 1)


def corruptions_batched():
    """Sixteen a call. A Loader works on batches too."""
    return lambda image, name: (
        functools.partial(pf.shift.corrupt, np.stack([image] * 16), name, 3),
        16,
    )
