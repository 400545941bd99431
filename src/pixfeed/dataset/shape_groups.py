"""Implements `bucketed(by=)`, which batches rows whose column, such as latents, has one shape."""

import copy
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import digest
from pixfeed.base.memory import Workspace
from pixfeed.base.threads import cpu_count
from pixfeed.data.ragged import ListColumn
from pixfeed.data.spec import Lists
from pixfeed.dataset import access
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.many_parts import column_behind
from pixfeed.dataset.nodes import Gathering, Node, Request
from pixfeed.dataset.sampled import Sampled
from pixfeed.dataset.samplers import Epoch, Located, Sampler
from pixfeed.dataset.splitting import permutation
from pixfeed.ops.planner import materialize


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
        return np.asarray(_epoch_order(self, epoch)[1][positions])

    def locate(self, epoch: Epoch, positions: np.ndarray) -> Located:
        rows = _epoch_order(self, epoch)[0][positions]
        return rows, {"index": rows.copy()}

    def fingerprint(self, dataset: str) -> str:
        return digest("shapes", dataset, self.groups.astype("<i8"), self.remainder == "drop")


@functools.lru_cache(maxsize=4)
def _epoch_order(sampler: ShapeGroups, epoch: Epoch) -> tuple[np.ndarray, np.ndarray]:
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
        values = access.fetch(node, rows, [name], Request(space))[name]
        with access.naming_rows(node, rows):
            return [np.shape(row) for row in materialize(values, space)]

    return np.array(
        [it for _, some in access.sweep(node, [name], shapes, cpu_count()) for it in some]
    )


def grouped_by_shape(ds: Dataset, by: str) -> Sampled:
    (by,) = ds._known(by)
    spec = ds.node.specs[by]
    if not len(ds) or (spec is not None and (not spec.shape or spec.dtype.kind == "U")):
        raise ConfigError(f"by must name a column of arrays in a dataset with rows, not {by!r}")
    groups = np.unique(_shapes_of(ds.node, by), axis=0, return_inverse=True)[1].ravel()
    is_list = (spec is None or spec.is_list) and by not in ds.roles  # objects stay lists
    return Sampled(derived(ds, _Stacked(ds.node, by)) if is_list else ds, ShapeGroups(groups))
