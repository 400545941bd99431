"""A real S3 server."""

import gzip
import os
import shutil
import socket
import uuid

import numpy as np
import pytest
from helpers import (
    encoded,
    finish,
    noise,
    same_batches,
    start,
    write_cifar,
    write_records,
)
from support.streaming import (
    FORMATS,
    expected_batches,
    more_homes,
    most_bytes,
    run_ranks,
    write_shards,
)

import pixfeed as pf
from pixfeed.base.files import size_of
from pixfeed.remote import servers
from pixfeed.streaming import index


@pytest.fixture
def bucket(monkeypatch):
    """The file system of a real S3 server, and the URL of a new bucket on it."""
    if not (endpoint := os.environ.get("PIXFEED_TEST_S3")):
        pytest.skip("PIXFEED_TEST_S3 names no S3 server; .ci/run starts one")
    assert endpoint.startswith("http://127.0.0.1:")
    import s3fs

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "dummy-key",
        "SECRET_ACCESS_KEY": "dummy-secret",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    system = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
    name = f"b{uuid.uuid4().hex}"
    system.mkdir(name)
    return system, f"s3://{name}"


def test_s3_pack_and_load(bucket, ds, home):
    system, url = bucket
    visible = []

    def watch(image):
        visible.append(system.exists(f"{url}/d/manifest.json"))
        return image

    pf.pack(ds.map(pf.transforms.Apply(watch)), f"{url}/d", shard_rows=20)
    assert visible and not any(visible) and len(system.find(f"{url}/d")) == 7
    assert b"dummy" not in system.cat(f"{url}/d/manifest.json")
    children = [
        start("print(pf.load(sys.argv[1]).column('image').sum())", f"{url}/d") for _ in range(2)
    ]
    assert [*map(finish, children)] == [str(ds.column("image").sum())] * 2
    (shard,) = home.glob("remote/*/d/image-00001.npy")
    shard.write_bytes(bytes(shard.stat().st_size))
    same_batches(pf.Loader(pf.load(f"{url}/d"), 8, shuffle=True), pf.Loader(ds, 8, shuffle=True))
    with pytest.raises(pf.ConfigError, match="overwrite"):
        pf.pack(ds, f"{url}/d")
    pf.pack(ds[:5], f"{url}/d", overwrite=True)
    assert len(pf.load(f"{url}/d")) == 5
    system.pipe(f"{url}/d/label-00000.npy", bytes(system.size(f"{url}/d/label-00000.npy")))
    shutil.rmtree(home / "remote")
    with pytest.raises(pf.DownloadError, match=r"label-00000\.npy.*checksum"):
        pf.load(f"{url}/d")


def test_s3_folders_globs_and_data_dir(bucket, tmp_path, home, monkeypatch, ds):
    system, url = bucket
    images, _ = write_cifar(tmp_path)
    for split, k in [("train", 0), ("train", 1), ("test", 0)]:
        write_records(
            tmp_path / f"r/{split}-{k}-of-{1 + (split == 'train')}",
            [{"image": encoded(images[k]), "label": k}],
        )
    system.put(f"{tmp_path}/", url, recursive=True)
    assert pf.load(f"{url}/r", "train").column("label").tolist() == [0, 1] and not list(
        home.glob("remote/*/r/test*")
    )
    assert len(pf.load(f"{url}/r/train-*")) == 2
    np.testing.assert_array_equal(
        pf.load("cifar10", "test", data_dir=url).column("image"), images[50:]
    )
    pf.shift.write(ds, f"{url}/c", types=["contrast"], severities=[1, 2])
    assert len(pf.load(f"{url}/c", "contrast_2")) == 50
    with pytest.raises(pf.DataError, match="nothing does not exist"):
        pf.load(f"{url}/nothing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(pf.DownloadError, match=f"{url}/r") as caught:
        pf.load(f"{url}/r")
    assert "wrong-secret" not in str(caught.value) and "dummy-key" not in str(caught.value)


def test_s3_overwrite_keeps_other_files_and_refuses_the_source(bucket, ds):
    system, url = bucket
    pf.pack(ds, f"{url}/d", shard_rows=20)
    system.pipe({f"{url}/d/NOTES.txt": b"mine", f"{url}/d/val/manifest.json": b"{}"})
    with pytest.raises(pf.ConfigError, match="that ds is read from"):
        pf.pack(pf.load(f"{url}/d")[:5], f"{url}/d", overwrite=True)
    pf.pack(ds[:5], f"{url}/d", overwrite=True)
    assert sorted(name.split("/d/")[1] for name in system.find(f"{url}/d")) == [
        "NOTES.txt", "image-00000.npy", "label-00000.npy", "manifest.json", "val/manifest.json",
    ]  # fmt: skip


@pytest.mark.parametrize("options", [{}, {"config_kwargs": {"max_pool_connections": 4}}])
def test_s3_reads_a_large_file_by_a_signed_address_or_by_ranges(bucket, tmp_path, options):
    system, url = bucket
    np.save(tmp_path / "a.npy", images := noise(6000, 32, 32, 3))
    system.put(str(tmp_path / "a.npy"), f"{url}/a.npy")
    found = pf.load(f"{url}/a.npy", storage_options=options)
    np.testing.assert_array_equal(found.column("image"), images)


def test_s3_gives_an_object_as_it_is_stored_from_any_offset(bucket, monkeypatch):
    system, url = bucket
    system.pipe_file(f"{url}/a b+%é?", stored := gzip.compress(b"text"), ContentEncoding="gzip")
    monkeypatch.setattr(servers.FileSystem, "read", None)  # so only a signed address can serve
    server = servers.server_for(url)
    about = server.info(f"{url}/a b+%é?")
    for offset in (0, 5):
        body = server.read(f"{url}/a b+%é?", offset, about.version)
        assert (body.offset, b"".join(body.blocks), body.about) == (offset, stored[offset:], about)


def test_s3_goes_on_without_signed_addresses_if_they_are_refused(bucket, monkeypatch):
    system, url = bucket
    system.pipe_file(f"{url}/a", b"data")
    asked, sign = [], type(system).sign

    def spoilt(self, path):
        asked.append(path)
        return sign(self, path).replace("Signature=", "Signature=0")

    monkeypatch.setattr(type(system), "sign", spoilt)
    server = servers.server_for(url)
    for _ in range(2):
        assert b"".join(server.read(f"{url}/a", 0, None).blocks) == b"data"
    assert len(asked) == 1


def test_an_s3_server_that_stalls_is_retried_then_named(monkeypatch):
    monkeypatch.setenv("PIXFEED_TIMEOUT", "0.2")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = {
            "endpoint_url": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "key": "dummy-key",
            "secret": "dummy-secret",
            "config_kwargs": {"retries": {"total_max_attempts": 2}},
        }
        with pytest.raises(pf.DownloadError, match=r"s3://b/a\.npy.*ReadTimeout"):
            pf.load("s3://b/a.npy", storage_options=options)


@pytest.mark.parametrize("format", FORMATS)
def test_s3_streams_ten_times_the_limit(bucket, tmp_path, home, format):
    system, url = bucket
    write_shards(tmp_path / "data", format)
    (tmp_path / "data/pixfeed-index.json").unlink(missing_ok=True)
    system.put(f"{tmp_path}/data/", f"{url}/", recursive=True)
    if format in ("webdataset", "tfrecord"):
        assert index.write(url, {}, "local", None).path == f"{url}/pixfeed-index.json"
    limit = size_of(tmp_path / "data") // 10
    with most_bytes(home / "stream") as most:
        ds = pf.load(url, stream=True, cache_limit=limit)
        same_batches(
            *(pf.Loader(it, 12, shuffle="blocks") for it in (ds, pf.load(tmp_path / "data")))
        )
    assert limit / 2 < most[0] <= limit


def test_s3_two_ranks_are_killed_and_four_hosts_go_on(bucket, tmp_path, home):
    system, url = bucket
    write_shards(tmp_path / "data", "store")
    system.put(f"{tmp_path}/data/", f"{url}/", recursive=True)
    total = size_of(tmp_path / "data")
    with most_bytes(home / "stream") as most:
        before, state = run_ranks(url, total // 10, [home, home], stop=13)
    homes = more_homes(home, 4)
    after, _ = run_ranks(url, total, homes, saved=state)  # nothing is evicted, so all can be seen
    assert before + after == expected_batches(tmp_path / "data") and most[0] <= total // 10
    fetched = [
        int(path.stem[-5:]) for own in homes for path in own.glob("stream/*/*/files/image-*")
    ]
    assert set(fetched) == {row // 8 for rows, _ in after for row in rows}
    assert len(fetched) <= 1.1 * len(set(fetched))
