"""Regression of numeric targets, directly or on a log scale."""

import dataclasses
from typing import ClassVar, Self

import numpy as np

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.parsing.numbers import mask_markers, parse_numbers
from nnfs_cli.data.parsing.units import NumberStyle
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.metrics.labeled_predictions import (
    DeviancePredictions,
    LabeledPredictions,
    LogPredictions,
    RegressionPredictions,
)
from nnfs_cli.metrics.scores import REGRESSION_METRICS
from nnfs_cli.nn.layers.activations import Exp, Linear, Sigmoid
from nnfs_cli.nn.layers.base import Link
from nnfs_cli.nn.losses import Deviance, Loss
from nnfs_cli.preprocessing.columns.scaling import Scaler
from nnfs_cli.preprocessing.columns.sentinels import find_sentinels, format_sentinels
from nnfs_cli.preprocessing.tasks.base import TargetCells, Task
from nnfs_cli.utils.errors import InputError, quote_values, warn
from nnfs_cli.utils.onnx_graph import Graph

MAX_SCALED_TARGET = 1e15  # so that the squared error of an outlier is finite in float32
MAX_LOG = 300.0  # exp(MAX_LOG) ** 2 is finite in float64


@dataclasses.dataclass(kw_only=True)
class Regression(Task):
    """Regression on (y - center) / scale. Each list has one item per target."""

    name = "regression"
    link: ClassVar[type[Link]] = Linear
    loss = "mse"
    metrics = REGRESSION_METRICS

    styles: list[NumberStyle]
    center: list[float] = dataclasses.field(default_factory=list)
    scale: list[float] = dataclasses.field(default_factory=list)
    target_std: list[float] = dataclasses.field(default_factory=list)
    """The standard deviation in training."""
    is_nonnegative: list[bool] = dataclasses.field(default_factory=list)

    @classmethod
    def detect_task(cls, target: TargetCells) -> str | None:
        if (distinct := target.distinct_numbers) is None:
            return None
        if len(target.columns) > 1:
            return "numbers"
        if (distinct != np.floor(distinct)).any():
            return "fractional numbers"
        return f"{len(distinct):,} integers from {distinct[0]:.0f} to {distinct[-1]:.0f}"

    @classmethod
    def from_target(cls, target: TargetCells) -> tuple[Self, np.ndarray]:
        values, styles = zip(*map(_parse_target, target.columns), strict=True)
        return cls(**target.task_fields, styles=list(styles)), np.column_stack(values)

    def fit(self, values: np.ndarray, train: np.ndarray, scaling: Scaling) -> Self:
        train_values = values[train].T
        for name, column in zip(self.columns, train_values, strict=True):
            if column.min() == column.max():
                raise InputError(
                    f"The target {quote_values([name])} is {column[0]:g} in every training row, "
                    "but regression requires at least two distinct values."
                )
        scalers = [Scaler.fit(column, scaling) for column in train_values]
        return dataclasses.replace(
            self,
            styles=[style.fit_range(y) for style, y in zip(self.styles, train_values, strict=True)],
            center=[scaler.center for scaler in scalers],
            scale=[scaler.scale for scaler in scalers],
            target_std=[Scaler.fit(column, "standard").scale for column in train_values],
            is_nonnegative=(train_values.min(axis=1) >= 0).tolist(),
        )

    def assign_strata(self, values: np.ndarray) -> np.ndarray:
        """Stratify by the first target's deciles."""
        ordered = np.sort(values[:, 0])
        return np.searchsorted(ordered[len(ordered) * np.arange(1, 10) // 10], values[:, 0])

    def parse_column(self, table: Table, index: int, name: str) -> np.ndarray:
        return parse_numbers(table, name, self.styles[index], self.missing)

    def transform(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            scaled = (values - self.center) / self.scale
        return scaled.clip(-MAX_SCALED_TARGET, MAX_SCALED_TARGET)

    def describe_mismatch(self, head: type[Link], loss: Loss) -> str | None:
        is_compatible = head in (self.link, Sigmoid) and not loss.link.outputs_probabilities
        return None if is_compatible else f"the target is a number. Use {self.loss}"

    def inverse_transform(self, targets: np.ndarray) -> np.ndarray:
        return targets.astype(np.float64) * self.scale + self.center

    def clip_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return np.maximum(outputs, self._lower_bounds) if any(self.is_nonnegative) else outputs

    def export_outputs(self, graph: Graph, activations: str, width: int) -> str:
        values = graph("Add", graph("Mul", activations, self.scale), self.center)
        return graph("Max", values, self._lower_bounds) if any(self.is_nonnegative) else values

    @property
    def _lower_bounds(self) -> np.ndarray:
        return np.where(self.is_nonnegative, 0, -np.inf)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def export_predictions(self, graph: Graph, outputs: str) -> tuple[str, np.dtype]:
        return outputs, np.dtype(np.float64)

    def label_predictions(
        self, targets: np.ndarray, outputs: np.ndarray, weights: np.ndarray
    ) -> LabeledPredictions:
        y_true, std = self.inverse_transform(targets), np.array(self.target_std)
        return RegressionPredictions(self.output_names, y_true, outputs, weights, std)


def _parse_target(cells: Cells) -> tuple[np.ndarray, NumberStyle]:
    values, style = cells.numbers
    if cells.keep_outliers or not (sentinels := find_sentinels(values[~np.isnan(values)])):
        return values, style
    advice = "which is read as a missing value. To keep it, set dataset.keep_outliers to true."
    subject = f"The target {quote_values([cells.name])}"
    message = f"{subject} has the recurring code {format_sentinels(sentinels)}, {advice}"
    redacted = f"{subject} has a recurring negative code, {advice}"
    warn("missing_value_code", message, redacted=redacted)
    return mask_markers(values, sentinels), dataclasses.replace(style, sentinels=sentinels)


@dataclasses.dataclass(kw_only=True)
class Rate(Regression):
    """Regression with a log link: the network outputs log(E[y] / scale).

    `scale` is the training mean, so an untrained network, with outputs near 0, predicts that mean.
    """

    link = Exp
    loss = "poisson"
    is_skewed = True

    power: float
    """The Tweedie power of the `Deviance` loss."""

    def fit(self, values: np.ndarray, train: np.ndarray, scaling: Scaling) -> Self:
        task = super().fit(values, train, "none")
        if scaling == "none":
            return task
        return dataclasses.replace(task, scale=values[train].mean(axis=0).tolist())

    def validate_values(self, table: Table, name: str, values: np.ndarray) -> None:
        rule = f"but {Deviance.from_power(self.power).name} requires targets"
        table.reject_cells(name, values < 0, f"{rule} of 0 or more. Correct the cell, or use mse.")
        if self.power == 2:
            table.reject_cells(name, values == 0, f"{rule} above 0. Use tweedie, which allows 0.")

    def is_scored_by(self, loss: Loss) -> bool:
        return True

    def describe_mismatch(self, head: type[Link], loss: Loss) -> str | None:
        return None  # the task was inferred from the loss

    def label_predictions(
        self, targets: np.ndarray, outputs: np.ndarray, weights: np.ndarray
    ) -> LabeledPredictions:
        y_true, std = self.inverse_transform(targets), np.array(self.target_std)
        return DeviancePredictions(self.output_names, y_true, outputs, weights, std, self.power)


@dataclasses.dataclass(kw_only=True)
class Logarithm(Regression):
    """Regression on (log(y) - center) / scale, which predicts the geometric mean."""

    is_skewed = True

    def fit(self, values: np.ndarray, train: np.ndarray, scaling: Scaling) -> Self:
        scalers = [Scaler.fit(column, scaling) for column in np.log(values[train].T)]
        return dataclasses.replace(
            super().fit(values, train, scaling),
            center=[scaler.center for scaler in scalers],
            scale=[scaler.scale for scaler in scalers],
        )

    def validate_values(self, table: Table, name: str, values: np.ndarray) -> None:
        rule = "but `preprocess.target: log` requires targets above 0."
        table.reject_cells(name, values <= 0, f"{rule} For zeros, use `loss: tweedie` instead.")

    def transform(self, values: np.ndarray) -> np.ndarray:
        return super().transform(np.log(values))

    def inverse_transform(self, targets: np.ndarray) -> np.ndarray:
        return np.exp(super().inverse_transform(targets).clip(-MAX_LOG, MAX_LOG))

    def export_outputs(self, graph: Graph, activations: str, width: int) -> str:
        logs = graph("Add", graph("Mul", activations, self.scale), self.center)
        return graph("Exp", graph("Clip", logs, -MAX_LOG, MAX_LOG))

    def label_predictions(
        self, targets: np.ndarray, outputs: np.ndarray, weights: np.ndarray
    ) -> LabeledPredictions:
        y_true, std = self.inverse_transform(targets), np.array(self.target_std)
        return LogPredictions(self.output_names, y_true, outputs, weights, std)
