"""Reads TFRecords of tf.Examples, plain or compressed. Records are checked and indexed once."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, SlotError, suggest
from pixfeed.base.memory import Workspace
from pixfeed.base.progress import progress
from pixfeed.base.text import from_bytes
from pixfeed.codecs import image_files, tfrecords
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import Computed, RunColumn, SizeColumn
from pixfeed.data.image_columns import FileRanges, encoded_spec
from pixfeed.data.schema import Assumption
from pixfeed.data.spec import Lists, dtype_named, list_spec
from pixfeed.dataset.arrays import IMAGE_NAMES, LABEL_NAMES
from pixfeed.formats.classes import wnids
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.record_features import Census, feature
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.rows import Rows, Splits
from pixfeed.store.cache import cached
from pixfeed.store.writing import Json, Part, ShardWriter

Example = dict[str, list[Any]]
_CLASSIC_LABEL = "image/class/label"
_CLASSIC_NAME = re.compile(r"(train|validation)-\d{5}-of-\d{5}")
_IMAGENET_SHARD = re.compile(r"train-\d{5}-of-01024|validation-\d{5}-of-00128")
# The keys of TensorFlow's Object Detection API. Its corners are normalised to 0..1.
_CORNERS = tuple(f"image/object/bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax"))
_OBJECT_IDS, _OBJECT_NAMES = "image/object/class/label", "image/object/class/text"
_CHUNK_VALUES = 1 << 18
_WHOLE = "\0record"  # the column with the byte range of each whole record
_RECORDS_LOOKED_AT, _MOST_CLASSES = 64, 1 << 16


class Field(NamedTuple):
    """A feature to read: an "encoded" image, an "array" or "text" of this shape, or a "list".

    A list's `shape` is that of one entry. If it contains None, the feature KEY/shape is used.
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
        records = tfrecords.read_records(file, shard.size, shard.path)
        for number, (at, payload) in enumerate(records):
            yield at, payload, tfrecords.parse_example(payload, f"{shard.path}: record {number}")


def _value(field: Field, values: list[Any]) -> Any:
    """Return a record's value for an array or text field. Raises ValueError on a mismatch."""
    count = math.prod(field.shape)
    if not values and field.missing is not None:
        if isinstance(field.missing, str):
            return [field.missing] * count
        return [field.missing + field.offset] * count
    if field.kind == "array" and len(values) == 1 and isinstance(values[0], bytes):
        values = np.frombuffer(values[0], dtype_named(field.dtype)).tolist()
    if len(values) != count or (count and isinstance(values[0], bytes) != (field.kind == "text")):
        raise ValueError(f"has {len(values)} values for {field.key!r}, not {count} of {field.kind}")
    return values


def _entries(field: Field, example: Example) -> Any:
    """Return a record's row for a list field. Raises ValueError on a mismatch."""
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
    row_values = sum(5 + math.prod(filter(None, field.shape)) for field in fields.values())
    step = max(1, _CHUNK_VALUES // row_values)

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
                count += 1
                if count % step == 0:
                    flush()
            flush()
            counts.append(count)
            advance(1)
    return {"counts": counts, "features": census.found}


def _find(payload: bytes, image: bytes) -> int:
    """Return the offset of an image in its record. Any offset with the same bytes will do."""
    at = payload.find(image[:32])
    return at if payload.startswith(image, at) else payload.find(image)


def rows_of(
    shards: Sequence[Member],
    fields: Mapping[str, Field],
    keys: tuple[str, str | None],
    classes: Mapping[str, Sequence[str] | None] | None = None,
    expected: Sequence[int] | None = None,
    spare: Collection[str] = (),
) -> Rows:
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
    indexed = {*columns, *(field.key for field in fields.values())}
    indexed |= {f"{name}/shape" for name in fields}
    features = entry.notes["features"]
    others = {key: feature(whole, key, features[key]) for key in sorted(features.keys() - indexed)}
    return Rows(
        columns | others,
        keys=keys,
        classes=classes or {},
        spare={*spare, *others},
        paths=RunColumn([shard.path for shard in shards], counts),
        watched=entry.watched,
        shard_rows=counts,
    )


def _is_encoded(values: list[Any]) -> bool:
    is_bytes = len(values) == 1 and isinstance(values[0], bytes)
    return is_bytes and image_files.sniff(values[0]) is not None


def _guess(key: str, example: Example, shape: Sequence[int] | None = None) -> Field:
    values = example[key]
    if _is_encoded(values):
        return Field(key, "encoded")
    is_float = bool(values) and isinstance(values[0], float)
    if shape is not None:
        sides = tuple(checks.integer("shape", side, 1) for side in shape)
        return Field(key, "array", (*sides, 1)[:3], "float32" if is_float else "uint8")
    kind = "text" if values and isinstance(values[0], bytes) else "array"
    shape = () if len(values) == 1 else (len(values),)
    return Field(key, kind, shape, "float32" if is_float else "int64")


def _is_imagenet(name: str, example: Example) -> bool:
    """Recognise ImageNet by its synsets or shard counts, since other datasets reuse its keys."""
    if synsets := example.get("image/class/synset"):
        return from_bytes(synsets[0]) in wnids()
    return _IMAGENET_SHARD.fullmatch(name) is not None


def _label_offset(source: Source, shard: Member, example: Example) -> int:
    """Return 1 if labels are 1-based, as ImageNet's scripts write them. Copies may be 0-based."""
    if _is_imagenet(shard.name, example):
        return 1
    if not _CLASSIC_NAME.fullmatch(shard.name) and "image/class/text" not in example:
        return 0
    labels = {"label": Field(_CLASSIC_LABEL, "array", missing=-1)}
    if 0 in rows_of(_shards(source), labels, ("image", None)).columns["label"].values():
        return 0
    if not source.whole:
        raise ConfigError(
            f"{shard.path} has no label 0, but other shards may. If the labels count from 1, pass "
            "label_offset=1; if from 0, pass label_offset=0"
        )
    return 1


def _in_pixels(sizes: np.ndarray, *corners: Lists) -> Iterator[np.ndarray]:
    for slot, (size, *own) in enumerate(zip(sizes, *corners, strict=True)):
        if len({*map(len, own)}) > 1:
            raise SlotError(slot, "its lists of corners differ in length")
        yield (np.stack(own, axis=1) * np.tile(size[::-1], 2)).astype(np.float32)


def _object_classes(ids: Any, texts: Any) -> list[str]:
    """Return a name for each id up to the highest. An unused id is named by its number."""
    pairs = (zip(own.tolist(), names, strict=False) for own, names in zip(ids, texts, strict=True))
    names = dict(itertools.chain.from_iterable(pairs))
    count = max(names, default=-1) + 1
    return [names.get(id) or str(id) for id in range(count)] if count <= _MOST_CLASSES else []


def _with_boxes(rows: Rows) -> Rows:
    """Add the boxes of TensorFlow's Object Detection API. Their labels keep their values."""
    columns = rows.columns
    classes = {}
    sources = [SizeColumn(columns["image"]), *(columns[key] for key in _CORNERS)]
    found: dict[str, Column] = {"boxes": Computed(_in_pixels, sources, list_spec((4,), np.float32))}
    if _OBJECT_IDS in columns:
        found["box_labels"] = columns[_OBJECT_IDS]
    if _OBJECT_IDS in columns and _OBJECT_NAMES in columns:
        every = np.arange(len(rows))
        lists = (columns[key].take(every, Workspace()) for key in (_OBJECT_IDS, _OBJECT_NAMES))
        classes["box_labels"] = _object_classes(*lists)
    return rows.replace(
        columns={"image": columns["image"]} | found | columns,
        roles={name: "boxes" if name == "boxes" else "objects" for name in found},
        classes=classes,
    )


class _Options(NamedTuple):
    image_key: str | None
    label_key: str | None
    label_offset: int | None
    shape: Sequence[int] | None
    columns: Sequence[str]


def _first_examples(shards: Sequence[Member]) -> list[Example]:
    for shard in shards:
        with contextlib.closing(_examples(shard.plain())) as found:  # type: ignore[type-var]
            if examples := [record[2] for record in itertools.islice(found, _RECORDS_LOOKED_AT)]:
                return examples
    return []


def _keys(example: Example, options: _Options, where: str) -> tuple[str, str | None]:
    usual = [key for key in ("image/encoded", *IMAGE_NAMES, "image_raw") if key in example]
    encoded = sorted(key for key, values in example.items() if _is_encoded(values))
    images = [key for key in usual if key in encoded] or encoded or usual
    labels = [key for key in (_CLASSIC_LABEL, *LABEL_NAMES) if key in example]
    image = options.image_key or next(iter(images), "")
    label = options.label_key or next(iter(labels), None)
    for option, key in (("image_key", image), ("label_key", label)):
        if key is not None and key not in example:
            raise ConfigError(
                f"{where} has the keys {sorted(example)}; pass {option}= one of them."
                f"{suggest(key, example)}"
            )
    return image, label


def _image_field(key: str, example: Example, options: _Options, where: str) -> Field:
    field = _guess(key, example, options.shape)
    if field.kind == "text" and key in ("image/encoded", options.image_key) and not field.shape:
        return Field(key, "encoded")  # a bad first image is reported with its row
    if field.kind != "encoded" and options.shape is None:
        raise ConfigError(f"{key!r} in {where} is not an image file; for raw pixels pass shape=")
    return field


def _label_field(key: str, examples: Sequence[Example]) -> Field:
    labelled = [example for example in examples if example.get(key)]
    field = _guess(key, labelled[0]) if labelled else Field(key, "array")
    if len({len(example[key]) for example in labelled}) > 1:
        return Field(key, "list", dtype="str" if field.kind == "text" else field.dtype)
    is_integer = (field.kind, field.shape, field.dtype) == ("array", (), "int64")
    return field._replace(missing=-1) if is_integer else field


def _rows_with_guessed_fields(source: Source, shards: list[Member], options: _Options) -> Rows:
    if source.whole:
        naming.check_shards(shards)
    examples = _first_examples(shards)
    where = shards[0].path
    example: Example = {key: values for one in reversed(examples) for key, values in one.items()}
    image, label = _keys(example, options, where)
    fields = {"image": _image_field(image, example, options, where)}
    if label is not None:
        fields["label"] = _label_field(label, examples)
        offset = options.label_offset
        if fields["label"].missing == -1:
            if offset is None and label == _CLASSIC_LABEL:
                offset = _label_offset(source, shards[0], example)
            offset = checks.integer("label_offset", offset or 0)
            fields["label"] = fields["label"]._replace(offset=offset)
    is_classic = label == _CLASSIC_LABEL and fields["label"].offset == 1
    has_boxes = label is None and all(key in example for key in _CORNERS)
    if has_boxes:
        dtypes = dict.fromkeys(_CORNERS, "float32") | {_OBJECT_IDS: "int64", _OBJECT_NAMES: "str"}
        fields |= {k: Field(k, "list", dtype=dtype) for k, dtype in dtypes.items() if k in example}
    if is_classic or has_boxes:  # TensorFlow ignores EXIF, and so do its boxes and its results
        fields["image"] = fields["image"]._replace(exif=False)
    # A key that is asked for keeps its name, though it is also the image or the label.
    asked = [key for key in options.columns if key in (image, label) and key not in fields]
    fields |= {key: _guess(key, example) for key in asked}
    classes = {"label": wnids()} if is_classic and _is_imagenet(shards[0].name, example) else None
    spare = [key for key in fields if key.startswith("image/object/")]
    rows = rows_of(shards, fields, ("image", "label" if label else None), classes, spare=spare)
    if has_boxes:
        return _with_boxes(rows)
    likely = [key for key in rows.spare if re.search("label|class|target", key)]
    if label is None and likely:
        remedy = f"If it is {min(likely)!r}, pass label_key="
        rows.assumptions = [Assumption("there is no label", remedy)]
    return rows


def _shards(source: Source) -> list[Member]:
    """List the shards. A damaged file counts if it is named like a valid one, to be reported."""
    valid = source.having(tfrecords.starts_a_record)
    alike = {re.sub(r"\d+", "", member.name) for member in valid}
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
    options = _Options(image_key, label_key, label_offset, shape, columns)
    if not source.files:
        raise DataError(f"{source.name} holds no TFRecord files")
    groups = naming.by_split(_shards(source) or source.files, source.keeps_order)
    return {
        split: functools.partial(_rows_with_guessed_fields, source, some, options)
        for split, some in groups.items()
    }
