"""`pack`: writes a dataset shard by shard, here or on a Ray cluster."""

import contextlib
import dataclasses
import hashlib
import json
import pickle
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed.base import checks, urls
from pixfeed.base.errors import ConfigError, PixfeedError
from pixfeed.base.files import PathLike, writing
from pixfeed.base.progress import Advance, progress
from pixfeed.base.threads import cpu_count, ordered_map
from pixfeed.dataset.build import dataset_list
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.ray import ray_tasks
from pixfeed.store.encoding import Encoder, as_records
from pixfeed.store.targets import Bucket, Folder
from pixfeed.store.writing import MANIFEST, Json, ShardWriter, describe, file_entry, manifest_of

_SHARD_BYTES = 1 << 28


class _Fingerprinter(pickle.Pickler):
    """Hashes what a pickle would hold, and also the code of functions and what they close over."""

    def __init__(self) -> None:
        self.state = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self.state.update), protocol=5)
        self.fast = True  # no memo, which would depend on which objects happen to be shared

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return tuple, ((value.co_code, value.co_consts, value.co_names),)
        if isinstance(value, types.FunctionType) and not value.__module__.startswith(("pixfeed", "numpy", "copyreg")):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return tuple, ((value.__code__, value.__defaults__, cells),)
        return NotImplemented


def _plan_name(*parts: Any) -> str:
    """Equal only for a run that would write the same. If that cannot be told, equal to none."""
    hasher = _Fingerprinter()
    try:
        hasher.dump(parts)
    except Exception:
        return np.random.default_rng().bytes(10).hex()
    return hasher.state.hexdigest()[:20]


@dataclasses.dataclass(frozen=True)
class _Packer:
    encoder: Encoder
    target: Folder | Bucket
    shards: list[range]
    records: bool

    def write(self, number: int, threads: int, advance: Advance) -> Json:
        """The one way in which a shard is written, whatever the engine."""
        if (shard := self.target.finished(number)) is not None:
            advance(shard["rows"])
            return shard
        dataset, encoder = self.encoder.dataset, self.encoder
        chunks = list(dataset._chunks(dataset._layer.names, self.shards[number])) or [np.arange(0)]
        made = ordered_map(lambda rows: (rows, encoder.chunk(rows)), chunks, threads)
        with self.target.scratch() as scratch, contextlib.closing(made):
            if self.records:
                path = Path(scratch, f"data-{number:05}-of-{len(self.shards):05}.tfrecord")
                with open(path, "wb") as file:
                    for rows, chunk in made:
                        file.writelines(as_records(chunk, len(rows)))
                        advance(len(rows))
                files = {"records": {"data": file_entry(path)}}
                shard = {"rows": len(self.shards[number]), "files": files, "columns": {k: describe(v) for k, v in chunk.items()}}
            else:
                with ShardWriter(Path(scratch), number) as writer:
                    for rows, chunk in made:
                        writer.append(chunk)
                        advance(len(rows))
                    shard = writer.finish()
            self.target.keep(number, Path(scratch), shard)
        return shard


def _on_ray(packer: _Packer, number: int) -> Iterator[dict[str, Any]]:
    try:
        with writing(f"shard {number}"):
            result: Any = packer.write(number, 0, lambda rows: None)
    except PixfeedError as error:  # Ray would wrap it in a type of its own
        result = error
    yield {"result": [pickle.dumps(result).hex()]}


def _written(packer: _Packer, engine: str, advance: Advance) -> Iterator[Json]:
    if engine == "local":
        yield from (packer.write(k, cpu_count(), advance) for k in range(len(packer.shards)))
        return
    for row in ray_tasks(len(packer.shards), _on_ray, packer).iter_rows():
        result = pickle.loads(bytes.fromhex(row["result"]))
        if isinstance(result, PixfeedError):
            raise result
        advance(result["rows"])
        yield result


def _last_files(ds: Dataset, shards: list[Json], records: bool) -> dict[str, bytes]:
    specs = {name: spec for name, spec in ds.columns.items() if spec}
    classes = {name: names for name in ds.columns if (names := ds.classes_of(name))}
    manifest = manifest_of(
        shards,
        container="tfrecord" if records else "npy",
        info=dataclasses.asdict(ds.info),
        classes=classes,
        channels_first=[name for name, spec in specs.items() if spec.planar],
        levels=[name for name, spec in specs.items() if spec.levels],
    )
    return {MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}


def pack(
    ds: Dataset,
    path: PathLike,
    *,
    codec: str = "auto",
    max_side: int | None = None,
    quality: int = 90,
    engine: str = "local",
    format: str = "store",
    shard_rows: int | None = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write a dataset, transforms applied, to a folder or URL that `load` opens.

    `codec` is "raw", "original" (the files' own bytes), "png", "jpeg" (tiled, at `quality`) or
    "auto", which loses nothing. `max_side` shrinks larger images. `engine` is "local" or "ray";
    `format` is "store" or "tfrecord". An interrupted run resumes when it is called again.
    """
    (ds,) = dataset_list("ds", [ds])
    checks.choice("engine", engine, ("local", "ray"))
    records = checks.choice("format", format, ("store", "tfrecord")) == "tfrecord"
    if ds._node.redraws:
        raise ConfigError(
            "ds has random transforms with no seed, and a pack would freeze one epoch's draws. "
            "Pass seed= to map(), or pack first and map afterwards."
        )
    ds._check_files()
    encoder = Encoder.choose(ds, codec, max_side, quality, records)
    if shard_rows is None:
        shard_rows = max(1, _SHARD_BYTES // encoder.stored_row_bytes())
    step = checks.integer("shard_rows", shard_rows, 1)
    shards = [range(at, min(at + step, len(ds))) for at in range(0, max(len(ds), 1), step)]
    plan = _plan_name(encoder, step, records)
    remote = urls.is_url(path)
    target = Bucket(str(path), plan, storage_options) if remote else Folder(path, plan)
    with contextlib.ExitStack() as stack:
        stack.enter_context(writing(urls.redact(path)))
        stack.enter_context(target.opened(overwrite))
        advance = stack.enter_context(progress("Packing", len(ds)))
        written = list(_written(_Packer(encoder, target, shards, records), engine, advance))
        target.publish(_last_files(ds, written, records))
