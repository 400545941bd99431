"""Splits a read among parts that lie end to end, and puts their values back together."""

from collections.abc import Iterator

import numpy as np

from pixfeed.base.text import is_text
from pixfeed.dataset.ragged import joined_text
from pixfeed.ops.image_refs import Images, as_image_refs, merge
from pixfeed.ops.lists import Lists, as_lists
from pixfeed.ops.planner import materialize
from pixfeed.ops.spec import Spec
from pixfeed.ops.user import stack_if_alike


def by_part(starts: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Of parts that lie end to end, each that has some rows, their slots, and its own numbers."""
    owners = np.searchsorted(starts, rows, "right") - 1
    order = np.argsort(owners, kind="stable")
    for slots in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        owner = int(owners[slots[0]]) if len(slots) else 0
        yield owner, slots, rows[slots] - starts[owner]


def in_slots(
    name: str, spec: Spec | None, parts: list[tuple[np.ndarray, dict[str, Images]]], count: int
) -> Images:
    """One column of a batch that was read in parts, each with its slots."""
    if spec is not None and spec.is_image:
        return merge([(slots, as_image_refs(values[name], spec)) for slots, values in parts], count)
    order = np.argsort(np.concatenate([slots for slots, _ in parts]))
    made = [materialize(values[name]) for _, values in parts]
    if all(map(is_text, made)):
        return np.asarray(joined_text([*map(np.asarray, made)])[order])
    if spec is not None and spec.is_fixed:
        return np.asarray(np.concatenate(made)[order])
    items = [item for part in made for item in part]
    items = [items[k] for k in order]
    if isinstance(made[0], Lists):
        if spec is None or spec.dtype.kind == "U":
            return as_lists(items) if spec is None else Lists(items, spec)
        return Lists((item.astype(spec.dtype, copy=False) for item in items), spec)
    return stack_if_alike(items) if spec is None else items
