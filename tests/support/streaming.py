"""Sharded datasets in each format that streams, and a watch on the size of the cache."""

import contextlib
import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import encoded, noise, put, start, tar, write_records

import pixfeed as pf
from pixfeed.base.files import size_of
from pixfeed.streaming import index

FORMATS = ("store", "parquet", "webdataset", "tfrecord")


def write_shards(folder, format, shards=64, rows=8, side=96):
    """Shards of `rows` or one more. A row's label is its number modulo 10."""
    counts = [rows + (format != "store") * (k % 3 == 0) for k in range(shards)]
    pixels, starts = noise(sum(counts), side, side, 3), np.cumsum([0, *counts])
    labels = np.arange(len(pixels)) % 10
    if format == "store":
        return pf.pack(pf.from_arrays(image=pixels, label=labels), folder, shard_rows=rows)
    folder.mkdir(exist_ok=True)
    for k in range(shards):
        own = range(starts[k], starts[k + 1])
        files = {row: encoded(pixels[row], compress_level=0) for row in own}
        if format == "parquet":
            table = pa.table({"image": list(files.values()), "label": labels[own]})
            pq.write_table(table, folder / f"train-{k:05}-of-{shards:05}.parquet")
        elif format == "tfrecord":
            examples = [{"image": files[row], "label": labels[row]} for row in own]
            write_records(folder / f"train-{k:05}-of-{shards:05}.tfrecord", examples)
        else:
            members = {}
            for row in own:
                members[f"{row}.png"], members[f"{row}.cls"] = files[row], b"%d" % labels[row]
                members[f"{row}.json"] = json.dumps({"row": row}).encode()
            put(folder / f"train-{k:03}.tar", tar(members))
    return None if format == "parquet" else index.write(str(folder), {}, "local", None)


@contextlib.contextmanager
def most_bytes(folder):
    """Gives a list that ends up holding the largest size that the folder was seen to have."""
    most, ended = [0], threading.Event()

    def watch():
        while not ended.wait(0.02):
            if size_of(folder) > most[0]:  # a walk may meet a shard and then the one that evicts it
                most[0] = max(most[0], min(size_of(folder), size_of(folder)))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield most
    finally:
        ended.set()
        thread.join()


RANK = """
    import json, os, signal, sys
    import pixfeed as pf
    url, limit, rank, world, stop, saved = sys.argv[1], *map(int, sys.argv[2:6]), sys.argv[6]
    ds = pf.load(url, stream=True, cache_limit=limit)
    loader = pf.Loader(ds, 16 // world, shuffle="blocks", seed=1, rank=rank, world_size=world)
    if saved:
        loader.load_state_dict(json.loads(saved))
    for step, batch in enumerate(loader, 1):
        sums = batch["image"].sum(axis=(1, 2, 3)).tolist()
        print(json.dumps([batch["index"].tolist(), sums, loader.state_dict()]), flush=True)
        if step == stop:
            os.kill(os.getpid(), signal.SIGKILL)
"""


def run_ranks(url, limit, homes, stop=0, saved=None):
    """Real processes, one for each home. Gives the global batches and the last state."""
    world, saved = len(homes), json.dumps(saved) if saved else ""
    children = [
        start(RANK, url, limit, rank, world, stop, saved, PIXFEED_HOME=str(home))
        for rank, home in enumerate(homes)
    ]
    outputs = [child.communicate() for child in children]
    assert [child.returncode for child in children] == [-9 if stop else 0] * world, outputs
    steps = list(zip(*(map(json.loads, out.splitlines()) for out, _ in outputs), strict=True))
    return [[[v for own in step for v in own[k]] for k in (0, 1)] for step in steps], steps[-1][0][
        2
    ]


def expected_batches(folder):
    """What `run_ranks` should give, from the local files in one process."""
    loader = pf.Loader(pf.load(folder), 16, shuffle="blocks", seed=1)
    return [[it["index"].tolist(), it["image"].sum(axis=(1, 2, 3)).tolist()] for it in loader]


def more_homes(home, count):
    """As on so many hosts, but with the compiled kernels shared."""
    homes = [home.with_name(f"{home.name}-{number}") for number in range(count)]
    for other in homes:
        other.mkdir()
        (other / "kernels").symlink_to((home / "kernels").resolve())
    return homes
