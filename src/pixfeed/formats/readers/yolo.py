"""Reads YOLO boxes, polygons and poses from an Ultralytics YAML file or a folder of labels.

Label files that are stored with their images need no reader of their own: a layout pairs them.
"""

import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.image_finder import ImageFinder
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, checked_root, may_hold, stem_of, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.objects import sidecars, yolo_text
from pixfeed.formats.objects.samples import Objects, Sample, Samples, SplitFacts
from pixfeed.formats.objects.sidecars import Pair
from pixfeed.formats.objects.yolo_text import MOST_CLASSES
from pixfeed.formats.readers import folders
from pixfeed.formats.rows import Splits
from pixfeed.store.reading import naming_file

_SPLITS = ("train", "val", "valid", "validation", "minival", "test")
_NULLS = ("", "~", "null", "None")
_FILES_TRIED = 16
_LARGEST_CONFIG = 1 << 22


def _join(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))


def _config(tree: Tree, path: str) -> dict[str, Any]:
    """Parse the YAML with all values as text, so a class called "no" or "010" keeps its name."""
    import yaml

    try:
        config = yaml.load(text_files.text_of(tree.member(path)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{tree.shown(path)} is not valid YAML: {error}") from None
    if not isinstance(config, dict):
        return {}
    return {key: value for key, value in config.items() if value not in _NULLS}


def _texts(config: dict[str, Any], key: str) -> list[str]:
    """Return a value as a list of text. Nesting is refused, since aliases make it unbounded."""
    value = config.get(key, [])
    if isinstance(value, str):
        return [value]
    found = list(value.values() if isinstance(value, dict) else value)
    if not all(isinstance(text, str) for text in found):
        raise ValueError(f"{key} must be text, or a plain list of it")
    return found


def _classes(config: dict[str, Any]) -> list[str]:
    names = _texts(config, "names")
    if isinstance(config.get("names"), dict):
        by_number = dict(zip(map(int, config["names"]), names, strict=True))
        return [by_number.get(k, str(k)) for k in range(min(max(by_number) + 1, MOST_CLASSES))]
    return names or [str(k) for k in range(min(int(config.get("nc", 0)), MOST_CLASSES))]


def _is_config(tree: Tree, path: str) -> bool:
    if not path.lower().endswith((".yaml", ".yml")) or tree.member(path).length > _LARGEST_CONFIG:
        return False
    keys = re.findall(r"(?m)^\W?(\w+)\W? *:", text_files.text_of(tree.member(path)))
    return not {"names", "nc"}.isdisjoint(keys) and not set(_SPLITS).isdisjoint(keys)


def _labels_of(tree: Tree, image: str, config: str) -> str | None:
    """Find an image's label file under "labels", beside the image, or beside the YAML file."""
    beside = posixpath.splitext(image)[0] + ".txt"
    parts = beside.rsplit("/images/", 1)
    candidates = ["/labels/".join(parts), beside]
    if len(parts) == 2:
        candidates.append(posixpath.join(posixpath.dirname(config), "labels", parts[1]))
    return next(filter(tree.is_file, candidates), None)


class _YoloSplit(NamedTuple):
    tree: Tree
    path: str  # of the YAML file
    key: str
    root: str | None

    def _resolve(self, base: str, where: str) -> str:
        """Resolve a path, trying its tails too, since it may come from another machine."""
        tree = self.tree
        here = posixpath.dirname(self.path)
        where = where.replace("\\", "/")
        tails = [where, *("/".join(where.split("/")[k:]) for k in range(1, where.count("/")))]
        if where.startswith("../"):  # Roboflow writes this for the folders beside the file
            tails.insert(0, where.removeprefix("../"))
        bases = [
            _join(here, base),
            here,
            _join(here, "..", base),
            _join(here, posixpath.basename(base)),
            _join(here, ".."),
        ]
        tops = [self.root] if self.root else bases
        paths = [_join(top, tail) for tail in tails for top in tops]
        # Prefer the path as written and paths inside the YAML file's folder.
        as_written, inside = _join(here, base, tails[0]), posixpath.join(here, "")
        paths.sort(key=lambda path: path != as_written and not path.startswith(inside))
        for path in paths:
            if tree.is_folder(path) or tree.is_file(path):
                return path
        message = f"{tree.shown(self.path)} names {where!r}, but there is no {tree.shown(paths[0])}"
        if tree.may_read(paths[0]):
            raise DataError(f"{message}. Pass root= to say which folder it starts in.")
        raise DataError(f"{message} among the files from its server")

    def _pairs(self, location: str) -> Iterator[Pair]:
        tree = self.tree
        if tree.is_file(location):
            names = [line for _, line in text_files.lines(tree.member(location))]
            finder = ImageFinder(tree, posixpath.dirname(location), self.root, self.key, names)
            images = [*map(finder.find, names)]
        else:
            names = images = [*filter(naming.looks_like_image, tree.below(location))]  # type: ignore[assignment]
        for name, image in zip(names, images, strict=True):
            if image:
                yield Pair(tree.shown(image), image, _labels_of(tree, image, self.path))
            else:
                yield Pair(name, image, None)

    def samples(self, facts: SplitFacts) -> Iterator[Sample]:
        with naming_file(self.tree.shown(self.path)):
            config = _config(self.tree, self.path)
            classes = _classes(config)
            base = next(iter(_texts(config, "path")), ".")
            shape = [*map(int, _texts(config, "kpt_shape"))]
            pose = (shape[0], shape[1]) if shape else None
            if mirrored := _texts(config, "flip_idx"):
                facts.flip = [(k, other) for k, other in enumerate(map(int, mirrored)) if k < other]
            listed = [] if facts.names_only else _texts(config, self.key)
            locations = [self._resolve(base, where) for where in listed]
        pairs = [pair for location in locations for pair in self._pairs(location)]
        unlabelled = [bool(pair.image) and not pair.annotations for pair in pairs]
        if self.key == "test" and all(unlabelled):
            facts.assumptions.append("no image has a label file, so none has an object")
        elif 2 * sum(unlabelled) > len(pairs):
            fault = "it has no label file, like most. Give each image with no object an empty one"
            pairs = [
                it._replace(fault=fault) if is_bare else it
                for it, is_bare in zip(pairs, unlabelled, strict=True)
            ]
        return sidecars.yolo_samples(facts, pairs, classes, pose)


def _label_files(tree: Tree, folder: str) -> list[str]:
    names = (
        k for k in tree.entries(folder).files if k.endswith(".txt") and not naming.is_class_list(k)
    )
    return [posixpath.join(folder, name) for name in names if stem_of(name) not in _SPLITS]


def _has_only_labels(tree: Tree, folder: str) -> bool:
    if any(map(naming.looks_like_image, tree.entries(folder).files)):
        return False
    heads = (tree.member(path).head for path in _label_files(tree, folder)[:_FILES_TRIED])
    return any(
        yolo_text.is_line(head.decode("ascii", "ignore").replace("\0", "")) for head in heads
    )


def _label_folder_samples(
    tree: Tree, folder: str, top: str, root: str | None, facts: SplitFacts
) -> Iterator[Sample]:
    """Read a folder of label files whose images are near it or in `root`."""
    paths = _label_files(tree, folder)
    parent, name = posixpath.split(folder)
    finder = ImageFinder(tree, parent, root, name, [*map(stem_of, paths)])
    pairs = [Pair(tree.shown(path), finder.find(stem_of(path)), path) for path in paths]
    classes = sidecars.listed_classes(tree, [top, folder, posixpath.dirname(top)])
    return sidecars.yolo_samples(facts, pairs, classes)


def _config_in(source: Source, tree: Tree, top: str) -> str | None:
    if source.folder is None and not source.archives:
        paths: Sequence[str] = [source.files[0].path] if len(source.files) == 1 else []
    else:
        paths = [
            _join(it, name)
            for it in tree.unwrapped(top)
            for name in tree.entries(it).files
            if name.lower().endswith((".yaml", ".yml"))
        ]
    return next((path for path in paths if _is_config(tree, path)), None)


def _label_folders(tree: Tree, top: str) -> dict[str, str]:
    """Return the folder of each split if they all hold only label files, or else nothing."""
    inner = tree.entries(top).folders
    if not all(naming.split_in(name)[0] for name in inner):
        return {}
    found = {split: _join(top, name) for name, split in naming.split_names(inner).items()}
    if not inner:
        found = {naming.DEFAULT_SPLIT: top}
    return found if all(_has_only_labels(tree, folder) for folder in found.values()) else {}


def detect(source: Source) -> bool:
    if not may_hold(source, ".txt", ".yaml", ".yml"):
        return False
    tree, top = tree_of(source)
    return bool(_config_in(source, tree, top) or (source.folder and _label_folders(tree, top)))


def read(source: Source, *, root: PathLike | None = None, exif: bool | None = None) -> Splits:
    tree, top = tree_of(source, root := checked_root(root))
    splits = {}
    if path := _config_in(source, tree, top):
        for key in filter(_config(tree, path).get, _SPLITS):
            samples: Samples = _YoloSplit(tree, path, key, root).samples
            splits[key] = Objects(tree, path, (key, root), samples, exif).as_split()
        return splits
    for split, folder in _label_folders(tree, top).items():
        samples = functools.partial(_label_folder_samples, tree, folder, top, root)
        splits[split] = Objects(tree, folder, root, samples, exif).as_split()
    return splits or folders.read(source, exif=exif)
