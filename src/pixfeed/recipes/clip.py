"""The preprocessing of CLIP (Radford et al. 2021), with the options that OpenCLIP gives it."""

from collections.abc import Sequence
from typing import Any

from pixfeed import transforms as T
from pixfeed.base import checks

__all__ = ["MEAN", "STD", "transforms"]

MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def transforms(
    size: int | Sequence[int] = 224,
    is_training: bool = False,
    *,
    mean: float | Sequence[float] = MEAN,
    std: float | Sequence[float] = STD,
    resize_mode: str = "shortest",
    interpolation: Any = "bicubic",
) -> list[T.Transform]:
    """Return CLIP's preprocessing, which gives normalised channels-first float32 images.

    Args:
        size: The side of a square, or (height, width).
        is_training: Take a random crop of 90 to 100% of the area, resized with the bicubic filter.
            There is no flip. `resize_mode` and `interpolation` are then unused.
        resize_mode: "shortest" resizes and crops the centre, "squash" ignores the aspect ratio, and
            "longest" resizes and pads.
        interpolation: A filter name, as in `T.Resize`. "random" means bicubic, as in OpenCLIP.

    >>> print(ds.map(pf.recipes.clip.transforms(16)).columns["image"])
    float32[3, 16, 16]
    """
    height, width = size = checks.size("size", size)
    if interpolation == "random":
        interpolation = "bicubic"
    is_square = height == width
    cover = T.Resize(height, interpolation) if is_square else T.Fit(size, interpolation, cover=True)
    modes: dict[str, list[T.Transform]] = {
        "shortest": [cover, T.CenterCrop(size)],
        "squash": [T.Resize(size, interpolation)],
        "longest": [T.PadTo(size, letterbox=True, filter=interpolation)],
    }
    chain = modes[checks.choice("resize_mode", resize_mode, modes)]
    if checks.flag("is_training", is_training):
        chain = [T.RandomResizedCrop(size, (0.9, 1.0), filter="bicubic")]
    return [*chain, T.ToRGB(), T.Normalize(mean, std), T.ChannelsFirst()]
