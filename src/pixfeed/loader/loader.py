"""The Loader class: epochs and state over a stream of batches."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, get_args

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, require
from pixfeed.base.hashing import digest
from pixfeed.base.lazy import cached_property
from pixfeed.dataset.dataset import Dataset, fingerprint
from pixfeed.dataset.foreign import from_indexable
from pixfeed.dataset.sampled import Sampled
from pixfeed.dataset.samplers import WithReplacement
from pixfeed.loader import ranks, state
from pixfeed.loader.batches import JOB_BYTES, PREFETCH_BYTES, BatchBuilder
from pixfeed.loader.buffers import BufferPool
from pixfeed.loader.frameworks import Batch, Framework, Output, output_for
from pixfeed.loader.schedule import Remainder, Schedule
from pixfeed.loader.seeds import Seed
from pixfeed.loader.shaping import MixedSizes, Shaping
from pixfeed.loader.state import Cursor
from pixfeed.loader.stats import Stats

_MOST_THREADS = 1024


class Loader:
    """An iterable of batches from a dataset or a `mix`. Each `for` loop is the next epoch.

    A batch is a dict of the columns plus "index", and is a pure function of the arguments and its
    position.

    Args:
        data: A dataset, or the result of `mix`, `weighted`, `repeated` or `bucketed`.
        batch_size: Rows in a batch, on each rank.
        shuffle: Whether each epoch has a new random order. "blocks" shuffles the shards, and
            samples from only a few at a time, as streaming and slow disks need.
        window: For "blocks", the number of shards that are read at a time, over all ranks. By
            default a sixteenth of them, from 4 to 64.
        seed: Seeds the order and the random transforms. By default it is 0, plus one for each
            unseeded loader that has iterated the same data, so that a loader made each epoch does
            not repeat.
        remainder: What to do with a short last batch: "keep", "pad" (which adds "mask") or "drop".
        distributed: Whether to shard the data across ranks. True requires the ranks to exist now,
            and "auto" also accepts a single process. By default a loader that shuffles, mixes or
            weights is sharded.
        rank: Overrides the detected rank. Must be given with `world_size`.
        world_size: Overrides the detected number of ranks.
        threads: By default this rank's share of the cores. 0 runs inline.
        framework: The array type of the batches: "numpy", "torch", "jax" or "tensorflow".
        device: A device of that framework, such as "cuda", or a JAX sharding.
        as_tuple: Yields (image, label) instead of a dict.
        endless: Makes a `for` loop continue across epochs, as `steps()` does.
        prefetch_bytes: Limits the memory of prefetched batches, though two are always allowed.
        pad_lists: Pads list columns to dense arrays of this length, and adds "<name>_length".
        mixed_sizes: For images that differ in size: "list", or "pad", which adds "size".
        mask_name: Another name for the "mask" of `remainder="pad"`.

    >>> loader = pf.Loader(ds, 4, shuffle=True)
    >>> [batch["image"].shape for batch in loader]
    [(4, 32, 32, 3), (4, 32, 32, 3)]
    """

    def __init__(
        self,
        data: Dataset | Sampled | Any,
        batch_size: int,
        *,
        shuffle: bool | Literal["blocks"] = False,
        window: int | None = None,
        seed: int | None = None,
        remainder: Remainder = "keep",
        distributed: ranks.Distributed = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        framework: Framework = "numpy",
        device: Any = None,
        as_tuple: bool = False,
        endless: bool = False,
        prefetch_bytes: int | str = PREFETCH_BYTES,
        pad_lists: int | None = None,
        mixed_sizes: MixedSizes | None = None,
        mask_name: str = "mask",
    ) -> None:
        if not isinstance(data, Dataset | Sampled):
            data = from_indexable(data)
        sampled = data if isinstance(data, Sampled) else Sampled(data)
        dataset, sampler = sampled.dataset, sampled.sampler
        if isinstance(shuffle, str) and shuffle == "blocks":
            lanes = None if window is None else checks.integer("window", window, 1)
            sampler = sampler.in_blocks(dataset.node, lanes)
        elif window is not None:
            raise ConfigError("window is for shuffle='blocks'")
        self.data = data
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        shuffled = bool(sampler.blocks) or checks.flag("shuffle (if not 'blocks')", shuffle)
        by_default = shuffled or sampler.is_for_training
        self._rank_options = ranks.RankOptions(distributed, rank, world_size, dataset, by_default)
        checks.choice("remainder", remainder, get_args(Remainder))
        sampled = Sampled(dataset, sampler.for_remainder(remainder))
        if not isinstance(mask_name, str) or mask_name in sampled.sampler.extra_columns:
            raise ConfigError(f"mask_name must be a name that batches lack, not {mask_name!r}")
        shaping = Shaping(
            None if pad_lists is None else checks.integer("pad_lists", pad_lists, 1),
            checks.choice("mixed_sizes", mixed_sizes, (None, *get_args(MixedSizes))),
            mask_name,
        )
        schema = dataset.schema
        self.padding_mask = mask_name if remainder == "pad" else None
        self._tuple: tuple[Any, ...] | None = None
        if checks.flag("as_tuple", as_tuple):
            if not set(schema.training_keys) <= set(schema.names):
                raise ConfigError(
                    f"as_tuple needs an image and a label or one mask, not {list(schema.names)}. "
                    "Name the two with with_info(supervised_keys=(..., ...))."
                )
            self._tuple = tuple(schema.training_keys)
            if remainder == "pad":
                self._tuple += (mask_name,)
        output = output_for(framework, device)
        if spanning := output.sharding_ranks:
            self._rank_options.follow(*spanning)
        limit = checks.byte_count("prefetch_bytes", prefetch_bytes)
        self._pool = BufferPool(0, limit)
        self._seed = Seed(seed, dataset)
        self._sampled, self._remainder, self._shaping = sampled, remainder, shaping
        self._hidden_mask: str | None = None
        self._builder_for = functools.partial(
            BatchBuilder,
            sampled,
            shuffle=shuffled,
            output=output,
            allocate=self._pool.allocate,
            prefetch_bytes=limit,
        )
        self._plan(self._rank_options.look())
        uneven = self._builder.schedule.length % (self.batch_size * self.world_size)
        if spanning and self.world_size > 1 and remainder == "keep" and uneven:
            raise ConfigError(
                "device is a sharding over several hosts, which must agree on the shape of the "
                "last batch. Use remainder='pad' or 'drop'."
            )
        epoch_bytes = self._builder.schedule.length * self._builder.row_bytes
        is_small = epoch_bytes <= JOB_BYTES and device is None
        if threads is None and (is_small or dataset.hints.inline):
            threads = 0
        self._threads: int | None = None
        if threads is not None:
            self.threads = threads
        self._restored: Mapping[str, Any] | None = None  # a state, until a loop starts from it
        self._endless = checks.flag("endless", endless)
        self._cursor = Cursor()
        self._stats = Stats()
        self._spent = False  # a `for` loop has taken from the epoch of `_cursor`
        self._reader: object | None = None  # the one iterator that may move `_cursor`
        self._ahead: Callable[[], bool] | None = None  # whether tf.data is ahead of the model

    def _plan(self, chosen: ranks.Ranks) -> None:
        self._ranks = chosen
        self.rank, self.world_size, _ = chosen
        length = self._sampled.sampler.length(self.batch_size * self.world_size)
        remainder, shaping = self._remainder, self._shaping
        if self._hidden_mask and remainder == "keep" and self.world_size > 1:
            remainder, shaping = "pad", dataclasses.replace(shaping, mask_name=self._hidden_mask)
        schedule = Schedule(length, self.batch_size, self.rank, self.world_size, remainder)
        self._length = schedule.count()
        self._builder = self._builder_for(schedule, self._seed.on(chosen), shaping=shaping)

    def _pad_with_hidden_mask(self, mask_name: str | None) -> None:
        """Pad where ranks would have got uneven batches, with a mask that the caller drops."""
        if mask_name != self._hidden_mask:
            self._hidden_mask = mask_name
            self._plan(self._ranks)

    def _look_for_ranks(self, starting: bool = False, insist: bool = False) -> None:
        """Detect the ranks again, since trainers start them after the loader is made."""
        if (chosen := self._rank_options.look(starting, insist)) != self._ranks:
            self._plan(chosen)
        if self._restored is not None:
            self._restore(self._restored, starting)
        if starting:
            self._seed.note_start(self._sharded_epoch(self._start().epoch))

    def _sharded_epoch(self, number: int) -> Hashable | None:
        """Return a key for this rank's part of an epoch, or None unless random and sharded."""
        builder = self._builder
        is_random = (
            builder.shuffle
            or builder.dataset.node.redraws
            or isinstance(builder.sampler, WithReplacement)
        )
        order = type(builder.sampler).__name__, builder.shuffle, bool(builder.sampler.blocks)
        return (order, self._ranks[:2], number) if is_random and self._ranks.has_peers else None

    def _settle_seed(self, seed: int) -> None:
        self._seed.settled = seed
        if seed != self._builder.seed:
            self._plan(self._ranks)

    @property
    def threads(self) -> int:
        """The number of worker threads, by default this rank's share of the host's cores."""
        return ranks.default_threads() if self._threads is None else self._threads

    @threads.setter
    def threads(self, count: int) -> None:
        self._threads = checks.integer("threads", count, 0, _MOST_THREADS)

    def __repr__(self) -> str:
        where = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        return f"Loader({self.data}, batch_size={self.batch_size}, epoch={self.epoch}{where})"

    def __len__(self) -> int:
        """Return the number of batches in an epoch, which is the same on every rank."""
        self._look_for_ranks(insist=True)
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return self.steps() if self._endless else self._serve(False, None)

    def steps(self, n: int | None = None) -> Iterator[Any]:
        """Iterate over the next `n` batches across epochs, or endlessly if `n` is None.

        >>> len(list(pf.Loader(ds, 4).steps(5)))
        5
        """
        if n is not None:
            checks.integer("n", n, 0)
        if n != 0 and not len(self):
            raise ConfigError(f"{self} has no batches: there are too few rows")
        return self._serve(True, n)

    def peek(self) -> Any:
        """Return the next batch without advancing the loader.

        >>> pf.Loader(ds, 4).peek()["index"].tolist()
        [0, 1, 2, 3]
        """
        self._look_for_ranks(insist=True)
        cursor = self._saved_cursor() if self._reader else self._start()
        jobs = self._builder.jobs(cursor, endless=len(self) > 0, limit=1)
        for batch, _ in self._builder.run(jobs, 0, Stats()):
            return self._shaped(batch)
        raise ConfigError(f"{self} has no batches: there are too few rows")

    def stats(self) -> dict[str, float]:
        """Return counts and timings, summed over all loops so far.

        "batches" and "images" count what was served. "waited" is the seconds that the caller spent
        waiting: if that is small next to the training time, the loader is fast enough. "reading",
        "decoding" and "transforming" are seconds summed over threads, and show the bottleneck.

        >>> loader = pf.Loader(ds, 4)
        >>> len(list(loader)), loader.stats()["images"]
        (2, 8)
        """
        return dataclasses.asdict(self._stats)

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, or else of the next one."""
        return self._cursor.epoch if self._reader else self._start().epoch

    def set_epoch(self, n: int) -> None:
        """Make `n` the next epoch. A position restored within that epoch is kept.

        A loader with no seed then has seed 0, since `n` tells its epochs apart.

        >>> pf.Loader(ds, 4, shuffle=True).set_epoch(3)
        """
        if checks.integer("n", n, 0) != self._cursor.epoch or self._spent or self._at_end():
            self._move(Cursor(int(n), 0, self._cursor.shift))
        if self._seed.settled is None:  # an epoch that has begun must keep its order
            self._settle_seed(self._builder.seed if self._cursor.position else 0)

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's position as a dict of plain values, the same on every rank."""
        if self._ahead is not None and self._ahead():
            raise ConfigError(
                "tf.data reads ahead of the model, so behind to_tf() the state is known only "
                "after a whole pass, once no iterator is left. To save at any step, loop over "
                "the loader itself with framework='tensorflow', or give Keras loader.to_keras()."
            )
        self._look_for_ranks()
        saved = state.save(self._identity, self._classes, self._saved_cursor())
        # A restored cursor that is not used yet may be in terms of another global batch size.
        return saved | dict(self._restored or {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a `state_dict()` at the next loop, with any number of threads and ranks.

        >>> saved = pf.Loader(ds, 4).state_dict()
        >>> pf.Loader(ds, 4).load_state_dict(saved)
        """
        self._restored = None
        self._look_for_ranks()
        self._restore(state_dict)

    def _restore(self, saved: Mapping[str, Any], starting: bool = False) -> None:
        """Move to a saved state. It is kept until a loop starts, as the ranks may yet change."""
        identity = self._identity._replace(seed=self._seed.given)
        try:
            cursor = state.restore(saved, identity, self._sampled.sampler)
            self._builder.schedule.count(cursor.position)
        except ConfigError:
            if starting or not self._rank_options.may_change:
                raise
            cursor = state.saved_cursor(saved, identity)
        state.check_classes(saved, self._sampled.dataset.schema)
        self._settle_seed(checks.seed(saved["seed"]))
        self._move(cursor)
        self._restored = None if starting else dict(saved)

    batch_sampler = None  # Lightning reads this wherever there is a `sampler`

    @property
    def sampler(self) -> "Loader":
        """The loader itself, because trainers such as Lightning call `sampler.set_epoch(n)`."""
        return self

    def to_torch(self, *, drop: Sequence[str] = ()) -> Any:
        """Wrap the loader in a `DataLoader` for Accelerate, Hugging Face's Trainer or Lightning.

        The `DataLoader` shares this loader's position, and detects the ranks unless they were
        given. Trainers do not shard it a second time.

        Args:
            drop: Keys to leave out of the batches, such as "index".
        """
        require("torch", "to_torch")
        from pixfeed.loader.torch import as_dataloader

        return as_dataloader(self, [drop] if isinstance(drop, str) else list(drop))

    def to_keras(self) -> Any:
        """Wrap the loader in a `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`."""
        require("keras", "to_keras")
        from pixfeed.loader.keras import KerasData

        return KerasData(self)

    def to_tf(self) -> Any:
        """Wrap the loader in a `tf.data.Dataset`. Each pass over it is the next epoch."""
        require("tensorflow", "to_tf")
        from pixfeed.loader.tensorflow import as_tf_dataset

        return as_tf_dataset(self)

    @cached_property
    def _fingerprint(self) -> str:
        sampler = self._sampled.sampler
        own = sampler.fingerprint(fingerprint(self._sampled.dataset))
        return digest(own, [it.fingerprint for it in sampler.blocks]) if sampler.blocks else own

    @cached_property
    def _classes(self) -> str:
        return state.class_digest(self._sampled.dataset.schema)

    @property
    def _identity(self) -> state.RunIdentity:
        builder = self._builder
        size = self.batch_size * self.world_size
        shuffle = "blocks" if builder.sampler.blocks else builder.shuffle
        return state.RunIdentity(
            builder.seed, shuffle, self._fingerprint, size, builder.schedule.length
        )

    def _move(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._spent = False
        self._reader = self._restored = self._ahead = None
        if self._at_end():
            self._seed.note_end(self._sharded_epoch(cursor.epoch))

    def _at_end(self) -> bool:
        waiting = self._restored is not None  # its position may be in an epoch of another length
        return not waiting and 0 < self._builder.schedule.length <= self._cursor.position

    def _saved_cursor(self) -> Cursor:
        return self._cursor.next_epoch() if self._at_end() else self._cursor

    def _start(self) -> Cursor:
        return self._cursor.next_epoch() if self._spent or self._at_end() else self._cursor

    def _shaped(self, batch: Batch) -> Any:
        return batch if self._tuple is None else tuple(batch[name] for name in self._tuple)

    def _serve(
        self,
        endless: bool,
        limit: int | None,
        output: Output | None = None,
        ahead: Callable[[], bool] | None = None,
    ) -> Generator[Any, None, None]:
        self._look_for_ranks(starting=True)
        builder = self._builder.giving(output) if output else self._builder
        start, threads = self._start(), self.threads
        self._ahead = ahead
        self._pool.most = threads + 4
        reader = self._reader = object()
        jobs = builder.jobs(start, endless, limit)
        try:
            with contextlib.closing(builder.run(jobs, threads, self._stats)) as run:
                for batch, cursor in run:
                    if self._reader is reader:
                        self._cursor = cursor
                        self._spent = not endless
                    if cursor.position == builder.schedule.length:
                        self._seed.note_end(self._sharded_epoch(cursor.epoch))
                    yield self._shaped(batch)
            if self._reader is reader and not endless and start.position and not self._spent:
                self._cursor = start.next_epoch()  # a restored position left no whole batch
        except BaseException:
            self._pool.clear()
            raise
        finally:
            if self._reader is reader:
                self._reader = None
