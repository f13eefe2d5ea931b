"""Load a kernel's machine code from memory or the disk cache, or compile it.

Numba's cache ignores edits to callees, writes its index without a lock, and requires importing
Numba. Here each cache file is named by a hash of all the compiler's inputs.
"""

import ctypes
import hashlib
import importlib.util
import logging
import math
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import llvmlite
import numpy as np
import platformdirs
from llvmlite import binding

from nnfs_cli.engine.compile.primitives import Primitive
from nnfs_cli.engine.compile.signature import Signature, find_used_globals
from nnfs_cli.engine.compile.target import get_target
from nnfs_cli.utils.files import write_file_atomically

_lock = threading.Lock()
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    return Path(os.environ.get("NNET_CACHE_DIR") or platformdirs.user_cache_dir("nnet"))


@cache
def get_kernel_address(function: FunctionType, signature: Signature) -> int:
    """Return the address of `void entry(int64 *words)` for `function` and `signature`."""
    argument_keys = list(map(_make_cache_key, signature))
    cache_key = repr((_hash_toolchain(), _make_cache_key(function), argument_keys))
    symbol = f"{function.__name__}_{hashlib.sha256(cache_key.encode()).hexdigest()[:24]}"
    with _lock:
        loader = _get_loader()
        if not loader.get_function_address(symbol):
            code = _read_cached_code(symbol) or _compile_and_cache(function, signature, symbol)
            loader.add_object_file(binding.ObjectFileRef.from_data(code))
            loader.finalize_object()
        return loader.get_function_address(symbol)


def _make_cache_key(value: Any, names: frozenset[str] = frozenset()) -> Any:
    """Return the cache key of `value`. For a module, include only the attributes in `names`."""
    if isinstance(value, FunctionType):
        code, names = value.__code__, frozenset(value.__code__.co_names)
        keys = {key: _make_cache_key(item, names) for key, item in find_used_globals(value).items()}
        return code.co_code, code.co_consts, code.co_names, keys
    if isinstance(value, ModuleType):  # `module.CONSTANT` is compiled in too
        attributes = {name: vars(value).get(name) for name in sorted(names)}
        constants = ((name, item) for name, item in attributes.items() if not callable(item))
        return value.__name__, [_make_cache_key(item, names - {name}) for name, item in constants]
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.tolist()
    return value.name if isinstance(value, Primitive) else value


@cache
def _hash_toolchain() -> str:
    modules = "compiler", "intrinsics", "primitives", "signature", "target"
    sources = [Path(__file__).with_stem(name).read_bytes() for name in modules]
    host = binding.get_process_triple(), *get_target()
    versions = sys.version_info[:2], llvmlite.__version__, _read_numba_version()
    return hashlib.sha256(repr((sources, host, versions)).encode()).hexdigest()


def _read_numba_version() -> bytes:
    """Read Numba's version file, which is faster than importing Numba or `importlib.metadata`."""
    spec = importlib.util.find_spec("numba")
    return Path(spec.origin).with_name("_version.py").read_bytes() if spec and spec.origin else b""


@cache
def _get_loader() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    if sys.platform == "win32":
        # Unless Numba is imported, LLVM resolves libm symbols such as `exp` in msvcrt, which
        # rounds differently from ucrtbase, so compiling and cached runs would differ.
        runtime = ctypes.CDLL("ucrtbase")
        for name in (stem + suffix for stem in dir(math) if stem[0] != "_" for suffix in ("", "f")):
            if function := getattr(runtime, name, None):
                binding.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _read_cached_code(symbol: str) -> bytes | None:
    """Return the cached code for `symbol`, or None if the file is missing or corrupt."""
    with suppress(OSError):
        stored = (get_cache_directory() / symbol).read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() == checksum:
            return code
    return None


@cache
def _log_compilation_once() -> None:
    logging.getLogger(__name__).info("Compiling kernels. Later runs load them from the cache.")


def _compile_and_cache(function: FunctionType, signature: Signature, symbol: str) -> bytes:
    _log_compilation_once()
    from nnfs_cli.engine.compile.compiler import compile_kernel

    code = compile_kernel(function, signature, symbol)
    with suppress(OSError):  # if the cache is read-only, every run compiles
        get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file_atomically(get_cache_directory() / symbol, hashlib.sha256(code).digest() + code)
    return code
