"""Notices what is lost when an image file becomes grey or RGB bytes."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pixfeed.base.errors import warn

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDE_LOOKED_AT = 128
_SAME_COLOUR = 16  # levels


class Loss(NamedTuple):
    what: str
    remedy: str


DEPTH = Loss(
    "images with more than 8 bits or 4 bands are crushed to bytes",
    "To keep their values, pass dtype='uint16' or 'float32'; to accept it, dtype='uint8'",
)
PALETTE = Loss(
    "palette images give the brightness of their colours, not their indices",
    "For class ids, give the files the role 'mask'; to accept it, pass dtype='uint8'",
)
TRANSPARENCY = Loss(
    "transparency is dropped, which hides drawings whose colour is that of their ground",
    "Pass background='white' or channels=4; to accept it, dtype='uint8'",
)
# Those that this process has been told of, or that its user has accepted.
told: set[Loss] = set()


def warn_once(loss: Loss) -> None:
    """For a file that the few which `load` looks at did not foretell."""
    if loss not in told:
        told.add(loss)
        warn(f"{loss.what}. {loss.remedy}.")


def of_depth(image: "Image") -> Loss | None:
    """Ask before the pixels are loaded, while Pillow still knows how they are stored."""
    if image.format not in ("PNG", "TIFF", "PPM"):
        return None
    is_deep = image.mode[0] in "IF" or any(";16" in str(tile.args) for tile in image.tile)  # type: ignore[attr-defined]
    tags = getattr(image, "tag_v2", {})
    has_more_bands = tags.get(277, 1) > len(image.getbands())  # SamplesPerPixel
    return DEPTH if is_deep or has_more_bands else None


def _hides_a_drawing(image: "Image") -> bool:
    step = max(image.size) // _SIDE_LOOKED_AT + 1
    sample = image.resize((-(-image.width // step), -(-image.height // step)), 0)  # 0 is nearest
    pixels = np.asarray(sample.convert("RGBA")).reshape(-1, 4).astype(np.int16)
    clear = pixels[:, 3] <= pixels[:, 3].max() // 2
    if clear.all() or not clear.any():
        return False
    distance = np.abs(pixels[~clear, :3] - np.median(pixels[clear, :3], axis=0)).max(axis=1)
    is_plain_ground = np.ptp(pixels[clear, :3], axis=0).max() <= _SAME_COLOUR
    return bool(is_plain_ground and np.mean(distance <= _SAME_COLOUR) > 0.5)


def of_colours(image: "Image", channels: int) -> Loss | None:
    if channels == 1 and image.mode == "P":
        colours = np.reshape(image.getpalette() or [], (-1, 3))
        if (colours != np.arange(len(colours))[:, None]).any():
            return PALETTE
    if channels != 4 and image.has_transparency_data and _hides_a_drawing(image):
        return TRANSPARENCY
    return None
