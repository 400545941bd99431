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
from pixfeed.streaming.shard_source import ShardSource
from pixfeed.streaming.shards import Reader, Shard

# A split's shards, and their description if that is known without reading one.
Counted = tuple[list[Shard], Description | None]
Counting = Callable[[], Counted]


def _tfds(address: StreamAddress, folder: str, info: dict[str, Any], split: str) -> Counted:
    with naming_file(f"the description of {address.name}"):
        return counting.of_tfds(address, folder, info, info["splits"][split]), None


def _files(index: Index, names: Sequence[str], reader: Reader) -> Counted:
    has_footers = reader.format == "parquet" and not any(name.endswith(".arrow") for name in names)
    if has_footers and not set(names) <= set(index.names):
        shards, schema = counting.of_parquet(index.address, names)
        return shards, counting.from_schema(schema, reader._replace(pixels=Pixels()))
    return index.shards(names), index.description(names, reader.options)


def _dataset(
    address: StreamAddress, count: Counting, reader: Reader, limit: int | None, wanted: Wanted
) -> Dataset:
    shards, known = count()
    classes = wanted.classes or address.classes
    if not any(shard.rows for shard in shards):
        raise NoRows(f"{address.name} has no rows")
    source = ShardSource(address.server, shards, reader, limit)
    # These arguments change the columns in ways that only a shard can show.
    needs_sample = reader.pixels != Pixels() or "columns" in reader.options
    about = source.sample() if needs_sample or known is None else known
    if known is not None and not known.has_own_classes:
        classes = classes or known.classes
    if about.has_own_classes and not classes:
        raise ConfigError(
            f"the labels of {address.name} are names, and numbering them needs all of its shards. "
            "Pass classes= (or label_column=False for no label), or run `pixfeed index` with the "
            "same options."
        )
    about = about.with_classes(classes) if classes else about
    source.classes = about.classes
    ds = Dataset(Streamed(source, about.specs), about.schema, about.info)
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


def read(source: str, format: str | None, options: dict[str, Any], wanted: Wanted) -> Opened:
    options = dict(options)
    index_path = options.pop("index", None)
    limit = options.pop("cache_limit", None)
    if limit is not None:
        limit = checks.byte_count("cache_limit", limit)
    checks.choice("format (with stream=True)", format, (None, *FORMATS))
    address = StreamAddress(source, options)

    def reader_of(format: str) -> Reader:
        return Reader(format, registry.options_for(format, address.name, options), wanted.pixels)

    counts: dict[str, Counting]
    if stores := counting.stores(address):
        reader = reader_of("store")
        counts = {k: functools.partial(counting.of_store, address, *it) for k, it in stores.items()}
    elif format in (None, "tfds") and (tfds := counting.tfds_info(address)):
        reader = reader_of("tfds")
        counts = {k: functools.partial(_tfds, address, *tfds, k) for k in tfds[1]["splits"]}
    else:
        index = Index(address).read(index_path)
        format, splits = address.shards(format, index.names)
        reader = reader_of(format)
        counts = {k: functools.partial(_files, index, names, reader) for k, names in splits.items()}
    datasets = {
        split: functools.partial(_dataset, address, count, reader, limit, wanted)
        for split, count in counts.items()
    }
    return Opened(address.name, datasets)
