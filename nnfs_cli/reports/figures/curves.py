"""Learning curves: loss and accuracy by epoch, for one run or several overlaid."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from nnfs_cli.reports.figures.canvas import Plot, Style, create_figure, defer_drawing, get_colour

LOG_SCALE_RATIO = 20  # ratio of the maximum loss to the minimum
# The axis includes a run whose loss rises to, or starts at, this multiple of the lowest peak.
MAX_DIVERGING_RATIO, MAX_INITIAL_RATIO = 30, 1000
MAX_LOSS = 1e100  # a much larger axis limit would overflow
WIDE_LABEL_LENGTH = 36  # characters; longer labels get a one-column legend
MAX_MARKED_EPOCHS = 20  # up to this many epochs, each epoch has a marker
MAX_UNSMOOTHED_EPOCHS = 1000  # above this epoch count, curves are smoothed
WINDOW_COUNT = 100
SPLITS = ("train", "validation")
BEST_MARK: Style = {"marker": "o", "ls": "", "markerfacecolor": "white", "markeredgewidth": 1.5}
OFF_SCALE_MARK: Style = {"marker": "^", "s": 50, "clip_on": False, "zorder": 3}


@dataclass(frozen=True)
class Curves:
    name: str  # the legend label
    history: dict[str, np.ndarray]  # the columns of history.csv
    best_epochs: list[int | None]  # per member, if selected by early stopping
    is_regression: bool
    has_diverged: bool = False


def plot_curve_files(runs: list[Curves]) -> dict[str, Plot]:
    runs = list(map(_drop_variants, runs))
    score = "r2" if all("train_r2" in run.history for run in runs) else "accuracy"
    metrics = {"loss.png": "loss", "accuracy.png": score}
    return {name: plot_learning_curves(runs, metric) for name, metric in metrics.items()}


def _drop_variants(run: Curves) -> Curves:
    if "variant" not in run.history:
        return run
    is_main = run.history["variant"] == 0
    return replace(run, history={name: column[is_main] for name, column in run.history.items()})


@defer_drawing
def plot_learning_curves(runs: list[Curves], metric: str) -> Figure:
    """Plot `metric`, which is "loss", "accuracy" or "r2", against the epoch."""
    figure = create_figure()
    if len(runs) == 1:
        # `train` blocks on this figure, and fixed margins halve its rendering time.
        figure.set_layout_engine("none")
        figure.subplots_adjust(left=0.125, right=0.96, bottom=0.115, top=0.91)
    axes = figure.add_subplot()
    handles = (
        _draw_run(axes, runs[0], metric) if len(runs) == 1 else _overlay_runs(axes, runs, metric)
    )

    title, label = ("R²", "R²") if metric == "r2" else (metric.capitalize(), metric)
    if metric == "accuracy" and any(run.is_regression for run in runs):
        title, label = "Accuracy within tolerance", "outputs within std/250 of their target"
    axes.set(title=title, xlabel=_format_epoch_label(runs), ylabel=label)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif metric == "r2":
        bottom, top = axes.get_ylim()
        # R² has no lower bound, and can be very negative in the first epoch or after divergence.
        axes.set_ylim(max(bottom, min(top, 0) - 0.5), min(top, 1.05))
    else:
        _scale_loss_axis(axes, _compute_loss_limit(runs))
    if len(runs) == 1:
        above = (1.02, 0.99)  # beside the title, outside the data area
        axes.legend(handles.values(), handles, loc="lower right", bbox_to_anchor=above, ncols=3)
    else:
        columns = 1 if max(map(len, handles)) > WIDE_LABEL_LENGTH else 2
        figure.set_figheight(4 + 0.2 * sum(label.count("\n") + 1 for label in handles) / columns)
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns)
    return figure


def draw_loss(axes: Axes, run: Curves) -> dict[str, Line2D]:
    """Draw the loss of `run` on `axes`, and return the legend handles by label."""
    handles = _draw_run(axes, run, "loss", every_epoch=True)
    axes.set_ylabel("loss")
    _scale_loss_axis(axes)
    return handles


def _format_epoch_label(runs: list[Curves]) -> str:
    if any(run.history["epoch"].max(initial=0) > MAX_UNSMOOTHED_EPOCHS for run in runs):
        return "epoch (faint: each epoch; bold: windowed median)"
    has_members = any(run.history["member"].any() for run in runs)
    noun = "main member" if any("variant" in run.history for run in runs) else "member"
    return f"epoch (a line for each {noun})" if has_members else "epoch"


def _draw_run(axes: Axes, run: Curves, metric: str, every_epoch: bool = False) -> dict[str, Line2D]:
    handles = {}
    for index, split in enumerate(SPLITS):
        colour = get_colour(index)
        if line := _draw_members(axes, run, f"{split}_{metric}", every_epoch, color=colour):
            handles[split] = line
    if mark := _mark_best_epochs(axes, run, metric, "black"):
        suffix = f" ({run.best_epochs[0]})" if len(run.best_epochs) == 1 else ""
        handles[f"best epoch{suffix}"] = mark
    return handles


def _overlay_runs(axes: Axes, runs: list[Curves], metric: str) -> dict[str, Line2D]:
    handles, limit = {}, _compute_loss_limit(runs) if metric == "loss" else math.inf
    for index, run in enumerate(runs):
        _draw_members(axes, run, f"train_{metric}", color=get_colour(index), linestyle=":")
        _draw_members(axes, run, f"validation_{metric}", color=get_colour(index))
        _mark_best_epochs(axes, run, metric, get_colour(index))
        suffix = " (diverged)" if run.has_diverged else ""
        if metric == "loss" and (epoch := _find_off_scale_epoch(run, limit)):
            top = axes.get_xaxis_transform()
            axes.scatter(epoch, 1, color=get_colour(index), transform=top, **OFF_SCALE_MARK)
            suffix = suffix or " (off the scale)"
        handles[run.name + suffix] = Line2D([], [], color=get_colour(index), linewidth=5)
    handles["dotted: train"] = Line2D([], [], color="black", linestyle=":")
    handles["solid: validation"] = Line2D([], [], color="black")
    return handles


def _draw_members(
    axes: Axes, run: Curves, column: str, every_epoch: bool = False, **style: Any
) -> Line2D | None:
    members, epochs, values = (run.history[name] for name in ("member", "epoch", column))
    if np.isnan(values).all():
        return None
    for member in np.unique(members[~np.isnan(values)]):
        is_member = members == member
        x, y = epochs[is_member], values[is_member]
        if len(x) > MAX_UNSMOOTHED_EPOCHS and not every_epoch:
            axes.plot(x, y, linewidth=0.5, alpha=0.2, zorder=1.8, **style)
            x, y = _compute_window_medians(x), _compute_window_medians(y)
        width = 1.6 if is_member.all() else 0.9
        marker = "." if epochs.max() <= MAX_MARKED_EPOCHS else ""
        (line,) = axes.plot(x, y, linewidth=width, marker=marker, **style)
    return line


def _compute_window_medians(values: np.ndarray) -> np.ndarray:
    window = len(values) // WINDOW_COUNT
    return np.median(values[len(values) % window :].reshape(-1, window), axis=1)


def _mark_best_epochs(axes: Axes, run: Curves, metric: str, colour: str) -> Line2D | None:
    members, epochs = run.history["member"], run.history["epoch"]
    best = np.zeros(len(epochs), dtype=bool)
    for member, epoch in zip(np.unique(members), run.best_epochs, strict=False):
        best |= (members == member) & (epochs == epoch)
    values = run.history[f"validation_{metric}"][best]
    return axes.plot(epochs[best], values, color=colour, **BEST_MARK)[0] if best.any() else None


def _compute_loss_limit(runs: list[Curves]) -> float:
    """Return the upper limit of the loss axis, excluding `runs` with outlying losses."""
    curves = [_compute_max_losses(run) for run in runs if not run.has_diverged]
    curves = [losses for losses in curves if 0 < losses.max(initial=0) < math.inf]
    lowest_peak = min((losses.max() for losses in curves), default=math.inf)

    def is_in_range(losses: np.ndarray) -> bool:
        max_ratio = MAX_DIVERGING_RATIO if losses.max() > 2 * losses[0] else MAX_INITIAL_RATIO
        return losses.max() <= lowest_peak * max_ratio

    return max((losses.max() for losses in curves if is_in_range(losses)), default=math.inf)


def _compute_max_losses(run: Curves) -> np.ndarray:
    """Return the maximum of the training and validation loss at each epoch."""
    return np.fmax(run.history["train_loss"], run.history["validation_loss"])


def _find_off_scale_epoch(run: Curves, limit: float) -> float | None:
    epochs, losses = run.history["epoch"], _compute_max_losses(run)
    above = epochs[~np.isfinite(losses) | (losses > limit)]
    if above.size:
        return above.min()
    return epochs.max(initial=0) + 1 if run.has_diverged else None


def _scale_loss_axis(axes: Axes, limit: float = math.inf) -> None:
    """Clip the axis at `limit`. Use a log scale if the losses span more than LOG_SCALE_RATIO."""
    losses = np.concatenate([[], *(line.get_ydata() for line in axes.lines)])
    losses, limit = losses[np.isfinite(losses) & (losses > 0)], min(limit, MAX_LOSS)
    if (losses > limit).any():
        for line in axes.lines:  # clip far above the axis limit, to avoid overflow
            line.set_ydata(np.minimum(line.get_ydata(), 1e6 * limit))
        losses = losses[losses <= limit]
        axes.dataLim.intervaly = losses.min(initial=limit), 1.1 * limit
        axes.autoscale(axis="y")
    if losses.size and losses.max() > LOG_SCALE_RATIO * losses.min():
        axes.set_yscale("log")
        axes.set_ylabel("loss (log scale)")
        steps = (1, 2, 5) if losses.max() < 500 * losses.min() else (1,)
        axes.yaxis.set_major_locator(LogLocator(subs=steps, numticks=12))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_locator(NullLocator())
