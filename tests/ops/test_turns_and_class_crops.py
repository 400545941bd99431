"""Quarter turns, uniform scale, perspective, Lanczos and the class-aware crop."""

import numpy as np
import pytest
from helpers import noise, photo
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 3), ("u2", 13), ("f4", 3)])
def test_quarter_turns_are_numpys(dtype, channels):
    image = noise(131, 7, channels).astype(dtype)
    ds = pf.from_arrays(image=np.stack([image] * 80)).map(T.RandomRotate90(), seed=0)
    turned = [np.rot90(image, k) for k in range(4)]
    found = [[np.array_equal(row["image"], it) for it in turned].index(True) for row in ds]
    assert np.bincount(found).min() >= 12


@pytest.mark.parametrize("size", [(17, 23), (90, 140), (60, 80), (1, 1)])
def test_lanczos_is_within_a_level_of_pillows(size):
    image = noise(60, 80, 3)
    found = pf.from_arrays(image=image[None]).map(T.Resize(size, "lanczos"))[0]["image"]
    wanted = np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling.LANCZOS))
    assert np.abs(found.astype(int) - wanted).max() <= 1


def test_one_scale_keeps_proportions_about_the_centres():
    ds = pf.from_arrays(image=np.zeros((300, 60, 80, 1), "u1"), boxes=[[[35, 26, 45, 34]]] * 300)
    made = ds.with_roles(boxes="boxes").map(T.RandomAffine(scale=(0.5, 2), size=(30, 50))).read()
    boxes = np.concatenate(made["boxes"])
    scales = (boxes[:, 2:] - boxes[:, :2]) / [10, 8]
    assert made["image"].shape == (300, 30, 50, 1)
    np.testing.assert_allclose(scales[:, 0], scales[:, 1], atol=1e-5)
    np.testing.assert_allclose((boxes[:, 2:] + boxes[:, :2]) / 2, [[25, 15]] * 300, atol=1e-4)
    assert 0.5 <= scales.min() < 0.55 and 1.95 < scales.max() <= 2


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(
    "step",
    [T.RandomPerspective(0.6, 1), T.RandomAffine(20, fill=0, size=(50, 70), perspective=0.01)],
)
def test_perspective_is_pillows(step, dtype):
    image, ids = photo(64, 96), noise(64, 96) % 200
    ds = pf.from_arrays(image=np.stack([image] * 6).astype(dtype), seg=[ids] * 6)
    for row in ds.with_roles(seg="mask").map(step, T.RandomFlip(), T.RecordGeometry(), seed=1):
        back = np.linalg.inv(row["geometry"][:9].reshape(3, 3).astype(float))[[1, 0, 2]][
            :, [1, 0, 2]
        ]
        how = row["seg"].shape[::-1], Image.Transform.PERSPECTIVE, (back / back[2, 2]).ravel()[:8]
        wanted = np.asarray(Image.fromarray(image).transform(*how, Image.Resampling.BILINEAR))
        seg = np.asarray(Image.fromarray(ids).transform(*how, fillcolor=255))
        assert (seg == row["seg"]).mean() > 0.998 and np.abs(back[2, :2]).max() > 1e-5
        assert np.percentile(np.abs(row["image"] - wanted.astype(float))[seg != 255], 90) <= 1


def test_perspective_leaves_other_images_alone():
    images = noise(200, 20, 24, 3)
    made = pf.from_arrays(image=images).map(T.RandomPerspective(p=0.3)).read()["image"]
    assert 120 < (made == images).all(axis=(1, 2, 3)).sum() < 160


def test_the_class_aware_crop_finds_the_border_between_classes():
    seg = np.zeros((200, 40, 120), "u1")
    seg[:, :, 60:], seg[:, :, 100:] = 1, 255
    ds = pf.from_arrays(image=seg, seg=seg).with_roles(seg="mask")

    def mixed(**options):
        made = ds.map(T.RandomCrop(40, **options), T.RandomFlip())
        assert str(made.columns["image"]) == "uint8[40, 40, 1]"
        batch = made.read()
        np.testing.assert_array_equal(batch["image"][..., 0], batch["seg"])
        return (np.abs((batch["seg"] == 0).mean(axis=(1, 2)) - 0.5) <= 0.25).mean()

    chance = 21 / 81  # of one try
    assert abs(mixed() - chance) < 0.08
    assert abs(mixed(max_class_share=0.75) - (1 - (1 - chance) ** 10)) < 0.04
    with pytest.raises(pf.ConfigError, match="role 'mask'"):
        pf.from_arrays(image=seg).map(T.RandomCrop(40, max_class_share=0.75))
