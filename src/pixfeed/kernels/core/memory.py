"""Arrays over raw addresses, calls through function pointers, and small bit tricks."""

from typing import Any

from llvmlite import ir
from numba import types

from pixfeed.kernels.core.compiler import Array, f32, internal, u8
from pixfeed.kernels.core.numba_internals import (
    add_reference,
    allocate,
    array_over,
    array_parts,
    call_at,
    cgutils,
)
from pixfeed.kernels.core.simd import builtin, load, store

CACHE_LINE = 64  # bytes


@builtin
def array_at(address: Any, dtype: Any, *shape: Any) -> Any:
    """Return an array over memory that the caller keeps alive."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, where: Any, _: Any, *extents: Any) -> Any:
        pairs = zip((where, *extents), (address, *shape), strict=True)
        where, *sizes = (context.cast(builder, *pair, types.intp) for pair in pairs)
        pointer = builder.inttoptr(where, cgutils.voidptr_t)
        return array_over(context, builder, kind, pointer, sizes, None)

    return kind, emit


@builtin
def recast(array: Any, dtype: Any, *shape: Any) -> Any:
    """View a contiguous array with another dtype and shape, or flat if no shape is given."""
    kind = types.Array(dtype.dtype, max(len(shape), 1), "C")

    def emit(context: Any, builder: Any, value: Any, _: Any, *extents: Any) -> Any:
        data, items, owner = array_parts(context, builder, array, value)
        pairs = zip(extents, shape, strict=True)
        sizes = [context.cast(builder, *pair, types.intp) for pair in pairs]
        if not sizes:
            bits = builder.mul(items, cgutils.intp_t(array.dtype.bitwidth))
            sizes = [builder.udiv(bits, cgutils.intp_t(kind.dtype.bitwidth))]
        result = array_over(context, builder, kind, data, sizes, owner)
        add_reference(context, builder, kind, result)
        return result

    return (kind, emit) if array.layout == "C" else None


@builtin
def address(array: Any) -> Any:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        data, _, _ = array_parts(context, builder, array, value)
        return builder.ptrtoint(data, cgutils.intp_t)

    return types.intp, emit


@builtin
def stack_words(count: Any) -> Any:
    """Return the address of `count` zeroed int64 on the calling function's stack."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, _: Any) -> Any:
        kind = ir.ArrayType(ir.IntType(64), count.literal_value)
        return builder.ptrtoint(cgutils.alloca_once(builder, kind, zfill=True), cgutils.intp_t)

    return types.intp, emit


def caller(signature: Any) -> Any:
    """Make `call(address, *arguments)` for kernels of this signature. Exceptions pass through."""

    def call(where: Any, *kinds: Any) -> Any:
        def emit(context: Any, builder: Any, target: Any, *values: Any) -> Any:
            triples = zip(values, kinds, signature.args, strict=True)
            arguments = [context.cast(builder, *triple) for triple in triples]
            target = context.cast(builder, target, where, types.intp)
            return call_at(context, builder, target, signature, arguments)

        return signature.return_type, emit

    return builtin(call)


@builtin
def prefetch(where: Any) -> Any:
    """Start loading the cache line at an address, valid or not."""

    def emit(context: Any, builder: Any, value: Any) -> None:
        word = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        pointer = builder.inttoptr(value, cgutils.voidptr_t)
        builder.call(function, [pointer, word(0), word(3), word(1)])

    return types.none, emit


@builtin
def swap_bytes(value: Any) -> Any:
    return value, lambda _, builder, word: builder.bswap(word)


@builtin
def count_bits(value: Any) -> Any:
    return types.int64, lambda _, builder, bits: builder.ctpop(bits)


@builtin
def lowest_bit(value: Any) -> Any:
    """Return the position of the lowest set bit of a 64-bit integer."""
    return types.int64, lambda _, builder, bits: builder.cttz(bits, cgutils.false_bit)


@builtin
def high_product(first: Any, second: Any) -> Any:
    """Return the upper half of the unsigned product of two 64-bit integers."""

    def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.int64, emit


@internal(inline=True)
def copy_bytes(source: Array, start: int, target: Array, at: int, count: int) -> None:
    """Copy between byte arrays, taken as flat. The last vector overlaps instead of a tail loop."""
    if count >= 32:
        k = 0
        while k < count - 32:
            store(target, at + k, load(source, start + k, 32))
            k += 32
        store(target, at + count - 32, load(source, start + count - 32, 32))
    elif count >= 8:
        for k in (0, min(8, count - 8), min(16, count - 8), count - 8):
            store(target, at + k, load(source, start + k, 8))
    else:
        for k in range(count):
            store(target, at + k, load(source, start + k, 1))


@builtin
def _allocated(count: Any) -> Any:
    kind = types.Array(types.uint8, 1, "C")

    def emit(context: Any, builder: Any, value: Any) -> Any:
        size = context.cast(builder, value, count, types.intp)
        owner, pointer = allocate(context, builder, size)
        return array_over(context, builder, kind, pointer, [size], owner)

    return kind, emit


@internal(allocates=True)
def empty_bytes(count: int) -> Array:
    """Allocate uninitialized bytes. This avoids `np.empty`, which is slow to compile and load."""
    if count < 0:
        raise MemoryError("a size has overflowed")
    return _allocated(count)


@internal(allocates=True)
def empty_floats(count: int) -> Array:
    return recast(empty_bytes(4 * count), f32)


@internal(allocates=True)
def canvas(out: Array, height: int, width: int, depth: int) -> Array:
    """Return an array for an op's result: a view of `out` if it fits, or else a new array.

    `out` may be the image's own slot in the batch.
    """
    count = height * width * depth
    return recast(out if out.size >= count else empty_bytes(count), u8, height, width, depth)


@internal(allocates=True)
def refusal() -> Array:
    """Return the empty image by which an op rejects its input. Raising would leak its arrays."""
    return array_at(0, u8, 0, 0, 0)


@internal(allocates=True)
def zero_bytes(count: int) -> Array:
    result = empty_bytes(count)
    for k in range(count):
        result[k] = 0
    return result
