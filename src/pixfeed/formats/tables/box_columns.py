"""Detection of the table columns that hold bounding boxes, and of their format."""

import contextlib
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.formats.tables.table import Table, key_of_header

# The headers of each format, after any "bbox" or "box" in front.
_FORMS = (
    ("xyxy", ("xmin", "ymin", "xmax", "ymax")),
    ("xyxy", ("x1", "y1", "x2", "y2")),
    ("xyxy", ("x0", "y0", "x1", "y1")),
    ("xyxy", ("left", "top", "right", "bottom")),
    *(
        (form, (x, y, *sides))
        for form, x, y in (
            ("cxcywh", "xcenter", "ycenter"), ("cxcywh", "cx", "cy"), ("xywh", "xmin", "ymin"),
            ("xywh", "left", "top"), ("xywh", "x", "y"),
        )
        for sides in (("w", "h"), ("width", "height"))
    ),
)  # fmt: skip


class BoxColumns(NamedTuple):
    names: Sequence[str]  # four, or one whose cells have four numbers
    format: str
    rival: str | None = None  # another format that the headers allow


def find(names: Collection[str]) -> BoxColumns | None:
    plain = {key_of_header(name): name for name in names}
    headers = plain | {
        re.sub("^b?box(?=.)", "", key): name for key, name in plain.items() if "box" in key
    }
    for form, keys in _FORMS:
        if all(key in headers for key in keys):
            return BoxColumns(
                [headers[key] for key in keys], form, "cxcywh" if keys[0] == "x" else None
            )
    name = plain.get("bbox") or plain.get("box")
    return BoxColumns([name], "xywh", "xyxy") if name else None


def certain(names: Collection[str]) -> BoxColumns | None:
    """Return the box columns if their headers allow only one format, or else None."""
    return found if (found := find(names)) and not found.rival else None


def _four_numbers(cell: object) -> list[float]:
    words = re.findall(r"[^\s,;()\[\]]+", str(cell or "").replace("\N{MINUS SIGN}", "-"))
    if not words:
        return [np.nan] * 4
    if len(words) == 4:
        with contextlib.suppress(ValueError):
            return [float(word) for word in words]
    return [np.nan, np.inf, np.inf, np.inf]  # not all NaN, so it is an invalid box and not a blank


def values(table: Table, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's four numbers, with NaN for non-numbers, and whether it has a box."""
    from pixfeed.formats.tables import cells

    if len(names) == 1:
        found = np.array([*map(_four_numbers, table.cells[names[0]].to_pylist())])
        return found, ~np.isnan(found).all(axis=1)
    columns = [cells.numbers(table.cells[name]) for name in names]
    found = np.stack([column.values for column in columns], axis=1)
    has_box = ~np.isnan(found).all(axis=1)
    has_box[np.concatenate([column.words for column in columns])] = True
    return found, has_box


def corners(boxes: np.ndarray, format: str) -> np.ndarray:
    position, size = boxes[:, :2], boxes[:, 2:]
    first = position - size / 2 if format == "cxcywh" else position
    return boxes if format == "xyxy" else np.hstack([first, first + size])
