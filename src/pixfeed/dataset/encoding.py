"""Encodes a dataset's rows for `pack` and `cache` to write."""

import dataclasses
from collections.abc import Generator, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.codecs import image_files
from pixfeed.codecs.conversion import AS_PILLOW, Conversion
from pixfeed.codecs.tfrecords import frame, make_example
from pixfeed.data import coefficient_files, jpeg_index, outlines, roles
from pixfeed.data.columns import spaced_rows
from pixfeed.data.image_refs import ImageRefs, Images
from pixfeed.data.roles import name_of
from pixfeed.data.spec import UNKNOWN_BYTES, Lists, Spec
from pixfeed.dataset import access
from pixfeed.dataset.access import View
from pixfeed.dataset.nodes import Request
from pixfeed.ops.planner import infer_spec, materialize
from pixfeed.store.writing import Encoded, Json, Part, manifest_of

Codec = Literal["auto", "raw", "original", "jpeg", "png", "coefficients"]
Chunk = dict[str, Part]

_LENGTHS_SAMPLED = 256
_DEFAULT_QUALITY = 90


class _Probe(NamedTuple):
    """The properties of a column, as found from a sample of its rows."""

    spec: Spec | None
    are_files: bool
    sizes_differ: bool
    exif: bool
    conversion: Conversion | None = None


def _probe_one(images: Images, spec: Spec | None) -> _Probe:
    if not isinstance(images, ImageRefs):
        if spec is None and len(images):
            spec = infer_spec(images, None)
        return _Probe(spec, False, False, False)
    if not len(images) or images.file(0) is None:
        return _Probe(images.spec, not len(images), False, False)
    return _Probe(images.spec, True, False, bool(images[0].exif), images.conversion(0))


def _probe(dataset: View, original: bool) -> dict[str, _Probe]:
    """Probe each column row by row, since a concatenation may mix files and decoded pixels."""
    found: dict[str, list[_Probe]] = {name: [] for name in dataset.columns}
    samples = spaced_rows(len(dataset))[:, None] if len(dataset) else [np.arange(0)]
    for rows in samples:
        request = Request(Workspace(), original=original)
        values = access.fetch(dataset.node, rows, list(found), request)
        for name, spec in dataset.columns.items():
            found[name].append(_probe_one(values[name], spec))
    return {
        name: _Probe(
            probes[0].spec,
            all(probe.are_files for probe in probes),
            len({probe.spec for probe in probes}) > 1,
            any(probe.exif for probe in probes),
            probes[0].conversion,
        )
        for name, probes in found.items()
    }


def _slot_bytes(dataset: View, name: str) -> int:
    """Return the JPEG index size per file, or 0 unless an index would help most sampled rows."""
    lengths = []
    helped = 0
    for row in spaced_rows(len(dataset), _LENGTHS_SAMPLED)[:, None]:
        refs = access.fetch(dataset.node, row, [name], Request(Workspace(), original=True))[name]
        file = (refs.file(0) if isinstance(refs, ImageRefs) else None) or b""
        lengths.append(len(file))
        if jpeg_index.would_help(file):
            helped += 1
    return jpeg_index.slot_bytes(np.array(lengths)) if 2 * helped > len(lengths) else 0


def _png(image: np.ndarray) -> bytes:
    return image_files.encode(image, "PNG", compress_level=3)


def _shrunk(image: np.ndarray, max_side: int | None) -> np.ndarray:
    from PIL import Image

    scale = (max_side or np.inf) / max(image.shape[:2])
    if scale >= 1:
        return image
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    pil_image = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    return np.atleast_3d(np.asarray(pil_image.resize((width, height), Image.Resampling.BICUBIC)))


@dataclasses.dataclass(frozen=True)
class Encoder:
    """An encoder of a dataset's rows, with a codec for each column of images.

    The requested codec applies to the image column. Other images are stored losslessly.
    """

    dataset: View
    codecs: dict[str, str]
    decoding: dict[str, tuple[bool, Conversion]]  # (exif, conversion) for files that are kept
    max_side: int | None
    quality: int
    packs_coefficients: bool  # whether the image column's JPEGs become coefficient files
    slots: dict[str, int]  # the index size per file, for JPEG columns that get an index

    @classmethod
    def choose(
        cls, dataset: View, codec: str, max_side: int | None, quality: int | None, records: bool
    ) -> "Encoder":
        max_side = None if max_side is None else checks.integer("max_side", max_side, 1, 65_500)
        image, names = dataset.schema.image_key, dataset.schema.names
        if codec == "original" and max_side:
            raise ConfigError("codec='original' keeps the bytes, so it cannot take max_side")
        if packs_coefficients := codec == "coefficients":
            if records:
                raise ConfigError("TensorFlow cannot read codec='coefficients'; use codec='jpeg'")
            codec = "auto" if max_side is None and quality is None else "jpeg"
        quality = _DEFAULT_QUALITY if quality is None else quality
        quality = checks.integer("quality", quality, 1, 100)
        probes = _probe(dataset, codec == "original" or (packs_coefficients and codec == "auto"))
        chosen, decoding = {}, {}
        for name in names:
            spec = dataset.columns[name]
            wanted = codec if name == image else "auto"
            first, are_files, sizes_differ, exif, conversion = probes[name]
            decoding[name] = exif, conversion or AS_PILLOW
            is_mask = name_of(dataset.roles.get(name, "objects")) == "mask"
            if first is not None and is_mask and not (spec and spec.is_fixed):
                spec = first = Spec((None, None, 1), first.dtype)  # stored as a grey image
            if first is None or not first.is_image:
                continue
            shrinks = name == image and max_side is not None
            plain = first.dtype == np.uint8 and first.channels in (1, 3, 4) and not first.planar
            if wanted == "auto" and are_files and not shrinks and len(dataset):
                wanted = "keep"
            elif wanted == "auto":
                varies = sizes_differ if spec is None else not spec.is_fixed
                wanted = "png" if plain and (varies or records) else "raw"
            if packs_coefficients and name == image and codec == "auto" and not are_files:
                raise ConfigError(
                    "codec='coefficients' needs JPEG files with no transforms and no cache(), to "
                    "lose nothing. To encode these images as JPEG first, pass quality=90"
                )
            if wanted == "original" and not are_files:
                raise ConfigError(
                    "codec='original' needs image files with no transforms; use 'auto' instead"
                )
            if (wanted in ("jpeg", "png") or shrinks) and not plain:
                what = "max_side" if shrinks else f"codec={wanted!r}"
                raise ConfigError(f"{what} needs channels-last uint8 images, but these are {first}")
            if wanted == "jpeg" and first.channels == 4:
                raise ConfigError("codec='jpeg' would lose the fourth channel; add ToRGB() first")
            if wanted == "raw" and records and spec and not spec.is_fixed and name in dataset.roles:
                raise ConfigError(f"format='tfrecord' cannot hold {name!r}, which is {first}")
            if wanted == "raw" and not (spec is None or spec.is_fixed or spec.planar or records):
                wanted = "ragged"
            chosen[name] = wanted
        kept = [name for name in chosen if chosen[name] in ("original", "keep") and not records]
        indexed = [name for name in kept if not (packs_coefficients and name == image)]
        slots = {name: _slot_bytes(dataset, name) for name in indexed}
        return cls(dataset, chosen, decoding, max_side, quality, packs_coefficients, slots)

    def stored_row_bytes(self) -> int:
        """Estimate a row's stored size, to size shards. Compression is assumed to be 5 to 1."""
        sizes = {
            name: spec.nbytes if spec else UNKNOWN_BYTES
            for name, spec in self.dataset.columns.items()
            if self.dataset.roles.get(name) != "instance_masks"  # runs take next to nothing
        }
        raw = ("raw", "ragged", "png", None)
        return 1 + sum(n if self.codecs.get(name) in raw else n // 5 for name, n in sizes.items())

    def _part(self, name: str, images: Images, space: Workspace) -> Part:
        codec = self.codecs.get(name)
        if self.dataset.roles.get(name) == "instance_masks":
            return Lists(map(outlines.from_masks, materialize(images, space)), outlines.SPEC)
        if codec in ("original", "keep") and isinstance(images, ImageRefs):
            space.charge(int(images.lengths.sum()))
            kept = self._files(images, *self.decoding[name], codec == "keep")
            size = self.slots.get(name)
            return kept._replace(slots=jpeg_index.build_slots(images, size)) if size else kept
        if codec is not None and name == self.dataset.schema.image_key and self.max_side:
            shrunk = [_shrunk(image, self.max_side) for image in materialize(images, space)]
            images = shrunk or images
        if codec in (None, "raw") or not len(images):
            whole: Part = access.one_array(name, images, space)
            if len(whole) or isinstance(whole, np.ndarray | Lists):
                return whole
            return np.empty((0, 1, 1), "u1")
        made = [np.atleast_3d(image) for image in materialize(images, space)]
        if codec == "ragged":
            return made
        if codec == "jpeg":
            files = [image_files.encode_tiled(image, self.quality) for image in made]
        else:
            files = [_png(image) for image in made]
        return Encoded(files, made[0].shape[2], exif=False)

    def _files(
        self, images: ImageRefs, exif: bool, conversion: Conversion, may_convert: bool
    ) -> Encoded:
        """Return the original file bytes. With `may_convert`, rows that differ become PNGs.

        A row differs if it is not a file, or is decoded with other settings than the column's.
        """
        files = []
        for slot in range(len(images)):
            file = images.file(slot)
            kind = image_files.sniff(file or b"")
            is_alike = kind in ("JPEG", "COEFFICIENTS") or images.conversion(slot) == conversion
            if file is not None and images[slot].exif == exif and is_alike:
                if kind is None:
                    raise SlotError(slot, "the file is not an image that pixfeed reads")
            elif may_convert:
                file = _png(materialize(images.take([slot]))[0])
            else:
                raise SlotError(slot, "it is not a file like the first row; use codec='auto'")
            files.append(file)
        return Encoded(files, images.spec.channels, exif, conversion)

    def chunk(self, rows: np.ndarray, space: Workspace) -> Chunk:
        image = self.dataset.schema.image_key
        transcodes = self.packs_coefficients and self.codecs.get(image) == "keep"
        request = Request(space, original=transcodes or "original" in self.codecs.values())
        with access.naming_rows(self.dataset.node, rows):
            values = self.dataset.node.fetch(rows, self.dataset.schema.names, request)
            chunk = {name: self._part(name, images, space) for name, images in values.items()}
        if self.packs_coefficients and isinstance(part := chunk.get(image), Encoded):
            files = [coefficient_files.from_jpeg(file) or file for file in part.files]
            chunk[image] = part._replace(files=files)
        return chunk

    def manifest(self, shards: list[Json], **more: Any) -> Json:
        ds = self.dataset
        specs = {name: spec for name, spec in ds.columns.items() if spec}
        left_alone = {name: None for name in ds.schema.left_alone if name in ds.columns}
        return manifest_of(
            shards,
            **more,
            roles={
                name: roles.to_json(roles.Outlines() if role == "instance_masks" else role)
                for name, role in (ds.roles | left_alone).items()
            },
            channels_first=[name for name, spec in specs.items() if spec.planar],
            levels=[name for name, spec in specs.items() if spec.is_0_to_255],
        )

    def chunks(self, rows: range, threads: int) -> Generator[tuple[np.ndarray, Chunk], None, None]:
        """Yield encoded chunks of rows. An empty dataset yields one chunk, to give the shapes."""
        ds = self.dataset
        yield from access.sweep(ds.node, ds.schema.names, self.chunk, threads, rows)
        if not len(ds):
            yield np.arange(0), self.chunk(np.arange(0), Workspace())


def _portable(part: Encoded, row: int) -> bytes:
    """Return a row's file in a format that other programs can read."""
    if image_files.sniff(file := part.files[row]) != "COEFFICIENTS":
        return file
    pixels = image_files.decode(coefficient_files.for_pillow(file, part.exif), part.channels)
    return _png(pixels)


def as_records(chunk: Chunk, count: int) -> Iterator[bytes]:
    """Yield framed tf.Examples. Arrays are flattened, and their shapes are in the manifest."""
    for k in range(count):
        values = {
            name: _portable(part, k) if isinstance(part, Encoded) else np.asarray(part[k])
            for name, part in chunk.items()
        }
        for name, part in chunk.items():
            if isinstance(part, Lists):
                values[name] = np.asarray(part[k], part.spec.dtype)
                if None in part.spec.shape[1:]:
                    values[f"{name}/shape"] = np.array(part[k].shape)
        yield frame(make_example(values))
