"""What servers ask for, and what they must not be able to do."""

import gzip
import io
import shutil
from urllib.parse import quote

import numpy as np
import pytest
import urllib3
from helpers import encoded, noise, put, tar

import pixfeed as pf
from pixfeed.base import urls
from pixfeed.catalog import entry


def array_file(level, rows=300):
    file = io.BytesIO()
    np.save(file, np.full((rows, 32, 32), level, "u1"))
    return file.getvalue()


def level_at(url, **options):
    (level,) = np.unique(pf.load(url, **options).column("image"))
    return level


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each back-off, which is skipped."""
    asked = []
    monkeypatch.setattr(urllib3.util.retry, "time", type("Clock", (), {"sleep": asked.append}))
    return asked


@pytest.mark.parametrize(
    "link", ["{absolute}", "..%2F..%2F..%2Fmine", "x/%2E%2E/%2E%2E/mine", "../a"]
)
def test_a_link_never_leads_outside_the_mirror(server, home, link):
    mine = put(home / "mine", "precious")
    put(server.root / "d/ok.png", encoded(noise(8, 8, 3)))
    link = link.format(absolute=quote(str(mine), safe=""))
    put(server.root / "d/index.html", f'<a href="ok.png"></a><a href="{link}"></a>')
    server.fallback = b"from the server"
    assert len(pf.load(f"{server.url}/d/", storage_options={})) == 1
    assert mine.read_text() == "precious"
    assert [path.name for path in home.glob("remote/*/d/[!.]*")] == ["ok.png"]


def test_a_table_from_a_server_names_only_its_own_files(server, tmp_path):
    secret = put(tmp_path / "secret.png", encoded(noise(8, 8, 3)))
    put(server.root / "labels.csv", f"file,label\n{secret},1\n")
    with pytest.raises(pf.DataError, match="there is no file"):
        pf.load(f"{server.url}/labels.csv")


def test_urls_that_differ_in_their_query_share_nothing(server, monkeypatch):
    for level in (1, 2):
        put(server.root / "a.npy", array_file(level))
        assert level_at(f"{server.url}/a.npy?id={level}&X-Amz-Date=1&X-Amz-Signature=1") == level
    monkeypatch.setenv("PIXFEED_OFFLINE", "1")
    assert [level_at(f"{server.url}/a.npy?id={level}") for level in (1, 2)] == [1, 2]
    assert urls.identity("abfss://a@x/d", None) != urls.identity("abfss://b@x/d", None)
    before = urls.identity("s3://b/d", None)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    assert urls.identity("s3://b/d", None) != before


@pytest.mark.parametrize("headers", [{}, {"Last-Modified": "now"}, {"ETag": 'W/"1"'}])
def test_with_no_version_a_file_is_fetched_again(server, headers):
    server.versioned, server.headers = False, headers
    put(server.root / "a.npy", array_file(1, rows=9000))
    opened = pf.load(f"{server.url}/a.npy")
    assert level_at(f"{server.url}/a.npy") == opened[0]["image"].max() == 1
    put(server.root / "a.npy", array_file(2, rows=9000))
    assert level_at(f"{server.url}/a.npy") == 2


def test_a_transfer_with_no_checksum_resumes_only_the_same_version(server, waits):
    put(server.root / "a.npy", array_file(1))
    server.faults = [None] + ["drop"] * 3
    with pytest.raises(pf.DownloadError):
        level_at(f"{server.url}/a.npy")
    put(server.root / "a.npy", array_file(2))
    server.faults, server.requests = [None, "drop"], []
    assert level_at(f"{server.url}/a.npy") == 2
    assert [asked is not None for _, asked in server.requests] == [False, True, True]
    assert server.seen[-1]["If-Range"] and server.sent[-1] < 0.6 * len(array_file(2))


def test_connections_that_always_die_still_deliver(server, waits):
    put(server.root / "a.npy", array_file(3, rows=2000))
    server.most_bytes = 200_000
    assert level_at(f"{server.url}/a.npy") == 3 and len(server.requests) > 10


def test_a_busy_server_gets_the_wait_it_asks_for_or_a_minute(server, waits):
    put(server.root / "a.npy", array_file(1))
    server.faults, server.headers = [429], {"Retry-After": "7"}
    assert level_at(f"{server.url}/a.npy") == 1 and waits == [7]
    server.faults, server.headers = [503] * 20, {}
    with pytest.raises(pf.DownloadError, match="HTTP 503"):
        level_at(f"{server.url}/a.npy")
    assert 55 < sum(waits[1:]) < 70


def test_the_agent_and_the_users_headers_are_sent(server):
    put(server.root / "d/a/0.png", encoded(noise(8, 8, 3)))
    pf.load(f"{server.url}/d", storage_options={"headers": {"Authorization": "Bearer dummy"}})
    assert {(seen["User-Agent"], seen["Authorization"]) for seen in server.seen} == {
        (f"pixfeed/{pf.__version__}", "Bearer dummy")
    }


def test_403_is_an_absence_while_probing(server, ds):
    pf.pack(ds, server.root / "train.pack")
    put(server.root / "data/cifar10/test_batch.bin", bytes(3073))
    server.missing = 403
    assert len(pf.load(f"{server.url}/train.pack")) == 50
    assert len(pf.load("cifar10", "test", data_dir=f"{server.url}/data")) == 1
    with pytest.raises(pf.DownloadError, match=r"other\.npy.*403"):
        pf.load(f"{server.url}/other.npy")


def test_content_encoding_is_undone_except_for_a_gz_file(server):
    image = encoded(noise(8, 8, 3))
    put(server.root / "a.png", gzip.compress(image))
    put(server.root / "a.npy.gz", gzip.compress(array_file(4)))
    server.headers = {"Content-Encoding": "gzip"}
    np.testing.assert_array_equal(pf.load(f"{server.url}/a.png")[0]["image"], noise(8, 8, 3))
    assert level_at(f"{server.url}/a.npy.gz") == 4


def test_a_web_page_is_called_one(server):
    put(server.root / "view.html", "<html>Download anyway?</html>")
    with pytest.raises(pf.DataError, match="is a web page"):
        pf.load(f"{server.url}/view.html")


def test_what_the_server_has_lost_or_half_given_is_not_used(server, monkeypatch, waits):
    for name in ("a/0", "b/0", "c/0"):
        put(server.root / f"d/{name}.png", encoded(noise(100, 100, 3)))
    assert pf.load(f"{server.url}/d").classes == ["a", "b", "c"]
    shutil.rmtree(server.root / "d/b")
    assert pf.load(f"{server.url}/d").classes == ["a", "c"]
    put(server.root / "d/a/1.png", encoded(noise(200, 200, 3)))
    server.most_bytes, server.ranges = 70_000, False
    with pytest.raises(pf.DownloadError, match=r"1\.png"):
        pf.load(f"{server.url}/d")
    monkeypatch.setenv("PIXFEED_OFFLINE", "1")
    with pytest.raises(pf.DownloadError, match="only partly cached"):
        pf.load(f"{server.url}/d")


def test_cifar_comes_from_kerass_mirror_and_a_users_mirror_may_have_the_other_form(
    tmp_path, monkeypatch
):
    for name in ("cifar10", "cifar100"):
        found = pf.catalog.get(name)
        assert "tf-keras-datasets" in found.files[found.splits["train"][0]].urls[0]
    archive = put(
        tmp_path / "cifar10/cifar-10-binary.tar.gz", tar({"c/test_batch.bin": bytes(3073)})
    )
    known = pf.catalog.File(sha256=pf.base.files.checksum(archive))
    monkeypatch.setitem(entry.get("cifar10").files, archive.name, known)
    monkeypatch.setenv("PIXFEED_MIRROR", str(tmp_path))
    assert len(pf.load("cifar10", "test")) == 1


def test_room_is_checked_before_unpacking(tmp_path, monkeypatch):
    put(tmp_path / "a.npy.gz", gzip.compress(array_file(1, rows=3000)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 2_000_000))
    with pytest.raises(pf.DataError, match=r"Unpacking .*a\.npy\.gz needs 3\.1 MB"):
        pf.load(tmp_path / "a.npy.gz")
