"""dSprites and its two VTAB tasks (Matthey et al. 2017; Zhai et al. 2019)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pixfeed import loading
from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.base.files import PathLike
from pixfeed.dataset.dataset import Dataset

__all__ = ["TASKS", "load", "vtab"]

# Each task's number of distinct values.
TASKS = {"label_x_position": 32, "label_orientation": 40}


def _transforms(given: Any) -> Any:
    """The original takes any callable, or None."""
    return () if given is None else T.Apply(given) if callable(given) else given


def load(
    data_dir: PathLike | None = None,
    split: str = "train",
    transform: Any = (),
    target_transform: Callable[[np.ndarray], Any] | None = None,
) -> Dataset:
    """64 x 64 x 3 images of 0 and 255.

    "label" is the six factor classes, through `target_transform`. "latents_classes" and
    "latents_values" hold all six, and there is a column for each factor.

    Args:
        data_dir: Where the dataset's files already lie; nothing is then downloaded.
        split: The name of a split.
        transform: Applied to the images.
        target_transform: Applied to the labels.
    """
    ds = loading.load("dsprites", split, format="catalog", data_dir=data_dir, channels=3)
    ds = ds.with_columns(label=ds.column("latents_classes")).map(_transforms(transform))
    return ds if target_transform is None else ds.map(T.Apply(target_transform, column="label"))


def vtab(
    task: str = "label_x_position",
    num_classes: int | None = 16,
    use_1k_sample: bool = True,
    seed: int = 42,
    *,
    order: str = "cerebras",
    train_transform: Any = (),
    eval_transform: Any = (),
    data_dir: PathLike | None = None,
) -> tuple[Dataset, Dataset, Dataset]:
    """Train, validation and test: 80, 10 and 10 percent, or the first 800 and 200 of the first two.

    `order="cerebras"` shuffles by `seed`; "tfds" gives VTAB's official splits.

    Args:
        task: Which factor is the label.
        num_classes: By default the dataset's.
        use_1k_sample: Whether to take VTAB's 1,000 examples.
        seed: Fixes the draws.
        order: The order of the rows.
        train_transform: Applied to the training set.
        eval_transform: Applied to the others.
        data_dir: Where the dataset's files already lie; nothing is then downloaded.
    """
    values = TASKS[checks.choice("task", task, TASKS)]
    count = values if num_classes is None else checks.integer("num_classes", num_classes, 2, values)
    checks.choice("order", order, ("cerebras", "tfds"))
    rng = np.random.default_rng(checks.seed(seed))
    ds = load(data_dir)
    ds = ds.with_columns(label=ds.column(task) * count // values).select("image", "label")
    ds = ds.with_classes([str(label) for label in range(count)])
    ds = ds.in_tfds_order("train") if order == "tfds" else ds[rng.permutation(len(ds))]
    first, second = len(ds) * 80 // 100, len(ds) * 10 // 100
    train, validation, test = ds[:first], ds[first : first + second], ds[first + second :]
    if use_1k_sample:
        train, validation = train[:800], validation[:200]
    evaluation = _transforms(eval_transform)
    return train.map(_transforms(train_transform)), validation.map(evaluation), test.map(evaluation)
