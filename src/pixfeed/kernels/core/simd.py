"""Portable SIMD vectors for Numba, built on LLVM's vector types.

LLVM vectorises plain loops over flat rows, but not shuffles of three-byte pixels or transposes.
With these a kernel vectorises by hand. Operators work per lane and accept a scalar on either side.
Loads and stores index any C-contiguous array as if flat, and obey NUMBA_BOUNDSCHECK.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pixfeed.kernels.core.numba_internals import array_parts, cgutils, has_avx2, raise_index_error

Vec = Any
_INT = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}x{count})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


register_model(Vector)(_VectorModel)


def builtin(typer: Callable[..., Any]) -> Any:
    """Define a Numba intrinsic.

    `typer` maps argument types to (result type, emit(context, builder, *values)).
    """

    def define(typing_context: Any, arguments: Any) -> Any:
        found = typer(*arguments)
        if found is None:
            return None
        result, emit = found

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(context, builder, *cgutils.unpack_tuple(builder, values[0]))
            return context.get_dummy_value() if result is types.none else value

        return result(types.StarArgTuple.from_types(arguments)), lower

    def variadic(typing_context: Any, *arguments: Any) -> Any:
        return define(typing_context, arguments)

    variadic.__name__, variadic.__doc__ = typer.__name__, typer.__doc__
    return intrinsic(prefer_literal=True)(variadic)


def _pick(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    mask = list(lanes)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(mask)), mask))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), _INT(0))
    return _pick(builder, first, blank, [0] * vector.count)


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    lane = "f32" if isinstance(kind.element, ir.FloatType) else str(kind.element)
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{kind.count}{lane}"
    )
    return builder.call(function, values)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, target: Any) -> Any:
    data, items, _ = array_parts(context, builder, kind, array)
    if config.BOUNDSCHECK:
        span = context.get_abi_sizeof(target)
        if isinstance(target, ir.VectorType):  # the ABI rounds a vector's size up
            span = context.get_abi_sizeof(target.element) * target.count
        last = builder.sub(items, index.type(span * 8 // kind.dtype.bitwidth))
        outside = builder.or_(
            builder.icmp_signed("<", index, index.type(0)), builder.icmp_signed(">", index, last)
        )
        with cgutils.if_unlikely(builder, outside):
            raise_index_error(context, builder, "vector out of bounds")
    return builder.bitcast(builder.gep(data, [index]), target.as_pointer())


@builtin
def load(array: Any, index: Any, count: Any) -> Any:
    """Load `count` elements from flat position `index`."""
    if not isinstance(count, types.IntegerLiteral) or array.layout != "C":
        return None
    vector = Vector(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, data: Any, at: Any, _: Any) -> Any:
        at = context.cast(builder, at, index, types.intp)
        target = context.get_value_type(vector)
        return builder.load(_pointer(context, builder, array, data, at, target), align=1)

    return vector, emit


@builtin
def store(array: Any, index: Any, vector: Any) -> Any:
    """Write the vector's bytes, whatever its lanes are, at flat position `index`."""

    def emit(context: Any, builder: Any, data: Any, at: Any, value: Any) -> None:
        at = context.cast(builder, at, index, types.intp)
        builder.store(value, _pointer(context, builder, array, data, at, value.type), align=1)

    return (types.none, emit) if array.layout == "C" else None


@builtin
def stream(array: Any, index: Any, vector: Any) -> Any:
    """Store past the CPU caches, at a 32-byte boundary. Call `fence` before other threads read."""

    def emit(context: Any, builder: Any, data: Any, at: Any, value: Any) -> None:
        at = context.cast(builder, at, index, types.intp)
        pointer = _pointer(context, builder, array, data, at, value.type)
        written = builder.store(value, pointer, align=32)
        written.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))

    return (types.none, emit) if array.layout == "C" else None


@builtin
def fence() -> Any:
    return types.none, lambda _, builder: builder.fence("seq_cst")


@builtin
def gather(array: Any, offsets: Any, _: Any) -> Any:
    """Load eight int32 in `gather(array, offsets, at)`: lane k from position offsets[at + k]."""
    vector = Vector(types.int32, 8)

    def emit(context: Any, builder: Any, data: Any, table: Any, at: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        word = context.get_value_type(offsets.dtype)
        for k in range(vector.count):
            cell = _pointer(context, builder, offsets, table, builder.add(at, at.type(k)), word)
            where = builder.zext(builder.load(cell), at.type)
            pointer = _pointer(context, builder, array, data, where, _INT)
            result = builder.insert_element(result, builder.load(pointer, align=1), _INT(k))
        return result

    return vector, emit


@builtin
def splat(value: Any, dtype: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    vector = Vector(dtype.dtype, count.literal_value)
    return vector, lambda context, builder, v, *_: _spread(context, builder, v, value, vector)


def constant(dtype: Any, values: Iterable[float]) -> Any:
    """Make a function that returns this constant vector."""
    lanes = list(values)
    vector = Vector(getattr(types, dtype.__name__), len(lanes))

    def fixed() -> Any:
        return vector, lambda context, _: ir.Constant(context.get_value_type(vector), lanes)

    return builtin(fixed)


def shuffler(lanes: Iterable[int]) -> Any:
    """Make a function that picks these lanes from one vector, or from two laid end to end."""
    mask = list(lanes)

    def shuffle(first: Any, *_: Any) -> Any:
        return Vector(first.dtype, len(mask)), lambda _, b, *v: _pick(b, v[0], v[-1], mask)

    return builtin(shuffle)


@builtin
def join(first: Any, second: Any) -> Any:
    count = 2 * first.count
    return Vector(first.dtype, count), lambda _, builder, a, b: _pick(builder, a, b, range(count))


@builtin
def lane(vector: Any, index: Any) -> Any:
    return vector.dtype, lambda _, builder, value, at: builder.extract_element(value, at)


@builtin
def bitcast(vector: Any, dtype: Any) -> Any:
    """Reinterpret a vector's bits as lanes of another type."""
    result = Vector(dtype.dtype, vector.count * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return result, lambda context, b, value, _: b.bitcast(value, context.get_value_type(result))


@builtin
def cast(vector: Any, dtype: Any) -> Any:
    """Convert each lane as C would. Floats must fit in 32-bit integers."""
    old, new = vector.dtype, dtype.dtype
    result = Vector(new, vector.count)

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        def resize(value: Any, bits: int, signed: bool) -> Any:
            kind, now = ir.VectorType(ir.IntType(bits), vector.count), value.type.element.width
            if bits == now:
                return value
            grow = builder.sext if signed else builder.zext
            return (builder.trunc if bits < now else grow)(value, kind)

        if old == new:
            return value
        if isinstance(old, types.Float):
            whole = builder.fptosi(value, ir.VectorType(_INT, vector.count))
            return resize(whole, new.bitwidth, True)
        if isinstance(new, types.Float):
            return builder.sitofp(resize(value, 32, old.signed), context.get_value_type(result))
        return resize(value, new.bitwidth, old.signed)

    return result, emit


@builtin
def pair_dot(first: Any, second: Any) -> Any:
    """Multiply int16 lanes and add neighbouring products, into half as many int32 lanes."""
    count = first.count

    def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
        if count == 16 and has_avx2():
            signature = ir.FunctionType(ir.VectorType(_INT, 8), [a.type, b.type])
            name = "llvm.x86.avx2.pmadd.wd"  # LLVM loses the pattern below among shuffles
            function = cgutils.get_or_insert_function(builder.module, signature, name)
            return builder.call(function, [a, b])
        wide = ir.VectorType(_INT, count)
        product = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
        even, odd = (_pick(builder, product, product, range(k, count, 2)) for k in (0, 1))
        return builder.add(even, odd)

    return Vector(types.int32, count // 2), emit


@builtin
def pick_bytes(values: Any, offsets: Any) -> Any:
    """Shuffle 32 bytes: lane k takes byte offsets[k], from 0 to 15, of its half of `values`."""

    def emit(context: Any, builder: Any, source: Any, table: Any) -> Any:
        if has_avx2():
            signature = ir.FunctionType(source.type, [source.type] * 2)
            name = "llvm.x86.avx2.pshuf.b"
            function = cgutils.get_or_insert_function(builder.module, signature, name)
            return builder.call(function, [source, table])
        result = source
        for k in range(values.count):
            offset = builder.extract_element(table, _INT(k))
            byte = builder.extract_element(source, builder.add(offset, offset.type(k // 16 * 16)))
            result = builder.insert_element(result, byte, _INT(k))
        return result

    return values, emit


@builtin
def pack(first: Any, second: Any) -> Any:
    """Saturate two 32-byte vectors, int32 to int16 or int16 to uint8, as x86 does.

    The result holds the first half of each, then the second half of each.
    """
    words = first.dtype.bitwidth == 32
    result = Vector(types.int16 if words else types.uint8, 2 * first.count)

    def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
        kind = context.get_value_type(result)
        if has_avx2():
            name = "llvm.x86.avx2.packssdw" if words else "llvm.x86.avx2.packuswb"
            signature = ir.FunctionType(kind, [a.type, b.type])
            function = cgutils.get_or_insert_function(builder.module, signature, name)
            return builder.call(function, [a, b])
        n = first.count // 2
        both = _pick(builder, a, b, [q * n + k for q in (0, 2, 1, 3) for k in range(n)])
        low, high = (both.type([v] * 4 * n) for v in ((-32768, 32767) if words else (0, 255)))
        return builder.trunc(_llvm(builder, "smin", _llvm(builder, "smax", both, low), high), kind)

    return result, emit


def _lanewise(name: str, emit: Callable[..., Any], result: Any = None) -> Callable[..., Any]:
    """Make a typer that broadcasts scalar arguments to the type of the vector arguments."""

    def typer(*kinds: Any) -> Any:
        vectors = {kind for kind in kinds if isinstance(kind, Vector)}
        if len(vectors) != 1:
            return None
        vector = vectors.pop()

        def lower(context: Any, builder: Any, *values: Any) -> Any:
            pairs = zip(values, kinds, strict=True)
            return emit(builder, vector, *(_spread(context, builder, *p, vector) for p in pairs))

        return result or vector, lower

    typer.__name__ = name
    return typer


def _compare(builder: Any, vector: Vector, how: str, a: Any, b: Any) -> Any:
    if isinstance(vector.dtype, types.Float):
        return builder.fcmp_ordered(how, a, b)
    return (builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned)(how, a, b)


def _mask(builder: Any, vector: Vector, how: str, a: Any, b: Any) -> Any:
    bits = builder.bitcast(_compare(builder, vector, how, a, b), ir.IntType(vector.count))
    return builder.zext(bits, ir.IntType(64))


def _function(name: str, emit: Callable[..., Any], result: Any = None) -> Any:
    return builtin(_lanewise(name, emit, result))


# With a NaN in the first argument, these two give the second.
minimum = _function("minimum", lambda b, v, x, y: b.select(_compare(b, v, "<", x, y), x, y))
maximum = _function("maximum", lambda b, v, x, y: b.select(_compare(b, v, ">", x, y), x, y))
# if_less(x, y, a, b) is a where x < y, else b.
if_less = _function("if_less", lambda b, v, x, y, *z: b.select(_compare(b, v, "<", x, y), *z))
# Always fused. That is slow on a CPU without FMA, but gives identical results.
multiply_add = _function("multiply_add", lambda b, _, *v: _llvm(b, "fma", *v))
floor = _function("floor", lambda b, _, x: _llvm(b, "floor", x))
# Bit k of the result is the comparison of lane k.
equal_bits = _function("equal_bits", lambda b, v, x, y: _mask(b, v, "==", x, y), types.int64)
less_bits = _function("less_bits", lambda b, v, x, y: _mask(b, v, "<", x, y), types.int64)


def _overload(function: Any, signed: str, unsigned: str, real: str) -> None:
    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        if isinstance(vector.dtype, types.Float):
            return getattr(builder, real)(a, b)
        return getattr(builder, signed if vector.dtype.signed else unsigned)(a, b)

    typer = _lanewise(function.__name__, emit)

    def result_of(first: Any, second: Any) -> Any:
        found = typer(first, second)
        return found[0] if found else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return typer(*signature.args)[1](context, builder, *values)

    type_callable(function)(lambda context: result_of)
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(lower)


for _name, *_instructions in (
    ("add", "add", "add", "fadd"),
    ("sub", "sub", "sub", "fsub"),
    ("mul", "mul", "mul", "fmul"),
    ("truediv", "", "", "fdiv"),
    ("lshift", "shl", "shl", ""),
    ("rshift", "ashr", "lshr", ""),
    ("and", "and_", "and_", ""),
    ("or", "or_", "or_", ""),
    ("xor", "xor", "xor", ""),
):
    _overload(getattr(operator, f"__{_name}__"), *_instructions)
    _overload(getattr(operator, f"__i{_name}__"), *_instructions)
