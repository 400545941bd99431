"""Lists the entries of the cache directory, and trims it without disturbing running jobs."""

import contextlib
import shutil
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from pixfeed.base import files, presence
from pixfeed.base.home import writable_home
from pixfeed.store.writing import MANIFEST
from pixfeed.streaming.open_shards import SOURCE

_SECTIONS = ("cache", "datasets", "kernels", "remote", "stream")
# A catalogue dataset's folder may hold files that were put there by hand, so it is never trimmed.
_ONLY_LISTED = "datasets"
_DISCARDED = ".discarded-"


class CachedItem(NamedTuple):
    name: str  # its path in the cache directory
    source: str
    bytes: int
    idle: float  # seconds since a process last began to use it
    in_use: bool


def _source(path: Path, urls: dict[str, str]) -> str:
    section = path.parent.name
    if section == "cache":
        manifest = files.read_json(path / MANIFEST) or {}
        # An index of folders watches no files, so use the first folder that it listed.
        watched = manifest.get("watched") or [manifest.get("notes", {}).get("seen", "").split("\0")]
        origin = Path(watched[0][0]).parent
        if origin.parent == path.parent and origin != path:  # it was made from another entry
            return _source(origin, urls)
        if path.is_file():
            return "JPEG checkpoints"
        more = f" and {len(watched) - 1:,} more" if len(watched) > 1 else ""
        return f"{watched[0][0]}{more}" or "arrays in memory"
    if section == "stream":
        return str(files.read_json(path / SOURCE) or "an unfinished index")
    known = {"remote": urls.get(path.name, "a URL"), "kernels": "compiled code"}
    return known.get(section, "the catalogue")


def entries() -> list[CachedItem]:
    """List the cache's entries, least recently used first."""
    root = writable_home()
    with presence.in_use(root) as in_use:
        pass
    notes = filter(None, map(files.read_json, root.glob("remote/*.json")))
    urls = {Path(note["mirror"]).parent.name: note.get("url", "a URL") for note in notes}
    found = []
    for section in _SECTIONS:
        for path in sorted(root.glob(f"{section}/[!.]*")):
            name = f"{section}/{path.name}"
            with contextlib.suppress(FileNotFoundError):
                if path.suffix != ".json":
                    idle = time.time() - path.lstat().st_mtime
                    source, size = _source(path, urls), files.size_of(path)
                    found.append(CachedItem(name, source, size, idle, name in in_use))
    return sorted(found, key=lambda entry: -entry.idle)


def _discard(root: Path, entry: CachedItem) -> bool:
    """Delete an entry unless it is in use, and return whether it was deleted.

    Only the rename happens under the lock, so that other jobs do not wait for the deletion.
    """
    path = root / entry.name
    aside = root / f"{_DISCARDED}{uuid.uuid4().hex}"
    with presence.in_use(root) as in_use:
        if entry.name in in_use or not path.exists():
            return False
        aside.mkdir()
        path.rename(aside / path.name)
    shutil.rmtree(aside, ignore_errors=True)
    return True


def _is_old_code(entry: CachedItem) -> bool:
    from pixfeed.kernels.core.cache import folder_name

    return entry.name.startswith("kernels/") and entry.name != folder_name()


def trim(
    older_than: float | None, most_bytes: int | None, dry_run: bool = False
) -> list[CachedItem]:
    """Remove other versions' kernels, entries idle too long, then the least recently used."""
    root = writable_home()
    found = entries()
    total = sum(entry.bytes for entry in found)
    if not dry_run:
        for leftover in root.glob(f"{_DISCARDED}*"):  # from a trim that was killed
            shutil.rmtree(leftover, ignore_errors=True)
    removed = []
    for entry in sorted(found, key=lambda entry: not _is_old_code(entry)):
        is_old = _is_old_code(entry) or (older_than is not None and entry.idle > older_than)
        is_extra = most_bytes is not None and total > most_bytes
        may_go = not entry.in_use and not entry.name.startswith(_ONLY_LISTED)
        if may_go and (is_old or is_extra) and (dry_run or _discard(root, entry)):
            removed.append(entry)
            total -= entry.bytes
    return removed
