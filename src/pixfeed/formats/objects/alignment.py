"""Moves annotations onto their image, where the size that they state is not its size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.codecs.image_files import Header
from pixfeed.data import outlines
from pixfeed.kernels.codes import FINE, Outline

Size = tuple[int, int]
# For each EXIF orientation: whether the axes change places, and then whether x and y run backwards.
_TURNS = {
    1: (False, False, False), 2: (False, True, False), 3: (False, True, True),
    4: (False, False, True), 5: (True, False, False), 6: (True, True, False),
    7: (True, True, True), 8: (True, False, True),
}  # fmt: skip
_UNDONE_BY = {6: 8, 8: 6}
_OVERHANG = 1.1  # a box may pass its image's edge by so much

IGNORES_EXIF = "the annotations ignore EXIF rotation, and are turned with their images"
SCALED = "some images have been resized since they were annotated, and their annotations follow"
STRETCHED = (
    "some images have been stretched since they were annotated, and their annotations follow"
)
MISSTATED = "the sizes that the annotations state are wrong, and are passed over"


def _points(points: np.ndarray, old: Size, orientation: int, new: Size) -> np.ndarray:
    swaps, *mirrors = _TURNS[orientation]
    shares = points.reshape(-1, 2) / old[::-1]
    shares = shares[:, ::-1] if swaps else shares
    return np.asarray(np.where(mirrors, 1 - shares, shares) * new[::-1]).reshape(points.shape)


def _part(part: outlines.Part, old: Size, orientation: int, new: Size) -> outlines.Part:
    kind, values = part[0], np.frombuffer(part[1], np.int32)
    if kind == Outline.POLYGON:
        return outlines.polygon(_points(values / FINE, old, orientation, new))
    if kind == Outline.BAD:
        return part
    # Each new pixel looks up its run, since the old size may be too large to fill.
    centres = np.stack(np.meshgrid(np.arange(new[1]), np.arange(new[0])), axis=2) + 0.5
    x, y = _points(centres, new, _UNDONE_BY.get(orientation, orientation), old).astype(int).T
    places = x * old[0] + y if kind == Outline.COLUMN_RUNS else y * old[1] + x
    return outlines.row_runs(np.searchsorted(np.cumsum(values), places.T, "right") % 2)


def _moved(values: Mapping[str, Any], old: Size, orientation: int, new: Size) -> dict[str, Any]:
    made = dict(values)
    if len(values.get("boxes", ())):
        corners = _points(np.reshape(values["boxes"], (-1, 2, 2)), old, orientation, new)
        made["boxes"] = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    if len(values.get("keypoints", ())):
        points = made["keypoints"] = np.array(values["keypoints"], np.float32)
        is_placed = points[..., 2] > 0
        points[is_placed, :2] = _points(points[is_placed, :2], old, orientation, new)
    objects: Sequence[Sequence[outlines.Part]] = values.get("instance_masks", ())
    made["instance_masks"] = [
        [_part(it, old, orientation, new) for it in parts] for parts in objects
    ]
    return made


class Fitter:
    """One image may not show how it was annotated, so this learns from all of a split's.

    `lessons` are what the annotations have shown so far. If one was learnt after an image that
    needed it, `is_stale` says to go through them again.
    """

    def __init__(self, exif: bool) -> None:
        self.exif, self.lessons = exif, set[str]()
        self._missed: set[str] = set()

    @property
    def is_stale(self) -> bool:
        return not self._missed.isdisjoint(self.lessons)

    def _knows(self, lesson: str) -> bool:
        if lesson not in self.lessons:
            self._missed.add(lesson)
        return lesson in self.lessons

    def _is_upright(self, header: Header, said: Size) -> bool:
        """Whether the annotations are on the image as EXIF turns it."""
        if header.size(True) == header.stored or said[0] == said[1]:
            return self.exif and not self._knows(IGNORES_EXIF)
        is_upright = (said[0] > said[1]) != (header.stored[0] > header.stored[1])
        if self.exif and not is_upright:
            self.lessons.add(IGNORES_EXIF)
        return is_upright

    def _true_size(self, boxes: np.ndarray, said: Size, own: Size) -> Size:
        """The size that the annotations are for, which may be the stated one or the image's own."""
        reach = boxes[:, [3, 2]].max(axis=0)
        fits_said, fits_own = (
            (reach <= np.multiply(size, _OVERHANG)).all() for size in (said, own)
        )
        if fits_own and not fits_said:
            self.lessons.add(MISSTATED)
            return own
        is_scaled = abs(said[0] * own[1] - said[1] * own[0]) <= max(said) + max(own)
        if fits_said and not fits_own and not is_scaled and said != own[::-1]:
            self.lessons.add(STRETCHED)
        is_misstated = fits_own and self._knows(MISSTATED)
        if not is_misstated and (is_scaled or self._knows(STRETCHED)):
            self.lessons |= {SCALED} if is_scaled else set()
            return said
        if is_misstated and STRETCHED not in self.lessons:
            return own
        raise ValueError(
            f"the image is {own[0]} x {own[1]}, but its annotations are for {said[0]} x {said[1]}, "
            "and it may have been cut, turned or stretched since. Correct the size that they state"
        )

    def fitted(self, values: Mapping[str, Any], said: Size, header: Header) -> Mapping[str, Any]:
        """Annotations for an image of the size `said`, on the image as it is served."""
        if not len(boxes := np.reshape(values.get("boxes", ()), (-1, 4))):
            return values
        is_upright = self._is_upright(header, said) if header.orientation != 1 else self.exif
        own, turn = header.size(is_upright), 1
        if is_upright != self.exif:
            turn = (
                header.orientation
                if self.exif
                else _UNDONE_BY.get(header.orientation, header.orientation)
            )
        said = said if said == own else self._true_size(boxes, said, own)
        return (
            values
            if (said, turn) == (own, 1)
            else _moved(values, said, turn, header.size(self.exif))
        )
