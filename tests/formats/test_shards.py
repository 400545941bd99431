"""Nothing in Parquet, TFRecord or WebDataset shards is dropped, and no splits are merged."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encoded, put, tar, write_records
from support.reading import labels, levels, told

import pixfeed as pf
from pixfeed.formats.containers import archives
from pixfeed.formats.containers.members import Member

pytestmark = pytest.mark.filterwarnings("error::pixfeed.PixfeedWarning")

FILES = [encoded(np.full((4, 4, 3), level, "u1")) for level in range(3)]


def parquet(path, **columns):
    pq.write_table(pa.table(columns), put(path, b""))
    return path


def test_parquet_lists_structs_and_categories(tmp_path):
    objects = [{"bbox": [[1.0, 2, 3, 4]], "kind": ["cup"]}, {"bbox": [], "kind": []}]
    kinds = pa.array(["dog", "cat"]).dictionary_encode()
    path = parquet(
        tmp_path / "a.parquet",
        image=FILES[:2],
        label=kinds,
        tags=[[0, 2], [1]],
        objects=objects,
        depth=FILES[1:],
    )
    ds = pf.load(path)
    assert list(ds.columns) == ["image", "label"] and labels(ds) == [1, 0]
    assert ds.column("objects.kind") == [["cup"], []] and ds.column("objects.bbox")[1].shape == (
        0,
        4,
    )
    assert ds.column("depth")[:, 0, 0, 0].tolist() == [1, 2]
    assert labels(pf.load(path, label_column="tags")) == [[1, 0, 1], [0, 1, 0]]
    pf.pack(ds, tmp_path / "pack")
    assert list(pf.load(tmp_path / "pack").spare) == list(ds.spare)


def test_splits_of_any_name_stay_apart_and_are_numbered_alike(tmp_path):
    names = {"train": ["ant", "bee"], "test": ["bee"], "test_hard": ["bee"], "contrast": ["ant"]}
    for split, own in names.items():
        parquet(
            tmp_path / f"a/data/{split}-00000-of-00001.parquet", image=FILES[: len(own)], label=own
        )
        parquet(tmp_path / f"b/{split}/0000.parquet", image=FILES[: len(own)], label=own)
    expected = {"train": [0, 1], "test": [1], "test_hard": [1], "contrast": [0]}
    for source in (tmp_path / "a", tmp_path / "b", f"{tmp_path}/b/*/*.parquet"):
        assert {split: labels(pf.load(source, split)) for split in pf.splits(source)} == expected
    assert labels(pf.load(tmp_path / "a/data/test-00000-of-00001.parquet")) == [1]


def test_img2datasets_outputs(tmp_path):
    about = {
        "key": ["00", "01", "02"],
        "status": ["success", "failed_to_download", "success"],
        "caption": list("abc"),
    }
    parquet(tmp_path / "parquet/00000.parquet", jpg=[FILES[0], None, FILES[2]], **about)
    for kind in ("tar", "files"):
        parquet(tmp_path / kind / "00000.parquet", **about)
        put(tmp_path / kind / "00000_stats.json", "{}")
    members = {}
    for k in (0, 2):
        members |= {f"0{k}.jpg": FILES[k], f"0{k}.json": json.dumps({"caption": "abc"[k]}).encode()}
        put(tmp_path / f"files/00000/0{k}.jpg", FILES[k])
    put(tmp_path / "tar/00000.tar", tar(members))
    assert pf.load(tmp_path / "tar").column("json.caption").tolist() == ["a", "c"]
    for kind in ("parquet", "files"):
        ds = told("left out 1 rows", tmp_path / kind)
        assert levels(ds) == [0, 2] and ds.column("caption").tolist() == ["a", "c"]


def test_webdatasets_other_fields(tmp_path):
    members = {}
    for k in range(2):
        np.save(array := io.BytesIO(), np.float32([k, 0.5]))
        about = json.dumps({"kind": ["dog", "cat"][k], "score": {"mean": k / 2}}).encode()
        members |= {f"{k}.png": FILES[k], f"{k}.depth.png": FILES[2], f"{k}.json": about}
        members |= {f"{k}.npy": array.getvalue(), f"{k}.txt": b"no. %d" % k}
    path = put(tmp_path / "0.tar", tar(members))
    ds = pf.load(path, label_key="kind", columns=["json.score.mean"])
    assert labels(ds) == [1, 0] and ds[1]["json.score.mean"] == 0.5
    assert ds.column("npy").tolist() == [[0, 0.5], [1, 0.5]] and ds.column("txt")[1] == "no. 1"
    assert ds.column("depth.png")[:, 0, 0, 0].tolist() == [2, 2]
    assert json.loads(pf.load(path, columns=["json"])[0]["json"])["kind"] == "dog"
    with pytest.raises(pf.ConfigError, match="Did you mean 'kind'"):
        pf.load(path, label_key="knid")


def test_tfrecord_features_of_any_length(tmp_path):
    examples = [
        {
            "image": FILES[k],
            "label": [k],
            "xmin": [0.5] * k,
            "words": [b"a"] * (k + 1),
            "id": [b"n"],
            "depth": FILES[2],
        }
        for k in range(3)
    ]
    ds = pf.load(write_records(tmp_path / "a.tfrecord", examples), columns=["xmin"])
    assert [row.tolist() for row in pf.Loader(ds, 3).peek()["xmin"]] == [[], [0.5], [0.5] * 2]
    assert ds.column("words")[1] == ["a", "a"] and ds.column("id").tolist() == ["n"] * 3
    assert list(ds.spare) == ["depth", "id", "words"] and ds.column("depth").max() == 2


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_is_listed_as_tarfile_lists_it(tmp_path, format):
    names = ["a.txt", "é.txt", "n" * 100, f"{'folder' * 15}/{'b' * 60}.txt"]
    with tarfile.open(path := tmp_path / "a.tar", "w", format=format) as archive:
        for number, name in enumerate(names):
            (member := tarfile.TarInfo(name)).size = 300 * number
            archive.addfile(member, io.BytesIO(bytes(member.size)))
    with tarfile.open(path) as archive:
        expected = [(member.name, member.offset_data, member.size) for member in archive]
    assert [found[:3] for found in archives.contents(Member.of(path))] == expected
    damaged = bytearray(path.read_bytes())
    damaged[expected[1][1] - 512] ^= 1  # a letter of the second name
    with pytest.raises(pf.DataError, match="truncated or damaged"):
        list(archives.contents(Member.of(put(tmp_path / "b.tar", damaged))))
