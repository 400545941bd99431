"""Masks, boxes and keypoints stay on their objects."""

import numpy as np
import pytest
from helpers import encoded, noise, photo, put
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels

BOXES = [[20, 24, 52, 50], [60, 10, 92, 44]]
STEPS = [
    T.RandomFlip(),
    T.RandomFlip(axis="vertical"),
    T.Pad((3, 9, 0, 5)),
    T.RandomCrop(40, max_size=90),
    T.Resize(100),
    T.Resize((70, 131), "nearest"),
    T.RandomResizedCrop(80, (0.3, 1)),
    T.RandomResize([64, 90], 150),
    T.RandomResize(100, scale=(0.7, 1.5)),
    T.CenterSquare(0.9),
    T.PadTo(110, position="center"),
    T.PadTo(96, letterbox=True),
    T.PadTo(multiple=32),
    T.RandomZoomOut(side_range=(1, 2)),
    T.RandomIoUCrop(0.5),
    T.RandomAffine(40, 0.1, 0.2, 10, fill=0),
    T.Rotate(90),
    T.DropBoxes(4),
    T.Apply(lambda image: image),
    T.Maybe(0.5, T.Rotate(20), T.RandomFlip()),
    T.OneOf([T.RandomIoUCrop(0.5), T.Resize(90)], T.RandomFlip(), T.Pad(2)),
    T.RandomAffine(20, 0.1, fill=0, scale=(0.7, 1.4), size=(90, 70)),
    T.RandomAffine(fill=0, perspective=0.003),
    T.RandomPerspective(0.4, 0.9),
    T.RandomRotate90(),
    T.Resize(90, "lanczos"),
    T.RandomCrop(24, 12, max_class_share=0.7),
]
SHIFT = T.RandomAffine(0, 0.1, fill=0, scale=(0.8, 1.5), size=90)
SEVERAL_ROWS = [
    lambda ds, seed: pf.mosaic(ds, 90, 0.8, fill=0, seed=seed),
    lambda ds, seed: pf.mosaic(ds, 90, fill=0, seed=seed).map(SHIFT, seed=seed),
    lambda ds, seed: pf.tiles(ds[:1], 60, 45),
    lambda ds, seed: pf.tiles(ds[:1], (90, 50)),
]


def painted(rows=4):
    """Object k fills channel k, and has the id k + 1 and a keypoint at its middle."""
    image, masks = np.zeros((80, 100, 3), "u1"), np.zeros((2, 80, 100), "u1")
    for k, (x1, y1, x2, y2) in enumerate(BOXES):
        image[y1:y2, x1:x2, k], masks[k, y1:y2, x1:x2] = 255, 1
    points = [[[(x1 + x2) / 2, (y1 + y2) / 2, 2]] for x1, y1, x2, y2 in BOXES]
    columns = {"seg": masks[0] + 2 * masks[1], "boxes": BOXES, "points": points, "ids": [0, 1]}
    columns |= {"image": image, "masks": masks, "twin": image}
    ds = pf.from_arrays(**{name: np.array([value] * rows) for name, value in columns.items()})
    return ds.with_roles(
        seg="mask", boxes="boxes", points="keypoints", ids="objects", masks="instance_masks",
        twin="image",
    )  # fmt: skip


def core(where):
    return ndimage.binary_erosion(where, iterations=4)


def check_objects(row, repeated=False):
    """With `repeated`, an id may stand for several objects, as in a mosaic."""
    image, seg = row["image"], row["seg"]
    np.testing.assert_array_equal(row["twin"], image)
    assert seg.shape == image.shape[:2] and set(np.unique(seg)) <= {0, 1, 2, 255}
    for k in (0, 1):
        assert (seg[core(image[..., k] > 127)] == k + 1).all()
        assert (image[core(seg == k + 1), k] > 127).all()
    objects = zip(row["ids"], row["boxes"], row["points"], row["masks"], strict=True)
    for k, (x1, y1, x2, y2), ((x, y, seen),), mask in objects:
        np.testing.assert_array_equal(mask, (seg == k + 1) & (mask > 0 if repeated else True))
        ys, xs = np.nonzero(core(mask))
        assert (xs >= x1).all() and (xs < x2).all() and (ys >= y1).all() and (ys < y2).all()
        assert 0 <= x1 <= x2 <= image.shape[1] and 0 <= y1 <= y2 <= image.shape[0]
        if seen:
            assert mask[max(int(y) - 3, 0) : int(y) + 4, max(int(x) - 3, 0) : int(x) + 4].any()


SETTINGS = {"derandomize": True, "deadline": None, "suppress_health_check": list(HealthCheck)}


@settings(max_examples=200, **SETTINGS)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), st.integers(0, 99))
def test_an_object_stays_under_its_mask_box_and_keypoint(chain, seed):
    ds = painted()
    for row in ds.map(chain, seed=seed):
        check_objects(row)
    bare = ds.select("image", "boxes").with_roles(seg=None, points=None, masks=None, twin=None)
    if any(step.needs_mask for step in chain):
        bare = ds.select("image")
    elif not any(step.needs_boxes for step in chain):
        bare = pf.from_arrays(image=ds.column("image"))
    for own, other in zip(ds.map(chain, seed=seed), bare.map(chain, seed=seed), strict=True):
        np.testing.assert_array_equal(own["image"], other["image"])


@settings(max_examples=60, **SETTINGS)
@given(
    st.sampled_from(SEVERAL_ROWS), st.lists(st.sampled_from(STEPS), max_size=2), st.integers(0, 99)
)
def test_it_stays_there_in_mosaics_and_tiles(make, chain, seed):
    for row in make(painted(), seed).map(chain, seed=seed):
        check_objects(row, repeated=True)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i8"])
def test_masks_are_pillows_nearest(dtype):
    ids = noise(45, 60)
    ds = pf.from_arrays(image=noise(1, 45, 60, 3), seg=ids[None].astype(dtype)).with_roles(
        seg="mask"
    )
    picture, nearest = Image.fromarray(ids), Image.Resampling.NEAREST
    for size in ((30, 40), (90, 120), (67, 13), (45, 60), (7, 200)):
        found = ds.map(T.Crop(3, 5, 42, 48), T.Resize(size), T.RandomFlip(1), T.Resize((50, 50)))
        wanted = picture.crop((5, 3, 53, 45)).resize(size[::-1], nearest)
        wanted = wanted.transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((50, 50), nearest)
        np.testing.assert_array_equal(found[0]["seg"], wanted)
        assert found[0]["seg"].dtype == dtype
    for degrees in (17, -100):
        wanted = picture.rotate(degrees, nearest, fillcolor=255)
        np.testing.assert_array_equal(ds.map(T.Rotate(degrees))[0]["seg"], wanted)
    for transform, wanted in (
        (T.Pad(4), np.pad(ids, 4, constant_values=255)),
        (T.Pad(4, "reflect"), np.pad(ids, 4, "reflect")),
        (T.Roll((2, 7)), np.roll(ids, (2, 7), (0, 1))),
        (T.Downsample(3), picture.resize((20, 15), nearest)),
    ):
        np.testing.assert_array_equal(ds.map(transform)[0]["seg"], wanted)
    assert ds.with_roles(seg=pf.Mask(fill=0)).map(T.Pad(1))[0]["seg"][0, 0] == 0


def test_a_policy_moves_masks_and_second_pictures_as_it_moves_pixels():
    ids = noise(300, 40, 50) % 200
    ds = pf.from_arrays(image=noise(300, 40, 50, 3), seg=ids, twin=ids)
    made = ds.with_roles(seg="mask", twin="image").map(T.RandAugment(3, fill=255)).read()
    np.testing.assert_array_equal(made["seg"], made["twin"][..., 0])
    assert 150 < (made["seg"] != ids).any(axis=(1, 2)).sum() < 300


def test_boxes_are_clipped_where_they_are_cut_and_dropped_with_all_that_is_theirs():
    made = painted(1).map(T.Crop(0, 0, 40, 60), T.Pad(10))[0]
    assert made["boxes"].tolist() == [[30, 34, 62, 50]] and made["ids"].tolist() == [0]
    assert made["masks"].shape == (1, 60, 80) and made["points"].tolist() == [[[46, 47, 2]]]
    assert painted(1).map(T.Crop(0, 0, 30, 60), T.Pad(10))[0]["points"][0, 0, 2] == 0
    half = painted(1).map(T.Crop(0, 0, 80, 76))
    counts = [len(half.map(T.DropBoxes(min_visibility=v))[0]["ids"]) for v in (0.5, 0.51)]
    assert counts == [2, 1]
    assert half.map(T.DropBoxes(17)).select("ids")[0]["ids"].tolist() == [0]
    nothing = painted(1).map(T.Crop(70, 0, 5, 5), T.RandomIoUCrop(), T.Resize(9))[0]
    assert nothing["boxes"].shape == (0, 4) and nothing["masks"].shape == (0, 9, 9)


def test_a_mirror_swaps_the_pairs():
    ds = pf.from_arrays(image=noise(1, 8, 10, 3), points=[[[[5, 1, 2], [2, 3, 1], [7, 4, 2]]]])
    ds = ds.with_roles(points=pf.Keypoints(flip=[(1, 2)]))
    assert ds.map(T.RandomFlip(1))[0]["points"].tolist() == [[[5, 1, 2], [3, 4, 2], [8, 3, 1]]]
    turned = ds.map(T.RandomFlip(1), T.RandomFlip(1, "vertical"))
    assert turned[0]["points"].tolist() == [[[5, 7, 2], [8, 5, 1], [3, 4, 2]]]


def test_a_flip_needs_to_know_the_pairs(tmp_path):
    ds = pf.from_arrays(image=noise(1, 8, 10, 3), points=[[[[2, 3, 1], [7, 4, 2]]]])
    unknown = ds.with_roles(points="keypoints")
    for flip in (T.RandomFlip(), T.Maybe(0.5, T.RandomFlip(axis="vertical"))):
        with pytest.raises(pf.ConfigError, match=r"with_roles\(points=pf.Keypoints\(flip="):
            unknown.map(flip)
    assert unknown.map(T.Pad(1))[0]["points"].tolist() == [[[3, 4, 1], [8, 5, 2]]]
    pf.pack(unknown.with_roles(points=pf.Keypoints(flip=[])), tmp_path / "pack")
    flipped = pf.load(tmp_path / "pack").map(T.RandomFlip(1))
    assert flipped[0]["points"].tolist() == [[[8, 3, 1], [3, 4, 2]]]


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("column", ["boxes", "points", "masks"])
def test_a_border_that_copies_objects_is_refused(mode, column):
    ds = painted(1).select("image", column)
    for step in (T.Pad(30, mode), T.RandomCrop(80, 30, mode=mode), T.Maybe(0.5, T.Pad(30, mode))):
        with pytest.raises(pf.ConfigError, match=f"cannot carry '{column}' with mode='{mode}'"):
            ds.map(step)
    np.testing.assert_array_equal(ds.map(T.Pad(0, mode))[0][column], ds[0][column])


def test_each_view_has_its_own_annotations(tmp_path):
    files = [put(tmp_path / f"{k}.jpg", encoded(painted(1)[0]["image"], "JPEG")) for k in range(4)]
    ds = painted().with_columns(image=pf.files(files)).select("image", "seg", "boxes")
    crop = T.RandomResizedCrop(64)
    views = ds.map(T.Views(image=crop, other=crop), T.RandomFlip(), seed=1).rename(other="b")
    pf.pack(views, tmp_path / "pack")
    for batch in (views.read(), pf.load(tmp_path / "pack").map(T.RandomFlip()).read()):
        assert (batch["seg"] != batch["b.seg"]).any() and len(batch["b.boxes"]) == 4
        for image, seg in (("image", "seg"), ("b", "b.seg")):
            assert ((batch[image][..., 0] > 127) == (batch[seg] == 1)).mean() > 0.97


def test_the_same_bytes_on_any_threads_ranks_and_resume():
    ds = painted(12).map(STEPS[13:16], T.Resize((48, 48)))

    def rows(*loaders):
        found = {}
        for batch in (batch for loader in loaders for batch in loader):
            for k, index in enumerate(batch["index"]):
                found[index] = [np.asarray(batch[name][k]).tobytes() for name in ds.columns]
        return found

    whole = rows(pf.Loader(ds, 6, shuffle=True, seed=0, threads=0))
    ranks = [
        pf.Loader(ds, 3, shuffle=True, seed=0, rank=k, world_size=2, threads=2) for k in (0, 1)
    ]
    assert rows(*ranks) == whole
    first, second = (pf.Loader(ds, 6, shuffle=True, seed=0) for _ in range(2))
    begun = rows(first.steps(1))
    second.load_state_dict(first.state_dict())
    assert begun | rows(second) == whole


@pytest.mark.parametrize("format", ["store", "tfrecord"])
def test_all_of_it_packs_mixes_and_shifts(tmp_path, format):
    ds = painted()
    pf.pack(ds, tmp_path / "pack", format=format)
    packed = pf.load(tmp_path / "pack")
    assert packed.roles == ds.roles
    shifted = pf.shift.suite(packed, types=["contrast"], severities=[2])["contrast_2"]
    batch = pf.Loader(pf.mix([shifted, ds], [1, 1]), 4, pad_lists=3).peek()
    for name in ("seg", "boxes", "points", "masks"):
        np.testing.assert_array_equal(batch[name][0][: len(ds[0][name])], ds[0][name])
        np.testing.assert_array_equal(batch[name][0], batch[name][3])


def test_a_pack_that_shrinks_images_shrinks_their_annotations(tmp_path):
    pf.pack(painted(), tmp_path / "pack", max_side=50)
    row = pf.load(tmp_path / "pack")[0]
    assert row["seg"].shape == (40, 50) and row["boxes"][0].tolist() == [10, 12, 26, 25]


def test_a_function_on_a_mask_runs_where_it_stands():
    ds = painted(1).map(T.Pad(2), T.Apply(lambda seg: seg // 2, column="seg"), T.Pad(1))
    assert ds[0]["seg"][:2, 1].tolist() == [255, 127]


def test_what_cannot_follow_is_named(tmp_path):
    ds = painted(1)
    with pytest.raises(pf.DataError, match=r"row 0: Apply changed the image from \(80, 100\)"):
        ds.map(T.Apply(lambda image: image[:9]), T.RandomFlip())[0]
    with pytest.raises(pf.ConfigError, match="RandomIoUCrop needs a column with the role 'boxes'"):
        pf.from_arrays(image=noise(1, 8, 8, 3)).map(T.RandomIoUCrop())
    assert "boxes" not in ds.select("image", "seg").map(T.Roll(1)).node.specs
    file = put(tmp_path / "a.jpg", encoded(photo(30, 40), "JPEG"))
    other = pf.from_arrays(image=pf.files([file]), seg=noise(1, 30, 41)).with_roles(seg="mask")
    for broken in (other, other.map(T.Resize(8)).select("seg")):
        with pytest.raises(pf.DataError, match=r"a\.jpg.*'seg' is of size 30 x 41, but the image"):
            broken[0]
    for boxes, message in (
        ([[5, 5, 2, 9]], "row 0: in 'boxes', box 0 is inverted"),
        ([[0, 0, 3, 3], [np.nan, 5, 6, 9]], "box 1 is NaN"),
        ([[0.1, 0.2, 0.5, 0.9]], "look normalised"),
    ):
        with pytest.raises(pf.DataError, match=message):
            pf.from_arrays(image=noise(1, 8, 8, 3), boxes=[boxes]).with_roles(boxes="boxes")


def test_sizes_of_the_detection_transforms():
    ds = pf.from_arrays(image=noise(60, 30, 70, 3))

    def sizes(*chain):
        return {row["image"].shape[:2] for row in ds.map(chain)}

    assert sizes(T.RandomResize([20, 33, 60], max_size=100)) == {(20, 46), (33, 77), (42, 100)}
    assert sizes(T.RandomResize(range(20, 22))) == {(20, 46), (21, 49)}
    assert {w for _, w in sizes(T.RandomResize(140, scale=(0.5, 1)))} <= set(range(70, 141))
    assert sizes(T.PadTo(40)) == {(40, 70)} and sizes(T.PadTo(multiple=32)) == {(32, 96)}
    boxed = ds.map(T.PadTo(140, letterbox=True, fill=7))[0]["image"]
    assert (boxed[:40] == 7).all() and (boxed[100:] == 7).all() and (boxed[40] != 7).any()
    jitter = T.RandomResize(40, scale=(0.5, 3)), T.PadTo(40), T.RandomCrop(40)
    apart = ds.map(jitter[0], T.Apply(lambda image: image), *jitter[1:])
    np.testing.assert_array_equal(ds.map(jitter).column("image"), apart.column("image"))
