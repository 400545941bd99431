"""Reads WebDataset tar shards, in which neighbouring members with the same key form a sample."""

import collections
import contextlib
import functools
import io
import itertools
import json
import re
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError, NoRows, SlotError, UnknownColumnError, suggest
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import Workspace
from pixfeed.codecs import npy
from pixfeed.data.columns import Column
from pixfeed.data.image_columns import FileRanges
from pixfeed.data.image_refs import Images
from pixfeed.data.nested import flattened
from pixfeed.data.spec import Lists, Spec, common_shape, list_spec
from pixfeed.formats.containers import archives, text_files
from pixfeed.formats.containers.archives import Listing, sample_key
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import evidence, naming
from pixfeed.formats.rows import ClassNames, Rows, Split, Splits
from pixfeed.formats.tables import labels
from pixfeed.formats.tables.structured import Records
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter

_CHUNK = 4096
_FIELDS_LOOKED_AT = 16
_MOST_KEPT = 1 << 15  # the most members for which the grouped samples stay in memory
_INTEGERS = ("cls", "cls2", "class", "count", "index", "inx", "id", "label")
_TEXTS = ("txt", "text", "transcript", "caption", "xml", "csv")
# Internal column names, which cannot clash with a field.
_PLACE, _NAME, _NUMBER, _AS_TEXT = "\0place", "\0name", "\0number", "\0text "
_NOWHERE = [0, 0, 0, -1, -1]  # the location of an empty file


class _File(NamedTuple):
    """A member of a shard. `place` is its location, as the listing stores it."""

    name: str
    place: list[int]
    is_image: bool


Sample = dict[str, _File]  # by field
_KEPT = weakref.WeakKeyDictionary[Listing, list[tuple[str, Sample]]]()


def _files(listing: Listing) -> Iterator[tuple[tuple[int, str], str, _File]]:
    """Yield ((shard number, key), field, file) for each file that belongs to a sample."""
    columns = listing.entry.columns
    count = len(columns["name"])
    for start in range(0, count, _CHUNK):
        rows = np.arange(start, min(start + _CHUNK, count))
        for file in map(_File, *(columns[key].values(rows).tolist() for key in _File._fields)):
            key = sample_key(file.name)
            top = file.name.partition("/")[0]
            if key != file.name and not (top.startswith("__") and top.endswith("__")):
                yield (file.place[0], key), file.name[len(key) + 1 :].lower(), file


def _samples(listing: Listing) -> Iterator[tuple[str, Sample]]:
    """Iterate over (name for messages, sample) pairs. A small listing is grouped only once."""
    if len(listing.entry.columns["name"]) > _MOST_KEPT:
        return _grouped(listing)
    if listing not in _KEPT:
        _KEPT[listing] = list(_grouped(listing))
    return iter(_KEPT[listing])


def _grouped(listing: Listing) -> Iterator[tuple[str, Sample]]:
    for (number, key), group in itertools.groupby(_files(listing), lambda item: item[0]):
        sample: Sample = {}
        for _, field, file in group:
            if sample.setdefault(field, file) is not file:
                path = listing.member(file.name, file.place).path
                raise DataError(f"{path} repeats the field {field!r} of its sample")
        yield f"{listing.archives[number].path}: sample {key!r}", sample


def _arrays_in(field: str, member: Member) -> Iterator[tuple[str, Member, npy.NpyHeader]]:
    """Yield the column name, file and header of each array in a .npy or .npz field."""
    files = {field: member}
    if field.endswith("npz"):
        inner = [archives.member_of(member, *item[:5]) for item in archives.contents(member)]
        limits.check_expansion(member.path, member.size, sum(file.length for file in inner))
        files = {f"{field}.{file.name.removesuffix('.npy')}": file for file in inner}
    for name, file in files.items():
        with file.open() as opened:
            header = npy.read_header(opened, file.path, file.length)
        if header.dtype.hasobject:
            raise DataError(f"{file.path} holds pickled objects, which are never loaded")
        yield name, file, header


class _Arrays(Column):
    """A column for a .npy field, or for the array `key` of a .npz field, read on demand."""

    def __init__(self, files: FileRanges, key: str | None, spec: Spec) -> None:
        self.files, self.key, self.spec, self.inputs = files, key, spec, [files]

    def take(self, rows: np.ndarray, space: Workspace) -> Images:
        refs = self.files.take(rows, space)
        found = []
        empty = np.empty([side or 0 for side in self.spec.shape], self.spec.dtype)
        for slot in range(len(rows)):
            try:
                loaded = np.load(io.BytesIO(file)) if (file := refs.file(slot)) else None
                array = loaded.get(self.key) if loaded is not None and self.key else loaded
            except Exception as error:  # NumPy and zipfile fail in many ways
                raise SlotError(slot, f"its array is damaged ({error})") from None
            found.append(empty if array is None else array.astype(self.spec.dtype, copy=False))
            space.charge(found[-1].nbytes)
        if self.spec.is_list:
            return Lists(found, self.spec)
        return np.array(found).reshape(len(rows), *self.spec.shape)


def _is_array(field: str) -> bool:
    return field.rpartition(".")[2] in ("npy", "npz")


def _is_bulk(header: npy.NpyHeader) -> bool:
    """Return whether an array stays in its shard. Scalars and text go into the field table."""
    return bool(header.shape) and header.dtype.kind in "iufb"


def _values(field: str, member: Member) -> dict[str, Any]:
    """Parse a member that is not an image, according to its field's extension."""
    kind = field.rpartition(".")[2]
    if _is_array(field):
        return {
            name: np.load(io.BytesIO(file.read())).tolist()
            for name, file, header in _arrays_in(field, member)
            if not _is_bulk(header)
        }
    if kind == "json":
        try:
            return flattened({field: json.loads(text_files.text_of(member))})
        except (ValueError, RecursionError) as error:
            raise DataError(f"{member.path} has damaged JSON ({error})") from None
    if kind in _INTEGERS:
        text = text_files.text_of(member).strip()
        return {field: text if (number := text_files.whole_number(text)) is None else number}
    return {field: text_files.text_of(member) if kind in _TEXTS else _text_or_bytes(member.read())}


def _text_or_bytes(data: bytes) -> str | bytes:
    with contextlib.suppress(UnicodeError):
        if b"\0" not in data:
            return data.decode().strip()
    return data


def _records(listing: Listing, as_text: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield a record of the non-image fields of each sample."""
    for number, (_, sample) in enumerate(_samples(listing)):
        record: dict[str, Any] = {_NUMBER: number}  # so that a sample with no such field has a row
        for field, file in sample.items():
            if not file.is_image:
                member = listing.member(file.name, file.place)
                record |= _values(field, member)
                if field in as_text:
                    record[_AS_TEXT + field] = text_files.text_of(member)
        yield record


def _array_spec(
    headers: Collection[tuple[tuple[int, ...], np.dtype]], is_complete: bool, name: str
) -> Spec:
    shapes = {shape for shape, _ in headers}
    dtype = np.result_type(*(dtype for _, dtype in headers))
    if len(shapes) == 1 and is_complete:
        return Spec(shapes.pop(), dtype)
    if len({len(shape) for shape in shapes}) > 1:
        raise DataError(f"the arrays {name!r} differ in their number of axes")
    return list_spec(common_shape(shapes)[1:], dtype)


def _index_samples(listing: Listing, image_key: str | None) -> CacheEntry:
    """Index the location of each sample's image, and of its other images and arrays."""

    def build(writer: ShardWriter, _: object) -> Json:
        uses = collections.Counter[str]()
        arrays = collections.Counter[tuple[str, str]]()
        headers = collections.defaultdict[str, set[Any]](set)
        for where, sample in _samples(listing):
            main = _image_field(sample, image_key, where)
            for field, file in sample.items():
                if field != main and (file.is_image or _is_array(field)):
                    uses[field] += 1
                if not _is_array(field):
                    continue
                for name, _, header in _arrays_in(field, listing.member(file.name, file.place)):
                    if _is_bulk(header):
                        arrays[field, name] += 1
                        headers[name].add((header.shape, header.dtype))
        samples = _samples(listing)
        counts = np.zeros(len(listing.archives), np.int64)
        while some := list(itertools.islice(samples, _CHUNK)):
            own = [sample[_image_field(sample, image_key, where)] for where, sample in some]
            chunk = {
                _PLACE: np.array([file.place for file in own]),
                _NAME: np.array([file.name for file in own], object),
            }
            for field in uses:
                chunk[field] = np.array(
                    [s[field].place if field in s else _NOWHERE for _, s in some]
                )
            writer.append(chunk)
            counts += np.bincount(chunk[_PLACE][:, 0], minlength=len(counts))
        if not writer.rows:
            raise NoRows(f"{listing.archives[0].path} holds no samples")
        return {
            "counts": counts.tolist(),
            "incomplete": [field for field, count in uses.items() if count < writer.rows],
            "arrays": [
                (field, name, _array_spec(headers[name], count == writer.rows, name).to_json())
                for (field, name), count in arrays.items()
            ],
        }

    identity = [archive.path for archive in listing.archives], image_key
    return cached("webdataset", identity, listing.stamps, build)


def _image_field(sample: Sample, image_key: str | None, where: str) -> str:
    images = sorted((k for k in sample if sample[k].is_image), key=lambda k: ("." in k, k))
    image = image_key or next(iter(images), "an image")
    if image not in sample:
        hint = suggest(image_key, sample) if image_key else ""
        raise DataError(f"{where} lacks {image}; it has {sorted(sample)}.{hint}")
    # In 22.05.jpg and 22.05.cls, the "05" is more likely part of the name than of the fields.
    prefix = image.rpartition(".")[0]
    partners = [k for k in sample if k.rpartition(".")[0] == prefix and not sample[k].is_image]
    if (
        image_key is None
        and partners
        and re.search(r"\d", prefix)
        and all("." in k for k in sample)
    ):
        raise DataError(
            f"{where} has the fields {sorted(sample)}, since a key ends at the first dot of "
            "a name. "
            f"If they are several samples, rename the files; if not, pass image_key={image!r}"
        )
    return image


@dataclass
class _TarShards:
    """The shards of one split."""

    shards: list[Member]
    is_whole: bool
    image_key: str | None
    label_key: str
    shown: Sequence[str]  # the fields that were requested by name
    has_classes: bool

    @cached_property
    def listing(self) -> Listing:
        if self.is_whole:
            naming.check_shards(self.shards)
        return Listing(self.shards)

    @cached_property
    def fields(self) -> Records:
        """Return the table of non-image fields. One requested by name is text, unless an array."""
        as_text = sorted(name for name in self.shown if not _is_array(name))
        return Records(self.shards, functools.partial(_records, self.listing, as_text), as_text)

    def _label_columns(self) -> list[str]:
        """Find the label among the fields, or among the keys of the sample's JSON."""
        key = self.label_key
        known = [name for name in self.fields.head if "\0" not in name]
        wanted = [key, f"json.{key}"]
        if key == "cls":
            wanted.append("json.label")
        if (found := [name for name in wanted if name in known]) or key == "cls":
            return found[:1]
        known = [name.removeprefix("json.") for name in known]
        raise UnknownColumnError(
            f"no sample of {self.fields.name} has label_key={key!r}, only {known}."
            f"{suggest(key, known)}"
        )

    @cached_property
    def label(self) -> labels.Label:
        separator = False if self.label_key == "cls" else None
        options = labels.LabelOptions(separator, has_classes=self.has_classes)
        return labels.Label(self.fields, self.label_key, self._label_columns, options)

    def class_names(self) -> Mapping[str, ClassNames]:
        return self.label.names if self.label.columns else {}

    def rows(self) -> Rows:
        listing = self.listing
        entry = _index_samples(listing, self.image_key)
        locations, notes = dict(entry.columns), entry.notes
        own, member_names = locations.pop(_PLACE), locations.pop(_NAME)
        others: dict[str, Column] = {
            k: listing.images(it) for k, it in locations.items() if not _is_array(k)
        }
        complete = [name for name in others if name not in notes["incomplete"]]
        masks = [name for name in complete if evidence.says("mask", evidence.words_of(name))]
        for field, name, spec in notes["arrays"]:
            key = name[len(field) + 1 :] or None
            others[name] = _Arrays(listing.images(locations[field]), key, Spec.from_json(spec))
        fields = self.fields.columns()
        others |= {name: column for name, column in fields.items() if "\0" not in name}
        others |= {
            k.removeprefix(_AS_TEXT): it for k, it in fields.items() if k.startswith(_AS_TEXT)
        }
        is_array = isinstance(others.get(self.label_key), _Arrays)
        label = others[self.label_key] if is_array else self.label.column
        taken = {"image", "label"} | ({self.label_key} - set(self.shown))
        others = {name: column for name, column in others.items() if name not in taken}
        has_label = is_array or self.label.columns
        _KEPT.pop(listing, None)
        return Rows(
            {"image": listing.images(own), "label": label} | others,
            keys=("image", "label"),
            names={} if is_array else self.class_names(),
            spare=[name for name in others if has_label or name not in masks],
            incomplete=notes["incomplete"],
            paths=listing.paths(own, member_names),
            watched=listing.stamps,
            shard_rows=notes["counts"],
            assumptions=[] if is_array else self.label.assumptions,
        )


def _has_second_image(names: Sequence[str]) -> bool:
    """Return whether the first sample has two images, such as 0.jpg and 0.mask.png."""
    key = sample_key(names[0])
    fields = [name[len(key) :] for name in names if sample_key(name) == key]
    return len(fields) > 1 and any(
        any(map(evidence.is_informative, evidence.words_of(field))) for field in fields
    )


def detect(source: Source) -> bool:
    """Detect WebDataset by its first shard. Class folders with a note per image do not count."""
    shards = source.having(archives.is_tar)
    if not shards:
        return False
    entry = Listing(shards[:1]).entry
    if entry.notes["labelled"]:
        return True
    column = entry.columns["name"]
    first = column.values(np.arange(min(len(column), _FIELDS_LOOKED_AT))).tolist()
    if not first or not (entry.notes["paired"] or _has_second_image(first)):
        return False
    return len({name.rpartition("/")[0] for name in column.values().tolist()}) == 1


def read(
    source: Source,
    *,
    image_key: str | None = None,
    label_key: str = "cls",
    columns: Sequence[str] = (),
    classes: Any = None,
) -> Splits:
    tars = [it for it in source.files if archives.is_tar(it.head) or it.name.endswith(".tar")]
    if not tars:
        raise DataError(f"{source.name} holds no tar shards")
    groups = naming.by_split(tars, source.keeps_order)
    found = {
        k: _TarShards(some, source.whole, image_key, label_key, columns, bool(classes))
        for k, some in groups.items()
    }
    return {split: Split(shards.rows, shards.class_names) for split, shards in found.items()}
