"""Reads STL-10's binary files: channels-first, column-major 96 x 96 images, and 1-based labels."""

import functools
import re

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.data.columns import ArrayColumn, MappedColumn
from pixfeed.data.derived_columns import RunColumn
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.named_arrays import ArraySelection, shaped
from pixfeed.formats.containers.source import Source
from pixfeed.formats.rows import Splits

_IMAGE_BYTES = 3 * 96 * 96
_LAYOUT = ArraySelection(shape=(96, 96, 3), channels_first=True, transposed=True)


def _image_files(source: Source) -> dict[str, Member]:
    named = ((re.fullmatch(r"(train|test|unlabeled)_X\.bin", f.name), f) for f in source.files)
    return {name[1]: file for name, file in named if name}


def _dataset(source: Source, split: str, file: Member) -> Dataset:
    file = file.plain()
    rows, rest = divmod(file.size, _IMAGE_BYTES)
    if rest:
        raise DataError(f"{file.path} is truncated: it has {rows} images and {rest} bytes more")
    label_file, names = source.named(f"{split}_y.bin"), source.named("class_names.txt")
    labels = np.full(rows, -1)
    if label_file is not None:
        labels = np.frombuffer(label_file.read(), np.uint8).astype(np.int64) - 1
    elif split != "unlabeled":
        raise DataError(f"{split}_y.bin is missing beside {file.path}")
    if len(labels) != rows:
        raise DataError(f"{file.path} has {rows} images, but there are {len(labels)} labels")
    flat = MappedColumn([file.extent(0, rows)], (_IMAGE_BYTES,), np.uint8)
    return from_columns(
        {"image": shaped(flat, _LAYOUT, file.path), "label": ArrayColumn(labels)},
        classes={"label": [line for _, line in text_files.lines(names)] if names else None},
        paths=RunColumn([file.path], [rows]),
        watched=stamps_of([file, *filter(None, [label_file])]),
    )


def detect(source: Source) -> bool:
    return any(file.length % _IMAGE_BYTES == 0 for file in _image_files(source).values())


def read(source: Source) -> Splits:
    if not (files := _image_files(source)):
        raise DataError(f"{source.name} holds no train_X.bin, test_X.bin or unlabeled_X.bin")
    order = sorted(files, key=lambda split: split != "train")
    return {split: functools.partial(_dataset, source, split, files[split]) for split in order}
