"""Files by path, for the layouts that spread over folders, whether on disk or in archives."""

import collections
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.base.hashing import digest
from pixfeed.base.lazy import cached_property
from pixfeed.base.stamps import Stamp, states_of
from pixfeed.base.system import absolute
from pixfeed.dataset.columns import Column
from pixfeed.dataset.encoded import EncodedColumn, LooseFiles
from pixfeed.formats.containers.archives import Listing
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source, visible_entries
from pixfeed.formats.layouts import naming

_MOST_WRAPPERS = 3


class Entries(NamedTuple):
    """The names in a folder, sorted."""

    files: list[str]
    folders: list[str]


class Tree:
    """The disk. Paths are absolute."""

    stamps: Sequence[Stamp] = ()

    def __init__(self) -> None:
        self._entries: dict[str, Entries] = {}

    def entries(self, folder: str) -> Entries:
        """Those of a folder that does not exist are none."""
        if folder not in self._entries:
            found = list(visible_entries(folder)) if os.path.isdir(folder) else []
            self._entries[folder] = Entries(
                sorted(entry.name for entry in found if not entry.is_dir()),
                sorted(entry.name for entry in found if entry.is_dir()),
            )
        return self._entries[folder]

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def member(self, path: str) -> Member:
        return Member.of(path)

    def shown(self, path: str) -> str:
        """What a user would call it."""
        return path

    def state(self, paths: Sequence[str]) -> str:
        """Changes when any of these files or folders does, or appears, or goes."""
        return digest("\0".join(paths).encode(errors="surrogateescape"), states_of(paths))

    def folder_stamps(self, folders: Sequence[str]) -> list[Stamp]:
        return [Stamp.of(folder) for folder in folders if os.path.isdir(folder)]

    def located(self, paths: Sequence[str]) -> dict[str, np.ndarray]:
        """What `images` needs to know of these files, as arrays that can be stored."""
        return {"path": np.array(paths, object)}

    def images(self, located: Mapping[str, Column]) -> tuple[EncodedColumn, Column]:
        """The files as a column, and their paths."""
        return LooseFiles(located["path"]), located["path"]

    def below(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
        """The paths of the files in a folder and in those inside it. Links go round no circle."""
        if (real := os.path.realpath(folder)) not in above:
            files, folders = self.entries(folder)
            yield from (posixpath.join(folder, name) for name in files)
            for name in folders:
                yield from self.below(posixpath.join(folder, name), (*above, real))

    def folder_named(self, folder: str, fits: Callable[[str], object]) -> str | None:
        """The path of the first folder inside whose name fits."""
        names = filter(fits, self.entries(folder).folders)
        return next((posixpath.join(folder, name) for name in names), None)

    def unwrapped(self, folder: str) -> Iterator[str]:
        """The folder, and each inside it for as long as that is all that it holds."""
        for _ in range(_MOST_WRAPPERS):
            yield folder
            files, folders = self.entries(folder)
            if len(folders) != 1 or not all(map(naming.is_note, files)):
                return
            folder = posixpath.join(folder, folders[0])
        yield folder


class ArchiveTree(Tree):
    """Some archives, as if all were unpacked into the folder "/"."""

    def __init__(self, listing: Listing) -> None:
        self.listing, self.stamps = listing, listing.stamps

    @cached_property
    def _rows(self) -> dict[str, int]:
        names = self.listing.entry.columns["name"].values().tolist()
        return {f"/{name}": row for row, name in enumerate(names)}

    @cached_property
    def _folders(self) -> dict[str, Entries]:
        found: dict[str, Entries] = collections.defaultdict(lambda: Entries([], []))
        for path in sorted(self._rows):
            folder, name = posixpath.split(path)
            found[folder].files.append(name)
        for folder in list(found):
            while folder != "/":
                folder, name = posixpath.split(folder)
                found[folder].folders.append(name)
        return {k: Entries(files, sorted(set(folders))) for k, (files, folders) in found.items()}

    def entries(self, folder: str) -> Entries:
        return self._folders.get(folder, Entries([], []))

    def is_file(self, path: str) -> bool:
        return path in self._rows

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def member(self, path: str) -> Member:
        return self.listing.members([self._rows[path]])[0]

    def shown(self, path: str) -> str:
        if path in self._rows:
            return self.member(path).path
        return f"{self.listing.archives[0].path}::{path[1:]}"

    def state(self, paths: Sequence[str]) -> str:
        return ""

    def folder_stamps(self, folders: Sequence[str]) -> list[Stamp]:
        return []

    def located(self, paths: Sequence[str]) -> dict[str, np.ndarray]:
        rows = np.array([self._rows[path] for path in paths], np.int64)
        names = np.array([path[1:] for path in paths], object)
        return {"path": names, "place": self.listing.entry.columns["place"].values(rows)}

    def images(self, located: Mapping[str, Column]) -> tuple[EncodedColumn, Column]:
        places = located["place"]
        return self.listing.images(places), self.listing.paths(places, located["path"])


def tree_of(source: Source) -> tuple[Tree, str]:
    """With the folder that the source stands for, or that its first file lies in."""
    if source.archives and not source.subfolders and not source.has_images:
        return ArchiveTree(source.listing), "/"
    return Tree(), absolute(source.folder or os.path.dirname(source.files[0].path))


def may_hold(source: Source, *suffixes: str) -> bool:
    """False if a quick look shows that no layout with such files is here."""
    if source.is_in_archive or not (source.folder or source.files):
        return False
    if not isinstance(tree_of(source)[0], ArchiveTree):
        return True
    others = source.listing.members(source.listing.entry.notes["others"])
    return any(member.name.lower().endswith(suffixes) for member in others)
