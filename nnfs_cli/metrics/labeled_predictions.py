"""Model outputs paired with their targets: the input of every metric and evaluation figure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from nnfs_cli.metrics import scores
from nnfs_cli.metrics.scores import ConfusionCounts, Ranking, Scores, compute_nanmean
from nnfs_cli.nn.accuracy import TOLERANCE
from nnfs_cli.nn.losses import Deviance


@dataclass(frozen=True)
class LabeledPredictions(ABC):
    row_loss_name: ClassVar[str] = "log loss"
    metric_name: ClassVar[str] = "log loss"  # the metric that is monotonic in the mean row loss
    constant_baseline_name: ClassVar[str] = "majority class"  # the best constant predictor

    output_names: list[str]  # the class or target name of each column of `outputs`
    targets: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray
    loss: float = field(default=math.nan, kw_only=True)  # the training loss function, for a network

    def get_metrics(self) -> Scores:
        """Return the metrics as an entry of metrics.json, with None for an undefined one."""
        return self._metrics

    @cached_property
    def _metrics(self) -> Scores:
        values = {"rows": len(self.targets), **self._compute_scores(), "loss": self.loss}
        return {name: score if math.isfinite(score) else None for name, score in values.items()}

    def average_rows(self, row_values: np.ndarray) -> float:
        row_means = row_values.reshape(len(row_values), -1).mean(axis=1)
        return float(np.average(row_means, weights=self.weights))

    @abstractmethod
    def compute_row_losses(self) -> np.ndarray:
        """Return each row's loss under a proper scoring rule. Lower is better."""

    @abstractmethod
    def _compute_scores(self) -> dict[str, float]: ...


@dataclass(frozen=True)
class ClassPredictions(LabeledPredictions):
    """Classifier outputs: class indices in `targets`, and class probabilities in `outputs`.

    The index `len(output_names)` marks an unknown label, which is an error in every metric.
    """

    predicted: np.ndarray
    threshold: float | None = None

    @cached_property
    def is_unknown(self) -> np.ndarray:
        return self.targets == len(self.output_names)

    def count_confusions(self) -> ConfusionCounts:
        y_true, y_pred, size = self.targets, self.predicted, len(self.output_names)
        if size == 2:  # only the positive class is scored, so count unknown labels as errors
            y_true = np.where(self.is_unknown, 1 - y_pred, y_true)
        actual, predicted = (np.bincount(y, self.weights, size)[:size] for y in (y_true, y_pred))
        true_positives = np.bincount(y_true, self.weights * (y_true == y_pred), size)[:size]
        return ConfusionCounts(actual, predicted, true_positives)

    def rank_class(self, index: int = 1) -> Ranking:
        """Return the one-vs-rest ranking for class `index`, by default the positive class."""
        probabilities = np.where(self.is_unknown, 1, self.outputs[:, index])
        return Ranking.from_scores(self.targets == index, probabilities, self.weights)

    def compute_row_losses(self) -> np.ndarray:
        indices = np.where(self.is_unknown, 0, self.targets)
        probabilities = self.outputs[np.arange(len(indices)), indices]
        return scores.compute_log_loss(np.where(self.is_unknown, 0, probabilities))

    def compute_support(self) -> np.ndarray:
        return np.bincount(self.targets[~self.is_unknown], minlength=len(self.output_names))

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return counts of shape (actual, predicted). Unknown labels, if any, add a last row."""
        classes = len(self.output_names)
        size = (classes + int(self.is_unknown.any())) * classes
        counts = np.bincount(self.targets * classes + self.predicted, minlength=size)
        return counts.reshape(-1, classes)

    def _compute_scores(self) -> dict[str, float]:
        counts = self.count_confusions()
        scored = [1] if len(self.output_names) == 2 else range(len(self.output_names))
        metrics = {
            "accuracy": self.average_rows(self.predicted == self.targets),
            "log_loss": self.average_rows(self.compute_row_losses()),
            "f1": compute_nanmean(counts.f1[scored]),
            **_compute_aucs(map(self.rank_class, scored)),
        }
        if self.threshold is not None:
            metrics["threshold"] = self.threshold
            metrics |= {"precision": float(counts.precision[1]), "recall": float(counts.recall[1])}
        return metrics


def _compute_aucs(rankings: Iterable[Ranking]) -> dict[str, float]:
    pairs = [(r.compute_roc_auc(), r.compute_average_precision()) for r in rankings]
    roc_aucs, pr_aucs = np.transpose(pairs)
    return {"roc_auc": compute_nanmean(roc_aucs), "pr_auc": compute_nanmean(pr_aucs)}


@dataclass(frozen=True)
class MultilabelPredictions(LabeledPredictions):
    """Multilabel outputs: a boolean per label in `targets`, and its probability in `outputs`."""

    predicted: np.ndarray
    threshold: float | None = None

    def count_confusions(self) -> ConfusionCounts:
        masks = self.targets, self.predicted, self.targets & self.predicted
        return ConfusionCounts(*(self.weights @ mask for mask in masks))

    def compute_support(self) -> np.ndarray:
        return self.targets.sum(axis=0)

    def compute_row_losses(self) -> np.ndarray:
        probabilities = np.where(self.targets, self.outputs, 1 - self.outputs)
        return scores.compute_log_loss(probabilities).mean(axis=1)

    def _compute_scores(self) -> dict[str, float]:
        pairs = zip(self.targets.T, self.outputs.T, strict=True)
        return {
            "accuracy": self.average_rows(self.predicted == self.targets),
            "log_loss": self.average_rows(self.compute_row_losses()),
            "f1": compute_nanmean(self.count_confusions().f1),
            **_compute_aucs(Ranking.from_scores(*pair, self.weights) for pair in pairs),
            **({} if self.threshold is None else {"threshold": self.threshold}),
        }


@dataclass(frozen=True)
class RegressionPredictions(LabeledPredictions):
    """Regression outputs: `targets` and `outputs` have a column per target, in original units."""

    row_loss_name = "squared error / variance"
    metric_name = "squared error"
    constant_baseline_name = "mean"

    target_std: np.ndarray  # each target's standard deviation in training

    def compute_row_losses(self) -> np.ndarray:
        return np.square((self.outputs - self.targets) / self.target_std).mean(axis=1)

    def compute_errors(self) -> dict[str, np.ndarray]:
        return scores.compute_regression_errors(self.targets, self.outputs, self.weights)

    def _compute_scores(self) -> dict[str, float]:
        errors = {name: compute_nanmean(values) for name, values in self.compute_errors().items()}
        is_accurate = np.abs(self.outputs - self.targets) < self.target_std * TOLERANCE
        return errors | {"accuracy": self.average_rows(is_accurate)}


@dataclass(frozen=True)
class LogPredictions(RegressionPredictions):
    row_loss_name = metric_name = "squared error of the logarithm"
    constant_baseline_name = "geometric mean"

    def compute_row_losses(self) -> np.ndarray:
        return np.square(np.log(self.outputs / self.targets)).mean(axis=1)


@dataclass(frozen=True)
class DeviancePredictions(RegressionPredictions):
    row_loss_name = metric_name = "deviance"
    constant_baseline_name = "mean rate"

    power: float

    def compute_row_losses(self) -> np.ndarray:
        logs = np.log(np.maximum(self.outputs, np.finfo(np.float64).tiny))
        return Deviance.from_power(self.power).compute_row_losses(logs, self.targets)

    def _compute_scores(self) -> dict[str, float]:
        totals = scores.divide_or_nan(self.weights @ self.outputs, self.weights @ self.targets)
        return {
            "deviance": self.average_rows(self.compute_row_losses()),
            "total_ratio": compute_nanmean(totals),
            **super()._compute_scores(),
        }
