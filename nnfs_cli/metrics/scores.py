"""Sample-weighted metrics, computed once over all rows in float64.

The values match scikit-learn, which is avoided because its import time exceeds most training runs.
An undefined metric is NaN here, and null in JSON.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

Scores = dict[str, float | None]


class Metric(NamedTuple):
    label: str
    lower_is_better: bool = False


PROBABILITY_METRICS = {
    "log_loss": Metric("log loss", lower_is_better=True),
    "accuracy": Metric("accuracy"),
    "f1": Metric("F1"),
    "roc_auc": Metric("ROC AUC"),
    "pr_auc": Metric("PR AUC"),
}
REGRESSION_METRICS = {
    "rmse": Metric("RMSE", lower_is_better=True),
    "mae": Metric("MAE", lower_is_better=True),
    "r2": Metric("R²"),
}
DEVIANCE_METRICS = {"deviance": Metric("deviance", lower_is_better=True)}
MIN_PROBABILITY = 1e-15
Z_95 = 1.959964


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    result = np.full(np.shape(numerator), np.nan)
    return np.divide(numerator, denominator, out=result, where=denominator != 0)


def compute_nanmean(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else math.nan


@dataclass(frozen=True)
class ConfusionCounts:
    """Weighted counts per class or label: actual, predicted and true positives."""

    actual: np.ndarray
    predicted: np.ndarray
    true_positives: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return divide_or_nan(self.true_positives, self.predicted)

    @property
    def recall(self) -> np.ndarray:
        return divide_or_nan(self.true_positives, self.actual)

    @property
    def f1(self) -> np.ndarray:
        return divide_or_nan(2 * self.true_positives, self.actual + self.predicted)


def compute_log_loss(target_probabilities: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(target_probabilities, MIN_PROBABILITY, dtype=np.float64))


def compute_effective_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size of `weights`."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / np.square(relative).sum())


def compute_regression_errors(
    y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return RMSE, MAE and R² for each target."""
    mean = partial(np.average, axis=0, weights=weights)
    mean_square = mean(np.square(y_pred - y_true))
    variance = np.where(np.ptp(y_true, axis=0) > 0, mean(np.square(y_true - mean(y_true))), 0)
    return {
        "rmse": np.sqrt(mean_square),
        "mae": mean(np.abs(y_pred - y_true)),
        "r2": 1 - divide_or_nan(mean_square, variance),
    }


def compute_wilson_interval(fraction: float, row_count: float) -> tuple[float, float]:
    """Return the 95% Wilson interval, which stays valid for few rows and a `fraction` of 1."""
    k = Z_95**2 / row_count
    center = (fraction + k / 2) / (1 + k)
    half_width = math.sqrt(k * fraction * (1 - fraction) + k**2 / 4) / (1 + k)
    return max(center - half_width, 0.0), min(center + half_width, 1.0)


class Ranking(NamedTuple):
    """Cumulative weighted counts at each distinct score, in descending order of score."""

    scores: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    row_counts: np.ndarray  # unweighted

    @classmethod
    def from_scores(
        cls, is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> "Ranking":
        order = np.argsort(-scores)
        ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
        true_positives, false_positives = (
            np.cumsum((weights * mask)[order], dtype=np.float64)[ends]
            for mask in (is_positive, ~is_positive)
        )
        return cls(scores[order[ends]], true_positives, false_positives, ends + 1)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.true_positives[-1] and self.false_positives[-1])

    @property
    def precision(self) -> np.ndarray:
        return self.true_positives / np.maximum(self.true_positives + self.false_positives, 1e-300)

    @property
    def recall(self) -> np.ndarray:
        return self.true_positives / self.true_positives[-1]

    def compute_roc_auc(self) -> float:
        """Return the probability that a positive row outranks a negative row. Ties count half."""
        if not self.has_both_classes:
            return math.nan
        area = np.trapezoid(np.append(0, self.true_positives), np.append(0, self.false_positives))
        return float(area / self.true_positives[-1] / self.false_positives[-1])

    def compute_average_precision(self) -> float:
        if not self.has_both_classes:
            return math.nan
        return float(np.diff(self.recall, prepend=0) @ self.precision)
