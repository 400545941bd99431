"""TFRecord framing and tf.Example, without TensorFlow."""

import functools
import importlib
import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.limits import MAX_RECORD_BYTES


def masked_crc(data: bytes) -> int:
    import google_crc32c

    crc = int(google_crc32c.value(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def starts_a_record(head: bytes) -> bool:
    return len(head) >= 12 and masked_crc(head[:8]) == int.from_bytes(head[8:12], "little")


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    head = length + struct.pack("<I", masked_crc(length))
    return head + payload + struct.pack("<I", masked_crc(payload))


def read_records(file: IO[bytes], size: int, name: str) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and payload of each record, after checking both of its CRCs."""
    at = number = 0
    while at < size:
        head = file.read(12)
        length = int.from_bytes(head[:8], "little")
        problem = ""
        if len(head) == 12 and not starts_a_record(head):
            problem = "has a wrong CRC for its length"
        elif at + length + 16 > size:
            problem = f"is truncated: it claims {length} bytes, but the file ends first"
        elif length > MAX_RECORD_BYTES:
            problem = f"has {length:,} bytes, past the limit of {MAX_RECORD_BYTES:,}"
        elif masked_crc(payload := file.read(length)) != int.from_bytes(file.read(4), "little"):
            problem = "has a wrong CRC"
        if problem:
            raise DataError(f"{name}: record {number} (at byte {at}) {problem}")
        yield at + 12, payload
        at += length + 16
        number += 1


@functools.cache
def _example_type() -> Any:
    return importlib.import_module("pixfeed.codecs.example_pb2").Example  # it is slow to import


def parse_example(payload: bytes, where: str) -> dict[str, list[Any]]:
    """Parse a tf.Example into a list of bytes, floats or integers for each feature."""
    from google.protobuf.message import DecodeError

    try:
        features = _example_type().FromString(payload).features.feature
    except DecodeError as error:
        raise DataError(f"{where} is not a tf.Example ({error})") from error
    return {
        key: getattr(feature, kind).value[:] if (kind := feature.WhichOneof("kind")) else []
        for key, feature in features.items()
    }


def make_example(values: Mapping[str, bytes | np.ndarray]) -> bytes:
    example = _example_type()()
    for key, value in values.items():
        feature = example.features.feature[key]
        if isinstance(value, bytes):
            feature.bytes_list.value.append(value)
        elif value.dtype.kind in "UO":
            feature.bytes_list.value.extend(
                v.encode("utf-8", "surrogateescape") for v in value.flat
            )
        elif value.dtype.kind in "iub":
            feature.int64_list.value.extend(value.astype(np.int64).ravel().tolist())
        else:
            feature.float_list.value.extend(value.astype(np.float32).ravel().tolist())
    return bytes(example.SerializeToString(deterministic=True))
