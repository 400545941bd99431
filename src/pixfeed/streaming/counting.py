"""Lists the shards of formats that record their row counts: stores, TFDS folders and Parquet."""

import functools
import io
import json
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pixfeed.base import files, urls
from pixfeed.base.errors import DataError, warn
from pixfeed.base.hashing import digest
from pixfeed.base.home import writable_home
from pixfeed.base.progress import progress
from pixfeed.base.threads import ordered_map
from pixfeed.base.version import __version__
from pixfeed.formats.layouts.naming import DEFAULT_SPLIT
from pixfeed.formats.readers import parquet, store, tfds
from pixfeed.store.reading import Store, naming_file, parse_manifest
from pixfeed.store.writing import MANIFEST, Json, files_of, is_manifest
from pixfeed.streaming.addresses import StreamAddress
from pixfeed.streaming.description import Description
from pixfeed.streaming.shards import FileVersion, Reader, Shard, check_names, scratch_folder

_REQUESTS = 16
_JPEG_START = b"\xff\xd8\xff\xe0"  # enough to be taken for an image
_FOOTER_END = 8  # a Parquet file ends with its footer's length and "PAR1"
# Bounds on what a shard's folder holds beside the files that were fetched.
_NOTE_BYTES = 2048
_BYTES_PER_PIECE = 1024
_BYTES_PER_CELL = 64
_ASSUMED_COLUMNS = 16  # if a TFDS description does not list them


def stores(address: StreamAddress) -> dict[str, tuple[str, bytes]]:
    """Return the folder and manifest of each split that is a store."""
    if address.pattern or address.is_hub:
        return {}
    if is_manifest(data := address.small_file(MANIFEST) or b""):
        return {DEFAULT_SPLIT: ("", data)}
    folders = [
        name.partition("/")[0] for name in address.listed if name.partition("/")[2] == MANIFEST
    ]
    found = {folder: address.server.tail(f"{folder}/{MANIFEST}")[0] for folder in folders}
    return {k: (k, data) for k, data in found.items() if is_manifest(data)}


def of_store(address: StreamAddress, folder: str, data: bytes) -> tuple[list[Shard], Description]:
    where = address.server.url_of(posixpath.join(folder, MANIFEST))
    manifest = parse_manifest(data, where)
    head = manifest | {"rows": 0, "shards": []}
    tag = digest(json.dumps(head))
    is_indexed = manifest.get("container") == "tfrecord"
    shards = []
    with naming_file(where):
        for shard in manifest["shards"]:
            own = {
                posixpath.join(folder, file["name"]): FileVersion.listed(file)
                for file in files_of([shard])
            }
            kept = sum(file.size or 0 for file in own.values())
            kept += _BYTES_PER_PIECE // 2 * len(own)
            if is_indexed:
                kept += _index_bytes(shard["rows"], len(manifest["columns"]))
            alone = head | {"rows": shard["rows"], "shards": [shard]}
            shards.append(Shard(own, shard["rows"], kept, kept, tag=tag, manifest=alone))
        if sum(shard.rows for shard in shards) != manifest["rows"]:
            raise ValueError("the shards' rows do not add up")
    if is_indexed:  # TFRecord files store neither property
        head = head | {"channels_first": [], "levels": []}
    return shards, Description.of(store.of_columns(Store(Path(), head)))


def _index_bytes(rows: int, columns: int) -> int:
    return (columns + 1) * (_BYTES_PER_CELL * rows + 2 * _BYTES_PER_PIECE)


def _size(address: StreamAddress, name: str) -> int:
    found = address.listed.get(name)
    remote = address.server.remote
    try:
        size = found.size if found else remote.server.size(remote.address(name))
    except FileNotFoundError:
        raise remote.absent(name) from None
    if size is None:
        raise DataError(f"{address.server.url_of(name)} has no known size; run `pixfeed index`")
    return size


def _tfds_notes(notes: Mapping[str, bytes], info: Json, split: Json) -> dict[str, bytes]:
    return {**notes, tfds.INFO: json.dumps(info | {"splits": [split]}).encode()}


def tfds_info(address: StreamAddress) -> tuple[str, Json] | None:
    """Return the folder and info of the TFDS dataset here, or None unless there is just one."""
    folders = [
        posixpath.dirname(name)
        for name in address.listed
        if posixpath.basename(name) == tfds.FEATURES
    ]
    name = posixpath.join(*folders[:1], tfds.INFO)
    if len(folders) != 1 or name not in address.listed:
        return None
    with naming_file(address.server.url_of(name)):
        info = json.loads(address.server.tail(name)[0])
        return folders[0], info | {"splits": {str(it["name"]): it for it in info["splits"]}}


def of_tfds(address: StreamAddress, folder: str, info: Json, split: Json) -> list[Shard]:
    names = [posixpath.join(folder, name) for name in tfds.shard_names(info, split)]
    check_names(address.server, names)
    notes = {
        posixpath.basename(name): address.server.tail(name)[0]
        for name in address.listed
        if posixpath.dirname(name) == folder and name.endswith((tfds.FEATURES, ".labels.txt"))
    }
    note_bytes = sum(map(len, notes.values())) + 2 * len(json.dumps(info)) + _NOTE_BYTES
    tag = digest(split)
    columns = notes[tfds.FEATURES].count(b"pythonClassName") or _ASSUMED_COLUMNS
    sizes = ordered_map(functools.partial(_size, address), names, _REQUESTS)
    shards = []
    for name, count, size in zip(names, split["shardLengths"], sizes, strict=True):
        alone = split | {"shardLengths": [count], "filepathTemplate": posixpath.basename(name)}
        kept = size + note_bytes + _index_bytes(int(count), columns)
        peak = kept if ".tfrecord" in name else kept + size  # ArrayRecords are rewritten
        listed = address.listed.get(name)
        own = {name: FileVersion(size, listed.version if listed else None)}
        beside = functools.partial(_tfds_notes, notes, info, alone)
        shards.append(Shard(own, int(count), kept, peak, beside, tag))
    return shards


class _Footer(NamedTuple):
    """A summary of a Parquet footer. `kept` is the most bytes the file takes in the cache."""

    size: int
    version: str | None
    rows: int
    kept: int
    tag: str


def _footer(address: StreamAddress, name: str, guess: int) -> tuple[_Footer, bytes]:
    """Return a footer's summary and bytes, in one request if it has at most `guess` bytes."""
    import pyarrow.parquet

    size = _size(address, name)
    data, about, has_ranges = address.server.tail(name, max(size - guess, min(size, 1)))
    length = int.from_bytes(data[-8:-4], "little") + _FOOTER_END
    if data[-4:] != b"PAR1" or length > size:
        raise DataError(f"{address.server.url_of(name)} is truncated or damaged: it has no footer")
    if length > len(data):
        data, about, has_ranges = address.server.tail(name, size - length)
    if not has_ranges and guess == _FOOTER_END:
        warn(
            f"{address.name} ignores ranges, so each footer costs its whole file. "
            "Run `pixfeed index`."
        )
    data = data[-length:]
    with naming_file(address.server.url_of(name)):
        meta = pyarrow.parquet.read_metadata(io.BytesIO(b"PAR1" + data))
    unpacked = sum(meta.row_group(k).total_byte_size for k in range(meta.num_row_groups))
    kept = max(size, unpacked) + _NOTE_BYTES + 2 * len(data)
    kept += meta.num_columns * (16 * meta.num_rows + 2 * _BYTES_PER_PIECE)
    return _Footer(size, about.version, meta.num_rows, kept, digest(data)), data


def _footers(address: StreamAddress, names: Sequence[str]) -> Json:
    """Read every footer. The first gives the schema, and a guess at the length of the others."""
    with progress("Reading footers", len(names)) as advance:
        first, data = _footer(address, names[0], _FOOTER_END)
        read = functools.partial(_footer, address, guess=len(data) * 9 // 8)
        footers = [first]
        advance(1)
        for footer, _ in ordered_map(read, names[1:], _REQUESTS):
            footers.append(footer)
            advance(1)
    return {"footers": footers, "first": data.hex()}


def of_parquet(address: StreamAddress, names: Sequence[str]) -> tuple[list[Shard], Any]:
    """Return the shards of some Parquet files, and the first file's Arrow schema."""
    import pyarrow.parquet

    listed = [address.listed.get(name) for name in names]
    if all(about and about.version for about in listed):
        # Servers ration requests, so the ranks and jobs of a host read each version's footers once.
        identity = urls.identity(address.server.url, address.server.options)
        key = digest(__version__, identity, names, listed)
        path = writable_home() / f"indexes/footers-{key}.json"
        with files.locked(path):
            if (found := files.read_json(path)) is None:
                found = _footers(address, names)
                files.write_json(path, found)
    else:
        found = _footers(address, names)
    shards = [
        Shard({name: FileVersion(size, version)}, rows, kept, kept + size, tag=tag)
        for name, (size, version, rows, kept, tag) in zip(names, found["footers"], strict=True)
    ]
    return shards, pyarrow.parquet.read_schema(io.BytesIO(b"PAR1" + bytes.fromhex(found["first"])))


def from_schema(schema: Any, reader: Reader) -> Description | None:
    """Describe the columns of an Arrow schema by opening a file of one dummy row.

    Returns None if a column is nested, since its shape then depends on its values.
    """
    import pyarrow.parquet

    cells = {"image": {"bytes": _JPEG_START}, "binary": _JPEG_START, "text": "a"}
    kinds = [parquet.kind_of(field) for field in schema]
    if "other" in kinds:
        return None
    row = [
        pyarrow.array([0.0]).cast(field.type)
        if kind == "number"
        else pyarrow.array([cells[kind]], field.type)
        for field, kind in zip(schema, kinds, strict=True)
    ]
    with scratch_folder() as folder:
        pyarrow.parquet.write_table(pyarrow.table(row, schema=schema), folder / "the.parquet")
        shard = Shard({"the.parquet": FileVersion()}, 1, 0, 0)
        return reader.open(shard, folder)[1]
