"""The end of a chain on the device. Without a GPU, the CPU is told to act as one."""

import jax
import numpy as np
import pytest
import torch
from helpers import noise

import pixfeed as pf
from pixfeed import transforms as T

NORMALIZE = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
TAILS = [
    [NORMALIZE, T.ChannelsFirst()],
    [T.ChannelsFirst(), T.ToFloat(), NORMALIZE, T.Cast("bfloat16")],
    [T.ToFloat(), T.Cast("float16")],
    [T.Cast("float32")],
]


def floats(array):
    return np.asarray(array.float().cpu() if torch.is_tensor(array) else array, np.float32)


def split_loader(data, framework, monkeypatch):
    """Also gives a list that fills with the dtypes of the images that are sent."""
    device = "cuda" if framework == "torch" and torch.cuda.is_available() else "cpu"
    loader = pf.Loader(data, 8, shuffle=True, seed=0, framework=framework, device=device)
    output, sent = loader._builder.output, []
    send = output.send
    monkeypatch.setattr(output, "is_accelerator", True)
    monkeypatch.setattr(output, "send", lambda it: sent.append(it["image"].dtype) or send(it))
    loader._builder = loader._builder.giving(output)
    return loader, sent


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("tail", TAILS)
def test_bytes_are_sent_and_the_result_is_the_cpus(framework, tail, monkeypatch):
    ds = pf.from_arrays(image=noise(20, 24, 20, 3), label=np.arange(20))
    mapped = ds.map(T.RandomCrop(16), *tail)
    views = ds.map(T.Views(image=[T.RandomCrop(8), *tail], other=tail))
    for data in (mapped, mapped[::-1].rename(label="y"), pf.mix([mapped] * 6, [1] * 6), views):
        loader, sent = split_loader(data, framework, monkeypatch)
        on_cpu = pf.Loader(data, 8, shuffle=True, seed=0, framework=framework)
        for found, wanted in zip(loader, on_cpu, strict=True):
            for name, values in wanted.items():
                assert found[name].dtype == values.dtype
                np.testing.assert_allclose(floats(found[name]), floats(values), 0, 1e-6)
            assert isinstance(found["image"], jax.Array) or found["image"].is_contiguous()
        assert {str(dtype).removeprefix("torch.") for dtype in sent} == {"uint8"}


def test_steps_after_the_floats_keep_them_on_the_cpu(monkeypatch):
    ds = pf.from_arrays(image=noise(8, 16, 16, 3), label=np.arange(8))
    for last in (T.RandomErasing(), T.MixUp(num_classes=8)):
        loader, sent = split_loader(ds.map(NORMALIZE, last), "torch", monkeypatch)
        loader.peek()
        assert sent == [torch.float32]


def test_any_device_but_the_cpu_finishes_the_chain():
    ds = pf.from_arrays(image=noise(8, 16, 12, 3)).map(TAILS[0])
    loader = pf.Loader(ds, 8, framework="torch", device="meta")
    images = loader.peek()["image"]
    assert (images.shape, images.dtype) == ((8, 3, 16, 12), torch.float32)
    assert list(loader._builder._finishes) == ["image"]
