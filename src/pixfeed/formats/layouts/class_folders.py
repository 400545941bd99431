"""Reads splits and classes from the folders that images lie in.

Classes are the folders' names, from all splits together, sorted by code point.
"""

import collections
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError, some_of
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.layouts import folder_splits, naming, numbering
from pixfeed.formats.layouts.folder_splits import Parts

_BY_DEPTH = ("class_depth",)
_PAIRING = "To pair them with the images, pass format='masks', or use pf.files and with_roles"
_MASK_ENDING = re.compile(r"[-_](mask|seg|segmentation|label|gt)$", re.IGNORECASE)
# For each split and class (None for no class), the numbers of its paths.
Groups = dict[str, dict[str | None, list[int]]]


class Arrangement(NamedTuple):
    """`order` lists the images that count, split by split."""

    order: np.ndarray
    labels: np.ndarray
    splits: dict[str, tuple[int, int]]
    classes: list[str]
    assumptions: list[Assumption]


class Surroundings(NamedTuple):
    """What counts for the numbering, though it holds none of the images."""

    empty: Sequence[str] = ()  # folders with nothing in them
    split: str = naming.DEFAULT_SPLIT  # what the root is called, if it is one split of several
    siblings: Mapping[str, Collection[str]] = {}  # the classes of those other splits
    archive: str = ""  # the name of the archive, which its top folder may repeat


def _parts(folder: str) -> Parts:
    return tuple(filter(None, folder.split("/")))


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


class _Arranger:
    def __init__(self, paths: Sequence[str], around: Surroundings, depth: int | None) -> None:
        self.paths, self.around, self.chosen_depth = paths, around, depth
        self.depth = 1 if depth is None else depth
        self.assumptions: list[Assumption] = []
        by_folder = collections.defaultdict(list)
        for row, path in enumerate(paths):
            by_folder[path.rpartition("/")[0]].append(row)
        self.rows: dict[Parts, list[int]] = {_parts(k): v for k, v in by_folder.items()}

    def assume(self, what: str, remedy: str = "", arguments: Sequence[str] = _BY_DEPTH) -> None:
        self.assumptions.append(Assumption(what, remedy, arguments))

    def leave_out_masks(self) -> None:
        masks = folder_splits.annotation_folders(self.rows) if self.chosen_depth is None else set()
        for parts in list(self.rows) if masks else ():
            if any(parts[:depth] in masks for depth in range(1, len(parts) + 1)):
                del self.rows[parts]
        if masks:
            listed = some_of(sorted("/".join(parts) for parts in masks), 3)
            what = f"the files in {listed} are taken for masks, and left out"
            self.assume(what, f"{_PAIRING}; if they are a class, pass class_depth=1")

    def places(self) -> dict[Parts, tuple[str, Parts]]:
        """For each folder, empty ones too, its split and its path below that."""
        filled = list(self.rows)
        skip = folder_splits.wrappers(filled, self.around.archive)
        if self.depth > 1:  # a class's name may start with a folder that all share
            skip = min(skip, max(0, min(map(len, filled)) - self.depth))
        found = folder_splits.split_folders([parts[skip:] for parts in filled])
        self.has_splits = found is not None
        places = {p: found[p[skip:]] if found else (naming.DEFAULT_SPLIT, p[skip:]) for p in filled}
        # An empty folder takes the split of a filled one that it lies beside.
        parents = {p[: len(p) - len(rest)]: split for p, (split, rest) in places.items() if rest}
        for parts in map(_parts, self.around.empty):
            if parts[: -self.depth] in parents:
                places[parts] = parents[parts[: -self.depth]], parts[-self.depth :]
        return places

    def grouped(self, places: Mapping[Parts, tuple[str, Parts]]) -> Groups:
        groups: Groups = collections.defaultdict(dict)
        below = collections.defaultdict(set)
        for folder, rows in self.rows.items():
            split, rest = places[folder]
            name = "/".join(rest[: self.depth]) if 0 < self.depth <= len(rest) else None
            groups[split].setdefault(name, []).extend(rows)
            inner = [k for k in rest[self.depth :] if k != name and not naming.is_image_folder(k)]
            if inner:
                below[name].add(inner[0])
        if below and self.depth:
            name = min(below, key=str)
            self.assume(
                f"the class folders have subfolders, such as {name}/{min(below[name])}, which "
                "are not told apart",
                "Pass class_depth=2 if they are classes, or class_depth=1 if not; if the upper "
                "folders are splits, load one of them",
            )
        return groups

    def by_file_names(self, groups: Groups) -> Groups:
        """With no folders for splits, the Hub looks for them in the files' names."""
        found: Groups = collections.defaultdict(dict)
        for name, rows in groups[naming.DEFAULT_SPLIT].items():
            for row in rows:
                stem = _stem(self.paths[row])
                word = None if name and stem.startswith(name) else naming.split_in(stem)[0]
                found[word or ""].setdefault(name, []).append(row)
        words = sorted(filter(None, found))
        if len(words) > 1 and "" not in found:
            return found
        if "train" in words and len(words) > 1:
            what = f"some files are named for the splits {some_of(words, 4)}, but all are in one"
            self.assume(what, "Choose among them with a glob", ())
        return groups

    def leave_out_strays(self, groups: Groups) -> None:
        strays = groups.pop("", {}).get(None, [])
        for split, classes in groups.items():
            only = next(iter(classes)) if len(classes) == 1 else None
            if only is not None and naming.is_image_folder(only):
                groups[split] = {None: classes[only]}
            elif len(classes) > 1:
                strays += classes.pop(None, [])
        if strays:
            self.assume(
                f"passed over {len(strays)} images in no class folder, such as "
                f"{self.paths[strays[0]]}",
                "To take all images without labels, pass class_depth=0",
                (),
            )

    def class_names(self, groups: Groups, places: Mapping[Parts, tuple[str, Parts]]) -> list[str]:
        """Also takes the labels from any split whose folders turn out to be no classes."""
        keys = {split: split if self.has_splits else self.around.split for split in groups}
        if len(set(keys.values())) < len(keys):
            keys = {split: split for split in groups}
        named = {keys[split]: {name for name in groups[split] if name} for split in groups}
        if not any(named.values()):
            return []
        named = {**self.around.siblings, **named}  # type: ignore[dict-item]
        skipped = numbering.unlabelled(named) if self.chosen_depth is None else set()
        for split in (split for split in groups if keys[split] in skipped):
            names = sorted(named[keys[split]])
            if len(names) > 1 or not numbering.is_placeholder(names[0], keys[split]):
                self.assume(
                    f"{keys[split]!r} has only {some_of(names, 3)}, which no other split has, so "
                    "its labels are -1",
                    "If those are classes, pass class_depth=1",
                )
            groups[split] = {None: [row for rows in groups[split].values() for row in rows]}
        classes = {name for split, own in named.items() if split not in skipped for name in own}
        empty = {"/".join(rest) for split, rest in (places[p] for p in places.keys() - self.rows)}
        if added := sorted(empty - classes):
            what = f"the empty folders {some_of(added, 3)} count as classes"
            self.assume(what, "Remove them, or pass classes=", ("classes", "class_depth"))
        return sorted(classes | empty)

    def doubts(self, groups: Groups, classes: list[str]) -> Iterator[Assumption]:
        """What is read in the usual way, but looks as if it were meant otherwise."""
        words = [naming.split_in(name)[0] for name in classes]
        odd = [
            name
            for name in classes
            if naming.is_image_folder(name)
            or (name.lower() in naming.SPLIT_NAMES and (name != "train" or len(classes) < 5))
            or all(words)
        ]
        if odd:
            what = f"the folders {some_of(odd, 3)} are taken for classes"
            remedy = "If that is right, pass class_depth=1; if not, load the folder that you mean"
            yield Assumption(what, remedy, ("class_depth", "classes"))
        if all(map(str.isdecimal, classes)) and classes != sorted(classes, key=int):
            what = 'the class folders are sorted as text, so "10" comes before "2"'
            remedy = "To number them as they are named, pass classes=[str(k) for k in range(N)]"
            yield Assumption(what, remedy, ("classes",))
        if example := self._mask_among(groups):
            what = f"files such as {example} look like masks of other images, but are rows too"
            yield Assumption(what, _PAIRING, _BY_DEPTH)

    def _mask_among(self, groups: Groups) -> str | None:
        """An image that has the name of another, and a folder, ending or type that masks have."""
        for classes in groups.values():
            paths = [self.paths[row] for rows in classes.values() for row in rows]
            whole = collections.Counter(os.path.splitext(path)[0] for path in paths)
            twins = [path for path in paths if whole[os.path.splitext(path)[0]] > 1]
            for name in whole:
                if (ending := _MASK_ENDING.search(name[-16:])) and name[: -len(ending[0])] in whole:
                    return name
            if 2 * len(twins) > len(paths):
                return max(twins)
            for name in (
                name for name in classes if name and folder_splits.is_annotation_folder(name)
            ):
                own = {_stem(self.paths[row]) for row in classes[name]}
                others = (rows for other, rows in classes.items() if other != name)
                if any(own == {_stem(self.paths[row]) for row in rows} for rows in others):
                    return self.paths[classes[name][0]]
        return None


def arrange(paths: Sequence[str], around: Surroundings, class_depth: int | None) -> Arrangement:
    """`paths` are relative, with "/"."""
    arranger = _Arranger(paths, around, class_depth)
    arranger.leave_out_masks()
    places = arranger.places()
    groups = arranger.grouped(places)
    if not arranger.has_splits:
        groups = arranger.by_file_names(groups)
    arranger.leave_out_strays(groups)
    classes = arranger.class_names(groups, places)
    if arranger.depth > 1 and not classes:
        raise ConfigError(f"class_depth={class_depth}, but no image lies so deep, as in {paths[0]}")
    numbers = {name: number for number, name in enumerate(classes)}
    order: list[int] = []
    labels: list[int] = []
    splits = {}
    for split in sorted(groups, key=lambda name: (name.lower() != "train", name)):
        start = len(order)
        for name in sorted(groups[split], key=str):
            order += sorted(groups[split][name], key=lambda row: os.path.split(paths[row]))
            labels += [-1 if name is None else numbers[name]] * len(groups[split][name])
        splits[split] = start, len(order)
    assumptions = [*arranger.assumptions, *arranger.doubts(groups, classes)]
    return Arrangement(
        np.array(order, np.int64), np.array(labels, np.int64), splits, classes, assumptions
    )
