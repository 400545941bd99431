"""Real Albumentations pipelines, and the compiled transforms beside OpenCV's and torchvision's."""

import pickle

import numpy as np
import pytest
from helpers import photo, same_batches
from scipy import ndimage, stats

import pixfeed as pf
from pixfeed import transforms as T

A = pytest.importorskip("albumentations")
cv2 = pytest.importorskip("cv2")
BOXES = [[20, 24, 52, 50], [60, 10, 92, 44]]


@pytest.fixture
def ds():
    image, masks = np.zeros((80, 100, 3), "u1"), np.zeros((2, 80, 100), "u1")
    for k, (x1, y1, x2, y2) in enumerate(BOXES):
        image[y1:y2, x1:x2, k], masks[k, y1:y2, x1:x2] = 255, 1
    points = [[[x1 + 8, y1 + 8, 2], [x2 - 8, y1 + 8, 2]] for x1, y1, x2, y2 in BOXES]
    row = {"image": image, "seg": masks[0] + 2 * masks[1], "boxes": BOXES, "ids": [0, 1]}
    row |= {"masks": masks, "points": points}
    return pf.from_arrays(**{name: np.array([it] * 32) for name, it in row.items()}).with_roles(
        seg="mask", boxes="boxes", ids="objects", masks="instance_masks",
        points=pf.Keypoints(flip=[(0, 1)]),
    )  # fmt: skip


@pytest.mark.filterwarnings("ignore:Got processor")
def test_a_pipeline_keeps_objects_in_line_and_is_the_same_on_any_threads(ds):
    steps = [
        A.HorizontalFlip(), A.Affine(scale=(0.8, 1.3), rotate=(-20, 20)), A.RandomCrop(56, 56),
        A.OneOf([A.GaussNoise((0.01, 0.02)), A.MotionBlur(3), A.RandomGamma()], p=0.9),
    ]  # fmt: skip
    boxes = A.BboxParams("coco", label_fields=["theirs"], min_visibility=0.3)
    made = ds.map(T.from_albumentations(A.Compose(steps, bbox_params=boxes)))
    copy = pickle.loads(pickle.dumps(made))
    one, other = (list(pf.Loader(it, 4, seed=5, threads=k)) for it, k in ((made, 0), (copy, 4)))
    same_batches(one, other)
    assert len({image.tobytes() for batch in one for image in batch["image"]}) > 28
    assert {len(ids) for batch in one for ids in batch["ids"]} >= {1, 2}
    for row in made:
        for k, box, mask, points in zip(
            *(row[n] for n in ("ids", "boxes", "masks", "points")), strict=True
        ):
            np.testing.assert_array_equal(mask, row["seg"] == k + 1)
            ys, xs = np.nonzero(ndimage.binary_erosion(mask, iterations=3))
            assert (row["image"][ys, xs, k] > 127).all()
            assert ((box[0] <= xs) & (xs < box[2]) & (box[1] <= ys) & (ys < box[3])).all()
            assert points[0, 0] < points[1, 0]
            assert all(mask[min(int(y), 55), min(int(x), 55)] for x, y, seen in points if seen)


def test_a_fixed_pipeline_gives_what_albumentations_gives(ds):
    steps = [A.Resize(40, 60), A.Normalize(), A.ToTensorV2()]
    row = ds.select("image", "seg", "boxes").map(T.from_albumentations(A.Compose(steps)))[0]
    wanted = A.Compose(steps)(image=ds[0]["image"], mask=ds[0]["seg"])
    np.testing.assert_array_equal(row["image"], wanted["image"])
    np.testing.assert_array_equal(row["seg"], wanted["mask"])
    np.testing.assert_allclose(row["boxes"], np.multiply(BOXES, [0.6, 0.5] * 2), atol=1e-4)


def applied(image, *steps):
    return pf.from_arrays(image=image[None]).map(*steps)[0]["image"].astype(float)


def test_hsv_and_scale_are_opencvs():
    image = photo(60, 80)
    hsv = cv2.cvtColor(image / np.float32(255), cv2.COLOR_RGB2HSV)
    hsv = np.dstack([(hsv[..., 0] + 5.4) % 360, (hsv[..., 1:] * [1.5, 0.8]).clip(0, 1)])
    wanted = 255 * cv2.cvtColor(hsv.astype("f4"), cv2.COLOR_HSV2RGB)
    found = applied(image, T.RandomHSV((0.015, 0.015), (1.5, 1.5), (0.8, 0.8)))
    assert np.abs(found - wanted).max() < 0.51
    matrix = np.array([[0.7, 0, 24.5 - 0.7 * 39.5], [0, 0.7, 24.5 - 0.7 * 29.5]])
    wanted = cv2.warpAffine(image, matrix, (50, 50), borderValue=(114,) * 3)
    assert np.abs(applied(image, T.RandomAffine(fill=114, scale=0.7, size=50)) - wanted).max() <= 3


def test_perspective_moves_corners_as_torchvisions_does():
    torch, v2 = pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms.v2")
    torch.manual_seed(0)
    corners = [[[[x, y, 2] for x, y in ((0, 0), (79, 0), (79, 59), (0, 59))]]] * 600
    ds = pf.from_arrays(image=np.zeros((600, 60, 80, 1), "u1"), points=corners)
    made = ds.with_roles(points="keypoints").map(T.from_torchvision(v2.RandomPerspective(0.6, 1)))
    ours = np.concatenate(made.column("points"))[..., :2].round().reshape(600, 8)
    theirs = np.reshape([v2.RandomPerspective.get_params(80, 60, 0.6)[1] for _ in ours], (600, 8))
    assert (ours.min(0) == theirs.min(0)).all() and (ours.max(0) == theirs.max(0)).all()
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 0.001


def test_more_of_torchvision_is_ported():
    torch, v2 = pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms.v2")
    from PIL import Image
    from torchvision import models, tv_tensors

    image = photo(300, 400)
    picture, shift = Image.fromarray(image), v2.GaussianNoise(0.1, 1e-9)
    floats = v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True)
    for theirs, level in [
        (models.ResNet50_Weights.IMAGENET1K_V2.transforms(), 1 / 255 / 0.224),
        (models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms(), 1 / 255 / 0.224),
        (models.detection.SSD300_VGG16_Weights.DEFAULT.transforms(), 0),
        (v2.Compose([v2.Resize(99, v2.InterpolationMode.LANCZOS), v2.PILToTensor()]), 1),
        (v2.Compose([v2.ToImage(), floats]), 0),
        (v2.Compose([v2.ToImage(), floats, v2.GaussianBlur(5, 1.2), shift]), 0),
    ]:  # fmt: skip
        found = applied(image, T.from_torchvision(theirs))
        assert np.abs(found - theirs(picture).numpy()).max() <= level + 1e-5
    chain = v2.Compose([v2.ConvertBoundingBoxFormat("CXCYWH"), v2.Resize((150, 200)), v2.ToImage()])
    boxes = tv_tensors.BoundingBoxes([[20.0, 40, 100, 80]], format="XYXY", canvas_size=(300, 400))
    ds = pf.from_arrays(image=image[None], boxes=boxes.numpy()[None]).with_roles(boxes="boxes")
    np.testing.assert_allclose(
        ds.map(T.from_torchvision(chain))[0]["boxes"], chain(picture, boxes)[1]
    )


def test_columns_without_a_role_are_refused_and_steps_can_look_at_the_mask():
    import albumentations

    mask = np.zeros((1, 40, 40), "u1")
    mask[0, 30:34, 30:34] = 1
    rows = pf.from_arrays(image=np.zeros((1, 40, 40, 3), "u1"), mask=mask)
    crop = T.from_albumentations(
        albumentations.Compose([albumentations.CropNonEmptyMaskIfExists(6, 6)])
    )
    assert all(rows.map(crop, seed=seed)[0]["mask"].any() for seed in range(10))
    with pytest.raises(pf.ConfigError, match="leave behind 'boxes'"):
        rows.with_columns(boxes=[[[1, 1, 9, 9]]]).map(crop)
