"""A digest of what each seeded thing gave when it was released. None of them may ever change.

To pin a new case, run with PIXFEED_PIN=1, which adds missing digests and rewrites none.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from every_transform import EVERY_TRANSFORM, speckle
from helpers import encoded, pattern, put, write_cifar, write_clients, write_mnist, write_records

import pixfeed as pf
from pixfeed import federated
from pixfeed import transforms as T
from pixfeed.recipes import (
    clip,
    ddpm,
    diffusion,
    dino,
    dsprites,
    federated_cifar100,
    glow,
    timm,
    uncertainty,
    vtab,
)

DIGESTS = Path(__file__).with_name("digests.json")


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    array = np.ascontiguousarray(value)
    return [array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]


@pytest.fixture
def pinned(request):
    def check(value):
        found = hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:20]
        known, name = json.loads(DIGESTS.read_text()), request.node.name.removeprefix("test_")
        if name not in known and os.environ.get("PIXFEED_PIN"):
            known[name] = found
            DIGESTS.write_text(json.dumps(known, indent=1, sort_keys=True) + "\n")
        assert found == known[name]

    return check


def images(rows, height, width, channels=3):
    pixels = pattern(rows, height, width, channels)
    return pf.from_arrays(image=pixels, label=np.arange(rows) * 7 % 5)


def epochs(data, size=8, **options):
    loader = pf.Loader(data, size, **{"shuffle": True, "seed": 11} | options)
    return [list(loader) for _ in range(2)]


def raw_bits(image, rng):
    return image ^ np.uint8(rng.bit_generator.random_raw() % 256)


VIEW = [T.RandomResizedCrop(16), T.Maybe(0.8, T.ColorJitter(0.4, 0.4, 0.4, 0.1))]
TRANSFORMS = {
    "crop": T.RandomCrop((20, 24), padding=3),
    "crop_reflect": T.RandomCrop(24, padding=(2, 5), mode="reflect"),
    "crop_fill": T.RandomCrop(24, padding=4, fill=9),
    "flip": T.RandomFlip(),
    "flip_vertical": T.RandomFlip(0.3, "vertical"),
    "resized_crop": T.RandomResizedCrop(17),
    "resized_crop_bicubic": T.RandomResizedCrop((12, 40), (0.3, 1), (0.5, 2), "bicubic"),
    "resized_crop_nearest": T.RandomResizedCrop(17, filter="nearest"),
    "resized_crop_tensorflow": T.RandomResizedCrop(
        17, filter="tf_legacy_bicubic", sampler="tensorflow", dtype="float32"
    ),
    "affine": T.RandomAffine(15, 0.1, 0.1, 4),
    "affine_axes": T.RandomAffine(
        0, {"x": 0, "y": 0.3}, (0, 0.2), fill=7, center=(3, 9), dtype="float32"
    ),
    "affine_flip": [T.RandomAffine(15, 0.1, 0.1, 0.02), T.RandomFlip()],
    "affine_floats": [T.ToFloat(), T.RandomAffine(30), T.RandomFlip()],
    "jitter": T.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "blur": T.GaussianBlur(),
    "blur_taps": T.GaussianBlur(23),
    "cutout": T.Cutout((6, 9), 3),
    "randaugment": T.RandAugment(),
    "randaugment_strong": T.RandAugment(3, 25, fill=128),
    "trivialaugment": T.TrivialAugment(),
    "dequantize": T.Dequantize(5),
    "maybe": T.Maybe(0.4, T.Solarize(), T.RandomFlip()),
    "one_of": T.OneOf(T.Grayscale(), [T.RandomFlip(), T.Cutout(4)], [], weights=[1, 2, 1]),
    "one_of_in_python": T.OneOf(T.Apply(raw_bits), T.RandomFlip()),
    "nested": T.Maybe(0.7, T.OneOf(T.RandomFlip(), T.Maybe(0.5, T.Cutout(5)))),
    "views": [T.Views(image=VIEW, image2=VIEW), T.RandomFlip(), T.Normalize(0.5, 0.25)],
    "mixup": T.MixUp(0.8, 5, label_smoothing=0.1),
    "mixup_or_cutmix": T.MixUp(0.8, 5, cutmix_alpha=1.0, p=0.8),
    "cutmix": [T.ChannelsFirst(), T.CutMix(1.0, 5)],
    "mixup_each": T.MixUp(0.8, 5, cutmix_alpha=1.0, pairing="reversed", mode="elem"),
    "random_resize": [T.RandomResize([20, 31]), T.RandomResize(24, scale=(0.5, 2)), T.PadTo(50)],
    "sized_crop": [T.RandomZoomOut(7), T.RandomCrop(9, max_size=30), T.Resize((9, 9))],
    "random_filter": T.RandomResizedCrop(16, filter="random"),
    "shuffle_channels": T.ShuffleChannels(),
    "operation": T.Operation("translate_x", 0.5, ranges="torchvision", noise=0.2, p=0.8),
    "autoaugment": T.AutoAugment(),
    "augmix": T.AugMix(filter="nearest"),
    "erasing": [T.ToFloat(), T.RandomErasing(value="random", max_count=2)],
    "affine_scale": T.RandomAffine(10, 0.1, scale=(0.5, 2), size=20, perspective=0.01),
    "perspective": T.RandomPerspective(),
    "quarter_turn": [T.CenterSquare(), T.RandomRotate90()],
    "hsv": T.RandomHSV(),
    "gamma": T.RandomGamma(),
    "noise": T.GaussianNoise(0.01, (0.05, 0.1)),
    "apply": T.Apply(raw_bits),
    "compiled": T.Compiled(speckle),
    "apply_batch": T.ApplyBatch(raw_bits),
    "corrupt_drawn": T.Corrupt(["fog", "snow", "pixelate"], (0.5, 4.5), jpeg=True),
    "corrupt_value": T.Corrupt("gaussian_noise", value=0.2),
    "chain": [
        T.RandomCrop(24, 2), T.Resize(30), T.RandomCrop(20), T.RandomFlip(), T.Roll(3),
        T.Normalize(0.5, 0.25), T.Cast("bfloat16"), T.ChannelsFirst(),
    ],
    "fixed": [
        T.Pad(2, "minimum"), T.Rotate(20, "spline"), T.Affine(5, (1, 2), 1.1), T.CenterSquare(),
        T.Resize((24, 24), "tf_bilinear"), T.Downsample(2), T.Standardize(), T.Cast("float16"),
    ],
}  # fmt: skip


@pytest.mark.kernels
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(pinned, name):
    found = [epochs(images(40, 26, 34, n).map(TRANSFORMS[name])) for n in (3, 1)]
    seeded = images(16, 26, 34).map(TRANSFORMS[name], seed=5)
    pinned([found, epochs(seeded)])


def test_every_random_transform_is_pinned():
    pinned = {type(step) for chain in TRANSFORMS.values() for step in np.ravel(chain)}
    assert {type(case) for case in EVERY_TRANSFORM if case.is_random} <= pinned | {T.RandomIoUCrop}


@pytest.mark.kernels
def test_iou_crop(pinned):
    ds = images(40, 26, 34).with_columns(boxes=[[[4, 3, 20, 22]]] * 40).with_roles(boxes="boxes")
    pinned(epochs(ds.map(T.RandomIoUCrop(), T.Resize((9, 9))).select("image")))


@pytest.mark.kernels
def test_yolo(pinned):
    ds = images(16, 26, 34).with_columns(boxes=[[[4, 3, 20, 22]]] * 16).with_roles(boxes="boxes")
    pinned(epochs(pf.recipes.yolo.augment(ds, 32, mosaic=0.8)))


@pytest.mark.kernels
def test_class_aware_crop(pinned):
    ds = images(16, 26, 34).with_columns(seg=pattern(16, 26, 34) // 128).with_roles(seg="mask")
    pinned(epochs(ds.map(T.RandomCrop(6, max_class_share=0.6))))


@pytest.mark.kernels
@pytest.mark.parametrize("name", pf.shift.CORRUPTIONS)
def test_corruption(pinned, frost, name):
    inputs = pattern(3, 32, 32, 3), pattern(2, 70, 90, 3), pattern(2, 20, 28, 1)
    levels = 0.5, 1, 2, 3, 4, 5
    pinned([pf.shift.corrupt(x, name, level, seed=3) for x in inputs for level in levels])


def test_suite(pinned):
    suite = pf.shift.suite(images(4, 70, 70), types=["snow", "shot_noise"], rotations=[30], seed=2)
    pinned({name: ds.read() for name, ds in suite.items()})


def rows(count):
    return pf.from_arrays(label=np.arange(count) * 7 % 10, coarse_label=np.arange(count) * 7 % 2)


SAMPLERS = {
    "small_shuffle": lambda: epochs(rows(50)),
    "large_shuffle": lambda: epochs(rows(3000), 500),
    "ranks": lambda: [
        epochs(rows(53), 4, rank=1, world_size=3, remainder=remainder)
        for remainder in ("keep", "pad", "drop")
    ],
    "mix": lambda: epochs(pf.mix([rows(20), rows(2000), rows(7)], [1, 2.5, 0.3])),
    "mix_in_order": lambda: epochs(pf.mix([rows(9), rows(30)], [1, 3], steps=5), shuffle=False),
    "weighted": lambda: epochs(pf.weighted(rows(50), np.arange(50), size=70)),
    "repeated": lambda: epochs(pf.repeated(rows(50), 3)),
    "bucketed": lambda: epochs(
        pf.bucketed(pf.concat([images(19, 8, 20), images(22, 20, 8)]), [(4, 9), (9, 4)])
    ),
    "balanced": lambda: epochs(pf.weighted(rows(53), "balanced")),
    "blocks": lambda: [
        epochs(data, 12, shuffle="blocks", window=window)
        for data in (rows(5000), pf.mix([rows(20), rows(200)], [1, 2]), pf.repeated(rows(50), 3))
        for window in (None, 3)
    ],
    "shuffled": lambda: [rows(n).shuffled(4).indices for n in (30, 5000)],
    "split": lambda: [
        [part.indices for part in rows(200).split(0.7, 0.2, seed=4, stratify=stratify)]
        for stratify in (None, True)
    ],
    "per_class": lambda: rows(200).per_class(3, seed=4).indices,
    "tfds_order": lambda: rows(100).in_tfds_order("test").indices,
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler(pinned, name):
    pinned(SAMPLERS[name]())


def test_state(pinned):
    mixed = pf.mix([rows(20)[::2], rows(30).shuffled(1)[[3, 1, 2]]], [1, 2])
    sources = rows(50), rows(50).shuffled(2)[5:], mixed, pf.weighted(rows(9), "balanced")
    pinned([json.dumps(pf.Loader(data, 4).state_dict(), sort_keys=True) for data in sources])


@pytest.mark.parametrize("scheme", federated.SCHEMES)
def test_partition(pinned, scheme):
    options = {
        "column": {"column": "coarse_label"},
        "grouped": {"clients": 2, "column": "coarse_label"},
        "continuous": {"clients": 7, "column": "coarse_label", "strictness": 0.5},
        "distribution": {"weights": np.arange(1, 31).reshape(3, 10)},
    }.get(scheme, {"clients": 7})
    clients = federated.partition(rows(600), scheme, seed=3, **options)
    alike = federated.partition(rows(150), like=clients, seed=4)
    pinned([{name: ds.indices for name, ds in some.items()} for some in (clients, alike)])


def test_clients(pinned):
    clients = federated.partition(images(60, 12, 12), "dirichlet", clients=5)
    moving = clients.map(T.RandomCrop(12, 2), T.RandomFlip())
    chosen = moving.sample(3, round=2, seed=1)
    first = next(iter(chosen.values()))
    pinned([
        list(chosen),
        epochs(first, 4),
        list(federated.batches(first, 4, seed=2)),
        list(federated.padded_batches(first, 8, buckets=2)),
        list(federated.shuffle_repeat_batches(first, 4, epochs=2, seed=2, round=3)),
        chosen.cohort(4, round=2),
        chosen.cohort(4, round=2, steps=6, epochs=None, seed=1),
        [[ds.indices for ds in part.values()] for part in clients.split(0.7, seed=1)],
        clients.corrupt(["fog", "contrast"], (1, 5), seed=1).pooled().read(),
    ])  # fmt: skip


def test_recipe_ddpm(pinned):
    real, synthetic = images(20, 32, 32), images(50, 32, 32)
    pinned([epochs(ddpm.mixed(real, synthetic, 0.7, both)) for both in (False, True)])


@pytest.mark.parametrize("problem", ["mnist", "cifar10"])
def test_recipe_glow(pinned, tmp_path, problem):
    (write_mnist if problem == "mnist" else write_cifar)(tmp_path, make=pattern)
    found = []
    for level, legacy, side in ((0, False, 32), (1, False, 16), (2, False, 32), (2, True, 32)):
        options = {"seed": 2, "data_dir": tmp_path, "legacy": legacy}
        train, test, init = glow.get_data(problem, 2, 1, level, 8, 4, 12, side, **options)
        found.append([[train() for _ in range(5)], test(), init])
    pinned(found)


def test_recipe_dsprites(pinned, tmp_path):
    factors = np.arange(1200)[:, None] % np.array([1, 3, 6, 40, 32, 32])
    path = tmp_path / "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz"
    np.savez(path, imgs=pattern(1200, 64, 64) % 2, latents_classes=factors, latents_values=factors)
    pinned([
        [ds.read() for ds in dsprites.vtab(task, order=order, data_dir=tmp_path)]
        for task, order in (("label_x_position", "cerebras"), ("label_orientation", "tfds"))
    ])  # fmt: skip


def test_recipe_uncertainty(pinned, tmp_path):
    write_cifar(tmp_path, make=pattern)
    write_mnist(tmp_path / "mnist", make=pattern)
    for k in range(11):
        record = {"image/encoded": encoded(pattern(100 + k, 130, 3)), "image/class/label": k + 1}
        write_records(tmp_path / f"train-{k:05}-of-00011", [record])
    put(tmp_path / "validation-00000-of-00001", (tmp_path / "train-00003-of-00011").read_bytes())
    config, where = uncertainty.DataConfig.from_name, {"data_dir": tmp_path}
    pinned([
        epochs(uncertainty.build_cifar(config("train"), True, **where)),
        uncertainty.build_cifar(config("corrupt-array-fog-3"), **where).read(),
        uncertainty.build_mnist(config("rotate-30"), **where).read(),
        list(uncertainty.build_imagenet(config("train"), 4, True, seed=2, **where).steps(4)),
        list(uncertainty.build_imagenet(config("corrupt-array-snow-2"), 4, **where)),
    ])  # fmt: skip


def test_recipe_federated_cifar100(pinned, tmp_path):
    recipe = federated_cifar100
    clients = {str(n): {"image": pattern(n, 32, 32, 3), "label": np.arange(n)} for n in (9, 4, 6)}
    for split in recipe.SPLITS:
        write_clients(tmp_path / f"federated_cifar100_{split}.sqlite", clients)
    train, _ = recipe.load_data(cache_dir=tmp_path)
    client = train.get_client("9")
    order = train.shuffled_clients(2, seed=1)
    examples = client.all_examples()
    pinned([
        list(client.shuffle_repeat_batch(batch_size=4, num_epochs=2, seed=3)),
        [next(order)[0] for _ in range(7)],
        [recipe.preprocess_batch(examples, True, 5, legacy) for legacy in (False, True)],
        [recipe.preprocess_batch_tff(examples, 24, 24, True, 5, old) for old in (False, True)],
    ])  # fmt: skip


def photographs():
    return pf.concat([images(9, 70, 90), images(7, 100, 61)])


@pytest.mark.kernels
def test_recipe_timm(pinned):
    options = [
        {},
        {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.5},
        {"auto_augment": "3a", "vflip": 0.3},
        {"auto_augment": "original", "grayscale_prob": 0.3, "gaussian_blur_prob": 0.3},
    ]
    mixing = timm.mixup(0.8, 1.0, num_classes=5)
    pinned([
        [epochs(photographs().map(timm.transforms(32, True, **some), mixing)) for some in options],
        photographs().map(timm.transforms(32)).read(),
    ])  # fmt: skip


@pytest.mark.kernels
def test_recipe_dino(pinned):
    crops = [dino.multi_crop(2, version=k, global_size=32, local_size=16) for k in (1, 2)]
    pinned([epochs(photographs().map(steps)) for steps in crops])


@pytest.mark.kernels
def test_recipe_clip(pinned):
    pinned([epochs(photographs().map(clip.transforms(32, training))) for training in (True, False)])


@pytest.mark.kernels
def test_recipe_diffusion(pinned):
    chains = [diffusion.transforms(24, crop=crop) for crop in ("center", "random")]
    pinned([[epochs(photographs().map(steps)) for steps in chains], diffusion.bucket_sizes()])


@pytest.mark.kernels
def test_recipe_vtab(pinned, tmp_path):
    factors = np.arange(1200)[:, None] % np.array([1, 3, 6, 40, 32, 32])
    path = tmp_path / "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz"
    np.savez(path, imgs=pattern(1200, 64, 64) % 2, latents_classes=factors, latents_values=factors)
    pinned([
        vtab.load(task, split, tmp_path).map(vtab.transforms(20)).read()
        for task in ("dsprites_loc", "dsprites_ori")
        for split in ("train800val200", "test")
    ])  # fmt: skip
