"""Row ordering: shuffles that need no table, weighted sampling and even interleaving."""

import math

import numpy as np

from pixfeed.kernels.core.compiler import Array, entry, f64, i64, u8, u64
from pixfeed.kernels.core.memory import empty_bytes, high_product, recast
from pixfeed.kernels.core.random import below, bits, salted, scramble, uniform

# A Feistel network is measurably biased on so few values, so these use Fisher-Yates.
_SMALL = 1024
_ROUNDS = 4  # each changes both halves


@entry(nogil=False)
def permute(positions: Array, count: int, key: int, rows: Array) -> None:
    """Set rows[i] to the value at positions[i] in the shuffle of range(count) by `key`."""
    if count <= _SMALL:
        table = recast(empty_bytes(8 * count), i64)
        for i in range(count):
            table[i] = i
            j = below(key, i, i + 1)
            table[i], table[j] = table[j], table[i]
        for i in range(len(positions)):
            rows[i] = table[positions[i]]
        return
    # The network permutes a grid just larger than the range. Values outside it are permuted again.
    width = int(math.sqrt(count)) + 1
    height = (count + width - 1) // width
    keys = recast(empty_bytes(16 * _ROUNDS), i64)
    for r in range(2 * _ROUNDS):
        keys[r] = bits(key, r)
    for i in range(len(positions)):
        value = positions[i]
        while True:
            y = i64(u64(value) // u64(width))
            x = value - y * width
            for r in range(_ROUNDS):  # multiplying by a comparison wraps without a branch
                x += high_product(scramble(keys[2 * r] ^ y), width)
                x -= width * (x >= width)
                y += high_product(scramble(keys[2 * r + 1] ^ x), height)
                y -= height * (y >= height)
            value = y * width + x
            if value < count:
                break
        rows[i] = value


@entry(nogil=False)
def permute_within(positions: Array, blocks: Array, sizes: Array, key: int, rows: Array) -> None:
    """Apply `permute` to positions in several blocks, each of which has its own shuffle."""
    start = 0
    for stop in range(1, len(positions) + 1):
        if stop == len(positions) or blocks[stop] != blocks[start]:
            block = blocks[start]
            permute(positions[start:stop], sizes[block], bits(key, block), rows[start:stop])
            start = stop


@entry(nogil=False)
def permute_groups(positions: Array, ends: Array, sizes: Array, keys: Array, rows: Array) -> None:
    """Apply `permute` to runs of positions that end at `ends`, each with its own size and key."""
    start = 0
    for k in range(len(ends)):
        permute(positions[start : ends[k]], sizes[k], keys[k], rows[start : ends[k]])
        start = ends[k]


@entry(nogil=False)
def uniforms(positions: Array, key: int) -> Array:
    """Return one random number in [0, 1) for each position."""
    result = np.empty(len(positions), f64)
    for i in range(len(positions)):
        result[i] = uniform(key, positions[i])
    return result


@entry()
def interleave_sources(shares: Array) -> tuple[Array, Array]:
    """Interleave sources evenly over one period, in proportion to their integer `shares`.

    Returns each turn's source, and how many turns that source has had before.

    This is Tijdeman's rule for the chairman assignment problem: at every point each source is
    less than one turn from its share, so it has exactly its share whenever that is whole.
    """
    period, slack = shares.sum(), max(2, 2 * int(np.count_nonzero(shares)) - 2)
    sources, earlier = np.empty(period, u8), np.empty(period, np.int32)
    served = np.zeros(len(shares), i64)
    for turn in range(period):
        best, soonest = 0, np.inf
        for s in range(len(shares)):
            if ((turn + 1) * shares[s] - served[s] * period) * slack >= period:
                deadline = (served[s] + 1 - 1 / slack) / shares[s]
                if deadline < soonest:
                    best, soonest = s, deadline
        sources[turn], earlier[turn] = best, served[best]
        served[best] += 1
    return sources, earlier


@entry(nogil=False)
def step_keys(counters: Array, key: int, salt: int) -> Array:
    """Return the key that `machine.execute` gives each image at a step with this salt."""
    result = np.empty(len(counters), i64)
    for i in range(len(counters)):
        result[i] = salted(bits(key, counters[i]), salt)
    return result


@entry(nogil=False)
def branch_uniforms(counters: Array, key: int, salt: int) -> Array:
    """Return the random numbers that `machine.execute` uses at a branch with this salt."""
    keys, result = step_keys(counters, key, salt), np.empty(len(counters), f64)
    for i in range(len(counters)):
        result[i] = uniform(keys[i], 0)
    return result
