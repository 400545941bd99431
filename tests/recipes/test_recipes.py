import logging

import numpy as np
import pytest
from helpers import (
    apply,
    column,
    distance,
    noise,
    save,
    write_cifar,
    write_mnist,
)
from scipy import ndimage
from scipy.io import savemat
from support.recipes import SPRITES, factors, write_ddpm

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.recipes import ddpm, dsprites, glow, uncertainty
from pixfeed.recipes.uncertainty import DataConfig


def test_ddpm(tmp_path):
    images, (real, _) = write_ddpm(tmp_path), write_cifar(tmp_path)
    synthetic = ddpm.load(tmp_path)
    assert (
        len(synthetic) == len(ddpm.load(tmp_path / "cifar10_ddpm_serialized")) == 30
        and "Sehwag" in synthetic.info.citation
    )
    loader = pf.Loader(
        ddpm.mixed(pf.load("cifar10", "train", data_dir=tmp_path), synthetic), 16, shuffle=True
    )
    batch = loader.peek()
    fake = batch["source"] == 1
    assert len(loader) == 7 and fake.sum() == 8
    assert distance(batch["image"][fake], images[batch["index"][fake]] / 255) < 1e-7
    assert distance(batch["image"][~fake], real[batch["index"][~fake]] / 255) > 0.5
    only = pf.Loader(ddpm.mixed(synthetic, synthetic, 1, True, steps=2), 8).peek()
    assert only["source"].all() and distance(only["image"], images[:8] / 255) > 0.5
    with pytest.raises(pf.DataError, match=r"drive\.google\.com"):
        ddpm.load(tmp_path / "cifar-10-batches-bin")


def test_ddpm_parts(tmp_path):
    for part in range(1, 12):
        np.savez(tmp_path / f"50m_part{part}.npz", image=noise(1, 32, 32, 3), label=[part])
    assert (
        ddpm.load(tmp_path).column("label").tolist() == list(range(1, 12))
        and len(ddpm.load(tmp_path / "50m_part2.npz")) == 11
    )
    (tmp_path / "50m_part3.npz").unlink()
    with pytest.raises(pf.DataError, match="part 3"):
        ddpm.load(tmp_path)


def test_dsprites_load(tmp_path):
    images, classes = noise(9, 64, 64) // 255, factors(np.arange(9) * 77_777)
    (tmp_path / "dsprites").mkdir()
    np.savez_compressed(
        tmp_path / f"dsprites/{SPRITES}.npz",
        imgs=images,
        latents_classes=classes,
        latents_values=classes / 2,
        metadata={},
    )
    ds = dsprites.load(tmp_path)
    np.testing.assert_array_equal(ds.column("image"), images[..., None].repeat(3, 3) * 255)
    assert (
        ds[3]["label"].tolist() == classes[3].tolist()
        and ds[3]["value_x_position"] == classes[3, 4] / 2
    )
    assert pf.load("dsprites", data_dir=tmp_path).column("image").max() == 255
    example = dsprites.load(tmp_path, transform=[T.Resize(8)], target_transform=lambda row: row[3])[
        2
    ]
    assert example["image"].shape == (8, 8, 3) and example["label"] == classes[2, 3]


def test_glow_mnist(tmp_path):
    data = write_mnist(tmp_path)
    train, test, init = glow.get_data("mnist", 7, 2, 0, 5, 4, 12, 8, data_dir=tmp_path)
    assert init["x"].shape == (12, 8, 8, 3) and set(init["y"]) == {7, 8, 9, 0, 1, 2, 3, 4}
    assert [len(train()[0]) for _ in range(3)] == [3, 5, 3]
    padded = np.pad(glow.shard(data["test"], 7, 2)[0], [(0, 0), (2, 2), (2, 2)], "minimum")[
        ..., None
    ].repeat(3, 3)
    expected = padded.reshape(-1, 8, 4, 8, 4, 3).mean(axis=(2, 4))
    assert distance(glow.downsample(padded, 8), expected) < 1e-4
    for _ in range(2):
        np.testing.assert_array_equal(test()[0], glow.x_to_uint8(expected), strict=True)


@pytest.mark.parametrize("level", [1, 2])
def test_glow_cifar(tmp_path, level):
    write_cifar(tmp_path)
    runs = [
        glow.get_data("cifar10", 1, 0, level, 8, 8, 8, 32, data_dir=tmp_path, **o)[2]
        for o in ({}, {}, {"legacy": True}, {"seed": 1})
    ]
    assert [distance(runs[0]["x"], run["x"]) > 1 for run in runs[1:]] == [False, level == 2, True]
    flat = np.full((50, 32, 32, 3), 200, "u1")
    assert (apply(flat, glow.augmentation("cifar10", level, 16)) == 200).all()


def test_glows_warp_matches_keras(written):
    saved = np.load(written / "glow-warp.npz")
    for k in range(16):
        theta, tx, ty, zx, zy, shear = (
            float(saved[name][k]) for name in ("theta", "tx", "ty", "zx", "zy", "shear")
        )
        drawn, _, *rest = glow.augmentation("cifar10", 2, legacy=True)
        warp = T.Affine(theta, (tx, ty), (zx, zy), shear, drawn.fill, drawn.center, drawn.dtype)
        flip = T.RandomFlip(int(saved["flip_horizontal"][k]))
        made = apply(saved["input"][k : k + 1], warp, flip, rest)
        assert distance(made[0], np.floor(saved["output"][k])) <= 1


def test_uncertainty_cifar(tmp_path, caplog):
    images, labels = write_cifar(tmp_path)
    (tmp_path / "CIFAR-10-C").mkdir()
    np.save(tmp_path / "CIFAR-10-C/snow.npy", images[:50])
    np.save(tmp_path / "CIFAR-10-C/labels.npy", labels[:50].astype("u1"))
    savemat(tmp_path / "test_32x32.mat", {"X": images[:4].transpose(1, 2, 3, 0), "y": labels[:4]})
    test = images[50:]
    for name, expected in {
        "train": images[:40],
        "valid": images[40:50],
        "test": test,
        "roll-3": np.roll(test, 3, 2),
        "svhn": images[:4],
        "corrupt-static-snow-2": images[10:20],
        "corrupt-array-fog-2": pf.shift.corrupt(test, "fog", 2),
        "corrupt-value-brightness-0.25": pf.shift.corrupt(test, "brightness", value=0.25),
    }.items():
        with caplog.at_level(logging.INFO):
            found = uncertainty.build_cifar(DataConfig.from_name(name), data_dir=tmp_path).read()
        np.testing.assert_array_equal(found["image"], expected * np.float32(1 / 255), strict=True)
        assert found["label"].dtype == np.int64 and "DataConfig(split=" in caplog.messages[-1]
    loader = pf.Loader(uncertainty.build_cifar(DataConfig("train"), True, data_dir=tmp_path), 40)
    assert (column(loader, "image") != column(loader, "image")).any()
    assert uncertainty.build_cifar(DataConfig("test"), fake_data=True).column("image").shape == (
        99,
        32,
        32,
        3,
    )


def test_uncertainty_mnist(tmp_path):
    data = write_mnist(tmp_path / "mnist")
    write_mnist(tmp_path / "fashion_mnist", test=3)
    save(tmp_path / "notMNIST_small/A/a.png", noise(28, 28, 1))
    sizes = [
        len(uncertainty.build_mnist(DataConfig.from_name(n), data_dir=tmp_path))
        for n in ("train", "valid", "fashion_mnist", "not_mnist")
    ]
    assert sizes == [50, 10, 3, 1]
    found = uncertainty.build_mnist(
        DataConfig("test", 4, rotate_degs=30), data_dir=tmp_path
    ).column("image")
    assert (
        distance(
            found[..., 0], np.roll(ndimage.rotate(data["test"][0] / 255, 30, (1, 2), False), 4, 2)
        )
        < 1e-5
    )


def test_imagenet_eval_matches_tensorflow(written):
    expected = np.load(written / "imagenet-tfrecord/expected-eval.npz")
    x, y = uncertainty.build_imagenet(
        DataConfig("test"), 3, data_dir=written / "imagenet-tfrecord"
    ).peek()
    error = abs(x - expected["image_accurate_idct"]) * 255
    # TensorFlow's cropping decoder differs from a whole decode at the edge of a 4:2:0 image.
    assert (
        y.tolist() == expected["label"].ravel().tolist()
        and error[:, :, :-3].max() < 0.07
        and error.max() < 2.6
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DataConfig("test", 0, "fog", False, 2, (1, 2)), "exactly one"),
        (lambda: DataConfig("test", 0, "fog", True, 2, None, "svhn"), "alt_dataset_name"),
        (lambda: DataConfig("train", 0, "fog", True, 2), "corruption_static"),
        (lambda: DataConfig.from_name("corrupt-array-fog-6"), "corruption_level"),
        (lambda: DataConfig.from_name("corrupt-array-static_compression-1"), "gaussian_noise"),
        (lambda: DataConfig.from_name("tilt"), "roll-K"),
        (lambda: uncertainty.build_cifar(DataConfig.from_name("celeb_a")), "alt_dataset_name"),
        (lambda: dsprites.vtab("shape"), "task"),
        (lambda: dsprites.vtab(num_classes=33), "num_classes"),
        (lambda: glow.get_data("lsun", 1, 0, 1, 1, 1, 1, 32), "problem"),
        (lambda: glow.get_data("mnist", 1, 0, 3, 1, 1, 1, 32), "level"),
        (lambda: glow.get_data("mnist", 1, 0, 1, 1, 1, 1, 12), "resolution"),
        (lambda: glow.get_data("mnist", 2, 2, 1, 1, 1, 1, 32), "rank"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(pf.ConfigError, match=message):
        call()
