"""Finds the images that annotation files speak of."""

import os
import posixpath
from collections.abc import Iterator, Sequence

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.base.system import absolute
from pixfeed.formats.containers.trees import Tree
from pixfeed.formats.layouts import naming

_LEVELS_UP, _NAMES_TRIED = 3, 200
_USUAL_SUFFIXES = ("", ".jpg", ".png", ".jpeg", ".JPG", ".JPEG", ".PNG", ".bmp", ".webp", ".tif")


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def checked_root(root: PathLike | None) -> str | None:
    if root is not None and not os.path.isdir(os.path.expanduser(root)):
        raise DataError(f"root={str(root)!r} is not a folder")
    return None if root is None else absolute(os.path.expanduser(root))


def _candidates(tree: Tree, folder: str, split: str) -> list[str]:
    """A folder and those inside it that may hold images, but never another split's."""

    def is_own(name: str) -> bool:
        word = naming.split_in(name)[0]
        if word is None:
            return naming.is_image_folder(name) or name == "data"
        return naming.find_split(naming.split_in(split)[0] or split, [word]) is not None

    def inside(folder: str, depth: int) -> Iterator[str]:
        yield folder
        for name in filter(is_own, tree.entries(folder).folders if depth else ()):
            yield from inside(posixpath.join(folder, name), depth - 1)

    try:
        return list(inside(folder, 2))
    except DataError:  # a folder above the dataset may be closed to this user
        return [folder]


class ImageFolder:
    """Of the nearest folders that have any of some named images, the one that has the most."""

    def __init__(
        self, tree: Tree, folder: str, root: str | None, split: str, names: Sequence[str]
    ) -> None:
        self.tree, best = tree, (0, root or folder)
        some = names[:: len(names) // _NAMES_TRIED + 1]
        top = root or folder
        for _ in range(1 if root else _LEVELS_UP):
            for self.folder in _candidates(tree, top, split) if not best[0] else ():
                found = sum(self.find(name) is not None for name in some)
                best = (found, self.folder) if found > best[0] else best
            top = posixpath.dirname(top)
        self.folder = best[1]

    def find(self, name: str) -> str | None:
        """By a path, by the last part of one from another machine, or by a name with no suffix."""
        name = name.replace("\\", "/")
        suffixes = ("",) if naming.looks_like_image(name) else _USUAL_SUFFIXES
        for spelling in dict.fromkeys([name, posixpath.basename(name)] if name else ()):
            for suffix in suffixes:
                path = posixpath.normpath(posixpath.join(self.folder, spelling + suffix))
                if self.tree.is_file(path):
                    return path
        return None


def images_in(tree: Tree, folder: str) -> dict[str, str]:
    """The path of each image at or below a folder, by its path from there with no suffix."""
    found: dict[str, str] = {}
    for path in filter(naming.looks_like_image, tree.below(folder)):
        key = posixpath.splitext(path[len(folder) :].lstrip("/"))[0]
        if found.setdefault(key, path) != path:
            twins = f"{tree.shown(found[key])} and {posixpath.basename(path)}"
            raise DataError(f"{twins} differ only in suffix, so their annotations are ambiguous")
    return found
