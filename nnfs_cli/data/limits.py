"""Size limits for input data, which are checked before memory is allocated."""

import functools
import os
import sys

from nnfs_cli.utils import cgroups
from nnfs_cli.utils.errors import InputError

MAX_COLUMNS = 20_000
MAX_CLASSES = 10_000
MAX_LINE_LENGTH = 10_000_000
MAX_TEXT_LENGTH = 100_000
MAX_PIXELS = 80_000_000  # per image file
MAX_SIDE, DEFAULT_SIDE = 1024, 64  # for the network's input images
MAX_BYTES = 64 * 2**30
BYTES_PER_CELL = 16  # the size of a short string in Polars


def check_shape(name: str, row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{name} has {column_count:,} columns, but the limit is {MAX_COLUMNS:,}. "
            "Remove columns, or transpose the table if each column is a sample."
        )
    byte_count = row_count * column_count * BYTES_PER_CELL
    check_memory(f"{name}, at {row_count:,} rows of {column_count:,} cells,", byte_count)


def check_memory(subject: str, byte_count: int, fix: str = "Use fewer rows or columns.") -> None:
    if byte_count > _get_memory_limit():
        raise InputError(
            f"{subject} requires about {byte_count / 2**30:,.1f} GiB of memory, but the limit is "
            f"{_get_memory_limit() / 2**30:,.1f} GiB. {fix}"
        )


@functools.cache
def _get_memory_limit() -> int:
    """Return the minimum of `MAX_BYTES`, the physical memory and the cgroup limits, in bytes."""
    names = "memory.limit_in_bytes", "memory.max"  # cgroup v1 and v2
    cgroup_limits = (size for name in names for (size,) in cgroups.read_limits("memory", name))
    return min(MAX_BYTES, _get_physical_memory(), *cgroup_limits)


def _get_physical_memory() -> int:
    if sys.platform == "win32":
        import psutil  # imported lazily, to reduce startup time

        return psutil.virtual_memory().total
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
