"""Stateless random numbers: number n of a key is a hash. These streams must never change."""

from pixfeed.kernels.core.compiler import i64, internal, u64
from pixfeed.kernels.core.memory import high_product

# The constants of SplitMix64.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9
_SECOND_MULTIPLIER = 0x94D049BB133111EB
_SALT_STEP = 0xD1B54A32D192ED03  # odd, so that different salts give different keys
_MANTISSA_BITS = 53  # of a float64
_MANTISSA_MASK = (1 << _MANTISSA_BITS) - 1
_FLOAT_STEP = 2.0**-_MANTISSA_BITS


@internal(inline=True)
def scramble(value: int) -> int:
    """Mix 64 bits with SplitMix64's finaliser."""
    x = u64(value)
    x = (x ^ (x >> u64(30))) * u64(_FIRST_MULTIPLIER)
    x = (x ^ (x >> u64(27))) * u64(_SECOND_MULTIPLIER)
    result: int = i64(x ^ (x >> u64(31)))
    return result


@internal(inline=True)
def salted(key: int, salt: int) -> int:
    """Derive one transform's key. Salts add, so fusing transforms does not change their keys."""
    result: int = i64(u64(key) + u64(i64(salt)) * u64(_SALT_STEP))
    return result


@internal(inline=True)
def part(key: int, n: int) -> int:
    """Derive the key of an independent stream within one transform."""
    return bits(key, -1 - n)


@internal(inline=True)
def bits(key: int, n: int) -> int:
    return scramble(i64(u64(scramble(key)) + u64(n + 1) * u64(_GOLDEN_GAMMA)))


@internal(inline=True)
def uniform(key: int, n: int) -> float:
    """Return a random float in [0, 1)."""
    return ((bits(key, n) >> (64 - _MANTISSA_BITS)) & _MANTISSA_MASK) * _FLOAT_STEP


@internal(inline=True)
def between(key: int, n: int, low: float, high: float) -> float:
    return low + (high - low) * uniform(key, n)


@internal(inline=True)
def within(key: int, n: int, bounds: tuple[float, float]) -> float:
    return between(key, n, bounds[0], bounds[1])


@internal(inline=True)
def below(key: int, n: int, count: int) -> int:
    """Return a random integer from 0 to count - 1."""
    result: int = high_product(bits(key, n), i64(count))
    return result
