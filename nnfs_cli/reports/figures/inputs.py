"""Fitted curves and decision regions, for models with one or two numeric inputs."""

from collections.abc import Callable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.columns import NumberColumn
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.reports.figures import canvas
from nnfs_cli.reports.figures.canvas import COLOURS, Style, defer_drawing
from nnfs_cli.reports.text import truncate_name, wrap_name

DrawModel = Callable[[], list[Artist]]  # draws the model with its current weights

GRID_POINTS = 400
MARKERS = {"train": "o", "validation": "s", "test": "^"}
CURVE_STYLE: Style = {"color": "black", "linewidth": 1.1}
BOUNDARY_STYLE: Style = {"colors": "0.35", "linewidths": 0.6}


def get_numeric_inputs(encoder: Encoder) -> list[NumberColumn]:
    """Return the input columns if all are numeric, and an empty list otherwise."""
    columns = encoder.columns
    numeric = [column for column in columns if isinstance(column, NumberColumn)]
    return numeric if len(numeric) == len(columns) else []


@defer_drawing
def plot_model_fit(data: EncodedDataset, predictor: Predictor) -> Figure:
    size = (7, 5.4) if len(get_numeric_inputs(predictor.encoder)) > 1 else (7.4, 4.4)
    figure = canvas.create_figure(*size)
    prepare_axes(figure.add_subplot(), data, predictor, GRID_POINTS)()
    return figure


def prepare_axes(axes: Axes, data: EncodedDataset, predictor: Predictor, points: int) -> DrawModel:
    """Plot `data` on `axes`. Return a function that plots the model at resolution `points`."""
    columns = get_numeric_inputs(predictor.encoder)
    if not predictor.task.class_count:
        return _prepare_fitted_curve(axes, data, predictor, columns, points)
    prepare = _prepare_decision_regions if columns[1:] else _prepare_probability_curves
    return prepare(axes, data, predictor, columns, points)


def _prepare_fitted_curve(
    axes: Axes, data: EncodedDataset, predictor: Predictor, columns: list[NumberColumn], points: int
) -> DrawModel:
    (column,), task = columns, predictor.task
    x, y = column.inverse_transform(data.features), task.inverse_transform(data.targets)[:, 0]
    handles: dict[str, Artist] = {}
    for index, (split, rows) in enumerate(_sample_split_rows(data).items()):
        style: Style = {"s": 10, "alpha": 0.4} if split == "train" else {"s": 26, "alpha": 0.85}
        style |= {"color": canvas.get_colour(index), "marker": MARKERS[split], "linewidths": 0}
        handles[split] = axes.scatter(x[rows], y[rows], **style)
    handles["model"] = Line2D([], [], **CURVE_STYLE)
    axes.set(title="Fitted curve", xlabel=wrap_name(column.name), ylabel=wrap_name(task.columns[0]))
    canvas.add_legend(axes, list(handles.values()), list(handles))
    grid = _make_grid(x, 0, points)
    return lambda: [*axes.plot(grid, _predict_grid(predictor, columns, grid)[:, 0], **CURVE_STYLE)]


def _prepare_probability_curves(
    axes: Axes, data: EncodedDataset, predictor: Predictor, columns: list[NumberColumn], points: int
) -> DrawModel:
    (column,) = columns
    x, classes = column.inverse_transform(data.features), data.targets[:, 0].astype(int)
    grid, sample = _make_grid(x, 0.03, points), canvas.sample_indices(len(x))
    colours = _get_class_colours(classes[sample])
    axes.scatter(x[sample], np.full(len(sample), -0.04), c=colours, marker="|")
    axes.set(title="Fitted probabilities", xlabel=wrap_name(column.name), ylabel="probability")
    axes.set_ylim(-0.09, 1.05)
    _add_class_legend(axes, predictor, [])
    return lambda: [
        axes.plot(grid, probability, color=canvas.get_colour(index))[0]
        for index, probability in enumerate(_predict_grid(predictor, columns, grid).T)
    ]


def _prepare_decision_regions(
    axes: Axes, data: EncodedDataset, predictor: Predictor, columns: list[NumberColumn], points: int
) -> DrawModel:
    """Colour each region by its predicted class, blended with white at low probability."""
    x, y = (column.inverse_transform(data.features) for column in columns)
    classes, sample = data.targets[:, 0].astype(int), _sample_split_rows(data)
    for split, rows in sample.items():
        size, edge = (14, "white") if split == "train" else (24, "black")
        style: Style = {"marker": MARKERS[split], "edgecolors": edge, "linewidths": 0.5}
        axes.scatter(x[rows], y[rows], size, _get_class_colours(classes[rows]), **style)
    x_name, y_name = (wrap_name(column.name) for column in columns)
    axes.set(title="Decision regions", xlabel=x_name, ylabel=y_name)
    axes.grid(False)
    _add_class_legend(axes, predictor, list(sample))
    x_grid, y_grid = _make_grid(x, 0.06, points), _make_grid(y, 0.06, points)

    def draw_model() -> list[Artist]:
        outputs = _predict_grid(predictor, columns, *map(np.ravel, np.meshgrid(x_grid, y_grid)))
        predicted, chance = outputs.argmax(axis=1), 1 / outputs.shape[1]
        opacity = 0.08 + 0.3 * (outputs.max(axis=1, keepdims=True) - chance) / (1 - chance)
        image = (1 - opacity * (1 - _get_class_colours(predicted))).reshape(points, points, 3)
        extent = (*x_grid[[0, -1]], *y_grid[[0, -1]])
        artists: list[Artist] = [axes.imshow(image, extent=extent, origin="lower", aspect="auto")]
        for index in np.unique(predicted)[: len(COLOURS)]:
            margin = outputs[:, index] - np.delete(outputs, index, axis=1).max(axis=1)
            margin = margin.reshape(points, points)
            artists.append(axes.contour(x_grid, y_grid, margin, [0], **BOUNDARY_STYLE))
        return artists

    return draw_model


def _make_grid(values: np.ndarray, margin: float, points: int) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    return np.linspace(low - margin * (high - low), high + margin * (high - low), points)


def _predict_grid(
    predictor: Predictor, columns: list[NumberColumn], *values: np.ndarray
) -> np.ndarray:
    table = {column.name: cells for column, cells in zip(columns, values, strict=True)}
    return predictor.predict_outputs(table)


def _sample_split_rows(data: EncodedDataset) -> dict[str, np.ndarray]:
    splits = {split: rows for split, rows in data.splits.items() if len(rows)}
    return {split: rows[canvas.sample_indices(len(rows))] for split, rows in splits.items()}


def _get_class_colours(classes: np.ndarray) -> np.ndarray:
    return np.array(list(map(to_rgb, COLOURS)))[classes % len(COLOURS)]


def _add_class_legend(axes: Axes, predictor: Predictor, splits: list[str]) -> None:
    names = [truncate_name(name, 18) for name in predictor.names[: len(COLOURS)]]
    handles = [Line2D([], [], color=colour, linewidth=6) for colour in COLOURS[: len(names)]]
    hollow: Style = {"linestyle": "", "color": "black", "markerfacecolor": "white"}
    handles += [Line2D([], [], marker=MARKERS[split], **hollow) for split in splits]
    canvas.add_legend(axes, handles, names + splits, wrap_name(predictor.task.columns[0], 18))
