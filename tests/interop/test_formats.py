"""Folders and containers that their own libraries wrote or read."""

import os

import numpy as np
import pytest
from helpers import put, tar, write_records
from support.image_formats import FILES, IMAGES, TREE, holds
from support.reading import told

import pixfeed as pf


def test_folder_variations(tmp_path):
    from torchvision.datasets import ImageFolder

    for name, data in TREE.items():
        put(tmp_path / "d" / name.replace("/2", "/2.png"), data)
    holds(pf.load(tmp_path / "d/val"), [4, 5], [1, 2])
    theirs = ImageFolder(tmp_path / "d/train")
    assert (
        list(zip(*map(pf.load(tmp_path / "d/train").column, ("path", "label")), strict=True))
        == theirs.samples
    )
    holds(pf.load(tmp_path / "d/train/cat"), [0, 1], [-1, -1])
    holds(pf.load(tmp_path / "d/val/*/*.png"), [4, 5], [0, 1])
    holds(pf.load(tmp_path / "d", "val", classes=["ëlk é", "ant", "dog"]), [4, 5], [2, 0])
    with pytest.raises(pf.ConfigError, match="lacks 'cat'"):
        pf.load(tmp_path / "d", "train", classes=["dog"])
    np.savez(tmp_path / "d/stats.npz", mean=np.zeros((3, 5, 7)))
    put(tmp_path / "d/val/dog/0.png", FILES[0])
    (tmp_path / "d/val/loop").symlink_to(tmp_path / "d")  # a link to a parent is no class
    holds(told("1 .npz", tmp_path / "d", "val"), [0, 4, 5], [1, 1, 2])


def test_a_folder_that_tfds_wrote(tmp_path):
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        {
            "pic": tfds.features.Image(shape=(None, None, 3)),
            "kind": tfds.features.ClassLabel(names=["b", "a"]),
            "more": {
                "box": tfds.features.Tensor(shape=(2,), dtype=np.float32),
                "id": tfds.features.Text(),
            },
        }
    )
    identity = tfds.core.DatasetIdentity(
        "pets", tfds.core.Version("1.0.0"), str(tmp_path / "pets/1.0.0"), "pets"
    )
    info = tfds.core.DatasetInfo(
        builder=identity, features=features, supervised_keys=("pic", "kind")
    )
    (tmp_path / "pets/1.0.0").mkdir(parents=True)
    writer = tfds.core.SequentialWriter(info, 2)
    writer.initialize_splits(["train"])
    writer.add_examples(
        {
            "train": [
                {"pic": IMAGES[k], "kind": k % 2, "more": {"box": [k, 0.5], "id": f"n{k}"}}
                for k in range(3)
            ]
        }
    )
    writer.close_all()
    ds = pf.load(tmp_path)
    holds(ds.rename(pic="image", kind="label"), range(3), [0, 1, 0])
    assert (
        ds.classes == ["b", "a"]
        and ds[2]["more/id"] == "n2"
        and ds[2]["more/box"].tolist() == [2, 0.5]
    )
    next(tmp_path.glob("*/*/*tfrecord-00001*")).unlink()
    with pytest.raises(pf.DataError, match="lacks the shard"):
        pf.load(tmp_path)


def test_hugging_face_parquet(tmp_path):
    import datasets

    features = datasets.Features(
        {
            "img": datasets.Image(),
            "fine_label": datasets.ClassLabel(names=["b", "a"]),
            "note": datasets.Value("string"),
        }
    )
    rows = {
        "img": [{"bytes": f, "path": None} for f in FILES],
        "fine_label": [0, 1] * 3,
        "note": list("uvwxyz"),
    }
    whole = datasets.Dataset.from_dict(rows, features)
    for k in range(2):
        whole.shard(2, k).to_parquet(tmp_path / f"data/test-0000{k}-of-00002.parquet", batch_size=2)
    ds = pf.load(tmp_path, "test")
    holds(ds, range(6), [0, 1] * 3)
    assert ds.classes == ["b", "a"] and ds[5]["note"] == "z"
    os.truncate(tmp_path / "data/test-00001-of-00002.parquet", 300)
    with pytest.raises(pf.DataError, match=r"00001-of-00002\.parquet is truncated"):
        pf.load(tmp_path)


def test_webdataset(tmp_path):
    import webdataset

    with webdataset.ShardWriter(str(tmp_path / "pets-%03d.tar"), maxcount=2, verbose=0) as writer:
        for k in (4, 1, 3, 0, 2):
            writer.write(
                {
                    "__key__": f"a/{k}",
                    "png": FILES[k],
                    "seg.png": FILES[5],
                    "cls": k,
                    "json": {"y": 9},
                    "txt": f"no. {k}",
                }
            )
    holds(pf.load(tmp_path), [4, 1, 3, 0, 2], [4, 1, 3, 0, 2])
    ds = pf.load(tmp_path / "pets-{001..002}.tar", label_key="y", columns=["txt", "seg.png"])
    holds(ds, [3, 0, 2], [9] * 3)
    assert ds[0]["txt"] == "no. 3" and (ds[0]["seg.png"] == IMAGES[5]).all()
    with pytest.raises(pf.DataError, match=r"pets-003\.tar does not exist"):
        pf.load(tmp_path / "pets-{000..003}.tar")
    with pytest.raises(pf.DataError, match="sample 'b' lacks an image"):
        pf.load(put(tmp_path / "x/bad.tar", tar({"a.png": FILES[0], "a.cls": b"1", "b.cls": b"1"})))


def test_tensorflow_reads_what_the_light_tests_write(tmp_path):
    import tensorflow as tf

    write_records(tmp_path / "a.tfrecord", [{"name": [b"x"], "count": [3, -1], "share": [0.5]}])
    (record,) = tf.data.TFRecordDataset(str(tmp_path / "a.tfrecord"))
    found = tf.train.Example.FromString(record.numpy()).features.feature
    assert found["name"].bytes_list.value == [b"x"] and found["share"].float_list.value == [0.5]
    assert found["count"].int64_list.value == [3, -1]
