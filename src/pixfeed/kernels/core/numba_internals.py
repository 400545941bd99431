"""Every use of Numba that its manual does not promise.

The disk cache and the quicker compiling only save time. If another Numba has moved what they need,
they turn themselves off with a warning, and the results stay the same.
"""

import contextlib
import functools
import importlib.util
import inspect
import pickle
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import llvmlite.binding
import numba
from numba import types
from numba.core import cgutils as cgutils  # which Numba's guide to extensions uses too
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError as NumbaError

from pixfeed.base import system
from pixfeed.base.errors import PixfeedWarning
from pixfeed.base.lazy import collector_paused

compiler_lock: Any = global_compiler_lock
_ALIGNMENT = 32

# A child forked in the middle of another thread's compile would inherit these locks for ever, and
# a half-changed compiler. So a fork waits for them. LLVM's is also taken to free its objects.
system.hold_during_fork(compiler_lock, llvmlite.binding.ffi.lib._lock)


@functools.cache
def _warn_once(feature: str) -> None:
    message = f"with Numba {numba.__version__}, pixfeed cannot {feature}. Results are the same."
    warnings.warn(message, PixfeedWarning, stacklevel=1)


@contextlib.contextmanager
def _optional(feature: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, TypeError):
        _warn_once(feature)


def _swap(undo: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    undo.callback(setattr, owner, name, inspect.getattr_static(owner, name))
    setattr(owner, name, value)


def target() -> tuple[str, str, str]:
    """The triple, the CPU and its features that code is made for."""
    with _optional("tell which CPU it compiles for"):
        from numba.core.registry import cpu_target

        triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
        return triple, cpu, features
    return llvmlite.binding.get_process_triple(), llvmlite.binding.get_host_cpu_name(), ""


def start_up() -> None:
    """Load what Numba would otherwise load at its first compile."""
    with _optional("compile quickly"), contextlib.ExitStack() as undo:
        from numba.core.registry import cpu_target
        from numba.np import linalg

        if importlib.util.find_spec("scipy"):  # it would be imported, only to see that it is there
            _swap(undo, linalg, "ensure_blas", lambda: None)
        cpu_target.typing_context.refresh()
        cpu_target.target_context.refresh()


def has_avx2() -> bool:
    return "+avx2" in target()[2].split(",")


def call_at(context: Any, builder: Any, where: Any, signature: Any, arguments: list[Any]) -> Any:
    """Emit a call of the compiled function at an address. Its exception passes on."""
    result, convention = signature.return_type, context.call_conv
    kind = convention.get_function_type(result, signature.args).as_pointer()
    status, value = convention.call_function(
        builder, builder.inttoptr(where, kind), result, signature.args, arguments
    )
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return value


def allocate(context: Any, builder: Any, size: Any) -> tuple[Any, Any]:
    """Emit an allocation as an array's is made. Gives its counted owner, and its address."""
    owner = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
    return owner, context.nrt.meminfo_data(builder, owner)


def raise_index_error(context: Any, builder: Any, message: str) -> None:
    context.call_conv.return_user_exc(builder, IndexError, (message,))


def arguments_of(signature: Any) -> Any:
    """A signature may be only its arguments' types."""
    return tuple(getattr(signature, "args", signature))


def address_of(dispatcher: Any, signature: Any) -> int:
    """Of the machine code that `call_at` can call."""
    dispatcher.compile(signature)
    result = dispatcher.overloads[arguments_of(signature)]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _plain(kind: Any) -> Any:
    if isinstance(kind, types.BaseAnonymousTuple):
        return types.BaseTuple.from_types([*map(_plain, kind)])
    return types.unliteral(kind)


def ignore_constants(dispatcher: Any) -> None:
    """Numba would compile a callee afresh for each constant that it is passed."""
    with _optional("compile quickly"):
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda kinds, named: template([*map(_plain, kinds)], named)


class Files(Protocol):
    """Where one function's compiled versions are kept, by the types of their arguments."""

    def read(self, arguments: Any) -> bytes | None: ...
    def write(self, arguments: Any, data: bytes) -> None: ...
    def compiling(self, arguments: Any, compile: Callable[[], Any]) -> Any: ...


_CACHE = "keep compiled kernels, so each start compiles them again"


class _Cache:
    """What a dispatcher asks of its cache."""

    cache_path = None

    def __init__(self, files: Files) -> None:
        self.files = files

    def load_overload(self, signature: Any, context: Any) -> Any:
        with _optional(_CACHE):
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            # Loading needs the allocator only. Numba's full start-up would add 0.2 s and 60 MB.
            rtsys.initialize(context)
            if (data := self.files.read(arguments_of(signature))) is not None:
                return CompileResult._rebuild(context, *pickle.loads(data))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with _optional(_CACHE):
            from numba.core import serialize

            if result.library.has_dynamic_globals:
                raise AssertionError(f"{result.library.name} holds an address of this process")
            self.files.write(arguments_of(signature), serialize.dumps(result._reduce()))

    def flush(self) -> None:
        pass


def use_cache(dispatcher: Any, files: Files) -> None:
    with _optional(_CACHE):
        compile, _ = dispatcher.compile, dispatcher._cache
        dispatcher._cache = _Cache(files)
        dispatcher.compile = lambda signature: files.compiling(
            arguments_of(signature), functools.partial(compile, signature)
        )


@functools.cache
def _deferring() -> tuple[Any, Any, type, Callable[..., Any]]:
    """Numba's code generator and context class, with the library and method to put in them."""
    from numba.core.cpu import CPUContext
    from numba.core.registry import cpu_target

    codegen = cpu_target.target_context.codegen()
    usual, usual_executable = codegen._library_class, CPUContext.get_executable
    optimise, generate = usual._optimize_final_module, usual._finalize_final_module

    class OnlyDefinitions(llvmlite.binding.ModuleRef):  # type: ignore[misc]
        @property
        def functions(self) -> list[Any]:
            return [function for function in super().functions if not function.is_declaration]

    class Deferred(usual):  # type: ignore[misc, valid-type]
        """Becomes machine code only if its address is asked for, and not if it is only linked."""

        is_pending = False

        def _optimize_functions(self, module: Any) -> None:
            module.__class__ = OnlyDefinitions  # it would set up passes for each declaration too
            super()._optimize_functions(module)

        def _optimize_final_module(self) -> None:
            self.is_pending = True

        def _finalize_final_module(self) -> None:
            if self.is_pending:
                self._finalized = True
            else:  # it comes from a cache
                generate(self)

        def complete(self) -> None:
            with compiler_lock:
                self._ensure_finalized()
                if self.is_pending:
                    self.is_pending, self._shared_module = False, None
                    optimise(self)
                    generate(self)

        @property
        def has_dynamic_globals(self) -> Any:
            """Any cache asks this before it saves the code."""
            self.complete()
            return super().has_dynamic_globals

        def get_pointer_to_function(self, name: str) -> Any:
            self.complete()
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

    return codegen, CPUContext, Deferred, get_executable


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


def _skip_idle_passes(undo: contextlib.ExitStack) -> None:
    from numba.core.compiler import DefaultPassBuilder

    usual = DefaultPassBuilder.define_nopython_pipeline

    def pipeline(state: Any, *name: str) -> Any:
        manager = usual(state, *name)
        if state.func_id.modname.startswith("pixfeed."):
            manager.passes = [it for it in manager.passes if it[0].__name__ not in _IDLE_PASSES]
        return manager

    _swap(undo, DefaultPassBuilder, "define_nopython_pipeline", staticmethod(pipeline))


def _remember_signatures(undo: contextlib.ExitStack) -> None:
    """Numba tries each of an operator's dozens of meanings afresh wherever it is used."""
    usual = types.BaseFunction.get_call_type
    found: dict[Any, Any] = {}  # not kept for later kernels: others' code may change a meaning

    def get_call_type(function: Any, context: Any, kinds: Any, named: Any) -> Any:
        if named or not all(isinstance(kind, types.Type) for kind in kinds):
            return usual(function, context, kinds, named)
        if (key := (function, *kinds)) not in found:
            found[key] = usual(function, context, kinds, named)
        return found[key]

    _swap(undo, types.BaseFunction, "get_call_type", get_call_type)


@contextlib.contextmanager
def compiling_quickly() -> Iterator[None]:
    """Numba optimises each function and makes its machine code, and again within each caller.

    Here that is done once, for the outermost, and Numba's other repeated work is spared too. All
    is put back before other code can compile.
    """
    with compiler_lock, collector_paused(), contextlib.ExitStack() as undo:
        start_up()
        with _optional("compile quickly"):
            codegen, context, library, get_executable = _deferring()
            _swap(undo, context, "get_executable", get_executable)
            _swap(undo, codegen, "_library_class", library)
            _skip_idle_passes(undo)
            _remember_signatures(undo)
        yield
