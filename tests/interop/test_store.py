"""Packs as NumPy and TensorFlow read them."""

import json

import numpy as np

import pixfeed as pf


def test_numpy_alone_reads_a_store_and_tensorflow_an_export(tmp_path, ds):
    import tensorflow as tf

    pf.pack(ds, tmp_path / "s", shard_rows=20)
    shards = json.loads((tmp_path / "s/manifest.json").read_text())["shards"]
    images = np.concatenate(
        [np.load(tmp_path / "s" / s["files"]["image"]["data"]["name"]) for s in shards]
    )
    np.testing.assert_array_equal(images, ds.column("image"))
    pf.pack(ds, tmp_path / "t", format="tfrecord", shard_rows=20)
    fields = {
        "image": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }
    records = tf.data.TFRecordDataset(sorted(map(str, tmp_path.glob("t/*.tfrecord"))))
    for record, example in zip(records, ds, strict=True):
        found = tf.io.parse_single_example(record, fields)
        assert (
            found["label"] == example["label"]
            and (tf.io.decode_png(found["image"]).numpy() == example["image"]).all()
        )
