"""The effect of the rarer arguments of transforms, and of the recipes that are made of them."""

import numpy as np
import pytest
from helpers import apply, distance, noise
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.recipes import clip, diffusion, dino, federated_cifar100, timm, yolo

X = noise(4, 8, 8, 3)
WHITE = np.full((64, 16, 16, 3), 255, np.uint8)
WHOLE = {"scale": (1, 1), "ratio": (1, 1)}


def resized(images, side, filter):
    return np.stack([Image.fromarray(it).resize((side, side), filter) for it in images])


def last(images):
    return images.transpose(0, 2, 3, 1)


def with_boxes(images, boxes):
    return pf.from_arrays(image=images, boxes=[boxes] * len(images)).with_roles(boxes="boxes")


def mixed(transform):
    """One batch in which each of 8 images is flat, at 30 times its label."""
    images = np.broadcast_to(np.arange(0, 240, 30, np.uint8)[:, None, None, None], (8, 8, 8, 3))
    ds = pf.from_arrays(image=images.copy(), label=np.arange(8)).with_classes(list("abcdefgh"))
    return pf.Loader(ds.map(transform), 8, seed=0).peek()


def test_rounding_down_leaves_the_smaller_margin_first():
    assert distance(apply(X, T.CenterCrop(5, rounding="down")), X[:, 1:6, 1:6]) == 0
    assert distance(apply(X, T.CenterCrop(5)), X[:, 2:7, 2:7]) == 0


def test_a_function_without_bounds_checks_gives_the_same_pixels():
    def invert(image, out):
        for y in range(image.shape[0]):
            for x in range(image.shape[1]):
                out[y, x, 0] = 255 - image[y, x, 0]

    grey = noise(2, 4, 4, 1)
    assert distance(apply(grey, T.Compiled(invert, bounds_check=False)), 255 - grey) == 0


def test_boxes_under_the_least_area_are_dropped():
    ds = with_boxes(X, [[0, 0, 2, 3], [0, 0, 2, 4]]).map(T.DropBoxes(min_area=7))
    assert ds[0]["boxes"].tolist() == [[0, 0, 2, 4]]


def test_fit_can_leave_a_small_image_alone():
    assert distance(apply(X, T.Fit(16, enlarge=False)), X) == 0
    assert distance(apply(X, T.Fit(4, enlarge=False)), resized(X, 4, Image.BILINEAR)) <= 1


@pytest.mark.parametrize(
    "transform", [T.Fit(4, dtype="float32"), T.RandomResize([4], dtype="float32")]
)
def test_a_resize_to_floats_is_not_rounded(transform):
    planes = X[0].transpose(2, 0, 1).astype(np.float32)
    expected = resized(planes, 4, Image.BILINEAR).transpose(1, 2, 0)
    assert distance(apply(X, transform)[0], expected) < 1e-3


@pytest.mark.parametrize(
    "transform",
    [T.PadTo(16, letterbox=True, filter="nearest"), T.RandomResize([16], filter="nearest")],
)
def test_the_nearest_filter_repeats_pixels(transform):
    assert distance(apply(X, transform), X.repeat(2, 1).repeat(2, 2)) == 0


def test_rotate_turns_about_a_centre_and_fills_the_rest():
    made = apply(X, T.Rotate(180, fill=9, center=(1.5, 1.5), dtype="float32"))
    expected = np.full(X.shape, 9)
    expected[:, :4, :4] = X[:, 3::-1, 3::-1]
    assert made.dtype == np.float32 and distance(made, expected) < 1e-2


def test_a_perspective_fills_the_corners():
    made = apply(WHITE[:4], T.RandomPerspective(0.9, 1, fill=9, dtype="float32"))
    assert made.dtype == np.float32 and (made.min(), made.max()) == pytest.approx((9, 255))


def test_most_caps_a_level():
    capped = T.Operation("solarize", 1, ranges="timm", most=0.5)
    assert distance(apply(X, capped), np.where(X < 128, X, 255 - X)) == 0


def test_the_number_of_bins_scales_a_magnitude():
    images = noise(32, 8, 8, 3)
    half, same, weak = (
        apply(images, T.RandAugment(1, magnitude, num_magnitude_bins=bins))
        for magnitude, bins in ((1, 3), (15, 31), (1, 31))
    )
    assert distance(half, same) == 0 < distance(half, weak)


def test_with_two_bins_trivial_augment_does_nothing_or_its_most():
    made = apply(np.full((128, 8, 8, 3), 100, np.uint8), T.TrivialAugment(num_magnitude_bins=2))
    # Untouched, filled, darkest, posterised to two bits, solarised, and brightest.
    assert {0, 100} < set(np.unique(made)) <= {0, 1, 64, 100, 155, 198, 199}


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: T.TrivialAugment(**options),
        lambda **options: T.AugMix(10, 1, 1, **options),
        lambda fill, filter: timm.policy("rand-m9-n1-p1", interpolation=filter, fill=fill),
    ],
)
def test_a_policys_warps_take_its_fill_and_filter(make):
    images = noise(64, 8, 8, 3)
    plain, red, smooth = (
        apply(images, make(fill=fill, filter=filter))
        for fill, filter in ((0, "nearest"), ((200, 0, 0), "nearest"), (0, "bilinear"))
    )
    assert distance(plain[..., 1:], red[..., 1:]) == 0 and (red >= plain).all()
    assert distance(plain, red) > 50 and distance(plain, smooth) > 20


def test_autoaugments_ranges_change_the_amounts():
    images = noise(32, 8, 8, 3)
    own = apply(images, T.AutoAugment(ranges="timm_original"))
    assert distance(own, apply(images, timm.policy("original", "nearest", 0))) == 0
    assert distance(own, apply(images, T.AutoAugment())) > 0


def test_an_erased_box_has_the_area_and_shape_asked_for():
    made = apply(WHITE[:8], T.RandomErasing(1, scale=(1 / 16, 1 / 16), ratio=(0.25, 0.25)))
    erased = made[..., 0] == 0
    assert (erased.any(axis=2).sum(axis=1) == 2).all() and (erased.sum(axis=(1, 2)) == 16).all()


def iou_crops(**options):
    ds = with_boxes(np.zeros((32, 40, 40, 3), np.uint8), [[15, 15, 25, 25]])
    ds = ds.map(T.RandomIoUCrop(**options), seed=0)
    return np.array([ds[k]["image"].shape[:2] for k in range(len(ds))]).T


def test_an_iou_crop_keeps_to_its_scales_and_proportions():
    limits = {"max_scale": 0.7, "min_aspect_ratio": 1.2, "max_aspect_ratio": 1.5}
    height, width = iou_crops(**limits, sampler_options=[0.0])
    assert width.max() <= 28 and 1.2 <= (width / height).min() <= (width / height).max() <= 1.5
    assert (iou_crops(sampler_options=[1.0]) == 40).all()


def test_with_one_trial_an_iou_crop_more_often_gives_up():
    options = {"min_aspect_ratio": 1.5, "sampler_options": [0.0] * 7 + [1.0]}
    few, many = ((iou_crops(**options, trials=n) == 40).all(axis=0).sum() for n in (1, 200))
    assert many < 10 < few


def test_zooming_out_happens_with_its_probability():
    shapes = [apply(X, T.RandomZoomOut(0, (2, 2), p=p))[0].shape for p in (0, 1)]
    assert shapes == [(8, 8, 3), (16, 16, 3)]


def test_records_go_in_the_column_that_is_named():
    steps = T.Crop(1, 2, 3, 4), T.RecordCrop(column_name="a"), T.RecordGeometry(column_name="b")
    row = pf.from_arrays(image=X).map(*steps)[0]
    assert (row["a"].tolist(), row["b"][9:].tolist()) == ([1, 2, 3, 4], [8, 8, 3, 4])


def test_standardize_divides_by_no_less_than_min_std():
    expected = (X - X.mean(axis=(1, 2, 3), keepdims=True)) / 500
    assert distance(apply(X, T.Standardize(min_std=500)), expected) < 1e-5


def test_a_corruption_takes_its_familys_amount():
    mean = X.mean(axis=(1, 2), keepdims=True)
    made = apply(X, T.Corrupt("contrast", 1, family="imagenet"))
    assert distance(made, (X - mean) * 0.4 + mean) <= 1


def test_cutmix_that_never_acts_still_smooths_labels():
    batch = mixed(T.CutMix(p=0, label_smoothing=0.4))
    assert distance(batch["target"], np.eye(8) * 0.6 + 0.05) < 1e-6
    assert (np.arange(0, 240, 30) == batch["image"].T).all()


@pytest.mark.parametrize(
    "transform",
    [
        T.CutMix(pairing="reversed", cutmix_minmax=(0.5, 0.51)),
        T.MixUp(pairing="reversed", cutmix_minmax=(0.5, 0.51), switch_prob=1),
        timm.mixup(cutmix_minmax=(0.5, 0.51), switch_prob=1, label_smoothing=0),
    ],
)
def test_a_box_of_half_each_side_comes_from_the_mirrored_row(transform):
    batch = mixed(transform)
    assert distance(batch["target"], np.eye(8) * 0.75 + np.eye(8)[::-1] * 0.25) < 1e-6
    assert np.unique(batch["image"][0, ..., 0], return_counts=True)[1].tolist() == [48, 16]


def test_a_switch_probability_of_zero_always_blends():
    images = mixed(T.MixUp(cutmix_alpha=1, switch_prob=0, mode="elem"))["image"]
    assert (images == images[:, :1, :1]).all() and (images % 30).any()


def test_cutmix_draws_once_for_a_batch_or_for_each_row():
    shares = [set(mixed(T.CutMix(mode=mode))["target"].diagonal()) for mode in ("batch", "elem")]
    assert len(shares[0]) == 1 < len(shares[1])


@pytest.mark.parametrize("recipe", [clip.transforms, timm.transforms])
def test_recipes_normalise_by_the_mean_and_deviation_given(recipe):
    mean, std = (0.1, 0.2, 0.3), (0.5, 1, 2)
    made = last(apply(WHITE[:1], recipe(8, mean=mean, std=std)))
    assert distance(made, np.broadcast_to((1.8, 0.8, 0.35), made.shape)) < 1e-5


@pytest.mark.parametrize("options", [{"use_prefetcher": True}, {"normalize": False}])
def test_timm_can_train_on_unaugmented_bytes(options):
    made = apply(X, timm.transforms(8, True, no_aug=True, **options))
    assert made.dtype == np.uint8 and distance(last(made), X) == 0


@pytest.mark.parametrize("hflip", [0, 1])
def test_timm_flips_and_jitters_with_the_probabilities_given(hflip):
    chain = timm.transforms(8, True, **WHOLE, hflip=hflip, color_jitter_prob=0, normalize=False)
    assert distance(last(apply(X, chain)), X[:, :, ::-1] if hflip else X) == 0


def test_timms_crop_has_the_proportions_given():
    chain = timm.transforms(8, True, scale=(0.25, 0.25), ratio=(4, 4))
    crops = pf.from_arrays(image=WHITE[:4]).map(chain[0], T.RecordCrop(), seed=0).column("crop")
    assert crops[:, 2:].tolist() == [[4, 16]] * 4


def test_dinos_views_cover_the_shares_given():
    views = dino.multi_crop(
        1, global_size=4, local_size=4, global_scale=(0.5, 0.5), local_scale=(0.1, 0.1)
    )[0]
    ds = pf.from_arrays(image=np.zeros((4, 100, 100, 3), np.uint8))
    for name, share in (("global0", 0.5), ("local0", 0.1)):
        crops = ds.map(dict(views.chains)[name][0], T.RecordCrop(), seed=0).column("crop")
        assert crops[:, 2:].prod(axis=1) / 100**2 == pytest.approx(share, abs=0.01)


def test_bucket_sizes_follow_their_limits():
    sizes = diffusion.bucket_sizes(area=600, square=25, least=10, most=40, step=10)
    assert sizes == [(40, 10), (30, 20), (25, 25), (20, 30), (10, 40)]


def test_diffusion_can_leave_out_the_flip():
    assert distance(last(apply(X, diffusion.transforms(8, flip=False))), X / 127.5 - 1) < 1e-5


def standardised(images, least=0):
    axes = {"axis": (1, 2, 3), "keepdims": True}
    return (images - images.mean(**axes)) / np.maximum(images.std(**axes), least)


def test_the_federated_crop_is_central_unless_it_is_distorted():
    images = noise(8, 32, 32, 3)
    central, drawn = (
        apply(images, federated_cifar100.transforms_tff(32, crop_width=30, distort=distort))
        for distort in (False, True)
    )
    assert distance(central, standardised(images[:, :, 1:31])) < 1e-4 < distance(central, drawn)
    crops = [images[:, :, k : k + 30][:, :, ::step] for k in range(3) for step in (1, -1)]
    errors = [np.abs(standardised(crop) - drawn).max(axis=(1, 2, 3)) for crop in crops]
    assert np.min(errors, axis=0).max() < 1e-4


def test_legacy_preprocessing_draws_once_for_a_batch_from_the_generator():
    images, twin = noise(2, 32, 32, 3), np.random.RandomState(1)
    (top, left), flip = twin.randint(8, size=2), twin.randint(2)
    crop = np.pad(images, [(0, 0), (4, 4), (4, 4), (0, 0)])[:, top : top + 32, left : left + 32]
    expected = (crop / 255 - (0.4914, 0.4822, 0.4465)) / (0.2023, 0.1994, 0.2010)
    made = federated_cifar100.preprocess_image(images, True, np.random.RandomState(1), legacy=True)
    assert distance(made, expected[:, :, ::-1] if flip else expected) < 1e-4

    images, twin = images // 8, np.random.RandomState(2)
    (top, left), flip = twin.uniform(high=2**31 - 1, size=3).astype(int)[:2] % 9, twin.randint(2)
    expected = standardised(images[:, top : top + 24, left : left + 24], (3 * 24 * 24) ** 0.5)
    made = federated_cifar100.preprocess_image_tff(
        images, 24, 24, True, rng=np.random.RandomState(2), legacy=True
    )
    assert distance(made, expected[:, :, ::-1] if flip else expected) < 1e-4


def yolo_rows(images, **options):
    still = {"mosaic": 0, "translate": 0, "scale": 0, "fliplr": 0}
    still |= {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
    ds = yolo.augment(with_boxes(images, [[6, 6, 10, 10]]), 16, **still | options)
    batch = pf.Loader(ds, len(images), seed=0).peek()
    return last(batch["image"]), np.concatenate(batch["boxes"])


def test_yolo_flips_along_the_axis_asked_for():
    images = noise(2, 16, 16, 1).repeat(3, 3)
    plain = yolo_rows(images)[0]
    assert distance(plain, images) <= 1
    assert distance(yolo_rows(images, flipud=1)[0], plain[:, ::-1]) == 0
    assert distance(yolo_rows(images, fliplr=1)[0], plain[:, :, ::-1]) == 0


@pytest.mark.parametrize(
    ("options", "channel", "reach"),
    [({"hsv_h": 0.1}, 0, 25.5), ({"hsv_s": 0.4}, 1, 51), ({"hsv_v": 0.4}, 2, 64)],
)
def test_each_of_yolos_colour_gains_changes_its_own_channel(options, channel, reach):
    made = yolo_rows(np.full((32, 16, 16, 3), (80, 160, 80), np.uint8), **options)[0]
    hsv = np.asarray(Image.fromarray(made[:, 8].copy()).convert("HSV"))[:, 8]
    changes = np.abs(hsv - np.array([85, 127, 160])).max(axis=0)
    assert reach / 2 < changes[channel] <= reach + 3 and np.delete(changes, channel).max() <= 3


@pytest.mark.parametrize(
    ("options", "shift", "growth"),
    [({"translate": 0.25}, 4, 0), ({"scale": 0.25}, 0, 1), ({"shear": 14}, 0, 1)],
)
def test_yolos_warp_moves_boxes_as_far_as_it_is_told(options, shift, growth):
    boxes = yolo_rows(WHITE, **options)[1]
    moved = np.abs((boxes[:, :2] + boxes[:, 2:]) / 2 - 8).max()
    grown = np.abs(boxes[:, 2:] - boxes[:, :2] - 4).max()
    assert (moved, grown) == pytest.approx((shift, growth), rel=0.2, abs=0.01)
