"""Some rows of a list column."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pixfeed.base.errors import SlotError
from pixfeed.ops.spec import TEXT, Spec


class Lists(list[Any]):
    """For each row an array whose first axis varies, or a list of strings.

    Its own type keeps it from being taken for images of mixed sizes, and stacked.
    """

    def __init__(self, rows: Iterable[Any], spec: Spec) -> None:
        super().__init__(rows)
        self.spec = spec

    def copy(self) -> "Lists":
        return Lists((row.copy() for row in self), self.spec)


def list_spec(entry: tuple[int | None, ...], dtype: Any) -> Spec:
    return Spec((None, *entry), np.dtype(dtype), is_list=True)


def _as_row(slot: int, row: Any) -> np.ndarray:
    try:
        is_words = isinstance(row, list | tuple) and row and all(isinstance(v, str) for v in row)
        array = np.array(row, object) if is_words else np.asarray(row)
    except (ValueError, TypeError):
        raise SlotError(slot, "its entries differ in shape") from None
    if array.dtype.kind in "UO" and array.ndim == 1 and all(isinstance(v, str) for v in array):
        return array.astype(object)
    if array.ndim == 0 or array.dtype.kind in "SUO":
        raise SlotError(slot, f"it is {row!r:.60}, not a list of numbers or of strings")
    return array


def as_lists(rows: Sequence[Any]) -> Lists:
    """Rows as a user gave them, with one dtype. A bare `[]` takes the others' shape of entry."""
    arrays = [_as_row(slot, row) for slot, row in enumerate(rows)]
    telling = [(k, a) for k, a in enumerate(arrays) if len(a)]
    telling = telling or [max(enumerate(arrays), key=lambda item: item[1].ndim)]
    first = telling[0][1]
    for slot, array in telling:
        if array.ndim != first.ndim or (array.dtype == object) != (first.dtype == object):
            found, other = (f"{a.dtype}{list(a.shape)}" for a in (array, first))
            raise SlotError(slot, f"it is {found}, but an earlier row is {other}")
    if first.dtype == object:
        return Lists((array.tolist() for array in arrays), list_spec((), TEXT.dtype))
    dtype = np.result_type(*{array.dtype for _, array in telling})
    entries = {array.shape[1:] for _, array in telling}
    entry = tuple(
        sides[0] if len(set(sides)) == 1 else None for sides in zip(*entries, strict=True)
    )
    empty = np.empty((0, *(side or 0 for side in entry)), dtype)
    keeps_sides = None in entry  # an image with no object still has a height and a width

    def row_of(array: np.ndarray) -> np.ndarray:
        has_shape = len(array) or (keeps_sides and array.ndim == first.ndim)
        return array.astype(dtype, copy=False) if has_shape else empty

    return Lists(map(row_of, arrays), list_spec(entry, dtype))
