"""Writes one shard of a store, and the manifest that makes shards a store."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pixfeed.base.errors import DataError
from pixfeed.base.files import checksum
from pixfeed.base.text import is_text
from pixfeed.codecs import npy
from pixfeed.codecs.conversion import AS_PILLOW, Conversion
from pixfeed.data import ragged
from pixfeed.data.spec import TEXT, Lists

FORMAT = "pixfeed-store"
VERSION = 3
MANIFEST = "manifest.json"
Json = dict[str, Any]


class Encoded(NamedTuple):
    """Encoded image files, with the options for decoding them."""

    files: Sequence[bytes]
    channels: int = 3
    exif: bool = True
    conversion: Conversion = AS_PILLOW
    slots: np.ndarray | None = None  # each file's index, as `dataset.jpeg_index` has it


# Rows of one column: an array, encoded images, a list column's, or images of differing sizes.
Part = np.ndarray | Encoded | Lists | list[np.ndarray]


def is_manifest(data: bytes) -> bool:
    """Return whether a manifest.json is pixfeed's, since other programs use that name too."""
    return FORMAT.encode() in data[:1024]


def file_entry(path: Path) -> Json:
    sums = {"sha256": checksum(path), "crc32c": checksum(path, "crc32c")}
    return {"name": path.name, "bytes": path.stat().st_size, **sums}


def describe(part: Part) -> Json:
    if isinstance(part, Encoded):
        about: Json = {"kind": "encoded", "channels": part.channels, "exif": part.exif}
        if part.conversion != AS_PILLOW:
            about["conversion"] = part.conversion.to_json()
        return about
    if isinstance(part, Lists):
        dtype = "str" if part.spec.dtype.kind == "U" else part.spec.dtype.name
        return {"kind": "list", "shape": list(part.spec.shape[1:]), "dtype": dtype}
    if isinstance(part, list):
        return {"kind": "ragged", "channels": part[0].shape[2], "dtype": part[0].dtype.name}
    if is_text(part):
        return {"kind": "text", "shape": list(part.shape[1:])}
    return {"kind": "array", "shape": list(part.shape[1:]), "dtype": part.dtype.name}


class ShardWriter:
    """A writer of one shard, which takes rows a chunk at a time and keeps none in memory."""

    def __init__(self, folder: Path, number: int = 0) -> None:
        self.folder, self.number = folder, number
        self.rows = 0
        self.columns: dict[str, Json] = {}
        self._files: dict[tuple[str, str], npy.Writer] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._files.values():
            with contextlib.suppress(OSError):
                writer.file.close()

    def restart(self) -> None:
        """Delete everything that was appended."""
        self.__exit__()
        for writer in self._files.values():
            writer.path.unlink()
        self.rows = 0
        self.columns = {}
        self._files = {}

    def _write(self, name: str, piece: str, rows: np.ndarray) -> int:
        if (name, piece) not in self._files:
            plain = re.fullmatch(r"[a-z][a-z0-9_]{0,60}", name)
            stem = name if plain else f"_{list(self.columns).index(name)}"
            if piece != "data":
                stem += f".{piece}"
            path = self.folder / f"{stem}-{self.number:05}.npy"
            self._files[name, piece] = npy.Writer(path, rows.shape[1:], rows.dtype)
        self._files[name, piece].append(rows)
        return self._files[name, piece].rows

    def _append_ragged(self, name: str, part: np.ndarray | Lists) -> None:
        spec = part.spec if isinstance(part, Lists) else TEXT
        pieces = ragged.pieces_of(part)
        written = {piece: file.rows for (own, piece), file in self._files.items() if own == name}
        for piece, rows in pieces.items():
            if piece in ("ends", "list_ends"):
                rows = rows + written.get(ragged.counted_by(piece, spec), 0)
            self._write(name, piece, rows)

    def append(self, chunk: Mapping[str, Part]) -> None:
        for name, part in chunk.items():
            kind = describe(part)
            if self.columns.setdefault(name, kind) != kind:
                raise DataError(f"{name!r} changes from {self.columns[name]} to {kind}")
            if isinstance(part, Lists) or is_text(part):
                self._append_ragged(name, part)  # type: ignore[arg-type]
            elif isinstance(part, np.ndarray):
                self._write(name, "data", part)
            else:
                blobs = part.files if isinstance(part, Encoded) else [v.tobytes() for v in part]
                sizes = np.array([len(blob) for blob in blobs], np.int64)
                end = self._write(name, "data", np.frombuffer(b"".join(blobs), np.uint8))
                self._write(name, "ends", end - sizes.sum() + np.cumsum(sizes))
                if isinstance(part, Encoded) and part.slots is not None:
                    self._write(name, "index", part.slots)
                if isinstance(part, list):
                    self._write(name, "sizes", np.array([v.shape[:2] for v in part], np.int64))
        self.rows += len(part.files if isinstance(part, Encoded) else part)

    def finish(self) -> Json:
        """Close the files, and return the shard's manifest entry with "columns" added."""
        files: Json = {name: {} for name in self.columns}
        for (name, piece), writer in self._files.items():
            writer.close()
            files[name][piece] = file_entry(writer.path)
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
    return [file for s in shards for pieces in s["files"].values() for file in pieces.values()]
