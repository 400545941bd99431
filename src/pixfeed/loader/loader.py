"""The Loader class: epochs and state over a stream of batches."""

import contextlib
import functools
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, require
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.foreign import from_indexable
from pixfeed.dataset.sampling import Stream
from pixfeed.loader import ranks, state
from pixfeed.loader.batches import JOB_BYTES, PREFETCH_BYTES, BatchBuilder
from pixfeed.loader.buffers import Pool
from pixfeed.loader.frameworks import Batch, output_for
from pixfeed.loader.schedule import Schedule
from pixfeed.loader.state import Cursor


class Loader:
    """Batches of a dataset, a `mix` or a `weighted` stream. Each `for` loop is the next epoch.

    A batch is a dict of the columns plus "index", or (image, label) with `as_tuple`, and is a
    pure function of the arguments and its position. `batch_size` is per rank. `remainder` is
    "keep", "pad" (which adds "mask") or "drop". `distributed` finds the ranks: True insists on
    them now, and "auto" also looks at each loop and is content with one. `prefetch_bytes` bounds
    the batches that are made ahead, though two always may be.
    `threads=0` runs inline. `framework` is "numpy", "torch", "jax" or "tensorflow".
    With `endless`, a `for` loop runs on across epochs as `steps()` does.
    """

    def __init__(
        self,
        data: Dataset | Stream | Any,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        remainder: str = "keep",
        distributed: ranks.Distributed = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        framework: str = "numpy",
        device: Any = None,
        as_tuple: bool = False,
        endless: bool = False,
        prefetch_bytes: int | str = PREFETCH_BYTES,
    ) -> None:
        if not isinstance(data, Dataset | Stream):
            data = from_indexable(data)
        stream = data if isinstance(data, Stream) else Stream(data)
        self.data, self.batch_size = data, checks.integer("batch_size", batch_size, 1)
        self._choice = ranks.Choice(distributed, rank, world_size)
        checks.choice("remainder", remainder, ("keep", "pad", "drop"))
        layer, mask = stream.dataset._layer, ("mask",) if remainder == "pad" else ()
        self._tuple: tuple[Any, ...] | None = None
        if checks.flag("as_tuple", as_tuple):
            if not set(layer.training_keys) <= set(layer.names):
                raise ConfigError(f"as_tuple needs an image and a label, not {list(layer.names)}")
            self._tuple = (*layer.training_keys, *mask)
        output = output_for(framework, device)
        if spanning := output.sharding_ranks():
            self._choice.follow(*spanning)
        limit = checks.byte_count("prefetch_bytes", prefetch_bytes)
        self._pool = Pool(0, limit)
        self._stream, self._remainder = stream, remainder
        self._builder_for = functools.partial(
            BatchBuilder,
            stream,
            seed=checks.seed(seed),
            shuffle=checks.flag("shuffle", shuffle),
            output=output,
            allocate=self._pool.allocate,
            prefetch_bytes=limit,
        )
        self._plan(self._choice.look(starting=False))
        uneven = self._builder.schedule.length % (self.batch_size * self.world_size)
        if spanning and self.world_size > 1 and remainder == "keep" and uneven:
            raise ConfigError(
                "device is a sharding over several hosts, which must agree on the shape of the "
                "last batch. Use remainder='pad' or 'drop'."
            )
        small = (
            self._builder.schedule.length * self._builder.row_bytes <= JOB_BYTES and device is None
        )
        if threads is None and (small or stream.dataset._node.client):
            threads = 0
        self._threads = None if threads is None else checks.integer("threads", threads, 0, 1024)
        self._restored: Mapping[str, Any] | None = None  # a state that waits for the ranks
        self._endless = checks.flag("endless", endless)
        self._place = Cursor()
        self._spent = False  # a `for` loop has taken from the epoch of `_place`
        self._reader: object | None = None  # the one iterator that may move `_place`

    def _plan(self, chosen: ranks.Ranks) -> None:
        self.rank, self.world_size, _ = chosen
        length = self._stream._length(self.batch_size * self.world_size)
        schedule = Schedule(length, self.batch_size, self.rank, self.world_size, self._remainder)
        self._length, self._builder = schedule.count(), self._builder_for(schedule)

    def _look_for_ranks(self, starting: bool = False) -> None:
        """Trainers start their ranks after the loader is made."""
        if not self._choice.is_settled:
            chosen = self._choice.look(starting)
            if chosen[:2] != (self.rank, self.world_size):
                self._plan(chosen)
        if self._restored is not None and (starting or self._choice.is_settled):
            self._restore(self._restored)

    @property
    def threads(self) -> int:
        """As it was given, or else this rank's share of the host's cores."""
        return ranks.default_threads() if self._threads is None else self._threads

    @threads.setter
    def threads(self, count: int) -> None:
        self._threads = checks.integer("threads", count, 0, 1024)

    def __repr__(self) -> str:
        where = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        return f"Loader({self.data}, batch_size={self.batch_size}, epoch={self.epoch}{where})"

    def __len__(self) -> int:
        """The steps in an epoch, the same on every rank."""
        self._look_for_ranks()
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return self.steps() if self._endless else self._serve(False, None)

    def steps(self, n: int | None = None) -> Iterator[Any]:
        """The next `n` batches, or batches without end, across epochs."""
        if (n is None or checks.integer("n", n, 0)) and not len(self):
            raise ConfigError(f"{self} has no batches: there are too few rows")
        return self._serve(True, n)

    def peek(self) -> Any:
        """The next batch, without using it up."""
        self._look_for_ranks()
        place = self._saved_place() if self._reader else self._start()
        for batch, _ in self._builder.run(self._builder.jobs(place, bool(len(self)), 1), 0):
            return self._shaped(batch)
        raise ConfigError(f"{self} has no batches: there are too few rows")

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, or else of the next one."""
        return self._place.epoch if self._reader else self._start().epoch

    def set_epoch(self, n: int) -> None:
        """Make `n` the next epoch. A position restored within that epoch is kept."""
        if checks.integer("n", n, 0) != self._place.epoch or self._spent or self._at_end():
            self._move(Cursor(int(n), 0, self._place.shift))

    def state_dict(self) -> dict[str, Any]:
        """A few plain values that say which row comes next. They are the same on every rank."""
        self._look_for_ranks()
        return state.save(self._setting, self._saved_place())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop start where the state was saved, on any threads and ranks."""
        self._restored = None
        self._look_for_ranks()
        if not self._choice.may_grow:
            self._restore(state_dict)
            return
        # The global batch size is not known yet, so the state is read in full at the first loop.
        self._move(state.saved_place(state_dict, self._setting))
        self._restored = dict(state_dict)

    def _restore(self, state_dict: Mapping[str, Any]) -> None:
        place = state.restore(state_dict, self._setting, self._stream.always_full)
        self._builder.schedule.count(place.position)
        self._move(place)

    batch_sampler = None  # Lightning reads this wherever there is a `sampler`

    @property
    def sampler(self) -> "Loader":
        """Itself: Lightning and other trainers set the epoch with `loader.sampler.set_epoch(n)`."""
        return self

    def to_keras(self) -> Any:
        """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`."""
        require("keras", "to_keras")
        from pixfeed.loader.keras import KerasData

        return KerasData(self)

    def to_tf(self) -> Any:
        """A `tf.data.Dataset` of this loader's batches. Each pass is the next epoch."""
        tf = require("tensorflow", "to_tf")

        def spec(array: Any) -> Any:
            kind = (
                tf.string if getattr(array.dtype, "kind", "") == "U" else tf.as_dtype(array.dtype)
            )
            return tf.TensorSpec((None, *array.shape[1:]), kind)

        signature = tf.nest.map_structure(spec, self.peek())
        data = tf.data.Dataset.from_generator(self.__iter__, output_signature=signature)
        whole = not self._endless and not self._start().position
        return data.apply(tf.data.experimental.assert_cardinality(len(self))) if whole else data

    @functools.cached_property
    def _fingerprint(self) -> str:
        return self._stream._fingerprint()

    @property
    def _setting(self) -> state.RunIdentity:
        builder, size = self._builder, self.batch_size * self.world_size
        return state.RunIdentity(
            builder.seed, builder.shuffle, self._fingerprint, size, builder.schedule.length
        )

    def _move(self, place: Cursor) -> None:
        self._place, self._spent, self._reader = place, False, None
        self._restored = None

    def _at_end(self) -> bool:
        waiting = self._restored is not None  # its position is in an epoch of another length
        return not waiting and 0 < self._builder.schedule.length <= self._place.position

    def _saved_place(self) -> Cursor:
        return self._place.next_epoch() if self._at_end() else self._place

    def _start(self) -> Cursor:
        return self._place.next_epoch() if self._spent or self._at_end() else self._place

    def _shaped(self, batch: Batch) -> Any:
        return batch if self._tuple is None else tuple(batch[name] for name in self._tuple)

    def _serve(self, endless: bool, limit: int | None) -> Generator[Any, None, None]:
        self._look_for_ranks(starting=True)
        builder, start, threads = self._builder, self._start(), self.threads
        self._pool.most = threads + 4
        reader = self._reader = object()
        try:
            with contextlib.closing(
                builder.run(builder.jobs(start, endless, limit), threads)
            ) as run:
                for batch, place in run:
                    if self._reader is reader:
                        self._place, self._spent = place, not endless
                    yield self._shaped(batch)
            if self._reader is reader and not endless and start.position and not self._spent:
                self._place = start.next_epoch()  # a restored position left no whole batch
        except BaseException:
            self._pool.clear()
            raise
        finally:
            if self._reader is reader:
                self._reader = None
