import itertools
import json

import numpy as np
import pytest
from helpers import encoded, noise, put, tar, write_records
from support.reading import flat_files, labels, levels

import pixfeed as pf


def arrays(path, train, test=(0,)):
    images = noise(len(train) + len(test), 2, 2)
    cut = len(train)
    np.savez(path / "d.npz", x_train=images[:cut], y_train=train, x_test=images[cut:], y_test=test)
    return path / "d.npz"


def test_rows_in_no_order_of_class_are_sliced_as_in_tfds(tmp_path):
    path = arrays(tmp_path, np.arange(101) % 5, [0, 1, 0])
    assert pf.load(path, "train[:80%]").indices.tolist() == list(range(81))
    assert pf.load(path, "train[-10%:]").indices.tolist() == list(range(91, 101))
    assert pf.load(path, "train[7:50%]").indices.tolist() == list(range(7, 50))
    assert len(pf.load(path, "train[:90] + test")) == 93 and len(pf.load(path, "all")) == 104
    assert [*map(len, pf.load(path, ["test", "train"]))] == [3, 101]
    for split, message in [
        (None, "train, test"),
        ("tran", "Did you mean"),
        ("train[1]", "look like"),
        ("test[:200%]", "200%"),
    ]:
        with pytest.raises(pf.ConfigError, match=message):
            pf.load(path, split)


def test_a_percentage_takes_that_share_of_each_sorted_class(tmp_path):
    path = arrays(tmp_path, np.repeat([2, 0, 1], [10, 5, 20]), [0] * 5 + [1] * 5)
    rest = pf.load(path, "train[80%:]")
    assert rest.indices.tolist() == [8, 9, 14, 31, 32, 33, 34]
    assert pf.load(path, "train[-20%:]").indices.tolist() == rest.indices.tolist()
    assert np.bincount(labels(pf.load(path, "all[:80%]"))).tolist() == [8, 20, 8]
    assert pf.load(path, "train[:12]").indices.tolist() == list(range(12))
    with pytest.raises(pf.ConfigError, match="two percentages, or two row numbers"):
        pf.load(path, "train[5:80%]")


def test_slices_of_sorted_classes_cover_the_rows_once(tmp_path):
    sizes = np.random.default_rng(0).integers(1, 40, 30)
    path = arrays(tmp_path, np.repeat(np.arange(30), sizes))
    cuts, seen = [0, 1, 12.5, 50, 83, 100], []
    for start, stop in itertools.pairwise(cuts):
        seen += pf.load(path, f"train[{start}%:{stop}%]").indices.tolist()
        counts = np.bincount(labels(pf.load(path, f"train[:{stop}%]")), minlength=30)
        assert (abs(counts - sizes * stop / 100) < 1).all()
    assert sorted(seen) == list(range(sizes.sum()))


def test_a_small_share_of_small_classes_is_not_empty(tmp_path):
    assert len(pf.load(arrays(tmp_path, np.arange(1000) // 10), "train[:2%]")) == 20


def shards(folder, row_labels, rows):
    folder.mkdir()
    image = encoded(noise(2, 2, 3))
    parts = np.split(row_labels, len(row_labels) // rows)
    for number, part in enumerate(parts):
        name = f"toy-train.tfrecord-{number:05}-of-{len(parts):05}"
        write_records(folder / name, [{"image": image, "label": label} for label in part])
    return folder


def test_a_folder_of_tfds_is_sliced_as_tfds_does(tmp_path):
    folder = shards(tmp_path / "toy", np.arange(20) // 10, 20)
    info = {"name": "toy", "splits": [{"name": "train", "shardLengths": ["20"]}]}
    image = {"shape": {"dimensions": ["-1", "-1", "3"]}, "dtype": "uint8"}
    features = {"image": {"image": image}, "label": {"classLabel": {"numClasses": "2"}}}
    put(folder / "dataset_info.json", json.dumps(info).encode())
    put(folder / "features.json", json.dumps({"featuresDict": {"features": features}}).encode())
    for stream in (False, True):
        assert labels(pf.load(folder, "train[50%:]", stream=stream)) == [1] * 10


@pytest.mark.parametrize("row_labels", [np.arange(40) // 10, np.arange(3000) % 7])
def test_a_stream_gives_the_same_rows(tmp_path, row_labels):
    ds = pf.from_arrays(image=noise(len(row_labels), 2, 2, 3), label=row_labels)
    pf.pack(ds, tmp_path / "store", shard_rows=len(ds) // 4)
    local, streamed = (pf.load(tmp_path / "store", "train[70%:]", stream=s) for s in (False, True))
    assert streamed.indices.tolist() == local.indices.tolist()
    assert set(labels(streamed)) == set(row_labels)


def test_a_long_sorted_stream_is_refused_with_a_remedy(tmp_path):
    ds = pf.from_arrays(image=noise(3000, 2, 2, 3), label=np.arange(3000) // 100)
    pf.pack(ds, tmp_path / "store", shard_rows=1000)
    with pytest.raises(pf.ConfigError, match="Slice by row counts"):
        pf.load(tmp_path / "store", "train[:80%]", stream=True)
    assert len(pf.load(tmp_path / "store", "train[:1000]", stream=True)) == 1000


@pytest.mark.parametrize("archived", [False, True])
def test_all_gives_a_file_once(tmp_path, archived):
    root = flat_files(tmp_path / "voc", *(f"JPEGImages/{k}.jpg" for k in range(4)))
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox>"
    for k in range(4):
        xml = f"<annotation><object><name>cat</name>{box}</object></annotation>"
        put(root / f"Annotations/{k}.xml", xml.encode())
    for split, ids in {"train": "0 1", "val": "2", "trainval": "0 1 2", "test": "3"}.items():
        put(root / f"ImageSets/Main/{split}.txt", "\n".join(ids.split()).encode())
    if archived:
        files = {str(p.relative_to(tmp_path)): p.read_bytes() for p in root.rglob("*.*")}
        root = put(tmp_path / "voc.tar", tar(files))
    assert sorted(levels(pf.load(root, "all"))) == [0, 1, 2, 3]
    assert len(pf.load(root, "train+trainval")) == 5
