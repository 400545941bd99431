"""What is fetched and what is kept, against a real server and with real processes."""

import os
import shutil
import threading

import numpy as np
import psutil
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

pytestmark = pytest.mark.slow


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


def test_open_shards_go_only_when_their_process_lets_go(served, server, home, monkeypatch):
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
        psutil.Process(holder.pid).suspend()
        monkeypatch.setenv("PIXFEED_TIMEOUT", "0.2")
        ds = pf.load(url, stream=True, cache_limit=limit)
        with pytest.raises(pf.ConfigError, match="other ranks or jobs"):
            ds[row]
        assert {int(path.stem[-5:]) for path in home.glob("stream/*/*/files/image-*")} == held
        psutil.Process(holder.pid).resume()  # it now only waits, as a rank does at a barrier
        monkeypatch.delenv("PIXFEED_TIMEOUT")
        assert ds[row]["label"] == row % 10
        assert size_of(home / "stream") <= limit
    finally:
        holder.kill()
        holder.communicate()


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
    (home / "stream/.journal").write_text("{")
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


def test_all_addresses_share_the_default_limit(tmp_path, home, monkeypatch):
    disk, real = 4_000_000, shutil.disk_usage

    def small_disk(path):
        return real(path)._replace(free=max(disk - size_of(home / "stream"), 0))

    for name in "abc":
        write_shards(tmp_path / name, "store", shards=40, rows=3)
    monkeypatch.setattr(shutil, "disk_usage", small_disk)
    mixes = (
        pf.mix([pf.load(tmp_path / name, stream=stream) for name in "abc"], [1, 1, 1])
        for stream in (True, False)
    )
    with most_bytes(home / "stream") as most:
        same_batches(*(pf.Loader(it, 12, shuffle="blocks", window=4) for it in mixes))
    assert disk // 4 < most[0] <= disk // 2
    parts = [pf.load(tmp_path / name, stream=True) for name in "abc"]
    with pytest.raises(pf.ConfigError, match=r"for all addresses.*2 other source"):
        pf.Loader(pf.mix(parts, [1, 1, 1]), 12, shuffle="blocks", window=12)


def test_the_limit_holds_with_many_class_names(tmp_path, home):
    ds = pf.from_arrays(image=np.zeros((300, 40, 40, 3), "uint8"), label=np.arange(300) % 10)
    pf.pack(ds.with_classes([f"n{k:08}" for k in range(21_841)]), tmp_path / "p", shard_rows=30)
    limit = 5 * 30 * 40 * 40 * 3
    with most_bytes(home / "stream") as most:
        streamed = pf.load(tmp_path / "p", stream=True, cache_limit=limit)
        assert len(list(pf.Loader(streamed, 12, shuffle="blocks"))) == 25
    assert 0 < most[0] <= limit


def test_a_forked_child_goes_on_with_the_loop(served, server):
    url, _ = served(shards=24, rows=6, side=16)
    statuses = python(
        """
        import signal
        for seed in range(12):
            ds = pf.load(sys.argv[1], stream=True, cache_limit=60_000)
            batches = iter(pf.Loader(ds, 12, shuffle="blocks", threads=2, seed=seed))
            rows = [row for _ in range(1 + seed % 4) for row in next(batches)["index"]]
            if not (child := os.fork()):
                signal.alarm(60)
                rows += [row for batch in batches for row in batch["index"]]
                os._exit(sorted(rows) != list(range(144)))
            print(os.waitpid(child, 0)[1])
            batches.close()
        """,
        url,
    )
    assert statuses.split() == ["0"] * 12


def test_a_manifest_resumes_after_each_drop(served, server):
    url, _ = served(shards=4, side=8)
    manifest = server.root / "data" / "manifest.json"
    manifest.write_text(manifest.read_text() + " " * 700_000)
    server.most_bytes = 150_000
    assert len(pf.load(url, stream=True)) == 32
    assert sum(name.endswith("manifest.json") for name, _ in server.requests) > 4


def test_the_ledger_stays_short_and_agrees_between_processes(served, server, home):
    url, total = served(shards=32, side=32)
    ds = pf.load(url, stream=True, cache_limit=total // 4)
    for _ in range(2):
        list(pf.Loader(ds, 8))
        python("list(pf.Loader(pf.load(sys.argv[1], stream=True, cache_limit=150_000), 8))", url)
        assert size_of(home / "stream") <= 150_000
    assert len((home / "stream/.journal").read_text().splitlines()) < 40
