"""The options for decoding image files, and `files`, which makes a column of them."""

import contextlib
import copy
import functools
import os
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, SlotError
from pixfeed.base.files import PathLike
from pixfeed.codecs import deep, image_files
from pixfeed.codecs.conversion import background_code
from pixfeed.data import ragged
from pixfeed.data.columns import Column, spaced_rows
from pixfeed.data.image_columns import (
    DecodedInPython,
    EncodedColumn,
    LooseFiles,
    encoded_spec,
    with_cached_index,
)
from pixfeed.data.spec import Spec

PixelType = Literal["uint8", "uint16", "float32"]
_PROBES = 15
_HEADER_BYTES = 1024
_PROBED_BYTES = 1 << 26  # TIFFs must be read whole, so sampling stops after this many bytes


class Pixels(NamedTuple):
    """The decoding options of `load`. None leaves the choice to the reader and the files."""

    channels: int | None = None
    exif: bool | None = None
    dtype: Any = None
    background: Any = None
    is_read_again: bool = True  # if not, a JPEG index would be wasted


def _checked_dtype(dtype: object) -> np.dtype | None:
    is_numpys = isinstance(dtype, np.dtype) or dtype in (np.uint8, np.uint16, np.float32)
    name = np.dtype(dtype).name if is_numpys else dtype  # type: ignore[call-overload]
    checks.choice("dtype", name, (None, *get_args(PixelType)))
    return None if name is None else np.dtype(str(name))


def _sampled_depths(files: EncodedColumn) -> list[deep.Depth]:
    """Return the depths of the high-bit-depth files in a sample, if they are the majority."""
    if files.is_packed or files.conversion.narrows:
        return []
    found: list[deep.Depth | None] = []
    spent = 0
    for row in spaced_rows(len(files), _PROBES).tolist():
        with contextlib.suppress(SlotError, DataError, OSError):  # it is reported when it is read
            kind = image_files.sniff(data := files.head(row, _HEADER_BYTES))
            if kind == "TIFF":
                data = files.file(row)
            if kind is not None:
                found.append(deep.depth_of(data))
            spent += len(data)
        if spent > _PROBED_BYTES:
            break
    depths = [depth for depth in found if depth is not None]
    return depths if 2 * len(depths) > len(found) else []


def check_arrays(spec: Spec | None, wanted: Pixels) -> None:
    """Refuse decoding options for images that are arrays rather than files."""
    if spec and wanted.dtype is not None and spec.dtype.name != np.dtype(wanted.dtype).name:
        raise ConfigError(f"dtype is for image files, but these are arrays of {spec}")
    if wanted.background is not None:
        raise ConfigError(f"background is for image files, but these are arrays of {spec}")


def pixel_column(column: Column, wanted: Pixels) -> Column:
    """Return a copy of an image column that decodes its files with the `wanted` options.

    With no dtype, the majority of a sample decides it. Arrays are only checked against the options.
    """
    if not isinstance(column, EncodedColumn):
        check_arrays(column.spec, wanted)
        return column
    files = copy.copy(column)
    channels = wanted.channels
    dtype = _checked_dtype(wanted.dtype)
    files.spec = encoded_spec(channels or files.spec.channels)
    files.exif = files.exif if wanted.exif is None else wanted.exif
    if wanted.background is not None:
        files.conversion = files.conversion._replace(background=background_code(wanted.background))
    if dtype is not None and dtype == np.uint8:
        files.conversion = files.conversion._replace(narrows=True)
        dtype = None
    elif dtype is None and (depths := _sampled_depths(files)):
        dtype = np.result_type(*(depth.dtype for depth in depths))
        if channels is None and {depth.bands for depth in depths} == {1, 3}:
            channels = 3
    if dtype is None:
        return with_cached_index(files) if wanted.is_read_again else files
    decode = functools.partial(
        deep.decode,
        dtype=dtype,
        channels=channels,
        exif=files.exif,
        conversion=files.conversion,
        is_inferred=wanted.dtype is None,
    )
    return DecodedInPython(files, decode)


def files(
    paths: Iterable[PathLike],
    root: PathLike | None = None,
    channels: int | None = None,
    dtype: PixelType | None = None,
    background: Any = None,
) -> Column:
    """Make a column from a list of image files, for `from_arrays` and `with_columns`.

    The order is kept. Each file is read only when its row is, as fast as with `load` on a folder.

    Args:
        paths: One image file for each row.
        root: The folder that relative paths start from. The default is the working directory.
        channels: 1, 3 or 4. The default is 3, or for files of more than 8 bits as many as they
            have.
        dtype: The default is the files' own. "uint8" converts deeper files, even if that loses
            precision.
        background: The colour behind transparent pixels, by default white. "ignore" drops the alpha
            channel.

    >>> names = ["train/dog/4.jpg", "train/cat/0.jpg"]
    >>> pf.from_arrays(image=pf.files(names, root="photos"), label=[1, 0])
    Dataset(2 rows, image: uint8[?, ?, 3], label: int64)
    """
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        raise ConfigError(f"paths must be a list of files, not {paths!r}. For a folder, use load.")
    folder = os.path.abspath(os.path.expanduser(root or "."))
    names = []
    for row, path in enumerate(paths):
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f"paths[{row}] is {path!r}, not the name of a file")
        names.append(os.path.join(folder, os.path.expanduser(path)))
    channels = checks.choice("channels", channels, (None, 1, 3, 4))
    column = LooseFiles(ragged.in_memory(np.array(names, object)))
    return pixel_column(column, Pixels(channels, dtype=dtype, background=background))
