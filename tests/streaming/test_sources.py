"""A streamed source gives what the same files give from a disk."""

import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, encoded, noise, photo, put, same_batches, tar, write_records
from support.streaming import FORMATS, write_shards

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.base.files import size_of
from pixfeed.base.memory import Workspace
from pixfeed.dataset.nodes import Request
from pixfeed.streaming import index

PNG = encoded(noise(5, 6, 3))


def indexed(source, out=None, **options):
    return index.write(str(source), options, "local", out)


def assert_same(streamed, local):
    assert (len(streamed), streamed.classes) == (len(local), local.classes)
    assert (list(streamed.columns), list(streamed.spare)) == (
        list(local.columns),
        list(local.spare),
    )
    assert streamed.roles == local.roles
    for name in (*local.columns, *local.spare, "size"):
        for ours, theirs in zip(streamed.select(name), local.select(name), strict=True):
            np.testing.assert_array_equal(ours[name], theirs[name], strict=True)


@pytest.mark.parametrize("format", FORMATS)
def test_each_format(server, format):
    write_shards(server.root / "data", format, shards=3, rows=2, side=12)
    streamed, local = pf.load(f"{server.url}/data", stream=True), pf.load(server.root / "data")
    assert_same(pickle.loads(pickle.dumps(streamed)), local)
    assert all(path.startswith(f"{server.url}/data/") for path in streamed.column("path"))
    states = [pf.Loader(ds, 2, shuffle="blocks").state_dict() for ds in (streamed, local)]
    assert states[0] == states[1]
    grey = (
        pf.load(at, channels=1, **more)
        for at, more in ((f"{server.url}/data", {"stream": True}), (server.root / "data", {}))
    )
    assert np.array_equal(*(ds.column("image") for ds in grey))


@pytest.mark.parametrize(
    "store", sorted(ROOT.glob("tests/fixtures/version*/*/manifest.json")), ids=str
)
def test_the_stores_of_every_version(store):
    assert_same(pf.load(store.parent, stream=True), pf.load(store.parent))


@pytest.mark.parametrize(
    "options", [{"codec": "jpeg"}, {"codec": "original"}, {"format": "tfrecord"}]
)
def test_a_store_with_photographs_text_and_boxes(server, tmp_path, options):
    paths = [put(tmp_path / f"{k}.jpg", encoded(photo(200, 220 + k, k), "JPEG")) for k in range(6)]
    boxes = [np.tile(np.float32([5, 6, 90, 99]), (k % 3, 1)) for k in range(6)]
    ds = pf.from_arrays(image=pf.files(paths), boxes=boxes, note=["é" * k for k in range(6)])
    for split in ("train", "val"):
        pf.pack(ds.with_roles(boxes="boxes"), server.root / "data" / split, shard_rows=2, **options)
    assert pf.splits(f"{server.url}/data", stream=True) == ["train", "val"]
    streamed = pf.load(f"{server.url}/data", "val", stream=True)
    assert not [name for name, _ in server.requests if "-0000" in name]
    assert_same(streamed, local := pf.load(server.root / "data", "val"))
    loaders = (
        pf.Loader(it.map(T.RandomResizedCrop(32)), 3, shuffle="blocks", pad_lists=2)
        for it in (streamed, local)
    )
    same_batches(*map(list, loaders))


def test_a_streamed_store_decodes_with_its_jpeg_index(server, tmp_path):
    path = put(tmp_path / "a.jpg", encoded(noise(200, 200, 3), "JPEG"))
    pf.pack(pf.from_arrays(image=pf.files([path] * 2)), server.root / "data", codec="original")
    for ds in (pf.load(server.root / "data"), pf.load(f"{server.url}/data", stream=True)):
        images = ds.node.fetch(np.arange(2), ["image"], Request(Workspace()))["image"]
        assert images[0].slot and images[1].slot


def write_named(folder, format):
    """No shard has all the classes, and only training has "bee"."""
    for name, labels in {
        "train-0": ["dog", "dog"],
        "train-1": ["bee", "cat"],
        "val-0": ["dog", "cat"],
    }.items():
        if format == "parquet":
            table = pa.table({"image": [PNG] * 2, "label": labels})
            pq.write_table(table, put(folder / f"{name}.parquet", b""))
        else:
            members = {
                f"{k}.{end}": v
                for k in (0, 1)
                for end, v in (("png", PNG), ("cls", labels[k].encode()))
            }
            put(folder / f"{name}.tar", tar(members))


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_class_names_are_numbered_over_all_shards_or_not_at_all(server, format):
    write_named(server.root / "data", format)
    url = f"{server.url}/data"
    with pytest.raises(pf.PixfeedError, match="pixfeed index"):
        pf.load(url, "val", stream=True)
    if format == "parquet":
        ds = pf.load(url, "val", stream=True, classes=["dog", "cat"])
        assert ds.column("label").tolist() == [0, 1]
    indexed(server.root / "data")
    for split in ("train", "val"):
        assert_same(pf.load(url, split, stream=True), pf.load(server.root / "data", split))
    assert pf.load(url, "val", stream=True).column("label").tolist() == [2, 1]
    with pytest.raises(pf.ConfigError, match=r"lacks 'bee'.*train-1"):
        pf.load(url, "train", stream=True, classes=["cat", "dog"]).column("label")


def test_hugging_faces_parquet_opens_from_its_footers(server):
    features = {"label": {"_type": "ClassLabel", "names": ["no", "yes"]}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    for k, rows in enumerate((3, 0, 2)):
        columns = {
            "img": pa.array(
                [{"bytes": PNG, "path": None}] * rows,
                pa.struct({"bytes": pa.binary(), "path": pa.string()}),
            ),
            "label": pa.array([k // 2] * rows, pa.int32()),
            "caption": pa.array([f"shard {k}"] * rows, pa.string()),
            "is_good": pa.array([True] * rows, pa.bool_()),
        }
        pq.write_table(pa.table(columns, metadata=about), server.root / f"part-{k}.parquet")
    streamed = pf.load(f"{server.url}/part-{{0..2}}.parquet", stream=True)
    assert all(asked for name, asked in server.requests if name.endswith("parquet"))
    assert_same(streamed, pf.load(server.root))


def test_nested_columns_come_from_a_sample_shard(server):
    for k in range(2):
        table = pa.table({"image": [PNG] * 2, "objects": [{"area": [1.5] * k}, {"area": [2.5]}]})
        pq.write_table(table, server.root / f"{k}.parquet")
    ds = pf.load(f"{server.url}/*.parquet", stream=True, columns=["objects.area"])
    assert [row.tolist() for row in ds.column("objects.area")] == [[], [2.5], [1.5], [2.5]]


def test_an_index_follows_compressed_and_empty_shards_and_unlike_fields(server):
    put(server.root / "a-0.tar.gz", tar({"0.png": PNG, "0.json": b'{"n": 1, "odd": 1}'}, "w:gz"))
    put(server.root / "a-1.tar.gz", b"")
    put(server.root / "a-2.tar.gz", tar({"1.png": PNG, "1.json": b'{"n": 2.5}'}, "w:gz"))
    assert indexed(server.root)[1:] == (3, 2)
    ds = pf.load(f"{server.url}/a-{{0..2}}.tar.gz", stream=True)
    assert "json.odd" in ds.assumptions[0].what
    assert ds.column("json.n").tolist() == [1, 2.5]


def test_where_an_index_is_kept(server, tmp_path):
    for k in range(2):
        write_records(server.root / f"data/{k}.tfrecord", [{"image": PNG, "label": k}] * 2, "GZIP")
    url = f"{server.url}/data"
    with pytest.raises(pf.DataError, match=r"0\.tfrecord is not in the index.*pixfeed index"):
        pf.load(url, stream=True)
    indexed(url, tmp_path / "mine.json")
    assert len(pf.load(url, stream=True, index=tmp_path / "mine.json")) == 4
    assert "indexes" in indexed(url).path  # a web server takes no files
    assert pf.load(url, stream=True).column("label").tolist() == [0, 0, 1, 1]
    shutil.copy(server.root / "data/0.tfrecord", server.root / "data/2.tfrecord")
    with pytest.raises(pf.DataError, match=r"2\.tfrecord is not in the index"):
        pf.load(url, stream=True)
    indexed(server.root / "data")
    server.missing = 403  # no listing
    assert len(pf.load(url, stream=True)) == len(pf.load(server.root / "data")) == 6
    put(server.root / "data/pixfeed-index.json", '{"format": "pixfeed-index", "version": 1}')
    with pytest.raises(pf.DataError, match=r"pixfeed-index\.json is damaged"):
        pf.load(url, stream=True)


def test_a_bad_image_is_named_by_its_address(server):
    table = pa.table({"image": [PNG, PNG[:40]]})
    pq.write_table(table, server.root / "a.parquet")
    with pytest.raises(pf.DataError, match=f"{server.url}/a.parquet, row 1"):
        list(pf.Loader(pf.load(f"{server.url}/a.parquet?sig=secret", stream=True), 2))


def renamed_store(folder, name):
    """A store whose file of images has this name."""
    pf.pack(pf.from_arrays(image=noise(3, 4, 4, 3)), folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    entry = manifest["shards"][0]["files"]["image"]["data"]
    (folder / entry["name"]).rename(folder / name)
    entry["name"] = name
    put(folder / "manifest.json", json.dumps(manifest))


@pytest.mark.parametrize("name", ["ready.json", "cache", "files", "rows.pickle"])
def test_a_fetched_file_never_replaces_one_of_the_caches_own(server, name):
    renamed_store(server.root / "data", name)
    for _ in range(2):
        ds = pf.load(f"{server.url}/data", stream=True)
        np.testing.assert_array_equal(ds.column("image"), noise(3, 4, 4, 3))
    assert server.requests.count((f"data/{name}", None)) == 1


@pytest.mark.parametrize("name", [".unfinished", ".manifest.json.checked", ".manifest.json.lock"])
def test_a_mirror_refuses_the_names_of_its_own_notes(server, name):
    renamed_store(server.root / "data", name)
    with pytest.raises(pf.DataError, match="a name that the cache uses"):
        pf.load(f"{server.url}/data")


def write_odd_shards(folder, format):
    """Files whose rows cannot be read in place."""
    big = encoded(noise(200, 200, 3))
    if format == "gzip":
        put(folder / "0.tar.gz", tar({"0.png": big, "0.cls": b"3"}, "w:gz"))
    else:
        table = pa.table({"image": [big], "label": ["cat"], "box": [{"sides": [1, 2]}]})
        with pa.ipc.new_stream(put(folder / "0.arrow", b""), table.schema) as writer:
            writer.write(table)
    indexed(folder)


@pytest.mark.parametrize("format", [*FORMATS, "gzip", "arrow"])
def test_a_cached_shard_opens_again_with_no_pickle_fetch_or_second_copy(
    server, home, monkeypatch, format
):
    if format in FORMATS:
        write_shards(server.root / "data", format, shards=2, rows=4)
    else:
        write_odd_shards(server.root / "data", format)
    local = pf.load(server.root / "data")
    ds = pf.load(f"{server.url}/data", stream=True)
    local.column("image"), ds.column("image")
    server.requests.clear()
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    assert_same(ds, local)
    assert not server.requests
    assert size_of(home / "stream") < 1.2 * size_of(server.root / "data")


def test_bad_arguments(server, monkeypatch):
    put(server.root / "cat/1.png", PNG)
    for source, options, words in (
        ("cifar10", {"stream": True}, "URL or path"),
        (server.url, {"cache_limit": "1GB"}, "stream=True"),
        (server.url, {"stream": True, "cache_limit": "lots"}, "cache_limit"),
        (server.url, {"stream": True, "skip_bad": True}, "skip_bad"),
        (server.url, {"stream": True}, "no store"),
        (f"{server.url}/none", {"stream": True}, "does not exist"),
        (f"{server.url}/none.parquet", {"stream": True}, "does not exist"),
    ):
        with pytest.raises(pf.PixfeedError, match=words):
            pf.load(source, **options)
    monkeypatch.setenv("PIXFEED_OFFLINE", "1")
    with pytest.raises(pf.DownloadError, match="PIXFEED_OFFLINE"):
        pf.load(server.url, stream=True)


def test_a_folder_that_tfds_prepared(shared):
    folder = shared / "tfds-prepared/mnist"
    assert_same(pf.load(folder, "test", stream=True)[::500], pf.load(folder, "test")[::500])
