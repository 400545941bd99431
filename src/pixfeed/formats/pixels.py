"""The arguments of `load` that say how files become pixels, and what is lost without them."""

import contextlib
import copy
import functools
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, SlotError
from pixfeed.codecs import image_files, losses
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.encoded import (
    DecodedInPython,
    EncodedColumn,
    deep_files,
    encoded_spec,
    with_learnt_index,
)
from pixfeed.dataset.files import deep_dtype
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.decoding import encoded_images, with_images

_PROBES, _LARGEST_PROBE = 8, 1 << 26
_PROBED_BYTES = 1 << 22  # after so many no further file is decoded, to keep opening quick


class Pixels(NamedTuple):
    channels: int | None = None
    exif: bool | None = None
    dtype: Any = None
    background: Any = None
    is_read_again: bool = True  # if not, an index of its JPEGs would never repay its room


def _colour(background: Any) -> tuple[int, ...]:
    from PIL import ImageColor

    if isinstance(background, str):
        with contextlib.suppress(ValueError):
            return tuple(ImageColor.getrgb(background)[:3])
    elif np.size(background) in (1, 3):
        return tuple(
            checks.integer("background", v, 0, 255) for v in np.resize(background, 3).tolist()
        )
    raise ConfigError(f"background must be a colour's name, a level or three, not {background!r}")


def _column(files: EncodedColumn, wanted: Pixels) -> Column:
    files = copy.copy(files)
    files.spec = encoded_spec(wanted.channels or files.spec.channels)
    files.exif = files.exif if wanted.exif is None else wanted.exif
    dtype = deep_dtype(wanted.dtype)
    if wanted.background is None:
        if dtype is not None:
            return deep_files(files, dtype, wanted.channels)
        return with_learnt_index(files) if wanted.is_read_again else files
    if dtype is not None:
        raise ConfigError("background is for bytes; with dtype=, transparency stays a band")
    colour = _colour(wanted.background)
    options: dict[str, Any] = {
        "channels": files.spec.channels,
        "exif": files.exif,
        "background": colour,
    }
    return DecodedInPython(files, functools.partial(image_files.decode_over, **options))


def _likely_losses(files: EncodedColumn) -> list[losses.Loss]:
    """From a few files. Any other is reported when it is first decoded."""
    found: list[losses.Loss] = []
    spent = 0
    for row in np.unique(np.linspace(0, len(files) - 1, min(len(files), _PROBES)).astype(int)):
        with contextlib.suppress(SlotError, DataError, OSError):  # it is reported when it is read
            head = files.head(row)
            if image_files.sniff(head) != "JPEG" and spent < _PROBED_BYTES:
                whole = files.head(row, _LARGEST_PROBE)
                spent += image_files.decode(whole, files.spec.channels, False, found.append).size
    return list(dict.fromkeys(found))


def configured(ds: Dataset, wanted: Pixels) -> Dataset:
    """A source as a format returned it, with its image files decoded as they are wanted."""
    files = encoded_images(ds)
    if files is None:
        spec = ds.columns.get(ds.schema.image_key)
        other_dtype = (
            spec and wanted.dtype is not None and spec.dtype.name != np.dtype(wanted.dtype).name
        )
        if other_dtype or wanted.background is not None:
            name = "dtype" if other_dtype else "background"
            raise ConfigError(f"{name} is for image files, but these are arrays of {spec}")
        return ds
    column = _column(files, wanted)
    ds = with_images(ds, column)
    if not isinstance(column, EncodedColumn):
        return ds
    found = _likely_losses(column)
    losses.told.update(found)
    return assuming(ds, [Assumption(*loss, ("dtype",)) for loss in found])
