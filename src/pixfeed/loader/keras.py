"""A Loader as a Keras 3 PyDataset. Importing this imports Keras.

Keras reads a dataset in passes, each asking for every batch number once. A pass is usually an
epoch, but with `steps_per_epoch` it spans several, and Keras also drops one after a peek.
"""

import itertools
import threading
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import keras

from pixfeed.base.errors import ConfigError, RowIndexError
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.splitting import permutation
from pixfeed.loader.batches import Job
from pixfeed.loader.frameworks import keras_steps, running_method
from pixfeed.loader.state import Cursor
from pixfeed.loader.stats import Stats

if TYPE_CHECKING:
    from pixfeed.loader.loader import Loader


def _keras_shard() -> tuple[int, int]:
    """Return `(number, count)`: Keras gives host `number` every `count`-th batch."""
    distribution = keras.distribution.distribution()
    if not getattr(distribution, "auto_shard_dataset", False):
        return 0, 1
    return getattr(distribution, "data_shard_id", 0), getattr(distribution, "num_data_shards", 1)


class _KerasEpoch:
    """The loader's next len(loader) batches, or this host's share of them."""

    def __init__(self, loader: "Loader", first: int, stride: int) -> None:
        self._loader = loader
        self.start = loader._start()
        jobs = loader._builder.jobs(self.start, True, len(loader))
        self._steps = [(job.cursor, step) for job in jobs for step in job.steps]
        self._stride = stride
        self._numbers = list(range(first, len(loader), stride))
        self._run: Generator[tuple[Any, Cursor], None, None] | None = None
        self.served = self.trained = 0
        self.is_shuffled = False

    @property
    def is_over(self) -> bool:
        return self.served >= len(self._numbers)

    def cursor_after(self, batches: int) -> Cursor:
        """Return the loader's cursor once every host has had this many batches."""
        count = len(self._steps) if batches >= len(self._numbers) else batches * self._stride
        cursor, step = self._steps[count - 1]
        return cursor._replace(position=step.following)

    @property
    def end(self) -> Cursor:
        return self.cursor_after(len(self._numbers))

    def shuffle_rest(self) -> None:
        self.close()
        rest = self._numbers[self.served :]
        order = permutation(len(rest), "keras", self._loader._builder.seed, *self.start)
        self._numbers[self.served :] = [rest[k] for k in order]
        self.is_shuffled = True

    def _jobs(self) -> Iterator[Job]:
        adjacent = self._stride == 1 and not self.is_shuffled
        most = self._loader._builder.steps_per_job if adjacent else 1
        chosen = (self._steps[number] for number in self._numbers[self.served :])
        for cursor, group in itertools.groupby(chosen, lambda pair: pair[0]):
            while steps := [step for _, step in itertools.islice(group, most)]:
                yield Job(cursor, steps)

    def take(self) -> Any:
        loader = self._loader
        self._run = self._run or loader._builder.run(self._jobs(), loader.threads, loader._stats)
        batch, _ = next(self._run)
        self.served += 1
        if self.is_over:
            self.close()
        return batch

    def close(self) -> None:
        if self._run is not None:
            self._run.close()
        self._run = None


class KerasData(keras.utils.PyDataset):  # type: ignore[misc]
    """A PyDataset of (image, label) batches, with the mask as sample weights when padding.

    A loader that shuffles keeps its own order, whatever batch numbers Keras asks for. For one that
    does not, `fit(shuffle=True)` shuffles whole batches.
    """

    def __init__(self, loader: "Loader") -> None:
        super().__init__()
        builder = loader._builder
        schema = builder.dataset.schema
        image, label = schema.training_keys
        if builder.output.name != "numpy" or image not in schema.names:
            raise ConfigError("to_keras needs an image column, and framework='numpy'")
        mask = builder.shaping.mask_name if builder.schedule.remainder == "pad" and label else None
        self.loader = loader
        self._names = [name for name in (image, label) if name]
        self._padding_mask = mask
        self._own_order = builder.shuffle or not isinstance(loader.data, Dataset)
        self._pass: _KerasEpoch | None = None
        self._left_at = Cursor()  # where this last put the loader
        self._in_epoch = self._watched = False
        self._steps_in_epoch = 0  # how many batches Keras will use, as it may read more
        self._lock = threading.RLock()  # tf.data reads ahead on a thread of its own
        self.callback = _Position(self)

    def __len__(self) -> int:
        """Count the batches, scaled so that Keras does not shard a sharded loader again."""
        steps = len(self.loader)
        number, count = _keras_shard()
        if count == 1 or self.loader.world_size == 1:
            return steps
        if (self.loader.rank, self.loader.world_size) != (number, count):
            raise ConfigError(
                f"Keras's distribution makes this host data shard {number} of {count}, but the "
                f"loader is rank {self.loader.rank} of {self.loader.world_size}"
            )
        return steps * count

    @property
    def num_batches(self) -> int:
        """Count the batches and end the current pass.

        Keras reads this when it starts or abandons a pass, and gives no other sign of either. It
        may start the next pass before it ends the epoch, so a finished one is kept for `_commit`.
        """
        with self._lock:
            if not (self._in_epoch and self._pass is not None and self._pass.is_over):
                self._drop_pass()
        return len(self)

    def _drop_pass(self) -> None:
        with self._lock:
            if self._pass is not None:
                self._pass.close()
            self._pass = None

    def _move(self, cursor: Cursor) -> None:
        self.loader._move(cursor)
        self._left_at = self.loader._start()

    def _next_batch(self, number: int) -> Any:
        self.loader._look_for_ranks(starting=True)
        first, stride = _keras_shard()
        if self._pass is None or self._pass.is_over or self.loader._start() != self._left_at:
            self._drop_pass()
            share = (first, stride) if self.loader.world_size == 1 else (0, 1)
            self._pass = _KerasEpoch(self.loader, *share)
            self._left_at = self.loader._start()
        in_order = number == first + stride * self._pass.served
        if not (in_order or self._own_order or self._pass.is_shuffled):
            self._pass.shuffle_rest()  # any order will do, and threads must know it in advance
        return self._pass.take()

    def _numbered_batch(self, number: int) -> Any:
        builder = self.loader._builder
        jobs = builder.jobs(self.loader._start(), True, None)
        steps = (job._replace(steps=[step]) for job in jobs for step in job.steps)
        ((batch, _),) = builder.run(itertools.islice(steps, number, number + 1), 0, Stats())
        return batch

    def __getitem__(self, number: int) -> tuple[Any, ...]:
        if not 0 <= number < len(self):
            raise RowIndexError(f"batch {number} is out of range: there are {len(self)}")
        with self._lock:
            reading = self._in_epoch or (self._pass is not None and not self._pass.is_over)
            batch = self._next_batch(number) if reading else self._numbered_batch(number)
        weights = [batch[self._padding_mask].astype("float32")] if self._padding_mask else []
        return (*(batch[name] for name in self._names), *weights)

    def on_epoch_begin(self) -> None:
        """Read the epoch and its length from the running call, as Keras passes neither."""
        call = running_method(keras.Model, "fit", "evaluate", "predict")
        steps = keras_steps(call, len(self.loader))
        together = getattr(call.get("self"), "steps_per_execution", 1)
        with self._lock:
            self._in_epoch = True
            self._steps_in_epoch = -(-steps // together) * together
            if running_method(keras.Model, "_symbolic_build"):  # a peek, which uses up nothing
                self._steps_in_epoch = 0
            if call.get("epoch") and call["epoch"] == call.get("initial_epoch"):
                self._skip_epochs(call["epoch"])

    def _skip_epochs(self, count: int) -> None:
        """Put a loader that is still at its start where `count` epochs of Keras would have."""
        loader, steps = self.loader, self._steps_in_epoch
        if loader._start()[:2] != (0, 0) or not len(loader):
            return
        stride = _keras_shard()[1] if loader.world_size == 1 else 1
        # Keras cuts an epoch short where a pass ends.
        passes, epochs = divmod(count, -(-len(loader) // (steps * stride)))
        loader.set_epoch(passes)
        position = epochs * steps * stride * loader.batch_size * loader.world_size
        loader._move(loader._start()._replace(position=position))

    def on_epoch_end(self) -> None:
        with self._lock:
            self._in_epoch = False
            self._commit()

    def _commit(self) -> None:
        """Move the loader past what Keras has used, unless the callback keeps it exact."""
        current, steps = self._pass, self._steps_in_epoch
        self._steps_in_epoch = 0
        if current is None or self._watched or not (current.served and steps):
            return
        current.trained = min(current.served, current.trained + steps)
        if self._own_order:
            self._move(current.cursor_after(current.trained))
        elif current.is_over or current.is_shuffled:  # never into the middle of fixed rows
            self._move(current.end)


class _Position(keras.callbacks.Callback):  # type: ignore[misc]
    """A callback that keeps the loader's state exact after every step."""

    def __init__(self, data: KerasData) -> None:
        super().__init__()
        self._data = data
        self._steps_done = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._data._watched = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps_done = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        with self._data._lock:
            if (current := self._data._pass) is not None:
                current.trained += batch + 1 - self._steps_done
                self._data._move(current.cursor_after(min(current.trained, current.served)))
            self._steps_done = batch + 1

    def on_train_end(self, logs: Any = None) -> None:
        self._data._watched = False
        self._data._drop_pass()
