"""Detects when a loader calls `ds[i]`, so that each epoch gets new random parameters."""

import contextlib
import contextvars
import itertools
import sys
from collections.abc import Iterator
from types import FrameType

import numpy as np

from pixfeed.base.hashing import key_of
from pixfeed.base.memory import Workspace
from pixfeed.dataset.nodes import Node, Request
from pixfeed.ops.base import RowKeys

_keys: contextvars.ContextVar[Iterator[int] | None] = contextvars.ContextVar("keys", default=None)


@contextlib.contextmanager
def forwarding_row_keys(row_keys: RowKeys | None, slot: int) -> Iterator[None]:
    """Pass a Loader's random keys through another library's dataset, which may wrap ours."""
    if row_keys is None:
        yield
        return
    keys = (key_of("wrapped", row_keys.key, row_keys.counters[slot], k) for k in itertools.count())
    token = _keys.set(keys)
    try:
        yield
    finally:
        _keys.reset(token)


def _in_torch_loader() -> bool:
    data = sys.modules.get("torch.utils.data")
    if data is None:
        return False
    # With num_workers=0 and a wrapper around our dataset, only the call stack shows the loader.
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "torch.utils.data._utils.fetch":
        frame = frame.f_back
    return frame is not None or data.get_worker_info() is not None


def callers_request(node: Node, rows: np.ndarray) -> Request | None:
    """Return a request with new random keys if a loader is reading these rows, or else None."""
    if not node.redraws or node.per_batch:
        return None
    if (keys := _keys.get()) is not None:
        key = next(keys)
    elif _in_torch_loader():
        key = int(sys.modules["torch"].randint(2**62, (), device="cpu"))
    else:
        return None
    return Request(Workspace(), RowKeys(key, rows))
