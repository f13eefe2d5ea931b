"""The training history: one row of metrics per epoch."""

import math

import numpy as np

from nnfs_cli.engine import Matrix, Vector, kernel

COLUMNS = (
    "train_loss",
    "train_accuracy",
    "validation_loss",
    "validation_accuracy",
    "penalty",
    "learning_rate",
)
TRAIN_LOSS, TRAIN_ACCURACY, VALIDATION_LOSS, VALIDATION_ACCURACY, PENALTY, LEARNING_RATE = range(6)
MONITORED = 6  # the column of the additional metric that early stopping monitors
COLUMN_COUNT = 8  # the number of columns in a checkpoint


@kernel
def record_epoch_metrics(
    totals: Matrix,
    train_rows: int,
    validation_rows: int,
    history: Matrix,
    epoch: Vector,
    halt: Vector,
) -> None:
    """Reduce the shards' totals to a history row, and halt if the training loss is not finite."""
    means = history[epoch[0]]
    for column in range(COLUMN_COUNT):
        means[column] = 0.0
        for shard in range(totals.shape[0]):
            means[column] += totals[shard, column]
            totals[shard, column] = 0.0
    for column in (TRAIN_LOSS, TRAIN_ACCURACY):
        means[column] /= train_rows
    for column in (VALIDATION_LOSS, VALIDATION_ACCURACY, MONITORED):
        means[column] /= validation_rows  # 0 / 0 leaves NaN when there are no rows
    means[LEARNING_RATE] /= totals.shape[0]
    epoch[0] += 1
    if not math.isfinite(means[TRAIN_LOSS]):
        halt[0] = 1


def to_columns(history: Matrix) -> dict[str, Vector]:
    return {"epoch": np.arange(1, len(history) + 1)} | dict(zip(COLUMNS, history.T, strict=False))


def select_epochs_to_print(printed: int, reached: int, every: int, finished: bool) -> list[int]:
    """Return the multiples of `every` in (printed, reached], plus `reached` if `finished`."""
    if not every:
        return []
    epochs = list(range(printed - printed % every + every, reached + 1, every))
    return [*epochs, reached] if finished and reached > printed and reached % every else epochs


def format_epoch(columns: dict[str, Vector], epoch: int) -> str:
    metrics = ((name, columns[name][epoch - 1]) for name in COLUMNS)
    formatted = (f"{name} {value:.4g}" for name, value in metrics if not math.isnan(value))
    return f"epoch {epoch}  " + "  ".join(formatted)
