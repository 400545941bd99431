"""`pack`: writes a dataset shard by shard, here or on a Ray cluster."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from pixfeed.base import checks, urls
from pixfeed.base.errors import ConfigError
from pixfeed.base.files import PathLike, writing
from pixfeed.base.progress import Advance, progress
from pixfeed.dataset import access, lookalikes, repeats
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.encoding import Codec, Encoder, as_records
from pixfeed.dataset.nodes import streamed_leaf
from pixfeed.dataset.plan_names import plan_name
from pixfeed.ops.framing import Fit
from pixfeed.packing.batches import spooled
from pixfeed.packing.engines import check_engine, run_all
from pixfeed.packing.targets import Bucket, Folder
from pixfeed.store.writing import MANIFEST, Json, ShardWriter, describe, file_entry

_SHARD_BYTES = 1 << 28
_MAX_JPEG_SIDE = 65_500  # libjpeg's limit


@dataclasses.dataclass(frozen=True)
class _Packer:
    encoder: Encoder
    target: Folder | Bucket
    shards: list[range]
    records: bool

    def write(self, number: int, threads: int, advance: Advance) -> Json:
        """Write one shard unless an earlier run finished it, and return its manifest entry."""
        if (shard := self.target.finished(number)) is not None:
            advance(shard["rows"])
            return shard
        made = self.encoder.chunks(self.shards[number], threads)
        with self.target.scratch() as scratch, contextlib.closing(made):
            if self.records:
                path = Path(scratch, f"data-{number:05}-of-{len(self.shards):05}.tfrecord")
                with open(path, "wb") as file:
                    for rows, chunk in made:
                        file.writelines(as_records(chunk, len(rows)))
                        advance(len(rows))
                shard = {
                    "rows": len(self.shards[number]),
                    "files": {"records": {"data": file_entry(path)}},
                    "columns": {k: describe(v) for k, v in chunk.items()},
                }
            else:
                with ShardWriter(Path(scratch), number) as writer:
                    for rows, chunk in made:
                        writer.append(chunk)
                        advance(len(rows))
                    shard = writer.finish()
            self.target.keep(number, Path(scratch), shard)
        return shard


def _shrinking(ds: Dataset, max_side: int) -> tuple[Dataset, int | None]:
    """Return the dataset to pack, and the `max_side` that is left for the encoder to apply.

    Annotations must shrink with the image, so a dataset that has them is resized by a transform.
    """
    spec = ds.columns.get(ds.schema.image_key)
    if spec is not None and spec.is_fixed and max(spec.shape[:2]) <= max_side:
        return ds, max_side
    ds = derived(ds, *lookalikes.settled(ds.node, ds.schema, "pack(max_side=)"))
    if ds.roles:
        return ds.map(Fit(max_side, "bicubic", enlarge=False)), None
    return ds, max_side


@contextlib.contextmanager
def _as_dataset(batches: Any, path: PathLike, overwrite: bool) -> Iterator[Dataset]:
    """Yield the batches as a dataset in temporary files, beside `path` if that is local.

    A local path is checked first, because the batches may be expensive to compute.
    """
    if not isinstance(batches, Iterable) or isinstance(batches, Mapping | str):
        raise ConfigError(f"ds must be a dataset, or an iterable of batches, not {batches!r:.80}")
    parent = None
    with writing(urls.redact(path)):
        if not urls.is_url(path):
            target = Folder(path, plan="")
            target.replaceable_files(overwrite)
            parent = target.path.parent
            parent.mkdir(parents=True, exist_ok=True)
        waiting = tempfile.TemporaryDirectory(".batches", ".", parent, ignore_cleanup_errors=True)
    with waiting as folder:
        yield spooled(batches, Path(folder))


def pack(
    ds: Dataset | Iterable[Mapping[str, Any]],
    path: PathLike,
    *,
    codec: Codec = "auto",
    max_side: int | None = None,
    quality: int | None = None,
    engine: Literal["local", "ray"] = "local",
    format: Literal["store", "tfrecord"] = "store",
    shard_rows: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write a dataset, transforms applied, to a folder or URL that `load` opens.

    An interrupted run on a dataset resumes when it is called again.

    Args:
        ds: A dataset, or any iterable of batches, each a dict of arrays, tensors or lists.
        codec: How images are stored. "auto" is lossless. "coefficients" is the fastest to read,
            and has exactly the pixels of JPEG files unless `max_side` or `quality` is given.
            The others are "raw", "original" (the files' own bytes), "png" and "jpeg".
        max_side: Images with a longer side, in pixels, are scaled down to this.
        quality: The JPEG quality of images that are encoded, by default 90.
        engine: "local" uses this machine's cores, and "ray" a Ray cluster.
        shard_rows: By default, as many rows as take about 256 MB.
        shuffle: Writes the rows in the order of `ds.shuffled(seed)`, so that shards are well mixed.
        overwrite: Whether an existing pack may be replaced.
        storage_options: Passed to fsspec.

    >>> pf.pack(ds, "pets.pack")
    >>> len(pf.load("pets.pack"))
    8
    """
    check_engine(engine)
    checks.choice("codec", codec, get_args(Codec))
    records = checks.choice("format", format, ("store", "tfrecord")) == "tfrecord"
    if not isinstance(ds, Dataset):
        with _as_dataset(ds, path, overwrite) as rows:
            return pack(
                rows, path, codec=codec, max_side=max_side, quality=quality, engine=engine,
                format=format, shard_rows=shard_rows, shuffle=shuffle, seed=seed,
                overwrite=overwrite, storage_options=storage_options,
            )  # fmt: skip
    if checks.flag("shuffle", shuffle):
        if leaf := streamed_leaf(ds.node):
            leaf.refuse_scattered(ds.node, "shuffle=True", "Raise the limit, or pack a local copy")
        ds = ds.shuffled(seed)
    lookalikes.refuse_left_behind(ds.schema, ds.schema.spare)
    ds = derived(ds, *repeats.recorded(ds.node, ds.schema))
    spare = ds.schema.spare
    ds = derived(ds, ds.node, ds.schema.showing(spare))
    if ds.node.redraws:
        raise ConfigError(
            "ds has random transforms with no seed, and a pack would freeze one epoch's "
            "random parameters. "
            "Pass seed= to map(), or pack first and map afterwards."
        )
    access.check_files(ds.node)
    if max_side is not None and codec != "original":
        ds, max_side = _shrinking(ds, checks.integer("max_side", max_side, 1, _MAX_JPEG_SIDE))
    encoder = Encoder.choose(ds, codec, max_side, quality, records)
    if shard_rows is None:
        shard_rows = max(1, _SHARD_BYTES // encoder.stored_row_bytes())
    step = checks.integer("shard_rows", shard_rows, 1)
    shards = [range(at, min(at + step, len(ds))) for at in range(0, max(len(ds), 1), step)]
    how = codec, encoder.codecs, encoder.decoding, max_side, encoder.quality
    plan = plan_name(ds, *how, step, records)
    remote = urls.is_url(path)
    target = Bucket(str(path), plan, storage_options) if remote else Folder(path, plan)
    packer = _Packer(encoder, target, shards, records)
    with (
        writing(urls.redact(path)),
        target.opened(overwrite, ds.node.files()),
        progress("Packing", len(ds)) as advance,
    ):
        written = run_all(engine, packer.write, list(map(len, shards)), advance)
        manifest = encoder.manifest(
            written,
            container="tfrecord" if records else "npy",
            info=dataclasses.asdict(ds.info),
            classes={name: names for name in ds.columns if (names := ds.classes_of(name))},
            spare=spare,
        )
        target.publish({MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"})
    return None
