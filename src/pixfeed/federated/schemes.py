"""The partition schemes. Each gives the client of every row, or -1, in one pass with no redrawing.

Rows arrive shuffled, and `labels` are numbered 0 to classes - 1 with none missing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError

Rng = np.random.RandomState


def _log_gammas(rng: Rng, alpha: float, shape: int | tuple[int, ...]) -> np.ndarray:
    """A Dirichlet draw before it is normalised. As logarithms, tiny alphas do not underflow."""
    return np.asarray(
        np.log(rng.standard_gamma(alpha + 1, shape)) + np.log1p(-rng.random_sample(shape)) / alpha
    )


def _softmax(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())


def apportion(rng: Rng, total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers that sum to `total`, each within one of its share."""
    ends = np.cumsum(weights, dtype=np.float64)
    ends = np.minimum((ends / ends[-1] * total + rng.random_sample()).astype(np.int64), total)
    return np.asarray(np.diff(ends, prepend=0))


def _even(total: int, parts: int) -> np.ndarray:
    return np.diff(np.arange(parts + 1) * total // parts)


def _runs(sizes: np.ndarray, rows: int) -> np.ndarray:
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return np.append(owners, np.full(rows - len(owners), -1))


def assign_by_class(labels: np.ndarray, counts: Callable[[int, int], np.ndarray]) -> np.ndarray:
    """`counts(label, rows)` says how many of that class's rows each client gets."""
    owners = np.empty(len(labels), np.int64)
    runs = [
        _runs(counts(label, rows), rows) for label, rows in enumerate(np.bincount(labels).tolist())
    ]
    owners[np.argsort(labels, kind="stable")] = np.concatenate(runs)
    return owners


def _need(rows: int, clients: int, each: int, name: str = "min_size") -> int:
    if clients * checks.integer(name, each, 0) > rows:
        raise ConfigError(
            f"{clients} clients x {each} ({name}) = {clients * each} rows are needed, "
            f"but there are {rows}"
        )
    return each


def _equal_sizes(rows: int, clients: int, size: int | None) -> np.ndarray:
    _need(rows, clients, 1 if size is None else checks.integer("size", size, 1), "size")
    return _even(rows, clients) if size is None else np.full(clients, size)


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
        spare = rows - clients * _need(rows, clients, min_size)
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
    alpha, least = checks.positive("alpha", alpha), _need(len(labels), clients, min_size)
    owners = assign_by_class(
        labels, lambda _, rows: apportion(rng, rows, _softmax(_log_gammas(rng, alpha, clients)))
    )
    sizes = np.bincount(owners, minlength=clients)
    if lacking := int((short := np.maximum(least - sizes, 0)).sum()):
        # The others give in proportion to what they can spare, in runs, which keeps the skew.
        ends = np.cumsum(np.maximum(sizes - least, 0))
        gifts = np.diff(ends * lacking // ends[-1], prepend=0)
        order = np.argsort(owners, kind="stable")
        ranks = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        owners[order[ranks < np.repeat(gifts, sizes)]] = np.repeat(np.arange(clients), short)
    return owners


def _filled(
    rng: Rng,
    labels: np.ndarray,
    sizes: np.ndarray,
    preferences: Callable[[], Callable[[np.ndarray], np.ndarray]],
) -> np.ndarray:
    """Clients draw in turn by their preferences, a function of which classes have rows left."""
    left = np.bincount(labels)
    table = np.zeros((len(sizes), len(left)), np.int32)
    for client in rng.permutation(len(sizes)).tolist():  # those who come last get what is left
        wanted, chances = int(sizes[client]), preferences()
        while wanted:  # each round fills the client or uses up a class
            alive = np.flatnonzero(left)
            got = np.minimum(rng.multinomial(wanted, chances(alive)), left[alive])
            table[client, alive] += got
            left[alive] -= got
            wanted -= int(got.sum())
    return assign_by_class(labels, lambda label, _: table[:, label])


def dirichlet_balanced(
    rng: Rng, labels: np.ndarray, clients: int, *, alpha: float = 0.5, size: int | None = None
) -> np.ndarray:
    alpha, count = checks.positive("alpha", alpha), int(labels.max(initial=0)) + 1

    def preferences() -> Callable[[np.ndarray], np.ndarray]:
        logs = _log_gammas(rng, alpha, count)
        return lambda alive: _softmax(logs[alive])

    return _filled(rng, labels, _equal_sizes(len(labels), clients, size), preferences)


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
    parents, groups = np.zeros(labels.max() + 1, np.int64), int(coarse.max()) + 1
    parents[labels] = coarse
    if (parents[labels] != coarse).any():
        raise ConfigError("coarse must give each label one coarse label, but some have several")

    def preferences() -> Callable[[np.ndarray], np.ndarray]:
        outer, inner = _log_gammas(rng, alpha, groups), _log_gammas(rng, beta, len(parents))

        def chances(alive: np.ndarray) -> np.ndarray:
            own, logs, tops = parents[alive], inner[alive], np.full(groups, -np.inf)
            np.maximum.at(tops, own, logs)
            logs = logs - tops[own]
            return _softmax(outer[own] + logs - np.log(np.bincount(own, np.exp(logs))[own]))

        return chances

    return _filled(rng, labels, _equal_sizes(len(labels), clients, size), preferences)


def shards(rng: Rng, labels: np.ndarray, clients: int, *, shards_per_client: int = 2) -> np.ndarray:
    each = checks.integer("shards_per_client", shards_per_client, 1)
    count = clients * _need(len(labels), clients, each, "shards_per_client")
    owners = np.empty(len(labels), np.int64)
    owners[np.argsort(labels, kind="stable")] = np.repeat(
        rng.permutation(count) // each, _even(len(labels), count)
    )
    return owners


def classes(rng: Rng, labels: np.ndarray, clients: int, *, k: int = 2) -> np.ndarray:
    sizes = np.bincount(labels)
    k = checks.integer("k", k, 1, len(sizes))
    places = clients * k
    if places < len(sizes):
        raise ConfigError(
            f"{clients} clients x {k} (k) = {places} places cannot cover {len(sizes)} classes"
        )
    if (room := int(np.minimum(sizes, clients).sum())) < places:
        raise ConfigError(
            f"{clients} clients x {k} (k) = {places} places each need a row, "
            f"but the classes can fill {room}"
        )
    # Classes have as equal numbers of holders as their sizes allow; clients take the neediest.
    turns = np.concatenate(
        [np.arange(min(size, clients)) + rng.random_sample() for size in sizes.tolist()]
    )
    holders = np.repeat(np.arange(len(sizes)), np.minimum(sizes, clients))[
        np.argsort(turns, kind="stable")[:places]
    ]
    wanted = np.bincount(holders, minlength=len(sizes))
    table = np.zeros((clients, len(sizes)), bool)
    for client in range(clients):
        chosen = np.argsort(-wanted - rng.random_sample(len(sizes)) / 2, kind="stable")[:k]
        table[client, chosen] = True
        wanted[chosen] -= 1

    def counts(label: int, rows: int) -> np.ndarray:
        result = np.zeros(clients, np.int64)
        result[table[:, label]] = _even(rows, int(table[:, label].sum()))
        return result

    return assign_by_class(labels, counts)


def distribution(rng: Rng, labels: np.ndarray, clients: int, *, weights: Any = None) -> np.ndarray:
    """`weights` is clients x classes, and each class is shared out in its column's proportions."""
    table = np.asarray(weights, float) if checks.is_sequence(weights) else np.zeros(0)
    if (
        table.shape != (clients, labels.max() + 1)
        or not (table >= 0).all()
        or not table.any(0).all()
    ):
        raise ConfigError(
            f"weights must be {clients} clients x {labels.max() + 1} classes, none below 0 and "
            f"some above it for each class, but has the shape {table.shape}"
        )
    return assign_by_class(labels, lambda label, rows: apportion(rng, rows, table[:, label]))


def continuous(
    rng: Rng, labels: np.ndarray, clients: int, *, column: Any = None, strictness: float = 1.0
) -> np.ndarray:
    """Equal runs of the rows, sorted by a blend of their standardised values and normal noise."""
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
    """Each client gets all the rows of some consecutive ids, and as many ids as the others."""
    ids, own = np.unique(column, return_inverse=True)
    if len(ids) < clients:
        raise ConfigError(f"clients is {clients}, but the column has only {len(ids)} distinct ids")
    return np.asarray(_runs(_even(len(ids), clients), len(ids))[own])
