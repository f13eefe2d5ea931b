"""Large matrix products through SciPy's BLAS."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from nnfs_cli.engine.arrays import Matrix, Vector
from nnfs_cli.engine.compile.primitives import call_address
from nnfs_cli.engine.tape import kernel

_lock = threading.Lock()
_reference_count = 0
_limit: Any = None


@cache
def _get_gemm_address(dtype: np.dtype[Any]) -> int | None:
    """Return the gemm address for `dtype`, or None if SciPy's BLAS uses 64-bit integers."""
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__["sgemm" if dtype == np.float32 else "dgemm"]
    api, string, handle = ctypes.pythonapi, ctypes.c_char_p, ctypes.py_object
    declaration = ctypes.PYFUNCTYPE(string, handle)(("PyCapsule_GetName", api))(capsule)
    if not declaration.startswith(b"void (char *, char *, int *"):
        return None
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, handle, string)(("PyCapsule_GetPointer", api))
    return get_pointer(capsule, declaration)


def is_usable(dtype: np.dtype[Any]) -> bool:
    """Return True if BLAS has a gemm for `dtype` and, unlike Accelerate, can limit threads."""
    return _get_gemm_address(dtype) is not None and len(_get_controller()) > 0


@cache
def _get_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide and reference-counted."""
    global _reference_count, _limit
    with _lock:
        if _reference_count == 0:
            with _allow_limit_from_any_thread():
                _limit = _get_controller().limit(limits=1)
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if _reference_count == 0:
                with _allow_limit_from_any_thread():
                    _limit.restore_original_limits()


@contextmanager
def _allow_limit_from_any_thread() -> Iterator[None]:
    """Let any thread set the OpenBLAS thread limit, which threadpoolctl 3.8 ties to one thread."""

    def release_controlling_thread() -> None:
        for library in _get_controller().lib_controllers:
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread(force=True)

    release_controlling_thread()
    try:
        yield
    finally:
        release_controlling_thread()


def gemm(a: Matrix, b: Matrix, out: Matrix, bias: Matrix) -> None:
    """Compute out = a @ b + bias. Column-major BLAS evaluates out.T = b.T @ a.T."""
    (rows, depth), columns = a.shape, b.shape[1]
    b_transpose, b_stride = (ord("N"), columns) if b.flags.c_contiguous else (ord("T"), depth)
    a_transpose, a_stride = (ord("N"), depth) if a.flags.c_contiguous else (ord("T"), rows)
    flags = np.array([b_transpose, a_transpose], np.uint8)
    sizes = np.array([columns, rows, depth, b_stride, a_stride], np.int32)
    factors = np.array([1, len(bias)], out.dtype)
    a, b = a.ravel("K"), b.ravel("K")
    _call_gemm(a, b, out, bias, flags, sizes, factors, _get_gemm_address(out.dtype) or 0)


def _gemm(
    a: Vector,
    b: Vector,
    out: Matrix,
    bias: Matrix,
    flags: Vector,
    sizes: Vector,
    factors: Vector,
    address: int,
) -> None:
    if bias.shape[0]:
        for row in range(out.shape[0]):
            for column in range(out.shape[1]):
                out[row, column] = bias[0, column]
    transa, transb = _get_address(flags, 0), _get_address(flags, 1)  # BLAS's parameter names
    m, n, k = _get_address(sizes, 0), _get_address(sizes, 1), _get_address(sizes, 2)
    lda, ldb = _get_address(sizes, 3), _get_address(sizes, 4)
    alpha, beta = _get_address(factors, 0), _get_address(factors, 1)
    left, right, c = _get_address(b, 0), _get_address(a, 0), _get_address(out[0], 0)
    call_address(address, transa, transb, m, n, k, alpha, left, lda, right, ldb, beta, c, m)


def _get_address(array: Vector, index: int) -> np.int64:
    return np.int64(array.ctypes.data) + index * array.itemsize


_call_gemm = kernel(_gemm, guard=limit_to_one_thread)
