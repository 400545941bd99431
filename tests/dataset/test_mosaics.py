"""`mosaic`, `blend` and YOLO's recipe."""

import numpy as np
import pytest
from helpers import photo, same_batches, save
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T

pytestmark = pytest.mark.kernels


def flat(rows=24):
    """Row k is all of the level 10 k, with one box around the whole image."""
    sizes = [(30 + k, 60 - k) for k in range(rows)]
    return pf.from_arrays(
        image=[np.full((*size, 3), 10 * k, "u1") for k, size in enumerate(sizes)],
        boxes=[[[0, 0, width, height]] for height, width in sizes],
        box_labels=np.arange(rows)[:, None], number=np.arange(rows),
    ).with_roles(boxes="boxes", box_labels="objects")  # fmt: skip


def test_four_images_meet_at_a_point_of_the_middle_square():
    points = []
    for k, row in enumerate(pf.mosaic(flat(), 40, fill=255, seed=0)):
        boxes, wanted = row["boxes"].round().astype(int), np.full((80, 80, 3), 255)
        assert row["number"] == row["box_labels"][0] == k and len(boxes) == 4
        for (x1, y1, x2, y2), label in zip(boxes, row["box_labels"], strict=True):
            wanted[y1:y2, x1:x2] = 10 * label
        np.testing.assert_array_equal(row["image"], wanted)
        assert boxes[0, 2:].tolist() == boxes[3, :2].tolist()
        points.append(boxes[3, :2])
    assert 20 <= np.min(points) < 26 and 54 < np.max(points) <= 60


def test_a_row_that_is_no_mosaic_is_letterboxed_as_pillow_resizes_it():
    image = photo(50, 100)
    row = pf.mosaic(pf.from_arrays(image=image[None]), 40, p=0)[0]
    wanted = np.asarray(Image.fromarray(image).resize((40, 20), Image.Resampling.BILINEAR))
    assert np.abs(row["image"][30:50, 20:60] - wanted.astype(int)).max() <= 1
    assert (row["image"][:30] == 114).all()


@pytest.fixture
def photos(tmp_path):
    paths = [save(tmp_path / f"{k}.jpg", photo(90 + 9 * k, 200 - 7 * k, k)) for k in range(12)]
    boxes = [[[10, 20, 80, 70], [50, 5, 110, 88]]] * 12
    ds = pf.from_arrays(image=pf.files(paths), boxes=boxes, box_labels=[[k, k] for k in range(12)])
    return ds.with_roles(boxes="boxes", box_labels="objects")


def test_resampling_once_shows_what_the_canvas_would(photos):
    warp = T.RandomAffine(0, 0.1, fill=114, scale=(0.5, 1.5), size=64)
    canvas = pf.mosaic(photos, 64)
    fused, plain = canvas.map(warp), canvas[:].map(warp)
    assert type(fused.node) is not type(plain.node)
    one, other = (pf.Loader(ds, 12, seed=2).peek() for ds in (fused, plain))
    assert np.abs(one.pop("image") - other.pop("image").astype(int)).mean() < 2.5
    np.testing.assert_allclose(*(np.concatenate(it.pop("boxes")) for it in (one, other)), atol=1e-4)
    same_batches([one], [other])


@pytest.mark.parametrize("options", [{}, {"mixup": 0.5, "degrees": 10, "perspective": 5e-4}])
def test_the_same_bytes_on_any_threads_ranks_and_resume(photos, options):
    ds = pf.recipes.yolo.augment(photos, 64, **options)

    def loader(size, **more):
        return pf.Loader(ds, size, shuffle=True, seed=0, **more)

    def rows(*loaders):
        batches = [batch for one in loaders for batch in one]
        return {
            index: [batch[name][k].tobytes() for name in ds.columns]
            for batch in batches
            for k, index in enumerate(batch["index"])
        }

    whole = rows(first := loader(4, threads=0))
    assert rows(*(loader(2, rank=k, world_size=2, threads=2) for k in (0, 1))) == whole
    assert rows(first) != whole
    first, second = loader(4), loader(4)
    begun = rows(first.steps(1))
    second.load_state_dict(first.state_dict())
    assert begun | rows(second) == whole


def test_turning_mosaic_off_keeps_the_state(photos):
    first, last = (
        pf.Loader(pf.recipes.yolo.augment(photos, 64, mosaic=p), 4, shuffle=True, seed=0)
        for p in (1, 0)
    )
    list(first)
    last.load_state_dict(first.state_dict())
    for with_partners, alone in zip(first, last, strict=True):
        assert with_partners["index"].tolist() == alone["index"].tolist()
        assert alone["image"].shape == (4, 3, 64, 64) and alone["image"].dtype == np.uint8
        assert all(
            (labels == k).all()
            for labels, k in zip(alone["box_labels"], alone["index"], strict=True)
        )


def test_a_streamed_rows_partners_are_of_its_shard(tmp_path):
    pf.pack(flat(), tmp_path / "pack", shard_rows=6)
    ds = pf.mosaic(pf.load(tmp_path / "pack", stream=True), 20)
    labels = [row for batch in pf.Loader(ds, 4, shuffle="blocks") for row in batch["box_labels"]]
    assert all(len(set(row // 6)) == 1 for row in labels) and max(len(set(it)) for it in labels) > 2


def test_a_blend_has_both_images_and_both_sets_of_objects():
    shares, made = [], pf.blend(flat().map(T.Resize((8, 8))), 0.7, seed=0)
    for k, row in enumerate(made):
        labels = row["box_labels"]
        assert labels[0] == k and len(row["boxes"]) == len(labels)
        if len(labels) == 1:
            assert (row["image"] == 10 * k).all()
        elif abs(labels[1] - k) > 3:
            shares.append((row["image"].mean() / 10 - labels[1]) / (k - labels[1]))
    assert len(shares) > 6 and min(shares) > 0.3 and max(shares) < 0.7 and np.std(shares) > 0.02
    with pytest.raises(pf.DataError, match="one size before blend"):
        pf.blend(flat(), 1).read()


def test_a_broken_partner_is_named(photos, tmp_path):
    (tmp_path / "3.jpg").write_bytes(b"not an image")
    paths = [tmp_path / f"{k}.jpg" for k in (0, 3)]
    with pytest.raises(pf.DataError, match=r"3\.jpg"):
        pf.mosaic(pf.from_arrays(image=pf.files(paths)), 32, seed=0)[[0] * 4].read()
