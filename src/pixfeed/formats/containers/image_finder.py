"""Lookup of the image files that a table or an annotation file names, by path or by id."""

import os
import posixpath
import unicodedata
import weakref
from collections.abc import Iterator, Sequence

from pixfeed.base.errors import DataError
from pixfeed.base.system import absolute
from pixfeed.formats.containers.trees import Tree
from pixfeed.formats.layouts import evidence, naming

_LEVELS_UP, _LEVELS_DOWN = 3, 2
_NAMES_TRIED, _MOST_FOLDERS = 200, 64
_PREFERRED_SUFFIXES = (".jpg", ".png", ".jpeg")  # in order, where files share a stem


def _key(name: str) -> str:
    """Normalise a name, since Windows and macOS ignore case and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def _holds_masks(folder: str) -> bool:
    return evidence.names_masks(posixpath.basename(folder))


class _Folder:
    """The files of one folder. Lookups by stem and by normalised name are built on demand."""

    def __init__(self, path: str, names: Sequence[str]) -> None:
        self.prefix, self.names = posixpath.join(path, ""), frozenset(names)
        self._by_stem: dict[str, str] | None = None
        self._by_key: dict[str, str] | None = None

    def name_for(self, wanted: str) -> str | None:
        if wanted in self.names:
            return wanted
        if self._by_stem is None:
            images = sorted(filter(naming.looks_like_image, self.names))
            self._by_stem = {name[: name.rindex(".")]: name for name in images}
            if len(self._by_stem) < len(images):
                for suffix in reversed(_PREFERRED_SUFFIXES):
                    self._by_stem |= {
                        k[: -len(suffix)]: k for k in images if k.lower().endswith(suffix)
                    }
        if found := self._by_stem.get(wanted):
            return found
        if self._by_key is None:
            self._by_key = {_key(stem): name for stem, name in self._by_stem.items()}
            self._by_key |= {_key(name): name for name in sorted(self.names)}
        return self._by_key.get(_key(wanted))


_LISTED = weakref.WeakKeyDictionary[Tree, dict[str, _Folder]]()


class ImageFinder:
    """A resolver of image names to paths.

    It searches the folders that hold most of `names`, inside `root` if that is given and otherwise
    near `folder`. `own_name` is the table's name, which an image folder may share.
    """

    def __init__(
        self, tree: Tree, folder: str, root: str | None, split: str, names: Sequence[str],
        own_name: str = "",
    ) -> None:  # fmt: skip
        self.tree, self.own_name = tree, own_name
        self.split = naming.split_in(split)[0] or split
        self._listed = _LISTED.setdefault(tree, {})
        some = [name for name in names[:: len(names) // _NAMES_TRIED + 1] if name]
        for candidates, is_last_resort in self._candidates(root or folder, bool(root)):
            hits = {}
            for candidate in candidates:
                self._use([candidate])
                hits[candidate] = {name for name in some if self.find(name)}
            ranked = sorted(hits, key=lambda it: (-len(hits[it]), _holds_masks(it)))
            if not ranked or not hits[ranked[0]]:
                continue
            if not _holds_masks(ranked[0]):  # otherwise they are classes, such as "with_mask"
                ranked = [it for it in ranked if not _holds_masks(it)]
            rivals = [it for it in ranked[1:] if not it.startswith(f"{ranked[0]}/")]
            # If the folder names give no hint, accept a match only if it is unique.
            if not is_last_resort or all(hits[ranked[0]].isdisjoint(hits[k]) for k in rivals):
                self._use(ranked, takes_as_written=True)
                if not any("/" in name and self.find(name) for name in some):
                    self._use(ranked)
                return
        self._use([root or folder])

    def _use(self, folders: Sequence[str], takes_as_written: bool = False) -> None:
        """Set the folders to search.

        With `takes_as_written`, a relative path must exist as it is written, and its leading
        folders are not dropped to find a match.
        """
        self.folders, self.takes_as_written = folders, takes_as_written
        self._resolved: dict[str, list[_Folder]] = {}

    def _is_of_split(self, name: str, *splits: str) -> bool:
        word = naming.split_in(name)[0]
        return word is not None and any(naming.find_split(split, [word]) for split in splits)

    def _is_likely(self, name: str) -> bool:
        if naming.split_in(name)[0]:
            return self._is_of_split(name, self.split)
        is_plain = name in ("data", self.split, self.own_name)
        return is_plain or evidence.says("image", evidence.words_of(name))

    def _is_possible(self, name: str) -> bool:
        """Return whether a folder may hold this split. Validation rows may be in "train"."""
        is_validation = naming.find_split("val", [self.split]) is not None
        splits = (self.split, "train") if is_validation else (self.split,)
        return not naming.split_in(name)[0] or self._is_of_split(name, *splits)

    def _inside(self, top: str, only_likely: bool) -> list[str]:
        fits = self._is_likely if only_likely else self._is_possible
        found, level = [top], [top]
        for _ in range(_LEVELS_DOWN):
            try:
                inner = [(it, name) for it in level for name in self.tree.entries(it).folders]
            except DataError:  # a folder near the dataset may be closed to this user
                break
            level = [posixpath.join(it, name) for it, name in inner if fits(name)]
            if len(level) > _MOST_FOLDERS:
                break
            found += level
        return found

    def _candidates(self, top: str, is_root: bool) -> Iterator[tuple[list[str], bool]]:
        """Yield groups of folders to try, and whether each group is a last resort."""
        yield self._inside(top, only_likely=True), False
        yield self._inside(top, only_likely=False)[1:], True
        if not is_root:
            for _ in range(_LEVELS_UP - 1):
                top = posixpath.dirname(top)
                yield self._inside(top, only_likely=True), False

    def _folder(self, path: str) -> _Folder:
        if path not in self._listed:
            try:
                self._listed[path] = _Folder(path, self.tree.entries(path).files)
            except DataError:
                self._listed[path] = _Folder(path, ())
        return self._listed[path]

    def _folders_for(self, directory: str) -> list[_Folder]:
        """Find a folder by ever shorter tails of its path, which may be from another machine."""
        if os.path.isabs(directory) and self.tree.is_folder(absolute(directory)):
            return [self._folder(absolute(directory))]
        parts = directory.split("/")
        is_foreign = directory.startswith(("/", "~")) or ":" in directory
        for start in range(1 if self.takes_as_written and not is_foreign else len(parts) + 1):
            paths = (
                posixpath.normpath("/".join([it.rstrip("/"), *filter(None, parts[start:]), "."]))
                for it in self.folders
            )
            if found := [self._folder(path) for path in paths if self.tree.is_folder(path)]:
                return found
        return []

    def find(self, name: str) -> str | None:
        """Return the tree path of the file that a name refers to, or None."""
        directory, _, last = name.replace("\\", "/").rpartition("/")
        if directory not in self._resolved:
            self._resolved[directory] = [] if "\0" in directory else self._folders_for(directory)
        for folder in self._resolved[directory]:
            if found := folder.name_for(last):
                return folder.prefix + found
        return None
