"""Whether an order's open shards fit in a streamed source's cache, and a rank's share of it."""

import collections

import numpy as np

from pixfeed.base.errors import ConfigError, warn
from pixfeed.dataset.blocks import runs_of
from pixfeed.dataset.nodes import Node
from pixfeed.dataset.samplers import Sampler
from pixfeed.dataset.streamed import Streamed, Supply
from pixfeed.loader import ranks
from pixfeed.loader.lookahead import Share

_LEAST_AHEAD = 4  # shards


def _reached(node: Node) -> tuple[dict[Supply, set[int]], bool]:
    """The shards that a view reads, and whether its own order jumps about among them."""
    runs, found = runs_of(node), collections.defaultdict(set)
    for leaf, rows in node.descend(runs.rows(runs.starts[:-1])):
        if isinstance(leaf, Streamed):
            found[leaf.supply].update(leaf.shards_of(rows))
    return found, runs.table is not None


def _largest(supply: Supply, shards: set[int], count: int) -> int:
    return int(np.sort(supply.kept[list(shards)])[::-1][:count].sum())


def _lanes_of(window: int, ranks: int, world_size: int) -> int:
    """The most lanes that so many neighbouring ranks read. Unevenly dealt, they share some."""
    is_even = window % world_size == 0 and world_size.bit_count() == 1
    return min(window, window * ranks // world_size + (0 if is_even else 2))


def refuse_scattered(node: Node, why: str, remedy: str) -> None:
    """For an order that reads from all shards at once."""
    if node.is_streamed:
        _require_room_for_all(_reached(node)[0], why, remedy)


def _require_room_for_all(reached: dict[Supply, set[int]], why: str, remedy: str) -> None:
    for supply, shards in reached.items():
        if (needed := _largest(supply, shards, len(shards))) > supply.limit:
            raise ConfigError(
                f"{why} reads from all {len(shards):,} shards of {supply.name} at once, which take "
                f"{needed:,} bytes, but cache_limit is {supply.limit:,}. {remedy}."
            )


def shares_for(node: Node, sampler: Sampler, shuffle: bool, world_size: int) -> dict[Supply, Share]:
    """Raises ConfigError if the shards that are open at once cannot fit."""
    known = ranks.on_this_host()
    local, shares = min(known or 1, world_size), dict[Supply, Share]()
    for number, source in enumerate(sampler.sources(node)):
        reached, is_scattered = _reached(source)
        window = sampler.blocks[number].window if sampler.blocks else 1
        reads_all = not sampler.blocks and (shuffle or sampler.is_random or is_scattered)
        if reads_all:
            why = "shuffle=True" if shuffle else "this order"
            _require_room_for_all(reached, why, 'Use shuffle="blocks", or raise the limit')
        if reached and sampler.blocks and world_size > window * local:
            warn(
                f"{world_size} ranks share a window of {window} shards, so hosts fetch the same "
                "shards. Set window= to a multiple of the number of hosts."
            )
        for supply, shards in reached.items():
            on_host = min(_lanes_of(window, local, world_size), len(shards))
            room = int((supply.peak - supply.kept).max())
            if (needed := _largest(supply, shards, on_host) + room) > supply.limit:
                more = f", and takes {room:,} more to fetch one" if room else ""
                raise ConfigError(
                    f"cache_limit is {supply.limit:,} bytes, but {supply.name} needs {needed:,}: "
                    f"this host has {on_host} shard(s) of a window of {window} open, of up to "
                    f"{_largest(supply, shards, 1):,} bytes each{more}. Raise the limit, lower "
                    "the Loader's window=, or pack smaller shards."
                )
            own = len(shards) if reads_all else _lanes_of(window, 1, world_size)
            wanted = own + max(own, _LEAST_AHEAD)
            # Unless the launcher says otherwise, all ranks may be sharing this cache.
            fair = supply.limit // (local if known else world_size)
            fair = fair if sampler.blocks else supply.limit  # ranks then read the same shards
            most = max(_largest(supply, shards, own), min(_largest(supply, shards, wanted), fair))
            before = shares.get(supply, Share(0, 0))
            shares[supply] = Share(before.shards + wanted, before.bytes + most)
    return shares
