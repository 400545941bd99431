"""A client's batches, as FedJAX cuts them. All run inline."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.memory import Allocate
from pixfeed.base.text import is_text
from pixfeed.dataset.access import check_files
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.sampled import Sampled
from pixfeed.dataset.samplers import Passes
from pixfeed.loader.batches import BatchBuilder, refuse_clash
from pixfeed.loader.frameworks import Output
from pixfeed.loader.schedule import Remainder, Schedule
from pixfeed.loader.state import Cursor

Batch = dict[str, np.ndarray]
_ENDLESS = 1 << 62
_NUMPY = Output(None)


def inline_batches(
    data: Sampled,
    batch_size: int,
    seed: int,
    round: int = 0,
    remainder: Remainder = "keep",
    allocate: Allocate = np.empty,
) -> Iterator[Batch]:
    """One epoch of a Loader, less the state and threads, which a small client cannot repay."""
    size = checks.integer("batch_size", batch_size, 1)
    schedule = Schedule(data.sampler.length(size), size, 0, 1, remainder)
    builder = BatchBuilder(data, schedule, checks.seed(seed), False, _NUMPY, allocate)
    check_files(data.dataset.node, mapped_too=False)  # reading checks those
    jobs = builder.jobs(Cursor(checks.integer("round", round, 0)), False, None)
    return itertools.chain.from_iterable(map(builder.make, jobs))


def in_passes(ds: Dataset, count: int) -> Sampled:
    return Sampled(ds, Passes(len(ds), count))


def batches(
    ds: Dataset, batch_size: int, *, drop_remainder: bool = False, seed: int = 0
) -> Iterator[Batch]:
    """In order; the last may be short.

    Args:
        ds: A dataset.
        batch_size: Rows in a batch.
        drop_remainder: Whether a short last batch is left out.
        seed: Fixes the draws.

    >>> [len(batch["label"]) for batch in pf.federated.batches(ds, 5)]
    [5, 3]
    """
    return inline_batches(
        Sampled(ds), batch_size, seed, remainder="drop" if drop_remainder else "keep"
    )


def bucket_size(rows: int, batch_size: int, buckets: int) -> int:
    """The smallest of batch_size, its half, its quarter... (`buckets` in all) that holds `rows`."""
    return min(size for k in range(min(buckets, 64)) if (size := batch_size >> k) >= rows)


def _with_empty_rows(values: Any, count: int) -> Any:
    if isinstance(values, list):
        return values + [values[0][:0]] * count
    dtype = str if is_text(values) else values.dtype
    return np.concatenate([values, np.zeros((count, *values.shape[1:]), dtype)])


def zero_padded(batch: Batch, size: int, mask: str) -> Batch:
    rows = len(next(iter(batch.values())))
    if rows < size:
        batch = {name: _with_empty_rows(values, size - rows) for name, values in batch.items()}
    return batch | {mask: np.arange(size) < rows}


def padded_batches(
    ds: Dataset, batch_size: int, *, buckets: int = 1, seed: int = 0
) -> Iterator[Batch]:
    """In order, each with a boolean "mask". The last is padded with zeros.

    With several `buckets` it is padded only to the smallest of batch_size / 2**k that holds it.

    Args:
        ds: A dataset.
        batch_size: Rows in a batch.
        buckets: How many sizes the last batch may have.
        seed: Fixes the draws.

    >>> [int(batch["mask"].sum()) for batch in pf.federated.padded_batches(ds, 5)]
    [5, 3]
    """
    checks.integer("buckets", buckets, 1)
    refuse_clash(ds, "mask")
    return (
        zero_padded(batch, bucket_size(len(batch["index"]), batch_size, buckets), "mask")
        for batch in batches(ds, batch_size, seed=seed)
    )


def step_count(
    rows: int, batch_size: int, epochs: int | None, steps: int | None, drop_remainder: bool
) -> int:
    batch_size = checks.integer("batch_size", batch_size, 1)
    count = _ENDLESS // batch_size if steps is None else checks.integer("steps", steps, 0)
    if epochs is not None:
        whole, tail = divmod(rows * checks.integer("epochs", epochs, 0), batch_size)
        count = min(count, whole + (tail > 0 and not drop_remainder))
    return count if rows else 0


def shuffle_repeat_batches(
    ds: Dataset,
    batch_size: int,
    *,
    epochs: int | None = 1,
    steps: int | None = None,
    drop_remainder: bool = False,
    seed: int = 0,
    round: int = 0,
) -> Iterator[Batch]:
    """Full batches over shuffled passes, for `epochs` or `steps`, whichever ends first.

    With neither, it has no end. An empty client gives nothing. Each `round` draws anew.

    Args:
        ds: A dataset.
        batch_size: Rows in a batch.
        epochs: Passes over the rows.
        steps: The number of batches.
        drop_remainder: Whether a short last batch is left out.
        seed: Fixes the draws.
        round: The round, each of which draws anew.

    >>> len(list(pf.federated.shuffle_repeat_batches(ds, 4, epochs=3)))
    6
    """
    count = step_count(len(ds), batch_size, epochs, steps, drop_remainder)
    return inline_batches(in_passes(ds, count * batch_size), batch_size, seed, round)
