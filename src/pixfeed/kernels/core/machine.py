"""Runs a planned chain over a batch in one call, image by image, without the GIL.

An image passes through the whole chain while it is in the cache, and the last op writes into the
batch. Ops are compiled one by one and reached by address, so a new chain compiles nothing new.
"""

from typing import NamedTuple

from numba import types

from pixfeed.kernels.codes import ImageRef, Outcome, Storage
from pixfeed.kernels.core.compiler import Array, entry, i64, internal, u8
from pixfeed.kernels.core.kernel import Kernel
from pixfeed.kernels.core.memory import (
    CACHE_LINE,
    address,
    array_at,
    caller,
    copy_bytes,
    empty_bytes,
    prefetch,
    recast,
)
from pixfeed.kernels.core.op import BYTES, IMAGE, Box, call_footprint, call_op, call_reduction
from pixfeed.kernels.core.random import bits, salted, uniform
from pixfeed.kernels.core.records import Cells, Code, reader_of, type_of
from pixfeed.kernels.core.simd import fence
from pixfeed.kernels.core.system import nanoseconds


class Arm(NamedTuple):
    """One option of a branch. The first arm whose `chance` exceeds the random number is taken.

    Chances are cumulative. Execution continues at step `target`.
    """

    chance: float
    target: int


class Step(NamedTuple):
    """One step of a chain: an op, or a branch if it has no kernel."""

    kernel: Code
    params: Cells = ()
    is_random: bool = True
    salt: int = 0
    arms: tuple[Arm, ...] = ()
    in_place: bool = False
    tilt: Code = None  # the op's perspective row, when `kernel` is its geometry function


class Linked(NamedTuple):
    """A chain that is ready to run. Each `Code` is set only if an image of the batch needs it."""

    steps: tuple[Step, ...]
    bytes_per_pixel: int
    from_planes: Code
    decoder: Code
    # Without one of these readers, the decoder declines its form of file.
    progressive: Code
    coefficients: Code
    # What the first step declares:
    footprint: Code
    reduction: Code
    reduced: Code


# (address of an ImageRef, of `count` Linked that all read it, count, key of the row) -> the image,
# of which only their footprints are filled in. It is empty if the decoder declines the file.
DECODER = IMAGE(types.intp, types.intp, types.int64, types.int64)
_call_decoder = caller(DECODER)
linked_at, image_ref_at = reader_of(Linked), reader_of(ImageRef)
_LINKED_BYTES = type_of(Linked).size

_SCRATCH_BYTES = 1 << 16
# The start of the next image is fetched a little before each op: all at once would stall.
_PREFETCH_BYTES, _LINES_PER_OP = 4096, 26


@internal(inline=True)
def key_for(step: Step, row_key: int) -> int:
    return salted(row_key, step.salt) if step.is_random else 0


@entry(nogil=False)
def needs(programs: int, count: int, height: int, width: int, row_key: int) -> tuple[Box, int]:
    """Return the box of an image that the programs read, and the factor it may be reduced by."""
    top, left, bottom, right, factor = height, width, 0, 0, 1
    for number in range(count):
        linked, box = linked_at(programs + number * _LINKED_BYTES), (0, 0, height, width)
        if linked.footprint:
            params, key = address(linked.steps[0].params), key_for(linked.steps[0], row_key)
            box = call_footprint(linked.footprint, height, width, params, key)
            if linked.reduction:
                factor = call_reduction(linked.reduction, height, width, params, key)
        top, left = min(top, box[0]), min(left, box[1])
        bottom, right = max(bottom, box[2]), max(right, box[3])
    return (top, left, bottom, right), factor


@entry(nogil=False)
def needs_of_row(programs: int, count: int, height: int, width: int, key: int, counter: int) -> Box:
    box: Box = needs(programs, count, height, width, bits(key, counter))[0]
    return box


@internal(inline=True)
def branch(arms: tuple[Arm, ...], key: int) -> int:
    chance, arm = uniform(key, 0), 0
    while arm + 1 < len(arms) and chance >= arms[arm].chance:
        arm += 1
    return arms[arm].target


@entry()
def execute(
    program: int, sources: Array, height: int, width: int, key: int, counters: Array, out: Array,
    outcomes: Array,
) -> tuple[Array, int, int, int, int]:  # fmt: skip
    """Fill out[i], of `height` x `width` pixels, from the ImageRef sources[i].

    `program` is the address of a Linked. It stops at the first misfit or refusal.

    Returns:
        The last image made, which is valid only if `out` is empty; the bytes of the largest
        image decoded, and the nanoseconds that decoding took; and the number and key of the last
        step, for explaining a refusal.
    """
    linked = linked_at(program)
    steps, pixel_bytes = linked.steps, linked.bytes_per_pixel
    first_into_slot = len(steps) - 1
    if len(steps) > 1 and steps[len(steps) - 1].in_place:
        first_into_slot -= 1
    # Small images pass between two buffers, since an allocation costs as much as a crop does. They
    # are one byte short, so that no op mistakes one that fits exactly for the batch's own slot.
    scratch = empty_bytes(2 * _SCRATCH_BYTES)
    room = _SCRATCH_BYTES - 1 if out.size else 0
    front = array_at(address(scratch), u8, room)
    back = array_at(address(scratch) + _SCRATCH_BYTES, u8, room)
    image = array_at(0, u8, 0, 0, 0)
    largest = decoding = at = step_key = 0
    for i in range(len(sources)):
        outcomes[i] = Outcome.RUNNING.value
        source_address = address(sources) + i * sources.strides[0]
        source = image_ref_at(source_address)
        slot = array_at(address(out) + i * out.shape[1], u8, out.shape[1])
        row_key = bits(key, counters[i])
        next_address = lines_left = 0
        if source.storage == Storage.ENCODED:
            decoding -= nanoseconds()
            image = _call_decoder(linked.decoder, source_address, program, 1, row_key)
            decoding += nanoseconds()
            if image.size == 0:
                outcomes[i] = Outcome.UNDECODED.value
                continue
            largest = max(largest, image.size)
        else:
            image = array_at(source.address, u8, source.height, source.width, pixel_bytes)
            if i + 1 < len(sources):
                next_address = image_ref_at(source_address + sources.strides[0]).address
                lines_left = min(image.size, _PREFETCH_BYTES) // CACHE_LINE + 1
            if source.storage == Storage.PLANAR:
                image = call_op(linked.from_planes, image, 0, 0, front if len(steps) else slot)
        at = 0
        while at < len(steps):
            step = steps[at]
            step_key = key_for(step, row_key)
            if not step.kernel:
                at = branch(step.arms, step_key)
                continue
            for _ in range(min(lines_left, _LINES_PER_OP)):
                prefetch(next_address)
                next_address += CACHE_LINE
                lines_left -= 1
            target = back if address(image) == address(front) else front
            target = slot if at >= first_into_slot else target
            is_reduced = at == 0 and linked.reduced and source.storage == Storage.ENCODED
            kernel = linked.reduced if is_reduced else step.kernel
            result = call_op(kernel, image, address(step.params), step_key, target)
            if result.size == 0:
                break
            image = result
            at += 1
        if at < len(steps):
            outcomes[i] = Outcome.REFUSED.value
            break
        if image.shape[0] != height or image.shape[1] != width or image.size != slot.size:
            outcomes[i] = Outcome.MISFIT.value
            break
        if address(image) != address(slot):
            copy_bytes(image, 0, slot, 0, image.size)
        outcomes[i] = Outcome.DONE.value
    fence()
    scratch[0] = 0  # keeps it alive until here
    return image, largest, decoding, at, step_key


_WORD, _TABLE = types.int64, types.int64[:, ::1]
# The signature that Python calls it with, so that it can be compiled along with the ops.
EXECUTE = Kernel(
    execute, (_WORD, _TABLE, _WORD, _WORD, _WORD, types.int64[::1], types.uint8[:, ::1], BYTES)
)


@entry()
def execute_together(
    programs: int, sources: Array, key: int, counters: Array, targets: Array, outcomes: Array
) -> int:
    """Run `execute` for several programs on the same files, decoding each file only once.

    A row of `targets` is a program's height, width, and the address and row length of its `out`.
    `outcomes` has a row for each program. Returns the nanoseconds that decoding took.
    """
    count, decoder = len(targets), linked_at(programs).decoder
    decoding = 0
    pixels = recast(empty_bytes(sources.strides[0]), i64, 1, sources.shape[1])
    for i in range(len(sources)):
        source = address(sources) + i * sources.strides[0]
        if image_ref_at(source).storage != Storage.ENCODED:
            continue
        decoding -= nanoseconds()
        image = _call_decoder(decoder, source, programs, count, bits(key, counters[i]))
        decoding += nanoseconds()
        if image.size == 0:
            continue
        decoded = image_ref_at(address(pixels))
        decoded.address, decoded.storage = address(image), Storage.DENSE
        decoded.height, decoded.width = image.shape[0], image.shape[1]
        for k in range(count):
            height, width, start, length = targets[k]
            out = array_at(start + i * length, u8, 1, length)
            program = programs + k * _LINKED_BYTES
            execute(program, pixels, height, width, key, counters[i:], out, outcomes[k, i:])
        image[0, 0, 0] = 0  # keeps it alive until here
    return decoding
