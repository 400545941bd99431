"""A common view of the folders on disk and inside archives, for formats that span folders."""

import collections
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.base.hashing import digest
from pixfeed.base.home import mirror_of
from pixfeed.base.lazy import cached_property
from pixfeed.base.stamps import MISSING, Stamp, state_of
from pixfeed.base.system import absolute
from pixfeed.codecs import image_files
from pixfeed.data.columns import Column
from pixfeed.data.image_columns import EncodedColumn, LooseFiles
from pixfeed.formats.containers.archives import Listing
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter

_MOST_WRAPPERS = 3


class Entries(NamedTuple):
    """The names in a folder, sorted."""

    files: list[str]
    folders: list[str]


def _listed(folder: str) -> tuple[Entries, list[str]]:
    """Return a folder's entries, and the paths of its dead links, which count as files."""
    try:
        entries = list(os.scandir(folder)) if os.path.isdir(folder) else []
    except OSError as error:
        raise DataError(f"cannot list {folder}: {error.strerror}") from error
    files = [entry.name for entry in entries if entry.is_file()]
    others = (
        [entry for entry in entries if not entry.is_file()] if len(files) < len(entries) else []
    )
    dead = [entry for entry in others if entry.is_symlink() and not entry.is_dir()]
    folders = [entry.name for entry in others if entry.is_dir()]
    names = (files + [entry.name for entry in dead], folders)
    return Entries(*map(naming.visible, names)), [entry.path for entry in dead]


class Tree:
    """The files on disk, by absolute path. It records the state of every path that it reads.

    `within` restricts the tree to those folders, so that downloaded files cannot name a local file.
    """

    stamps: Sequence[Stamp] = ()

    def __init__(self, encoding: str | None = None, within: Sequence[str] = ()) -> None:
        self.encoding, self.within = encoding, tuple(f"{folder}/" for folder in within)
        self._entries: dict[str, tuple[Entries, list[str]]] = {}
        self._states: dict[str, tuple[int, ...]] = {}
        self._seen: dict[str, None] = {}  # what the cache entry that is being built depends on

    def may_read(self, path: str) -> bool:
        return not self.within or f"{posixpath.normpath(path)}/".startswith(self.within)

    def _look_at(self, path: str) -> None:
        if path not in self._states:
            self._states[path] = state_of(path)
        self._seen[path] = None

    def entries(self, folder: str) -> Entries:
        """Return the visible names in a folder. A missing folder has none."""
        if not self.may_read(folder):
            return Entries([], [])
        self._look_at(folder)
        if folder not in self._entries:
            self._entries[folder] = _listed(folder)
        found, dead_links = self._entries[folder]
        for path in dead_links:  # its disk may be mounted later, which changes no folder
            self._look_at(path)
        return found

    def _is_there(self, path: str, test: Callable[[str], bool]) -> bool:
        if not self.may_read(path):
            return False
        self._look_at(posixpath.dirname(path))
        if not (is_there := test(path)) and os.path.islink(path):
            self._look_at(path)
        return is_there

    def is_file(self, path: str) -> bool:
        return self._is_there(path, os.path.isfile)

    def is_folder(self, path: str) -> bool:
        return self._is_there(path, os.path.isdir)

    def member(self, path: str) -> Member:
        if not self.may_read(path):
            raise DataError(f"files from a server name {path!r:.200}, outside their folder")
        self._seen[path] = None
        self._states[path] = MISSING
        member = Member.of(path, self.encoding)
        self._states[path] = member.stamp[1:]
        return member

    def cached(self, kind: str, identity: Any, build: Callable[[ShardWriter], Json]) -> CacheEntry:
        """Return the cache entry that `build` writes.

        `build` runs again only if a folder that it listed, or a file that it opened through this
        tree, has changed.
        """

        def recorded(writer: ShardWriter, _: object) -> Json:
            outer, self._seen = self._seen, {}
            try:
                notes = build(writer)
            finally:
                seen, self._seen = self._seen, outer
            states = np.array([self._states[path] for path in seen], np.int64).reshape(-1, 4)
            return notes | {"seen": "\0".join(seen), "states": digest(states)}

        def paths_of(entry: CacheEntry) -> list[str]:
            return list(filter(None, entry.notes["seen"].split("\0")))

        def holds(entry: CacheEntry) -> bool:
            self._states |= {path: state_of(path) for path in paths_of(entry)}
            states = np.array([*map(self._states.get, paths_of(entry))], np.int64).reshape(-1, 4)
            return digest(states) == str(entry.notes["states"])

        entry = cached(kind, (identity, self.encoding), self.stamps, recorded, holds=holds)
        self._seen |= dict.fromkeys(paths_of(entry))
        return entry

    def shown(self, path: str) -> str:
        """Return the path as messages should show it."""
        return path

    def located(self, paths: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the locations of files as arrays that can be cached and passed to `images`."""
        return {"path": np.array(paths, object)}

    def images(self, located: Mapping[str, Column]) -> tuple[EncodedColumn, Column]:
        """Return an image column and a path column for the result of `located`."""
        return LooseFiles(located["path"]), located["path"]

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Entries]]:
        """Yield each folder at or below `folder` with its entries. Link cycles are skipped."""
        if (real := self._real(folder)) not in above:
            entries = self.entries(folder)
            yield folder, entries
            for name in entries.folders:
                yield from self.walk(posixpath.join(folder, name), (*above, real))

    def _real(self, folder: str) -> str:
        return os.path.realpath(folder)

    def below(self, folder: str) -> Iterator[str]:
        """Yield the paths of the files in a folder and its subfolders."""
        for inner, entries in self.walk(folder):
            yield from (posixpath.join(inner, name) for name in entries.files)

    def is_image(self, path: str) -> bool:
        """Return whether a file's content is an image, whatever its name."""
        try:
            with self.member(path).open() as file:
                return image_files.sniff(file.read(image_files.SNIFF_BYTES)) is not None
        except DataError:  # a dead link, or a file that is closed to this user
            return False

    def folder_named(self, folder: str, fits: Callable[[str], object]) -> str | None:
        """Return the path of the first subfolder whose name passes `fits`, or None."""
        names = filter(fits, self.entries(folder).folders)
        return next((posixpath.join(folder, name) for name in names), None)

    def unwrapped(self, folder: str) -> Iterator[str]:
        """Yield the folder, then descend while it holds only one subfolder and notes."""
        for _ in range(_MOST_WRAPPERS):
            yield folder
            files, folders = self.entries(folder)
            if len(folders) != 1 or not all(map(naming.is_note, files)):
                return
            folder = posixpath.join(folder, folders[0])
        yield folder


def _prefixes(archives: Sequence[Member], firsts: Mapping[int, str]) -> list[str]:
    """Return the folder for each archive. One named for a split or class acts as that folder."""
    stems = [naming.stem(archive.name) for archive in archives]
    shards = len({re.sub(r"\d+", "", stem) for stem in stems}) == 1 and not naming.are_wnids(stems)
    prefixes = []
    for number, stem in enumerate(stems):
        split = naming.split_in(stem)[0]
        folders = firsts.get(number, "").split("/")[:-1]
        if len(stems) == 1 or stem in folders or any(map(naming.is_split, folders)):
            prefixes.append("/")
        elif split:
            prefixes.append(f"/{split}/")
        else:
            prefixes.append("/" if shards or folders else f"/{stem}/")
    return prefixes


class ArchiveTree(Tree):
    """A view of archives as if they were unpacked into "/", next to some loose files."""

    def __init__(self, listing: Listing, loose: Sequence[Member] = ()) -> None:
        super().__init__(listing.archives[0].encoding)
        self.listing = listing
        self.stamps = [*listing.stamps, *stamps_of(list(loose))]
        self._loose = {f"/{member.name}": member for member in loose}

    @cached_property
    def _listed(self) -> dict[str, np.ndarray]:
        return {name: column.values() for name, column in self.listing.entry.columns.items()}

    @cached_property
    def _rows(self) -> dict[str, int]:
        names = self._listed["name"].tolist()
        owners = self._listed["place"][:, 0].tolist()
        firsts = dict(zip(owners[::-1], names[::-1], strict=True))
        prefixes = _prefixes(self.listing.archives, firsts)
        rows: dict[str, int] = {}
        for row, (owner, name) in enumerate(zip(owners, names, strict=True)):
            path = prefixes[owner] + name
            # Within one archive the later file wins, as `tar -u` means it. Shards repeat names.
            if path in rows and owners[rows[path]] != owner and self._listed["is_image"][row]:
                path += f"\x01{owner:06}{posixpath.splitext(name)[1]}"
            rows[path] = row
        return rows

    @cached_property
    def _folders(self) -> dict[str, Entries]:
        found: dict[str, Entries] = collections.defaultdict(lambda: Entries([], []))
        for path in sorted(self._rows.keys() | self._loose.keys()):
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
        return path in self._rows or path in self._loose

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def member(self, path: str) -> Member:
        if path in self._rows:
            row, listed = self._rows[path], self._listed
            return self.listing.member(str(listed["name"][row]), listed["place"][row].tolist())
        if path in self._loose:
            return self._loose[path]
        raise DataError(f"there is no {self.shown(path)}")

    def _real(self, folder: str) -> str:
        return folder

    def is_image(self, path: str) -> bool:
        return path in self._rows and bool(self._listed["is_image"][self._rows[path]])

    def shown(self, path: str) -> str:
        if self.is_file(path):
            return self.member(path).path
        return f"{self.listing.archives[0].path}::{path[1:]}"

    def located(self, paths: Sequence[str]) -> dict[str, np.ndarray]:
        rows = np.array([self._rows[path] for path in paths], np.int64)
        names, places = self._listed["name"][rows], self._listed["place"][rows]
        return {"path": names.astype(object), "place": places}

    def images(self, located: Mapping[str, Column]) -> tuple[EncodedColumn, Column]:
        places = located["place"]
        return self.listing.images(places), self.listing.paths(places, located["path"])


def checked_root(root: PathLike | None) -> str | None:
    """Validate the `root` argument of `load`, and return it as an absolute path."""
    if root is not None and not os.path.isdir(os.path.expanduser(root)):
        raise DataError(
            f"root={str(root)!r} is not a folder. If it is an archive, load the folder that holds "
            "both it and the annotations"
        )
    return None if root is None else absolute(os.path.expanduser(root))


def tree_of(source: Source, root: str | None = None) -> tuple[Tree, str]:
    """Return a source's tree, and the source's folder in it, or else its first file's folder.

    All formats that look at one source share it, so that each folder is listed once.
    """
    if root not in source.trees:
        source.trees[root] = _tree_of(source, root)
    return source.trees[root]  # type: ignore[no-any-return]


def _tree_of(source: Source, root: str | None) -> tuple[Tree, str]:
    if source.archives and not source.subfolders and not source.has_images:
        loose = [file for file in source.files if file not in source.archives]
        return ArchiveTree(source.listing, loose), "/"
    top = absolute(source.folder or os.path.dirname(source.files[0].path))
    mirror = mirror_of(posixpath.join(top, "file"))
    within = [absolute(mirror), *filter(None, [root])] if mirror else []
    return Tree(source.encoding, within), top


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def may_hold(source: Source, *suffixes: str) -> bool:
    """Return whether a source may hold files with these suffixes, by a quick check."""
    if source.is_in_archive or not (source.folder or source.files):
        return False
    if not isinstance(tree_of(source)[0], ArchiveTree):
        return True
    others = source.listing.members(source.listing.entry.notes["others"])
    return any(member.name.lower().endswith(suffixes) for member in (*source.files, *others))
