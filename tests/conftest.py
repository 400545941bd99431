"""Each test has a cache of its own, apart from compiled kernels, and can reach only loopback."""

import json
import os
import socket
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from servers import FileServer

import pixfeed as pf

SHARED = Path(os.environ.get("PIXFEED_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ["PIXFEED_COMPILERS"] = "1"  # other tests have the other cores
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the internet
os.environ["HF_ENDPOINT"] = "http://127.0.0.1:9"
os.environ.update(HF_HUB_OFFLINE="1", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("home")
    (path / "kernels").symlink_to(request.config.cache.mkdir("kernels"), target_is_directory=True)
    monkeypatch.setenv("PIXFEED_HOME", str(path))
    # A mirror replaces the catalogue's URLs, in child processes too.
    monkeypatch.setenv("PIXFEED_MIRROR", str(path / "no-mirror"))
    for name in ("PIXFEED_OFFLINE", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)
    connect = socket.socket.connect

    def loopback_only(self, address):
        if isinstance(address, tuple):
            assert address[0] in ("localhost", "::1") or address[0].startswith("127."), address
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", loopback_only)
    return path


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip(f"real data is not at {SHARED}; set PIXFEED_TEST_DATA")
    return SHARED


@pytest.fixture
def written(shared):
    return shared / "reference" / "written"


@pytest.fixture
def cifar(shared):
    with np.load(shared / "cifar10" / "cifar10_test.npz") as file:
        return {"image": file["image"], "label": file["label"]}


@pytest.fixture
def server(tmp_path_factory):
    with FileServer(tmp_path_factory.mktemp("served")) as running:
        yield running


@pytest.fixture
def ds():
    images = np.random.default_rng(0).integers(0, 256, (50, 11, 14, 3), np.uint8)
    return pf.from_arrays(image=images, label=np.arange(50) % 5)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command. Gives its exit status and its output, parsed if it is JSON."""
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # restored afterwards

    from pixfeed import cli

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pixfeed", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out = capsys.readouterr().out
        return ended.value.code, json.loads(out) if "--json" in arguments and out else out

    return command


@pytest.fixture
def frost(home, monkeypatch):
    """Made-up frost pictures behind a mirror, in place of the catalogue's."""
    from helpers import pattern, save

    from pixfeed.catalog import entry
    from pixfeed.ops import planner
    from pixfeed.shift import calls, transform

    names = [f"frost{k}.png" for k in range(5)]
    for k, name in enumerate(names):
        save(home / "datasets" / "frost" / name, pattern(300 + k, 280, 3, seed=k))
    monkeypatch.setitem(entry._table(), "frost", entry.Entry("frost", {"train": names}))
    caches = calls.frost_picture, transform._planned, planner.program_for
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def pytest_itemcollected(item):
    if item.path.parent.name == "interop":
        item.add_marker("interop")
    if "shared" in getattr(item, "fixturenames", ()):
        item.add_marker("slow")


# With PIXFEED_TEST_STRICT set, as in CI, these are the only reasons for which a test may skip.
EXPECTED_SKIPS = ("there is no CUDA device",)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("PIXFEED_TEST_STRICT"):
        reason = str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr)
        allowed = EXPECTED_SKIPS if SHARED.is_dir() else (*EXPECTED_SKIPS, "real data is not at")
        if not any(text in reason for text in allowed):
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"
    return report
