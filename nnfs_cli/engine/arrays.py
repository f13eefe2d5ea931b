"""Array type aliases and cache-aligned allocation."""

import itertools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Vector: TypeAlias = Array
Matrix: TypeAlias = Array
Scalar: TypeAlias = Array  # 0-dimensional, 64-bit. Read at each replay

CACHE_LINE = 64
# Minimum distance between buffers that different threads write: one cache line on Apple silicon,
# and one prefetched pair on x86.
FALSE_SHARING_BYTES = 128
HUGE_PAGE = 2 * 1024 * 1024
# A compiled loop falls back to scalar code when two arrays start within a few vectors of each
# other. That changes the summation order, so without this margin results would depend on the
# allocator.
ALIASING_MARGIN_BYTES = 8 * CACHE_LINE


def flatten_to_matrix(array: Array) -> Matrix:
    """Return a view of `array` with one column per channel and one row per pixel."""
    return array.reshape(-1, array.shape[-1])


def pad_to_cache_line(count: int) -> int:
    """Round `count` up to a whole number of cache lines of float32 values."""
    return count + -count % (CACHE_LINE // 4)


def split_range(length: int, part_count: int, start: int = 0) -> list[slice]:
    """Split `range(start, start + length)` into `part_count` nearly equal slices."""
    edges = [start + length * part // part_count for part in range(part_count + 1)]
    return [slice(*ends) for ends in itertools.pairwise(edges)]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return a zeroed, aligned array that shares no cache line with another allocation."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # NumPy requests huge pages on Linux from 4 MiB. They speed up column access.
    alignment = HUGE_PAGE if size > HUGE_PAGE // 2 else FALSE_SHARING_BYTES
    memory = np.zeros(size + 2 * alignment + 2 * ALIASING_MARGIN_BYTES, np.uint8)
    start = ALIASING_MARGIN_BYTES + -(memory.ctypes.data + ALIASING_MARGIN_BYTES) % alignment
    return memory[start : start + size].view(dtype).reshape(shape)
