"""Random numbers for the function of a `T.Compiled`. Importing this module imports Numba.

The same `key` and `n` always give the same number, so use a different `n` for each random number
that an image needs.
"""

from pixfeed.kernels.core import random
from pixfeed.kernels.core.compiler import entry

__all__ = ["integer", "uniform"]


@entry(nogil=False)
def uniform(key: int, n: int) -> float:
    """Return the `n`-th random number of `key`, uniform in [0, 1).

    >>> 0 <= pf.draws.uniform(7, 0) < 1
    True
    """
    return random.uniform(key, n)


@entry(nogil=False)
def integer(key: int, n: int, count: int) -> int:
    """Return the `n`-th random number of `key`, as an integer from 0 to `count` - 1.

    >>> pf.draws.integer(7, 0, 10) in range(10)
    True
    """
    return random.below(key, n, count)
