"""TFRecords, and real containers of each kind."""

import shutil

import numpy as np
import pytest
from helpers import encoded, photo, put, python, write_records
from support.image_formats import FILES, IMAGES, holds

import pixfeed as pf


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tfrecord(tmp_path, compression):
    for shard in range(2):
        rows = [
            {"image/encoded": FILES[k], "image/class/label": k + 1}
            for k in range(3 * shard, 3 * shard + 3)
        ]
        write_records(tmp_path / f"a/train-0000{shard}-of-00002", rows, compression)
    holds(pf.load(tmp_path / "a"), range(6), list(range(6)))
    path = write_records(
        tmp_path / "b", [{"p": FILES[0], "q": -1, "r": 0.5, "s": IMAGES[0].tobytes()}], compression
    )
    ds = pf.load(path, label_key="q", columns=["r"])
    holds(ds, [0], [-1])
    assert ds[0]["r"] == 0.5
    holds(pf.load(path, image_key="s", label_key="q", shape=(5, 7, 3)), [0], [-1])
    (tmp_path / "a/train-00000-of-00002").unlink()
    with pytest.raises(pf.DataError, match="train-00000-of-00002"):
        pf.load(tmp_path / "a")


def test_damaged_tfrecords_name_the_record(tmp_path):
    data = write_records(tmp_path / "a", [{"image": FILES[0], "label": 1}] * 3).read_bytes()
    for bad, message in [
        (data[:-5], "record 2 .*truncated"),
        (data[:-30] + b"x" + data[-29:], "record 2 .*wrong CRC"),
    ]:
        with pytest.raises(pf.DataError, match=rf"bad\.tfrecord: {message}"):
            pf.load(put(tmp_path / "bad.tfrecord", bad))


def test_many_shards_need_few_open_files(tmp_path):
    first = write_records(
        tmp_path / "r/train-00000-of-00150", [{"image": encoded(photo(99, 99)), "label": 1}]
    )
    for k in range(1, 150):
        shutil.copy(first, first.with_name(f"train-{k:05}-of-00150"))
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        pf.pack(pf.load(sys.argv[1]), sys.argv[2], shard_rows=1)
        print([len(list(pf.Loader(pf.load(path), 5, threads=4))) for path in sys.argv[1:]])
    """
    assert python(code, tmp_path / "r", tmp_path / "p") == "[30, 30]"


def test_a_missing_extra_names_the_install_command():
    code = """
        sys.modules["torch"] = None
        try:
            pf.Loader(pf.load("shapes"), 1, framework="torch")
        except pf.ConfigError as error:
            print(str(error).rpartition(": ")[2])
    """
    assert python(code).splitlines() == ["pip install torch"]


def test_real_containers(shared, written):
    digits = pf.load(shared / "mnist")[10:100]
    sample = pf.load(shared / "webdataset/sample.tgz", channels=1)
    for name in ("image", "label"):
        np.testing.assert_array_equal(sample.column(name), digits.column(name))
    records = pf.load(written / "imagenet-tfrecord")
    assert (records.column("label") + 1).tolist() == [
        1,
        406,
        331,
        336,
        452,
        101,
        291,
        551,
        676,
        726,
        301,
        686,
    ]
    assert [int(records[k]["image"].sum()) for k in range(3)] == [
        58_590_576,
        30_262_209,
        17_576_897,
    ]
    table = [
        line.split("\t")
        for line in (shared / "imagenet-200/classes.tsv").read_text().splitlines()[1:]
    ]
    photos = pf.load(shared / "imagenet-200/images", classes="imagenet")
    assert photos.classes == [row[0] for row in table] and photos.column("label")[:3].tolist() == [
        0,
        5,
        10,
    ]
    truth = shared / "imagenet-200/ilsvrc2012_validation_labels.txt"
    val = pf.load(shared / "tfds-fake/imagenet2012", "validation", labels=truth)
    assert [val.classes[k] for k in val.column("label")] == truth.read_text().split()[:10]
    for path, sizes in {
        "imagenet2012": {"train": 100},
        "celeb_a": {"train": 3, "validation": 2, "test": 1},
        "dmlab": {"test": 2},
        "imagenette/imagenette2-160": {"train": 4, "validation": 4},
    }.items():
        for split, rows in sizes.items():
            assert len(list(pf.load(shared / "tfds-fake" / path, split))) == rows
    assert pf.load(shared / "tfrecord/cifar10", "test").column("image").shape == (4, 32, 32, 3)
