"""Lookup of a published dataset's files, in its archives or near any of its unpacked files."""

import bisect
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.data import ragged
from pixfeed.data.columns import ArrayColumn
from pixfeed.dataset import arrays
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.archives import Listing, is_archive
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import ArchiveTree, Tree, tree_of
from pixfeed.formats.layouts import naming

_LEVELS = 4
_MOST_ENTRIES = 8  # that are searched at each level of an archive


class PublishedFiles:
    """The files of a published dataset, found by path endings such as "labels/train1.txt"."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tree, top = tree_of(source)
        self.read: list[Member] = []
        if isinstance(self.tree, ArchiveTree):
            self._open_inner_archive()
            self.tops = self._inside("/", _LEVELS)
        else:
            starts = [top, *(posixpath.dirname(file.path) for file in source.files)]
            self.tops = [
                posixpath.normpath(it + "/.." * up) for up in range(_LEVELS) for it in starts
            ]

    def _open_inner_archive(self) -> None:
        paths = list(self.tree.below("/"))
        inner = [self.tree.member(k) for k in paths[:_MOST_ENTRIES] if k.endswith(".tar.gz")]
        if inner and len(paths) <= _MOST_ENTRIES and all(map(is_archive, inner)):
            self.tree = ArchiveTree(Listing(inner[:1]))

    def _inside(self, folder: str, levels: int) -> list[str]:
        found = [folder]
        if levels > 1:
            for name in self.tree.entries(folder).folders[:_MOST_ENTRIES]:
                found += self._inside(posixpath.join(folder, name), levels - 1)
        return found

    def folder(self, *ends: str) -> str:
        for path in (posixpath.join(top, end) for top in self.tops for end in ends):
            if self.tree.is_folder(path):
                return path
        raise DataError(f"{self.source.name} lacks the folder {ends[0]}")

    def find(self, end: str) -> Member | None:
        found = next((file for file in self.source.files if file.path.endswith(f"/{end}")), None)
        paths = filter(self.tree.is_file, (posixpath.join(top, end) for top in self.tops))
        if found := found or next(map(self.tree.member, paths), None):
            self.read.append(found)
        return found

    def file(self, end: str) -> Member:
        if (found := self.find(end)) is None:
            raise DataError(f"{self.source.name} lacks {end}")
        return found

    def lines(self, end: str) -> list[str]:
        return [line for _, line in text_files.lines(self.file(end))]

    def images(self, folder: str) -> list[str]:
        """Return the paths of the images in a folder and its subfolders, sorted."""
        return [path for path in self.tree.below(folder) if naming.looks_like_image(path)]

    def dataset(
        self, paths: Sequence[str], labels: Any, spare: Mapping[str, Any] | None = None,
        exif: bool = True, check: bool = True,
    ) -> Dataset:  # fmt: skip
        """Build a dataset from image paths and labels.

        `labels` are numbers, or names that are numbered in sorted order. Without `check`, a missing
        file is reported only when its row is read.
        """
        if missing := [path for path in paths if check and not _is_listed(self.tree, path)]:
            first = self.tree.shown(missing[0])
            raise DataError(
                f"{len(missing):,} of {len(paths):,} listed images are missing, first {first}"
            )
        classes = None
        if len(labels) and isinstance(labels[0], str):
            names, labels = np.unique(labels, return_inverse=True)
            classes = names.tolist()
        located = self.tree.located(paths).items()
        images, shown = self.tree.images(
            {k: ragged.in_memory(v) if k == "path" else ArrayColumn(v) for k, v in located}
        )
        images.exif = exif
        more = {
            name: arrays.column_of(name, values) for name, values in (spare or {}).items() if paths
        }
        return from_columns(
            {"image": images, "label": ArrayColumn(np.array(labels, np.int64))} | more,
            keys=("image", "label"),
            classes={"label": classes},
            spare=more,
            paths=shown,
            watched=[*self.tree.stamps, *(stamp for file in self.read for stamp in file.stamps)],
        )


def _is_listed(tree: Tree, path: str) -> bool:
    """Look a file up in its folder's listing, which is quicker than a `stat` for each file."""
    folder, name = posixpath.split(path)
    files = tree.entries(folder).files
    index = bisect.bisect_left(files, name)
    return files[index : index + 1] == [name]
