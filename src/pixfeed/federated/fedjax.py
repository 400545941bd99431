"""FedJAX's FederatedData and ClientDataset interfaces over `Clients`, without importing FedJAX.

Their shuffles are FedJAX's own, from NumPy's RandomState, so a seed gives the same batches.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError
from pixfeed.base.memory import Workspace
from pixfeed.dataset import access
from pixfeed.dataset.dataset import Dataset
from pixfeed.dataset.nodes import Request
from pixfeed.federated.batching import Batch, bucket_size, step_count, zero_padded
from pixfeed.federated.clients import Clients
from pixfeed.ops.base import RowKeys

MASK = "__mask__"


class _Preprocessor(tuple[Callable[[Batch], Batch], ...]):
    def __call__(self, batch: Batch) -> Batch:
        for fn in self:
            batch = fn(dict(batch))
        return batch

    def append(self, fn: Callable[[Batch], Batch]) -> "_Preprocessor":
        """Return a new preprocessor that ends with this function."""
        return _Preprocessor((*self, fn))


class _Reiterable:
    """Batches that can be iterated again."""

    def __init__(self, make: Callable[[], Iterator[Batch]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[Batch]:
        return self._make()


def _settings(hparams: Any, given: dict[str, Any], **defaults: Any) -> SimpleNamespace:
    """Read settings from FedJAX's HParams, overridden by keywords. An int is the batch size."""
    defaults["batch_size"] = hparams if isinstance(hparams, int) else None
    if unknown := sorted(given.keys() - defaults.keys()):
        raise ConfigError(f"there is no option {unknown[0]!r}, only {list(defaults)}")
    found = {name: getattr(hparams, name, value) for name, value in defaults.items()} | given
    checks.integer("batch_size", found["batch_size"], 1)
    return SimpleNamespace(**found)


class ClientDataset:
    """One client's rows as a dict of arrays, and the function that preprocesses its batches."""

    def __init__(self, raw_examples: Batch, preprocessor: Callable[[Batch], Batch] = dict) -> None:
        is_chain = hasattr(preprocessor, "append")
        self.raw_examples = raw_examples
        self.preprocessor = preprocessor if is_chain else _Preprocessor((preprocessor,))

    def __len__(self) -> int:
        return len(next(iter(self.raw_examples.values())))

    def __getitem__(self, index: slice) -> "ClientDataset":
        if not isinstance(index, slice):
            raise ConfigError(f"index must be a slice, not {index!r}")
        return ClientDataset({k: v[index] for k, v in self.raw_examples.items()}, self.preprocessor)

    def _take(self, rows: Any) -> Batch:
        return self.preprocessor({name: values[rows] for name, values in self.raw_examples.items()})

    def all_examples(self) -> Batch:
        """Return every row, preprocessed as one batch."""
        return self._take(slice(None))

    def batch(self, hparams: Any = None, **kwargs: Any) -> Iterable[Batch]:
        """Return the batches in order. The settings are `batch_size` and `drop_remainder`."""
        settings = _settings(hparams, kwargs, drop_remainder=False)
        size = settings.batch_size
        stop = len(self) // size * size if settings.drop_remainder else len(self)
        starts = range(0, stop, size)
        return _Reiterable(lambda: (self._take(slice(at, at + size)) for at in starts))

    def padded_batch(self, hparams: Any = None, **kwargs: Any) -> Iterable[Batch]:
        """Return the batches in order, padded and with a "__mask__" column.

        The settings are `batch_size` and `num_batch_size_buckets`.
        """
        settings = _settings(hparams, kwargs, num_batch_size_buckets=1)
        size = settings.batch_size
        buckets = checks.integer("num_batch_size_buckets", settings.num_batch_size_buckets, 1)
        sizes = [
            bucket_size(min(size, len(self) - at), size, buckets)
            for at in range(0, len(self), size)
        ]
        return _Reiterable(
            lambda: (zero_padded(*pair, MASK) for pair in zip(self.batch(size), sizes, strict=True))
        )

    def shuffle_repeat_batch(self, hparams: Any = None, **kwargs: Any) -> Iterable[Batch]:
        """Return full batches over shuffled passes.

        The settings are `batch_size`, `num_epochs`, `num_steps`, `drop_remainder`, `seed` and
        `skip_shuffle`.
        """
        settings = _settings(
            hparams,
            kwargs,
            num_epochs=1,
            num_steps=None,
            drop_remainder=False,
            seed=None,
            skip_shuffle=False,
        )
        size = settings.batch_size
        epochs, steps = settings.num_epochs, settings.num_steps
        count = step_count(len(self), size, epochs, steps, settings.drop_remainder)

        def rows() -> Iterator[int]:
            order = np.arange(len(self))
            rng = np.random.RandomState(settings.seed)
            while True:
                if not settings.skip_shuffle:
                    rng.shuffle(order)
                yield from order.tolist()

        def make() -> Iterator[Batch]:
            stream = rows()
            return (self._take(np.fromiter(stream, np.int64, size)) for _ in range(count))

        return _Reiterable(make)


class _AugmentedClient(ClientDataset):
    """A client with random transforms, whose parameters are sampled again for every batch.

    As with FedJAX's own augmentation, they follow NumPy's global random state.
    """

    def __init__(
        self,
        read: Callable[[np.ndarray], Batch],
        rows: np.ndarray,
        preprocessor: Callable[[Batch], Batch],
    ) -> None:
        self._read, self._rows, self.preprocessor = read, rows, preprocessor

    @property
    def raw_examples(self) -> Batch:  # type: ignore[override]
        return self._read(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: slice) -> ClientDataset:
        if not isinstance(index, slice):
            raise ConfigError(f"index must be a slice, not {index!r}")
        return _AugmentedClient(self._read, self._rows[index], self.preprocessor)

    def _take(self, rows: Any) -> Batch:
        return self.preprocessor(self._read(self._rows[rows]))


def _read_augmented(ds: Dataset, rows: np.ndarray) -> Batch:
    row_keys = RowKeys(int(np.random.randint(2**63, dtype=np.int64)), np.arange(len(rows)))
    return access.read_rows(ds.node, rows, tuple(ds.columns), Request(Workspace(), row_keys))


class FederatedData:
    """A wrapper that gives `Clients`, kept as `source`, the interface that FedJAX expects."""

    def __init__(self, source: Clients) -> None:
        if not isinstance(source, Clients):
            raise ConfigError(f"source must be pixfeed Clients, not {type(source).__name__}")
        self.source = source
        self._per_client: tuple[Callable[[str, Batch], Batch], ...] = ()
        self._per_batch = _Preprocessor()

    def _derived(
        self, source: Clients, per_client: Iterable[Any] = (), per_batch: Iterable[Any] = ()
    ) -> "FederatedData":
        other = FederatedData(source)
        other._per_client = (*self._per_client, *per_client)
        other._per_batch = _Preprocessor((*self._per_batch, *per_batch))
        return other

    def num_clients(self) -> int:
        """Return the number of clients."""
        return len(self.source)

    def client_ids(self) -> Iterator[str]:
        """Yield the client ids, in stored order."""
        return iter(self.source)

    def client_sizes(self) -> Iterator[tuple[str, int]]:
        """Yield each client's id and number of rows before `preprocess_client`."""
        return iter(self.source.sizes.items())

    def client_size(self, client_id: str) -> int:
        """Return a client's number of rows before `preprocess_client`."""
        return self.source.subset([client_id]).sizes.popitem()[1]

    def slice(self, start: str | None = None, stop: str | None = None) -> "FederatedData":
        """Keep the clients with start <= id < stop."""
        return self._derived(self.source.slice(start, stop))

    def preprocess_client(self, fn: Callable[[str, Batch], Batch]) -> "FederatedData":
        """Return a copy that also runs `fn(id, columns)` on each client as it is loaded."""
        return self._derived(self.source, per_client=[fn])

    def preprocess_batch(self, fn: Callable[[Batch], Batch]) -> "FederatedData":
        """Return a copy that also runs `fn(columns)` on each batch, after client preprocessing."""
        return self._derived(self.source, per_batch=[fn])

    def get_client(self, client_id: str) -> ClientDataset:
        """Load one client, or raise KeyError if there is none with this id."""
        ds = self.source[client_id]
        if not ds.node.redraws:
            return ClientDataset(self._prepared(client_id, ds.read()), self._per_batch)
        everything = np.arange(len(ds))
        augmented = functools.partial(_read_augmented, ds)
        if not self._per_client:
            return _AugmentedClient(augmented, everything, self._per_batch)

        def whole() -> Batch:
            return self._prepared(client_id, augmented(everything))

        def read(rows: np.ndarray) -> Batch:
            return {name: values[rows] for name, values in whole().items()}

        return _AugmentedClient(read, np.arange(len(ClientDataset(whole()))), self._per_batch)

    def _prepared(self, client_id: str, columns: Batch) -> Batch:
        for fn in self._per_client:
            columns = fn(client_id, columns)
        return columns

    def get_clients(self, client_ids: Iterable[str]) -> Iterator[tuple[str, ClientDataset]]:
        """Yield (id, dataset) pairs lazily, in the order given."""
        return ((client, self.get_client(client)) for client in client_ids)

    def clients(self) -> Iterator[tuple[str, ClientDataset]]:
        """Yield (id, dataset) pairs lazily, in stored order."""
        return self.get_clients(self.source)

    def shuffled_clients(
        self, buffer_size: int, seed: int | None = None
    ) -> Iterator[tuple[str, ClientDataset]]:
        """Yield (id, dataset) pairs forever, passing each epoch through FedJAX's shuffle buffer."""
        size = checks.integer("buffer_size", buffer_size, 1)
        rng = np.random.RandomState(seed)

        def ids() -> Iterator[str]:
            while self.source:
                rest = iter(self.source)
                held = list(itertools.islice(rest, size))
                rng.shuffle(held)
                for client in rest:
                    leaving, held[0] = held[0], client
                    if (slot := rng.randint(size)) < size - 1:
                        held[0], held[slot] = held[slot], held[0]
                    yield leaving
                yield from held

        return self.get_clients(ids())
