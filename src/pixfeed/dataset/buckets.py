"""`bucketed`: aspect-ratio bucketing, in which each batch has its own image size."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest
from pixfeed.data.columns import Column
from pixfeed.data.spec import Spec, common_shape
from pixfeed.dataset.build import dataset_list
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.nodes import Concat
from pixfeed.dataset.sampled import Sampled
from pixfeed.dataset.samplers import Epoch, Located, Sampler
from pixfeed.dataset.shape_groups import grouped_by_shape
from pixfeed.dataset.splitting import permutation
from pixfeed.ops.base import Transform
from pixfeed.ops.framing import Fit
from pixfeed.ops.resampling import FilterName
from pixfeed.ops.windows import CenterCrop, RandomCrop


class Buckets(Sampler):
    """A sampler over a concatenation of copies of the dataset, one copy for each size.

    A global batch has one size on all ranks. Rows that do not fill a batch of their own bucket are
    pooled, sorted by aspect ratio, and cut into batches that take their middle row's size.
    """

    depends_on_batch = is_random = True
    batch = world_size = 1

    def __init__(self, ratios: np.ndarray, targets: np.ndarray) -> None:
        """Assign rows to buckets, given width / height of the rows and of the target sizes."""
        self.ratios = ratios
        order = np.argsort(targets, kind="stable")
        middles = (targets[order][1:] + targets[order][:-1]) / 2
        self.own = order[np.searchsorted(middles, ratios)]
        self.targets = targets

    def length(self, global_batch: int) -> int:
        return len(self.own)

    def for_batches(self, batch_size: int, world_size: int) -> Self:
        made = copy.copy(self)
        made.batch, made.world_size = batch_size * world_size, world_size
        return made

    def padding(self, positions: np.ndarray, length: int) -> np.ndarray:
        return np.asarray(np.minimum(positions, length - 1))

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        rows, sizes = _epoch_order(self, epoch)
        index = rows[positions]
        return index + len(rows) * sizes[positions // self.batch], {"index": index}

    def fingerprint(self, dataset: str) -> str:
        return digest("bucketed", dataset, self.own.astype("<i8"))


@functools.lru_cache(maxsize=4)
def _epoch_order(buckets: Buckets, epoch: Epoch) -> tuple[np.ndarray, np.ndarray]:
    """Return an epoch's rows in order, and the bucket of each global batch."""
    own, size = buckets.own, buckets.batch
    key = epoch.seed, epoch.number
    rows = permutation(len(own), "buckets", *key) if epoch.shuffle else np.arange(len(own))
    rows = rows[np.argsort(own[rows], kind="stable")]
    counts = np.bincount(own)
    positions = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    is_left = positions >= np.repeat(counts // size * size, counts)
    pool = rows[is_left][np.argsort(buckets.ratios[rows[is_left]], kind="stable")]
    rows = np.concatenate([rows[~is_left], pool])
    whole, tail = np.split(rows, [len(rows) // size * size])
    batches = whole.reshape(-1, size)
    if epoch.shuffle:
        batches = batches[permutation(len(batches), "bucket order", *key)]
    sizes = np.append(own[batches[:, size // 2]], own[tail[len(tail) // 2 :][:1]])
    if len(batches) and 0 < len(tail) < buckets.world_size:
        # The last step borrows rows from the one before, so the two must share a size.
        nearest = np.abs(buckets.targets[sizes[:-1]] - buckets.targets[sizes[-1]]).argmin()
        batches[[nearest, -1]] = batches[[-1, nearest]]
        sizes[[nearest, -2]] = sizes[[-2, nearest]]
        sizes[-1] = sizes[-2]
    return np.concatenate([batches.ravel(), tail]), sizes


def _covering(specs: Sequence[Spec | None]) -> Spec | None:
    known = [spec for spec in specs if spec is not None]
    if len(known) < len(specs):
        return None
    return known[0].replace(shape=common_shape(spec.shape for spec in known))


class _Copies(Concat):
    def loose_columns(self) -> Iterator[tuple[Column, np.ndarray]]:
        return self.parents[0].loose_columns()  # the others have the same files

    def own_fingerprint(self, parents: Sequence[str]) -> str:
        return parents[0]


class Bucketed(Sampled):
    """A dataset whose batches each have one image size. `bucketed` returns one."""

    def __init__(self, parts: Sequence[Dataset], sampler: Sampler) -> None:
        self._parts = parts
        nodes = [part.node for part in parts]
        specs = {name: _covering([node.specs[name] for node in nodes]) for name in nodes[0].specs}
        super().__init__(derived(parts[0], _Copies(nodes, specs)), sampler)

    def __repr__(self) -> str:
        return f"Bucketed({len(self._parts[0])} rows, {len(self._parts)} sizes)"

    def map(self, *transforms: Transform | Sequence[Transform], seed: int | None = None) -> Self:
        """Apply transforms after the resize and the crop, keeping the same batches.

        Args:
            transforms: Transforms, or lists of them, applied in order.
            seed: Gives each row the same random parameters in every epoch.

        >>> flipped = pf.bucketed(ds, [(16, 24), (24, 16)]).map(T.RandomFlip())
        """
        return type(self)([part.map(*transforms, seed=seed) for part in self._parts], self.sampler)


def bucketed(
    ds: Dataset,
    sizes: Sequence[Sequence[int]] | None = None,
    *,
    by: str | None = None,
    crop: Literal["random", "center"] = "random",
    filter: FilterName = "bicubic",
) -> Sampled:
    """Group rows into aspect-ratio buckets for a `Loader`, so each batch has one of `sizes`.

    Each image is assigned the size with the nearest aspect ratio, resized to cover it, and cropped.
    Rows that do not fill a batch of their own size share one with rows of a similar aspect ratio.
    Every row is served once per epoch.

    Args:
        ds: A dataset whose "size" column gives its images' aspect ratios.
        sizes: The (height, width) of each bucket, in pixels.
        by: Instead of `sizes`, the name of a column. Rows are grouped by its shape, with no
            resizing. Each group's last batch follows the Loader's `remainder`.
        crop: Whether the crop is at a random position or centred.
        filter: The interpolation filter for resizing.

    >>> pf.Loader(pf.bucketed(ds, [(16, 16), (12, 24)]), 4).peek()["image"].shape
    (4, 16, 16, 3)
    """
    (ds,) = dataset_list("ds", [ds])
    if (sizes is None) == (by is None):
        raise ConfigError(
            "bucketed takes either sizes, to resize images, or by=, to group by shape"
        )
    if sizes is None:
        return grouped_by_shape(ds, by or "")
    if not checks.is_sequence(sizes) or not len(sizes) or not all(map(checks.is_sequence, sizes)):
        raise ConfigError(f"sizes must be a list of (height, width), not {sizes!r}")
    shapes = [checks.size("sizes", size) for size in sizes]
    checks.choice("crop", crop, ("random", "center"))
    cut = RandomCrop if crop == "random" else CenterCrop
    found = ds.column("size")
    sampler = Buckets(
        found[:, 1] / found[:, 0], np.array([width / height for height, width in shapes])
    )
    return Bucketed([ds.map(Fit(size, filter, cover=True), cut(size)) for size in shapes], sampler)
