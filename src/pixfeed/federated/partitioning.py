"""Partitioning of a dataset into clients."""

import inspect
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, suggest
from pixfeed.base.hashing import frozen_rng
from pixfeed.dataset.build import dataset_list
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.labels import labels_of
from pixfeed.federated import schemes
from pixfeed.federated.clients import Clients, counts_by_class, grouped

SCHEMES = (
    "iid",
    "dirichlet",
    "dirichlet_balanced",
    "shards",
    "classes",
    "pachinko",
    "quantity",
    "column",
    "grouped",
    "distribution",
    "continuous",
)


def _column(ds: Dataset, option: str, given: Any) -> np.ndarray:
    values = ds.column(given) if isinstance(given, str) else np.asarray(given)
    if values.shape != (len(ds),):
        raise ConfigError(
            f"{option} must name a column, or be an array, "
            f"with one value for each of {len(ds)} rows"
        )
    return values


def _clients_from_owners(ds: Dataset, ids: list[str], owners: np.ndarray) -> Clients:
    """Make clients from each row's client number. Rows with -1 are left out."""
    rows = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    return grouped(ds, ids, np.bincount(owners[rows], minlength=len(ids)), rows)


def _by_column(ds: Dataset, clients: int | None, *, column: Any = None) -> Clients:
    found, owners = np.unique(_column(ds, "column", column), return_inverse=True)
    if clients not in (None, len(found)):
        raise ConfigError(f"clients is {clients}, but the column has {len(found)} distinct ids")
    return _clients_from_owners(ds, [str(value) for value in found.tolist()], owners)


def _owners_like(
    rng: schemes.Rng, ds: Dataset, labels: np.ndarray, values: np.ndarray, like: Clients
) -> np.ndarray:
    """Divide each class as `like` divides it, or by client size if `like` lacks the class."""
    table = counts_by_class(like, ds)
    sizes = np.array([*like.sizes.values()])
    if not sizes.any():
        raise ConfigError("like has no rows")

    def counts(code: int, rows: int) -> np.ndarray:
        shares = table.get(values[code], sizes)
        return schemes.apportion(rng, rows, shares if shares.any() else sizes)

    return schemes.assign_by_class(labels, counts)


def partition(
    ds: Dataset,
    scheme: str | None = None,
    *,
    clients: int | None = None,
    seed: int = 0,
    like: Clients | None = None,
    **options: Any,
) -> Clients:
    """Split a dataset into disjoint clients "0", "1", and so on.

    Every row is used, unless `size` or `sizes` asks for fewer.

    The schemes and their options are "iid" (size), "dirichlet" (alpha, min_size),
    "dirichlet_balanced" (alpha, size), "shards" (shards_per_client), "classes" (k), "pachinko"
    (coarse, alpha, beta, size), "quantity" (sizes, or alpha and min_size), "column" (column, whose
    values become the ids), "grouped" (column), "distribution" (weights) and "continuous" (column,
    strictness).

    Args:
        like: Clients whose ids and mix of labels are copied, in place of a scheme. This makes a
            test set for a training partition.

    >>> pf.federated.partition(ds, "iid", clients=2).sizes
    {'0': 4, '1': 4}
    """
    (ds,) = dataset_list("ds", [ds])
    if like is not None:
        if not isinstance(like, Clients) or options or clients not in (None, len(like)):
            raise ConfigError(
                "like must be Clients, and takes no other options or number of clients"
            )
        scheme, clients = "like", len(like)
    else:
        checks.choice("scheme", scheme, SCHEMES)
        function: Any = _by_column if scheme == "column" else getattr(schemes, scheme or "")
        known = inspect.getfullargspec(function).kwonlyargs
        if unknown := options.keys() - known:
            option = min(unknown)
            raise ConfigError(
                f"{scheme!r} has no option {option!r}, only {known}.{suggest(option, known)}"
            )
        if scheme == "column":
            return _by_column(ds, clients, **options)
    for name in ("sizes", "weights"):
        if clients is None and checks.is_sequence(options.get(name)):
            clients = len(options[name])
    count = checks.integer("clients", clients, 1)
    rng = frozen_rng("partition", checks.seed(seed))
    if not len(ds):
        raise ConfigError(f"ds has 0 rows for {count} clients")
    order = rng.permutation(len(ds))
    if scheme in ("iid", "quantity", "grouped", "continuous"):  # these ignore the labels
        labels = np.zeros(len(ds), int)
    else:
        labels = labels_of(ds, f"scheme {scheme!r}")
    values, labels = np.unique(labels[order], return_inverse=True)
    if scheme in ("grouped", "continuous"):
        options["column"] = _column(ds, "column", options.get("column"))[order]
    if scheme == "pachinko":
        coarse = _column(ds, "coarse", options.get("coarse", "coarse_label"))
        options["coarse"] = np.unique(coarse[order], return_inverse=True)[1]
    owners = np.empty(len(ds), np.int64)
    if like is not None:
        owners[order] = _owners_like(rng, ds, labels, values, like)
        return _clients_from_owners(ds, list(like), owners)
    owners[order] = function(rng, labels, count, **options)
    return _clients_from_owners(ds, [str(k) for k in range(count)], owners)
