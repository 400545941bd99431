"""Recipes on files that TensorFlow, TFDS and FedJAX made."""

import itertools

import h5py
import numpy as np
import pytest
from helpers import (
    distance,
    encoded,
    noise,
    photo,
    put,
    python,
    save,
    write_cifar,
    write_records,
)
from support.recipes import SPRITES, factors, write_ddpm

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.recipes import dsprites, uncertainty
from pixfeed.recipes.uncertainty import DataConfig


def test_vtab_at_full_length(tmp_path):
    from tensorflow_datasets.core.hashing import Hasher

    with h5py.File(tmp_path / f"{SPRITES}.hdf5", "w") as file:
        file.create_dataset("imgs", (737_280, 64, 64), "u1")[-1] = (
            1  # the rest is a hole in the file
        )
        file["latents/classes"] = file["latents/values"] = factors(np.arange(737_280))
    for order, firsts in {
        "cerebras": [[12344, 389236], [661876, 86184], [205964, 652220]],
        "tfds": [[16399, 634903], [220697, 85843], [493443, 195884]],
    }.items():
        splits = dsprites.vtab(
            "label_orientation", order=order, data_dir=tmp_path, eval_transform=T.Resize(8)
        )
        assert [*map(len, splits)] == [800, 200, 73_728] and [
            s[:2].indices.tolist() for s in splits
        ] == firsts
        assert (
            splits[0].column("label").tolist()
            == np.floor(factors(splits[0].indices)[:, 3] / 2.5).tolist()
        )
        assert [s[0]["image"].shape[0] for s in splits] == [64, 8, 8] and len(
            splits[0].classes
        ) == 16
    hashes = [Hasher("train").hash_key(int(row)) for row in splits[2].indices]
    assert hashes == sorted(hashes)
    train = dsprites.vtab(num_classes=None, use_1k_sample=False, data_dir=tmp_path)[0]
    assert len(train) == 589_824 and (train.column("label") == factors(train.indices)[:, 4]).all()


def write_imagenet(root):
    for prefix, count in (("train", 11), ("validation", 3)):
        for k in range(count):
            record = {
                "image/encoded": encoded(photo(90, 120, seed=k), "JPEG"),
                "image/class/label": k + 1,
            }
            write_records(root / f"{prefix}-{k:05}-of-{count:05}", [record])


def test_uncertainty_imagenet(tmp_path):
    import tensorflow as tf

    write_imagenet(tmp_path)
    write_records(tmp_path / "fog/2/val/a", [{"image": encoded(photo(224, 224)), "label": 5}])
    save(tmp_path / "img_align_celeba/000001.jpg", photo(218, 178), "PNG")
    put(tmp_path / "list_eval_partition.txt", "000001.jpg 2\n")

    def batches(name, **options):
        return list(
            uncertainty.build_imagenet(DataConfig.from_name(name), 2, data_dir=tmp_path, **options)
        )

    assert [y.tolist() for _, y in batches("test")] == [[0, 1], [2]] and [
        y.tolist() for _, y in batches("valid")
    ] == [[0]]
    clean = batches("test")[0][0]
    expected = (
        pf.shift.corrupt(np.floor(clean * np.float32(255.5)).astype("u1"), "contrast", 2) / 255
    )
    half = batches("corrupt-array-contrast-2", use_bfloat16=True)[0][0]
    assert half.dtype.name == "bfloat16" and distance(half, expected) < 2**-8
    np.testing.assert_array_equal(batches("roll-5")[0][0], np.roll(clean, 5, 2))
    ((x, y),) = batches("corrupt-static-fog-2")
    assert y == [5] and distance(x[0], photo(224, 224) / 255) < 1e-7
    ((x, y),) = batches("celeb_a")
    assert (
        y == [-1]
        and distance(x[0], tf.image.resize(photo(218, 178)[20:198] / 255, (224, 224))) < 1e-5
    )
    training = uncertainty.ImageNetInput(True, tmp_path, 4, "train").input_fn()
    labels = np.concatenate([y for _, y in itertools.islice(training, 5)])
    assert sorted(labels) == sorted([*range(1, 11)] * 2)
    assert uncertainty.ImageNetInput(True, None, 128, "train", True, True).input_fn().peek()[
        0
    ].shape == (128, 224, 224, 3)
    (tmp_path / "train-00004-of-00011").unlink()
    with pytest.raises(pf.DataError, match="train-00004"):
        batches("train")


def test_all_five_run_with_no_extra_and_no_framework(tmp_path):
    from fedjax.core.sqlite_federated_data import SQLiteFederatedDataBuilder

    write_cifar(tmp_path), write_ddpm(tmp_path), write_imagenet(tmp_path)
    np.savez(
        tmp_path / f"{SPRITES}.npz",
        imgs=noise(20, 64, 64),
        latents_classes=factors(np.arange(20)),
        latents_values=np.zeros((20, 6)),
    )
    with SQLiteFederatedDataBuilder(str(tmp_path / "federated_cifar100_test.sqlite")) as builder:
        builder.add_many([("0", {"image": noise(2, 32, 32, 3), "label": np.arange(2)})])
    code = """
        for name in "torch tensorflow jax keras fedjax pyarrow fsspec matplotlib ray".split():
            sys.modules[name] = None
        from pixfeed.recipes import *
        here = sys.argv[1]
        print(*(len(images) for images in (
            pf.Loader(ddpm.mixed(ddpm.load(here), ddpm.load(here)), 2).peek()["image"],
            uncertainty.ImageNetInput(False, here, 2, "test").input_fn().peek()[0],
            federated_cifar100.load_split("test", cache_dir=here).get_client("0"),
            dsprites.vtab(data_dir=here)[2].column("image"),
            glow.get_data("cifar10", 1, 0, 2, 2, 2, 2, 32, data_dir=here)[0]()[0],
        )))
    """
    assert python(code, tmp_path) == "2 2 2 2 2"
