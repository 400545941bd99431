"""A folder of images beside a folder of class maps, in which files of the same name are pairs."""

import contextlib
import functools
import posixpath
import re
from collections.abc import Iterator, Mapping

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.codecs import deep
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.folder_splits import is_annotation_folder
from pixfeed.formats.objects import index
from pixfeed.formats.objects.finding import images_in
from pixfeed.formats.objects.index import About, Sample
from pixfeed.formats.registry import Splits

_ENDING = re.compile(r"[-_.](mask|seg|segmentation|label|gt|L)$")
_PROBES = 8

# The folder of images, and that of their masks, which a split for testing may lack.
Pair = tuple[str, str | None]


def _pair(tree: Tree, top: str) -> Pair | None:
    def has_masks(name: str) -> bool:
        files = tree.below(posixpath.join(top, name))
        is_named = is_annotation_folder(name) and "depth" not in name.lower()
        return is_named and any(map(naming.looks_like_image, files))

    names = tree.entries(top).folders
    images = tree.folder_named(top, naming.is_image_folder)
    if images is None or sum(not is_annotation_folder(name) for name in names) > 1:
        return None
    masks = tree.folder_named(top, lambda name: name.lower() == "masks" and has_masks(name))
    return images, masks or tree.folder_named(top, has_masks)


def _pairs(tree: Tree, top: str) -> dict[str, Pair]:
    for folder in tree.unwrapped(top):
        if (pair := _pair(tree, folder)) and (masks := pair[1]):
            inner = tree.entries(pair[0]).folders
            if not any(naming.split_in(name)[0] for name in inner):
                return {naming.DEFAULT_SPLIT: pair}
            return {
                split: (
                    f"{pair[0]}/{k}",
                    f"{masks}/{k}" if tree.is_folder(f"{masks}/{k}") else None,
                )
                for k, split in naming.split_names(inner).items()
            }
        names = tree.entries(folder).folders
        if names and all(naming.split_in(name)[0] for name in names):
            splits = {v: posixpath.join(folder, k) for k, v in naming.split_names(names).items()}
            found = {split: _pair(tree, path) or (path, None) for split, path in splits.items()}
            if any(masks for _, masks in found.values()):
                return found
    return {}


def _doubts(tree: Tree, masks: Mapping[str, str]) -> Iterator[Assumption]:
    some, ids = list(masks.values())[:: len(masks) // _PROBES + 1], set()
    for path in some:
        with contextlib.suppress(DataError):  # it is reported when it is read
            ids |= set(np.unique(deep.class_ids(tree.member(path).read(), False)).tolist())
    if any(path.lower().endswith((".jpg", ".jpeg")) for path in some):
        yield Assumption("the masks are JPEG files, whose ids are blurred at every edge")
    elif ids == {0, 255}:
        remedy = "If 255 is the object, use with_roles(segmentation=pf.Mask(fill=0))"
        yield Assumption("the masks hold only 0 and 255, which is also what pads them", remedy)


def _samples(
    tree: Tree, images: Mapping[str, str], folder: str | None, about: About
) -> Iterator[Sample]:
    masks = images_in(tree, folder) if folder else {}
    masks = {key if key in images else _ENDING.sub("", key): path for key, path in masks.items()}
    about.assumptions += _doubts(tree, masks)
    for key in sorted(images.keys() | masks.keys()):
        fault = f"it has no mask in {tree.shown(folder)}" if folder and key not in masks else None
        place = tree.shown(images.get(key) or masks[key])
        yield Sample(place, images.get(key), {}, masks.get(key), fault=fault)


def _dataset(tree: Tree, images: str, masks: str | None) -> Dataset:
    found = images_in(tree, images)
    files = [*found.values(), *(tree.below(masks) if masks else ())]
    folders = sorted({posixpath.dirname(path) for path in files})
    return index.indexed(
        tree, images, masks, folders, functools.partial(_samples, tree, found, masks)
    )


def detect(source: Source) -> bool:
    return bool(source.subfolders) and not source.has_images and bool(_pairs(*tree_of(source)))


def read(source: Source) -> Splits:
    tree, top = tree_of(source)
    if not (pairs := _pairs(tree, top)):
        raise DataError(f"{source.name} has no folder of images with a folder of masks beside it")
    return {split: functools.partial(_dataset, tree, *pair) for split, pair in pairs.items()}
