"""Waterfall and summary plots of SHAP values."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from nnfs_cli.inspection.attributions import RowAttributions, SampleAttributions
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase
from nnfs_cli.reports.explanations import format_cell, format_signed_number
from nnfs_cli.reports.figures import canvas
from nnfs_cli.reports.figures.canvas import BLUE, ORANGE, REFERENCE_LINE, defer_drawing
from nnfs_cli.reports.text import format_number, wrap_name
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT
from nnfs_cli.utils.errors import format_count

MAX_STEPS, MAX_PANELS, MAX_SUMMARY_COLUMNS = 12, 6, 15
RANK_COLORMAP = LinearSegmentedColormap.from_list("", [BLUE, "#e3d9c6", ORANGE])
UNORDERED_COLOUR = "#666666"


@defer_drawing
def plot_waterfalls(row: int, outputs: list[RowAttributions]) -> Figure:
    outputs, steps = outputs[:MAX_PANELS], min(len(outputs[0].attributions), MAX_STEPS)
    labels = [label for result in outputs for label in _get_bars(result)[0]]
    width, height = canvas.measure_labels(labels)
    figure = canvas.create_figure(6 + width, (1.3 + height * steps) * len(outputs))
    panels = figure.subplots(len(outputs), squeeze=False).flat
    for axes, result in zip(panels, outputs, strict=True):
        _draw_waterfall(axes, result)
        base, total = format_number(result.base), format_number(result.total)
        axes.set_title(f"Row {row}: from a base of {base} to {total}")
    return figure


def _get_bars(result: RowAttributions) -> tuple[list[str], list[float]]:
    labels = [f"{wrap_name(a.column, 40)} = {format_cell(a.cell)}" for a in result.attributions]
    effects = [item.effect for item in result.attributions]
    if len(effects) > MAX_STEPS:
        labels[MAX_STEPS - 1 :] = [f"{len(effects) - MAX_STEPS + 1:,} other columns"]
        effects[MAX_STEPS - 1 :] = [sum(effects[MAX_STEPS - 1 :])]
    return labels, effects


def _draw_waterfall(axes: Axes, result: RowAttributions) -> None:
    labels, effects = _get_bars(result)
    totals, positions = np.cumsum([result.base, *effects]), np.arange(len(effects))
    axes.use_sticky_edges = False
    colours = [ORANGE if effect > 0 else BLUE for effect in effects]
    axes.barh(positions, effects, height=0.7, left=totals[:-1], color=colours)
    tops, bottoms = positions[:-1] - 0.35, positions[1:] + 0.35
    axes.vlines(totals[1:-1], tops, bottoms, color=UNORDERED_COLOUR, linewidth=0.7)
    axes.axvline(result.base, **REFERENCE_LINE)
    axes.set_yticks(positions, labels)
    axes.set_ylim(len(effects) - 0.4, -0.6)
    value_axis = axes.secondary_yaxis("right")
    value_axis.set_yticks(positions, list(map(format_signed_number, effects)))
    value_axis.tick_params(length=0)
    value_axis.spines["right"].set_visible(False)
    axes.grid(False, axis="y")
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel(wrap_name(result.quantity, 48))


def select_top_columns(result: SampleAttributions) -> np.ndarray:
    """Return the indices of the columns that `plot_shap_summary` draws."""
    return np.argsort(-abs(result.effects).mean(axis=0), kind="stable")[:MAX_SUMMARY_COLUMNS]


@defer_drawing
def plot_shap_summary(
    split: str, result: SampleAttributions, is_aggregated: bool = False
) -> Figure:
    """Plot a dot per column and row (or group of rows), coloured by the value's rank."""
    top_columns = select_top_columns(result)
    labels = [wrap_name(result.columns[index].name, 40) for index in top_columns]
    width, height = canvas.measure_labels(labels)
    figure = canvas.create_figure(6.4 + width, max(1.5 + height * len(top_columns), 2.6))
    axes, rows = figure.add_subplot(), len(result.features)
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, rows)
    colours, is_ranked = RANK_COLORMAP.with_extremes(bad=UNORDERED_COLOUR), False
    for position, index in enumerate(top_columns):
        ranks, column = np.full(rows, np.nan), result.columns[index]
        if isinstance(column, NumericColumnBase):
            ranks, is_ranked = _compute_ranks(column.inverse_transform(result.features)), True
        effects = result.effects[:, index]
        if is_aggregated:
            effects, ranks = _average_adjacent_rows(effects, ranks)
        axes.scatter(effects, position + jitter[: len(effects)], 11, colours(ranks), linewidths=0)
    axes.axvline(0, **REFERENCE_LINE)
    axes.set_yticks(range(len(top_columns)), labels)
    axes.set_ylim(len(top_columns) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=6)
    count = len(result.columns)
    suffix = f", top {MAX_SUMMARY_COLUMNS} of {count:,}" if count > MAX_SUMMARY_COLUMNS else ""
    axes.set_title(f"SHAP values ({split}, {format_count(rows, 'row')}{suffix})")
    axes.set_xlabel(f"effect on the {wrap_name(result.quantity, 48)}")
    if is_ranked:
        bar = figure.colorbar(ScalarMappable(cmap=colours), ax=axes, aspect=30)
        bar.set_ticks([0, 1], labels=["low", "high"])
        bar.set_label("column value", labelpad=-16)
    return figure


def _average_adjacent_rows(effects: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return mean `effects` and `ranks` over groups of 3 to 5 rows, sorted by rank and effect."""
    groups = np.array_split(np.lexsort((effects, ranks)), len(effects) // MIN_ROW_COUNT)
    mean_effects, mean_ranks = np.transpose([(effects[g].mean(), ranks[g].mean()) for g in groups])
    return mean_effects, mean_ranks


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return the midranks of `values` scaled to [0, 1], and NaN for missing values."""
    present = np.sort(values[~np.isnan(values)])
    positions = np.searchsorted(present, values) + np.searchsorted(present, values, "right")
    return np.where(np.isnan(values), np.nan, positions / max(2 * len(present), 1))
