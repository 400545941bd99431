"""Resizing beside Pillow."""

import numpy as np
import pytest
from helpers import apply, distance, noise, photo
from PIL import Image
from support.resize import SIZES, drawn_boxes

from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("name", ["nearest", "box", "bilinear", "bicubic"])
@pytest.mark.parametrize(("old", "new"), SIZES)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_resize_matches_pillow(name, old, new, channels):
    x, how = noise(*old, channels), Image.Resampling[name.upper()]
    expected = np.dstack(
        [Image.fromarray(x[..., c]).resize(new[::-1], how) for c in range(channels)]
    )
    assert distance(apply(x[None], T.Resize(new, name))[0], expected) <= {
        "nearest": 0,
        "bicubic": 2,
    }.get(name, 1)
    floats = x.astype("f4")
    expected = np.dstack(
        [Image.fromarray(floats[..., c]).resize(new[::-1], how) for c in range(channels)]
    )
    assert distance(apply(floats[None], T.Resize(new, name))[0], expected) < 1e-3


def test_an_int_is_the_short_side():
    assert apply(noise(1, 30, 47, 3), T.Resize(20)).shape == (1, 20, 31, 3)
    assert apply(noise(1, 47, 30, 3), T.Resize(20)).shape == (1, 31, 20, 3)


def test_a_resized_crop_is_pillows_resize_of_that_crop():
    x = np.broadcast_to(photo(90, 120), (20, 90, 120, 3))
    made = apply(x, T.RandomResizedCrop((40, 56)))
    for image, (top, left, h, w) in zip(made, drawn_boxes(90, 120, 20), strict=True):
        crop = Image.fromarray(x[0, top : top + h, left : left + w])
        assert distance(image, crop.resize((56, 40), Image.BILINEAR)) <= 1
