"""The index that lets WebDataset and TFRecord shards stream: their rows, checksums and columns.

It is a JSON file of `groups`, each the shards of one split as they were read with some options.
"""

import contextlib
import functools
import json
import posixpath
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pixfeed.base import checks, files, urls
from pixfeed.base.errors import AccessDenied, DataError, NoRows, PixfeedError, warn
from pixfeed.base.home import in_home, writable_home
from pixfeed.base.progress import Advance, progress
from pixfeed.formats import class_table, registry
from pixfeed.formats.layouts.naming import INDEX
from pixfeed.formats.rows import ClassNames
from pixfeed.packing.engines import check_engine, run_all
from pixfeed.remote.servers import Web
from pixfeed.store.reading import naming_file
from pixfeed.store.writing import Json, file_entry
from pixfeed.streaming import counting
from pixfeed.streaming.addresses import FORMATS, StreamAddress
from pixfeed.streaming.description import Description, merged
from pixfeed.streaming.shards import (
    FileVersion,
    Reader,
    Shard,
    ShardFolder,
    as_remote,
    scratch_folder,
)

FORMAT, VERSION = "pixfeed-index", 1
_SLACK = 4096  # for the paths in a shard's notes, which may be longer in another cache directory


def _own_path(address: StreamAddress) -> str:
    """Return the path in the cache for an index that cannot be written beside its shards."""
    return f"indexes/{urls.identity(address.server.url, address.server.options)}.json"


def _plain(options: Mapping[str, Any]) -> Json:
    """Return the options as JSON stores them, less `columns` and `classes`, which change no row."""
    kept = {k: v for k, v in options.items() if k not in ("columns", "classes")}
    return dict(json.loads(json.dumps(kept)))


class Index:
    def __init__(self, address: StreamAddress) -> None:
        self.address = address
        self.groups: list[Json] = []

    def read(self, path: files.PathLike | None = None) -> "Index":
        """Load the index at `path`, or else the one beside the shards and any in the cache."""
        if path is None:
            self.add(_groups(self.address.small_file(INDEX), self.address.server.url_of(INDEX)))
        own = Path(path).expanduser() if path else in_home(_own_path(self.address))
        if path or own.is_file():
            with naming_file(own):
                self.add(_groups(own.read_bytes(), own))
        return self

    def add(self, groups: list[Json]) -> None:
        """Add groups of shards. Where two groups share a shard, the newer group is kept."""
        everything = [*self.groups, *groups]
        self.groups = []
        for new in sorted(everything, key=lambda group: group["time"]):
            others = (old for old in self.groups if new["shards"].keys().isdisjoint(old["shards"]))
            self.groups = [*others, new]

    @property
    def names(self) -> list[str]:
        return [name for group in self.groups for name in group["shards"]]

    def shards(self, names: Sequence[str]) -> list[Shard]:
        known = {name: about for group in self.groups for name, about in group["shards"].items()}
        shards = []
        for name in names:
            about, listed = known.get(name), self.address.listed.get(name)
            if about is None or (listed and listed.size != about["bytes"]):
                fault = (
                    "is not in the index" if about is None else "has changed since it was indexed"
                )
                raise DataError(
                    f"{self.address.server.url_of(name)} {fault}, and streaming needs its number "
                    f"of rows. Run `pixfeed index {self.address.name}`."
                )
            own = {name: FileVersion.listed(about)}
            shards.append(Shard(own, about["rows"], about["kept"] + _SLACK, about["peak"] + _SLACK))
        return shards

    def _alike(self, options: Mapping[str, Any]) -> list[Json]:
        return [group for group in self.groups if group["options"] == _plain(options)]

    def description(self, names: Sequence[str], options: Mapping[str, Any]) -> Description | None:
        """Describe these shards, or return None unless all were indexed with these options."""
        groups = [it for it in self._alike(options) if not it["shards"].keys().isdisjoint(names)]
        if set(names) - {name for group in groups for name in group["shards"]}:
            return None
        found = merged([(it["split"], Description.from_json(it["description"])) for it in groups])
        if not found.has_own_classes:
            return found
        classes: dict[str, set[str]] = {}  # all splits are numbered alike, as they are on a disk
        for group in self._alike(options):
            own = Description.from_json(group["description"]).classes
            classes.setdefault(group["split"], set()).update(own or ())
        splits = {split: ClassNames(sorted(own)) for split, own in classes.items()}
        names = class_table.numbered(splits, groups[0]["split"], self.address.name).names
        label = found.specs[found.schema.label_key or ""]
        if label and label.shape and all(map(str.isdigit, names)):  # tags keep their indices
            names = [str(number) for number in range(max(map(int, names)) + 1)]
        return found.with_classes(names)._replace(has_own_classes=False)


def _groups(data: bytes | None, where: object) -> list[Json]:
    if data is None:
        return []
    with naming_file(where):
        saved = json.loads(data)
        if saved["format"] != FORMAT or saved["version"] != VERSION:
            raise DataError(f"{where} is not an index of version {VERSION}; upgrade pixfeed")
        for group in saved["groups"]:  # so that damage is found here, and blamed on the file
            Description.from_json(group["description"])
            group["options"], group["split"] = dict(group["options"]), str(group["split"])
            group["time"] = float(group["time"])
            for about in group["shards"].values():
                about |= {key: int(about[key]) for key in ("rows", "bytes", "kept", "peak")}
                about["sha256"] = str(about["sha256"])
        return list(saved["groups"])


def _examined(
    server: ShardFolder, reader: Reader, names: Sequence[str], number: int, _: int, advance: Advance
) -> tuple[Json, Description | None]:
    shard = Shard({names[number]: FileVersion()}, rows=0, kept=0, peak=0)
    rows = freed = 0
    about = None
    with scratch_folder() as folder:
        server.fetch(shard, folder, threading.Event())
        path = folder / posixpath.basename(shard.name)
        entry = file_entry(path)
        try:
            if entry["bytes"]:
                ds, about, freed = reader.prepare(shard, folder)
                rows = len(ds)
        except NoRows:
            pass
        except PixfeedError as error:
            raise as_remote(error, folder, server, shard) from error.__cause__
        kept = files.size_of(folder.parent)
    advance(1)
    return entry | {"rows": rows, "kept": kept, "peak": kept + freed}, about


class Written(NamedTuple):
    """The result of indexing. `path` is None if the source records its own row counts."""

    path: str | None
    shards: int = 0
    rows: int = 0


def _save(address: StreamAddress, data: bytes, out: files.PathLike | None) -> str:
    remote = address.server.remote
    if out is None and not isinstance(remote.server, Web):
        try:
            remote.server.write(remote.address(INDEX), data)
            (writable_home() / _own_path(address)).unlink(missing_ok=True)
            return address.server.url_of(INDEX)
        except (AccessDenied, DataError) as error:
            warn(f"the index is kept on this machine, so other hosts must make their own: {error}")
    path = Path(out).expanduser() if out else writable_home() / _own_path(address)
    with files.atomic_write(path) as file:
        file.write(data)
    return str(path)


def write(
    source: str, options: Mapping[str, Any], engine: str, out: files.PathLike | None
) -> Written:
    """Read every shard once, and save the index. `options` are those of `load`."""
    check_engine(engine)
    options = dict(options)
    wanted = options.pop("format", None)
    address = StreamAddress(source, options)
    if counting.stores(address) or counting.tfds_info(address):
        return Written(None)
    index = Index(address)
    with contextlib.suppress(DataError):  # a damaged one is about to be replaced
        index.read()
    if wanted:
        checks.choice("format", wanted, FORMATS)
    format, splits = address.shards(wanted, index.names)
    reader = Reader(format, registry.options_for(format, address.name, _plain(options)))
    names = [name for some in splits.values() for name in some]
    with progress("Indexing", len(names)) as advance:
        work = functools.partial(_examined, address.server, reader, names)
        found = dict(zip(names, run_all(engine, work, [1] * len(names), advance), strict=True))
    groups = []
    for split, some in splits.items():
        parts = [(address.server.url_of(k), about) for k in some if (about := found[k][1])]
        if not parts:
            raise NoRows(f"the split {split!r} of {address.name} has no rows")
        group = {"split": split, "options": reader.options, "description": merged(parts).to_json()}
        groups.append(group | {"time": time.time(), "shards": {k: found[k][0] for k in some}})
    index.add(groups)
    data = json.dumps({"format": FORMAT, "version": VERSION, "groups": index.groups}).encode()
    return Written(
        _save(address, data, out), len(names), sum(it["rows"] for it, _ in found.values())
    )
