"""Copies the files at a URL into the cache, which all processes of a host share."""

import contextlib
import fnmatch
import functools
import glob
import os
import posixpath
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pixfeed.base import files, presence, urls
from pixfeed.base.errors import AccessDenied, DataError, DownloadError
from pixfeed.base.hashing import digest
from pixfeed.base.home import in_home, writable_home
from pixfeed.base.progress import Advance, progress
from pixfeed.base.threads import ordered_map
from pixfeed.formats.containers.source import expand_braces
from pixfeed.formats.layouts import naming
from pixfeed.remote import download
from pixfeed.remote.download import File, Object
from pixfeed.store.reading import parse_manifest
from pixfeed.store.writing import MANIFEST, files_of, is_manifest

Objects = dict[str, Object]

_TRANSFERS = 8
_WILDCARD = re.compile(r"[*?\[]")
_PATTERN = re.compile(r"[*?\[{]")
# Marks a mirror while several files are being fetched into it, so that it is not used offline.
_UNFINISHED = ".unfinished"
_OWN_NAME = re.compile(r"\.(unfinished|.*\.(checked|lock|part|tmp))", re.I | re.S)


def glob_matches(name: str, pattern: str) -> bool:
    """Match a path as a shell does: `*` stays within one part, and `**` spans folders."""
    return _parts_match(name.split("/"), pattern.split("/"))


def _parts_match(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if not patterns or not names:
        return not patterns and not names
    if patterns[0] == "**":
        return len(patterns) == 1 or any(
            _parts_match(names[k:], patterns[1:]) for k in range(len(names))
        )
    if "**" in patterns[0]:  # as in "data/**.parquet", which cards have too
        return fnmatch.fnmatchcase("/".join(names), "/".join(patterns))
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _parts_match(names[1:], patterns[1:])


def fits(name: str, pattern: str) -> bool:
    """Return whether a file is the one that a pattern names, is inside it, or matches its glob."""
    if not _WILDCARD.search(pattern):
        return not pattern or name == pattern or name.startswith(f"{pattern}/")
    return glob_matches(name, pattern)


def folder_above(pattern: str) -> str:
    """Return the deepest folder that contains everything a pattern can match."""
    return posixpath.dirname(_PATTERN.split(pattern)[0])


def divided(url: str) -> tuple[str, str] | None:
    """Split a URL into its parent folder and a name or pattern, or return None if it has none."""
    address, mark, query = urls.partition_query(url)
    scheme, _, path = address.rstrip("/").partition("://")
    if not (folder := folder_above(path)) or address.endswith("/"):
        return None
    pattern = path[len(folder) + 1 :]
    return f"{scheme}://{folder}{mark}{query}", unquote(pattern) if urls.is_web(url) else pattern


def is_pattern(name: str) -> bool:
    return _PATTERN.search(name) is not None


class Remote:
    """A folder on a server, and its local copy. File names are relative to the folder."""

    def __init__(self, url: str, options: dict[str, Any] | None = None) -> None:
        from pixfeed.remote.servers import server_for

        base, mark, query = urls.partition_query(url)
        self.url, self._query = base.rstrip("/"), mark + query
        self.relative = urls.mirror_name(url, options)
        self.server = server_for(self.url, options)
        self.denied: AccessDenied | None = None  # the last refusal that was taken for an absence

    def address(self, name: str) -> str:
        name = quote(name, errors="surrogateescape") if urls.is_web(self.url) else name
        return f"{self.url}/{name}{self._query}"

    def find(self, name: str) -> Object | None:
        """Return the file of this name, or None if it is missing or access is denied."""
        try:
            return self.server.info(self.address(name))
        except AccessDenied as error:  # what a bucket that cannot be listed says of a missing key
            self.denied = error
        except FileNotFoundError:
            pass
        return None

    def _listed(self, name: str) -> Object | None:
        try:
            return self.server.info(self.address(name))
        except FileNotFoundError:
            raise DownloadError(
                f"{urls.redact(self.address(name))} is listed but missing"
            ) from None

    def names(self, below: str = "") -> dict[str, Object | None]:
        """List the visible files, with any size and version that the listing gives."""
        try:
            listed = self.server.walk(self.address(below))
        except FileNotFoundError:
            return {}
        except AccessDenied as error:
            self.denied = error
            return {}
        if strays := [name for name in listed if not files.is_plain_name(name)]:
            raise DataError(f"{urls.redact(self.url)} has {strays[0]!r}, which leads outside it")
        return {posixpath.join(below, k): v for k, v in listed.items()}

    def walk(self, below: str = "") -> Objects:
        """List the visible files, requesting the size and version where the listing has none."""
        found = self.names(below)
        unknown = [name for name, about in found.items() if about is None]
        found |= zip(unknown, ordered_map(self._listed, unknown, _TRANSFERS), strict=True)
        return {name: about for name, about in found.items() if about is not None}

    def matching(self, pattern: str) -> Objects:
        """Return the named file, the files in the named folder, or those that match a glob."""
        if not _WILDCARD.search(pattern):
            return {pattern: found} if (found := self.find(pattern)) else self.walk(pattern)
        return {k: v for k, v in self.walk(folder_above(pattern)).items() if fits(k, pattern)}

    def absent(self, name: str) -> Exception:
        """Return the error to raise for a name that was not found."""
        where = urls.redact(posixpath.join(self.url, name).rstrip("/"))
        if self.denied is not None:
            return DownloadError(f"{where} does not exist or may not be read: {self.denied}")
        return DataError(f"{where} does not exist, or is a web page or a folder with no files")

    def _fetch_one(self, path: Path, name: str, found: Object, tick: Advance) -> None:
        with files.locked(path):
            if _is_current(path, found):
                return tick(found.size or 0)
            # The size may change between the listing and the transfer; a checksum may not.
            known = File((), found.size, found.sha256) if found.sha256 else File()
            where = self.address(name)
            try:
                read = functools.partial(self.server.read, where)
                got = download.transfer(read, path, known, tick)
            except DownloadError as error:
                raise DownloadError(urls.redact(f"cannot fetch {where}: {error}")) from None
            return download.mark_checked(path, list(found if found.sha256 else got))

    def fetch(self, objects: Objects) -> Path:
        """Download the missing or outdated files in parallel, and return the local folder."""
        presence.use(posixpath.dirname(self.relative))
        local = writable_home() / self.relative
        for name in objects:
            if not files.is_plain_name(name):
                raise DataError(f"{urls.redact(self.url)} has {name!r}, which leads outside it")
            if _OWN_NAME.fullmatch(posixpath.basename(name)):
                raise DataError(f"{urls.redact(self.url)} has {name!r}, a name that the cache uses")
        missing = [name for name, found in objects.items() if not _is_current(local / name, found)]
        with files.writing(local):
            local.mkdir(parents=True, exist_ok=True)
            if missing and len(objects) > 1:
                (local / _UNFINISHED).touch()
        total = sum(objects[name].size or 0 for name in missing)
        held = sum(download.bytes_held(local / name) for name in missing)
        files.require_space(local, total - held, f"Fetching {urls.redact(self.url)}")
        ended = threading.Event()

        def tick(count: int) -> None:
            if ended.is_set():
                raise DownloadError("stopped")
            advance(count)

        def one(name: str) -> None:
            self._fetch_one(local / name, name, objects[name], tick)

        with progress("Fetching", total, in_bytes=True) as advance:
            results = ordered_map(one, missing, _TRANSFERS)
            try:
                for _ in results:
                    pass
            finally:
                ended.set()
                results.close()
        if len(objects) > 1:
            (local / _UNFINISHED).unlink(missing_ok=True)
        return local

    def forget(self, pattern: str, objects: Objects) -> None:
        """Delete the copies that fit `pattern` but that the server no longer has."""
        local = writable_home() / self.relative
        for folder, _, names in os.walk(local, topdown=False):
            for path in (Path(folder, name) for name in names if not name.startswith(".")):
                name = path.relative_to(local).as_posix()
                if fits(name, pattern) and name not in objects:
                    for own in (path, *path.parent.glob(f".{glob.escape(path.name)}.*")):
                        own.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                os.rmdir(folder)  # only if it is empty, when it would count as a class

    def fetch_all(self, wanted: Callable[[str], bool]) -> Path:
        """Download a whole store, or else a folder's `wanted` files. Returns the local folder."""
        objects = {}
        manifest = self.find(MANIFEST)
        if manifest is not None:
            data = (self.fetch({MANIFEST: manifest}) / MANIFEST).read_bytes()
            if is_manifest(data):
                shards = parse_manifest(data, urls.redact(self.address(MANIFEST)))["shards"]
                for file in files_of(shards):
                    objects[file["name"]] = Object(file["bytes"], file["sha256"], file["sha256"])
                self.fetch(objects)
                self.forget("", objects | {MANIFEST: manifest})
                return writable_home() / self.relative
        if not (objects := self.walk()):
            raise self.absent("")
        local = self.fetch({name: found for name, found in objects.items() if wanted(name)})
        kept = {k: v for k, v in objects.items() if wanted(k) or _is_current(local / k, v)}
        self.forget("", kept)
        return local


def _is_current(path: Path, found: Object) -> bool:
    return found.version is not None and download.is_checked(path, list(found))


def whole_copy(url: str, mirror: Path) -> Path:
    """Return a mirror for offline use. Raises DownloadError if its last update is unfinished."""
    if (mirror / _UNFINISHED).exists():
        raise DownloadError(f"{urls.redact(url)} is only partly cached, and PIXFEED_OFFLINE is set")
    return mirror


def _fetch(
    url: str, splits: Sequence[str] | None, options: dict[str, Any] | None
) -> tuple[Path, list[Path]]:
    """Download a URL, and return the mirror and the folder or files in it that the URL names."""

    def wanted(name: str) -> bool:
        base = posixpath.basename(name)
        split = naming.split_in(base)[0] if "-of-" in base else None
        words = [naming.split_in(one)[0] or one for one in splits or ()]
        return splits is None or split is None or naming.find_split(split, words) is not None

    whole = Remote(url, options)
    if parent := divided(url):
        remote, pattern = Remote(parent[0], options), parent[1]
        objects: Objects = {}
        if is_pattern(pattern):
            parts = expand_braces(pattern)
            for part, some in zip(
                parts, ordered_map(remote.matching, parts, _TRANSFERS), strict=True
            ):
                if not some:
                    raise remote.absent(part)
                objects |= some
        elif found := remote.find(pattern):
            objects[pattern] = found
        objects = {name: found for name, found in objects.items() if wanted(name)} or objects
        if objects:
            local = remote.fetch(objects)
            return local, [local / name for name in sorted(objects, key=naming.natural)]
        whole.denied = remote.denied
    local = whole.fetch_all(wanted)
    return local, [local]


def fetch_url(url: str, splits: Sequence[str] | None, options: dict[str, Any] | None) -> list[str]:
    """Download a URL and return its local folder or files. Offline, return the last fetch's."""
    name = f"remote/{digest(urls.identity(url, options), splits)}.json"
    parent = divided(url)
    folders = [url, parent[0]] if parent else [url]
    for folder in folders:
        presence.use(posixpath.dirname(urls.mirror_name(folder, options)))
    if not urls.offline():
        mirror, paths = _fetch(url, splits, options)
        note = {"mirror": str(mirror), "paths": [*map(str, paths)], "url": urls.redact(url)}
        files.write_json(writable_home() / name, note)
    elif (note := files.read_json(in_home(name))) and os.path.isdir(str(note["mirror"])):
        if len(note["paths"]) > 1 or os.path.isdir(note["paths"][0]):
            whole_copy(url, Path(str(note["mirror"])))
    else:
        raise DownloadError(f"{urls.redact(url)} is not cached, and PIXFEED_OFFLINE is set")
    return list(note["paths"])
