"""Reads a folder prepared by TensorFlow Datasets, as TFRecords or ArrayRecords."""

import functools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError, require
from pixfeed.codecs import tfrecords
from pixfeed.data.schema import Info
from pixfeed.dataset.arrays import IMAGE_NAMES, LABEL_NAMES
from pixfeed.formats.containers import text_files
from pixfeed.formats.containers.members import Member, require_room
from pixfeed.formats.containers.source import Source
from pixfeed.formats.readers import tfrecord
from pixfeed.formats.readers.tfrecord import Field
from pixfeed.formats.rows import Rows, Splits
from pixfeed.store.cache import cached
from pixfeed.store.reading import naming_file
from pixfeed.store.writing import Json, ShardWriter

INFO, FEATURES = "dataset_info.json", "features.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_RECORDS_AT_ONCE = 256


def as_tfrecord(member: Member) -> Member:
    """Convert an ArrayRecord file to a TFRecord file in the cache."""

    def build(writer: ShardWriter, _: object) -> None:
        module = require(
            "array_record.python.array_record_module",
            "Reading ArrayRecord",
            "'pixfeed[array-record]'",
        )
        require_room(member, writer.folder)
        writer.append({"bytes": np.empty(0, np.uint8)})
        reader = module.ArrayRecordReader(member.path)
        try:
            if not reader.ok():
                reader.close()  # raises the reason
            for start in range(0, count := reader.num_records(), _RECORDS_AT_ONCE):
                some = reader.read(start, min(start + _RECORDS_AT_ONCE, count))
                framed = b"".join(map(tfrecords.frame, some))
                writer.append({"bytes": np.frombuffer(framed, np.uint8)})
                limits.check_expansion(member.path, member.size, writer.rows)
            reader.close()
        except RuntimeError as error:
            raise DataError(f"{member.path} is truncated or damaged ({error})") from error

    entry = cached("array_record", 0, member.stamps, build)
    ((stamp, offset, size),) = entry.mapped("bytes").extents
    return Member(member.path, stamp, offset, size, origins=tuple(member.stamps))


def _json(source: Source, name: str) -> Any:
    if (member := source.named(name)) is None:
        raise DataError(f"{source.name} has no {name}")
    with naming_file(member.path):
        return json.loads(member.read())


def _unwrapped(feature: Json) -> tuple[str, Json]:
    """Return a feature's lower-case kind and its settings, from the new or the old JSON form."""
    if "content" in feature:
        return feature["type"].rpartition(".")[2].lower(), feature["content"]
    kind = next(
        key for key in [*feature, ""] if key not in ("pythonClassName", "description", "tags")
    )
    return kind.lower(), feature.get(kind, {})


def _fields(feature: Json, key: str, exif: bool) -> Iterator[Field]:
    """Yield the fields of known form in a feature. Any other becomes a spare column as stored."""
    kind, about = _unwrapped(feature)
    if kind == "sequence":
        for field in _fields(about["feature"], key, exif):
            if field.kind in ("array", "text"):
                dtype = "str" if field.kind == "text" else field.dtype
                yield Field(field.key, "list", field.shape, dtype)
        return
    if kind == "featuresdict":
        is_wrapped = "content" not in feature or set(about) == {"features"}
        named = about["features"] if is_wrapped else about
        for name in sorted(named):
            yield from _fields(named[name], f"{key}/{name}" if key else name, exif)
        return
    shape = about.get("shape") or []
    sides = shape.get("dimensions", []) if isinstance(shape, dict) else shape
    shape = tuple(int(side or -1) for side in sides)
    dtype = about.get("dtype", "int64")
    if kind == "image" and dtype in ("uint8", "int64"):
        channels = shape[-1] if shape[-1:] in ((1,), (4,)) else 3
        yield Field(key, "encoded", channels=channels, exif=exif)
    elif kind == "classlabel":
        yield Field(key, "array", missing=-1)
    elif kind == "text" or (kind in ("tensor", "scalar") and dtype == "string" and not shape):
        yield Field(key, "text", missing="" if about.get("optional") else None)
    elif kind in ("boundingbox", "bboxfeature"):
        yield Field(key, "array", (4,), "float32", is_spare=True)
    elif kind in ("tensor", "scalar") and dtype != "string" and about.get("encoding") != "zlib":
        absent: float = 0 if dtype[0] in "ub" else -1  # unsigned and bool cannot hold -1
        if "float" in dtype:
            absent = math.nan
        if -1 not in shape:
            missing = absent if about.get("optional") else None
            yield Field(key, "array", shape, dtype, missing=missing)
        elif -1 not in shape[1:] and about.get("encoding") != "bytes":
            yield Field(key, "list", shape[1:], dtype)


def _keys(info: Json, fields: dict[str, Field]) -> tuple[str, str | None]:
    given = info.get("supervisedKeys", {})
    keys = [item.get("featureKey") for item in given.get("tuple", {}).get("items", [])]
    keys = keys or [given.get("input"), given.get("output")]
    images = [name for name, field in fields.items() if field.kind == "encoded"]
    image = next((k for k in (keys[0], *IMAGE_NAMES, *images) if k in images), "image")
    return image, next((k for k in (*keys[1:2], *LABEL_NAMES) if k in fields and k != image), None)


def shard_names(info: Json, split: Json) -> Iterator[str]:
    count = len(split["shardLengths"])
    for number in range(count):
        file: str = split.get("filepathTemplate", _TEMPLATE)
        for word, value in {
            "DATASET": info["name"],
            "SPLIT": split["name"],
            "FILEFORMAT": info.get("fileFormat", "tfrecord"),
            "SHARD_X_OF_Y": f"{number:05}-of-{count:05}",
            "SHARD_INDEX": f"{number:05}",
            "NUM_SHARDS": f"{count:05}",
        }.items():
            file = file.replace(f"{{{word}}}", value)
        yield file


def _rows(source: Source, info: Json, split: Json) -> Rows:
    features = _json(source, FEATURES)
    with naming_file(f"{source.name}: {INFO} or {FEATURES}"):
        name, kind = info["name"], info.get("fileFormat", "tfrecord")
        if kind not in ("tfrecord", "array_record"):
            raise DataError(
                f"{source.name} is stored as {kind}; prepare it as 'tfrecord' or 'array_record'"
            )
        counts = [int(count) for count in split["shardLengths"]]
        shards = []
        for file in shard_names(info, split):
            if (shard := source.named(file)) is None:
                raise DataError(f"{source.name} lacks the shard {file}, which {INFO} lists")
            shards.append(as_tfrecord(shard) if kind == "array_record" else shard)
        # TFDS ignores EXIF, so its boxes and masks are aligned with the image as it is stored.
        is_annotated = re.search("bbox|boundingbox|segmentation|mask", json.dumps(features).lower())
        exif = not name.startswith("imagenet") and not is_annotated
        fields = {field.key: field for field in _fields(features, "", exif)}
        spare = [key for key, field in fields.items() if field.kind == "list" or field.is_spare]
        keys = _keys(info, {key: field for key, field in fields.items() if key not in spare})
        if not shards or keys[0] not in fields:
            raise DataError(f"{source.name} has no shards with images, only {list(fields)}")
        fields = {key: fields[key] for key in keys if key} | fields
        classes = {
            key: [line for _, line in text_files.lines(names)]
            for key in fields
            if (names := source.named(f"{key.replace('/', '-')}.labels.txt"))
        }
        about = {
            key: str(info.get(key, "")) for key in ("name", "version", "description", "citation")
        }
        about["homepage"] = next(iter(info.get("location", {}).get("urls", [])), "")
        about["license"] = info.get("redistributionInfo", {}).get("license", "")
        rows = tfrecord.rows_of(shards, fields, keys, classes, counts, spare)
        return rows.replace(info=Info(**about), is_from_tfds=True, keeps_mask_values=True)  # type: ignore[arg-type]


def detect(source: Source) -> bool:
    return {INFO, FEATURES} <= {file.name for file in source.files}


def read(source: Source) -> Splits:
    info = _json(source, INFO)
    with naming_file(f"{source.name}: {INFO}"):
        return {str(s["name"]): functools.partial(_rows, source, info, s) for s in info["splits"]}
