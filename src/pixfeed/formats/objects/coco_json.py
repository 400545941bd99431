"""Parses COCO's JSON, compacting each annotation as soon as it is read, to bound memory."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.data import outlines
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.kernels.codes import FINE, Outline

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SIDE = re.compile(r"(?<![a-z])(left|l)(?![a-z])|^left|left$", re.IGNORECASE)
_CATEGORIES = re.compile(r'"categories"\s*:\s*(?=\[)')
_CATEGORY_ID = re.compile(r'"category_id"\s*:\s*"?(\d+)(?=\D)')
_PANOPTIC = "it is a file of panoptic segments, which pixfeed does not read"
_MALFORMED = (TypeError, ValueError, KeyError, IndexError, OverflowError)


class Annotation(NamedTuple):
    id: Any
    image_id: Any
    category: Any = None
    box: tuple[float, ...] = ()
    iscrowd: int = 0
    area: float = 0.0
    parts: tuple[outlines.Part, ...] = ()
    runs_size: Any | None = None
    keypoints: np.ndarray | None = None
    caption: str | None = None
    fault: str | None = None
    mask_fault: str | None = None


def _parts(shape: Any) -> tuple[tuple[outlines.Part, ...], tuple[int, ...] | None]:
    if isinstance(shape, dict):
        height, width = map(int, shape["size"])
        return (outlines.column_runs(shape["counts"], height, width),), (height, width)
    polygons = shape if not shape or isinstance(shape[0], list) else [shape]
    return tuple(outlines.polygon(points) for points in polygons or () if points != []), None


def _keypoints(values: Any) -> np.ndarray | None:
    if values is None or not len(values):
        return None
    if len(values) > 3 * limits.MAX_KEYPOINTS:
        raise ValueError(f"it is past the limit of {limits.MAX_KEYPOINTS:,} keypoints")
    points = np.array(values, np.float32).reshape(-1, 3)
    if not np.isfinite(points).all():
        raise ValueError("a keypoint is NaN")
    points[points[:, 2] > 0, :2] += 0.5  # from pixel indices to pixel centres
    return points


def _box(record: dict[str, Any], parts: Sequence[outlines.Part]) -> tuple[float, ...]:
    if record.get("bbox"):
        x, y, width, height = map(float, record["bbox"])
        return x, y, x + width, y + height
    corners = b"".join(values for kind, values in parts if kind == Outline.POLYGON)
    if not corners:
        raise ValueError("it has no bbox")
    points = np.frombuffer(corners, np.int32).reshape(-1, 2) / FINE
    return (*points.min(axis=0), *points.max(axis=0))


def plain_id(value: Any) -> Any:
    """Convert a whole float to an int, since pandas writes the id 1 as 1.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _compact(record: dict[str, Any]) -> Any:
    if "image_id" not in record or ("file_name" in record and "segments_info" not in record):
        return record
    annotation = Annotation(record.get("id"), plain_id(record["image_id"]))
    if "segments_info" in record:
        return annotation._replace(fault=_PANOPTIC)
    if "caption" in record and "bbox" not in record:
        return annotation._replace(caption=str(record["caption"]))
    mask_fault = None
    try:
        parts, size = _parts(record.get("segmentation"))
    except _MALFORMED as error:
        parts, size, mask_fault = ((Outline.BAD, b""),), None, str(error)
    try:
        box = _box(record, parts)
        return Annotation(
            annotation.id, annotation.image_id, int(record["category_id"]), box,
            int(record.get("iscrowd") or record.get("is_crowd") or 0),
            float(record.get("area") or (box[2] - box[0]) * (box[3] - box[1])),
            parts, size, _keypoints(record.get("keypoints")), mask_fault=mask_fault,
        )  # fmt: skip
    except _MALFORMED as error:
        fault = f"it lacks {error}" if type(error) is KeyError else str(error)
        return annotation._replace(fault=fault)


def parse(member: Member) -> dict[str, Any]:
    """Parse a COCO file, converting each of its "annotations" to an `Annotation`."""
    text = "".join(text_files.pieces(member)).lstrip("\ufeff")
    if not text.strip():
        raise DataError(f"{member.path} is empty")
    try:
        whole = json.loads(text, object_hook=_compact)
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{member.path} is not valid JSON: {error}") from None
    if not isinstance(whole, dict) or not isinstance(whole.get("images"), list):
        raise DataError(f"{member.path} has no list of 'images', as COCO's files have")
    for row, record in enumerate(whole.get("annotations") or ()):
        if not isinstance(record, Annotation):
            raise DataError(f"{member.path}: annotations[{row}] has no image_id")
        if record.fault == _PANOPTIC:
            raise DataError(f"{member.path}: {_PANOPTIC}")
    return whole


def categories_in(member: Member) -> list[Any]:
    """Find a file's categories without parsing its annotations, unless it lists none."""
    text = ""
    used: set[str] = set()
    for piece in text_files.pieces(member):
        text += piece
        if start := _CATEGORIES.search(text):
            text = text[start.start() :]
            with contextlib.suppress(json.JSONDecodeError):  # the list goes on in the next piece
                if listed := json.JSONDecoder().raw_decode(text, len(start[0]))[0]:
                    return list(listed)
                text = text[len(start[0]) :]
        used.update(_CATEGORY_ID.findall(text))
        text = text if _CATEGORIES.match(text) else text[-64:]
    return [{"id": number} for number in used]


def mirror_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """Pair the keypoints whose names differ only in "left" and "right", or "L" and "R"."""
    plain = [_WORD_START.sub("_", str(name)).lower() for name in names]
    pairs = []
    for number, own in enumerate(plain):
        other = _SIDE.sub(lambda side: "r" if side[0] == "l" else "right", own)
        if other == own:  # a side's letter may also be joined to the rest, as in "lknee"
            other = re.sub("^l", "r", own)
        if other != own and other in plain:
            pairs.append((number, plain.index(other)))
    return pairs
