"""Assemble a run's report.html, excluding figures that disclose columns not in `--keep`."""

from collections.abc import Collection, Mapping

from nnfs_cli.config import Config
from nnfs_cli.data.table import IMAGE
from nnfs_cli.evaluation.result import EvaluationResult
from nnfs_cli.inspection.attributions import SampleAttributions
from nnfs_cli.metrics.labeled_predictions import RegressionPredictions
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.reports import html
from nnfs_cli.reports.figures.attributions import plot_shap_summary, select_top_columns
from nnfs_cli.reports.figures.canvas import ImageFormat, Plot, get_file_name
from nnfs_cli.reports.figures.regression import MAX_TARGETS, plot_binned_predictions
from nnfs_cli.reports.html import ATTRIBUTIONS_FILE, EmbeddedFigure, OmittedFigure, Section
from nnfs_cli.reports.redaction import dump_redacted_config
from nnfs_cli.reports.scores import describe_comparison, tabulate_baselines, tabulate_scores
from nnfs_cli.reports.summary import has_leakage, label_warnings, tabulate_columns, tabulate_details
from nnfs_cli.reports.text import TextTable
from nnfs_cli.store import RunDirectory
from nnfs_cli.store.evaluation import StoredEvaluation
from nnfs_cli.store.stored_warnings import read_warnings
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT
from nnfs_cli.utils.errors import quote_argument


def render_run_report(
    directory: RunDirectory,
    config: Config,
    evaluation: StoredEvaluation,
    figures: dict[str, EmbeddedFigure | OmittedFigure],
    worst_rows: TextTable,
) -> bytes:
    """Return report.html, with `figures` and any `nnet explain` figures in `directory`."""
    remaining, explain_files = dict(figures), (html.IMPORTANCE_FILE, html.DEPENDENCE_FILE)
    for name in explain_files:
        if (path := directory.path / name).exists():
            remaining[name] = EmbeddedFigure(name, path.read_bytes())

    def pop_figures(*names: str) -> list[EmbeddedFigure | OmittedFigure]:
        return [remaining.pop(name) for name in names if name in remaining]

    result = evaluation.result
    columns = tabulate_columns(directory.read_column_summaries())
    layer_files = "filters.png", "gradients.png", "weights.png", "activations.png"
    sections = [
        Section("Errors", [worst_rows], pop_figures("mistakes.png")),
        Section("Data", [columns], pop_figures(ATTRIBUTIONS_FILE, *explain_files)),
        Section("Training", [], pop_figures("loss.png", "accuracy.png")),
        Section("Network", [], pop_figures("network.png", *layer_files)),
    ]
    tables = [tabulate_baselines(result), tabulate_scores(result), *tabulate_details(result)]
    warnings = read_warnings(directory)
    return html.render_html(
        directory.path.resolve().name + ("" if directory.is_finished else " (unfinished)"),
        label_warnings(warnings),
        describe_comparison(result, has_leakage(warnings)),
        evaluation.description,
        [Section("Results", tables, pop_figures(*remaining)), *sections],
        dump_redacted_config(config),
    ).encode()


def select_report_figures(
    images: Mapping[str, bytes],
    config: Config,
    encoder: Encoder,
    result: EvaluationResult,
    attributions: SampleAttributions | None,
    keep: Collection[str],
    image_format: ImageFormat,
) -> dict[str, EmbeddedFigure | OmittedFigure]:
    """Return the figures to embed, by file name. If one of `images` would disclose a column not in
    `keep`, substitute its aggregated version or an `OmittedFigure`."""
    row_columns = _map_figures_to_columns(config, encoder, result, attributions)
    is_public = config.dataset.type and not config.split.paths
    figures: dict[str, EmbeddedFigure | OmittedFigure] = {}
    for name, content in images.items():
        columns = row_columns.get(name, [])
        if is_public or set(columns) <= set(keep):
            figures[name] = EmbeddedFigure(name, content)
        elif plot := _plot_aggregated_figure(name, result, attributions):
            figures[name] = EmbeddedFigure(name, plot.render(image_format), is_aggregated=True)
        else:
            options = " ".join(f"--keep {quote_argument(column)}" for column in columns)
            figures[name] = OmittedFigure(get_file_name(name, content), options)
    return figures


def _map_figures_to_columns(
    config: Config,
    encoder: Encoder,
    result: EvaluationResult,
    attributions: SampleAttributions | None,
) -> dict[str, list[str]]:
    """Map each figure's file name to the columns it discloses per row, except class labels."""
    is_regression = isinstance(result.main_predictions, RegressionPredictions)
    targets = list(encoder.task.columns) if is_regression else []
    inputs = [column.name for column in encoder.columns]
    top_columns = select_top_columns(attributions) if attributions else ()
    return {
        "predictions.png": targets[:MAX_TARGETS],
        "forecast.png": [str(config.split.column), *targets[:MAX_TARGETS]],
        "fit.png": [*inputs, *targets],
        "regions.png": inputs,
        "mistakes.png": [IMAGE, *targets],
        ATTRIBUTIONS_FILE: [inputs[index] for index in top_columns],
    }


def _plot_aggregated_figure(
    name: str, result: EvaluationResult, attributions: SampleAttributions | None
) -> Plot | None:
    """Return the figure `name` drawn from group means, or None if it cannot be aggregated."""
    predictions = result.main_predictions
    if name == "predictions.png" and isinstance(predictions, RegressionPredictions):
        has_enough_rows = (predictions.weights > 0).sum() >= MIN_ROW_COUNT
        return plot_binned_predictions(result.main_label, predictions) if has_enough_rows else None
    if name == ATTRIBUTIONS_FILE and attributions and len(attributions.features) >= MIN_ROW_COUNT:
        return plot_shap_summary(result.main_split, attributions, is_aggregated=True)
    return None
