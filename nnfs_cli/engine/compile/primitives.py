"""Machine operations that have no Python syntax. `intrinsics` implements them for kernels."""

from typing import Any

import numpy as np

from nnfs_cli.engine.arrays import Array, Matrix, Vector
from nnfs_cli.engine.compile.target import get_vector_bytes

HASH_ROUNDS = (16, 0x85EBCA6B), (13, 0xC2B2AE35)  # MurmurHash3's finaliser


class Primitive:
    """An operation that compiles to the intrinsic of the same name. A Python body is optional."""

    def __init__(self, body: Any) -> None:
        self.name, self.body = body.__name__, body

    def __call__(self, *arguments: Any) -> Any:
        if (result := self.body(*arguments)) is None:
            raise TypeError(f"primitive {self.name} can be called only from compiled code")
        return result


@Primitive
def is_float32(x: float) -> bool:
    """Return True if `x` is a float32. Evaluated at compile time."""
    return isinstance(x, np.float32)


@Primitive
def exp2(exponent: float) -> float:
    """Return 2 ** `exponent` for an integer-valued `exponent`, by setting the exponent bits."""
    return 2.0**exponent


@Primitive
def hash24(key: int, counter: int) -> int:
    """Return 24 random bits. Uses 32-bit arithmetic, which vectorises better than 64-bit."""
    bits = (int(counter) * 0x9E3779B9 ^ int(key)) % 2**32
    for shift, multiplier in HASH_ROUNDS:
        bits = (bits ^ bits >> shift) * multiplier % 2**32
    return bits >> 8


@Primitive
def call_address(address: int, *words: int) -> None:
    """Call the native function at `address` with 64-bit arguments."""


@Primitive
def load_word(address: int) -> None:
    """Return the 64-bit integer stored at `address`."""


@Primitive
def atomic_read(counters: Vector, index: int) -> None:
    """Load counters[index] with acquire ordering."""


@Primitive
def atomic_increment(counters: Vector, index: int) -> None:
    """Atomically add 1 to counters[index]."""


@Primitive
def atomic_compare_and_increment(counters: Vector, index: int, ticket: int) -> None:
    """Compare-and-swap counters[index] from `ticket` to `ticket + 1`. Return True on success."""


@Primitive
def flush_denormals() -> None:
    """Flush denormals, which are slow on x86, to zero. Return the previous mode."""


@Primitive
def restore_float_mode(mode: int) -> None:
    """Undo `flush_denormals`."""


@Primitive
def make_zero_block(like: Array, registers: int) -> Vector:
    """Return a zeroed vector block of `registers` SIMD registers, with the dtype of `like`."""
    return np.zeros(registers * get_vector_bytes() // like.itemsize, like.dtype)


@Primitive
def allocate_panel(vector_block: Any) -> None:
    """Allocate a stack matrix that is one `vector_block` wide and fits the L1 cache."""


@Primitive
def load_vector_block(matrix: Matrix, row: int, column: int, zeros: Any) -> Vector:
    """Load the vector block at matrix[row, column], with `zeros` in out-of-range lanes."""
    in_range = matrix[row, column : column + len(zeros)]
    return np.concatenate([in_range, zeros[len(in_range) :]])


@Primitive
def store_vector_block(matrix: Matrix, row: int, column: int, vector_block: Any) -> bool:
    """Store `vector_block` at matrix[row, column], skipping out-of-range lanes."""
    matrix[row, column : column + len(vector_block)] = vector_block[: matrix.shape[1] - column]
    return True


@Primitive
def multiply_add(factor: float, vector_block: Any, total: Any) -> Vector:
    return factor * vector_block + total


@Primitive
def clip_absolute_difference(value: float, vector_block: Any, cap: float) -> Vector:
    return np.minimum(np.abs(value - vector_block), cap)


@Primitive
def maximum(a: Any, b: Any) -> Vector:
    """Return the elementwise maximum of the vector blocks `a` and `b`."""
    return np.where(a > b, a, b)


@Primitive
def select_equal(a: Any, b: Any, then: Any, otherwise: Any) -> Vector:
    return np.where(a == b, then, otherwise)


@Primitive
def copy_block(source: Matrix, row: int, column: int, panel: Matrix, top: int, left: int) -> None:
    """Copy a 4 x 4 block of the transposed `source` to `panel`, transposing in registers."""
