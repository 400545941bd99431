"""Hugging Face Parquet. Pages cannot be read at random, so the image files are copied out once."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import ConfigError, DataError, require
from pixfeed.base.files import require_space
from pixfeed.base.progress import progress
from pixfeed.dataset.arrays import IMAGE_NAMES, LABEL_NAMES
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.derived import RunColumn
from pixfeed.formats.containers.members import Member, path_named_in, stamps_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.registry import Splits
from pixfeed.store.cache import cached
from pixfeed.store.reading import blaming
from pixfeed.store.writing import Encoded, Json, Part, ShardWriter


def _is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1")


@contextlib.contextmanager
def _opened(member: Member) -> Iterator[Any]:
    parquet = require("pyarrow.parquet", "Reading Parquet")
    import pyarrow

    with member.plain().open() as file:
        try:
            yield parquet.ParquetFile(
                file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise DataError(f"{member.path} is truncated or damaged ({error})") from error


def _kind(field: Any) -> str | None:
    from pyarrow import types

    kind = field.type
    if types.is_binary(kind) or types.is_large_binary(kind):
        return "binary"
    if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        return "image"
    if types.is_string(kind) or types.is_large_string(kind):
        return "text"
    return (
        "number"
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
        else None
    )


def _image(value: Any, shard: Member, row: int) -> bytes:
    data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
    if data is None and path is None:
        raise DataError(f"{shard.path}: row {row} has no image")
    return data if data is not None else Member.of(path_named_in(shard, str(path))).read()


def _dataset(
    source: Source, shards: list[Member], image_key: str | None, label_key: str | None
) -> Dataset:
    if source.whole:
        naming.check_shards(shards)
    with _opened(shards[0]) as file:
        schema = file.schema_arrow
    kinds = {field.name: kind for field in schema if (kind := _kind(field))}
    with blaming(f"the metadata of {shards[0].path}"):
        features = (
            json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            .get("info", {})
            .get("features", {})
        )
        classes = {
            k: v["names"] for k, v in features.items() if isinstance(v, dict) and "names" in v
        }
    images = [name for name, kind in kinds.items() if kind in ("image", "binary")]
    image = image_key or next((name for name in (*IMAGE_NAMES, *images) if name in images), "")
    label = label_key or next((name for name in (*LABEL_NAMES, *classes) if name in kinds), None)
    if image not in images or (label is not None and label not in kinds):
        raise ConfigError(
            f"{shards[0].path} has the columns {schema.names}; pass image_key= and label_key="
        )
    extra = [
        name for name, kind in kinds.items() if kind != "binary" and name not in ("image", "label")
    ]
    wanted = {name: name for name in extra} | {image: "image"} | ({label: "label"} if label else {})
    wanted = {name: wanted[name] for name in (image, label, *wanted) if name}
    everything = source.having(_is_parquet) if label and kinds[label] == "text" else shards

    def build(writer: ShardWriter, _: object) -> Json:
        require_space(writer.folder, sum(shard.size for shard in shards), "Reading Parquet")
        texts: set[str] = set()
        for shard in everything if label and kinds[label] == "text" else ():
            with _opened(shard) as file:
                texts.update(file.read([label])[label].drop_null().unique().to_pylist())
        numbers, counts = {text: k for k, text in enumerate(sorted(texts))}, []
        with progress("Reading Parquet", len(shards)) as advance:
            for shard in shards:
                start, size = writer.rows, 0
                with _opened(shard) as file:
                    if missing := wanted.keys() - set(file.schema_arrow.names):
                        raise DataError(f"{shard.path} lacks the column {missing.pop()!r}")
                    for batch in file.iter_batches(64, columns=list(wanted)):
                        limits.check_expansion(shard.path, shard.size, size := size + batch.nbytes)
                        writer.append(
                            {
                                new: part(batch[old], old, shard, writer.rows - start, numbers)
                                for old, new in wanted.items()
                            }
                        )
                counts.append(writer.rows - start)
                advance(1)
        if not writer.rows:
            raise DataError(f"{shards[0].path} has no rows")
        return {"counts": counts, "classes": list(numbers)}

    def part(values: Any, name: str, shard: Member, row: int, numbers: dict[str, int]) -> Part:
        if name in images:
            return Encoded([_image(v, shard, row + k) for k, v in enumerate(values.to_pylist())])
        if kinds[name] == "text" and name == label:
            return np.array([numbers.get(text, -1) for text in values.to_pylist()], np.int64)
        if kinds[name] == "text":
            return np.array(values.fill_null("").to_pylist(), object)
        dtype = values[:0].to_numpy(zero_copy_only=False).dtype  # to_pandas_dtype needs pandas
        filler = {"f": np.nan, "b": False, "u": 0, "i": -1}[dtype.kind]
        return np.asarray(values.fill_null(filler).to_numpy(zero_copy_only=False), dtype)

    entry = cached(
        "parquet", ([shard.path for shard in shards], wanted), stamps_of(everything), build
    )
    classes = {wanted[k]: v for k, v in classes.items() if k in wanted}
    classes["label"] = classes.get("label") or entry.notes["classes"]
    paths = RunColumn([shard.path for shard in shards], entry.notes["counts"])
    return from_columns(entry.columns, classes=classes, paths=paths, watched=entry.watched)


def detect(source: Source) -> bool:
    return bool(source.having(_is_parquet))


def read(source: Source, *, image_key: str | None = None, label_key: str | None = None) -> Splits:
    shards = [f for f in source.files if _is_parquet(f.head) or f.name.endswith(".parquet")]
    if not shards:
        raise DataError(f"{source.name} holds no Parquet files")
    groups = naming.by_split(shards)
    return {
        k: functools.partial(_dataset, source, v, image_key, label_key) for k, v in groups.items()
    }
