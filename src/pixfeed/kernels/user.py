"""Wraps a user's Numba function as an op. These are compiled in each process, never cached."""

import functools
import types as python_types
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import is_jitted

from pixfeed.kernels.core.compiler import Array, u8
from pixfeed.kernels.core.memory import address, array_at, canvas, copy_bytes, recast, refusal
from pixfeed.kernels.core.numba_internals import option_of, read_field
from pixfeed.kernels.core.op import Op
from pixfeed.kernels.core.records import array_of, reader_of, type_of
from pixfeed.kernels.core.simd import builtin


class Form(NamedTuple):
    """The shape and dtype of a user function's input or output. A size of 0 means the input's."""

    height: int
    width: int
    channels: int
    dtype: str


def annotation_for(value: Any) -> Any:
    return array_of(value.dtype.name, value.ndim) if isinstance(value, np.ndarray) else type(value)


def _recompiled(function: Any, bounds_check: bool, done: dict[Any, Any]) -> Any:
    """Recompile a user's function with our options, along with their Numba functions it calls."""
    plain = getattr(function, "py_func", function)
    if plain not in done:
        scope = dict(plain.__globals__)
        cells = [python_types.CellType(cell.cell_contents) for cell in plain.__closure__ or ()]
        copy = python_types.FunctionType(plain.__code__, scope, None, plain.__defaults__, (*cells,))
        fastmath = option_of(function, "fastmath")
        done[plain] = numba.njit(boundscheck=bounds_check, fastmath=fastmath)(copy)

        def checked(value: Any) -> Any:
            is_users = is_jitted(value) and not value.py_func.__module__.startswith("pixfeed.")
            return _recompiled(value, bounds_check, done) if is_users else value

        scope.update(
            {name: checked(scope[name]) for name in plain.__code__.co_names if name in scope}
        )
        for cell in cells:
            cell.cell_contents = checked(cell.cell_contents)
    return done[plain]


def _arguments(record: type, names: tuple[str, ...]) -> Any:
    """Make `arguments(params, key)`, which returns the named fields. "key" names the key itself."""
    kind = type_of(record)
    result = types.Tuple([types.int64 if name == "key" else kind.typeof(name) for name in names])

    def arguments(*_: Any) -> Any:
        def emit(context: Any, builder: Any, params: Any, key: Any) -> Any:
            field = functools.partial(read_field, context, builder, kind, params)
            values = [key if name == "key" else field(name) for name in names]
            return context.make_tuple(builder, result, values)

        return result, emit

    return builtin(arguments)


@builtin
def _read_only(array: Any) -> Any:
    """Return a read-only view of an array that does not own its memory."""
    return array.copy(readonly=True), lambda context, builder, value: value


@functools.cache
def op_for(
    function: Any,
    arguments: tuple[str, ...],
    fields: tuple[tuple[str, Any], ...],
    forms: tuple[Form, Form],
    bounds_check: bool,
) -> Op:
    """Make the op that calls `function(image, out, *arguments)`, given its input and output forms.

    Each argument is "key" or one of the `fields`, which are (name, annotation) pairs.
    """
    record: Any = NamedTuple("Params", list(fields))  # type: ignore[misc]
    inner = _recompiled(function, bounds_check, {})
    unpack = _arguments(record, arguments)
    source, target = forms
    tall = target.height
    wide = target.width
    channels_in = source.channels
    channels_out = target.channels
    dtype_in, dtype_out = np.dtype(source.dtype).type, np.dtype(target.dtype).type
    pixel_bytes = target.channels * np.dtype(target.dtype).itemsize
    same_form = source == target
    params_at = reader_of(record)

    @numba.njit  # type: ignore[untyped-decorator]
    def call(image: Array, params: Any, key: int, result: Array) -> None:
        (height, width, _), (rows, columns, _) = image.shape, result.shape
        given = _read_only(array_at(address(image), dtype_in, height, width, channels_in))
        made = array_at(address(result), dtype_out, rows, columns, channels_out)
        inner(given, made, *unpack(params, key))

    @numba.njit  # type: ignore[untyped-decorator]
    def raises(image: Array, params: Any, key: int, result: Array) -> bool:
        try:
            call(image, params, key, result)
        except Exception:
            return True
        return False

    def run(image: Array, params: Any, key: int, out: Array) -> Array:
        result = canvas(out, tall or image.shape[0], wide or image.shape[1], pixel_bytes)
        if same_form:
            copy_bytes(image, 0, result, 0, image.size)
        else:
            recast(result, u8)[:] = 0
        return refusal() if raises(image, params, key, result) else result

    @numba.njit  # type: ignore[untyped-decorator]
    def call_at(image: Array, params: int, key: int, result: Array) -> None:
        call(image, params_at(params), key, result)

    def explain(image: Array, params: int, key: int) -> str:
        """Run the function again from Python, where its exception is visible, and describe that."""
        result = np.zeros((tall or image.shape[0], wide or image.shape[1], pixel_bytes), np.uint8)
        try:
            call_at(image, params, key, image.copy() if same_form else result)
        except Exception as error:
            return f"Compiled({function.__name__}) raised {type(error).__name__}: {error}"
        return f"Compiled({function.__name__}) raised an exception"

    made = Op(numba.njit(run), record, (source.dtype,), is_random="key" in arguments)
    made.explain = explain
    return made
