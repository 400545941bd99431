"""Reads the "CVAT for images" export, in which one XML file has the shapes of all images."""

import functools
import posixpath
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.data import outlines
from pixfeed.formats.containers.image_finder import ImageFinder
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, checked_root, may_hold, stem_of, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects import sidecars
from pixfeed.formats.objects.samples import Objects, Sample, SplitFacts
from pixfeed.formats.rows import ClassNames, Splits

_SHAPES = ("box", "polygon", "ellipse", "mask", "polyline", "points")
_START = re.compile(rb"<annotations>\s*<(version|meta|image)\b")
_MOST_FILES = 8


def _numbers(shape: Element, *names: str) -> np.ndarray:
    return np.array([sidecars.number_in(shape.get(name), name) for name in names])


def _points(shape: Element) -> list[np.ndarray]:
    if shape.tag in ("polygon", "polyline", "points"):
        points = np.array(re.split("[,;]", shape.get("points", "")), np.float64).reshape(-1, 2)
        return [points] if shape.tag == "polygon" else list(points[:, None])
    if shape.tag == "mask":
        corner = _numbers(shape, "left", "top")
        return [np.array([corner, corner + _numbers(shape, "width", "height")])]
    if shape.tag == "ellipse":
        points = sidecars.ellipse(_numbers(shape, "cx", "cy"), _numbers(shape, "rx", "ry"))
    else:
        corners = _numbers(shape, "xtl", "ytl", "xbr", "ytl", "xbr", "ybr", "xtl", "ybr")
        points = corners.reshape(4, 2)
    if angle := np.radians(float(shape.get("rotation", 0))):  # clockwise, about the centre
        matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        points = (points - points.mean(axis=0)) @ matrix + points.mean(axis=0)
    return [points]


def _runs(shape: Element, size: tuple[int, int]) -> outlines.Part:
    """Convert a mask's row-major runs, which cover only its box, to runs over the whole image."""
    top, left, height, width = (
        _numbers(shape, "top", "left", "height", "width").astype(int).tolist()
    )
    runs = np.array(shape.get("rle", "").split(","), np.int64)
    is_inside = 0 <= top <= size[0] - height and 0 <= left <= size[1] - width
    if not is_inside or runs.min() < 0 or runs.sum() != height * width:
        raise ValueError("a mask's runs do not fit its box")
    mask = np.zeros(size, np.uint8)
    inside = np.repeat(np.arange(len(runs)) % 2, runs)
    mask[top : top + height, left : left + width] = inside.reshape(height, width)
    return outlines.row_runs(mask)


def _root(tree: Tree, path: str) -> Element:
    try:
        root = sidecars.xml_of(tree.member(path))
    except ValueError as error:
        raise DataError(f"{tree.shown(path)}: {error}") from None
    if root.find("track") is not None:
        raise DataError(f"{tree.shown(path)} has a video's tracks. Export it as 'CVAT for images'.")
    return root


def _split_of(image: Element, path: str) -> str:
    if (named := image.get("subset", "default")) != "default":
        return named
    return naming.split_in(stem_of(path))[0] or naming.DEFAULT_SPLIT


def _samples(path: str, split: str, root: str | None, facts: SplitFacts) -> Iterator[Sample]:
    tree = facts.tree
    whole = _root(tree, path)
    shapes = [shape for shape in whole.iterfind("image/*") if shape.tag in _SHAPES]
    listed = [(name.text or "").strip() for name in whole.iterfind("meta/*/labels/label/name")]
    names = list(dict.fromkeys([*listed, *sorted({shape.get("label", "") for shape in shapes})]))
    facts.names = ClassNames(names, "declared" if listed else "typed")
    labels = {k: n for n, k in enumerate(names)}
    if any(shape.tag != "box" for shape in shapes):
        facts.columns.append("instance_masks")
    images = [image for image in whole.iterfind("image") if _split_of(image, path) == split]
    files = [image.get("name", "") for image in images]
    finder = ImageFinder(tree, posixpath.dirname(path), root, split, files, own_name="default")
    for image, file in zip(images, files, strict=True):
        own = [it for it in image if it.tag in _SHAPES]
        found = finder.find(file)
        values = {}
        fault = None
        size = sidecars.stated_size(image.get("height"), image.get("width"))
        try:
            values = sidecars.outlined([_points(shape) for shape in own])
            values["box_labels"] = [labels[shape.get("label", "")] for shape in own]
            for parts, shape in zip(values["instance_masks"], own, strict=True):
                if shape.tag == "mask":
                    parts.append(_runs(shape, size or facts.size(found)))
        except (ValueError, DataError) as error:
            fault = str(error)
        yield Sample(f"{tree.shown(path)} ({file})", found, stem_of(file), values, size, fault)


def _files(source: Source, tree: Tree, top: str) -> list[str]:
    paths = [file.path for file in source.files]
    if source.folder or source.archives:
        paths = [
            posixpath.join(it, name)
            for it in tree.unwrapped(top)
            for name in tree.entries(it).files
        ]
    paths = [path for path in paths if path.lower().endswith(".xml")][:_MOST_FILES]
    return [path for path in paths if _START.search(tree.member(path).head.replace(b"\0", b""))]


def detect(source: Source) -> bool:
    return may_hold(source, ".xml") and bool(_files(source, *tree_of(source)))


def read(source: Source, *, root: PathLike | None = None, exif: bool | None = None) -> Splits:
    tree, top = tree_of(source, root := checked_root(root))
    if not (paths := _files(source, tree, top)):
        raise DataError(f"{source.name} holds no XML file in CVAT's form")
    splits = {}
    for path in paths:

        def find_splits(_: object, path: str = path) -> dict[str, list[str]]:
            images = _root(tree, path).iterfind("image")
            return {"names": list(dict.fromkeys(_split_of(image, path) for image in images))}

        for split in tree.cached("subsets", path, find_splits).notes["names"]:
            samples = functools.partial(_samples, path, split, root)
            objects = Objects(tree, path, (split, root), samples, exif)
            splits[stem_of(path) if split in splits else split] = objects.as_split()
    return splits
