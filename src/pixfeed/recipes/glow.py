"""The MNIST and CIFAR-10 pipeline of Glow (Kingma and Dhariwal 2018)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pixfeed import loading
from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.files import PathLike
from pixfeed.dataset.build import from_arrays
from pixfeed.loader.loader import Loader

__all__ = ["augmentation", "downsample", "get_data", "make_batch", "shard", "x_to_uint8"]

Pair = tuple[np.ndarray, np.ndarray]


def _factor(resolution: int, side: int = 32) -> int:
    if side % checks.integer("resolution", resolution, 1):
        raise ConfigError(f"resolution must divide {side}, not be {resolution}")
    return side // resolution


def augmentation(
    problem: str, level: int, resolution: int = 32, legacy: bool = False
) -> list[T.Transform]:
    """Return Glow's transforms, from the stored image to a 3-channel uint8 image.

    Args:
        problem: "mnist" or "cifar10".
        level: 0 for no augmentation, or 1 for random shifts. On CIFAR-10, 2 adds rotation, zoom,
            shear and flips.
        resolution: The output's side, which must divide 32.
        legacy: Warp around the original code's centre, which is one pixel off.

    >>> augmented = ds.map(pf.recipes.glow.augmentation("cifar10", 1, 32))
    """
    checks.choice("problem", problem, ("mnist", "cifar10"))
    level = checks.integer("data_augmentation_level", level, 0, 2)
    factor = _factor(resolution)
    center = (16.5, 16.5) if legacy else None
    steps: list[T.Transform] = [T.Pad(2, mode="minimum")] if problem == "mnist" else []
    if level == 2 and problem == "cifar10":
        steps += [T.RandomAffine(15, 0.1, 0.1, 0.02, center=center, dtype="float32")]
        steps += [T.RandomFlip()]
    elif level:
        steps += [T.RandomAffine(translate=0.1, center=center, dtype="float32")]
    if factor > 1:
        steps += [T.Cast("float32"), T.Downsample(factor)]
    return [*steps, T.Cast("uint8"), T.ToRGB()]


class Flow:
    """An endless source that returns the next (x, y) per call. Each rank checkpoints its own."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._steps = loader.steps()

    def __call__(self) -> Pair:
        x, y = next(self._steps)
        return x, y

    def state_dict(self) -> dict[str, Any]:
        """Return the current position, as `Loader.state_dict` does."""
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a saved position."""
        self.loader.load_state_dict(state_dict)
        self._steps = self.loader.steps()


def get_data(
    problem: str,
    shards: int,
    rank: int,
    data_augmentation_level: int,
    n_batch_train: int,
    n_batch_test: int,
    n_batch_init: int,
    resolution: int,
    *,
    seed: int = 0,
    data_dir: PathLike | None = None,
    legacy: bool = False,
) -> tuple[Flow, Flow, dict[str, np.ndarray]]:
    """Return endless train and test callables that give (x, y), and an init batch {"x", "y"}.

    `problem`, `resolution` and `legacy` are as in `augmentation`.

    Args:
        shards: The number of ranks that split the data.
        rank: This process's shard, from 0 to `shards` - 1.
        data_augmentation_level: 0, 1 or 2: the `level` of `augmentation`, for the training set.
        n_batch_train: The training batch size, per rank.
        n_batch_test: The test batch size, per rank.
        n_batch_init: The size of the batch for data-dependent initialisation.
        data_dir: A folder that already has the dataset's files, so that nothing is downloaded.
    """
    steps = {
        "train": augmentation(problem, data_augmentation_level, resolution, legacy),
        "test": augmentation(problem, 0, resolution),
    }
    checks.integer("rank", rank, 0, checks.integer("shards", shards, 1) - 1)
    sizes = {"train": n_batch_train, "test": n_batch_test, "init": n_batch_init}
    for name, size in sizes.items():
        checks.integer(f"n_batch_{name}", size, 1)

    def flow(split: str) -> Flow:
        ds = loading.load(problem, split, format="catalog", data_dir=data_dir)
        ds = ds.shard(rank, shards).map(steps[split])
        own_seed = (rank + shards * checks.seed(seed)) % 2**64
        loader = Loader(
            ds,
            sizes[split],
            shuffle=split == "train",
            seed=own_seed,
            distributed=False if shards > 1 else None,
            as_tuple=True,
        )
        return Flow(loader)

    train, test = flow("train"), flow("test")
    return train, test, make_batch(train, n_batch_train, n_batch_init)


def downsample(x: np.ndarray, resolution: int) -> np.ndarray:
    """Shrink a batch of images to `resolution` x `resolution` by block means, as float32.

    `resolution` must divide both sides.
    """
    if x.shape[1] != x.shape[2]:
        tall, wide = (_factor(resolution, side) for side in x.shape[1:3])
        blocks = x.astype(np.float32).reshape(len(x), resolution, tall, resolution, wide, -1)
        return np.asarray(blocks.mean(axis=(2, 4)))
    images = from_arrays(image=x).map(
        T.Cast("float32"), T.Downsample(_factor(resolution, x.shape[1]))
    )
    return np.asarray(images.column("image"))


def x_to_uint8(x: np.ndarray) -> np.ndarray:
    """Round down, clip to 0..255 and cast to uint8."""
    return np.asarray(np.clip(np.floor(x), 0, 255).astype(np.uint8))


def shard(data: Pair, shards: int, rank: int) -> Pair:
    """Return the contiguous part of the arrays (x, y) that belongs to `rank` of `shards`."""
    x, y = data
    shards = checks.integer("shards", shards, 1)
    if len(x) != len(y):
        raise ConfigError(f"data has {len(x)} images but {len(y)} labels")
    rank = checks.integer("rank", rank, 0, shards - 1)
    rows = slice(rank * len(x) // shards, (rank + 1) * len(x) // shards)
    return x[rows], y[rows]


def make_batch(
    iterator: Callable[[], Pair], iterator_batch_size: int, required_batch_size: int
) -> dict[str, np.ndarray]:
    """Concatenate batches from `iterator()` into one {"x", "y"} of `required_batch_size` rows.

    Short batches are handled, so `iterator_batch_size` is only validated.
    """
    checks.integer("iterator_batch_size", iterator_batch_size, 1)
    wanted = checks.integer("required_batch_size", required_batch_size, 1)
    batches = [iterator()]
    while sum(len(x) for x, _ in batches) < wanted and len(batches[-1][0]):
        batches.append(iterator())
    x, y = (np.concatenate(parts)[:wanted] for parts in zip(*batches, strict=True))
    return {"x": x, "y": y}
