"""A real DataLoader over a Loader. Importing this imports PyTorch.

Trainers take a DataLoader apart, to skip the batches that a resumed run has seen. So its sampler
gives a ticket for each step, and its dataset answers a ticket with that step's whole batch.
"""

import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from pixfeed.base.errors import ConfigError
from pixfeed.loader.batches import Job
from pixfeed.loader.frameworks import TorchOutput, running_method
from pixfeed.loader.state import Cursor

if TYPE_CHECKING:
    from pixfeed.loader.loader import Loader

_HIDDEN_MASK = "padding for Accelerate"


def _accelerate() -> Any:
    """Return the module `accelerate.state` if an Accelerator has been made, or else None."""
    state = sys.modules.get("accelerate.state")
    return state if state is not None and state.is_initialized() else None


class _AcceleratorOptions(NamedTuple):
    """The attributes of an Accelerator that affect a loader, with their defaults."""

    device_placement: bool = True
    even_batches: bool = True
    use_stateful_dataloader: bool = False


class _Ticket(list[int]):
    """A request for the step at `cursor`. It lists the rows for Lightning's prediction writers."""

    cursor: Cursor


class _Batches:
    """The DataLoader's dataset, which Accelerate also tracks as the active dataloader."""

    def __init__(self, loader: "Loader", drop: Sequence[str]) -> None:
        self.loader = loader
        self.drop = {*drop, _HIDDEN_MASK}
        self.options = _AcceleratorOptions()
        self.end_of_dataloader = False
        self.remainder = -1
        self._stream: Generator[Any, None, None] | None = None
        self._next: Cursor | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None, "_next": None}

    def __len__(self) -> int:
        self.settle()
        return self.loader._builder.schedule.length

    def settle(self, starting: bool = False) -> None:
        """Update the ranks and padding. Accelerate's gather needs equal batches on all ranks."""
        state = _accelerate()
        gathers = state is not None and state.PartialState().num_processes > 1
        self.loader._pad_with_hidden_mask(
            _HIDDEN_MASK if gathers and self.options.even_batches else None
        )
        self.loader._look_for_ranks(starting)

    def stop(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = self._next = None

    def _output(self) -> TorchOutput:
        own, state = self.loader._builder.output, _accelerate()
        device = own.device if isinstance(own, TorchOutput) else None
        if device is None and state is not None and self.options.device_placement:
            device = state.PartialState().device
        return TorchOutput(device, () if self.loader._tuple else self.drop)

    def _served(self) -> Generator[Any, None, None]:
        loader, state = self.loader, _accelerate()
        schedule = loader._builder.schedule
        loops: Any = None if state is None else state.GradientState()
        size = schedule.batch_size * schedule.world_size
        self.remainder = schedule.length % size if schedule.remainder == "pad" else 0
        if loops is not None:
            loops._add_dataloader(self)
        try:
            for batch in loader._serve(False, None, self._output()):
                self.end_of_dataloader = loader._at_end()
                yield batch
        finally:
            if self in getattr(loops, "dataloader_references", ()):
                loops._remove_dataloader(self)

    def __getitems__(self, ticket: _Ticket) -> Any:
        if self._stream is None or ticket.cursor != self._next:
            self.stop()
            self.loader._move(ticket.cursor)
            self._stream = self._served()
        batch = next(self._stream)
        self._next = self.loader._cursor
        return batch


class _Tickets(DistributedSampler):  # type: ignore[misc]
    """The batch sampler. Being a DistributedSampler keeps Lightning from sharding it again.

    Lightning makes a new one as it would a BatchSampler: around the old one to predict, and around
    a SequentialSampler for `overfit_batches`, which wants the same batches in every epoch.
    """

    def __init__(
        self, source: "_Batches | _Tickets | SequentialSampler", **as_for_batch_sampler: Any
    ) -> None:
        self._lists_rows = isinstance(source, _Tickets)
        self._repeats = isinstance(source, SequentialSampler)
        if isinstance(source, _Tickets):
            source = source.batches
        self.batches: _Batches = getattr(source, "data_source", source)
        loader = self.batches.loader
        self.batch_size, self.shuffle = loader.batch_size, loader._builder.shuffle
        self.drop_last = loader._builder.schedule.remainder == "drop"
        if self._lists_rows and self.drop_last and len(self.batches) % self.global_batch_size:
            raise ConfigError(
                "remainder='drop' would leave the last rows without a prediction. "
                "Use remainder='keep'."
            )

    @property
    def global_batch_size(self) -> int:
        self.batches.settle()
        return self.batch_size * self.batches.loader.world_size

    def __len__(self) -> int:
        self.batches.settle()
        return len(self.batches.loader)

    def __iter__(self) -> Iterator[_Ticket]:
        loader = self.batches.loader
        self.batches.stop()
        self.batches.settle(starting=True)
        if self._repeats:
            loader.set_epoch(0)
        cursor, builder = loader._start(), loader._builder
        try:
            for step in builder.schedule.steps(cursor.position):
                ticket = _Ticket()
                ticket.cursor = cursor
                if self._lists_rows:
                    ticket += builder._locate(Job(cursor, [step]))[2]["index"].tolist()
                yield ticket
                cursor = cursor._replace(position=step.following)
            loader._move(cursor.next_epoch())
        finally:
            self.batches.stop()

    def set_epoch(self, epoch: int) -> None:
        self.batches.loader.set_epoch(epoch)


def _identity(batch: Any) -> Any:
    return batch


class TorchLoader(DataLoader):  # type: ignore[misc]
    """A DataLoader over a Loader. It ignores the other arguments that Lightning passes."""

    def __init__(self, dataset: _Batches, batch_sampler: Any = None, **ignored: Any) -> None:
        tickets = _Tickets(dataset) if batch_sampler is None else batch_sampler
        # With a generator of its own, a loop does not advance the model's random state.
        super().__init__(
            dataset, batch_sampler=tickets, collate_fn=_identity, generator=torch.Generator()
        )
        self.loader = dataset.loader
        # DataLoader forbids the plain way of setting these.
        object.__setattr__(self, "sampler", getattr(tickets, "_batch_sampler", tickets))
        object.__setattr__(self, "batch_size", self.loader.batch_size)

    def __iter__(self) -> Any:
        with torch.device("cpu"):  # DataLoader samples a seed on the default device
            return super().__iter__()

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Always True, so that `prepare` does not shard the data again.

        `prepare` does nothing else with the loader, so its options are recorded here.
        """
        owner = getattr(sys.modules.get("accelerate"), "Accelerator", None)
        if owner and (call := running_method(owner, "prepare_data_loader")):
            accelerator = call["self"]
            moves = call.get("device_placement")
            self.dataset.options = _AcceleratorOptions(
                accelerator.device_placement if moves is None else moves,
                accelerator.even_batches,
                accelerator.use_stateful_dataloader,
            )
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        """Ignore the mark that `prepare` sets on everything it returns."""

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether `save_state` keeps the position. If not, the program skips batches itself."""
        return bool(self.dataset.options.use_stateful_dataloader)

    @property
    def total_batch_size(self) -> int:
        return int(self.sampler.global_batch_size)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        self.dataset.settle()
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.dataset.settle()
        self.loader.load_state_dict(state_dict)


def as_dataloader(loader: "Loader", drop: Sequence[str]) -> TorchLoader:
    loader._rank_options.enable_detection()
    return TorchLoader(_Batches(loader, drop))
