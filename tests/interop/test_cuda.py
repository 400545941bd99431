"""The CUDA path. `python3 scripts/dev.py test-gpu` runs these."""

import threading
import types
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import noise, same_batches

import pixfeed as pf
from pixfeed import transforms as T
from pixfeed.loader import frameworks

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def on_host(batches):
    for batch in batches:
        assert all(value.is_cuda for value in batch.values())
        yield {name: value.cpu() for name, value in batch.items()}


def test_a_device_that_is_not_there_is_named(ds):
    with pytest.raises(pf.ConfigError, match="device='cuda:99'"):
        pf.Loader(ds, 8, framework="torch", device="cuda:99")


@needs_gpu
@pytest.mark.parametrize("threads", [0, 2])
def test_batches_arrive_whole(ds, threads):
    loader = pf.Loader(ds, 8, framework="torch", device="cuda", threads=threads)
    same_batches(on_host(loader), pf.Loader(ds, 8))
    same_batches(on_host(loader.to_torch()), pf.Loader(ds, 8))


@needs_gpu
def test_a_busy_stream_never_sees_a_reused_buffer():
    ds = pf.from_arrays(image=noise(512, 64, 64, 3))
    weights, sums = torch.randn(2048, 2048, device="cuda"), []
    for batch in pf.Loader(ds, 16, framework="torch", device="cuda", threads=2):
        for _ in range(10):
            weights @ weights
        sums.append(batch["image"].sum((1, 2, 3)))
    np.testing.assert_array_equal(torch.cat(sums).cpu(), ds.column("image").sum((1, 2, 3)))


@needs_gpu
def test_lists_and_bfloat16_arrive(ds):
    ds = ds.with_columns(boxes=[[[1, 1, 5, 5]] * (k % 3) for k in range(50)]).with_roles(
        boxes="boxes"
    )
    batch = pf.Loader(ds.map(T.Cast("bfloat16")), 8, framework="torch", device="cuda").peek()
    assert batch["image"].dtype == torch.bfloat16 and batch["boxes"][2].is_cuda
    assert batch["boxes"][2].tolist() == [[1, 1, 5, 5]] * 2


def test_the_gpu_is_chosen_when_a_loop_starts_and_keeps_one_stream(ds, monkeypatch):
    """With stand-ins for CUDA's calls, so that it runs on any machine."""
    gpu, sent_to, pinned_on, empty = [0], set(), set(), torch.empty

    def allocate(*shape, device=None, pin_memory=False, **more):
        if device is not None and torch.device(device).type == "cuda":
            return types.SimpleNamespace(device=torch.device("cuda", gpu[0]))
        pinned_on.add(threading.current_thread().name if pin_memory else "pixfeed")
        return empty(*shape, **more)

    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch, "cuda", cuda := mock.MagicMock(device_count=lambda: 4))
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda _: True)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(torch.Tensor, "to", lambda it, device, **_: sent_to.add(device) or it)
    loader = pf.Loader(ds, 8, framework="torch", device="cuda", threads=2)
    gpu[0] = 3
    try:
        for _ in range(3):
            same_batches(batches := list(loader), pf.Loader(ds, 8))
    finally:
        frameworks._copy_stream.cache_clear()
    assert (sent_to, pinned_on) == ({torch.device("cuda", 3)}, {"pixfeed"})
    assert cuda.Stream.call_count == 1
    # The kernels wrote a whole job into one pinned block, of which each batch is a view.
    assert len({batch["image"].untyped_storage().data_ptr() for batch in batches}) == 1
