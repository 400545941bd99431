"""WebDataset: tar shards in which neighbouring members with one key are a sample."""

import contextlib
import functools
import io
import itertools
import json
import zipfile
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError, NoRows, PixfeedError, UnknownColumnError, suggest
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset, assuming
from pixfeed.dataset.derived import RunColumn
from pixfeed.formats.containers import archives, text_files
from pixfeed.formats.containers.archives import Listing, sample_key
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.registry import Splits
from pixfeed.formats.tables import labels
from pixfeed.formats.tables.structured import Records
from pixfeed.formats.tables.typed import Typed, typed
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter

_CHUNK = 4096
_INTEGERS = ("cls", "cls2", "class", "count", "index", "inx", "id", "label")
_TEXTS = ("txt", "text", "transcript", "caption", "xml", "csv")
_PLACE, _NAME, _AS_TEXT = "\0place", "\0name", "\0text "  # names that no field has
_NOWHERE = [0, 0, 0, -1, -1]  # the place of an empty file


class _File(NamedTuple):
    """A member of a shard, with its row of the listing's places."""

    name: str
    place: list[int]
    is_image: bool


Sample = dict[str, _File]  # by field


def _files(listing: Listing) -> Iterator[tuple[tuple[int, str], str, _File]]:
    """Each file that belongs to a sample, after its shard and key, and its field."""
    columns, count = listing.entry.columns, len(listing.entry.columns["name"])
    for start in range(0, count, _CHUNK):
        rows = np.arange(start, min(start + _CHUNK, count))
        for file in map(_File, *(columns[key].values(rows).tolist() for key in _File._fields)):
            key, top = sample_key(file.name), file.name.partition("/")[0]
            if key != file.name and not (top.startswith("__") and top.endswith("__")):
                yield (file.place[0], key), file.name[len(key) + 1 :].lower(), file


def _samples(listing: Listing) -> Iterator[tuple[str, Sample]]:
    for (number, key), group in itertools.groupby(_files(listing), lambda item: item[0]):
        sample: Sample = {}
        for _, field, file in group:
            if sample.setdefault(field, file) is not file:
                path = listing.member(file.name, file.place).path
                raise DataError(f"{path} repeats the field {field!r} of its sample")
        yield f"{listing.archives[number].path}: sample {key!r}", sample


def _value(field: str, member: Member) -> Any:
    """What a member that is no image holds, by the ending of its field's name."""
    kind = field.rpartition(".")[2]
    try:
        if kind == "json":
            return json.loads(member.read())
        if kind in ("npy", "npz"):
            loaded = np.load(io.BytesIO(member.read()))
            arrays = {"": loaded} if kind == "npy" else loaded
            plain = {key: array if array.ndim else array.item() for key, array in arrays.items()}
            return plain[""] if kind == "npy" else plain
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{member.path} has damaged {kind.upper()} ({error})") from error
    if kind in _INTEGERS:
        text = text_files.caption_of(member).strip()
        return text if (number := text_files.whole_number(text)) is None else number
    return text_files.caption_of(member) if kind in _TEXTS else _text_or_bytes(member.read())


def _text_or_bytes(data: bytes) -> str | bytes:
    with contextlib.suppress(UnicodeError):
        if b"\0" not in data:
            return data.decode().strip()
    return data


def _records(listing: Listing, as_text: Collection[str]) -> Iterator[dict[str, Any]]:
    """All that each sample holds beside its images."""
    for _, sample in _samples(listing):
        record = {}
        for field, file in sample.items():
            if not file.is_image:
                member = listing.member(file.name, file.place)
                record[field] = _value(field, member)
                if field in as_text:
                    record[_AS_TEXT + field] = text_files.caption_of(member)
        yield record


def _fields(shards: list[Member], listing: Listing, as_text: Collection[str] = ()) -> Typed:
    table = Records(shards[0].path, shards, functools.partial(_records, listing, as_text))
    table.identity = table.identity, sorted(as_text)
    return typed(table)


def _images(listing: Listing, image_key: str | None) -> CacheEntry:
    """Where each sample's image lies, and its other images, which some samples may lack."""

    def build(writer: ShardWriter, _: object) -> Json:
        others: dict[str, None] = {}
        for where, sample in _samples(listing):
            main = _image_field(sample, image_key, where)
            others |= {field: None for field in sample if sample[field].is_image and field != main}
        samples, counts = _samples(listing), np.zeros(len(listing.archives), np.int64)
        while some := list(itertools.islice(samples, _CHUNK)):
            own = [sample[_image_field(sample, image_key, where)] for where, sample in some]
            chunk = {
                _PLACE: np.array([file.place for file in own]),
                _NAME: np.array([file.name for file in own], object),
            }
            for field in others:
                chunk[field] = np.array(
                    [s[field].place if field in s else _NOWHERE for _, s in some]
                )
            writer.append(chunk)
            counts += np.bincount(chunk[_PLACE][:, 0], minlength=len(counts))
        if not writer.rows:
            raise NoRows(f"{listing.archives[0].path} holds no samples")
        return {"counts": counts.tolist()}

    return cached(
        "webdataset", ([a.path for a in listing.archives], image_key), listing.stamps, build
    )


def _image_field(sample: Sample, image_key: str | None, where: str) -> str:
    images = sorted(
        (field for field in sample if sample[field].is_image), key=lambda f: ("." in f, f)
    )
    image = image_key or next(iter(images), "an image")
    if image not in sample:
        hint = suggest(image_key, sample) if image_key else ""
        raise DataError(f"{where} lacks {image}; it has {sorted(sample)}.{hint}")
    return image


def _label(table: Typed, key: str, split: str, groups: dict[str, list[Member]]) -> labels.Label:
    """From a field, or a key of the sample's JSON."""
    wanted = [key, f"json.{key}", *(["json.label"] if key == "cls" else [])]
    name = next((name for name in wanted if name in table.columns), None)
    if name is None and key != "cls":
        known = [name.removeprefix("json.") for name in table.columns]
        raise UnknownColumnError(
            f"no sample of {table.name} has label_key={key!r}, only {known}.{suggest(key, known)}"
        )
    if name is None:
        return labels.Label(RunColumn([-1], [len(table.lines)]))
    beside = {}
    if labels.names_in(table, name, None):
        for other in groups.keys() - {split}:
            with contextlib.suppress(PixfeedError, KeyError):
                theirs = _fields(groups[other], Listing(groups[other]))
                beside[other] = labels.names_in(theirs, name, None)
    return labels.label_of(table, name, None, beside, split)


def _dataset(
    source: Source,
    groups: dict[str, list[Member]],
    split: str,
    image_key: str | None,
    label_key: str,
    shown: Sequence[str],
) -> Dataset:
    shards = groups[split]
    if source.whole:
        naming.check_shards(shards)
    listing = Listing(shards)
    entry = _images(listing, image_key)
    found = dict(entry.columns)
    places, member_names = found.pop(_PLACE), found.pop(_NAME)
    # A whole field that is asked for by name is its text, unless it is an array.
    table = _fields(shards, listing, [name for name in shown if not name.endswith(("npy", "npz"))])
    label = _label(table, label_key, split, groups)
    spare: dict[str, Column] = {field: listing.images(column) for field, column in found.items()}
    spare |= {
        name: column for name, column in table.columns.items() if not name.startswith(_AS_TEXT)
    }
    spare |= {
        k.removeprefix(_AS_TEXT): v for k, v in table.columns.items() if k.startswith(_AS_TEXT)
    }
    taken = {"image", "label"} | ({label_key} - set(shown))
    spare = {name: column for name, column in spare.items() if name not in taken}
    ds = from_columns(
        {"image": listing.images(places), "label": label.column} | spare,
        keys=("image", "label"),
        classes={"label": label.classes},
        spare=spare,
        paths=listing.paths(places, member_names),
        watched=listing.stamps,
        shard_rows=entry.notes["counts"],
    )
    return assuming(ds, label.assumptions)


def _shards(source: Source) -> list[Member]:
    return [
        file for file in source.files if archives.is_tar(file.head) or file.name.endswith(".tar")
    ]


def detect(source: Source) -> bool:
    """By its first shard: class folders with a note beside each image are not a WebDataset."""
    shards = source.having(archives.is_tar)
    if not shards:
        return False
    entry = Listing(shards[:1]).entry
    if entry.notes["labelled"] or not entry.notes["paired"]:
        return bool(entry.notes["labelled"])
    return len({name.rpartition("/")[0] for name in entry.columns["name"].values().tolist()}) == 1


def read(
    source: Source,
    *,
    image_key: str | None = None,
    label_key: str = "cls",
    columns: Sequence[str] = (),
) -> Splits:
    if not _shards(source):
        raise DataError(f"{source.name} holds no tar shards")
    extra = [columns] if isinstance(columns, str) else list(columns)
    groups = naming.by_split(_shards(source), source.keeps_order)
    return {
        k: functools.partial(_dataset, source, groups, k, image_key, label_key, extra)
        for k in groups
    }
