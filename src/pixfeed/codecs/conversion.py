"""Rules for converting an image to grey or RGB uint8: transparency and bit depth."""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError

if TYPE_CHECKING:
    from PIL.Image import Image

# A background is a colour as 0xRRGGBB, or one of these. DEFAULT is white, if the image shows.
DEFAULT, IGNORE = -1, -2
_NAMES = {"default": DEFAULT, "ignore": IGNORE}
FAINT = 8  # the largest difference in uint8 levels that the eye cannot see
# In these formats a fourth band is often infrared or padding, so by default it is not alpha.
_WITH_EXTRA_BANDS = ("TIFF", "BMP")
_HIDDEN = (
    "it is transparent, and on white its whole drawing would be hidden. Pass background='gray' "
    "or another colour, background='ignore' for the colours under the transparency, or channels=4"
)


def background_code(background: Any) -> int:
    """Convert the `background` argument to 0xRRGGBB, DEFAULT or IGNORE."""
    from PIL import ImageColor

    if isinstance(background, str):
        if background in _NAMES:
            return _NAMES[background]
        with contextlib.suppress(ValueError):
            return int.from_bytes(ImageColor.getrgb(background)[:3])
    elif np.size(background) in (1, 3):
        levels = np.resize(background, 3).tolist()
        return int.from_bytes([checks.integer("background", level, 0, 255) for level in levels])
    raise ConfigError(
        f"background must be 'ignore', a colour's name, a level or three, not {background!r}"
    )


class Conversion(NamedTuple):
    """Options for converting decoded pixels.

    `narrows` allows the loss of whatever uint8 cannot hold, as `dtype="uint8"` does.
    """

    background: int = DEFAULT
    narrows: bool = False

    @property
    def colour(self) -> tuple[int, ...]:
        return (255, 255, 255) if self.background < 0 else tuple(self.background.to_bytes(3))

    def composites(self, kind: str | None, channels: int) -> bool:
        """Return whether files of a Pillow format are composited onto the background."""
        if self.background == DEFAULT:
            return channels != 4 and kind not in _WITH_EXTRA_BANDS
        return self.background != IGNORE

    def to_json(self) -> dict[str, Any]:
        names = {code: name for name, code in _NAMES.items()}
        background = names.get(self.background) or f"#{self.background:06x}"
        return {"background": background, "narrows": bool(self.narrows)}

    @classmethod
    def from_json(cls, about: Mapping[str, Any]) -> "Conversion":
        """Read a store's conversion. Missing keys take the values of `AS_PILLOW`."""
        background = background_code(about.get("background", "ignore"))
        return cls(background, bool(about.get("narrows", True)))


# What Pillow's `convert` does.
AS_PILLOW = Conversion(IGNORE, narrows=True)


def has_transparency(image: "Image") -> bool:
    # Pillow's `has_transparency_data` fails on a palette file that lacks its palette.
    return image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info


def refuse_hidden(layer: np.ndarray, shown: np.ndarray) -> None:
    """Raise DataError if compositing onto white has hidden the whole image.

    `layer` is the original, with alpha as its last band, and `shown` is the result.
    """
    full = np.iinfo(layer.dtype).max
    faint = FAINT * (full // 255)
    if shown.min() < full - faint:
        return
    alpha, spread = layer[..., -1], np.ptp(layer, axis=(0, 1))
    if spread[-1] > faint or (alpha.max() <= faint and spread.max() > faint):
        raise DataError(_HIDDEN)


def composited(image: "Image", conversion: Conversion) -> "Image":
    from PIL import Image

    layer = image.convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", layer.size, conversion.colour), layer)
    if conversion.background == DEFAULT:
        refuse_hidden(np.asarray(layer), np.asarray(shown))
    return shown


def voc_colours() -> np.ndarray:
    """Return the Pascal VOC palette, which spreads an id's bits over red, green and blue."""
    ids = np.arange(256)
    colours = np.zeros((256, 3), np.int64)
    for bit in range(8):
        colours[:, bit % 3] |= (ids >> bit & 1) << (7 - bit // 3)
    return colours.astype(np.uint8)


def is_class_map(image: "Image") -> bool:
    """Return whether an image uses the VOC palette, so that its indices are class ids."""
    if image.mode != "P":
        return False
    colours = np.reshape(image.getpalette() or [], (-1, 3))
    used = np.flatnonzero(image.histogram()[: len(colours)])
    return len(used) > 0 and np.array_equal(colours[used], voc_colours()[used])
