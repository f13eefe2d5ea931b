"""Run directories: atomic creation, locking, reading and writing."""

import errno
import itertools
import json
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nnfs_cli import __version__
from nnfs_cli.config import RawConfig, load_raw_config
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns.fitting import ColumnSummary
from nnfs_cli.store import migrations
from nnfs_cli.store.serialization import deserialize_validated_record
from nnfs_cli.utils.errors import InputError, quote_argument
from nnfs_cli.utils.files import FileInUse, write_file_atomically

RUNS = Path("runs")

# Written when the directory is created:
CONFIG = "config.yaml"
RECORD = "run.json"
ROWS = "rows.safetensors"
# Rewritten during training:
CHECKPOINT = "checkpoint.safetensors"
HISTORY = "history.csv"
NEWER_HISTORY = "history.new.csv"  # exists only while another program has HISTORY open
# Written at the end. METRICS comes last, and so marks a finished run:
MODEL = "model.safetensors"
HELD_OUT = "held_out.safetensors"
EVALUATION = "evaluation.safetensors"
SNAPSHOTS = "snapshots.safetensors"
REPORT = "report.md"
METRICS = "metrics.json"
# Written by a sweep instead of a model:
BEST = "best.yaml"

LOCK = ".lock"


def encode_json(value: Any) -> bytes:
    return f"{json.dumps(value, indent=2, allow_nan=False)}\n".encode()


def create_record(fingerprint: str, preset: str | None) -> dict[str, Any]:
    """Return the initial content of run.json."""
    libraries = {name: metadata.version(name) for name in ("numpy", "numba", "scipy", "polars")}
    record = {
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "fingerprint": fingerprint,
        "preset": preset,
        "versions": {"nnet": __version__, "python": platform.python_version(), **libraries},
    }
    return migrations.set_format_number(record)


def make_corrupt_error(path: Path) -> InputError:
    problem = "is corrupt" if path.exists() else "does not exist"
    return InputError(f"{path}  {problem}. Restore the file or train again.")


def write_file(path: Path, content: bytes) -> Path:
    """Write `content` to `path` atomically, and return `path`."""
    with guard_write(path):
        write_file_atomically(path, content)
    return path


@contextmanager
def guard_write(path: Path) -> Iterator[None]:
    """Create the parent directory of `path`, and reraise any OSError with `path` as filename."""
    try:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except FileExistsError:  # the parent is a regular file
            raise NotADirectoryError(errno.ENOTDIR, "") from None
        yield
    except OSError as error:
        raise _make_write_error(error, path) from None


def _make_write_error(error: OSError, path: Path) -> OSError:
    """Return `error` with `path` as its filename, instead of a temporary path."""
    if isinstance(error, FileInUse):
        return error
    reason = os.strerror(error.errno) if error.errno else error
    return OSError(error.errno, f"cannot be written: {reason}", str(path))


def check_destination(path: Path | None) -> None:
    """Raise InputError if `path` exists and is not an empty directory."""
    if path and path.exists() and not (path.is_dir() and set(os.listdir(path)) <= {LOCK}):
        raise _make_not_empty_error(path)


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @classmethod
    def create(cls, destination: Path | None, name: str, files: dict[str, bytes]) -> "RunDirectory":
        """Create `destination`, or else runs/NAME-TIMESTAMP, containing `files`.

        A hidden staging directory is written and then renamed, so the run never exists without the
        files needed to resume it. The rename fails if a concurrent run created the same path.
        """
        if destination and destination.is_dir():  # reused: it may be a mount or working directory
            with (directory := cls(destination)).acquire_lock():
                check_destination(destination)
                directory._write_files(files)
            return directory
        parent = destination.parent if destination else RUNS
        staging = cls(parent / f".new-{secrets.token_hex(4)}")
        try:
            staging.path.mkdir(parents=True)
            staging._write_files(files)
            for path in [destination] if destination else _generate_paths(name):
                if _try_rename(staging.path, path):
                    return cls(path)
            raise _make_not_empty_error(path)
        except OSError as error:
            raise _make_write_error(error, destination or parent) from None
        finally:
            shutil.rmtree(staging.path, ignore_errors=True)

    @classmethod
    def open(cls, path: Path, allow_experiment: bool = False) -> "RunDirectory":
        """Open a directory of `nnet train` or, with `allow_experiment`, also of `cv` or `sweep`."""
        if not (path / RECORD).is_file():
            problem = f"has no {RECORD}" if path.exists() else "does not exist"
            raise InputError(f"{path}  {problem}. Pass a run directory created by `nnet train`.")
        directory = cls(path)
        migrations.check_record_format(directory.read_json(RECORD, format=int), path)
        if not allow_experiment and directory.command != "train":
            config = path / (BEST if directory.command == "sweep" else CONFIG)
            raise InputError(
                f"{path}  is from `nnet {directory.command}`, which stores no model. "
                f"To create a model, run `nnet train {quote_argument(config)}`."
            )
        return directory

    @property
    def command(self) -> str:
        """The command that created the directory: train, cv or sweep."""
        return self.record.get("kind", "train")

    @property
    def record(self) -> dict[str, Any]:
        return self.read_json(RECORD, fingerprint=str, versions=dict)

    @property
    def capabilities(self) -> migrations.RunCapabilities:
        return migrations.get_capabilities(self.record)

    @property
    def is_finished(self) -> bool:
        return (self.path / METRICS).exists()

    @property
    def has_evaluation(self) -> bool:
        return self.is_finished and (self.path / EVALUATION).exists()

    @property
    def resume_hint(self) -> str:
        return f"To finish training, run `nnet resume {quote_argument(self.path)}`."

    def read_record_list(self, name: str, value_type: Any) -> list:
        """Return the list `name` of run.json, validated as `value_type`, or [] if it is absent."""
        try:
            return TypeAdapter(list[value_type]).validate_python(self.record.get(name, []))
        except ValidationError:
            raise make_corrupt_error(self.path / RECORD) from None

    def read_column_summaries(self) -> list[ColumnSummary]:
        try:
            entries = self.read_record_list("columns", dict)
            return [deserialize_validated_record(ColumnSummary, entry) for entry in entries]
        except ValueError:
            raise make_corrupt_error(self.path / RECORD) from None

    def upgrade_record(self) -> None:
        """Write the current format number to run.json. Call this after writing the results."""
        self.write_file(RECORD, encode_json(migrations.set_format_number(self.record)))

    def add_to_record(self, **entries: Any) -> None:
        self.write_file(RECORD, encode_json(self.record | entries))

    def matches_fingerprint(self, table: Table) -> bool:
        recorded = self.record["fingerprint"]
        return recorded == table.fingerprint or recorded == table.compute_digest(rounds=False)

    def check_fingerprint(self, table: Table) -> None:
        if not self.matches_fingerprint(table):
            advice = "Restore the data, or start a new run."
            if self.command == "train":
                advice += " `nnet eval --data` and `nnet explain --data` accept any labeled table."
            raise InputError(
                f"{table.path or table.name}  has changed since {self.path} was started. {advice}"
            )

    def check_not_diverged(self) -> None:
        if failure := self.record.get("diverged"):
            raise InputError(f"{self.path}  has no model. {failure}")

    def check_finished(self) -> None:
        self.check_not_diverged()
        if not self.is_finished:
            raise InputError(f"{self.path}  is unfinished. {self.resume_hint}")

    def read_json(self, name: str, **required: type) -> dict[str, Any]:
        try:
            content = json.loads((self.path / name).read_bytes())
            if all(isinstance(content[key], value_type) for key, value_type in required.items()):
                return content
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            pass
        raise make_corrupt_error(self.path / name)

    def read_config(self) -> RawConfig:
        return self._raw_config

    @cached_property
    def _raw_config(self) -> RawConfig:
        path = self.path / CONFIG
        if not (path.is_file() and path.stat().st_size):
            raise make_corrupt_error(path)
        return load_raw_config(path)

    def write_file(self, name: str, content: bytes) -> Path:
        return write_file(self.path / name, content)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Acquire an exclusive lock, which the operating system releases if the process exits."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"{self.path}  is being trained by another process. Wait, or stop that process."
            ) from None
        except OSError as error:
            raise _make_write_error(error, self.path) from None
        try:
            yield
        finally:
            lock.release()

    def remove_temporary_files(self) -> None:
        """Delete a finished run's checkpoint, and partial files left by a killed process."""
        for path in [self.path / CHECKPOINT, *self.path.glob(".*.tmp")]:
            with suppress(PermissionError):  # Windows will not delete a file that is being read
                path.unlink(missing_ok=True)

    def _write_files(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            self.write_file(name, content)


def _generate_paths(name: str) -> Iterator[Path]:
    slug = re.sub(r"[^\w.]+", "-", name).strip("-.")[:40] or "run"
    stem = f"{slug}-{time.strftime('%Y%m%d-%H%M%S')}"
    yield RUNS / stem
    yield from (RUNS / f"{stem}-{number}" for number in itertools.count(2))


def _try_rename(staging: Path, path: Path) -> bool:
    try:
        staging.rename(path)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            return False
        raise
    return True


def _make_not_empty_error(path: Path) -> InputError:
    return InputError(f"{path}  is not empty. Set --out to a new or empty directory.")
