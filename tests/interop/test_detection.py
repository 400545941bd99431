"""Against pycocotools and torchvision."""

import json

import numpy as np
import pytest
import torch
from helpers import noise, photo, put, save
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import v2

import pixfeed as pf
from pixfeed import transforms as T


def assert_masks_are_pycocotools(path):
    ds, theirs = pf.load(path, columns=["instance_masks"], skip_bad=True), COCO(path)
    count = 0
    for row in ds:
        annotations = theirs.imgToAnns[int(row["image_id"])]
        for mask, annotation in zip(row["instance_masks"], annotations, strict=True):
            np.testing.assert_array_equal(mask, theirs.annToMask(annotation))
            count += 1
    return count


@pytest.mark.filterwarnings("ignore:.*listed images are missing")
def test_real_masks_are_pycocotools(shared):
    folder = shared / "annotated"
    assert assert_masks_are_pycocotools(folder / "coco/annotations/instances_val2017.json") == 264
    assert assert_masks_are_pycocotools(folder / "coco-rle/instances.json") == 12


def test_random_polygons_and_packed_runs_are_pycocotools(tmp_path):
    rng = np.random.default_rng(0)
    save(tmp_path / "a.jpg", photo(37, 45))
    shapes = [
        [
            rng.uniform(-15, 60, 2 * rng.integers(3, 9)).round(k % 3).tolist()
            for _ in range(1 + k % 2)
        ]
        for k in range(1500)
    ]
    for k in range(20):
        runs = coco_mask.encode(np.asfortranarray(noise(37, 45, seed=k) < 13 * k, "u1"))
        shapes.append(runs | {"counts": runs["counts"].decode()})
    whole = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 37, "width": 45}],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [
            {"id": k, "image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "segmentation": shape}
            for k, shape in enumerate(shapes)
        ],
    }
    assert assert_masks_are_pycocotools(put(tmp_path / "a.json", json.dumps(whole))) == 1520


BOXES = [[5.5, 8, 40, 33], [50, 2, 78, 58], [0, 50, 9, 60], [30, 20, 50, 40]]


def theirs_of(transform):
    boxes = tv_tensors.BoundingBoxes(torch.tensor(BOXES), format="XYXY", canvas_size=(60, 80))
    both = {"image": torch.zeros(3, 60, 80), "boxes": boxes, "labels": torch.arange(len(BOXES))}
    return v2.Compose([transform, v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes()])(both)


def ours_of(transform, rows):
    ds = pf.from_arrays(image=noise(rows, 60, 80, 3), boxes=[BOXES] * rows)
    return ds.with_roles(boxes="boxes").map(transform)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (T.Resize(45), v2.Resize(45)),
        (T.Resize((31, 99)), v2.Resize((31, 99))),
        (T.RandomResize([100], 110), v2.RandomShortestSize([100], 110)),
        (T.CenterCrop((35, 41)), v2.CenterCrop((35, 41))),
        (T.Pad((1, 2, 3, 4)), v2.Pad((1, 2, 3, 4))),
        (T.RandomFlip(1), v2.RandomHorizontalFlip(1)),
        (T.RandomFlip(1, "vertical"), v2.RandomVerticalFlip(1)),
        (T.Rotate(25), v2.RandomRotation((25, 25))),
    ],
)
def test_boxes_are_torchvisions(ours, theirs):
    np.testing.assert_allclose(ours_of(ours, 1)[0]["boxes"], theirs_of(theirs)["boxes"], atol=1e-3)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (T.RandomIoUCrop(), v2.RandomIoUCrop()),
        (T.RandomZoomOut(), v2.RandomZoomOut()),
        (T.RandomResize((90, 70), scale=(0.5, 2)), v2.ScaleJitter((70, 90), (0.5, 2))),
    ],
)
def test_draws_are_distributed_as_torchvisions(ours, theirs):
    torch.manual_seed(0)
    own = [
        (*row["image"].shape[:2], len(row["boxes"]), *row["boxes"][-1])
        for row in ours_of(ours, 500)
    ]
    made = (theirs_of(theirs) for _ in range(500))
    other = [(*it["image"].shape[1:], len(it["boxes"]), *it["boxes"][-1].tolist()) for it in made]
    for a, b in zip(np.round(own, 2).T, np.round(other, 2).T, strict=True):
        assert stats.ks_2samp(a, b).pvalue > 1e-3


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_objects_reach_the_frameworks(framework):
    ds = ours_of(T.RandomFlip(0), 2)
    for options in ({}, {"pad_lists": 4}):
        batch = pf.Loader(ds, 2, framework=framework, **options).peek()
        assert type(batch["boxes"][1]) is type(batch["image"])
        assert batch["boxes"][1].tolist() == BOXES
