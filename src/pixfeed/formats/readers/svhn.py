"""Reads SVHN's MATLAB 5 files, which are converted to plain arrays once."""

import functools
import math

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.data.derived_columns import RunColumn
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers.members import Member, require_room
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import Splits
from pixfeed.store.cache import cached
from pixfeed.store.writing import ShardWriter

_ROWS_AT_ONCE = 4096


def _is_mat(head: bytes) -> bool:
    return head[124:128] in (b"\x00\x01IM", b"\x01\x00MI")


def _variables(member: Member) -> tuple[np.ndarray, np.ndarray]:
    """Load the variables X and y. SciPy holds them in memory: 1.6 GB for the extra split."""
    from scipy.io import loadmat, whosmat

    with member.open() as file:
        try:
            for _, shape, _ in whosmat(file):
                limits.check_expansion(member.path, member.size, math.prod(shape))
            found = loadmat(file, variable_names=("X", "y"))
            return np.asarray(found["X"]), np.asarray(found["y"], np.int64).ravel()
        except DataError:
            raise
        except Exception as error:  # SciPy's reader fails in many ways
            raise DataError(
                f"{member.path} is truncated or damaged, or lacks the variables X and y that "
                f"SVHN has ({error!r})"
            ) from error


def _dataset(member: Member) -> Dataset:
    def build(writer: ShardWriter, _: object) -> None:
        plain = member.plain()
        require_room(plain, writer.folder)
        images, labels = _variables(plain)
        if images.ndim not in (3, 4) or images.dtype.kind not in "iuf" or not images.size:
            raise DataError(f"{member.path}: X is {images.dtype}{list(images.shape)}, not images")
        images = np.moveaxis(images.reshape(*images.shape[:3], -1), 3, 0)
        if len(images) != len(labels):
            raise DataError(f"{member.path} has {len(images)} images but {len(labels)} labels")
        labels = np.where(labels == 10, 0, labels)  # the digit 0 is stored as 10
        for start in range(0, len(labels), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            writer.append({"image": images[rows], "label": labels[rows]})

    columns = cached("svhn", member.offset, member.stamps, build).columns
    return from_columns(
        columns,
        keys=("image", "label"),
        classes={"label": list("0123456789")},
        paths=RunColumn([member.path], [len(columns["label"])]),
        watched=member.stamps,
    )


def detect(source: Source) -> bool:
    """Detect SVHN. In a folder it needs SVHN's file names, since other datasets also use .mat."""
    return any(source.folder is None or "32x32" in file.name for file in source.having(_is_mat))


def read(source: Source) -> Splits:
    splits = naming.by_split(source.having(_is_mat), source.keeps_order)
    if not splits or any(len(files) > 1 for files in splits.values()):
        raise DataError(f"{source.name} must hold one MATLAB 5 file for each split")
    return {name: functools.partial(_dataset, files[0]) for name, files in splits.items()}
