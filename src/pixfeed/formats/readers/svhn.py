"""SVHN's MATLAB 5 files. SciPy would hold all 1.6 GB of the extra split, so they are streamed."""

import functools
import io
import math
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import RunColumn
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers.members import Inflater, Member, require_room
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.registry import Splits
from pixfeed.store.cache import cached
from pixfeed.store.writing import ShardWriter

_MATRIX, _COMPRESSED = 14, 15
_DTYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}


def _is_mat(head: bytes) -> bool:
    return head[124:128] in (b"\x00\x01IM", b"\x01\x00MI")


def _exactly(file: IO[bytes], count: int) -> bytes:
    if count > limits.MAX_RECORD_BYTES or len(data := file.read(count)) < count:
        raise EOFError("a variable claims more than the file holds")
    return data


def _element(file: IO[bytes], order: str) -> tuple[int, int, IO[bytes]]:
    """An element's type, its length, and where to read it. Short ones lie inside their tag."""
    tag = _exactly(file, 8)
    kind, length = struct.unpack(f"{order}II", tag)
    return (kind & 0xFFFF, kind >> 16, io.BytesIO(tag[4:])) if kind >> 16 else (kind, length, file)


def _small(file: IO[bytes], order: str) -> bytes:
    _, length, place = _element(file, order)
    if length > 4096:
        raise EOFError("a variable's header is too long")
    return _exactly(place, length + (-length % 8 if place is file else 0))[:length]


def _rows(member: Member, wanted: bytes) -> Iterator[np.ndarray]:
    """Slabs of a variable along its last axis, with all axes reversed as they lie in the file."""
    order = "<" if member.head[126:128] == b"IM" else ">"
    with member.open() as file:
        at = 128
        while at + 8 <= member.size:
            file.seek(at)
            kind, length, stream = _element(file, order)
            at += 8 + length
            if kind == _COMPRESSED:
                stream = io.BufferedReader(Inflater(file))
                kind, _, _ = _element(stream, order)
            if kind != _MATRIX:
                continue
            _, sides, name = (_small(stream, order) for _ in range(3))
            if name != wanted:
                continue
            shape = struct.unpack(f"{order}{len(sides) // 4}I", sides[: len(sides) // 4 * 4])[::-1]
            kind, length, stream = _element(stream, order)
            dtype = np.dtype(order + _DTYPES.get(kind, "V1"))
            if (
                dtype.kind == "V"
                or not shape
                or not length
                or math.prod(shape) * dtype.itemsize != length
            ):
                raise EOFError(f"{name.decode()} is not a plain array of its stated size")
            limits.check_expansion(member.path, member.size, length)
            shape = (1, *shape) if wanted == b"X" and len(shape) == 3 else shape  # one image
            row = length // shape[0]
            for start in range(0, shape[0], step := max(1, (1 << 24) // row)):
                data = _exactly(stream, min(step, shape[0] - start) * row)
                yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])
            stream.read(16)  # to the end of a compressed stream, where its checksum is
            return
    raise DataError(
        f"{member.path} is truncated, or has no variable {wanted.decode()!r} as SVHN has"
    )


def _dataset(member: Member) -> Dataset:
    def build(writer: ShardWriter, _: object) -> None:
        plain = member.plain()
        require_room(plain, writer.folder)
        with np.errstate(invalid="ignore"):
            labels = np.concatenate([slab.ravel() for slab in _rows(plain, b"y")]).astype(np.int64)
        labels[labels == 10] = 0
        count = 0
        for slab in _rows(plain, b"X"):
            if slab.ndim != 4:
                raise DataError(f"{member.path}: X has {slab.ndim} axes, but SVHN's has 4")
            count += len(slab)
            if count <= len(labels):
                writer.append(
                    {
                        "image": slab.transpose(0, 3, 2, 1),
                        "label": labels[count - len(slab) : count],
                    }
                )
        if count != len(labels):
            raise DataError(f"{member.path} has {count} images but {len(labels)} labels")

    columns = cached("svhn", member.offset, member.stamps, build).columns
    return from_columns(
        columns,
        keys=("image", "label"),
        classes={"label": list("0123456789")},
        paths=RunColumn([member.path], [len(columns["label"])]),
        watched=member.stamps,
    )


def detect(source: Source) -> bool:
    """In a folder, only under SVHN's own names: other datasets keep their annotations in .mat."""
    return any(source.folder is None or "32x32" in file.name for file in source.having(_is_mat))


def read(source: Source) -> Splits:
    splits = naming.by_split(source.having(_is_mat))
    if not splits or any(len(files) > 1 for files in splits.values()):
        raise DataError(f"{source.name} must hold one MATLAB 5 file for each split")
    return {name: functools.partial(_dataset, files[0]) for name, files in splits.items()}
