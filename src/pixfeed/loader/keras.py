"""A Loader as a Keras 3 PyDataset. Importing this imports Keras."""

import itertools
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import keras

from pixfeed.base.errors import ConfigError, RowIndexError
from pixfeed.dataset.dataset import Dataset
from pixfeed.loader.state import Place

if TYPE_CHECKING:
    from pixfeed.loader.loader import Loader

# Keras opens an epoch, takes up to this many batches to build the model, and closes it again.
_PEEKS = 2


class KerasData(keras.utils.PyDataset):  # type: ignore[misc]
    """Gives (image, label), with the mask as sample weights when padding.

    A Keras epoch is the loader's next len(loader) batches, and moves the loader when it ends.
    A loader that shuffles keeps its own order, whatever batch numbers Keras asks for.
    """

    def __init__(self, loader: "Loader") -> None:
        super().__init__()
        layer, maker = loader._maker.stream.dataset._layer, loader._maker
        label = "target" if "target" in layer.names else layer.keys[1]
        if maker.output.name != "numpy" or layer.keys[0] not in layer.names:
            raise ConfigError("to_keras needs an image column, and framework='numpy'")
        mask = "mask" if maker.schedule.remainder == "pad" and label else None
        self.loader, self._names = loader, [name for name in (layer.keys[0], label, mask) if name]
        self._own_order = maker.shuffle or not isinstance(loader.data, Dataset)
        self._run: Generator[tuple[Any, Place], None, None] | None = None
        self._places: list[Place] | None = None  # after each batch taken in the open epoch
        self._start, self._next, self._watched = Place(), 0, False
        self.callback = _Position(self)

    def __len__(self) -> int:
        return len(self.loader)

    def _stop(self) -> None:
        if self._run is not None:
            self._run.close()
        self._run = None

    def __getitem__(self, number: int) -> tuple[Any, ...]:
        if not 0 <= number < len(self):
            raise RowIndexError(f"batch {number} is out of range: there are {len(self)}")
        maker, places = self.loader._maker, self._places
        start = self.loader._start() if places is None else self._start
        number = len(places) if places is not None and self._own_order else number
        if places is not None and number == 0:
            self._stop()
            self._run, self._next = maker.run(maker.jobs(start, True, None), self.loader.threads), 0
        if self._run is not None and places is not None and number == self._next:
            (batch, place), self._next = next(self._run), number + 1
        else:
            steps = ((job, step) for job in maker.jobs(start, True, None) for step in job.steps)
            job, step = next(itertools.islice(steps, number, None))
            ((batch, place),) = maker.run([job._replace(steps=[step])], 0)
        if places is not None:
            places.append(place)
        return tuple(batch[k].astype("float32") if k == "mask" else batch[k] for k in self._names)

    def on_epoch_begin(self) -> None:
        self._start, self._places = self.loader._start(), []

    def on_epoch_end(self) -> None:
        places, self._places = self._places or [], None
        self._stop()
        whole = len(places) >= len(self) > 0
        if not self._watched and (whole or (self._own_order and len(places) > _PEEKS)):
            self.loader._move(max(places))


class _Position(keras.callbacks.Callback):  # type: ignore[misc]
    """Keeps the loader's state exact after every step, and follows `initial_epoch`."""

    def __init__(self, data: KerasData) -> None:
        super().__init__()
        self._data, self._first = data, True

    def on_train_begin(self, logs: Any = None) -> None:
        self._data._watched = self._first = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        loader = self._data.loader
        if self._first and loader._start()[:2] == (0, 0):
            loader.set_epoch(epoch)
        self._first = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if places := self._data._places:
            self._data.loader._move(places[min(batch, len(places) - 1)])

    def on_train_end(self, logs: Any = None) -> None:
        self._data._watched = False
        self._data._stop()
