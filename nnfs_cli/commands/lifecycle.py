"""The creation and resumption logic shared by `train`, `cv` and `sweep`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from nnfs_cli.config import RawConfig
from nnfs_cli.store.run_directory import RunDirectory, check_destination
from nnfs_cli.store.stored_warnings import StoredWarning, save_warnings
from nnfs_cli.utils.errors import NnetWarning, record_warnings


class ResumableRun(ABC):
    """A run whose directory lock and executor are acquired by `create` or `resume`."""

    directory: RunDirectory

    @classmethod
    @contextmanager
    def create(
        cls,
        raw_config: RawConfig,
        output_directory: Path | None = None,
        cluster: str | None = None,
        **options: Any,
    ) -> Iterator[Self]:
        """Validate `raw_config` and `cluster`, and only then create the run directory."""
        check_destination(output_directory)
        with record_warnings() as raised, ExitStack() as stack:
            run = cls.from_config(raw_config, **options)
            run._connect_workers(cluster, stack)
            directory = run._create_directory(raw_config, output_directory)
            stack.enter_context(directory.acquire_lock())
            yield stack.enter_context(run._bind_directory(directory, raised))

    @classmethod
    @contextmanager
    def resume(cls, directory: RunDirectory, cluster: str | None = None) -> Iterator[Self]:
        with directory.acquire_lock(), record_warnings() as raised, ExitStack() as stack:
            run = cls.from_directory(directory)
            run._connect_workers(cluster, stack)
            yield stack.enter_context(run._bind_directory(directory, raised))

    @classmethod
    @abstractmethod
    def from_config(cls, *args: Any, **options: Any) -> Self: ...

    @classmethod
    @abstractmethod
    def from_directory(cls, directory: RunDirectory) -> Self: ...

    @abstractmethod
    def _connect_workers(self, address: str | None, stack: ExitStack) -> None: ...

    @abstractmethod
    def _create_directory(self, raw_config: RawConfig, path: Path | None) -> RunDirectory: ...

    def _attach_directory(self, directory: RunDirectory) -> None:
        self.directory = directory

    def _save_warnings(self) -> list[StoredWarning]:
        return save_warnings(self.directory, self._raised_warnings)

    @contextmanager
    def _bind_directory(self, directory: RunDirectory, raised: list[NnetWarning]) -> Iterator[Self]:
        """Attach `directory` and yield self. Save `raised` on entry and exit, even on failure."""
        self._raised_warnings = raised
        self._attach_directory(directory)
        self._save_warnings()
        try:
            yield self
        except BaseException:
            with suppress(OSError):  # a full disk must not mask the original error
                self._save_warnings()
            raise
        self._save_warnings()
