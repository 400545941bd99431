"""The choice of class-balanced crops for `RandomCrop(max_class_share=...)`."""

import numpy as np

from pixfeed.base.errors import SlotError
from pixfeed.base.hashing import key_of
from pixfeed.base.memory import Workspace
from pixfeed.ops.base import RowKeys
from pixfeed.ops.scenes import Scene

_TRIES = 10


def _largest_share(mask: np.ndarray, fill: int) -> float:
    """Return the fraction of the labelled pixels that belong to the most common class.

    A `fill` of 0 counts as the background class. Any other `fill` marks unlabelled pixels.
    """
    flat = mask.ravel()  # a mask has few runs, so they are quicker to count than its pixels
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    classes, owners = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(owners, np.diff(starts, append=len(flat)))
    if fill:
        counts = counts[classes != fill]
    return float(counts.max() / counts.sum()) if len(counts) else np.inf


def crops_with_several_classes(
    scene: Scene, size: tuple[int, int], most: float, row_keys: RowKeys, salt: int
) -> list[tuple[int, int]]:
    """Return the (top, left) of a crop per image in which no class exceeds the fraction `most`.

    If no attempt qualifies, the last one is used.
    """
    from pixfeed.kernels.order import uniforms

    assert scene.first_mask is not None
    keys = (key_of("class crop", row_keys.key, salt, number) for number in range(2 * _TRIES))
    shares = np.stack([uniforms(row_keys.counters, key) for key in keys], axis=1)
    corners = []
    for slot, mask in enumerate(scene.masks(*scene.first_mask, Workspace())):
        spare = np.subtract(mask.shape, size)
        if spare.min() < 0:
            sizes = f"at {mask.shape[0]} x {mask.shape[1]}, the image is smaller than the crop"
            raise SlotError(slot, f"{sizes}. Pad or Resize it first.")
        for top, left in (shares[slot].reshape(-1, 2) * (spare + 1)).astype(int).tolist():
            part = mask[top : top + size[0], left : left + size[1]]
            if _largest_share(part, scene.first_mask[1]) <= most:
                break
        corners.append((top, left))
    return corners
