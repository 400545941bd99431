"""Policies, colour and mixing beside torchvision's."""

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
from pixfeed.kernels.codes import OperationCode
from pixfeed.kernels.core.records import Packed, reader_of
from pixfeed.kernels.images.augment import Policy, operate, sample_operation

pytestmark = pytest.mark.kernels
POLICY_OPS = [operation.name.lower() for operation in OperationCode][:14]
NAMES = dict(zip(POLICY_OPS, v2.RandAugment._AUGMENTATION_SPACE, strict=True))


@pytest.fixture(params=[3, 1])
def x(request):
    return np.ascontiguousarray(photo(27, 38)[..., : request.param] // 2 + 30)


policy_at = reader_of(Policy)
operated = numba.njit(
    lambda image, which, amount, fill, out: operate(image, which, amount, fill, out)
)
drawn = numba.njit(lambda params, key: sample_operation(27, 38, policy_at(params), key))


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
        amount = int(amount) if "translate" in name else amount
        fill, out = np.full(3, 9, "u1"), np.empty(0, "u1")
        ours = operated(x, POLICY_OPS.index(name), float(amount), fill, out)
        np.testing.assert_array_equal(ours, pixels(theirs))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(T.RandAugment(2, 9), v2.RandAugment), (T.TrivialAugment(), v2.TrivialAugmentWide)],
)
def test_policy_draws_are_torchvisions(ds, ours, theirs):
    params = Packed([ours.instructions(ds.columns["image"], 0)[0].params])
    draws = np.array([drawn(params.address, key) for key in range(20_000)])
    assert stats.chisquare(np.bincount(draws[:, 0].astype(int))).pvalue > 1e-3
    for which, (name, (space, signed)) in enumerate(theirs._AUGMENTATION_SPACE.items()):
        if (magnitudes := space(31, 27, 38)) is not None:
            wanted = magnitudes.numpy()[9:10] if theirs is v2.RandAugment else magnitudes.numpy()
            wanted = (
                np.r_[wanted, -wanted] if signed else wanted * (255 if name == "Solarize" else 1)
            )
            if "Translate" in name:  # it shifts by whole pixels; its float32 for 16 is 15.999999
                wanted = np.trunc(wanted.round(4))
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
