"""Makes columns from a user's arrays, and finds which of them are the image and the label."""

import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.mapping import still_maps
from pixfeed.base.stamps import Stamp
from pixfeed.dataset.columns import ArrayColumn, Column, Extent, MappedColumn
from pixfeed.ops.image_refs import address_of
from pixfeed.ops.spec import Spec

IMAGE_NAMES = ("image", "images", "img", "imgs", "x", "X", "data", "pixels")
LABEL_NAMES = ("label", "labels", "fine_label", "fine_labels", "y", "Y", "target", "targets", "cls")


def _in_file(array: np.ndarray) -> MappedColumn | None:
    """A read-only memory map as a place in its file, so that it pickles without its pixels."""
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    mapped = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap) and root.filename
    if not mapped or root.mode != "r" or min(array.strides) < 0 or not len(array):
        return None
    try:
        stamp = Stamp.of(root.filename)
    except DataError:  # unlinked since it was mapped
        return None
    if root.base.size() != stamp.size or not still_maps(address_of(root), stamp.path):
        return None  # the name now stands for another file, so only the array has these pixels
    extent = Extent(stamp, root.offset + address_of(array) - address_of(root), len(array))
    return MappedColumn([extent], array.shape[1:], array.dtype, array.strides)


def column_of(name: str, values: Any) -> ArrayColumn | MappedColumn:
    try:
        array = np.asarray(values)
        if array.dtype == object and all(isinstance(v, str) for v in array.flat):
            array = array.astype(str)
    except (ValueError, TypeError, RuntimeError) as error:
        hint = " For images of mixed sizes, use from_indexable." * ("inhomogeneous" in str(error))
        raise ConfigError(f"{name} cannot be made one array: {error}{hint}") from error
    if array.ndim == 0 or array.dtype == object:
        raise ConfigError(
            f"{name} must be an array of numbers or text with a row per example, "
            f"not {array.dtype}{list(array.shape)}"
        )
    return _in_file(array) or ArrayColumn(array)


def _retyped(column: Column, spec: Spec) -> Column:
    if isinstance(column, MappedColumn):
        return column.with_spec(spec)
    assert isinstance(column, ArrayColumn)
    return ArrayColumn(column.source.reshape(len(column), *spec.shape), spec)


def as_image(name: str, column: Column) -> Column:
    """Give grey images their channel axis, and refuse what is plainly not channels-last."""
    shape = column.spec.shape
    if len(shape) == 2:
        column = _retyped(column, column.spec.replace(shape=(*shape, 1)))
    if not column.spec.is_image or 0 in shape:
        raise ConfigError(
            f"{name} must be rows x height x width x channels (or without channels, for grey), "
            f"but each row is {column.spec}"
        )
    if len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4 and not column.spec.planar:
        raise ConfigError(
            f"{name} looks channels-first: each row is {column.spec}. pixfeed takes height x "
            "width x channel: pass array.transpose(0, 2, 3, 1), which copies nothing."
        )
    return column


def as_label(column: Column) -> Column:
    """Whole-number labels as int64 scalars, also when saved as a column vector."""
    if column.spec.dtype.kind not in "iub" or column.spec.shape not in ((), (1,)):
        return column
    spec = Spec((), np.dtype(np.int64))
    if column.spec.shape:
        return ArrayColumn(column.values()[:, 0], spec)
    return column if column.spec == spec else _retyped(column, spec)


def supervised_keys(specs: Mapping[str, Spec]) -> tuple[str, str | None]:
    shaped = [name for name, spec in specs.items() if len(spec.shape) in (2, 3)]
    usual = [name for name in IMAGE_NAMES if name in shaped]
    image = "image" if "image" in specs or not shaped else (usual or shaped)[0]
    return image, next((name for name in LABEL_NAMES if name in specs and name != image), None)


def check_lengths(columns: Mapping[str, Column], error: type[Exception], where: str = "") -> None:
    if len({len(column) for column in columns.values()}) > 1:
        counts = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise error(f"{where}columns must have the same number of rows, but {counts}")
