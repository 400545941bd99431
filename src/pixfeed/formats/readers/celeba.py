"""Aligned CelebA: its images, as a folder or a zip, and whichever of its tables lie beside them."""

import functools
import os

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.readers import folders
from pixfeed.formats.registry import Splits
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
    """Rows sorted by file name, and the names of the values."""

    def build(writer: ShardWriter, _: object) -> Json:
        names, rows, header = list[str](), [], []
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
        raise DataError(
            f"{where} lacks {missing[0]}" + f" and {len(missing) - 1} more" * (len(missing) > 1)
        )
    return np.asarray(rows)


def _dataset(source: Source, partition: Member, number: int) -> Dataset:
    beside = os.path.join(os.path.dirname(partition.path), _IMAGES)
    path = next((p for p in (beside, f"{beside}.zip") if os.path.exists(p)), None)
    if path is None:
        raise DataError(f"{beside}.zip is missing; put it, or its folder, beside {_PARTITION}")
    images = next(iter(folders.read(Source.at(path)).values()))().select("image")
    parts = _table(partition).columns
    wanted = parts["name"].values()[parts["values"].values()[:, 0] == number]
    found = np.array(
        [os.path.basename(p.rpartition("::")[2]) for p in images.column("path").tolist()]
    )
    columns, classes = {"label": np.full(len(wanted), -1)}, {}
    for column, name in _TABLES.items():
        if member := source.named(name):
            table = _table(member)
            rows = _find(wanted, table.columns["name"].values(), member.path)
            values = table.columns["values"].values(rows).astype(np.int64)
            columns[column] = (
                values > 0
                if column == "attributes"
                else values[:, 0]
                if column == "identity"
                else values
            )
            if column == "attributes":
                classes[column] = tuple(table.notes["header"])
    ds = images[_find(wanted, found, path)].with_columns(**columns)
    return derived(ds, ds.node, ds.schema.replace(classes=classes))


def detect(source: Source) -> bool:
    named = any(file.name in (_PARTITION, f"{_IMAGES}.zip") for file in source.files)
    return named and source.named(_PARTITION) is not None


def read(source: Source) -> Splits:
    if (partition := source.named(_PARTITION)) is None:
        raise DataError(f"{source.name} has no {_PARTITION}")
    return {
        name: functools.partial(_dataset, source, partition, k) for k, name in enumerate(_SPLITS)
    }
