"""Multilabel classification: a binary value for each of several target columns."""

import dataclasses
from typing import Self

import numpy as np
import polars as pl

from nnfs_cli.data.parsing.normalization import to_text
from nnfs_cli.data.table import Table
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions, MultilabelPredictions
from nnfs_cli.metrics.scores import PROBABILITY_METRICS
from nnfs_cli.nn.layers.activations import Sigmoid
from nnfs_cli.preprocessing.columns.boolean import parse_booleans
from nnfs_cli.preprocessing.tasks.base import TargetCells, Task
from nnfs_cli.preprocessing.tasks.labels import Label, convert_labels, export_labels
from nnfs_cli.utils.errors import InputError, quote_values
from nnfs_cli.utils.onnx_graph import Graph


@dataclasses.dataclass(kw_only=True)
class Multilabel(Task):
    name = "multilabel"
    link = Sigmoid
    loss = "binary_crossentropy"
    metrics = PROBABILITY_METRICS

    label_pairs: list[list[Label]]
    """The negative and the positive label of each column."""

    @classmethod
    def detect_task(cls, target: TargetCells) -> str | None:
        if len(target.columns) == 1:
            return None
        if (distinct := target.distinct_numbers) is None:
            return "yes and no"
        return "only 0 and 1" if set(distinct[:3]) <= {0, 1} else None

    @classmethod
    def from_target(cls, target: TargetCells) -> tuple[Self, np.ndarray]:
        values = [_parse_labels(cells.table, cells.name, cells.missing) for cells in target.columns]
        pairs = list(map(_find_label_pair, (cells.series for cells in target.columns), values))
        return cls(**target.task_fields, label_pairs=pairs), np.column_stack(values)

    def assign_strata(self, values: np.ndarray) -> np.ndarray:
        """Stratify by each row's least frequent positive label."""
        return (values / values.sum(axis=0).clip(1)).argmax(axis=1) + values.any(axis=1)

    def parse_column(self, table: Table, index: int, name: str) -> np.ndarray:
        return _parse_labels(table, name, self.missing)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        predicted = Sigmoid.decode_outputs(outputs, self.threshold)
        return np.take_along_axis(self._stack_labels(), predicted, axis=0)

    def export_predictions(self, graph: Graph, outputs: str) -> tuple[str, np.dtype]:
        threshold = 0.5 if self.threshold is None else self.threshold
        predicted = graph.cast(graph("Greater", outputs, threshold), np.int64)
        return export_labels(graph, self._stack_labels(), predicted)

    def label_predictions(
        self, targets: np.ndarray, outputs: np.ndarray, weights: np.ndarray
    ) -> LabeledPredictions:
        predicted = Sigmoid.decode_outputs(outputs, self.threshold).astype(bool)
        return MultilabelPredictions(
            self.output_names, targets > 0.5, outputs, weights, predicted, self.threshold
        )

    def _stack_labels(self) -> np.ndarray:
        return np.column_stack([np.array(pair) for pair in self.label_pairs])


def _parse_labels(table: Table, name: str, missing: list[str]) -> np.ndarray:
    values, invalid_rows = parse_booleans(table, name, missing)
    if len(invalid_rows):
        raise InputError(
            f"{table.describe_cell(name, invalid_rows[0])}, but multiple targets must all be "
            "numeric, or all boolean (yes and no, or 1 and 0). Train a model per column instead."
        )
    return values.astype(np.float64)


def _find_label_pair(cells: pl.Series, values: np.ndarray) -> list[Label]:
    rows = [np.flatnonzero(values == value)[:1] for value in (0, 1)]
    if not all(map(len, rows)):
        raise InputError(
            f"The target {quote_values([cells.name])} requires both positive and negative rows. "
            "Remove the column from dataset.target."
        )
    labels = [cell.strip() for cell in to_text(cells.gather(np.concatenate(rows)))]
    return convert_labels(labels, cells.dtype)
