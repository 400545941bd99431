"""Conversion of mask files to class ids: from ids, black and white, alpha, or colours."""

import collections
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.codecs import deep, image_files

_NEARLY = 32  # levels from black or white, within which JPEG's ringing stays
_MOST_IDS = 32  # one mask with more values than this has soft edges, or numbers its objects
_PNG_COLOUR, _PNG_PALETTE = 25, 3
_MOST_COLOURS_SHOWN = 256
_LOSSY = "a mask is a JPEG of many values, whose classes are lost. Save the masks as PNG"


class Palette(NamedTuple):
    """A table of colours, packed as 0xRRGGBB, and their class ids. `names` is indexed by id."""

    colours: tuple[int, ...]
    ids: tuple[int, ...]
    names: tuple[str, ...] = ()


def _has_palette(file: bytes) -> bool:
    return image_files.sniff(file) == "PNG" and file[_PNG_COLOUR] == _PNG_PALETTE


def _without_alpha(values: np.ndarray) -> np.ndarray:
    """Drop the alpha band, or return it if the mask is one colour on a transparent layer."""
    if values.shape[2] not in (2, 4):
        return values
    colours, alpha = values[..., :-1], values[..., -1:]
    is_shown = alpha[..., 0] > 0
    if alpha.min() == alpha.max() > 0:
        return colours
    shown = colours[is_shown]
    is_one_colour = (shown == shown[:1]).all() and shown.max(initial=0) in (0, 255)
    return alpha if is_one_colour else colours * is_shown[..., None]


def _is_grey(values: np.ndarray) -> bool:
    return values.shape[2] == 1 or not (values[..., 1:] != values[..., :1]).any()


def _packed(values: np.ndarray) -> np.ndarray:
    bands = [values[..., k % values.shape[2]].astype(np.int32) for k in range(3)]
    return np.asarray(bands[0] << 16 | bands[1] << 8 | bands[2])


def _unpacked(colours: Iterable[int]) -> list[tuple[int, ...]]:
    return [tuple(int(colour).to_bytes(3)) for colour in colours]


def values_of(file: bytes, exif: bool = False) -> np.ndarray:
    """Decode a mask file. A grey GIF gives its levels, since writers renumber its indices."""
    if image_files.sniff(file) == "GIF" and _is_grey(levels := deep.as_stored(file, exif)):
        return levels[..., :1]
    return deep.as_stored(file, exif, palette=True)


def is_blank(file: bytes) -> bool:
    try:
        return not _without_alpha(values_of(file)).any()
    except DataError:  # it is reported when it is read
        return True


def _flat_area(is_chosen: np.ndarray, levels: np.ndarray, tolerance: int) -> int:
    """Count the chosen pixels that match their four neighbours, and so are not on an edge."""
    inner = levels[1:-1, 1:-1].astype(np.int16)
    is_inside = is_chosen[1:-1, 1:-1]
    for beside in (levels[:-2, 1:-1], levels[2:, 1:-1], levels[1:-1, :-2], levels[1:-1, 2:]):
        is_inside = is_inside & (np.abs(inner - beside) <= tolerance)
    return int(is_inside.sum())


def _is_mid_grey(levels: np.ndarray) -> np.ndarray:
    return (levels >= _NEARLY) & (levels <= 255 - _NEARLY)


def _has_grey_areas(levels: np.ndarray) -> bool:
    """Return whether a JPEG mask has a third class besides black and white."""
    return _flat_area(_is_mid_grey(levels), levels, tolerance=2) > levels.size // 100


def _has_soft_edges(values: np.ndarray, distinct: Sequence[int], is_jpeg: bool) -> bool:
    """Return whether a mask is black and white with grey edges, as JPEG and resizing leave."""
    if values.dtype != np.uint8 or values.max() <= 127:
        return False
    levels = values.max(axis=2)
    if not is_jpeg and len(distinct) <= _MOST_IDS:  # these may as well be ids
        has_steps = distinct[-1] == 255 and _is_mid_grey(np.array(distinct)).sum() > 1
        return bool(has_steps) and not _flat_area((levels > 0) & (levels < 255), levels, 0)
    is_white = (values > 255 - _NEARLY).all(axis=2)
    is_thin = (~is_white & (levels >= _NEARLY)).sum() <= max(is_white.sum(), levels.size // 100)
    return bool(is_thin) and not (is_jpeg and _has_grey_areas(levels))


class MaskForm(NamedTuple):
    """The rule that turns the masks of one dataset into class ids.

    "binary" masks are black and white, and "soft" ones have grey at their edges as well.
    """

    kind: Literal["ids", "binary", "soft", "colours"] = "ids"
    dtype: str = "uint8"
    palette: Palette | None = None

    def ids(self, values: np.ndarray, file: bytes) -> np.ndarray:
        """Convert a file's decoded values, height x width x bands, to a map of class ids."""
        values = _without_alpha(values)
        is_jpeg = image_files.sniff(file) == "JPEG"
        if self.kind == "colours":
            return self._by_colour(image_files.decode(file) if _has_palette(file) else values)
        if self.kind == "soft" or (self.kind == "binary" and is_jpeg):
            if is_jpeg and _has_grey_areas(values.max(axis=2)):
                raise DataError(_LOSSY)
            return np.asarray(values.max(axis=2) > 127, np.uint8)
        if not _is_grey(values):
            raise DataError("the mask is in colours. Pass palette= with the colour of each class")
        grey = values[..., 0]
        if self.kind == "ids":
            return deep.cast(grey, np.dtype(self.dtype), "pass palette=False to take any ids")
        is_white = grey == np.iinfo(grey.dtype).max if grey.dtype.kind == "u" else grey == 255
        if (odd := grey[~is_white & (grey != 0)]).size:
            raise DataError(
                f"the mask has the value {odd[0]}, but the others have only 0 and 255. To keep "
                "every mask's values, pass palette=False"
            )
        return np.asarray(is_white, np.uint8)

    def _by_colour(self, values: np.ndarray) -> np.ndarray:
        assert self.palette is not None
        order = np.argsort(self.palette.colours)
        found = _packed(values)
        known = np.array(self.palette.colours)[order]
        positions = np.searchsorted(known, found).clip(max=len(known) - 1)
        if (unknown := found[known[positions] != found]).size:
            raise DataError(
                f"the mask has the colour {_unpacked(unknown[:1])[0]}, which its palette lacks. "
                "Pass palette= with all the colours"
            )
        return np.asarray(np.array(self.palette.ids, self.dtype)[order][positions])


def by_colour(palette: Palette) -> MaskForm:
    return MaskForm("colours", "uint8" if max(palette.ids) < 256 else "uint16", palette)


def form_of(files: Iterable[bytes], beside: Palette | None, keeps_values: bool) -> MaskForm:
    """Infer the form of a dataset's masks from a sample of their files.

    `beside` is a palette that came with the masks. With `keeps_values`, masks of 0 and 255 keep
    those values.
    """
    files = list(files)
    kinds = collections.Counter[str]()
    colours = set[int]()
    dtype = "uint8"
    if depths := [depth.dtype for depth in map(deep.depth_of, files) if depth]:
        dtype = "int32" if any(it.itemsize > 2 for it in depths) else "uint16"
    for file in files:
        try:
            values = _without_alpha(values_of(file))
        except DataError:  # it is reported when it is read
            continue
        is_jpeg = image_files.sniff(file) == "JPEG"
        levels = np.unique(values[..., 0] if _is_grey(values) else _packed(values)).tolist()
        is_white = values.dtype.kind == "u" and levels[-1] == np.iinfo(values.dtype).max
        if levels == [0]:
            continue
        if _has_soft_edges(values, levels, is_jpeg):
            return MaskForm("soft")
        if is_jpeg and (len(levels) > _MOST_IDS or _has_grey_areas(values.max(axis=2))):
            kinds["lossy"] += 1
            continue
        if not _is_grey(values):
            colours.update(levels)
            if beside is not None:
                return by_colour(beside)
        elif is_white and set(levels[:-1]) <= {0} and not keeps_values and not _has_palette(file):
            kinds["binary"] += 1
        elif not colours:
            kinds["ids"] += 1
            if kinds["ids"] > 2:
                break
    if kinds["lossy"] > kinds["ids"] + kinds["binary"]:
        raise DataError(_LOSSY)
    if len(colours - {0}) == 1 and not kinds["ids"] and not kinds["binary"]:
        return by_colour(Palette((0, max(colours)), (0, 1)))
    if colours:
        shown = _unpacked(sorted(colours | {0})[:_MOST_COLOURS_SHOWN])
        raise DataError(
            "its masks are in colours, and no table of them was found. Pass the colour of each "
            f"class, in the order of their ids. Some masks have: palette={shown}"
        )
    return MaskForm("binary") if kinds["binary"] and not kinds["ids"] else MaskForm("ids", dtype)
