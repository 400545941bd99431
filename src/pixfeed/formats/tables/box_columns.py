"""Which columns of a table hold boxes, and in what form."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.formats.tables.table import Table, key_of_head

# The heads of each form, after any "bbox" or "box" in front.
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
    rival: str | None = None  # another format that the heads allow


def find(names: Collection[str]) -> BoxColumns | None:
    plain = {key_of_head(name): name for name in names}
    heads = plain | {
        re.sub("^b?box(?=.)", "", key): name for key, name in plain.items() if "box" in key
    }
    for form, keys in _FORMS:
        if all(key in heads for key in keys):
            return BoxColumns(
                [heads[key] for key in keys], form, "cxcywh" if keys[0] == "x" else None
            )
    name = plain.get("bbox") or plain.get("box")
    return BoxColumns([name], "xywh", "xyxy") if name else None


def certain(names: Collection[str]) -> BoxColumns | None:
    """The columns of boxes, if their heads leave no doubt of the format."""
    return found if (found := find(names)) and not found.rival else None


def _four_numbers(cell: object) -> list[float]:
    words = re.findall(r"[^\s,;()\[\]]+", str(cell or "").replace("\N{MINUS SIGN}", "-"))
    try:
        return (
            [float(word) for word in words]
            if len(words) == 4
            else [np.nan, *[np.inf] * 3]
            if words
            else [np.nan] * 4
        )
    except ValueError:
        return [np.nan, *[np.inf] * 3]


def values(table: Table, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's four numbers, with NaN for what is none, and whether the row has a box at all."""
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
    place, size = boxes[:, :2], boxes[:, 2:]
    first = place - size / 2 if format == "cxcywh" else place
    return boxes if format == "xyxy" else np.hstack([first, first + size])
