"""Columns for TFRecord features that are not indexed, and so are parsed on each read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base.memory import Workspace
from pixfeed.base.text import from_bytes, text_array
from pixfeed.codecs import image_files, tfrecords
from pixfeed.data.columns import Column
from pixfeed.data.image_columns import EncodedColumn, FileRanges
from pixfeed.data.image_refs import ImageRefs, Images, address_of
from pixfeed.data.spec import Lists, Spec, list_spec

_DTYPES = {bytes: "str", float: "float32", int: "int64"}


class Census:
    """A tally of each feature's type, and of its fewest and most values in a record."""

    def __init__(self) -> None:
        self.found: dict[str, list[Any]] = {}
        self.records = 0

    def add(self, example: Mapping[str, list[Any]]) -> None:
        for key in example.keys() - self.found.keys():
            self.found[key] = [None, 0 if self.records else len(example[key]), 0]
        for key, about in self.found.items():
            values = example.get(key, ())
            about[1:] = min(about[1], len(values)), max(about[2], len(values))
            if values and about[0] is None:
                about[0] = _dtype(values[0])
        self.records += 1


def _dtype(value: Any) -> str:
    if isinstance(value, bytes) and image_files.sniff(value):
        return "image"
    return "uint8" if isinstance(value, bytes) and b"\0" in value else _DTYPES[type(value)]


def _values(records: FileRanges, key: str, rows: np.ndarray, space: Workspace) -> list[list[Any]]:
    payloads = records.take(rows, space)
    parsed = (
        tfrecords.parse_example(payloads.file(k) or b"", "the record") for k in range(len(rows))
    )
    return [example.get(key, []) for example in parsed]


class _Feature(Column):
    def __init__(self, records: FileRanges, key: str, spec: Spec) -> None:
        self.records, self.key, self.spec = records, key, spec
        self.inputs = [records]

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        found = _values(self.records, self.key, rows, space)
        spec = self.spec
        if spec.dtype.kind == "U":
            texts = [[from_bytes(value) for value in values] for values in found]
            if spec.is_list:
                return Lists(texts, spec)
            flat = text_array([text for row in texts for text in row])
            return flat.reshape(len(rows), *spec.shape)
        if spec.dtype == np.uint8:
            joined = (np.frombuffer(b"".join(values), np.uint8).copy() for values in found)
            return Lists(joined, spec)
        if spec.is_list:
            return Lists((np.array(values, spec.dtype) for values in found), spec)
        return np.array(found, spec.dtype).reshape(len(rows), *spec.shape)


class _ImageFeature(EncodedColumn):
    def __init__(self, records: FileRanges, key: str) -> None:
        self.records, self.key = records, key
        self.inputs = [records]

    def take(self, rows: np.ndarray, space: Workspace) -> ImageRefs:
        found = _values(self.records, self.key, rows, space)
        files = [np.frombuffer(b"".join(values), np.uint8) for values in found]
        addresses = np.array([address_of(file) for file in files], np.int64)
        lengths = np.array([len(file) for file in files], np.int64)
        return self._files(rows, addresses, lengths, files)


def feature(records: FileRanges, key: str, about: Sequence[Any]) -> Column:
    """Return the column of one feature. `about` is the feature's entry in a `Census`."""
    dtype, fewest, most = about
    if dtype == "image" and most == 1:
        return _ImageFeature(records, key)
    dtype = "uint8" if dtype == "image" else dtype or "int64"
    if fewest != most or not most or dtype == "uint8":
        return _Feature(records, key, list_spec((), dtype))
    return _Feature(records, key, Spec(() if most == 1 else (most,), np.dtype(dtype)))
