"""An additive model of the log residual scale below and above each prediction.

The fit is a stagewise quantile regression. Each stage is weighted by the significance of its
cross-validated gain, so with few rows or homoscedastic noise every scale is 1.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from nnfs_cli.metrics.scores import compute_effective_size
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.training.solvers import minimize
from nnfs_cli.utils.disclosure import compute_pooled_quantiles

MAX_ROWS, MAX_COLUMNS, MAX_TERMS, LEVELS_PER_CATEGORY = 20_000, 100, 24, 8
FOLDS, MIN_ROWS = 5, 60
MIN_FORECAST_ERRORS = 500  # residuals are correlated across members and adjacent rows
TAIL_ROWS = 8  # beyond each outer knot, so that no single row determines its value
MISCOVERAGE = 0.1  # the fraction of residuals that should exceed the fitted scale
RIDGE, SMOOTHING = 5.0, 0.15
SCREENING_Z = 2.5  # the minimum score-test statistic of a column's term
MIN_GAIN_Z, FULL_GAIN_Z = 1.0, 2.0  # a stage's weight rises from 0 to 1 between these z-scores
PREDICTION_INDEX = -1  # the feature index of a term in the prediction
KNOT_GRID = np.arange(-6, 7) / 6  # one for each knot
ASYMMETRY_GRID = np.linspace(-0.4, 0.4, 9)
SYMMETRIC, ASYMMETRIC = np.array([1.0, 1.0]), np.array([-1.0, 1.0])

Array = np.ndarray


class HeldOutErrors(NamedTuple):
    features: Array
    predictions: Array  # (rows, targets)
    targets: Array
    weights: Array
    clusters: Array  # rows with equal keys are dependent, so they share a fold


class Term(NamedTuple):
    """A linear spline of one input, constant beyond its outer knots."""

    feature_index: int
    knots: Array
    knot_values: Array

    def interpolate_knot_values(self, features: Array, predictions: Array) -> Array:
        index = self.feature_index
        inputs = predictions if index == PREDICTION_INDEX else features[:, index]
        return np.interp(inputs, self.knots, self.knot_values)


@dataclass(frozen=True)
class ScaleModel:
    """A sum of linear splines. Each array has one entry per term."""

    targets: Array
    feature_indices: Array
    knots: Array
    knot_values: Array
    coefficients: Array  # of the lower and upper log scale

    def predict_scales(self, features: Array, predictions: Array) -> Array:
        """Return the lower and upper scales, of shape (2, rows, targets)."""
        logs = np.zeros((2, *predictions.shape))
        terms = map(Term, self.feature_indices, self.knots, self.knot_values)
        for target, term, coef in zip(self.targets, terms, self.coefficients, strict=True):
            values = term.interpolate_knot_values(features, predictions[:, target])
            logs[..., target] += np.outer(coef, values)
        return np.exp(logs)


def fit_scale_model(
    held_out: HeldOutErrors, errors: Array, shape: Shape, is_forecast: bool
) -> tuple[ScaleModel | None, Array]:
    """Return the model, or None if it has no terms, and each row's cross-fitted scales."""
    random, unit_scales = np.random.default_rng(0), np.ones((2, *errors.shape))
    rows = random.permutation(np.flatnonzero(held_out.weights))[:MAX_ROWS]
    features, predictions, _, weights, clusters = (field[rows] for field in held_out)
    cluster_ids, clusters = np.unique(clusters, return_inverse=True)
    min_rows = MIN_FORECAST_ERRORS if is_forecast else MIN_ROWS
    if compute_effective_size(weights) < min_rows or len(cluster_ids) < 2 * FOLDS:
        return None, unit_scales
    weights = weights * compute_effective_size(weights) / weights.sum()
    sample = _Sample(weights, clusters, random.permutation(len(cluster_ids))[clusters] % FOLDS)
    column_terms = _build_column_terms(features, shape)
    kept, log_scales = [], np.zeros((2, len(rows), errors.shape[1]))
    for target, predicted in enumerate(predictions.T):
        prediction_terms = _build_prediction_terms(predicted)
        terms = prediction_terms + column_terms
        basis = np.array([term.interpolate_knot_values(features, predicted) for term in terms])
        # A forecast's bias can change sign over time, so its scales are symmetric.
        base_count = len(prediction_terms)
        coefs = _fit_coefficients(basis, base_count, errors[rows, target], sample, not is_forecast)
        for fold, fold_coefs in enumerate(coefs):
            is_test = sample.folds == fold
            log_scales[:, is_test, target] = fold_coefs @ basis[:, is_test]
        mean = coefs.mean(axis=0).T
        kept += [(target, *terms[index], mean[index]) for index in np.flatnonzero(mean.any(axis=1))]
    if not kept:
        return None, unit_scales
    model = ScaleModel(*map(np.array, zip(*kept, strict=True)))
    scales = model.predict_scales(held_out.features, held_out.predictions)
    scales[:, rows] = np.exp(log_scales)
    return model, scales


def _build_prediction_terms(predictions: Array) -> list[Term]:
    """Return a constant term, a linear term and three hinge terms in `predictions`."""
    z = _compute_knot_scores(len(predictions))
    hinges = [np.maximum(z - 1, 0), np.maximum(z, 0), np.minimum(z + 1, 0)]
    constant = Term(PREDICTION_INDEX, KNOT_GRID, np.ones(len(KNOT_GRID)))
    return [constant, *_build_splines(PREDICTION_INDEX, predictions, [z, *hinges])]


def _build_column_terms(features: Array, shape: Shape) -> list[Term]:
    """Return linear and V-shaped terms for numeric features, and indicators of frequent levels."""
    indices, z, terms = np.arange(shape.size), _compute_knot_scores(len(features)), []
    for feature in indices[shape.get_span("numbers")][:MAX_COLUMNS]:
        terms += _build_splines(feature, features[:, feature], [z, np.abs(z)])
    discrete = np.append(indices[shape.get_span("flags")], indices[shape.get_span("codes")])
    for feature in discrete[:MAX_COLUMNS]:
        levels, counts = np.unique(features[:, feature], return_counts=True)
        for index in np.argsort(-counts)[: min(LEVELS_PER_CATEGORY, len(levels) - 1)]:
            peak = (KNOT_GRID == 0) - counts[index] / len(features)
            terms.append(Term(feature, levels[index] + KNOT_GRID, peak))
    return terms


def _compute_knot_scores(row_count: int) -> Array:
    """Return the z-scores of the quantile levels of the spline knots, for `row_count` rows."""
    return KNOT_GRID * NormalDist().inv_cdf(1 - TAIL_ROWS / row_count)


def _build_splines(feature: int, inputs: Array, shapes: list[Array]) -> list[Term]:
    """Return one zero-mean Term of `inputs` for each array of knot values in `shapes`."""
    levels = [NormalDist().cdf(score) for score in _compute_knot_scores(len(inputs))]
    knots = compute_pooled_quantiles(inputs, levels)
    if knots[0] == knots[-1]:
        return []
    # Tied knots share a value, so that rounding cannot cause a discontinuity.
    ties = knots[:, None] == knots
    tied = [ties @ shape / ties.sum(axis=1) for shape in shapes]
    return [Term(feature, knots, y - np.interp(inputs, knots, y).mean()) for y in tied]


class _Sample(NamedTuple):
    weights: Array
    clusters: Array
    folds: Array


def _fit_coefficients(
    basis: Array, base_count: int, errors: Array, sample: _Sample, is_asymmetric: bool
) -> Array:
    """Return cross-fitted coefficients of shape (folds, 2, terms). The first `base_count` rows of
    `basis` are functions of the predicted value."""
    coefs = np.zeros((FOLDS, 2, len(basis)))
    if not errors.any():
        return coefs
    floor = np.quantile(np.abs(errors[errors != 0]), 0.1) / 10
    scores = np.log(np.maximum(np.outer(ASYMMETRIC, errors) / floor, 1))

    def fit_symmetric_terms(terms: Array, is_screened: bool = False) -> None:
        two_sided = (scores - coefs @ basis).max(axis=1)
        update = _fit_stage(basis[terms], two_sided, MISCOVERAGE, sample, is_screened)
        coefs[..., terms[1:]] += update[:, None]

    def fit_asymmetric_terms() -> None:
        design = np.vstack([np.kron(sign, basis[:base_count]) for sign in (SYMMETRIC, ASYMMETRIC)])
        one_sided = (scores - coefs @ basis).reshape(FOLDS, -1)
        doubled = _Sample(*(np.tile(field, 2) for field in sample))
        update = _fit_stage(design, one_sided, MISCOVERAGE / 2, doubled)
        coefs[..., 1:base_count] += update[:, None, : base_count - 1]
        coefs[..., :base_count] += ASYMMETRIC[:, None] * update[:, None, base_count - 1 :]
        if not update.any():
            return
        for fold, coef in enumerate(coefs):
            is_train = sample.folds != fold
            logs = coef @ basis[:, is_train]
            asymmetry = _select_asymmetry(scores[:, is_train], logs, sample.weights[is_train])
            coef[:, 0] += asymmetry * ASYMMETRIC

    fit_symmetric_terms(np.arange(base_count))
    if is_asymmetric:
        fit_asymmetric_terms()
    fit_symmetric_terms(np.r_[0, base_count : len(basis)], is_screened=True)
    fit_symmetric_terms(np.arange(base_count))  # asymmetry may have changed the total miscoverage
    return coefs


def _select_asymmetry(scores: Array, logs: Array, weights: Array) -> float:
    """Return the tail asymmetry that minimizes the mean interval width, for skewed residuals."""
    total_scales = np.exp(logs) @ weights

    def compute_width(asymmetry: float) -> float:
        two_sided = (scores - logs - asymmetry * ASYMMETRIC[:, None]).max(axis=0)
        quantile = np.quantile(two_sided, 1 - MISCOVERAGE, weights=weights, method="inverted_cdf")
        return np.exp(quantile + asymmetry * ASYMMETRIC) @ total_scales

    return min(ASYMMETRY_GRID, key=compute_width)


def _fit_stage(
    design: Array, scores: Array, alpha: float, sample: _Sample, is_screened: bool = False
) -> Array:
    """Return per-fold quantile regression coefficients of `scores` on `design`, without the
    intercept, which conformal calibration determines."""
    coefs, gains = np.zeros((FOLDS, len(design))), np.zeros(design.shape[1])
    for fold, score in enumerate(scores):
        is_test = sample.folds == fold
        x, y, weights = design[:, ~is_test], score[~is_test], sample.weights[~is_test]
        start = np.quantile(y, 1 - alpha, weights=weights, method="inverted_cdf")
        intercept = start + _fit_quantile_regression(x[:1], y - start, weights, alpha)[0]
        used = _screen_terms(x, y - intercept, weights, alpha) if is_screened else slice(None)
        coefs[fold, used] = _fit_quantile_regression(x[used], y - intercept, weights, alpha)
        excess = score[is_test] - intercept
        residuals = excess - coefs[fold] @ design[:, is_test]
        before, after = (_compute_pinball_loss(e, alpha)[0] for e in (excess, residuals))
        gains[is_test] = before - after
    cluster_gains = np.bincount(sample.clusters, gains * sample.weights)
    z_score = cluster_gains.sum() / (cluster_gains.std() * np.sqrt(len(cluster_gains)) + 1e-6)
    return coefs[:, 1:] * np.interp(z_score, [MIN_GAIN_Z, FULL_GAIN_Z], [0, 1])


def _screen_terms(x: Array, excess: Array, weights: Array, alpha: float) -> Array:
    """Return the indices of the intercept and of the terms with the largest score statistics."""
    gradients = weights * _compute_pinball_loss(excess, alpha)[1]
    variances = np.einsum("tr,tr,r->t", x, x, weights) * (gradients @ gradients) / weights.sum()
    z_scores = np.abs(x @ gradients) / (np.sqrt(variances) + 1e-6)
    best = np.argsort(-z_scores)[:MAX_TERMS]
    return np.union1d(0, best[z_scores[best] > SCREENING_Z])


def _fit_quantile_regression(x: Array, y: Array, weights: Array, alpha: float) -> Array:
    def compute_objective(coefficients: Array) -> tuple[float, Array]:
        losses, slopes = _compute_pinball_loss(y - coefficients @ x, alpha)
        value = weights @ losses + RIDGE / 2 * coefficients @ coefficients
        return value / total, (RIDGE * coefficients - x @ (weights * slopes)) / total

    total = weights.sum()
    return minimize(compute_objective, np.zeros(len(x)))


def _compute_pinball_loss(excess: Array, alpha: float) -> tuple[Array, Array]:
    """Return the smoothed pinball loss at quantile 1 - `alpha`, and its derivative."""
    magnitude = np.sqrt(excess * excess + SMOOTHING**2)
    return magnitude / 2 + (0.5 - alpha) * excess, excess / (2 * magnitude) + (0.5 - alpha)
