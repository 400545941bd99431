"""The multi-crop views of DINO (Caron et al. 2021) and DINOv2 (Oquab et al. 2023)."""

from collections.abc import Sequence

from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.recipes.timm import MEAN, STD

__all__ = ["multi_crop"]

# For each version: the area that parts local from global crops, and the first two views' chances
# of a blur. DINOv2 asks for DINO's chances, but passes on their complements.
_VERSIONS = {1: (0.4, 1.0, 0.1), 2: (0.32, 0.0, 0.9)}


def multi_crop(
    local_crops: int = 8,
    *,
    version: int = 1,
    global_size: int = 224,
    local_size: int = 96,
    global_scale: Sequence[float] | None = None,
    local_scale: Sequence[float] | None = None,
) -> list[T.Transform]:
    """The columns "global0", "global1", "local0" and so on, from one decoding of each file.

    They are normalised float32, channels first.

    Args:
        local_crops: How many small views there are.
        version: 1 or 2.
        global_size: The side of the two large views.
        local_size: That of the small ones.
        global_scale: The range of a large view's share of the area; by default the version's.
        local_scale: That of a small view.

    >>> list(ds.map(pf.recipes.dino.multi_crop(1)).columns)
    ['global0', 'global1', 'local0', 'label']
    """
    middle, first, second = _VERSIONS[checks.choice("version", version, _VERSIONS)]
    blur = T.GaussianBlur(method="pillow") if version == 1 else T.GaussianBlur(9)

    def view(size: int, scale: Sequence[float], blurs: float) -> list[T.Transform]:
        return [
            T.RandomResizedCrop(size, scale, filter="bicubic"),
            T.RandomFlip(),
            T.Maybe(0.8, T.ColorJitter(0.4, 0.4, 0.2, 0.1)),
            T.Maybe(0.2, T.Grayscale()),
            T.Maybe(blurs, blur),
        ]

    large, small = global_scale or (middle, 1.0), local_scale or (0.05, middle)
    views = {
        "global0": view(global_size, large, first),
        "global1": [*view(global_size, large, second), T.Maybe(0.2, T.Solarize(128))],
    }
    for number in range(checks.integer("local_crops", local_crops, 0, 100)):
        views[f"local{number}"] = view(local_size, small, 0.5)
    return [T.Views(**views), T.Normalize(MEAN, STD), T.ChannelsFirst()]
