"""Parquet and Arrow files that hold images, as Hugging Face writes them.

Pages cannot be read at random, so the image files are copied out once.
"""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError, NoRows, PixfeedError
from pixfeed.base.files import require_space
from pixfeed.base.progress import progress
from pixfeed.dataset.arrays import IMAGE_NAMES, LABEL_NAMES
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.derived import RunColumn
from pixfeed.dataset.schema import Assumption
from pixfeed.formats.containers import arrow
from pixfeed.formats.containers.members import Member, path_named_in, stamps_of
from pixfeed.formats.containers.source import Source, visible_entries
from pixfeed.formats.layouts import naming
from pixfeed.formats.registry import Splits
from pixfeed.formats.tables import labels
from pixfeed.formats.tables.structured import ArrowTable
from pixfeed.formats.tables.table import chosen_column
from pixfeed.formats.tables.typed import typed
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.reading import blaming
from pixfeed.store.writing import Encoded, Json, Part, ShardWriter

Shards = Sequence[Member]


class Options(NamedTuple):
    image_key: str | None = None
    label_key: str | Sequence[str] | bool | None = None
    label_separator: str | None = None


def kind_of(field: Any) -> str:
    from pyarrow import types

    kind = field.type
    if types.is_binary(kind) or types.is_large_binary(kind):
        return "binary"
    if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        return "image"
    if types.is_string(kind) or types.is_large_string(kind):
        return "text"
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    return "number" if is_number else "other"


def _kinds(shard: Member) -> dict[str, str]:
    return {field.name: kind_of(field) for field in arrow.schema_of(shard)}


def _class_lists(feature: Any, name: str = "") -> Iterator[tuple[str, list[str]]]:
    """The names of each ClassLabel among Hugging Face's features, however it is nested."""
    if isinstance(feature, list):
        yield from (found for inner in feature for found in _class_lists(inner, name))
    elif isinstance(feature, dict) and isinstance(feature.get("names"), list):
        yield name, feature["names"]
    elif isinstance(feature, dict) and "_type" in feature:
        yield from _class_lists(feature.get("feature"), name)
    elif isinstance(feature, dict):
        for key, inner in feature.items():
            yield from _class_lists(inner, f"{name}.{key}" if name else key)


def declared_classes(shard: Member) -> dict[str, list[str]]:
    with blaming(f"the metadata of {shard.path}"):
        about = json.loads((arrow.schema_of(shard).metadata or {}).get(b"huggingface", "{}"))
        return dict(_class_lists(about.get("info", {}).get("features", {})))


def _image(value: Any, shard: Member) -> bytes:
    data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
    if data is None and path is not None:
        return Member.of(path_named_in(shard, str(path))).read()
    return data or b""


def _part(values: Any, kind: str, shard: Member) -> Part:
    if kind in ("image", "binary"):
        return Encoded([_image(value, shard) for value in values.to_pylist()])
    if kind == "text":
        return np.array(values.fill_null("").to_pylist(), object)
    dtype = values[:0].to_numpy(zero_copy_only=False).dtype  # to_pandas_dtype needs pandas
    filler = {"f": np.nan, "b": False, "u": 0, "i": -1}[dtype.kind]
    return np.asarray(values.fill_null(filler).to_numpy(zero_copy_only=False), dtype)


def _flat_columns(shards: Shards, kinds: dict[str, str], image: str) -> CacheEntry:
    def build(writer: ShardWriter, _: object) -> Json:
        require_space(writer.folder, sum(shard.size for shard in shards), "Reading Parquet")
        counts, empty = [], []
        with progress("Reading Parquet", len(shards)) as advance:
            for shard in shards:
                start = writer.rows
                for batch in arrow.batches(shard, list(kinds)):
                    parts = {name: _part(batch[name], kind, shard) for name, kind in kinds.items()}
                    files = parts[image].files  # type: ignore[union-attr]
                    empty += [writer.rows + k for k, file in enumerate(files) if not file]
                    writer.append(parts)
                counts.append(writer.rows - start)
                advance(1)
        if not writer.rows:
            raise NoRows(f"{shards[0].path} has no rows")
        return {"counts": counts, "empty": empty}

    return cached(
        "parquet", ([s.path for s in shards], kinds, image), stamps_of(list(shards)), build
    )


def _sibling_folders(shard: Path) -> list[Path]:
    """Where each split has a folder: those of the others, whatever they are called."""
    folder, found = shard.parent, naming.siblings(shard.parent)
    if (folder.parent / naming.DEFAULT_SPLIT).is_dir() and not naming.split_in(shard.name)[0]:
        found += [Path(entry) for entry in visible_entries(folder.parent) if entry.is_dir()]
    return [other for other in dict.fromkeys(found) if other != folder]


def _beside(shards: Shards, splits: dict[str, list[Member]]) -> dict[str, Shards]:
    """The other splits' files, also where only this split's were asked for."""
    first = Path(shards[0].path)
    found: dict[str, Shards] = {k: v for k, v in splits.items() if v[0] != shards[0]}
    for folder in (first.parent, *_sibling_folders(first)) if first.is_file() else ():
        paths = [
            path for path in folder.glob(f"*{first.suffix}") if not naming.is_hidden(path.name)
        ]
        for split, some in naming.by_split(map(Member.of, paths)).items():
            split = split if folder == first.parent else folder.name
            is_named = folder != first.parent or naming.split_in(some[0].name)[0]
            if is_named and not set(some) & set(shards):
                found.setdefault(split, some)
    return found


def _label(
    shards: Shards,
    split: str,
    names: list[str],
    options: Options,
    others: Callable[[], dict[str, Shards]],
) -> labels.Label:
    table = typed(ArrowTable(shards, names))
    if isinstance(options.label_key, list | tuple):
        return labels.vector(table, names)
    if names[0] not in table.columns:
        raise DataError(f"{names[0]!r} in {shards[0].path} holds records, not labels")
    beside = {}
    for other, some in others().items():
        try:
            its = typed(ArrowTable(some, names))
            beside[other] = labels.names_in(its, names[0], options.label_separator, True)
        except PixfeedError:  # a split that was not asked for must not stop this one
            continue
    return labels.label_of(table, names[0], options.label_separator, beside, split, True)


def _label_names(
    kinds: dict[str, str], classes: dict[str, Any], options: Options, path: str
) -> list[str]:
    wanted = options.label_key
    if wanted is False:
        return []
    if wanted is not None:
        listed = wanted if isinstance(wanted, list | tuple) else [wanted]
        return [chosen_column(list(kinds), name, "label_key", path) for name in listed]
    usual = [name for name in (*LABEL_NAMES, *classes) if name in kinds]
    plain = [name for name in usual if kinds[name] in ("number", "text")]
    return plain[:1] or [name for name in usual if name in ("label", "target")][:1]


def dataset(
    shards: Shards, split: str, options: Options, others: Callable[[], dict[str, Shards]]
) -> Dataset:
    path, kinds, classes = shards[0].path, _kinds(shards[0]), declared_classes(shards[0])
    images = [name for name, kind in kinds.items() if kind in ("image", "binary")]
    image = options.image_key or next(
        (name for name in (*IMAGE_NAMES, *images) if name in images), "image"
    )
    image = chosen_column(images or list(kinds), image, "image_key", path)
    if image not in images:
        raise DataError(
            f"{image!r} in {path} does not hold image files; for their paths, pass format='csv'"
        )
    names = _label_names(kinds, classes, options, path)
    flat = {
        name: kind
        for name, kind in kinds.items()
        if kind not in ("binary", "other") or name == image
    }
    entry = _flat_columns(shards, flat, image)
    columns: dict[str, Column] = {"image": entry.columns[image]}
    doubts: list[Assumption] = []
    if (
        len(names) == 1
        and kinds[names[0]] == "number"
        and not isinstance(options.label_key, list | tuple)
    ):
        columns["label"], classes["label"] = entry.columns[names[0]], classes.get(names[0], [])
    elif names:
        label = _label(shards, split, names, options, others)
        if names[0] in classes and label.classes:  # numbers that stand for named classes
            label = labels.widened(label, classes[names[0]])
        columns["label"], classes["label"] = label.column, list(label.classes)
        doubts += label.assumptions
    elif lists := [
        name for name in LABEL_NAMES if kinds.get(name) == "other" and options.label_key is None
    ]:
        remedy = f"For a vector, pass label_column={lists[0]!r}"
        doubts.append(Assumption(f"{lists[0]!r} is a spare column, and there is no label", remedy))
    taken = {image, "image", "label", *names[:1]}
    columns |= {name: entry.columns[name] for name in flat if name not in taken}
    spare = {
        name: column
        for name, column in entry.columns.items()
        if name not in columns and name != image
    }
    if nested := [name for name in kinds if name not in flat]:
        spare |= {
            k: v for k, v in typed(ArrowTable(shards, nested)).columns.items() if k not in columns
        }
    paths = RunColumn([shard.path for shard in shards], entry.notes["counts"])
    ds = from_columns(
        columns | spare,
        classes=classes,
        spare=spare,
        paths=paths,
        watched=entry.watched,
        shard_rows=entry.notes["counts"],
    )
    if empty := entry.notes["empty"]:
        what = f"left out {len(empty):,} rows that have no image, first row {empty[0]}"
        doubts.append(Assumption(what, "", ("skip_bad",)))
        ds = ds[np.delete(np.arange(len(ds)), empty)]
    return assuming(ds, doubts)


def _holds_images(shard: Member) -> bool:
    """A table of paths or of captions is for another reader. A damaged file is for this one."""
    try:
        kinds = _kinds(shard)
    except DataError:
        return True
    return "image" in kinds.values() or "binary" in kinds.values()


def _shards(source: Source) -> list[Member]:
    saved = source.named("state.json") is not None
    return [
        file
        for file in source.files
        if arrow.is_parquet(file.head)
        or file.name.endswith(".parquet")
        or (arrow.is_arrow(file) and not (saved and file.name.startswith("cache-")))
    ]


def detect(source: Source) -> bool:
    sound = [
        file for file in _shards(source) if arrow.is_parquet(file.head) or arrow.is_arrow(file)
    ]
    return bool(sound) and _holds_images(sound[0])


def read(
    source: Source,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    label_column: str | Sequence[str] | bool | None = None,
    label_separator: str | None = None,
) -> Splits:
    if not (shards := _shards(source)):
        raise DataError(f"{source.name} holds no Parquet files")
    options = Options(
        image_key, label_key if label_column is None else label_column, label_separator
    )
    groups = naming.by_split(shards, source.keeps_order)

    def opened(split: str) -> Dataset:
        if source.whole:
            naming.check_shards(groups[split])
        first = Path(groups[split][0].path)
        own = first.parent.name if len(groups) == 1 and _sibling_folders(first) else split
        return dataset(
            groups[split], own, options, functools.partial(_beside, groups[split], groups)
        )

    return {split: functools.partial(opened, split) for split in groups}
