import numpy as np
from helpers import encoded, put, tar, write_records
from support.reading import flat_files, labels, levels

import pixfeed as pf


def test_a_list_of_images_keeps_its_order(tmp_path):
    names = ["dog/2.png", "cat/9.png", "dog/10.png", "cat/1.png"]
    flat_files(tmp_path, *names)
    paths = [tmp_path / name for name in names]
    ds = pf.load([*paths, paths[1]])
    assert (levels(ds), labels(ds)) == ([0, 1, 2, 3, 1], [1, 0, 1, 0, 0])
    assert levels(pf.load(sorted(paths))) == levels(pf.load(tmp_path)) == [3, 1, 2, 0]
    assert levels(pf.load(f"{tmp_path}/{{dog,cat}}/*.png")) == [3, 1, 2, 0]


def test_each_split_of_a_list_keeps_its_order(tmp_path):
    names = ["val/b/1.png", "train/b/1.png", "val/a/1.png", "train/a/1.png"]
    flat_files(tmp_path, *names)
    train, val = pf.load([tmp_path / name for name in names], ["train", "val"])
    assert (levels(train), levels(val)) == ([1, 3], [0, 2])


def test_a_list_of_shards_keeps_its_order(tmp_path):
    for k in range(3):
        image = np.full((4, 4, 3), k, "u1")
        write_records(tmp_path / f"{k}.tfrecord", [{"image": encoded(image), "label": k}])
        put(tmp_path / f"{k}.tar", tar({f"{k}.png": encoded(image), f"{k}.cls": b"%d" % k}))
        np.savez(tmp_path / f"{k}.npz", image=image[None], label=[k])
    for suffix in ("tfrecord", "tar", "npz"):
        ds = pf.load([tmp_path / f"{k}.{suffix}" for k in (2, 0, 1)])
        assert levels(ds) == labels(ds) == [2, 0, 1], suffix


def test_any_built_in_format_can_be_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("pixfeed.formats.registry._registered", {})
    mine = pf.from_arrays(image=np.full((3, 2, 2), 7, "u1"))
    pf.formats.register("tfrecord", lambda source: {"train": lambda: mine})
    assert levels(pf.load(put(tmp_path / "a", b"a"), format="tfrecord")) == [7, 7, 7]
