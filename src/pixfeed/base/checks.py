"""Argument checks. Each returns the value in its plain form or raises an error that names it."""

import math
import numbers
import re
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from pixfeed.base.errors import ConfigError, suggest
from pixfeed.base.limits import MAX_SIDE

T = TypeVar("T")


def _bounds(low: float | None, high: float | None) -> str:
    if low is not None and high is not None:
        return f" from {low} to {high}"
    if high is not None:
        return f" of at most {high}"
    return "" if low is None else f" of at least {low}"


def _within(value: Any, low: float | None, high: float | None) -> bool:
    return (low is None or value >= low) and (high is None or value <= high)


def integer(name: str, value: Any, low: int | None = None, high: int | None = None) -> int:
    # Checking the abstract class is slow, and federated clients' loaders call this often.
    whole = type(value) is int or (
        isinstance(value, numbers.Integral) and not isinstance(value, bool)
    )
    if not whole or not _within(value, low, high):
        raise ConfigError(f"{name} must be an integer{_bounds(low, high)}, not {value!r}")
    return int(value)


def number(name: str, value: Any, low: float | None = None, high: float | None = None) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not math.isfinite(value) or not _within(value, low, high):
        raise ConfigError(f"{name} must be a number{_bounds(low, high)}, not {value!r}")
    return float(value)


def positive(name: str, value: Any, high: float | None = None) -> float:
    if number(name, value, None, high) <= 0:
        raise ConfigError(f"{name} must be above 0, not {value!r}")
    return float(value)


def byte_count(name: str, value: Any) -> int:
    """Parse a number of bytes, given as an integer or as text such as "500MB" or "2GiB"."""
    pattern = r"(\d+\.?\d*) ?([KMGT]?)(I?)B"
    found = re.fullmatch(pattern, value.upper()) if isinstance(value, str) else None
    if not found:
        return integer(f"{name} (if not text such as '2GB')", value, 1)
    amount, prefix, binary = found.groups()
    unit: int = (1024 if binary else 1000) ** ("", "K", "M", "G", "T").index(prefix)
    return integer(name, int(float(amount) * unit), 1)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ConfigError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: T, known: Collection[Any]) -> T:
    if type(value) is str and value in known:
        return value
    if not any(isinstance(value, str) == isinstance(k, str) and value == k for k in known):
        listed = ", ".join(repr(k) for k in known)
        raise ConfigError(f"{name} must be one of {listed}, not {value!r}.{suggest(value, known)}")
    return value


def seed(value: Any, name: str = "seed") -> int:
    return integer(name, value, 0, 2**64 - 1)


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0


def pair(name: str, value: Any) -> tuple[Any, Any]:
    """Return a pair of values unchanged, or repeat a single value."""
    if not is_sequence(value):
        return value, value
    if len(value) != 2:
        raise ConfigError(f"{name} must be one value or two, not {value!r}")
    return value[0], value[1]


def size(name: str, value: Any) -> tuple[int, int]:
    height, width = pair(name, value)
    return integer(name, height, 1, MAX_SIDE), integer(name, width, 1, MAX_SIDE)


def number_pair(
    name: str, value: Any, low: float | None = None, high: float | None = None
) -> tuple[float, float]:
    first, second = pair(name, value)
    return number(name, first, low, high), number(name, second, low, high)


def interval(
    name: str, value: Any, low: float | None = None, high: float | None = None
) -> tuple[float, float]:
    first, second = number_pair(name, value, low, high)
    if first > second:
        raise ConfigError(f"{name} must be (low, high) in that order, not {value!r}")
    return first, second


def weights(name: str, values: Any, count: int, of: str) -> np.ndarray:
    """Check for `count` non-negative numbers, and scale them to sum to 1."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise ConfigError(f"{name} must be numbers, not {values!r}") from None
    if array.shape != (count,):
        raise ConfigError(f"{name} has shape {array.shape}, but there are {count} {of}")
    bad = np.flatnonzero(~np.isfinite(array) | (array < 0))
    if len(bad):
        raise ConfigError(
            f"{name} must be finite and not negative, but {name}[{bad[0]}] is {array[bad[0]]}"
        )
    if not array.any():
        raise ConfigError(f"{name} are all zero; at least one must be positive")
    array = array / array.max()
    return np.asarray(array / array.sum())
