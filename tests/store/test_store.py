import json
import os

import numpy as np
import pytest
from helpers import ROOT, noise, photo, same_batches, save

import pixfeed as pf
from pixfeed import transforms as T


@pytest.fixture
def photos(tmp_path):
    for k in range(7):
        save(tmp_path / "in" / f"c{k % 2}" / f"{k}.jpg", photo(100 + k, 120, seed=k))
    return pf.load(tmp_path / "in")


@pytest.mark.parametrize("format", ["store", "tfrecord"])
@pytest.mark.parametrize(
    "chain", [[], [T.RandomCrop(8), T.Normalize(0.5, 0.2), T.Cast("bfloat16"), T.ChannelsFirst()]]
)
def test_round_trip(tmp_path, ds, chain, format):
    names = ["é" * (k % 9) for k in range(50)]
    ds = ds.with_columns(**{"Score/k": noise(50, 2) * 0.5, "name": names, "ok": np.arange(50) > 3})
    ds = (
        ds.with_classes(list("abcde"))
        .with_info(license="MIT")
        .rename(label="kind")
        .map(chain, seed=1)
    )
    pf.pack(ds, tmp_path / "s", shard_rows=16, format=format)
    back = pf.load(tmp_path / "s")
    same_batches([back[::-1].read()], [ds[::-1].read()])
    assert (back.classes, back.info.license, back.info.supervised_keys) == (
        list("abcde"),
        "MIT",
        ("image", "kind"),
    )
    assert os.listdir(tmp_path) == ["s"] and not list((tmp_path / "s").glob(".*"))


@pytest.mark.parametrize("codec", ["auto", "raw", "original", "png"])
def test_lossless_codecs_on_mixed_sizes(tmp_path, photos, codec):
    pf.pack(photos, tmp_path / "s", codec=codec, shard_rows=3)
    same_batches(pf.load(tmp_path / "s"), photos)
    if codec in ("auto", "original"):
        first = (tmp_path / "in/c0/0.jpg").read_bytes()
        assert np.load(tmp_path / "s/image-00000.npy")[: len(first)].tobytes() == first


def test_auto_loses_nothing_after_transforms_and_empty_datasets_pack(tmp_path, photos, ds):
    for name, data in {
        "a": photos.map(T.Resize(40)),
        "b": photos.map(T.Resize(9), T.ToFloat()),
        "c": ds[:0],
        "d": photos[:0],
        "e": pf.concat([photos[:2], ds[:1], photos]),
    }.items():
        pf.pack(data, tmp_path / name)
        same_batches(pf.load(tmp_path / name), data)


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot move a file that is mapped")
def test_refusals(tmp_path, ds):
    pf.pack(ds, tmp_path / "s")
    for data, path, options, message in [
        (ds.map(T.RandomFlip()), "a", {}, "no seed"),
        (ds, "a", {"codec": "original"}, "original"),
        (ds.map(T.ToFloat()), "a", {"codec": "jpeg"}, "uint8"),
        (ds, "a", {"quality": 0}, "quality"),
        (ds, "s", {}, "overwrite=True"),
        (ds, ".", {"overwrite": True}, "not empty"),
    ]:
        with pytest.raises(pf.ConfigError, match=message):
            pf.pack(data, tmp_path / path, **options)
    with pytest.warns(pf.PixfeedWarning, match="its own replacement"):
        pf.pack(pf.load(tmp_path / "s")[:3], tmp_path / "s", overwrite=True)
    assert len(pf.load(tmp_path / "s")) == 3


def test_a_damaged_or_newer_store_is_named(tmp_path, ds):
    pf.pack(ds, tmp_path, shard_rows=30)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    os.truncate(tmp_path / "image-00001.npy", 999)
    with pytest.raises(pf.DataError, match=r"image-00001\.npy has 999 bytes"):
        pf.load(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"version": 4}))
    with pytest.raises(pf.DataError, match="upgrade"):
        pf.load(tmp_path)


def test_what_version_1_wrote_still_opens():
    """These files are never regenerated. Add new ones beside them for a new format version."""
    folder = ROOT / "tests/fixtures/version1"
    images = (np.arange(4 * 6 * 8 * 3) % 251).reshape(4, 6, 8, 3)
    for name in ("raw", "png", "tfrecord"):
        ds = pf.load(folder / name)
        np.testing.assert_array_equal(ds.column("image"), images)
        assert ds.classes == ["a", "b"] and ds.column("note").tolist() == ["w", "x", "y", "é"]
    assert [e["image"].shape for e in pf.load(folder / "ragged")] == [(6, 8, 3), (2, 2, 3)]
    assert abs(pf.load(folder / "jpeg").column("image") - images).mean() < 3
    raw = pf.load(folder / "raw")
    assert pf.federated.load_partition(folder / "partition.npz", raw)["1"].indices.tolist() == [
        0,
        1,
    ]
    loader = pf.Loader(raw[::-1], 1, shuffle=True, seed=5)
    loader.load_state_dict(json.loads((folder / "state.json").read_text()))
    assert [int(batch["index"][0]) for batch in loader] == [2, 3, 0] and loader.epoch == 2


def test_what_version_2_wrote_still_opens():
    for name in ("store", "tfrecord"):
        ds = pf.load(ROOT / "tests/fixtures/version2" / name)
        assert ds.column("note").tolist() == ["", "é" * 600, "z"]
        assert ds.column("tags") == [["a", "bc"], [], ["d"]]
        assert [len(boxes) for boxes in ds.column("boxes")] == [1, 0, 2]
        assert ds[2]["boxes"].tolist() == [[0, 0, 1, 1], [1, 1, 2, 2]]
        assert ds[1]["seg"].tolist() == [[4, 5], [6, 7]] and ds[2]["parts"].shape == (2, 2, 5)
        assert ds.roles == {"boxes": "boxes", "seg": pf.Mask(fill=0)}
        assert list(ds.spare) == ["weight"] and ds.column("weight").tolist() == [0.5, 1, 2]
