"""Executors that run jobs on local threads or on a Dask cluster."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing
from typing import TYPE_CHECKING, Any, Protocol

from nnfs_cli.engine import count_available_cores
from nnfs_cli.utils.errors import format_count, require_extra

if TYPE_CHECKING:
    from nnfs_cli.model_selection.cluster import Cluster

POLL_INTERVAL_SECONDS = 0.1  # on Windows, Ctrl-C cannot interrupt a wait


class SharedContext(Protocol):
    """The state that a command's jobs share, such as the table."""

    cancel_event: threading.Event  # set to cancel running jobs


class Executor(Protocol):
    description: str

    def submit(self, job: Callable[..., Any], context: SharedContext, *arguments: Any) -> Future:
        """Start `job(context, *arguments)` when a core is free."""

    def wait(self, futures: Iterable[Future]) -> set[Future]:
        """Block until at least one of `futures` completes, and return the completed futures."""


def open_executor(cluster: str | None, threads: int | None) -> AbstractContextManager[Executor]:
    """Open an executor for `cluster`, or for local `threads`. Exiting cancels unfinished jobs."""
    if cluster is None:
        return closing(ThreadExecutor(threads or count_available_cores()))
    return open_cluster(cluster)


def open_cluster(address: str) -> AbstractContextManager["Cluster"]:
    require_extra("cluster", "distributed", "--cluster")
    from nnfs_cli.model_selection.cluster import connect_cluster

    return connect_cluster(address)


class ThreadExecutor:
    """A thread pool executor. Training releases the GIL, and all threads share one table."""

    def __init__(self, thread_count: int) -> None:
        self.description = format_count(thread_count, "thread")
        self._pool = ThreadPoolExecutor(thread_count, thread_name_prefix="nnet-job")
        self._contexts: set[SharedContext] = set()

    def submit(self, job: Callable[..., Any], context: SharedContext, *arguments: Any) -> Future:
        self._contexts.add(context)
        return self._pool.submit(job, context, *arguments)

    def wait(self, futures: Iterable[Future]) -> set[Future]:
        while not (done := wait(futures, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done):
            pass
        return done

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for context in self._contexts:
            context.cancel_event.set()
        self._pool.shutdown()
