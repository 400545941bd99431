"""Overwriting deletes only the old pack, and resuming reuses only the very same work."""

import importlib
import json
import sys

import numpy as np
import pytest
from helpers import noise, put, save

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.dataset.plan_names import plan_name


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_overwrite_removes_only_what_the_manifest_lists(ds, tmp_path):
    store = tmp_path / "store"
    pf.pack(ds, store, shard_rows=20)
    pf.pack(ds[:1].select("label"), store / "val")
    put(store / "NOTES.txt", "mine"), put(store / ".hidden", "mine")
    save(store / "originals/a/0.png", noise(8, 8, 3))
    pf.pack(pf.load(store / "originals"), store, overwrite=True)
    assert listing(tmp_path) == [
        f"store/{name}"
        for name in (
            ".hidden", "NOTES.txt", "image-00000.npy", "label-00000.npy", "manifest.json",
            "originals/a/0.png", "val/label-00000.npy", "val/manifest.json",
        )
    ]  # fmt: skip
    np.testing.assert_array_equal(pf.load(store)[0]["image"], noise(8, 8, 3))


def test_overwrite_keeps_the_source_and_refuses_a_strangers_file(ds, tmp_path):
    pf.pack(ds, tmp_path / "store")
    (tmp_path / "link").symlink_to(tmp_path / "store")
    with pytest.warns(pf.PixfeedWarning, match="the old pack is now") as caught:
        pf.pack(pf.load(tmp_path / "link")[:5], tmp_path / "store", overwrite=True)
    assert len(pf.load(str(caught[0].message).split()[-1])) == 50
    mine = put(tmp_path / "store/image-00001.npy", "mine")
    with pytest.raises(pf.ConfigError, match=r"image-00001\.npy, which is not the old pack's"):
        pf.pack(ds, tmp_path / "store", shard_rows=30, overwrite=True)
    assert mine.read_text() == "mine" and len(pf.load(tmp_path / "store")) == 5


def test_a_manifest_cannot_have_other_files_deleted(ds, tmp_path):
    pf.pack(ds, tmp_path / "store")
    manifest = json.loads((tmp_path / "store/manifest.json").read_text())
    manifest["shards"][0]["files"]["label"]["data"]["name"] = "../mine"
    put(tmp_path / "store/manifest.json", json.dumps(manifest)), put(tmp_path / "mine", "mine")
    with pytest.raises(pf.ConfigError, match="not empty"):
        pf.pack(ds, tmp_path / "store", overwrite=True)
    assert (tmp_path / "mine").exists()


def test_a_run_killed_while_replacing_loses_nothing(ds, tmp_path):
    pf.pack(ds, tmp_path / "store")
    put(tmp_path / "store/NOTES.txt", "mine")
    (tmp_path / "store").rename(tmp_path / ".store.replaced")
    pf.pack(ds[:3], tmp_path / "store", overwrite=True)
    assert (tmp_path / "store/NOTES.txt").exists() and len(pf.load(tmp_path / "store")) == 3


@pytest.mark.parametrize("side", [8, 100])
def test_files_edited_after_a_failed_pack(tmp_path, side):
    def write(level, rows):
        for k in rows:
            save(tmp_path / f"src/a/{k:02}.png", np.full((side, side, 3), level, "u1"))

    def fragile(image):
        return image // (1 // (int(image[0, 0, 0]) != 99))

    write(10, range(40)), write(99, [22])
    with pytest.raises(pf.DataError, match="row 22"):
        pf.pack(pf.load(tmp_path / "src").map(T.Apply(fragile)), tmp_path / "p", shard_rows=5)
    write(200, [1, 22])
    pf.pack(pf.load(tmp_path / "src").map(T.Apply(fragile)), tmp_path / "p", shard_rows=5)
    assert np.flatnonzero(pf.load(tmp_path / "p").column("image")[:, 0, 0, 0] > 10).tolist() == [
        1,
        22,
    ]


SCRIPT = """
import users_tools

LIMIT = 300

def helper(value):
    return value > 301 or helper is None

class Fix:
    def __call__(self, image, *, gain=302):
        return image + 1 if image.max() > max(LIMIT, users_tools.limit()) or helper(0) else image

def fix(image):
    return Fix()(image)
"""


@pytest.mark.parametrize("number", [300, 301, 302, 303])
def test_any_change_to_the_users_code_is_another_plan(ds, tmp_path, monkeypatch, number):
    """None of these edits changes a pixel of the sample, so only the code can show it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def plan(edit):
        for name, text in (("users_tools", "def limit(): return 303"), ("users_script", SCRIPT)):
            put(tmp_path / f"{name}.py", text.replace(str(number), str(number + edit)))
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return plan_name(ds.map(T.Apply(importlib.import_module("users_script").fix)))

    assert plan(0) == plan(0) != plan(50)


def test_what_cannot_be_watched_starts_again(ds, tmp_path):
    foreign = pf.from_indexable([{"image": image} for image in noise(3, 4, 4, 3)])
    assert plan_name(foreign) != plan_name(foreign)
    gain = put(tmp_path / "gain", "1")
    reading = ds.map(T.Apply(lambda image: image // int(gain.read_text())))
    before = plan_name(reading)
    assert before == plan_name(reading) and gain.write_text("2") and before != plan_name(reading)
