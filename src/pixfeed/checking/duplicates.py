"""Duplicate detection that also finds re-encoded and resized copies of an image.

A 64-bit DCT hash proposes pairs, and their 16 x 16 thumbnails decide. Blank images have no pattern
to hash, so they count as copies only if their pixels are equal.
"""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.base.memory import Workspace
from pixfeed.base.progress import progress
from pixfeed.base.threads import cpu_count
from pixfeed.data.image_refs import ImageRefs
from pixfeed.dataset import access
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.nodes import Request
from pixfeed.dataset.plan_names import plan_name
from pixfeed.ops.base import RowKeys
from pixfeed.ops.planner import Chain, materialize
from pixfeed.ops.resampling import Resize
from pixfeed.store.cache import cached
from pixfeed.store.writing import ShardWriter

_SIDE = 32
_FREQUENCIES = 8
_SHRINK = Chain(((Resize((_SIDE, _SIDE), reduce=True), 0),))
_COSINES = np.cos(np.pi * np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5) / _SIDE)
_AVERAGE = np.full(_SIDE**2, 1 / _SIDE**2, np.float32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# An image is blank if its contrast is at most so many uint8 levels plus this share of its mean.
_BLANK_LEVELS, _BLANK_SHARE = 2.0, 1e-4


class Signatures(NamedTuple):
    """Each image's hash, thumbnail and tones, which duplicate detection compares.

    A blank image has a contrast of 0, and a hash of its exact pixels.
    """

    hashes: np.ndarray
    thumbnails: np.ndarray
    tones: np.ndarray  # the rounding level, the contrast, and three channel means


def _of_rows(ds: Dataset, rows: np.ndarray, space: Workspace) -> Signatures:
    from pixfeed.kernels.similar import THUMBNAIL_UNIT

    name = ds.schema.image_key
    with access.naming_rows(ds.node, rows):
        images = ds.node.fetch(rows, [name], Request(space))[name]
        spec = ds.node.specs[name]
        if spec is not None and spec.planar:
            images = [np.ascontiguousarray(np.moveaxis(it, 0, -1)) for it in materialize(images)]
            spec = spec.replace(planar=False)
        small = np.asarray(_SHRINK.run(images, spec, RowKeys(0, rows), space))
    level = 1.0 if small.dtype == np.uint8 else 0.0  # the rounding error to allow for
    channels = small.shape[3]
    if small.dtype.kind == "f":
        small = np.nan_to_num(small, posinf=0, neginf=0)
    small = small.astype(np.float32)
    colours = small[..., :3] if channels >= 3 else small[..., :1].repeat(3, axis=3)
    grey = colours @ _LUMA if channels <= 4 else small.mean(axis=3)
    spectrum = (_COSINES @ grey @ _COSINES.T).reshape(len(rows), -1)
    bits = spectrum > np.median(spectrum, axis=1, keepdims=True)
    hashes = np.packbits(bits, axis=1).view(np.int64)[:, 0]

    halved = grey[:, ::2, ::2] + grey[:, 1::2, ::2] + grey[:, ::2, 1::2] + grey[:, 1::2, 1::2]
    halved = halved.reshape(len(rows), -1) / 4
    mean, contrast = halved.mean(axis=1), halved.std(axis=1)
    is_blank = contrast <= _BLANK_LEVELS * level + _BLANK_SHARE * np.abs(mean)
    scores = (halved - mean[:, None]) / np.where(is_blank, np.inf, contrast)[:, None]
    thumbnails = np.rint(scores * THUMBNAIL_UNIT).clip(-127, 127).astype(np.int8)
    for slot in np.flatnonzero(is_blank).tolist():
        pixels = (
            materialize(images.take([slot]))[0] if isinstance(images, ImageRefs) else images[slot]
        )
        digest = hashlib.blake2b(str(pixels.shape).encode() + pixels.tobytes(), digest_size=8)
        hashes[slot] = np.frombuffer(digest.digest(), np.int64)[0]
        contrast[slot] = 0
    means = _AVERAGE @ colours.reshape(len(rows), -1, 3)  # a product is quicker than mean()
    tones = np.c_[np.full(len(rows), level), contrast, means].astype(np.float32)
    return Signatures(hashes, thumbnails, tones)


def signatures(ds: Dataset) -> Signatures:
    """Compute the signatures of a non-empty dataset, and cache them if it is read from files."""
    name = ds.schema.image_key
    ds = derived(ds, ds.node, ds.schema.replace(names=(name,)))

    def chunks() -> Iterator[Signatures]:
        with progress("Hashing", len(ds)) as advance:
            parts = access.sweep(ds.node, [name], lambda *job: _of_rows(ds, *job), cpu_count())
            for rows, part in parts:
                yield part
                advance(len(rows))

    def build(writer: ShardWriter, _: object) -> None:
        for part in chunks():
            writer.append(part._asdict())

    access.check_files(ds.node)
    has_files = bool(ds.node.files()) or any(ds.node.loose_columns())
    if not has_files or ds.node.is_foreign or ds.node.is_streamed:
        return joined(list(chunks()))
    columns = cached("hashes", plan_name(ds, "hashes"), (), build).columns
    return Signatures(*(columns[field].values() for field in Signatures._fields))


def joined(parts: Sequence[Signatures]) -> Signatures:
    if len(parts) == 1:
        return parts[0]
    return Signatures(*map(np.concatenate, zip(*parts, strict=True)))


def groups_of(found: Signatures) -> np.ndarray:
    """Number the groups of copies, in the order of their first rows."""
    from pixfeed.kernels.similar import join_within_buckets

    parents = np.arange(len(found.hashes))
    is_blank = found.tones[:, 1] == 0
    blanks, rows = np.flatnonzero(is_blank), np.flatnonzero(~is_blank)
    _, firsts, owners = np.unique(found.hashes[blanks], return_index=True, return_inverse=True)
    parents[blanks] = blanks[firsts[owners]]
    # In this order, the rows that are most alike are neighbours within any bucket.
    rows = rows[np.lexsort((found.tones[rows, 1], found.hashes[rows]))]
    hashes = found.hashes[rows]
    # Hashes that differ in at most six bits agree in two of their eight bytes.
    for pair in map(list, itertools.combinations(range(8), 2)):
        keys = np.ascontiguousarray(hashes.view(np.uint8).reshape(-1, 8)[:, pair]).view(np.uint16)
        order = np.argsort(keys[:, 0], kind="stable")
        key_bytes = np.zeros(8, np.uint8)
        key_bytes[pair] = 255
        key_bits = int(key_bytes.view(np.int64)[0])
        join_within_buckets(rows[order], hashes[order], key_bits, *found[1:], parents)
    while (parents[parents] != parents).any():
        parents = parents[parents]
    return np.unique(parents, return_inverse=True)[1].astype(np.int64)


def duplicates(ds: Dataset) -> np.ndarray:
    """Give each row a group number, which exact, re-encoded and resized copies of an image share.

    Pass the result to `split(groups=)` to keep copies out of the test set. Cropped, mirrored and
    recoloured copies are not found. For files, the hashes are cached.

    >>> pf.duplicates(ds[[0, 1, 0]]).tolist()
    [0, 1, 0]
    """
    if not isinstance(ds, Dataset) or ds.schema.image_key not in ds.node.specs:
        raise ConfigError(f"duplicates takes a dataset with images, not {ds!r:.200}")
    if ds.node.redraws or ds.node.per_batch:
        raise ConfigError("random transforms would hide the copies. Call duplicates before map()")
    return groups_of(signatures(ds)) if len(ds) else np.zeros(0, np.int64)
