"""Streaming: streaming.py against PEERS | latency PEERS | cost | quality.

`against` needs the server of .ci/s3-server. Each side runs one epoch of the photographs from an
empty cache, in a fresh process, timed from opening the address to the last batch.
"""

import http.server
import importlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path
from statistics import median

import inputs
import numpy as np

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.base.home import home
from pixfeed.data.derived_columns import RunColumn
from pixfeed.dataset.build import from_columns

SHARDS, SHARD_ROWS, BUCKET = 64, 400, "s3://benchmark"
S3 = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:18333",
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@inputs.made_once
def shards(path: Path) -> None:
    """The photographs' own bytes, again and again, as a store and as tar files."""
    photos = inputs.photos() * (SHARDS * SHARD_ROWS // len(inputs.photos()))
    names, labels = zip(*photos, strict=True)
    ds = pf.from_arrays(image=pf.files(names), label=labels)
    pf.pack(ds, path / "store", codec="original", shard_rows=SHARD_ROWS)
    (path / "tars").mkdir()
    for shard in range(SHARDS):
        with tarfile.open(path / f"tars/{shard:02}.tar", "w", format=tarfile.GNU_FORMAT) as tar:
            for row in range(shard * SHARD_ROWS, (shard + 1) * SHARD_ROWS):
                files = {"jpg": Path(names[row]).read_bytes(), "cls": b"%d" % labels[row]}
                for ending, data in files.items():
                    (member := tarfile.TarInfo(f"{row}.{ending}")).size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    subprocess.check_call([sys.executable, "-m", "pixfeed", "index", path / "tars"])


def epoch(source: str) -> None:
    """A local source is read where it lies; a URL streams through a fifth of its size."""
    chain = T.RandomResizedCrop(inputs.SIDE), T.RandomFlip()
    shutil.rmtree(home() / "stream", ignore_errors=True)
    warm = pf.load(shards() / "store", stream=True)[:8].map(chain)
    pf.Loader(warm, 8, shuffle="blocks").peek()  # loads the kernels, as the peers import theirs
    importlib.import_module("s3fs")
    for path in () if "://" in source else Path(source).iterdir():
        path.read_bytes()  # the local rate is that from memory, not this disk's
    start, used = time.perf_counter(), time.process_time()
    ds = pf.load(source, **({"stream": True, "cache_limit": "560MB"} if "://" in source else {}))
    loader = pf.Loader(ds.map(chain), inputs.PHOTO_BATCH, shuffle="blocks")
    count = sum(len(batch["image"]) for batch in loader)
    seconds = time.process_time() - used if "BY_CPU" in os.environ else time.perf_counter() - start
    print(count / seconds)


def _compare(sides: dict[str, list[object]], rounds: int) -> None:
    def rate(command: list[object]) -> float:
        environment = os.environ | S3 | {"PYTHONPATH": str(Path(__file__).parent)}
        return float(subprocess.check_output([*map(str, command)], env=environment).split()[-1])

    found = []
    for _ in range(rounds):
        found.append({name: rate(command) for name, command in sides.items()})
        print({name: round(value) for name, value in found[-1].items()}, flush=True)
    for name in sides:
        ratios = [
            f"{median(one[name] / one[other] for one in found):.2f}x {other}"
            for other in sides
            if other != name
        ]
        print(f"{name}: {median(one[name] for one in found):,.0f}/s; {', '.join(ratios)}")


def against(environments: str, rounds: str = "3") -> None:
    import s3fs

    os.environ.update(S3)
    system, folder = s3fs.S3FileSystem(), shards()
    peer = [Path(environments, "streaming/bin/python"), "-m", "peers.streaming"]
    if not (folder / "litdata").exists():
        subprocess.check_call([*peer, "write", folder / "litdata"], cwd=Path(__file__).parent)
    if not system.exists(BUCKET):
        system.mkdir(BUCKET)
        for path in filter(Path.is_file, folder.glob("*/*")):
            system.put_file(str(path), f"{BUCKET}/{path.relative_to(folder)}")
    signed = [system.url(f"{BUCKET}/tars/{shard:02}.tar", 86_400) for shard in range(SHARDS)]
    sides = _our_sides(BUCKET) | {
        "LitData": [*peer, "litdata", f"{BUCKET}/litdata"],
        "WebDataset": [*peer, "webdataset", *signed],
    }
    _compare(sides, int(rounds))


class _Slow(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        time.sleep(0.05)
        return super().send_head()

    def copyfile(self, source, _):
        if hasattr(source, "raw"):
            self.connection.sendfile(source)
        else:
            super().copyfile(source, self.wfile)

    def log_message(self, *_):
        pass


def _served() -> str:
    """The address of the shards over HTTP, with 50 ms before each reply."""
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), lambda *arguments: _Slow(*arguments, directory=shards())
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def _our_sides(url: str) -> dict[str, list[object]]:
    sources = {"store": f"{url}/store", "tars": f"{url}/tars", "local": shards() / "store"}
    return {name: [sys.executable, __file__, "epoch", source] for name, source in sources.items()}


def latency(environments: str, rounds: str = "3") -> None:
    """LitData does not read from a web server."""
    url = _served()
    peer = [Path(environments, "streaming/bin/python"), "-m", "peers.streaming", "webdataset"]
    tars = (f"{url}/tars/{shard:02}.tar" for shard in range(SHARDS))
    _compare(_our_sides(url) | {"WebDataset": [*peer, *tars]}, int(rounds))


def cost(rounds: str = "3") -> None:
    """Images for each second of the loader's own CPU time, which leaves the server's out."""
    os.environ["BY_CPU"] = "1"
    _compare(_our_sides(_served()), int(rounds))


def quality() -> None:
    """The classes and shards in a batch of 256, from 1,000 classes of 1,280 rows in 256 shards."""
    counts, labels = [5000] * 256, np.arange(1_280_000) // 1280
    ds = from_columns({"shard": RunColumn(range(256), counts)}, shard_rows=counts)
    shuffled = labels[ds.shuffled().indices]
    for window in (1, 4, 16, 64, 256, None):
        loader = pf.Loader(ds, 256, shuffle="blocks" if window else True, window=window)
        rows = [batch["index"] for batch in loader]
        found = (
            np.mean([len(set(values[some])) for some in rows[::7]])
            for values in (ds.column("shard"), labels, shuffled)
        )
        print(f"window {window}: %.0f shards; %.0f classes if sorted, %.0f if shuffled" % (*found,))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
