"""A reader of .npy headers, and a writer of .npy files whose length is not known in advance."""

import math
import os
import warnings
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from pixfeed.base.errors import DataError

MAGIC = b"\x93NUMPY"


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool
    offset: int

    @property
    def strides(self) -> tuple[int, ...]:
        axes = range(len(self.shape))
        inner = (self.shape[:k] if self.fortran else self.shape[k + 1 :] for k in axes)
        return tuple(self.dtype.itemsize * math.prod(sides) for sides in inner)


def read_header(file: IO[bytes], name: str, size: int) -> NpyHeader:
    """Read a .npy header. Raises DataError if it claims more than the file's `size` bytes."""
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of Python 2's headers
            if np.lib.format.read_magic(file) == (1, 0):
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
    except DataError:
        raise
    except Exception as error:  # the header is a Python literal, which can be wrong in many ways
        raise DataError(f"{name} has a damaged .npy header ({error})") from error
    header = NpyHeader(shape, dtype, fortran, file.tell())
    needed = header.offset + math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and (needed > size or not all(0 <= n < 1 << 48 for n in shape)):
        raise DataError(
            f"{name} is truncated: its header claims {dtype}{list(shape)}, "
            f"which needs {needed} bytes, but it has {size}"
        )
    return header


class Writer:
    """A .npy file that grows by rows. `close` writes the row count into the header."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.path, self.shape = path, shape
        self.rows = 0
        self.dtype = np.dtype("<u2") if dtype.name == "bfloat16" else dtype.newbyteorder("<")
        self.file = open(path, "wb")  # noqa: SIM115
        self._write_header()

    def _write_header(self) -> None:
        """Write the header. NumPy pads it, so its size stays the same as the row count grows."""
        about = {"descr": self.dtype.str, "fortran_order": False, "shape": (self.rows, *self.shape)}
        np.lib.format.write_array_header_1_0(self.file, about)

    def append(self, rows: np.ndarray) -> None:
        rows = rows.view(np.uint16) if rows.dtype.name == "bfloat16" else rows
        self.file.write(np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data)
        self.rows += len(rows)

    def close(self) -> None:
        with self.file:
            self.file.seek(0)
            self._write_header()
            self.file.flush()
            os.fsync(self.file.fileno())
