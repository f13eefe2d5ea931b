"""CPU core counts and the process-wide thread pool."""

import ctypes
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from nnfs_cli.utils import cgroups


def count_available_cores() -> int:
    """Return the number of cores allowed by CPU affinity and the cgroup quota.

    `joblib.cpu_count` is equivalent, but its import takes longer than training on iris.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_read_cpu_quotas()])


def count_performance_cores(platform: str = sys.platform) -> int:
    """Return the core count for sharding a batch, excluding macOS efficiency cores."""
    count = ctypes.c_int(0)
    if platform == "darwin":
        size = ctypes.c_size_t(ctypes.sizeof(count))
        arguments = ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0)
        ctypes.pythonapi.sysctlbyname(b"hw.perflevel0.logicalcpu", *arguments)
    return count.value or count_available_cores()


@cache
def _read_cpu_quotas() -> list[int]:
    version_1 = cgroups.read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    version_2 = cgroups.read_limits("cpu", "cpu.max")
    return [math.ceil(quota / period) for quota, period in (*version_1, *version_2)]


@cache
def get_thread_pool() -> ThreadPoolExecutor:
    """Return the process-wide thread pool, which starts its threads on demand."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="nnet")


if hasattr(os, "register_at_fork"):  # a fork does not copy threads
    os.register_at_fork(after_in_child=get_thread_pool.cache_clear)
