"""The crops of ADM (Dhariwal and Nichol 2021), and the usual sizes for buckets."""

import math

from pixfeed import transforms as T
from pixfeed.base import checks

__all__ = ["bucket_sizes", "center_crop", "random_crop", "transforms"]


def _resized(side: int) -> list[T.Transform]:
    return [T.Halve(side), T.Fit(side, "bicubic", cover=True)]


def center_crop(size: int) -> list[T.Transform]:
    """The crop that published FID figures depend on. It gives bytes.

    Args:
        size: The side.

    >>> print(ds.map(pf.recipes.diffusion.center_crop(12)).columns["image"])
    uint8[12, 12, 3]
    """
    return [*_resized(size), T.CenterCrop(size, rounding="down")]


def random_crop(size: int) -> list[T.Transform]:
    """A crop that keeps a drawn 80 to 100% of the short side. It gives bytes.

    Args:
        size: The side.

    >>> augmented = ds.map(pf.recipes.diffusion.random_crop(12))
    """
    sides = range(checks.integer("size", size, 1), math.ceil(size / 0.8) + 1)
    return [T.OneOf(*map(_resized, sides)), T.RandomCrop(size)]


def transforms(size: int, *, crop: str = "center", flip: bool = True) -> list[T.Transform]:
    """ADM's and DiT's training images: float32 from -1 to 1, channels first.

    Args:
        size: The side.
        crop: "center" or "random".
        flip: Whether half of them are mirrored.

    >>> print(ds.map(pf.recipes.diffusion.transforms(12)).columns["image"])
    float32[3, 12, 12]
    """
    cut = (
        center_crop
        if checks.choice("crop", crop, ("center", "random")) == "center"
        else random_crop
    )
    return [*cut(size), *[T.RandomFlip()] * flip, T.Normalize(0.5, 0.5), T.ChannelsFirst()]


def bucket_sizes(
    area: int = 512 * 768, square: int = 512, least: int = 256, most: int = 1024, step: int = 64
) -> list[tuple[int, int]]:
    """Heights and widths for `pf.bucketed`, by NovelAI's rule. The defaults give its 19.

    Each side from `least` to `most` takes the greatest other side that keeps within `area`.

    Args:
        area: The most pixels.
        square: The side of a square that is added.
        least: The shortest side.
        most: The longest.
        step: Every side is a multiple of this.

    >>> len(pf.recipes.diffusion.bucket_sizes())
    19
    """
    sizes = {(square, square)}
    for side in range(least, most + 1, checks.integer("step", step, 1)):
        if (other := min(area // side // step * step, most)) >= least:
            sizes |= {(side, other), (other, side)}
    return sorted(sizes, key=lambda size: size[1] / size[0])
