"""Shared decoding for `Views`: several programs run on each file, which is decoded once."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pixfeed.base.memory import Workspace
from pixfeed.data.image_refs import ImageRefs, address_of
from pixfeed.kernels.codes import Outcome, Storage
from pixfeed.ops.base import RowKeys
from pixfeed.ops.program import Program, decoded, naming_slot

_FILES_AT_ONCE = 16  # a compiled call cannot be interrupted


@functools.lru_cache(maxsize=64)
def _linked_together(programs: tuple[Program, ...]) -> Any:
    """Link the programs, or return None if one decodes at a reduced size that others cannot use."""
    from pixfeed.kernels.core.records import Packed

    linked = [program.linked(planar=False, encoded=True, is_unusual=True) for program in programs]
    return None if any(one.reduction for one in linked) else Packed(linked)


def run_together(
    programs: Sequence[Program], refs: ImageRefs, row_keys: RowKeys, space: Workspace
) -> list[np.ndarray] | None:
    """Return each program's output images, or None if the programs must run separately."""
    are_files = all(refs[slot].storage == Storage.ENCODED for slot in range(len(refs)))
    if not len(refs) or not are_files or not all(program.result.is_fixed for program in programs):
        return None
    if (linked := _linked_together(tuple(programs))) is None:
        return None
    from pixfeed.kernels.core.machine import execute_together

    specs = [program.result for program in programs]
    outs = [space.allocate((len(refs), *spec.array_shape), spec.dtype) for spec in specs]
    for start in range(0, len(refs), _FILES_AT_ONCE):
        some = slice(start, start + _FILES_AT_ONCE)
        files, own = refs.take(some), row_keys.take(some)
        targets = np.array(
            [
                (*spec.shape[:2], address_of(out[start]), out[0].nbytes)
                for spec, out in zip(specs, outs, strict=True)
            ]
        )
        outcomes = np.zeros((len(programs), len(files)), np.uint8)
        nanoseconds = execute_together(linked.address, files.table, *own, targets, outcomes)
        space.decoding += nanoseconds / 1e9
        for slot in (start + np.flatnonzero((outcomes != Outcome.DONE).any(axis=0))).tolist():
            one = slice(slot, slot + 1)
            keys = row_keys.take(one)
            # The decoder declined this file, or a program refused it and must report why.
            with naming_slot(slot):
                pixels = decoded(refs.take(one), keys, linked.address, len(programs), space)
                for program, out in zip(programs, outs, strict=True):
                    if not program.fill(pixels, keys, program.result.shape, out[one], space):
                        return None
    return outs
