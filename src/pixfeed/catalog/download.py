"""Fetches one file: mirrors, retries, resuming, checksums, and publication by rename."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pixfeed.base import files, urls
from pixfeed.base.errors import DownloadError, warn
from pixfeed.base.files import Stamp
from pixfeed.base.progress import Advance, progress
from pixfeed.catalog.entry import File

_BLOCK = 1 << 16

# Gives the offset from which it can serve, which is the one asked for or 0, and the blocks.
Opener = Callable[[int], tuple[int, Iterator[bytes]]]


class Refused(Exception):
    """A source that trying again will not mend."""


class Dropped(Exception):
    """A transfer that may work if it is tried again."""


def web_opener(url: str) -> Opener:
    import requests
    import urllib3

    def blocks(response: Any) -> Iterator[bytes]:
        # Undecoded: some servers label a .gz file as gzip-encoded.
        with response:
            try:
                yield from response.raw.stream(_BLOCK, decode_content=False)
            except (urllib3.exceptions.HTTPError, OSError) as error:
                raise Dropped(f"the transfer broke off ({error})") from None

    def start(offset: int) -> tuple[int, Iterator[bytes]]:
        headers = {"Accept-Encoding": "identity"} | (
            {"Range": f"bytes={offset}-"} if offset else {}
        )
        try:
            response = requests.get(url, headers=headers, stream=True, timeout=urls.timeout())
        except requests.RequestException as error:
            raise Dropped(f"{type(error).__name__}: {error}") from None
        status = response.status_code
        resumed = status == 206 and response.headers.get("Content-Range", "").startswith(
            f"bytes {offset}-"
        )
        if status == 200 or resumed:
            return offset if resumed else 0, blocks(response)
        response.close()
        if offset and status in (206, 416):
            return start(0)
        raise (Dropped if status >= 500 or status in (408, 429) else Refused)(
            f"HTTP {status} {response.reason}"
        )

    return start


def system_opener(system: Any, path: str, size: int) -> Opener:
    """By ranges, so that a stall or a drop costs one range."""

    def blocks(offset: int) -> Iterator[bytes]:
        for at in range(offset, size, step := 1 << 23):
            try:
                yield system.cat_file(path, start=at, end=min(at + step, size))
            except (FileNotFoundError, PermissionError) as error:
                raise Refused(f"{type(error).__name__}: {error}") from None
            except Exception as error:  # each file system has its own
                raise Dropped(f"{type(error).__name__}: {error}") from None

    return lambda offset: (offset, blocks(offset))


def _opener(source: str) -> Opener:
    if urls.is_web(source):
        return web_opener(source)
    if urls.is_url(source) and not source.startswith("file://"):
        system, path = urls.file_system(source)
        try:
            return system_opener(system, path, urls.retrying(source, lambda: system.size(path)))
        except (FileNotFoundError, DownloadError) as error:
            raise Refused(f"{type(error).__name__}: {error}") from None

    if not os.path.isfile(local := os.path.expanduser(source.removeprefix("file://"))):
        raise Refused("there is no such file")

    def blocks() -> Iterator[bytes]:
        try:
            with open(local, "rb") as file:
                yield from iter(lambda: file.read(1 << 20), b"")
        except OSError as error:
            raise Refused(error.strerror) from None

    return lambda offset: (0, blocks())


def _expected(file: File) -> tuple[str, str | None]:
    return ("md5", file.md5) if file.md5 and not file.sha256 else ("sha256", file.sha256)


def mismatch(path: Path, file: File, found: str | None = None) -> str | None:
    """How a file differs from what is known of it. `found` is its checksum, if already taken."""
    (algorithm, wanted), size = _expected(file), path.stat().st_size
    if file.size not in (None, size):
        return f"it has {size:,} bytes instead of {file.size:,}"
    if wanted and (found := found or files.checksum(path, algorithm)) != wanted.lower():
        return f"its {algorithm} checksum is {found} instead of {wanted}"
    return None


def _attempt(opener: Opener, part: Path, file: File, advance: Advance) -> None:
    algorithm, wanted = _expected(file)
    had = part.stat().st_size if part.exists() else 0
    offset, blocks = opener(had if wanted else 0)  # unchecked pieces might not belong together
    with open(part, "r+b" if offset else "w+b") as out:
        state = hashlib.file_digest(out, lambda: hashlib.new(algorithm, usedforsecurity=False))
        advance(offset - had)
        for block in blocks:
            is_page = not out.tell() and re.match(
                rb"\W*(<!--.*?-->\s*)*<?(!?doctype html|html|head)\b", block, re.I | re.S
            )
            if is_page and not part.name.endswith((".html.part", ".htm.part")):
                raise Refused("it sent a web page instead of the file")
            out.write(block)
            state.update(block)
            advance(len(block))
            if file.size is not None and out.tell() > file.size:
                break
        out.flush()
        os.fsync(out.fileno())
    if (size := part.stat().st_size) < (file.size or 0):
        raise Dropped(f"the transfer ended at {size:,} of {file.size:,} bytes")
    if problem := mismatch(part, file, state.hexdigest()):
        part.unlink()
        advance(-size)
        raise (Dropped if offset else Refused)(problem)


def transfer(opener: Opener, path: Path, file: File, advance: Advance) -> None:
    """Raises Refused or Dropped if it fails. An attempt that got further is not counted."""
    part, failures, furthest = path.with_name(f".{path.name}.part"), 0, 0
    advance(part.stat().st_size if part.exists() else 0)
    while True:
        try:
            _attempt(opener, part, file, advance)
            os.replace(part, path)
            return
        except Dropped as error:
            reached = part.stat().st_size if part.exists() else 0
            failures, furthest = 1 if reached > furthest else failures + 1, max(furthest, reached)
            if failures == urls.ATTEMPTS:
                raise Dropped(f"{error}, after {failures} attempts") from None
            urls.pause(failures - 1)


def _note(path: Path) -> Path:
    return path.with_name(f".{path.name}.checked")


def is_checked(path: Path, version: Any) -> bool:
    """Whether the file is as it was when it last passed as this version."""
    return path.is_file() and files.read_json(_note(path)) == [*Stamp.of(path)[1:], version]


def mark_checked(path: Path, version: Any) -> None:
    files.write_json(_note(path), [*Stamp.of(path)[1:], version])


def download(relative: str, file: File, sources: Sequence[str], advice: str = "") -> Path:
    """The file at `relative` in the home, fetched unless a sound copy is there."""
    path, version = files.in_home(relative), _expected(file)[1]
    if is_checked(path, version) or (
        path.is_file() and not files.can_write(path.parent) and not mismatch(path, file)
    ):
        return path
    path, reasons = files.writable_home() / relative, []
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
                if urls.offline() and urls.is_url(source) and not source.startswith("file://"):
                    raise Refused("not tried, because PIXFEED_OFFLINE is set")
                opener = _opener(source)
                files.require_space(path.parent, file.size or 0, f"Downloading {path.name}")
                with progress(path.name, file.size, in_bytes=True) as advance:
                    transfer(opener, path, file, advance)
            except (Refused, Dropped) as error:
                reasons.append(urls.redact(f"{source}: {error}"))
                continue
            if version is None:
                warn(f"no checksum is known for {path.name}, so the download was not verified")
            mark_checked(path, version)
            return path
    listed = "".join(f"\n  {reason}" for reason in reasons)
    raise DownloadError(
        f"could not get {path.name}.{listed}\n{advice or 'Download it by hand'}, "
        f"and put it at {path} or in a folder given as data_dir."
    )
