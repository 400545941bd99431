"""All of a round's batches as [clients, steps, batch, ...] arrays."""

from collections.abc import Sequence

import numpy as np

from pixfeed.base import checks
from pixfeed.base.text import is_text
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.sampled import Sampled
from pixfeed.federated.batching import Batch, in_passes, inline_batches
from pixfeed.loader.batches import PREFETCH_BYTES
from pixfeed.loader.buffers import BufferPool

# A later round reuses a round's buffers once nothing refers to them.
_POOL = BufferPool(2, PREFETCH_BYTES)


def _fill(out: Batch, ds: Dataset, count: int, size: int, seed: int, round: int) -> None:
    """Write one client's first `count` rows into `out`, and zeros after them."""
    image = out.get(ds.schema.image_key)
    unused = [image[:count]] if image is not None and _can_write_in_place(ds) else []

    def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if unused and (unused[0].shape, unused[0].dtype) == (shape, dtype):
            return unused.pop()
        return np.empty(shape, dtype)

    for step, batch in enumerate(
        inline_batches(in_passes(ds, count), size, seed, round, "keep", allocate)
    ):
        for name in out.keys() - batch.keys():
            out[name][:] = 0
        for name in batch.keys() & out.keys():  # copying an array onto itself costs nothing
            out[name][step * size :][: len(batch[name])] = batch[name]
    for values in out.values():
        values[count:] = 0
    out["mask"][:count] = True


def _can_write_in_place(ds: Dataset) -> bool:
    """Check that a batch needs only one image-shaped array, which can then be the output itself."""
    spec = ds.node.specs[ds.schema.image_key]
    return (
        spec is not None
        and not ds.node.per_batch
        and sum(other is None or other.is_image for other in ds.columns.values()) == 1
    )


def cohort(
    datasets: Sequence[Dataset],
    whole: Dataset,
    batch_size: int,
    round: int,
    steps: int | None,
    epochs: int | None,
    seed: int,
) -> Batch:
    """Implement `Clients.cohort`. `whole` gives the columns' shapes if no client has a row."""
    batch_size = checks.integer("batch_size", batch_size, 1)
    if epochs is None:
        epochs = checks.integer("steps (which epochs=None needs)", steps, 1) * batch_size
    counts = [len(ds) * checks.integer("epochs", epochs, 1) for ds in datasets]
    enough = -(-max(counts, default=0) // batch_size)
    steps = enough if steps is None else checks.integer("steps", steps, 1)
    capacity = steps * batch_size
    sample = next((ds for ds in datasets if len(ds)), whole)
    stacked = {
        name: _POOL.allocate((len(datasets), capacity, *values.shape[1:]), values.dtype)
        for name, values in next(inline_batches(Sampled(sample[:1]), 1, seed, round, "pad")).items()
        if isinstance(values, np.ndarray) and not is_text(values)  # others cannot go into vmap
    }
    for k, (ds, count) in enumerate(zip(datasets, counts, strict=True)):
        out = {name: values[k] for name, values in stacked.items()}
        size = batch_size if ds.node.per_batch else capacity or 1
        _fill(out, ds, min(count, capacity), size, seed, round)
    shape = len(datasets), steps, batch_size
    return {name: values.reshape(*shape, *values.shape[2:]) for name, values in stacked.items()}
