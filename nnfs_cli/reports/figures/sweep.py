"""A sweep's scores against each of its parameters."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter

from nnfs_cli.config.loading import format_value
from nnfs_cli.model_selection.search_space import Range, Sweep
from nnfs_cli.preprocessing.tasks import METRICS
from nnfs_cli.reports.figures import canvas
from nnfs_cli.reports.figures.canvas import BLUE, ORANGE, Style, defer_drawing
from nnfs_cli.reports.scores import METRIC_NAMES
from nnfs_cli.reports.text import truncate_name
from nnfs_cli.store.trial import Trial

MAX_LABELS = 12
OFF_SCALE_RATIO = 100  # times the median error
LOG_SCALE_RATIO = 20  # a wider range of errors gets a log scale, to separate the best trials


@defer_drawing
def plot_sweep(ranked: list[Trial], sweep: Sweep, metric: str) -> Figure:
    """Plot a dot per trial, or a cross at the top if the score is missing or out of range."""
    figure, panels = canvas.create_panels(len(sweep.parameters), 3.8, 3.2, 0.8)
    scores = np.array([trial.scores.get(metric) for trial in ranked], float)
    if METRICS[metric].lower_is_better:
        scores[scores > OFF_SCALE_RATIO * np.nanmedian(scores)] = np.nan
    is_unscored = np.isnan(scores)

    for axes, (name, values) in zip(panels, sweep.parameters.items(), strict=True):
        x = _compute_positions(axes, values, [trial.values[name] for trial in ranked])
        axes.scatter(x, scores, 22, BLUE, alpha=0.6, linewidths=0, label="trial")
        axes.scatter(x[0], scores[0], 150, ORANGE, "*", label=f"best: trial {ranked[0].number}")
        if is_unscored.any():
            top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            label = "no score, or off the scale"
            y = np.ones(is_unscored.sum())
            axes.plot(x[is_unscored], y, "x", color=canvas.get_colour(6), label=label, **top)
        axes.set_xlabel(truncate_name(name, 40))
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel(f"validation {METRIC_NAMES[metric]}")
    _scale_score_axis(panels[0], scores[~is_unscored], metric)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def _compute_positions(axes: Axes, values: list[Any] | Range, sampled: list[Any]) -> np.ndarray:
    """Return each trial's x coordinate, and set the scale and ticks of the x axis."""
    if isinstance(values, Range):
        if values.log:
            _set_log_scale(axes, "x")
        elif values.integer:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        return np.array(sampled, float)
    stride = math.ceil(len(values) / MAX_LABELS)
    labels = [truncate_name(format_value(value), 36) for value in values[::stride]]
    rotation: Style = {"rotation": 30, "ha": "right"} if len("  ".join(labels)) > 36 else {}
    axes.set_xticks(range(0, len(values), stride), labels, **rotation)
    axes.set_xlim(-0.5, len(values) - 0.5)
    jitter = np.random.default_rng(0).uniform(-0.12, 0.12, len(sampled))
    return np.array(list(map(values.index, sampled))) + jitter


def _scale_score_axis(axes: Axes, scores: np.ndarray, metric: str) -> None:
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif metric == "r2" and scores.min() < -1:
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.set_major_formatter("{x:g}")
    elif METRICS[metric].lower_is_better and scores.max() > LOG_SCALE_RATIO * scores.min() > 0:
        _set_log_scale(axes, "y")


class _PlainLogFormatter(LogFormatter):
    """A LogFormatter that writes plain decimals such as 0.01, since mathtext is disabled."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _set_log_scale(axes: Axes, direction: str) -> None:
    axes.set(**{f"{direction}scale": "log"})
    axis = axes.xaxis if direction == "x" else axes.yaxis
    axis.set_major_formatter(_PlainLogFormatter())
    axis.set_minor_formatter(_PlainLogFormatter())
