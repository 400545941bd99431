"""URLs: telling them from paths, keeping their secrets out of messages, and their file systems."""

import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from pixfeed.base.errors import ConfigError, DownloadError, PixfeedError, require

T = TypeVar("T")
ATTEMPTS = 3

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}


def is_url(source: Any) -> bool:
    return isinstance(source, str) and re.match(r"[a-z][a-z0-9+]+://", source) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def redact(text: object) -> str:
    """Text without the user names, passwords and query strings of any URL in it."""
    clean = re.sub(r"(?<=://)[^/\s]*@", "", str(text))
    clean = re.sub(r"\?[^\s'\"]*=[^\s'\"]*", "", clean)
    for secret in filter(None, map(os.environ.get, _SECRET_VARIABLES)):
        clean = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", "***", clean)
    return clean


def timeout() -> float:
    """Seconds of silence after which a server has stalled."""
    chosen = os.environ.get("PIXFEED_TIMEOUT") or "30"
    if not re.fullmatch(r"\d*\.?\d+", chosen) or float(chosen) == 0:
        raise ConfigError(f"PIXFEED_TIMEOUT must be a number of seconds, not {chosen!r}")
    return float(chosen)


def offline() -> bool:
    return os.environ.get("PIXFEED_OFFLINE", "").lower() not in ("", "0", "false", "no")


def pause(attempt: int) -> None:
    time.sleep(min(timeout(), 0.25 * 2**attempt))


def file_system(url: str, options: dict[str, Any] | None = None) -> tuple[Any, str]:
    """fsspec's file system for a URL, with time-outs and no stale listings, and the path in it."""
    scheme = url.partition(":")[0]
    package = _PACKAGES.get(scheme, "fsspec")
    fsspec = require("fsspec", f"A {scheme}:// URL", " ".join(dict.fromkeys(["fsspec", package])))
    module = require(package, f"A {scheme}:// URL")
    settings: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if scheme == "s3":
        waits = {"connect_timeout": timeout(), "read_timeout": timeout()}
        settings["config_kwargs"] = waits | {"retries": {"total_max_attempts": 1}}
    elif is_web(url):
        wait = module.ClientTimeout(sock_connect=timeout(), sock_read=timeout())
        settings["client_kwargs"] = {"timeout": wait}
    elif package == "gcsfs":
        settings["requests_timeout"] = timeout()
    try:
        system, path = fsspec.core.url_to_fs(url, **settings | (options or {}))
    except (ValueError, ImportError) as error:
        raise ConfigError(redact(f"cannot open {url}: {error}")) from None
    if scheme == "s3":
        system.retries = 1  # `retrying` does that, for every kind of server alike
    return system, path


def retrying(url: str, action: Callable[[], T]) -> T:
    """Try again after a stall or a drop. A missing object raises FileNotFoundError at once."""
    for attempt in range(ATTEMPTS):
        try:
            return action()
        except (FileNotFoundError, PixfeedError):
            raise
        except Exception as error:  # each file system has its own
            reason = f"{type(error).__name__}: {error}"
            if isinstance(error, PermissionError) or attempt + 1 == ATTEMPTS:
                break
            pause(attempt)
    # Raised out here so that the original, which may quote a signed URL, is not chained to it.
    raise DownloadError(redact(f"cannot reach {url} after {attempt + 1} attempts ({reason})"))
