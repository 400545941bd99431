"""Execution of a compiled chain on a batch, with fallback decoders for unsupported files."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError, DataError, SlotError, at_slots
from pixfeed.base.lazy import cached_property
from pixfeed.base.memory import Workspace
from pixfeed.base.threads import ordered_map
from pixfeed.codecs import image_files
from pixfeed.data.image_refs import ImageArrays, ImageRefs, as_image_refs
from pixfeed.data.spec import Spec
from pixfeed.kernels.codes import Outcome
from pixfeed.ops import decoding
from pixfeed.ops.base import RowKeys
from pixfeed.ops.instructions import Call, Instruction

Shape = tuple[int, ...]
# A compiled call cannot be interrupted or split between threads, so batches run in such pieces.
_PIECE_BYTES = 1 << 22
_NO_ROOM = np.empty((1, 0), np.uint8)
_LARGEST_REUSED_BLOCK = 30 << 20


@functools.cache
def _machine() -> Callable[..., Any]:
    from pixfeed.kernels.core.machine import execute

    # glibc returns freed blocks over 128 KB to the system, so each image would page-fault them in
    # again. Freeing one larger block raises that threshold. This block is never touched.
    np.empty(_LARGEST_REUSED_BLOCK, np.uint8)
    return execute


@contextlib.contextmanager
def naming_slot(slot: int) -> Iterator[None]:
    """Attribute any data error in the block to the image at index `slot` of the batch."""
    try:
        yield
    except SlotError as error:
        raise SlotError(slot, error.reason) from error.__cause__
    except DataError as error:
        raise SlotError(slot, str(error)) from error.__cause__


def decoded(
    one: ImageRefs, row_keys: RowKeys, programs: int, count: int, space: Workspace
) -> ImageRefs:
    """Decode one file with the fallback decoders, only as far as the programs need it.

    `programs` is the address of `count` consecutive `Linked` records.
    """
    from pixfeed.kernels.core.machine import needs_of_row

    def part_of(height: int, width: int) -> tuple[int, ...]:
        return needs_of_row(programs, count, height, width, row_keys.key, int(row_keys.counters[0]))

    start = time.perf_counter()
    file, exif = one.file_in_place(0), bool(one[0].exif)
    image = decoding.decode(file, one.spec.channels, exif, one.conversion(0), part_of)
    space.decoding += time.perf_counter() - start
    space.scratch = max(space.scratch, 3 * image.nbytes)  # the decoder's copies and ours
    return as_image_refs(image[None], one.spec)


class Program:
    """A run of compiled transforms, planned for one input spec.

    `check` maps an input spec to the output spec, or raises ConfigError. It is called again with an
    image's real size when a kernel refuses that image, so variable-size images get the same error
    messages as fixed-size ones.
    """

    def __init__(
        self, instructions: list[Instruction], source: Spec, check: Callable[[Spec], Spec]
    ) -> None:
        self.source, self.check, self.result = source, check, check(source)
        self._instructions = instructions
        self._linked: dict[tuple[bool, bool, bool], Any] = {}
        self._has_declined = False  # readers for rarer JPEG forms are linked only when needed

    @cached_property
    def _steps(self) -> list[Any]:
        from pixfeed.ops.linking import flattened

        return flattened(self._instructions)

    def _address(self, refs: ImageRefs) -> int:
        """Return the address of the linked program for these images, compiling it on first use."""
        storages = *refs.storages(), self._has_declined
        if storages not in self._linked:
            from pixfeed.kernels.core.records import Packed

            # If two threads link at once, both must use the result that the dict keeps alive.
            self._linked.setdefault(storages, Packed([self.linked(*storages)]))
        return int(self._linked[storages].address)

    def linked(self, planar: bool, encoded: bool, is_unusual: bool) -> Any:
        from pixfeed.ops.linking import link

        return link(self._steps, self.source.bytes_per_pixel, planar, encoded, is_unusual)

    def _execute(
        self, refs: ImageRefs, row_keys: RowKeys, size: Shape, out: np.ndarray, space: Workspace
    ) -> tuple[bytes, np.ndarray]:
        """Run the kernels. Return each Outcome, and the last image if `out` is too small."""
        had_declined = self._has_declined
        machine = _machine()
        program = self._address(refs)
        status = np.zeros(len(refs), np.uint8)
        try:
            last, largest, nanoseconds, step, key = machine(
                program, refs.table, size[0], size[1], *row_keys, out, status
            )
        except MemoryError:
            slot = status.tobytes().index(Outcome.RUNNING)
            raise SlotError(slot, "there is not enough memory to transform it") from None
        outcomes = status.tobytes()
        if Outcome.UNDECODED in outcomes and not had_declined:
            self._has_declined = True
            return self._execute(refs, row_keys, size, out, space)
        space.decoding += nanoseconds / 1e9
        if (slot := outcomes.find(Outcome.REFUSED)) >= 0:
            if out.size:  # run it alone, to fail again with the refused image available
                self._run_one(refs, row_keys, slot, space)
            raise SlotError(slot, self._explain(refs, slot, self._steps[step], last, key))
        space.scratch = max(space.scratch, 2 * largest)  # the decoder holds planes beside the image
        return outcomes, last

    def _explain(self, refs: ImageRefs, slot: int, call: Call, image: np.ndarray, key: int) -> str:
        """Return the reason why a kernel refused an image."""
        if call.op.explain is not None:
            from pixfeed.kernels.core.records import Packed

            params = Packed([call.params])
            return call.op.explain(image, params.address, key)
        file, ref = refs.file(slot), refs[slot]
        size = (ref.height, ref.width) if file is None else image_files.header(file).stored
        try:
            self.check(self.source.sized(*size))
        except ConfigError as error:
            return str(error)
        height, width, _ = image.shape
        return f"at {height} x {width}, the image is smaller than the crop, or too large to resize"

    def _run_one(
        self,
        refs: ImageRefs,
        row_keys: RowKeys,
        slot: int,
        space: Workspace,
        declined: bool = False,
    ) -> np.ndarray:
        """Transform a single image, whatever its output size."""
        own = slice(slot, slot + 1)
        one, keys = refs.take(own), row_keys.take(own)
        with naming_slot(slot):
            if declined:
                one = decoded(one, keys, self._address(one), 1, space)
            status, made = self._execute(one, keys, (0, 0), _NO_ROOM, space)
        if status[0] == Outcome.UNDECODED:
            return self._run_one(refs, row_keys, slot, space, declined=True)
        shape = self.result.sized(*made.shape[:2]).array_shape
        return made.reshape(-1).view(self.result.dtype).reshape(shape).copy()

    def fill(
        self, refs: ImageRefs, row_keys: RowKeys, size: Shape, out: np.ndarray, space: Workspace
    ) -> bool:
        """Write the transformed images into `out`. Return False if one does not have `size`."""
        slots = out.reshape(len(out), -1).view(np.uint8)
        status, _ = self._execute(refs, row_keys, size, slots, space)
        if Outcome.MISFIT in status:
            return False
        slot = -1
        while (slot := status.find(Outcome.UNDECODED, slot + 1)) >= 0:
            own = slice(slot, slot + 1)
            with naming_slot(slot):
                pixels = decoded(refs.take(own), row_keys.take(own), self._address(refs), 1, space)
                if not self.fill(pixels, row_keys.take(own), size, out[own], space):
                    return False
        return True

    def _fill_in_pieces(
        self, refs: ImageRefs, row_keys: RowKeys, size: Shape, out: np.ndarray, space: Workspace
    ) -> bool:
        total_bytes = max(out.nbytes, space.held, len(out) * self.source.nbytes)
        interruptible = threading.current_thread() is threading.main_thread()
        if total_bytes <= _PIECE_BYTES or not (interruptible or space.threads > 1):
            return self.fill(refs, row_keys, size, out, space)
        step = max(1, len(out) * _PIECE_BYTES // total_bytes)

        def fill_piece(start: int) -> bool:
            piece = slice(start, start + step)
            with at_slots(range(start, len(out))):
                return self.fill(refs.take(piece), row_keys.take(piece), size, out[piece], space)

        threads = space.threads if space.threads > 1 else 0
        return all(ordered_map(fill_piece, range(0, len(out), step), threads))

    def run(self, refs: ImageRefs, row_keys: RowKeys, space: Workspace) -> ImageArrays:
        """Return the transformed images as one array, or as a list if their sizes differ."""
        count, spec = len(refs), self.result
        if count == 0:
            return np.empty((0, *(n or 0 for n in spec.array_shape)), spec.dtype)
        if spec.is_fixed:
            out = space.allocate((count, *spec.array_shape), spec.dtype)
            if self._fill_in_pieces(refs, row_keys, spec.shape, out, space):
                return out
        images = []
        for slot in range(count):
            images.append(self._run_one(refs, row_keys, slot, space))
            space.charge(images[-1].nbytes)
            if slot == 1 and images[0].shape == images[1].shape:  # the rest probably match too
                out = space.allocate((count, *images[0].shape), spec.dtype)
                size = out.shape[2:] if spec.planar else out.shape[1:3]
                if self._fill_in_pieces(refs, row_keys, size, out, space):
                    return out
        return images[0][None] if count == 1 else images
