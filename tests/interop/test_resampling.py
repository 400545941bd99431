"""Filters and crop samplers beside TensorFlow's and torchvision's."""

import numpy as np
import pytest
from helpers import apply, distance, photo
from scipy import stats
from support.resize import SIZES, drawn_boxes

from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("old", "new"), SIZES)
def test_tensorflows_filters(old, new):
    import tensorflow as tf

    x = photo(*old)[None]
    bilinear = tf.image.resize(x, new).numpy()
    bicubic = tf.compat.v1.image.resize_bicubic(x, new).numpy().clip(0, 255)
    assert distance(apply(x, T.Resize(new, "tf_bilinear", dtype="float32")), bilinear) < 2e-3
    assert distance(apply(x, T.Resize(new, "tf_legacy_bicubic", dtype="float32")), bicubic) < 2e-3
    assert distance(apply(x, T.Resize(new, "tf_bilinear")), bilinear) < 0.502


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
