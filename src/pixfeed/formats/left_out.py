"""Reasons why a reader left rows out: a summary for errors, and each case for `pixfeed verify`."""

import itertools
from collections.abc import Iterable, Sequence

from pixfeed.base.errors import DataError

# The summary, followed by a message for each case. It is a plain list, since the cache stores it.
LeftOut = Sequence[str]
_MOST_CASES = 100_000


def listing_each(summary: str, cases: Iterable[str]) -> LeftOut:
    listed = list(itertools.islice(cases, _MOST_CASES + 1))
    if len(listed) > _MOST_CASES:
        listed[-1] = summary  # stands in for the cases past the limit
    return [summary, *listed]


class LeftOutError(DataError):
    """An error for left-out rows. The message has the summaries, and `cases` lists each row."""

    cases: Sequence[str] = ()

    @classmethod
    def of(cls, where: str, reasons: Sequence[LeftOut], remedy: str = "") -> "LeftOutError":
        error = cls(f"{where}: " + ".\n".join(reason[0] for reason in reasons) + remedy)
        error.cases = [case for reason in reasons for case in reason[1:]]
        return error
