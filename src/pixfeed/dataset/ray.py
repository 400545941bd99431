"""Converts a dataset to Ray Data. Workers must see its files at the same paths."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pixfeed.base.errors import require
from pixfeed.dataset.access import chunks

if TYPE_CHECKING:
    from pixfeed.dataset.dataset import Dataset


def ray_tasks(count: int, task: Callable[[Any, int], Iterator[dict[str, Any]]], shared: Any) -> Any:
    """Return a Ray dataset of the blocks that `task(shared, k)` yields, with one task per k."""
    require("ray.data", "Ray Data", "'ray[data]'")
    import ray

    numbers = ray.data.range(count, override_num_blocks=max(count, 1))
    numbers.context.execution_options.preserve_order = True
    handle = ray.put(shared)

    def run(batch: dict[str, np.ndarray]) -> Iterator[dict[str, Any]]:
        for number in batch["id"].tolist():
            yield from task(ray.get(handle), number)

    return numbers.map_batches(run, batch_size=None)


def _block(shared: tuple["Dataset", list[range]], number: int) -> Iterator[dict[str, Any]]:
    dataset, parts = shared
    part = dataset[parts[number].start : parts[number].stop]
    if dataset.node.is_fixed(dataset.schema.names):
        yield part.read()
    else:
        examples = list(part)
        yield {name: [example[name] for example in examples] for name in dataset.columns}


def to_ray(dataset: "Dataset") -> Any:
    parts = [range(rows[0], rows[-1] + 1) for rows in chunks(dataset.node, dataset.schema.names)]
    return ray_tasks(len(parts), _block, (dataset, parts))
