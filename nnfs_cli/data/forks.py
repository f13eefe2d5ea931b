"""Detect a forked process, in which a call to Polars' thread pool would deadlock.

Small inputs are read without the pool, which pre-fork servers rely on.
"""

import functools
import os
import threading

import polars as pl

from nnfs_cli.utils.errors import JobError

_IMPORTING_PID = os.getpid()
_TIMEOUT_SECONDS = 1


def require_polars_threads() -> None:
    if os.getpid() != _IMPORTING_PID and not _has_live_threads(os.getpid()):
        raise JobError(
            "Cannot read the table in a forked process, where Polars' thread pool would "
            "deadlock. Start the process with spawn: multiprocessing.get_context('spawn')."
        )


@functools.cache
def _has_live_threads(pid: int) -> bool:
    """Return True if Polars' thread pool responds, so it was not started before the fork."""
    probe = threading.Thread(target=pl.Series([2, 1]).sort, daemon=True)
    probe.start()
    probe.join(_TIMEOUT_SECONDS)
    return not probe.is_alive()
