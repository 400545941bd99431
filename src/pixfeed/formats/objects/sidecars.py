"""A file of annotations for each image: YOLO's text, Pascal VOC's XML or LabelMe's JSON."""

import json
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.data import outlines
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.trees import Tree, stem_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects import yolo_text
from pixfeed.formats.objects.samples import Sample, SplitFacts
from pixfeed.formats.rows import ClassNames

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
_DECLARED = re.compile(rb"<\?xml[^>]*encoding=[\"']([\w.-]+)")
_CORNERS_OF_A_CIRCLE = 64


class Pair(NamedTuple):
    """The paths of an image and of its files, or None where absent. `place` names the row."""

    place: str
    image: str | None
    annotations: str | None
    mask: str | None = None
    fault: str | None = None


class Record(NamedTuple):
    """What one file says. `values` lacks the labels, which are `names` here."""

    names: Sequence[str] = ()
    values: Mapping[str, Any] = {}
    size: tuple[int, int] | None = None
    image: str = ""
    is_official: bool = False  # whether it is from the Pascal VOC challenge
    fault: str | None = None


def listed_classes(tree: Tree, folders: Iterable[str]) -> list[str]:
    """Read the first list of classes in these folders. CVAT's has colours after the names."""
    for folder in dict.fromkeys(folders):
        for name in filter(naming.is_class_list, tree.entries(folder).files):
            lines = [
                line for _, line in text_files.lines(tree.member(posixpath.join(folder, name)))
            ]
            if name == "labelmap.txt":
                return [line.split(":")[0] for line in lines if line[0] != "#"]
            if lines and not yolo_text.is_line(lines[0]):
                return lines
    return []


def xml_of(member: Member) -> ElementTree.Element:
    """Raises ValueError if it is not sound."""
    data = member.read().strip(b" \t\r\n\x1a") if member.head[:1] != b"\xff" else member.read()
    if not data:
        raise ValueError("it is empty")
    if re.search(rb"<!(ENTITY|ATTLIST)", data.replace(b"\0", b"")):  # these expand without bound
        raise ValueError("it declares an XML entity or attribute, which is not allowed")
    has_mark = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # which outranks what it declares
    try:
        is_told = member.encoding or has_mark
        return ElementTree.fromstring(
            text_files.decoded(data, "it", member.encoding).strip() if is_told else data
        )
    except (ElementTree.ParseError, ValueError, LookupError, DataError) as error:
        declared = _DECLARED.search(data[:200])
        advice = (
            f"encoding={declared[1].decode()!r}"
            if declared and b"utf" not in declared[1].lower()
            else "encoding="
        )
        raise ValueError(
            f"{error}" + ("" if data.isascii() else f". If it is not UTF-8, pass {advice}")
        ) from None


def number_in(text: str | None, what: str) -> float:
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        raise ValueError(f"its {what} is {(text or '').strip()[:40]!r}, not a number") from None


def _voc_box(box: ElementTree.Element) -> list[float]:
    left, top, right, bottom = (
        number_in(box.findtext(k), k) for k in ("xmin", "ymin", "xmax", "ymax")
    )
    if max(right, bottom) <= 1 or left > right or top > bottom:  # so that the fault is seen
        return [left, top, right, bottom]
    # Pixels count from 1, and both ends are inside. Many tools count from 0 all the same.
    return [left - min(left, 1), top - min(top, 1), right, bottom]


def stated_size(height: Any, width: Any) -> tuple[int, int] | None:
    sides = [text_files.whole_number(str(side).strip()) or 0 for side in (height, width)]
    return (sides[0], sides[1]) if min(sides) > 0 else None


def _voc(member: Member) -> Record:
    root, names = xml_of(member), []
    values: dict[str, Any] = {"boxes": [], "difficult": [], "truncated": []}
    for element in root.findall("object"):
        names.append((element.findtext("name") or "").strip())
        if not names[-1] or (box := element.find("bndbox")) is None:
            raise ValueError("an object has no name or no bndbox")
        values["boxes"].append(_voc_box(box))
        for flag in ("difficult", "truncated"):
            values[flag].append((element.findtext(flag) or "").strip().lower() in ("1", "true"))
    size = stated_size(root.findtext("size/height"), root.findtext("size/width"))
    is_official = "VOC20" in f"{root.findtext('folder')} {root.findtext('source/database')}"
    return Record(names, values, size, (root.findtext("filename") or "").strip(), is_official)


def ellipse(centre: Any, radii: Any) -> np.ndarray:
    angles = np.arange(_CORNERS_OF_A_CIRCLE) * 2 * np.pi / _CORNERS_OF_A_CIRCLE
    return np.asarray(centre + np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii)


def outlined(objects: Sequence[Sequence[np.ndarray]]) -> dict[str, Any]:
    """Make the boxes and masks of objects from their shapes. A point or a line has no area."""
    corners = [np.concatenate(shapes) for shapes in objects]
    return {
        "boxes": [[*points.min(axis=0), *points.max(axis=0)] for points in corners],
        "instance_masks": [
            [outlines.polygon(it.ravel()) for it in own if len(it) > 2] for own in objects
        ],
    }


def _labelme_shapes(shape: Mapping[str, Any]) -> list[np.ndarray]:
    points = np.array(shape["points"], np.float64).reshape(-1, 2)
    kind = shape.get("shape_type") or "polygon"
    if kind == "mask":
        raise ValueError("it has a shape of the type 'mask', which pixfeed does not read")
    if kind == "circle":
        return [ellipse(points[0], math.dist(*points))]
    if kind == "rectangle" and len(points) == 2:
        return [points.ravel()[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)]
    return list(points[:, None]) if kind in ("point", "points", "line", "linestrip") else [points]


def _labelme(member: Member) -> Record:
    """Shapes that share a label and a group are one object."""
    whole, objects = json.loads(text_files.text_of(member)), dict[Any, list[np.ndarray]]()
    for number, shape in enumerate(whole["shapes"]):
        group = f"shape {number}" if shape.get("group_id") is None else shape["group_id"]
        if (name := str(shape["label"]).strip()) != "__ignore__":
            objects.setdefault((name, group), []).extend(_labelme_shapes(shape))
    size = stated_size(whole.get("imageHeight"), whole.get("imageWidth"))
    return Record(
        [name for name, _ in objects],
        outlined(list(objects.values())),
        size,
        str(whole.get("imagePath")),
    )


def record_of(tree: Tree, path: str) -> Record:
    """What a file of VOC's or LabelMe's says, or its fault."""
    try:
        member = tree.member(path)
        if not member.length:
            return Record(fault="it is empty")
        return _labelme(member) if path.lower().endswith(".json") else _voc(member)
    except (ValueError, TypeError, AttributeError, RecursionError, DataError) as error:
        return Record(fault=str(error))
    except KeyError as error:
        return Record(fault=f"it lacks {error}")


def class_names(
    records: Iterable[Record], listed: Sequence[str], is_official: bool = False
) -> ClassNames:
    """A list of the classes counts only if it has all that are used."""
    records = list(records)
    used = {name for record in records for name in record.names}
    listed = [
        k for k in listed if k in used or k.strip("_").lower() not in ("background", "ignore")
    ]
    if listed and used <= set(listed):
        return ClassNames(listed, "declared")
    if (is_official or any(record.is_official for record in records)) and used <= set(VOC_CLASSES):
        return ClassNames(VOC_CLASSES, "declared")
    return ClassNames(sorted(used))


def named_samples(
    index: SplitFacts, pairs: Sequence[Pair], records: Mapping[str, Record]
) -> Iterator[Sample]:
    """The rows of VOC's or LabelMe's files, once the index has its class names."""
    labels = {name: number for number, name in enumerate(index.names.names if index.names else ())}
    for pair in pairs:
        record = records.get(pair.annotations or "", Record())
        values = {**record.values, "box_labels": [labels[name] for name in record.names]}
        place = index.tree.shown(pair.annotations) if pair.annotations else pair.place
        id = stem_of(pair.annotations or pair.image or "")
        yield Sample(
            place, pair.image, id, values, record.size, pair.fault or record.fault, pair.mask
        )


def yolo_samples(
    index: SplitFacts,
    pairs: Sequence[Pair],
    classes: Sequence[str],
    pose: tuple[int, int] | None = None,
    by_folder: Mapping[str, Sequence[str]] = {},
) -> Iterator[Sample]:
    """`pose` is the number of keypoints, and of values for each.

    `by_folder` has the lists of the folders that number the classes in a way of their own.
    """
    tree, parsed = index.tree, dict[str, list[yolo_text.Line] | str]()
    index.names = ClassNames(classes, "declared") if classes else None
    if index.is_dry:
        return
    if pose and not 0 < pose[0] <= limits.MAX_KEYPOINTS:
        raise DataError(f"kpt_shape is past the limit of {limits.MAX_KEYPOINTS:,} keypoints")
    for path in filter(None, (pair.annotations for pair in pairs)):
        try:
            parsed[path] = yolo_text.lines_of(tree.member(path))
        except (ValueError, DataError) as error:
            parsed[path] = str(error)
    good = (line for lines in parsed.values() if isinstance(lines, list) for line in lines)
    has_polygons = not pose and any(len(line.values) > 5 for line in good)
    index.columns += ["keypoints"] if pose else ["instance_masks"] if has_polygons else []
    index.keypoints = pose[0] if pose else 0
    for pair in pairs:
        lines, values, fault = parsed.get(pair.annotations or "", []), {}, pair.fault
        try:
            if isinstance(lines, str):
                raise ValueError(lines)
            own = by_folder.get(posixpath.dirname(pair.annotations or ""), classes)
            for line in (line for line in lines if own and line.label >= len(own)):
                raise ValueError(f"line {line.number}: there is no class {line.label}")
            if own is not classes:
                lines = [line._replace(label=classes.index(own[line.label])) for line in lines]
            values = yolo_text.values_of(
                lines, index.size(pair.image if lines else None), pose, has_polygons
            )
        except (ValueError, DataError) as error:
            fault = str(error)
        place = tree.shown(pair.annotations) if pair.image and pair.annotations else pair.place
        yield Sample(place, pair.image, stem_of(pair.image or pair.place), values, fault=fault)


def _classes_above(tree: Tree, top: str, folder: str) -> list[str]:
    parts = folder[len(top) :].strip("/").split("/")
    above = (posixpath.join(top, *parts[:depth]) for depth in range(len(parts) + 1))
    return listed_classes(tree, (path.rstrip("/") or "/" for path in above))


def samples(pairs: Sequence[Pair], top: str, index: SplitFacts) -> Iterator[Sample]:
    """Read the rows of files in any of the three forms, and the lists of classes above them."""
    paths = [pair.annotations for pair in pairs if pair.annotations]
    folders = dict.fromkeys(map(posixpath.dirname, paths)) or [top]
    lists = {folder: _classes_above(index.tree, top, folder) for folder in folders}
    first = next(filter(None, lists.values()), [])
    differing = {folder: own for folder, own in lists.items() if own and own != first}
    further = dict.fromkeys(name for own in differing.values() for name in own if name not in first)
    listed = [*first, *further]
    if not any(path.lower().endswith((".xml", ".json")) for path in paths):
        return yolo_samples(index, pairs, listed, by_folder=differing)
    records = {path: record_of(index.tree, path) for path in paths}
    index.names = class_names(records.values(), listed)
    index.columns += (
        ["instance_masks"] if paths[0].lower().endswith(".json") else ["difficult", "truncated"]
    )
    return named_samples(index, pairs, records)
