"""The folder or files that were passed to `load`, as format readers see them."""

import dataclasses
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import braceexpand

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.base.lazy import cached_property
from pixfeed.base.system import absolute
from pixfeed.formats.containers.archives import Listing, is_archive
from pixfeed.formats.containers.members import Member
from pixfeed.formats.layouts import naming

# A folder with this many images is a folder of images; listing a million more would take seconds.
_ENOUGH_IMAGES = 5000
_USUAL_TABLES = ("labels.csv", "metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")


def expand_braces(pattern: str) -> list[str]:
    """Expand patterns such as 'a-{00..02}' and 'a-{x,y}', as a shell does."""
    try:
        return list(braceexpand.braceexpand(pattern, escape=False))
    except braceexpand.UnbalancedBracesError:  # a brace that is part of a name
        return [pattern]


def _visible_entries(folder: PathLike) -> Iterator[os.DirEntry[str]]:
    """Yield a folder's entries, except hidden and system files."""
    try:
        with os.scandir(os.fspath(folder)) as entries:
            yield from (entry for entry in entries if not naming.is_hidden(entry.name))
    except OSError as error:
        raise DataError(f"cannot list {folder}: {error.strerror}") from error


@dataclasses.dataclass(frozen=True)
class Source:
    """The input of a format reader: one folder, or a list of files.

    `files` are the visible files, except images stored directly in the folder. `folder` is set for
    a folder on disk. `whole` is False for a list that the user may have cut short on purpose.
    """

    name: str
    files: tuple[Member, ...]
    folder: Path | None = None
    subfolders: tuple[Path, ...] = ()
    whole: bool = True
    has_images: bool = False  # whether the folder itself holds files named as images
    keeps_order: bool = False  # whether it is the user's own list, whose order the rows follow
    encoding: str | None = None  # the user's encoding for its text files
    # For a repository: fetches another of its files by name, and gives the local path.
    fetch: Callable[[str], str] | None = None

    @cached_property
    def trees(self) -> dict[str | None, Any]:
        """The cache of `tree_of`, by root folder."""
        return {}

    @classmethod
    def at(cls, where: PathLike | Sequence[PathLike], encoding: str | None = None) -> "Source":
        """Create a source from a path, a glob, or a list of files.

        Args:
            encoding: The encoding of text files, if they are not UTF-8.

        >>> [folder.name for folder in pf.formats.Source.at("photos").subfolders]
        ['train', 'val']
        """
        found = cls._at(where)
        if encoding is None:
            return found
        files = tuple(dataclasses.replace(file, encoding=encoding) for file in found.files)
        return dataclasses.replace(found, files=files, encoding=encoding)

    @classmethod
    def _at(cls, where: PathLike | Sequence[PathLike]) -> "Source":
        if not isinstance(where, str | os.PathLike):
            paths = [os.path.expanduser(path) for path in where]
            if len(paths) == 1:
                return cls._at(paths[0])
            return cls(
                f"{paths[0]} and {len(paths) - 1} more", tuple(map(Member.of, paths)), whole=False
            )
        path = absolute(os.path.expanduser(where))
        if os.path.isdir(path):
            return cls._folder(Path(path))
        if os.path.exists(path):
            return cls(path, (Member.of(path),), whole=False)
        paths = []
        for pattern in expand_braces(path):
            matches = sorted(glob.glob(pattern, recursive=True), key=naming.natural)
            if not matches:
                nor = " or match any file" if glob.has_magic(pattern) else ""
                raise DataError(f"{pattern} does not exist{nor}")
            paths += [match for match in matches if not naming.is_hidden(os.path.basename(match))]
        if len(paths) == 1 and os.path.isdir(paths[0]):
            return cls._folder(Path(paths[0]))
        return cls(
            path, tuple(Member.of(p) for p in paths if os.path.isfile(p)), whole="{" not in path
        )

    @classmethod
    def _folder(cls, folder: Path) -> "Source":
        found = {name for name in _USUAL_TABLES if (folder / name).is_file()}
        subfolders = []
        images = 0
        for entry in _visible_entries(folder):
            if entry.is_dir():
                subfolders.append(folder / entry.name)
            elif naming.looks_like_image(entry.name):
                images += 1
                if images >= _ENOUGH_IMAGES:
                    break
            elif entry.is_file():
                found.add(entry.name)
        files = tuple(Member.of(folder / name) for name in sorted(found, key=naming.natural))
        return cls(
            folder.as_posix(), files, folder, tuple(sorted(subfolders)), has_images=images > 0
        )

    @property
    def is_in_archive(self) -> bool:
        """Whether the source is a folder inside a tar or zip file."""
        return "::" in self.name

    def having(self, test: Callable[[bytes], bool]) -> list[Member]:
        """Return the files whose first uncompressed bytes pass `test`."""
        return [file for file in self.files if test(file.head)]

    @cached_property
    def _by_name(self) -> dict[str, Member]:
        return {file.name: file for file in reversed(self.files)}

    def named(self, name: str) -> Member | None:
        """Return the file with this name, from the source or from its first file's folder."""
        if name in self._by_name:
            return self._by_name[name]
        if self.folder is None and self.files and "::" not in self.files[0].path:
            beside = Path(self.files[0].path).with_name(name)
            return Member.of(beside, self.encoding) if beside.is_file() else None
        return None

    @cached_property
    def archives(self) -> list[Member]:
        """The source's tar and zip files, not counting .npz files."""
        return [f for f in self.files if is_archive(f) and b".npy" not in f.head[30:160]]

    @cached_property
    def listing(self) -> Listing:
        return Listing(self.archives)

    def inside(self) -> Iterator["Source"]:
        """Yield a source for each subfolder, or for each folder in the only archive."""
        yield from (Source.at(folder, self.encoding) for folder in self.subfolders)
        if len(self.archives) == 1 and not self.subfolders and not self.is_in_archive:
            folders: dict[str, list[Member]] = {}
            for member in self.listing.members(self.listing.entry.notes["others"]):
                folders.setdefault(member.path.removesuffix(member.name), []).append(member)
            for name, files in sorted(folders.items()):
                files.sort(key=lambda file: naming.natural(file.name))
                yield Source(name, tuple(files), encoding=self.encoding)
