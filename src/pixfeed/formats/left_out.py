"""Why a reader left rows out: a summary for the error, and each case for `pixfeed verify`."""

import itertools
from collections.abc import Iterable, Sequence

from pixfeed.base.errors import DataError

# The summary, followed by a message for each case. It is a plain list, since the cache stores it.
LeftOut = Sequence[str]
_MOST_CASES = 100_000


def listing_each(summary: str, cases: Iterable[str]) -> LeftOut:
    listed = list(itertools.islice(cases, _MOST_CASES + 1))
    return [summary, *listed[:_MOST_CASES], *([summary] if len(listed) > _MOST_CASES else [])]


class LeftOutError(DataError):
    """Its message has the summaries, and `cases` has every bad row."""

    cases: Sequence[str] = ()

    @classmethod
    def of(cls, where: str, reasons: Sequence[LeftOut], remedy: str = "") -> "LeftOutError":
        error = cls(f"{where}: " + ".\n".join(reason[0] for reason in reasons) + remedy)
        error.cases = [case for reason in reasons for case in reason[1:]]
        return error
