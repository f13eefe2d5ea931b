"""The rows with the highest loss, restricted to the columns in `--keep`."""

from collections.abc import Sequence

import numpy as np

from nnfs_cli.data.parsing.normalization import to_text
from nnfs_cli.data.table import IMAGE, Table, has_scalar_dtype
from nnfs_cli.evaluation.result import EvaluationResult
from nnfs_cli.metrics.labeled_predictions import (
    ClassPredictions,
    LabeledPredictions,
    MultilabelPredictions,
    RegressionPredictions,
)
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.reports.explanations import format_signed_number
from nnfs_cli.reports.text import TextTable, format_number, format_percent
from nnfs_cli.utils.errors import InputError, quote_values

MAX_ROWS = 10


def resolve_kept_columns(table: Table, keep: Sequence[str]) -> list[str]:
    """Return the table's name for each column in `keep`, and reject nested columns."""
    names = list(dict.fromkeys(table.require_name(name, "--keep") for name in keep))
    columns = map(table.get_column, _exclude_pixels(table, names))
    if nested := [column.name for column in columns if not has_scalar_dtype(column)]:
        raise InputError(
            f"--keep is {quote_values(nested)}, whose cells contain lists or binary data. "
            "Pass a column of scalar values, such as an id."
        )
    return names


def find_worst_rows(result: EvaluationResult) -> np.ndarray:
    """Return the indices of the main split's highest-loss rows, in descending order of loss."""
    losses = result.main_predictions.compute_row_losses()
    return np.argsort(-losses, kind="stable")[:MAX_ROWS]


def read_kept_cells(table: Table, rows: np.ndarray, keep: Sequence[str]) -> dict[str, list[str]]:
    """Return the cells of the `keep` columns as text, neither rounded nor truncated."""
    return {
        name: to_text(table.get_column(name).gather(rows)).fill_null("").to_list()
        for name in _exclude_pixels(table, keep)
    }


def tabulate_worst_rows(
    task: Task, result: EvaluationResult, locations: list[str], cells: dict[str, list[str]]
) -> TextTable:
    """Tabulate the highest-loss rows. For regression, include the actual and predicted values only
    if `cells` contains the target columns."""
    predictions = result.main_predictions
    targets, is_regression = task.columns, isinstance(predictions, RegressionPredictions)
    shows_actual = not is_regression or set(targets) <= set(cells)
    names = [name for name in cells if not (shows_actual and name in targets)]
    header = ["", *names, *["actual", "predicted"] * shows_actual, *["residual"] * is_regression]
    rows = []
    for index, (row, location) in enumerate(zip(find_worst_rows(result), locations, strict=True)):
        values = format_prediction_pair(predictions, row) if shows_actual else []
        if is_regression:
            residuals = predictions.targets[row] - predictions.outputs[row]
            values.append("; ".join(map(format_signed_number, residuals)))
        rows.append([location, *(cells[name][index] for name in names), *values])
    return TextTable(f"Worst-predicted rows ({result.main_label})", header, rows, len(header))


def _exclude_pixels(table: Table, names: Sequence[str]) -> list[str]:
    """Return `names` without the image column: `--keep picture` selects only a figure."""
    return [name for name in names if not (table.has_images and name == IMAGE)]


def format_location(table: Table, row: int) -> str:
    if table.has_images:
        return table.get_redacted_location(row)
    return f"{table.unit} {table.get_location(row).rpartition(' ')[2]}"


def format_prediction_pair(predictions: LabeledPredictions, row: int) -> list[str]:
    names = predictions.output_names
    target, outputs = predictions.targets[row], predictions.outputs[row]
    match predictions:
        case ClassPredictions():
            classes = target, predictions.predicted[row]
            return [f"{names[i]} ({format_percent(outputs[i])})" for i in classes]
        case MultilabelPredictions():
            masks = target, predictions.predicted[row]
            return [", ".join(np.array(names)[mask]) or "(none)" for mask in masks]
    return ["; ".join(map(format_number, values)) for values in (target, outputs)]
