"""`layout=`, and the layouts that are detected by their partners."""

import json

import numpy as np
import pytest
from helpers import ROOT, pattern, photo, put, save
from PIL import Image
from support.reading import advice, flat_files, labels, levels, told

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")


def blob(value):
    ids = np.zeros((32, 40), "u1")
    ids[8:20, 4:16] = value
    return ids


def test_fields_give_labels_splits_and_spare_columns(tmp_path):
    flat_files(tmp_path, "a/great_dane_1.png", "a/pug_20.png", "b/pug_3.png", "b/notes.png")
    ds = pf.load(tmp_path, "a", layout="{split}/{label}_{number}.png")
    assert (ds.classes, labels(ds)) == (["great_dane", "pug"], [0, 1])
    assert ds.column("number").tolist() == ["1", "20"] and list(ds.columns) == ["image", "label"]
    assert levels(pf.load(tmp_path, "b", layout=ds.layout)) == [2]
    assert levels(pf.load(tmp_path, layout="**/pug*")) == [1, 2]


def test_several_patterns_and_a_field_that_stands_twice(tmp_path):
    flat_files(tmp_path, "train/cat/cat1.png", "train/cat/dog2.png", "test/3.png")
    train, test = pf.load(tmp_path, ["train", "test"], layout=["train/{label}/{label}*", "test/*"])
    assert (levels(train), labels(train), levels(test), labels(test)) == ([0], [0], [2], [-1])


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"segmentation": "*.png"}, "needs a pattern for 'image'"),
        ("../*.png", "a path below the source"),
        ("{label/*.png", "not part of a field"),
        ({"image": "{a}.png", "depth": "{b}.tif"}, "shares no field"),
        ("*.jpg", r"no image matches \*\.jpg"),
    ],
)
def test_a_bad_layout_is_named(tmp_path, layout, message):
    with pytest.raises(pf.ConfigError, match=message):
        pf.load(flat_files(tmp_path, "0.png"), layout=layout)


def test_cityscapes_is_known_and_its_cities_are_groups(tmp_path):
    for k, city in enumerate(["aachen", "aachen", "bonn", "bonn"]):
        save(tmp_path / f"leftImg8bit/train/{city}/{city}_{k}_leftImg8bit.png", photo(32, 40, k))
        for kind, value in (("labelIds", k + 1), ("instanceIds", 99), ("color", 200)):
            save(tmp_path / f"gtFine/train/{city}/{city}_{k}_gtFine_{kind}.png", blob(value))
    ds = told("Cityscapes", tmp_path, "train")
    assert [row["segmentation"].max() for row in ds] == [1, 2, 3, 4]
    assert [len(set(part.column("city"))) for part in ds.split(0.5, groups="city")] == [1, 1]


def test_rows_with_no_partner_or_two_are_counted(tmp_path):
    for k in range(4):
        save(tmp_path / f"images/{k}.jpg", photo(32, 40, k))
    for name in ("0.png", "1.png", "1.bmp", "3.png"):
        save(tmp_path / "masks" / name, blob(1))
    layout = {"image": "images/{id}.jpg", "segmentation": "masks/{id}.*"}
    message = r"(?s)1 of 4 images have no file.*2\.jpg.*more than one file.*1\.bmp"
    assert advice(message, tmp_path, layout=layout) == [{"skip_bad": True}]
    assert pf.load(tmp_path, layout=layout, skip_bad=True).column("id").tolist() == ["0", "3"]


def test_a_mask_for_each_object(tmp_path):
    for name, count in (("a", 2), ("b", 3)):
        save(tmp_path / f"{name}/images/{name}.png", photo(32, 40))
        for k in range(count):
            save(tmp_path / f"{name}/masks/{k}.png", np.roll(blob(255), 12 * k, axis=1))
    masks = pf.load(tmp_path).map(T.RandomFlip(1))[1]["instance_masks"]
    np.testing.assert_array_equal(masks[:, 10].argmax(axis=1), [24, 12, 0])


def test_lists_of_ids_give_splits_to_any_layout(tmp_path):
    flat_files(tmp_path, "cat/a.png", "cat/b.png", "dog/c.png", "dog/d.png")
    put(tmp_path / "train.txt", "\ufeffc\r\na\r\n")
    put(tmp_path / "val.txt", "dog/d\nb")
    train, val = pf.load(tmp_path, ["train", "val"])
    assert (levels(train), labels(train), levels(val)) == ([2, 0], [1, 0], [3, 1])
    put(tmp_path / "val.txt", "d\nb\na")
    with pytest.raises(pf.DataError, match="1 images are listed for both train and val"):
        pf.load(tmp_path, "val")


def test_pairs_at_two_scales_load_and_refuse_only_geometry(tmp_path):
    for k in range(3):
        save(tmp_path / f"HR/{k}.png", large := photo(32, 40, k))
        save(tmp_path / f"LR/{k}.png", np.asarray(Image.fromarray(large).reduce(4)))
    ds = pf.load(tmp_path)
    batch = pf.Loader(ds.map(T.ToFloat()), 3).peek()
    assert (batch["image"].shape, batch["lr"].shape) == ((3, 32, 40, 3), (3, 8, 10, 3))


def test_class_folders_that_repeat_stems_are_no_pairs(tmp_path):
    for k in range(6):
        save(tmp_path / f"{'ab'[k % 2]}/{k // 2}.png", photo(32, 40, k))
    assert labels(pf.load(tmp_path)) == [0, 0, 0, 1, 1, 1]


def test_folders_that_only_say_images_or_differ_only_in_their_split(tmp_path):
    flat_files(tmp_path / "a", "train/images/cat/0.png", "train/images/dog/1.png")
    assert pf.load(tmp_path / "a").classes == ["cat", "dog"]
    flat_files(tmp_path / "b", "box_train/0.png", "box_test/1.png", "query/2.png")
    assert levels(pf.load(tmp_path / "b", "test")) == [1]
    flat_files(tmp_path / "c", "trainA/0.png", "trainB/1.png", "testA/2.png", "testB/3.png")
    assert levels(pf.load(tmp_path / "c", "trainB")) == [1]


def test_annotations_that_nothing_explains_are_refused(tmp_path):
    for k in range(12):
        flat_files(tmp_path, f"scans/{'ab'[k % 2]}/{k}_test.png")
        put(tmp_path / f"notes/defects-{k}.txt", "1 2 3 4 5")
    without, *_ = advice(r"(?s)12 files fit no layout.*12  notes/\*\.txt", tmp_path)
    assert len(pf.load(tmp_path, **without)) == 12


def test_what_was_stored_for_classes_in_text_order_says_how_to_open_it(tmp_path):
    for k in range(12):
        for n in range(2):
            save(tmp_path / f"{k}/{n}.png", pattern(9, 6, 8, 3)[n])
    stored, old = ROOT / "tests/fixtures/stored", sorted(map(str, range(12)))
    state = json.loads((stored / "numbered-folders-state.json").read_text())["state"]
    partition = stored / "numbered-folders-partition.npz"
    ds, as_before = pf.load(tmp_path), pf.load(tmp_path, classes=old)
    assert ds.classes == [str(k) for k in range(12)]
    with pytest.raises(pf.ConfigError, match=r"classes=\['0', '1', '10'"):
        pf.Loader(ds, 4, shuffle=True, seed=3).load_state_dict(state)
    loader = pf.Loader(as_before, 4, shuffle=True, seed=3)
    loader.load_state_dict(state)
    assert len(list(loader)) == (24 - state["position"]) // 4
    with pytest.raises(pf.ConfigError, match=r"classes=\['0', '1', '10'"):
        pf.federated.load_partition(partition, ds)
    assert len(pf.federated.load_partition(partition, as_before)) == 3


def test_a_flat_split_beside_class_folders_with_masks(tmp_path):
    for k, name in enumerate(["cat", "cat", "dog", "dog"]):
        save(tmp_path / f"train/{name}/images/{k}.png", photo(32, 40, k))
        save(tmp_path / f"train/{name}/masks/{k}.png", blob(k + 1))
    save(tmp_path / "test/9.png", photo(32, 40, 9))
    train, test = pf.load(tmp_path, ["train", "test"])
    assert (labels(train), labels(test)) == ([0, 0, 1, 1], [-1])
    assert [row["segmentation"].max() for row in train] == [1, 2, 3, 4]
