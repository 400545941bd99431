"""The effect of each command's flags."""

import io
import json
import subprocess

import numpy as np
import pytest
from helpers import distance, encoded, noise, photo, pillow, put, tar, write_mnist
from PIL import Image

import pixfeed as pf


@pytest.fixture
def digits(tmp_path):
    """The arguments that name a test split of 12 rows in a folder, and its images."""
    images, _ = write_mnist(tmp_path / "digits")["test"]
    return ["--split", "test", "--data-dir", tmp_path / "digits"], images[..., None]


@pytest.fixture
def arrays(tmp_path):
    """A file whose images are `ours` only by an option, since it has others too."""
    ours = noise(40, 6, 6, 3)
    np.savez(tmp_path / "a.npz", image=noise(40, 4, 4, 3), ours=ours, label=np.arange(40) % 4)
    return tmp_path / "a.npz", ours


@pytest.mark.parametrize("threads", [1, 2])
def test_run_streams_the_split_for_so_many_epochs_on_so_many_threads(run, digits, threads):
    flags = "--batch-size", 5, "--epochs", 3, "--threads", threads, "--preset", "none"
    _, out = run("run", "mnist", *digits[0], *flags, "--json")
    assert (out["images"], out["batch"], out["threads"]) == (36, "uint8[5, 28, 28, 1]", threads)


def test_runs_seed_fixes_what_the_sheet_shows(run, arrays, tmp_path):
    def sheet(seed):
        flags = "--preset", "none", "--seed", seed, "--sheet", tmp_path / "sheet.png"
        run("run", arrays[0], "-o", "image_key=ours", *flags)
        return pillow(tmp_path / "sheet.png")

    assert distance(sheet(1), sheet(1)) == 0 < distance(sheet(1), sheet(2))


def test_run_mixes_in_the_synthetic_set_that_is_named(run, tmp_path):
    for name, colour in (("real", (0, 0, 0)), ("made", (255, 0, 255))):
        images = np.full((8, 32, 32, 3), colour, np.uint8)
        np.savez(tmp_path / f"{name}.npz", image=images, label=np.arange(8) % 2)
    flags = "--preset", "ddpm", "--batch-size", 4, "--sheet", tmp_path / "sheet.png"
    assert not run("run", tmp_path / "real.npz", *flags, "--synthetic", tmp_path / "made.npz")[0]
    sheet = pillow(tmp_path / "sheet.png")
    assert (sheet == (255, 0, 255)).all(axis=2).sum() == 2 * 192 * 192


def test_info_describes_one_split_of_a_data_dir(run, digits):
    _, out = run("info", "mnist", *digits[0], "--json")
    assert {name: split["rows"] for name, split in out["splits"].items()} == {"test": 12}


def test_fetch_downloads_only_the_split_that_is_named(run, server, home, monkeypatch):
    from pixfeed.catalog import entry

    for name in ("a.bin", "b.bin"):
        put(server.root / "two" / name, name)
    two = pf.catalog.Entry("two", {"train": ["a.bin"], "test": ["b.bin"]})
    monkeypatch.setitem(entry._table(), "two", two)
    monkeypatch.setenv("PIXFEED_MIRROR", server.url)
    _, out = run("fetch", "two", "--split", "test", "--json")
    assert out["files"] == [str(home / "datasets/two/b.bin")]
    assert [path.read_text() for path in home.glob("datasets/two/*.bin")] == ["b.bin"]


def test_verify_looks_in_the_data_dir(run, digits, tmp_path):
    status, out = run("verify", "mnist", "--data-dir", tmp_path / "digits", "--json")
    assert (status, out["files"], len(out["problems"])) == (1, 4, 4)  # they are not the real ones
    assert all(str(tmp_path / "digits") in problem for problem in out["problems"])


def test_verify_reads_a_split_with_options(run, tmp_path):
    raw = put(tmp_path / "images.bin", noise(10, 4, 4, 3).tobytes())
    _, out = run("verify", raw, "-o", "shape=4,4,3", "--split", "train[:3]", "--json")
    assert (out["ok"], out["rows"]) == (True, 3)


def test_pack_replaces_a_pack_only_with_overwrite(run, arrays, digits, tmp_path):
    out = tmp_path / "out"
    run("pack", arrays[0], out, "--option", "image_key=ours")
    assert run("pack", "mnist", out, *digits[0])[0]
    assert distance(pf.load(out).column("image"), arrays[1]) == 0
    assert not run("pack", "mnist", out, *digits[0], "--overwrite")[0]
    assert distance(pf.load(out).column("image"), digits[1]) == 0


def test_packs_seed_fixes_the_shuffle(run, tmp_path):
    np.savez(tmp_path / "a.npz", image=noise(20, 4, 4, 3), label=np.arange(20))
    orders = []
    for number, seed in enumerate([1, 1, 2]):
        run("pack", tmp_path / "a.npz", tmp_path / f"out{number}", "--shuffle", "--seed", seed)
        orders.append(pf.load(tmp_path / f"out{number}").column("label").tolist())
    assert orders[0] == orders[1] != orders[2] and sorted(orders[2]) == list(range(20))


def test_pack_writes_records_of_a_quality_in_shards_of_a_size(run, tmp_path):
    image = photo(16, 16)
    np.savez(tmp_path / "a.npz", image=[image] * 5, label=np.arange(5))
    flags = "--format", "tfrecord", "--shard-rows", 2, "--codec", "jpeg", "--quality", 30
    run("pack", tmp_path / "a.npz", tmp_path / "out", *flags)
    shards = sorted(tmp_path.glob("out/*.tfrecord"))
    assert [len(pf.load(shard)) for shard in shards] == [2, 2, 1]
    data = shards[0].read_bytes()
    files = data[data.index(b"\xff\xd8\xff") :], encoded(image, "JPEG", quality=30)
    ours, pillows = (Image.open(io.BytesIO(file)).quantization for file in files)
    assert ours == pillows


@pytest.mark.parametrize(("family", "factor"), [("cifar", 0.5), ("imagenet", 0.3)])
def test_corrupt_takes_the_severities_of_a_family(run, digits, tmp_path, family, factor):
    flags = "--types", "contrast", "--severities", "2", "--family", family, "--json"
    _, out = run("corrupt", "mnist", tmp_path / "c", *digits[0], *flags)
    assert (out["sets"], out["rows"]) == (["contrast_2"], 12)
    made = pf.load(tmp_path / "c", "contrast_2").column("image")
    assert made.std() / digits[1].std() == pytest.approx(factor, abs=0.03)


def test_corrupts_seed_fixes_the_noise(run, arrays, tmp_path):
    made = []
    for number, seed in enumerate([1, 1, 2]):
        flags = "--types", "gaussian_noise", "--severities", "1", "--seed", seed
        run("corrupt", arrays[0], tmp_path / f"c{number}", "-o", "image_key=ours", *flags)
        made.append(pf.load(tmp_path / f"c{number}", "gaussian_noise_1").column("image"))
    assert distance(made[0], made[1]) == 0 < distance(made[0], made[2])
    assert distance(made[0], arrays[1]) < 60


def test_an_unknown_engine_is_refused_before_anything_is_written(run, arrays, tmp_path):
    words = "corrupt", arrays[0], tmp_path / "c", "--types", "contrast", "--severities", "1"
    assert run(*words, "--engine", "steam")[0] and not (tmp_path / "c").exists()
    assert not run(*words, "--engine", "local")[0] and (tmp_path / "c").exists()


def test_a_smaller_alpha_gives_clients_fewer_classes(run, arrays, tmp_path):
    def classes(alpha):
        flags = "--clients", 2, "--alpha", alpha, "-o", "image_key=ours", "--json"
        return run("partition", arrays[0], tmp_path / "p.npz", *flags)[1]["classes_per_client"]

    assert classes(1000)["min"] == 4 and classes(0.001)["median"] == 2


def test_partitions_seed_fixes_who_gets_which_rows(run, digits, tmp_path):
    def rows(seed):
        flags = "--scheme", "iid", "--clients", 2, "--seed", seed
        run("partition", "mnist", tmp_path / "p.npz", *digits[0], *flags)
        ds = pf.load("mnist", "test", data_dir=tmp_path / "digits")
        clients = pf.federated.load_partition(tmp_path / "p.npz", ds)
        return [clients[name].indices.tolist() for name in clients.sizes]

    assert rows(1) == rows(1) != rows(2)
    assert sorted(np.concatenate(rows(2))) == list(range(12))


def test_index_writes_where_out_says(run, tmp_path):
    members = {f"{k}.png": encoded(noise(4, 4, 3)) for k in range(3)}
    for k in range(2):
        put(tmp_path / f"shards/{k}.tar", tar(members))
    shards, index = f"{tmp_path}/shards/*.tar", tmp_path / "index.json"
    _, out = run("index", shards, "--out", index, "--json")
    assert (out["rows"], out["shards"]) == (6, 2) and json.loads(index.read_text())
    assert sorted(path.name for path in tmp_path.glob("shards/*")) == ["0.tar", "1.tar"]
    assert len(pf.load(shards, stream=True, index=index)) == 6


def test_compile_starts_a_compiler_for_each_cpu(run, monkeypatch):
    """Compiling takes minutes, so this looks at what the compilers are asked for."""
    asked = []

    def call(command, env):
        asked.append((command[-1].rpartition(" ")[2], env.get("NUMBA_CPU_NAME")))
        return 0

    monkeypatch.setattr(subprocess, "call", call)
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    _, out = run("compile", "--cpu", "generic", "--cpu", "native", "--common", "--json")
    run("compile", "--cpu", "native")
    assert out["cpus"] == ["generic", "native"]
    assert asked == [("fill(True)", "generic"), ("fill(True)", None), ("fill(False)", None)]
