"""Reads splits and classes from the folders that images lie in.

Classes are the folders' names, from all splits together, sorted by code point.
"""

import collections
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.formats.layouts.naming import DEFAULT_SPLIT, SPLIT_NAMES
from pixfeed.ops.corruption_names import CORRUPTIONS, LEVELS

NOT_CLASSES = ("images", "image", "imgs", "img", "img_align_celeba")
_CORRUPTED = {(name, str(level)) for name in CORRUPTIONS for level in LEVELS}
Parts = tuple[str, ...]


class Arrangement(NamedTuple):
    """`order` lists the images that count, split by split; `strays` lay beside class folders."""

    order: np.ndarray
    labels: np.ndarray
    splits: dict[str, tuple[int, int]]
    classes: list[str]
    strays: list[str]


def _wrappers(folders: Sequence[Parts], wrapper: str) -> int:
    """How many leading folders only wrap the data, as an archive's top folder does."""
    depth = 0
    while len({parts[depth : depth + 1] for parts in folders}) == 1 and len(folders[0]) > depth:
        name, leaf = folders[0][depth], any(len(parts) == depth + 1 for parts in folders)
        deeper = any(len(parts) > depth + 1 for parts in folders)
        if name.lower() in SPLIT_NAMES or folders[0][depth : depth + 2] in _CORRUPTED:
            break
        if leaf and name != wrapper and not (wrapper and deeper):
            break
        depth += 1
    return depth


def _split_depth(folders: Sequence[Parts]) -> int:
    inner = [parts for parts in folders if parts]
    if inner and all(parts[:2] in _CORRUPTED for parts in inner):
        return 2
    named = [parts for parts in inner if parts[0].lower() in SPLIT_NAMES]
    return int(bool(named) and (len(named) == len(inner) or any(len(parts) > 1 for parts in named)))


def arrange(
    paths: Sequence[str],
    empty: Iterable[str] = (),
    more_classes: Iterable[str] = (),
    wrapper: str = "",
) -> Arrangement:
    """`paths` are relative, with "/".

    `empty` folders and `more_classes` count for the numbering.
    """
    rows: dict[str, list[int]] = collections.defaultdict(list)
    for row, path in enumerate(paths):
        rows[path.rpartition("/")[0]].append(row)
    parts = {folder: tuple(filter(None, folder.split("/"))) for folder in (*rows, *empty)}
    filled = [parts[folder] for folder in rows]
    skip = _wrappers(filled, wrapper)
    depth = _split_depth([folder[skip:] for folder in filled])

    def place(folder: Parts) -> tuple[str, str | None]:
        split = "_".join(folder[skip : skip + depth]) if depth else DEFAULT_SPLIT
        return split, folder[skip + depth] if len(folder) > skip + depth else None

    found: dict[str, dict[str | None, list[int]]] = collections.defaultdict(dict)
    for folder, some in rows.items():
        split, name = place(parts[folder])
        found[split].setdefault(name, []).extend(some)
    strays = found.pop("", {}).get(None, [])
    for split, groups in found.items():
        if len(groups) == 1 and str(next(iter(groups))).lower() in NOT_CLASSES:
            found[split] = {None: groups.popitem()[1]}
        elif len(groups) > 1:
            strays += groups.pop(None, [])
    named = {name for groups in found.values() for name in groups if name is not None}
    if named:
        within = [parts[folder] for folder in empty if parts[folder][:skip] == filled[0][:skip]]
        named |= {name for split, name in map(place, within) if name and split in found} | {
            *more_classes
        }
    numbers = {name: k for k, name in enumerate(sorted(named))}
    order: list[int] = []
    labels: list[int] = []
    splits = {}
    for split in sorted(found, key=lambda name: (name.lower() != "train", name)):
        start = len(order)
        for name in sorted(found[split], key=str):
            order += sorted(found[split][name], key=lambda row: os.path.split(paths[row]))
            labels += [-1 if name is None else numbers[name]] * len(found[split][name])
        splits[split] = start, len(order)
    return Arrangement(
        np.array(order, np.int64),
        np.array(labels, np.int64),
        splits,
        [*numbers],
        [paths[k] for k in strays],
    )
