"""A sweep's trials: an append-only log with one line per trial, and the final CSV table."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import polars as pl

from nnfs_cli.config.loading import format_value
from nnfs_cli.store.predictions import write_csv
from nnfs_cli.store.run_directory import RunDirectory
from nnfs_cli.store.serialization import deserialize_validated_record, serialize
from nnfs_cli.store.trial import Trial
from nnfs_cli.utils.errors import InputError

TRIAL_LOG = "trials.jsonl"
TRIAL_TABLE = "trials.csv"


def read_trials(directory: RunDirectory) -> list[Trial]:
    """Read the trial log, ignoring a last line truncated by a killed process."""
    path, trials = directory.path / TRIAL_LOG, []
    for number, line in enumerate(_read_complete_lines(directory).splitlines(), 1):
        try:
            trials.append(deserialize_validated_record(Trial, json.loads(line)))
        except (ValueError, RecursionError):
            raise InputError(
                f"{path}:{number}  is corrupt. Delete that line, to rerun its trial."
            ) from None
    return trials


@contextmanager
def open_trial_log(directory: RunDirectory) -> Iterator[Callable[[Trial], None]]:
    """Yield a function that appends a trial to the log."""
    path = directory.write_file(TRIAL_LOG, _read_complete_lines(directory))
    with path.open("a", encoding="utf-8") as file:
        yield lambda trial: print(json.dumps(serialize(trial)), file=file, flush=True)


def _read_complete_lines(directory: RunDirectory) -> bytes:
    path = directory.path / TRIAL_LOG
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1]


def format_trials_csv(trials: list[Trial], metrics: list[str]) -> bytes:
    rows = [
        {
            "trial": trial.number,
            "status": trial.status,
            **{name: format_value(value) for name, value in trial.values.items()},
            **{f"validation_{name}": trial.scores.get(name) for name in metrics},
            "seconds": trial.seconds,
            "message": trial.message,
        }
        for trial in trials
    ]
    file = io.BytesIO()
    write_csv([pl.DataFrame(rows, infer_schema_length=None)], file)
    return file.getvalue()
