"""Column specs, known before any value is read, and the `Lists` type for variable-length rows."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from pixfeed.base.errors import SlotError
from pixfeed.base.lazy import cached_property

# For sizing jobs before any is measured: a side that varies, a list's length, and what a user's
# function returns.
_USUAL_SIDE, _USUAL_ENTRIES = 448, 8
UNKNOWN_BYTES = 1 << 14


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shape and dtype of one example. An image's height and width are None if they vary.

    `shape` is always (height, width, channels) for an image, even if `planar` says that it is
    stored channels-first. `is_0_to_255` says that floats are still on the scale of 0 to 255. In a
    list column (`is_list`), the first axis counts a row's entries and varies in length.
    """

    shape: tuple[Any, ...]
    dtype: np.dtype
    planar: bool = False
    is_0_to_255: bool = False
    is_list: bool = False

    @property
    def kind(self) -> Literal["array", "image", "text", "list"]:
        if self.is_list:
            return "list"
        if self.dtype.kind == "U":
            return "text"
        return "array" if self.is_fixed and not self.is_image else "image"

    @cached_property
    def is_image(self) -> bool:
        return len(self.shape) == 3 and self.dtype.kind not in "OSU" and not self.is_list

    @cached_property
    def is_fixed(self) -> bool:
        return None not in self.shape

    @property
    def channels(self) -> int:
        return int(self.shape[2])

    @property
    def bytes_per_pixel(self) -> int:
        return self.channels * self.dtype.itemsize

    @cached_property
    def array_shape(self) -> tuple[Any, ...]:
        return (self.shape[2], *self.shape[:2]) if self.planar else self.shape

    @cached_property
    def nbytes(self) -> int:
        """The size of one example in bytes, estimated from typical sizes where the shape varies."""
        shape = (_USUAL_ENTRIES, *self.shape[1:]) if self.is_list else self.shape
        return int(math.prod(n or _USUAL_SIDE for n in shape)) * self.dtype.itemsize

    def __getstate__(self) -> dict[str, Any]:
        """Leave out cached properties, since the pickle is hashed to name a packing run."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> "Spec":
        if "dtype" in changes:
            changes["dtype"] = dtype_named(changes["dtype"])
        return dataclasses.replace(self, **changes)

    def sized(self, height: int | None, width: int | None) -> "Spec":
        return self.replace(shape=(height, width, self.channels))

    def to_json(self) -> list[Any]:
        """Serialise a spec as a reader produces it: channels-last, and not scaled."""
        return [self.shape, self.dtype.name, self.is_list]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "Spec":
        shape, dtype, is_list = saved
        return cls(tuple(shape), dtype_named(dtype), is_list=is_list)

    def __str__(self) -> str:
        name = "str" if self.dtype.kind == "U" else self.dtype.name
        sides = ", ".join("?" if n is None else str(n) for n in self.array_shape)
        return f"{name}[{sides}]" if sides else name


def dtype_named(dtype: Any) -> np.dtype:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    return np.dtype(dtype)  # type: ignore[no-any-return]


TEXT = Spec((), np.dtype(str))


def common_shape(shapes: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Return the shape that has None on each axis where these shapes differ."""
    return tuple(sides[0] if len(set(sides)) == 1 else None for sides in zip(*shapes, strict=True))


def looks_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4


class Lists(list[Any]):
    """The rows of a list column: arrays whose first axis varies, or lists of strings.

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
    """Convert a user's rows to one dtype. A bare `[]` takes the other rows' entry shape."""
    arrays = [_as_row(slot, row) for slot, row in enumerate(rows)]
    samples = [(k, a) for k, a in enumerate(arrays) if len(a)]
    samples = samples or [max(enumerate(arrays), key=lambda item: item[1].ndim)]
    first = samples[0][1]
    for slot, array in samples:
        if array.ndim != first.ndim or (array.dtype == object) != (first.dtype == object):
            found, other = (f"{a.dtype}{list(a.shape)}" for a in (array, first))
            raise SlotError(slot, f"it is {found}, but an earlier row is {other}")
    if first.dtype == object:
        return Lists((array.tolist() for array in arrays), list_spec((), TEXT.dtype))
    dtype = np.result_type(*{array.dtype for _, array in samples})
    entry = common_shape({array.shape[1:] for _, array in samples})
    empty = np.empty((0, *(side or 0 for side in entry)), dtype)
    keeps_sides = None in entry  # an image with no object still has a height and a width

    def row_of(array: np.ndarray) -> np.ndarray:
        has_shape = len(array) or (keeps_sides and array.ndim == first.ndim)
        return array.astype(dtype, copy=False) if has_shape else empty

    return Lists(map(row_of, arrays), list_spec(entry, dtype))
