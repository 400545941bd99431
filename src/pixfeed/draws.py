"""Random draws for the function of a `T.Compiled`. Importing this imports Numba.

The `n`-th draw of a `key` is always the same, so give each draw of an image its own `n`.
"""

from pixfeed.kernels.core import random
from pixfeed.kernels.core.compiler import entry

__all__ = ["integer", "uniform"]


@entry(nogil=False)
def uniform(key: int, n: int) -> float:
    """The `n`-th draw of `key`, from 0 up to but not including 1.

    >>> 0 <= pf.draws.uniform(7, 0) < 1
    True
    """
    return random.uniform(key, n)


@entry(nogil=False)
def integer(key: int, n: int, count: int) -> int:
    """The `n`-th draw of `key`, from 0 to `count` - 1.

    >>> pf.draws.integer(7, 0, 10) in range(10)
    True
    """
    return random.below(key, n, count)
