"""Validate the `dataset` and `split` settings against a table, and fill in inferred values."""

import dataclasses
from typing import Any

import numpy as np

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.parsing.durations import read_durations
from nnfs_cli.data.parsing.normalization import factorize_cells, to_match_key
from nnfs_cli.data.settings import SPLIT_ALIASES, UNUSED_TYPES, Dataset, Split
from nnfs_cli.data.table import IMAGE, Table
from nnfs_cli.model_selection.splitting import Splitter
from nnfs_cli.preprocessing.columns import COLUMN_TYPES, DateColumn, DurationColumn
from nnfs_cli.preprocessing.columns.exposure import Exposure
from nnfs_cli.preprocessing.columns.fitting import ColumnSummary, infer_column_type
from nnfs_cli.preprocessing.tasks.base import Task
from nnfs_cli.utils.errors import InputError, quote_values


def resolve_column_names(table: Table, dataset: Dataset) -> Dataset:
    """Return `dataset` with each column name replaced by its spelling in `table`."""
    if table.has_images:
        dataset = _resolve_image_dataset(table, dataset)
    if not dataset.targets:
        raise InputError(
            "dataset.target must name the column to predict. "
            f"{table.name} has {quote_values(table.frame.columns, 20)}."
        )
    targets = list(dict.fromkeys(table.require_name(n, "dataset.target") for n in dataset.targets))
    exposure = dataset.exposure and table.require_name(dataset.exposure, "dataset.exposure")
    if exposure in targets:
        raise InputError(
            f"dataset.exposure is {quote_values([exposure])}, which is the target. "
            "Set it to a different column."
        )
    return dataclasses.replace(
        dataset,
        exposure=exposure,
        target=targets[0] if len(targets) == 1 else targets,
        weight=dataset.weight and table.require_name(dataset.weight, "dataset.weight"),
        drop=[table.require_name(name, "dataset.drop") for name in dataset.drop],
        exact=[table.require_name(name, "dataset.exact") for name in dataset.exact],
        columns={table.require_name(n, "dataset.columns"): t for n, t in dataset.columns.items()},
    )


def _resolve_image_dataset(table: Table, dataset: Dataset) -> Dataset:
    """Resolve an image `dataset`. Default target: the last column. Labels are case-sensitive."""
    if dataset.exposure:
        raise InputError(
            f"dataset.exposure is {quote_values([dataset.exposure])}, but an exposure requires "
            "tabular data, not images. Remove the setting."
        )
    height, width, channels = table.get_column(IMAGE).head(1).to_numpy().shape[1:]
    targets = dataset.targets or table.frame.columns[-1:]
    size = [height, width]
    return dataclasses.replace(dataset, size=size, channels=channels, target=targets, exact=targets)


def _resolve_ratios(table: Table, split: Split) -> dict[str, float]:
    """Return the split fractions. If `table` predefines a split, add its fraction to `train`."""
    ratios = split.ratios
    for name in sorted(table.parts.keys() - {"train"}):
        if getattr(split, name):
            raise InputError(
                f"split.{name} is {getattr(split, name):g}, but {table.name} has a predefined "
                f"{name} split. Remove the setting."
            )
        ratios |= {"train": round(ratios["train"] + ratios[name], 12), name: 0.0}
    return ratios


def resolve_split(table: Table, split: Split, task: Task) -> Split:
    strategy = split.kind or ("stratified" if task.class_count else "random")
    column = split.column and table.require_name(split.column, "split.column")
    ratios: dict[str, Any] = {} if strategy == "column" else _resolve_ratios(table, split)
    return dataclasses.replace(split, kind=strategy, column=column, **ratios)


def assign_column_roles(
    dataset: Dataset, split: Split, task_reason: str
) -> dict[str, ColumnSummary]:
    """Map the name of each column that is not a network input to its `ColumnSummary`."""
    summaries = [ColumnSummary(name, "dropped", "listed in dataset.drop") for name in dataset.drop]
    if split.column and split.kind != "time":
        summaries.append(
            ColumnSummary(split.column, "split", f"the rows are split by this {split.kind}")
        )
    if dataset.weight:
        summaries.append(ColumnSummary(dataset.weight, "weight", "set in dataset.weight"))
    if dataset.exposure:
        reason = "it multiplies the prediction"
        summaries.append(ColumnSummary(dataset.exposure, Exposure.type_name, reason))
    summaries += [ColumnSummary(name, "target", task_reason) for name in dataset.targets]
    return {summary.name: summary for summary in summaries}


def resolve_dataset(
    table: Table, dataset: Dataset, task: Task, summaries: list[ColumnSummary]
) -> Dataset:
    resolved = dataclasses.replace(dataset, task=task.name, positive=task.positive_class)
    if dataset.type is None:
        resolved.header = table.has_header
        declarable = (*COLUMN_TYPES, *UNUSED_TYPES)
        column_types = {s.name: s.column_type for s in summaries if s.column_type in declarable}
        resolved.columns = column_types | dataset.columns
    return resolved


def build_splitter(table: Table, dataset: Dataset, split: Split, strata: np.ndarray) -> Splitter:
    """Return a Splitter that stratifies by `strata` or splits by `split.column`, as configured."""
    if split.kind in ("stratified", "random"):
        return Splitter(split.kind, strata if split.kind == "stratified" else np.zeros_like(strata))
    name, missing = str(split.column), dataset.missing or []
    if split.kind == "time":
        keys, expected = _parse_times(dataset.get_cells(table, name)), "a date or a number"
    else:
        labels, codes = factorize_cells(table.get_column(name), missing)
        if split.kind == "group":
            ranks = {label: rank for rank, label in enumerate(sorted(filter(None, labels)))}
            indices, expected = [ranks.get(label) for label in labels], "a group"
        else:
            indices = [SPLIT_ALIASES.get(to_match_key(label)) for label in labels]
            expected = "train, validation or test"
        keys = np.array(indices, float)[codes]
    rule = f"but a split by {split.kind} requires {expected} in every row."
    table.reject_cells(name, np.isnan(keys), rule)
    return Splitter(str(split.kind), keys)


def _parse_times(cells: Cells) -> np.ndarray:
    type_name = infer_column_type(cells).column_type
    if type_name == DurationColumn.type_name:
        return read_durations(cells.table, cells.name, None, cells.missing).seconds
    return cells.dates.instants if type_name == DateColumn.type_name else cells.numbers[0]
