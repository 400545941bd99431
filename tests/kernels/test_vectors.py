"""The hot loops come out as vector code, on x86 and on ARM."""

import platform
import re

import numba
import numpy as np

from pixfeed.kernels.core import numba_internals
from pixfeed.kernels.core.simd import load, pack, pair_dot, store


def test_the_filters_step_uses_vector_registers_and_equals_numpy():
    @numba.njit
    def step(values, weights, out):
        sums = pair_dot(load(values, 0, 16), load(weights, 0, 16))
        shorts = pack(sums >> 6, sums >> 9)
        store(out, 0, pack(shorts, shorts))

    values, weights = np.random.default_rng(0).integers(-300, 300, (2, 16), np.int16)
    step(values, weights, out := np.empty(32, np.uint8))
    sums = (values.astype(int) * weights).reshape(2, 4, 2).sum(axis=2)
    halves = np.hstack([sums >> 6, sums >> 9] * 2)
    assert out.tolist() == halves.clip(0, 255).ravel().tolist()
    code = step.inspect_asm(step.signatures[0])
    if platform.machine().lower() in ("aarch64", "arm64"):
        assert re.search(r"sm(ull|lal)2?\s+v\d+\.4s", code) and re.search(r"v\d+\.(16|8)b", code)
    else:
        assert re.search(r"pmaddwd.*%ymm" if numba_internals.has_avx2() else r"pm.*%xmm", code)
