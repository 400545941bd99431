"""`load(..., stream=True)`: opens each split as a dataset, from its shards' row counts."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, NoRows
from pixfeed.data.pixel_options import Pixels
from pixfeed.dataset.dataset import Dataset, annotated
from pixfeed.formats import mask_roles, registry
from pixfeed.formats.assemble import Opened, Wanted
from pixfeed.store.reading import naming_file
from pixfeed.streaming import counting
from pixfeed.streaming.addresses import FORMATS, StreamAddress
from pixfeed.streaming.description import Description
from pixfeed.streaming.index import Index
from pixfeed.streaming.leaf import Streamed
from pixfeed.streaming.shards import Reader, Shard
from pixfeed.streaming.supply import ShardSource

# A split's shards, and their description if that is known without reading one.
Counted = tuple[list[Shard], Description | None]
Counting = Callable[[Reader], Counted]


def _store(place: StreamAddress, folder: str, manifest: bytes, reader: Reader) -> Counted:
    return counting.of_store(place, folder, manifest)


def _tfds(
    place: StreamAddress, folder: str, info: dict[str, Any], split: str, reader: Reader
) -> Counted:
    with naming_file(f"the description of {place.name}"):
        return counting.of_tfds(place, folder, info, info["splits"][split]), None


def _files(index: Index, names: Sequence[str], reader: Reader) -> Counted:
    has_footers = reader.format == "parquet" and not any(name.endswith(".arrow") for name in names)
    if has_footers and not set(names) <= set(index.names):
        shards, schema = counting.of_parquet(index.place, names)
        return shards, counting.from_schema(schema, reader._replace(pixels=Pixels()))
    return index.shards(names), index.description(names, reader.options)


def _found(
    place: StreamAddress, format: str | None, index_path: Any
) -> tuple[str, dict[str, Counting]]:
    if stores := counting.stores(place):
        return "store", {k: functools.partial(_store, place, *it) for k, it in stores.items()}
    if format in (None, "tfds") and (tfds := counting.tfds_info(place)):
        return "tfds", {k: functools.partial(_tfds, place, *tfds, k) for k in tfds[1]["splits"]}
    index = Index(place).read(index_path)
    format, splits = place.shards(format, index.names)
    return format, {k: functools.partial(_files, index, names) for k, names in splits.items()}


def _dataset(
    place: StreamAddress, count: Counting, reader: Reader, limit: int | None, wanted: Wanted
) -> Dataset:
    shards, known = count(reader)
    classes = wanted.classes or place.classes
    if not any(shard.rows for shard in shards):
        raise NoRows(f"{place.name} has no rows")
    supply = ShardSource(place.server, shards, reader, limit)
    # These arguments change the columns in ways that only a shard can show.
    needs_sample = reader.pixels != Pixels() or "columns" in reader.options
    about = supply.sample() if needs_sample or known is None else known
    if known is not None and not known.has_own_classes:
        classes = classes or known.classes
    if about.has_own_classes and not classes:
        raise ConfigError(
            f"the labels of {place.name} are names, and numbering them needs all of its shards. "
            "Pass classes= (or label_column=False for no label), or run `pixfeed index` with the "
            "same options."
        )
    about = about.with_classes(classes) if classes else about
    supply.classes = about.classes
    ds = Dataset(Streamed(supply, about.specs), about.schema, about.info)
    if reader.format == "store":
        return ds
    # Spare columns are left alone, since judging them would fetch a shard.
    roles = mask_roles.found_roles(ds.node, ds.schema.image_key, [*ds.roles, *ds.spare])
    for name, spec in ds.columns.items():
        if spec and not spec.is_fixed and roles.get(name) == "mask":
            roles[name] = mask_roles.mask_role(
                [ds.node], name, wanted.palette, None, reader.format == "tfds"
            )
    return annotated(ds, roles)


def read(
    source: str,
    format: str | None,
    options: dict[str, Any],
    wanted: Wanted,
) -> Opened:
    options = dict(options)
    index_path = options.pop("index", None)
    limit = options.pop("cache_limit", None)
    if limit is not None:
        limit = checks.byte_count("cache_limit", limit)
    checks.choice("format (with stream=True)", format, (None, *FORMATS))
    place = StreamAddress(source, options)
    format, counts = _found(place, format, index_path)
    reader = Reader(format, registry.options_for(format, place.name, options), wanted.pixels)
    return Opened(
        place.name,
        {
            split: functools.partial(_dataset, place, count, reader, limit, wanted)
            for split, count in counts.items()
        },
    )
