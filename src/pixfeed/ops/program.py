"""Links instructions to machine code and runs them over a batch."""

import functools
import importlib
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from pixfeed.base import opcodes as codes
from pixfeed.base.errors import ConfigError, DataError, SlotError
from pixfeed.base.memory import Workspace
from pixfeed.base.threads import ordered_map
from pixfeed.codecs import image_files
from pixfeed.ops.base import Draws
from pixfeed.ops.image_refs import ImageRefs, address_of, as_image_refs
from pixfeed.ops.instructions import Branch, Instruction, Kernel
from pixfeed.ops.spec import Spec

# A compiled call cannot be interrupted or shared, so where that matters it is kept to this size.
_PIECE_BYTES = 1 << 22


@functools.cache
def _entry(name: str, role: str = "OP") -> int:
    from pixfeed.kernels.core import compiler

    module, _, function = name.rpartition(".")
    kernel = getattr(importlib.import_module(f"pixfeed.kernels.{module}"), function)
    return compiler.address_of(kernel, getattr(compiler, role))


@functools.cache
def _machine() -> Callable[..., Any]:
    from pixfeed.kernels.core.machine import execute

    # glibc hands freed blocks over 128 KB back to the system, to be faulted in again for the next
    # image, until it has seen a larger one freed. This is that block; it is never touched.
    np.empty(30 << 20, np.uint8)
    return execute


class Program:
    """A run of compiled transforms for one kind of input.

    `check` gives the output for an input of known size, or raises the ConfigError that explains
    why an op refused it: that is how images of varying size get the same messages as fixed ones.
    """

    def __init__(
        self, instructions: list[Instruction], source: Spec, check: Callable[[Spec], Spec]
    ) -> None:
        self.source, self.check, self.result = source, check, check(source)
        self._held: list[np.ndarray] = []
        rows: list[tuple[int, list[float], int]] = []
        self._link(instructions, rows)
        self._code = np.zeros((len(rows) + 1, 4), np.int64)
        for at, (op, params, salt) in enumerate(rows):
            self._code[at] = op, self._hold(np.array(params, np.float64)), len(params), salt
        first = instructions[0] if instructions else None
        self._footprint = (
            None if first is None or isinstance(first, Branch) else first.call().footprint
        )

    def _hold(self, array: np.ndarray) -> int:
        self._held.append(array)
        return address_of(array)

    def _number(self, value: Any) -> float:
        if isinstance(value, Kernel):
            return _entry(value.name)
        return self._hold(value) if isinstance(value, np.ndarray) else float(value)

    def _link(
        self, instructions: list[Instruction], rows: list[tuple[int, list[float], int]]
    ) -> None:
        for instruction in instructions:
            if not isinstance(instruction, Branch):
                call = instruction.call()
                rows.append((_entry(call.kernel), [*map(self._number, call.params)], call.salt))
                continue
            targets: list[float] = []
            leave: list[float] = []
            rows.append((0, targets, instruction.salt))
            for chance, arm in zip(np.cumsum(instruction.chances), instruction.arms, strict=True):
                targets += chance, len(rows)
                self._link(arm, rows)
                rows.append((0, leave, 0))
            leave += 1, len(rows)

    def _setup(self, pixels: ImageRefs, size: tuple[int, ...]) -> np.ndarray:
        setup = [self.source.bytes_per_pixel, size[0], size[1], 0, 0, 0, 0]
        kinds = pixels.table[:, 3].tobytes()  # searching bytes keeps the GIL; NumPy would not
        if codes.PLANAR in kinds:
            setup[codes.INTERLEAVE] = _entry("values.interleave")
        if codes.ENCODED in kinds:
            setup[codes.DECODE] = _entry("jpeg.decode.decode", "DECODER")
            setup[codes.FOOTPRINT] = _entry(self._footprint, "FOOTPRINT") if self._footprint else 0
        return np.array(setup, np.int64)

    def _execute(
        self,
        pixels: ImageRefs,
        draws: Draws,
        size: tuple[int, ...],
        out: np.ndarray,
        space: Workspace,
    ) -> tuple[bytes, np.ndarray]:
        status, setup = np.zeros(len(pixels), np.uint8), self._setup(pixels, size)
        machine = _machine()
        try:
            last = machine(pixels.table, self._code, setup, *draws, out, status)
        except MemoryError:
            slot = status.tobytes().index(codes.RUNNING)
            raise SlotError(slot, "there is not enough memory to transform it") from None
        outcomes = status.tobytes()
        if (slot := outcomes.find(codes.REFUSED)) >= 0:
            raise SlotError(slot, self._explain(pixels, slot))
        # The decoder holds the planes beside the image.
        space.scratch = max(space.scratch, 2 * setup.item(codes.LARGEST))
        return outcomes, last

    def _explain(self, pixels: ImageRefs, slot: int) -> str:
        file = pixels.file(slot)
        size = pixels.table[slot, 1:3].tolist() if file is None else image_files.stored_size(file)
        try:
            self.check(self.source.sized(*size))
        except ConfigError as error:
            return str(error)
        return "as the transforms before left it, the image is smaller than the crop or too large"

    def _one(
        self, pixels: ImageRefs, draws: Draws, slot: int, space: Workspace, declined: bool = False
    ) -> np.ndarray:
        """One image, of whatever size comes out."""
        one, its = pixels.take(slice(slot, slot + 1)), draws.take(slice(slot, slot + 1))
        try:
            if declined:
                exif = bool(one.table[0, 1] & codes.APPLY_EXIF)
                image = image_files.decode(one.file(0) or b"", self.source.channels, exif)
                space.scratch = max(space.scratch, 3 * image.nbytes)  # Pillow's copies and ours
                one = as_image_refs([image], self.source)
            status, made = self._execute(one, its, (0, 0), np.empty((1, 0), np.uint8), space)
        except SlotError as error:
            raise SlotError(slot, error.reason) from None
        except DataError as error:
            raise SlotError(slot, str(error)) from error.__cause__
        if status[0] == codes.UNDECODED:
            return self._one(pixels, draws, slot, space, declined=True)
        shape = self.result.sized(*made.shape[:2]).array_shape
        return made.reshape(-1).view(self.result.dtype).reshape(shape).copy()

    def _fill(
        self,
        pixels: ImageRefs,
        draws: Draws,
        size: tuple[int, ...],
        out: np.ndarray,
        space: Workspace,
    ) -> bool:
        """Write the images into `out`. False if one has another size."""
        slots = out.reshape(len(out), -1).view(np.uint8)
        status, _ = self._execute(pixels, draws, size, slots, space)
        if codes.MISFIT in status:
            return False
        slot = -1
        while (slot := status.find(codes.UNDECODED, slot + 1)) >= 0:
            image = self._one(pixels, draws, slot, space, declined=True)
            if image.shape != out.shape[1:]:
                return False
            out[slot] = image
        return True

    def _fill_in_pieces(
        self,
        pixels: ImageRefs,
        draws: Draws,
        size: tuple[int, ...],
        out: np.ndarray,
        space: Workspace,
    ) -> bool:
        weight = max(out.nbytes, space.held, len(out) * self.source.nbytes)
        interruptible = threading.current_thread() is threading.main_thread()
        if weight <= _PIECE_BYTES or not (interruptible or space.threads > 1):
            return self._fill(pixels, draws, size, out, space)
        step = max(1, len(out) * _PIECE_BYTES // weight)

        def fill(start: int) -> bool:
            piece = slice(start, start + step)
            try:
                return self._fill(pixels.take(piece), draws.take(piece), size, out[piece], space)
            except SlotError as error:
                raise SlotError(start + error.slot, error.reason) from error.__cause__

        threads = space.threads if space.threads > 1 else 0
        return all(ordered_map(fill, range(0, len(out), step), threads))

    def run(
        self, pixels: ImageRefs, draws: Draws, space: Workspace
    ) -> np.ndarray | list[np.ndarray]:
        """The transformed images: an array, or a list if their sizes differ."""
        count, spec = len(pixels), self.result
        if count == 0:
            return np.empty((0, *(n or 0 for n in spec.array_shape)), spec.dtype)
        if spec.is_fixed:
            out = space.allocate((count, *spec.array_shape), spec.dtype)
            if self._fill_in_pieces(pixels, draws, spec.shape, out, space):
                return out
        images = []
        for slot in range(count):
            images.append(self._one(pixels, draws, slot, space))
            space.charge(images[-1].nbytes)
            if slot == 1 and images[0].shape == images[1].shape:  # then the rest may well agree
                out = space.allocate((count, *images[0].shape), spec.dtype)
                size = out.shape[2:] if spec.planar else out.shape[1:3]
                if self._fill_in_pieces(pixels, draws, size, out, space):
                    return out
        return images[0][None] if count == 1 else images
