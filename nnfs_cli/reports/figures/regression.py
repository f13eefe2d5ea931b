"""Predicted-against-actual and residual plots for regression."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nnfs_cli.metrics.labeled_predictions import (
    DeviancePredictions,
    LogPredictions,
    RegressionPredictions,
)
from nnfs_cli.metrics.scores import Z_95
from nnfs_cli.reports.figures import canvas
from nnfs_cli.reports.figures.canvas import BLUE, REFERENCE_LINE, defer_drawing
from nnfs_cli.reports.text import format_number, wrap_name
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT

MAX_TARGETS = 6
BIN_COUNT = 10


@defer_drawing
def plot_predictions(split: str, predictions: RegressionPredictions) -> Figure:
    """Plot, for each target, predicted against actual values beside the residuals."""
    names, errors = predictions.output_names[:MAX_TARGETS], predictions.compute_errors()
    sample = canvas.sample_indices(len(predictions.targets))
    style = {"s": 16, "alpha": 0.8} if len(sample) < 500 else {"s": 7, "alpha": 0.35}
    figure = canvas.create_figure(9.6, 4.4 * len(names))
    for index, (left, right) in enumerate(figure.subplots(len(names), 2, squeeze=False)):
        name = wrap_name(names[index])
        actual, predicted = predictions.targets[sample, index], predictions.outputs[sample, index]
        limits = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]

        if isinstance(predictions, DeviancePredictions):
            _draw_bin_means(left, predictions, index)
            left.set_title(f"By prediction decile ({split})")
        else:
            left.scatter(actual, predicted, color=BLUE, linewidths=0, **style)
            left.plot(limits, limits, **REFERENCE_LINE)
            left.set(xlabel=f"actual {name}", ylabel=f"predicted {name}")
            r2 = format_number(errors["r2"][index])
            left.set_title(f"Predicted against actual ({split}): R² {r2}")

        right.scatter(predicted, actual - predicted, color=BLUE, linewidths=0, **style)
        right.axhline(0, **REFERENCE_LINE)
        right.set(xlabel=f"predicted {name}", ylabel="actual minus predicted")
        right.set_title(f"Residuals: RMSE {format_number(errors['rmse'][index])}")
        for axes in (left, right):
            axes.locator_params(axis="x", nbins=5)
        if isinstance(predictions, LogPredictions):
            left.set(xscale="log", yscale="log")
    return figure


@defer_drawing
def plot_binned_predictions(split: str, predictions: RegressionPredictions) -> Figure:
    """Plot binned `predictions`, so that no marker discloses a single row's target."""
    names, errors = predictions.output_names[:MAX_TARGETS], predictions.compute_errors()
    bin_count = min(BIN_COUNT, int(np.count_nonzero(predictions.weights)) // MIN_ROW_COUNT)
    figure = canvas.create_figure(9.6, 4.4 * len(names))
    for index, (left, right) in enumerate(figure.subplots(len(names), 2, squeeze=False)):
        _draw_bin_means(left, predictions, index, bin_count)
        left.set_title(f"Binned by prediction ({split}): R² {format_number(errors['r2'][index])}")

        residuals = predictions.targets[:, index] - predictions.outputs[:, index]
        right.hist(residuals[np.isfinite(residuals)], bins="sturges", color=BLUE)
        right.axvline(0, **REFERENCE_LINE)
        right.set(xlabel="actual minus predicted", ylabel="rows")
        right.yaxis.set_major_locator(MaxNLocator(integer=True))
        right.set_title(f"Residuals: RMSE {format_number(errors['rmse'][index])}")
        for axes in (left, right):
            axes.locator_params(axis="x", nbins=5)
    return figure


def _draw_bin_means(
    axes: Axes, predictions: RegressionPredictions, index: int, bin_count: int = BIN_COUNT
) -> None:
    """Draw mean targets by quantile bin of the prediction, since per-row counts are noisy."""
    actual, predicted = predictions.targets[:, index], predictions.outputs[:, index]
    weighted = np.flatnonzero(predictions.weights)
    order, points = weighted[np.argsort(predicted[weighted])], []
    for rows in np.array_split(order, min(bin_count, len(order))):
        fractions = predictions.weights[rows] / predictions.weights[rows].sum()
        mean = fractions @ actual[rows]
        margin = Z_95 * np.linalg.norm(fractions * (actual[rows] - mean))
        points.append((fractions @ predicted[rows], mean, margin))
    x, y, margins = np.transpose(points)
    name = wrap_name(predictions.output_names[index])
    axes.set(xlabel=f"mean predicted {name}", ylabel=f"mean actual {name}, with 95% interval")
    axes.errorbar(x, y, margins, fmt="o", color=BLUE)
    axes.plot(x[[0, -1]], x[[0, -1]], **REFERENCE_LINE)
