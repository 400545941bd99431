"""Caltech's birds (CUB-200-2011) and its kin: four lists that share the images' ids."""

import functools
import os

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.dataset import ragged
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import ArrayColumn
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.encoded import LooseFiles
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member, path_named_in, stamps_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.registry import Splits

_LISTS = ("images.txt", "image_class_labels.txt", "train_test_split.txt")
_SPLITS = {"train": "1", "test": "0"}


def _by_id(member: Member) -> dict[str, str]:
    found = {}
    for number, line in text_files.lines(member):
        if len(cells := line.split(None, 1)) != 2:
            raise DataError(f"{member.path}, line {number}: {line[:60]!r} is not an id and a value")
        found[cells[0]] = cells[1]
    return found


def _dataset(source: Source, flag: str) -> Dataset:
    lists = [member for name in _LISTS if (member := source.named(name))]
    if len(lists) < len(_LISTS):
        raise DataError(f"{source.name} needs all of {', '.join(_LISTS)}")
    files, kinds, flags = map(_by_id, lists)
    if (names := source.named("classes.txt")) is not None:
        classes = _by_id(names)
    else:
        found = {kinds.get(image, ""): os.path.dirname(file) for image, file in files.items()}
        classes = dict(sorted(found.items(), key=lambda pair: (len(pair[0]), pair[0])))
    numbers = {kind: number for number, kind in enumerate(classes)}
    for image in files:
        if kinds.get(image) not in numbers or flags.get(image) not in _SPLITS.values():
            raise DataError(f"{source.name}: image {image} of images.txt has no class or no split")
    ids = [image for image in files if flags[image] == flag]
    paths = [path_named_in(lists[0], f"images/{files[image]}") for image in ids]
    columns = {
        "image": LooseFiles(ragged.in_memory(np.array(paths, object))),
        "label": ArrayColumn(np.array([numbers[kinds[image]] for image in ids], np.int64)),
    }
    return from_columns(columns, classes={"label": [*classes.values()]}, watched=stamps_of(lists))


def detect(source: Source) -> bool:
    has_lists = set(_LISTS) <= {file.name for file in source.files}
    return has_lists and any(folder.name == "images" for folder in source.subfolders)


def read(source: Source) -> Splits:
    return {split: functools.partial(_dataset, source, flag) for split, flag in _SPLITS.items()}
