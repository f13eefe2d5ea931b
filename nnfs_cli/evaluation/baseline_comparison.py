"""Compare a model with each baseline by a paired bootstrap of the held-out row losses."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nnfs_cli.evaluation.baselines import Baselines, get_comparison_loss
from nnfs_cli.evaluation.scoring import EvaluationInputs
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions

ComparisonResult = Literal["better", "worse", "unclear"]

RESAMPLE_COUNT, MAX_UNITS, MIN_UNITS = 4000, 400, 8
TAIL_PROBABILITY = 0.005  # strict, since overlapping folds have unmeasured variance
RELATIVE_TOLERANCE = 1e-9  # as a fraction of the constant baseline's loss
OVERFIT_THRESHOLD = 0.25  # a fraction of the same loss, or a difference in ROC AUC


class HeldOutSplit(NamedTuple):
    """The row indices of one split, with the model's and the baselines' predictions."""

    split: str
    rows: np.ndarray
    model: LabeledPredictions
    baselines: Baselines


@dataclass(frozen=True)
class BaselineComparison:
    constant: ComparisonResult = "unclear"
    linear: ComparisonResult = "unclear"
    metric: str = ""
    splits: tuple[str, ...] = ()  # empty if no rows were held out
    row_count: int = 0
    is_overfit: bool = False

    @property
    def results(self) -> dict[str, ComparisonResult]:
        return {"constant": self.constant, "linear": self.linear}


def compare_to_baselines(
    inputs: EvaluationInputs, splits: list[HeldOutSplit], train: LabeledPredictions
) -> BaselineComparison:
    task, loss = inputs.data.encoder.task, get_comparison_loss(inputs)
    is_default = task.is_scored_by(loss)

    def compute_losses(predictions: LabeledPredictions) -> np.ndarray:
        if is_default:
            return predictions.compute_row_losses()
        outputs, targets = map(task.transform, (predictions.outputs, predictions.targets))
        return loss.compute_row_losses(outputs, targets)

    rows = np.concatenate([part.rows for part in splits])
    row_losses = np.hstack([list(map(compute_losses, (s.model, *s.baselines))) for s in splits])
    units, weights = _assign_bootstrap_units(inputs, rows), inputs.data.get_weights(rows)
    sums = np.array([np.bincount(units, weights * values) for values in (*row_losses, 1)]).T
    draws = np.random.default_rng(0).integers(len(sums), size=(RESAMPLE_COUNT, len(sums)))
    model, constant, linear, total = (column[draws].sum(axis=1) for column in sums.T)

    # The effective sample size is at most the number of rows outside the majority target.
    target_counts = np.unique(inputs.data.targets[rows[:100_000]], axis=0, return_counts=True)[1]
    effective_count = min(len(sums), target_counts.sum() - target_counts.max())

    def compare_losses(improvement: np.ndarray) -> ComparisonResult:
        if effective_count < MIN_UNITS:
            return "unclear"
        low, high = np.quantile(improvement / total, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
        tolerance = RELATIVE_TOLERANCE * np.mean(constant / total)
        return "better" if low > tolerance else "worse" if high < -tolerance else "unclear"

    train_loss = total * np.average(compute_losses(train), weights=train.weights)
    has_higher_loss = compare_losses(train_loss + OVERFIT_THRESHOLD * constant - model) == "worse"
    auc_drop = _get_roc_auc(train) - _get_roc_auc(splits[0].model)
    return BaselineComparison(
        compare_losses(constant - model),
        compare_losses(linear - model),
        train.metric_name if is_default else f"{loss.name} loss",
        tuple(part.split for part in splits),
        len(rows),
        is_overfit=has_higher_loss or auc_drop > OVERFIT_THRESHOLD,
    )


def _get_roc_auc(predictions: LabeledPredictions) -> float:
    """Return ROC AUC, or NaN. Unlike log loss, AUC detects overfitting after calibration."""
    return predictions.get_metrics().get("roc_auc") or math.nan


def _assign_bootstrap_units(inputs: EvaluationInputs, rows: np.ndarray) -> np.ndarray:
    """Return each row's bootstrap unit: the row, or its correlated cluster or time block."""
    splitter = inputs.data.splitter
    if splitter.strategy == "time":
        time_count = len(np.unique(splitter.keys[rows]))
        group_count = min(max(math.isqrt(time_count), 2 * MIN_UNITS), MAX_UNITS)
        return splitter.assign_groups(rows, group_count)
    keys = rows if splitter.cluster_keys is None else splitter.cluster_keys[rows]
    return np.unique(keys, return_inverse=True)[1] % MAX_UNITS
