"""Reads fixed-size records with no header. Labels come from .npy, IDX or an integer per line."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.files import PathLike
from pixfeed.data.columns import ArrayColumn, Column, MappedColumn
from pixfeed.data.derived_columns import RunColumn
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.archives import is_zip
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.named_arrays import ArraySelection, shaped, whole_labels
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.readers import idx, numpy
from pixfeed.formats.rows import Splits


def _labels(member: Member) -> Column:
    if numpy.is_npy(member.head) or idx.is_idx(member.head):
        array = (numpy if numpy.is_npy(member.head) else idx).stored(member)
        if not array.shape or array.dtype.kind not in "iuf":
            raise DataError(f"{member.path} holds {array.dtype}{list(array.shape)}, not labels")
        return whole_labels(array.open())
    labels = []
    for number, line in text_files.lines(member):
        if (label := text_files.whole_number(line)) is None:
            raise DataError(f"{member.path}, line {number}: {line[:40]!r} is not an integer label")
        labels.append(label)
    return ArrayColumn(np.array(labels, np.int64))


def _is_ddpm(source: Source) -> bool:
    return any(re.fullmatch(r"cifar_ddpm_\w+_images\.bin", file.name) for file in source.files)


def detect(source: Source, shape: Sequence[int] | None = None) -> bool:
    """Detect raw records. They have no header, so this needs `shape` or a known file name."""
    if shape is None or not source.files or source.is_in_archive:
        return _is_ddpm(source)
    largest = max(source.files, key=lambda file: file.size)
    is_known = numpy.is_npy(largest.head) or is_zip(largest.head) or naming.is_table(largest.name)
    return not is_known and not naming.is_note(largest.name)


def read(
    source: Source,
    *,
    shape: Sequence[int] | None = None,
    labels: PathLike | None = None,
    dtype: Any = "uint8",
    channels_first: bool = False,
) -> Splits:
    """Read the records. Without `labels`, a .npy file in the source is used as the labels."""
    if shape is None and _is_ddpm(source):
        shape = (32, 32, 3)
        images = next(f for f in source.files if f.name.endswith(".bin"))
        beside = source.named(images.name.replace("images.bin", "labels.npy"))
        source = dataclasses.replace(source, files=(images, beside) if beside else (images,))
    if shape is None or not checks.is_sequence(shape):
        raise ConfigError("format='raw' needs shape=(height, width, channels)")
    try:
        item = np.dtype(dtype)
    except TypeError:
        raise ConfigError(f"dtype must be a NumPy dtype, not {dtype!r}") from None
    count = math.prod(checks.integer("shape", side, 1) for side in shape)
    label_file = (
        Member.of(labels) if labels is not None else next(iter(source.having(numpy.is_npy)), None)
    )
    parts = [file for file in source.files if label_file is None or file.path != label_file.path]
    if not parts or item.kind not in "iuf":
        raise DataError(f"{source.name} has no file of raw {item} records")

    def dataset() -> Dataset:
        extents = []
        for part in parts:
            rows, extra = divmod(part.size, count * item.itemsize)
            if extra:
                raise DataError(
                    f"{part.path} is truncated or not of shape {tuple(shape)}: "
                    f"it has {rows} whole records and {extra} bytes more"
                )
            extents.append(part.extent(0, rows))
        choice = ArraySelection(shape=shape, channels_first=channels_first)
        images = shaped(MappedColumn(extents, (count,), item), choice, source.name)
        columns: dict[str, Column] = {"image": images}
        if label_file is not None:
            columns["label"] = _labels(label_file)
            if len(columns["label"]) != len(images):
                raise DataError(
                    f"{parts[0].path} has {len(images)} images, "
                    f"but {label_file.path} has {len(columns['label'])} labels"
                )
        paths = RunColumn([part.path for part in parts], [extent.rows for extent in extents])
        watched = stamps_of([*parts, label_file] if label_file else parts)
        return from_columns(columns, paths=paths, watched=watched)

    return {naming.DEFAULT_SPLIT: dataset}
