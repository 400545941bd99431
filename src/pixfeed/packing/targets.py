"""The folder or URL that `pack` writes to. Finished shards are recorded, so a rerun skips them."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pixfeed.base import files, urls
from pixfeed.base.errors import ConfigError, DataError, warn
from pixfeed.base.stamps import Stamp
from pixfeed.store.reading import parse_manifest
from pixfeed.store.writing import MANIFEST, Json, files_of


def _files_listed(manifest: bytes) -> set[str]:
    """Return the names of a pack's files and manifest, or none if the manifest is invalid."""
    try:
        shards = parse_manifest(manifest, MANIFEST)["shards"]
    except DataError:
        return set()
    return {MANIFEST, *(file["name"] for file in files_of(shards))}


def _refuse_to_replace(name: object, old: set[str], overwrite: bool) -> None:
    if not old:
        raise ConfigError(f"path {name} exists and is not empty; choose another")
    if not overwrite:
        raise ConfigError(f"path {name} already holds a pack; pass overwrite=True to replace it")


def _refuse_clash(name: object, clashing: set[str]) -> None:
    if clashing:
        file = min(clashing)
        raise ConfigError(f"path {name} holds {file}, which is not the old pack's; move it away")


def _old_files(folder: Path) -> set[str]:
    manifest = folder / MANIFEST
    return _files_listed(manifest.read_bytes()) if manifest.is_file() else set()


class Folder:
    """A local target. Shards are written to a hidden folder, which is renamed at the end."""

    def __init__(self, path: files.PathLike, plan: str) -> None:
        self.path = Path(path).expanduser().resolve()
        self.work = self.path.with_name(f".{self.path.name}.partial")
        self._notes = self.work / f".{plan}"  # the record of this plan's finished shards
        self._replaced = self.path.with_name(f".{self.path.name}.replaced")
        self._is_source = False  # whether the new pack is read from the one that it replaces

    def replaceable_files(self, overwrite: bool) -> set[str]:
        """Return the files of an existing pack. Raises ConfigError if the path is taken."""
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            return set()
        old = _old_files(self.path)
        _refuse_to_replace(self.path, old, overwrite)
        return old

    @contextlib.contextmanager
    def opened(self, overwrite: bool, sources: Sequence[Stamp]) -> Iterator[None]:
        """Lock and prepare the target. `sources` are the files that the new pack is made from."""
        with contextlib.ExitStack() as after, files.locked(self.path) as lock:
            after.callback(self._drop_lock, lock)
            self._clear_replaced()
            if old := self.replaceable_files(overwrite):
                read = {Path(stamp.path).resolve() for stamp in sources}
                self._is_source = any(self.path / name in read for name in old)
            if not self._notes.exists():
                shutil.rmtree(self.work, ignore_errors=True)
                self._notes.mkdir(parents=True)
            yield

    def _drop_lock(self, lock: Path) -> None:
        if self.path.exists():  # whoever waits for the lock will find the path taken
            with contextlib.suppress(OSError):
                lock.unlink()

    def _clear_replaced(self) -> None:
        """Delete the replaced pack's files and move any others back, even after a killed run."""
        if not self._replaced.exists():
            return
        if not self.path.exists():
            self._replaced.rename(self.path)
            return
        old = _old_files(self._replaced)
        kept = None
        if self._is_source:
            kept = Path(tempfile.mkdtemp(prefix=f".{self.path.name}.source-", dir=self.path.parent))
        # The manifest goes last, since it is what tells the two kinds apart.
        for name in sorted(os.listdir(self._replaced), key=lambda name: name == MANIFEST):
            if name not in old:
                (self._replaced / name).rename(self.path / name)
            elif kept is not None:
                (self._replaced / name).rename(kept / name)
            else:
                (self._replaced / name).unlink()
        self._replaced.rmdir()
        if kept is not None:
            warn(
                f"{self.path} was the source of its own replacement, so its files take disk space "
                f"until you delete them; the old pack is now {kept}"
            )

    def finished(self, number: int) -> Json | None:
        shard: Json | None = files.read_json(self._notes / f"{number}.json")
        if not shard:
            return None
        for file in files_of([shard]):
            path = self.work / file["name"]
            if not path.is_file() or files.checksum(path) != file["sha256"]:
                return None
        return shard

    def scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(dir=self._notes)

    def keep(self, number: int, folder: Path, shard: Json) -> None:
        for file in files_of([shard]):
            os.replace(folder / file["name"], self.work / file["name"])
        files.write_json(self._notes / f"{number}.json", shard)

    def publish(self, last: dict[str, bytes]) -> None:
        for name, data in last.items():
            with files.atomic_write(self.work / name) as file:
                file.write(data)
        if self.path.exists():
            others = set(os.listdir(self.path)) - _old_files(self.path)
            _refuse_clash(self.path, others.intersection(os.listdir(self.work)))
        shutil.rmtree(self._notes)
        if self.path.exists():
            self.path.rename(self._replaced)
        self.work.rename(self.path)
        self._clear_replaced()


class Bucket:
    """A remote target. Each shard is uploaded when it is finished, and the manifest last."""

    def __init__(self, url: str, plan: str, options: dict[str, Any] | None) -> None:
        if urls.is_web(url):
            raise ConfigError(f"path {urls.redact(url)} cannot be written to; use s3:// or gs://")
        self.url, self.plan = url.rstrip("/"), plan
        self.system, self.root = urls.file_system(self.url, options)
        self._mirror = urls.mirror_name(self.url, options)
        self._others: set[str] = set()  # existing files that belong to no pack

    def _do(self, method: str, name: str, *arguments: Any, **options: Any) -> Any:
        action = getattr(self.system, method)
        path = f"{self.root}/{name}".rstrip("/")
        with urls.reaching(f"{self.url}/{name}"):
            return action(path, *arguments, **options)

    def _written_before(self, names: set[str]) -> set[str]:
        """Return the files of unfinished runs, which record them before writing or deleting."""
        notes = [name for name in names if name.startswith(".partial/") and name.endswith(".json")]
        listed = [files_of([json.loads(self._do("cat_file", note))]) for note in notes]
        return {file["name"] for some in listed for file in some}

    def _note(self, name: str, shard: Json) -> None:
        self._do("pipe_file", f".partial/{self.plan}-{name}.json", json.dumps(shard).encode())

    @contextlib.contextmanager
    def opened(self, overwrite: bool, sources: Sequence[Stamp]) -> Iterator[None]:
        try:
            names = {path[len(self.root) + 1 :] for path in self._do("find", "")}
            notes = {name for name in names if name.startswith(".partial/")}
            old = _files_listed(self._do("cat_file", MANIFEST)) if MANIFEST in names else set()
            resuming = f".partial/{self.plan}" in names
            if names and not resuming and (MANIFEST in names or not notes):
                _refuse_to_replace(urls.redact(self.url), old, overwrite)
                if any(f"/{self._mirror}/" in stamp.path for stamp in sources):
                    raise ConfigError(
                        f"path {urls.redact(self.url)} is the pack that ds is read from, and "
                        "would be deleted before the new one exists; choose another"
                    )
            old |= self._written_before(names)
            self._others = names - old - notes
            if not resuming:
                self._note("old", {"files": {name: {"old": {"name": name}} for name in old}})
                notes.discard(f".partial/{self.plan}-old.json")
                for name in sorted(old & names, key=lambda name: name != MANIFEST) + sorted(notes):
                    self._do("rm_file", name)
                self._do("pipe_file", f".partial/{self.plan}", b"")
            yield
        except FileNotFoundError as error:
            raise ConfigError(urls.redact(f"cannot write to {self.url}: {error}")) from None

    def finished(self, number: int) -> Json | None:
        with contextlib.suppress(FileNotFoundError, ValueError):
            shard: Json = json.loads(self._do("cat_file", f".partial/{self.plan}-{number}.json"))
            if all(self._do("size", file["name"]) == file["bytes"] for file in files_of([shard])):
                return shard
        return None

    def scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="pixfeed-")

    def keep(self, number: int, folder: Path, shard: Json) -> None:
        names = [file["name"] for file in files_of([shard])]
        _refuse_clash(urls.redact(self.url), self._others.intersection(names))
        self._note(str(number), shard)  # first, so that a later run knows these files as ours
        for name in names:
            with urls.reaching(f"{self.url}/{name}"):
                self.system.put_file(str(folder / name), f"{self.root}/{name}")

    def publish(self, last: dict[str, bytes]) -> None:
        for name, data in last.items():
            self._do("pipe_file", name, data)
        for path in self._do("find", ".partial"):
            self._do("rm_file", path[len(self.root) + 1 :])
