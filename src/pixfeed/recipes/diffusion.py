"""The crops of ADM (Dhariwal and Nichol 2021), and the usual aspect ratio buckets."""

import math

from pixfeed import transforms as T
from pixfeed.base import checks

__all__ = ["bucket_sizes", "center_crop", "random_crop", "transforms"]


def _resized(side: int) -> list[T.Transform]:
    return [T.Halve(side), T.Fit(side, "bicubic", cover=True)]


def center_crop(size: int) -> list[T.Transform]:
    """Return ADM's square centre crop, on which published FID scores depend. Gives uint8.

    >>> print(ds.map(pf.recipes.diffusion.center_crop(12)).columns["image"])
    uint8[12, 12, 3]
    """
    return [*_resized(size), T.CenterCrop(size, rounding="down")]


def random_crop(size: int) -> list[T.Transform]:
    """Return ADM's square random crop, which keeps 80 to 100% of the short side. Gives uint8.

    >>> augmented = ds.map(pf.recipes.diffusion.random_crop(12))
    """
    sides = range(checks.integer("size", size, 1), math.ceil(size / 0.8) + 1)
    return [T.OneOf(*map(_resized, sides)), T.RandomCrop(size)]


def transforms(size: int, *, crop: str = "center", flip: bool = True) -> list[T.Transform]:
    """Return the training transforms of ADM and DiT: channels-first float32 from -1 to 1.

    Args:
        size: The side of the square output.
        crop: "center" or "random".
        flip: Flip horizontally with probability 0.5.

    >>> print(ds.map(pf.recipes.diffusion.transforms(12)).columns["image"])
    float32[3, 12, 12]
    """
    checks.choice("crop", crop, ("center", "random"))
    chain = center_crop(size) if crop == "center" else random_crop(size)
    if flip:
        chain.append(T.RandomFlip())
    return [*chain, T.Normalize(0.5, 0.5), T.ChannelsFirst()]


def bucket_sizes(
    area: int = 512 * 768, square: int = 512, least: int = 256, most: int = 1024, step: int = 64
) -> list[tuple[int, int]]:
    """Return (height, width) sizes for `pf.bucketed` by NovelAI's rule. The defaults give its 19.

    Each side from `least` to `most` is paired with the longest other side that fits within `area`.

    Args:
        area: The maximum number of pixels in a bucket.
        square: The side of one square bucket that is always included.
        step: The spacing of the side lengths, in pixels.

    >>> len(pf.recipes.diffusion.bucket_sizes())
    19
    """
    sizes = {(square, square)}
    for side in range(least, most + 1, checks.integer("step", step, 1)):
        if (other := min(area // side // step * step, most)) >= least:
            sizes |= {(side, other), (other, side)}
    return sorted(sizes, key=lambda size: size[1] / size[0])
