"""`tiles`, which cuts large images into a grid and stitches a model's outputs back together."""

import collections
import itertools
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.arrays import as_numpy
from pixfeed.base.errors import ConfigError, DataError, SlotError, at_slots
from pixfeed.base.hashing import digest
from pixfeed.codecs import image_files
from pixfeed.data.image_refs import ImageRefs, sizes_of
from pixfeed.data.spec import Lists, Spec
from pixfeed.dataset import following, lookalikes
from pixfeed.dataset.annotations import check_sizes
from pixfeed.dataset.build import dataset_list
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.nodes import Gathering, Node, Request, Take, Values, by_part, in_slots
from pixfeed.dataset.transform_nodes import maps_in, refuse_stale_geometry
from pixfeed.ops import decoding
from pixfeed.ops.base import RowKeys
from pixfeed.ops.planner import materialize, program_for
from pixfeed.ops.program import naming_slot
from pixfeed.ops.scenes import Scene
from pixfeed.ops.windows import Crop, Size

# Decoded images are cached for their other tiles, within these limits.
_KEPT_BYTES = 1 << 30
_LEAST_KEPT, _MOST_KEPT = 2, 64
_FEW_TILES = 2  # up to this many tiles, only their regions of a JPEG are decoded
_TILE_COLUMN = "tile"


class _Recent:
    """A thread-safe LRU cache. A thread that wants a value that is being computed waits for it."""

    def __init__(self) -> None:
        self.process, self._lock = os.getpid(), threading.Lock()
        self._entries = collections.OrderedDict[Hashable, tuple[threading.Lock, list[Any]]]()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Recent, ()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable, make: Callable[[], Any], most: int) -> Any:
        with self._lock:
            making, made = self._entries.setdefault(key, (threading.Lock(), []))
            self._entries.move_to_end(key)
            while len(self._entries) > most:
                self._entries.popitem(last=False)
        with making:
            if not made:
                made.append(make())
            return made[0]


def _is_jpeg(values: Any) -> bool:
    is_file = isinstance(values, ImageRefs) and values.lengths[0] > 0
    header = values.file_in_place(0)[: image_files.SNIFF_BYTES].tobytes() if is_file else b""
    return image_files.sniff(header) in ("JPEG", "COEFFICIENTS")


def _whole(values: Any) -> np.ndarray:
    """Return the pixels of a batch's only image, with as few copies as possible."""
    if not isinstance(values, ImageRefs) or _is_jpeg(values):
        return np.asarray(materialize(values)[0])
    if not values.lengths[0]:
        pixels = values.pixels_in_place(0)
        return np.asarray(materialize(values)[0]) if pixels is None else pixels
    with naming_slot(0):
        file, exif = values.file_in_place(0), bool(values[0].exif)
        return decoding.decode(file, values.spec.channels, exif, values.conversion(0))


def _repeated(values: Any, count: int) -> Any:
    rows = [values[0]] * count
    return Lists(rows, values.spec) if isinstance(values, Lists) else rows


class Tiled(Node):
    """A node of tiles. Image i has the size `sizes[i]`, and tiles from `tile_starts[i]` on."""

    tile_starts: np.ndarray

    def __init__(self, ds: Dataset, sizes: np.ndarray, size: Size, stride: Size) -> None:
        self._inherit(ds.node)
        self.sizes, self.size, self.stride = sizes, np.array(size), np.array(stride)
        self.grids = -(-np.maximum(sizes - self.size, 0) // self.stride) + 1
        self.tile_starts = np.append(0, np.cumsum(self.grids.prod(axis=1)))
        self.length = int(self.tile_starts[-1])
        self.image = ds.schema.image_key
        self.roles = following.aligned_with(self.image, ds.schema.roles, self.specs)
        self.pictures = [self.image, *(k for k, role in self.roles.items() if role == "image")]
        spec = self.specs[self.image]
        tile = spec.sized(*self.size.tolist()) if spec else None
        made = {k: following.spec_after(k, it, self.specs[k], tile) for k, it in self.roles.items()}
        for name in self.pictures:
            own = self.specs[name]
            made[name] = own.sized(None, None) if own else None
        made |= {self.image: tile, _TILE_COLUMN: Spec((3,), np.dtype(np.int64))}
        self.specs = self.specs | made
        pixel_bytes = 4 * len(self.pictures) * (spec.dtype.itemsize if spec else 1)
        largest = int(sizes.prod(axis=1).max(initial=1)) * pixel_bytes
        self._most_kept = min(max(_KEPT_BYTES // largest, _LEAST_KEPT), _MOST_KEPT)
        self._recent = _Recent()

    def route(self, rows: np.ndarray) -> list[tuple[Node, np.ndarray]]:
        return [(self.parents[0], np.searchsorted(self.tile_starts, rows, "right") - 1)]

    def own_fingerprint(self, parents: Sequence[str]) -> str:
        return digest(parents[0], self.size.tolist(), self.stride.tolist())

    def corners(self, image: int, numbers: np.ndarray) -> np.ndarray:
        """Return the (top, left) of some tiles. The last of a row or column is moved inward."""
        locations = np.stack(np.divmod(numbers, self.grids[image, 1]), axis=1) * self.stride
        return np.asarray(np.minimum(locations, np.maximum(self.sizes[image] - self.size, 0)))

    def _source(self, image: int, names: Sequence[str], request: Request, tiles: int) -> Values:
        """Read an image's row. Images are decoded, unless they are JPEGs with few tiles wanted."""
        row = np.array([image])
        parent = self.parents[0]
        # All the tiles of an image share its random parameters.
        row_keys = RowKeys(request.row_keys.key, row) if request.row_keys else None
        key = image, tuple(names), row_keys.key if row_keys and parent.redraws else None
        if self._recent.process != os.getpid():  # a forked child could inherit a held lock
            self._recent = _Recent()

        def fetched() -> Values:
            return parent.fetch(row, names, request._replace(row_keys=row_keys, original=False))

        def decoded(values: Any) -> Values:
            # The references stay too, since they own the memory of pixels that were not copied.
            pixels = {name: [_whole(values[name])] for name in self.pictures if name in values}
            return {**values, **pixels, "\0references": values}

        if tiles > _FEW_TILES or key in self._recent or parent.specs[self.image] is None:
            return self._recent.get(key, lambda: decoded(fetched()), self._most_kept)  # type: ignore[no-any-return]
        values = fetched()
        if all(_is_jpeg(values[name]) for name in self.pictures if name in values):
            return values
        return self._recent.get(key, lambda: decoded(values), self._most_kept)  # type: ignore[no-any-return]

    def _cut(
        self, name: str, source: Any, image: int, corners: np.ndarray, request: Request
    ) -> Any:
        """Cut one image into tiles. A second image may be larger or smaller by a whole factor."""
        own, main = sizes_of(source)[0], self.sizes[image]
        locations = np.hstack([corners, np.broadcast_to(self.size, corners.shape)]) * own[0]
        is_whole = own[0] * main[1] == own[1] * main[0] and not (locations % main[0]).any()
        if not is_whole or (name == self.image and own[0] != main[0]):
            raise SlotError(
                0,
                f"{name!r} is {own[0]} x {own[1]}, so it cannot be cut as an image of {main[0]} x "
                f"{main[1]} is, by tiles and strides that are whole numbers of its pixels",
            )
        boxes = (locations // main[0]).tolist()
        spec = (
            source.spec if isinstance(source, ImageRefs) else Spec(source[0].shape, source[0].dtype)
        )
        out = request.space.allocate((len(boxes), *boxes[0][2:], spec.channels), spec.dtype)
        for tile, (top, left, height, width) in zip(out, boxes, strict=True):
            height, width = min(height, own[0] - top), min(width, own[1] - left)
            if (height, width) != tile.shape[:2]:
                tile[:] = 0
            if isinstance(source, ImageRefs):
                crop = program_for(((Crop(top, left, height, width), 0),), spec)
                pixels = crop.run(source, RowKeys(0, corners[0, :1]), request.space)
                tile[:height, :width] = pixels[0]
            else:
                tile[:height, :width] = source[0][top : top + height, left : left + width]
        return out

    def _tiles(
        self, image: int, numbers: np.ndarray, names: Sequence[str], request: Request
    ) -> Values:
        corners = self.corners(image, numbers)
        count = len(numbers)
        needs = [*names, following.boxes_among(self.roles) or names[0]]
        source: Any = self._source(image, list(dict.fromkeys(needs)), request, count)
        made = {
            k: self._cut(k, source[k], image, corners, request) for k in names if k in self.pictures
        }
        roles = {k: role for k, role in self.roles.items() if k in needs and k not in self.pictures}
        if roles:
            repeated: Values = {name: _repeated(source[name], count) for name in roles}
            blank = np.broadcast_to(np.uint8(0), (1, *self.sizes[image], 1))  # only for its size
            check_sizes({**source, self.image: blank}, self.image, roles, self.specs)
            boxes: Any = repeated.get(following.boxes_among(roles) or "")
            scene = Scene(np.tile(self.sizes[image], (count, 1)), boxes)
            scene.crop(np.hstack([corners, np.tile(self.size, (count, 1))]), by_centre=False)
            made |= following.carried(scene, roles, repeated, self.specs, request.space)
        return made

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        cut = [name for name in names if name == self.image or name in self.roles]
        others = [k for k in names if (k not in cut or not len(rows)) and k != _TILE_COLUMN]
        images = self.route(rows)[0][1]
        row_keys = RowKeys(request.row_keys.key, images) if request.row_keys else None
        shared = request._replace(row_keys=row_keys)
        values = (yield self.parents[0], images, others, shared) if others else {}
        parts = []
        locations = np.empty((len(rows), 3), np.int64)
        if len(rows):
            for image, slots, numbers in by_part(self.tile_starts, rows):
                locations[slots, 0] = image
                locations[slots, 1:] = self.corners(image, numbers)
                if cut:
                    with at_slots(slots):
                        parts.append((slots, self._tiles(image, numbers, cut, request)))
        if len(parts) == 1 and (np.diff(parts[0][0]) > 0).all():
            values |= parts[0][1]
        elif parts:
            values |= {name: in_slots(name, self.specs[name], parts, len(rows)) for name in cut}
        return {name: locations if name == _TILE_COLUMN else values[name] for name in names}


class Tiles(Dataset):
    """A dataset of tiles that can stitch a model's outputs together. `tiles` returns one."""

    node: Tiled

    def _take(self, rows: Any) -> Any:
        return derived(self, Take(self.node, rows))

    def _stitched(self, image: int, outputs: Sequence[np.ndarray]) -> np.ndarray:
        shape, size = outputs[0].shape, tuple(self.node.size.tolist())
        if size not in (shape[:2], shape[-2:]) or any(it.shape != shape for it in outputs):
            raise ConfigError(
                f"stitch needs arrays of one shape that starts or ends with {size}, "
                f"but image {image} has {sorted({it.shape for it in outputs})}"
            )
        is_planar = shape[:2] != size
        outputs = [np.moveaxis(it, (-2, -1), (0, 1)) if is_planar else it for it in outputs]
        sides = np.maximum(self.node.sizes[image], size)
        dtype: Any = np.float64 if outputs[0].dtype == np.float64 else np.float32
        total = np.zeros((*sides, *outputs[0].shape[2:]), dtype)
        counts = np.zeros(sides, np.float32)
        corners = self.node.corners(image, np.arange(len(outputs))).tolist()
        for (top, left), output in zip(corners, outputs, strict=True):
            region = np.s_[top : top + size[0], left : left + size[1]]
            total[region] += output.astype(dtype, copy=False)
            counts[region] += 1
        total /= np.expand_dims(counts, tuple(range(2, total.ndim)))
        whole = total[: self.node.sizes[image, 0], : self.node.sizes[image, 1]]
        return np.moveaxis(whole, (0, 1), (-2, -1)) if is_planar else whole

    def _stitching(self, outputs: Iterator[Any]) -> Iterator[np.ndarray]:
        for image, (start, stop) in enumerate(itertools.pairwise(self.node.tile_starts.tolist())):
            extra = 1 if stop == len(self) else 0  # detects surplus outputs at the last image
            own = list(itertools.islice(outputs, stop - start + extra))
            if len(own) != stop - start:
                found = "more" if len(own) > stop - start else f"only {start + len(own):,}"
                raise DataError(f"there are {len(self):,} tiles, but stitch got {found} outputs")
            yield self._stitched(image, [*map(as_numpy, own)])

    def stitch(self, outputs: Iterable[Any]) -> Iterator[np.ndarray]:
        """Stitch per-tile outputs into one float array for each image, averaging the overlaps.

        Args:
            outputs: One array per tile, in dataset order, channels-first or channels-last. For
                segmentation pass the logits, since an average of class ids is meaningless.

        >>> tiles = pf.tiles(ds, 20)
        >>> next(tiles.stitch(row["image"] for row in tiles)).shape
        (32, 32, 3)
        """
        if isinstance(outputs, Sized) and len(outputs) != len(self):
            raise DataError(
                f"there are {len(self):,} tiles, but stitch got {len(outputs):,} outputs"
            )
        return self._stitching(iter(outputs))


def _image_sizes(ds: Dataset) -> np.ndarray:
    spec = ds.columns.get(ds.schema.image_key)
    if spec is not None and spec.is_fixed and not spec.planar:
        return np.tile(np.array(spec.shape[:2], np.int64), (len(ds), 1))
    chains = [chain for node in maps_in(ds.node) for chain in node.chains.values()]
    is_moved = any(step.is_geometric for chain in chains for step, _ in chain.steps)
    if spec is None or spec.planar or is_moved or "size" not in ds.node.specs:
        raise ConfigError(
            "tiles needs channels-last images whose sizes are known. Cut the tiles first and map "
            "them afterwards, or cache() the transformed dataset."
        )
    return np.asarray(ds.column("size"))


def tiles(ds: Dataset, size: Size, stride: Size | None = None) -> Tiles:
    """Cut each image into tiles, in row-major order, with its masks, boxes and keypoints.

    The last tile of a row or column is moved inward to fit, and an image that is smaller than a
    tile is padded. The spare column "tile" holds the image's index and the tile's top and left.

    Args:
        size: A tile's side in pixels, or its (height, width).
        stride: The step between tiles in pixels. The default and the maximum is `size`.

    >>> len(pf.tiles(ds, 16, stride=8))
    72
    """
    (ds,) = dataset_list("ds", [ds])
    size = checks.size("size", size)
    stride = size if stride is None else checks.size("stride", stride)
    if np.greater(stride, size).any():
        raise ConfigError(f"stride={stride} is larger than size={size}, which would leave gaps")
    if ds.node.per_batch or ds.schema.views or _TILE_COLUMN in ds.columns:
        raise ConfigError(
            f"tiles needs one image in each row, and no column named {_TILE_COLUMN!r}"
        )
    refuse_stale_geometry(ds.node, ds.schema, "tiles")
    ds = derived(ds, *lookalikes.settled(ds.node, ds.schema, "tiles"))
    spare, alone = ((*names, _TILE_COLUMN) for names in (ds.schema.spare, ds.schema.left_alone))
    schema = ds.schema.replace(spare=spare, left_alone=alone)
    return Tiles(Tiled(ds, _image_sizes(ds), size, stride), schema, ds.info, ds.hints)
