"""Finds which folders only wrap the images, which hold masks, and which are splits."""

import collections
import re
from collections.abc import Collection, Sequence

from pixfeed.formats.layouts import naming
from pixfeed.ops.corruption_names import CORRUPTIONS, LEVELS

# A folder, as the names on the way to it.
Parts = tuple[str, ...]

_CORRUPTED = {(name, str(level)) for name in CORRUPTIONS for level in LEVELS}
_FILLER = re.compile(r"\d{3,}|set|data|images?|imgs?", re.IGNORECASE)
_ANNOTATION_FOLDER = re.compile(
    r"(.*[-_ ])?(masks?|labels?|annotations?|anns?|trimaps?|segs?|gts?|depths?|ground_?truths?)"
    r"|segmentation.*|gt(fine|coarse)",
    re.IGNORECASE,
)


def is_annotation_folder(name: str) -> bool:
    return _ANNOTATION_FOLDER.fullmatch(name) is not None


def annotation_folders(folders: Collection[Parts]) -> set[Parts]:
    """Those, such as "masks", that lie beside a folder such as "images" and beside nothing else."""
    children = collections.defaultdict(set)
    for parts in folders:
        for depth, name in enumerate(parts):
            children[parts[:depth]].add(name)
    found = set()
    for parent, names in children.items():
        others = {name for name in names if not naming.is_image_folder(name)}
        if len(others) == len(names) - 1 and all(map(is_annotation_folder, others)):
            found |= {(*parent, name) for name in others}
    return found


def _is_split(name: str) -> bool:
    """Whether it is a split word, with nothing beside it that a class would have."""
    word, rest = naming.split_in(name)
    return word is not None and (not rest or _FILLER.fullmatch(rest) is not None)


def wrappers(folders: Sequence[Parts], archive: str) -> int:
    """How many leading folders only wrap the data, as an archive's top folder does."""
    depth = 0
    while len({parts[depth : depth + 1] for parts in folders}) == 1 and len(folders[0]) > depth:
        name, leaf = folders[0][depth], any(len(parts) == depth + 1 for parts in folders)
        deeper = any(len(parts) > depth + 1 for parts in folders)
        if _is_split(name) or folders[0][depth : depth + 2] in _CORRUPTED:
            break
        if leaf and name != archive and not (archive and deeper):
            break
        depth += 1
    return depth


def _tops_are_splits(folders: Sequence[Parts]) -> bool:
    """A split word alone does not tell: "train" and "test_tube" are also classes."""
    tops = {parts[0] for parts in folders}
    with_subfolders = {parts[0] for parts in folders if len(parts) > 1}
    exact = set(filter(_is_split, tops))
    if exact and (exact == tops or exact & with_subfolders or len(exact) > 1):
        return True
    words = {name: word for name in tops if (word := naming.split_in(name)[0])}
    if len(words) == len(tops) and with_subfolders == tops:
        return True
    several = len(set(words.values())) > 1
    return several and (len(words) == len(tops) or bool(with_subfolders & words.keys()))


def split_folders(folders: Sequence[Parts]) -> dict[Parts, tuple[str, Parts]] | None:
    """For each folder its split, and the rest of its path. None if no level names splits.

    The split is "" for images that lie beside the splits' folders.
    """
    inner = [parts for parts in folders if parts]
    found: dict[Parts, tuple[str, Parts]] = {(): ("", ())}
    if not inner:
        return None
    if all(parts[:2] in _CORRUPTED for parts in inner):
        return found | {parts: ("_".join(parts[:2]), parts[2:]) for parts in inner}
    if _tops_are_splits(inner):
        names = naming.split_names(parts[0] for parts in inner)
        doubled = {parts[0] for parts in inner} - {p[0] for p in inner if p[1:2] != p[:1]}
        return found | {p: (names[p[0]], p[2 if p[0] in doubled else 1 :]) for p in inner}
    seconds = {parts[1] if len(parts) > 1 else "" for parts in inner}
    if len(seconds) > 1 and all(map(_is_split, seconds)):  # as in cat/train and cat/test
        names = naming.split_names(seconds)
        return found | {parts: (names[parts[1]], (parts[0], *parts[2:])) for parts in inner}
    return None
