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
