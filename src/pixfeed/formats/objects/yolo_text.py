"""Parses YOLO label files, which have a line for each object in normalised coordinates."""

import re
from typing import Any, NamedTuple

import numpy as np

from pixfeed.data import outlines
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member

MOST_CLASSES = 1 << 20
_SLACK = 0.01  # what rounding may put outside the image
_CORNER_SLACK = 1.0  # the corners of a rotated box or a polygon may be well outside the image
_LINE = re.compile(
    r"\s*\d+(\.0+)?([ \t]+-?([01]?[.,]\d+|[01]|\d[.,]?\d*e-\d+)(e[-+]0+)?(?![^\s])){4}"
)


class Line(NamedTuple):
    number: int
    label: int
    values: np.ndarray


def is_line(text: str) -> bool:
    """Return whether text starts with a class and four normalised coordinates."""
    return _LINE.match(text) is not None


def lines_of(member: Member) -> list[Line]:
    """Parse a label file, dropping repeated lines. Raises ValueError for a bad line."""
    found: dict[tuple[str, ...], Line] = {}
    for number, text in enumerate(text_files.text_of(member).split("\n"), 1):
        if not (words := tuple(text.split())) or words[0].startswith("#"):
            continue
        label = text_files.whole_number(words[0])
        try:
            values = np.array([word.replace(",", ".") for word in words[1:]], np.float64)
        except ValueError:
            values = np.zeros(0)
        if label is None or not 0 <= label < MOST_CLASSES or len(values) < 4:
            raise ValueError(
                f"line {number}: {text[:60]!r} is not a class and four or more numbers"
            )
        found.setdefault(words, Line(number, label, values))
    return list(found.values())


def _in_pixels(fractions: np.ndarray, size: tuple[int, int], slack: float = _SLACK) -> np.ndarray:
    points = fractions.reshape(-1, 2)
    if not np.isfinite(points).all():
        raise ValueError("a value is NaN")
    if points.min() < -slack or points.max() > 1 + slack:
        raise ValueError(f"its values must be shares from 0 to 1, but reach {abs(points).max():g}")
    return np.asarray(points * size[::-1])


def _box(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if (values[2:4] < 0).any():
        raise ValueError("its box is inverted")
    centre, sides = _in_pixels(values[:4], size)
    return np.concatenate([centre - sides / 2, centre + sides / 2])


def _keypoints(values: np.ndarray, size: tuple[int, int], shape: tuple[int, int]) -> np.ndarray:
    if len(values) != shape[0] * shape[1]:
        raise ValueError(f"it has {len(values)} numbers after the box, but kpt_shape is {shape}")
    given = values.reshape(shape)
    points = np.zeros((shape[0], 3))
    if shape[1] == 3:
        points[:, 2] = given[:, 2]
    else:  # with no visibility flag, an absent point is written as zeros or as negative
        points[(given.min(1) >= 0) & given.any(1), 2] = 2
    if (seen := points[:, 2] > 0).any():
        points[seen, :2] = _in_pixels(given[seen, :2], size)
    return points


def values_of(
    lines: list[Line], size: tuple[int, int], pose: tuple[int, int] | None, has_polygons: bool
) -> dict[str, Any]:
    """Convert one image's lines to columns. `pose` is (keypoints, values for each keypoint)."""
    boxes, keypoints, objects = [], [], []
    for number, _, values in lines:
        try:
            if pose or len(values) <= 5:  # a fifth number is a confidence
                boxes.append(_box(values, size))
                corners = boxes[-1][[0, 1, 2, 1, 2, 3, 0, 3]]
            elif len(values) % 2:
                raise ValueError("a polygon needs pairs of numbers; for pose, give a kpt_shape")
            else:
                corners = _in_pixels(values, size, _CORNER_SLACK)
                boxes.append(np.concatenate([corners.min(axis=0), corners.max(axis=0)]))
            if pose:
                keypoints.append(_keypoints(values[4:], size, pose))
            objects.append([outlines.polygon(corners.ravel())] if has_polygons else [])
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    labels = [line.label for line in lines]
    return {"boxes": boxes, "box_labels": labels, "keypoints": keypoints, "instance_masks": objects}
