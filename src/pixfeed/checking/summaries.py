"""Summaries of a dataset: class counts, image sizes and channel statistics."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.base.progress import progress
from pixfeed.base.threads import cpu_count
from pixfeed.data.roles import fill_of, name_of
from pixfeed.dataset import access
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Request
from pixfeed.ops.planner import materialize
from pixfeed.ops.values import ToFloat

# Sizes and masks need each file to be opened, so a larger dataset's come from a sample.
SIZES_SAMPLED, MASKS_SAMPLED = 5000, 1000
_CHUNK_ROWS = 16
_COMMONEST_SIZES = 10
_NO_LABEL = -1


def _sample_values(ds: Dataset, name: str, most: int) -> Iterator[np.ndarray]:
    """Yield a column's values for a sample of rows, skipping files that cannot be read."""
    sample = access.sample_rows(ds.node, most)
    waiting = np.array_split(sample, len(sample) // _CHUNK_ROWS + 1)
    while waiting:
        rows = waiting.pop()
        try:
            yield from materialize(ds.node.fetch(rows, [name], Request(Workspace()))[name])
        except SlotError as error:
            if len(rows) > 1:
                waiting.append(np.delete(rows, error.slot))


def image_sizes(ds: Dataset) -> dict[str, Any] | None:
    """Return the minimum, median and maximum height and width, and the commonest sizes."""
    spec = ds.columns.get(ds.schema.image_key)
    if spec is not None and spec.is_image and spec.is_fixed:
        sizes = collections.Counter({tuple(spec.shape[:2]): len(ds)})
    elif "size" in ds.node.specs and "size" not in (*ds.columns, *ds.spare):
        sizes = collections.Counter(
            tuple(it.tolist()) for it in _sample_values(ds, "size", SIZES_SAMPLED)
        )
    else:
        return None
    if not sizes.total():
        return None
    every = np.array([*sizes] if len(sizes) == 1 else [*sizes.elements()])
    least, median, most = np.percentile(every, [0, 50, 100], axis=0).round().astype(int).tolist()
    commonest = {f"{h} x {w}": count for (h, w), count in sizes.most_common(_COMMONEST_SIZES)}
    return {
        "rows": sizes.total(),
        "min": least,
        "median": median,
        "max": most,
        "commonest": commonest,
    }


def _counts_by_name(found: Sequence[np.ndarray], names: Sequence[str]) -> dict[str, int]:
    """Count each class by name in arrays of class ids, including classes that never occur."""
    counts = dict.fromkeys(range(len(names)), 0)
    if filled := [some for some in found if len(some)]:
        values, times = np.unique(np.concatenate(filled), return_counts=True)
        counts |= dict(zip(values.tolist(), times.tolist(), strict=True))
    known = dict(enumerate(names)) | {_NO_LABEL: "(no label)"}
    spellings = collections.Counter(names)
    # ImageNet has two classes called "crane".
    known |= {k: f"{name} ({k})" for k, name in enumerate(names) if spellings[name] > 1}
    return {known.get(value, str(value)): count for value, count in counts.items()}


def class_counts(ds: Dataset) -> Iterator[tuple[str, str, dict[str, int]]]:
    """Yield the name, the unit counted, and the count per class for each column of classes."""
    if ds.node.is_streamed:
        return
    for name, spec in ds.columns.items():
        role = ds.roles.get(name)
        names = ds.classes_of(name) or ()
        if spec is None or spec.is_image or not len(ds):
            continue
        if role is not None and name_of(role) == "mask":
            found = [np.unique(mask) for mask in _sample_values(ds, name, MASKS_SAMPLED)]
            found = [ids[ids != fill_of(role)] if fill_of(role) else ids for ids in found]
            sampled = f", of {len(found):,} sampled" if len(ds) > MASKS_SAMPLED else ""
            yield name, f"images{sampled}", _counts_by_name(found, names)
        elif name in (ds.schema.label_key, "box_labels") and len(spec.shape) <= 1:
            with contextlib.suppress(DataError):
                values = ds.column(name)
                if spec.is_list:
                    yield name, "boxes" if role else "images", _counts_by_name(values, names)
                elif not spec.shape and spec.dtype.kind in "iuU":
                    yield name, "images", _counts_by_name([values], names)
                elif spec.shape and np.isin(values, (0, 1)).all():  # tags
                    yield name, "images", _counts_by_name([np.nonzero(values)[1]], names)


def channel_statistics(ds: Dataset) -> dict[str, list[float]]:
    """Return each channel's mean and standard deviation, on the scale that Normalize takes."""
    name = ds.schema.image_key
    floats = ds.map(ToFloat())
    axis = 0 if getattr(floats.columns[name], "planar", False) else -1

    def sums(rows: np.ndarray, space: Workspace) -> np.ndarray:
        with access.naming_rows(floats.node, rows):
            images = materialize(floats.node.fetch(rows, [name], Request(space))[name], space)
        flat = np.hstack([np.moveaxis(it, axis, 0).reshape(it.shape[axis], -1) for it in images])
        counts = np.full(len(flat), flat.shape[1])
        return np.array([counts, flat.sum(1, float), np.square(flat).sum(1, float)])

    found = []
    with progress("Measuring", len(ds)) as advance:
        for rows, some in access.sweep(floats.node, [name], sums, cpu_count()):
            found.append(some)
            advance(len(rows))
    count, total, squares = np.sum(found, axis=0)
    mean = total / count
    std = np.sqrt(np.maximum(squares / count - mean**2, 0))
    return {"mean": mean.tolist(), "std": std.tolist()}
