"""A CSV or TSV file of image file names and labels, and perhaps splits.

Integer labels keep their values. Names are numbered in sorted order, over all splits.
"""

import functools
import os
import unicodedata
from pathlib import Path

import numpy as np

from pixfeed.base.errors import DataError, warn
from pixfeed.base.files import PathLike
from pixfeed.base.stamps import Stamp
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.encoded import LooseFiles
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.archives import encode_names
from pixfeed.formats.containers.members import Member, path_named_in, stamps_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.layouts.csv_rows import Row, read_rows
from pixfeed.formats.registry import Splits
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter

_SUFFIXES = (".csv", ".tsv")
_USUAL = ("labels", "metadata", "annotations", "")
_NO_LABEL = ("", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null")


def _tables(source: Source) -> list[Member]:
    if source.folder is None:
        return list(source.files)
    found = [file for file in source.files if file.name.lower().endswith(_SUFFIXES)]
    return [f for f in found if naming.split_in(naming.stem(f.name))[1].lower() in _USUAL]


def _siblings(table: Member) -> list[Member]:
    """Loading test.csv alone must number its classes as train.csv does."""
    split = naming.split_in(table.name)[0]
    beside = (
        Path(table.path).with_name(table.name.replace(split, n))
        for n in naming.SPLIT_NAMES
        if split
    )
    return [Member.of(path) for path in beside if path.is_file()]


def _paths(table: Member, rows: list[Row], root: PathLike | None) -> list[str]:
    """Files are looked for beside the table or in a usual subfolder, with or without a suffix."""
    here = os.path.dirname(table.path)
    usual = ("", naming.stem(table.name), naming.split_in(table.name)[0] or "", "images", "img")
    folders = (
        [os.path.abspath(root)] if root is not None else [os.path.join(here, sub) for sub in usual]
    )
    ways = [
        (folder, suffix) for suffix in ("", ".jpg", ".png", ".jpeg", ".JPEG") for folder in folders
    ]
    paths = []
    for row in rows:
        spellings = dict.fromkeys(
            [row.file, *(unicodedata.normalize(f, row.file) for f in ("NFC", "NFD"))]
        )
        tries = ((way, os.path.join(way[0], name + way[1])) for way in ways for name in spellings)
        if (found := next((t for t in tries if os.path.isfile(t[1])), None)) is None:
            raise DataError(
                f"{table.path}, line {row.line}: there is no file {row.file[:200]!r} in "
                f"{folders[0]}. If the images are elsewhere, pass root=."
            )
        ways.insert(0, ways.pop(ways.index(found[0])))
        paths.append(os.path.normpath(found[1]) if root else path_named_in(table, found[1]))
    return paths


def _numbers(rows: dict[Member, list[Row]]) -> tuple[dict[str, int], list[str]]:
    """What each label's text stands for, and the class names if labels are not integers."""
    first = {row.label: (table, row) for table, some in rows.items() for row in reversed(some)}
    whole = {text: text_files.whole_number(text) for text in first if text not in _NO_LABEL}
    words = sorted(text for text, number in whole.items() if number is None)
    if not words:
        return {text: number or 0 for text, number in whole.items()}, []
    if len(words) < len(whole) / 2:
        table, row = first[words[0]]
        raise DataError(
            f"{table.path}, line {row.line}: "
            f"the label {row.label!r} is not an integer like the rest"
        )
    classes = sorted(text for text in first if text)
    return {text: k for k, text in enumerate(classes)}, classes


def _warn_of_twins(path: str, classes: list[str]) -> None:
    """Names that differ only in case, width or a stray mark were probably meant as one."""
    seen: dict[str, str] = {}
    for name in classes:
        bare = unicodedata.normalize("NFKC", name).casefold().strip(" .,;*\0")
        if (twin := seen.setdefault(bare, name)) != name:
            return warn(f"{path} has the classes {twin!r} and {name!r}, which are kept apart")
    return None


def _dataset(entry: CacheEntry, split: str) -> Dataset:
    classes = entry.notes["classes"]
    _warn_of_twins(entry.watched[0].path, classes)
    paths, labels = (
        entry.columns[k].between(*entry.notes["splits"][split]) for k in ("path", "label")
    )
    columns = {"image": LooseFiles(paths), "label": labels}
    return from_columns(columns, classes={"label": classes}, paths=paths, watched=entry.watched)


def detect(source: Source) -> bool:
    if source.folder is not None:
        return any(map(_lists_images, _tables(source)))
    texts = (
        file.name.lower().endswith((*_SUFFIXES, ".csv.gz")) or _lists_images(file)
        for file in source.files
    )
    return not source.is_in_archive and bool(source.files) and all(texts)


def _lists_images(file: Member) -> bool:
    text = file.head.decode("ascii", "ignore").lower()
    text = (
        text.replace("\0", "")
        if text.count("\0") in range(len(text) // 3, len(text) * 2 // 3)
        else text
    )
    heads = text.partition("\n")[0]
    named = "label" in heads and any(word in heads for word in ("file", "image", "path", "id"))
    return "\0" not in text and (named or any(suffix in text for suffix in naming.IMAGE_SUFFIXES))


def read(
    source: Source,
    *,
    root: PathLike | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
) -> Splits:
    chosen = _tables(source) or [f for f in source.files if f.name.lower().endswith(_SUFFIXES)]
    if not chosen:
        raise DataError(f"{source.name} holds no CSV or TSV file")
    everything = list(dict.fromkeys([*chosen, *(other for t in chosen for other in _siblings(t))]))

    def build(writer: ShardWriter, _: list[Stamp]) -> Json:
        rows = {table: read_rows(table, file_column, label_column) for table in everything}
        numbers, classes = _numbers(rows)
        groups: dict[str, list[tuple[str, int]]] = {}
        for table in chosen:
            default = naming.split_in(table.name)[0] or naming.DEFAULT_SPLIT
            for row, path in zip(rows[table], _paths(table, rows[table], root), strict=True):
                groups.setdefault(row.split.lower() or default, []).append(
                    (path, numbers.get(row.label, -1))
                )
        if not groups:
            raise DataError(f"{chosen[0].path} has no rows")
        splits = {}
        for split, found in groups.items():
            splits[split] = writer.rows, writer.rows + len(found)
            paths, labels = zip(*found, strict=True)
            writer.append({"path": encode_names(paths), "label": np.array(labels, np.int64)})
        return {"splits": splits, "classes": classes}

    identity = len(chosen), root and os.path.abspath(root), file_column, label_column
    entry = cached("csv", identity, stamps_of(everything), build)
    return {split: functools.partial(_dataset, entry, split) for split in entry.notes["splits"]}
