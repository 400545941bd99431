"""What is fetched and what is kept, against a real server and with real processes."""

import os
import shutil
import threading

import numpy as np
import pytest
from helpers import python, same_batches, start
from support.streaming import (
    FORMATS,
    expected_batches,
    more_homes,
    most_bytes,
    run_ranks,
    write_shards,
)

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.base.files import size_of


@pytest.fixture
def served(server):
    def serve(format="store", **options):
        write_shards(server.root / "data", format, **options)
        server.latency = 0.004
        return f"{server.url}/data", size_of(server.root / "data")

    return serve


def shards_fetched(server):
    names = (name for name, asked in server.requests if not asked and "image-" in name)
    return [int(name[-9:-4]) for name in names]


@pytest.mark.parametrize(("format", "threads"), [("store", 0), *((it, 3) for it in FORMATS)])
def test_ten_times_the_limit(served, server, home, format, threads):
    url, total = served(format)
    chain, options = (T.RandomResizedCrop(24), T.RandomFlip()), {"shuffle": "blocks", "seed": 5}
    local = pf.Loader(pf.load(server.root / "data").map(chain), 12, **options)
    with most_bytes(home / "stream") as most:
        ds = pf.load(url, stream=True, cache_limit=total // 10)
        assert sum(server.sent) < 0.02 * total
        loader = pf.Loader(ds.map(chain), 12, threads=threads, **options)
        loader.peek()
        assert sum(server.sent) < total * (0.02 + 6 / 64)  # a window of 4, and any shared edges
        for _ in range(2 if format == "store" else 1):
            same_batches(list(loader), list(local))
            assert 0.85 * total < sum(server.sent) <= 1.1 * total
            server.sent.clear()
    assert total / 20 < most[0] <= total // 10


@pytest.mark.parametrize("format", ["store", "parquet"])
def test_two_ranks_share_the_limit(served, server, home, format):
    url, total = served(format)
    with most_bytes(home / "stream") as most:
        batches, _ = run_ranks(url, total // 10, [home, home])
    assert batches == expected_batches(server.root / "data")
    assert most[0] <= total // 10 and sum(server.sent) <= 1.1 * total


def test_four_hosts_each_fetch_their_share(served, server, home):
    url, total = served("tfrecord")
    batches, _ = run_ranks(url, total // 10, more_homes(home, 4))
    assert batches == expected_batches(server.root / "data")
    assert sum(server.sent) <= 1.15 * total


def test_a_killed_job_resumes_on_other_ranks_and_fetches_nothing_behind_it(served, server, home):
    url, total = served()
    expected = expected_batches(server.root / "data")
    before, state = run_ranks(url, total // 10, [home, home], stop=13)
    server.requests.clear()
    after, _ = run_ranks(url, total // 10, [home], saved=state)  # the dead hold nothing
    assert before + after == expected
    assert set(shards_fetched(server)) <= {row // 8 for rows, _ in after for row in rows}


def test_shards_are_fetched_ahead_but_only_so_far(served, server):
    url, _ = served(rows=40, side=16)
    batches = iter(pf.Loader(pf.load(url, stream=True), 4, shuffle="blocks", threads=0))
    for _ in range(12):  # all from the first four shards
        next(batches)
    for _ in range(3000):
        if len(shards_fetched(server)) < 8:
            threading.Event().wait(0.01)
    batches.close()
    assert len(shards_fetched(server)) == 8


def test_a_shard_that_another_process_has_open_is_not_evicted(served, server, home, monkeypatch):
    url, total = served(shards=8, rows=16)
    holder = start(
        """
        import sys, pixfeed as pf
        ds = pf.load(sys.argv[1], stream=True, cache_limit=int(sys.argv[2]))
        batches = iter(pf.Loader(ds, 2, shuffle="blocks", window=2))
        print(*next(batches)["index"] // 16, flush=True)
        import time; time.sleep(400)
        """,
        url,
        limit := total // 3,
    )
    try:
        held = set(map(int, holder.stdout.readline().split()))
        row = 16 * min(set(range(8)) - held)
        monkeypatch.setenv("PIXFEED_TIMEOUT", "0.2")
        ds = pf.load(url, stream=True, cache_limit=limit)
        with pytest.raises(pf.ConfigError, match="other ranks or jobs"):
            ds[row]
        assert {int(path.stem[-5:]) for path in home.glob("stream/*/*/files/image-*")} == held
    finally:
        holder.kill()
        holder.communicate()
    assert ds[row]["label"] == row % 10


def test_validation_in_the_middle_of_an_epoch_with_the_least_cache(served, server):
    url, total = served(shards=20)
    ds, local = pf.load(url, stream=True, cache_limit=total // 4), pf.load(server.root / "data")
    pairs = zip(*(pf.Loader(it[:128], 8, shuffle="blocks") for it in (ds, local)), strict=True)
    for step, (ours, theirs) in enumerate(pairs):
        same_batches([ours], [theirs])
        if step % 5 == 1:
            same_batches(*(list(pf.Loader(it[128:], 6)) for it in (ds, local)))


def test_exact_evaluation_and_a_mix(served, server, ds):
    url, total = served("parquet", side=48)
    streamed, local = (
        pf.load(url, stream=True, cache_limit=total // 4),
        pf.load(server.root / "data"),
    )
    rows = []
    for rank in range(3):
        for batch in pf.Loader(streamed, 7, remainder="pad", rank=rank, world_size=3):
            rows += batch["index"][batch["mask"]].tolist()
            assert (batch["label"] == batch["index"] % 10).all()
    assert sorted(rows) == list(range(len(local)))
    mixes = (pf.mix([it, ds.map(T.Resize((48, 48)))], [3, 1]) for it in (streamed, local))
    same_batches(*(list(pf.Loader(it, 8, shuffle="blocks")) for it in mixes))


def test_limits_that_are_too_small_fail_at_once(served, server, monkeypatch):
    url, total = served()
    ds = pf.load(url, stream=True, cache_limit=total // 20)
    with pytest.raises(
        pf.ConfigError, match=rf"{total // 20:,} bytes.*4 shard\(s\) of a window of 4"
    ):
        pf.Loader(ds, 8, shuffle="blocks")
    pf.Loader(ds, 8, shuffle="blocks", window=2)
    pf.Loader(ds, 8, shuffle="blocks", rank=0, world_size=2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(pf.ConfigError, match="needs"):
        pf.Loader(ds, 8, shuffle="blocks", rank=0, world_size=2)
    for data, shuffle in ((ds, True), (ds.shuffled(), False), (pf.weighted(ds, [1] * 512), False)):
        with pytest.raises(pf.ConfigError, match='"blocks"'):
            pf.Loader(data, 8, shuffle=shuffle)
    with pytest.raises(pf.ConfigError, match="alone"):
        pf.load(url, stream=True, cache_limit="1KB")[0]
    assert shards_fetched(server) == []
    assert len(list(pf.Loader(ds[:16], 8, shuffle=True))) == 2  # this much fits


@pytest.mark.parametrize("format", FORMATS)
def test_a_shard_that_changed_is_retried_and_named(served, server, format):
    url, _ = served(format, shards=6, side=16)
    loader = pf.Loader(pf.load(url, stream=True), 4)
    path = next((server.root / "data").glob("[it]*-*003[.-]*"))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    rows = []
    with pytest.raises(pf.DownloadError, match=f"{path.name} has changed.*3 attempts"):
        for batch in loader:
            rows += batch["index"].tolist()
    assert rows == list(range(24))


def test_a_stall_is_retried_and_named(served, server, monkeypatch):
    url, _ = served(shards=6, side=16)
    monkeypatch.setenv("PIXFEED_TIMEOUT", "0.2")
    ds, local = pf.load(url, stream=True), pf.load(server.root / "data")
    server.faults = ["stall", 503, "drop"]
    same_batches(*(list(pf.Loader(it[:24], 4)) for it in (ds, local)))
    server.always["data/image-00004.npy"] = "stall"
    loader = pf.Loader(ds, 4, threads=2)
    with pytest.raises(pf.DownloadError, match=r"cannot fetch .*image-00004\.npy"):
        list(loader)
    server.always.clear()
    loader.load_state_dict(loader.state_dict())
    assert [row for batch in loader for row in batch["index"]] == list(range(32, 48))


def test_a_damaged_cache_is_fetched_again_and_the_source_is_never_touched(served, server, home):
    served(shards=4, side=16)
    source = server.root / "data"
    before = {path: path.read_bytes() for path in source.iterdir()}
    ds, expected = pf.load(source, stream=True), pf.load(source).column("image")
    assert (ds.column("image") == expected).all()
    copies = sorted(home.glob("stream/*/*/files/image-*.npy"))
    copies[0].write_bytes(bytes(copies[0].stat().st_size))
    os.truncate(copies[1].parent.with_name("ready.json"), 9)
    shutil.rmtree(copies[2].parents[1])
    next(home.glob("stream/*/ledger.json")).write_text("{")
    assert (ds.column("image") == expected).all()
    small = pf.load(source, stream=True, cache_limit=size_of(source) // 2 + 4000)
    assert np.array_equal(small.column("image"), expected)
    assert {path: path.read_bytes() for path in source.iterdir()} == before


def test_shards_from_before_a_restart_are_not_trusted(served, server, home, monkeypatch):
    url, _ = served(shards=4)
    python("list(pf.Loader(pf.load(sys.argv[1], stream=True), 8))", url)
    for path in home.glob("stream/*/*/files/image-*"):  # as a power cut may leave them
        before = path.stat()
        with path.open("r+b") as file:
            file.seek(-64, os.SEEK_END)
            file.write(bytes(64))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    server.requests.clear()
    monkeypatch.setattr("pixfeed.base.system.boot_id", lambda: "another")
    ours, local = pf.load(url, stream=True), pf.load(server.root / "data")
    same_batches(list(pf.Loader(ours, 8)), list(pf.Loader(local, 8)))
    assert sorted(shards_fetched(server)) == [0, 1, 2, 3]
