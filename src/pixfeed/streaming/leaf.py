"""The dataset node whose shards are fetched only when they are read.

A read holds one shard at a time and copies its rows out. So no batch keeps a shard in the cache,
and a read can always finish once there is room for one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError, at_slots
from pixfeed.base.memory import Workspace
from pixfeed.data.image_refs import ImageRefs, Images
from pixfeed.data.spec import Lists, Spec
from pixfeed.dataset.build import common_spec
from pixfeed.dataset.nodes import Node, Request, Specs, StreamedLeaf, Values, by_part, in_slots
from pixfeed.dataset.samplers import Sampler
from pixfeed.streaming import prefetch
from pixfeed.streaming.shard_source import ReadTicket, ShardSource


def _fits(found: Spec | None, wanted: Spec | None) -> bool:
    try:
        return found == wanted or common_spec([wanted, found]) == wanted
    except ValueError:
        return False


def _own_copy(values: Images, spec: Spec | None, space: Workspace) -> Images:
    if isinstance(values, ImageRefs):
        copied = values.copied()
        space.charge(copied.owner[0].nbytes)
        return copied
    if spec is None or spec.dtype.kind == "U":
        return values
    if isinstance(values, Lists):
        return Lists((row.astype(spec.dtype) for row in values), spec)
    return values.astype(spec.dtype, copy=False) if isinstance(values, np.ndarray) else values


class Streamed(StreamedLeaf):
    def __init__(self, source: ShardSource, specs: Specs) -> None:
        self.shard_source, self.specs = source, specs
        self.shard_rows = source.rows.tolist()
        self.starts = np.append(0, np.cumsum(source.rows))
        self.length = int(self.starts[-1])

    def prefetcher(self, top: Node, sampler: Sampler, shuffle: bool, world_size: int) -> Any:
        return prefetch.Prefetcher(top, sampler, shuffle, world_size)

    def refuse_scattered(self, top: Node, why: str, remedy: str) -> None:
        prefetch.require_room_for_all(prefetch.shards_reached(top)[0], why, remedy)

    def shards_of(self, rows: np.ndarray) -> list[int]:
        """Return the shards that hold these rows, in order of first use, as `read` takes them."""
        return list(dict.fromkeys((np.searchsorted(self.starts, rows, "right") - 1).tolist()))

    def _from(self, shard: int, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        source = self.shard_source
        ticket = request.ticket or ReadTicket()
        with source.holding(shard, ticket):
            node = source.opened(shard, ticket.stopped)
            for name in names:
                if name not in node.specs or not _fits(node.specs[name], self.specs[name]):
                    raise DataError(
                        f"{source.address(shard)} has {node.specs.get(name) or 'nothing'} for "
                        f"{name!r}, but the dataset was opened with {self.specs[name]}. If shards "
                        "differ, `pixfeed index` finds what they have in common. Pixels of more "
                        "than 8 bits need dtype=."
                    )
            found = node.fetch(rows, names, Request(Workspace()))
            values: dict[str, Any] = {
                name: _own_copy(found[name], self.specs[name], request.space) for name in names
            }
            del found, node  # the last references to its maps
        if "path" in values and self.specs["path"] and self.specs["path"].kind == "text":
            values["path"] = source.located(shard, values["path"])
        return values

    def read(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Values:
        parts = []
        for shard, slots, own in sorted(
            by_part(self.starts, rows), key=lambda it: it[1][:1].tolist()
        ):
            with at_slots(slots):
                parts.append((slots, self._from(shard, own, names, request)))
        return {name: in_slots(name, self.specs[name], parts, len(rows)) for name in names}

    def own_origin(self, row: int) -> str:
        (shard,) = self.shards_of(np.array([row]))
        return f"{self.shard_source.address(shard)}, row {row - self.starts[shard]} of the shard"
