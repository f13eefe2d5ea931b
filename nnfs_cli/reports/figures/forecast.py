"""Actual values, predictions and their interval, against time."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateFormatter, AutoDateLocator
from matplotlib.figure import Figure

from nnfs_cli.metrics.labeled_predictions import RegressionPredictions
from nnfs_cli.reports.figures.canvas import BLUE, create_figure, defer_drawing
from nnfs_cli.reports.figures.regression import MAX_TARGETS
from nnfs_cli.reports.text import format_percent, wrap_name

COVERAGE = 0.9
MAX_TIMES = 300  # more points would overlap
ZOOM_TIMES = 150


class TimeAxis(NamedTuple):
    name: str
    times: np.ndarray  # of each row
    is_datetime: bool  # if True, `times` are Unix timestamps in seconds


@defer_drawing
def plot_forecast(
    split: str, predictions: RegressionPredictions, time_axis: TimeAxis, bounds: np.ndarray | None
) -> Figure:
    """Plot actual and predicted values over time, with the interval `bounds` (lower, upper). Above
    MAX_TIMES time steps, add a panel for the last steps."""
    distinct, ranks = np.unique(time_axis.times, return_inverse=True)
    views = [np.arange(len(ranks))]
    if len(distinct) > MAX_TIMES:
        views.append(np.flatnonzero(ranks >= len(distinct) - ZOOM_TIMES))
    names = predictions.output_names[:MAX_TARGETS]
    figure = create_figure(9.6, 0.6 + 3.4 * len(names) * len(views))
    panels = iter(figure.subplots(len(names) * len(views), squeeze=False)[:, 0])
    for index, name in enumerate(names):
        arrays = [predictions.targets, predictions.outputs, *([] if bounds is None else bounds)]
        series = np.array(arrays)[:, :, index]
        title = f"Actual and predicted over time ({split})"
        if bounds is not None:
            actual, _, lower, upper = series
            coverage = np.mean((lower <= actual) & (actual <= upper))
            title += f": interval coverage {format_percent(coverage)}"
        for rows, heading in zip(views, [title, f"The last {ZOOM_TIMES} time steps"], strict=False):
            axes = next(panels)
            _draw_series(axes, time_axis._replace(times=time_axis.times[rows]), series[:, rows])
            axes.set(title=heading, ylabel=wrap_name(name))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _draw_series(axes: Axes, time_axis: TimeAxis, series: np.ndarray) -> None:
    """Draw the mean of `series` per time step, or per time block above MAX_TIMES steps."""
    distinct, ranks = np.unique(time_axis.times, return_inverse=True)
    bins = ranks // math.ceil(len(distinct) / MAX_TIMES)
    sizes = np.bincount(bins)
    x, actual, predicted, *bounds = (
        np.bincount(bins, values) / sizes for values in (time_axis.times, *series)
    )
    if time_axis.is_datetime:
        x = (x * 1000).astype("M8[ms]")
    marker = "o" if len(x) <= 40 else ""
    axes.plot(x, actual, color="#222222", linewidth=1.1, marker=marker, ms=3, label="actual")
    axes.plot(x, predicted, color=BLUE, marker=marker, ms=3, label="predicted")
    if bounds:
        label = f"{COVERAGE:.0%} prediction interval for one row"
        axes.fill_between(x, bounds[0], bounds[1], color=BLUE, alpha=0.18, lw=0, label=label)
    if time_axis.is_datetime:
        ticks = AutoDateLocator(minticks=3, maxticks=8)
        axes.xaxis.set(major_locator=ticks, major_formatter=AutoDateFormatter(ticks))
    size = np.median(sizes)
    suffix = f" (each point is the mean of about {size:,.0f} rows)" if size > 1 else ""
    axes.set_xlabel(wrap_name(time_axis.name) + suffix)
