"""`files`: a column of image files that the user lists."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.files import PathLike
from pixfeed.dataset import ragged
from pixfeed.dataset.columns import Column
from pixfeed.dataset.encoded import LooseFiles
from pixfeed.dataset.pixels import Pixels, PixelType, pixel_column


def files(
    paths: Iterable[PathLike],
    root: PathLike | None = None,
    channels: int | None = None,
    dtype: PixelType | None = None,
    background: Any = None,
) -> Column:
    """A column of image files, in the order given, for `from_arrays` and `with_columns`.

    Each is read when its row is, as fast as the files of a folder.

    Args:
        paths: A file for each row.
        root: The folder in which relative paths start; by default the current one.
        channels: 1, 3 or 4. By default 3, or for deep files as many as they have.
        dtype: By default the files' own. "uint8" gives bytes, whatever that loses.
        background: The colour under transparency, by default white; or "ignore".

    >>> names = ["train/dog/4.jpg", "train/cat/0.jpg"]
    >>> pf.from_arrays(image=pf.files(names, root="photos"), label=[1, 0])
    Dataset(2 rows, image: uint8[?, ?, 3], label: int64)
    """
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        raise ConfigError(f"paths must be a list of files, not {paths!r}. For a folder, use load.")
    folder, names = os.path.abspath(os.path.expanduser(root or ".")), []
    for row, path in enumerate(paths):
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f"paths[{row}] is {path!r}, not the name of a file")
        names.append(os.path.join(folder, os.path.expanduser(path)))
    channels = checks.choice("channels", channels, (None, 1, 3, 4))
    column = LooseFiles(ragged.in_memory(np.array(names, object)))
    return pixel_column(column, Pixels(channels, dtype=dtype, background=background))
