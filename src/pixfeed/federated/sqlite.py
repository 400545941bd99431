"""One-time conversion of TensorFlow Federated's and FedJAX's SQLite files into the cache."""

import contextlib
import itertools
import math
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.base.progress import progress
from pixfeed.codecs.tfrecords import parse_example
from pixfeed.federated.clients import text_id
from pixfeed.formats.containers.members import Member, require_room
from pixfeed.formats.layouts import naming
from pixfeed.store.cache import CacheEntry, cached
from pixfeed.store.writing import Json, ShardWriter

Features = dict[str, np.ndarray]
Pieces = Iterator[tuple[str, str, Features]]  # split, client, and some of its rows
_CHUNK = 256
_SCHEMAS = {
    "federated_data": {"client_id", "data", "num_examples"},
    "examples": {"split_name", "client_id", "serialized_example_proto"},
}


def is_sqlite(head: bytes) -> bool:
    return head.startswith(b"SQLite format 3\0")


def _unpack_array(code: int, data: bytes) -> np.ndarray:
    import msgpack

    if code == 4:
        shape, values = msgpack.unpackb(data)
        return np.array(values, "S").reshape(shape)
    if code != 1:
        raise ValueError(f"a feature has the extension type {code}, which is not an array")
    shape, name, raw = msgpack.unpackb(data)
    if (dtype := np.dtype(name)).kind not in "iufb":
        raise ValueError(f"a feature has the dtype {dtype}")
    return np.frombuffer(raw, dtype.newbyteorder("<")).reshape(shape)


def _read_fedjax(database: sqlite3.Connection, member: Member) -> Pieces:
    import msgpack

    split = naming.split_in(member.name)[0] or naming.DEFAULT_SPLIT
    for client, blob, count in database.execute(
        "SELECT client_id, data, num_examples FROM federated_data ORDER BY rowid"
    ):
        try:
            inflater = zlib.decompressobj()
            data = inflater.decompress(
                blob, min(limits.MAX_RECORD_BYTES, limits.expansion_limit(len(blob)))
            )
            if not inflater.eof:
                raise ValueError("its data is truncated, or past the size limit")
            columns = {str(k): v for k, v in msgpack.unpackb(data, ext_hook=_unpack_array).items()}
            if {values.shape[0] for values in columns.values()} != {count}:
                raise ValueError(f"its features do not all have the {count} rows that it states")
        except Exception as error:  # zlib, MessagePack and NumPy raise different types
            raise DataError(
                f"{member.path}: client {client!r} has a damaged blob ({error})"
            ) from error
        yield split, str(text_id(client)), columns


def _feature(name: str, rows: list[list[Any]]) -> np.ndarray:
    """Convert a flat tf.Example feature to an array, restoring the shape of square images."""
    values = np.array(rows)
    values = values.astype(np.float32) if values.dtype.kind == "f" else values
    for channels in (3, 1):
        side = math.isqrt(values.shape[1] // channels)
        if name in ("image", "pixels") and side**2 * channels == values.shape[1]:
            if values.dtype.kind == "i" and not 0 <= values.min() <= values.max() <= 255:
                raise ValueError(f"{name} has values that do not fit uint8")
            images = values.reshape(-1, side, side, channels)
            return images.astype(np.uint8) if values.dtype.kind == "i" else images
    return values[:, 0] if values.shape[1] == 1 else values


def _read_tff(database: sqlite3.Connection, member: Member) -> Pieces:
    # Only row numbers are sorted, so that a file with no index needs no room for its blobs.
    rows = database.execute("SELECT split_name, client_id, rowid FROM examples ORDER BY 1, 2, 3")
    for (split, client), group in itertools.groupby(rows, lambda row: row[:2]):
        where = f"{member.path}: client {client!r} of {split!r}"
        while some := [row[2] for row in itertools.islice(group, _CHUNK)]:
            query = "SELECT serialized_example_proto FROM examples WHERE rowid = ?"
            try:
                examples = [
                    parse_example(database.execute(query, (k,)).fetchone()[0], f"{where}, row {k},")
                    for k in some
                ]
                columns = {
                    name: _feature(name, [e[name] for e in examples])
                    for name in sorted(examples[0])
                }
                if not columns:
                    raise ValueError("it has no features")
            except (KeyError, ValueError, TypeError) as error:
                raise DataError(f"{where} has a damaged blob ({error!r})") from error
            yield str(split), str(text_id(client)), columns


@contextlib.contextmanager
def _opened(member: Member, scratch: Path) -> Iterator[sqlite3.Connection]:
    """Open a database read-only, with no journal. A compressed one is unpacked temporarily."""
    if not is_sqlite(member.head):
        raise DataError(f"{member.path} is not an SQLite database, plain or compressed")
    path = Path(member.stamp.path)
    unpacked = scratch / "unpacked.sqlite"
    try:
        with member.open() as file:
            packed = not is_sqlite(file.read(16))
        if packed:
            require_room(member, scratch)
            path = unpacked
            with member.open(unwrap=True) as file, open(path, "wb") as out:
                while block := file.read(1 << 20):
                    limits.check_expansion(member.path, member.size, out.tell() + len(block))
                    out.write(block)
        with contextlib.closing(
            sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
        ) as database:
            yield database
    except (sqlite3.Error, UnicodeError) as error:
        raise DataError(f"{member.path} is truncated or damaged ({error})") from error
    finally:
        unpacked.unlink(missing_ok=True)


def converted(member: Member) -> CacheEntry:
    """Return the cache entry that holds a database's rows, split by split.

    notes["splits"] gives each split's first row and its clients' sizes.
    """

    def build(writer: ShardWriter, _: object) -> Json:
        splits: Json = {}
        with (
            _opened(member, writer.folder) as database,
            progress(f"Converting {member.name}", None) as advance,
        ):
            tables = [
                row[0]
                for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            ]
            known = [
                t
                for t in _SCHEMAS
                if t in tables
                and _SCHEMAS[t] <= {c[1] for c in database.execute(f"PRAGMA table_info({t})")}
            ]
            if not known:
                raise DataError(
                    f"{member.path} has the tables {tables}, "
                    "which are neither TensorFlow Federated's schema nor FedJAX's"
                )
            read = _read_tff if known[0] == "examples" else _read_fedjax
            for split, client, columns in read(database, member):
                if writer.columns and columns.keys() != writer.columns.keys():
                    raise DataError(
                        f"{member.path}: client {client!r} has the features {list(columns)}, "
                        "unlike the first"
                    )
                sizes = splits.setdefault(split, {"start": writer.rows, "sizes": {}})["sizes"]
                before = writer.rows
                try:
                    writer.append(columns)
                except DataError as error:
                    raise DataError(f"{member.path}: at client {client!r}, {error}") from None
                sizes[client] = sizes.get(client, 0) + writer.rows - before
                advance(writer.rows - before)
            if not splits:
                raise DataError(f"{member.path} has no clients")
            if known[0] == "examples" and "client_metadata" in tables:
                for client, split, count in database.execute(
                    "SELECT client_id, split_name, num_examples FROM client_metadata"
                ):
                    sizes = splits.get(str(split), {"sizes": {}})["sizes"]
                    if (found := sizes.setdefault(str(text_id(client)), 0)) != count:
                        raise DataError(
                            f"{member.path}: client {client!r} of {split!r} has {found} rows, "
                            f"but should have {count}"
                        )
        return {"splits": splits}

    return cached("clients", member.offset, member.stamps, build)
