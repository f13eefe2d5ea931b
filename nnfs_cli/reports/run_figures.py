"""Draw the figures of one run: from its predictions and its model, or from its input rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnfs_cli.data.table import Table
from nnfs_cli.evaluation.result import EvaluationResult
from nnfs_cli.inspection.layer_statistics import LayerStatistics
from nnfs_cli.metrics.labeled_predictions import (
    ClassPredictions,
    MultilabelPredictions,
    RegressionPredictions,
)
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.columns import DateColumn
from nnfs_cli.preprocessing.columns.fitting import infer_column_type
from nnfs_cli.preprocessing.drift import DriftCollector
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.reports.figures import classification, images, inputs, network, regression
from nnfs_cli.reports.figures.canvas import Plot
from nnfs_cli.reports.figures.forecast import COVERAGE, TimeAxis, plot_forecast
from nnfs_cli.reports.scores import select_threshold_split
from nnfs_cli.utils.errors import InputError

Figures = Iterator[tuple[str, Plot]]  # file names with their plots


def draw_result_figures(predictor: Predictor, result: EvaluationResult) -> Figures:
    """Yield the figures of `predictor` and `result` that require no input rows."""
    split, predictions = result.main_label, result.main_predictions
    if isinstance(predictions, RegressionPredictions):
        yield "predictions.png", regression.plot_predictions(split, predictions)
    if isinstance(predictions, ClassPredictions):
        yield "confusion.png", classification.plot_confusion_matrix(split, predictions)
        if len(predictions.output_names) == 2 and predictions.count_confusions().actual.all():
            yield "roc.png", classification.plot_roc_curve(split, predictions)
            yield "precision_recall.png", classification.plot_precision_recall(split, predictions)
        if rows := select_threshold_split(result):
            yield "thresholds.png", classification.plot_thresholds(*rows)
    if isinstance(predictions, ClassPredictions | MultilabelPredictions):
        yield "reliability.png", classification.plot_calibration_curve(split, predictions)
    yield "network.png", network.plot_network(predictor)
    if (shape := predictor.encoder.shape).is_image:
        model = predictor.ensemble.members[0].model
        if (weights := images.get_first_layer_filters(model, shape.dimensions)) is not None:
            yield "filters.png", images.plot_filters(weights)


def draw_input_figures(
    data: EncodedDataset, rows: np.ndarray, predictor: Predictor, result: EvaluationResult
) -> Figures:
    """Yield the figures that show inputs. `rows` are the main split's indices in `data`."""
    split, predictions = result.main_label, result.main_predictions
    input_count = len(inputs.get_numeric_inputs(predictor.encoder))
    output_count = len(predictions.output_names)
    is_classification = isinstance(predictions, ClassPredictions)
    is_regression = isinstance(predictions, RegressionPredictions)
    if input_count == 1 and (is_classification or (is_regression and output_count == 1)):
        yield "fit.png", inputs.plot_model_fit(data, predictor)
    if input_count == 2 and is_classification:
        yield "regions.png", inputs.plot_model_fit(data, predictor)
    shape = predictor.encoder.shape
    if shape.is_image and len(errors := images.rank_errors(predictions)):
        pixels = data.features[rows[errors[: images.MAX_ERRORS]]].reshape(-1, *shape.dimensions)
        yield "mistakes.png", images.plot_errors(split, predictions, errors, pixels)


def draw_layer_figures(statistics: LayerStatistics) -> Figures:
    if statistics.weights:
        yield "weights.png", network.plot_weights(statistics)
        yield "gradients.png", network.plot_gradients(statistics)
    if statistics.activations:
        yield "activations.png", network.plot_activations(statistics)


def draw_forecast_figures(
    table: Table,
    data: EncodedDataset,
    rows: np.ndarray,
    predictor: Predictor,
    result: EvaluationResult,
) -> Figures:
    """Yield forecast.png for a time split. `rows` are the main split's indices in `data`."""
    predictions = result.main_predictions
    if data.split.kind != "time" or not isinstance(predictions, RegressionPredictions):
        return
    name = str(data.split.column)
    column_type = infer_column_type(data.dataset.get_cells(table, name)).column_type
    time_axis = TimeAxis(name, data.splitter.keys[rows], column_type == DateColumn.type_name)
    split_table = table.take_rows(data.source_rows[rows])
    # Parse the targets again: inverse scaling can round a 0 to just below a bound of 0.
    predictions = replace(predictions, targets=predictor.task.parse_targets(split_table))
    # The other splits calibrate the intervals, so their coverage would be biased.
    bounds = _predict_bounds(predictor, split_table) if result.main_split == "test" else None
    yield "forecast.png", plot_forecast(result.main_label, predictions, time_axis, bounds)


def _predict_bounds(predictor: Predictor, table: Table) -> np.ndarray | None:
    """Return the lower and upper interval bounds, as `nnet predict` computes them."""
    task = predictor.task
    try:  # discard drift, which is expected in later dates
        frame = predictor.predict_frame(table, interval=COVERAGE, drift=DriftCollector())
    except InputError:  # too few rows were held out
        return None
    sides = (task.name_target_columns(side, task.columns) for side in ("lower", "upper"))
    return np.array([[frame.get_column(name) for name in side] for side in sides]).swapaxes(1, 2)
