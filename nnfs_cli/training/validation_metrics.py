"""Validation metrics that do not decompose over rows, and so are computed between epochs."""

import math
from collections.abc import Callable

import numpy as np

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.engine.maths import exp
from nnfs_cli.metrics.scores import Ranking
from nnfs_cli.nn.data_loader import DataLoader
from nnfs_cli.nn.layers.softmax import Softmax, find_row_max
from nnfs_cli.nn.network import Network
from nnfs_cli.training.inference import Inference

MAX_LOGITS = 100_000  # larger validation sets are subsampled by stride
NEWTON_STEPS, MIN_FACTOR, MAX_FACTOR = 4, 0.15, 3.0


def make_metric_scorer(network: Network, loader: DataLoader, metric: str) -> Callable[[], float]:
    """Return a function that computes `metric` on `loader` with the current weights."""
    rows = loader.order[:: len(loader.order) * network.outputs // MAX_LOGITS + 1].copy()
    (batch,) = loader._replace(order=rows).iterate_batches(len(rows), network.outputs)
    logits, is_softmax = Inference(network, network.body), network.loss.link is Softmax
    return lambda: SCORERS[metric](logits(batch.x, 1), batch.targets, batch.weights, is_softmax)


def compute_auc_complement(
    logits: Matrix, targets: Matrix, weights: Matrix, is_softmax: bool
) -> float:
    """Return 1 - ROC AUC, macro-averaged over the labels with positive and negative rows."""
    scores = Softmax.transform(logits) if is_softmax else logits
    pairs = zip(targets.T > 0.5, scores.T, strict=True)
    rankings = (Ranking.from_scores(*pair, weights[:, 0]) for pair in pairs)
    areas = [ranking.compute_roc_auc() for ranking in rankings if ranking.has_both_classes]
    return 1 - float(np.mean(areas or [0.5]))


def compute_calibrated_loss(
    logits: Matrix, targets: Matrix, weights: Matrix, is_softmax: bool
) -> float:
    """Return the log loss after temperature scaling. See Berta, Holzmüller, Jordan and Bach,
    "Rethinking Early Stopping: Refine, Then Calibrate" (2025)."""
    if not is_softmax:  # a sigmoid is a softmax over 0 and its logit
        logits = np.stack([0 * logits.ravel(), logits.ravel()], axis=1)
        targets = np.stack([1 - targets.ravel(), targets.ravel()], axis=1)
        weights = weights.reshape(-1, 1)
    factor, sums = 1.0, np.zeros(3, float)
    for _ in range(NEWTON_STEPS):
        compute_scaled_loss(logits, targets, weights, factor, sums)
        newton_step = -sums[1] / (sums[2] + 1e-12)
        factor = min(max(factor + newton_step, factor / 2, MIN_FACTOR), MAX_FACTOR)
    return sums[0] / len(logits)


SCORERS = {"roc_auc": compute_auc_complement, "calibrated_loss": compute_calibrated_loss}


@kernel
def compute_scaled_loss(
    y: Matrix, targets: Matrix, weights: Matrix, factor: float, sums: Vector
) -> None:
    """Sum the cross-entropy of softmax(factor * y) and its first two derivatives in `factor`."""
    loss = slope = curvature = 0.0
    for row in range(y.shape[0]):
        largest, total, mean, square, target_logit = find_row_max(y, row), 0.0, 0.0, 0.0, 0.0
        for unit in range(y.shape[1]):
            logit = y[row, unit] - largest
            odds = exp(factor * logit)
            total, mean, square = total + odds, mean + odds * logit, square + odds * logit**2
            target_logit += targets[row, unit] * logit
        loss += weights[row, 0] * (math.log(total) - factor * target_logit)
        slope += weights[row, 0] * (mean / total - target_logit)
        curvature += weights[row, 0] * (square / total - (mean / total) ** 2)
    sums[0], sums[1], sums[2] = loss, slope, curvature
