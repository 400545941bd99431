"""Reads tables that list image files: CSV, TSV, list files, JSON Lines, Parquet and DataFrames."""

import os
import posixpath
from collections.abc import Sequence
from typing import Any, Literal

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.base.system import absolute
from pixfeed.formats.containers.archives import is_archive
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.containers.trees import Tree, checked_root
from pixfeed.formats.layouts import naming
from pixfeed.formats.readers import folders
from pixfeed.formats.rows import NamedSplits, Splits
from pixfeed.formats.tables import discovery
from pixfeed.formats.tables.image_table import ImageTable, TableOptions
from pixfeed.formats.tables.structured import Frame


def _may_be_table(member: Member) -> bool:
    """Guess whether a file is a table, from its name or its first bytes in any encoding."""
    text = member.head.decode("ascii", "ignore").replace("\0", "").lower()
    header = text.partition("\n")[0]
    has_header = "label" in header and any(
        word in header for word in ("file", "image", "path", "id")
    )
    is_text = b"\0\0\0" not in member.head and not is_archive(member)
    names_images = has_header or any(suffix in text for suffix in naming.IMAGE_SUFFIXES)
    return naming.is_table(member.name) or (
        is_text and (names_images or member.name.endswith(".txt"))
    )


def _splits(top: str, listings: Sequence[ImageTable]) -> NamedSplits:
    return discovery.splits_of(top, listings, ImageTable.rows, lambda listing: listing.label.names)


def detect(source: Source, root: PathLike | None = None, file_column: str | None = None) -> bool:
    if source.folder is None and not source.archives:
        has_loose_files = bool(source.files) and not source.is_in_archive
        return has_loose_files and all(map(_may_be_table, source.files))
    options = TableOptions(checked_root(root), file_column)
    _, listings = discovery.find(source, options, discovery.of_labels)
    return bool(listings)


def read(
    source: Source,
    *,
    root: PathLike | None = None,
    file_column: str | None = None,
    label_column: str | Sequence[str] | Literal[False] | None = None,
    label_separator: str | Literal[False] | None = None,
    classes: Any = None,
) -> Splits:
    options = TableOptions(
        checked_root(root), file_column, label_column, label_separator, bool(classes)
    )
    top, listings = discovery.find(source, options, discovery.of_labels)
    if not listings:
        top, listings = discovery.find(source, options, lambda found, _: list(found))
    if not listings:
        raise DataError(f"{source.name} holds no CSV, TSV, JSON Lines or Parquet file")
    splits = _splits(top, listings)
    if not top:
        return splits
    tree = listings[0].tree
    # A split that no table lists, such as a competition's test images, is read from its folder.
    for split, folder in discovery.split_folders(tree, top).items():
        word = naming.split_in(posixpath.basename(folder))[0]
        firsts = (listing.first_file or "" for listing in listings)
        is_listed = any(first.startswith(f"{folder}/") for first in firsts)
        is_new = word and not naming.find_split(word, splits) and not is_listed
        if is_new and (unlisted := folders.split_in(source, tree, folder)):
            splits[split] = unlisted
    return splits


def read_frame(
    frame: Any,
    *,
    root: PathLike | None = None,
    file_column: str | None = None,
    label_column: str | Sequence[str] | Literal[False] | None = None,
    label_separator: str | Literal[False] | None = None,
    classes: Any = None,
) -> Splits:
    options = TableOptions(
        checked_root(root or os.curdir), file_column, label_column, label_separator, bool(classes)
    )
    path = posixpath.join(absolute(os.curdir), "")
    return _splits("", [ImageTable(Tree(), path, options, naming.DEFAULT_SPLIT, Frame(frame))])
