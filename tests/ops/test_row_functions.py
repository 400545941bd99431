"""`T.ApplyRow`, and `T.ApplyBatch` on mixed sizes."""

import numpy as np
import pytest
from helpers import noise, same_batches

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


@pytest.fixture
def ds():
    images = [noise(20 + k, 30, 3) for k in range(8)]
    ds = pf.from_arrays(
        image=images, seg=[it[..., 0] for it in images],
        boxes=[[[2, 3, 9, 12], [10, 5, 20, 15]]] * 8, box_labels=[[0, 1]] * 8,
        name=list("abcdefgh"),
    )  # fmt: skip
    return ds.with_roles(seg="mask", boxes="boxes", box_labels="objects")


def transposed(row, rng):
    kept = rng.random(2) < 0.7
    return {
        "image": row["image"].swapaxes(0, 1), "seg": row["seg"].T, "caption": row["name"] * 2,
        "boxes": row["boxes"][kept][:, [1, 0, 3, 2]], "box_labels": row["box_labels"][kept],
    }  # fmt: skip


def test_it_moves_a_whole_row_and_later_steps_follow(ds):
    made = ds.map(T.ApplyRow(transposed), T.Crop(1, 2, 25, 18), T.ToFloat())
    assert made.roles == ds.roles
    batch = pf.Loader(made, 8, seed=1).peek()
    np.testing.assert_array_equal(batch["seg"], np.rint(batch["image"][..., 0] * 255))
    np.testing.assert_array_equal(batch["seg"][3], ds[3]["seg"].T[1:26, 2:20])
    assert batch["caption"].tolist()[:2] == ["aa", "bb"] and len({*map(len, batch["boxes"])}) > 1
    for boxes, labels in zip(batch["boxes"], batch["box_labels"], strict=True):
        np.testing.assert_array_equal(boxes, np.float32([[1, 1, 10, 8], [3, 9, 13, 19]])[labels])
    same_batches(*(pf.Loader(made, 2, shuffle=True, seed=1, threads=k) for k in (0, 3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: {"seg": row["seg"][:5]}, "'seg' is of size 5 x 30"),
        (lambda row: {"image": row["image"][:5]}, "'seg' is of size 22 x 30"),
        (lambda row: {"boxes": row["boxes"][:1]}, "'box_labels' has 2 entries, but 'boxes' has 1"),
        (lambda row: {"boxes": row["boxes"][:, ::-1]}, "in 'boxes', box 0 is inverted"),
        (lambda row: {"more": 1}, ".*'more' for some rows"),
        (lambda row: row["image"], ".*must return a dict"),
        (lambda row: 1 / 0, ".*ZeroDivisionError"),
    ],
)
def test_a_bad_result_names_the_column_and_row(ds, change, message):
    made = ds.map(T.ApplyRow(lambda row: change(row) if row["name"] == "c" else row))
    with pytest.raises(pf.DataError, match=f"row 2: {message}"):
        list(pf.Loader(made, 4, mixed_sizes="list"))


def test_a_batch_function_takes_and_gives_mixed_sizes(ds):
    halved = ds.select("image").map(T.ApplyBatch(lambda images: [it // 2 for it in images]))
    batch = pf.Loader(halved, 3, mixed_sizes="list").peek()
    np.testing.assert_array_equal(batch["image"][2], ds[2]["image"] // 2)
    images = pf.from_arrays(image=[row["image"] for row in ds])
    cropped = images.map(T.ApplyBatch(lambda images: np.stack([it[:8] for it in images])))
    assert pf.Loader(cropped, 3).peek()["image"].shape == (3, 8, 30, 3)


@pytest.fixture
def boxed():
    boxes = [[[1, 1, 5, 5], [10, 2, 14, 8]][: k % 3] for k in range(6)]
    rows = pf.from_arrays(image=np.zeros((6, 12, 16, 3), "u1"), boxes=boxes)
    return rows.with_roles(boxes="boxes")


def test_an_added_value_for_each_box_follows_its_box(boxed):
    lefts = boxed.map(T.ApplyRow(lambda row: {"left": row["boxes"][:, 0].tolist()}))
    assert lefts.roles["left"] == "objects"
    batch = pf.Loader(lefts.filter_objects(lambda it: it["boxes"][:, 0] > 5), 3).peek()
    assert [row.tolist() for row in batch["left"]] == [[], [], [10]]


def test_an_empty_python_list_keeps_its_columns_dtype(boxed):
    labelled = boxed.with_columns(kinds=[[7] * (k % 3) for k in range(6)])
    step = T.ApplyRow(lambda row: {"kinds": row["kinds"].tolist()})
    assert labelled.with_roles(kinds="objects").map(step)[0]["kinds"].dtype == np.int64


def test_a_function_may_put_many_channels_first():
    rows = pf.from_arrays(image=np.zeros((2, 16, 20, 8), "u1"), mask=np.zeros((2, 16, 20), "u1"))
    step = T.ApplyRow(lambda row: {"image": row["image"].transpose(2, 0, 1)})
    batch = pf.Loader(rows.with_roles(mask="mask").map(step), 2).peek()
    assert (batch["image"].shape, batch["mask"].shape) == ((2, 8, 16, 20), (2, 16, 20))


@pytest.mark.parametrize("move", [lambda ds: pf.tiles(ds, 8), lambda ds: pf.mosaic(ds, 8)])
def test_nothing_moves_pixels_after_their_geometry_is_recorded(boxed, move):
    with pytest.raises(pf.ConfigError, match="before RecordGeometry"):
        move(boxed.map(T.RecordGeometry()))


def test_yolo_finds_boxes_by_their_role(boxed):
    renamed = pf.recipes.yolo.augment(boxed.rename(boxes="bboxes"), 32)
    ours, usual = (
        pf.Loader(it, 6, seed=0).peek() for it in (renamed, pf.recipes.yolo.augment(boxed, 32))
    )
    assert [it.tolist() for it in ours["bboxes"]] == [it.tolist() for it in usual["boxes"]]


def test_a_mosaic_refuses_a_second_image_of_another_size(boxed):
    pairs = boxed.with_columns(small=np.zeros((6, 5, 9, 3), "u1")).with_roles(small="image")
    with pytest.raises(pf.DataError, match="'small' is of size 5 x 9"):
        pf.mosaic(pairs, 8)[0]
