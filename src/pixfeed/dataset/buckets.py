"""`bucketed`: gives each batch one shape, by aspect ratio or by a column such as latents."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest
from pixfeed.base.memory import Workspace
from pixfeed.base.threads import cpu_count
from pixfeed.data.columns import Column
from pixfeed.data.ragged import ListColumn
from pixfeed.data.spec import Lists, Spec, common_shape
from pixfeed.dataset import access
from pixfeed.dataset.build import dataset_list
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.many_parts import column_behind
from pixfeed.dataset.nodes import Concat, Gathering, Node, Request
from pixfeed.dataset.sampled import Sampled
from pixfeed.dataset.samplers import Epoch, Located, Sampler
from pixfeed.dataset.splitting import permutation
from pixfeed.ops.base import Transform
from pixfeed.ops.framing import Fit
from pixfeed.ops.planner import materialize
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
        rows, sizes = _bucket_order(self, epoch)
        index = rows[positions]
        return index + len(rows) * sizes[positions // self.batch], {"index": index}

    def fingerprint(self, dataset: str) -> str:
        return digest("bucketed", dataset, self.own.astype("<i8"))


@functools.lru_cache(maxsize=4)
def _bucket_order(buckets: Buckets, epoch: Epoch) -> tuple[np.ndarray, np.ndarray]:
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


class ShapeGroups(Sampler):
    """A sampler that batches each group separately, and pads a short batch with repeats."""

    depends_on_batch = is_random = has_fillers = True
    batch_size = world_size = 1
    remainder = "keep"

    def __init__(self, groups: np.ndarray) -> None:
        self.groups, self.counts = groups, np.bincount(groups)

    def __str__(self) -> str:
        return f"{len(self.counts)} shapes"

    def length(self, global_batch: int) -> int:
        spare = 0 if self.remainder == "drop" else global_batch - 1
        return int(((self.counts + spare) // global_batch).sum()) * global_batch

    def for_remainder(self, remainder: str) -> Self:
        made = copy.copy(self)
        made.remainder = remainder
        return made

    def for_batches(self, batch_size: int, world_size: int) -> Self:
        steps = -(-self.counts // (batch_size * world_size))
        if self.remainder == "keep" and (is_short := self.counts < steps * world_size).any():
            raise ConfigError(
                f"remainder='keep' cannot give each of {world_size} ranks a row in every batch of "
                f"a shape that has {self.counts[is_short][0]} rows. Use remainder='pad' or 'drop'."
            )
        made = copy.copy(self)
        made.batch_size, made.world_size = batch_size, world_size
        return made

    def batch_lengths(self, count: int) -> list[int]:
        """Count the real rows in each global batch of a group. "keep" needs one for each rank."""
        size = self.batch_size * self.world_size
        lengths = [size] * (count // size)
        if count % size and self.remainder != "drop":
            lengths.append(count % size)
            if self.remainder == "keep" and (lacking := self.world_size - lengths[-1]) > 0:
                lengths[-2:] = lengths[-2] - lacking, self.world_size
        return lengths

    def fillers(self, epoch: Epoch, positions: np.ndarray) -> np.ndarray:
        return np.asarray(_shape_order(self, epoch)[1][positions])

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        rows = _shape_order(self, epoch)[0][positions]
        return rows, {"index": rows.copy()}

    def fingerprint(self, dataset: str) -> str:
        return digest("shapes", dataset, self.groups.astype("<i8"), self.remainder == "drop")


@functools.lru_cache(maxsize=4)
def _shape_order(sampler: ShapeGroups, epoch: Epoch) -> tuple[np.ndarray, np.ndarray]:
    """Return the row at each position of an epoch, and whether it is padding."""
    count = len(sampler.groups)
    key = epoch.seed, epoch.number
    ranks = sampler.world_size
    rows = permutation(count, "shapes", *key) if epoch.shuffle else np.arange(count)
    rows = rows[np.argsort(sampler.groups[rows], kind="stable")]
    starts, lengths = list[int](), list[int]()
    for end, size in zip(np.cumsum(sampler.counts), sampler.counts.tolist(), strict=True):
        own = sampler.batch_lengths(size)
        starts.extend(end - size + np.cumsum([0, *own])[:-1])
        lengths.extend(own)
    order = permutation(len(starts), "shape order", *key) if epoch.shuffle else slice(None)
    firsts, filled = (np.array(it, np.int64)[order, None] for it in (starts, lengths))
    # The ranks take a global batch's rows in turn, so that a short one is shared evenly.
    positions = np.arange(sampler.batch_size * ranks).reshape(-1, ranks).T.ravel()
    return rows[firsts + np.minimum(positions, filled - 1)].ravel(), (positions >= filled).ravel()


class _Stacked(Node):
    """A node that stacks a list column into one array, since a batch's rows have one shape."""

    def __init__(self, parent: Node, name: str) -> None:
        self._inherit(parent)
        self.name, self.specs = name, parent.specs | {name: None}

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        values = yield self.parents[0], rows, names, request
        column = values.get(self.name)
        if isinstance(column, Lists) and len({row.shape for row in column}) == 1:
            values[self.name] = np.stack(column)
        return values


def _shapes_of(node: Node, name: str) -> np.ndarray:
    """Return each row's shape, from the column's index if it has one, or else by reading it."""
    spec = node.specs[name]
    if spec is not None and spec.is_fixed:
        return np.zeros((node.length, 1), np.int64)
    if behind := column_behind(node, name):
        column, rows = behind
        if isinstance(column, ListColumn):
            lengths = column.offsets.locate(rows)[2][:, None]
            return lengths if column.shapes is None else column.shapes.values(rows)
        if column.spec.is_image:
            return column.sizes(rows, Workspace())

    def shapes(rows: np.ndarray, space: Workspace) -> list[tuple[int, ...]]:
        with access.naming_rows(node, rows):
            values = node.fetch(rows, [name], Request(space))[name]
            return [np.shape(row) for row in materialize(values, space)]

    chunks = access.sweep(node, [name], shapes, cpu_count())
    return np.array([shape for _, some in chunks for shape in some])


def _grouped_by_shape(ds: Dataset, by: str) -> Sampled:
    (by,) = ds._known(by)
    spec = ds.node.specs[by]
    if not len(ds) or (spec is not None and (not spec.shape or spec.dtype.kind == "U")):
        raise ConfigError(f"by must name a column of arrays in a dataset with rows, not {by!r}")
    groups = np.unique(_shapes_of(ds.node, by), axis=0, return_inverse=True)[1].ravel()
    is_list = (spec is None or spec.is_list) and by not in ds.roles  # objects stay lists
    return Sampled(derived(ds, _Stacked(ds.node, by)) if is_list else ds, ShapeGroups(groups))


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
        return _grouped_by_shape(ds, by or "")
    if not checks.is_sequence(sizes) or not len(sizes) or not all(map(checks.is_sequence, sizes)):
        raise ConfigError(f"sizes must be a list of (height, width), not {sizes!r}")
    shapes = [checks.size("sizes", size) for size in sizes]
    checks.choice("crop", crop, ("random", "center"))
    cut = RandomCrop if crop == "random" else CenterCrop
    found = ds.column("size")
    targets = np.array([width / height for height, width in shapes])
    sampler = Buckets(found[:, 1] / found[:, 0], targets)
    return Bucketed([ds.map(Fit(size, filter, cover=True), cut(size)) for size in shapes], sampler)
