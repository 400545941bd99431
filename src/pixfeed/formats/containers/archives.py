"""A cached index of the files in tar and zip archives. Nothing is extracted under its own name."""

import posixpath
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Self

import numpy as np

from pixfeed.base import limits
from pixfeed.base.errors import DataError
from pixfeed.base.progress import progress
from pixfeed.base.stamps import Stamp
from pixfeed.codecs import image_files
from pixfeed.data.columns import Column
from pixfeed.data.derived_columns import LookupTextColumn, PathColumn
from pixfeed.data.image_columns import FileRanges
from pixfeed.formats.containers.members import Member, stamps_of
from pixfeed.formats.containers.text_files import not_text
from pixfeed.formats.layouts import naming
from pixfeed.store.cache import cached
from pixfeed.store.writing import Json, ShardWriter

# Name, offset, length, inflated length and CRC (or -1), and the first bytes.
_IndexEntry = tuple[str, int, int, int, int, bytes]

_MOST_OTHERS = 2000
# A tar header of type "0", a regular file, whose name has no prefix.
_PLAIN_HEADER = re.compile(
    rb"(?P<name>.{100}).{24}(?P<size>[0-7]{11}).{13}(?P<checksum>[0-7]{6})\0 0.{188}\0.{166}", re.S
)


def _checksum(header: bytes | bytearray) -> int:
    """Sum a tar header's bytes, with spaces in place of the checksum field."""
    # Adler-32's low half is such a sum, for up to 256 bytes, and takes a tenth of `sum`'s time.
    parts = header[:148], header[156:400], header[400:512]
    return 8 * ord(" ") + sum(zlib.adler32(part, 0) & 0xFFFF for part in parts)


def is_tar(head: bytes) -> bool:
    if head[257:262] == b"ustar":
        return True
    digits = head[148:156].strip(b"\0 ")  # V7 tar has no magic, only the checksum
    return len(head) >= 512 and digits == b"%06o" % _checksum(head)


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_archive(member: Member) -> bool:
    return is_tar(member.head) or is_zip(member.head)


class _Header(tarfile.TarInfo):
    """A faster tar header, which parses only the name and size of a regular file."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        plain = _PLAIN_HEADER.fullmatch(buf)
        if plain is None or int(plain["checksum"], 8) != _checksum(buf):
            return super().frombuf(buf, encoding, errors)
        header = cls(plain["name"].partition(b"\0")[0].decode(encoding, errors))
        header.size = int(plain["size"], 8)
        return header


def _in_tar(
    file: IO[bytes], start: int, end: int, path: str, nested: bool = False
) -> Iterator[_IndexEntry]:
    file.seek(start)
    with tarfile.TarFile(fileobj=file, encoding="utf-8", tarinfo=_Header) as tar:
        earlier: dict[str, _IndexEntry] = {}
        links: dict[str, str] = {}
        while (item := tar.next()) is not None:
            tar.members.clear()  # type: ignore[attr-defined]
            if item.isreg() and not 0 <= item.size <= end - item.offset_data:
                raise DataError(f"{path} is truncated, in {item.name}")
            if item.islnk() and item.linkname in earlier:  # tar stores equal files once
                yield (item.name, *earlier[item.linkname][1:])
            if item.issym():
                links[item.name] = posixpath.join(posixpath.dirname(item.name), item.linkname)
            if not item.isreg() or item.issparse():
                continue
            file.seek(item.offset_data)
            head = file.read(min(item.size, 512))
            if is_tar(head) and not nested:
                inner_end = item.offset_data + item.size
                inner_path = f"{path}::{item.name}"
                inner = _in_tar(file, item.offset_data, inner_end, inner_path, nested=True)
                yield from ((f"{naming.stem(item.name)}/{found[0]}", *found[1:]) for found in inner)
            else:
                earlier[item.name] = item.name, item.offset_data, item.size, -1, -1, head[:16]
                yield earlier[item.name]
        file.seek(tar.offset)
        if tar.offset + 512 > end or any(file.read(512)):  # tarfile takes both for the end
            raise DataError(f"{path} is truncated or damaged at byte {tar.offset - start}")
    if links:
        targets = {posixpath.normpath(name): found for name, found in earlier.items()}
        dangling = ("", start, 0, -1, -1, b"")  # an empty file, so that reading it reports it
        for name, link in links.items():
            yield (name, *targets.get(posixpath.normpath(link), dangling)[1:])
    while (at := file.tell()) < end and not any(block := file.read(min(512, end - at))):
        pass
    if at < end and is_tar(block):  # `cat` joins archives, each with its closing zeros
        yield from _in_tar(file, at, end, path, nested)


def _in_zip(file: IO[bytes], size: int, path: str, encoding: str | None) -> Iterator[_IndexEntry]:
    try:  # macOS and Linux write UTF-8 without saying so
        items = zipfile.ZipFile(file, metadata_encoding=encoding or "utf-8").infolist()
    except UnicodeError as error:
        raise not_text(f"a file's name in {path}", encoding, error) from None
    for item in items:
        if item.filename.endswith("/"):  # is_dir fails on an empty name
            continue
        where = f"{path}::{item.filename}"
        deflated = item.compress_type == zipfile.ZIP_DEFLATED
        if item.flag_bits & 1 or not (deflated or item.compress_type == zipfile.ZIP_STORED):
            raise DataError(f"{where} is encrypted or not deflated; extract the archive first")
        file.seek(item.header_offset)
        magic, name_length, extra_length = struct.unpack("<4s22xHH", file.read(30))
        start = item.header_offset + 30 + name_length + extra_length
        if magic != b"PK\x03\x04" or start + item.compress_size > size or item.file_size >= 1 << 62:
            raise DataError(f"{where} is truncated or damaged")
        file.seek(start)
        head = file.read(min(item.compress_size, 512))
        head = zlib.decompressobj(-15).decompress(head, 16) if deflated else head
        inflated = item.file_size if deflated else -1
        yield item.filename, start, item.compress_size, inflated, item.CRC, head


def contents(archive: Member) -> Iterator[_IndexEntry]:
    """Yield the regular, visible files of an uncompressed archive, with offsets into it."""
    with archive.open() as file:
        if is_zip(archive.head):
            found = _in_zip(file, archive.size, archive.path, archive.encoding)
        else:
            found = _in_tar(file, 0, archive.size, archive.path)
        try:
            for name, *rest in found:
                parts = [p for p in name.replace("\\", "/").split("/") if p not in ("", ".", "..")]
                if parts and not any(map(naming.is_hidden, parts)):
                    yield ("/".join(parts), *rest)  # type: ignore[misc]
        except (
            tarfile.TarError, zipfile.BadZipFile, struct.error, zlib.error, ValueError,
            NotImplementedError, OverflowError, MemoryError,
        ) as error:  # fmt: skip
            raise DataError(f"{archive.path} is truncated or damaged ({error})") from error


def member_of(
    archive: Member, name: str, offset: int, size: int, inflated: int, crc: int
) -> Member:
    path = f"{archive.path}::{name}"
    return Member(
        path, archive.stamp, archive.offset + offset, size, inflated, crc, archive.origins,
        archive.encoding,
    )  # fmt: skip


def _largest_image(stored_size: int) -> int:
    return min(limits.MAX_RECORD_BYTES, limits.expansion_limit(stored_size))


class Listing:
    """The members of some archives, in order, stored as arrays in the cache."""

    def __init__(self, archives: Sequence[Member]) -> None:
        self.archives = [archive.plain() for archive in archives]
        self.stamps = stamps_of(self.archives)
        identity = [(archive.offset, archive.encoding) for archive in self.archives]
        self.entry = cached("listing", identity, self.stamps, self._build)

    def _build(self, writer: ShardWriter, _: list[Stamp]) -> Json:
        others: list[int] = []
        labelled = paired = False
        with progress("Indexing archives", len(self.archives)) as advance:
            for number, archive in enumerate(self.archives):
                found: list[str] = []
                images: list[bool] = []
                table = []
                for name, offset, size, inflated, crc, head in contents(archive):
                    is_image = naming.looks_like_image(name) or image_files.sniff(head) is not None
                    if is_image and inflated > _largest_image(size):
                        raise DataError(
                            f"{archive.path}::{name} claims {inflated:,} bytes, past the limit"
                        )
                    if not is_image and len(others) < _MOST_OTHERS:
                        others.append(writer.rows + len(found))
                    if found and images[-1] != is_image:
                        paired = paired or sample_key(found[-1]) == sample_key(name)
                    labelled = labelled or name.lower().endswith(".cls")
                    found.append(name)
                    table.append((number, archive.offset + offset, size, inflated, crc))
                    images.append(is_image)
                writer.append({
                    "name": np.array(found, object),
                    "place": np.array(table, np.int64).reshape(-1, 5),
                    "is_image": np.array(images, bool),
                })  # fmt: skip
                advance(1)
        return {"others": others, "paired": paired, "labelled": labelled}

    def member(self, name: str, place: Sequence[int]) -> Member:
        """Return the member for one row's values in the "name" and "place" columns."""
        number, offset, *rest = place
        return member_of(self.archives[number], name, offset - self.archives[number].offset, *rest)

    def members(self, rows: Sequence[int]) -> list[Member]:
        at = np.array(rows, np.int64)
        cells = (self.entry.columns[key].values(at).tolist() for key in ("name", "place"))
        return list(map(self.member, *cells))

    def images(self, places: Column) -> FileRanges:
        return FileRanges([archive.stamp for archive in self.archives], places)

    def paths(self, places: Column, member_names: Column) -> Column:
        prefixes = [f"{archive.path}::" for archive in self.archives]
        return PathColumn(LookupTextColumn(places, prefixes), member_names)


def sample_key(name: str) -> str:
    """Return the WebDataset key, which is the path up to the first dot of the base name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]
