"""Which columns of a table hold boxes, and in what form."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from pixfeed.formats.tables.table import key_of_head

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
    is_certain: bool  # whether the heads leave no doubt of the format


def box_columns(names: Collection[str]) -> BoxColumns | None:
    plain = {key_of_head(name): name for name in names}
    heads = plain | {
        re.sub("^b?box(?=.)", "", key): name for key, name in plain.items() if "box" in key
    }
    for form, keys in _FORMS:
        if all(key in heads for key in keys):
            return BoxColumns([heads[key] for key in keys], form, keys[0] != "x")
    name = plain.get("bbox") or plain.get("box")
    return BoxColumns([name], "xywh", False) if name else None


def corners(cells: Sequence[Any], format: str) -> list[float] | None:
    """None if they are blank, as for an image with no object. Raises ValueError if they are bad."""
    if len(cells) == 1:
        is_list = isinstance(cells[0], Collection) and not isinstance(cells[0], str)
        cells = list(cells[0]) if is_list else re.findall(r"[^\s,;()\[\]]+", str(cells[0] or ""))
    texts = ["" if cell is None or cell != cell else str(cell).replace(",", ".") for cell in cells]
    if not any(texts):
        return None
    try:
        x, y, third, fourth = (float(text.replace("\N{MINUS SIGN}", "-")) for text in texts)
    except ValueError:
        raise ValueError(f"its box is {texts}, not four numbers") from None
    if format == "cxcywh":
        x, y = x - third / 2, y - fourth / 2
    return [x, y, third, fourth] if format == "xyxy" else [x, y, x + third, y + fourth]
