"""YOLO's training input, with the option names and defaults of Ultralytics 8.4."""

import functools
from collections.abc import Mapping

import numpy as np

from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.dataset import following, mosaics
from pixfeed.dataset.dataset import Dataset

__all__ = ["augment"]

_GREY = 114
# Ultralytics drops warped boxes that are outside these limits.
_MIN_SIDE = 2
_MIN_VISIBILITY = 0.1
_MAX_ASPECT = 100


def _is_not_a_sliver(boxes: str, objects: Mapping[str, np.ndarray]) -> np.ndarray:
    sides = objects[boxes][:, 2:] - objects[boxes][:, :2]
    return np.asarray(sides.max(axis=1) < _MAX_ASPECT * sides.min(axis=1))


def augment(
    ds: Dataset,
    size: int = 640,
    *,
    mosaic: float = 1.0,
    mixup: float = 0.0,
    degrees: float = 0.0,
    translate: float = 0.1,
    scale: float = 0.5,
    shear: float = 0.0,
    perspective: float = 0.0,
    hsv_h: float = 0.015,
    hsv_s: float = 0.7,
    hsv_v: float = 0.4,
    flipud: float = 0.0,
    fliplr: float = 0.5,
    **others: float,
) -> Dataset:
    """Apply YOLO's mosaic, warp, HSV and flip augmentations to a dataset.

    Images become channels-first uint8 squares of side `size`. Boxes are in pixels. To turn mosaics
    off for the last epochs, call this again with `mosaic=0` and load the old loader's state.

    Args:
        mosaic: The probability of a mosaic. Other images are letterboxed.
        mixup: The probability of blending an image with another.
        degrees: The largest rotation, in either direction.
        translate: The largest shift, as a fraction of `size`.
        scale: The largest difference of the scale factor from 1.
        shear: The largest shear angle, in degrees.
        perspective: The largest change in depth per pixel, from 0 to 0.001.
        hsv_h: The largest hue shift, as a fraction of the colour circle.
        hsv_s: The largest difference of the saturation gain from 1.
        hsv_v: The largest difference of the value gain from 1.
        flipud: The probability of a vertical flip.
        fliplr: The probability of a horizontal flip.
        others: `bgr`, `copy_paste` and `cutmix`, which are unsupported and must be 0.

    >>> print(pf.recipes.yolo.augment(ds, 64).columns["image"])
    uint8[3, 64, 64]
    """
    for name, value in others.items():
        checks.choice("an option", name, ("bgr", "copy_paste", "cutmix"))
        if value:
            raise ConfigError(f"{name}={value!r} is a part of YOLO that pixfeed does not have")
    scale = checks.number("scale", scale, 0, 0.999)
    warp = T.RandomAffine(
        degrees, translate, shear=shear, fill=_GREY, scale=(1 - scale, 1 + scale), size=size,
        perspective=perspective,
    )  # fmt: skip
    ds = mosaics.mosaic(ds, size, mosaic, _GREY)
    if boxes := following.boxes_among(ds.roles):
        ds = ds.map(warp, T.DropBoxes(_MIN_SIDE, min_visibility=_MIN_VISIBILITY))
        ds = ds.filter_objects(functools.partial(_is_not_a_sliver, boxes))
    else:
        ds = ds.map(warp)
    if mixup:
        ds = mosaics.blend(ds, mixup)
    flips = [T.RandomFlip(flipud, "vertical"), T.RandomFlip(fliplr)]
    return ds.map(T.RandomHSV(hsv_h, hsv_s, hsv_v), flips, T.ChannelsFirst())
