"""What a loader holds, counted in batches made and buffers alive, not in the process's memory."""

import threading

import numpy as np
import pytest
from helpers import noise, python, same_batches, save

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.base.memory import Budget, Workspace
from pixfeed.loader import batches, frameworks

MEGABYTE = 1 << 20


def most_ahead(loader, monkeypatch):
    """The most steps that were ever handed to workers and not yet to the caller."""
    asked, jobs = [], batches.BatchBuilder.jobs

    def counting(*arguments):
        for job in jobs(*arguments):
            asked.extend(job.steps)
            yield job

    monkeypatch.setattr(batches.BatchBuilder, "jobs", counting)
    return max(len(asked) - step for step, _ in enumerate(loader))


@pytest.mark.parametrize(("limit", "expected"), [("100MiB", 6), ("1KB", 2), (1 << 30, 34)])
def test_prefetch_is_bounded_in_bytes(monkeypatch, limit, expected):
    ds = pf.from_arrays(image=np.broadcast_to(np.uint8(1), (640, 1024, 1024, 1))).map(T.Roll(0))
    loader = pf.Loader(ds, 16, threads=32, prefetch_bytes=limit)
    assert most_ahead(loader, monkeypatch) == expected


def test_sizes_that_are_not_known_are_measured(tmp_path, monkeypatch):
    save(tmp_path / "a/0.jpg", np.zeros((2048, 2048, 3), "u1"))
    ds = pf.load(tmp_path)[[0] * 24].map(T.Apply(lambda image: image[:1, :1]))
    assert most_ahead(pf.Loader(ds, 2, threads=16, prefetch_bytes="300MiB"), monkeypatch) == 4


def test_threads_that_have_no_job_of_their_own_share_one():
    budget = Budget(100 * MEGABYTE, 50 * MEGABYTE)
    assert (budget.most_jobs(), budget.threads_per_job(16)) == (2, 8)
    space = Workspace()
    space.held, space.scratch = 50 * MEGABYTE, 25 * MEGABYTE
    budget.record(space)
    assert budget.threads_per_job(16) == 2
    ds = pf.from_arrays(image=noise(300, 128, 128, 3)).map(T.RandomCrop(120), T.ToFloat())
    same_batches(pf.Loader(ds, 100, threads=8, prefetch_bytes=1), pf.Loader(ds, 100, threads=0))


def test_an_error_in_a_shared_job_names_its_row(tmp_path):
    for k in range(40):
        save(tmp_path / f"a/{k:02}.jpg", noise(100 if k == 33 else 250, 250, 3))
    loader = pf.Loader(pf.load(tmp_path).map(T.CenterCrop(240)), 40, threads=8, prefetch_bytes=1)
    with pytest.raises(pf.DataError, match=r"row 33 .*33\.jpg.*smaller than the crop"):
        list(loader)


def test_a_device_is_sent_one_batch_early_and_from_the_callers_thread(monkeypatch):
    sent = []

    def send(self, batch):
        sent.append(threading.current_thread())
        return batch

    def check(image):
        return image // (1 // (int(image[0, 0, 0]) != 9))

    monkeypatch.setattr(frameworks.Output, "send", send)
    monkeypatch.setattr(frameworks.Output, "sends_early", True)
    ds = pf.from_arrays(image=np.arange(20, dtype="u1").reshape(20, 1, 1)).map(T.Apply(check))
    ahead = []
    with pytest.raises(pf.DataError, match="row 9"):
        for step, _ in enumerate(pf.Loader(ds, 2, threads=16)):
            ahead.append(len(sent) - step)
    assert ahead == [2, 2, 2, 1] and set(sent) == {threading.current_thread()}


@pytest.mark.kernels
def test_a_refused_image_leaks_no_array(tmp_path):
    save(tmp_path / "a/0.jpg", noise(200, 200, 3))
    code = """
        from numba.core.runtime import rtsys
        ds, refused = pf.load(sys.argv[1]), 0
        for last in (T.CenterCrop(800), [T.Pad(1, "edge"), T.RandomCrop(800)], T.Downsample(7),
                     [T.CenterCrop(800), T.Resize(8)]):
            try:
                ds.map(T.Solarize(), last)[0]
            except pf.DataError:
                refused += 1
        import gc; gc.collect()
        counts = rtsys.get_allocation_stats()
        print(refused, counts.alloc - counts.free)
    """
    assert python(code, tmp_path, NUMBA_NRT_STATS="1") == "4 0"
