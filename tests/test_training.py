import numba
import numpy as np
import pytest
import torch
from helpers import apply, distance, noise, photo, picture
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.kernels.core.records import Packed, reader_of
from pixfeed.kernels.images.augment import Operation, Policy, draw_operation, operate

pytestmark = pytest.mark.kernels
POLICY_OPS = [operation.name.lower() for operation in Operation]
NAMES = dict(zip(POLICY_OPS, v2.RandAugment._AUGMENTATION_SPACE, strict=True))


@pytest.fixture(params=[3, 1])
def x(request):
    return np.ascontiguousarray(photo(27, 38)[..., : request.param] // 2 + 30)


policy_at = reader_of(Policy)
operated = numba.njit(
    lambda image, which, amount, fill, out: operate(image, which, amount, fill, out)
)
drawn = numba.njit(lambda params, key: draw_operation(27, 38, policy_at(params), key, 0))


def tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1)


def pixels(image):
    return (
        image.permute(1, 2, 0).numpy()
        if torch.is_tensor(image)
        else np.atleast_3d(np.asarray(image))
    )


@pytest.mark.parametrize("name", POLICY_OPS)
def test_each_policy_operation_matches_torchvision_on_pillow(x, name):
    amounts = {"posterize": [2, 7], "solarize": [0, 93.5], "rotate": [-27, 9, 135]}.get(
        name, [-0.27, 0.9]
    )
    for amount in [-7.6, 4.2] if "translate" in name else amounts:
        theirs = v2.RandAugment()._apply_image_or_video_transform(
            picture(x),
            NAMES[name],
            amount / 255 if name == "solarize" else amount,
            interpolation=v2.InterpolationMode.NEAREST,
            fill={"others": [9] * x.shape[2]},
        )
        ours = operated(x, POLICY_OPS.index(name), float(amount), 9, np.empty(0, "u1"))
        np.testing.assert_array_equal(ours, pixels(theirs))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(T.RandAugment(2, 9), v2.RandAugment), (T.TrivialAugment(), v2.TrivialAugmentWide)],
)
def test_policy_draws_are_torchvisions(ds, ours, theirs):
    params = Packed([ours.params(ds.columns["image"])])
    draws = np.array([drawn(params.address, key) for key in range(20_000)])
    assert stats.chisquare(np.bincount(draws[:, 0].astype(int))).pvalue > 1e-3
    for which, (name, (space, signed)) in enumerate(theirs._AUGMENTATION_SPACE.items()):
        if (magnitudes := space(31, 27, 38)) is not None:
            wanted = magnitudes.numpy()[9:10] if theirs is v2.RandAugment else magnitudes.numpy()
            wanted = (
                np.r_[wanted, -wanted] if signed else wanted * (255 if name == "Solarize" else 1)
            )
            gaps = abs(draws[draws[:, 0] == which, 1][:, None] - wanted)
            assert gaps.min(0).max() < 1e-4 and gaps.min(1).max() < 1e-4, name
    assert len({image.tobytes() for image in apply(noise(1, 27, 38, 3).repeat(60, 0), ours)}) > 30


@pytest.mark.parametrize("factor", [0.0, 0.6, 1.7])
def test_color_jitter(x, factor):
    for name in ("brightness", "contrast", "saturation"):
        expected = getattr(F, f"adjust_{name}")(picture(x), factor)
        np.testing.assert_array_equal(
            apply(x[None], T.ColorJitter(**{name: (factor, factor)}))[0], pixels(expected)
        )
    turn = factor / 2 - 0.4
    expected = pixels(F.adjust_hue(tensor(x) / 255, turn)) * 255
    assert distance(apply(x[None], T.ColorJitter(hue=(turn, turn)))[0], expected) < 0.501


def test_color_jitter_draws_amounts_and_order():
    made = apply(np.full((3000, 1, 1, 3), 150, "u1"), T.ColorJitter(0.4))[:, 0, 0, 0]
    assert (made.min(), made.max()) == (90, 209) and stats.chisquare(
        np.bincount(made)[90:]
    ).pvalue > 1e-3
    made = apply(photo(8, 8)[None].repeat(400, 0), T.ColorJitter((2, 2), (0.3, 0.3)))
    _, counts = np.unique(made.reshape(400, -1), axis=0, return_counts=True)
    assert len(counts) == 2 and counts.min() > 160


def test_grayscale_solarize_and_blur(x):
    grey = pixels(picture(x).convert("L"))
    np.testing.assert_array_equal(apply(x[None], T.Grayscale())[0], grey.repeat(x.shape[2], 2))
    np.testing.assert_array_equal(apply(x[None], T.Grayscale(1))[0], grey)
    np.testing.assert_array_equal(
        apply(x[None], T.Solarize(90))[0], pixels(F.solarize(picture(x), 90))
    )
    for size, ours in ((5, T.GaussianBlur(5, 1.3)), (9, T.GaussianBlur(sigma=1.3))):
        assert (
            distance(apply(x[None], ours)[0], pixels(F.gaussian_blur(tensor(x).float(), size, 1.3)))
            < 0.501
        )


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


@pytest.mark.parametrize("kind", [T.MixUp, T.CutMix])
@pytest.mark.parametrize("ending", [[], [T.ToFloat(), T.ChannelsFirst()]])
def test_mixing_targets_match_the_pixels(kind, ending):
    data = pf.from_arrays(
        image=np.repeat([0, 255] * 2, 20 * 30).reshape(4, 20, 30).astype("u1"), label=[0, 2] * 2
    )
    shares = []
    for batch in pf.Loader(data.map(ending, kind(0.8, num_classes=3)), 4).steps(400):
        assert batch["label"].tolist() == [0, 2, 0, 2] and batch["target"].dtype == np.float32
        white = batch["image"].mean(axis=(1, 2, 3)) / (1 if ending else 255)
        assert distance(batch["target"], np.c_[1 - white, 0 * white, white]) < 0.003
        shares.append(batch["target"][0, 0])
    torch.manual_seed(0)
    theirs = getattr(v2, kind.__name__)(alpha=0.8, num_classes=3)
    expected = [
        theirs(torch.zeros(4, 1, 20, 30), torch.tensor([0, 2, 0, 2]))[1][0, 0] for _ in range(400)
    ]
    assert stats.ks_2samp(np.round(shares, 5), np.round(expected, 5)).pvalue > 1e-3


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
