"""Permutation importance and partial dependence plots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from nnfs_cli.inspection.permutation_importance import (
    ColumnInspector,
    Importance,
    PartialDependence,
)
from nnfs_cli.metrics.labeled_predictions import (
    ClassPredictions,
    LabeledPredictions,
    RegressionPredictions,
)
from nnfs_cli.reports.figures import canvas
from nnfs_cli.reports.figures.canvas import BLUE, COLOURS, defer_drawing
from nnfs_cli.reports.text import truncate_name, wrap_name

MAX_BARS = 25


@defer_drawing
def plot_importances(inspector: ColumnInspector, importances: list[Importance]) -> Figure:
    columns, increases, margins = zip(*importances[:MAX_BARS], strict=True)
    labels = [wrap_name(column.name) for column in columns]
    label_width, label_height = canvas.measure_labels(labels)
    figure = canvas.create_figure(5.8 + label_width, 1.5 + label_height * len(columns))
    axes = figure.add_subplot()
    colours = np.where(np.greater(increases, margins), BLUE, "#b5b5b5")
    axes.barh(range(len(columns)), increases, xerr=margins, color=colours, error_kw={"lw": 1})
    axes.set_yticks(range(len(columns)), labels)
    axes.set_ylim(len(columns) - 0.4, -0.6)
    axes.grid(False, axis="y")
    suffix = f", top {MAX_BARS} of {len(importances):,}" if importances[MAX_BARS:] else ""
    axes.set_title(f"Column importance ({inspector.split}{suffix})")
    axes.set_xlabel(f"increase in {inspector.predictions.row_loss_name}, with 95% interval")
    return figure


@defer_drawing
def plot_partial_dependence(
    inspector: ColumnInspector, dependences: list[PartialDependence]
) -> Figure:
    """Plot one panel per column, on a shared y axis so that effect sizes are comparable."""
    figure, panels = canvas.create_panels(len(dependences), 3.2, 3, 0.6)
    for axes, dependence in zip(panels, dependences, strict=True):
        label, curves = _select_curves(inspector.predictions, dependence.outputs)
        _draw_dependence(axes, dependence, curves)
    figure.suptitle("Partial dependence", x=0.01, ha="left")
    figure.supylabel(label, size=10)
    if len(curves) > 1:
        names = [truncate_name(name, 18) for name in curves]
        figure.legend(panels[0].lines, names, loc="outside lower center", ncols=5)
    return figure


def _select_curves(
    predictions: LabeledPredictions, outputs: np.ndarray
) -> tuple[str, dict[str, np.ndarray]]:
    """Return the y axis label, and the curves to draw by output name."""
    names = predictions.output_names
    if isinstance(predictions, ClassPredictions) and len(names) == 2:
        return f"mean probability of {truncate_name(names[1])}", {names[1]: outputs[:, 1]}
    if not isinstance(predictions, RegressionPredictions):
        label = "mean probability"
    elif len(names) == 1:
        label = f"mean predicted {wrap_name(names[0])}"
    else:  # the targets' units differ
        label = "change in the mean prediction, in standard deviations"
        outputs = (outputs - outputs.mean(axis=0)) / predictions.target_std
    return label, dict(zip(names[: len(COLOURS)], outputs.T, strict=False))


def _draw_dependence(
    axes: Axes, dependence: PartialDependence, curves: dict[str, np.ndarray]
) -> None:
    column, points, _ = dependence
    is_ordered = points.dtype.kind in "fM"
    positions = points if is_ordered else np.arange(len(points))
    for index, curve in enumerate(curves.values()):
        axes.plot(positions, curve, ".-" if is_ordered else "o", color=canvas.get_colour(index))
    axes.set_xlabel(wrap_name(column.name))
    if points.dtype.kind == "f":
        axes.locator_params(axis="x", nbins=4)
    elif points.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        canvas.set_tick_labels(axes, [truncate_name(str(name), 14) for name in points], 28)
        axes.set_xlim(-0.5, len(points) - 0.5)
