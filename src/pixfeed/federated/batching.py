"""A client's batches, as FedJAX cuts them. All run inline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.hashing import key_of
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Shuffle
from pixfeed.dataset.sampling import Epoch, Stream
from pixfeed.loader.loader import Loader

Batch = dict[str, np.ndarray]
_ENDLESS = 1 << 62


def inline(data: Dataset | Stream, batch_size: int, **options: Any) -> Loader:
    return Loader(data, batch_size, threads=0, distributed=False, **options)


class Repeated(Stream):
    """`rows` positions, in passes over the dataset that are each shuffled anew."""

    def __init__(self, dataset: Dataset, rows: int) -> None:
        super().__init__(dataset)
        self._rows = rows

    def _length(self, global_batch: int) -> int:
        return self._rows

    def _locate(
        self, epoch: Epoch, positions: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        count, first = len(self.dataset), int(positions[0])
        rows = positions % count
        for number in range(first // count, int(positions[-1]) // count + 1):
            part = slice(max(number * count - first, 0), (number + 1) * count - first)
            rows[part] = Shuffle(count, key_of("pass", epoch.seed, epoch.number, number)).at(
                rows[part]
            )
        return rows, {"index": rows.copy()}


def batches(
    ds: Dataset, batch_size: int, *, drop_remainder: bool = False, seed: int = 0
) -> Iterator[Batch]:
    """In order; the last may be short."""
    return iter(inline(ds, batch_size, seed=seed, remainder="drop" if drop_remainder else "keep"))


def bucket_size(rows: int, batch_size: int, buckets: int) -> int:
    """The smallest of batch_size, its half, its quarter... (`buckets` in all) that holds `rows`."""
    return min(size for k in range(min(buckets, 64)) if (size := batch_size >> k) >= rows)


def zero_padded(batch: Batch, size: int, mask: str) -> Batch:
    rows = len(next(iter(batch.values())))
    if rows < size:
        batch = {
            k: np.concatenate([v, np.zeros_like(v, shape=(size - rows, *v.shape[1:]))])
            for k, v in batch.items()
        }
    return batch | {mask: np.arange(size) < rows}


def padded_batches(
    ds: Dataset, batch_size: int, *, buckets: int = 1, seed: int = 0
) -> Iterator[Batch]:
    """In order, each with a boolean "mask". The last is padded with zeros.

    With several `buckets` it is padded only to the smallest of batch_size / 2**k that holds it.
    """
    checks.integer("buckets", buckets, 1)
    inline(ds, batch_size, remainder="pad")  # refuses a column that is already named "mask"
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
    """
    count = step_count(len(ds), batch_size, epochs, steps, drop_remainder)
    loader = inline(Repeated(ds, count * batch_size), batch_size, seed=seed)
    loader.set_epoch(checks.integer("round", round, 0))
    return iter(loader)
