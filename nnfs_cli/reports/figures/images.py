"""Figures for image models: mispredicted images, and the filters of the first layer."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from nnfs_cli.metrics.labeled_predictions import (
    ClassPredictions,
    LabeledPredictions,
    MultilabelPredictions,
)
from nnfs_cli.nn.layers.convolution import Conv2D
from nnfs_cli.nn.layers.dense import Dense
from nnfs_cli.reports.figures.canvas import ORANGE, Style, create_figure, defer_drawing
from nnfs_cli.reports.text import truncate_name
from nnfs_cli.reports.worst_rows import format_prediction_pair
from nnfs_cli.training.model import Model

MAX_ERRORS, MAX_FILTERS, GRID_COLUMNS = 24, 64, 8
LABEL_LENGTH = 20
TILE_FRACTION, FRAME_COLOR = 0.88, "#bbbbbb"


def rank_errors(predictions: LabeledPredictions) -> np.ndarray:
    """Return the misclassified rows (all rows for regression) by descending loss."""
    order = np.argsort(-predictions.compute_row_losses(), kind="stable")
    if not isinstance(predictions, ClassPredictions | MultilabelPredictions):
        return order
    is_error = (predictions.predicted != predictions.targets).reshape(len(order), -1).any(axis=1)
    return order[is_error[order]]


@defer_drawing
def plot_errors(
    split: str, predictions: LabeledPredictions, error_rows: np.ndarray, images: np.ndarray
) -> Figure:
    """Plot a grid of `images`, which correspond to the leading indices of `error_rows`."""
    row_count = math.ceil(len(images) / GRID_COLUMNS)
    figure = create_figure(10.4, 0.5 + 1.65 * row_count)
    count, total = len(images), len(error_rows)
    subtitle = f": the worst {count} of {total:,}" if count < total else ""
    figure.suptitle(f"Errors ({split}){subtitle}. Actual above, predicted below", x=0.01, ha="left")
    for index, (row, image) in enumerate(zip(error_rows, images, strict=False)):
        axes = figure.add_subplot(row_count, GRID_COLUMNS, index + 1, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=FRAME_COLOR)
        axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        actual, predicted = map(_truncate_label, format_prediction_pair(predictions, row))
        axes.set_title(actual, loc="center", size=8, pad=3)
        axes.set_xlabel(predicted, size=8, color=ORANGE, labelpad=3)
    return figure


def get_first_layer_filters(model: Model, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return the first convolution's filters, or each dense unit's weights, shaped as images."""
    network, tensors = model.network, model.tensors()
    for path, layer in network.layers_by_path.items():
        if isinstance(layer, Conv2D):
            return np.moveaxis(tensors[f"{path}.weights"], -1, 0)
        if isinstance(layer, Dense):
            weights = tensors[f"{path}.weights"]
            return weights.T.reshape(-1, *shape) if len(weights) == math.prod(shape) else None
    return None


@defer_drawing
def plot_filters(weights: np.ndarray) -> Figure:
    displayed, (count, height, width, channels) = weights[:MAX_FILTERS], weights.shape
    max_columns = GRID_COLUMNS if len(displayed) <= 2 * GRID_COLUMNS else 2 * GRID_COLUMNS
    column_count = min(len(displayed), max_columns)
    row_count = math.ceil(len(displayed) / column_count)
    figure = create_figure(10.4, 0.5 + 10.4 / max(column_count, GRID_COLUMNS) * row_count)
    count_text = f"{len(displayed)} of {count:,}" if count > len(displayed) else str(count)
    legend = "Red is positive, and blue negative" if channels == 1 else "Grey is zero"
    title = f"First layer: {count_text} filters of {height} x {width}. {legend}"
    figure.suptitle(title, x=0.01, ha="left")
    # All filters share one Axes, since one Axes per filter is several times slower to draw.
    axes = figure.add_subplot()
    for index, kernel in enumerate(displayed):
        scaled = np.clip(0.5 + kernel / (2 * np.abs(kernel).max() or 1), 0, 1)
        top, left = divmod(index, column_count)
        tile_width, tile_height = TILE_FRACTION * np.array([width, height]) / max(height, width)
        extent = left, left + tile_width, top + tile_height, top
        axes.imshow(scaled, cmap="RdBu_r", vmin=0, vmax=1, interpolation="nearest", extent=extent)
        border: Style = {"fill": False, "color": FRAME_COLOR, "linewidth": 0.8}
        axes.add_patch(Rectangle((left, top), tile_width, tile_height, **border))
    axes.set(xlim=(-0.05, max(column_count, GRID_COLUMNS)), ylim=(row_count, -0.05))
    axes.set_axis_off()
    return figure


def _truncate_label(text: str) -> str:
    """Truncate a long class name in `text`, preserving the trailing probability."""
    name, space, probability = text.rpartition(" ") if text.endswith("%)") else (text, "", "")
    return truncate_name(name, LABEL_LENGTH - len(probability)) + space + probability
