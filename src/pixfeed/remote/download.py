"""Fetches one file: mirrors, retries, resuming, checksums, and publication by rename.

`servers` is imported late: requests takes a tenth of a second, which local data does not pay.
"""

import filecmp
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pixfeed.base import files, urls
from pixfeed.base.errors import DownloadError, Dropped, Mismatch
from pixfeed.base.home import can_write, in_home, writable_home
from pixfeed.base.progress import Advance, progress
from pixfeed.base.stamps import Stamp

Result = TypeVar("Result")
_WEB_PAGE = re.compile(rb"\W*(<!--.*?-->\s*)*<?(!?doctype html|html|head)\b", re.I | re.S)


@dataclass(frozen=True)
class File:
    """A downloadable file: its URLs, tried in order, and its size and checksums if known."""

    urls: Sequence[str] = ()
    size: int | None = None
    sha256: str | None = None
    md5: str | None = None
    crc32c: str | None = None


class Object(NamedTuple):
    """A file on a server. With no `version`, nothing tells whether a copy of it is current."""

    size: int | None
    version: str | None
    sha256: str | None = None


class Body(NamedTuple):
    """A file's bytes from `offset` on. The offset is the one asked for, or 0."""

    offset: int
    blocks: Iterator[bytes]
    about: Object


# read(offset, version): the file from that offset if it is still that version, and else whole.
Read = Callable[[int, str | None], Body]


def _reader(source: str) -> Read:
    from pixfeed.remote.servers import Disk, server_for

    if urls.is_url(source) and not source.startswith("file://"):
        if urls.offline():
            raise DownloadError("not tried, because PIXFEED_OFFLINE is set")
        return functools.partial(server_for(source).read, source)
    if not os.path.isfile(local := os.path.expanduser(source.removeprefix("file://"))):
        raise DownloadError("there is no such file")
    return functools.partial(Disk().read, local)


def _expected(file: File) -> tuple[str, str | None]:
    """Choose the algorithm and checksum to verify. A CRC comes first, being the fastest."""
    if file.crc32c:
        return "crc32c", file.crc32c
    return ("md5", file.md5) if file.md5 and not file.sha256 else ("sha256", file.sha256)


def mismatch(path: Path, file: File) -> str | None:
    """Describe how a file differs from its expected size or checksum, or return None."""
    algorithm, wanted = _expected(file)
    size = path.stat().st_size
    if file.size not in (None, size):
        return f"it has {size:,} bytes instead of {file.size:,}"
    if wanted and (found := files.checksum(path, algorithm)) != wanted.lower():
        return f"its {algorithm} checksum is {found} instead of {wanted}"
    return None


def _part(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


def bytes_held(path: Path) -> int:
    """Return the number of bytes that an unfinished transfer has left on disk."""
    return _part(path).stat().st_size if _part(path).exists() else 0


def _attempt(read: Read, path: Path, file: File, advance: Advance, durable: bool) -> Object:
    """Download the rest of the part file. Resuming requires a version or a checksum."""
    part, held = _part(path), bytes_held(path)
    has_checksum = _expected(file)[1] is not None
    if held and has_checksum and file.size in (None, held) and not mismatch(part, file):
        return Object(held, None)
    version = None if has_checksum else files.read_json(_note(part))
    try:
        offset, blocks, about = read(held if has_checksum or version else 0, version)
    except FileNotFoundError as error:
        raise DownloadError(f"it was not found ({error})") from None
    size = file.size if about.size is None else about.size
    files.require_space(path.parent, (size or 0) - held, f"Downloading {path.name}")
    advance(offset - held)
    with open(part, "ab" if offset else "wb") as out:
        if not has_checksum:
            files.write_json(_note(part), about.version)
        for block in blocks:
            if not out.tell() and _WEB_PAGE.match(block) and path.suffix not in (".html", ".htm"):
                raise DownloadError("it sent a web page instead of the file")
            out.write(block)
            advance(len(block))
            if file.size is not None and out.tell() > file.size:
                break
        if durable:
            out.flush()
            os.fsync(out.fileno())
    if (reached := bytes_held(path)) < min(size or 0, file.size or size or 0):
        raise Dropped(f"the transfer ended at {reached:,} of {size:,} bytes")
    if problem := mismatch(part, file):
        part.unlink()
        advance(-reached)
        if offset:  # the resumed part may be at fault, so a retry starts from scratch
            raise Dropped(problem)
        raise Mismatch(problem)
    return about


def retrying(attempt: Callable[[], Result], progress: Callable[[], int]) -> Result:
    """Retry a transfer that breaks off. Attempts that make progress are not counted."""
    from pixfeed.remote import servers

    retry = fresh = servers.RETRY.new(total=servers.RETRY.read)
    furthest = progress()
    while True:
        try:
            return attempt()
        except Dropped as error:
            if progress() > furthest:
                furthest, retry = progress(), fresh
            if not retry.total:
                raise Dropped(f"{error}, after {len(retry.history) + 1} attempts") from None
            retry = retry.increment()
            retry.sleep()


def transfer(read: Read, path: Path, file: File, advance: Advance, durable: bool = True) -> Object:
    """Fetch a file to `path`, or raise DownloadError.

    With `durable=False`, a power cut may leave the file with its name but without its contents.
    """
    advance(bytes_held(path))
    about = retrying(lambda: _attempt(read, path, file, advance, durable), lambda: bytes_held(path))
    _note(_part(path)).unlink(missing_ok=True)
    if path.is_file() and filecmp.cmp(path, _part(path), shallow=False):
        _part(path).unlink()  # whoever has the old copy open can go on with it
    else:
        os.replace(_part(path), path)
    return about


def _note(path: Path) -> Path:
    return path.with_name(f".{path.name}.checked")


def is_checked(path: Path, version: Any) -> bool:
    """Return whether the file is unchanged since it was verified as this version."""
    return path.is_file() and files.read_json(_note(path)) == [*Stamp.of(path)[1:3], version]


def mark_checked(path: Path, version: Any) -> None:
    files.write_json(_note(path), [*Stamp.of(path)[1:3], version])


def download(relative: str, file: File, sources: Sequence[str], advice: str = "") -> Path:
    """Return the file at `relative` in the cache, downloading it unless a valid copy exists."""
    path = in_home(relative)
    version = _expected(file)[1]
    if is_checked(path, version) or (
        path.is_file() and not can_write(path.parent) and not mismatch(path, file)
    ):
        return path
    path = writable_home() / relative
    reasons = []
    with files.locked(path):
        if is_checked(path, version):
            return path
        if path.is_file():  # put there by hand, or changed since
            if (problem := mismatch(path, file)) is None:
                mark_checked(path, version)
                return path
            reasons.append(f"{path}: {problem}")
        for source in sources:
            try:
                with progress(path.name, file.size, in_bytes=True) as advance:
                    transfer(_reader(source), path, file, advance)
            except DownloadError as error:
                reasons.append(urls.redact(f"{source}: {error}"))
                continue
            mark_checked(path, version)
            return path
    listed = "".join(f"\n  {reason}" for reason in reasons)
    raise DownloadError(
        f"could not get {path.name}.{listed}\n{advice or 'Download it by hand'}, "
        f"and put it at {path} or in a folder given as data_dir."
    )
