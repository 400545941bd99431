"""torchvision's v2 transforms pass over NumPy arrays, but must do their work in `Apply`."""

import numpy as np
import pytest
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T


@pytest.fixture
def v2():
    from torchvision.transforms import v2

    return v2


def images_of(ds):
    return pf.Loader(ds, len(ds)).peek()["image"]


def test_a_v2_transform_acts_in_the_arrays_own_layout(ds, v2):
    flip, mirrored = v2.RandomHorizontalFlip(1), ds.column("image")[:, :, ::-1]
    for step in (
        T.Apply(flip),
        T.Apply(v2.Compose([flip, v2.ToPILImage()])),
        T.Apply(v2.Compose([v2.ToPILImage(), flip])),
        T.Apply(v2.Compose([v2.Lambda(np.copy), v2.RandomApply([flip], 1)])),
        T.ApplyBatch(flip),
    ):
        np.testing.assert_array_equal(images_of(ds.map(step)), mirrored)
    for chain in ([T.ChannelsFirst(), T.Apply(flip)], T.Apply(v2.Compose([flip, v2.ToImage()]))):
        np.testing.assert_array_equal(images_of(ds.map(chain)), mirrored.transpose(0, 3, 1, 2))


def test_values_are_torchvisions(ds, v2):
    import torch

    steps = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)])
    wanted = (ds.column("image") / 255 - 0.5) / 0.25
    np.testing.assert_allclose(images_of(ds.map(T.Apply(steps))), wanted, atol=1e-6)


def test_a_function_that_hands_it_an_array_is_refused(ds, v2):
    flip = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize(4)])

    class Wrapper:
        def __init__(self):
            self.steps = flip

        def __call__(self, image):
            return self.steps(image)

    for fn in (lambda image: flip(image), lambda image: v2.Resize(4)(image), Wrapper()):
        with pytest.raises(pf.DataError, match=r"untouched.*T\.Apply\(transform\)"):
            ds.map(T.Apply(fn))[0]

    def bright_only(image):
        return np.asarray(flip(Image.fromarray(image))) if image.min() > 250 else image

    np.testing.assert_array_equal(ds.map(T.Apply(bright_only))[0]["image"], ds[0]["image"])


def test_one_that_moves_pixels_cannot_carry_boxes(ds, v2):
    boxed = ds.with_columns(boxes=[[[1, 2, 5, 6]]] * 50).with_roles(boxes="boxes")
    for kind in (T.Apply, T.ApplyBatch):
        with pytest.raises(pf.ConfigError, match="cannot carry 'boxes'"):
            boxed.map(kind(v2.Compose([v2.RandomInvert(), v2.RandomHorizontalFlip()])))
    row = boxed.map(T.Apply(v2.RandomInvert(1)))[0]
    np.testing.assert_array_equal(row["image"], 255 - ds[0]["image"])
    assert row["boxes"].tolist() == [[1, 2, 5, 6]]
