"""Keeping and remapping classes, filtering objects, and splits by boxes' classes."""

import json

import numpy as np
import pytest
from helpers import noise, put, save

import pixfeed as pf
from pixfeed import transforms as T

NAMES = ["cat", "dog", "fox"]


@pytest.fixture
def found(tmp_path):
    """Image k has a cat and a dog, and every fifth a fox too."""
    images = [{"id": k, "file_name": f"{k}.png", "height": 20, "width": 30} for k in range(20)]
    objects = [
        {"image_id": k, "category_id": 10 * c + 1, "bbox": [c, k % 4, 5, 6], "iscrowd": c % 2}
        for k in range(20)
        for c in range(2 if k % 5 else 3)
    ]
    for image in images:
        save(tmp_path / "images" / image["file_name"], noise(20, 30, 3))
    categories = [{"id": 10 * c + 1, "name": name} for c, name in enumerate(NAMES)]
    objects = [it | {"id": k} for k, it in enumerate(objects)]
    coco = {"images": images, "annotations": objects, "categories": categories}
    put(tmp_path / "annotations.json", json.dumps(coco))
    return pf.load(tmp_path)


def test_labels():
    ds = pf.from_arrays(image=noise(6, 2, 2, 3), label=[0, 1, 2, 2, 1, 0]).with_classes(NAMES)
    kept = ds.keep_classes(["fox", "cat"])
    assert (kept.classes, kept.column("label").tolist()) == (["fox", "cat"], [1, 0, 0, 1])
    np.testing.assert_array_equal(kept.read()["image"], ds.read()["image"][[0, 2, 3, 5]])
    assert ds.keep_classes([2, 0]).classes == kept.classes
    merged = ds.remap_classes({"dog": "canine", "fox": "canine"})
    assert merged.classes == ["cat", "canine"]
    assert merged.column("label").tolist() == [0, 1, 1, 1, 1, 0]
    assert ds.remap_classes({"cat": None}).column("label").tolist() == [0, 1, 1, 0]
    with pytest.raises(pf.ConfigError, match=r"no class 'dgo'.*dog"):
        ds.keep_classes(["dgo"])


def test_boxes_keep_their_roles_names_and_ids(found, tmp_path):
    kept = found.keep_classes(["fox", "dog"])
    assert (kept.roles, kept.classes) == (found.roles, ["fox", "dog"])
    assert kept.info.category_ids == (21, 11) and len(kept) == 20
    row = kept.map(T.RandomFlip(1))[0]
    assert row["box_labels"].tolist() == [1, 0] and row["boxes"][:, 2].tolist() == [29, 28]
    assert kept.column("iscrowd")[0].tolist() == [1, 0]
    pf.pack(kept, tmp_path / "pack")
    assert pf.load(tmp_path / "pack")[1]["box_labels"].tolist() == [1]


def test_masks():
    seg = np.array([[[0, 1, 2, 255]]], "u1")
    ds = pf.from_arrays(image=seg, seg=seg).with_roles(seg="mask")
    assert ds.keep_classes([2, 1])[0]["seg"].tolist() == [[255, 1, 0, 255]]
    assert ds.remap_classes({0: 255, 1: 0, 2: 1})[0]["seg"].tolist() == [[255, 0, 1, 255]]
    assert ds.remap_classes({255: 1, 2: 0})[0]["seg"].tolist() == [[0, 1, 0, 1]]


def test_tags_are_merged_and_dropped():
    ds = pf.from_arrays(image=noise(2, 2, 2, 3), label=np.float32([[1, 1, 1], [0, 0, 1]]))
    ds = ds.with_classes(NAMES)
    assert ds.remap_classes({"dog": "fox"}).column("label").tolist() == [[1, 1], [0, 1]]
    assert ds.keep_classes(["fox", "cat"]).column("label").tolist() == [[1, 1], [1, 0]]


def test_filter_objects(found):
    alone = found.filter_objects(lambda objects: objects["iscrowd"] == 0)
    assert alone.classes == NAMES and alone[0]["box_labels"].tolist() == [0, 2]
    assert alone.select("boxes")[0]["boxes"][:, 0].tolist() == [0, 2]
    with pytest.raises(pf.DataError, match=r"row 0.*a boolean for each of 3 objects"):
        found.filter_objects(lambda objects: objects["box_labels"])[0]
    plain = pf.from_arrays(
        image=noise(2, 9, 9, 3), boxes=[[[0, 0, 2, 2], [3, 3, 8, 8]], []], score=[[1, 2], []]
    )
    large = plain.with_roles(boxes="boxes").filter_objects(lambda it: it["boxes"][:, 0] > 0)
    assert large[0]["score"].tolist() == [2]


@pytest.mark.parametrize("seed", range(5))
def test_a_stratified_split_shares_the_rare_class_of_box(found, seed):
    parts = found.split(0.75, stratify=True, seed=seed)
    assert [sum(2 in row for row in part.column("box_labels")) for part in parts] == [3, 1]
    for _, part in found.folds(4, stratify="box_labels", seed=seed):
        assert sum(2 in row for row in part.column("box_labels")) == 1


def test_objects_are_not_dropped_once_boxes_have_lost_their_role(found):
    formatted = found.map(T.BoxFormat("cxcywh"))
    with pytest.raises(pf.ConfigError, match="before BoxFormat"):
        formatted.keep_classes(["dog"])
    with pytest.raises(pf.ConfigError, match="before BoxFormat"):
        formatted.filter_objects(lambda objects: objects["box_labels"] > 0)


def test_a_number_finds_a_renamed_column_of_classes(found):
    row = found.rename(box_labels="labels").keep_classes(1)[0]
    assert (row["labels"].tolist(), row["boxes"].tolist()) == ([0], [[1, 0, 6, 6]])
