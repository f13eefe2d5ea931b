import sys
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from nnfs_cli.engine import Program, Stage, blas, matmul, tape
from nnfs_cli.engine.matmul import BLAS_MIN_DIMENSION

needs_blas = pytest.mark.skipif(sys.platform == "darwin", reason="Accelerate is not used")
dimensions = st.one_of(
    st.integers(1, 20), st.sampled_from([31, 32, 33, 50, 64, 129, 257, 300, 400, 530])
)


def check_product(rows, depth, columns, transpose_a, transpose_b, with_bias, dtype, threads=1):
    rng = np.random.default_rng(0)
    a = np.asarray(rng.normal(size=(rows, depth)), dtype, order="F" if transpose_a else "C")
    b = np.asarray(rng.normal(size=(depth, columns)), dtype, order="F" if transpose_b else "C")
    bias = rng.normal(size=columns).astype(dtype) if with_bias else None
    guarded_buffer = np.full(rows * columns + 128, np.nan, dtype)
    out = guarded_buffer[64:-64].reshape(rows, columns)
    Program([([Stage(lambda _: matmul(a, b, bias=bias, out=out), fork_width=threads)], 1)]).run()
    expected = a.astype(float) @ b + (bias if with_bias else 0)
    np.testing.assert_allclose(out, expected, atol=2000 * np.finfo(dtype).eps)
    assert np.isnan(guarded_buffer[:64]).all() and np.isnan(guarded_buffer[-64:]).all()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    dimensions,
    dimensions,
    dimensions,
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from("fd"),
)
def test_matmul_matches_numpy_and_stays_in_bounds(m, k, n, transpose_a, transpose_b, bias, dtype):
    check_product(m, k, n, transpose_a, transpose_b, bias, dtype)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(1, 20), st.integers(0, 2), *[st.booleans()] * 3, st.integers(2, 5))
def test_parallel_matmul_matches_numpy(
    thin_dimension, axis, transpose_a, transpose_b, bias, threads
):
    check_product(
        *np.roll([thin_dimension, 211, 263], axis), transpose_a, transpose_b, bias, "f", threads
    )


@needs_blas
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(
    "layout", [(False, False, True), (True, False, False), (False, True, False)]
)
def test_matmul_uses_blas_only_for_large_products(layout, dtype, monkeypatch):
    monkeypatch.setattr(blas, "gemm", gemm := Mock(wraps=blas.gemm))
    check_product(BLAS_MIN_DIMENSION - 1, BLAS_MIN_DIMENSION, BLAS_MIN_DIMENSION, *layout, dtype)
    gemm.assert_not_called()
    check_product(
        BLAS_MIN_DIMENSION, BLAS_MIN_DIMENSION + 7, BLAS_MIN_DIMENSION + 1, *layout, dtype
    )
    gemm.assert_called_once()


def test_matmul_skips_blas_without_thread_limit(monkeypatch):
    monkeypatch.setattr(blas, "_get_controller", list)
    monkeypatch.setattr(blas, "gemm", None)
    check_product(
        BLAS_MIN_DIMENSION, BLAS_MIN_DIMENSION, BLAS_MIN_DIMENSION, False, False, True, "f"
    )


@needs_blas
def test_matmul_limits_and_restores_blas_threads(monkeypatch):
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    observed = []
    monkeypatch.setattr(tape.NativeCall, "__call__", lambda _: observed.append(get_thread_counts()))
    square = np.ones((BLAS_MIN_DIMENSION, BLAS_MIN_DIMENSION), "f")
    with threadpool_limits(2, "blas"):
        matmul(square, square, out=square.copy())
        assert (observed, get_thread_counts()) == ([{1}], {2})


def test_matmul_rejects_mismatched_shapes_and_dtypes():
    with pytest.raises(ValueError, match="cannot multiply"):
        matmul(np.ones((2, 3)), np.ones((4, 2)), out=np.ones((2, 2)))
    with pytest.raises(ValueError, match="float32"):
        matmul(np.ones((2, 3)), np.ones((3, 2), "f"), out=np.ones((2, 2)))
