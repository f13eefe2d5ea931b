"""A network's layer diagram, and plots of each layer's weights, activations and gradients."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nnfs_cli.ensemble.ensemble import MAIN
from nnfs_cli.inspection.layer_statistics import SATURATION_SLOPE, LayerStatistics
from nnfs_cli.nn.layers.base import Layer
from nnfs_cli.nn.layers.dropout import Dropout
from nnfs_cli.nn.layers.stack import compute_output_shape, summarize_layers
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.reports.figures import canvas
from nnfs_cli.reports.figures.canvas import BLUE, ORANGE, Style, defer_drawing
from nnfs_cli.reports.text import format_name
from nnfs_cli.utils.errors import format_count

MAX_BARS = 60
IO_FILL, TRAINABLE_FILL, FIXED_FILL = "#cdeee2", "#bfdcf0", "#ececec"
Item = TypeVar("Item")

MAX_PANELS = 12
MAX_LAYERS = 40
STAGE_COLOURS = {"before training": "#999999", "trained": BLUE}


class Bar(NamedTuple):
    path: str
    name: str
    outputs: int
    fill: str
    parameters: int = 0
    sublayer_count: int = 0  # for a residual block's sum: the bars that its skip connection spans


@defer_drawing
def plot_network(predictor: Predictor) -> Figure:
    """Plot one bar per layer, whose width grows with the layer's output count."""
    bars = _build_bars(predictor)
    if (hidden_count := len(bars) - MAX_BARS) > 0:
        bars[MAX_BARS - 1 : -1] = [Bar("", format_count(hidden_count, "more layer"), 0, "white")]
    figure = canvas.create_figure(6.4, 1 + 0.34 * len(bars))
    axes = figure.add_subplot(xlim=(-1.5, 2.3), ylim=(len(bars) - 0.5, -1.3))
    axes.set_axis_off()
    members = sum(member.base_learner == MAIN for member in predictor.ensemble.members)
    noun = "main members" if members < len(predictor.ensemble.members) else "members, averaged"
    axes.set_title("Network" if members == 1 else f"Network: each of {members} {noun}")

    max_log_width = math.log(2 * max(bar.outputs for bar in bars))
    axes.plot([0, 0], [0, len(bars) - 1], zorder=0, color="#555555", linewidth=1)
    for row, bar in enumerate(bars):
        width = 0.5 + 1.5 * math.log(2 * bar.outputs or 1) / max_log_width
        axes.barh(row, width, 0.72, -width / 2, color=bar.fill)
        axes.text(0, row, bar.name, ha="center", va="center", size=9)
        counts = [f"{count:,}" if count else "" for count in (bar.outputs, bar.parameters)]
        _draw_margin_labels(axes, row, bar.path, *counts)
        if bar.sublayer_count:
            start, side = row - bar.sublayer_count - 0.5, -1.12 + 0.04 * bar.path.count(".")
            axes.plot([0, side, side, -width / 2], [start, start, row, row], color=ORANGE, lw=1)
    _draw_margin_labels(axes, -0.9, "layer", "outputs", "parameters")
    return figure


def _draw_margin_labels(axes: Axes, row: float, path: str, outputs: str, parameters: str) -> None:
    style: Style = {"va": "center", "size": 9, "color": "#444444"}
    axes.text(-1.5, row, path, ha="left", **style)
    axes.text(1.55, row, outputs, ha="right", **style)
    axes.text(2.3, row, parameters, ha="right", **style)


def _build_bars(predictor: Predictor) -> list[Bar]:
    network, encoder = predictor.ensemble.members[0].model.network, predictor.encoder
    target = encoder.task.columns
    is_short = len(target) == 1 and len(target[0]) <= 16
    output_label = format_name(target[0]) if is_short else format_count(len(target), "target")
    input_label = str(network.shape) if network.shape.is_image else encoder.describe_inputs()
    return [
        Bar("input", input_label, network.inputs, IO_FILL),
        *_build_layer_bars(network.body, network.shape, ""),
        *(Bar("", layer.name, network.outputs, FIXED_FILL) for layer in network.head),
        Bar("output", output_label, network.outputs, IO_FILL),
    ]


def _build_layer_bars(layers: list[Layer], shape: Shape, prefix: str) -> list[Bar]:
    bars = []
    for index, (name, outputs, parameters) in enumerate(summarize_layers(layers, shape)):
        layer, path = layers[index], f"{prefix}{index}"
        shape = compute_output_shape([layer], shape)
        if layer.sublayers:
            inner = _build_layer_bars(list(layer.sublayers), shape, f"{path}.")
            bars += [*inner, Bar(path, f"+ {name}", outputs, FIXED_FILL, sublayer_count=len(inner))]
        else:
            name += f" {layer.rate:g}" if isinstance(layer, Dropout) else ""
            fill = TRAINABLE_FILL if parameters else FIXED_FILL
            bars.append(Bar(path, name, outputs, fill, parameters))
    return bars


@defer_drawing
def plot_weights(statistics: LayerStatistics) -> Figure:
    figure = canvas.create_figure()
    for axes, pair in _create_panels(figure, "Weights", statistics.weights):
        edges = _compute_bin_edges(np.concatenate(pair))
        axes.hist(pair[1].ravel(), edges, color=STAGE_COLOURS["trained"], label="trained")
        outline: Style = {"histtype": "step", "color": "black", "linewidth": 0.9}
        axes.hist(pair[0].ravel(), edges, label="before training", **outline)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@defer_drawing
def plot_activations(statistics: LayerStatistics) -> Figure:
    figure = canvas.create_figure()
    labels = ["not saturated", f"saturated: slope under {SATURATION_SLOPE}"]
    title = "Activations on training rows"
    for axes, activations in _create_panels(figure, title, statistics.activations):
        outputs, is_saturated = activations
        parts, edges = [outputs[~is_saturated], outputs[is_saturated]], _compute_bin_edges(outputs)
        axes.hist(parts, edges, stacked=True, color=[BLUE, ORANGE], label=labels)
        dead = f"{activations.dead_unit_count:,} of {outputs.shape[1]:,} units dead"
        axes.set_xlabel(f"{is_saturated.mean():.0%} saturated; {dead}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@defer_drawing
def plot_gradients(statistics: LayerStatistics) -> Figure:
    rms = _subsample_layers(statistics.gradient_rms, MAX_LAYERS)
    figure = canvas.create_figure(6.4, 2 + 0.28 * len(rms))
    axes = figure.add_subplot(xscale="log")
    for stage, values in zip(STAGE_COLOURS, np.array([*rms.values()]).T, strict=True):
        visible = np.where(values > 0, values, np.nan)  # a log scale cannot show 0
        axes.plot(visible, range(len(rms)), "o-", color=STAGE_COLOURS[stage], label=stage)
    names = [name if all(pair) else f"{name} (zero)" for name, pair in rms.items()]
    axes.set_yticks(range(len(rms)), names)
    low, high = np.log10(axes.get_xlim())
    axes.set(xlim=(10.0 ** np.floor(low), 10.0 ** np.ceil(high)), ylim=(len(rms) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.set(title="Gradient magnitude by layer", xlabel="RMS of the weight gradient")
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _create_panels(
    figure: Figure, title: str, by_layer: dict[str, Item]
) -> Iterator[tuple[Axes, Item]]:
    visible = _subsample_layers(by_layer, MAX_PANELS)
    row_count, column_count = canvas.compute_grid_shape(len(visible))
    figure.set_size_inches(max(3.1 * column_count, 6.4), 0.9 + 2.2 * row_count)
    suffix = f" ({len(visible)} of {len(by_layer)} layers)" if len(visible) < len(by_layer) else ""
    figure.suptitle(title + suffix, x=0.01, ha="left")
    grid_spec = figure.add_gridspec(row_count, column_count, wspace=0.08, hspace=0.08)
    for index, (name, item) in enumerate(visible.items()):
        axes = figure.add_subplot(grid_spec[index], yticks=[])
        axes.set_title(name, size=10, pad=4)
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=5)
        yield axes, item


def _subsample_layers(by_layer: dict[str, Item], max_count: int) -> dict[str, Item]:
    """Return at most `max_count` evenly spaced layers, including the first and the last."""
    items = list(by_layer.items())
    return dict(items[i] for i in np.linspace(0, len(items) - 1, max_count).round().astype(int))


def _compute_bin_edges(values: np.ndarray) -> list[float]:
    bins = int(np.clip(math.sqrt(values.size), 10, 50))
    return np.histogram_bin_edges(values.astype(np.float64), bins).tolist()
