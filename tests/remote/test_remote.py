"""Sources on an HTTP server."""

import collections
import shutil

import numpy as np
import pytest
from helpers import (
    encoded,
    noise,
    put,
    same_batches,
)

import pixfeed as pf
from pixfeed.base import urls


def test_http_stores_files_and_folders(server, ds, monkeypatch):
    pf.pack(ds, server.root / "s", shard_rows=20)
    np.save(server.root / "a b.npy", noise(3, 4, 4))
    for k in range(3):
        put(server.root / f"pets/c {k}/{k}.png", encoded(noise(4, 4, 3)))
    same_batches(
        pf.Loader(pf.load(f"{server.url}/s"), 8, shuffle=True), pf.Loader(ds, 8, shuffle=True)
    )
    assert len(pf.load(f"{server.url}/a%20b.npy?token=1")) == 3 and pf.load(
        f"{server.url}/pets"
    ).classes == ["c 0", "c 1", "c 2"]
    np.save(server.root / "a b.npy", noise(5, 4, 4))
    assert len(pf.load(f"{server.url}/a%20b.npy")) == 5
    monkeypatch.setenv("PIXFEED_OFFLINE", "1")
    server.requests.clear()
    assert len(pf.load(f"{server.url}/s")) == 50 and not server.requests


@pytest.mark.parametrize("fault", ["drop", "stall"])
def test_a_bad_server_is_retried_then_named_without_secrets(server, home, monkeypatch, fault):
    monkeypatch.setenv("PIXFEED_TIMEOUT", "0.2")
    np.save(server.root / "a.npy", noise(300, 32, 32))
    url = server.url.replace("//", "//me:hunter2@") + "/a.npy?signature=hunter3"
    server.faults = [None] + [fault] * 9
    with pytest.raises(pf.DownloadError, match=r"127\.0\.0\.1:\d+/a\.npy.*3 attempts") as caught:
        pf.load(url)
    assert "hunter" not in str(caught.value) and not list(home.glob("remote/*/*/a.npy"))
    server.faults = [None, fault]
    assert (
        "hunter" not in repr(found := pf.load(url)) + found.column("path")[0] and len(found) == 300
    )


def test_too_little_disk_is_said_first(server, monkeypatch, home):
    np.save(server.root / "a.npy", noise(300, 32, 32))
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: collections.namedtuple("Usage", "free")(1000)
    )
    with pytest.raises(pf.DataError, match=r"needs .* of disk space"):
        pf.load(f"{server.url}/a.npy")
    assert not list(home.glob("remote/*/*/*"))


@pytest.mark.parametrize("stream", [False, True])
def test_credentials_reach_no_message_name_or_note(server, ds, home, stream):
    pf.pack(ds, server.root / "s")
    url, secret = f"{server.url}/s", "t0ps3cr3t"
    options = {"headers": {"Authorization": f"Bearer {secret}\n"}}
    assert len(pf.load(url, stream=stream, storage_options=options)) == 50
    assert server.seen[-1]["Authorization"] == f"Bearer {secret}"
    with pytest.raises(pf.DownloadError) as caught:
        pf.load(url, stream=stream, storage_options={"headers": {"X-Key": f"{secret}\nmore"}})
    shown = [str(caught.value)]
    for address in (f"{url}?opensesame", url.replace("//", "//me:open sesame@")):
        found = pf.load(address, stream=stream)
        assert found[0]["label"] == 0
        shown += [repr(found), repr(found.info)]
        with pytest.raises(pf.PixfeedError) as caught:
            pf.load(address.replace("/s", "/absent"), stream=stream)
        shown.append(str(caught.value))
    shown += [f"{path} {path.read_text()}" for path in home.glob("[rs]*/**/*.json")]
    assert not [text for text in shown if secret in text or "sesame" in text]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:a/b c@host/x", "https://host/x"),
        ("http://host:80/x failed, so mail a@b.org", "http://host:80/x failed, so mail a@b.org"),
        ("s3://bucket/part-?.tar", "s3://bucket/part-?.tar"),
        ("hf://datasets/a/b@main", "hf://datasets/a/b@main"),
        ("retries exceeded with url: /x?abc (refused)", "retries exceeded with url: /x (refused)"),
    ],
)
def test_what_is_hidden_in_an_address(text, shown):
    assert urls.redact(text) == shown


def test_a_redirect_that_leads_nowhere_is_not_the_file(server):
    np.save(server.root / "a.npy", noise(3, 4, 4))
    server.always["a.npy"] = 301
    with pytest.raises(pf.DownloadError, match="HTTP 301"):
        pf.load(f"{server.url}/a.npy")
