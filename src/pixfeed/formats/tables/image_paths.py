"""Finds the image file that each row of a table names, by its path or only by its id."""

import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.base.home import mirror_of
from pixfeed.base.progress import progress
from pixfeed.dataset import ragged
from pixfeed.dataset.columns import Column
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers.members import Member, path_named_in
from pixfeed.formats.containers.source import visible_entries
from pixfeed.formats.layouts import naming
from pixfeed.formats.tables.typed import Typed, in_chunks
from pixfeed.store.cache import cached
from pixfeed.store.writing import Json, ShardWriter

_FIRST_SUFFIXES = ("", ".jpg", ".png", ".jpeg", ".JPEG")
_SUFFIXES = (*_FIRST_SUFFIXES, *naming.IMAGE_SUFFIXES, *map(str.upper, naming.IMAGE_SUFFIXES))
_ENTRIES_LOOKED_AT = 2000


def _subfolders(folder: str) -> list[str]:
    entries = itertools.islice(visible_entries(folder), _ENTRIES_LOOKED_AT)
    return sorted(entry.name for entry in entries if entry.is_dir())


def folders_for(
    member: Member | None, root: PathLike | None, split: str | None = None
) -> list[str]:
    """Where a table's images may be, the likeliest first. Never another split's folder."""
    if root is not None and not os.path.isdir(os.path.expanduser(root)):
        raise DataError(f"root={str(root)!r} is not a folder")
    here = os.path.dirname(member.path) if member else "."
    top = os.path.abspath(os.path.expanduser(here if root is None else root))
    word = split or (naming.split_in(member.name)[0] if member else None)

    def may_hold(name: str) -> bool:
        its = naming.split_in(name)[0]
        if its is None:
            return naming.is_image_folder(name.rpartition("_")[2])
        return naming.find_split(word or naming.DEFAULT_SPLIT, [its]) is not None

    usual = ["", naming.stem(member.name) if member else "", word or "", "images", "img"]
    first = [os.path.join(top, name) for name in (*usual, *filter(may_hold, _subfolders(top)))]
    first = [
        folder for folder in dict.fromkeys(map(os.path.normpath, first)) if os.path.isdir(folder)
    ]
    inner = [os.path.join(f, name) for f in first[1:] for name in _subfolders(f) if may_hold(name)]
    return [*first, *inner]


class Finder:
    """Tries first the folder and suffix that served last, so that most rows take one look."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = folders
        self.ways = [(folder, suffix) for suffix in dict.fromkeys(_SUFFIXES) for folder in folders]

    def find(self, name: str) -> str | None:
        folder, suffix = self.ways[0]
        if os.path.isfile(path := os.path.join(folder, name + suffix)):
            return path
        name = name.replace("\\", "/")
        spellings = dict.fromkeys([name, *(unicodedata.normalize(f, name) for f in ("NFC", "NFD"))])
        for way, spelling in itertools.product(self.ways, spellings):
            if os.path.isfile(path := os.path.join(way[0], spelling + way[1])):
                self.ways.insert(0, self.ways.pop(self.ways.index(way)))
                return str(path)
        return None


def _found(
    table: Typed,
    column: Column,
    member: Member | None,
    root: PathLike | None,
    split: str | None,
    rows: np.ndarray | None,
    notes: Json,
) -> Iterator[np.ndarray]:
    """Each chunk's paths. Once they are all found, it adds the assumptions to `notes`."""
    finder, hashes, done = Finder(folders_for(member, root, split)), [], 0
    is_guarded = member is not None and root is None and mirror_of(member.path) is not None
    with progress("Finding files", len(column)) as advance:
        for names in in_chunks(column):
            paths: list[str] = []
            for name in map(str, names):
                if (path := finder.find(name) if name else None) is None:
                    row = done + len(paths)
                    place = table.place(row if rows is None else int(rows[row]))
                    if not name:
                        raise DataError(f"{place}: there is no file name")
                    raise DataError(
                        f"{place}: there is no file {name[:200]!r} in {finder.folders[0]}. "
                        "If the images are elsewhere, pass root=."
                    )
                paths.append(
                    path_named_in(member, path) if member and is_guarded else os.path.normpath(path)
                )
            hashes.append(np.fromiter(map(hash, paths), np.int64, len(paths)))
            done += len(paths)
            advance(len(paths))
            yield np.array(paths, object)
    notes["assumptions"] = _repeats(np.concatenate(hashes), column)


def _repeats(hashes: np.ndarray, names: Column) -> list[Assumption]:
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return []
    example = names.values(np.flatnonzero(hashes == repeated[0])[:1])[0]
    what = f"{len(repeated):,} rows repeat a file, such as {str(example)!r}, and each is an example"
    return [Assumption(what, "If they are one image's objects or labels, join them into one row")]


def image_paths(
    table: Typed,
    column: Column,
    member: Member | None,
    root: PathLike | None,
    split: str | None,
    rows: np.ndarray | None,
) -> tuple[Column, list[Any]]:
    """The path of each name in `column`, which holds these `rows` of the table, and the doubts."""
    notes: Json = {}
    chunks = _found(table, column, member, root, split, rows, notes)
    if member is None:
        return ragged.in_memory(np.concatenate(list(chunks))), notes["assumptions"]

    def build(writer: ShardWriter, _: object) -> Json:
        for paths in chunks:
            writer.append({"path": paths})
        return notes

    identity = column.identity(), root and os.path.abspath(root), split
    entry = cached("paths", identity, [*table.watched, *column.stamps()], build)
    return entry.columns["path"], entry.notes["assumptions"]
