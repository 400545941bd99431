import numpy as np
import pytest
from helpers import apply, distance, noise, photo
from PIL import Image
from scipy import stats

from pixfeed import transforms as T

pytestmark = pytest.mark.kernels
SIZES = [
    ((37, 53), (20, 31)),
    ((20, 31), (75, 44)),
    ((300, 211), (7, 9)),
    ((1, 1), (5, 40)),
    ((9, 8), (1, 1)),
    ((30, 40), (30, 13)),
]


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


@pytest.mark.parametrize(("old", "new"), SIZES)
def test_tensorflows_filters(old, new):
    import tensorflow as tf

    x = photo(*old)[None]
    bilinear = tf.image.resize(x, new).numpy()
    bicubic = tf.compat.v1.image.resize_bicubic(x, new).numpy().clip(0, 255)
    assert distance(apply(x, T.Resize(new, "tf_bilinear", dtype="float32")), bilinear) < 2e-3
    assert distance(apply(x, T.Resize(new, "tf_legacy_bicubic", dtype="float32")), bicubic) < 2e-3
    assert distance(apply(x, T.Resize(new, "tf_bilinear")), bilinear) < 0.502


def drawn_boxes(height, width, count, **options):
    """Read back from an image of coordinates, through an enlargement that skips no pixel."""
    grid = np.dstack(np.mgrid[:height, :width]).astype("u1")
    crop = T.RandomResizedCrop((height, width), filter="nearest", **options)
    made = apply(np.broadcast_to(grid, (count, *grid.shape)), crop).astype(int)
    return np.c_[made[:, 0, 0], made[:, -1, -1] - made[:, 0, 0] + 1]


def same_distribution(ours, theirs):
    for a, b in zip(
        [*ours.T, ours[:, 2] * ours[:, 3]], [*theirs.T, theirs[:, 2] * theirs[:, 3]], strict=True
    ):
        assert stats.ks_2samp(a, b).pvalue > 1e-3


@pytest.mark.parametrize("size", [(60, 83), (120, 11)])
def test_the_crop_sampler_is_torchvisions(size):
    import torch
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    image = torch.empty(1, *size)
    theirs = [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    same_distribution(drawn_boxes(*size, 3000), np.array(theirs))


@pytest.mark.parametrize("size", [(60, 83), (120, 21)])
def test_the_crop_sampler_can_be_tensorflows(size):
    import tensorflow as tf

    theirs, side = [], int(0.875 * min(size))
    for seed in range(3000):
        begin, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
            (*size, 3), [[[0, 0, 1.0, 1.0]]], (seed, 0), 0.1, (3 / 4, 4 / 3), (0.08, 1), 10
        )
        box = (*begin.numpy()[:2], *extent.numpy()[:2])
        middle = (size[0] - side + 1) // 2, (size[1] - side + 1) // 2, side, side
        theirs.append(middle if box[2:] == size else box)
    same_distribution(drawn_boxes(*size, 3000, sampler="tensorflow"), np.array(theirs))


def test_a_resized_crop_is_pillows_resize_of_that_crop():
    x = np.broadcast_to(photo(90, 120), (20, 90, 120, 3))
    made = apply(x, T.RandomResizedCrop((40, 56)))
    for image, (top, left, h, w) in zip(made, drawn_boxes(90, 120, 20), strict=True):
        crop = Image.fromarray(x[0, top : top + h, left : left + w])
        assert distance(image, crop.resize((56, 40), Image.BILINEAR)) <= 1
