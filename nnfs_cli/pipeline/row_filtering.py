"""Select the rows of a table that have a nonzero weight and a non-outlier target."""

import numpy as np

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import Table
from nnfs_cli.diagnostics import outliers
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.utils.errors import InputError, format_count, quote_values, warn

MIN_ROWS = 3


def check_row_count(table: Table, count: int, qualifier: str = "") -> None:
    if count < MIN_ROWS:
        raise InputError(
            f"{table.name} has {format_count(count, 'row')}{qualifier}, "
            f"but training requires at least {MIN_ROWS}."
        )


def find_weighted_rows(table: Table, dataset: Dataset, given_rows: np.ndarray) -> np.ndarray:
    if not dataset.weight:
        return np.arange(len(table))
    weights, _ = dataset.get_cells(table, dataset.weight).numbers
    rows = np.union1d(np.flatnonzero(weights), given_rows)
    if not len(rows):
        raise InputError(
            f"Weight column {quote_values([dataset.weight])} has no positive training weight."
        )
    check_row_count(table, len(rows), " with a weight above 0")
    return rows


def find_outliers(task: Task, values: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the target outliers, with the shape of `values`."""
    return np.column_stack([outliers.detect_outliers(y, train, task.is_skewed) for y in values.T])


def warn_of_outliers(table: Table, task: Task, outlier_mask: np.ndarray) -> None:
    for name, column_mask in zip(task.columns, outlier_mask.T, strict=True):
        if len(rows := np.flatnonzero(column_mask)):
            others = [table.get_location(row) for row in rows[1:5]] + ["..."] * (len(rows) > 5)
            also = f" (also {'; '.join(others)})" if others else ""
            problem = (
                f"an extreme outlier that may be mistyped{also}. Training excludes "
                f"{format_count(len(rows), 'such row')}, but validation, out-of-fold and test "
                "scores include every held-out row. Correct the value, or if it is valid, set "
                "dataset.keep_outliers to true."
            )
            warn(
                "target_outlier",
                f"{table.describe_cell(name, rows[0])}, {problem}",
                redacted=f"{table.get_redacted_location(rows[0])}: column {quote_values([name])} "
                f"is {problem}",
            )


def find_labeled_rows(table: Table, targets: np.ndarray) -> np.ndarray:
    is_missing = np.isnan(targets).any(axis=1)
    rows = np.flatnonzero(~is_missing)
    check_row_count(table, len(rows), " with a target")
    if is_missing.any():
        summary = f"Excluded {format_count(int(is_missing.sum()), 'row')} with no target"
        first_row = int(is_missing.argmax())
        warn(
            "missing_target",
            f"{summary}, from {table.get_location(first_row)} on.",
            redacted=f"{summary}, from {table.get_redacted_location(first_row)} on.",
        )
    return rows


def read_weights(cells: Cells) -> np.ndarray:
    weights, _ = cells.numbers
    rule = "but a row's weight must be a number from 0 to 1e30."
    cells.table.reject_cells(cells.name, ~((weights >= 0) & (weights < 1e30)), rule)
    return weights
