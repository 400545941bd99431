"""Ahead-of-time compilation of the kernel cache, for this CPU or for a family of CPUs."""

import importlib
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from pixfeed import kernels, loading
from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.home import can_write, home
from pixfeed.checking.duplicates import Signatures, groups_of
from pixfeed.data import outlines
from pixfeed.data.pixel_options import files
from pixfeed.dataset.build import from_arrays
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.mosaics import mosaic
from pixfeed.dataset.sampled import Sampled, mix, weighted
from pixfeed.kernels.targets import FAMILIES, portable_target
from pixfeed.loader.loader import Loader
from pixfeed.packing.pack import pack

_NORMALIZE = T.Normalize(0.5, 0.25)


def _read(data: Dataset | Sampled) -> None:
    Loader(data, 2, shuffle=True, distributed=False).peek()


def _photographs(folder: Path, kind: str, bands: int = 3) -> Dataset:
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 256, (200, 200, bands), np.uint8)
    path = folder / f"photo.{kind}"
    Image.fromarray(pixels).save(path)
    return from_arrays(image=files([path] * 4), label=[0, 1, 0, 1])


def _common(folder: Path) -> None:
    """Compile the usual CIFAR chain, and the ImageNet chains for training and evaluation."""
    from pixfeed.kernels.reading import request_pages

    photos = _photographs(folder, "jpg")
    _read(photos.map(T.RandomResizedCrop(32), T.RandomFlip(), _NORMALIZE, T.ChannelsFirst()))
    _read(photos.map(T.Resize(40), T.CenterCrop(32), _NORMALIZE))
    _read(loading.load("shapes").map(T.RandomCrop(32, padding=4), T.RandomFlip(), _NORMALIZE))
    _read(_photographs(folder, "png", bands=4).map(T.RandomResizedCrop(32)))
    request_pages(np.empty(0, np.int64), np.empty(0, np.int64))  # only large files reach it


def _all_the_rest(folder: Path) -> None:
    """Compile every other kernel.

    Ops declare their types, so they compile directly. Kernels that Python calls get their types
    from a call, so each feature is run once.
    """
    from pixfeed.kernels.core.kernel import DECLARED, compile_together

    for module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        importlib.import_module(module.name)
    compile_together(DECLARED.values())
    photos = _photographs(folder, "jpg")
    view = [T.RandomResizedCrop(32)]
    _read(photos.map(T.Views(image=view, other=view)))
    for mixed in (photos.map(view), photos.map(view, _NORMALIZE)):
        _read(mixed.map(T.MixUp(num_classes=2)))
    _read(mix([photos, photos], [1, 2]).map(view, T.Maybe(0.5, T.Apply(np.flipud))))
    _read(weighted(photos, "balanced").map(view))
    annotated = photos.with_columns(
        seg=np.zeros((4, 200, 200), np.uint8), boxes=[np.array([[20, 20, 150, 150]])] * 4
    ).with_roles(seg="mask", boxes="boxes")
    _read(annotated.map(T.RandomIoUCrop(), view))
    _read(mosaic(annotated, 32))
    groups_of(Signatures(np.zeros(1, np.int64), np.zeros((1, 4), np.int8), np.ones((1, 5), "f4")))
    outlines.to_masks(outlines.from_masks(np.ones((1, 2, 2), np.uint8)))
    pack(photos, folder / "pack")
    pack(photos, folder / "coefficients", codec="coefficients")
    streamed = loading.load(folder / "pack", stream=True)
    Loader(streamed.map(view), 2, shuffle="blocks", distributed=False).peek()


def fill(only_common: bool) -> None:
    """Compile kernels into the cache, for this process's CPU target."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        _common(Path(folder))
        if not only_common:
            _all_the_rest(Path(folder))


def compile_for(cpu: str, only_common: bool) -> str:
    """Compile kernels for a CPU family, and return the name of the family that was used.

    This runs in a subprocess, because Numba fixes its CPU target when it is imported.
    """
    from pixfeed.kernels.core.numba_internals import target

    own = next(name for name, it in FAMILIES.items() if it == portable_target(target()[2]))
    cpu = checks.choice("--cpu", cpu or own, ("native", *FAMILIES))
    if cpu not in ("native", "generic", own):
        raise ConfigError(f"--cpu {cpu} needs a machine of that family, to run what it compiles")
    if not can_write(home()):
        raise DataError(f"{home()} is not writable, so nothing would be kept. Set PIXFEED_HOME.")
    env = dict(os.environ)
    if cpu in FAMILIES:
        env["NUMBA_CPU_NAME"], env["NUMBA_CPU_FEATURES"] = FAMILIES[cpu]
    code = f"from pixfeed.warming import fill; fill({only_common})"
    if subprocess.call([sys.executable, "-c", code], env=env):
        raise DataError("compiling failed, for the reason above")
    return cpu
