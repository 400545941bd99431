"""Hands batches to a framework, without a copy where it allows. Text stays NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, require
from pixfeed.ops.pixels import address_of

Batch = dict[str, Any]


class Output:
    """NumPy. `send` runs on a worker, so transfers overlap compute; `receive` on the caller."""

    name = "numpy"

    def __init__(self, device: Any) -> None:
        self.device = device

    def __reduce__(self) -> tuple[Callable[..., "Output"], tuple[Any, ...]]:
        return output_for, (self.name, self.device)

    def send(self, batch: Batch) -> Batch:
        return batch

    def receive(self, batch: Batch) -> Batch:
        return batch


class _Converting(Output):
    def convert(self, array: np.ndarray) -> Any:
        raise NotImplementedError

    def send(self, batch: Batch) -> Batch:
        return {k: v if v.dtype.kind in "SU" else self.convert(v) for k, v in batch.items()}


class _Torch(_Converting):
    name = "torch"

    def __init__(self, device: Any) -> None:
        self.torch = torch = require("torch", "framework='torch'")
        try:
            self.device = None if device is None else torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ConfigError(f"device={device!r} cannot be used: {error}") from error
        cuda = self.device is not None and self.device.type == "cuda"
        self.stream = torch.cuda.Stream(self.device) if cuda else None

    def convert(self, array: np.ndarray) -> Any:
        array = np.require(array, requirements=["C", "W"])
        if array.dtype.name == "bfloat16":
            tensor = self.torch.from_numpy(array.view(np.int16)).view(self.torch.bfloat16)
        else:
            tensor = self.torch.from_numpy(array)
        if self.stream is not None:
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor if self.device is None else tensor.to(self.device)

    def send(self, batch: Batch) -> Batch:
        if self.stream is None:
            return super().send(batch)
        with self.torch.cuda.device(self.device), self.torch.cuda.stream(self.stream):
            batch = super().send(batch)
            self.stream.synchronize()  # only this worker waits
        return batch

    def receive(self, batch: Batch) -> Batch:
        for value in batch.values() if self.stream is not None else ():
            if isinstance(value, self.torch.Tensor):  # or its memory could be reused too early
                value.record_stream(self.torch.cuda.current_stream(self.device))
        return batch


class _Jax(_Converting):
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

    def convert(self, array: np.ndarray) -> Any:
        try:
            if not getattr(self.device, "is_fully_addressable", True):
                return self.jax.make_array_from_process_local_data(self.device, array)
            return self.jax.device_put(array, self.device, may_alias=True)
        except ValueError as error:
            raise ConfigError(
                f"a batch of {len(array)} rows does not fit device={self.device}: {error}. "
                "If it is the last of an epoch, use remainder='pad' or 'drop'."
            ) from error


class _TensorFlow(_Converting):
    name = "tensorflow"

    def __init__(self, device: Any) -> None:
        self.tf, self.device = require("tensorflow", "framework='tensorflow'"), device
        try:
            self.convert(np.zeros(1))
        except (ValueError, RuntimeError) as error:
            raise ConfigError(f"device={device!r} cannot be used: {error}") from error

    def convert(self, array: np.ndarray) -> Any:
        tf = self.tf
        with tf.device("CPU"):
            shareable = array.flags.carray and address_of(array) % 64 == 0 and array.dtype != bool
            if not shareable:  # TensorFlow aborts the process on a misaligned buffer
                tensor = tf.convert_to_tensor(array)
            elif array.dtype.name == "bfloat16":
                bits = tf.experimental.dlpack.from_dlpack(array.view(np.int16).__dlpack__())
                tensor = tf.bitcast(bits, tf.bfloat16)
            else:
                tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        if self.device is None:
            return tensor
        with tf.device(self.device):
            return tf.identity(tensor)


_OUTPUTS = {kind.name: kind for kind in (Output, _Torch, _Jax, _TensorFlow)}


def output_for(framework: str, device: Any) -> Output:
    if checks.choice("framework", framework, _OUTPUTS) == "numpy" and device is not None:
        raise ConfigError("device needs framework='torch', 'jax' or 'tensorflow'")
    return _OUTPUTS[framework](device)
