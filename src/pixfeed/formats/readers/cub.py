"""Reads CUB-200-2011 and datasets like it, which have four lists keyed by image id."""

import functools
import os
import posixpath

from pixfeed.base.errors import DataError
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member, path_named_in
from pixfeed.formats.containers.published_files import PublishedFiles
from pixfeed.formats.containers.source import Source
from pixfeed.formats.rows import Splits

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
    parts = PublishedFiles(source)
    lists = [parts.file(name) for name in _LISTS]
    files, class_ids, flags = map(_by_id, lists)
    names = parts.find("classes.txt") if source.archives else source.named("classes.txt")
    if names:
        classes = _by_id(names)
    else:
        found = {class_ids.get(image, ""): os.path.dirname(file) for image, file in files.items()}
        classes = dict(sorted(found.items(), key=lambda pair: (len(pair[0]), pair[0])))
    numbers = {class_id: number for number, class_id in enumerate(classes)}
    for image in files:
        if class_ids.get(image) not in numbers or flags.get(image) not in _SPLITS.values():
            raise DataError(f"{source.name}: image {image} of images.txt has no class or no split")
    ids = [image for image in files if flags[image] == flag]
    root = parts.folder("images")
    paths = [posixpath.normpath(f"{root}/{files[image]}") for image in ids]
    if not source.archives:
        paths = [path_named_in(lists[0], path) for path in paths]
    labels = [numbers[class_ids[image]] for image in ids]
    ds = parts.dataset(paths, labels, check=bool(source.archives))
    return ds.with_classes([*classes.values()])


def detect(source: Source) -> bool:
    has_lists = set(_LISTS) <= {file.name for file in source.files}
    return has_lists and any(folder.name == "images" for folder in source.subfolders)


def read(source: Source) -> Splits:
    return {split: functools.partial(_dataset, source, flag) for split, flag in _SPLITS.items()}
