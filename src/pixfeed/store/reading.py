"""Opens and verifies a store."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pixfeed.base.errors import DataError, PixfeedError
from pixfeed.base.files import checksum
from pixfeed.base.stamps import Stamp
from pixfeed.codecs import npy
from pixfeed.data import ragged, roles
from pixfeed.data.columns import Column, Extent, MappedColumn
from pixfeed.data.derived_columns import SIZE, JoinedColumn
from pixfeed.data.image_columns import MappedFiles, RaggedImages, encoded_spec
from pixfeed.data.jpeg_index import PackedIndex
from pixfeed.data.roles import Role
from pixfeed.data.spec import TEXT, Spec, dtype_named, list_spec
from pixfeed.store.writing import FORMAT, MANIFEST, VERSION, Json, files_of

_OFFSET = Spec((), np.dtype(np.int64))
_MALFORMED = (
    KeyError,
    TypeError,
    ValueError,
    AttributeError,
    IndexError,
    OverflowError,
    RecursionError,
)


@contextlib.contextmanager
def naming_file(path: object) -> Iterator[None]:
    """Turn errors in reading or interpreting a file into a DataError that names it."""
    try:
        yield
    except PixfeedError:
        raise
    except _MALFORMED as error:
        raise DataError(f"{path} is damaged ({type(error).__name__}: {error})") from error
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}") from error


def parse_manifest(data: bytes, name: object) -> Json:
    with naming_file(name):
        manifest: Json = json.loads(data)
        if manifest["format"] != FORMAT:
            raise DataError(f"{name} is not the manifest of a pixfeed store")
        if manifest["version"] not in range(1, VERSION + 1):
            raise DataError(f"{name} has format version {manifest['version']}; upgrade pixfeed")
        for file in files_of(manifest["shards"]):
            if Path(file["name"]).name != file["name"] or file["name"] in ("", ".."):
                raise DataError(f"{name} names a file outside the store: {file['name']!r}")
    return manifest


class Store:
    """A store's manifest and columns. Sizes and headers are checked; checksums only by `verify`."""

    def __init__(self, folder: Path, manifest: Json | None = None) -> None:
        self.folder = folder
        path = folder / MANIFEST
        with naming_file(path):
            self.manifest = manifest or parse_manifest(path.read_bytes(), path)

    def _array(self, file: Json, rows: int | None) -> tuple[Extent, npy.NpyHeader]:
        stamp = Stamp.of(self.folder / file["name"])
        if stamp.size != file["bytes"]:
            raise DataError(f"{stamp.path} has {stamp.size} bytes, but should have {file['bytes']}")
        with open(stamp.path, "rb") as opened:
            header = npy.read_header(opened, stamp.path, stamp.size)
        if header.fortran or header.dtype.hasobject or rows not in (None, header.shape[0]):
            raise DataError(f"{stamp.path} does not hold the {rows} rows that the manifest lists")
        return Extent(stamp, header.offset, header.shape[0]), header

    def _mapped(self, name: str, piece: str, spec: Spec, counted: bool = True) -> MappedColumn:
        extents = []
        for shard in self.manifest["shards"]:
            extent, header = self._array(
                shard["files"][name][piece], shard["rows"] if counted else None
            )
            stored = "uint16" if spec.dtype.name == "bfloat16" else spec.dtype.name
            if (header.shape[1:], header.dtype.name) != (spec.array_shape, stored):
                raise DataError(f"{extent.stamp.path} does not hold {spec}, as the manifest says")
            extents.append(extent)
        return MappedColumn(extents, spec.array_shape, spec.dtype, spec=spec)

    def _ragged(self, name: str, spec: Spec) -> Column:
        pieces = {"data": self._mapped(name, "data", ragged.data_spec(spec), counted=False)}
        if spec.dtype.kind == "U":
            pieces["ends"] = self._mapped(name, "ends", _OFFSET, counted=spec == TEXT)
        if spec.is_list:
            pieces["list_ends"] = self._mapped(name, "list_ends", _OFFSET)
        if ragged.entries_vary(spec):
            pieces["sizes"] = self._mapped(name, "sizes", _OFFSET.replace(shape=(len(spec.shape),)))
        counts = {key: [extent.rows for extent in piece.extents] for key, piece in pieces.items()}
        column = ragged.column_over(pieces, counts, spec)
        if len(column) != self.manifest["rows"]:
            raise ValueError(f"column {name!r} has {len(column)} rows")
        return column

    def _column(self, name: str, about: Json) -> Column:
        shards = self.manifest["shards"]
        if about["kind"] == "list":
            return self._ragged(name, list_spec(tuple(about["shape"]), dtype_named(about["dtype"])))
        if about["kind"] == "text" and (self.manifest["version"] > 1 or not shards):
            return self._ragged(name, TEXT.replace(shape=tuple(about["shape"])))
        if about["kind"] == "text":  # version 1 pads each string to the longest in its shard
            found = [self._array(shard["files"][name]["data"], shard["rows"]) for shard in shards]
            parts = [MappedColumn([extent], h.shape[1:], h.dtype) for extent, h in found]
            return parts[0] if len(parts) == 1 else JoinedColumn(parts)
        levels = name in self.manifest.get("levels", ())
        if about["kind"] == "array":
            shape = tuple(about["shape"])
            planar = name in self.manifest.get("channels_first", ())
            if planar:
                shape = (*shape[1:], shape[0])
            return self._mapped(
                name, "data", Spec(shape, dtype_named(about["dtype"]), planar, levels)
            )
        blobs = self._mapped(name, "data", Spec((), np.dtype(np.uint8)), counted=False).extents
        files = MappedFiles(blobs, self._mapped(name, "ends", _OFFSET), [s["rows"] for s in shards])
        channels = about["channels"]
        if about["kind"] == "encoded" and channels in (1, 3, 4):
            files.spec = encoded_spec(int(channels))
            files.exif = bool(about["exif"])
            files.as_packed(about.get("conversion", {}))
            if shards and all("index" in shard["files"][name] for shard in shards):
                slots = [
                    self._array(shard["files"][name]["index"], shard["rows"]) for shard in shards
                ]
                files.jpeg_index = PackedIndex(
                    [extent for extent, _ in slots], slots[0][1].shape[1]
                )
            return files
        spec = Spec((None, None, int(channels)), dtype_named(about["dtype"]), is_0_to_255=levels)
        if about["kind"] != "ragged" or channels < 1 or not spec.is_image:
            raise ValueError(f"column {name!r} is {about}")
        return RaggedImages(files, self._mapped(name, "sizes", SIZE), spec)

    def columns(self) -> dict[str, Column]:
        with naming_file(self.folder / MANIFEST):
            if sum(shard["rows"] for shard in self.manifest["shards"]) != self.manifest["rows"]:
                raise ValueError("the shards' rows do not add up")
            return {k: self._column(k, about) for k, about in self.manifest["columns"].items()}

    def roles(self) -> dict[str, Role | None]:
        stored = self.manifest.get("roles", {})
        return {name: roles.from_json(name, about) for name, about in stored.items()}

    def verify(self) -> list[str]:
        """Return a message for each file that is missing or does not match its checksum."""
        problems = []
        with naming_file(self.folder / MANIFEST):
            for file in files_of(self.manifest["shards"]):
                path = self.folder / file["name"]
                if not path.is_file():
                    problems.append(f"{path} is missing")
                elif checksum(path) != file["sha256"]:
                    problems.append(f"{path} does not match its SHA-256")
        return problems
