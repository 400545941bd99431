"""Resolves a path or URL to the names of its shards, by split."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pixfeed.base import urls
from pixfeed.base.errors import AccessDenied, ConfigError, DownloadError
from pixfeed.base.lazy import cached_property
from pixfeed.base.stamps import Stamp
from pixfeed.formats.containers.members import Member
from pixfeed.formats.containers.source import expand_braces
from pixfeed.formats.layouts import naming
from pixfeed.remote import hub
from pixfeed.remote.download import Object
from pixfeed.remote.mirror import divided, fits, folder_above, is_pattern
from pixfeed.streaming.shards import ShardFolder, check_names

# The formats that stream a file at a time, and the names that their files have.
_NAMED = {
    "parquet": re.compile(r".*\.(parquet|arrow)"),
    "webdataset": re.compile(r".*\.(tar(\.(gz|bz2|xz))?|tgz)"),
    "tfrecord": re.compile(r".*\.(tfrec(ords?)?|records?)\b[^/]*|.*\d-of-\d+(\.gz)?"),
}
FORMATS = ("store", "tfds", *_NAMED)


def _format_of(name: str) -> str | None:
    return next((format for format, names in _NAMED.items() if names.fullmatch(name)), None)


class StreamAddress:
    """The location of a streamed dataset: a folder, and a `pattern` of files ("" for all).

    The connection options are removed from `options`.
    """

    def __init__(self, source: str, options: dict[str, Any]) -> None:
        if urls.is_url(source) and urls.offline():
            raise DownloadError(f"{urls.redact(source)} cannot stream: PIXFEED_OFFLINE is set")
        self.name = urls.redact(source)
        self.pattern = ""
        self._splits: dict[str, dict[str, Object | None]] | None = None
        self.classes: Sequence[str] | None = None  # those that a card on the Hub declares
        self.is_hub = hub.is_repository(source)
        if self.is_hub:
            url, storage, self._splits, self.classes = hub.on_the_web(source, options)
        else:
            url, self.pattern = _divided(source)
            storage = options.pop("storage_options", None)
        self.server = ShardFolder(url, storage)

    def small_file(self, name: str) -> bytes | None:
        """Read a whole file. Returns None if it is absent or the server sends a web page."""
        if self.is_hub and name not in self.listed:
            return None
        try:
            data = self.server.tail(name)[0]
        except FileNotFoundError:
            return None
        except AccessDenied as error:  # what a bucket that cannot be listed says of a missing key
            self.server.remote.denied = error
            return None
        return None if data.lstrip().startswith(b"<") else data

    @cached_property
    def listed(self) -> dict[str, Object | None]:
        """The files, with any size and version listed. Literal names need no request."""
        if self._splits is not None:
            return {name: about for some in self._splits.values() for name, about in some.items()}
        found: dict[str, Object | None] = {}
        for part in expand_braces(self.pattern):
            if part and not glob.has_magic(part):
                found[part] = None
            else:
                everything = self.server.remote.names(folder_above(part))
                found |= {name: about for name, about in everything.items() if fits(name, part)}
        return found

    def shards(
        self, format: str | None, known: Iterable[str] = ()
    ) -> tuple[str, dict[str, list[str]]]:
        """Return the format and each split's files. `known` is used if listing is refused."""
        asked = (k for k in known if any(fits(k, part) for part in expand_braces(self.pattern)))
        names = list(self.listed or asked)
        if not names:
            raise self.server.remote.absent(self.pattern)
        check_names(self.server, names)
        formats = {_format_of(name) for name in names}
        chosen = format or next((name for name in _NAMED if name in formats), None)
        if chosen is None:
            raise ConfigError(
                f"{self.name} has no store, and no Parquet, WebDataset or TFRecord shards, so it "
                "cannot stream. Pack it, or leave out stream. For shards with unusual names, pass "
                "format=."
            )
        own = [name for name in names if _format_of(name) == chosen]
        own = own or [name for name in names if not naming.is_note(os.path.basename(name))]
        if self._splits is not None:
            return chosen, {split: list(some) for split, some in self._splits.items()}
        splits = naming.paths_by_split(own)
        if not self.pattern or "*" in self.pattern:
            for some in splits.values():
                addresses = map(self.server.url_of, some)
                naming.check_shards([Member(it, Stamp(it, 0, 0), 0, 0) for it in addresses])
        return chosen, splits


def _divided(source: str) -> tuple[str, str]:
    if urls.is_url(source):
        parent = divided(source)
        if parent and (is_pattern(parent[1]) or _format_of(parent[1])):
            return parent
        return source, ""
    path = Path(source).expanduser().absolute()
    if path.is_dir():
        return path.as_posix(), ""
    if path.exists():
        return path.parent.as_posix(), glob.escape(path.name)
    folder = folder_above(path.as_posix())
    return folder, path.as_posix()[len(folder) :].lstrip("/")
