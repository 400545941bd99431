"""Whether an order's open shards fit in a streamed source's cache, and a rank's share of it."""

import collections
from typing import NamedTuple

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
    needed = collections.Counter[str]()
    for supply, shards in reached.items():
        needed[supply.limit.address] += _largest(supply, shards, len(shards))
        if needed[supply.limit.address] > supply.limit.bytes:
            raise ConfigError(
                f"{why} reads from all {len(shards):,} shards of {supply.name} at once, which "
                f"needs {needed[supply.limit.address]:,} bytes, but {supply.limit}. {remedy}."
            )


class _Need(NamedTuple):
    """What one source of a sampler reads of one supply at a time."""

    supply: Supply
    shards: set[int]
    window: int
    on_host: int  # how many shards this host has open
    on_rank: int


def _require_room_for_windows(needs: list[_Need]) -> None:
    """The supplies all count against one limit."""
    supply, shards, window, on_host, _ = needs[0]
    room = max(int((it.supply.peak - it.supply.kept).max()) for it in needs)
    taken = collections.Counter[Supply]()
    for need in needs:
        taken[need.supply] += _largest(need.supply, need.shards, need.on_host)
    needed = room + sum(min(size, int(own.kept.sum())) for own, size in taken.items())
    if needed > supply.limit.bytes:
        more = f", and takes {room:,} more to fetch one" if room else ""
        if len(needs) > 1:
            more += f", beside the windows of {len(needs) - 1} other source(s)"
        raise ConfigError(
            f"{supply.limit}, but {supply.name} needs {needed:,}: this host has {on_host} "
            f"shard(s) of a window of {window} open, of up to {_largest(supply, shards, 1):,} "
            f"bytes each{more}. Raise the limit, lower the Loader's window=, or pack smaller "
            "shards."
        )


def shares_for(node: Node, sampler: Sampler, shuffle: bool, world_size: int) -> dict[Supply, Share]:
    """Raises ConfigError if the shards that are open at once cannot fit."""
    known = ranks.on_this_host()
    local = min(known or 1, world_size)
    by_limit = collections.defaultdict[str, list[_Need]](list)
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
        needs = [
            _Need(
                supply,
                shards,
                window,
                min(_lanes_of(window, local, world_size), len(shards)),
                len(shards) if reads_all else _lanes_of(window, 1, world_size),
            )
            for supply, shards in reached.items()
        ]
        for need in needs:
            _require_room_for_windows([need])
            by_limit[need.supply.limit.address].append(need)
    shares = collections.defaultdict[Supply, Share](lambda: Share(0, 0))
    for needs in by_limit.values():
        if len(sampler.sources(node)) > 1:  # a mix reads its sources at the same time
            _require_room_for_windows(needs)
        for supply, shards, _, _, own in needs:
            wanted, fair = own + max(own, _LEAST_AHEAD), supply.limit.bytes // len(needs)
            if sampler.blocks:  # ranks read different shards, and may all be on this host
                fair //= local if known else world_size
            most = max(_largest(supply, shards, own), min(_largest(supply, shards, wanted), fair))
            shares[supply] = Share(shares[supply].shards + wanted, shares[supply].bytes + most)
    return dict(shares)
