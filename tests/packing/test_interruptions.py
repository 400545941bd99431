"""Packing after a kill, and onto a full or closed disk."""

import numpy as np
import pytest
from helpers import noise, python, start

import pixfeed as pf

PACK = """
    def fragile(image):
        if os.environ.get("DIE") and image[0, 0, 0] == 24:
            os.kill(os.getpid(), 9)
        return image
    images = np.arange(40, dtype="u1").repeat(1024).reshape(40, 32, 32)
    ds = pf.from_arrays(image=images).map(T.Apply(fragile))
    pf.pack(ds, sys.argv[1], shard_rows=int(sys.argv[2]))
"""


def test_packing_resumes_after_a_kill(tmp_path):
    assert start(PACK, tmp_path / "s", 10, DIE="1").wait() == -9 and not (tmp_path / "s").exists()
    done = (tmp_path / ".s.partial/image-00001.npy").stat().st_mtime_ns
    python(PACK, tmp_path / "s", 10)
    assert pf.load(tmp_path / "s").column("image")[:, 0, 0, 0].tolist() == list(range(40))
    assert (tmp_path / "s/image-00001.npy").stat().st_mtime_ns == done


def test_other_data_does_not_resume_an_old_run(tmp_path):
    assert start(PACK, tmp_path / "s", 10, DIE="1").wait() == -9
    python(PACK.replace("return image", "return image + 1"), tmp_path / "s", 10)
    assert pf.load(tmp_path / "s").column("image")[:, 0, 0, 0].tolist() == list(range(1, 41))


def test_a_full_disk_stops_packing_and_preparing_cleanly(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", image=noise(40, 32, 32))
    limit = "\n    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    for code, path in ((PACK, tmp_path / "s"), ("\n    pf.load(sys.argv[1])", tmp_path / "a.npz")):
        assert "Free some space" in start(limit + code, path, 40).communicate()[1]
        assert not (tmp_path / "s").exists() or code is not PACK
        python(code, path, 40)
        assert len(pf.load(path)) == 40


@pytest.mark.parametrize("folder", ["/proc", "a-file", "a-file/below"])
def test_a_place_that_takes_no_files_is_named(ds, tmp_path, folder):
    (tmp_path / "a-file").touch()
    with pytest.raises(pf.DataError, match=r"cannot write .*pack"):
        pf.pack(ds, tmp_path / folder / "pack")
    with pytest.raises(pf.DataError, match=r"cannot write .*clients\.npz"):
        pf.federated.partition(ds, "iid", clients=2).save(tmp_path / folder / "clients.npz")
