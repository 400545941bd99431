"""Reading of a file, or of a file inside an archive, with transparent decompression."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.base.files import PathLike, require_space
from pixfeed.base.home import mirror_of
from pixfeed.base.lazy import cached_property
from pixfeed.base.progress import progress
from pixfeed.base.stamps import Stamp
from pixfeed.data.columns import Extent
from pixfeed.store.cache import cached
from pixfeed.store.writing import ShardWriter

_HEAD, _BLOCK = 1024, 1 << 20
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)


class _Range(io.RawIOBase):
    """A file object for a byte range of a file."""

    def __init__(self, path: str, start: int, size: int) -> None:
        self.file = io.FileIO(path)
        self.start, self.size = start, size
        self.at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        to = offset + (0, self.at, self.size)[whence]
        if not 0 <= to < 1 << 62:
            raise OSError("seek outside the file")
        self.at = to
        return to

    def readinto(self, buffer: Any) -> int:
        if self.at >= self.size:
            return 0
        self.file.seek(self.start + self.at)
        count = self.file.readinto(memoryview(buffer)[: self.size - self.at]) or 0
        self.at += count
        return count

    def close(self) -> None:
        super().close()
        if hasattr(self, "file"):
            self.file.close()


class Inflater(io.RawIOBase):
    """A forward-only file object that inflates a zlib stream, or raw deflate with `bits=-15`."""

    def __init__(self, file: IO[bytes], bits: int = 15, crc: int = -1) -> None:
        self.file = file
        self.state = zlib.decompressobj(bits)
        self.expected = crc
        self.crc = self.at = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.at

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self.state.eof:
            more = self.state.unconsumed_tail or self.file.read(1 << 16)
            data = self.state.decompress(more, len(buffer))
            if not data and not more and not self.state.eof:
                raise EOFError("the compressed data ends early")
        self.crc = zlib.crc32(data, self.crc)
        self.at += len(data)
        if self.state.eof and self.expected not in (-1, self.crc):
            raise zlib.error("its CRC is wrong")
        buffer[: len(data)] = data
        return len(data)


def _decompressor(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    if head.startswith(b"\x1f\x8b\x08"):
        return gzip.open
    if head.startswith((b"\xfd7zXZ\0", b"\x5d\0\0")) and not head.startswith(b"\x5d" + bytes(7)):
        return lzma.open
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return bz2.open
    if head[:2] in (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"):
        return lambda file: io.BufferedReader(Inflater(file))
    return None


@dataclasses.dataclass(frozen=True)
class Member:
    """A file on disk or inside an archive: `size` bytes at `offset` of the stamped file.

    `path` is the name that messages show, such as "data.tar::cat/1.jpg".
    """

    path: str
    stamp: Stamp
    offset: int
    size: int
    inflated: int = -1  # the true size of a deflated zip member
    crc: int = -1
    origins: tuple[Stamp, ...] = ()  # the files that it was unpacked from
    encoding: str | None = None  # the user's encoding for its text, or for the names in it

    @classmethod
    def of(cls, path: PathLike, encoding: str | None = None) -> "Member":
        """Return the member for a whole file on disk.

        Args:
            encoding: The file's text encoding, if it is not UTF-8.

        >>> pf.formats.Member.of("photos/val/cat/1.jpg").name
        '1.jpg'
        """
        stamp = Stamp.of(path)
        return cls(stamp.path, stamp, 0, stamp.size, encoding=encoding)

    @property
    def name(self) -> str:
        """The file name, without any folder or archive."""
        return os.path.basename(self.path.rpartition("::")[2])

    @property
    def stamps(self) -> list[Stamp]:
        """The stamps of the files on disk that this member depends on."""
        return [*self.origins, self.stamp]

    @property
    def length(self) -> int:
        """The number of bytes that `read` gives."""
        return self.size if self.inflated < 0 else self.inflated

    def extent(self, skip: int, rows: int) -> Extent:
        """Return the location on disk of `rows` rows that start `skip` bytes into the member."""
        return Extent(self.stamp, self.offset + skip, rows)

    @contextlib.contextmanager
    def open(self, unwrap: bool = False) -> Iterator[IO[bytes]]:
        """Open the content for reading. `unwrap` also decompresses gzip, bzip2, xz or zlib."""
        try:
            with io.BufferedReader(_Range(self.stamp.path, self.offset, self.size)) as raw:
                file: Any = raw
                if self.inflated >= 0:
                    file = io.BufferedReader(Inflater(raw, -15, self.crc))
                wrap = _decompressor(file.peek(16)) if unwrap else None
                yield wrap(file) if wrap else file
        except _DAMAGE as error:
            raise DataError(f"{self.path} is truncated or damaged ({error})") from error
        except OSError as error:
            if error.errno is not None and error.filename != self.stamp.path:
                raise  # from writing the cache
            raise DataError(f"cannot read {self.path}: {error.strerror or error}") from error

    def read(self) -> bytes:
        """Read the whole content. Raises DataError if it is past the size limits."""
        if self.length > limits.MAX_RECORD_BYTES:
            limit = f"the limit of {limits.MAX_RECORD_BYTES:,} for a file that is read whole"
            raise DataError(f"{self.path} has {self.length:,} bytes, past {limit}")
        if self.inflated < 0:  # for a caption, `open` would take many times as long as the read
            with contextlib.suppress(OSError), open(self.stamp.path, "rb") as file:
                file.seek(self.offset)
                return file.read(self.size)
        limits.check_expansion(self.path, self.size, self.length)
        with self.open() as stream:
            return stream.read(self.length + 1)

    @cached_property
    def _head_and_is_compressed(self) -> tuple[bytes, bool]:
        with self.open() as file:
            head = file.read(_HEAD)
        if _decompressor(head):
            with contextlib.suppress(DataError), self.open(unwrap=True) as file:
                return file.read(_HEAD), True
        return head, False

    @property
    def head(self) -> bytes:
        """The first bytes of the uncompressed content, by which formats are told apart."""
        return self._head_and_is_compressed[0]

    def plain(self) -> "Member":
        """Return an uncompressed member: this one, or a copy unpacked once into the cache."""
        if self.inflated < 0 and not self._head_and_is_compressed[1]:
            return self

        def build(writer: ShardWriter, _: list[Stamp]) -> None:
            require_room(self, writer.folder)
            writer.append({"bytes": np.empty(0, np.uint8)})
            with (
                self.open(unwrap=True) as file,
                progress(f"Unpacking {self.name}", None, in_bytes=True) as advance,
            ):
                while block := file.read(_BLOCK):
                    limits.check_expansion(self.path, self.size, writer.rows + len(block))
                    writer.append({"bytes": np.frombuffer(block, np.uint8)})
                    advance(len(block))

        limits.check_expansion(self.path, self.size, self.length)
        entry = cached("plain", self.offset, self.stamps, build)
        ((stamp, offset, size),) = entry.mapped("bytes").extents
        return Member(self.path, stamp, offset, size, -1, -1, tuple(self.stamps), self.encoding)


def require_room(member: Member, folder: Path) -> None:
    """Check that `folder` has room for a member's unpacked size, as far as that is known."""
    needed = member.length
    with member.open() as file:
        if member.inflated < 0 and member.size > 8 and _decompressor(file.read(16)) is gzip.open:
            file.seek(-4, os.SEEK_END)  # gzip ends in its true size, modulo 4 GiB
            needed = int.from_bytes(file.read(4), "little")
            needed += max(0, member.size - needed) // 2**32 * 2**32
    needed = max(member.length, min(needed, limits.expansion_limit(member.size)))
    require_space(folder, needed, f"Unpacking {member.path}")


def path_named_in(table: Member, name: str) -> str:
    """Resolve a path in a table. A downloaded table may only name files in its own mirror."""
    path = os.path.normpath(os.path.join(os.path.dirname(table.path), name))
    if (mirror := mirror_of(table.path)) and not Path(path).is_relative_to(mirror):
        raise DataError(f"{table.path} came from a server, but names {name!r}, outside its folder")
    return path


def stamps_of(members: "list[Member] | tuple[Member, ...]") -> list[Stamp]:
    return list(dict.fromkeys(stamp for member in members for stamp in member.stamps))
