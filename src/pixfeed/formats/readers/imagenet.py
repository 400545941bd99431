"""Reads ImageNet 2012 as distributed: a tar of class tars, and a flat tar labelled by a devkit."""

import functools
import io
import re
from pathlib import Path

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.data.columns import ArrayColumn, Column
from pixfeed.data.derived_columns import Recoded
from pixfeed.formats.classes import wnids
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.archives import Listing
from pixfeed.formats.containers.source import Source
from pixfeed.formats.readers import folders
from pixfeed.formats.rows import Rows, Splits

_PARTS = re.compile(r"ILSVRC2012_img_(train|val|test)\w*(\.tar)?")
_LABEL_FILES = (
    "ILSVRC2012_devkit_t12.tar.gz",
    "ILSVRC2012_devkit_t12",
    "ilsvrc2012_validation_labels.txt",
    "imagenet_2012_validation_synset_labels.txt",
)
_TRUTH, _META = "ILSVRC2012_validation_ground_truth.txt", "meta.mat"


def _from_devkit(devkit: Source) -> list[str]:
    from scipy.io import loadmat

    if devkit.folder is not None:
        members = list(Source.at(devkit.folder / "data").files)
    else:
        listing = Listing(devkit.files)
        members = listing.members(listing.entry.notes["others"])
    found = {member.name: member for member in members}
    try:
        synsets = loadmat(io.BytesIO(found[_META].read()), squeeze_me=True)["synsets"]
        by_id = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return [by_id[int(line)] for _, line in text_files.lines(found[_TRUTH])]
    except Exception as error:  # SciPy's reader fails in many ways
        raise DataError(f"{devkit.name} lacks a valid {_META} or {_TRUTH} ({error!r})") from error


def _validation_labels(path: PathLike) -> np.ndarray:
    source = Source.at(path)
    if source.folder is not None or source.archives:
        found = _from_devkit(source)
    else:
        found = [line for _, line in text_files.lines(source.files[0])]
    numbers = {wnid: k for k, wnid in enumerate(wnids())}
    if unknown := [name for name in found if name not in numbers]:
        raise DataError(
            f"{path} has {unknown[0][:40]!r}, where a WordNet id such as n01440764 belongs"
        )
    return np.array([numbers[name] for name in found], np.int64)


def _rows(path: Path, split: str, labels: PathLike | None) -> Rows:
    rows = folders.only(Source.at(path))
    rows.columns["image"].exif = False  # type: ignore[attr-defined]
    if found := rows.names.get("label"):
        if unknown := sorted(set(found.names) - set(wnids())):
            raise DataError(f"{path} has the class {unknown[0]!r}, which ImageNet has not")
        label: Column = Recoded(rows.columns["label"], [*map(wnids().index, found.names)])
    elif split == "validation":
        beside = (path.with_name(name) for name in _LABEL_FILES)
        if (labels := labels or next((file for file in beside if file.exists()), None)) is None:
            raise DataError(
                f"{path} has no labels of its own. Put {_LABEL_FILES[0]} beside it, or pass "
                "labels= with it or with WordNet ids. To do without labels, pass format='folders'"
            )
        label = _labelled(rows, labels)
    else:
        label = rows.columns["label"]
    columns = {"image": rows.columns["image"], "label": label}
    return rows.replace(columns=columns, names={}, classes={"label": wnids()}, layout=None)


def _labelled(rows: Rows, labels: PathLike) -> Column:
    truth = _validation_labels(labels)
    indices = []
    assert rows.paths is not None
    for name in rows.paths.values().tolist():
        number = re.search(r"_(\d+)\.\w+$", name)
        if number is None or not 1 <= int(number[1]) <= len(truth):
            raise DataError(f"{labels} has {len(truth)} labels, and none for {name}")
        indices.append(int(number[1]) - 1)
    return ArrayColumn(truth[indices])


def _parts(source: Source) -> dict[str, Path]:
    found = {}
    for path in (*(Path(file.path) for file in source.files), *source.subfolders):
        if part := _PARTS.fullmatch(path.name):
            found["validation" if part[1] == "val" else part[1]] = path
    return found


def detect(source: Source) -> bool:
    return not source.is_in_archive and bool(_parts(source))


def read(source: Source, *, labels: PathLike | None = None) -> Splits:
    """Read the splits. With `format="imagenet"`, any folder or tar is accepted.

    It is the validation split if `labels` is given or its name contains "val".
    """
    parts = _parts(source)
    if not parts:
        path = source.folder or Path(source.name)
        parts = {"validation" if labels or "val" in path.name else "train": path}
    return {split: functools.partial(_rows, path, split, labels) for split, path in parts.items()}
