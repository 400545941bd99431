"""The 19 tasks of the Visual Task Adaptation Benchmark (Zhai et al. 2019), with its splits."""

import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixfeed import loading
from pixfeed import transforms as T
from pixfeed.base import checks, urls
from pixfeed.base.errors import ConfigError
from pixfeed.base.files import PathLike
from pixfeed.catalog.entry import get
from pixfeed.catalog.locating import locate
from pixfeed.dataset.build import concat
from pixfeed.dataset.dataset import Dataset
from pixfeed.recipes import vtab_pixels

__all__ = ["SPLITS", "TASKS", "Task", "load", "transforms"]

SPLITS = ("train", "val", "test", "trainval", "train800", "val200", "train800val200")
_UNIONS = {"trainval": ("train", "val"), "train800val200": ("train800", "val200")}
_CUT_INDEX = {"train": 0, "train800": 0, "val": 1, "val200": 1, "test": 2}
_ROW_LIMITS = {"train800": 800, "val200": 200}

# For each of train, val and test: the source split, the percentages of it to skip, and the
# percentage to take (None for all the rest).
Cuts = tuple[tuple[str, tuple[int, ...], int | None], ...]
_OFFICIAL: Cuts = ("train", (), None), ("validation", (), None), ("test", (), None)
_NORB: Cuts = ("train", (), None), ("test", (), 50), ("test", (50,), None)


def _held_out(percent: int, test: str = "test") -> Cuts:
    return ("train", (), percent), ("train", (percent,), None), (test, (), None)


def _all_of_train(first: int, second: int) -> Cuts:
    return ("train", (), first), ("train", (first,), second), ("train", (first, second), None)


def _path_keys(levels: int, separator: str = "/") -> Callable[[Dataset, str], Any]:
    """Return a function that gives each row's TFDS key: the last `levels` parts of its path."""
    return lambda ds, _: [
        separator.join(path.replace("::", "/").split("/")[-levels:])
        for path in ds.column("path").tolist()
    ]


def _sun_keys(ds: Dataset, split: str) -> list[str]:
    return [path.rpartition("SUN397")[2] for path in ds.column("path").tolist()]


def _stems(ds: Dataset, split: str) -> list[str]:
    return [posixpath.splitext(name)[0] for name in _path_keys(1)(ds, split)]


def _numbered(ds: Dataset, split: str) -> list[str]:
    return [f"{split.removesuffix('ation')}_{row}" for row in range(len(ds))]


def _objects(ds: Dataset, name: str) -> list[np.ndarray]:
    return list(ds.column(next(k for k in (f"objects/{name}", f"objects.{name}") if k in ds.spare)))


def _clevr_count(ds: Dataset) -> Any:
    return [len(row) - 3 for row in _objects(ds, "pixel_coords")]


def _clevr_distance(ds: Dataset) -> Any:
    nearest = [row[:, 2].min() for row in _objects(ds, "pixel_coords")]
    return np.searchsorted([8, 8.5, 9, 9.5, 10], nearest, "left")


def _kitti_distance(ds: Dataset) -> Any:
    """Return the distance bin of the nearest car, van or truck (object types 0 to 2)."""
    pairs = zip(_objects(ds, "type"), _objects(ds, "location"), strict=True)
    nearest = [locations[kinds < 3, 2].min(initial=1000) for kinds, locations in pairs]
    return np.searchsorted([8, 20, 999], nearest, "left")


class Task(NamedTuple):
    """The definition of a VTAB task: a catalogue dataset, its splits and its labels.

    `keys` returns the keys that TFDS hashes to order the rows, by default the row numbers. `labels`
    returns the task's labels, by default the dataset's own.
    """

    dataset: str
    group: str
    num_classes: int
    cuts: Cuts = _OFFICIAL
    keys: Callable[[Dataset, str], Any] | None = None
    labels: Callable[[Dataset], Any] | None = None


_NAT, _SPEC, _STRUCT = "natural", "specialized", "structured"
_CLEVR = _held_out(90, "validation")
_SPRITES = _all_of_train(80, 10)
_AERIAL = _all_of_train(60, 20)
TASKS = {
    "caltech101": Task("caltech101", _NAT, 102, _held_out(90), _path_keys(2)),
    "cifar": Task("cifar100", _NAT, 100, _held_out(90)),
    "dtd": Task("dtd", _NAT, 47, _OFFICIAL, _path_keys(2)),
    "oxford_flowers102": Task("oxford_flowers102", _NAT, 102, _OFFICIAL, _path_keys(1)),
    "oxford_iiit_pet": Task("oxford_iiit_pet", _NAT, 37, _held_out(80), _path_keys(1)),
    "sun397": Task("sun397", _NAT, 397, _OFFICIAL, _sun_keys),
    "svhn": Task("svhn", _NAT, 10, _held_out(90)),
    "patch_camelyon": Task("patch_camelyon", _SPEC, 2, _OFFICIAL, _numbered),
    "eurosat": Task("eurosat", _SPEC, 10, _AERIAL, _path_keys(2, "_")),
    "resisc45": Task("resisc45", _SPEC, 45, _AERIAL, _path_keys(2, "_")),
    "diabetic_retinopathy": Task("diabetic_retinopathy", _SPEC, 5, _OFFICIAL, _stems),
    "clevr_count": Task("clevr", _STRUCT, 8, _CLEVR, _path_keys(1), _clevr_count),
    "clevr_dist": Task("clevr", _STRUCT, 6, _CLEVR, _path_keys(1), _clevr_distance),
    "dmlab": Task("dmlab", _STRUCT, 6, _OFFICIAL, lambda ds, _: ds.column("filename").tolist()),
    "dsprites_loc": Task(
        "dsprites", _STRUCT, 16, _SPRITES, labels=lambda ds: ds.column("label_x_position") // 2
    ),
    "dsprites_ori": Task(
        "dsprites", _STRUCT, 16, _SPRITES, labels=lambda ds: ds.column("label_orientation") * 2 // 5
    ),
    "kitti": Task("kitti", _STRUCT, 4, _OFFICIAL, _path_keys(1), _kitti_distance),
    "smallnorb_azi": Task(
        "smallnorb", _STRUCT, 18, _NORB, labels=lambda ds: ds.column("label_azimuth")
    ),
    "smallnorb_ele": Task(
        "smallnorb", _STRUCT, 9, _NORB, labels=lambda ds: ds.column("label_elevation")
    ),
}


def _noah_folder(task: str, data_dir: PathLike | None) -> Path | None:
    """Return the task's folder if `data_dir` holds NOAH's export of VTAB-1k, or else None."""
    if data_dir is None or urls.is_url(data_dir):
        return None
    top = Path(data_dir).expanduser().absolute()
    for folder in (top / task, top / "vtab-1k" / task, top):
        if (folder / "train800.txt").is_file() or (folder / "train800val200.txt").is_file():
            if folder.name in TASKS.keys() - {task}:
                raise ConfigError(f"data_dir {folder} is the export of another task than {task!r}")
            return folder
    return None


def _classes(task: Task) -> list[str]:
    names = None if task.labels else get(task.dataset).classes
    return list(names) if names else [str(label) for label in range(task.num_classes)]


def _part(task: Task, split: str, data_dir: PathLike | None) -> Dataset:
    source, before, percent = task.cuts[_CUT_INDEX[split]]
    ds = loading.load(task.dataset, source, format="catalog", data_dir=data_dir, channels=3)
    is_original = locate(get(task.dataset), source, data_dir).format != "tfds"
    if task.labels is not None:
        ds = ds.with_columns(label=np.array(task.labels(ds), np.int64))
    if is_original:  # TFDS stores its rows in this order already
        ds = ds.in_tfds_order(source, task.keys(ds, source) if task.keys else None)
    ds = ds.with_info(supervised_keys=("image", "label")).select("image", "label")
    start = sum(len(ds) * share // 100 for share in before)
    ds = ds[start : None if percent is None else start + len(ds) * percent // 100]
    ds = ds[: _ROW_LIMITS.get(split)].with_classes(_classes(task))
    if task.dataset == "dsprites":
        return ds.map(T.Binarize())
    prepare = vtab_pixels.AS_TFDS_STORES.get(task.dataset) if is_original else None
    return ds.map(T.Apply(prepare)) if prepare else ds


def load(task: str, split: str, data_dir: PathLike | None = None) -> Dataset:
    """Load a task's split as RGB images of their original size, with a "label" column.

    Map `transforms()` over the result to get VTAB's model input.

    Args:
        task: A key of `TASKS`, such as "dtd".
        split: One of `SPLITS`. VTAB-1k trains on "train800val200" and evaluates on "test".
        data_dir: A folder with the original files, a TFDS build or a NOAH export, so that nothing
            is downloaded.
    """
    if task not in TASKS:
        raise ConfigError(f"there is no task {task!r}. The 19 are {', '.join(TASKS)}.")
    checks.choice("split", split, SPLITS)
    if (folder := _noah_folder(task, data_dir)) is not None:
        if not (listed := folder / f"{split}.txt").is_file():
            raise ConfigError(f"{folder} is a NOAH export, which has no {listed.name}")
        ds = loading.load(listed, format="csv", root=folder).select("image", "label")
        return ds.with_classes(_classes(TASKS[task])).with_info(name=task)
    parts = [_part(TASKS[task], name, data_dir) for name in _UNIONS.get(split, [split])]
    return (concat(parts) if len(parts) > 1 else parts[0]).with_info(name=task)


def transforms(size: int = 224) -> list[T.Transform]:
    """Return VTAB's preprocessing: a square resize to float32 images from 0 to 1.

    It uses TensorFlow 1's bilinear filter, and does not keep the aspect ratio.

    >>> print(ds.map(pf.recipes.vtab.transforms()).columns["image"])
    float32[224, 224, 3]
    """
    return [T.ToRGB(), T.Resize((size, size), "tf_legacy_bilinear", dtype="float32"), T.ToFloat()]
