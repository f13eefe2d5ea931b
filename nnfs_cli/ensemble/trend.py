"""Linear trends of a regression target, which bypass the network and extrapolate.

A column has a trend if its multiple-regression slope is significant. The trend is extrapolated past
each end of the training range where the slope persists. If it is linear over the whole range, it is
also subtracted from the target, and the network learns the residual.
"""

from dataclasses import dataclass, replace

import numpy as np

from nnfs_cli.nn.shapes import Shape
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.utils.disclosure import compute_pooled_quantiles
from nnfs_cli.utils.onnx_graph import Graph

MAX_ROWS, MAX_COLUMNS = 10_000, 100
ROWS_PER_COLUMN = 4
LEVELS_PER_CATEGORY = 20
STRICT_Z, LENIENT_Z = 4.0, 2.5  # in standard errors
TAIL_FRACTION = 0.2  # the fraction of the rows that estimates the slope at each end
IRLS_STEPS, CLIP_IQRS = 8, 2.5  # the latter in interquartile ranges
MIN_LINEAR_RATIO, MIN_TAIL_RATIO = 0.75, 0.5  # of the overall slope


@dataclass(frozen=True)
class Trend:
    """target = linear terms + centre + scale * network output"""

    feature_indices: np.ndarray  # the features that have a trend
    low: np.ndarray
    high: np.ndarray
    slopes: np.ndarray  # (below, within and above the range, features, targets)
    centre: np.ndarray
    scale: np.ndarray

    def detrend_targets(
        self, features: np.ndarray, targets: np.ndarray, is_log: bool = False
    ) -> np.ndarray:
        """Return the network's targets: scaled residuals, or ratios to the trend if `is_log`."""
        if is_log:
            return (targets / self.compute_factors(features)).astype(targets.dtype)
        residuals = targets - self._sum_terms(features) - self.centre
        return (residuals / self.scale).astype(targets.dtype)

    def to_extrapolation_only(self) -> "Trend":
        """Return a copy that is the identity within the training range."""
        slopes = self.slopes * np.array([1, 0, 1])[:, None, None]
        return replace(self, slopes=slopes, centre=0 * self.centre, scale=0 * self.scale + 1)

    def compute_factors(self, features: np.ndarray) -> np.ndarray:
        """Return the factors that multiply the network's prediction under a log link."""
        return np.exp(self._sum_terms(features) + self.centre)

    def add_trend(self, features: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return (self._sum_terms(features) + self.centre + self.scale * outputs).astype(
            outputs.dtype
        )

    def export(self, graph: Graph, features: str, outputs: str) -> str:
        x = graph.cast(graph("Gather", features, self.feature_indices, axis=1), np.float64)
        below, above = graph("Sub", x, self.low), graph("Sub", x, self.high)
        within = graph("Min", graph("Max", x, self.low), self.high)
        parts = graph("Min", below, 0.0), within, graph("Max", above, 0.0)
        terms = [graph("MatMul", *pair) for pair in zip(parts, self.slopes, strict=True)]
        return graph("Sum", *terms, graph("Mul", outputs, self.scale), self.centre)

    def _sum_terms(self, features: np.ndarray) -> np.ndarray:
        x = features[:, self.feature_indices].astype(np.float64)
        below, above = np.minimum(x - self.low, 0), np.maximum(x - self.high, 0)
        pairs = zip((below, x.clip(self.low, self.high), above), self.slopes, strict=True)
        # Not a matrix product, whose rounding would depend on the other rows and on BLAS's threads.
        return np.sum([np.einsum("rs,st->rt", *pair) for pair in pairs], 0)


def fit_trend(data: EncodedDataset, train: np.ndarray) -> Trend | None:
    rows, x, y, weights = _sample_rows(data, train)
    features, number_count = data.inputs, data.encoder.shape.count_columns("numbers")
    slopes = np.stack([_fit_slopes(x, target, weights, number_count) for target in y.T], axis=-1)
    if not len(indices := np.flatnonzero(slopes.any(axis=(0, 2)))):
        return None
    train_x = features[np.ix_(train, indices)].astype(np.float64)
    terms = indices, train_x.min(axis=0), train_x.max(axis=0), slopes[:, indices]
    residuals = Trend(*terms, np.zeros(1), np.ones(1)).detrend_targets(features[rows], y)
    min_scale = 1e-6 * y.std(axis=0) + 1e-30
    return Trend(*terms, residuals.mean(axis=0), np.maximum(residuals.std(axis=0), min_scale))


def fit_log_trend(data: EncodedDataset, train: np.ndarray, power: float) -> Trend | None:
    """Fit the linear terms of a log-link GLM to one target by iteratively reweighted least squares.

    The terms grow exponentially, so each feature is clipped at CLIP_IQRS beyond its quartiles.
    """
    rows, x, targets, weights = _sample_rows(data, train)
    y, number_count = targets[:, 0], data.encoder.shape.count_columns("numbers")
    quartiles = [compute_pooled_quantiles(column, [0.25, 0.75]) for column in x[:, :number_count].T]
    low, high = np.reshape(quartiles, (number_count, 2)).T
    low, high = low - CLIP_IQRS * (high - low), high + CLIP_IQRS * (high - low)
    x[:, :number_count] = x[:, :number_count].clip(low, high)
    used = _select_correlated_columns(x, y)
    logs = np.log((y + y.mean()) / 2 + 1e-300)
    for _ in range(IRLS_STEPS):
        working, irls_weights = logs + y * np.exp(-logs) - 1, weights * np.exp((2 - power) * logs)
        fitted = x[:, used] @ _fit_least_squares(x[:, used], working, irls_weights)[0]
        logs += (fitted + np.average(working - fitted, weights=irls_weights) - logs).clip(-2, 2)
    within = _fit_slopes(x, working, irls_weights, number_count)[1]
    if not len(indices := np.flatnonzero(within)):
        return None
    terms = indices, low[indices], high[indices], np.outer([0, 1, 0], within[indices])[..., None]
    unscaled = Trend(*terms, np.zeros(1), np.ones(1)).compute_factors(data.inputs[rows])
    return Trend(*terms, np.log(weights @ y / (weights @ unscaled)), np.ones(1))


def _sample_rows(data: EncodedDataset, train: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a sample of the indices `train`, with its design matrix, targets and weights."""
    rows = np.sort(np.random.default_rng(0).permutation(train)[:MAX_ROWS])
    x = _build_design_matrix(data.inputs[rows], data.encoder.shape)
    return rows, x, data.rates[rows].astype(np.float64), data.get_rate_weights(rows)


def _select_correlated_columns(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the indices of the columns of `x` most correlated with `y`, in descending order."""
    std = x.std(axis=0)
    correlation = np.abs((y - y.mean()) @ x) / np.where(std > 0, std, np.inf)
    used = np.argsort(-correlation)[: min(MAX_COLUMNS, len(x) // ROWS_PER_COLUMN)]
    return used[std[used] > 0]


def _build_design_matrix(features: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the numeric and indicator features, and the frequent category levels one-hot."""
    codes = shape.get_span("codes")
    parts = [features[:, : codes.start]]
    for column in features[:, codes].T.astype(np.int64)[:MAX_COLUMNS]:
        parts.append(column[:, None] == np.argsort(-np.bincount(column))[:LEVELS_PER_CATEGORY])
    return np.hstack(parts, dtype=np.float64)


def _fit_slopes(x: np.ndarray, y: np.ndarray, weights: np.ndarray, number_count: int) -> np.ndarray:
    """Return the slopes below, within and above the training range, as (3, number_count)."""
    slopes, used = np.zeros((3, x.shape[1])), _select_correlated_columns(x, y)
    x = x[:, used]
    overall, covariance = _fit_least_squares(x, y, weights)
    is_significant = np.abs(overall) > STRICT_Z * np.sqrt(covariance.diagonal())
    if not len(tested := np.flatnonzero(is_significant & (used < number_count))):
        return slopes[:, :number_count]

    low, high = np.quantile(x[:, tested], [TAIL_FRACTION, 1 - TAIL_FRACTION], axis=0)
    hinges = np.minimum(x[:, tested] - low, 0), np.maximum(x[:, tested] - high, 0)
    piecewise, covariance = _fit_least_squares(np.hstack([x, *hinges]), y, weights)
    extra = len(used) + np.arange(2 * len(tested)).reshape(2, -1)
    variance = covariance[tested, tested] + covariance[extra, extra] + 2 * covariance[tested, extra]
    # At each end: the local slope as a ratio of the overall slope, and its standard error.
    ratio = (piecewise[tested] + piecewise[extra]) / overall[tested]
    error = np.abs(np.abs(variance) ** 0.5 / overall[tested])
    below, above = np.where(ratio + LENIENT_Z * error < 1, ratio * (ratio > MIN_TAIL_RATIO), 1)
    is_linear = (ratio + STRICT_Z * error > MIN_LINEAR_RATIO).all(axis=0)
    slopes[:, used[tested]] = overall[tested] * [below, is_linear, above]
    return slopes[:, :number_count]


def _fit_least_squares(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return weighted least-squares slopes and their HC3 covariance, which is large for a slope
    that depends on one high-leverage row. Collinear columns get the minimum-norm solution."""
    x, y = (array - np.average(array, axis=0, weights=weights) for array in (x, y))
    root = np.sqrt(weights)
    x, y = x * root[:, None], y * root
    lengths = np.linalg.norm(x, axis=0)
    lengths[lengths == 0] = 1
    x /= lengths
    influence = x @ np.linalg.pinv(x.T @ x, 1e-4, hermitian=True)
    slopes = y @ influence
    leverage = np.einsum("rc,rc->r", influence, x) + weights / weights.sum()
    influence *= ((y - x @ slopes) / np.maximum(1 - leverage, 1e-6))[:, None] / lengths
    return slopes / lengths, influence.T @ influence
