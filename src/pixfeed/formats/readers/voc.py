"""Pascal VOC: an XML file of boxes for each image, class maps, and lists of each split's ids."""

import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError
from pixfeed.base.files import PathLike
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, may_hold, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects import index
from pixfeed.formats.objects.finding import ImageFolder, checked_root, stem_of
from pixfeed.formats.objects.index import About, Sample
from pixfeed.formats.registry import Splits

CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
_LISTS = {"boxes": "ImageSets/Main", "segmentation": "ImageSets/Segmentation"}
_SPLITS = ("train", "val", "trainval", "test", "train_aug", "trainaug")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Layout(NamedTuple):
    top: str
    xmls: str | None
    masks: str | None


class _Record(NamedTuple):
    file: str = ""
    size: tuple[int, int] | None = None
    objects: Sequence[tuple[str, list[float], int, int]] = ()
    is_official: bool = False
    fault: str | None = None


def _xmls(tree: Tree, folder: str | None) -> list[str]:
    names = tree.entries(folder).files if folder else ()
    return [posixpath.join(str(folder), name) for name in names if name.lower().endswith(".xml")]


def _has_xmls(tree: Tree, folder: str) -> bool:
    heads = (tree.member(path).head.replace(b"\0", b"") for path in _xmls(tree, folder)[:4])
    return any(re.search(rb"<annotation[\s>]", head) for head in heads)


def _layout(tree: Tree, top: str) -> _Layout | None:
    inner = tree.folder_named(top, lambda name: name.lower() == "annotations")
    has_classes = len(tree.entries(top).folders) > 1
    places = [*filter(None, [inner]), *([] if has_classes else [top])]
    xmls = next((folder for folder in places if _has_xmls(tree, folder)), None)
    masks = tree.folder_named(top, lambda name: name == "SegmentationClass")
    return _Layout(top, xmls, masks) if xmls or masks else None


def _layouts(tree: Tree, top: str) -> dict[str, _Layout]:
    """The one layout under the key "", or else one for each split's folder."""
    for folder in tree.unwrapped(top):
        if layout := _layout(tree, folder):
            return {"": layout}
        names = naming.split_names(k for k in tree.entries(folder).folders if naming.split_in(k)[0])
        found = {split: _layout(tree, posixpath.join(folder, k)) for k, split in names.items()}
        if found and all(found.values()):
            return {split: layout for split, layout in found.items() if layout}
    return {}


def _number(element: Any, name: str) -> float:
    text = (element.findtext(name) or "").strip().replace(",", ".")
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"its {name} is {text[:40]!r}, not a number") from None


def _object(element: Any) -> tuple[str, list[float], int, int]:
    name, box = (element.findtext("name") or "").strip(), element.find("bndbox")
    if not name or box is None:
        raise ValueError("an object has no name or no bndbox")
    left, top, right, bottom = (_number(box, corner) for corner in _CORNERS)
    # Pixels count from 1, and both ends are inside. Many tools count from 0 all the same.
    shifted = [left - (left <= right and min(left, 1)), top - (top <= bottom and min(top, 1))]
    if max(right, bottom) <= 1:
        shifted = [left, top]  # so that they are seen to be normalised
    flags = ((element.findtext(flag) or "").strip().lower() for flag in ("difficult", "truncated"))
    difficult, truncated = (int(flag in ("1", "true")) for flag in flags)
    return name, [*shifted, right, bottom], difficult, truncated


def _record(member: Member) -> _Record:
    try:
        text = text_files.caption_of(member).strip()
        if "<!ENTITY" in text:  # they can expand without bound
            raise ValueError("it declares an XML entity, which is not allowed")
        root = ElementTree.fromstring(text)
        objects = [_object(element) for element in root.findall("object")]
    except (ElementTree.ParseError, ValueError) as error:
        return _Record(fault=str(error))
    sides = [(root.findtext(f"size/{side}") or "").strip() for side in ("height", "width")]
    height, width = (text_files.whole_number(side) or 0 for side in sides)
    is_official = "VOC20" in f"{root.findtext('folder')} {root.findtext('source/database')}"
    size = (height, width) if height and width else None
    return _Record((root.findtext("filename") or "").strip(), size, objects, is_official)


def _classes(tree: Tree, top: str, records: Sequence[_Record]) -> list[str]:
    """From the names in all splits, so that each numbers them alike."""
    used = {name for record in records for name, *_ in record.objects}
    for name in ("class_names.txt", "classes.txt", "labels.txt"):
        if tree.is_file(path := posixpath.join(top, name)):
            listed = [line for _, line in text_files.lines(tree.member(path))]
            listed = [k for k in listed if k.strip("_").lower() not in ("background", "ignore")]
            if used <= set(listed):
                return listed
    is_official = re.search(r"VOC20\d\d$", top) or any(record.is_official for record in records)
    return list(CLASSES) if is_official and used <= set(CLASSES) else sorted(used)


def _ids(
    tree: Tree, layout: _Layout, listed: str | None, by_masks: bool, about: About
) -> list[str]:
    if listed is not None:
        return [line.split()[0] for _, line in text_files.lines(tree.member(listed))]
    if by_masks:
        return sorted(map(stem_of, filter(naming.looks_like_image, tree.below(str(layout.masks)))))
    ids = set(map(stem_of, _xmls(tree, layout.xmls)))
    folder = tree.folder_named(layout.top, naming.is_image_folder) or layout.top
    names = filter(naming.looks_like_image, tree.entries(folder).files)
    if bare := set(map(stem_of, names)) - ids:
        what = f"{len(bare):,} images have no XML file, such as {min(bare)}, and so no object"
        about.assumptions.append(Assumption(what))
    return sorted(ids | bare)


def _samples(
    tree: Tree, layout: _Layout, xmls: Sequence[str], listed: str | None, by_masks: bool,
    root: str | None, about: About,
) -> Iterator[Sample]:  # fmt: skip
    records = {path: _record(tree.member(path)) for path in xmls}
    classes = _classes(tree, layout.top, list(records.values()))
    about.classes = {
        "box_labels": classes,
        "segmentation": ["background", *classes] if classes else [],
    }
    ids, own = _ids(tree, layout, listed, by_masks, about), _xmls(tree, layout.xmls)
    by_id, labels = {stem_of(path): path for path in own}, {k: n for n, k in enumerate(classes)}
    folder = ImageFolder(tree, layout.top, root, posixpath.basename(layout.top), ids)
    masks = [f"{layout.masks}/{name}.png" for name in ids]
    has_masks = by_masks or (layout.masks is not None and all(map(tree.is_file, masks)))
    needs_xml = listed is not None and not by_masks and stem_of(listed) != "test"
    for name, mask in zip(ids, masks, strict=True):
        record = records[by_id[name]] if name in by_id else _Record()
        place = (
            tree.shown(by_id[name])
            if name in by_id
            else f"{tree.shown(listed or layout.top)}, {name}"
        )
        fault = "it has no XML file" if needs_xml and name not in by_id else record.fault
        if has_masks and not tree.is_file(mask):
            fault = f"there is no mask {tree.shown(mask)}"
        values: dict[str, Any] = {}
        if own and not by_masks:
            values["boxes"] = [box for _, box, _, _ in record.objects]
            values["box_labels"] = [labels[kind] for kind, _, _, _ in record.objects]
            values["difficult"] = [flag for _, _, flag, _ in record.objects]
            values["truncated"] = [flag for _, _, _, flag in record.objects]
        image, size = folder.find(name) or folder.find(record.file), record.size
        yield Sample(
            place, image, values | {"image_id": name}, mask if has_masks else None, size, fault
        )


def _dataset(
    tree: Tree, layout: _Layout, others: Sequence[_Layout], listed: str | None, by_masks: bool,
    root: str | None,
) -> Dataset:  # fmt: skip
    if by_masks and layout.masks is None:
        raise ConfigError(f"{tree.shown(layout.top)} has no folder SegmentationClass")
    xmls = [path for other in others for path in _xmls(tree, other.xmls)]
    beside = [posixpath.join(layout.top, name) for name in tree.entries(layout.top).files]
    inputs = [*xmls, *beside, *filter(None, [listed, layout.masks])]
    samples = functools.partial(_samples, tree, layout, xmls, listed, by_masks, root)
    return index.indexed(tree, listed or layout.top, (by_masks, root), inputs, samples)


def _listed_alone(source: Source) -> str | None:
    """The path of a split's list, if that is what was named."""
    path = source.files[0].path if source.folder is None and len(source.files) == 1 else ""
    return path if posixpath.dirname(path).endswith(tuple(_LISTS.values())) else None


def _found(source: Source) -> tuple[Tree, dict[str, _Layout]]:
    tree, top = tree_of(source)
    if _listed_alone(source):
        top = posixpath.dirname(posixpath.dirname(top))
    is_whole = source.folder or source.archives or _listed_alone(source)
    return tree, _layouts(tree, top) if is_whole else {}


def detect(source: Source) -> bool:
    return may_hold(source, ".xml") and bool(_found(source)[1])


def read(
    source: Source,
    *,
    task: str | None = None,
    root: PathLike | None = None,
    columns: str | Sequence[str] | None = None,
) -> Splits:
    tree, layouts = _found(source)
    if not layouts:
        raise DataError(f"{source.name} holds no XML files of Pascal VOC, and no SegmentationClass")
    first, alone = next(iter(layouts.values())), _listed_alone(source)
    implied = first.xmls is None or "Segmentation/" in (alone or "")
    implied |= "segmentation" in index.wanted(columns) and tree.is_folder(
        f"{first.top}/{_LISTS['segmentation']}"
    )
    task = checks.choice("task", task or ("segmentation" if implied else "boxes"), _LISTS)
    opened = functools.partial(
        _dataset, tree, by_masks=task == "segmentation", root=checked_root(root)
    )
    others = list(layouts.values())
    if "" not in layouts:
        return {split: functools.partial(opened, it, others, None) for split, it in layouts.items()}
    for beside in naming.siblings(source.folder) if source.folder else ():
        others += filter(None, [_layout(tree, str(beside))])
    names = [stem_of(alone)] if alone else _SPLITS
    lists = {name: posixpath.join(first.top, _LISTS[task], f"{name}.txt") for name in names}
    found: dict[str, str | None] = {k: path for k, path in lists.items() if tree.is_file(path)}
    if alone and not found:
        raise ConfigError(f"task={task!r} needs {lists[names[0]]}, which does not exist")
    found = found or {naming.DEFAULT_SPLIT: None}
    return {split: functools.partial(opened, first, others, path) for split, path in found.items()}
