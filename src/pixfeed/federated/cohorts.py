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

# A round's memory serves a later one once nothing refers to it.
_POOL = BufferPool(2, PREFETCH_BYTES)


def _fill(place: Batch, ds: Dataset, count: int, size: int, seed: int, round: int) -> None:
    """Write one client's first `count` rows into its place, and zeros after them."""
    image = place.get(ds.schema.image_key)
    unused = [image[:count]] if image is not None and _is_made_at_once(ds) else []

    def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        fits = unused and (unused[0].shape, unused[0].dtype) == (shape, dtype)
        return unused.pop() if fits else np.empty(shape, dtype)

    for step, batch in enumerate(
        inline_batches(in_passes(ds, count), size, seed, round, "keep", allocate)
    ):
        for name in place.keys() - batch.keys():
            place[name][:] = 0
        for name in batch.keys() & place.keys():  # copying an array onto itself costs nothing
            place[name][step * size :][: len(batch[name])] = batch[name]
    for values in place.values():
        values[count:] = 0
    place["mask"][:count] = True


def _is_made_at_once(ds: Dataset) -> bool:
    """Whether the only array of the image's shape that a batch needs is the image's own."""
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
    """See `Clients.cohort`. `whole` gives the columns' shapes if no client has a row."""
    batch_size = checks.integer("batch_size", batch_size, 1)
    if epochs is None:
        epochs = checks.integer("steps (which epochs=None needs)", steps, 1) * batch_size
    counts = [len(ds) * checks.integer("epochs", epochs, 1) for ds in datasets]
    enough = -(-max(counts, default=0) // batch_size)
    steps = enough if steps is None else checks.integer("steps", steps, 1)
    room, sample = steps * batch_size, next((ds for ds in datasets if len(ds)), whole)
    stacked = {
        name: _POOL.allocate((len(datasets), room, *values.shape[1:]), values.dtype)
        for name, values in next(inline_batches(Sampled(sample[:1]), 1, seed, round, "pad")).items()
        if isinstance(values, np.ndarray) and not is_text(values)  # others cannot go into vmap
    }
    for k, (ds, count) in enumerate(zip(datasets, counts, strict=True)):
        place = {name: values[k] for name, values in stacked.items()}
        size = batch_size if ds.node.per_batch else room or 1
        _fill(place, ds, min(count, room), size, seed, round)
    shape = len(datasets), steps, batch_size
    return {name: values.reshape(*shape, *values.shape[2:]) for name, values in stacked.items()}
