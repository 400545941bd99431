"""Reads IDX, the format of MNIST and similar datasets, plain or gzipped."""

import math
import re
import struct

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike
from pixfeed.data.columns import MappedColumn
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.named_arrays import ArraySelection, Stored, splits_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import Splits

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    return len(head) > 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and 1 <= head[3] <= 4


def stored(member: Member) -> Stored:
    head = member.head
    if not is_idx(head) or len(head) < 4 + 4 * head[3]:
        raise DataError(f"{member.path} does not start with an IDX header: {head[:8]!r}")
    shape = struct.unpack_from(f">{head[3]}I", head, 4)
    dtype = np.dtype(_DTYPES[head[2]])

    def open_column() -> MappedColumn:
        plain = member.plain()
        skip = 4 + 4 * len(shape)
        if (needed := skip + math.prod(shape) * dtype.itemsize) > plain.size:
            raise DataError(
                f"{member.path} is truncated: its header claims {list(shape)}, "
                f"which needs {needed} bytes, but it has {plain.size}"
            )
        return MappedColumn([plain.extent(skip, shape[0])], shape[1:], dtype)

    return Stored(member, shape, dtype, open_column)


def _pair_name(member: Member) -> str:
    return re.sub(r"images?|labels?|idx\d|[^a-z0-9]", "", naming.stem(member.name).lower())


def detect(source: Source) -> bool:
    return any(member.head[3] >= 3 for member in source.having(is_idx))


def read(source: Source, *, labels: PathLike | None = None) -> Splits:
    members = source.having(is_idx) or list(source.files[:1])
    if len(members) == 1 and labels is None:
        guess = members[0].name.replace("images", "labels").replace("idx3", "idx1")
        if label_file := source.named(guess):
            members.append(label_file)
    groups: dict[str, dict[str, Stored]] = {}
    # torchvision keeps each file both plain and gzipped; the plain one is mapped in place.
    members.sort(key=lambda member: (_pair_name(member), member.name.endswith(".gz")))
    for member in members:
        array = stored(member)
        role = "image" if len(array.shape) >= 3 else "label"
        groups.setdefault(_pair_name(member), {}).setdefault(role, array)
    if labels is not None:
        for group in groups.values():
            group["label"] = stored(Member.of(labels))
    containers = [
        (group["image"].member.name, group) for group in groups.values() if "image" in group
    ]
    found = [naming.split_in(name)[0] for name, _ in containers]
    if len(set(found)) < len(found):
        listed = ", ".join(name for name, _ in containers)
        raise DataError(f"{source.name} holds several datasets ({listed}); choose one with a glob")
    is_emnist = all(name.lower().startswith("emnist-") for name, _ in containers)
    return splits_of(containers, ArraySelection(transposed=is_emnist), source.name)
