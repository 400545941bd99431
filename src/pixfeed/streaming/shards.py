"""A shard on a server, and how it becomes a small dataset in a folder of its own."""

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
from typing import TYPE_CHECKING, Any, NamedTuple

from pixfeed.base import files, presence, system, urls
from pixfeed.base.errors import DataError, DownloadError, Mismatch, PixfeedError
from pixfeed.base.home import writable_home
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Table
from pixfeed.dataset.streamed import Stopped
from pixfeed.formats import registry
from pixfeed.formats.containers.source import Source
from pixfeed.formats.pixels import Pixels, configured
from pixfeed.formats.readers import parquet
from pixfeed.streaming.description import Description
from pixfeed.transfer import download
from pixfeed.transfer.remote import Remote

if TYPE_CHECKING:
    from pixfeed.transfer.servers import Object

_ATTEMPTS, _PAUSE = 3, 0.25  # for a file that has changed, or a small one that broke off


class Known(NamedTuple):
    """What is known of a file on a server. The last of these that it has is checked."""

    size: int | None = None
    version: str | None = None
    sha256: str | None = None
    crc32c: str | None = None

    @classmethod
    def listed(cls, entry: Mapping[str, Any]) -> "Known":
        """In a manifest or an index."""
        return cls(entry["bytes"], None, entry["sha256"], entry.get("crc32c"))


class Shard(NamedTuple):
    """`kept` is the most that it takes in the cache, and `peak` the most while it is fetched.

    `beside()` gives the small files that make its own a whole dataset, such as a manifest. `tag`
    helps to tell it from an earlier file of its name, where the server gives no version.
    """

    files: Mapping[str, Known]
    rows: int
    kept: int
    peak: int
    beside: Callable[[], Mapping[str, bytes]] = dict
    tag: str = ""

    @property
    def name(self) -> str:
        return next(iter(self.files))


class Server:
    """A folder's address and options. Each process that uses it connects for itself."""

    def __init__(self, url: str, options: dict[str, Any] | None) -> None:
        self.url, self.options = url, options
        self._remotes: dict[int, Remote] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, (self.url, self.options)

    @property
    def remote(self) -> Remote:
        if os.getpid() not in self._remotes:
            self._remotes[os.getpid()] = Remote(self.url, self.options)
        return self._remotes[os.getpid()]

    def address(self, name: str) -> str:
        """As it may be shown."""
        return urls.redact(self.remote.address(name).partition("?")[0].rstrip("/"))

    def tail(self, name: str, offset: int = 0) -> tuple[bytes, "Object", bool]:
        """A file from an offset on, what the server says of it, and whether it sent no more."""
        from pixfeed.transfer.servers import Dropped

        for _ in range(_ATTEMPTS):
            try:
                start, blocks, about = self.remote.server.read(
                    self.remote.address(name), offset, None
                )
                data = b"".join(_skipping(blocks, offset - start))
                if about.size in (None, offset + len(data)):
                    return data, about, start == offset
                reason = "the transfer was cut short"
            except Dropped as error:
                reason = str(error)
        raise DownloadError(f"cannot fetch {self.address(name)}: {reason}")

    def _fetch_file(self, name: str, known: Known, path: Path, tick: Callable[[int], None]) -> None:
        read = functools.partial(self.remote.server.read, self.remote.address(name))
        file = download.File(size=known.size, sha256=known.sha256, crc32c=known.crc32c)
        # Most shards are deleted before the system writes them out. The ledger sees to a restart.
        got = download.transfer(read, path, file, tick, durable=not system.boot_id())
        if known.version and got.version not in (None, known.version):
            path.unlink()
            raise Mismatch(f"its version is {got.version} instead of {known.version}")

    def fetch(self, shard: Shard, folder: Path, stopped: threading.Event) -> None:
        """Each file is checked against all that is known of it."""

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
                            f"{self.address(name)} has changed since it was opened or indexed, or "
                            f"is damaged: {error}, after {attempt} attempts"
                        ) from None
                    time.sleep(_PAUSE * attempt)
                except DownloadError as error:
                    reason = urls.redact(error)
                    raise DownloadError(f"cannot fetch {self.address(name)}: {reason}") from None
        for name, data in shard.beside().items():
            (folder / name).write_bytes(data)


def _skipping(blocks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for block in blocks:
        yield block[max(count, 0) :]
        count -= len(block)


class Reader(NamedTuple):
    """The arguments of `load` that apply to each shard."""

    format: str
    options: Mapping[str, Any]
    pixels: Pixels = Pixels()

    def open(self, shard: Shard, folder: Path) -> tuple[Dataset, Description]:
        is_one_file = self.format not in ("store", "tfds")
        source = Source.at(folder / posixpath.basename(shard.name) if is_one_file else folder)
        (opener,) = registry.read(source, self.format, dict(self.options)).values()
        ds = opener()
        if self.pixels != Pixels():
            ds = configured(ds, self.pixels._replace(is_read_again=False))
        return ds, Description.of(ds, self._has_own_classes(ds, source))

    def _has_own_classes(self, ds: Dataset, source: Source) -> bool:
        if self.format != "parquet":
            return self.format == "webdataset" and ds.classes is not None
        declared = parquet.declared_classes(source.files[0]).values()
        return ds.classes not in (None, self.options.get("label_column"), *declared)


def as_remote(error: PixfeedError, folder: Path, server: Server, shard: Shard) -> PixfeedError:
    """The same error, with the shard's address in place of its passing path."""
    there = server.address(posixpath.dirname(shard.name))
    return type(error)(str(error).replace(folder.as_posix(), there))


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """For a shard that is only looked at. What is made from its files goes with it."""
    entry = f"stream/scratch-{uuid.uuid4().hex[:12]}"
    presence.use(entry)
    folder = writable_home() / entry / "shard"
    try:
        with files.writing(folder):
            folder.mkdir(parents=True)
            yield folder
    finally:
        shutil.rmtree(folder.parent, ignore_errors=True)


def drop_unread(ds: Dataset, folder: Path) -> None:
    """Delete what no column reads, such as a Parquet file whose images have been copied out."""
    columns = (column for node in ds.node.tree() for column in node.own_columns())
    read = {stamp.path for column in columns for stamp in column.stamps()}
    for node in ds.node.tree():
        if isinstance(node, Table):
            node.watched = []
    for path in folder.iterdir():
        if path.is_file() and path.as_posix() not in read:
            path.unlink()


def check_names(server: Server, names: Sequence[str]) -> None:
    for name in names:
        if not files.is_plain_name(name):
            raise DataError(f"{server.address('')} has {name!r}, which leads outside it")
