"""Mirrors what a URL holds into the cache, which all processes of a host share."""

import fnmatch
import os
import posixpath
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from pixfeed.base import files, urls
from pixfeed.base.errors import DataError, DownloadError
from pixfeed.base.hashing import digest
from pixfeed.base.progress import progress
from pixfeed.base.threads import ordered_map
from pixfeed.catalog import download
from pixfeed.catalog.entry import File
from pixfeed.formats import naming
from pixfeed.formats.source import expand_braces
from pixfeed.store.reading import parse_manifest
from pixfeed.store.writing import FORMAT, MANIFEST, files_of

_TRANSFERS = 8
_VERSION_KEYS = (
    "ETag",
    "etag",
    "generation",
    "md5Hash",
    "LastModified",
    "Last-Modified",
    "mtime",
    "created",
)


class Object(NamedTuple):
    size: int | None
    version: str
    sha256: str | None = None


def _object(info: dict[str, Any]) -> Object:
    return Object(
        info.get("size"),
        str([info.get("size"), *(info[k] for k in _VERSION_KEYS if k in info)][:2]),
    )


class Remote:
    """A folder on a server, and its copy here. Names are relative to it."""

    def __init__(self, url: str, options: dict[str, Any] | None = None) -> None:
        base, mark, query = url.partition("?") if urls.is_web(url) else (url, "", "")
        self.url, self.query = base.rstrip("/"), mark + query
        self.options = options
        name = posixpath.basename(urls.redact(self.url)) or "root"
        # Its own name is kept, since "val" or "ILSVRC2012_img_val" says what a folder holds.
        self.relative = (
            f"remote/{digest(urls.redact(self.url), _server(options))}/{name.strip('.') or 'root'}"
        )
        if not urls.is_web(url):
            self.system, self.root = urls.file_system(self.url, options)

    def _address(self, name: str) -> str:
        from urllib.parse import quote

        return f"{self.url}/{quote(name) if urls.is_web(self.url) else name}{self.query}"

    def find(self, name: str) -> Object | None:
        """The file of this name, if there is one."""
        address = self._address(name)
        try:
            if urls.is_web(address):
                return urls.retrying(address, lambda: _web_object(address))
            info = urls.retrying(address, lambda: self.system.info(f"{self.root}/{name}"))
        except FileNotFoundError:
            return None
        return _object(info) if info["type"] == "file" else None

    def walk(self, below: str = "") -> dict[str, Object]:
        """Every visible file. On the web, that means following the links of index pages."""
        web, address = urls.is_web(self.url), f"{self.url}/{below}".rstrip("/")
        system, root = urls.file_system(self.url, self.options)
        start = f"{root}/{below}".rstrip("/") + "/" * web
        try:
            found = urls.retrying(address, lambda: system.find(start, detail=True))
        except FileNotFoundError:
            return {}
        names = {
            path.removeprefix(root).lstrip("/"): info
            for path, info in found.items()
            if "?" not in path or not web
        }
        names = {
            unquote(name) if web else name: info
            for name, info in names.items()
            if name
            and not name.endswith("/")
            and not any(map(naming.is_hidden, unquote(name).split("/")))
        }
        if not web:
            return {name: _object(info) for name, info in names.items()}
        objects = zip(names, ordered_map(self.find, names, _TRANSFERS), strict=True)
        return {name: found for name, found in objects if found}

    def matching(self, pattern: str) -> dict[str, Object]:
        """A file, a folder's files, or the files that fit a glob."""
        if not re.search(r"[*?\[]", pattern):
            return {pattern: found} if (found := self.find(pattern)) else self.walk(pattern)
        below = posixpath.dirname(re.split(r"[*?\[]", pattern)[0])
        depth = pattern.count("/")
        return {
            name: found
            for name, found in self.walk(below).items()
            if fnmatch.fnmatchcase(name, pattern) and ("**" in pattern or name.count("/") == depth)
        }

    def fetch(self, objects: dict[str, Object]) -> Path:
        """Copy these in parallel, unless they are here already. Gives the local folder."""
        local = files.writable_home() / self.relative
        missing = {
            n: o for n, o in objects.items() if not download.is_checked(local / n, o.version)
        }
        with files.writing(local):
            local.mkdir(parents=True, exist_ok=True)
        total = sum(found.size or 0 for found in missing.values())
        files.require_space(local, total, f"Fetching {urls.redact(self.url)}")
        failed = threading.Event()

        def one(name: str) -> None:
            found, address, path = missing[name], self._address(name), local / name

            def tick(count: int) -> None:
                if failed.is_set():
                    raise download.Refused("stopped")
                advance(count)

            with files.locked(path):
                if download.is_checked(path, found.version):
                    return advance(found.size or 0)
                if urls.is_web(address):
                    opener = download.web_opener(address)
                else:
                    opener = download.system_opener(
                        self.system, f"{self.root}/{name}", found.size or 0
                    )
                try:
                    download.transfer(opener, path, File((), found.size, found.sha256), tick)
                except (download.Refused, download.Dropped) as error:
                    raise DownloadError(urls.redact(f"cannot fetch {address}: {error}")) from None
                if not found.sha256 and (found.size or 0) > 1 << 23 and self.find(name) != found:
                    path.unlink()
                    raise DownloadError(f"{urls.redact(address)} changed while it was fetched")
                return download.mark_checked(path, found.version)

        with progress("Fetching", total, in_bytes=True) as advance:
            results = ordered_map(one, missing, _TRANSFERS, ahead=_TRANSFERS)
            try:
                for _ in results:
                    pass
            finally:
                failed.set()
                results.close()
        return local

    def fetch_all(self, wanted: Callable[[str], bool]) -> Path:
        """A store by its manifest, or a folder by its listing less the shards not `wanted`."""
        objects, manifest = {}, self.find(MANIFEST)
        if manifest is not None:
            data = (self.fetch({MANIFEST: manifest}) / MANIFEST).read_bytes()
            if FORMAT.encode() in data[:1024]:
                listed = files_of(
                    parse_manifest(data, urls.redact(self._address(MANIFEST)))["shards"]
                )
                objects = {f["name"]: Object(f["bytes"], f["sha256"], f["sha256"]) for f in listed}
                objects[MANIFEST] = manifest
        objects = objects or self.walk()
        if not objects:
            raise DataError(f"{urls.redact(self.url)} does not exist, or holds no files")
        local = self.fetch({name: found for name, found in objects.items() if wanted(name)})
        for folder, _, names in os.walk(local):  # what the server no longer has
            for path in (Path(folder, name) for name in names if not name.startswith(".")):
                if path.relative_to(local).as_posix() not in objects:
                    path.unlink(missing_ok=True)
        return local


def _server(options: dict[str, Any] | None) -> str:
    """Buckets of one name on different servers are different."""
    named = (options or {}).get("endpoint_url") or (options or {}).get("client_kwargs", {}).get(
        "endpoint_url"
    )
    return urls.redact(named or os.environ.get("AWS_ENDPOINT_URL", ""))


def _web_object(url: str) -> Object | None:
    import requests

    # A GET, because signed URLs often refuse HEAD; the body is not read.
    with requests.get(
        url, headers={"Accept-Encoding": "identity"}, stream=True, timeout=urls.timeout()
    ) as reply:
        if reply.status_code == 404 or (
            "text/html" in reply.headers.get("Content-Type", "") and reply.ok
        ):
            return None
        if reply.status_code in (401, 403):
            raise PermissionError(f"HTTP {reply.status_code} {reply.reason}")
        reply.raise_for_status()
        size = reply.headers.get("Content-Length", "")
        headers = {key: reply.headers[key] for key in _VERSION_KEYS if key in reply.headers}
        return _object(headers | {"size": int(size) if size.isdigit() else None})


def _fetch(url: str, splits: Sequence[str] | None, options: dict[str, Any] | None) -> list[str]:
    def wanted(name: str) -> bool:
        base = posixpath.basename(name)
        split = naming.split_in(base)[0] if "-of-" in base else None
        return splits is None or split is None or naming.find_split(split, splits) is not None

    address, mark, query = url.partition("?") if urls.is_web(url) else (url, "", "")
    scheme, _, path = address.rstrip("/").partition("://")
    folder = posixpath.dirname(re.split(r"[*?\[{]", path)[0])
    if not folder or address.endswith("/"):
        return [str(Remote(url, options).fetch_all(wanted))]
    remote, pattern = Remote(f"{scheme}://{folder}{mark}{query}", options), path[len(folder) + 1 :]
    pattern = unquote(pattern) if urls.is_web(url) else pattern
    if not re.search(r"[*?\[{]", pattern) and remote.find(pattern) is None:
        return [str(Remote(url, options).fetch_all(wanted))]
    objects: dict[str, Object] = {}
    parts = expand_braces(pattern)
    for part, found in zip(parts, ordered_map(remote.matching, parts, _TRANSFERS), strict=True):
        if not found:
            raise DataError(f"{urls.redact(remote.url)}/{part} does not exist or match any file")
        objects |= found
    objects = {name: found for name, found in objects.items() if wanted(name)} or objects
    local = remote.fetch(objects)
    return [str(local / name) for name in sorted(objects, key=naming.natural)]


def fetch_url(url: str, splits: Sequence[str] | None, options: dict[str, Any] | None) -> list[str]:
    """The local folder or files that stand for a URL. Offline, those of the last fetch."""
    note = f"remote/{digest(urls.redact(url), splits, _server(options))}.json"
    if urls.offline():
        paths = files.read_json(files.in_home(note))
        if not paths:
            raise DownloadError(f"{urls.redact(url)} is not cached, and PIXFEED_OFFLINE is set")
        return list(paths)
    paths = _fetch(url, splits, options)
    files.write_json(files.writable_home() / note, paths)
    return paths
