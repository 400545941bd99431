"""Second images at another scale, as in super-resolution."""

import numpy as np
import pytest
from helpers import noise, save

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


def pairs(rows=12, sides=(13, 18)):
    low = noise(rows, *sides, 3)
    return low.repeat(4, 1).repeat(4, 2), low


@pytest.mark.parametrize(
    "chain",
    [
        [T.RandomCrop(24), T.RandomFlip(), T.RandomFlip(axis="vertical"), T.RandomRotate90()],
        [T.RandomCrop(32, 8, mode="reflect")],
        [T.CenterCrop((20, 28)), T.Pad(4, fill=7)],
        [T.CenterSquare(0.7), T.PadTo(64, position="center")],
        [T.RandomCrop(16, max_size=40), T.PadTo(multiple=16)],
        [T.OneOf(T.Crop(4, 8, 16, 16), [T.RandomCrop(16), T.RandomRotate90()])],
        [T.RandomZoomOut(side_range=(1, 2))],
    ],
)
def test_both_show_the_same_part(chain):
    high, low = pairs()
    ds = pf.from_arrays(image=high, low=low, seg=high[..., 0] % 9).with_roles(
        low="image", seg="mask"
    )
    for row in ds.map(chain, seed=3):
        np.testing.assert_array_equal(row["low"].repeat(4, 0).repeat(4, 1), row["image"])
        assert (row["seg"] == row["image"][..., 0] % 9)[row["seg"] != 255].all()


def test_sizes_refer_to_the_main_image_which_may_be_the_smaller(tmp_path):
    high, low = pairs(3)
    paths = [
        [save(tmp_path / f"{n}{k}.png", it[k]) for k in range(3)]
        for n, it in enumerate((low, high))
    ]
    ds = pf.from_arrays(image=pf.files(paths[0]), high=pf.files(paths[1])).with_roles(high="image")
    batch = pf.Loader(ds.map(T.RandomCrop(7)).map(T.RandomFlip(), T.ToFloat()), 3).peek()
    assert batch["image"].shape == (3, 7, 7, 3) and batch["high"].shape == (3, 28, 28, 3)
    np.testing.assert_array_equal(batch["high"][:, ::4, ::4], batch["image"])


@pytest.mark.parametrize(
    "step",
    [T.Resize(32), T.RandomResizedCrop(32, (0.4, 1)), T.RandomAffine(30, 0.1, size=32), T.Fit(48)],
)
def test_interpolation_keeps_them_in_line(step):
    y, x = np.mgrid[:52, :72].astype("f4") + 0.5
    high = np.stack([np.stack([y, x], axis=2)] * 6)
    low = high.reshape(6, 13, 4, 18, 4, 2).mean(axis=(2, 4))
    for row in pf.from_arrays(image=high, low=low).with_roles(low="image").map(step, seed=0):
        height, width, _ = row["low"].shape
        means = row["image"].reshape(height, 4, width, 4, 2).mean(axis=(1, 3))
        assert np.median(np.abs(means - row["low"])) < 0.5  # half a pixel of the larger


def test_a_second_image_can_be_made_small_on_the_way():
    high, _ = pairs(2)
    ds = pf.from_arrays(image=high, low=high).with_roles(low="image")
    row = ds.map(T.Apply(lambda image: image[::4, ::4], column="low"), T.RandomCrop(16))[1]
    np.testing.assert_array_equal(row["image"][::4, ::4], row["low"])


def test_what_cannot_be_kept_in_line_is_refused():
    high, low = pairs(4)
    ds = pf.from_arrays(image=high, low=low).with_roles(low="image")
    with pytest.raises(pf.ConfigError, match="multiple of 4"):
        ds.map(T.RandomCrop(30))
    with pytest.raises(pf.ConfigError, match="two scales"):
        ds.map(T.RandAugment())
    for odd in (0, 2):
        lows = [it[:-1] if k == odd else it for k, it in enumerate(low)]
        ds = pf.from_arrays(image=high, low=lows).with_roles(low="image").map(T.RandomCrop(16))
        with pytest.raises(
            pf.DataError, match=f"row {odd}: 'low' is of size 12 x 18.*whole multiple"
        ):
            ds.read()
