"""Every use of Numba's undocumented internals. There are three kinds:

- What kernels cannot do without: the layout of an array, the allocator and the calling convention.
  The upper bound on Numba's version protects these, and the layout is checked before it is used.
- The disk cache. If Numba has moved what it needs, it turns itself off with a warning.
- Patches that shorten compiling. If a compile fails with them, it is repeated without them.
  `benchmarks/compiling.py` measures what each one saves.
"""

import contextlib
import functools
import inspect
import pickle
import struct
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils as cgutils  # which Numba's guide to extensions uses too
from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel import default_manager
from numba.core.errors import NumbaError as NumbaError
from numba.core.registry import cpu_target

from pixfeed.base import system
from pixfeed.base.errors import MissingPackageError, warn
from pixfeed.base.lazy import collector_paused

TESTED_NUMBA = "numba>=0.61,<0.69"
compiler_lock: Any = global_compiler_lock
_ALIGNMENT = 32
_ARRAY_FIELDS = ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides")

# A child forked in the middle of another thread's compile would inherit these locks for ever, and
# a half-changed compiler. So a fork waits for them. LLVM's is also taken to free its objects.
system.hold_during_fork(compiler_lock, llvmlite.binding.ffi.lib._lock)


def target() -> tuple[str, str, str]:
    """Return the target triple, the CPU name and the CPU features that code is compiled for."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, cpu, features


def has_avx2() -> bool:
    return "+avx2" in target()[2].split(",")


def jit(function: Any, *, from_python: bool, allocates: bool, **options: Any) -> Any:
    """Apply `numba.njit` without the wrappers and reference counting that a kernel can skip."""
    spared = {"no_cfunc_wrapper": True, "no_cpython_wrapper": not from_python, "_nrt": allocates}
    return numba.njit(**spared, **options)(function)


def option_of(function: Any, name: str) -> Any:
    """Return an option that a user passed to `numba.njit`, or False for a plain function."""
    return getattr(function, "targetoptions", {}).get(name, False)


@functools.cache
def array_layout(axes: int) -> struct.Struct:
    """Return the layout of an array in compiled code, checked since a mismatch corrupts memory."""
    model = default_manager.lookup(types.Array(types.uint8, axes, "C"))
    word = ir.IntType(64)
    found = [word if kind.is_pointer else kind for kind in model.get_data_type().elements]
    expected = [word] * 5 + [ir.ArrayType(word, axes)] * 2
    if tuple(getattr(model, "_fields", ())) != _ARRAY_FIELDS or found != expected:
        raise MissingPackageError(
            f"Numba {numba.__version__} lays out its arrays in a way that pixfeed does not know. "
            f"Use a 64-bit Python, and install a tested version with: pip install '{TESTED_NUMBA}'"
        )
    return struct.Struct(f"{5 + 2 * axes}q")


def pack_array(array: Any) -> bytes:
    """Pack a NumPy array's descriptor for compiled code. The caller must keep the array alive."""
    head = 0, 0, array.size, array.itemsize, array.ctypes.data
    return array_layout(array.ndim).pack(*head, *array.shape, *array.strides)


def array_parts(context: Any, builder: Any, kind: Any, array: Any) -> tuple[Any, Any, Any]:
    """Emit reads of an array's address, number of items and reference-counted owner."""
    fields = context.make_array(kind)(context, builder, array)
    return fields.data, fields.nitems, fields.meminfo


def array_over(
    context: Any, builder: Any, kind: Any, pointer: Any, shape: list[Any], owner: Any
) -> Any:
    """Emit a contiguous array over this memory. `owner` is None if it is not reference-counted."""
    result = context.make_array(kind)(context, builder)
    item = cgutils.intp_t(kind.dtype.bitwidth // 8)
    strides = [item]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    data = builder.bitcast(pointer, result.data.type)
    context.populate_array(
        result, data=data, shape=shape, strides=strides, itemsize=item, meminfo=owner
    )
    return result._getvalue()


def add_reference(context: Any, builder: Any, kind: Any, value: Any) -> None:
    if context.enable_nrt:
        context.nrt.incref(builder, kind, value)


def read_field(context: Any, builder: Any, kind: Any, record: Any, name: str) -> Any:
    return context.get_getattr(kind, name)(context, builder, kind, record, name)


def call_at(context: Any, builder: Any, where: Any, signature: Any, arguments: list[Any]) -> Any:
    """Emit a call of the compiled function at an address. Its exceptions propagate."""
    result, convention = signature.return_type, context.call_conv
    kind = convention.get_function_type(result, signature.args).as_pointer()
    status, value = convention.call_function(
        builder, builder.inttoptr(where, kind), result, signature.args, arguments
    )
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return value


def allocate(context: Any, builder: Any, size: Any) -> tuple[Any, Any]:
    """Emit an allocation by Numba's allocator. Return its reference-counted owner and address."""
    owner = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
    return owner, context.nrt.meminfo_data(builder, owner)


def raise_index_error(context: Any, builder: Any, message: str) -> None:
    context.call_conv.return_user_exc(builder, IndexError, (message,))


def arguments_of(signature: Any) -> Any:
    """Return the argument types of a signature, which may already be just a tuple of types."""
    return tuple(getattr(signature, "args", signature))


def _address(result: Any) -> int:
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def address_of(dispatcher: Any, signature: Any) -> int:
    """Compile a function if needed, and return the address that `call_at` can call."""
    dispatcher.compile(signature)
    return _address(dispatcher.overloads[arguments_of(signature)])


def is_loaded(dispatcher: Any, signature: Any) -> bool:
    return arguments_of(signature) in dispatcher.overloads


class CompiledFiles(Protocol):
    """The storage for one function's compiled versions, keyed by their argument types."""

    def read(self, arguments: Any) -> bytes | None: ...
    def write(self, arguments: Any, data: bytes) -> None: ...
    def compiling(self, arguments: Any, compile: Callable[[], Any]) -> Any: ...


@functools.cache
def _warn_once(loss: str) -> None:
    warn(f"with Numba {numba.__version__}, pixfeed cannot {loss}. Results are the same.")


@contextlib.contextmanager
def _or_without_cache() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, TypeError):
        _warn_once("keep compiled kernels, so each start compiles them again")


class _Cache:
    """An adapter from `CompiledFiles` to the cache interface of Numba's dispatcher."""

    cache_path = None

    def __init__(self, files: CompiledFiles) -> None:
        self.files = files

    def load_overload(self, signature: Any, context: Any) -> Any:
        with _or_without_cache():
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            # Loading needs the allocator only. Numba's full start-up would add 0.2 s and 60 MB.
            rtsys.initialize(context)
            if (data := self.files.read(arguments_of(signature))) is not None:
                return CompileResult._rebuild(context, *pickle.loads(data))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # Generate deferred machine code now, so that a failure counts as a failed compile.
        _address(result)
        with _or_without_cache():
            from numba.core import serialize

            if result.library.has_dynamic_globals:
                raise AssertionError(f"{result.library.name} holds an address of this process")
            self.files.write(arguments_of(signature), serialize.dumps(result._reduce()))

    def flush(self) -> None:
        pass


def _compile(dispatcher: Any, compile: Callable[[Any], Any], signature: Any) -> Any:
    try:
        return compile(signature)
    except Exception:
        # Numba registers a result before saving it, and would serve it to a second attempt.
        dispatcher.overloads.pop(arguments_of(signature), None)
        raise


def use_cache(dispatcher: Any, files: CompiledFiles) -> None:
    with _or_without_cache():
        compile, _ = dispatcher.compile, dispatcher._cache
        dispatcher._cache = _Cache(files)
        dispatcher.compile = lambda signature: files.compiling(
            arguments_of(signature), functools.partial(_compile, dispatcher, compile, signature)
        )


# Each patch returns its replacements as (object, attribute name, new value).
Replacements = list[tuple[Any, str, Any]]


def _plain(kind: Any) -> Any:
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.BaseTuple.from_types([*map(_plain, kind)])
    return types.unliteral(kind)


def _ignore_constants() -> Replacements:
    """Stop Numba from compiling a callee again for each constant that is passed to it."""
    from numba.core.registry import CPUDispatcher

    usual = CPUDispatcher.get_call_template

    def get_call_template(dispatcher: Any, kinds: Any, named: Any) -> Any:
        is_ours = dispatcher.py_func.__module__.startswith("pixfeed.")
        return usual(dispatcher, [*map(_plain, kinds)] if is_ours else kinds, named)

    return [(CPUDispatcher, "get_call_template", get_call_template)]


def _defer_machine_code() -> Replacements:
    """Stop Numba from generating machine code for functions that are only linked into callers."""
    from numba.core.cpu import CPUContext

    codegen = cpu_target.target_context.codegen()
    usual, usual_executable = codegen._library_class, CPUContext.get_executable
    optimise, generate = usual._optimize_final_module, usual._finalize_final_module

    class Deferred(usual):  # type: ignore[misc, valid-type]
        """A code library that generates machine code only when its address is requested."""

        is_pending = False

        def _optimize_final_module(self) -> None:
            self.is_pending = True

        def _finalize_final_module(self) -> None:
            if self.is_pending:
                self._finalized = True
            else:  # it comes from a cache
                generate(self)

        def get_pointer_to_function(self, name: str) -> Any:
            with compiler_lock:
                self._ensure_finalized()
                if self.is_pending:
                    self.is_pending, self._shared_module = False, None
                    optimise(self)
                    generate(self)
            return super().get_pointer_to_function(name)

    def get_executable(context: Any, library: Any, description: Any, environment: Any) -> Any:
        library._ensure_finalized()
        if getattr(library, "is_pending", False):  # one from a cache is complete already
            try:
                library.get_function(description.llvm_cpython_wrapper_name)
            except NameError:
                # Python never calls it. Numba keys it by a C function, and this one would raise.
                return {}.update
        return usual_executable(context, library, description, environment)

    return [(codegen, "_library_class", Deferred), (CPUContext, "get_executable", get_executable)]


# These serve what no kernel uses: closures, `with`, array expressions and unrolled tuples.
_IDLE_PASSES = {
    "InlineClosureLikes",
    "InlineInlinables",
    "InlineOverloads",
    "LiteralPropagationSubPipelinePass",
    "LiteralUnroll",
    "MakeFunctionToJitFunction",
    "NopythonRewrites",
    "WithLifting",
}


def _skip_idle_passes() -> Replacements:
    from numba.core.compiler import DefaultPassBuilder

    usual = DefaultPassBuilder.define_nopython_pipeline

    def pipeline(state: Any, *name: str) -> Any:
        manager = usual(state, *name)
        if state.func_id.modname.startswith("pixfeed."):
            manager.passes = [it for it in manager.passes if it[0].__name__ not in _IDLE_PASSES]
        return manager

    return [(DefaultPassBuilder, "define_nopython_pipeline", staticmethod(pipeline))]


def _remember_signatures() -> Replacements:
    """Cache overload resolution, which Numba otherwise repeats at every use of an operator."""
    usual = types.BaseFunction.get_call_type
    found: dict[Any, Any] = {}  # not kept for later kernels: other code may add overloads

    def get_call_type(function: Any, context: Any, kinds: Any, named: Any) -> Any:
        if named or not all(isinstance(kind, types.Type) for kind in kinds):
            return usual(function, context, kinds, named)
        if (key := (function, *kinds)) not in found:
            found[key] = usual(function, context, kinds, named)
        return found[key]

    return [(types.BaseFunction, "get_call_type", get_call_type)]


PATCHES = [
    _ignore_constants,
    _defer_machine_code,
    _skip_idle_passes,
    _remember_signatures,
]
_is_patched = False


@contextlib.contextmanager
def _patched() -> Iterator[None]:
    """Apply the patches, and undo them before any other code can compile."""
    global _is_patched
    with contextlib.ExitStack() as undo:
        for patch in PATCHES:
            for owner, name, value in patch():
                undo.callback(setattr, owner, name, inspect.getattr_static(owner, name))
                setattr(owner, name, value)
        _is_patched = True
        try:
            yield
        finally:
            _is_patched = False


def compile_quickly(compile: Callable[[], Any]) -> Any:
    """Compile with the patches or, if that fails, as Numba ordinarily would."""
    with compiler_lock, collector_paused():
        if _is_patched or not PATCHES:  # a callee's failure is left to the outermost compile
            return compile()
        with contextlib.suppress(Exception), _patched():
            return compile()
        result = compile()  # an error in the kernel itself is raised here
        PATCHES.clear()
        _warn_once("compile quickly")
        return result


def start_up() -> None:
    """Load what Numba would otherwise load at its first compile."""
    compile_quickly(cpu_target.typing_context.refresh)
    compile_quickly(cpu_target.target_context.refresh)
