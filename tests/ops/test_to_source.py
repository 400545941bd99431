"""Boxes in a model's format, and predictions taken back to the source image."""

import numpy as np
import pytest
from helpers import noise

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels
BOXES = np.float32([[20, 24, 42, 40], [30, 20, 40, 36]])


@pytest.fixture
def ds():
    sizes = [(60, 70), (64, 50), (70, 70)]
    masks = [np.zeros(size, "u1") for size in sizes]
    for mask in masks:
        mask[24:40, 20:42] = 1
    points = [[[[25, 30, 2], [36, 31, 2]]] * 2] * 3
    ds = pf.from_arrays(
        image=[noise(*s, 3) for s in sizes], boxes=[BOXES] * 3, seg=masks, points=points
    )
    return ds.with_roles(boxes="boxes", seg="mask", points=pf.Keypoints(flip=[(0, 1)]))


@pytest.mark.parametrize(
    "chain",
    [
        [T.Resize(140, max_size=150), T.RandomFlip(1)],
        [T.PadTo(128, letterbox=True, position="center"), T.RandomRotate90()],
        [T.Crop(5, 8, 45, 40), T.Resize((90, 160)), T.RandomFlip(1, "vertical")],
    ],
)
def test_the_truth_comes_back_as_it_was(ds, chain):
    made = ds.map(chain, T.ChannelsFirst(), T.BoxFormat("cxcywh", True), T.RecordGeometry())
    batch = pf.Loader(made, 3, mixed_sizes="pad").peek()
    boxes = pf.to_source(batch, boxes=batch["boxes"], format="cxcywh", normalized=True)
    points = pf.to_source(batch, keypoints=batch["points"], flip=[(0, 1)])
    masks = pf.to_source(batch, masks=batch["seg"])
    for k, row in enumerate(ds):
        np.testing.assert_allclose(boxes[k], BOXES, atol=1e-3)
        np.testing.assert_allclose(points[k], row["points"], atol=1e-3)
        np.testing.assert_array_equal(masks[k], row["seg"])


def test_box_formats(ds):
    assert ds.map(T.BoxFormat("xywh"))[0]["boxes"][0].tolist() == [20, 24, 22, 16]
    shares = ds.map(T.BoxFormat("cxcywh", normalized=True)).select("boxes")[1]["boxes"][0]
    np.testing.assert_allclose(shares, [31 / 50, 32 / 64, 22 / 50, 16 / 64], rtol=1e-6)
    with pytest.raises(pf.ConfigError, match="leave behind 'boxes'"):
        ds.map(T.BoxFormat("xywh"), T.RandomFlip())


def test_a_record_that_would_be_wrong_is_refused(ds):
    with pytest.raises(pf.ConfigError, match="before RecordGeometry"):
        ds.map(T.RecordGeometry(), T.RandomFlip())
    with pytest.raises(pf.ConfigError, match="cannot see through mosaic"):
        pf.mosaic(ds, 32).map(T.RecordGeometry())
    batch = pf.Loader(ds.map(T.Resize((32, 32)), T.RandomFlip(1), T.RecordGeometry()), 3).peek()
    for arguments, message in [
        ({"boxes": batch["boxes"][:2]}, "2 predictions for 3 rows"),
        ({"masks": np.zeros((3, 8, 8))}, "Resize the model's output"),
        ({"keypoints": batch["points"]}, "pass flip="),
        ({}, "exactly one"),
    ]:
        with pytest.raises(pf.ConfigError, match=message):
            pf.to_source(batch, **arguments)
    assert (pf.to_source(batch, masks=np.ones((3, 2, 32, 32)), fill=9)[1] == 1).all()


def test_padding_goes_with_the_sources_sizes_and_a_mask_is_a_target(ds):
    made = ds.select("image", "size").map(T.Resize(30))
    batch = pf.Loader(made, 2, mixed_sizes="pad").peek()
    assert batch["size"].tolist() == [[60, 70], [64, 50]]
    assert batch["unpadded_size"].tolist() == [[30, 35], [38, 30]]
    images, masks = pf.Loader(ds.map(T.Resize((8, 8))), 3, as_tuple=True).peek()
    assert images.shape == (3, 8, 8, 3) and masks.shape == (3, 8, 8)


def test_boxes_that_look_normalised_are_not_taken_for_pixels(ds):
    batch = pf.Loader(ds.map(T.RecordGeometry()), 1).peek()
    with pytest.raises(pf.ConfigError, match="normalized=True"):
        pf.to_source(batch, boxes=[[[0.5, 0.5, 0.2, 0.2]]])
