"""Tables that list image files: CSV, TSV, list files, JSON Lines, Parquet and DataFrames.

This finds the tables of a source and their splits. `tables` reads each.
"""

import collections
import contextlib
import functools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

from pixfeed.base.errors import DataError, PixfeedError, some_of
from pixfeed.base.files import PathLike
from pixfeed.dataset.build import concat
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers.archives import is_archive
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.readers import folders
from pixfeed.formats.registry import NamedSplits, Splits
from pixfeed.formats.tables.listing import Listing, Options, table_in
from pixfeed.formats.tables.structured import Frame

_USUAL = ("labels", "metadata", "annotations", "")
# The tables that lie in each split's own folder, in Hugging Face's, Roboflow's and Tiny ImageNet's.
_IN_SPLIT_FOLDER = (
    "metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "labels.csv",
    "val_annotations.txt",
)  # fmt: skip
_MOST_TRIED = 64


def _listing(member: Member, options: Options, split: str | None = None) -> Listing:
    split = split or naming.split_in(member.name)[0] or naming.DEFAULT_SPLIT
    return Listing(table_in(member, options), member, options, split)


def _first_file(listing: Listing) -> Path | None:
    with contextlib.suppress(PixfeedError):
        if found := listing.first_file(listing.file_column):
            return Path(found)
    return None


def _is_usual(member: Member) -> bool:
    is_named = naming.split_in(naming.stem(member.name))[1].lower() in _USUAL
    return naming.is_table(member.name) and (is_named or member.name in _IN_SPLIT_FOLDER)


def _mentions_images(member: Member) -> bool:
    """By its first bytes, in whatever encoding: a table whose files are missing is still one."""
    text = member.head.decode("ascii", "ignore").replace("\0", "").lower()
    heads = text.partition("\n")[0]
    is_headed = "label" in heads and any(word in heads for word in ("file", "image", "path", "id"))
    is_text = "\0\0\0" not in member.head.decode("latin-1") and not is_archive(member)
    return is_text and (is_headed or any(suffix in text for suffix in naming.IMAGE_SUFFIXES))


def _in_folder(source: Source, options: Options) -> list[Listing]:
    """A table with an unusual name counts only if it tells what the folders do not."""
    assert source.folder is not None
    usual, others = [], []
    has_split_folders = any(naming.split_in(folder.name)[0] for folder in source.subfolders)
    files = [f for f in source.files if not naming.is_note(f.name) and f.size]
    tables = [
        f
        for f in files
        if naming.is_table(f.name)
        or (f.name.endswith(".txt") and (naming.split_in(f.name)[0] or _is_usual_list(f)))
    ]
    for member in tables:
        listing = _listing(member, options)
        if (
            naming.stem(member.name).isdigit()
            and (source.folder / naming.stem(member.name)).is_dir()
        ):
            usual.append(listing)  # img2dataset's: a table for each folder of files
        elif _is_usual(member):
            is_told = options.root is not None or options.file_column is not None
            usual += (
                [listing] if is_told or _mentions_images(member) or _first_file(listing) else []
            )
        elif len(tables) <= _MOST_TRIED and (first := _first_file(listing)):
            parent = first.parent.name
            is_flat = first.parent == source.folder or naming.is_image_folder(
                parent.rpartition("_")[2]
            )
            is_split = naming.split_in(member.name)[0] is not None
            if is_flat or naming.split_in(parent)[0] or (is_split and not has_split_folders):
                others.append(listing)
    covered = {listing.split for listing in usual}
    return usual + [
        it
        for it in others
        if it.split not in covered
        and (not usual or naming.split_in(it.table.name.rpartition("/")[2])[0])
    ]


def _is_usual_list(member: Member) -> bool:
    return naming.stem(member.name).lower() in _USUAL


def _table_of(folder: Path) -> Member | None:
    return next((Member.of(folder / n) for n in _IN_SPLIT_FOLDER if (folder / n).is_file()), None)


def _split_folders(source: Source) -> dict[str, Path]:
    names = naming.split_names(folder.name for folder in source.subfolders)
    has_words = any(naming.split_in(name)[0] for name in names)
    return {names[folder.name]: folder for folder in source.subfolders if has_words}


def _in_split_folders(source: Source, options: Options) -> list[Listing]:
    tables = ((split, _table_of(folder)) for split, folder in _split_folders(source).items())
    listings = [_listing(member, options, split) for split, member in tables if member]
    return [it for it in listings if _first_file(it) and not _adds_nothing_to_folders(it)]


def _adds_nothing_to_folders(listing: Listing) -> bool:
    """Whether it has no label, though its files lie in class folders."""
    first, table = _first_file(listing), Path(listing.table.name)
    in_class = (
        first and first.parent != table.parent and not naming.is_image_folder(first.parent.name)
    )
    with contextlib.suppress(PixfeedError):
        return bool(in_class) and listing.options.label_column is None and not listing.label_columns
    return False


def _listings(source: Source, options: Options) -> list[Listing]:
    if source.folder is None:
        return [_listing(member, options) for member in source.files]
    return _in_folder(source, options) or _in_split_folders(source, options)


def _named(listings: Sequence[Listing]) -> list[Listing]:
    """Of several tables for one split, shards stay together and variants get their own names.

    Of those that are only other forms of one table, such as labels.csv and metadata.csv, the first
    is kept.
    """
    kept: list[Listing] = []
    first_stems: dict[str, str] = {}
    words = collections.Counter(listing.split for listing in listings)
    for listing in listings:
        stem = naming.stem(os.path.basename(listing.table.name))
        unnumbered = re.sub(r"(^|[-_.])\d+(-of-\d+)?$", "", stem)
        first = first_stems.setdefault(listing.split, unnumbered)
        if re.fullmatch(r"((train|val|test)\d+)+", stem) or (
            words[listing.split] > 1 and naming.split_in(stem)[0] and first != unnumbered
        ):  # as VTAB's train800 and train800val200
            listing.split = stem
        elif first != unnumbered or (
            stem == first and any(it.split == listing.split for it in kept)
        ):
            continue
        kept.append(listing)
    return kept


def _beside(listing: Listing) -> list[Listing]:
    """Loading test.csv, or test/metadata.csv, alone must number its classes as train's does."""
    path = Path(listing.table.name)
    files = [(other, None) for other in naming.siblings(path) if other.is_file()]
    tables = (
        (folder / path.name, naming.split_in(folder.name)[0])
        for folder in naming.siblings(path.parent)
    )
    found = [*files, *((table, split) for table, split in tables if table.is_file())]
    return [_listing(Member.of(table), listing.options, split) for table, split in found]


def _classes_in_folders(table: Path) -> dict[str, Collection[str]]:
    """Tiny ImageNet labels one split by a table, and another by class folders."""
    plain = [
        folder
        for folder in naming.siblings(table.parent)
        if folder.is_dir() and not _table_of(folder)
    ]
    return {folder.name: folders.class_folders(folder, 1) for folder in plain}


def _joined(parts: Sequence[Listing], split: str, doubts: Sequence[Assumption]) -> Dataset:
    datasets = [listing.dataset(split) for listing in parts]
    return assuming(datasets[0] if len(datasets) == 1 else concat(datasets), doubts)


def _splits(listings: Sequence[Listing], doubts: Sequence[Assumption] = ()) -> NamedSplits:
    groups = collections.defaultdict(list)
    for listing in listings:
        try:
            names = listing.splits()
        except DataError:  # it is reported if its split is asked for
            if len(listings) == 1:
                raise
            names = [listing.split]
        for split in names:
            groups[split].append(listing)
    order = sorted(groups, key=lambda split: split != naming.DEFAULT_SPLIT)
    return NamedSplits({s: functools.partial(_joined, groups[s], s, doubts) for s in order})


def _stray_folders(source: Source, used: Collection[Path]) -> list[Assumption]:
    """Where tables list the images of splits' folders: those that lie in any other folder."""
    if not used or not all(naming.split_in(folder.name)[0] for folder in used):
        return []
    strays = [
        folder.name
        for folder in source.subfolders
        if not naming.split_in(folder.name)[0] and Source.at(folder).has_images
    ]
    what = f"passed over the images in {some_of(strays, 3)}"
    return [Assumption(what, "To read them, load that folder")] if strays else []


def _from_folder(folder: Path) -> Dataset:
    return next(iter(folders.read(Source.at(folder)).values()))()


def detect(source: Source) -> bool:
    if source.is_in_archive:
        return False
    if source.folder is not None:
        return bool(_listings(source, Options()))
    return bool(source.files) and all(
        naming.is_table(f.name) or _mentions_images(f) for f in source.files
    )


def read(
    source: Source,
    *,
    root: PathLike | None = None,
    file_column: str | None = None,
    label_column: str | Sequence[str] | Literal[False] | None = None,
    label_separator: str | None = None,
    encoding: str | None = None,
) -> Splits:
    options = Options(root, file_column, label_column, label_separator, encoding)
    found = _listings(source, options)
    found = found or [_listing(f, options) for f in source.files if naming.is_table(f.name)]
    if not found:
        raise DataError(f"{source.name} holds no CSV, TSV, JSON Lines or Parquet file")
    listings = _named(found) if source.folder else found
    read_here = {listing.table.name for listing in listings}
    unread = [
        f.name
        for f in source.files
        if naming.is_table(f.name) and f.path not in read_here and not naming.is_note(f.name)
    ]
    doubts = (
        [Assumption(f"passed over {some_of(unread, 3)}", "To read one, load that file")]
        if unread
        else []
    )
    for listing in listings:
        table = Path(listing.table.name)
        others = {it.table.name: it for it in (*_beside(listing), *listings) if it is not listing}
        listing.beside = list(others.values())
        listing.folder_classes = functools.partial(_classes_in_folders, table)
    used = {first.parent for listing in listings[:_MOST_TRIED] if (first := _first_file(listing))}
    splits = _splits(listings, [*doubts, *_stray_folders(source, used)])
    splits.default = next(iter(splits)) if len(splits) == 1 else None
    # A split that no table lists, such as a competition's test images, is read from its folder.
    for split, folder in _split_folders(source).items():
        word = naming.split_in(folder.name)[0]
        is_listed = any(path.is_relative_to(folder) for path in used) or naming.find_split(
            word or split, splits
        )
        if word and not is_listed and folders.detect(Source.at(folder)):
            splits[split] = functools.partial(_from_folder, folder)
    return splits


def read_frame(frame: Any, **options: Any) -> Splits:
    return _splits([Listing(Frame(frame), None, Options(**options), naming.DEFAULT_SPLIT)])
