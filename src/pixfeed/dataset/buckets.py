"""`bucketed`: batches that each have one size, chosen by their images' proportions."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest
from pixfeed.data.columns import Column
from pixfeed.data.spec import Spec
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
    """Its rows count through a copy of the dataset for each size, laid end to end.

    A global batch has one size on all ranks. The rows that fill no batch of their own bucket are
    pooled, sorted by proportions, and cut into batches that take their middle row's size.
    """

    depends_on_batch = is_random = True
    batch = world_size = 1

    def __init__(self, ratios: np.ndarray, targets: np.ndarray) -> None:
        """Each has widths over heights: of the rows, and of the sizes."""
        self.ratios, order = ratios, np.argsort(targets, kind="stable")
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
        rows, sizes = _arranged(self, epoch)
        index = rows[positions]
        return index + len(rows) * sizes[positions // self.batch], {"index": index}

    def fingerprint(self, dataset: str) -> str:
        return digest("bucketed", dataset, self.own.astype("<i8"))


@functools.lru_cache(maxsize=4)
def _arranged(buckets: Buckets, epoch: Epoch) -> tuple[np.ndarray, np.ndarray]:
    """An epoch's rows in order, and each global batch's size."""
    own, size, key = buckets.own, buckets.batch, (epoch.seed, epoch.number)
    rows = permutation(len(own), "buckets", *key) if epoch.shuffle else np.arange(len(own))
    rows = rows[np.argsort(own[rows], kind="stable")]
    counts = np.bincount(own)
    places = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    is_left = places >= np.repeat(counts // size * size, counts)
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
    sides = zip(*(spec.shape for spec in known), strict=True)
    return known[0].replace(shape=tuple(some[0] if len(set(some)) == 1 else None for some in sides))


class _Copies(Concat):
    def loose_columns(self) -> Iterator[tuple[Column, np.ndarray]]:
        return self.parents[0].loose_columns()  # the others have the same files

    def own_fingerprint(self, parents: Sequence[str]) -> str:
        return parents[0]


class Bucketed(Sampled):
    """Batches of one size each. Made by `bucketed`."""

    def __init__(self, parts: Sequence[Dataset], sampler: Sampler) -> None:
        self._parts, nodes = parts, [part.node for part in parts]
        specs = {name: _covering([node.specs[name] for node in nodes]) for name in nodes[0].specs}
        super().__init__(derived(parts[0], _Copies(nodes, specs)), sampler)

    def __repr__(self) -> str:
        return f"Bucketed({len(self._parts[0])} rows, {len(self._parts)} sizes)"

    def map(self, *transforms: Transform | Sequence[Transform], seed: int | None = None) -> Self:
        """The same batches, with these transforms after the resize and the crop.

        Args:
            transforms: Transforms, or lists of them, in order.
            seed: Fixes the draws.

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
    """For a Loader: batches that each have one of `sizes`, with every row once an epoch.

    An image goes to the size whose width over height is nearest its own, is resized to cover it,
    and is cropped. Rows that fill no batch of their own size share one with their neighbours.

    Args:
        ds: A dataset, whose "size" column says what its images' proportions are.
        sizes: Heights and widths.
        by: In place of `sizes`, a column by whose shape the rows are grouped, with no resizing.
            Each group's last batch follows the Loader's `remainder`.
        crop: Where the crop lies.
        filter: How pixels are interpolated.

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
    cut = (
        RandomCrop if checks.choice("crop", crop, ("random", "center")) == "random" else CenterCrop
    )
    found = ds.column("size")
    sampler = Buckets(
        found[:, 1] / found[:, 0], np.array([width / height for height, width in shapes])
    )
    return Bucketed([ds.map(Fit(size, filter, cover=True), cut(size)) for size in shapes], sampler)
