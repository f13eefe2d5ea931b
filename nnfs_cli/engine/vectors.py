"""Kernels that copy or add arrays."""

from collections.abc import Callable

from nnfs_cli.engine.arrays import Array, Matrix, Vector
from nnfs_cli.engine.compile.primitives import (
    load_vector_block,
    make_zero_block,
    multiply_add,
    store_vector_block,
)
from nnfs_cli.engine.tape import kernel


@kernel
def copy_vector(source: Vector, out: Vector) -> None:
    for i in range(source.size):
        out[i] = source[i]


@kernel
def swap_vectors(a: Vector, b: Vector) -> None:
    for i in range(a.size):
        a[i], b[i] = b[i], a[i]


@kernel
def add_in_place(total: Vector, part: Vector) -> None:
    for i in range(total.size):
        total[i] += part[i]


@kernel
def add_vectors(a: Vector, b: Vector, out: Vector) -> None:
    for i in range(out.size):
        out[i] = a[i] + b[i]


def sum_rows(matrix: Matrix, out: Vector) -> None:
    _sum_rows(matrix, out=out[None])


@kernel
def _sum_rows(matrix: Matrix, out: Matrix) -> None:
    """Sum the rows of `matrix` one vector block at a time, accumulating in registers."""
    zeros = make_zero_block(out, 2)
    for left in range(0, out.shape[1], len(zeros)):
        total = zeros
        for row in range(matrix.shape[0]):
            total = multiply_add(1.0, load_vector_block(matrix, row, left, zeros), total)
        store_vector_block(out, 0, left, total)


def sum_pixels(images: Array, allocate: Callable[..., Array], *, out: Vector) -> None:
    """Sum `images` per channel. Image rows are added first, since long loops vectorise best."""
    row_sum = allocate(*images.shape[2:])
    sum_rows(images.reshape(-1, row_sum.size), out=row_sum.ravel())
    sum_rows(row_sum, out=out)
