"""FedJAX's federated CIFAR-100 (Reddi et al. 2021; Ro et al. 2021).

The `preprocess_image` and `preprocess_batch` functions and their `_tff` variants sample random
parameters per image, from `rng` or else from NumPy's global state. `legacy=True` reproduces FedJAX
exactly: one crop and flip per batch, crop offsets of 0 to 7, and an inverted lower limit on the
standard deviation.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed import catalog, federated
from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.files import PathLike
from pixfeed.dataset.build import from_arrays

__all__ = [
    "CIFAR100_PIXELS_INVERSE_STDDEV", "CIFAR100_PIXELS_MEAN", "SPLITS", "cite", "load_data",
    "load_split", "preprocess_batch", "preprocess_batch_tff", "preprocess_client",
    "preprocess_image", "preprocess_image_tff", "transforms", "transforms_tff",
]  # fmt: skip

Examples = dict[str, np.ndarray]

SPLITS = ("train", "test")
# These are CIFAR-10's statistics, as in FedJAX; they stay so that results remain comparable.
_MEAN, _STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
CIFAR100_PIXELS_MEAN = np.array(_MEAN, np.float32)
CIFAR100_PIXELS_INVERSE_STDDEV = 1 / np.array(_STD, np.float32)


def cite() -> str:
    """Return the dataset's BibTeX entry."""
    return catalog.get("fed_cifar100").citation


def load_split(
    split: str, mode: str = "sqlite", cache_dir: PathLike | None = None
) -> federated.FederatedData:
    """Load one split as clients with the features "image", "label" and "coarse_label".

    Args:
        split: "train" or "test".
        mode: Only "sqlite" is supported. The argument exists to match FedJAX.
        cache_dir: A folder to look in for the database before downloading it.
    """
    checks.choice("split", split, SPLITS)
    if cache_dir is not None and mode != "sqlite":
        raise ConfigError(f"cache_dir works only with mode='sqlite', not mode={mode!r}")
    checks.choice("mode", mode, ("sqlite",))
    if cache_dir is not None and not Path(cache_dir).expanduser().is_dir():
        raise ConfigError(
            f"cache_dir {cache_dir} is not a folder. Leave it out to download the data."
        )
    if not catalog.holds("fed_cifar100", split, cache_dir):
        cache_dir = None
    # With a version, the name is never taken for a local path.
    return federated.FederatedData(federated.load("fed_cifar100:*", split, data_dir=cache_dir))


def load_data(
    mode: str = "sqlite", cache_dir: PathLike | None = None
) -> tuple[federated.FederatedData, federated.FederatedData]:
    """Load the train and test clients, with the features "x" (uint8) and "y" (int32).

    The arguments are those of `load_split`.
    """
    train, test = (load_split(split, mode, cache_dir) for split in SPLITS)
    return train.preprocess_client(preprocess_client), test.preprocess_client(preprocess_client)


def preprocess_client(client_id: Any, examples: Examples) -> Examples:
    """Return a client's images as "x" and its int32 labels as "y". `client_id` is unused."""
    return {"x": examples["image"], "y": examples["label"].astype(np.int32)}


def transforms(is_train: bool) -> list[T.Transform]:
    """Return `preprocess_image` as transforms for `Clients.map`, which is much faster.

    >>> augmented = ds.map(pf.recipes.federated_cifar100.transforms(True))
    """
    augment: list[T.Transform] = [T.RandomCrop(32, padding=4), T.RandomFlip()] if is_train else []
    return [*augment, T.Normalize(_MEAN, _STD)]


def transforms_tff(
    crop_height: int = 24, crop_width: int = 24, distort: bool = False
) -> list[T.Transform]:
    """Return `preprocess_image_tff` as transforms for `Clients.map`, which is much faster."""
    size = (
        checks.integer("crop_height", crop_height, 1, 32),
        checks.integer("crop_width", crop_width, 1, 32),
    )
    if distort:
        return [T.RandomCrop(size), T.RandomFlip(), T.Standardize()]
    return [T.Crop((32 - size[0]) // 2, (32 - size[1]) // 2, *size), T.Standardize()]


def _generator(rng: Any) -> Any:
    """Return `rng` with RandomState's interface. None means NumPy's global state, as in FedJAX."""
    if rng is None:
        return np.random
    if isinstance(rng, np.random.RandomState):
        return rng
    return np.random.RandomState(np.random.default_rng(rng).bit_generator)


def _apply(image: np.ndarray, steps: list[T.Transform], rng: Any = None) -> np.ndarray:
    if np.shape(image)[-3:] != (32, 32, 3):
        raise ConfigError(f"image must have the shape (..., 32, 32, 3), not {np.shape(image)}")
    seed = 0 if rng is None else int(rng.randint(2**63, dtype=np.int64))
    images = from_arrays(image=np.reshape(image, (-1, 32, 32, 3)))
    made = images.map(steps, seed=seed).column("image")
    return np.reshape(made, (*np.shape(image)[:-3], *made.shape[1:]))


def preprocess_image(
    image: np.ndarray, is_train: bool, rng: Any = None, legacy: bool = False
) -> np.ndarray:
    """Normalise images, after a padded random crop and a random flip if `is_train`.

    Args:
        image: One image or a batch, of shape (..., 32, 32, 3).
        rng: A seed or a NumPy generator. The default is NumPy's global state.
        legacy: Use one crop and flip for the whole batch, with offsets of 0 to 7, as FedJAX does.
    """
    generator = _generator(rng) if is_train else None
    if generator is None or not legacy:
        return _apply(image, transforms(is_train), generator)
    top, left = generator.randint(8, size=2).tolist()
    flip = T.RandomFlip(int(generator.randint(2)))
    return _apply(image, [T.Pad(4), T.Crop(top, left, 32, 32), flip, *transforms(False)])


def preprocess_image_tff(
    image: np.ndarray,
    crop_height: int,
    crop_width: int,
    distort: bool,
    rng: Any = None,
    legacy: bool = False,
) -> np.ndarray:
    """Crop images and standardise each one, as TensorFlow Federated does.

    Args:
        image: One image or a batch, of shape (..., 32, 32, 3).
        distort: Crop and flip randomly, instead of cropping the centre.
        rng: A seed or a NumPy generator. The default is NumPy's global state.
        legacy: Use one crop and flip for the whole batch, and divide by at least sqrt(number of
            values), as FedJAX does.
    """
    steps = transforms_tff(crop_height, crop_width, distort)
    generator = _generator(rng) if distort else None
    if not legacy:
        return _apply(image, steps, generator)
    if generator is not None:
        room = [33 - crop_height, 33 - crop_width, 1]
        top, left, _ = (generator.uniform(high=2**31 - 1, size=3).astype(int) % room).tolist()
        flip = T.RandomFlip(int(generator.randint(2)))
        steps[:-1] = [T.Crop(top, left, crop_height, crop_width), flip]
    return _apply(image, [*steps[:-1], T.Standardize(math.sqrt(3 * crop_height * crop_width))])


def preprocess_batch(
    examples: Examples, is_train: bool, rng: Any = None, legacy: bool = False
) -> Examples:
    """Apply `preprocess_image` to `examples["x"]`, and keep "y"."""
    return {"x": preprocess_image(examples["x"], is_train, rng, legacy), "y": examples["y"]}


def preprocess_batch_tff(
    examples: Examples,
    crop_height: int = 24,
    crop_width: int = 24,
    distort: bool = False,
    rng: Any = None,
    legacy: bool = False,
) -> Examples:
    """Apply `preprocess_image_tff` to `examples["x"]`, and keep "y"."""
    return {
        "x": preprocess_image_tff(examples["x"], crop_height, crop_width, distort, rng, legacy),
        "y": examples["y"],
    }
