"""The transform that runs a user's Numba function inside the fused chain."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, suggest
from pixfeed.data.spec import Spec
from pixfeed.ops.base import Transform
from pixfeed.ops.instructions import Call, Instruction
from pixfeed.ops.windows import within_limit

_DTYPES = ("uint8", "uint16", "int16", "int32", "int64", "float32", "float64")


def _checked_param(name: str, value: Any) -> Any:
    """Convert a parameter to a bool, int, float or array that Numba can take."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    array = np.array(value)  # a copy, so later changes by the caller have no effect
    if not array.ndim or array.dtype.kind not in "biuf" or array.dtype.name == "float16":
        raise ConfigError(f"{name} must be a number or an array of them, not {value!r}")
    return array


@dataclass(frozen=True, init=False, eq=False)
class Compiled(Transform):
    """Run your own Numba function on each image, inside the fused chain and without the GIL.

    Args:
        fn: `fn(image, out, ...)`, with or without `numba.njit`. It reads `image` and fills `out`,
            both height x width x channel. `out` starts as a copy of the image, or as zeros if
            `output` changes its shape or dtype. Each further argument is one of `params`, or `key`,
            which seeds the random functions in `pixfeed.draws`.
        output: How the result differs from the input: a dict with any of the keys "size",
            "channels" and "dtype".
        bounds_check: Raise an error for an out-of-bounds index. With False, such an index can crash
            the process.
        **params: Numbers or arrays to pass to `fn`. New values of the same types do not recompile
            it.

    >>> def lift(image, out, amount):
    ...     out[:] = np.minimum(image, 255 - amount) + amount
    >>> int(ds.map(T.Compiled(lift, amount=40))[0]["image"].min()) >= 40
    True
    """

    fn: Callable[..., Any]
    changes: Mapping[str, Any]
    bounds_check: bool
    params: Mapping[str, Any]

    def __init__(
        self,
        fn: Callable[..., Any],
        /,
        *,
        output: Mapping[str, Any] | None = None,
        bounds_check: bool = True,
        **params: Any,
    ) -> None:
        function = getattr(fn, "py_func", fn)
        if not inspect.isfunction(function) or len(inspect.signature(function).parameters) < 2:
            raise ConfigError(f"fn must be a function fn(image, out, ...), not {fn!r}")
        arguments = dict(list(inspect.signature(function).parameters.items())[2:])
        if unknown := [name for name in params if name == "key" or name not in arguments]:
            name = unknown[0]
            hint = suggest(name, arguments) or " Its own arguments must follow `image` and `out`."
            raise ConfigError(f"{function.__name__} takes no {name!r}.{hint}")
        values = {
            name: params.get(name, it.default) for name, it in arguments.items() if name != "key"
        }
        for name, value in values.items():
            if value is inspect.Parameter.empty:
                raise ConfigError(f"{function.__name__} needs a value for {name!r}: pass {name}=")
        if "random" in function.__code__.co_names and "key" not in arguments:
            raise ConfigError(
                f"{function.__name__} uses `random`, which no seed can repeat. Give it an argument "
                "named `key`, and sample with pixfeed.draws.uniform(key, n)."
            )
        self._set(
            fn=fn,
            changes=_checked_changes(output or {}),
            bounds_check=checks.flag("bounds_check", bounds_check),
            params={name: _checked_param(name, value) for name, value in values.items()},
        )

    @property
    def _arguments(self) -> tuple[str, ...]:
        return tuple(inspect.signature(getattr(self.fn, "py_func", self.fn)).parameters)[2:]

    @property
    def is_random(self) -> bool:
        return "key" in self._arguments

    @property
    def is_geometric(self) -> bool:
        return "size" in self.changes

    def output(self, spec: Spec) -> Spec:
        self._needs(spec, *_DTYPES)
        shape = (
            *self.changes.get("size", spec.shape[:2]),
            self.changes.get("channels", spec.channels),
        )
        dtype = self.changes.get("dtype", spec.dtype)
        same_scale = spec.is_0_to_255 and dtype == spec.dtype
        return within_limit(self, spec.replace(shape=shape, dtype=dtype, is_0_to_255=same_scale))

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels import user
        from pixfeed.kernels.core.numba_internals import NumbaError

        height, width = self.changes.get("size", (0, 0))
        result = self.output(spec)
        forms = (
            user.Form(0, 0, spec.channels, spec.dtype.name),
            user.Form(height, width, result.channels, result.dtype.name),
        )
        fields = tuple((name, user.annotation_for(value)) for name, value in self.params.items())
        op = user.op_for(self.fn, self._arguments, fields, forms, self.bounds_check)
        try:
            _ = op.kernel.address  # compiles now, so that errors are reported by `map`
        except NumbaError as error:
            raise ConfigError(f"Numba cannot compile {self.fn.__name__}: {error}") from error
        return [Call(op, op.params(**self.params), salt)]


def _checked_changes(output: Mapping[str, Any]) -> dict[str, Any]:
    readers: dict[str, Callable[[Any], Any]] = {
        "size": lambda size: checks.size("output's size", size),
        "channels": lambda count: checks.integer("output's channels", count, 1, 4096),
        "dtype": lambda kind: checks.choice(
            "output's dtype", getattr(kind, "__name__", str(kind)), _DTYPES
        ),
    }
    if not isinstance(output, Mapping):
        raise ConfigError(f"output must be a dict of any of {list(readers)}, not {output!r}")
    return {
        key: readers[checks.choice("a key of output", key, readers)](v) for key, v in output.items()
    }
