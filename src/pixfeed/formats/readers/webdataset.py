"""WebDataset: tar shards in which neighbouring members with one key are a sample."""

import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.columns import Column
from pixfeed.dataset.dataset import Dataset
from pixfeed.formats.containers import archives, text_files
from pixfeed.formats.containers.archives import Listing, sample_key
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts import naming
from pixfeed.formats.registry import Splits
from pixfeed.store.cache import cached
from pixfeed.store.writing import ShardWriter

_CHUNK = 4096
# A field's member, its row of the listing's places, and whether it is an image.
Sample = dict[str, tuple[Member, list[int], bool]]


def _samples(listing: Listing) -> Iterator[tuple[str, Sample]]:
    def members() -> Iterator[tuple[tuple[int, str], str, tuple[Member, list[int], bool]]]:
        columns, count = listing.entry.columns, len(listing.entry.columns["name"])
        for start in range(0, count, _CHUNK):
            rows = np.arange(start, min(start + _CHUNK, count))
            found = (columns[key].values(rows).tolist() for key in ("name", "place", "is_image"))
            for member, name, place, is_image in zip(
                listing.members(rows.tolist()), *found, strict=True
            ):
                key, top = sample_key(name), name.partition("/")[0]
                if key != name and not (top.startswith("__") and top.endswith("__")):
                    yield (place[0], key), name[len(key) + 1 :].lower(), (member, place, is_image)

    for (number, key), group in itertools.groupby(members(), lambda item: item[0]):
        sample: Sample = {}
        for _, field, value in group:
            if sample.setdefault(field, value) is not value:
                raise DataError(f"{value[0].path} repeats the field {field!r} of its sample")
        yield f"{listing.archives[number].path}: sample {key!r}", sample


def _label(sample: Sample, key: str, where: str) -> int:
    """From a field that holds an integer, or a key of the sample's JSON."""
    value: Any = -1
    if key in sample:
        value = text_files.caption_of(sample[key][0]).strip()
    elif "json" in sample:
        try:
            found = json.loads(sample["json"][0].read())
        except ValueError as error:
            raise DataError(f"{where} has damaged JSON ({error})") from error
        value = (
            found.get(key, found.get("label", -1) if key == "cls" else -1)
            if isinstance(found, dict)
            else -1
        )
    if (label := text_files.whole_number(str(value))) is None:
        raise DataError(f"{where} has the label {value!r:.40}, which is not an integer")
    return label


def _dataset(
    source: Source,
    shards: list[Member],
    image_key: str | None,
    label_key: str,
    extra: Sequence[str],
) -> Dataset:
    if source.whole:
        naming.check_shards(shards)
    listing = Listing(shards)

    def build(writer: ShardWriter, _: object) -> None:
        samples = _samples(listing)
        while some := list(itertools.islice(samples, _CHUNK)):
            rows: dict[str, list[Any]] = {key: [] for key in ("_place", "_name", "label", *extra)}
            for where, sample in some:
                images = sorted(
                    (field for field in sample if sample[field][2]), key=lambda f: ("." in f, f)
                )
                image = image_key or next(iter(images), "an image")
                if missing := [field for field in (image, *extra) if field not in sample]:
                    raise DataError(f"{where} lacks {missing[0]}; it has {sorted(sample)}")
                rows["_place"].append(sample[image][1])
                rows["_name"].append(sample[image][0].path.rpartition("::")[2])
                rows["label"].append(_label(sample, label_key, where))
                for field in extra:
                    member, place, is_image = sample[field]
                    rows[field].append(place if is_image else text_files.caption_of(member))
            writer.append({key: np.array(values) for key, values in rows.items()})
        if not writer.rows:
            raise DataError(f"{shards[0].path} holds no samples")

    entry = cached(
        "webdataset", ([s.path for s in shards], image_key, label_key, extra), listing.stamps, build
    )
    found = dict(entry.columns)
    places, member_names = found.pop("_place"), found.pop("_name")
    columns: dict[str, Column] = {"image": listing.images(places)}
    columns |= {k: listing.images(v) if v.spec.shape else v for k, v in found.items()}
    return from_columns(columns, paths=listing.paths(places, member_names), watched=listing.stamps)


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
    groups = naming.by_split(_shards(source))
    return {
        k: functools.partial(_dataset, source, v, image_key, label_key, extra)
        for k, v in groups.items()
    }
