"""Clients: a mapping from id to a view of one dataset."""

import copy
import functools
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, DataError, UnknownKeyError
from pixfeed.base.files import PathLike, atomic_write
from pixfeed.base.hashing import digest, frozen_rng, key_of
from pixfeed.base.lazy import cached_property
from pixfeed.base.text import from_bytes
from pixfeed.data.schema import LoaderHints
from pixfeed.dataset import repeats, splitting
from pixfeed.dataset.build import concat
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.labels import has_negative_classes, labels_of, refuse_negative_classes
from pixfeed.dataset.nodes import Shuffle, Take
from pixfeed.federated.batching import Batch
from pixfeed.federated.cohorts import cohort
from pixfeed.ops.base import Transform
from pixfeed.shift.plots import literal, new_figure, saved
from pixfeed.shift.transform import Corrupt

Rows = range | np.ndarray
Preprocess = Callable[[str, Dataset], Dataset]
PARTITION_VERSION = 1
_CLIENTS_PLOTTED = 200
_CLASSES_NAMED = 20


def text_id(client: Any) -> Any:
    return from_bytes(client) if isinstance(client, bytes) else client


def _mapped(transforms: Any, seed: int | None, client: str, ds: Dataset) -> Dataset:
    return ds.map(transforms, seed=None if seed is None else key_of(seed, client) % 2**64)


def _corrupted(choices: Mapping[str, Corrupt], seed: int, client: str, ds: Dataset) -> Dataset:
    return _mapped(choices[client], seed, client, ds) if client in choices else ds


def _split_rows(rows: Rows, ends: Sequence[int], firsts: np.ndarray | None) -> Sequence[Rows]:
    """Cut a client's rows into consecutive parts. Rows that share an image stay together.

    `firsts` gives, for each row of the dataset, the first row with the same image.
    """
    if firsts is None or not len(rows):
        return [rows[start:stop] for start, stop in itertools.pairwise([0, *ends])]
    _, leaders, images = np.unique(firsts[rows], return_index=True, return_inverse=True)
    parts = splitting.by_image(np.arange(len(rows)), leaders[images], None, ends)
    return [np.asarray(rows)[part] for part in parts]


class Clients(Mapping[str, Dataset]):
    """An immutable mapping from text id to dataset, as `load` and `partition` return.

    Clients are in stored order. `clients[3]` is the one at position 3, as Flower's partition ids
    need, whatever its id. In any Loader, each client has its own order and random parameters, and
    starts no thread.
    """

    def __init__(self, dataset: Dataset, rows: Mapping[str, Rows]) -> None:
        self._dataset, self._rows = dataset, dict(rows)
        self._steps: tuple[Preprocess, ...] = ()
        self._round = ""

    def _but(self, **changes: Any) -> "Clients":
        """Return a copy with some private attributes replaced."""
        other = copy.copy(self)
        vars(other).pop("_ids", None)
        vars(other).update({f"_{name}": value for name, value in changes.items()})
        return other

    @cached_property
    def _ids(self) -> list[str]:
        return list(self._rows)

    def _checked_id(self, client: Any) -> str:
        """Return a client's id as text, or raise if there is no such client."""
        if not isinstance(found := text_id(client), str) or found not in self._rows:
            some = ", ".join(map(repr, itertools.islice(self._rows, 3)))
            raise UnknownKeyError(
                f"no client {client!r} among these {len(self)}, whose ids are text such as {some}"
            )
        return found

    def __getitem__(self, client: str | int) -> Dataset:
        if isinstance(client, numbers.Integral) and not isinstance(client, bool):
            if not -len(self) <= int(client) < len(self):
                raise UnknownKeyError(f"no client at position {client}: there are {len(self)}")
            client = self._ids[int(client)]
        client = self._checked_id(client)
        hints = LoaderHints(f"{self._round}/{client}", inline=True)
        ds = derived(self._dataset, Take(self._dataset.node, self._rows[client]))
        ds.hints = hints
        for step in self._steps:
            ds = step(client, ds)
            if not isinstance(ds, Dataset):
                raise ConfigError(f"preprocess's fn must return a Dataset, not {type(ds).__name__}")
            if ds.hints != hints:  # the step made a new dataset
                ds = ds[:]
                ds.hints = hints
        return ds

    def __contains__(self, client: object) -> bool:
        return isinstance(client, str | bytes) and text_id(client) in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return (
            f"Clients({len(self)} clients with {sum(self._row_counts())} rows of {self._dataset})"
        )

    def _row_counts(self) -> list[int]:
        """Return each client's number of rows before any `preprocess`."""
        return [len(rows) for rows in self._rows.values()]

    @property
    def sizes(self) -> dict[str, int]:
        """Each client's number of rows, after any `preprocess`."""
        if self._steps:
            return {client: len(ds) for client, ds in self.items()}
        return {client: len(rows) for client, rows in self._rows.items()}

    def subset(self, ids: Iterable[str]) -> "Clients":
        """Keep only the clients with these ids, in the order given.

        >>> list(clients.subset(["1"]))
        ['1']
        """
        if isinstance(ids, str | bytes):
            raise ConfigError(f"ids must be a list of ids, not the one id {ids!r}")
        return self._but(rows={client: self._rows[client] for client in map(self._checked_id, ids)})

    def slice(self, start: str | None = None, stop: str | None = None) -> "Clients":
        """Keep the clients with start <= id < stop, compared as text.

        >>> list(clients.slice(stop="1"))
        ['0']
        """
        start, stop = text_id(start), text_id(stop)
        if not isinstance(start, str | None) or not isinstance(stop, str | None):
            raise ConfigError(
                f"start and stop must be text ids or None, not {start!r} and {stop!r}"
            )
        return self.subset(
            c for c in self if (start is None or start <= c) and (stop is None or c < stop)
        )

    def sample(self, n: int, round: int, seed: int = 0) -> "Clients":
        """Sample `n` distinct clients, as a pure function of the arguments.

        Args:
            round: Each round picks its own clients, and gives them new orders and random
                parameters.

        >>> len(clients.sample(1, round=7))
        1
        """
        n = checks.integer("n", n, 0, len(self))
        key = key_of("sample", checks.seed(seed), checks.integer("round", round, 0))
        picks = Shuffle(len(self), key).at(np.arange(n)).tolist()
        return self.subset(self._ids[k] for k in picks)._but(round=f"{self._round}:{key}")

    def map(
        self, *transforms: Transform | Sequence[Transform], seed: int | None = None
    ) -> "Clients":
        """Transform every client's images, as `Dataset.map` does.

        >>> flipped = clients.map(T.RandomFlip())
        """
        if self._steps:
            return self.preprocess(functools.partial(_mapped, transforms, seed))
        return self._but(dataset=self._dataset.map(*transforms, seed=seed))

    def preprocess(self, fn: Preprocess) -> "Clients":
        """Pass each client through `fn(id, dataset) -> dataset` whenever it is taken.

        >>> len(clients.preprocess(lambda client, own: own[:1])["0"])
        1
        """
        if not callable(fn):
            raise ConfigError(f"fn must be callable, not {fn!r}")
        return self._but(steps=(*self._steps, fn))

    def corrupt(
        self,
        types: Sequence[str] | Mapping[str, Corrupt],
        severity: float | Sequence[float] = 3,
        *,
        seed: int = 0,
    ) -> "Clients":
        """Give each client one corruption, chosen from its id and `seed`.

        Args:
            types: Names of corruptions to choose from. Or a dict from id to `Corrupt`, which leaves
                the other clients clean.
            severity: From 0 to 5, or a (low, high) range to sample from for each client.

        >>> shifted = clients.corrupt(["contrast", "pixelate"], severity=2)
        """
        if isinstance(types, Mapping):
            choices = {self._checked_id(client): transform for client, transform in types.items()}
        else:
            template = Corrupt(types, severity)
            choices = {}
            for client in self:
                rng = frozen_rng("corrupt", checks.seed(seed), client)
                name = template.names[rng.randint(len(template.names))]
                choices[client] = Corrupt(name, rng.uniform(*checks.pair("severity", severity)))
        return self.preprocess(functools.partial(_corrupted, choices, seed))

    def _all_rows(self) -> np.ndarray:
        parts = [
            np.arange(r.start, r.stop) if isinstance(r, range) else r for r in self._rows.values()
        ]
        return np.concatenate([np.arange(0), *parts])

    def pooled(self) -> Dataset:
        """Return all clients' rows as one dataset, client by client.

        >>> len(clients.pooled())
        8
        """
        return concat(self.values()) if self._steps and self else self._dataset[self._all_rows()]

    def _preprocessed(self) -> "Clients":
        """Return the same clients as views of one dataset, with `preprocess` applied."""
        if not (self._steps and self):
            return self
        pooled = self.pooled()
        return grouped(pooled, self._ids, [*self.sizes.values()], range(len(pooled)))

    def split(self, *fractions: float, seed: int = 0, shuffle: bool = True) -> list["Clients"]:
        """Split inside each client, as `Dataset.split` does: `train, test = clients.split(0.8)`.

        >>> [part.sizes for part in clients.split(0.75)]
        [{'0': 3, '1': 3}, {'0': 1, '1': 1}]
        """
        parts: list[dict[str, Rows]] = [{} for _ in range(max(len(fractions), 2))]
        firsts = repeats.first_rows(self._dataset.node, self._dataset.schema.image_key)
        for client, rows in self._rows.items():
            if shuffle:
                order = splitting.permutation(len(rows), "split", checks.seed(seed), client)
                rows = np.asarray(rows, np.int64)[order]
            ends = splitting.cut_points(fractions, len(rows))
            for part, own in zip(parts, _split_rows(rows, ends, firsts), strict=True):
                part[client] = own
        return [self._but(rows=part) for part in parts]

    def label_counts(self) -> np.ndarray:
        """Count the rows of each label as a clients x classes array, after any `preprocess`.

        >>> clients.label_counts().shape
        (2, 2)
        """
        clients = self._preprocessed()
        labels = labels_of(clients._dataset, "label_counts")
        refuse_negative_classes(clients._dataset, labels, "label_counts")
        return clients._counts(labels)

    def _counts(self, labels: np.ndarray) -> np.ndarray:
        width = max(len(self._dataset.classes or ()), int(labels.max(initial=-1)) + 1)
        labels = labels[self._all_rows()]
        owners = np.repeat(np.arange(len(self)), self._row_counts())
        cells = (owners * width + labels)[labels >= 0]
        return np.bincount(cells, minlength=len(self) * width).reshape(len(self), width)

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw each client's label counts as a heat map, and return the Matplotlib figure."""
        counts = self.label_counts()
        shown = counts[:_CLIENTS_PLOTTED]
        figure = new_figure(9, 3.6)
        axes = figure.subplots()
        image = axes.imshow(shown.T, aspect="auto", interpolation="nearest", cmap="Blues")
        figure.colorbar(image, label="Rows")
        title = "Client" if len(shown) == len(counts) else f"Client (the first {len(shown)})"
        axes.set(xlabel=title, ylabel="Class")
        axes.locator_params(integer=True)
        classes = self[0].classes if self else None
        if classes and len(classes) <= _CLASSES_NAMED:
            axes.set_yticks(range(len(classes)), [literal(name) for name in classes])
        return saved(figure, path)

    def cohort(
        self,
        batch_size: int,
        *,
        round: int,
        steps: int | None = None,
        epochs: int | None = 1,
        seed: int = 0,
    ) -> Batch:
        """Stack all clients' shuffled batches as [clients, steps, batch, ...] arrays, for `vmap`.

        "mask" is true for real rows; the rest are zeros.

        Args:
            round: Each round has its own order and random parameters.
            steps: The number of batches per client, which fixes the shape. By default, enough for
                the largest client.
            epochs: Passes over each client's rows, cut off at `steps`. None repeats the rows until
                `steps` batches are full.

        >>> clients.cohort(2, round=0)["image"].shape
        (2, 2, 2, 32, 32, 3)
        """
        return cohort(list(self.values()), self._dataset, batch_size, round, steps, epochs, seed)

    def save(self, path: PathLike) -> None:
        """Write which rows each client has, as an .npz for `load_partition`.

        Transforms are not saved.

        >>> clients.save("clients.npz")
        """
        with atomic_write(path) as file:
            np.savez_compressed(
                file,
                version=PARTITION_VERSION,
                ids=np.array(self._ids, str),
                sizes=np.array(self._row_counts(), np.int64),
                rows=self._all_rows(),
                dataset=_fingerprint(self._dataset),
            )


def _fingerprint(ds: Dataset) -> str:
    """Hash the length and labels, by which a partition recognises its dataset on any machine."""
    label = ds.info.supervised_keys[1]
    labels = ds.column(label) if label else np.arange(0)
    return digest(len(ds), labels.astype("<i8") if labels.dtype.kind in "iub" else labels.tolist())


def counts_by_class(clients: Clients, ds: Dataset) -> dict[int, np.ndarray]:
    """Map each label of `ds` to the number of rows of that class that each client has."""
    clients = clients._preprocessed()
    own = clients._dataset
    labels = labels_of(own, "like")
    lowest = int(labels.min()) if has_negative_classes(own, labels) else 0
    counts = dict(enumerate(clients._counts(labels - lowest).T, lowest))
    names, wanted = own.classes or [], ds.classes or []
    if names == wanted or set(names).isdisjoint(wanted):
        return counts
    by_name = dict(zip(names, counts.values(), strict=False))
    return {label: by_name[name] for label, name in enumerate(wanted) if name in by_name}


def grouped(ds: Dataset, ids: Sequence[str], sizes: Any, rows: Rows) -> Clients:
    """Make clients that take consecutive parts of `rows`."""
    ends = itertools.pairwise(itertools.accumulate(np.asarray(sizes).tolist(), initial=0))
    return Clients(ds, {client: rows[a:b] for client, (a, b) in zip(ids, ends, strict=True)})


def load_partition(path: PathLike, ds: Dataset) -> Clients:
    """Load the clients that `Clients.save` wrote. `ds` must be the same dataset.

    >>> clients.save("clients.npz")
    >>> pf.federated.load_partition("clients.npz", ds).sizes
    {'0': 4, '1': 4}
    """
    try:
        with open(path, "rb") as file, np.load(file) as arrays:
            if arrays["version"] != PARTITION_VERSION:
                raise DataError(f"{path} has format version {arrays['version']}; upgrade pixfeed")
            ids, sizes, rows, identity = (arrays[k] for k in ("ids", "sizes", "rows", "dataset"))
        if identity != _fingerprint(ds):
            problem = f"{path} was made for another dataset: ds differs in length or labels."
            raise ConfigError(f"{problem} {ds.schema.renumbering_advice()}".strip())
        if sizes.sum() != len(rows) or (sizes < 0).any():
            raise DataError(f"{path} is damaged: its sizes and rows disagree")
        return grouped(ds, ids.tolist(), sizes, splitting.rows_of(rows, len(ds)))
    except (ConfigError, DataError):
        raise
    except Exception as error:  # zipfile and NumPy fail in many ways
        raise DataError(f"{path} is not a valid partition file ({error})") from error
