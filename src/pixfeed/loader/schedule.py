"""Deals the positions of an epoch to steps and ranks."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from pixfeed.base.errors import ConfigError

Remainder = Literal["keep", "pad", "drop"]


class BatchSpan(NamedTuple):
    """One rank's positions, start to stop, and the position at which the next step begins.

    The ranks' positions together are `first` to `end`.
    """

    start: int
    stop: int
    following: int
    first: int
    end: int


class Schedule(NamedTuple):
    """Positions at or past `length` are padding."""

    length: int
    batch_size: int
    rank: int
    world_size: int
    remainder: Remainder

    def count(self, position: int = 0) -> int:
        """The steps from `position` on, which all ranks share. Refuses if there is no such deal."""
        rows = self.length - position
        full, tail = divmod(rows, self.batch_size * self.world_size)
        short = self.remainder == "keep" and 0 < tail < self.world_size
        if short and (full == 0 or self.batch_size == 1):
            raise ConfigError(
                f"remainder='keep' cannot deal {rows} rows to {self.world_size} ranks in batches "
                f"of {self.batch_size} without an empty batch. Use remainder='pad' (or 'drop')."
            )
        has_short_step = tail > 0 and self.remainder != "drop"
        return full + 1 if has_short_step else full

    def steps(self, position: int) -> Iterator[BatchSpan]:
        """The last step is followed by `length`, even if a tail was dropped."""
        length, batch_size, rank, world_size, remainder = self
        for left in reversed(range(self.count(position))):
            if world_size == 1 and left:  # the usual case, which needs no dealing
                start, position = position, position + batch_size
                yield BatchSpan(start, position, position, start, position)
                continue
            size = batch_size * world_size
            if remainder == "keep":  # leave a row for each rank in the last step
                size = min(size, length - position - (world_size if left else 0))
            each, more = divmod(size, world_size)
            start = position + rank * each + min(rank, more)
            first, position = position, position + size
            stop = start + each + (rank < more)
            yield BatchSpan(start, stop, position if left else length, first, position)
