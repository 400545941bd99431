"""Converts batches to a framework's arrays, without a copy where possible. Text stays NumPy."""

import functools
import math
import sys
from collections.abc import Callable, Collection, Mapping
from types import FrameType
from typing import Any, Literal

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, require
from pixfeed.base.memory import Allocate
from pixfeed.base.text import is_text
from pixfeed.data.image_refs import address_of
from pixfeed.loader.finishing import Finish
from pixfeed.loader.ranks import Ranks

Batch = dict[str, Any]
Framework = Literal["numpy", "torch", "jax", "tensorflow"]


class Output:
    """The NumPy output, and the base class for other frameworks. A batch has three stages.

    `prepare` runs on a worker and uses only host memory. `send` starts the transfer, on the
    caller's thread and at most one batch early, so that few batches are ever on a device. `receive`
    runs just before the caller gets the batch.
    """

    name = "numpy"
    sends_early = False
    is_accelerator = False  # if true, the last transforms run on the device
    allocate: Allocate | None = None  # for batches, if it has memory of its own
    # This host's rank and whether any hosts are replicas, if the device spans hosts.
    sharding_ranks: tuple[Ranks, bool] | None = None

    def __init__(self, device: Any) -> None:
        self.device = device

    def __reduce__(self) -> tuple[Callable[..., "Output"], tuple[Any, ...]]:
        return output_for, (self.name, self.device)

    def start(self) -> None:
        """Prepare for a loop. This runs on the caller's thread."""

    def prepare(self, batch: Batch) -> Batch:
        return batch

    def send(self, batch: Batch) -> Any:
        return batch

    def receive(self, sent: Any) -> Batch:
        return sent  # type: ignore[no-any-return]

    def finish(self, images: Any, finish: Finish) -> Any:
        raise NotImplementedError


def _converted(batch: Batch, convert: Callable[[Any], Any]) -> Batch:
    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return [converted(entry) for entry in value]
        return value if isinstance(value, str) or is_text(value) else convert(value)

    return {name: converted(value) for name, value in batch.items()}


@functools.cache
def _copy_stream(device: Any) -> Any:
    """Return a GPU's copy stream. All loaders share it, as torch caches memory per stream."""
    return require("torch", "framework='torch'").cuda.Stream(device)


class TorchOutput(Output):
    """The PyTorch output. A device with no index, such as "cuda", is resolved for each loop."""

    name = "torch"

    def __init__(self, device: Any, drop: Collection[str] = ()) -> None:
        self.torch = torch = require("torch", "framework='torch'")
        self._drop = drop
        self._current: Any = None
        self._stream: Any = None
        try:
            self.device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise ConfigError(f"device={device!r} cannot be used: {error}") from error
        self._constants: dict[Any, Any] = {}
        if self.device is not None:
            self.is_accelerator = self.device.type != "cpu"
            # Using a GPU starts CUDA, after which a launcher cannot fork. Counting GPUs does not.
            count = getattr(getattr(torch, self.device.type, None), "device_count", None)
            if count and (self.device.index or 0) >= count():
                self._current_device()  # raises with torch's own message

    def _current_device(self) -> Any:
        try:
            return self.torch.empty(0, device=self.device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise ConfigError(f"device='{self.device}' cannot be used: {error}") from error

    def start(self) -> None:
        if self.device is not None:
            self._current = self._current_device()
            self.sends_early = self.device.type == "cuda"
            self._stream = _copy_stream(self._current) if self.sends_early else None
            self.allocate = self._pinned if self.sends_early else None

    def _pinned_block(self, size: int) -> Any:
        """Allocate pinned bytes, which torch reuses once the copies from them have ended."""
        torch = self.torch
        with torch.cuda.device(self._current):
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def _pinned(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        block = self._pinned_block(math.prod(shape) * dtype.itemsize)
        return np.asarray(block.numpy().view(dtype).reshape(shape))

    def _block_of(self, array: np.ndarray) -> Any:
        """Return an array's memory as a view of the pinned tensor that owns it, or None."""
        owner: Any = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if not isinstance(owner, self.torch.Tensor) or not owner.is_pinned():
            return None
        start = address_of(array) - owner.data_ptr()
        return owner.view(-1).view(self.torch.uint8)[start : start + array.nbytes]

    def _on_host(self, array: np.ndarray) -> Any:
        torch = self.torch
        is_bfloat16 = array.dtype.name == "bfloat16"
        array = np.require(array.view(np.int16) if is_bfloat16 else array, requirements=["C", "W"])
        tensor = torch.from_numpy(array)
        if self._stream is not None and array.size:
            if (block := self._block_of(array)) is None:
                # NumPy copies on this thread alone, where pin_memory() would start an OpenMP team.
                block = self._pinned_block(array.nbytes)
                np.copyto(block.numpy(), array.reshape(-1).view(np.uint8))
            tensor = block.view(tensor.dtype).view(array.shape)
        return tensor.view(torch.bfloat16) if is_bfloat16 else tensor

    def prepare(self, batch: Batch) -> Batch:
        if self._drop:
            batch = {name: value for name, value in batch.items() if name not in self._drop}
        return _converted(batch, self._on_host)

    def send(self, batch: Batch) -> Any:
        device, stream = self._current, self._stream
        if stream is None:
            if device is not None:
                batch = _converted(batch, lambda tensor: tensor.to(device))
            return batch, None
        with self.torch.cuda.stream(stream):
            moved = _converted(batch, lambda tensor: tensor.to(device, non_blocking=True))
            return moved, stream.record_event()

    def receive(self, sent: Any) -> Batch:
        batch, arrival = sent
        if arrival is not None:
            stream = self.torch.cuda.current_stream(self._current)
            stream.wait_event(arrival)  # the GPU waits for this copy alone, and the host not at all
            _converted(batch, lambda tensor: tensor.record_stream(stream))  # or it may be reused
        return batch  # type: ignore[no-any-return]

    def finish(self, images: Any, finish: Finish) -> Any:
        def constant(values: np.ndarray) -> Any:  # kept, since a copy would make the host wait
            key = images.device, values.shape, values.tobytes()
            if key not in self._constants:
                self._constants[key] = self.torch.from_numpy(values).to(images.device)
            return self._constants[key]

        if finish.result.planar:
            images = images.permute(0, 3, 1, 2).contiguous()
        return finish.apply(images, lambda it, name: it.to(getattr(self.torch, name)), constant)


class _Jax(Output):
    name = "jax"

    def __init__(self, device: Any) -> None:
        self.jax = jax = require("jax", "framework='jax'")
        if isinstance(device, str):
            try:
                device = jax.local_devices(backend=device)[0]
            except RuntimeError as error:
                raise ConfigError(f"device={device!r} cannot be used: {error}") from error
        if not isinstance(device, jax.Device | jax.sharding.Sharding | None):
            raise ConfigError(f"device must be a JAX device or sharding, not {device!r}")
        self.device = device
        self.sends_early = jax.default_backend() != "cpu"
        devices = getattr(device, "device_set", [device]) if device else jax.local_devices()
        self.is_accelerator = all(it.platform != "cpu" for it in devices) and self._shards_rows()
        if not getattr(device, "is_fully_addressable", True):
            self.sharding_ranks = self._ranks_across_hosts()

    def _shards_rows(self) -> bool:
        """Return whether only the batch axis is sharded, so that the others may be transposed."""
        if isinstance(self.device, self.jax.sharding.NamedSharding):
            return not any(tuple(self.device.spec)[1:])
        return not isinstance(self.device, self.jax.sharding.Sharding)

    def finish(self, images: Any, finish: Finish) -> Any:
        images = images.transpose(0, 3, 1, 2) if finish.result.planar else images
        return finish.apply(images, lambda it, name: it.astype(name), np.asarray)

    def _placement(self, axes: int) -> Any:
        """Return the device, or the sharding truncated for a column with this many axes."""
        if not isinstance(self.device, self.jax.sharding.NamedSharding):
            return self.device
        spec = self.jax.sharding.PartitionSpec(*tuple(self.device.spec)[:axes])
        return self.jax.sharding.NamedSharding(
            self.device.mesh, spec, memory_kind=self.device.memory_kind
        )

    def _ranks_across_hosts(self) -> tuple[Ranks, bool]:
        """Derive this host's rank from the sharding. Hosts with the same rows share a rank."""
        count = len(self.device.device_set)
        held: dict[int, set[int]] = {}
        for device, (rows,) in self._placement(1).devices_indices_map((count,)).items():
            held.setdefault(device.process_index, set()).update(range(count)[rows])
        shares = sorted({tuple(sorted(rows)) for rows in held.values()})
        if any(len(share) * len(shares) != count for share in shares):
            raise ConfigError(f"device={self.device} gives hosts unequal or overlapping rows")
        rank = shares.index(tuple(sorted(held[self.jax.process_index()])))
        return Ranks(rank, len(shares), "the sharding"), len(shares) < len(held)

    def send(self, batch: Batch) -> Any:
        return _converted(batch, self._put)

    def _put(self, array: np.ndarray) -> Any:
        placement = self._placement(array.ndim)
        try:
            if self.sharding_ranks is None:
                return self.jax.device_put(array, placement, may_alias=True)
            shape = len(array) * self.sharding_ranks[0].world_size, *array.shape[1:]
            return self.jax.make_array_from_process_local_data(placement, array, shape)
        except ValueError as error:
            raise ConfigError(
                f"a batch of {len(array)} rows does not fit device={self.device}: {error}. "
                "If it is the last of an epoch, use remainder='pad' or 'drop'."
            ) from error


class _TensorFlow(Output):
    name = "tensorflow"

    def __init__(self, device: Any) -> None:
        self.tf = require("tensorflow", "framework='tensorflow'")
        self.device = device
        try:
            self.send(self.prepare({"probe": np.zeros(1)}))
        except (ValueError, RuntimeError) as error:
            raise ConfigError(f"device={device!r} cannot be used: {error}") from error

    def _on_host(self, array: np.ndarray) -> Any:
        tf = self.tf
        with tf.device("CPU"):
            shareable = array.flags.carray and address_of(array) % 64 == 0 and array.dtype != bool
            if not shareable:  # TensorFlow aborts the process on a misaligned buffer
                return tf.convert_to_tensor(array)
            if array.dtype.name == "bfloat16":
                bits = tf.experimental.dlpack.from_dlpack(array.view(np.int16).__dlpack__())
                return tf.bitcast(bits, tf.bfloat16)
            return tf.experimental.dlpack.from_dlpack(array.__dlpack__())

    def prepare(self, batch: Batch) -> Batch:
        return _converted(batch, self._on_host)

    def send(self, batch: Batch) -> Any:
        if self.device is None:
            return batch
        with self.tf.device(self.device):
            return _converted(batch, self.tf.identity)


_OUTPUTS = {kind.name: kind for kind in (Output, TorchOutput, _Jax, _TensorFlow)}


def output_for(framework: str, device: Any) -> Output:
    if checks.choice("framework", framework, _OUTPUTS) == "numpy" and device is not None:
        raise ConfigError("device needs framework='torch', 'jax' or 'tensorflow'")
    return _OUTPUTS[framework](device)


def keras_steps(call: Mapping[str, Any], whole_pass: int) -> int:
    """Return the batches in an epoch of a running Keras call. None and -1 mean a whole pass."""
    steps = call.get("steps_per_epoch") or call.get("steps") or -1
    return steps if steps > 0 else whole_pass


def running_method(owner: type, *names: str, frame: FrameType | None = None) -> Mapping[str, Any]:
    """Return the locals of the innermost running method of `owner` with one of these names.

    The search starts at `frame`, or else on this thread.
    """
    frame = frame or sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in names and isinstance(frame.f_locals.get("self"), owner):
            return frame.f_locals
        frame = frame.f_back
    return {}
