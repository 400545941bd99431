"""Against timm, OpenCLIP, torchvision and Pillow."""

import random

import numpy as np
import open_clip
import pytest
import timm.data
import torch
from helpers import noise, photo, picture
from PIL import Image, ImageFilter
from scipy import stats
from timm.data import auto_augment
from torchvision import transforms as v1
from torchvision.transforms import v2

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.recipes import clip, dino
from pixfeed.recipes import timm as recipe

PHOTOS = [photo(*size, seed=k) for k, size in enumerate([(90, 131), (133, 70), (64, 64), (30, 45)])]
NAMES = {"Translate" + k + "Rel": f"translate_{k.lower()}" for k in "XY"}
NAMES |= {"ShearX": "shear_x", "ShearY": "shear_y", "SolarizeAdd": "solarize_add"}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def ours(chain, image, rows=1):
    return [row["image"] for row in pf.from_arrays(image=image[None].repeat(rows, 0)).map(chain)]


def levels_apart(chain, transform, std=0.224):
    pairs = ((ours(chain, image)[0], np.asarray(transform(picture(image)))) for image in PHOTOS)
    return max(np.abs(a.astype(float) - b).max() for a, b in pairs) * 255 * std


def assert_alike(own, other, least=1e-4):
    """Several statistics of each image have the same distributions."""

    def described(images):
        images = np.array([np.asarray(image) for image in images], float)
        flat = images.reshape(len(images), -1)
        third, middle = flat.shape[1] // 3, flat.shape[1] // 2
        steps = np.abs(np.diff(flat, axis=1)).mean(1)
        return flat.mean(1), flat.std(1), flat[:, :third].mean(1), steps, flat[:, middle]

    for a, b in zip(described(own), described(other), strict=True):
        # Values that many images share differ by rounding, which a little noise covers.
        blur = np.random.default_rng(0).normal(0, 0.1 * b.std() + 1e-3, (2, len(a)))
        assert stats.ks_2samp(a + blur[0], b + blur[1]).pvalue > least


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [48, (3, 40, 56)])
@pytest.mark.parametrize(
    ("share", "filter"), [(None, "bilinear"), (0.95, "bicubic"), (1.15, "bicubic")]
)
def test_evaluation_is_timms_within_two_levels(mode, size, share, filter):
    options = {"crop_pct": share, "crop_mode": mode, "interpolation": filter}
    theirs = timm.data.create_transform(size, **options)
    assert levels_apart(recipe.transforms(size, **options), theirs) <= 2.01


@pytest.mark.parametrize("mode", ["shortest", "squash", "longest"])
@pytest.mark.parametrize(("size", "interpolation"), [(48, "bicubic"), ((48, 48), "random")])
def test_clip_is_open_clips_within_two_levels(mode, size, interpolation):
    options = {"resize_mode": mode, "interpolation": interpolation}
    theirs = open_clip.image_transform(size, False, **options)
    assert levels_apart(clip.transforms(size, **options), theirs, 0.2613) <= 2.01


def test_clip_at_a_size_that_is_not_square_and_timm_with_lanczos():
    theirs = open_clip.image_transform((32, 48), False)
    assert levels_apart(clip.transforms((32, 48)), theirs, 0.2613) <= 2.01
    theirs = timm.data.create_transform(32, interpolation="lanczos")
    assert levels_apart(recipe.transforms(32, interpolation="lanczos"), theirs) <= 2.01
    assert ours(recipe.transforms(32, True, interpolation="lanczos"), PHOTOS[0])[0].shape[1] == 32


@pytest.mark.parametrize(
    "name", sorted({*auto_augment._RAND_TRANSFORMS, *auto_augment._RAND_INCREASING_TRANSFORMS})
)
@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
@pytest.mark.parametrize("channels", [3, 1])
def test_each_operation_is_timms_within_a_level(name, filter, channels):
    image, plain = PHOTOS[0][..., :channels].copy(), name.removesuffix("Increasing")
    fill = (124, 116, 104)[:channels]
    hparams = {"img_mean": fill, "interpolation": Image.Resampling[filter.upper()]}
    for level in (3, 9):
        theirs = auto_augment.AugmentOp(name, 1, level, hparams)
        signs = [np.atleast_3d(np.asarray(theirs(picture(image)), int)) for _ in range(12)]
        ranges = "timm" if name == plain else "timm_increasing"
        step = T.Operation(
            NAMES.get(plain, plain.lower()), level / 10, ranges=ranges, filter=filter, fill=fill
        )
        for made in ours(step, image, 4):
            assert min(np.abs(made - other).max() for other in signs) <= 1


@pytest.mark.parametrize("sigma", [0.1, 0.7, 1.3, 2.0])
def test_pillows_blur(sigma):
    wanted = np.asarray(picture(PHOTOS[0]).filter(ImageFilter.GaussianBlur(sigma)), int)
    assert (
        np.abs(ours(T.GaussianBlur(sigma=sigma, method="pillow"), PHOTOS[0])[0] - wanted).max() <= 2
    )


@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "random", "vflip": 0.2, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.3},
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"},
        {"auto_augment": "rand-m7-n3-p0.8-mstd101", "interpolation": "bicubic", "scale": (0.9, 1)},
        {"auto_augment": "3a", "color_jitter": 0.3, "scale": (0.9, 1)},
        {"auto_augment": "original", "scale": (0.9, 1)},
        {"re_prob": 0.9, "re_mode": "rand", "re_count": 3, "scale": (1, 1), "color_jitter": None},
    ],
)
def test_training_draws_are_distributed_as_timms(options):
    theirs = timm.data.create_transform(32, True, **options)
    own = ours(recipe.transforms(32, True, **options), PHOTOS[2], 1000)
    assert_alike(own, [theirs(picture(PHOTOS[2])) for _ in own])


@pytest.mark.parametrize("text", ["rand-m9-foo3", "rand-inc", "randy", "3a-m2"])
def test_an_unknown_part_of_a_policy_is_named(text):
    with pytest.raises(pf.ConfigError, match=repr(text.split("-")[-1])):
        recipe.transforms(32, True, auto_augment=text)


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.parametrize("minmax", [None, (0.2, 0.8)])
def test_mixing_is_timms(mode, minmax):
    images = np.eye(4, dtype="f4")[:, None, None].repeat(12, 1).repeat(15, 2)
    ds = pf.from_arrays(image=images, label=np.arange(4)).map(T.ChannelsFirst())
    options = {"mode": mode, "cutmix_minmax": minmax, "prob": 0.9, "num_classes": 4}
    own = list(pf.Loader(ds.map(recipe.mixup(0.8, 1.0, **options)), 4).steps(600))
    for batch in own:
        np.testing.assert_allclose(
            batch["image"].mean((2, 3)) * 0.9 + 0.025, batch["target"], atol=1e-5
        )
    theirs = timm.data.Mixup(0.8, 1.0, **options)
    other = np.array([theirs(torch.tensor(ds.column("image")), torch.arange(4))[1] for _ in own])
    found = np.array([batch["target"] for batch in own])
    for pick in (
        lambda t: t[:, 0, 3],
        lambda t: t[:, 0, 0] - t[:, 3, 3],
        lambda t: t[:, 0, 0] - t[:, 1, 1],
    ):
        assert stats.ks_2samp(pick(found).round(4), pick(other).round(4)).pvalue > 1e-3


def test_dinos_views_are_distributed_as_torchvision_makes_them():
    views = pf.from_arrays(image=PHOTOS[0][None].repeat(600, 0))
    views = views.map(dino.multi_crop(1, version=2, global_size=32, local_size=16)).read()
    for name, size, scale, blur, solarize in (
        ("global1", 32, (0.32, 1), 0.9, 0.2),
        ("local0", 16, (0.05, 0.32), 0.5, 0),
    ):
        theirs = v1.Compose(
            [
                v1.RandomResizedCrop(size, scale, interpolation=3), v1.RandomHorizontalFlip(),
                v1.RandomApply([v1.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), v1.RandomGrayscale(0.2),
                v1.RandomApply([v1.GaussianBlur(9)], blur), v1.RandomSolarize(128, solarize),
                v1.ToTensor(), v1.Normalize(recipe.MEAN, recipe.STD),
            ]
        )  # fmt: skip
        assert_alike(views[name], [theirs(picture(PHOTOS[0])) for _ in range(600)])


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("v", [v1, v2])
def test_fixed_chains_port_within_two_levels(v):
    normalize = v.Normalize(recipe.MEAN, recipe.STD)
    for steps in (
        [v.Resize(56), v.CenterCrop(48)],
        [
            v.Resize(50, interpolation=v.InterpolationMode.BICUBIC, max_size=77),
            v.CenterCrop((61, 40)),
        ],
        [v.Pad((3, 5), fill=9), v.Grayscale(3), v.RandomHorizontalFlip(1), v.RandomPosterize(3, 1)],
        [
            v.RandomAffine(
                (20, 20), scale=(1.2, 1.2), shear=(7, 7, -4, -4), interpolation=2, fill=50
            )
        ],
        [v.RandomRotation((-31, -31), interpolation=3), v.RandomInvert(1), v.GaussianBlur(5, 1.1)],
    ):
        theirs = v.Compose([*steps, v.ToTensor(), normalize])
        assert levels_apart(T.from_torchvision(theirs), theirs) <= 2.1, steps
    theirs = v.Compose([v.ToTensor(), v.Resize((20, 33), antialias=False), normalize])
    assert levels_apart(T.from_torchvision(theirs), theirs) <= 0.1


@pytest.mark.parametrize(
    "make",
    [
        lambda v: v.AutoAugment(),
        lambda v: v.AutoAugment(v.AutoAugmentPolicy.CIFAR10, fill=128),
        lambda v: v.AutoAugment(v.AutoAugmentPolicy.SVHN),
        lambda v: v.AugMix(),
        lambda v: v.AugMix(8, 2, 2, 0.3, all_ops=False),
        lambda v: v.TrivialAugmentWide(interpolation=v.InterpolationMode.BILINEAR),
        lambda v: v.RandAugment(fill=[9, 90, 200]),
        lambda v: v.RandomAffine(20, (0.3, 0.05), (0.8, 1.3), 10),
        lambda v: v.RandomCrop((80, 40), 3, pad_if_needed=True),
        lambda v: v.RandomChoice(
            [v.RandomEqualize(), v.ColorJitter(0.5), v.RandomSolarize(99)], [1, 2, 3]
        ),
        lambda v: v.Compose(
            [v.PILToTensor(), v.ConvertImageDtype(torch.float32), v.RandomErasing()]
        ),
        lambda v: v.Compose(
            [v.PILToTensor(), v.ConvertImageDtype(torch.float32), v.RandomErasing(value="random")]
        ),
        lambda v: v2.RandomPhotometricDistort(),
    ],
)
@pytest.mark.parametrize("v", [v1, v2])
def test_ported_draws_are_distributed_as_torchvisions(make, v):
    theirs = make(v)
    own = ours(T.from_torchvision(theirs), PHOTOS[2], 500)
    assert_alike(own, [theirs(picture(PHOTOS[2])) for _ in own])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([v2.ElasticTransform()], "ElasticTransform: pixfeed has no such"),
        ([v1.Lambda(abs)], "Lambda"),
        ([v1.ToTensor(), v1.ColorJitter(0.1)], "ColorJitter: here it works on bytes"),
        ([v1.Resize(9, interpolation=v1.InterpolationMode.HAMMING)], "Resize.*'hamming'"),
    ],
)
def test_a_step_that_cannot_be_ported_is_named(steps, message):
    with pytest.raises(pf.ConfigError, match=message):
        T.from_torchvision(v1.Compose(steps))


def test_a_choice_of_mixings_ports():
    both = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=3), v2.CutMix(num_classes=3)])
    chain = T.from_torchvision(v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), both]))
    batch = pf.Loader(pf.from_arrays(image=noise(3, 8, 9, 3), label=[0, 1, 2]).map(chain), 3).peek()
    assert batch["image"].shape == (3, 3, 8, 9) and batch["target"].shape == (3, 3)
