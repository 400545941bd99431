"""Records of named parameters, which Python writes and compiled code reads by the same names.

A record is declared once, as a NamedTuple. Its annotations give each field's memory layout:

    int, float, bool, an IntEnum     one 8-byte cell
    Range                            two floats
    Bytes, Floats, Image             an array, which is referred to and not copied
    tuple[SomeRecord, ...]           an array of records
    Code                             the address of a kernel
    Cells                            records of any one kind, as plain cells

Packing checks every value against its annotation, and Numba checks every name that is read.
"""

import enum
import functools
import numbers
import struct
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numba import from_dtype, types
from numba.extending import models, register_model

from pixfeed.kernels.codes import Range
from pixfeed.kernels.core.numba_internals import array_layout, pack_array
from pixfeed.kernels.core.simd import builtin


def array_of(dtype: str, axes: int = 1) -> Any:
    """Return the annotation for an array field of any dtype and number of axes."""
    return Annotated[Any, dtype, axes]


# An array may be given as a function, which is called only when the record is packed.
Bytes = Annotated[Any, "uint8", 1]
Floats = Annotated[Any, "float32", 1]
Image = Annotated[Any, "uint8", 3]
Cells = Annotated[Any, "float64", 1, "records"]
Code = Annotated[Any, "code"]  # anything with an `address`, or None for 0

CELL = 8


class RecordType(types.Record):  # type: ignore[misc]
    """A Numba record type that can also hold arrays and enums, which a NumPy dtype cannot."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


register_model(RecordType)(models.RecordModel)


def _field_type(annotation: Any) -> tuple[Any, int]:
    """Return the Numba type of a field and its size in bytes."""
    if annotation == Code:
        return types.int64, CELL
    if typing.get_origin(annotation) is Annotated:
        dtype, axes, *_ = annotation.__metadata__
        return types.Array(from_dtype(np.dtype(dtype)), axes, "C"), array_layout(axes).size
    if annotation == Range:
        return types.UniTuple(types.float64, 2), 2 * CELL
    if typing.get_origin(annotation) is tuple:
        return types.Array(type_of(typing.get_args(annotation)[0]), 1, "C"), array_layout(1).size
    if isinstance(annotation, enum.EnumType):
        return types.IntEnumMember(annotation, types.int64), CELL
    return {int: types.int64, float: types.float64, bool: types.boolean}[annotation], CELL


@functools.cache
def type_of(record: type) -> RecordType:
    fields, offset = [], 0
    for name, annotation in record.__annotations__.items():
        kind, size = _field_type(annotation)
        fields.append((name, {"type": kind, "offset": offset}))
        offset += size
    return RecordType(fields, max(offset, CELL), aligned=True)


class Packed:
    """Records packed at `address` for compiled code. It keeps alive everything they point to."""

    def __init__(self, records: Sequence[Any]) -> None:
        self._held: list[Any] = []
        fields = []
        for record in records:
            for name, annotation in type(record).__annotations__.items():
                try:
                    fields.append(self._field(annotation, getattr(record, name)))
                except (TypeError, struct.error) as error:
                    raise TypeError(f"{type(record).__name__}.{name}: {error}") from None
        self.cells = np.frombuffer(b"".join(fields) or bytes(CELL), np.float64).copy()
        self.address = int(self.cells.ctypes.data)

    def _array(self, array: np.ndarray, owner: Any = None) -> bytes:
        self._held += array, owner
        return pack_array(array)

    def _field(self, annotation: Any, value: Any) -> bytes:
        if annotation == Code:
            self._held.append(value)
            return struct.pack("q", 0 if value is None else value.address)
        if annotation == Cells:
            inner = Packed(value)
            return self._array(inner.cells, inner)
        if typing.get_origin(annotation) is Annotated:
            array = np.ascontiguousarray(value() if callable(value) else value)
            dtype, axes = annotation.__metadata__
            _expect(
                (array.dtype.name, array.ndim) == (dtype, axes), f"{axes} axes of {dtype}", array
            )
            return self._array(array)
        if annotation == Range:
            return struct.pack("2d", *value)
        if typing.get_origin(annotation) is tuple:
            kind = typing.get_args(annotation)[0]
            _expect(all(type(item) is kind for item in value), f"{kind.__name__}s", value)
            inner = Packed(value)
            return self._array(np.frombuffer(inner.cells, type_of(kind).dtype, len(value)), inner)
        wanted = {int: numbers.Integral, float: numbers.Real, bool: bool | np.bool_}
        _expect(isinstance(value, wanted.get(annotation, annotation)), annotation.__name__, value)
        return struct.pack("d", value) if annotation is float else struct.pack("q", int(value))


def _expect(fits: bool, wanted: str, value: Any) -> None:
    if not fits:
        raise TypeError(f"expected {wanted}, not {value!r}")


def reader_of(record: type) -> Callable[[int], Any]:
    """Make `read(address)` for compiled code, which returns the record stored at that address."""
    kind = type_of(record)

    def read(address: Any) -> Any:
        def emit(context: Any, builder: Any, where: Any) -> Any:
            where = context.cast(builder, where, address, types.intp)
            return builder.inttoptr(where, context.get_value_type(kind))

        return kind, emit

    return builtin(read)  # type: ignore[no-any-return]
