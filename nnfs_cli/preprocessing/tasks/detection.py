"""Task inference from the target columns."""

import dataclasses

import numpy as np
import polars as pl

from nnfs_cli.data.limits import MAX_CLASSES
from nnfs_cli.data.parsing.normalization import is_missing_marker, is_text, to_match_key
from nnfs_cli.data.settings import Dataset
from nnfs_cli.data.table import Table, has_scalar_dtype
from nnfs_cli.nn.layers.activations import Exp, Sigmoid
from nnfs_cli.preprocessing.columns.fitting import infer_column_type
from nnfs_cli.preprocessing.tasks import TASKS, Regression
from nnfs_cli.preprocessing.tasks.base import TargetCells, Task, TaskHints
from nnfs_cli.preprocessing.tasks.regression import Logarithm, Rate
from nnfs_cli.utils.errors import InputError, quote_values

MIN_ROWS_PER_CLASS = 10  # fewer rows per value indicate measurements, not class labels


def infer_task(table: Table, dataset: Dataset, hints: TaskHints) -> tuple[Task, np.ndarray, str]:
    """Return the unfitted task, the target values of all rows, and the reason for the task."""
    for name in dataset.targets:
        if not has_scalar_dtype(table.get_column(name)):
            raise InputError(f"{table.describe_cell(name, 0)}, but a target must be a scalar.")
    columns = [dataset.get_cells(table, name) for name in dataset.targets]
    target = TargetCells(columns, dataset.positive, hints.prefers_classes)
    if dataset.task:
        name, reason = str(dataset.task), "set in dataset.task"
    else:
        name, reason = _infer_task_name(target, hints)
    task, values = TASKS[name].from_target(target)
    if isinstance(task, Regression) and hints.power:
        task = Rate(**vars(task), power=hints.power)
    elif isinstance(task, Regression) and hints.is_log:
        task = Logarithm(**vars(task))
    elif hints.is_log or dataset.exposure:
        setting = "`preprocess.target: log`" if hints.is_log else "dataset.exposure"
        raise InputError(f"{setting} requires regression, but the task is {name}. Unset the key.")
    for column, column_values in zip(task.columns, values.T, strict=True):
        task.validate_values(table, column, column_values)
    if dataset.positive is not None and task.positive_class is None:
        classes = f" with {task.class_count:,} classes" if task.class_count else ""
        raise InputError(
            f"dataset.positive is {quote_values([dataset.positive])}, which requires binary "
            f"classification, but the task is {name}{classes}. Unset the key."
        )
    return task, values, f"{name}, {reason}"


def _infer_task_name(target: TargetCells, hints: TaskHints) -> tuple[str, str]:
    first, *others = target.columns
    if first.table.has_images and not (others or first.series.dtype.is_float()):
        return "classification", "as each image has a label"
    if hints.link and hints.link.outputs_probabilities and not _is_continuous(target):
        is_multilabel = hints.link is Sigmoid and len(target.columns) > 1
        return "multilabel" if is_multilabel else "classification", "as the loss is a cross-entropy"
    if "date" in target.column_types:
        name = target.columns[target.column_types.index("date")].name
        raise InputError(
            f"The target {quote_values([name])} contains dates, which are not supported. "
            "Predict a number of days instead, or set dataset.task to classification."
        )
    for cells, column_type in zip(target.columns, target.column_types, strict=True):
        if column_type != "mixed":
            continue
        if len(set(cells.non_missing_cells)) > len(cells.non_missing_cells) / MIN_ROWS_PER_CLASS:
            raise InputError(
                f"{cells.describe_first_non_numeric_cell()}, but a regression target must be "
                "numeric. Correct the non-numeric values, or set dataset.task to classification."
            )
    if (hints.link is Exp or hints.is_log) and target.distinct_numbers is not None:
        return "regression", "on its logarithm" if hints.is_log else "as the loss is a deviance"
    contents = ((name, task.detect_task(target)) for name, task in TASKS.items())
    name, content = next(pair for pair in contents if pair[1])
    return name, f"as the target has {content}; dataset.task overrides this"


def _is_continuous(target: TargetCells) -> bool:
    """Return True if `target` has many distinct numbers, including non-integers."""
    distinct, row_count = target.distinct_numbers, len(target.columns[0].table)
    if distinct is None:
        return False
    return len(distinct) > row_count / MIN_ROWS_PER_CLASS and bool((distinct % 1).any())


def resolve_missing_labels(table: Table, dataset: Dataset) -> Dataset:
    """Return `dataset` with `missing` resolved.

    A target label such as `NA` is a class, unless a numeric column uses it for missing values.
    """
    if dataset.missing is not None:
        return dataset
    markers: set[str] = set()
    for cells in map(table.get_column, dataset.targets):
        if cells.dtype == pl.String and len(labels := cells.unique().drop_nulls()) <= MAX_CLASSES:
            markers.update(s for s in labels if s.strip() and is_missing_marker(s.strip()))
    markers = {marker for marker in markers if to_match_key(marker) != "none"}
    missing = {marker.strip() for marker in markers} & table.missing_markers
    dropped = set(dataset.drop) - set(dataset.targets)
    for cells in filter(is_text, table.frame.drop(dropped, strict=False) if markers else ()):
        if len(used := cells.filter(cells.is_in(markers)).unique()):
            summary = infer_column_type(dataset.get_cells(table, cells.name))
            if summary.column_type == "number":
                missing.update(marker.strip() for marker in used)
    return dataclasses.replace(dataset, missing=sorted(missing))
