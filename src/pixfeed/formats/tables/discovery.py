"""Discovery of a source's tables, and of the splits that they define."""

import collections
import contextlib
import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pixfeed.base.errors import DataError, PixfeedError, some_of
from pixfeed.data.schema import Assumption
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, may_hold, tree_of
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import ClassNames, NamedSplits, Rows, Split, joined_names
from pixfeed.formats.tables.image_table import ImageTable, TableOptions, Training

_USUAL = ("labels", "metadata", "annotations", "captions", "")
# The tables that Hugging Face, Roboflow and Tiny ImageNet store in each split's folder.
_IN_SPLIT_FOLDER = (
    "metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "_annotations.csv",
    "labels.csv", "annotations.csv", "val_annotations.txt",
)  # fmt: skip
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".txt", ".gz")
_MOST_TRIED = 64


def _listing(tree: Tree, path: str, options: TableOptions, split: str | None = None) -> ImageTable:
    *_, folder, name = ["", *path.split("/")]
    split = split or naming.split_in(name)[0]
    if not split and naming.is_split(folder):
        split = naming.split_in(folder)[0]
    return ImageTable(tree, path, options, split or naming.DEFAULT_SPLIT)


def _is_usual(name: str) -> bool:
    return naming.split_in(naming.stem(name))[1].lower() in _USUAL or name in _IN_SPLIT_FOLDER


def _in_folder(tree: Tree, folder: str, options: TableOptions) -> list[ImageTable]:
    """Return the files of a folder that may be tables."""
    names = [name for name in tree.entries(folder).files if name.lower().endswith(_SUFFIXES)]
    lists = [k for k in names if k.endswith(".txt") and (_is_usual(k) or naming.split_in(k)[0])]
    names = [*filter(naming.is_table, names), *(lists if len(lists) <= _MOST_TRIED else ())]
    names = sorted((name for name in names if not naming.is_note(name)), key=naming.natural)
    return [_listing(tree, posixpath.join(folder, name), options) for name in names]


def split_folders(tree: Tree, top: str) -> dict[str, str]:
    """Map splits to subfolder paths. The result is empty if none is named for a split."""
    names = naming.split_names(tree.entries(top).folders)
    has_words = any(naming.split_in(name)[0] for name in names)
    return {split: posixpath.join(top, name) for name, split in names.items() if has_words}


def _in_split_folders(tree: Tree, top: str, options: TableOptions) -> Iterator[ImageTable]:
    for split, folder in list(split_folders(tree, top).items())[:_MOST_TRIED]:
        paths = (posixpath.join(folder, name) for name in _IN_SPLIT_FOLDER)
        if path := next(filter(tree.is_file, paths), None):
            yield _listing(tree, path, options, split)


def _is_list_of_ids(listing: ImageTable, top: str) -> bool:
    """Return whether a table only lists ids of files under `top`, and so only gives a split."""
    is_here = (listing.first_file or "").startswith(posixpath.join(top, ""))
    return listing.name.endswith(".txt") and is_here and len(listing.table.head) == 1


def _lists_images(listing: ImageTable) -> bool:
    """Return whether a table lists images, even if they are missing or it is unreadable."""
    try:
        return bool(listing.first_file or (listing.file_column and naming.is_table(listing.name)))
    except PixfeedError as error:
        return "encoding=" in str(error) or listing.options[:2] != (None, None)


def _says_more_than_folders(listing: ImageTable, top: str) -> bool:
    """Return whether a table should be read, although its files may be in class folders."""
    if (first := listing.first_file) is None:
        return False
    folder = posixpath.dirname(first)
    name = posixpath.basename(folder)
    is_no_class = naming.split_in(name)[0] or naming.is_image_folder(name.rpartition("_")[2])
    if folder == listing.folder or is_no_class:
        return True
    if listing.folder == top:
        return naming.split_in(listing.name)[0] is not None and not split_folders(listing.tree, top)
    with contextlib.suppress(PixfeedError):
        return bool(listing.label.columns)
    return True


def of_labels(listings: Sequence[ImageTable], top: str) -> list[ImageTable]:
    """Choose the tables that list a folder's rows. An unusual name needs more evidence."""
    usual, others = [], []
    for listing in listings:
        stem = naming.stem(listing.name)
        if stem.isdigit() and listing.tree.is_folder(posixpath.join(top, stem)):
            usual.append(listing)  # img2dataset's: a table for each folder of files
        elif listing.folder == top and _is_usual(listing.name):
            if _lists_images(listing) and not _is_list_of_ids(listing, top):
                usual.append(listing)
        elif (
            len(listings) <= _MOST_TRIED
            and _says_more_than_folders(listing, top)
            and not _is_list_of_ids(listing, top)
        ):
            others.append(listing)
    covered = {listing.split for listing in usual}
    if usual:
        others = [it for it in others if it.split not in covered and naming.split_in(it.name)[0]]
    return usual + others


def _named(listings: Sequence[ImageTable]) -> list[ImageTable]:
    """Resolve tables that share a split: shards stay together, and variants get their own split.

    Of tables that are only other forms of each other, such as labels.csv and metadata.csv, the
    first is kept.
    """
    kept: list[ImageTable] = []
    first_stems: dict[str, str] = {}
    words = collections.Counter(listing.split for listing in listings)
    for listing in listings:
        stem = naming.stem(listing.name)
        unnumbered = re.sub(r"(^|[-_.])\d+(-of-\d+)?$", "", stem)
        first = first_stems.setdefault(listing.split, unnumbered)
        is_variant = words[listing.split] > 1 and naming.split_in(stem)[0] and first != unnumbered
        if is_variant or re.fullmatch(r"((train|val|test)\d+)+", stem):  # as VTAB's train800val200
            listing.split = stem
        elif first != unnumbered or (
            stem == first and any(it.split == listing.split for it in kept)
        ):
            continue
        kept.append(listing)
    return kept


Choose = Callable[[Sequence[ImageTable], str], list[ImageTable]]


def find(source: Source, options: TableOptions, choose: Choose) -> tuple[str, list[ImageTable]]:
    """Return the folder of a source's tables, and the tables there that `choose` picks."""
    if not may_hold(source, *_SUFFIXES):
        return "", []
    tree, top = tree_of(source, options.root)
    if source.folder is None and not tree.stamps:
        return "", [_listing(tree, file.path, options) for file in source.files]
    for folder in tree.unwrapped(top):
        found = choose(_in_folder(tree, folder, options), folder)
        if found := found or choose(list(_in_split_folders(tree, folder, options)), folder):
            return folder, _named(found)
    return top, []


def _training_beside(listing: ImageTable, others: Sequence[ImageTable]) -> ImageTable | None:
    if listing.split.startswith("train"):
        return None
    beside = {} if listing.tree.stamps else naming.splits_beside(Path(listing.path))
    paths = (path.as_posix() for path, _ in beside.values() if path.is_file())
    candidates = [*others, *(_listing(listing.tree, path, listing.options) for path in paths)]
    return next((other for other in candidates if other.split.startswith("train")), None)


def _passed_over(top: str, listings: Sequence[ImageTable]) -> list[Assumption]:
    """Report the tables that are not read, and the image folders that no table refers to."""
    tree = listings[0].tree
    read = {listing.path for listing in listings}
    tables = [
        it.name
        for it in _in_folder(tree, top, TableOptions())
        if it.path not in read and naming.is_table(it.name)
    ]
    firsts = [posixpath.dirname(it.first_file or "") for it in listings[:_MOST_TRIED]]
    are_in_splits = all(naming.split_in(posixpath.basename(first))[0] for first in firsts)
    folders = [
        name
        for name in tree.entries(top).folders
        if are_in_splits
        and not naming.split_in(name)[0]
        and any(map(naming.looks_like_image, tree.entries(posixpath.join(top, name)).files))
    ]
    assumptions = []
    if tables:
        what = f"passed over {some_of(tables, 3)}"
        assumptions.append(Assumption(what, "To read one, load that file"))
    if folders:
        what = f"passed over the images in {some_of(folders, 3)}"
        assumptions.append(Assumption(what, "To read them, load that folder"))
    return assumptions


def splits_of(
    top: str,
    listings: Sequence[ImageTable],
    rows: Callable[[ImageTable, str, Training], Rows],
    class_names: Callable[[ImageTable], Mapping[str, ClassNames]],
) -> NamedSplits:
    """Return the splits that some tables define.

    `rows` reads one split of one table, and must leave out the images of the training split.
    """
    groups = collections.defaultdict[str, list[ImageTable]](list)
    for listing in listings:
        listing.training = _training_beside(listing, listings)
        try:
            names = listing.splits.names
        except DataError:  # it is reported if its split is asked for
            if len(listings) == 1:
                raise
            names = [listing.split]
        for split in names:
            groups[split].append(listing)
    training = naming.find_split("train", groups)

    def read(split: str) -> list[Rows]:
        is_held_out = split in naming.SPLIT_NAMES and split not in (training, "extra")
        trained = [(it, training) for it in groups[training]] if training and is_held_out else []
        first, *rest = (rows(listing, split, trained) for listing in groups[split])
        assumptions = [*first.assumptions, *(_passed_over(top, listings) if top else ())]
        return [first.replace(assumptions=assumptions), *rest]

    def names_in(split: str) -> Mapping[str, ClassNames]:
        return joined_names([Rows({}, names=class_names(listing)) for listing in groups[split]])

    order = sorted(groups, key=lambda split: split != naming.DEFAULT_SPLIT)
    found = NamedSplits(
        {k: Split(functools.partial(read, k), functools.partial(names_in, k)) for k in order}
    )
    found.default = order[0] if len(order) == 1 else None
    return found
