"""Detection of a layout's splits, from folder names or from lists of ids such as train.txt."""

import collections
import functools
import posixpath
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.partners import Folder
from pixfeed.formats.left_out import LeftOut, listing_each
from pixfeed.ops.corruption_names import CORRUPTIONS, LEVELS

_MOST_LISTS, _LINES_TRIED = 64, 20
_CORRUPTED = {(name, str(level)) for name in CORRUPTIONS for level in LEVELS}


class SplitFolder(NamedTuple):
    """A folder's split, and the levels of its path that name the split."""

    name: str
    levels: tuple[int, ...]


def wrappers(folders: Sequence[Folder], archive: str) -> int:
    """Count the leading folders that only wrap the data, as an archive's top folder does."""
    depth = 0
    while len({parts[depth : depth + 1] for parts in folders}) == 1 and len(folders[0]) > depth:
        name = folders[0][depth]
        leaf = any(len(parts) == depth + 1 for parts in folders)
        deeper = any(len(parts) > depth + 1 for parts in folders)
        if naming.is_split(name) or folders[0][depth : depth + 2] in _CORRUPTED:
            break
        if leaf and name != archive and not (archive and deeper):
            break
        depth += 1
    return depth


def _tops_are_splits(folders: Sequence[Folder]) -> bool:
    """Return whether the top folders are splits. "train" and "test_tube" may also be classes."""
    tops = {parts[0] for parts in folders}
    with_subfolders = {parts[0] for parts in folders if len(parts) > 1}
    exact = set(filter(naming.is_split, tops))
    if exact and (exact == tops or exact & with_subfolders or len(exact) > 1):
        return True
    words = {name: word for name in tops if (word := naming.split_in(name)[0])}
    if len(words) == len(tops) and with_subfolders == tops:
        return True
    are_alike = len({naming.split_in(name)[1] for name in words}) < len(words)  # but for that word
    several = len(set(words.values())) > 1
    return several and (are_alike or len(words) == len(tops) or bool(with_subfolders & set(words)))


def of_folders(folders: Sequence[Folder]) -> dict[Folder, SplitFolder]:
    """Map each folder to its split. The result is empty if no level names splits."""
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


class Listed(NamedTuple):
    """The rows of one split, and the path of the file that lists them, if any."""

    path: str
    rows: list[int]
    left_out: list[LeftOut]  # why some of its lines give no row


def is_list(path: str) -> bool:
    """Return whether a file is named like a split's list, such as train.txt."""
    stem, extension = posixpath.splitext(posixpath.basename(path))
    names_split = bool(naming.split_in(stem)[0]) or "trainval" in stem.lower()
    return extension.lower() in (".txt", ".lst") and names_split


def _finder(images: Sequence[str]) -> Callable[[str], list[int]]:
    """Return a function from a list's line to its rows, by the end of their path or folder."""
    stems = [posixpath.splitext(path)[0] for path in images]

    @functools.cache
    def by_ending(depth: int, of_folders: bool) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, path in enumerate(map(posixpath.dirname, stems) if of_folders else stems):
            rows["/".join(path.split("/")[-depth:])].append(row)
        return dict(rows)

    def find(line: str) -> list[int]:
        for cell in dict.fromkeys([line, line.split()[0]]):  # a mask's path may follow
            parts = [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".")]
            if parts and naming.looks_like_image(parts[-1]):
                parts[-1] = posixpath.splitext(parts[-1])[0]
            for start in range(len(parts)):  # the path may be from another machine
                rows = by_ending(len(parts) - start, False).get("/".join(parts[start:]), [])
                if len(rows) == 1:
                    return rows
            if parts and (rows := by_ending(len(parts), True).get("/".join(parts), [])):
                return rows
        return []

    return find


def _split_names(paths: Sequence[str]) -> dict[str, str]:
    """Name the split of each list, with its folder as a prefix if file names repeat."""
    depth = min(path.count("/") for path in paths)
    stems = {
        path: posixpath.splitext(path)[0].split("/") for path in paths if path.count("/") == depth
    }
    kept = 1 if len({parts[-1] for parts in stems.values()}) == len(stems) else 2
    names = {path: "_".join(parts[-kept:]) for path, parts in stems.items()}
    splits = naming.split_names(names.values())
    return {path: splits[name] for path, name in names.items()}


def _remove_leaks(listed: dict[str, Listed], images: Sequence[str]) -> None:
    """Remove the rows that are listed for both training and another split from both."""
    plain = {split: own for split, own in listed.items() if split.lower() in naming.SPLIT_NAMES}
    training = naming.find_split("train", plain)
    if training is None:
        return
    for split, own in plain.items():
        leaked = set(own.rows) & set(plain[training].rows)
        if split == training or not leaked:
            continue
        both = sorted(leaked)
        where = f"listed for both {training} and {split}"
        summary = f"{len(both):,} images are {where}, first {images[both[0]]}"
        for one in (own, plain[training]):
            one.rows[:] = [row for row in one.rows if row not in leaked]
            cases = (f"{images[row]} is {where}" for row in both)
            one.left_out.append(listing_each(summary, cases))


def of_lists(
    images: Sequence[str], others: Sequence[str], member: Callable[[str], Member]
) -> dict[str, Listed]:
    """Return the splits that list files among `others` define, with rows in list order."""
    paths = [path for path in others if is_list(path)]
    if not 0 < len(paths) <= _MOST_LISTS:
        return {}
    find = _finder(images)
    lines = {}
    for path in paths:
        found = [(number, k) for number, k in text_files.lines(member(path)) if k[0] != "#"]
        tried = found[:_LINES_TRIED]
        if tried and 2 * sum(1 for _, line in tried if find(line)) >= len(tried):
            lines[path] = found
    if not lines:
        return {}
    listed = {}
    for path, split in _split_names(list(lines)).items():
        rows = [find(line) for _, line in lines[path]]
        listed[split] = Listed(path, [row for some in rows for row in some], [])
        if missing := [line for line, some in zip(lines[path], rows, strict=True) if not some]:
            summary = (
                f"{len(missing):,} of the {len(rows):,} lines of {path} name no image or several, "
                f"first line {missing[0][0]}: {missing[0][1][:80]!r}"
            )
            cases = (f"{path}, line {k}: {line!r:.80} names no one image" for k, line in missing)
            listed[split].left_out.append(listing_each(summary, cases))
    _remove_leaks(listed, images)
    return listed
