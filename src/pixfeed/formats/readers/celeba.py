"""Reads aligned CelebA: a folder or zip of images, and whichever tables are beside it."""

import functools
import os

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.data.columns import ArrayColumn
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.readers import folders
from pixfeed.formats.rows import Rows, Splits
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter

_PARTITION, _IMAGES = "list_eval_partition.txt", "img_align_celeba"
_SPLITS = ("train", "validation", "test")
_TABLES = {
    "attributes": "list_attr_celeba.txt",
    "landmarks": "list_landmarks_align_celeba.txt",
    "bbox": "list_bbox_celeba.txt",
    "identity": "identity_CelebA.txt",
}


def _table(member: Member) -> CacheEntry:
    """Parse a table into the cache, with its rows sorted by file name and its header as a note."""

    def build(writer: ShardWriter, _: object) -> Json:
        names: list[str] = []
        rows = []
        header = []
        for number, line in text_files.lines(member):
            name, *cells = line.split()
            if not names and "." not in name:  # the count line or the names line
                header = line.split()
                continue
            try:
                rows.append(np.array(cells, np.int32))
            except (ValueError, OverflowError):
                cells = []
            if not cells or len(cells) != len(rows[0]):
                raise DataError(
                    f"{member.path}, line {number}: not a name and a full row of integers"
                )
            names.append(name)
        if not names:
            raise DataError(f"{member.path} is empty")
        order = np.argsort(names)
        writer.append({"name": np.array(names)[order], "values": np.array(rows)[order]})
        return {"header": header}

    return cached("celeba", member.offset, member.stamps, build)


def _find(wanted: np.ndarray, among: np.ndarray, where: str) -> np.ndarray:
    order = np.argsort(among)
    rows = order[np.minimum(np.searchsorted(among, wanted, sorter=order), len(among) - 1)]
    if len(missing := wanted[among[rows] != wanted]):
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise DataError(f"{where} lacks {missing[0]}{more}")
    return np.asarray(rows)


def _rows(source: Source, partition: Member, number: int) -> Rows:
    beside = os.path.join(os.path.dirname(partition.path), _IMAGES)
    path = next((p for p in (beside, f"{beside}.zip") if os.path.exists(p)), None)
    if path is None:
        raise DataError(f"{beside}.zip is missing; put it, or its folder, beside {_PARTITION}")
    images = folders.only(Source.at(path))
    assert images.paths is not None
    parts = _table(partition).columns
    wanted = parts["name"].values()[parts["values"].values()[:, 0] == number]
    found = [os.path.basename(p.rpartition("::")[2]) for p in images.paths.values().tolist()]
    picked = _find(wanted, np.array(found), path)
    columns = {"image": images.columns["image"], "label": ArrayColumn(np.full(len(found), -1))}
    classes = {}
    for column, name in _TABLES.items():
        if member := source.named(name):
            table = _table(member)
            rows = _find(wanted, table.columns["name"].values(), member.path)
            values = np.zeros((len(found), *table.columns["values"].spec.shape), np.int64)
            values[picked] = table.columns["values"].values(rows)
            if column == "attributes":
                values = values > 0
                classes[column] = table.notes["header"]
            columns[column] = ArrayColumn(values[:, 0] if column == "identity" else values)
    return Rows(columns, images.keys, classes, paths=images.paths, picked=picked)


def detect(source: Source) -> bool:
    named = any(file.name in (_PARTITION, f"{_IMAGES}.zip") for file in source.files)
    return named and source.named(_PARTITION) is not None


def read(source: Source) -> Splits:
    if (partition := source.named(_PARTITION)) is None:
        raise DataError(f"{source.name} has no {_PARTITION}")
    return {name: functools.partial(_rows, source, partition, k) for k, name in enumerate(_SPLITS)}
