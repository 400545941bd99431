"""The multi-crop views of DINO (Caron et al. 2021) and DINOv2 (Oquab et al. 2023)."""

from collections.abc import Sequence

from pixfeed import transforms as T
from pixfeed.base import checks
from pixfeed.recipes.timm import MEAN, STD

__all__ = ["multi_crop"]

# For each version: the area fraction that separates local from global crops, and the blur
# probabilities of the two global views. DINOv2's code asks for DINO's, but applies 1 - p.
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
    """Return transforms that make the view columns "global0", "global1", "local0" and so on.

    Each file is decoded once. The views are normalised channels-first float32.

    Args:
        local_crops: The number of small views.
        version: 1 for DINO, or 2 for DINOv2.
        global_size: The side of the two large views.
        local_size: The side of the small views.
        global_scale: The range of a large view's area, as a fraction of the image's. The default is
            (0.4, 1) for DINO and (0.32, 1) for DINOv2.
        local_scale: The same range for small views. The default is (0.05, 0.4) for DINO and (0.05,
            0.32) for DINOv2.

    >>> list(ds.map(pf.recipes.dino.multi_crop(1)).columns)
    ['global0', 'global1', 'local0', 'label']
    """
    split_area, first_blur, second_blur = _VERSIONS[checks.choice("version", version, _VERSIONS)]
    blur = T.GaussianBlur(method="pillow") if version == 1 else T.GaussianBlur(9)

    def view(size: int, scale: Sequence[float], blur_prob: float) -> list[T.Transform]:
        return [
            T.RandomResizedCrop(size, scale, filter="bicubic"),
            T.RandomFlip(),
            T.Maybe(0.8, T.ColorJitter(0.4, 0.4, 0.2, 0.1)),
            T.Maybe(0.2, T.Grayscale()),
            T.Maybe(blur_prob, blur),
        ]

    large, small = global_scale or (split_area, 1.0), local_scale or (0.05, split_area)
    views = {
        "global0": view(global_size, large, first_blur),
        "global1": [*view(global_size, large, second_blur), T.Maybe(0.2, T.Solarize(128))],
    }
    for number in range(checks.integer("local_crops", local_crops, 0, 100)):
        views[f"local{number}"] = view(local_size, small, 0.5)
    return [T.Views(**views), T.Normalize(MEAN, STD), T.ChannelsFirst()]
