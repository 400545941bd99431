"""Chooses default seeds, so that a loader that is recreated each epoch does not repeat itself."""

import collections
import weakref
from collections.abc import Hashable
from dataclasses import dataclass

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.dataset.dataset import Dataset, fingerprint
from pixfeed.dataset.foreign import Foreign
from pixfeed.loader.ranks import Ranks


@dataclass(slots=True)
class _History:
    """A record of how this process's unseeded loaders have used one view."""

    loaders: int = 0  # how many have iterated it
    served: frozenset[Hashable] = frozenset()  # the whole epochs, when sharded


# For the id of each opened source, the history of each of its views.
_HISTORIES: dict[int, dict[str, _History]] = {}
# A plain list allows no weak reference, so the latest few are kept alive, and their ids with them.
_LISTS: collections.deque[object] = collections.deque()
_MOST_LISTS = 4


def _history_of(ds: Dataset) -> _History:
    leaf = ds.node
    while leaf.parents:
        leaf = leaf.parents[0]
    source = leaf.source if isinstance(leaf, Foreign) else leaf  # each Loader wraps it again
    if id(source) not in _HISTORIES:
        try:
            weakref.finalize(source, _HISTORIES.pop, id(source), None)
        except TypeError:
            _LISTS.append(source)
            if len(_LISTS) > _MOST_LISTS:
                _HISTORIES.pop(id(_LISTS.popleft()), None)
    views = _HISTORIES.setdefault(id(source), {})
    return views.setdefault(fingerprint(ds) + ds.hints.scope, _History())


class Seed:
    """A loader's seed, by default the number of unseeded loaders that had iterated the view.

    Ranks may have made different numbers of loaders, so a sharded loader defaults to 0.
    """

    def __init__(self, given: int | None, ds: Dataset) -> None:
        self.given = None if given is None else checks.seed(given)
        self.settled = self.given  # `set_epoch` and a state settle it too
        self._history = _history_of(ds) if given is None else _History()
        self._earlier_loaders, self._earlier_epochs = self._history.loaders, self._history.served
        self._has_iterated = False

    def on(self, ranks: Ranks) -> int:
        if self.settled is not None:
            return self.settled
        return 0 if ranks.has_peers else self._earlier_loaders

    def note_start(self, epoch: Hashable | None) -> None:
        """Record that a loop starts, and raise ConfigError if it repeats a sharded epoch.

        `epoch` is a key for the order and augmentations, or None unless they are random and
        sharded.
        """
        if self.settled is None and epoch in self._earlier_epochs:
            raise ConfigError(
                "this rank has already served this epoch from another Loader, and would repeat "
                "its order and random transforms. Make the loader once, outside the loop, or "
                "call loader.set_epoch(epoch) on each new one. Pass seed=0 to repeat it."
            )
        if not self._has_iterated:
            self._has_iterated = True
            self._history.loaders += 1

    def note_end(self, epoch: Hashable | None) -> None:
        if epoch is not None and not self.settled:  # its seed is 0
            self._history.served |= {epoch}
