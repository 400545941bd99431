"""The protocol of an op: one compiled step of a chain, declared once beside its kernel.

    class Solarize(NamedTuple):
        threshold: float

    @op(dtypes=BYTES_ONLY)
    def solarize(image: Array, params: Solarize, key: int, out: Array) -> Array: ...

`image` is height x width x bytes per pixel, whatever its dtype, and is never written to. The result
comes from `canvas(out, ...)`, or is the image itself. An op never raises: for an image that it
cannot take it returns `refusal()`. So does a fused op if any of its steps would have, whatever the
later ones are. `key` seeds its random numbers, and is 0 unless it declares `is_random`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types

from pixfeed.kernels.core.compiler import Array, by_address
from pixfeed.kernels.core.kernel import Kernel
from pixfeed.kernels.core.memory import caller
from pixfeed.kernels.core.records import type_of

Box = tuple[int, int, int, int]
# (a, b, c, d, e, f) takes the point (y, x) to (a*y + b*x + c, d*y + e*x + f).
Matrix = tuple[float, float, float, float, float, float]
# The map from input to output, in continuous pixels, and the output's height and width.
Geometry = tuple[Matrix, int, int]

BYTES_ONLY = ("uint8",)
BYTES_OR_FLOATS = ("uint8", "float32")
GREY_OR_RGB = (1, 3)

BYTES, IMAGE = types.uint8[::1], types.uint8[:, :, ::1]
BOX = types.UniTuple(types.int64, 4)
_GEOMETRY = types.Tuple((types.UniTuple(types.float64, 6), types.int64, types.int64))


def _op_signature(params: Any) -> Any:
    return IMAGE(IMAGE, params, types.int64, BYTES)


def _size_signature(result: Any, params: Any) -> Any:
    return result(types.int64, types.int64, params, types.int64)


# A record is passed by address, so one caller serves every kind of record.
call_op = caller(_op_signature(types.intp))
call_footprint = caller(_size_signature(BOX, types.intp))
call_reduction = caller(_size_signature(types.int64, types.intp))
call_geometry = caller(_size_signature(_GEOMETRY, types.intp))


class NoParams(NamedTuple):
    pass


class Op:
    """A kernel and what the planner needs to know about it. See `op` for the fields."""

    # For an op that refuses for reasons of its own: explain(image, address of params, key).
    explain: Callable[[Array, int, int], str] | None = None

    def __init__(
        self,
        function: Any,
        params: type,
        dtypes: tuple[str, ...] | None = None,
        channels: tuple[int, ...] | None = None,
        is_random: bool = False,
        footprint: Any = None,
        geometry: Any = None,
        reduced: Any = None,
        in_place: bool = False,
        tilt: Any = None,
    ) -> None:
        self.name, self.in_place = function.__name__, in_place
        self.params = params
        self.dtypes = dtypes
        self.channels = channels
        self.is_random = is_random
        kind = type_of(params)
        self.kernel = Kernel(function, _op_signature(kind))
        self.footprint = Kernel(footprint, _size_signature(BOX, kind)) if footprint else None
        self.geometry = Kernel(geometry, _size_signature(_GEOMETRY, kind)) if geometry else None
        self.tilt = Kernel(tilt, _size_signature(_GEOMETRY, kind)) if tilt else None
        self.reduction = Kernel(reduced[0], _size_signature(types.int64, kind)) if reduced else None
        self.reduced = Kernel(reduced[1], _op_signature(kind)) if reduced else None

    def __repr__(self) -> str:
        return f"Op({self.name})"


def op(
    *,
    dtypes: tuple[str, ...] | None = None,
    channels: tuple[int, ...] | None = None,
    is_random: bool = False,
    footprint: Any = None,
    geometry: Any = None,
    reduced: tuple[Any, Any] | None = None,
    in_place: bool = False,
    tilt: Any = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Declare an op. The annotation of its `params` argument names its record type.

    Args:
        dtypes: The accepted dtypes. None accepts any, for an op that only moves pixels.
        channels: The accepted channel counts. None accepts any.
        is_random: Whether it reads its key.
        footprint: An entry `(height, width, params, key) -> (top, left, bottom, right)` that covers
            all that it will read, so that a decoder can skip the rest. None is the whole image.
        geometry: For an op that moves pixels, an entry `(height, width, params, key) -> Geometry`.
        reduced: For an op that can work from a JPEG decoded at a smaller scale, two entries. One
            gives the factor (1, 2, 4 or 8) as `footprint` gives its box. The other stands in for
            the op: its image has the full shape, but starts with the smaller one's pixels.
        in_place: Whether its image may already be stored in `out`, so that it changes only a part.
        tilt: For an op with perspective, an entry like `geometry` whose matrix starts with the
            third row of the 3 x 3 map.
    """

    def declare(function: Callable[..., Any]) -> Op:
        params = function.__annotations__["params"]
        return Op(
            by_address(function),
            params,
            dtypes,
            channels,
            is_random,
            footprint,
            geometry,
            reduced,
            in_place,
            tilt,
        )

    return declare
