"""Runs a planned chain over a batch in one call, image by image, without the GIL.

An image passes through the whole chain while it is in the cache, and the last op writes into the
batch. Ops are compiled one by one and reached by address, so a new chain compiles nothing new.

An op is `op(image, params, key, out) -> image`. Images are height x width x bytes per pixel,
whatever their dtype. An op never writes to its input and gets its result from `canvas(out, ...)`.
It never raises: for an image that it cannot take, it returns `refusal()`.
"""

from pixfeed.base import opcodes as codes
from pixfeed.kernels.core.compiler import DECODER, OP, Array, f64, kernel, u8
from pixfeed.kernels.core.memory import address, array_at, caller, copy_bytes, empty_bytes, prefetch
from pixfeed.kernels.core.random import bits, salted, uniform
from pixfeed.kernels.core.simd import fence

call_op = caller(OP)
_call_decoder = caller(DECODER)
_SCRATCH = 1 << 16


@kernel
def execute(
    sources: Array, code: Array, setup: Array, key: int, counters: Array, out: Array, status: Array
) -> Array:
    """Fill out[i] from sources[i], and return the last image made.

    sources[i] is (address, height, width, kind); an encoded file has its decoder flags and its
    length for height and width. code[j] is (op, address of params, number of params, salt), with
    a row of zeros at the end. Op 0 is a branch, whose params are (chance so far, target) pairs.
    """
    # Small images pass between two buffers, since an allocation costs as much as a crop does. An
    # empty slot means that the caller wants the last image, which must then outlive this call.
    spare, room = empty_bytes(2 * _SCRATCH), _SCRATCH - 1 if out.size else 0
    front, back = array_at(address(spare), u8, room), array_at(address(spare) + _SCRATCH, u8, room)
    image = array_at(0, u8, 0, 0, 0)
    count, end, depth = len(sources), len(code) - 1, setup[codes.DEPTH]
    for i in range(count):
        status[i] = codes.RUNNING
        row_key = bits(key, counters[i])
        slot = array_at(address(out) + i * out.shape[1], u8, out.shape[1])
        where, height, width, kind = sources[i, 0], sources[i, 1], sources[i, 2], sources[i, 3]
        coming = lines = 0
        if kind == codes.ENCODED:
            params = array_at(code[0, 1], f64, code[0, 2])
            file = array_at(where, u8, width)
            first_key = salted(row_key, code[0, 3])
            image = _call_decoder(
                setup[codes.DECODE], file, height, setup[codes.FOOTPRINT], params, first_key
            )
            if image.size == 0:
                status[i] = codes.UNDECODED
                continue
            setup[codes.LARGEST] = max(setup[codes.LARGEST], image.size)
        else:
            if i + 1 < count:
                coming, lines = sources[i + 1, 0], min(height * width * depth, 4096) // 64 + 1
            image = array_at(where, u8, height, width, depth)
            if kind == codes.PLANAR:
                target = slot if end == 0 else front
                image = call_op(setup[codes.INTERLEAVE], image, array_at(0, f64, 0), 0, target)
        at = 0
        while at < end and image.size:
            params = array_at(code[at, 1], f64, code[at, 2])
            op_key = salted(row_key, code[at, 3])
            if code[at, 0] == 0:
                chance, k = uniform(op_key, 0), 0
                while k + 2 < len(params) and chance >= params[k]:
                    k += 2
                at = int(params[k + 1])
            else:
                # The next image is fetched a little before each op: all at once would stall.
                for _ in range(min(lines, 26)):
                    prefetch(coming)
                    coming, lines = coming + 64, lines - 1
                at += 1
                target = slot if at == end else back if address(image) == address(front) else front
                image = call_op(code[at - 1, 0], image, params, op_key, target)
        if image.size == 0:
            status[i] = codes.REFUSED
            break
        same_size = image.shape[0] == setup[codes.HEIGHT] and image.shape[1] == setup[codes.WIDTH]
        if not same_size or image.size != slot.size:
            status[i] = codes.MISFIT
            break
        if address(image) != address(slot):
            copy_bytes(image, 0, slot, 0, image.size)
        status[i] = codes.DONE
    fence()
    spare[0] = 0  # keeps it alive until here
    return image
