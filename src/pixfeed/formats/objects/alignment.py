"""Aligns annotations with their image when the size that they state differs from its size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.codecs.image_files import Header
from pixfeed.data import outlines
from pixfeed.kernels.codes import FINE, Outline

Size = tuple[int, int]
# For each EXIF orientation: whether the axes are swapped, and then whether x and y are flipped.
_ORIENTATIONS = {
    1: (False, False, False), 2: (False, True, False), 3: (False, True, True),
    4: (False, False, True), 5: (True, False, False), 6: (True, True, False),
    7: (True, True, True), 8: (True, False, True),
}  # fmt: skip
_INVERSE = {6: 8, 8: 6}
_OVERHANG = 1.1  # boxes may reach this multiple of the image's size

IGNORES_EXIF = "the annotations ignore EXIF rotation, and are rotated with their images"
SCALED = "some images have been resized since they were annotated, and their annotations follow"
STRETCHED = (
    "some images have been stretched since they were annotated, and their annotations follow"
)
MISSTATED = "the sizes that the annotations state are wrong, and are ignored"


def _move_points(points: np.ndarray, old: Size, orientation: int, new: Size) -> np.ndarray:
    swaps, *mirrors = _ORIENTATIONS[orientation]
    fractions = points.reshape(-1, 2) / old[::-1]
    fractions = fractions[:, ::-1] if swaps else fractions
    return np.asarray(np.where(mirrors, 1 - fractions, fractions) * new[::-1]).reshape(points.shape)


def _move_part(part: outlines.Part, old: Size, orientation: int, new: Size) -> outlines.Part:
    kind, values = part[0], np.frombuffer(part[1], np.int32)
    if kind == Outline.POLYGON:
        return outlines.polygon(_move_points(values / FINE, old, orientation, new))
    if kind == Outline.BAD:
        return part
    # Each new pixel looks up its run, since the old size may be too large to fill.
    centres = np.stack(np.meshgrid(np.arange(new[1]), np.arange(new[0])), axis=2) + 0.5
    x, y = _move_points(centres, new, _INVERSE.get(orientation, orientation), old).astype(int).T
    offsets = x * old[0] + y if kind == Outline.COLUMN_RUNS else y * old[1] + x
    return outlines.row_runs(np.searchsorted(np.cumsum(values), offsets.T, "right") % 2)


def _move_annotations(
    values: Mapping[str, Any], old: Size, orientation: int, new: Size
) -> dict[str, Any]:
    moved = dict(values)
    if len(values.get("boxes", ())):
        corners = _move_points(np.reshape(values["boxes"], (-1, 2, 2)), old, orientation, new)
        moved["boxes"] = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    if len(values.get("keypoints", ())):
        points = moved["keypoints"] = np.array(values["keypoints"], np.float32)
        is_labelled = points[..., 2] > 0
        points[is_labelled, :2] = _move_points(points[is_labelled, :2], old, orientation, new)
    objects: Sequence[Sequence[outlines.Part]] = values.get("instance_masks", ())
    moved["instance_masks"] = [
        [_move_part(it, old, orientation, new) for it in parts] for parts in objects
    ]
    return moved


class Aligner:
    """An aligner of annotations to images, which gathers evidence over a whole split.

    One image may not reveal how it was annotated, so `findings` collects what all images have shown
    so far. `is_stale` is true if a finding came after an image that needed it, in which case the
    split must be read again.
    """

    def __init__(self, exif: bool) -> None:
        self.exif = exif
        self.findings: set[str] = set()
        self._missed: set[str] = set()

    @property
    def is_stale(self) -> bool:
        return not self._missed.isdisjoint(self.findings)

    def _has_found(self, finding: str) -> bool:
        if finding not in self.findings:
            self._missed.add(finding)
        return finding in self.findings

    def _is_upright(self, header: Header, stated: Size) -> bool:
        """Return whether the annotations were made on the image after EXIF rotation."""
        if header.size(True) == header.stored or stated[0] == stated[1]:
            return self.exif and not self._has_found(IGNORES_EXIF)
        is_upright = (stated[0] > stated[1]) != (header.stored[0] > header.stored[1])
        if self.exif and not is_upright:
            self.findings.add(IGNORES_EXIF)
        return is_upright

    def _true_size(self, boxes: np.ndarray, stated: Size, actual: Size) -> Size:
        """Return the size that the annotations were made for: the stated or the actual one."""
        reach = boxes[:, [3, 2]].max(axis=0)
        fits_stated, fits_actual = (
            (reach <= np.multiply(size, _OVERHANG)).all() for size in (stated, actual)
        )
        if fits_actual and not fits_stated:
            self.findings.add(MISSTATED)
            return actual
        is_scaled = abs(stated[0] * actual[1] - stated[1] * actual[0]) <= max(stated) + max(actual)
        if fits_stated and not fits_actual and not is_scaled and stated != actual[::-1]:
            self.findings.add(STRETCHED)
        is_misstated = fits_actual and self._has_found(MISSTATED)
        if not is_misstated and (is_scaled or self._has_found(STRETCHED)):
            if is_scaled:
                self.findings.add(SCALED)
            return stated
        if is_misstated and STRETCHED not in self.findings:
            return actual
        raise ValueError(
            f"the image is {actual[0]} x {actual[1]}, but its annotations are for {stated[0]} x "
            f"{stated[1]}, and it may have been cropped, rotated or stretched since. Correct the "
            "size that they state"
        )

    def align(self, values: Mapping[str, Any], stated: Size, header: Header) -> Mapping[str, Any]:
        """Move annotations that state the size `stated` onto the image as it is decoded."""
        if not len(boxes := np.reshape(values.get("boxes", ()), (-1, 4))):
            return values
        is_upright = self._is_upright(header, stated) if header.orientation != 1 else self.exif
        actual = header.size(is_upright)
        if is_upright == self.exif:
            orientation = 1
        elif self.exif:
            orientation = header.orientation
        else:
            orientation = _INVERSE.get(header.orientation, header.orientation)
        if stated != actual:
            stated = self._true_size(boxes, stated, actual)
        if stated == actual and orientation == 1:
            return values
        return _move_annotations(values, stated, orientation, header.size(self.exif))
