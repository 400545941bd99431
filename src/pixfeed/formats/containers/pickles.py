"""Reads pickles of plain values and NumPy arrays. No code that a pickle names is ever run."""

import io
import math
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from pixfeed.base.errors import DataError


class _Recorded:
    """Stands in for a NumPy class or function, and only notes what it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _bytes(text: Any, *_: Any) -> bytes:
    return text.encode("latin-1") if isinstance(text, str) else bytes(memoryview(text))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        ):
            return type(name, (_Recorded,), {})
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda *arguments: _bytes(*arguments)
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is refused")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if isinstance(value, list):
        return [item.decode("latin-1") if isinstance(item, bytes) else item for item in value]
    if not isinstance(value, _Recorded):
        return value
    if value.state is None:
        (data, kind, shape, order) = value.arguments
        fortran = order == "F"
    else:
        *_, shape, kind, fortran, data = value.state
    code = _plain(kind.state[1]) + _plain(kind.arguments[0])
    if not re.fullmatch(r"[<>|=][iuf][1248]", code):
        raise ValueError(f"it holds an array of {code!r}")
    return np.frombuffer(_bytes(data), code, math.prod(shape)).reshape(
        shape, order="F" if fortran else "C"
    )


def load_dict(data: bytes, path: str) -> dict[str, Any]:
    try:
        for code, argument, _ in pickletools.genops(data):  # checks lengths before any is allocated
            if code.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(data):
                raise ValueError("it claims more than it holds")
        found = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        return {_plain(key): _plain(value) for key, value in found.items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise DataError(f"{path} is not a pickle of plain arrays: {error}") from error
