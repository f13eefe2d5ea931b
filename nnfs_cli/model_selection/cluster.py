"""Run jobs on a Dask cluster, whose scheduler retries the jobs of a lost worker."""

import hashlib
import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import showwarning

import dask.config
from distributed import Client, KilledWorker, Scheduler, Worker, WorkerPlugin, get_worker
from distributed.versions import VersionMismatchWarning

import nnfs_cli
from nnfs_cli.utils.errors import (
    ClusterError,
    InputError,
    JobError,
    NnetWarning,
    format_count,
    warn,
)

if TYPE_CHECKING:
    from nnfs_cli.model_selection.executors import SharedContext

CONNECT_TIMEOUT_SECONDS = 3
WORKER_TIMEOUT_SECONDS = 30  # maximum time with no workers
POLL_INTERVAL_SECONDS = 2  # interval between worker counts while no job finishes
MAX_REGISTER_ATTEMPTS = 4
PLUGIN_PREFIX = "nnet/"
VERSION_ADVICE = (
    'Install the same commit on all hosts, with pip install ".[cluster]", and restart Dask.'
)

_topic = ContextVar("topic", default="")  # the event topic of the running job's client


def compute_code_version(package: Path) -> str:
    """Return the version and a hash of `package`, since different commits share a version."""
    files = {path.relative_to(package).as_posix(): path for path in package.rglob("[!.]*.py")}
    digest = hashlib.sha256()
    for name in sorted(files):  # Git may convert line endings on Windows
        digest.update(name.encode() + files[name].read_bytes().replace(b"\r\n", b"\n"))
    return f"{nnfs_cli.__version__}+{digest.hexdigest()[:12]}"


VERSION = compute_code_version(Path(nnfs_cli.__file__).parent)  # at import, before edits


def _require_version(version: str, dask_worker: Worker) -> None:
    if version != VERSION:
        raise ClusterError(
            f"{dask_worker.address}  runs nnet {VERSION}, expected {version}. {VERSION_ADVICE}"
        )


class JobContextPlugin(WorkerPlugin):
    """Sends a `SharedContext` to each worker once, including workers that join or restart.

    Scattered data, in contrast, is lost with the workers that store it.
    """

    def __init__(self, context: "SharedContext") -> None:
        self.context, self.version = context, VERSION

    def setup(self, worker: Worker) -> None:
        warnings.simplefilter("always", NnetWarning)
        warnings.showwarning = _forward_warning  # type: ignore[assignment]

    def teardown(self, worker: Worker) -> None:
        self.context.cancel_event.set()


def _forward_warning(message: Warning | str, category: type[Warning], *location: Any) -> None:
    """Forward a job's `NnetWarning` to the client, since worker logs are not displayed."""
    if isinstance(message, NnetWarning) and _topic.get():
        get_worker().log_event(_topic.get(), (message.code, str(message), message.redacted))
    else:
        showwarning(message, category, *location)


def _reissue_warning(event: tuple[float, tuple[str, str, str]]) -> None:
    _, (code, message, redacted) = event
    warn(code, message, redacted=redacted)


def _run_on_worker(job: Callable[..., Any], plugin_name: str, *arguments: Any) -> Any:
    plugin: Any = get_worker().plugins[plugin_name]
    _require_version(plugin.version, get_worker())  # the worker may have joined since `check_ready`
    _topic.set(plugin_name)
    return job(plugin.context, *arguments)


def _find_orphaned_plugins(dask_scheduler: Scheduler) -> list[str]:
    """Return the names of the plugins whose client has disconnected."""
    names = [name for name in dask_scheduler.worker_plugins if name.startswith(PLUGIN_PREFIX)]
    return [name for name in names if name.split("/")[1] not in dask_scheduler.clients]


@contextmanager
def connect_cluster(address: str) -> Iterator["Cluster"]:
    for name in ("distributed", "distributed.client", "tornado.application"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # ClusterError reports failures
    settings = {"distributed.admin.large-graph-warning-threshold": "1TB"}
    with dask.config.set(settings), closing(Cluster(_create_client(address), address)) as cluster:
        cluster.check_ready()
        yield cluster


def _create_client(address: str) -> Client:
    try:
        if not address.rpartition(":")[2].isdecimal():
            raise ValueError("the port is missing")
        with warnings.catch_warnings(record=True) as caught:  # Dask's warning is a long table
            warnings.simplefilter("always", VersionMismatchWarning)
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"--cluster {address}  is not an address ({error}). "
            "Pass the address that `dask scheduler` printed, such as tcp://HOST:8786."
        ) from None
    except OSError:
        raise ClusterError(
            f"--cluster {address}  no Dask scheduler responded within {CONNECT_TIMEOUT_SECONDS} s. "
            "Check the address, or start a scheduler with `dask scheduler`."
        ) from None
    if any(warning.category is VersionMismatchWarning for warning in caught):
        warn(
            "version_mismatch",
            f"--cluster {address}  has different versions of Python, Dask or its libraries than "
            "this host. If a job fails, install the same versions on all hosts.",
            redacted="The cluster had different versions of Python, Dask or its libraries.",
        )
    return client


class Cluster:
    def __init__(self, client: Client, address: str) -> None:
        self.description = address
        self._client, self._address = client, address
        self._executor = client.get_executor(pure=False)
        self._plugins: dict[SharedContext, str] = {}
        self._last_contact_time = time.monotonic()
        self._empty_since: float | None = None

    def check_ready(self) -> None:
        """Verify that the cluster can run jobs, before the run directory is created."""
        with self._translate_errors():
            for name in self._client.run_on_scheduler(_find_orphaned_plugins):
                with suppress(ValueError):  # another command has just removed the plugin
                    self._client.unregister_worker_plugin(name)
            while not (workers := self._count_workers()):
                time.sleep(0.1)
            self._check_versions()
            self.description = f"{format_count(workers, 'worker')} at {self._address}"

    def submit(self, job: Callable[..., Any], context: "SharedContext", *arguments: Any) -> Future:
        with self._translate_errors():
            if context not in self._plugins:
                self._plugins[context] = f"{PLUGIN_PREFIX}{self._client.id}/{len(self._plugins)}"
                self._client.subscribe_topic(self._plugins[context], _reissue_warning)
                self._register_context(context)
            return self._executor.submit(_run_on_worker, job, self._plugins[context], *arguments)

    def wait(self, futures: Iterable[Future]) -> set[Future]:
        while not (done := self.poll_futures(futures, POLL_INTERVAL_SECONDS)):
            pass
        return done

    def poll_futures(self, futures: Iterable[Future], timeout: float) -> set[Future]:
        """Return the completed `futures`, waiting up to `timeout` seconds for any to finish."""
        with self._translate_errors():
            if done := wait(futures, timeout, FIRST_COMPLETED).done:
                self._last_contact_time, self._empty_since = time.monotonic(), None
            elif time.monotonic() >= self._last_contact_time + POLL_INTERVAL_SECONDS:
                self._count_workers()
            for future in done:
                if future.cancelled():
                    raise ConnectionError
                if isinstance(error := future.exception(), KilledWorker):
                    raise error
                if error and not isinstance(error, InputError | JobError):
                    self._check_versions()  # a version mismatch may be the cause
        return done

    def close(self) -> None:
        with suppress(Exception):  # a lost scheduler must not mask the job's error
            for name in self._plugins.values() if self._client.status == "running" else ():
                self._client.unregister_worker_plugin(name)
        self._client.close()

    def _check_versions(self) -> None:
        results = self._client.run(_require_version, VERSION, on_error="return")
        for worker, error in results.items():
            if isinstance(error, ClusterError):
                raise error
            if error and not isinstance(error, OSError):  # a worker may die at any time
                raise ClusterError(
                    f"{worker}  has an outdated or missing nnet ({error}). {VERSION_ADVICE}"
                )

    def _register_context(self, context: "SharedContext") -> None:
        plugin = JobContextPlugin(context), self._plugins[context]
        for _ in range(MAX_REGISTER_ATTEMPTS - 1):
            with suppress(OSError):  # Dask fails the whole delivery if one worker dies during it
                self._client.register_plugin(*plugin)
                return
            time.sleep(0.5)  # until the scheduler detects the lost worker
        self._client.register_plugin(*plugin)

    def _count_workers(self) -> int:
        count = len(self._client.nthreads())
        self._last_contact_time = now = time.monotonic()
        self._empty_since = None if count else self._empty_since or now
        if self._empty_since and now > self._empty_since + WORKER_TIMEOUT_SECONDS:
            raise ClusterError(
                f"--cluster {self._address}  has had no worker for {WORKER_TIMEOUT_SECONDS} s. "
                f"Start a worker with `dask worker {self._address}`."
            )
        return count

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        location = f"--cluster {self._address}"
        try:
            yield
        except ImportError as error:
            raise ClusterError(
                f"{location}  cannot load nnet ({error}). On the scheduler and on every worker, "
                'run in a clone of nnet: pip install ".[cluster]"'
            ) from None
        except KilledWorker:
            raise ClusterError(
                f"{location}  lost every worker that ran one of the jobs, probably by running out "
                "of memory. Increase worker memory, or use fewer threads."
            ) from None
        except Exception as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise ClusterError(
                    f"{location}  the connection to the scheduler was lost."
                ) from None
            raise
