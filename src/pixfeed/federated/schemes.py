"""The partition schemes. Each returns every row's client, or -1, in one pass with no retries.

Rows arrive shuffled, and `labels` are numbered 0 to classes - 1 with none missing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError

Rng = np.random.RandomState


def _log_gammas(rng: Rng, alpha: float, shape: int | tuple[int, ...]) -> np.ndarray:
    """Sample unnormalised Dirichlet weights, as logarithms so that tiny alphas do not underflow."""
    return np.asarray(
        np.log(rng.standard_gamma(alpha + 1, shape)) + np.log1p(-rng.random_sample(shape)) / alpha
    )


def _softmax(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())


def apportion(rng: Rng, total: int, weights: np.ndarray) -> np.ndarray:
    """Split `total` into whole numbers, each within one of its share of `weights`."""
    ends = np.cumsum(weights, dtype=np.float64)
    ends = np.minimum((ends / ends[-1] * total + rng.random_sample()).astype(np.int64), total)
    return np.asarray(np.diff(ends, prepend=0))


def _even_sizes(total: int, parts: int) -> np.ndarray:
    return np.diff(np.arange(parts + 1) * total // parts)


def _runs(sizes: np.ndarray, rows: int) -> np.ndarray:
    """Assign consecutive runs of these sizes to the clients, and -1 to the remaining rows."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return np.append(owners, np.full(rows - len(owners), -1))


def assign_by_class(labels: np.ndarray, counts: Callable[[int, int], np.ndarray]) -> np.ndarray:
    """Assign each class's rows to clients. `counts(label, rows)` gives each client's number."""
    owners = np.empty(len(labels), np.int64)
    runs = [
        _runs(counts(label, rows), rows) for label, rows in enumerate(np.bincount(labels).tolist())
    ]
    owners[np.argsort(labels, kind="stable")] = np.concatenate(runs)
    return owners


def _check_enough_rows(rows: int, clients: int, each: int, name: str = "min_size") -> int:
    """Return `each`, or raise if there are too few rows to give every client that many."""
    if clients * checks.integer(name, each, 0) > rows:
        raise ConfigError(
            f"{clients} clients x {each} ({name}) = {clients * each} rows are needed, "
            f"but there are {rows}"
        )
    return each


def _equal_sizes(rows: int, clients: int, size: int | None) -> np.ndarray:
    each = 1 if size is None else checks.integer("size", size, 1)
    _check_enough_rows(rows, clients, each, "size")
    return _even_sizes(rows, clients) if size is None else np.full(clients, size)


def iid(rng: Rng, labels: np.ndarray, clients: int, *, size: int | None = None) -> np.ndarray:
    return _runs(_equal_sizes(len(labels), clients, size), len(labels))


def quantity(
    rng: Rng,
    labels: np.ndarray,
    clients: int,
    *,
    sizes: Sequence[int] | None = None,
    alpha: float = 1.0,
    min_size: int = 1,
) -> np.ndarray:
    rows = len(labels)
    if sizes is None:
        spare = rows - clients * _check_enough_rows(rows, clients, min_size)
        shares = _softmax(_log_gammas(rng, checks.positive("alpha", alpha), clients))
        return _runs(min_size + apportion(rng, spare, shares), rows)
    counts = np.array([checks.integer("sizes", size, 0) for size in sizes])
    if len(counts) != clients or counts.sum() > rows:
        raise ConfigError(
            f"sizes has {len(counts)} values that sum to {counts.sum()}, "
            f"for {clients} clients and {rows} rows"
        )
    return _runs(counts, rows)


def dirichlet(
    rng: Rng, labels: np.ndarray, clients: int, *, alpha: float = 0.5, min_size: int = 1
) -> np.ndarray:
    alpha = checks.positive("alpha", alpha)
    least = _check_enough_rows(len(labels), clients, min_size)
    owners = assign_by_class(
        labels, lambda _, rows: apportion(rng, rows, _softmax(_log_gammas(rng, alpha, clients)))
    )
    sizes = np.bincount(owners, minlength=clients)
    short = np.maximum(least - sizes, 0)
    if lacking := int(short.sum()):
        # Larger clients give up runs of rows in proportion to their surplus, which keeps the skew.
        ends = np.cumsum(np.maximum(sizes - least, 0))
        given = np.diff(ends * lacking // ends[-1], prepend=0)
        order = np.argsort(owners, kind="stable")
        ranks = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        owners[order[ranks < np.repeat(given, sizes)]] = np.repeat(np.arange(clients), short)
    return owners


def _fill_clients(
    rng: Rng,
    labels: np.ndarray,
    sizes: np.ndarray,
    preferences: Callable[[], Callable[[np.ndarray], np.ndarray]],
) -> np.ndarray:
    """Fill the clients one at a time, sampling classes by each client's preferences.

    `preferences()` returns a function from the classes that have rows left to their probabilities.
    """
    left = np.bincount(labels)
    table = np.zeros((len(sizes), len(left)), np.int32)
    for client in rng.permutation(len(sizes)).tolist():  # those who come last get what is left
        wanted = int(sizes[client])
        chances = preferences()
        while wanted:  # each round fills the client or uses up a class
            available = np.flatnonzero(left)
            got = np.minimum(rng.multinomial(wanted, chances(available)), left[available])
            table[client, available] += got
            left[available] -= got
            wanted -= int(got.sum())
    return assign_by_class(labels, lambda label, _: table[:, label])


def dirichlet_balanced(
    rng: Rng, labels: np.ndarray, clients: int, *, alpha: float = 0.5, size: int | None = None
) -> np.ndarray:
    alpha = checks.positive("alpha", alpha)
    count = int(labels.max(initial=0)) + 1

    def preferences() -> Callable[[np.ndarray], np.ndarray]:
        logs = _log_gammas(rng, alpha, count)
        return lambda available: _softmax(logs[available])

    return _fill_clients(rng, labels, _equal_sizes(len(labels), clients, size), preferences)


def pachinko(
    rng: Rng,
    labels: np.ndarray,
    clients: int,
    *,
    coarse: np.ndarray,
    alpha: float = 0.1,
    beta: float = 10.0,
    size: int | None = None,
) -> np.ndarray:
    alpha, beta = checks.positive("alpha", alpha), checks.positive("beta", beta)
    groups = int(coarse.max()) + 1
    parents = np.zeros(labels.max() + 1, np.int64)
    parents[labels] = coarse
    if (parents[labels] != coarse).any():
        raise ConfigError("coarse must give each label one coarse label, but some have several")

    def preferences() -> Callable[[np.ndarray], np.ndarray]:
        outer, inner = _log_gammas(rng, alpha, groups), _log_gammas(rng, beta, len(parents))

        def chances(available: np.ndarray) -> np.ndarray:
            own, logs = parents[available], inner[available]
            tops = np.full(groups, -np.inf)
            np.maximum.at(tops, own, logs)
            logs = logs - tops[own]
            return _softmax(outer[own] + logs - np.log(np.bincount(own, np.exp(logs))[own]))

        return chances

    return _fill_clients(rng, labels, _equal_sizes(len(labels), clients, size), preferences)


def shards(rng: Rng, labels: np.ndarray, clients: int, *, shards_per_client: int = 2) -> np.ndarray:
    each = checks.integer("shards_per_client", shards_per_client, 1)
    count = clients * _check_enough_rows(len(labels), clients, each, "shards_per_client")
    owners = np.empty(len(labels), np.int64)
    owners[np.argsort(labels, kind="stable")] = np.repeat(
        rng.permutation(count) // each, _even_sizes(len(labels), count)
    )
    return owners


def classes(rng: Rng, labels: np.ndarray, clients: int, *, k: int = 2) -> np.ndarray:
    sizes = np.bincount(labels)
    k = checks.integer("k", k, 1, len(sizes))
    slots = clients * k
    if slots < len(sizes):
        raise ConfigError(
            f"{clients} clients x {k} (k) = {slots} slots cannot cover {len(sizes)} classes"
        )
    most = np.minimum(sizes, clients)  # the number of clients that each class can go to
    if (room := int(most.sum())) < slots:
        raise ConfigError(
            f"{clients} clients x {k} (k) = {slots} slots each need a row, "
            f"but the classes can fill {room}"
        )
    # Spread the classes over the clients as evenly as their sizes allow. Each client then takes
    # the k classes that still need the most clients.
    priorities = np.concatenate([np.arange(count) + rng.random_sample() for count in most.tolist()])
    holders = np.repeat(np.arange(len(sizes)), most)[np.argsort(priorities, kind="stable")[:slots]]
    wanted = np.bincount(holders, minlength=len(sizes))
    table = np.zeros((clients, len(sizes)), bool)
    for client in range(clients):
        chosen = np.argsort(-wanted - rng.random_sample(len(sizes)) / 2, kind="stable")[:k]
        table[client, chosen] = True
        wanted[chosen] -= 1

    def counts(label: int, rows: int) -> np.ndarray:
        result = np.zeros(clients, np.int64)
        result[table[:, label]] = _even_sizes(rows, int(table[:, label].sum()))
        return result

    return assign_by_class(labels, counts)


def distribution(rng: Rng, labels: np.ndarray, clients: int, *, weights: Any = None) -> np.ndarray:
    """Divide each class in proportion to its column of `weights`, which is clients x classes."""
    table = np.asarray(weights, float) if checks.is_sequence(weights) else np.zeros(0)
    shape = clients, labels.max() + 1
    if table.shape != shape or not (table >= 0).all() or not table.any(0).all():
        raise ConfigError(
            f"weights must be {clients} clients x {shape[1]} classes, none below 0 and "
            f"some above it for each class, but has the shape {table.shape}"
        )
    return assign_by_class(labels, lambda label, rows: apportion(rng, rows, table[:, label]))


def continuous(
    rng: Rng, labels: np.ndarray, clients: int, *, column: Any = None, strictness: float = 1.0
) -> np.ndarray:
    """Sort the rows by a blend of their standardised values and noise, and cut equal runs."""
    share = checks.number("strictness", strictness, 0, 1)
    if column.dtype.kind not in "iufb" or not np.isfinite(column).all():
        raise ConfigError("column must hold a finite number for each row")
    values = (column - column.mean()) / (column.std() or 1)
    order = np.argsort(
        share * values + (1 - share) * rng.standard_normal(len(values)), kind="stable"
    )
    owners = np.empty(len(order), np.int64)
    owners[order] = iid(rng, labels, clients)
    return owners


def grouped(rng: Rng, labels: np.ndarray, clients: int, *, column: Any = None) -> np.ndarray:
    """Give each client all the rows of some consecutive ids, and an equal number of ids."""
    ids, own = np.unique(column, return_inverse=True)
    if len(ids) < clients:
        raise ConfigError(f"clients is {clients}, but the column has only {len(ids)} distinct ids")
    return np.asarray(_runs(_even_sizes(len(ids), clients), len(ids))[own])
