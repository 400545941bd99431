"""Reads Parquet and Arrow files that hold images, as Hugging Face writes them.

Pages cannot be read at random, so the image files are copied out once.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError, NoRows
from pixfeed.base.files import require_space
from pixfeed.base.lazy import cached_property
from pixfeed.base.progress import progress
from pixfeed.codecs import image_files
from pixfeed.codecs.conversion import Conversion
from pixfeed.data.derived_columns import RunColumn
from pixfeed.data.image_columns import EncodedColumn
from pixfeed.data.schema import Assumption
from pixfeed.dataset.arrays import IMAGE_NAMES, LABEL_NAMES, as_label
from pixfeed.formats.containers import arrow
from pixfeed.formats.containers.members import Member, path_named_in, stamps_of
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import evidence, naming
from pixfeed.formats.rows import ClassNames, Rows, Split, Splits
from pixfeed.formats.tables import labels
from pixfeed.formats.tables.structured import ArrowFiles
from pixfeed.formats.tables.table import chosen_column
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.reading import naming_file
from pixfeed.store.writing import Encoded, Json, Part, ShardWriter

Shards = Sequence[Member]


def kind_of(field: Any) -> str:
    from pyarrow import types

    kind = field.type
    if str(kind) in ("binary", "large_binary", "binary_view"):
        return "binary"
    if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        return "image"
    if str(kind) in ("string", "large_string", "string_view"):
        return "text"
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    return "number" if is_number else "other"


def _kinds(shard: Member) -> dict[str, str]:
    return {field.name: kind_of(field) for field in arrow.schema_of(shard)}


def _class_lists(feature: Any, name: str = "") -> Iterator[tuple[str, list[str]]]:
    """Yield the path and class names of each ClassLabel in Hugging Face's nested features."""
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
    with naming_file(f"the metadata of {shard.path}"):
        about = json.loads((arrow.schema_of(shard).metadata or {}).get(b"huggingface", "{}"))
        return dict(_class_lists(about.get("info", {}).get("features", {})))


def _file(value: Any, shard: Member, source: Source) -> bytes:
    """Return the bytes of the file that a cell holds or refers to."""
    data, path = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
    if data is not None or path is None:
        return data or b""
    if source.fetch is not None:
        return Member.of(source.fetch(path)).read()
    if "://" in path:
        raise DataError(f"{shard.path} only names its images, at addresses such as {path!r:.200}")
    return Member.of(path_named_in(shard, str(path))).read()


def _part(values: Any, kind: str, shard: Member, source: Source) -> Part:
    from pixfeed.formats.tables import cells

    if kind in ("image", "binary"):
        return Encoded([_file(value, shard, source) for value in values.to_pylist()])
    if kind == "text":
        return np.array([text or "" for text in values.to_pylist()], object)
    found = cells.as_numpy(values.drop_null())
    null_value = {"f": np.nan, "b": False, "u": 0, "i": -1}[found.dtype.kind]
    filled = np.full(len(values), null_value, found.dtype)
    filled[cells.as_numpy(values.is_valid())] = found
    return filled


def _blobs(shard: Member, kinds: Mapping[str, str], image: str) -> list[str]:
    """Return the binary columns, such as embeddings, whose first rows hold no images."""
    names = [name for name, kind in kinds.items() if kind == "binary" and name != image]
    first = next(arrow.batches(shard, names), None) if names else None
    cells = {name: first[name].to_pylist() if first else () for name in names}
    return [name for name in names if not any(map(image_files.sniff, filter(None, cells[name])))]


def _flat_columns(source: Source, shards: Shards, kinds: dict[str, str], image: str) -> CacheEntry:
    """Copy the columns of numbers, text and files into the cache.

    The entry's notes list the rows with no image, and the other columns that have a file that is
    not an image.
    """

    def build(writer: ShardWriter, _: object) -> Json:
        require_space(writer.folder, sum(shard.size for shard in shards), "Reading Parquet")
        blobs = _blobs(shards[0], kinds, image)
        flat = [name for name, kind in kinds.items() if kind != "other" and name not in blobs]
        counts = []
        empty: list[int] = []
        incomplete: set[str] = set()
        with progress("Reading Parquet", len(shards)) as advance:
            for shard in shards:
                start = writer.rows
                for batch in arrow.batches(shard, flat):
                    parts = {k: _part(batch[k], kinds[k], shard, source) for k in flat}
                    files = {k: it.files for k, it in parts.items() if isinstance(it, Encoded)}
                    empty += [writer.rows + k for k, it in enumerate(files.pop(image)) if not it]
                    incomplete |= {k for k in files if not all(map(image_files.sniff, files[k]))}
                    writer.append(parts)
                counts.append(writer.rows - start)
                advance(1)
        if not writer.rows:
            raise NoRows(f"{shards[0].path} has no rows")
        return {"counts": counts, "empty": empty, "incomplete": sorted(incomplete)}

    identity = [shard.path for shard in shards], kinds, image
    entry = cached("parquet", identity, stamps_of(list(shards)), build)
    for column in entry.columns.values():
        if isinstance(column, EncodedColumn):  # unlike a store's, these are the original files
            column.conversion, column.is_packed = Conversion(), False
    return entry


@dataclass
class _ParquetShards:
    """The files of one split, and the arguments of `load` that choose among their columns."""

    source: Source
    shards: Shards
    firsts: Shards  # the first file of every split
    image_key: str | None
    label_key: str | Sequence[str] | bool | None
    label_separator: str | bool | None
    has_classes: bool

    @property
    def path(self) -> str:
        return self.shards[0].path

    def _other_masks(self, name: str) -> Iterator[list[bytes]]:
        """Yield the files in the first rows of a column, for each other split."""
        for shard in self.firsts:
            with contextlib.suppress(DataError, StopIteration):  # reported if it is loaded
                if shard.path != self.path and _kinds(shard).get(name) == self.kinds[name]:
                    cells = next(arrow.batches(shard, [name]))[name]
                    yield [_file(cell, shard, self.source) for cell in cells.to_pylist()]

    @cached_property
    def kinds(self) -> dict[str, str]:
        return _kinds(self.shards[0])

    @cached_property
    def image(self) -> str:
        files = [name for name, kind in self.kinds.items() if kind in ("image", "binary")]
        likely = sorted(files, key=evidence.names_masks)
        usual = (name for name in (*IMAGE_NAMES, *likely) if name in files)
        image = self.image_key or next(usual, "image")
        if not files and (lists := _lists_of_files(self.shards[0])):
            raise DataError(
                f"{self.path} has a list of images in each row of {lists[0]!r}, and not one image"
            )
        image = chosen_column(files or list(self.kinds), image, "image_key", self.path)
        if image not in files:
            raise DataError(
                f"{image!r} in {self.path} does not hold image files; for their paths, pass "
                "format='csv'"
            )
        return image

    @cached_property
    def label_columns(self) -> list[str]:
        if self.label_key is not None:
            return labels.named_columns(self.label_key, list(self.kinds), self.path)
        usual = [k for k in (*LABEL_NAMES, *declared_classes(self.shards[0])) if k in self.kinds]
        if plain := [name for name in usual if self.kinds[name] in ("number", "text")]:
            return plain[:1]
        return [name for name in usual if name in ("label", "target") and name != self.image][:1]

    def _label(self) -> labels.Label | None:
        """Build the label. Returns None if there is none, or if a column serves as it is."""
        names = self.label_columns
        is_vector = isinstance(self.label_key, list | tuple)
        if not names or (self.kinds[names[0]] in ("number", "image") and not is_vector):
            return None
        table = ArrowFiles(self.shards, names)

        def checked_names() -> list[str]:
            if missing := [name for name in names if name not in table.head]:
                raise DataError(f"{missing[0]!r} in {self.path} holds records, not labels")
            return names

        is_text = self.kinds[names[0]] == "text"
        options = labels.LabelOptions(self.label_separator, is_vector, is_text, self.has_classes)
        label = labels.Label(table, names, checked_names, options)
        declared = declared_classes(self.shards[0]).get(names[0])
        found = label.names.get("label")
        if declared and found and found.as_vector:  # its numbers stand for named classes
            if len(found.names) > len(declared):
                raise DataError(
                    f"{self.path} has the label {found.names[-1]}, but {len(declared)} classes"
                )
            label.names = {"label": ClassNames(declared, "declared", as_vector=True)}
        return label

    def class_names(self) -> Mapping[str, ClassNames]:
        return label.names if (label := self._label()) else {}

    def rows(self) -> Rows:
        if self.source.whole:
            naming.check_shards(self.shards)
        kinds, image, names = self.kinds, self.image, self.label_columns
        label = self._label()
        entry = _flat_columns(self.source, self.shards, kinds, image)
        stored, notes = entry.columns, entry.notes
        assumptions = []
        shown = {"image": stored[image]}
        classes = declared_classes(self.shards[0])
        lists = [name for name in LABEL_NAMES if kinds.get(name) == "other"]
        if label is not None:
            classes.pop("label", None)
        elif names:
            shown["label"] = as_label(stored[names[0]])
            classes["label"] = classes.get(names[0], [])
        elif lists and self.label_key is None:
            what = f"{lists[0]!r} is a spare column, and there is no label"
            assumptions.append(Assumption(what, f"For a vector, pass label_column={lists[0]!r}"))
        taken = {image, "image", "label", *names[:1], *notes["incomplete"]}
        shown |= {k: it for k, it in stored.items() if k not in taken and kinds[k] != "binary"}
        spare = {name: column for name, column in stored.items() if name != image}
        if nested := [name for name in kinds if name not in stored]:
            spare |= ArrowFiles(self.shards, nested).columns()
        taken = {*shown, "label"} if label else {*shown}
        spare = {name: column for name, column in spare.items() if name not in taken}
        if empty := notes["empty"]:  # as img2dataset writes for the downloads that failed
            what = f"left out {len(empty):,} rows that have no image, first row {empty[0]}"
            assumptions.append(Assumption(what))
        rows = Rows(
            shown | spare,
            keys=("image", "label" if "label" in shown else None),
            classes=classes,
            spare=spare,
            incomplete=notes["incomplete"],
            paths=RunColumn([shard.path for shard in self.shards], notes["counts"]),
            watched=entry.watched,
            shard_rows=notes["counts"],
            assumptions=assumptions,
            other_masks=self._other_masks,
            picked=np.delete(np.arange(len(stored[image])), empty) if empty else None,
        )
        return label.added_to(rows) if label else rows


def _lists_of_files(shard: Member) -> list[str]:
    schema = arrow.schema_of(shard)
    return [it.name for it in schema if re.match(r"\w*list<\w+: struct<bytes", str(it.type))]


def _shards(source: Source) -> list[Member]:
    saved = source.named("state.json") is not None
    return [
        file
        for file in source.files
        if arrow.is_parquet(file.head)
        or file.name.endswith(".parquet")
        or (arrow.is_arrow(file) and not (saved and file.name.startswith("cache-")))
    ]


def _by_split(source: Source) -> dict[str, list[Member]]:
    """Group the shards by split. A saved DatasetDict has a folder for each split, of any name."""
    if source.folder is None or source.named("dataset_dict.json") is None:
        return naming.by_split(_shards(source), source.keeps_order)
    found = {folder.name: _shards(Source.at(folder)) for folder in source.subfolders}
    return {split: shards for split, shards in found.items() if shards}


def detect(source: Source) -> bool:
    """Detect images in the first file. A damaged file counts, so that it is reported."""
    for file in itertools.chain.from_iterable(_by_split(source).values()):
        if arrow.is_parquet(file.head) or arrow.is_arrow(file):
            try:
                kinds = _kinds(file).values()
                return "image" in kinds or "binary" in kinds or bool(_lists_of_files(file))
            except DataError:
                return True
    return False


def read(
    source: Source,
    *,
    image_key: str | None = None,
    label_key: str | None = None,
    label_column: str | Sequence[str] | bool | None = None,
    label_separator: str | bool | None = None,
    classes: Any = None,
) -> Splits:
    if not (groups := _by_split(source)):
        raise DataError(f"{source.name} holds no Parquet files")
    label = label_key if label_column is None else label_column
    firsts = [shards[0] for shards in groups.values()]
    found = {
        k: _ParquetShards(source, shards, firsts, image_key, label, label_separator, bool(classes))
        for k, shards in groups.items()
    }
    return {split: Split(shards.rows, shards.class_names) for split, shards in found.items()}
