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
    """Accept None or any callable as a transform, as the original API does."""
    if given is None:
        return ()
    return T.Apply(given) if callable(given) else given


def load(
    data_dir: PathLike | None = None,
    split: str = "train",
    transform: Any = (),
    target_transform: Callable[[np.ndarray], Any] | None = None,
) -> Dataset:
    """Load dSprites as 64 x 64 x 3 images with the values 0 and 255.

    "label" holds the six factor classes. So does "latents_classes", and "latents_values" holds
    their values. Each factor also has its own column.

    Args:
        data_dir: A folder that already has the dataset's files, so that nothing is downloaded.
        transform: pixfeed transforms, or a function of one image.
        target_transform: A function from a row's six factor classes to its label.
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
    """Return the train, validation and test sets of a VTAB task on dSprites, split 80/10/10.

    Args:
        task: The factor to predict: "label_x_position" or "label_orientation".
        num_classes: The number of bins for the factor. None keeps all 32 or 40 values.
        use_1k_sample: Keep only the first 800 training and 200 validation rows, as in VTAB-1k.
        order: "cerebras" shuffles by `seed` before splitting. "tfds" gives VTAB's official splits.
        train_transform: pixfeed transforms, or a function of one image.
        eval_transform: The same, for the validation and test sets.
        data_dir: A folder that already has the dataset's files, so that nothing is downloaded.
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
