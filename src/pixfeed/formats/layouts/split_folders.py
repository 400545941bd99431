"""Finds which levels of a tree of folders only wrap the images, and which name the splits."""

from collections.abc import Sequence
from typing import NamedTuple

from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.partners import Folder
from pixfeed.ops.corruption_names import CORRUPTIONS, LEVELS

_CORRUPTED = {(name, str(level)) for name in CORRUPTIONS for level in LEVELS}


class SplitFolder(NamedTuple):
    """A folder's split, and the levels of its path that say so."""

    name: str
    levels: tuple[int, ...]


def wrappers(folders: Sequence[Folder], archive: str) -> int:
    """How many leading folders only wrap the data, as an archive's top folder does."""
    depth = 0
    while len({parts[depth : depth + 1] for parts in folders}) == 1 and len(folders[0]) > depth:
        name, leaf = folders[0][depth], any(len(parts) == depth + 1 for parts in folders)
        deeper = any(len(parts) > depth + 1 for parts in folders)
        if naming.is_split(name) or folders[0][depth : depth + 2] in _CORRUPTED:
            break
        if leaf and name != archive and not (archive and deeper):
            break
        depth += 1
    return depth


def _tops_are_splits(folders: Sequence[Folder]) -> bool:
    """A split word alone does not tell: "train" and "test_tube" are also classes."""
    tops = {parts[0] for parts in folders}
    with_subfolders = {parts[0] for parts in folders if len(parts) > 1}
    exact = set(filter(naming.is_split, tops))
    if exact and (exact == tops or exact & with_subfolders or len(exact) > 1):
        return True
    words = {name: word for name in tops if (word := naming.split_in(name)[0])}
    if len(words) == len(tops) and with_subfolders == tops:
        return True
    if len({naming.split_in(name)[1] for name in words}) < len(words):  # they differ in it alone
        return len(set(words.values())) > 1
    several = len(set(words.values())) > 1
    return several and (len(words) == len(tops) or bool(with_subfolders & words.keys()))


def splits_of(folders: Sequence[Folder]) -> dict[Folder, SplitFolder]:
    """The split of each folder that has one. The result is empty if no level names splits."""
    inner = [parts for parts in folders if parts]
    if not inner:
        return {}
    if all(parts[:2] in _CORRUPTED for parts in inner):
        return {parts: SplitFolder("_".join(parts[:2]), (0, 1)) for parts in inner}
    if _tops_are_splits(inner):
        names = naming.split_names(parts[0] for parts in inner)
        doubled = {parts[0] for parts in inner} - {p[0] for p in inner if p[1:2] != p[:1]}
        return {p: SplitFolder(names[p[0]], (0, 1) if p[0] in doubled else (0,)) for p in inner}
    seconds = {parts[1] if len(parts) > 1 else "" for parts in inner}
    if len(seconds) > 1 and all(map(naming.is_split, seconds)):  # as in cat/train and cat/test
        names = naming.split_names(seconds)
        return {parts: SplitFolder(names[parts[1]], (1,)) for parts in inner}
    return {}
