"""Start-up and scale: footprint.py start | memory | raw | hdf5 | index | coco | disk | soak."""

import gc
import itertools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from pathlib import Path
from statistics import median

import inputs
import numpy as np
from measure import rate

import pixfeed as pf
from pixfeed.base.home import writable_home

HEAD = "import sys, numpy as np, pixfeed as pf\nfrom pixfeed import transforms as T\n"
PEAK = (
    "\nprint(*(l.split()[1] for l in open('/proc/self/status') if l.startswith(('VmHWM', "
    "'RssAnon', 'VmPTE'))))"
)


def child(*command: object, **environment: str) -> tuple[float, list[str]]:
    """Seconds from the start of a process to its end, and the words that it printed."""
    env, start = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment, time.perf_counter()
    out = subprocess.check_output([sys.executable, *map(str, command)], env=env, text=True)
    return time.perf_counter() - start, out.split()


def run(code: str, *arguments: object, **environment: str) -> tuple[float, float, float]:
    """Seconds, peak megabytes, and private megabytes at the end."""
    seconds, words = child("-c", HEAD + textwrap.dedent(code) + PEAK, *arguments, **environment)
    peak, private, tables = (int(word) / 1024 for word in words[-3:])
    return seconds, peak, private + tables


FIRST_BATCHES = {
    "cifar": """
        ds = pf.from_arrays(image=np.zeros((50_000, 32, 32, 3), "u1"), label=np.zeros(50_000, int))
        ds = ds.map(T.RandomCrop(32, padding=4), T.RandomFlip(), T.Normalize(0.5, 0.25))
        next(iter(pf.Loader(ds, 256, shuffle=True)))
    """,
    "photographs": """
        ds = pf.load(sys.argv[1])
        ds = ds.map(T.RandomResizedCrop(224), T.RandomFlip(), T.Normalize(0.5, 0.25))
        next(iter(pf.Loader(ds, 64, shuffle=True)))
    """,
}


def _first_batch(code: str, source: str) -> tuple[float, float]:
    """Seconds with an empty cache of kernels, and with a full one."""
    with tempfile.TemporaryDirectory() as home:
        where = {"PIXFEED_HOME": home, "PYTHONPATH": source}
        cold, *warm = (run(code, inputs.photo_folder(), **where)[0] for _ in range(4))
    return cold, median(warm)


def start(other: str = "", rounds: str = "5") -> None:
    """`other` is the src folder of another checkout, which then runs in turn with this one."""
    sources = [str(Path(pf.__file__).parents[1]), *filter(None, [other])]
    for name, code in FIRST_BATCHES.items():
        times = np.array([[_first_batch(code, it) for it in sources] for _ in range(int(rounds))])
        cold, warm = times[..., 0], times[..., 1]
        for label, seconds in {"cold": cold, "warm": warm, "compiling": cold - warm}.items():
            ratios = seconds[:, 0] / seconds[:, -1]
            print(
                f"{name}, {label}: {np.median(seconds, axis=0).round(2)} s; ratio "
                f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
            )
    for command in (("-c", "import pixfeed"), ("-m", "pixfeed", "--help")):
        print(f"{' '.join(command)}: {median(child(*command)[0] for _ in range(5)):.2f} s")


def memory() -> None:
    code = f"""
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import ours
        loader = pf.Loader(ours.small().map(ours.CIFAR), 256, shuffle=True)
        for epoch in range(int(sys.argv[1])):
            for batch in loader:
                pass
    """
    run(code, 1)
    for epochs in (1, 10, 100):
        print(
            f"{epochs} epochs: peak "
            f"{run(code, epochs)[1] * 1.048576 - 153.6:.0f} MB above the data's 154"
        )


@inputs.made_once
def sparse_raw(path: Path) -> None:
    path.touch()
    os.truncate(path, 15_402_688 * 3072)


def raw() -> None:
    code = (
        "ds = pf.load(sys.argv[1], shape=(32, 32, 3)); next(iter(pf.Loader(ds, 256, shuffle=True)))"
    )
    run(code, sparse_raw())
    seconds, _, private = run(code, sparse_raw())
    print(f"47 GB, process start to a shuffled batch: {seconds:.2f} s, {private:.0f} MB private")


def hdf5() -> None:
    with tempfile.TemporaryDirectory(dir=inputs.sprites_chunked().parent) as home:
        seconds, peak, _ = run("pf.load(sys.argv[1])", inputs.sprites_chunked(), PIXFEED_HOME=home)
    print(f"HDF5 as dSprites: prepared in {seconds:.1f} s, peak {peak:.0f} MB")


def index() -> None:
    from pixfeed.codecs import image_files, tfrecords

    image = image_files.encode(np.zeros((100, 100, 3), "u1"), "PNG")
    record = tfrecords.frame(tfrecords.make_example({"image": image, "label": np.array(1)}))
    for kind, thousands in itertools.product(("files", "records"), (128, 1280)):
        with tempfile.TemporaryDirectory(dir=inputs.WORK) as folder:
            data = Path(folder, "data")
            for k in range(thousands):
                (data / str(k) if kind == "files" else data).mkdir(parents=True, exist_ok=True)
                if kind == "records":
                    (data / f"train-{k:05}-of-{thousands:05}").write_bytes(record * 1000)
                    continue
                (data / f"{k}/0.png").write_bytes(image)
                for n in range(1, 1000):
                    os.link(f"{data}/{k}/0.png", f"{data}/{k}/{n}.png")
            Path(folder, "kernels").symlink_to(writable_home() / "kernels")
            first, *again = (
                run("pf.load(sys.argv[1])", data, PIXFEED_HOME=folder) for _ in range(4)
            )
        seconds, peak, _ = (median(values) for values in zip(*again, strict=True))
        print(
            f"{thousands},000 {kind}: indexed in {first[0]:.1f} s, {first[1]:.0f} MB; "
            f"reopened in {seconds:.2f} s, {peak:.0f} MB"
        )


def coco() -> None:
    """An annotation file of the size of COCO's own."""
    from pixfeed.codecs import image_files

    files = [(f"{k:012}.png", 480, 640) for k in range(118_000)]
    with tempfile.TemporaryDirectory(dir=inputs.WORK) as folder:
        Path(folder, "images").mkdir()
        for k, (name, *size) in enumerate(files):
            if k % 10_000 == 0:  # a file may have only so many links
                first = Path(folder, "images", name)
                first.write_bytes(image_files.encode(np.zeros((*size, 3), "u1"), "JPEG"))
            else:
                os.link(first, first.with_name(name))
        inputs.write_coco(path := Path(folder, "instances.json"), files, 860_000)
        Path(folder, "kernels").symlink_to(writable_home() / "kernels")
        print(f"{path.stat().st_size / 1e6:.0f} MB of JSON")
        for word in ("indexed", "reopened", "reopened"):
            seconds, peak, _ = run("pf.load(sys.argv[1])", path, PIXFEED_HOME=folder)
            print(f"{word} in {seconds:.2f} s, {peak:.0f} MB")


@inputs.made_once
def large_raw(path: Path) -> None:
    block = np.random.default_rng(0).bytes(3072 * 20_000)
    with open(path, "wb") as file:
        file.writelines([block] * 100)
        os.fsync(file.fileno())


def disk() -> None:
    """Shuffled rows of a 6 GB file that is evicted from the page cache before each side runs."""
    path = large_raw()
    rows, file = path.stat().st_size // 3072, os.open(path, os.O_RDONLY)
    pf.Loader(pf.load(path, shape=(32, 32, 3)), 256, shuffle=True).peek()

    def ours():
        return (b["image"] for b in pf.Loader(pf.load(path, shape=(32, 32, 3)), 256, shuffle=True))

    def memmap():
        array = np.memmap(path, "u1", "r", shape=(rows, 32, 32, 3))
        return (array[some] for some in inputs.shuffled_rows(rows, 256))

    def limit() -> float:
        """The disk's own, by fio: direct reads of one page, 256 in flight."""
        job = "name=r readonly rw=randread bs=4k direct=1 ioengine=libaio iodepth=128 numjobs=2"
        job += " group_reporting runtime=2 time_based output-format=json"
        report = subprocess.check_output(
            ["fio", *(f"--{w}" for w in job.split()), f"--filename={path}"]
        )
        return json.loads(report)["jobs"][0]["read"]["iops"]

    def cold(side) -> float:
        gc.collect()  # pages that are still mapped cannot be evicted
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        if int(subprocess.check_output(["fincore", "-bno", "RES", path])) > 1 << 20:
            raise SystemExit(f"{path} stays in the page cache")
        return rate(side(), 2)

    rounds = np.array([[cold(ours), cold(memmap), limit()] for _ in range(3)])
    for name, value in zip(("pixfeed", "np.memmap", "fio"), np.median(rounds, axis=0), strict=True):
        print(f"{name}: {value:,.0f} reads/s")
    print(f"{np.median(rounds[:, 0] / rounds[:, 1]):.1f}x np.memmap")


def soak(minutes: str = "10") -> None:
    """Makes, runs and abandons loaders, and counts what is held once a minute."""
    import ours

    sources = [ours.small().map(ours.CIFAR), ours.long_epoch(pf.load(ours.tiled_pack()))[:256]]
    for minute in range(int(minutes)):
        end = time.monotonic() + 60
        while time.monotonic() < end:
            for ds in (*sources, pf.load(inputs.photo_folder()).map(ours.PHOTO)):
                loader = pf.Loader(ds, 64, shuffle=True, seed=minute)
                next(iter(loader))
                for _ in loader:
                    pass
        status = dict(
            line.split(":") for line in Path("/proc/self/status").read_text().splitlines()
        )
        held = f"{threading.active_count()} threads, {len(os.listdir('/proc/self/fd'))} open files"
        print(
            f"minute {minute + 1}: {int(status['RssAnon'].split()[0]) / 1024:.0f} MB, {held}",
            flush=True,
        )


if __name__ == "__main__":
    inputs.WORK.mkdir(parents=True, exist_ok=True)
    globals()[sys.argv[1]](*sys.argv[2:])
