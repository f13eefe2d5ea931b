"""Matrix multiplication. The kernel is selected from the operand shapes at recording time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnfs_cli.engine import blas
from nnfs_cli.engine.arrays import Matrix, Vector, aligned_zeros, split_range
from nnfs_cli.engine.compile.primitives import (
    allocate_panel,
    copy_block,
    load_vector_block,
    make_zero_block,
    multiply_add,
    store_vector_block,
)
from nnfs_cli.engine.compile.target import get_target, get_vector_bytes
from nnfs_cli.engine.tape import get_fork_width, is_interpreted, kernel, record_fork
from nnfs_cli.engine.vectors import sum_rows

InlineFunction = Callable[..., Any]  # a function that is compiled into the kernel
MAX_THIN_DIMENSION = 3  # up to this many rows or columns, the blocked kernel underuses registers
MIN_PARALLEL_SIZE = 16_000  # elements of the weight matrix
BLOCK_COSTS = 0, 1.6, 2.2, 3.1, 4.0  # relative time of a vector block, by register count
BLOCK_ROWS = 768  # rows of `a` and `out` that stay cached across panels
BLAS_MIN_DIMENSION = 320  # from this size in every dimension, BLAS amortises its packing


class Gathered(NamedTuple):
    """A matrix whose entry [row, column] is values[starts[row] + steps[column]]."""

    values: Vector
    starts: Vector
    steps: Vector

    @property
    def T(self) -> "Gathered":
        return Gathered(self.values, self.steps, self.starts)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), len(self.steps)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def __matmul__(self, b: Matrix) -> Matrix:
        return self.values[np.add.outer(self.starts, self.steps)] @ b


def matmul(a: Matrix | Gathered, b: Matrix, *, bias: Vector | None = None, out: Matrix) -> None:
    """Compute out = a @ b + bias. `a` and `b` may be transposed views, such as `x.T`."""
    if not out.size:
        return
    (rows, depth), columns = a.shape, b.shape[1]
    bias_row = out[:0] if bias is None else bias.reshape(1, columns)
    if not 0 < depth == len(b) or out.shape != (rows, columns) or not out.flags.c_contiguous:
        raise ValueError(f"cannot multiply shapes a={a.shape}, b={b.shape} into out={out.shape}")
    if not a.dtype == b.dtype == out.dtype == bias_row.dtype:
        raise ValueError(f"cannot multiply dtypes a={a.dtype}, b={b.dtype} into out={out.dtype}")

    is_thin = min(rows, columns) <= MAX_THIN_DIMENSION
    pack = _pack_panel if b.flags.c_contiguous else _pack_transposed_panel
    if is_interpreted():
        out[...] = a @ b if bias is None else a @ b + bias
    elif isinstance(a, Gathered):
        for column_range in _partition_columns(out):
            _multiply_gathered_matrix(*a, b, out, bias_row, pack, *column_range)
    elif _should_parallelize(b, out, get_fork_width()):
        _multiply_in_parallel(a, b, bias, out, get_fork_width())
    elif columns == 1 and rows > 1 and a.flags.f_contiguous and bias is None:
        matmul(b.T, a.T, out=out.T)
    elif is_thin and depth > 1 and a.flags.c_contiguous and b.flags.f_contiguous:
        _multiply_by_dot_products(a, b.T, out, bias_row)
    elif depth == 1 or (
        rows <= MAX_THIN_DIMENSION and a.flags.c_contiguous and b.flags.c_contiguous
    ):
        _multiply_by_rows(a, b, out, bias_row)
    elif min(rows, depth, columns) >= BLAS_MIN_DIMENSION and blas.is_usable(out.dtype):
        blas.gemm(a, b, out, bias_row)
    else:
        for column_range in _partition_columns(out):
            _multiply_dense_matrix(a, b, out, bias_row, pack, *column_range)


def _should_parallelize(b: Matrix, out: Matrix, thread_count: int) -> bool:
    largest = out if out.size > b.size else b
    return largest.size > MIN_PARALLEL_SIZE and 1 < thread_count < min(largest.shape) / 2


def _multiply_in_parallel(
    a: Matrix, b: Matrix, bias: Vector | None, out: Matrix, thread_count: int
) -> None:
    """Compute out = a @ b + bias, partitioning the rows of the weight matrix across threads.

    In a small batch the weights are the largest operand, so this minimizes inter-core traffic.
    """

    def multiply_rows(thread: int) -> None:  # for x.T @ dy
        span = split_range(len(out), thread_count)[thread]
        matmul(_slice_rows(a, span), b, bias=bias, out=out[span])

    def multiply_columns(thread: int) -> None:  # for dy @ W.T
        span = split_range(out.shape[1], thread_count)[thread]
        part = aligned_zeros(out[:, span].shape, out.dtype)
        matmul(a, b[:, span], bias=None if bias is None else bias[span], out=part)
        _copy_columns(part, 0, out, span.start, part.shape[1])

    def multiply_partial_sums(thread: int) -> None:  # for x @ W
        span = split_range(len(b), thread_count)[thread]
        columns = _slice_rows(a.T, span).T
        matmul(columns, b[span], bias=None if thread else bias, out=partial_sums[thread])

    if out.size > b.size:
        record_fork(multiply_rows)
    elif b.flags.f_contiguous:
        record_fork(multiply_columns)
    else:
        partial_sums = aligned_zeros((thread_count, *out.shape), out.dtype)
        record_fork(multiply_partial_sums)
        sum_rows(partial_sums.reshape(thread_count, -1), out=out.ravel())


def _slice_rows(matrix: Matrix, span: slice) -> Matrix:
    """Return matrix[span], copied if it is not contiguous, as kernels require."""
    if matrix.flags.c_contiguous:
        return matrix[span]
    part = aligned_zeros(matrix[span].T.shape, matrix.dtype)
    _copy_columns(matrix.T, span.start, part, 0, part.shape[1])
    return part.T


@kernel
def _copy_columns(source: Matrix, first: int, out: Matrix, left: int, count: int) -> None:
    for row in range(len(out)):
        source_row, target_row = source[row, first:], out[row, left:]
        for column in range(count):
            target_row[column] = source_row[column]


def _partition_columns(out: Matrix) -> list[tuple[InlineFunction, int, int]]:
    """Return (block factory, start, stop) for the column ranges of `out`.

    Wide vector blocks need fewer loads, so only the remainder uses a narrower block.
    Six blocks must fit in the registers.
    """
    lanes, columns = get_vector_bytes() // out.itemsize, out.shape[1]
    register_count = math.ceil(columns / lanes)
    factories = None, _make_block_1, _make_block_2, _make_block_3, _make_block_4
    width = min(
        range(1, min(get_target().register_count // 8, register_count) + 1),
        key=lambda n: register_count // n * BLOCK_COSTS[n] + BLOCK_COSTS[register_count % n],
    )
    edge = min((register_count - register_count % width) * lanes, columns)
    ranges = (factories[width], 0, edge), (factories[register_count % width], edge, columns)
    return [(factory, start, stop) for factory, start, stop in ranges if factory]


def _make_block_1(out: Matrix) -> Any:
    return make_zero_block(out, 1)


def _make_block_2(out: Matrix) -> Any:
    return make_zero_block(out, 2)


def _make_block_3(out: Matrix) -> Any:
    return make_zero_block(out, 3)


def _make_block_4(out: Matrix) -> Any:
    return make_zero_block(out, 4)


@kernel
def _multiply_by_dot_products(a: Matrix, b_columns: Matrix, out: Matrix, bias: Matrix) -> None:
    for column in range(out.shape[1]):
        for row in range(out.shape[0]):
            total = bias[0, column] if bias.shape[0] else 0.0
            for k in range(a.shape[1]):
                total += a[row, k] * b_columns[column, k]
            out[row, column] = total


@kernel
def _multiply_by_rows(a: Matrix, b: Matrix, out: Matrix, bias: Matrix) -> None:
    for row in range(out.shape[0]):
        factor = a[row, 0]
        for column in range(out.shape[1]):
            out[row, column] = factor * b[0, column] + (bias[0, column] if bias.shape[0] else 0.0)
        for k in range(1, a.shape[1]):
            factor = a[row, k]
            for column in range(out.shape[1]):
                out[row, column] += factor * b[k, column]


@kernel
def _multiply_dense_matrix(
    a: Matrix,
    b: Matrix,
    out: Matrix,
    bias: Matrix,
    pack: InlineFunction,
    make_block: InlineFunction,
    start: int,
    stop: int,
) -> None:
    _multiply_by_panels(a, _get_dense_entry, b, out, bias, pack, make_block, start, stop)


@kernel
def _multiply_gathered_matrix(
    values: Vector,
    starts: Vector,
    steps: Vector,
    b: Matrix,
    out: Matrix,
    bias: Matrix,
    pack: InlineFunction,
    make_block: InlineFunction,
    start: int,
    stop: int,
) -> None:
    _multiply_by_panels(
        (values, starts, steps), _get_gathered_entry, b, out, bias, pack, make_block, start, stop
    )


def _get_dense_entry(a: Matrix, row: int, column: np.uint64) -> float:
    return a[row, column]


def _get_gathered_entry(a: Gathered, row: int, column: np.uint64) -> float:
    values, starts, steps = a
    return values[starts[np.uint64(row)] + steps[column]]


def _multiply_by_panels(
    a: Any,
    get_entry: InlineFunction,
    b: Matrix,
    out: Matrix,
    bias: Matrix,
    pack: InlineFunction,
    make_block: InlineFunction,
    start: int,
    stop: int,
) -> None:
    """Pack each panel of `b` into the L1 cache, and multiply six rows of `a` at a time."""
    zeros = make_block(out)
    panel = allocate_panel(zeros)
    rows, width = out.shape[0], panel.shape[1]
    pass_count = (len(b) + len(panel) - 1) // len(panel)
    block_count = max(rows // BLOCK_ROWS, 1)
    for block in range(block_count):
        end = rows if block == block_count - 1 else (block + 1) * BLOCK_ROWS
        for index in range(pass_count):  # equal depths, since a short last pass is mostly overhead
            top = len(b) * index // pass_count
            depth = len(b) * (index + 1) // pass_count - top
            for left in range(start, stop, width):
                pack(b, top, left, depth, panel, zeros)
                row = block * BLOCK_ROWS
                while row < end:
                    height = 4 if end - row <= 4 or end - row == 8 else 6
                    _multiply_rows(
                        a, get_entry, panel, top, depth, out, row, height, left, bias, zeros
                    )
                    row += height


def _multiply_rows(
    a: Any,
    get_entry: InlineFunction,
    panel: Matrix,
    top: int,
    depth: int,
    out: Matrix,
    r0: int,
    height: int,
    left: int,
    bias: Matrix,
    zeros: Any,
) -> None:
    """Compute `height` (4 or 6) rows of one vector block of `out`, accumulating in registers."""
    last = out.shape[0] - 1  # out-of-range rows recompute the last row
    r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
    r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
    if top == 0:
        s0 = s1 = s2 = s3 = s4 = s5 = load_vector_block(bias, 0, left, zeros)
    else:
        s0, s1 = load_vector_block(out, r0, left, zeros), load_vector_block(out, r1, left, zeros)
        s2, s3 = load_vector_block(out, r2, left, zeros), load_vector_block(out, r3, left, zeros)
        s4, s5 = load_vector_block(out, r4, left, zeros), load_vector_block(out, r5, left, zeros)
    for panel_row in range(min(depth, panel.shape[0])):
        vector_block, k = load_vector_block(panel, panel_row, 0, zeros), np.uint64(top + panel_row)
        s0 = multiply_add(get_entry(a, r0, k), vector_block, s0)
        s1 = multiply_add(get_entry(a, r1, k), vector_block, s1)
        s2 = multiply_add(get_entry(a, r2, k), vector_block, s2)
        s3 = multiply_add(get_entry(a, r3, k), vector_block, s3)
        if height == 6:
            s4 = multiply_add(get_entry(a, r4, k), vector_block, s4)
            s5 = multiply_add(get_entry(a, r5, k), vector_block, s5)
    store_vector_block(out, r0, left, s0)
    store_vector_block(out, r1, left, s1)
    store_vector_block(out, r2, left, s2)
    store_vector_block(out, r3, left, s3)
    if height == 6:
        store_vector_block(out, r4, left, s4)
        store_vector_block(out, r5, left, s5)


def _pack_panel(b: Matrix, top: int, left: int, depth: int, panel: Matrix, zeros: Any) -> None:
    for k in range(depth):
        store_vector_block(panel, k, 0, load_vector_block(b, top + k, left, zeros))


def _pack_transposed_panel(
    b: Matrix, top: int, left: int, depth: int, panel: Matrix, zeros: Any
) -> None:
    width = min(panel.shape[1], b.shape[1] - left)
    block_depth, block_width = depth - depth % 4, width - width % 4
    for column in range(0, block_width, 4):
        for k in range(0, block_depth, 4):
            copy_block(b, top + k, left + column, panel, k, column)
    for column in range(width):
        for k in range(block_depth if column < block_width else 0, depth):
            panel[k, column] = b[top + k, left + column]
