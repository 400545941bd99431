"""URL helpers: detection, redaction of credentials, and fsspec file systems."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

from pixfeed.base.errors import AccessDenied, ConfigError, DownloadError, PixfeedError, require
from pixfeed.base.hashing import digest

# With botocore's back-off, these take about a minute.
_S3_ATTEMPTS = 10
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL")
# What S3, CloudFront, Google and Azure add to a URL to sign it, which says nothing of the file.
_SIGNATURE = re.compile(r"sig|(x-amz-|x-goog-)?signature")
_SIGNING = re.compile(
    r"sig|s[etprv]|spr|sk[a-z]+|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid|x-(amz|goog)-.*"
)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_SECRET_OPTION = re.compile("auth|cookie|credential|header|key|pass|secret|string|token", re.I)
_SHORTEST_SECRET = 7  # shorter words, such as "Bearer", would be hidden where they are no secret
_secrets: set[str] = set()  # from the options that this process has been given
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}


def is_url(source: Any) -> bool:
    return isinstance(source, str) and re.match(r"[a-z][a-z0-9+]+://", source) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def partition_query(url: str) -> tuple[str, str, str]:
    """Partition a web URL at its "?". In other URLs, that character is a wildcard."""
    return url.partition("?") if is_web(url) else (url, "", "")


def keep_secret(value: object, is_secret: bool = False) -> None:
    """Register the credentials in some options with `redact`, as errors may quote them."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            keep_secret(inner, is_secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, list | tuple):
        for inner in value:
            keep_secret(inner, is_secret)
    elif is_secret and isinstance(value, str | bytes):
        words = os.fsdecode(value).split()
        _secrets.update(word for word in words if len(word) >= _SHORTEST_SECRET)


def redact(text: object) -> str:
    """Remove known credentials from text, and the user, password and query of any URL in it."""
    # A password that was not escaped may hold spaces and slashes. A port is only digits.
    clean = re.sub(r"(?<=://)([^/\s]*|[^/\s:\[]*:(?!\d+\b)[^@\n]*)@", "", str(text))
    # Elsewhere than on the web, a question mark with no "=" after it is a wildcard.
    clean = re.sub(r"((?:https?://|url: /)[^\s?]*)\?[^\s'\"]*", r"\1", clean)
    clean = re.sub(r"\?[^\s'\"]*=[^\s'\"]*", "", clean)
    for secret in filter(None, (os.environ.get(name, "").strip() for name in _SECRET_VARIABLES)):
        clean = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", "***", clean)
    for secret in sorted(_secrets, key=len, reverse=True):
        clean = clean.replace(secret, "***")
    return clean


def timeout() -> float:
    """Return the seconds of silence after which a server counts as stalled."""
    chosen = os.environ.get("PIXFEED_TIMEOUT") or "30"
    if not re.fullmatch(r"\d*\.?\d+", chosen) or float(chosen) == 0:
        raise ConfigError(f"PIXFEED_TIMEOUT must be a number of seconds, not {chosen!r}")
    return float(chosen)


def offline() -> bool:
    return os.environ.get("PIXFEED_OFFLINE", "").lower() not in ("", "0", "false", "no")


def flat_options(options: dict[str, Any] | None) -> dict[str, Any]:
    """Return `storage_options` with its "client_kwargs" merged into the top level."""
    flat = dict(options or {})
    inner: dict[str, Any] = flat.pop("client_kwargs", {})
    return flat | inner


def identity(url: str, options: dict[str, Any] | None) -> str:
    """Hash what identifies the data at a URL, ignoring its password and signature."""
    address, _, query = partition_query(url)
    fields = parse_qsl(query, keep_blank_values=True)
    if any(_SIGNATURE.fullmatch(name.lower()) for name, _ in fields):
        fields = [field for field in fields if not _SIGNING.fullmatch(field[0].lower())]
    address = re.sub(r"(?<=://)([^/:@]*):[^/]*@", r"\1@", address.rstrip("/"))
    # Buckets of one name on different servers, or in different accounts, are different.
    settings = flat_options(options)
    server = [settings.get(name) for name in ("endpoint_url", "endpoint", "account_name", "host")]
    if url.startswith("s3"):
        server += [os.environ.get(name) for name in _ENDPOINT_VARIABLES]
    return digest(address, fields, server)


def mirror_name(url: str, options: dict[str, Any] | None) -> str:
    """Return the path, relative to the cache directory, of a remote folder's local copy.

    Its own name is kept, since "val" or "ILSVRC2012_img_val" says what a folder holds.
    """
    name = posixpath.basename(redact(url.partition("?")[0]).rstrip("/")).strip(".")
    return f"remote/{identity(url, options)}/{name or 'root'}"


def file_system(url: str, options: dict[str, Any] | None = None) -> tuple[Any, str]:
    """Return the fsspec file system for a URL, and the path in it. Its client does retries."""
    scheme = url.partition(":")[0]
    options = dict(options or {})
    keep_secret(options)
    package = _PACKAGES.get(scheme, "fsspec")
    fsspec = require("fsspec", f"A {scheme}:// URL", " ".join(dict.fromkeys(["fsspec", package])))
    require(package, f"A {scheme}:// URL")
    settings: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if package == "s3fs":
        config = {"connect_timeout": timeout(), "read_timeout": timeout()}
        signing = {"signature_version": "s3v4"}  # signed URLs default to a retired version
        retries = {"retries": {"mode": "standard", "total_max_attempts": _S3_ATTEMPTS}}
        settings["config_kwargs"] = config | signing | retries | options.pop("config_kwargs", {})
    elif package == "gcsfs":  # a plain number would limit the whole transfer, not its silences
        silence = {"sock_connect": timeout(), "sock_read": timeout()}
        settings["requests_timeout"] = require("aiohttp", "gcsfs").ClientTimeout(**silence)
    try:
        system, path = fsspec.core.url_to_fs(url, **settings | options)
    except (ValueError, ImportError) as error:
        raise ConfigError(redact(f"cannot open {url}: {error}")) from None
    if package == "s3fs":
        system.retries = 1  # botocore backs off already, and s3fs would multiply its attempts
    return system, path


@contextlib.contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turn a library's errors into a DownloadError that names the URL.

    FileNotFoundError and pixfeed's own errors pass through unchanged.
    """
    try:
        yield
    except (FileNotFoundError, PixfeedError):
        raise
    except Exception as error:  # each library has its own, which may quote a signed URL
        failure = AccessDenied if isinstance(error, PermissionError) else DownloadError
        raise failure(redact(f"cannot reach {url} ({type(error).__name__}: {error})")) from None
