"""Splits the positions of an epoch between steps and ranks."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from pixfeed.base.errors import ConfigError

Remainder = Literal["keep", "pad", "drop"]


class BatchSpan(NamedTuple):
    """The positions in the epoch that one step covers.

    This rank has `start` to `stop`, and all ranks together have `first` to `end`. The next step
    begins at `following`.
    """

    start: int
    stop: int
    following: int
    first: int
    end: int


class Schedule(NamedTuple):
    """One rank's division of an epoch into batches. Positions from `length` on are padding."""

    length: int
    batch_size: int
    rank: int
    world_size: int
    remainder: Remainder

    def count(self, position: int = 0) -> int:
        """Count the batches left in the epoch, which is the same on every rank.

        Raises ConfigError if remainder="keep" would give a rank an empty batch.
        """
        rows = self.length - position
        full, tail = divmod(rows, self.batch_size * self.world_size)
        short = self.remainder == "keep" and 0 < tail < self.world_size
        if short and (full == 0 or self.batch_size == 1):
            raise ConfigError(
                f"remainder='keep' cannot split {rows} rows between {self.world_size} ranks in "
                f"batches of {self.batch_size} without an empty batch. "
                "Use remainder='pad' (or 'drop')."
            )
        has_short_step = tail > 0 and self.remainder != "drop"
        return full + 1 if has_short_step else full

    def steps(self, position: int) -> Iterator[BatchSpan]:
        """Yield the steps from `position` on. The last is always followed by `length`."""
        length, batch_size, rank, world_size, remainder = self
        for left in reversed(range(self.count(position))):
            if world_size == 1 and left:  # the usual case, with nothing to split
                start, position = position, position + batch_size
                yield BatchSpan(start, position, position, start, position)
                continue
            size = batch_size * world_size
            if remainder == "keep":  # leave a row for each rank in the last step
                reserved = world_size if left else 0
                size = min(size, length - position - reserved)
            each, more = divmod(size, world_size)
            start = position + rank * each + min(rank, more)
            first, position = position, position + size
            stop = start + (each + 1 if rank < more else each)
            yield BatchSpan(start, stop, position if left else length, first, position)
