"""A client's batches, cut as FedJAX cuts them and built on the calling thread."""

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
    """Yield one epoch as a Loader would, without its state and threads, which cost too much."""
    size = checks.integer("batch_size", batch_size, 1)
    schedule = Schedule(data.sampler.length(size), size, 0, 1, remainder)
    builder = BatchBuilder(data, schedule, checks.seed(seed), False, _NUMPY, allocate)
    check_files(data.dataset.node, mapped_too=False)  # mapped files are checked when read
    jobs = builder.jobs(Cursor(checks.integer("round", round, 0)), False, None)
    return itertools.chain.from_iterable(map(builder.make, jobs))


def in_passes(ds: Dataset, count: int) -> Sampled:
    return Sampled(ds, Passes(len(ds), count))


def batches(
    ds: Dataset, batch_size: int, *, drop_remainder: bool = False, seed: int = 0
) -> Iterator[Batch]:
    """Yield the rows in order, in batches. The last is short, or dropped with `drop_remainder`.

    >>> [len(batch["label"]) for batch in pf.federated.batches(ds, 5)]
    [5, 3]
    """
    return inline_batches(
        Sampled(ds), batch_size, seed, remainder="drop" if drop_remainder else "keep"
    )


def bucket_size(rows: int, batch_size: int, buckets: int) -> int:
    """Return the smallest batch_size / 2**k, for k below `buckets`, that holds `rows`."""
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
    """Yield the rows in order, in batches with a boolean "mask". The last is padded with zeros.

    With several `buckets` it is padded only to the smallest of batch_size / 2**k that holds it.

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
        if tail and not drop_remainder:
            whole += 1
        count = min(count, whole)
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
    """Yield full batches over shuffled passes, until `epochs` or `steps` runs out.

    If both are None, the batches never end. An empty client yields nothing.

    Args:
        drop_remainder: Drop the rows that do not fill a last batch, instead of filling it from the
            next pass.
        round: Each round has its own order and random parameters.

    >>> len(list(pf.federated.shuffle_repeat_batches(ds, 4, epochs=3)))
    6
    """
    count = step_count(len(ds), batch_size, epochs, steps, drop_remainder)
    return inline_batches(in_passes(ds, count * batch_size), batch_size, seed, round)
