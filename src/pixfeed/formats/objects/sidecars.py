"""Reads annotation files that each describe one image: YOLO text, VOC XML or LabelMe JSON."""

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
    """The paths of an image and its annotation files. `location` names the row in messages."""

    location: str
    image: str | None
    annotations: str | None
    mask: str | None = None
    fault: str | None = None


class Record(NamedTuple):
    """The content of one annotation file. Its labels are in `names`, not in `values`."""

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
            member = tree.member(posixpath.join(folder, name))
            lines = [line for _, line in text_files.lines(member)]
            if name == "labelmap.txt":
                return [line.split(":")[0] for line in lines if line[0] != "#"]
            if lines and not yolo_text.is_line(lines[0]):
                return lines
    return []


def xml_of(member: Member) -> ElementTree.Element:
    """Parse an XML file. Raises ValueError if it is empty, malformed or declares entities."""
    data = member.read().strip(b" \t\r\n\x1a") if member.head[:1] != b"\xff" else member.read()
    if not data:
        raise ValueError("it is empty")
    if re.search(rb"<!(ENTITY|ATTLIST)", data.replace(b"\0", b"")):  # these expand without bound
        raise ValueError("it declares an XML entity or attribute, which is not allowed")
    has_bom = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # overrides the declared encoding
    try:
        if member.encoding or has_bom:
            return ElementTree.fromstring(text_files.decoded(data, "it", member.encoding).strip())
        return ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError, DataError) as error:
        if data.isascii():
            raise ValueError(str(error)) from None
        advice = "encoding="
        declared = _DECLARED.search(data[:200])
        if declared and b"utf" not in declared[1].lower():
            advice += repr(declared[1].decode())
        raise ValueError(f"{error}. If it is not UTF-8, pass {advice}") from None


def number_in(text: str | None, what: str) -> float:
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        raise ValueError(f"its {what} is {(text or '').strip()[:40]!r}, not a number") from None


def _voc_box(box: ElementTree.Element) -> list[float]:
    left, top, right, bottom = (
        number_in(box.findtext(k), k) for k in ("xmin", "ymin", "xmax", "ymax")
    )
    if max(right, bottom) <= 1 or left > right or top > bottom:  # left for the checks to report
        return [left, top, right, bottom]
    # VOC coordinates are 1-based and inclusive, but many tools write 0, so stop at 0.
    return [left - min(left, 1), top - min(top, 1), right, bottom]


def stated_size(height: Any, width: Any) -> tuple[int, int] | None:
    sides = [text_files.whole_number(str(side).strip()) or 0 for side in (height, width)]
    return (sides[0], sides[1]) if min(sides) > 0 else None


def _voc(member: Member) -> Record:
    root = xml_of(member)
    names = []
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
    """Parse a LabelMe file. Shapes that share a label and a group are one object."""
    whole = json.loads(text_files.text_of(member))
    objects: dict[Any, list[np.ndarray]] = {}
    for number, shape in enumerate(whole["shapes"]):
        group = f"shape {number}" if shape.get("group_id") is None else shape["group_id"]
        if (name := str(shape["label"]).strip()) != "__ignore__":
            objects.setdefault((name, group), []).extend(_labelme_shapes(shape))
    size = stated_size(whole.get("imageHeight"), whole.get("imageWidth"))
    names = [name for name, _ in objects]
    return Record(names, outlined(list(objects.values())), size, str(whole.get("imagePath")))


def record_of(tree: Tree, path: str) -> Record:
    """Parse a VOC or LabelMe file. A bad file gives a record with a `fault`."""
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
    """Return the class names: `listed` or VOC's if they cover those in use, or else those used."""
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
    facts: SplitFacts, pairs: Sequence[Pair], records: Mapping[str, Record]
) -> Iterator[Sample]:
    """Yield a sample for each VOC or LabelMe file. `facts.names` must be set first."""
    labels = {name: number for number, name in enumerate(facts.names.names if facts.names else ())}
    for pair in pairs:
        record = records.get(pair.annotations or "", Record())
        values = {**record.values, "box_labels": [labels[name] for name in record.names]}
        location = facts.tree.shown(pair.annotations) if pair.annotations else pair.location
        id = stem_of(pair.annotations or pair.image or "")
        fault = pair.fault or record.fault
        yield Sample(location, pair.image, id, values, record.size, fault, pair.mask)


def yolo_samples(
    facts: SplitFacts,
    pairs: Sequence[Pair],
    classes: Sequence[str],
    pose: tuple[int, int] | None = None,
    by_folder: Mapping[str, Sequence[str]] = {},
) -> Iterator[Sample]:
    """Yield a sample for each image with YOLO labels.

    `pose` is the number of keypoints and the number of values for each. `by_folder` has the class
    lists of folders that number their classes differently.
    """
    tree = facts.tree
    parsed: dict[str, list[yolo_text.Line] | str] = {}  # each file's lines, or its error
    facts.names = ClassNames(classes, "declared") if classes else None
    if facts.names_only:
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
    if pose:
        facts.columns.append("keypoints")
        facts.keypoints = pose[0]
    elif has_polygons:
        facts.columns.append("instance_masks")
    for pair in pairs:
        lines = parsed.get(pair.annotations or "", [])
        values = {}
        fault = pair.fault
        try:
            if isinstance(lines, str):
                raise ValueError(lines)
            own = by_folder.get(posixpath.dirname(pair.annotations or ""), classes)
            for line in lines:
                if own and line.label >= len(own):
                    raise ValueError(f"line {line.number}: there is no class {line.label}")
            if own is not classes:
                lines = [line._replace(label=classes.index(own[line.label])) for line in lines]
            size = facts.size(pair.image if lines else None)
            values = yolo_text.values_of(lines, size, pose, has_polygons)
        except (ValueError, DataError) as error:
            fault = str(error)
        location = (
            tree.shown(pair.annotations) if pair.image and pair.annotations else pair.location
        )
        id = stem_of(pair.image or pair.location)
        yield Sample(location, pair.image, id, values, fault=fault)


def _classes_above(tree: Tree, top: str, folder: str) -> list[str]:
    parts = folder[len(top) :].strip("/").split("/")
    above = (posixpath.join(top, *parts[:depth]) for depth in range(len(parts) + 1))
    return listed_classes(tree, (path.rstrip("/") or "/" for path in above))


def samples(pairs: Sequence[Pair], top: str, facts: SplitFacts) -> Iterator[Sample]:
    """Read YOLO, VOC or LabelMe files, with the class lists in or above their folders."""
    paths = [pair.annotations for pair in pairs if pair.annotations]
    folders = dict.fromkeys(map(posixpath.dirname, paths)) or [top]
    lists = {folder: _classes_above(facts.tree, top, folder) for folder in folders}
    first = next(filter(None, lists.values()), [])
    differing = {folder: own for folder, own in lists.items() if own and own != first}
    further = dict.fromkeys(name for own in differing.values() for name in own if name not in first)
    listed = [*first, *further]
    if not any(path.lower().endswith((".xml", ".json")) for path in paths):
        return yolo_samples(facts, pairs, listed, by_folder=differing)
    records = {path: record_of(facts.tree, path) for path in paths}
    facts.names = class_names(records.values(), listed)
    is_labelme = paths[0].lower().endswith(".json")
    facts.columns += ["instance_masks"] if is_labelme else ["difficult", "truncated"]
    return named_samples(facts, pairs, records)
