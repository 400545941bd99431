"""Beside Hugging Face's `datasets`, pandas and TFDS themselves."""

import numpy as np
import pytest
from helpers import put
from support.reading import flat_files, labels, levels

import pixfeed as pf


def same_as_theirs(ours, theirs):
    assert len(pf.splits(ours)) == len(theirs)
    for split, rows in theirs.items():
        ds = pf.load(ours, split)
        assert levels(ds) == [np.asarray(row["image"])[0, 0, 0] for row in rows]
        assert labels(ds) == list(rows["label"])


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "their-cache")
    return datasets


@pytest.mark.parametrize(
    "splits", [("train", "test"), ("my_train", "dev"), ("data/training", "data/eval")]
)
def test_imagefolder_and_what_it_is_saved_as(tmp_path, datasets, splits):
    root = flat_files(
        tmp_path / "pets",
        *(f"{s}/{c}/{k}.png" for s in splits for c in ("dog", "cat") for k in "ab"),
    )
    theirs = datasets.load_dataset("imagefolder", data_dir=root)
    same_as_theirs(root, theirs)
    theirs["holdout"] = theirs["train"].select([3, 0])
    theirs.save_to_disk(tmp_path / "saved")
    same_as_theirs(tmp_path / "saved", theirs)
    assert pf.load(tmp_path / "saved/holdout").classes == ["cat", "dog"]
    for split, rows in theirs.items():
        rows.to_parquet(tmp_path / f"parquet/data/{split}-00000-of-00001.parquet")
    same_as_theirs(tmp_path / "parquet", datasets.load_dataset(str(tmp_path / "parquet")))


def test_imagefolder_with_metadata(tmp_path, datasets):
    root = flat_files(tmp_path / "pets", "train/a.png", "train/b.png", "test/c.png")
    put(root / "train/metadata.csv", "file_name,label\nb.png,2\na.png,0\n")
    put(root / "test/metadata.csv", "file_name,label\nc.png,1\n")
    same_as_theirs(root, datasets.load_dataset("imagefolder", data_dir=root))


def test_a_dataframe_keeps_its_order_whatever_its_index(tmp_path):
    import pandas as pd

    flat_files(tmp_path, "0.png", "1.png", "2.png")
    frame = pd.DataFrame(
        {
            "file": sorted(tmp_path.iterdir()),
            "label": pd.Categorical(["dog", None, "cat"]),
            "age": pd.array([1, None, 3], "Int64"),
            "seen": pd.to_datetime(["2020-01-02"] * 3),
        }
    )
    ds = pf.load(frame[::-1])
    assert (levels(ds), labels(ds)) == ([2, 1, 0], [0, -1, 1])
    assert labels(pf.load(frame, label_column="age")) == [1, -1, 3]
    assert ds.column("seen")[0].startswith("2020-01-02")


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_tfds_sequences_and_array_record(tmp_path, file_format):
    import tensorflow_datasets as tfds

    F = tfds.features
    objects = F.Sequence({"box": F.BBoxFeature(), "kind": F.ClassLabel(names=["a", "b"])})
    features = {"image": F.Image(), "label": F.ClassLabel(num_classes=3), "objects": objects}
    examples = [
        {
            "image": np.full((4, 4, 3), k, "u1"),
            "label": k,
            "objects": [{"box": F.BBox(0.0, 0.0, 0.5, 1.0), "kind": 1}] * k,
        }
        for k in range(3)
    ]
    identity = tfds.core.DatasetIdentity("pets", tfds.core.Version("1.0.0"), str(tmp_path), "pets")
    info = tfds.core.DatasetInfo(builder=identity, features=F.FeaturesDict(features))
    info.set_file_format(file_format)
    writer = tfds.core.SequentialWriter(info, 2, file_format=file_format)
    writer.initialize_splits(["train"])
    writer.add_examples({"train": examples})
    writer.close_all()
    ds = pf.load(tmp_path)
    assert list(ds.columns) == ["image", "label"] and levels(ds) == labels(ds) == [0, 1, 2]
    assert ds.column("objects/box")[2].tolist() == [[0, 0, 0.5, 1]] * 2
    assert ds.classes_of("objects/kind") == ["a", "b"]
