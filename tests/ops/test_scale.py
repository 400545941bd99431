"""Floats are scaled by what is stated, and never taken for 0 to 1 when they plainly are not."""

import numpy as np
import pytest
from helpers import noise

import pixfeed as pf
from pixfeed import transforms as T

LEVELS = noise(40, 8, 8, 3)


@pytest.mark.parametrize("step", [T.Normalize(0.5, 0.5), T.ToFloat(), T.ToBytes()])
def test_one_bright_row_among_dark_ones_is_refused(step):
    images = np.zeros((40, 8, 8, 3), "f4")
    images[23] = 255
    ds = pf.from_arrays(image=images, label=np.arange(40) % 2)
    for before in ([], [T.RandomFlip()], [T.MixUp(1.0, 2)]):
        with pytest.raises(pf.DataError, match=r"row 23.*reaches 255.*ToFloat\(max_value=255\)"):
            ds.map(before).map(T.CenterCrop(4), step)


def test_floats_from_a_function_or_from_deep_pixels_are_refused():
    floats = pf.from_arrays(image=LEVELS).map(T.Apply(lambda image: image.astype("f4")))
    with pytest.raises(pf.DataError, match=r"row 0.*max_value=255"):
        floats.map(T.Normalize(0.5, 0.5))[0]
    found = floats.map(T.ToFloat(max_value=255), T.Normalize(0.5, 0.5)).column("image")
    np.testing.assert_allclose(found, LEVELS / 127.5 - 1, atol=1e-6)
    with pytest.raises(pf.DataError, match="max_value=65535"):
        pf.from_arrays(image=LEVELS * np.uint16(257)).map(T.Cast("float32"), T.Normalize(0.5, 0.5))


@pytest.mark.parametrize(
    ("dtype", "white"), [("f4", 255), ("f8", 1e4), ("u2", 4095), ("i2", 1000), ("u1", 16)]
)
def test_max_value_states_the_scale(dtype, white):
    images = (LEVELS / 255 * white).astype(dtype)
    ds = pf.from_arrays(image=images).map(T.ToFloat(max_value=white))
    np.testing.assert_allclose(ds.column("image"), images / white, atol=1e-6)
    found = ds.map(T.Normalize(0.5, 0.25)).column("image")
    np.testing.assert_allclose(found, (images / white - 0.5) / 0.25, atol=1e-5)


def test_floats_whose_scale_is_plain_or_meant_pass():
    scores = np.random.default_rng(0).standard_normal((4, 8, 8, 3), "f4")
    scores[1, 0, 0] = 30
    levels = LEVELS.astype("f4")
    for images, chain, wanted in (
        (levels / 255, [T.ToFloat()], levels / 255),
        (scores, [T.ToFloat()], scores),
        (levels, [T.ToFloat(max_value=1), T.Normalize(1, 0.5)], (levels - 1) * 2),
        (levels, [T.Normalize(0, 128)], levels / 128),
        (levels, [T.Cast("uint8"), T.ToFloat()], levels / 255),
    ):
        ds = pf.from_arrays(image=images)
        for step in chain:
            ds = ds.map(step)
        np.testing.assert_allclose(ds.column("image"), wanted, atol=1e-6)


def test_the_advice_on_a_large_mean_covers_deep_pixels():
    with pytest.raises(pf.ConfigError, match="255 for uint8 images, or by 65535 for uint16"):
        T.Normalize(200, 100)
    ds = pf.from_arrays(image=np.full((1, 4, 4, 4), 300, "u2"))
    found = ds.map(T.Normalize(200 / 65535, 100 / 65535))[0]["image"]
    np.testing.assert_allclose(found, 1, atol=1e-5)
