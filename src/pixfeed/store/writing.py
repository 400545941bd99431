"""Writes one shard of a store, and the manifest that makes shards a store."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.files import checksum
from pixfeed.codecs import npy

FORMAT, VERSION, MANIFEST = "pixfeed-store", 1, "manifest.json"
Json = dict[str, Any]


class Encoded(NamedTuple):
    """Image files, and how they are to be decoded."""

    files: Sequence[bytes]
    channels: int = 3
    exif: bool = True


# Rows of one column: an array, encoded images, or images of differing sizes.
Part = np.ndarray | Encoded | list[np.ndarray]


def file_entry(path: Path) -> Json:
    return {"name": path.name, "bytes": path.stat().st_size, "sha256": checksum(path)}


def describe(part: Part) -> Json:
    if isinstance(part, Encoded):
        return {"kind": "encoded", "channels": part.channels, "exif": part.exif}
    if isinstance(part, list):
        return {"kind": "ragged", "channels": part[0].shape[2], "dtype": part[0].dtype.name}
    if part.dtype.kind in "SU":
        return {"kind": "text", "shape": list(part.shape[1:])}
    return {"kind": "array", "shape": list(part.shape[1:]), "dtype": part.dtype.name}


class ShardWriter:
    """Takes a shard's rows a chunk at a time. Only text and offsets are held in memory."""

    def __init__(self, folder: Path, number: int = 0) -> None:
        self.folder, self.number, self.rows = folder, number, 0
        self.columns: dict[str, Json] = {}
        self._files: dict[tuple[str, str], npy.Writer] = {}
        self._texts: dict[str, list[np.ndarray]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._files.values():
            with contextlib.suppress(OSError):
                writer.file.close()

    def restart(self) -> None:
        """Forget all that was appended."""
        self.__exit__()
        for writer in self._files.values():
            writer.path.unlink()
        self.rows, self.columns, self._files, self._texts = 0, {}, {}, {}

    def _write(self, name: str, role: str, rows: np.ndarray) -> int:
        if (name, role) not in self._files:
            plain = re.fullmatch(r"[a-z][a-z0-9_]{0,60}", name)
            stem = name if plain else f"_{list(self.columns).index(name)}"
            path = (
                self.folder / f"{stem}{'' if role == 'data' else f'.{role}'}-{self.number:05}.npy"
            )
            self._files[name, role] = npy.Writer(path, rows.shape[1:], rows.dtype)
        self._files[name, role].append(rows)
        return self._files[name, role].rows

    def append(self, chunk: Mapping[str, Part]) -> None:
        for name, part in chunk.items():
            kind = describe(part)
            if self.columns.setdefault(name, kind) != kind:
                raise DataError(f"{name!r} changes from {self.columns[name]} to {kind}")
            if isinstance(part, np.ndarray) and part.dtype.kind in "SU":
                text = (
                    part
                    if part.dtype.kind == "S"
                    else np.char.encode(part, "utf-8", "surrogateescape")
                )
                self._texts.setdefault(name, []).append(text.astype("S"))
            elif isinstance(part, np.ndarray):
                self._write(name, "data", part)
            else:
                blobs = part.files if isinstance(part, Encoded) else [v.tobytes() for v in part]
                sizes = np.array([len(blob) for blob in blobs], np.int64)
                end = self._write(name, "data", np.frombuffer(b"".join(blobs), np.uint8))
                self._write(name, "ends", end - sizes.sum() + np.cumsum(sizes))
                if isinstance(part, list):
                    self._write(name, "sizes", np.array([v.shape[:2] for v in part], np.int64))
        self.rows += len(part.files if isinstance(part, Encoded) else part)

    def finish(self) -> Json:
        """The shard's entry in the manifest, with "columns" added."""
        for name, parts in self._texts.items():
            self._write(name, "data", np.concatenate(parts))
        files: Json = {name: {} for name in self.columns}
        for (name, role), writer in self._files.items():
            writer.close()
            files[name][role] = file_entry(writer.path)
        return {"rows": self.rows, "files": files, "columns": self.columns}


def manifest_of(shards: Sequence[Json], **more: Any) -> Json:
    columns = shards[0]["columns"]
    for number, shard in enumerate(shards):
        if shard["columns"] != columns:
            raise DataError(f"shard {number} has {shard['columns']}, but the first has {columns}")
    return {
        "format": FORMAT,
        "version": VERSION,
        "rows": sum(shard["rows"] for shard in shards),
        "columns": columns,
        **more,
        "shards": [{"rows": shard["rows"], "files": shard["files"]} for shard in shards],
    }


def files_of(shards: Sequence[Json]) -> list[Json]:
    return [file for s in shards for roles in s["files"].values() for file in roles.values()]
