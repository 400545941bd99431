"""HSV, gamma, noise, and blur of wider numbers, against Python's colorsys and SciPy."""

import colorsys

import numpy as np
import pytest
from helpers import noise
from PIL import Image
from scipy import ndimage, stats

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


def applied(image, *steps):
    return pf.from_arrays(image=image[None]).map(*steps, seed=1)[0]["image"]


@pytest.mark.parametrize("gains", [(0, 1, 1), (0.1, 1.6, 0.7), (-0.4, 0.3, 1.4)])
def test_hsv_is_colorsyss(gains):
    image = noise(12, 21, 3)
    image[3:8] = 114, 90, 200

    def changed(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel / 255)
        saturation, value = min(saturation * gains[1], 1), min(value * gains[2], 1)
        return colorsys.hsv_to_rgb((hue + gains[0]) % 1, saturation, value)

    found = applied(image, T.RandomHSV(*[(gain, gain) for gain in gains]))
    assert np.abs(found - 255 * np.apply_along_axis(changed, 2, image)).max() <= 0.51


@pytest.mark.parametrize(("gamma", "gain"), [(0.5, 1), (1, 1), (2.2, 1.5)])
def test_gamma_is_pillows_table(gamma, gain):
    image = noise(19, 31, 3)
    table = [min(int(255.999 * gain * (level / 255) ** gamma), 255) for level in range(256)]
    wanted = Image.fromarray(image).point(table * 3)
    np.testing.assert_array_equal(applied(image, T.RandomGamma(gamma, gain)), wanted)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1), ("f8", 1)])
def test_noise_is_normal_on_each_scale(dtype, white):
    image = np.full((80, 90, 5), white / 2).astype(dtype)
    found = applied(image, T.GaussianNoise(0.02, 0.08))
    assert found.dtype == dtype.replace("f8", "f4")
    added = (found.astype(float) - image).ravel() / white
    assert abs(added.mean() - 0.02) < 0.002 and abs(added.std() - 0.08) < 0.002
    assert stats.kstest(added, "norm", (0.02, 0.08)).statistic < 0.02
    assert abs(np.corrcoef(added[:4096], added[4096:8192])[0, 1]) < 0.05


def test_noise_clips_integers_and_leaves_normalised_floats_their_range():
    white = np.full((20, 20, 3), 255, "u1")
    assert applied(white, T.GaussianNoise()).min() > 128
    assert applied(white, T.Normalize(0.5, 0.25), T.GaussianNoise()).min() > 1.5
    assert applied(white, T.ToFloat(), T.GaussianNoise(clip=True)).max() == 1
    with pytest.raises(pf.ConfigError, match="by 255"):
        T.GaussianNoise(sigma=25)
    with pytest.raises(pf.PixfeedError, match="max_value=255"):
        applied(white.astype("f4"), T.GaussianNoise())


@pytest.mark.parametrize(("dtype", "tolerance"), [("u2", 0.52), ("f4", 0.02), ("i2", 0.02)])
def test_blur_of_wider_numbers_is_scipys(dtype, tolerance):
    image = (noise(23, 17, 13).astype(int) * 120).astype(dtype)
    wanted = ndimage.gaussian_filter(image.astype(float), 1.5, mode="mirror", radius=3, axes=(0, 1))
    found = applied(image, T.GaussianBlur(7, 1.5))
    assert found.dtype == dtype.replace("i2", "f4") and np.abs(found - wanted).max() < tolerance
    bytes_ = noise(23, 17, 3)
    pillows = T.GaussianBlur(sigma=2, method="pillow")
    assert np.abs(applied(bytes_.astype("f4"), pillows) - applied(bytes_, pillows)).max() < 0.6
