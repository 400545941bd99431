"""TFRecords of tf.Examples, plain or compressed. Records are checked and indexed once."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, suggest
from pixfeed.base.progress import progress
from pixfeed.base.text import from_bytes
from pixfeed.codecs import image_files, records
from pixfeed.dataset.arrays import IMAGE_NAMES, LABEL_NAMES
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.derived import RunColumn
from pixfeed.dataset.encoded import FileRanges, encoded_spec
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.classes import wnids
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.record_features import Census, feature
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.registry import Splits
from pixfeed.ops.lists import Lists, list_spec
from pixfeed.ops.spec import dtype_named
from pixfeed.store.cache import cached
from pixfeed.store.writing import Json, Part, ShardWriter

Example = dict[str, list[Any]]
_CLASSIC_KEYS = {"image/class/synset", "image/class/text", "image/object/class/label"}
_CLASSIC_NAME = re.compile(r"(train|validation)-\d{5}-of-\d{5}")
_CHUNK_VALUES = 1 << 18
_WHOLE = "\0record"  # the column that says where each whole record lies
_RECORDS_LOOKED_AT = 64


class Field(NamedTuple):
    """A feature to read: an "encoded" image, an "array" or "text" of this shape, or a "list".

    A list's `shape` is that of one entry. If a side of it is None, the feature KEY/shape has all.
    """

    key: str
    kind: str
    shape: tuple[Any, ...] = ()
    dtype: str = "int64"
    channels: int = 3
    exif: bool = True
    missing: float | str | None = None  # what stands for an absent value, if it may be absent
    offset: int = 0
    is_spare: bool = False
    conversion: Mapping[str, Any] | None = None  # from the manifest, if `pack` wrote it


def _examples(shard: Member) -> Iterator[tuple[int, bytes, Example]]:
    with shard.open() as file:
        for number, (at, payload) in enumerate(records.read_records(file, shard.size, shard.path)):
            yield at, payload, records.parse_example(payload, f"{shard.path}: record {number}")


def _value(field: Field, values: list[Any]) -> Any:
    """A record's value of an array or text field. Raises ValueError if it does not fit."""
    count = math.prod(field.shape)
    if not values and field.missing is not None:
        return [
            field.missing if isinstance(field.missing, str) else field.missing + field.offset
        ] * count
    if field.kind == "array" and len(values) == 1 and isinstance(values[0], bytes):
        values = np.frombuffer(values[0], dtype_named(field.dtype)).tolist()
    if len(values) != count or (count and isinstance(values[0], bytes) != (field.kind == "text")):
        raise ValueError(f"has {len(values)} values for {field.key!r}, not {count} of {field.kind}")
    return values


def _entries(field: Field, example: Example) -> Any:
    """A record's row of a list field. Raises ValueError if it does not fit."""
    values = example.get(field.key, [])
    if values and isinstance(values[0], bytes) != (field.dtype == "str"):
        raise ValueError(f"does not have a list of {field.dtype} under {field.key!r}")
    if field.dtype == "str":
        return [from_bytes(value) for value in values]
    shape = example.get(f"{field.key}/shape", ()) if None in field.shape else (-1, *field.shape)
    return np.array(values).astype(dtype_named(field.dtype)).reshape(shape)


def _index(shards: Sequence[Member], fields: Mapping[str, Field], writer: ShardWriter) -> Json:
    fields = {**fields, _WHOLE: Field("", "encoded")}
    rows: dict[str, list[Any]] = {name: [] for name in fields}
    census = Census()
    step = max(
        1,
        _CHUNK_VALUES // sum(5 + math.prod(filter(None, field.shape)) for field in fields.values()),
    )

    def flush() -> None:
        chunk: dict[str, Part] = {}
        for name, field in fields.items():
            if field.kind == "encoded":
                chunk[name] = np.array(rows[name], np.int64).reshape(-1, 5)
            elif field.kind == "list":
                chunk[name] = Lists(rows[name], list_spec(field.shape, dtype_named(field.dtype)))
            else:
                values = np.array(rows[name], object if field.kind == "text" else None)
                if field.kind == "array":
                    with np.errstate(invalid="ignore"):
                        values = (values - field.offset).astype(dtype_named(field.dtype))
                chunk[name] = values.reshape(len(rows[name]), *field.shape)
            rows[name].clear()
        writer.append(chunk)

    counts = []
    with progress("Indexing records", len(shards)) as advance:
        for number, shard in enumerate(shards):
            count = 0
            for at, payload, example in _examples(shard):
                census.add(example)
                try:
                    for name, field in fields.items():
                        values = [payload] if name == _WHOLE else example.get(field.key, [])
                        if field.kind == "list":
                            rows[name].append(_entries(field, example))
                        elif field.kind != "encoded":
                            rows[name].append(_value(field, values))
                        elif len(values) == 1 and isinstance(values[0], bytes):
                            start = shard.offset + at + _find(payload, values[0])
                            rows[name].append((number, start, len(values[0]), -1, -1))
                        else:
                            raise ValueError(f"has no image under {field.key!r}")
                except ValueError as error:
                    raise DataError(f"{shard.path}: record {count} {error}") from None
                if (count := count + 1) % step == 0:
                    flush()
            flush()
            counts.append(count)
            advance(1)
    return {"counts": counts, "features": census.found}


def _find(payload: bytes, image: bytes) -> int:
    """Where an image lies in its record. Any place with the same bytes will do."""
    at = payload.find(image[:32])
    return at if payload.startswith(image, at) else payload.find(image)


def dataset(
    shards: Sequence[Member],
    fields: Mapping[str, Field],
    keys: tuple[str, str | None],
    classes: Mapping[str, Sequence[str] | None] | None = None,
    expected: Sequence[int] | None = None,
    spare: Collection[str] = (),
) -> Dataset:
    plain = [shard.plain() for shard in shards]
    identity = [shard.offset for shard in plain], dict(fields)
    entry = cached(
        "records", identity, stamps_of(plain), lambda writer, _: _index(plain, fields, writer)
    )
    counts = entry.notes["counts"]
    for shard, count, wanted in zip(shards, counts, expected or counts, strict=True):
        if count != wanted:
            raise DataError(f"{shard.path} has {count} records, but should have {wanted}")
    columns: dict[str, Column] = dict(entry.columns)
    for name, field in fields.items():
        if field.kind == "encoded":
            images = columns[name] = FileRanges([shard.stamp for shard in plain], columns[name])
            images.spec, images.exif = encoded_spec(field.channels), field.exif
            if field.conversion is not None:
                images.as_packed(field.conversion)
    whole = FileRanges([shard.stamp for shard in plain], columns.pop(_WHOLE))
    indexed = {*columns, *(field.key for field in fields.values())} | {
        f"{name}/shape" for name in fields
    }
    others = {
        key: about for key, about in sorted(entry.notes["features"].items()) if key not in indexed
    }
    columns |= {key: feature(whole, key, about) for key, about in others.items()}
    spare = {*spare, *others}
    paths = RunColumn([shard.path for shard in shards], counts)
    return from_columns(
        columns,
        keys=keys,
        classes=classes,
        spare=spare,
        paths=paths,
        watched=entry.watched,
        shard_rows=counts,
    )


def _is_encoded(values: list[Any]) -> bool:
    return (
        len(values) == 1
        and isinstance(values[0], bytes)
        and image_files.sniff(values[0]) is not None
    )


def _guess(key: str, example: Example, shape: Sequence[int] | None = None) -> Field:
    values = example[key]
    if _is_encoded(values):
        return Field(key, "encoded")
    is_bytes = bool(values) and isinstance(values[0], bytes)
    if shape is not None:
        sides = tuple(checks.integer("shape", side, 1) for side in shape)
        dtype = "float32" if values and isinstance(values[0], float) else "uint8"
        return Field(key, "array", (*sides, 1)[:3], dtype)
    dtype = "float32" if values and isinstance(values[0], float) else "int64"
    return Field(
        key, "text" if is_bytes else "array", () if len(values) == 1 else (len(values),), dtype
    )


def _guessed(source: Source, shards: list[Member], options: dict[str, Any]) -> Dataset:
    if source.whole:
        naming.check_shards(shards)
    first_ones: list[Example] = []
    for shard in shards:
        with contextlib.closing(_examples(shard.plain())) as found:  # type: ignore[type-var]
            if first_ones := [record[2] for record in itertools.islice(found, _RECORDS_LOOKED_AT)]:
                break
    example: Example = {key: values for one in reversed(first_ones) for key, values in one.items()}
    usual = [key for key in ("image/encoded", *IMAGE_NAMES, "image_raw") if key in example]
    encoded = sorted(key for key, values in example.items() if _is_encoded(values))
    image = options["image_key"] or next(
        iter([k for k in usual if k in encoded] or encoded or usual), ""
    )
    label = options["label_key"] or next(
        (k for k in ("image/class/label", *LABEL_NAMES) if k in example), None
    )
    for option, key in (("image_key", image), ("label_key", label)):
        if key is not None and key not in example:
            raise ConfigError(
                f"{shards[0].path} has the keys {sorted(example)}; pass {option}= one of them."
                f"{suggest(key, example)}"
            )
    first = _guess(image, example, options["shape"])
    if (
        first.kind == "text"
        and image in ("image/encoded", options["image_key"])
        and len(example[image]) == 1
    ):
        first = Field(image, "encoded")  # a bad first image is reported with its row
    if first.kind != "encoded" and options["shape"] is None:
        raise ConfigError(
            f"{image!r} in {shards[0].path} is not an image file; for raw pixels pass shape="
        )
    named = _CLASSIC_NAME.fullmatch(shards[0].name) is not None
    classic = label == "image/class/label" and (named or not _CLASSIC_KEYS.isdisjoint(example))
    fields = {"image": first._replace(exif=not classic)}
    if label is not None:
        offset = int(classic) if options["label_offset"] is None else options["label_offset"]
        fields["label"] = _guess(label, example) if example[label] else Field(label, "array")
        if len({len(one[label]) for one in first_ones if one.get(label)}) > 1:
            dtype = "str" if fields["label"].kind == "text" else fields["label"].dtype
            fields["label"] = Field(label, "list", dtype=dtype)
        if fields["label"][1:4] == ("array", (), "int64"):
            fields["label"] = fields["label"]._replace(
                missing=-1, offset=checks.integer("label_offset", offset)
            )
    # A key that is asked for keeps its name, though it is also the image or the label.
    fields |= {
        key: _guess(key, example)
        for key in options["columns"]
        if key in (image, label) and key not in fields
    }
    classes = {"label": wnids()} if classic and fields["label"].offset == 1 else None
    ds = dataset(shards, fields, ("image", label and "label"), classes)
    likely = [key for key in ds.spare if re.search("label|class|target", key)]
    if label is not None or not likely or options["columns"]:
        return ds
    return assuming(
        ds, [Assumption("there is no label", f"If it is {likely[0]!r}, pass label_key=")]
    )


def _shards(source: Source) -> list[Member]:
    """Empty or damaged files count if they are named like sound ones, so that they are reported."""
    sound = source.having(records.starts_a_record)
    alike = {re.sub(r"\d+", "", member.name) for member in sound}
    return [
        f
        for f in source.files
        if re.sub(r"\d+", "", f.name) in alike or f.name.endswith((".tfrecord", ".tfrecords"))
    ]


def detect(source: Source) -> bool:
    return bool(_shards(source))


def read(
    source: Source,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    label_offset: int | None = None,
    shape: Sequence[int] | None = None,
    columns: Sequence[str] = (),
) -> Splits:
    options = {"image_key": image_key, "label_key": label_key, "label_offset": label_offset}
    options |= {"shape": shape, "columns": [columns] if isinstance(columns, str) else columns}  # type: ignore[dict-item]
    if not source.files:
        raise DataError(f"{source.name} holds no TFRecord files")
    groups = naming.by_split(_shards(source) or source.files, source.keeps_order)
    return {
        split: functools.partial(_guessed, source, some, options) for split, some in groups.items()
    }
