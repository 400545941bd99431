import json
import re
import sys
import warnings

import numpy as np
import pytest
from helpers import noise, photo, pillow, put, python, save, write_clients

import pixfeed as pf
from pixfeed import cli
from pixfeed.cli.presets import PRESETS


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command. Gives its exit status and its output, parsed if it is JSON."""
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # restored afterwards

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pixfeed", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out = capsys.readouterr().out
        return ended.value.code, json.loads(out) if "--json" in arguments and out else out

    return command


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
    code = """
        import pixfeed.cli
        print([name for name in ("numba", "h5py", "requests", "PIL.Image") if name in sys.modules])
    """
    assert python(code) == "[]"


def test_commands_take_clients(run, tmp_path):
    labels = {b"a": np.array([0, 0, 1]), b"b": np.zeros(5, int)}
    clients = {k: {"image": noise(len(v), 8, 8, 3), "label": v} for k, v in labels.items()}
    path = write_clients(tmp_path / "clients.sqlite", clients)
    status, text = run("info", path)
    assert status == 0 and re.search(r"rows per client +3 +4 +5", text)
    assert run("verify", path)[0] == 0
    assert run("run", path, "--preset", "none", "--json")[1]["images"] == 8
