"""CIFAR-10 mixed with images from a diffusion model (Sehwag et al. 2022; Wang et al. 2023)."""

import re
from pathlib import Path

from pixfeed import loading
from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.files import PathLike
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.sampled import Sampled, mix
from pixfeed.store.writing import MANIFEST

__all__ = ["AUGMENTATION", "load", "mixed"]

AUGMENTATION = (T.RandomCrop(32, padding=4), T.RandomFlip())


def _parts(path: Path) -> list[Path]:
    """Return the parts of the .npz set that a file belongs to, or of a folder's only set."""
    folder = path if path.is_dir() else path.parent
    sets: dict[str, dict[int, Path]] = {}
    for file in folder.glob("[!.]*.npz"):
        name, number = re.findall(r"^(.*?)(?:_part(\d+))?$", file.stem)[0]
        sets.setdefault(name, {})[int(number or 1)] = file
    found = [parts for parts in sets.values() if path.is_dir() or path in parts.values()]
    if len(found) > 1:
        raise ConfigError(f"data_dir {path} holds the sets {sorted(sets)}; name one of its files")
    parts = found[0] if found else {}
    if missing := set(range(1, max(parts, default=0))) - parts.keys():
        raise DataError(f"part {min(missing)} is missing beside {parts[max(parts)]}")
    return [parts[number] for number in sorted(parts)]


def load(data_dir: PathLike | None = None) -> Dataset:
    """Load the synthetic images and their labels, memory-mapped from their files.

    Args:
        data_dir: The folder cifar10_ddpm_serialized or its parent, an .npz file (one part of a set
            loads all its parts), a folder with one such set, or a store written by `pf.pack`.
    """
    path = Path(data_dir or ".").expanduser()
    if path.suffix == ".bin":
        data_dir = path = path.parent
    if data_dir is not None and (path / MANIFEST).is_file():
        ds = loading.load(path).select("image", "label")
        if (spec := ds.columns["image"]) is None or spec.planar or spec.dtype != "uint8":
            raise DataError(f"{path} has images of {spec}. Pack them as uint8, channels last.")
        return ds
    has_raw = any(path.glob("cifar_ddpm_*.bin")) or (path / "cifar10_ddpm_serialized").is_dir()
    if data_dir is not None and not has_raw and (parts := _parts(path)):
        return loading.load(parts).select("image", "label")
    return loading.load("cifar_ddpm", format="catalog", data_dir=data_dir)


def _size(ds: Dataset) -> tuple[int, ...]:
    image = ds.info.supervised_keys[0]
    return tuple(ds.select(image)[0][image].shape[:2]) if len(ds) else (32, 32)


def mixed(
    real: Dataset,
    synthetic: Dataset,
    synthetic_fraction: float = 0.5,
    augment_synthetic: bool = False,
    steps: int | None = None,
) -> Sampled:
    """Mix real and synthetic images in an exact ratio per batch, for a shuffling Loader.

    Real images get a padded random crop and a random flip. All images become float32 from 0 to 1.

    Args:
        synthetic_fraction: The fraction of each batch that is synthetic, from 0 to 1.
        augment_synthetic: Crop and flip the synthetic images too.
        steps: The number of batches per epoch. The default is one pass over `real`.

    >>> batches = pf.Loader(pf.recipes.ddpm.mixed(ds, ds, 0.5), 4, shuffle=True)
    """
    share = checks.number("synthetic_fraction", synthetic_fraction, 0, 1)
    if real.classes and synthetic.classes and len(real.classes) != len(synthetic.classes):
        raise ConfigError(
            f"real has {len(real.classes)} classes, but synthetic has {len(synthetic.classes)}"
        )
    size = _size(real)
    if len(synthetic) and _size(synthetic) != size:
        raise ConfigError(f"real has images of {size}, but synthetic of {_size(synthetic)}")
    augment = T.RandomCrop(size, padding=4), T.RandomFlip()
    sources = [real.map(augment), synthetic.map(augment) if augment_synthetic else synthetic]
    return mix(sources, [1 - share, share], steps=steps).map(T.ToFloat())
