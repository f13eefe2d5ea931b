"""Detect target outliers that are extreme enough to be data entry errors."""

import math

import numpy as np

from nnfs_cli.preprocessing.columns.sentinels import MIN_RECURRENCES

_MAX_OUTLIER_FRACTION = 0.005  # more outliers are part of the distribution
_MIN_RATIO = 5.0
_MIN_SKEWED_RATIO = 500.0  # one valid value can dominate the total of a heavy-tailed target
_FALSE_POSITIVE_RATE = 1e-3  # the probability that a Pareto sample's maximum is flagged
_MIN_TAIL_ROWS, _MAX_TAIL_ROWS = 4, 20


def detect_outliers(values: np.ndarray, train: np.ndarray, is_skewed: bool = False) -> np.ndarray:
    """Return a mask of the `values` beyond a threshold that is estimated on the rows `train`."""
    halves = values / 2  # prevents overflow in differences
    distances = np.abs(halves - np.quantile(halves[train], 0.5, method="lower"))
    is_heavy_tailed = is_skewed or np.mean(values[train] == 0) >= 0.5  # or zero-inflated
    min_ratio = _MIN_SKEWED_RATIO if is_heavy_tailed else _MIN_RATIO
    is_outlier = distances > _estimate_threshold(distances[train], min_ratio)
    distinct, counts = np.unique(values[is_outlier], return_counts=True)
    is_outlier &= ~np.isin(values, distinct[counts >= MIN_RECURRENCES])  # a valid point mass
    max_count = _count_max_outliers(len(train)) + _count_max_outliers(len(values) - len(train))
    if is_outlier.sum() > max_count:
        # Many held-out outliers indicate distribution shift, so only training rows are flagged.
        return is_outlier & np.isin(np.arange(len(values)), train)
    return is_outlier


def _count_max_outliers(row_count: int) -> int:
    return math.ceil(_MAX_OUTLIER_FRACTION * row_count)


def _estimate_threshold(distances: np.ndarray, min_ratio: float) -> float:
    """Return the outlier threshold for `distances`, from a Pareto fit to their upper tail."""
    ordered = np.sort(distances[distances > 0])[::-1]
    max_count = _count_max_outliers(len(distances))
    if (tail := min(len(ordered) // 3, _MAX_TAIL_ROWS)) < _MIN_TAIL_ROWS:
        return math.inf
    # One candidate threshold for each outlier count from 0 to `max_count`.
    logs = np.log(ordered[: min(max_count, len(ordered) // 3) + tail + 1])
    windows = np.lib.stride_tricks.sliding_window_view(logs, tail + 1)
    spacing = windows[:, :-1].mean(axis=1) - windows[:, -1]  # the Hill estimator
    log_ratios = spacing * tail * (_FALSE_POSITIVE_RATE ** (-1 / tail) - 1)
    log_ratios = np.maximum(log_ratios, math.log(min_ratio))
    with np.errstate(over="ignore"):
        # Ties among small counts have zero spacing, so 3 times the minimum distance is added.
        thresholds = (ordered[: len(windows)] + 3 * ordered[-1]) * np.exp(log_ratios)
    exceeded = np.flatnonzero(ordered[: len(windows) - 1] > thresholds[1:])
    return float(thresholds[exceeded[-1] + 1 if len(exceeded) else 0])
