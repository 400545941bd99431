"""Reads a store written by `pack`."""

import dataclasses
import functools
from pathlib import Path

from pixfeed.base.errors import ConfigError
from pixfeed.data.derived_columns import RunColumn
from pixfeed.data.schema import Info
from pixfeed.dataset.build import from_columns
from pixfeed.dataset.dataset import Dataset, annotated
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.layouts.naming import DEFAULT_SPLIT
from pixfeed.formats.readers import tfrecord
from pixfeed.formats.rows import Splits
from pixfeed.store.reading import Store, naming_file
from pixfeed.store.writing import MANIFEST, Json, files_of, is_manifest


def parts(source: Source) -> list[Path]:
    """Return the source's subfolders if all are stores, in which case they are its splits."""
    stores = all(
        (folder / MANIFEST).is_file() and is_store(Source.at(folder))
        for folder in source.subfolders
    )
    return list(source.subfolders) if stores and not is_store(source) else []


def detect(source: Source) -> bool:
    return is_store(source) or bool(parts(source))


def is_store(source: Source) -> bool:
    """Return whether a source is a store. A damaged manifest counts if shards are beside it."""
    names = {file.name for file in source.files}
    marked = any(f.name == MANIFEST and is_manifest(f.head) for f in source.files)
    return not source.is_in_archive and (
        marked or (any(n.endswith("-00000.npy") for n in names) and MANIFEST in names)
    )


def folder_of(source: Source) -> Path:
    if not source.files and source.folder is None:
        raise ConfigError(f"{source.name} is not a store")
    return source.folder or Path(source.files[0].path).parent


def _exported(store: Store) -> Dataset:
    with naming_file(store.folder / MANIFEST):
        manifest, info = store.manifest, dict(store.manifest["info"])
        fields = {
            name: tfrecord.Field(
                name, **{"conversion": {}} | about | {"shape": tuple(about.get("shape", ()))}
            )
            for name, about in manifest["columns"].items()
        }
        shards = [Member.of(store.folder / file["name"]) for file in files_of(manifest["shards"])]
        image, label = info.pop("supervised_keys")
        counts = [shard["rows"] for shard in manifest["shards"]]
        rows = tfrecord.rows_of(
            shards, fields, (image, label), manifest["classes"], counts, manifest.get("spare", ())
        )
        ds = from_columns(
            rows.columns, keys=rows.keys, classes=rows.classes, spare=rows.spare, paths=rows.paths,
            watched=rows.watched, shard_rows=rows.shard_rows,
        )  # fmt: skip
        return annotated(ds.with_info(**info), store.roles())


def of_columns(store: Store) -> Dataset:
    """Open a store of .npy files as a dataset."""
    columns, manifest = store.columns(), store.manifest
    with naming_file(store.folder / MANIFEST):
        known = {field.name for field in dataclasses.fields(Info)}
        info = Info(**{k: v for k, v in manifest.get("info", {}).items() if k in known})
        image, label = info.supervised_keys
        shards = manifest["shards"]
        first = image if image in columns else next(iter(columns))
        paths = [(store.folder / it["files"][first]["data"]["name"]).as_posix() for it in shards]
        counts = [shard["rows"] for shard in shards]
        ds = from_columns(
            columns,
            keys=(image, label if label in columns else None),
            classes=manifest.get("classes"),
            spare=manifest.get("spare", ()),
            paths=RunColumn(paths, counts),
            info=info,
            shard_rows=counts,
        )
        return annotated(ds, store.roles())


def dataset(folder: Path, manifest: Json | None = None) -> Dataset:
    """Open the store in a folder, using its own manifest unless one is given."""
    store = Store(folder, manifest)
    return _exported(store) if store.manifest.get("container") == "tfrecord" else of_columns(store)


def read(source: Source) -> Splits:
    folders = {folder.name: folder for folder in parts(source)}
    if not folders:
        folders = {DEFAULT_SPLIT: folder_of(source)}
    return {name: functools.partial(dataset, folder) for name, folder in folders.items()}
