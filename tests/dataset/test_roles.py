"""Roles, columns of files, and sizes."""

import numpy as np
import pytest
from helpers import noise, photo, save
from PIL import Image

import pixfeed as pf
from pixfeed import transforms as T

SIZES = [(100, 120), (130, 110), (104, 104)]
IDS = [noise(*size, seed=k) % 5 for k, size in enumerate(SIZES)]


@pytest.fixture
def pairs(tmp_path):
    for k, size in enumerate(SIZES):
        save(tmp_path / f"{9 - k}.png", photo(*size))
        mask = Image.fromarray(IDS[k])
        mask.putpalette(noise(768).tobytes())
        mask.save(tmp_path / f"mask{k}.png")
    images = pf.files([f"{9 - k}.png" for k in range(3)], root=tmp_path)
    return pf.from_arrays(image=images, seg=pf.files(sorted(tmp_path.glob("mask*"))))


def test_files_keep_their_order_and_a_missing_one_is_named(pairs, tmp_path):
    assert pairs.column("size").tolist() == [list(size) for size in SIZES]
    np.testing.assert_array_equal(pairs[1]["image"], photo(*SIZES[1]))
    (tmp_path / "mask2.png").unlink()
    with pytest.raises(pf.DataError, match=r"row 2 .*'seg' \(.*mask2.png\)"):
        pairs[2]


@pytest.mark.parametrize("format", ["store", "tfrecord"])
def test_a_palette_mask_gives_its_indices_also_from_a_pack(pairs, tmp_path, format):
    ds = pairs.with_roles(seg=pf.Mask(fill=9))
    pf.pack(ds, tmp_path / "pack", format=format)
    for found in (ds, pf.load(tmp_path / "pack"), pf.concat([ds[:1], ds[1:]])):
        assert found.roles == {"seg": pf.Mask(9)}
        assert all(np.array_equal(row["seg"], ids) for row, ids in zip(found, IDS, strict=True))
    assert ds.rename(seg="ids").roles == {"ids": pf.Mask(9)} and not ds.select("image").roles


def test_mixed_sizes_and_mask_name(pairs):
    ds = pairs.with_roles(seg="mask").rename(seg="mask").map(T.ToFloat(), T.ChannelsFirst())
    batch = pf.Loader(ds, 4, mixed_sizes="pad", remainder="pad", mask_name="real").peek()
    assert batch["image"].shape == (4, 3, 130, 120) and batch["real"].tolist() == [1, 1, 1, 0]
    assert batch["size"][:3].tolist() == [list(size) for size in SIZES]
    assert not batch["image"][0, :, 100:].any() and (batch["mask"][0, 100:] == 255).all()
    np.testing.assert_array_equal(batch["mask"][1, :, :110], IDS[1])
    listed = pf.Loader(ds, 3, mixed_sizes="list").peek()
    assert [image.shape[1:] for image in listed["image"]] == SIZES
    with pytest.raises(pf.ConfigError, match="mask_name="):
        pf.Loader(ds, 4, remainder="pad")


def test_size_is_after_exif_and_cached(tmp_path, home):
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind in ("jpg", "png", "webp"):
        save(tmp_path / f"a.{kind}", photo(100, 140), exif=exif)
    ds = pf.load(tmp_path)
    assert (
        ds.column("size").tolist() == [[*row["image"].shape[:2]] for row in ds] == [[140, 100]] * 3
    )
    assert list(home.glob("cache/sizes-*/manifest.json"))
    assert pf.load(tmp_path, exif=False)[1:].column("size").tolist() == [[100, 140]] * 2


def test_a_second_image_follows_geometry_and_scaling_but_not_colour():
    images = noise(6, 20, 20, 3)
    ds = pf.from_arrays(image=images, clean=images).with_roles(clean="image")
    moved = ds.map(T.RandomCrop(12), T.RandomFlip(), T.Solarize(0), T.ToFloat()).read()
    np.testing.assert_allclose(moved["clean"], 1 - moved["image"], atol=1e-6)


def test_boxes_are_converted_and_what_does_not_fit_is_refused():
    ds = pf.from_arrays(image=noise(3, 8, 8, 3), boxes=[[[4, 4, 2, 6]], [], [[1, 1, 2, 2]] * 2])
    boxed = ds.with_roles(boxes=pf.Boxes("cxcywh"))
    assert boxed[0]["boxes"].tolist() == [[3, 1, 5, 7]] and boxed[1]["boxes"].dtype == np.float32
    assert boxed.roles == {"boxes": "boxes"}
    with pytest.raises(pf.DataError, match="row 2: 'kinds' has 1 entries, but 'boxes' has 2"):
        boxed.with_columns(kinds=[[1], [], [2]]).with_roles(kinds="objects")
    with pytest.raises(pf.DataError, match=r"row 1: 'boxes' is int64\[1, 5\]"):
        ds.with_columns(boxes=[[[1] * 4], [[1] * 5], []]).with_roles(boxes="boxes")
    with pytest.raises(pf.ConfigError, match=r"row 0.*'boxes' is .*'keypoints' needs"):
        ds.with_roles(boxes="keypoints")
    with pytest.raises(pf.ConfigError, match="Did you mean 'boxes'"):
        ds.with_roles(boxes="boxs")
    with pytest.raises(pf.ConfigError, match="Roll cannot carry 'boxes'"):
        boxed.map(T.Roll(1))


def test_nested_targets_of_another_librarys_dataset_are_spare():
    targets = [[{"bbox": [k, 0, 1, 1], "kind": "cat"}] * k for k in range(3)]
    ds = pf.from_indexable([{"image": noise(4, 4, 3), "objects": found} for found in targets])
    assert list(ds.columns) == ["image"] and list(ds.spare) == ["objects.bbox", "objects.kind"]
    assert ds.column("objects.kind") == [[], ["cat"], ["cat", "cat"]]
    assert [boxes.shape for boxes in ds.column("objects.bbox")] == [(0, 4), (1, 4), (2, 4)]


@pytest.mark.parametrize("exif", [True, False])
def test_boxes_follow_each_files_own_size_and_rotation(tmp_path, exif):
    names = [tmp_path / name for name in ("a.jpg", "b.jpg", "c.png", "d.jpg")]
    for name, orientation in zip(names, (1, 6, 6, 3), strict=True):
        tags = Image.Exif()
        tags[274] = orientation
        Image.new("RGB", (150, 120)).save(name, exif=tags)
    ds = pf.load(names, exif=exif).with_columns(boxes=[[[0, 0, 10, 10]]] * 4)
    flipped = ds.with_roles(boxes="boxes").map(T.RandomFlip(1))
    batch = pf.Loader(flipped, 4, mixed_sizes="list").peek()
    widths = [150, 120, 120, 150] if exif else [150] * 4
    assert [boxes[0, 2] for boxes in batch["boxes"]] == widths
