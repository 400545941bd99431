"""Stores text in NumPy arrays without padding every row to one very long string."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Up to this many characters, padding is cheap and the fixed-width type is the handier one.
_CHEAP_WIDTH = 512
_BYTES_THAT_ARE_NOT_UTF8 = "surrogateescape"  # file names may hold any bytes, and must survive


def is_text(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "SUO"


def is_narrow(values: np.ndarray) -> bool:
    return (
        values.dtype.kind == "U" and values.dtype.itemsize <= np.dtype(f"U{_CHEAP_WIDTH}").itemsize
    )


def is_worth_padding(lengths: np.ndarray) -> bool:
    longest = lengths.max(initial=0)
    return bool(longest <= _CHEAP_WIDTH or longest * len(lengths) <= 2 * lengths.sum())


def text_array(texts: Sequence[str]) -> np.ndarray:
    """Make a fixed-width string array, or an object array if a few strings are far longer."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return np.array(texts, str if is_worth_padding(lengths) else object)


def to_bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", _BYTES_THAT_ARE_NOT_UTF8)


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", _BYTES_THAT_ARE_NOT_UTF8)


def decoded(values: np.ndarray) -> np.ndarray:
    """Decode an array of UTF-8 bytes to an array of str."""
    try:
        return values.astype(str)  # much the faster, but for ASCII only
    except UnicodeDecodeError:
        return np.char.decode(values, "utf-8", _BYTES_THAT_ARE_NOT_UTF8)
