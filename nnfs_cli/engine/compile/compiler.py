"""Compile a kernel with Numba into object code for `void entry(int64 *words)`."""

from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import Compiler

from nnfs_cli.engine.compile import intrinsics
from nnfs_cli.engine.compile.primitives import Primitive
from nnfs_cli.engine.compile.signature import ArrayType, Signature, find_used_globals, get_precision
from nnfs_cli.engine.compile.target import IS_X86, get_target


class _LinkOnly(JITCodeLibrary):
    """A code library that links without optimising.

    Numba would optimise and assemble each helper three times. One final optimisation nearly
    halves the compile time.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Codegen(JITCPUCodegen):
    _library_class = _LinkOnly

    def set_env(self, name: str, environment: Any) -> None:
        """Do nothing: only code called directly from Python requires an environment."""


class _Pipeline(Compiler):
    codegen = _Codegen("nnet")

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, self.codegen.create_library("kernel"), *rest)


# Without allocation or exceptions, the code does not depend on Numba at run time.
_STANDALONE: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "pipeline_class": _Pipeline}
# Numba acquires the GIL to raise an exception. Kernels raise none, so that path is removed.
_NO_EXCEPTIONS = """
declare void @llvm.trap()
define void @numba_gil_ensure(ptr %state) {
    call void @llvm.trap()
    unreachable
}
"""
# Kernels may reassociate sums, so that they vectorise. Both flag sets preserve NaNs.
_KERNEL_FASTMATH, _HELPER_FASTMATH = frozenset({"contract", "reassoc"}), frozenset({"contract"})


def compile_kernel(function: FunctionType, signature: Signature, symbol: str) -> bytes:
    entry = _make_entry_point(function, signature)
    words = numba.types.CPointer(numba.int64)
    compiled = numba.cfunc(numba.void(words), **_STANDALONE)(entry)
    module = binding.parse_assembly(compiled.inspect_llvm())
    module.link_in(binding.parse_assembly(_NO_EXCEPTIONS))
    for value in [*module.functions, *module.global_variables]:
        if value.name == compiled.native_name:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    machine = _get_target_machine()
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    tuning.loop_interleaving = (
        False  # four vectors at a time would leave long remainder loops in short rows
    )
    builder = binding.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    for callee in module.functions:
        if callee.is_declaration and callee.name.startswith(("numba_", "NRT_", "Py")):
            raise TypeError(f"kernel {function.__name__} requires the Numba runtime: {callee.name}")
    return machine.emit_object(module)


def _make_entry_point(function: FunctionType, signature: Signature) -> Any:
    """Return a function that unpacks the arguments from words and calls `function`."""
    real = get_precision(signature)
    scope = {"np": np, "real": real}
    scope |= {"make_array_view": intrinsics.make_array_view, "load_word": intrinsics.load_word}
    scope["kernel"] = _specialise_function(function, real, _KERNEL_FASTMATH)
    words = (f"words[{index}]" for index in range(1000))
    arguments = []
    for index, argument_type in enumerate(signature):
        name = f"argument_{index}"
        if isinstance(argument_type, ArrayType) and argument_type.ndim:
            dtype, ndim, transposed = argument_type
            element = numba.from_dtype(np.dtype(dtype))
            scope[name] = numba.types.Array(element, ndim, "CF"[transposed])
            address_and_shape = ", ".join(next(words) for _ in range(1 + ndim))
            arguments.append(f"make_array_view({name}, {address_and_shape})")
        elif isinstance(argument_type, FunctionType):
            scope[name] = _specialise_function(argument_type, real, _HELPER_FASTMATH)
            arguments.append(name)
        else:
            word, is_float = next(words), argument_type is float
            if isinstance(argument_type, ArrayType):  # a Scalar
                word, is_float = f"load_word({word})", argument_type.dtype == "d"
            arguments.append(f"real(np.int64({word}).view(np.float64))" if is_float else word)
    exec(f"def entry(words): kernel({', '.join(arguments)})", scope)
    return scope["entry"]


@cache
def _specialise_function(function: FunctionType, real: type, fastmath_flags: frozenset[str]) -> Any:
    """JIT-compile `function` and its callees, with float constants cast to `real`.

    Otherwise the 1.0 in `1.0 - y` would promote a float32 kernel to float64.
    """

    def cast_constant(value: Any) -> Any:
        return real(value) if type(value) is float else value

    def resolve_global(value: Any) -> Any:
        if isinstance(value, Primitive):
            return getattr(intrinsics, value.name)
        if isinstance(value, FunctionType):
            return _specialise_function(value, real, _HELPER_FASTMATH)
        return cast_constant(value)

    code = function.__code__
    code = code.replace(co_consts=tuple(map(cast_constant, code.co_consts)))
    scope = {name: resolve_global(value) for name, value in find_used_globals(function).items()}
    return numba.njit(
        FunctionType(code, scope | {"__name__": function.__module__}),
        fastmath=set(fastmath_flags),
        forceinline=True,
        boundscheck=False,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        **_STANDALONE,
    )


@cache
def _get_target_machine() -> Any:
    """Return an LLVM target machine with the options of Numba's JIT."""
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=get_target().name,
        features=get_target().features,
        opt=3,
        reloc="static" if IS_X86 else "default",
        codemodel="jitdefault",
        jit=True,
    )
