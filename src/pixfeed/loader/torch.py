"""A real DataLoader over a Loader. Importing this imports PyTorch.

Trainers take a DataLoader apart, to skip the batches that a resumed run has seen. So its sampler
gives a ticket for each step, and its dataset answers a ticket with that step's whole batch.
"""

import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, DistributedSampler

from pixfeed.loader.frameworks import output_for
from pixfeed.loader.state import Cursor

if TYPE_CHECKING:
    from pixfeed.loader.loader import Loader

_HIDDEN_MASK = "padding for Accelerate"


def _accelerate() -> Any:
    """Its module `state`, if an Accelerator has been made."""
    state = sys.modules.get("accelerate.state")
    return state if state is not None and state.is_initialized() else None


class _Batches:
    """The dataset. To Accelerate it is also the record of the loop that is running."""

    def __init__(self, loader: "Loader", drop: Sequence[str]) -> None:
        self.loader, self.drop = loader, {*drop, _HIDDEN_MASK}
        self.end_of_dataloader, self.remainder = False, -1
        self._stream: Generator[Any, None, None] | None = None
        self._next: Cursor | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None, "_next": None}

    def __len__(self) -> int:
        self.settle()
        return self.loader._builder.schedule.length

    def settle(self, starting: bool = False) -> None:
        """Accelerate gathers from all ranks, so under it the last batches are padded to agree."""
        if (state := _accelerate()) and state.PartialState().num_processes > 1:
            self.loader._pad_unseen(_HIDDEN_MASK)
        self.loader._look_for_ranks(starting)

    def stop(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = self._next = None

    def _served(self) -> Generator[Any, None, None]:
        loader, state = self.loader, _accelerate()
        schedule, is_torch = loader._builder.schedule, loader._builder.output.name == "torch"
        device = (
            state.PartialState().device if state and not loader._builder.output.device else None
        )
        output = output_for("torch", device if device and device.type != "cpu" else None)
        size = schedule.batch_size * schedule.world_size
        self.remainder = schedule.length % size if schedule.remainder == "pad" else 0
        if state is not None:
            state.GradientState()._add_dataloader(self)
        try:
            for batch in loader._serve(False, None):
                self.end_of_dataloader = loader._at_end()
                columns: Any = batch if isinstance(batch, dict) else dict(enumerate(batch))
                columns = {name: value for name, value in columns.items() if name not in self.drop}
                columns = output.receive(
                    output.send(columns if is_torch else output.prepare(columns))
                )
                yield columns if isinstance(batch, dict) else tuple(columns.values())
        finally:
            if state is not None and self in state.GradientState().dataloader_references:
                state.GradientState()._remove_dataloader(self)

    def __getitems__(self, ticket: Sequence[Cursor]) -> Any:
        if self._stream is None or ticket[0] != self._next:
            self.stop()
            self.loader._move(ticket[0])
            self._stream = self._served()
        batch = next(self._stream)
        self._next = self.loader._place
        return batch


class _Tickets(DistributedSampler):  # type: ignore[misc]
    """Its class tells Lightning that the ranks have been seen to."""

    def __init__(self, batches: _Batches) -> None:
        self.batches, self.batch_size = batches, batches.loader.batch_size
        self.shuffle = batches.loader._builder.shuffle

    def __len__(self) -> int:
        self.batches.settle()
        return len(self.batches.loader)

    def __iter__(self) -> Iterator[list[Cursor]]:
        loader = self.batches.loader
        self.batches.stop()
        self.batches.settle(starting=True)
        place = loader._start()
        try:
            for step in loader._builder.schedule.steps(place.position):
                yield [place]
                place = place._replace(position=step.following)
            loader._move(place.next_epoch())
        finally:
            self.batches.stop()

    def set_epoch(self, epoch: int) -> None:
        self.batches.loader.set_epoch(epoch)


def _as_it_is(batch: Any) -> Any:
    return batch


class TorchLoader(DataLoader):  # type: ignore[misc]
    _is_accelerate_prepared = True  # so that `prepare` does not shard it again

    def __init__(self, loader: "Loader", drop: Sequence[str]) -> None:
        loader._choice.find_them()
        batches = _Batches(loader, drop)
        # With a generator of its own, a loop takes no draw from the model's.
        super().__init__(
            batches,
            batch_sampler=_Tickets(batches),
            collate_fn=_as_it_is,
            generator=torch.Generator(),
        )
        self.loader = loader
        object.__setattr__(self, "sampler", self.batch_sampler)  # DataLoader forbids the plain way

    @property
    def total_batch_size(self) -> int:
        self.dataset.settle()
        return self.loader.batch_size * self.loader.world_size

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        self.dataset.settle()
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.dataset.settle()
        self.loader.load_state_dict(state_dict)
