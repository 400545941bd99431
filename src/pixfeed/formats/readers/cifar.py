"""Reads CIFAR-10 and CIFAR-100. Binary batches are memory-mapped; pickles are converted once."""

import functools
import io
import math
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.data.columns import ArrayColumn, Column, MappedColumn
from pixfeed.data.derived_columns import RunColumn
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member, require_room, stamps_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.rows import Splits
from pixfeed.store.cache import cached
from pixfeed.store.writing import Json, ShardWriter


class _Recorded:
    """A stand-in for a pickled NumPy class or function, which only records its arguments."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _bytes(text: Any, *_: Any) -> bytes:
    return text.encode("latin-1") if isinstance(text, str) else bytes(memoryview(text))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.partition(".")[0] == "numpy"
        if is_numpy and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return type(name, (_Recorded,), {})
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda *arguments: _bytes(*arguments)
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is refused")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if isinstance(value, list):
        return [item.decode("latin-1") if isinstance(item, bytes) else item for item in value]
    if not isinstance(value, _Recorded):
        return value
    if value.state is None:
        (data, kind, shape, order) = value.arguments
        fortran = order == "F"
    else:
        *_, shape, kind, fortran, data = value.state
    code = _plain(kind.state[1]) + _plain(kind.arguments[0])
    if not re.fullmatch(r"[<>|=][iuf][1248]", code):
        raise ValueError(f"it holds an array of {code!r}")
    return np.frombuffer(_bytes(data), code, math.prod(shape)).reshape(
        shape, order="F" if fortran else "C"
    )


def load_dict(data: bytes, path: str) -> dict[str, Any]:
    try:
        for code, argument, _ in pickletools.genops(data):  # checks lengths before any is allocated
            if code.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(data):
                raise ValueError("it claims more than it holds")
        found = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        return {_plain(key): _plain(value) for key, value in found.items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise DataError(f"{path} is not a pickle of plain arrays: {error}") from error


_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_PIXELS = 32 * 32 * 3
_PICKLED = {"labels": "label", "fine_labels": "label", "coarse_labels": "coarse_label"}
_NAME_FILES = {
    "batches.meta.txt": "label",
    "fine_label_names.txt": "label",
    "coarse_label_names.txt": "coarse_label",
}
_NAME_KEYS = {
    "label_names": "label",
    "fine_label_names": "label",
    "coarse_label_names": "coarse_label",
}


def _is_pickle(member: Member) -> bool:
    return not member.name.endswith(".bin")


def _batches(source: Source) -> list[Member]:
    return [
        file
        for file in source.files
        if _BATCH.fullmatch(file.name) and (not _is_pickle(file) or file.head[:1] in b"\x80(}")
    ]


def _classes(source: Source) -> dict[str, list[str]]:
    classes = {}
    for name, column in _NAME_FILES.items():
        if member := source.named(name):
            classes[column] = [line for _, line in text_files.lines(member)]
    if meta := source.named("batches.meta") or source.named("meta"):
        found = load_dict(meta.read(), meta.path)
        for key in _NAME_KEYS.keys() & found.keys():
            if isinstance(found[key], list):
                classes[_NAME_KEYS[key]] = [str(name) for name in found[key]]
    return classes


def _binary(batches: list[Member]) -> tuple[dict[str, Column], list[int]]:
    labels = ("label",) if "batch" in batches[0].name else ("coarse_label", "label")
    record = len(labels) + _PIXELS
    plain = [batch.plain() for batch in batches]
    for batch in plain:
        if batch.size % record:
            raise DataError(f"{batch.path} is truncated, in record {batch.size // record}")
    counts = [batch.size // record for batch in plain]

    def column(skip: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> MappedColumn:
        extents = [batch.extent(skip, rows) for batch, rows in zip(plain, counts, strict=True)]
        return MappedColumn(extents, shape, np.uint8, (record, *strides))

    columns: dict[str, Column] = {"image": column(len(labels), (32, 32, 3), (32, 1, 1024))}
    for name in sorted(labels, reverse=True):
        columns[name] = ArrayColumn(column(labels.index(name), (), ()).values().astype(np.int64))
    return columns, counts


def _pickled(batches: list[Member]) -> tuple[dict[str, Column], list[int]]:
    def build(writer: ShardWriter, _: object) -> Json:
        counts = []
        for batch in batches:
            require_room(batch, writer.folder)
            found = load_dict(batch.read(), batch.path)
            data = found.get("data")
            keys = [key for key in _PICKLED if key in found]
            if (
                not isinstance(data, np.ndarray)
                or data.shape[1:] != (_PIXELS,)
                or data.dtype != np.uint8
                or not keys
            ):
                raise DataError(f"{batch.path} is not a CIFAR batch: it has {list(found)}")
            chunk = {"image": data.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)}
            for key in keys:
                try:
                    labels = chunk[_PICKLED[key]] = np.array(found[key], np.int64)
                except (TypeError, ValueError, OverflowError) as error:
                    raise DataError(f"{batch.path} has {key} that are not integers") from error
                if labels.shape != (len(data),):
                    raise DataError(f"{batch.path} has {len(data)} images but {labels.size} {key}")
            writer.append(chunk)
            counts.append(len(data))
        return {"counts": counts}

    entry = cached("cifar", [batch.path for batch in batches], stamps_of(batches), build)
    return entry.columns, entry.notes["counts"]


def _dataset(source: Source, batches: list[Member]) -> Dataset:
    if source.whole and batches[0].name.startswith("data_batch"):
        present = {batch.name.removesuffix(".bin") for batch in batches}
        if missing := sorted({f"data_batch_{k}" for k in range(1, 6)} - present):
            raise DataError(f"{missing[0]} is missing beside {batches[0].path}")
    columns, counts = (_pickled if _is_pickle(batches[0]) else _binary)(batches)
    paths = RunColumn([batch.path for batch in batches], counts)
    return from_columns(columns, classes=_classes(source), paths=paths, watched=stamps_of(batches))


def detect(source: Source) -> bool:
    return any(
        "batch" in batch.name or _is_pickle(batch) or batch.length % (_PIXELS + 2) == 0
        or source.named("fine_label_names.txt")
        for batch in _batches(source)
    )  # fmt: skip


def read(source: Source) -> Splits:
    batches = _batches(source)
    batches = [batch for batch in batches if not _is_pickle(batch)] or batches
    if not batches:
        raise DataError(f"{source.name} has no CIFAR batches, such as data_batch_1 or test.bin")
    splits: dict[str, list[Member]] = {}
    for batch in batches:
        splits.setdefault("test" if batch.name.startswith("test") else "train", []).append(batch)
    return {name: functools.partial(_dataset, source, some) for name, some in splits.items()}
