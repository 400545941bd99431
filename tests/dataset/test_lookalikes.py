"""Annotations stay on their objects even with no role, or the step is an error."""

import numpy as np
import pytest
from helpers import noise, save
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T

IMAGES, IDS = noise(3, 20, 24, 3), noise(3, 20, 24) % 4
BOXES = [[[0, 0, 8, 8], [14, 12, 22, 18]], [[1, 1, 20, 19]], []]
FLIP, CROP = T.RandomFlip(1), T.Crop(10, 10, 10, 14)


def boxed(boxes=BOXES, **columns):
    return pf.from_arrays(image=IMAGES, boxes=boxes, **columns).with_roles(boxes="boxes")


def lists(ds, name):
    return [np.asarray(row).tolist() for row in ds.column(name)]


@pytest.mark.parametrize(
    ("name", "masks"),
    [("masks", IDS), ("gtSeg", IDS[..., None]), ("y", IDS.astype("i8")), ("mask", IDS > 1)],
)
def test_a_plain_mask_follows(name, masks):
    ds = pf.from_arrays(image=IMAGES, **{name: masks})
    wanted = masks.reshape(IDS.shape)[:, :, ::-1]
    np.testing.assert_array_equal(ds.map(FLIP).column(name), wanted)
    np.testing.assert_array_equal(ds.select("image").map(FLIP).select(name).column(name), wanted)
    np.testing.assert_array_equal(ds.map(T.Views(a=FLIP, b=CROP)).column(f"a.{name}"), wanted)
    np.testing.assert_array_equal(ds.with_roles(**{name: None}).map(FLIP).column(name), masks)


def test_mask_files_follow_and_padding_is_not_foreground(tmp_path):
    masks = [np.uint8(255) * (noise(9 + k, 12) > 99) for k in range(3)]
    images = [save(tmp_path / f"{k}.png", noise(9 + k, 12, 3)) for k in range(3)]
    files = [save(tmp_path / f"m{k}.png", mask) for k, mask in enumerate(masks)]
    ds = pf.from_arrays(image=pf.files(images), mask=pf.files(files)).map(T.Pad(2))
    for row, mask in zip(ds, masks, strict=True):
        np.testing.assert_array_equal(row["mask"], np.pad(mask, 2))


@pytest.mark.parametrize(
    "columns",
    [
        {"boxes": BOXES},
        {"objects.bbox": BOXES},
        {"bbox": np.ones((3, 4))},
        {"landmarks": np.ones((3, 10))},
        {"pose": np.ones((3, 17, 3))},
        {"found": [np.ones((k, 5)) for k in (1, 2, 3)]},
        {"depth": IDS.astype("f4")},
        {"mask": IDS[:, ::2, ::2]},
        {"mask": noise(3, 20, 24)},
        {"masks": np.stack([IDS] * 5, axis=1)},
        {"target": IMAGES},
        {name: np.ones(3) for name in ("xmin", "ymin", "xmax", "ymax")},
        {"nose_x": np.ones(3), "nose_y": np.ones(3)},
    ],
)
def test_a_doubtful_column_is_refused_with_advice_that_works(columns, tmp_path):
    ds, name = pf.from_arrays(image=IMAGES, **columns), next(iter(columns))
    with pytest.raises(pf.ConfigError, match=f"leave behind '{name}'"):
        pf.pack(ds, tmp_path / "pack", max_side=10)
    with pytest.raises(pf.ConfigError, match=f"leave behind '{name}'") as caught:
        ds.map(T.Maybe(0.5, FLIP))
    advised = eval("ds." + str(caught.value).rpartition("say ")[2].rstrip("."))
    pf.pack(advised, tmp_path / "pack")
    for alone in (advised, pf.load(tmp_path / "pack"), pf.concat([advised[:1], advised[1:]])):
        moved = alone.rename(**{name: "new_" + name}).map(FLIP)
        assert lists(moved, "new_" + name) == lists(ds, name)
        np.testing.assert_array_equal(moved.column("image"), IMAGES[:, :, ::-1])
    assert lists(ds.map(T.Solarize()), name) == lists(ds, name)


def test_ordinary_columns_are_not_refused():
    columns = {
        "attributes": noise(3, 4),
        "box_count": noise(3),
        "attention_mask": noise(3, 77),
        "segment_ids": noise(3, 77),
        "checkpoint_logits": noise(3, 10),
        "text": noise(3, 77, 768),
        "tokens": [noise(k, 64) for k in (5, 6, 7)],
        "captions": [["a", "b", "c"], ["d", "e"], ["f"]],
        "max": noise(3),
        "may": noise(3),
    }
    for ds in (pf.from_arrays(image=IMAGES, **columns), boxed(**columns)):
        moved = ds.map(CROP).map(FLIP)
        assert all(lists(moved, name) == lists(ds, name) for name in columns)


def test_values_for_each_box_go_with_their_box():
    ds = boxed(labels=[[3, 7], [5], []], kind=[["a", "b"], ["c"], []]).map(CROP)
    assert lists(ds, "labels") == [[7], [5], []] and lists(ds, "kind") == [["b"], ["c"], []]
    pairs = [BOXES[0]] * 3
    assert lists(boxed(pairs, labels=[[3, 7]] * 3).map(T.DropBoxes(7)), "labels") == [[3]] * 3
    for doubtful in (boxed(pairs, tags=[[3, 7]] * 3), boxed(pairs, tags=[[3, 7], [3, 7], [1]])):
        with pytest.raises(pf.ConfigError, match=r'with_roles\(tags=...\): "objects"'):
            doubtful.map(CROP)


def test_a_column_that_was_left_behind_cannot_come_back_unnoticed(tmp_path):
    source = pf.from_arrays(image=IMAGES, bbox=np.ones((3, 4)))
    source.schema = source.schema.replace(names=("image",), spare=("bbox",))
    moved = source.map(FLIP, seed=0)
    for call in (
        lambda: moved.select("image", "bbox"),
        lambda: moved.cache().select("image", "bbox"),
        lambda: pf.concat([source, moved]).select("image", "bbox"),
        lambda: moved.with_roles(bbox="boxes"),
        lambda: pf.pack(moved, tmp_path / "pack"),
    ):
        with pytest.raises(pf.ConfigError, match=r"no longer line up.*with_roles\(bbox=None\)"):
            call()
    assert moved.with_roles(bbox=None).select("bbox")[0]["bbox"].tolist() == [1] * 4


def test_a_pack_shrinks_a_plain_mask(tmp_path):
    pf.pack(pf.from_arrays(image=IMAGES, mask=IDS), tmp_path / "pack", max_side=12)
    wanted = Image.fromarray(IDS[0]).resize((12, 10), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(pf.load(tmp_path / "pack")[0]["mask"], wanted)


@pytest.mark.parametrize(
    "step",
    [
        T.Apply(lambda image: image[::2, ::2]),
        T.Apply(lambda image: image[::2, ::2], column="image"),
        T.Maybe(1, T.Apply(lambda image: image[::2, ::2])),
        T.ApplyBatch(lambda images: images[:, ::2, ::2]),
    ],
)
def test_a_function_that_resizes_under_annotations_is_refused(step):
    plain = pf.from_arrays(image=IMAGES, seg=IDS)
    for ds in (boxed(), plain, plain.with_roles(seg="mask")):
        with pytest.raises(pf.DataError, match=r"changed the image from \(20, 24\) to \(10, 12\)"):
            pf.Loader(ds.map(step, T.ToFloat()), 3).peek()
    pair = pf.from_arrays(image=IMAGES, target=IMAGES)
    for ds in (boxed().with_roles(boxes=None).map(step), boxed().map(step).select("image")):
        np.testing.assert_array_equal(pf.Loader(ds, 3).peek()["image"], IMAGES[:, ::2, ::2])
    np.testing.assert_array_equal(pf.Loader(pair.map(step), 3).peek()["target"], IMAGES)


def test_functions_may_resize_the_image_and_its_mask_together():
    def halved(array):
        return array[::2, ::2]

    def both(batch):
        return {name: batch[name][:, ::2, ::2] for name in ("image", "seg")}

    ds = pf.from_arrays(image=IMAGES, seg=IDS).with_roles(seg="mask")
    for steps in (
        [T.Apply(halved), T.Apply(halved, column="seg")],
        T.ApplyBatch(both, columns=True),
    ):
        np.testing.assert_array_equal(pf.Loader(ds.map(steps), 3).peek()["seg"], IDS[:, ::2, ::2])
    forgetful = T.ApplyBatch(lambda batch: {"image": both(batch)["image"]}, columns=True)
    with pytest.raises(pf.DataError, match="changed the image"):
        pf.Loader(ds.map(forgetful), 3).peek()


def test_a_replaced_column_keeps_its_role():
    ds = boxed(ids=IDS, kinds=[[3, 7], [5], []]).with_roles(ids=pf.Mask(9), kinds="objects")
    new = ds.with_columns(ids=IDS // 2, boxes=[[[12, 2, 14, 6]]] * 3).with_columns(kinds=[[1]] * 3)
    assert new.roles == ds.roles
    row = new.map(FLIP, T.Pad(1))[0]
    np.testing.assert_array_equal(row["ids"], np.pad(IDS[0, :, ::-1] // 2, 1, constant_values=9))
    assert row["boxes"].tolist() == [[11, 3, 13, 7]]
    sized = new.with_columns(boxes=[[[12, 2, 2, 4]]] * 3).with_roles(boxes=pf.Boxes("xywh"))
    assert sized[0]["boxes"].tolist() == [[12, 2, 14, 6]]
    with pytest.raises(pf.DataError, match="'kinds' has 1 entries, but 'boxes' has 2"):
        ds.with_columns(kinds=[[1]] * 3)[0]
    for name, values in (("ids", IDS / 2), ("boxes", [[[0.1, 0.1, 0.5, 0.5]]] * 3)):
        with pytest.raises(pf.PixfeedError, match=rf"with_roles\({name}=None\)"):
            ds.with_columns(**{name: values})
        free = ds.with_roles(**{name: None}).with_columns(**{name: values})
        np.testing.assert_array_equal(free.column(name), values)


def test_new_images_must_fit_the_annotations_that_stay():
    assert lists(boxed().with_columns(image=255 - IMAGES), "boxes") == BOXES
    with pytest.raises(pf.ConfigError, match=r"new image is \(10, 12\), but 'boxes' is for"):
        boxed().with_columns(image=IMAGES[:, ::2, ::2])
    both = boxed().with_columns(image=IMAGES[:, ::2, ::2], boxes=[[[0, 0, 4, 4]]] * 3)
    assert both.map(FLIP)[0]["boxes"].tolist() == [[8, 0, 12, 4]]


def test_a_mask_of_rare_objects_is_padded_with_its_background():
    masks = np.zeros((100, 8, 8), "u1")
    masks[5, 2:4] = 255
    ds = pf.from_arrays(image=np.zeros((100, 8, 8, 3), "u1"), mask=masks)
    assert ds.map(T.Pad(2))[1]["mask"].max() == 0


@pytest.mark.parametrize("names", [("cx", "cy"), ("roi",), ("kps",)])
def test_short_names_of_places_are_not_left_behind(names):
    values = np.ones(2) if len(names) == 2 else np.ones((2, 4))
    ds = pf.from_arrays(image=np.zeros((2, 8, 8, 3), "u1"), **dict.fromkeys(names, values))
    with pytest.raises(pf.ConfigError, match=f"leave behind '{names[0]}'"):
        ds.map(T.RandomFlip())
