"""YOLO's boxes, polygons and poses: by Ultralytics' YAML file, its folders, or Darknet's."""

import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, may_hold, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects import index, yolo_text
from pixfeed.formats.objects.finding import ImageFolder, checked_root, images_in, stem_of
from pixfeed.formats.objects.index import About, Sample
from pixfeed.formats.registry import Splits
from pixfeed.store.reading import blaming

_SPLITS = ("train", "val", "valid", "test")
_LINE = re.compile(rb"\s*\d+(\.0+)?([ \t]+[-+\d.,e]+){4}")
_MARKS = b"\0\xef\xbb\xbf\xfe\xff"  # what UTF-16 and a byte order mark add to ASCII
_FILES_TRIED = 16


class _Part(NamedTuple):
    """A folder of images or a file that lists them, and the folder of labels if that is known."""

    images: str | None
    labels: str | None


class _Layout(NamedTuple):
    source: str  # the YAML file, or else the top folder
    config: dict[str, Any]
    splits: dict[str, list[_Part]]


def _join(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))


def _beside_labels(path: str) -> str:
    """With the last folder "images" changed to "labels", if there is one."""
    before, found, after = f"{path}/".rpartition("/images/")
    return f"{before}/labels/{after}".rstrip("/") if found else path


def _config(tree: Tree, path: str) -> dict[str, Any]:
    import yaml

    try:
        config = yaml.safe_load(text_files.text_of(tree.member(path)))
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{tree.shown(path)} is not valid YAML: {error}") from None
    return config if isinstance(config, dict) else {}


def _is_config(tree: Tree, path: str) -> bool:
    if not path.lower().endswith((".yaml", ".yml")) or tree.member(path).length > 1 << 22:
        return False
    keys = re.findall(r"(?m)^\W?(\w+)\W? *:", text_files.caption_of(tree.member(path)))
    return not {"names", "nc"}.isdisjoint(keys) and not set(_SPLITS).isdisjoint(keys)


def _part(tree: Tree, config_path: str, base: str, where: str, root: str | None) -> _Part:
    """A YAML file's paths often hold only on its maker's machine, so ever less of each is tried."""
    here, where = posixpath.dirname(config_path), where.replace("\\", "/")
    tails = ["/".join(where.split("/")[k:]) for k in range(1, where.count("/"))]
    bases = [root] if root else [_join(here, base), here, _join(here, "..", base)]
    bases += [_join(here, posixpath.basename(base)), _join(here, "..")] * (root is None)
    paths = [_join(top, tail) for tail in (where, *tails) for top in bases]
    found = next((path for path in paths if tree.is_folder(path) or tree.is_file(path)), None)
    if found is None:
        raise DataError(
            f"{tree.shown(config_path)} names {where!r}, but there is no {tree.shown(paths[0])}. "
            "Pass root= to say which folder it starts in."
        )
    labels = [_beside_labels(path) for path in (found, *paths) if _beside_labels(path) != path]
    return _Part(found, next(filter(tree.is_folder, labels), None))


def _has_labels(tree: Tree, folder: str) -> bool:
    paths = (path for path in tree.below(folder) if path.endswith(".txt"))
    some = [path for path, _ in zip(paths, range(_FILES_TRIED), strict=False)]
    return any(_LINE.match(tree.member(path).head.translate(None, _MARKS)) for path in some)


def _names_file(tree: Tree, *folders: str) -> str | None:
    paths = (_join(folder, name) for folder in folders for name in tree.entries(folder).files)
    return next((path for path in paths if path.endswith((".names", "/classes.txt"))), None)


def _by_folders(tree: Tree, top: str) -> dict[str, list[_Part]]:
    def pair(images: str) -> list[_Part]:
        return [_Part(images, _beside_labels(images))]

    names = tree.entries(top).folders
    if {"images", "labels"} <= set(names) and _has_labels(tree, _join(top, "labels")):
        inner = tree.entries(_join(top, "images")).folders
        if not any(naming.split_in(name)[0] for name in inner):
            return {naming.DEFAULT_SPLIT: pair(_join(top, "images"))}
        return {
            split: pair(_join(top, "images", k)) for k, split in naming.split_names(inner).items()
        }
    splits = naming.split_names(name for name in names if naming.split_in(name)[0])
    if any(_has_labels(tree, _join(top, name, "labels")) for name in splits):
        return {split: pair(_join(top, name, "images")) for name, split in splits.items()}
    if _names_file(tree, top):  # Darknet keeps labels beside their images, if it has those at all
        folders = {split: _join(top, k) for k, split in splits.items()} or {
            naming.DEFAULT_SPLIT: top
        }
        if (splits or not names) and any(_has_labels(tree, it) for it in folders.values()):
            return {split: [_Part(None, folder)] for split, folder in folders.items()}
    return {}


def _layout(source: Source) -> tuple[Tree, _Layout | None]:
    """The splits are left empty if a YAML file gives them."""
    tree, top = tree_of(source)
    if source.folder is None and not source.archives:
        is_config = len(source.files) == 1 and _is_config(tree, source.files[0].path)
        return tree, _Layout(source.files[0].path, {}, {}) if is_config else None
    for folder in tree.unwrapped(top):
        paths = (_join(folder, name) for name in tree.entries(folder).files)
        config = next((path for path in paths if _is_config(tree, path)), None)
        if config or (splits := _by_folders(tree, folder)):
            return tree, _Layout(config or folder, {}, {} if config else splits)
    return tree, None


def _pairs(tree: Tree, part: _Part, root: str | None) -> Iterator[tuple[str | None, str, str]]:
    """Each image's path if it is there, its label file's, and its name."""
    if part.images is not None and tree.is_file(part.images):
        names = [line for _, line in text_files.lines(tree.member(part.images))]
        folder = ImageFolder(tree, posixpath.dirname(part.images), root, "", names)
        for name, path in zip(names, map(folder.find, names), strict=True):
            yield path, posixpath.splitext(_beside_labels(path or name))[0] + ".txt", name
    elif images := images_in(tree, part.images or str(part.labels)):
        for key, path in images.items():
            yield path, f"{part.labels or part.images}/{key}.txt", path
    elif part.labels is not None:
        files = [path for path in tree.below(part.labels) if path.endswith(".txt")]
        files = [path for path in files if stem_of(path) not in ("classes", *_SPLITS)]
        names = [stem_of(path) for path in files]
        folder = ImageFolder(tree, posixpath.dirname(part.labels), root, "", names)
        yield from zip(map(folder.find, names), files, files, strict=True)


def _classes(tree: Tree, layout: _Layout, parts: Sequence[_Part]) -> list[str]:
    names = layout.config.get("names")
    if isinstance(names, dict):
        names = {int(number): name for number, name in names.items()}
        return [str(names.get(number, number)) for number in range(min(max(names) + 1, 1 << 20))]
    if names or layout.config.get("nc"):
        return [str(name) for name in names or range(min(int(layout.config["nc"]), 1 << 20))]
    path = _names_file(tree, layout.source, *(part.labels for part in parts if part.labels))
    return [line for _, line in text_files.lines(tree.member(path))] if path else []


def _samples(
    tree: Tree, layout: _Layout, parts: Sequence[_Part], pairs: Sequence[Any], about: About
) -> Iterator[Sample]:
    classes = about.classes["box_labels"] = _classes(tree, layout, parts)
    pose = None
    if layout.config.get("kpt_shape"):
        count, width = map(int, layout.config["kpt_shape"])
        pose, about.keypoints = (count, width), count
        if mirrored := layout.config.get("flip_idx"):
            about.flip = [(k, n) for k, n in enumerate(mirrored) if k < n]
    parsed: dict[str, list[yolo_text.Line] | str] = {}
    for path in (path for _, path, _ in pairs if tree.is_file(path)):
        try:
            parsed[path] = yolo_text.lines_of(tree.member(path))
        except ValueError as error:
            parsed[path] = str(error)
    folders = [part.labels for part in parts if part.labels]
    strays = {p for it in folders for p in tree.below(it) if p.endswith(".txt")} - parsed.keys()
    if strays := {path for path in strays if stem_of(path) not in ("classes", *_SPLITS)}:
        what = f"{len(strays):,} label files have no image, such as {tree.shown(min(strays))}"
        about.assumptions.append(Assumption(what))
    if not parsed:
        about.assumptions.append(Assumption("no image has a label file, so none has an object"))
    good = (line for lines in parsed.values() if isinstance(lines, list) for line in lines)
    has_polygons = not pose and any(len(line.values) > 5 for line in good)
    for image, path, name in pairs:
        lines, values, fault = parsed.get(path, []), {}, None
        try:
            if isinstance(lines, str):
                raise ValueError(lines)
            for line in (line for line in lines if classes and line.label >= len(classes)):
                raise ValueError(f"line {line.number}: there is no class {line.label}")
            size = index.size_of(tree, image) if image else (1, 1)
            values = yolo_text.values_of(lines, size, pose, has_polygons)
        except (ValueError, DataError) as error:
            fault = str(error)
        place = tree.shown(path if image and path in parsed else name)
        yield Sample(place, image, values | {"image_id": stem_of(name)}, fault=fault)


def _dataset(tree: Tree, layout: _Layout, split: str, root: str | None) -> Dataset:
    with blaming(tree.shown(layout.source)):
        parts = layout.splits.get(split)
        if parts is None:
            base, places = str(layout.config.get("path") or "."), layout.config[split]
            places = places if isinstance(places, list) else [places]
            if not all(isinstance(place, str) for place in places):
                raise DataError(f"{tree.shown(layout.source)}: {split} must be a path or a list")
            parts = [_part(tree, layout.source, base, place, root) for place in places]
        pairs = [pair for part in parts for pair in _pairs(tree, part, root)]
        folders = [part.labels for part in parts if part.labels]
        inputs = [path for pair in pairs for path in pair[:2] if path]
        inputs += [layout.source, *folders, _names_file(tree, layout.source, *folders) or ""]
        samples = functools.partial(_samples, tree, layout, parts, pairs)
        return index.indexed(tree, layout.source, (split, root), inputs, samples)


def detect(source: Source) -> bool:
    return may_hold(source, ".txt", ".yaml") and _layout(source)[1] is not None


def read(source: Source, *, root: PathLike | None = None) -> Splits:
    tree, layout = _layout(source)
    if layout is None and source.folder is not None and _has_labels(tree, source.folder.as_posix()):
        folder = source.folder.as_posix()
        layout = _Layout(
            posixpath.dirname(folder), {}, {naming.DEFAULT_SPLIT: [_Part(None, folder)]}
        )
    if layout is None:
        raise DataError(f"{source.name} is neither YOLO's YAML file nor a folder with its labels")
    if not layout.splits:
        layout = layout._replace(config=_config(tree, layout.source))
    splits = list(layout.splits) or [split for split in _SPLITS if layout.config.get(split)]
    return {k: functools.partial(_dataset, tree, layout, k, checked_root(root)) for k in splits}
