"""The draws of policies, choices, views and mixing."""

import numpy as np
import pytest
from helpers import apply, distance, photo
from scipy import stats

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


@pytest.fixture(params=[3, 1])
def x(request):
    return np.ascontiguousarray(photo(27, 38)[..., : request.param] // 2 + 30)


def test_color_jitter_draws_amounts_and_order():
    made = apply(np.full((3000, 1, 1, 3), 150, "u1"), T.ColorJitter(0.4))[:, 0, 0, 0]
    assert (made.min(), made.max()) == (90, 209) and stats.chisquare(
        np.bincount(made)[90:]
    ).pvalue > 1e-3
    made = apply(photo(8, 8)[None].repeat(400, 0), T.ColorJitter((2, 2), (0.3, 0.3)))
    _, counts = np.unique(made.reshape(400, -1), axis=0, return_counts=True)
    assert len(counts) == 2 and counts.min() > 160


def test_cutout():
    holes = apply(np.ones((4000, 10, 14, 3), "f4"), T.Cutout((3, 5), fill=0.5)) == 0.5
    rows, columns = holes.any(axis=(2, 3)), holes.any(axis=(1, 3))
    assert (holes[..., 0] == rows[:, :, None] & columns[:, None]).all()
    assert set(rows.sum(1)) == {2, 3} and set(columns.sum(1)) == {3, 4, 5}
    assert abs(holes[:, 1:-1, 2:-2].mean() - 15 / 140) < 0.005


@pytest.mark.parametrize(
    "wrap", [lambda t: t, lambda t: [t, T.Apply(np.copy)]], ids=["compiled", "python"]
)
def test_maybe_and_one_of(wrap):
    x = np.full((3000, 1, 1, 1), 10, "u1")
    made = apply(x, T.Maybe(0.2, wrap(T.Solarize(0))))
    assert abs((made == 245).mean() - 0.2) < 0.03
    np.testing.assert_array_equal(made, apply(x, T.Maybe(0.2, T.Solarize(0))))
    options = wrap(T.Solarize(0)), T.Maybe(0.5, T.Binarize()), T.Cutout(1)
    counts = np.unique(apply(x, T.OneOf(*options, weights=[1, 2, 3])), return_counts=True)[1]
    assert stats.chisquare(counts, [1500, 500, 500, 500]).pvalue > 1e-3


def test_views_read_once_and_draw_apart(ds):
    reads = []
    source = ds.map(T.Apply(lambda image: reads.append(1) or image))
    views = T.Views(image=[T.RandomCrop(6)], image2=[T.RandomCrop(6)], plain=[])
    batch = pf.Loader(source.map(views, T.ToFloat()), 50).peek()
    assert len(reads) == 50 and list(batch) == ["image", "image2", "plain", "label", "index"]
    assert batch["image2"].dtype == np.float32 and (batch["image"] != batch["image2"]).any()
    assert distance(batch["plain"], ds.column("image") / 255) < 1e-7


def test_smoothing_and_classes_from_the_dataset(ds):
    mixing = T.MixUp(cutmix_alpha=1.0, p=0, label_smoothing=0.1)
    target = pf.Loader(ds.with_classes(list("abcde")).map(mixing), 2).peek()["target"]
    assert distance(target, np.eye(5)[:2] * 0.9 + 0.02) < 1e-6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.MixUp(), "num_classes"),
        (lambda: T.CutMix(0), "alpha"),
        (lambda: T.ColorJitter(hue=0.6), "hue"),
        (lambda: T.GaussianBlur(4), "kernel_size"),
        (lambda: T.RandAugment(magnitude=31), "magnitude"),
        (lambda: T.OneOf(T.ToFloat(), T.RandomFlip()), "some images"),
        (lambda: T.Maybe(2), "p must"),
        (lambda: T.Maybe(0.5, T.MixUp()), "cannot hold"),
        (lambda: T.Views(label=[]), "'label'"),
        (lambda: [T.ToFloat(), T.RandAugment()], "needs uint8"),
    ],
)
def test_bad_arguments(ds, call, message):
    with pytest.raises(pf.ConfigError, match=message):
        ds.map(call())
