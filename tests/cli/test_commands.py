import os
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import noise, photo, pillow, put, python, save, start, write_clients
from support.streaming import write_shards

import pixfeed as pf
from pixfeed.cli.presets import PRESETS


@pytest.fixture
def photos(tmp_path):
    for k in range(6):
        save(tmp_path / f"in/c{k % 2}/{k}.jpg", photo(120 + k, 150, seed=k))
    return tmp_path / "in"


@pytest.mark.parametrize("preset", [None, *PRESETS])
def test_run(run, tmp_path, preset):
    chosen = ["--preset", preset] if preset else []
    status, out = run(
        "run", "--split", "train[:100]", *chosen, "--sheet", tmp_path / "s.png", "--json"
    )
    assert not status and out["images"] >= 100 and pillow(tmp_path / "s.png").std() > 30
    assert (preset or "cifar") in run("run", "--help")[1].replace("-\n", "-").replace(" ", "")


def test_run_on_photographs(run, photos):
    assert (
        "float32[6, 224, 224, 3]" in run("run", photos)[1]
        and "images/s" in run("run", photos, "--preset", "imagenet-eval")[1]
    )
    assert "T.Resize" in run("run", photos, "--preset", "none")[0]
    report = run("run", photos, "--json")[1]
    assert report["stats"][report["limited_by"]] >= report["stats"]["decoding"] > 0


def test_info(run, tmp_path, photos):
    images = noise(20, 5, 6, 3)
    images.tofile(tmp_path / "a.bin")
    np.save(tmp_path / "y.npy", np.arange(20) % 3)
    arguments = (
        "info",
        tmp_path / "a.bin",
        "-o",
        "shape=5,6,3",
        "-o",
        f"labels={tmp_path}/y.npy",
        "--stats",
    )
    about = run(*arguments, "--json")[1]["splits"]["train"]
    assert about["class_counts"] == {"0": 7, "1": 7, "2": 6} and about["columns"]["image"][
        "shape"
    ] == [5, 6, 3]
    assert about["mean"] + about["std"] == pytest.approx(
        [*images.mean((0, 1, 2)) / 255, *images.std((0, 1, 2)) / 255]
    )
    assert (
        "c1: 3" in run("info", photos, "--stats")[1]
        and "Did you mean 'mnist'" in run("info", "mnsit")[0]
    )


def test_list_and_fetch(run, frost):
    assert "fashion_mnist" in run("list")[1] and run("list", "--json")[1][0]["name"] == "shapes"
    assert (
        len(run("fetch", "frost", "--json")[1]["files"]) == 5
        and "by hand" in run("fetch", "kmnist")[0]
    )


def test_pack_and_verify(run, photos, tmp_path):
    assert not run("pack", photos, tmp_path / "s", "--codec", "jpeg", "--max-side", 50)[0]
    assert (
        pf.load(tmp_path / "s")[0]["image"].shape == (40, 50, 3)
        and run("verify", tmp_path / "s", "--json")[1]["rows"] == 6
    )
    with open(tmp_path / "s/label-00000.npy", "r+b") as file:
        file.seek(-1, 2)
        file.write(b"\1")
    assert run("verify", tmp_path / "s")[0] == 1
    put(photos / "c0/2.jpg", (photos / "c0/2.jpg").read_bytes()[:900])
    put(photos / "c1/9.jpg", b"")
    status, out = run("verify", photos, "--json")
    assert status == 1 and ["2.jpg" in out["problems"][0], "9.jpg" in out["problems"][1]] == [
        True,
        True,
    ]


def test_corrupt(run, photos, tmp_path):
    options = (
        "--types",
        "fog,contrast",
        "--size",
        70,
        "--layout",
        "folders",
        "--sheet",
        tmp_path / "s.png",
    )
    assert not run("corrupt", photos, tmp_path / "c", *options)[0] and pillow(
        tmp_path / "s.png"
    ).shape[:2] == (268, 584)
    assert (
        pillow(tmp_path / "c/fog/3/c1/5.JPEG").shape == (70, 70, 3)
        and "mixed sizes" in run("corrupt", photos, tmp_path / "d")[0]
    )


def test_partition(run, tmp_path):
    options = (
        "--split",
        "train[:1000]",
        "--scheme",
        "classes",
        "--set",
        "k=3",
        "--clients",
        10,
        "--plot",
        tmp_path / "p.png",
    )
    status, out = run("partition", "shapes", tmp_path / "p.npz", *options, "--json")
    assert (
        not status
        and out["classes_per_client"]["max"] == 3
        and pillow(tmp_path / "p.png").std() > 10
    )
    assert len(pf.federated.load_partition(tmp_path / "p.npz", pf.load("shapes")[:1000])) == 10


def test_importing_and_help_load_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pixfeed", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "pixfeed.cli" in imported
    assert not imported & {"numpy", "numba", "h5py", "requests", "PIL.Image"}


def test_commands_take_clients(run, tmp_path):
    labels = {b"a": np.array([0, 0, 1]), b"b": np.zeros(5, int)}
    clients = {k: {"image": noise(len(v), 8, 8, 3), "label": v} for k, v in labels.items()}
    path = write_clients(tmp_path / "clients.sqlite", clients)
    status, text = run("info", path)
    assert status == 0 and re.search(r"rows per client +3 +4 +5", text)
    assert run("verify", path)[0] == 0
    assert run("run", path, "--preset", "none", "--json")[1]["images"] == 8


def test_index_and_a_streamed_run(run, tmp_path):
    write_shards(tmp_path / "tars", "webdataset", shards=3, side=16)
    (tmp_path / "tars/pixfeed-index.json").unlink()
    assert "Indexed 25 rows of 3 shards" in run("index", tmp_path / "tars")[1]
    streamed = tmp_path / "tars", "-o", "stream=true", "-o", "cache_limit=1MB", "--json"
    assert run("run", *streamed, "--preset", "cifar")[1]["images"] == 25
    assert run("pack", streamed[0], tmp_path / "pack", "--shuffle", *streamed[1:])[0] == 0
    assert "without an index" in run("index", tmp_path / "pack")[1]


def test_cache_is_listed_and_trimmed_beside_a_running_job(run, home, server, tmp_path):
    write_shards(server.root / "data", "store", shards=2)  # first, as it may compile kernels
    (home / "kernels").unlink()
    old_code, by_hand = put(home / "kernels/0ld/f", "x"), put(home / "datasets/celeba/a.zip", "x")
    for name in ("busy", "idle", "stale"):
        save(tmp_path / name / "a/1.png", noise(200, 200, 3))
    python(
        "import sys, pixfeed as pf\nfor at in sys.argv[1:]: pf.load(at)",
        tmp_path / "idle",
        tmp_path / "stale",
        f"{server.url}/data",
    )
    job = start(
        "import sys, time, pixfeed as pf; pf.load(sys.argv[1]); print(flush=True); time.sleep(400)",
        tmp_path / "busy",
    )

    def sources(*arguments, key="entries"):
        return " ".join(entry["source"] for entry in run("cache", *arguments, "--json")[1][key])

    try:
        job.stdout.readline()
        assert all(word in sources() for word in ("busy", "idle", "stale", f"{server.url}/data"))
        assert "in use" in run("cache")[1]
        for entry in run("cache", "--json")[1]["entries"]:
            if "stale" in entry["source"]:
                os.utime(home / entry["name"], (0, 0))
        assert (
            "stale" in sources("--older-than", "30d", "--dry-run", key="removed")
            and "stale" in sources()
        )
        assert "stale" not in (left := sources("--older-than", "30d")) and "idle" in left
        assert not old_code.exists()
        assert "busy" in (left := sources("--max-size", "0")) and "idle" not in left
    finally:
        job.kill()
        job.communicate()
    assert (
        sources("--max-size", "1KB", "--older-than", "0s") == "the catalogue" and by_hand.exists()
    )
    assert "such as 30d" in run("cache", "--older-than", "soon")[0]


def test_cache_names_the_origin_of_an_entry_made_from_another(run, photos):
    pf.load(photos).column("size")
    sources = {it["name"]: it["source"] for it in run("cache", "--json")[1]["entries"]}
    (source,) = (source for name, source in sources.items() if name.startswith("cache/sizes"))
    assert source.startswith(str(photos))
