"""A source that changes is read afresh or refused, never mixed with what it was."""

import os
import pickle

import numpy as np
import pytest
from helpers import encoded, put, save, tar

import pixfeed as pf
from pixfeed.ops import decoding


def flat(level, side=100):
    return np.full((side, side, 3), level, np.uint8)


def archive(level):
    return tar({f"a/{k}.bmp": encoded(flat(level), "BMP") for k in range(60)})


def keep_times(path, old):
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


@pytest.mark.parametrize("how", ["rewritten", "replaced", "relinked"])
def test_an_archive_that_changes_in_mid_epoch(tmp_path, how):
    first, second = put(tmp_path / "1", archive(1)), put(tmp_path / "2", archive(2))
    keep_times(second, first.stat())
    (link := tmp_path / "data.tar").symlink_to(first)
    batches = iter(pf.Loader(pf.load(link), 10, threads=0))
    assert next(batches)["image"].max() == 1
    if how == "rewritten":
        first.write_bytes(archive(2))
    elif how == "replaced":
        second.replace(first)
    else:
        link.unlink()
        link.symlink_to(second)
    with pytest.raises(pf.DataError, match=r"row 10 .*data\.tar has changed"):
        next(batches)
    assert pf.load(link).column("image").min() == 2


def test_a_new_owner_or_mode_is_no_change(tmp_path):
    ds = pf.load(path := put(tmp_path / "data.tar", archive(1)))
    path.chmod(0o400)
    assert ds.column("image").max() == 1


def test_an_edit_that_keeps_size_and_time_is_seen_at_opening(tmp_path):
    path = put(tmp_path / "a.tar", tar({"a/0.bmp": encoded(flat(1, 8), "BMP")}))
    assert pf.load(path)[0]["image"].max() == 1
    old = path.stat()
    path.write_bytes(tar({"b/0.bmp": encoded(flat(2, 8), "BMP")}))
    keep_times(path, old)
    assert (pf.load(path)[0]["image"].max(), pf.load(path).classes) == (2, ["b"])


def test_a_mapped_file_that_shrinks_in_mid_epoch(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((5000, 32, 32, 3), "u1"))
    batches = iter(pf.Loader(pf.load(tmp_path / "a.npy"), 2500, threads=0))
    next(batches)
    os.truncate(tmp_path / "a.npy", 1000)
    with pytest.raises(pf.DataError, match="has changed"):
        next(batches)


def test_a_small_file_edited_after_it_was_decoded_into_the_cache(tmp_path):
    for k in range(4):
        save(tmp_path / f"a/{k}.png", flat(10, 8))
    ds = pf.load(tmp_path)
    save(tmp_path / "a/3.png", flat(200, 8), compress_level=0)
    assert pf.Loader(ds[:3], 3).peek()["image"].max() == 10
    with pytest.raises(pf.DataError, match=r"3\.png has changed"):
        list(pf.Loader(pf.concat([ds[:1], ds.shuffled()]), 2))
    assert pf.load(tmp_path)[3]["image"].max() == 200


def test_an_array_whose_file_was_replaced_keeps_its_own_pixels(tmp_path):
    for name, level in (("a", 1), ("b", 2)):
        np.save(tmp_path / f"{name}.npy", np.full((4, 8, 8, 3), level, "u1"))
    array = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert len(pickle.dumps(pf.from_arrays(image=array))) < 1500
    os.replace(tmp_path / "b.npy", tmp_path / "a.npy")
    ds = pf.from_arrays(image=array)
    assert ds.column("image").max() == pickle.loads(pickle.dumps(ds)).column("image").max() == 1


@pytest.mark.parametrize("side", [8, 100])
def test_a_passing_failure_is_not_remembered(tmp_path, monkeypatch, side):
    for k in range(3):
        save(tmp_path / f"a/{k}.png", flat(k, side))
    decode = decoding.decode

    def failing(data, *arguments):
        if (image := decode(data, *arguments)).max() == 1:
            raise pf.DataError("there is not enough memory to decode it")
        return image

    with monkeypatch.context() as patch:
        patch.setattr(decoding, "decode", failing)
        assert len(pf.load(tmp_path, skip_bad=True)) == 2
    ds = pf.load(tmp_path, skip_bad=True)
    assert ds.column("image")[:, 0, 0, 0].tolist() == [0, 1, 2]
    assert ds.columns["image"].is_fixed == (side == 8)
