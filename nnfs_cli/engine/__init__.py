"""Kernel compilation, recording of kernel calls on a tape, and multithreaded replay."""

# ruff: noqa: F401
from nnfs_cli.engine.arrays import (
    Array,
    Matrix,
    Scalar,
    Vector,
    aligned_zeros,
    flatten_to_matrix,
    pad_to_cache_line,
)
from nnfs_cli.engine.cores import count_available_cores, count_performance_cores, get_thread_pool
from nnfs_cli.engine.matmul import matmul
from nnfs_cli.engine.program import Mode, Program, Stage
from nnfs_cli.engine.tape import barrier, interpreted, kernel
