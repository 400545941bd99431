"""Fetches a shard from a server into its own folder, and opens it as a small dataset."""

import contextlib
import functools
import os
import posixpath
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pixfeed.base import files, limits, presence, system, urls
from pixfeed.base.errors import DataError, DownloadError, Dropped, Mismatch, NoSpace, PixfeedError
from pixfeed.base.home import writable_home
from pixfeed.data.pixel_options import Pixels
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.formats import registry
from pixfeed.formats.assemble import Wanted, alone
from pixfeed.formats.containers import arrow
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import Source
from pixfeed.formats.readers import parquet, store
from pixfeed.formats.rows import Contents
from pixfeed.remote import download
from pixfeed.remote.mirror import Remote
from pixfeed.store.writing import Json
from pixfeed.streaming.description import Description

FETCHED = "files"  # within a shard's folder, so that a server cannot name a file of pixfeed's own
_ATTEMPTS = 3  # to fetch a file that does not match its version or checksum
_PAUSE = 0.25  # seconds


class Stopped(Exception):
    """Raised when the loop that requested a shard has ended."""


class FileVersion(NamedTuple):
    """The expected size, version and checksums of a remote file. A CRC overrides SHA-256."""

    size: int | None = None
    version: str | None = None
    sha256: str | None = None
    crc32c: str | None = None

    @classmethod
    def listed(cls, entry: Mapping[str, Any]) -> "FileVersion":
        """Read a file's entry in a manifest or an index."""
        return cls(entry["bytes"], None, entry["sha256"], entry.get("crc32c"))


class Shard(NamedTuple):
    """The files, row count and disk usage of one shard.

    `kept` is the most bytes that it takes in the cache, and `peak` the most while it is fetched.
    `beside()` returns the small files that make a TFDS shard a whole dataset, and `manifest` does
    that for a store's shard. `tag` distinguishes it from an earlier shard of the same name and
    size.
    """

    files: Mapping[str, FileVersion]
    rows: int
    kept: int
    peak: int
    beside: Callable[[], Mapping[str, bytes]] = dict
    tag: str = ""
    manifest: Json | None = None

    @property
    def name(self) -> str:
        return next(iter(self.files))


class ShardFolder:
    """The URL and options of a folder of shards. Each process makes its own connection."""

    def __init__(self, url: str, options: dict[str, Any] | None) -> None:
        self.url, self.options = url, options
        self._remotes: dict[int, Remote] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFolder, (self.url, self.options)

    @property
    def remote(self) -> Remote:
        if os.getpid() not in self._remotes:
            self._remotes[os.getpid()] = Remote(self.url, self.options)
        return self._remotes[os.getpid()]

    def url_of(self, name: str) -> str:
        """Return a file's URL without credentials, for use in messages."""
        return urls.redact(self.remote.address(name).partition("?")[0].rstrip("/"))

    def tail(self, name: str, offset: int = 0) -> tuple[bytes, download.Object, bool]:
        """Read a file from `offset` to its end.

        Returns the bytes, the file's metadata, and whether the server honoured the range.
        """
        read = functools.partial(self.remote.server.read, self.remote.address(name))
        data = bytearray()
        version = None

        def attempt() -> tuple[bytes, download.Object, bool]:
            nonlocal version
            wanted = offset + len(data) if version else offset
            start, blocks, about = read(wanted, version)
            if not version or about.version != version:
                data.clear()
            version = about.version
            unwanted = offset + len(data) - start  # from a server that ignores ranges
            for block in blocks:
                data.extend(block[max(unwanted, 0) :])
                unwanted -= len(block)
            if about.size not in (None, offset + len(data)):
                raise Dropped("the transfer was cut short")
            return bytes(data), about, start == wanted

        try:
            return download.retrying(attempt, lambda: len(data))
        except Dropped as error:
            raise DownloadError(f"cannot fetch {self.url_of(name)}: {error}") from None

    def _fetch_file(
        self, name: str, known: FileVersion, path: Path, tick: Callable[[int], None]
    ) -> None:
        read = functools.partial(self.remote.server.read, self.remote.address(name))
        file = download.File(size=known.size, sha256=known.sha256, crc32c=known.crc32c)
        # Most shards are deleted before the system writes them out. The ledger handles a reboot.
        got = download.transfer(read, path, file, tick, durable=not system.boot_id())
        if known.version and got.version not in (None, known.version):
            path.unlink()
            raise Mismatch(f"its version is {got.version} instead of {known.version}")

    def fetch(self, shard: Shard, folder: Path, stopped: threading.Event) -> None:
        """Download a shard's files to `folder`, checking each against its FileVersion."""

        def tick(_: int) -> None:
            if stopped.is_set():
                raise Stopped

        for name, known in shard.files.items():
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    self._fetch_file(name, known, folder / posixpath.basename(name), tick)
                    break
                except Mismatch as error:
                    if attempt == _ATTEMPTS:
                        raise DownloadError(
                            f"{self.url_of(name)} has changed since it was opened or indexed, or "
                            f"is damaged: {error}, after {attempt} attempts"
                        ) from None
                    time.sleep(_PAUSE * attempt)
                except DownloadError as error:
                    reason = urls.redact(error)
                    raise DownloadError(f"cannot fetch {self.url_of(name)}: {reason}") from None
        for name, data in shard.beside().items():
            (folder / name).write_bytes(data)


class Reader(NamedTuple):
    """The arguments of `load` that apply to each shard."""

    format: str
    options: Mapping[str, Any]
    pixels: Pixels = Pixels()

    def open(self, shard: Shard, folder: Path) -> tuple[Dataset, Description]:
        """Open the files in `folder`. Any index that the reader builds is cached with them."""
        path = folder / posixpath.basename(shard.name)
        if self.format == "store":
            read: Callable[[], Contents] = functools.partial(store.dataset, folder, shard.manifest)
        else:
            source = Source.at(folder if self.format == "tfds" else path)
            (read,) = registry.read(source, self.format, dict(self.options)).values()
        ds = alone(
            shard.name, read, Wanted(self.pixels._replace(is_read_again=False), is_shard=True)
        )
        if self.format == "tfrecord":  # only all the shards together name the objects' classes
            classes = {k: it for k, it in ds.schema.classes.items() if k != "box_labels"}
            ds = derived(ds, ds.node, ds.schema.replace(classes=classes))
        return ds, Description.of(ds, self._has_own_classes(ds, path))

    def _has_own_classes(self, ds: Dataset, path: Path) -> bool:
        if self.format != "parquet":
            return self.format == "webdataset" and ds.classes is not None
        declared = parquet.declared_classes(Member.of(path)).values()
        return ds.classes not in (None, self.options.get("label_column"), *declared)

    def prepare(self, shard: Shard, folder: Path) -> tuple[Dataset, Description, int]:
        """Open files that were just fetched, and leave only one copy of their images on disk.

        Returns the dataset, its description, and the number of bytes freed.
        """
        path = folder / posixpath.basename(shard.name)
        freed = _decompress(path) if self.format in ("webdataset", "tfrecord") else 0
        ds, about = self.open(shard, folder)
        nodes = ds.node.tree()
        read = {s.path for node in nodes for column in node.own_columns() for s in column.stamps()}
        if self.format in ("parquet", "tfds") and path.as_posix() not in read:
            freed += path.stat().st_size
            self._empty(path)
        return ds, about, freed

    def _empty(self, path: Path) -> None:
        """Remove the rows of a file that has been copied out. Its reader still needs the rest."""
        if self.format == "parquet":
            import pyarrow.parquet

            schema = arrow.schema_of(Member.of(path))
            path.unlink()
            pyarrow.parquet.ParquetWriter(path, schema).close()
        else:
            path.write_bytes(b"")


def _decompress(path: Path) -> int:
    """Decompress a file in place. Returns its compressed size, or 0 if it was not compressed."""
    member = Member.of(path)
    plain = path.with_name(f".{path.name}.part")
    with open(path, "rb") as file:
        if file.read(len(member.head)) == member.head:
            return 0
    with member.open(unwrap=True) as file, open(plain, "wb") as out:
        while block := file.read(1 << 20):
            limits.check_expansion(member.path, member.size, out.tell() + len(block))
            out.write(block)
    os.replace(plain, path)
    return member.size


def as_remote(error: PixfeedError, folder: Path, server: ShardFolder, shard: Shard) -> PixfeedError:
    """Return the error with the shard's URL in place of its temporary local path."""
    if isinstance(error, NoSpace):  # which is about this machine's folder
        return error
    there = server.url_of(posixpath.dirname(shard.name))
    return type(error)(str(error).replace(folder.as_posix(), there))


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder for inspecting a shard. Derived files are deleted with it."""
    entry = f"stream/scratch-{uuid.uuid4().hex[:12]}"
    presence.use(entry)
    folder = writable_home() / entry / "shard" / FETCHED
    try:
        with files.writing(folder):
            folder.mkdir(parents=True)
            yield folder
    finally:
        shutil.rmtree(folder.parents[1], ignore_errors=True)


def check_names(server: ShardFolder, names: Sequence[str]) -> None:
    for name in names:
        if not files.is_plain_name(name):
            raise DataError(f"{server.url_of('')} has {name!r}, which leads outside it")
