"""Hashes and random keys. Every shuffle and augmentation depends on them, so they never change."""

import hashlib
from typing import Any

import numpy as np


def key_of(*parts: int | str) -> int:
    """Hash the parts to a signed 64-bit key. The keys of (1, 0) and (0, 1) are unrelated."""
    text = "\0".join(map(str, parts)).encode("utf-8", "surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little", signed=True)


def frozen_rng(*parts: int | str) -> np.random.RandomState:
    """Return a RandomState, the only generator whose streams NumPy promises never to change."""
    return np.random.RandomState(np.random.PCG64(key_of(*parts) % 2**64))


def digest(*parts: Any) -> str:
    """Return a short hexadecimal hash of arrays and of values with a stable repr."""
    state = hashlib.sha256()
    for part in parts:
        data = np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else None
        state.update(ascii(part).encode() if data is None else data)
        state.update(b"\0")
    return state.hexdigest()[:20]
