"""One interface for listing and reading files over HTTP, through fsspec, and on disk."""

import contextlib
import email.utils
import html.parser
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

import requests
import urllib3

from pixfeed.base import files, urls
from pixfeed.base.errors import AccessDenied, ConfigError, DownloadError, Dropped
from pixfeed.base.version import __version__
from pixfeed.formats.layouts import naming
from pixfeed.remote.download import Body, Object

_LEAST_BLOCK, _LARGEST_BLOCK = 1 << 16, 1 << 19
_RANGE = 1 << 23
_DEEPEST_INDEX = 32
_LONGEST_WAIT = 900  # seconds; the Hub's windows last 300
_VERSION_KEYS = (
    "ETag", "etag", "generation", "md5Hash", "blob_id", "LastModified", "last_modified", "mtime",
    "created",
)  # fmt: skip


class _Retry(urllib3.Retry):
    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        """Return the wait, obeying also the Hub's `RateLimit: "resolvers";r=0;t=SECONDS`."""
        spent = re.search(r"\br=0;\s*t=(\d+)", response.headers.get("RateLimit", ""))
        if spent and response.status == requests.codes.too_many_requests:
            return min(int(spent[1]) + 1, _LONGEST_WAIT)
        return super().get_retry_after(response)


# A busy server gets waits of 0, 1, 2, 4, 8, 16 and 32 seconds, or what its headers ask for.
# One that refuses connections gets the first five, and one that falls silent the first two.
RETRY = _Retry(
    total=7, connect=5, read=2, other=0, backoff_factor=0.5, backoff_jitter=0.25,
    status_forcelist=(408, 429, 500, 502, 503, 504), raise_on_status=False,
)  # fmt: skip


class Server:
    def info(self, url: str) -> Object | None:
        """Describe a file, or return None for a non-file. Raises FileNotFoundError if absent."""
        raise NotImplementedError

    def size(self, url: str) -> int | None:
        return found.size if (found := self.info(url)) else None

    def walk(self, url: str) -> dict[str, Object | None]:
        """List the visible files below a folder, with any size and version that are listed."""
        raise NotImplementedError

    def read(self, url: str, offset: int, version: str | None) -> Body:
        """Read a file from `offset` if it is still this version, or else from the start."""
        raise NotImplementedError


def _validator(reply: requests.Response) -> str | None:
    """Return a value for If-Range: a strong ETag, or a time at least a second in the past."""
    tag = reply.headers.get("ETag", "W/")
    if not tag.startswith("W/"):
        return tag
    modified, now = (email.utils.parsedate(reply.headers.get(k)) for k in ("Last-Modified", "Date"))
    return reply.headers["Last-Modified"] if modified and now and modified < now else None


class _Links(html.parser.HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found += [link for name, link in attrs if (tag, name) == ("a", "href") and link]


class Web(Server):
    """A client for HTTP servers, built on requests."""

    _retry: urllib3.Retry = RETRY

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self._options = urls.flat_options(options)
        if unused := sorted(self._options.keys() - {"headers", "cookies", "auth"}):
            raise ConfigError(
                f"for http(s), storage_options takes headers, cookies and auth, not {unused}"
            )
        urls.keep_secret(self._options)
        # A token that was read from a file ends with a newline, which a header cannot hold.
        given = dict(self._options.get("headers", {})).items()
        self._headers = {name: value.strip() if value else value for name, value in given}
        self._local = threading.local()  # a session is not safe to share

    def _get(self, url: str, method: str = "GET", **headers: str) -> requests.Response:
        """Send a request, and return the response with its body unread."""
        if not hasattr(self._local, "session"):
            session = self._local.session = requests.Session()
            for scheme in ("http://", "https://"):
                session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=self._retry))
        own = {"User-Agent": f"pixfeed/{__version__}", "Accept-Encoding": "identity"}
        auth = self._options.get("auth")
        reply: requests.Response = self._local.session.request(
            method,
            url,
            headers=own | self._headers | headers,
            cookies=self._options.get("cookies"),
            auth=auth[:2] if isinstance(auth, tuple) else auth,  # aiohttp's has a third field
            stream=True,
            timeout=urls.timeout(),
        )
        # Redirects have been followed, so one that is left leads nowhere.
        if reply.status_code >= 300 and reply.status_code != requests.codes.range_not_satisfiable:
            reply.close()
            raise self._refusal(reply)
        return reply

    def _refusal(self, reply: requests.Response) -> Exception:
        kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
        return kinds.get(reply.status_code, OSError)(f"HTTP {reply.status_code} {reply.reason}")

    def _must_decode(self, reply: requests.Response, url: str) -> bool:
        """Return whether the server compressed the body, rather than just labelling a .gz."""
        encoded = reply.headers.get("Content-Encoding", "identity") != "identity"
        return encoded and not url.partition("?")[0].endswith((".gz", ".tgz"))

    def _about(self, reply: requests.Response, url: str) -> Object:
        size = reply.headers.get("Content-Range", "").partition("/")[2]
        size = size or reply.headers.get("Content-Length", "")
        # With no length and no chunks, a transfer that is cut short looks whole: it is not reused.
        version = _validator(reply) if size.isdigit() or reply.raw.chunked else None
        is_known = size.isdigit() and not self._must_decode(reply, url)
        return Object(int(size) if is_known else None, version)

    def info(self, url: str) -> Object | None:
        """Describe a file, or return None for a web page.

        Uses GET, as signed URLs may refuse HEAD.
        """
        with urls.reaching(url), self._get(url) as reply:
            is_page = "text/html" in reply.headers.get("Content-Type", "")
            return None if is_page else self._about(reply, url)

    def size(self, url: str) -> int | None:
        """Return a file's size, trying HEAD first, since a GET starts sending the file."""
        with contextlib.suppress(OSError), self._get(url, "HEAD") as reply:
            if (size := self._about(reply, url).size) is not None:
                return size
        return super().size(url)

    def _links(self, url: str) -> list[str]:
        with urls.reaching(url), self._get(url) as reply:
            if "text/html" not in reply.headers.get("Content-Type", "text/html"):
                return []
            return _Links(reply.content.decode("utf-8", "surrogateescape")).found

    def walk(self, url: str) -> dict[str, Object | None]:
        """List the files below a folder by following its index pages. Sizes are not known."""
        root, mark, query = url.partition("?")
        root = root.rstrip("/") + "/"
        found: dict[str, Object | None] = {}
        folders = [root]
        for folder in folders:  # it grows as subfolders are found
            try:
                links = self._links(folder + mark + query)
            except (FileNotFoundError, AccessDenied) as error:
                if folder == root:
                    raise
                raise DownloadError(urls.redact(f"cannot list {folder}: {error}")) from None
            for link in sorted({urldefrag(urljoin(folder, link)).url for link in links}):
                name = unquote(link.removeprefix(root), errors="surrogateescape")
                below = link.startswith(folder) and link != folder and "?" not in link
                if not below or name.startswith("/") or not naming.is_visible(name):
                    continue
                if not link.endswith("/"):
                    found[name] = None
                elif name.count("/") > _DEEPEST_INDEX:
                    raise DownloadError(urls.redact(f"the index pages of {url} lead in a circle"))
                elif link not in folders:
                    folders.append(link)
        return found

    def read(self, url: str, offset: int, version: str | None) -> Body:
        headers = {}
        if offset:
            headers["Range"] = f"bytes={offset}-"
            if version:
                headers["If-Range"] = version
        with urls.reaching(url):
            reply = self._get(url, **headers)
        about = self._about(reply, url)
        decode = self._must_decode(reply, url)
        resumed = re.match(rf"bytes {offset}-", reply.headers.get("Content-Range", "")) is not None
        same = version in (None, about.version)  # a server may ignore If-Range
        if offset and reply.status_code != requests.codes.ok and (decode or not (resumed and same)):
            reply.close()
            return self.read(url, 0, None)

        # Large blocks cost less time, but a stall loses the unfinished block.
        block = min(max((about.size or 0) // 64, _LEAST_BLOCK), _LARGEST_BLOCK)

        def blocks() -> Iterator[bytes]:
            try:
                with reply:
                    yield from reply.raw.stream(block, decode_content=decode)
            except (urllib3.exceptions.HTTPError, OSError) as error:
                raise Dropped(f"the transfer broke off ({error})") from None

        return Body(offset if resumed else 0, blocks(), about)


def _object(info: dict[str, Any]) -> Object:
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
    return Object(info.get("size"), version)


class FileSystem(Server):
    """A client for the files below `url` on any fsspec file system."""

    def __init__(self, url: str, options: dict[str, Any] | None = None) -> None:
        self._url = url
        self._system, self._root = urls.file_system(url, options)

    def _path(self, url: str) -> str:
        return f"{self._root}{url.removeprefix(self._url)}".rstrip("/")

    def info(self, url: str) -> Object | None:
        with urls.reaching(url):
            info = self._system.info(self._path(url))
        return _object(info) if info["type"] == "file" else None

    def write(self, url: str, data: bytes) -> None:
        with urls.reaching(url):
            self._system.pipe_file(self._path(url), data)

    def walk(self, url: str) -> dict[str, Object | None]:
        with urls.reaching(url):
            found = self._system.find(self._path(url), detail=True)
        named = {path.removeprefix(f"{self._path(url)}/"): info for path, info in found.items()}
        return {
            name: _object(info)
            for name, info in named.items()
            if not name.endswith("/") and naming.is_visible(name)
        }

    def read(self, url: str, offset: int, version: str | None) -> Body:
        """Read a file in ranges, so that a stall or a dropped connection loses only one."""
        about = self.info(url) or Object(None, None)
        offset = offset if version in (None, about.version) else 0

        def blocks() -> Iterator[bytes]:
            try:
                with urls.reaching(url):
                    if not offset and (about.size or 0) <= _RANGE:
                        yield self._system.cat_file(self._path(url))
                        return
                    with self._system.open(self._path(url), "rb", cache_type="none") as file:
                        file.seek(offset)
                        yield from iter(lambda: file.read(_RANGE), b"")
                if self.info(url) != about:
                    raise DownloadError("it changed while it was fetched")
            except DownloadError as error:
                raise Dropped(str(error)) from None

        return Body(offset, blocks(), about)


class _SignatureRefused(DownloadError):
    """S3's permanent rejection of a signed URL, which may name the bucket's region."""

    def __init__(self, region: str | None) -> None:
        super().__init__(region)
        self.region = region


class _Signed(Web):
    """An HTTP client for signed S3 URLs. It never decodes, and leaves retries to s3fs."""

    _retry = urllib3.Retry(0, read=False)

    def _must_decode(self, reply: requests.Response, url: str) -> bool:
        return False

    def _refusal(self, reply: requests.Response) -> Exception:
        if reply.status_code in (301, 307, 400, 401, 403):
            return _SignatureRefused(reply.headers.get("x-amz-bucket-region"))
        return super()._refusal(reply)


class S3(FileSystem):
    """An S3 client that reads signed URLs, as s3fs takes four times the CPU, all on one thread."""

    # Other options, such as proxies and keys for encryption, are followed only by s3fs.
    PLAIN_OPTIONS = frozenset(
        ("anon", "endpoint_url", "key", "profile", "region_name", "secret", "token")
    )

    def __init__(self, url: str, options: dict[str, Any] | None = None) -> None:
        super().__init__(url, options)
        self._options = urls.flat_options(options)
        self._signed = _Signed()
        self._signer = self._system
        self._region = self._options.get("region_name")
        self._has_worked = False

    def read(self, url: str, offset: int, version: str | None) -> Body:
        if (signer := self._signer) is not None:
            try:
                with urls.reaching(url):
                    address = signer.sign(self._path(url))
                body = self._signed.read(address, offset, version)
            except _SignatureRefused as refusal:
                if signer is self._signer:  # otherwise another thread has already switched
                    self._sign_for(refusal.region)
            except (FileNotFoundError, DownloadError):
                pass
            else:
                self._has_worked = True
                return body
        return super().read(url, offset, version)

    def _sign_for(self, region: str | None) -> None:
        """Switch to signing for the bucket's region, or stop signing if that never worked."""
        if region not in (None, self._region):
            options = {k: v for k, v in self._options.items() if k != "region_name"}
            options["client_kwargs"] = {"region_name": region}
            self._signer, self._region = urls.file_system(self._url, options)[0], region
        elif not self._has_worked:  # a bucket's policy may forbid signed URLs
            self._signer = None


class Disk(Server):
    """A client for a mounted file system, whose URLs are paths."""

    def info(self, url: str) -> Object | None:
        with urls.reaching(url):
            found = os.stat(url)
        return None if os.path.isdir(url) else Object(found.st_size, str(found.st_mtime_ns))

    def write(self, url: str, data: bytes) -> None:
        with files.atomic_write(url) as file:
            file.write(data)

    def walk(self, url: str) -> dict[str, Object | None]:
        paths = (Path(top, name) for top, _, names in os.walk(url) for name in names)
        named = {path.relative_to(url).as_posix(): path for path in paths}
        return {
            name: self.info(str(path)) for name, path in named.items() if naming.is_visible(name)
        }

    def read(self, url: str, offset: int, version: str | None) -> Body:
        about = self.info(url) or Object(None, None)
        offset = offset if version in (None, about.version) else 0

        def blocks() -> Iterator[bytes]:
            with urls.reaching(url), open(url, "rb") as file:
                file.seek(offset)
                yield from iter(lambda: file.read(_RANGE), b"")

        return Body(offset, blocks(), about)


def server_for(url: str, options: dict[str, Any] | None = None) -> Web | FileSystem | Disk:
    if not urls.is_url(url):
        return Disk()
    if url.startswith("s3://") and urls.flat_options(options).keys() <= S3.PLAIN_OPTIONS:
        return S3(url, options)
    return Web(options) if urls.is_web(url) else FileSystem(url, options)
