"""Conformal prediction intervals, which assume new and held-out residuals are exchangeable."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnfs_cli.calibration.scale_model import HeldOutErrors, ScaleModel, fit_scale_model
from nnfs_cli.ensemble.ensemble import Ensemble, MemberLogits
from nnfs_cli.metrics.scores import compute_effective_size
from nnfs_cli.model_selection.splitting import TIME_GROUP_COUNT, Fold
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase
from nnfs_cli.preprocessing.columns.temporal import DateColumn
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.utils.disclosure import pool_values
from nnfs_cli.utils.errors import InputError

MAX_RANKS = 1000


@dataclass(frozen=True)
class ConformalIntervals:
    """Quantiles of the nonconformity scores (residual / predicted scale), at up to 1,000 ranks."""

    ranks: np.ndarray  # ascending, from 1 to the number of held-out rows
    quantiles: np.ndarray  # (ranks, targets)
    # In a forecast, scores are multiplied by 1 + growth * the time since the last training row.
    growth: np.ndarray
    zero_threshold: np.ndarray  # see `_estimate_zero_threshold`
    # For a log link or log target, scores are also multiplied by prediction ** exponent.
    exponent: np.ndarray
    scale_model: ScaleModel | None  # if None, every scale is 1

    @classmethod
    def from_errors(
        cls,
        held_out: HeldOutErrors,
        shape: Shape,
        horizons: np.ndarray | None = None,
        span: float = math.inf,
        is_multiplicative: bool = False,
    ) -> "ConformalIntervals":
        """Fit to `held_out` residuals. `horizons` is each row's time after the training `span`."""
        _, predictions, targets, weights, _ = held_out
        growth, is_forecast = np.zeros(targets.shape[1]), horizons is not None
        zero_threshold = np.array([_estimate_zero_threshold(y, weights) for y in targets.T])
        # A lower bound at `zero_threshold` is set to 0, so it covers all smaller targets.
        lowest = np.where(zero_threshold > 0, np.minimum(zero_threshold, predictions), -np.inf)
        errors = np.maximum(targets, lowest) - predictions
        exponent = _estimate_exponents(errors, held_out) if is_multiplicative else np.zeros(1)
        errors = errors / _compute_power(predictions, exponent)
        if horizons is not None:
            growth = np.array([_estimate_growth(e, horizons, weights, span) for e in abs(errors).T])
            errors = errors / (1 + growth * horizons[:, None])
        scale_model, (below, above) = fit_scale_model(held_out, errors, shape, is_forecast)
        scores = np.maximum(-errors / below, errors / above)
        row_count = round(compute_effective_size(weights))
        ranks = np.unique(np.linspace(1, row_count, MAX_RANKS).round().astype(np.int64))
        levels = (ranks - 1e-6) / row_count
        quantiles = [
            np.quantile(s, levels, weights=weights, method="inverted_cdf") for s in scores.T
        ]
        return cls(ranks, np.column_stack(quantiles), growth, zero_threshold, exponent, scale_model)

    def compute_bounds(
        self, coverage: float, features: np.ndarray, predictions: np.ndarray, horizons: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds at `coverage`, each of shape (rows, targets)."""
        margins = self._get_quantile(coverage) * (1 + self.growth * horizons[:, None])
        margins = margins * _compute_power(predictions, self.exponent)
        model = self.scale_model
        below, above = model.predict_scales(features, predictions) if model else (1, 1)
        lower = predictions - margins * below
        lower[(lower > 0) & (lower <= self.zero_threshold)] = 0
        return lower, predictions + margins * above

    def _get_quantile(self, coverage: float) -> np.ndarray:
        if not 0 < coverage < 1:
            raise InputError(f"interval={coverage} must be between 0 and 1, such as 0.9.")
        row_count = int(self.ranks[-1])
        rank = math.ceil(round((row_count + 1) * coverage, 9))
        if rank > row_count:
            max_coverage = math.floor(1000 * row_count / (row_count + 1)) / 1000
            raise InputError(
                f"interval={coverage} exceeds the maximum coverage {max_coverage} for {row_count} "
                "held-out rows. Reduce interval, or retrain with more validation rows."
            )
        return self.quantiles[np.searchsorted(self.ranks, rank)]


def _estimate_exponents(errors: np.ndarray, held_out: HeldOutErrors) -> np.ndarray:
    """Estimate p in

    error

     ~ prediction ** p per target, from 0.5 (Poisson) to 1 (gamma).
    """
    exponents, weights = [], held_out.weights
    for error, predicted in zip(errors.T, held_out.predictions.T, strict=True):
        is_high = predicted > np.median(predicted)
        # Sums replace means, because the two halves have nearly equal weight.
        squares, totals = (np.bincount(is_high, weights * v, 2) for v in (error**2, predicted))
        square_diff, total_diff = (np.diff(np.log(v + 1e-300))[0] for v in (squares, totals))
        exponents.append(square_diff / 2 / total_diff if is_high.any() and total_diff > 0 else 1)
    return np.clip(exponents, 0.5, 1)


def _compute_power(predictions: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    return np.maximum(predictions, 1e-30) ** exponent


def _estimate_zero_threshold(targets: np.ndarray, weights: np.ndarray) -> float:
    """Return the threshold for rounding a lower bound down to 0, for zero-inflated `targets`."""
    rounding = 1e-6 * np.abs(targets).mean()  # targets were scaled, and stored in float32
    is_positive = (targets > rounding) & (weights > 0)
    zero_fraction = np.average(targets <= rounding, weights=weights)
    if targets.min() < -rounding or not zero_fraction or not is_positive.any():
        return 0.0
    positive, weights = pool_values(targets[is_positive]), weights[is_positive]
    return float(np.quantile(positive, zero_fraction / 2, weights=weights, method="inverted_cdf"))


def _estimate_growth(
    errors: np.ndarray, horizons: np.ndarray, weights: np.ndarray, span: float
) -> float:
    """Return the relative growth of `errors` per unit of horizon, at least 1 / `span`."""
    is_far = horizons > np.median(horizons)
    if not is_far.any():
        return 1 / span
    (near, near_horizon), (far, far_horizon) = (
        np.average([errors[half], horizons[half]], axis=1, weights=weights[half])
        for half in (~is_far, is_far)
    )
    slope = (far - near) / (far_horizon - near_horizon)
    return max(slope / max(near - slope * near_horizon, near / 2, 1e-300), 1 / span)


class TimeReference(NamedTuple):
    """A forecast's time column, and its value in the last training row."""

    column: str
    last: float


class Forecast(NamedTuple):
    """One fold's predictions for the held-out rows that are later than its training rows."""

    rows: np.ndarray
    values: np.ndarray
    horizons: np.ndarray  # each row's time since the last training row


def find_time_reference(data: EncodedDataset, folds: list[Fold]) -> TimeReference | None:
    """Return a TimeReference if the split is by time on an input column, and otherwise None."""
    columns = {c.name: c for c in data.encoder.columns if isinstance(c, NumericColumnBase)}
    if data.splitter.strategy != "time" or data.split.column not in columns:
        return None
    column, times = columns[str(data.split.column)], data.splitter.keys
    if isinstance(column, DateColumn) and column.zones:
        times = column.inverse_transform(data.features)  # local, as at prediction; keys are UTC
    last = max(times[fold.train].max() for fold in folds)
    return TimeReference(str(data.split.column), float(last))


def fit_intervals(
    data: EncodedDataset, folds: list[Fold], ensemble: Ensemble, is_forecast: bool
) -> ConformalIntervals:
    is_multiplicative = ensemble.task.is_skewed
    shape = data.encoder.shape if data.encoder.supports_column_inspection else Shape(())
    if not is_forecast:
        rows = ensemble.held_out_rows
        clusters = rows if data.splitter.cluster_keys is None else data.splitter.cluster_keys[rows]
        held_out = _collect_errors(data, rows, ensemble.predict_held_out_rows(), clusters)
        return ConformalIntervals.from_errors(held_out, shape, is_multiplicative=is_multiplicative)
    forecasts = [_predict_forecast(data, ensemble, fold) for fold in folds if len(fold.validation)]
    rows, values, horizons = (np.concatenate(field) for field in zip(*forecasts, strict=True))
    span = np.ptp(data.splitter.keys[data.splits["train"]]) or np.inf
    clusters = data.splitter.assign_groups(rows, TIME_GROUP_COUNT)
    held_out = _collect_errors(data, rows, values, clusters)
    return ConformalIntervals.from_errors(held_out, shape, horizons, span, is_multiplicative)


def _collect_errors(
    data: EncodedDataset, rows: np.ndarray, values: np.ndarray, clusters: np.ndarray
) -> HeldOutErrors:
    targets = data.encoder.task.inverse_transform(data.targets[rows])
    return HeldOutErrors(data.features[rows], values, targets, data.get_weights(rows), clusters)


def _predict_forecast(data: EncodedDataset, ensemble: Ensemble, fold: Fold) -> Forecast:
    horizons = data.splitter.keys[ensemble.held_out_rows] - data.splitter.keys[fold.train].max()
    rows, member_logits = ensemble.held_out_rows[horizons > 0], []
    for member in ensemble.members:
        if member.fold is not fold:
            continue
        logits = member.compute_logits(data.features[rows])
        if held_out := member.held_out:
            logits[np.isin(rows, held_out.rows)] = held_out.logits[np.isin(held_out.rows, rows)]
        member_logits.append(MemberLogits(member, slice(None), logits))
    return Forecast(rows, ensemble.combine_logits(member_logits, len(rows)), horizons[horizons > 0])
