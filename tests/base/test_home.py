import glob
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import noise, python, save

import pixfeed as pf
from pixfeed.base.home import read_code, write_code

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
ANOTHER_USER = 12345


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.setenv("PIXFEED_HOME", str(tmp_path / "home"))
    before = os.umask(0)
    try:
        write_code("kernels/version/entry", b"code")
    finally:
        os.umask(before)
    return tmp_path / "home/kernels/version/entry"


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("bit", [0o020, 0o002])
def test_code_that_others_can_write_is_not_loaded(code, level, bit):
    assert read_code(code) == b"code"
    path = [code, *code.parents][level]
    path.chmod(path.stat().st_mode | bit)
    assert read_code(code) is None


@needs_root
@pytest.mark.parametrize("level", [0, 1, 2])
def test_code_that_another_user_owns_is_not_loaded(code, level):
    os.chown([code, *code.parents][level], ANOTHER_USER, ANOTHER_USER)
    assert read_code(code) is None


@pytest.mark.slow
def test_a_second_process_loads_its_kernels_and_an_entry_under_another_name_is_not_run(tmp_path):
    count_hits = """
        from pixfeed.kernels.order import permute, uniforms
        rows = pf.from_arrays(label=np.arange(5)).shuffled().indices.tolist()
        uniforms(np.arange(2), 1)
        print(sum(permute.stats.cache_hits.values()), sorted(rows))
    """
    runs = [python(count_hits, PIXFEED_HOME=str(tmp_path)) for _ in range(2)]
    permute, uniforms = sorted(glob.glob(f"{tmp_path}/kernels/*/order.*"))
    os.replace(uniforms, permute)
    runs.append(python(count_hits, PIXFEED_HOME=str(tmp_path)))
    assert runs == [f"{hits} [0, 1, 2, 3, 4]" for hits in (0, 1, 0)]


@needs_root
def test_a_shared_home_works_for_a_second_user(tmp_path, monkeypatch):
    shared = tmp_path / "shared"
    monkeypatch.setenv("PIXFEED_HOME", str(shared))
    for name, count in (("old", 1), ("new", 2)):
        for k in range(count):
            save(tmp_path / f"{name}/a/{k}.png", noise(100, 100, 3))
    np.testing.assert_array_equal(pf.load(tmp_path / "old").column("label"), [0])
    subprocess.run(["chown", "-R", f"{ANOTHER_USER}", shared], check=True)
    shared.chmod(0o1777)
    script = "import pixfeed as pf; print(len(pf.load('old')), len(pf.load('new')))"
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    done = subprocess.run(
        [*powerless, sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("1 2\n", "")
    assert len(list(shared.glob("user-0/cache/layout-*"))) == 1  # the other was shared
