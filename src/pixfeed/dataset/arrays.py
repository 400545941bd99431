"""Makes columns from a user's arrays, and finds which of them are the image and the label."""

import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, DataError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.base.stamps import Stamp
from pixfeed.base.system import still_maps
from pixfeed.data import ragged
from pixfeed.data.columns import ArrayColumn, Column, Extent, MappedColumn
from pixfeed.data.image_columns import ImageList
from pixfeed.data.image_refs import address_of
from pixfeed.data.spec import Spec, as_lists, looks_channels_first
from pixfeed.ops.planner import materialize

IMAGE_NAMES = ("image", "images", "img", "imgs", "x", "X", "data", "pixels")
LABEL_NAMES = ("label", "labels", "fine_label", "fine_labels", "y", "Y", "target", "targets", "cls")


def _in_file(array: np.ndarray) -> MappedColumn | None:
    """Return a read-only memory map as a range of its file, so that it pickles without pixels."""
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not isinstance(root, np.memmap) or not isinstance(root.base, mmap.mmap) or not root.filename:
        return None
    if root.mode != "r" or min(array.strides) < 0 or not len(array):
        return None
    try:
        stamp = Stamp.of(root.filename)
    except DataError:  # unlinked since it was mapped
        return None
    if root.base.size() != stamp.size or not still_maps(address_of(root), stamp.path):
        return None  # the path now names another file, so only the array has these pixels
    extent = Extent(stamp, root.offset + address_of(array) - address_of(root), len(array))
    return MappedColumn([extent], array.shape[1:], array.dtype, array.strides)


def _ragged_column(name: str, rows: Any) -> Column:
    try:
        lists = as_lists(list(rows))
    except SlotError as error:
        raise ConfigError(
            f"{name} must hold numbers, text or lists, alike in every row, but in row "
            f"{error.slot} {error.reason}"
        ) from None
    is_images = len(lists.spec.shape) == 3 and lists.spec.shape[1] is None
    if is_images and lists.spec.shape[2] in (1, 3, 4) and all(row.size for row in lists):
        return ImageList(lists)
    return ragged.in_memory(lists)


def column_of(name: str, values: Any) -> Column:
    """Make a column from an array, `pf.files`, or a list of strings, of arrays or of lists."""
    if isinstance(values, Column):
        return values
    if isinstance(values, list | tuple) and values and all(isinstance(v, str) for v in values):
        return ragged.in_memory(np.array(values, object))
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        if "inhomogeneous" in str(error):
            return _ragged_column(name, values)
        raise ConfigError(f"{name} cannot be made one array: {error}") from error
    if array.ndim == 0:
        raise ConfigError(
            f"{name} must be an array of numbers or text with a row per example, "
            f"not {array.dtype}{list(array.shape)}"
        )
    if array.dtype.kind not in "OT":
        return _in_file(array) or ArrayColumn(array)
    if all(isinstance(value, str) for value in array.flat):
        return ragged.in_memory(array)
    return _ragged_column(name, array)


def _retyped(column: Column, spec: Spec) -> Column:
    if isinstance(column, MappedColumn):
        return column.with_spec(spec)
    assert isinstance(column, ArrayColumn)
    return ArrayColumn(column.source.reshape(len(column), *spec.shape), spec)


def as_image(name: str, column: Column) -> Column:
    """Give grey images their channel axis, and refuse what is plainly not channels-last."""
    shape = column.spec.shape
    if column.spec.is_list and len(shape) in (2, 3):  # images of mixed sizes
        images = column.take(np.arange(len(column)), Workspace())
        if len(shape) == 2 or shape[2] is not None:
            column = ImageList([np.atleast_3d(image) for image in materialize(images)])
    elif len(shape) == 2:
        column = _retyped(column, column.spec.replace(shape=(*shape, 1)))
    if not column.spec.is_image or 0 in shape:
        raise ConfigError(
            f"{name} must be rows x height x width x channels (or without channels, for grey), "
            f"but each row is {column.spec}"
        )
    if column.spec.is_fixed and looks_channels_first(shape) and not column.spec.planar:
        raise ConfigError(
            f"{name} looks channels-first: each row is {column.spec}. pixfeed takes height x "
            "width x channel: pass array.transpose(0, 2, 3, 1), which copies nothing."
        )
    return column


def single_values(column: Column) -> np.ndarray:
    """Return a column with one value per row as a 1-D array, whatever its number of axes."""
    if isinstance(column, MappedColumn):
        return MappedColumn(column.extents, (), column.dtype, column.strides[:1]).values()
    return (column.source if isinstance(column, ArrayColumn) else column.values()).reshape(-1)


def as_label(column: Column) -> Column:
    """Convert integer labels to int64 scalars, even if they were saved as a column vector."""
    if column.spec.dtype.kind not in "iub" or set(column.spec.shape) - {1}:
        return column
    spec = Spec((), np.dtype(np.int64))
    if column.spec == spec:
        return column
    if column.spec.shape or not isinstance(column, ArrayColumn | MappedColumn):
        return ArrayColumn(single_values(column), spec)
    return _retyped(column, spec)


def _may_be_image(spec: Spec) -> bool:
    """Return whether a spec could be an image. Channels-first ones are often latents instead."""
    if len(spec.shape) == 3 and spec.is_list:
        return spec.shape[2] is not None
    if len(spec.shape) == 2 and spec.is_list and spec.shape[1] in (2, 3, 4):  # points or boxes
        return False
    return not spec.is_fixed or spec.planar or not looks_channels_first(spec.shape)


def supervised_keys(specs: Mapping[str, Spec]) -> tuple[str, str | None]:
    shaped = [name for name, spec in specs.items() if len(spec.shape) in (2, 3)]
    usual = [name for name in IMAGE_NAMES if name in shaped]
    shaped = [name for name in shaped if _may_be_image(specs[name])]
    dense = [name for name in shaped if not specs[name].is_list]
    image = "image" if "image" in specs else (usual or dense or shaped or ["image"])[0]
    return image, next((name for name in LABEL_NAMES if name in specs and name != image), None)


def check_lengths(columns: Mapping[str, Column], error: type[Exception], where: str = "") -> None:
    if len({len(column) for column in columns.values()}) > 1:
        counts = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise error(f"{where}columns must have the same number of rows, but {counts}")
