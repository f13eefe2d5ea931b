"""SHAP values of one row, or of a sample of rows, prepared for display."""

from typing import NamedTuple

import numpy as np

from nnfs_cli.data.parsing.normalization import to_text
from nnfs_cli.data.table import Table
from nnfs_cli.inspection.contributions import ShapExplainer
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.tasks.base import Task

MAX_ROWS, MIN_ROWS = 200, 10
MAX_SAMPLE_COST = 6e10  # multiplications: a few seconds


class Attribution(NamedTuple):
    column: str
    cell: str | None
    effect: float


class RowAttributions(NamedTuple):
    """The SHAP values of one output of one row."""

    output: str
    quantity: str
    base: float
    attributions: list[Attribution]  # by descending magnitude

    @property
    def total(self) -> float:
        return self.base + sum(attribution.effect for attribution in self.attributions)


class SampleAttributions(NamedTuple):
    quantity: str
    columns: list[Column]
    features: np.ndarray
    effects: np.ndarray  # rows x columns


def attribute_row(
    explainer: ShapExplainer, row: Table, features: np.ndarray
) -> list[RowAttributions]:
    """Return the attributions of `row` for one class, or for each target."""
    task = explainer.task
    (outputs,), (bases,), (values,) = explainer.compute_values(features)
    cells = [
        to_text(row.frame.get_column(str(row.find_column_name(name))))[0]
        for name in explainer.names
    ]
    results = []
    for output, base, effects in zip(outputs, bases.tolist(), values.T.tolist(), strict=True):
        attributions = list(map(Attribution, explainer.names, cells, effects))
        attributions.sort(key=lambda attribution: -abs(attribution.effect))
        name, quantity = task.output_names[output], _describe_output(task, output)
        results.append(RowAttributions(name, quantity, base, attributions))
    return results


def attribute_sample(explainer: ShapExplainer, features: np.ndarray) -> SampleAttributions | None:
    """Return SHAP values for the leading rows of `features`, or None if MAX_SAMPLE_COST allows
    fewer than MIN_ROWS rows."""
    task = explainer.task
    max_rows = int(MAX_SAMPLE_COST // explainer.estimator.row_cost)
    if max_rows < MIN_ROWS:
        return None
    sample = features[: min(max_rows, MAX_ROWS)]
    outputs, _, values = explainer.compute_values(sample, explainer.default_output)
    quantity = _describe_output(task, outputs[0, 0])
    if explainer.default_output is None:
        quantity = "probability of the predicted class"
    return SampleAttributions(quantity, explainer.estimator.columns, sample, values[:, :, 0])


def _describe_output(task: Task, output: int) -> str:
    prefix = "probability of" if task.link.outputs_probabilities else "predicted"
    return f"{prefix} {task.output_names[output]}"
