"""What `pf.show` draws."""

import numpy as np
import pytest
from helpers import noise

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.viewing.overlays import Painter
from pixfeed.viewing.sheets import colour_of

GREY = np.full((2, 64, 64, 3), 128, "u1")


def tile(sheet, number):
    """Of a sheet with tiles of 64 pixels."""
    return np.asarray(sheet)[4:68, 4 + 68 * number : 68 + 68 * number]


def has_colour(pixels, number):
    return (np.asarray(pixels) == colour_of(number)).all(axis=2).any()


@pytest.mark.parametrize("role", ["mask", pf.Mask(fill=0), None])
def test_a_binary_mask_is_painted(role):
    seg = np.zeros((2, 64, 64), "u1")
    seg[:, 16:48, 16:48] = 255
    ds = pf.from_arrays(image=GREY, seg=seg)
    sheet = pf.show(ds.with_roles(seg=role) if role else (GREY, seg), size=64)
    np.testing.assert_array_equal((tile(sheet, 0) != 128).any(axis=2), seg[0] > 0)


def test_boxes_are_coloured_by_class_and_the_legend_has_those_shown():
    boxes = [[[2, 2, 12, 12], [20, 20, 30, 30], [40, 40, 50, 50]]] * 2
    ds = pf.from_arrays(image=GREY, boxes=boxes, box_labels=[[3, 1, 3]] * 2)
    sheet = pf.show(ds.with_roles(boxes="boxes", box_labels="objects"), size=64)
    assert [tuple(tile(sheet, 1)[k, k]) for k in (2, 20, 40)] == [*map(colour_of, (3, 1, 3))]
    assert [has_colour(np.asarray(sheet)[80:], k) for k in range(4)] == [False, True, False, True]


def test_every_image_column_gets_a_tile():
    high = noise(2, 64, 64, 3)
    pairs = pf.from_arrays(image=high, low=high[:, ::4, ::4]).with_roles(low="image")
    sheet = pf.show(pairs, size=64)
    np.testing.assert_array_equal(tile(sheet, 2), high[1])
    np.testing.assert_array_equal(tile(sheet, 3)[::4, ::4], high[1, ::4, ::4])
    views = pf.from_arrays(image=high).map(T.Views(a=[], b=T.RandomFlip(1)), T.ChannelsFirst())
    for data in (views, pf.Loader(views, 2)):
        np.testing.assert_array_equal(tile(pf.show(data, size=64), 1), high[0, :, ::-1])


def test_samplers_and_batch_transforms_are_shown(ds):
    samplers = pf.weighted(ds, "balanced"), pf.repeated(ds, 2), pf.mix([ds, ds], [1, 1])
    for data in (*samplers, pf.bucketed(ds, [(16, 16), (12, 24)]), ds.map(T.MixUp(num_classes=5))):
        sheet = pf.show(data, 4, size=64)
        assert sheet.width == 4 * 68 + 4 and tile(sheet, 3).std() > 5


def test_predictions():
    ds = pf.from_arrays(image=GREY, label=[0, 1]).with_classes(["cat", "dog"])

    def sheet(predictions):
        return np.asarray(pf.show(ds, size=64, predictions=predictions))

    np.testing.assert_array_equal(sheet([1, 0]), sheet(np.array([[0.2, 0.8], [3.0, -1.0]])))
    assert (sheet([1, 0]) != sheet([0, 0])).any()
    found = [
        {"boxes": [[8, 8, 20, 20]], "labels": [1], "scores": [0.9]},
        {"boxes": np.zeros((0, 4))},
    ]
    assert [has_colour(tile(sheet(found), k), 1) for k in range(4)] == [False, True, False, False]
    logits = np.zeros((2, 3, 16, 16))
    logits[:, 2, :8] = 1
    np.testing.assert_array_equal(sheet(logits), sheet(logits.argmax(axis=1)))
    assert (tile(sheet(logits), 1) != 128).any(axis=(1, 2)).tolist() == [True] * 32 + [False] * 32
    with pytest.raises(pf.ConfigError, match="has 1 rows, but 2 examples"):
        sheet([1])


@pytest.mark.parametrize("shape", [(64, 64, 3), (16, 16, 21), (16, 24, 3), (64, 64, 1)])
def test_predicted_masks_may_be_channels_last(shape):
    logits = np.random.default_rng(0).normal(size=(2, *shape))
    ids = logits.argmax(axis=-1) if shape[2] > 1 else logits[..., 0] > 0
    wanted = pf.show(GREY, size=64, predictions=ids)
    for form in (logits, np.moveaxis(logits, -1, 1)):
        np.testing.assert_array_equal(pf.show(GREY, size=64, predictions=form), wanted)


def test_the_legend_names_every_class_that_has_a_colour():
    painter = Painter(64, {"seg": ["void", "road"], "box_labels": ["cat", "dog"]})
    row = {"seg": np.ones((64, 64), "u1"), "boxes": np.array([[2, 2, 9, 9]]), "box_labels": [1]}
    painter.drawn(GREY[0], row, {"seg": "mask", "boxes": "boxes"})
    for name in ("owl", "cat", "owl"):
        painter.drawn(GREY[0], row | {"box_labels": [name]}, {"boxes": "boxes"})
    assert painter.legend() == {0: "cat", 1: "road / dog", 2: "owl"}
