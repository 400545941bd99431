"""The cache after a kill or damage, under many processes, and where it cannot write."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import finish, noise, python, start

import pixfeed as pf


def test_preparing_finishes_after_a_kill(tmp_path, home):
    np.savez_compressed(tmp_path / "a.npz", image=noise(900, 32, 32, 3))
    code = """
        from pixfeed.codecs import npy
        append = npy.Writer.append
        npy.Writer.append = lambda w, rows: os.kill(os.getpid(), 9) if w.rows else append(w, rows)
        pf.load(sys.argv[1])
    """
    assert start(code, tmp_path / "a.npz").wait() == -9 and not list(home.glob("cache/[!.]*"))
    np.testing.assert_array_equal(
        pf.load(tmp_path / "a.npz").column("image"), noise(900, 32, 32, 3)
    )
    assert not list(home.glob("cache/*.partial"))


@pytest.mark.parametrize("name", ["bytes-00000.npy", "manifest.json", "seal.json"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-30] + b"7" + data[-29:]]
)
def test_a_damaged_cache_is_rebuilt(tmp_path, home, name, damage):
    np.savez_compressed(tmp_path / "a.npz", image=noise(4, 8, 8, 3))
    pf.load(tmp_path / "a.npz")
    (path,) = home.glob(f"cache/*/{name}")
    path.write_bytes(damage(path.read_bytes()))
    np.testing.assert_array_equal(pf.load(tmp_path / "a.npz").column("image"), noise(4, 8, 8, 3))


@pytest.mark.slow
def test_many_processes_on_an_empty_cache_and_then_damaged_kernels(tmp_path):
    home, path = tmp_path / "mý home", tmp_path / "dätä set.npz"
    np.savez_compressed(path, image=noise(40, 8, 8, 3))
    code, total = "print(pf.load(sys.argv[1]).column('image').sum())", str(noise(40, 8, 8, 3).sum())
    children = [start(code, path, PIXFEED_HOME=str(home)) for _ in range(3)]
    assert [*map(finish, children)] == [total] * 3
    (kernel,) = home.glob("kernels/*/machine*")
    size = kernel.stat().st_size
    os.truncate(kernel, size // 2)
    assert (
        python(code, path, PIXFEED_HOME=str(home)) == total and kernel.stat().st_size > size * 0.9
    )


@pytest.mark.slow
def test_a_read_only_install_home_and_source(tmp_path):
    """Root may write anywhere, so it gives that up first."""
    shutil.copytree(os.path.dirname(pf.__file__), tmp_path / "ro/pixfeed")
    np.savez_compressed(tmp_path / "ro/a.npz", image=noise(4, 8, 8, 3))
    (tmp_path / "tmp").mkdir()
    subprocess.run(["chmod", "-R", "a-w", tmp_path / "ro"], check=True)
    drop = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (
        os.geteuid() == 0
    )
    env = os.environ | {
        "PYTHONPATH": str(tmp_path / "ro"),
        "PIXFEED_HOME": str(tmp_path / "ro/home"),
        "TMPDIR": str(tmp_path / "tmp"),
    }
    code = "import pixfeed as pf; print(pf.__file__, pf.load('a.npz').column('image').sum())"
    done = subprocess.run(
        [*drop, sys.executable, "-c", code],
        cwd=tmp_path / "ro",
        env=env,
        capture_output=True,
        text=True,
    )
    subprocess.run(["chmod", "-R", "u+w", tmp_path / "ro"], check=True)
    assert done.stdout.split() == [
        str(tmp_path / "ro/pixfeed/__init__.py"),
        str(noise(4, 8, 8, 3).sum()),
    ], done.stderr
    assert "not writable" in done.stderr and not (tmp_path / "ro/home").exists()
