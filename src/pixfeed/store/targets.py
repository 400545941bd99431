"""Where `pack` writes: a folder or a URL. Finished shards leave notes, so a rerun skips them."""

import contextlib
import functools
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pixfeed.base import files, urls
from pixfeed.base.errors import ConfigError
from pixfeed.store.writing import FORMAT, MANIFEST, Json, files_of


def _refuse_to_replace(name: object, is_ours: bool, overwrite: bool) -> None:
    if not is_ours:
        raise ConfigError(f"path {name} exists and is not empty; choose another")
    if not overwrite:
        raise ConfigError(f"path {name} already holds a pack; pass overwrite=True to replace it")


class Folder:
    """Shards gather in a hidden folder beside the path, which is renamed when all are there."""

    def __init__(self, path: files.PathLike, plan: str) -> None:
        self.path = Path(path).expanduser().resolve()
        self.work, self.plan = self.path.with_name(f".{self.path.name}.partial"), plan

    @contextlib.contextmanager
    def opened(self, overwrite: bool) -> Iterator[None]:
        with files.locked(self.path) as lock:
            try:
                if self.path.exists() and not (self.path.is_dir() and not any(self.path.iterdir())):
                    found = files.read_json(self.path / MANIFEST)
                    is_ours = isinstance(found, dict) and found.get("format") == FORMAT
                    _refuse_to_replace(self.path, is_ours, overwrite)
                if not (self.work / f".{self.plan}").exists():
                    shutil.rmtree(self.work, ignore_errors=True)
                    (self.work / f".{self.plan}").mkdir(parents=True)
                yield
            finally:
                if self.path.exists():  # whoever waits for the lock will find the path taken
                    lock.unlink(missing_ok=True)

    def finished(self, number: int) -> Json | None:
        shard: Json | None = files.read_json(self.work / f".{self.plan}" / f"{number}.json")
        for file in files_of([shard]) if shard else ():
            path = self.work / file["name"]
            if not path.is_file() or files.checksum(path) != file["sha256"]:
                return None
        return shard

    def scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(dir=self.work / f".{self.plan}")

    def keep(self, number: int, folder: Path, shard: Json) -> None:
        for file in files_of([shard]):
            os.replace(folder / file["name"], self.work / file["name"])
        files.write_json(self.work / f".{self.plan}" / f"{number}.json", shard)

    def publish(self, last: dict[str, bytes]) -> None:
        for name, data in last.items():
            with files.atomic_write(self.work / name) as file:
                file.write(data)
        for hidden in self.work.glob(".*"):
            shutil.rmtree(hidden) if hidden.is_dir() else hidden.unlink()
        old = self.path.with_name(f".{self.path.name}.replaced")
        shutil.rmtree(old, ignore_errors=True)
        if self.path.exists():
            self.path.rename(old)
        self.work.rename(self.path)
        shutil.rmtree(old, ignore_errors=True)


class Bucket:
    """Each shard is uploaded as it is finished. The manifest goes last and makes them a store."""

    def __init__(self, url: str, plan: str, options: dict[str, Any] | None) -> None:
        if urls.is_web(url):
            raise ConfigError(f"path {urls.redact(url)} cannot be written to; use s3:// or gs://")
        self.url, self.plan = url.rstrip("/"), plan
        self.system, self.root = urls.file_system(self.url, options)

    def _do(self, method: str, name: str, *arguments: Any, **options: Any) -> Any:
        action, path = getattr(self.system, method), f"{self.root}/{name}".rstrip("/")
        return urls.retrying(f"{self.url}/{name}", lambda: action(path, *arguments, **options))

    @contextlib.contextmanager
    def opened(self, overwrite: bool) -> Iterator[None]:
        try:
            names = [path[len(self.root) + 1 :] for path in self._do("find", "")]
            if names and f".partial/{self.plan}" not in names:
                unfinished = any(name.startswith(".partial/") for name in names)
                is_ours = unfinished or (
                    MANIFEST in names and FORMAT.encode() in self._do("cat_file", MANIFEST)
                )
                _refuse_to_replace(
                    urls.redact(self.url), is_ours, overwrite or MANIFEST not in names
                )
            self._do("pipe_file", f".partial/{self.plan}", b"")
            if f".partial/{self.plan}" not in names:
                for name in sorted(names, key=lambda name: name != MANIFEST):
                    self._do("rm_file", name)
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
        for name in (file["name"] for file in files_of([shard])):
            upload = functools.partial(
                self.system.put_file, str(folder / name), f"{self.root}/{name}"
            )
            urls.retrying(f"{self.url}/{name}", upload)
        self._do("pipe_file", f".partial/{self.plan}-{number}.json", json.dumps(shard).encode())

    def publish(self, last: dict[str, bytes]) -> None:
        for name, data in last.items():
            self._do("pipe_file", name, data)
        for path in self._do("find", ".partial"):
            self._do("rm_file", path[len(self.root) + 1 :])
