"""Render the figures that apply to a run, and its HTML report."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nnfs_cli.commands import saved_run
from nnfs_cli.commands.saved_run import SavedRun
from nnfs_cli.config.differences import find_differences
from nnfs_cli.evaluation.scoring import get_split_rows
from nnfs_cli.inspection.attributions import MAX_ROWS, attribute_sample
from nnfs_cli.inspection.layer_statistics import LayerStatistics, compute_layer_statistics
from nnfs_cli.pipeline import snapshots
from nnfs_cli.pipeline.plan import Plan
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.tasks import TASKS
from nnfs_cli.reports import run_figures, worst_rows
from nnfs_cli.reports.experiments import format_settings
from nnfs_cli.reports.figures.attributions import plot_shap_summary
from nnfs_cli.reports.figures.canvas import ImageFormat, get_file_name
from nnfs_cli.reports.figures.curves import Curves, plot_curve_files
from nnfs_cli.reports.html import ATTRIBUTIONS_FILE
from nnfs_cli.reports.run_report import render_run_report, select_report_figures
from nnfs_cli.reports.text import escape_controls, truncate_name
from nnfs_cli.store import RunDirectory, load
from nnfs_cli.store.evaluation import read_evaluation
from nnfs_cli.store.history import create_empty_history, read_history
from nnfs_cli.store.migrations import migrate_config
from nnfs_cli.store.run_directory import CONFIG, HISTORY, SNAPSHOTS, write_file
from nnfs_cli.store.snapshots import read_snapshots
from nnfs_cli.utils.errors import InputError, quote_argument, warn

OutputFiles = Iterator[tuple[str, bytes]]  # file names with their content
LABEL_WIDTH, MAX_LABEL_LENGTH = 60, 150  # characters


def plot_runs(
    directories: list[RunDirectory],
    output_directory: Path | None = None,
    keep: Sequence[str] = (),
    image_format: ImageFormat = "png",
    animate: bool = False,
    data_path: Path | None = None,
) -> Iterator[Path]:
    """Write a run's figures and report, or several runs' overlaid curves. Yield each path."""
    if keep and directories[1:]:
        raise InputError(f"--keep requires exactly one run directory, got {len(directories)}.")
    if data_path and directories[1:]:
        raise InputError(f"--data requires exactly one run directory, got {len(directories)}.")
    if animate and directories[1:]:
        raise InputError(f"--animate requires exactly one run directory, got {len(directories)}.")
    destination = output_directory or directories[0].path
    if destination.suffix.lower() in (".png", ".svg", ".gif") and not destination.is_dir():
        raise InputError(
            f"--out {destination}  is a file path, but must be a directory. "
            "To select the image format, pass --format svg or --format png."
        )
    if directories[1:]:
        images = _render_overlay(directories, image_format)
    else:
        images = _render_run(directories[0], keep, animate, data_path, image_format)
    for name, content in images:
        yield write_file(destination / get_file_name(name, content), content)


def inspect_first_member(plan: Plan, predictor: Predictor) -> LayerStatistics:
    data, rows = plan.data, plan.folds[0].train
    untrained = plan.members[0].create_model(data.encoder)
    untrained.prepare_network(untrained.network.create_loader(plan.select_examples(rows)))
    return compute_layer_statistics(data, rows, predictor.ensemble.members[0], untrained)


def _render_run(
    directory: RunDirectory,
    keep: Sequence[str],
    animate: bool,
    data_path: Path | None,
    image_format: ImageFormat,
) -> OutputFiles:
    if animate:
        directory.check_finished()
    try:
        run = _open_source(directory, data_path, is_required=bool(keep or animate or data_path))
    except InputError as error:
        for name, plot in plot_curve_files([_read_curves(directory)]).items():
            yield name, plot.render(image_format)
        error.add_note("Only the curves could be drawn.")
        raise
    kept_columns = worst_rows.resolve_kept_columns(run.table, keep) if run else []
    if run and animate:
        yield "learning.gif", _render_animation(directory, run.plan, run.predictor)
    yield from _render_report(directory, run, kept_columns, image_format)


def _open_source(
    directory: RunDirectory, data_path: Path | None, is_required: bool
) -> SavedRun | None:
    """Restore the run. If its data is unavailable and not `is_required`, warn and return None."""
    try:
        table = saved_run.load_training_table(directory, data_path, directory.has_evaluation)
    except InputError as error:
        if is_required or not directory.has_evaluation:
            raise
        warn(
            "source_unavailable",
            "Skipped the figures that require input rows. To draw them, pass an unchanged copy of "
            f"the training data as --data FILE. Cause: {error}",
            redacted="Skipped the figures that require input rows.",
        )
        return None
    return saved_run.restore_run(directory, table)


def _render_report(
    directory: RunDirectory, run: SavedRun | None, keep: list[str], image_format: ImageFormat
) -> OutputFiles:
    predictor = run.predictor if run else load(directory.path)
    if run and not directory.has_evaluation:
        evaluation = saved_run.compute_evaluation(run)
    else:
        evaluation = read_evaluation(directory, predictor.task)
    result, attributions, cells = evaluation.result, None, {}
    figures = plot_curve_files([_read_curves(directory)])
    if run:
        data = run.plan.data
        inputs = saved_run.get_evaluation_inputs(run.plan)
        rows = get_split_rows(inputs, predictor.ensemble)[result.main_split]
        worst_indices = data.source_rows[rows[worst_rows.find_worst_rows(result)]]
        cells = worst_rows.read_kept_cells(run.table, worst_indices, keep)
        figures.update(run_figures.draw_forecast_figures(run.table, data, rows, predictor, result))
        figures.update(run_figures.draw_input_figures(data, rows, predictor, result))
        figures.update(run_figures.draw_layer_figures(inspect_first_member(run.plan, predictor)))
        if predictor.encoder.supports_column_inspection:
            sample = np.random.default_rng(0).permutation(rows)[:MAX_ROWS]
            attributions = attribute_sample(predictor.build_explainer(), data.features[sample])
    figures.update(run_figures.draw_result_figures(predictor, result))
    if attributions:
        figures[ATTRIBUTIONS_FILE] = plot_shap_summary(result.main_split, attributions)
    images = {name: plot.render(image_format) for name, plot in figures.items()}
    yield from images.items()

    config = migrate_config(directory.read_config()).to_config()
    selected = select_report_figures(
        images, config, predictor.encoder, result, attributions, keep, image_format
    )
    locations = evaluation.worst_row_locations
    worst_table = worst_rows.tabulate_worst_rows(predictor.task, result, locations, cells)
    yield "report.html", render_run_report(directory, config, evaluation, selected, worst_table)


def _render_animation(directory: RunDirectory, plan: Plan, predictor: Predictor) -> bytes:
    from nnfs_cli.reports.figures.animation import render_learning_gif

    if problem := snapshots.find_animation_problem(plan.config, predictor.encoder):
        raise InputError(f"{directory.path}  cannot be animated: --animate {problem}, and retrain.")
    if not snapshots.resolve_snapshot_count(plan.config, predictor.encoder):
        config_path = quote_argument(directory.path / CONFIG)
        raise InputError(
            f"{directory.path}  stored no snapshots to animate. Retrain with "
            f"`nnet train {config_path} training.snapshots={snapshots.DEFAULT_COUNT}`."
        )
    weights = read_snapshots(directory.path / SNAPSHOTS, predictor.ensemble.members[0].model)
    return render_learning_gif(plan.data, predictor, weights, _read_curves(directory))


def _render_overlay(directories: list[RunDirectory], image_format: ImageFormat) -> OutputFiles:
    if len(set(map(saved_run.get_data_fingerprint, directories))) > 1:
        warn(
            "different_data",
            "These runs trained on different data, so their curves may not be comparable.",
        )
    curves = list(map(_read_curves, directories, _make_labels(directories)))
    for name, plot in plot_curve_files(curves).items():
        yield f"overlay_{name}", plot.render(image_format)


def _make_labels(directories: list[RunDirectory]) -> list[str]:
    """Label each run by its differing settings, plus its name if they are ambiguous or long."""
    names = [directory.path.resolve().name for directory in directories]
    if len(set(names)) < len(names):
        names = [str(directory.path) for directory in directories]
    try:
        differences = find_differences([run.read_config().to_config() for run in directories])
    except InputError:  # such as an unregistered custom layer, which the curves do not need
        differences = {}
    settings = [{key: values[i] for key, values in differences.items()} for i in range(len(names))]
    texts = [escape_controls(format_settings(run_settings)) for run_settings in settings]
    labels = []
    for name, text in zip(map(escape_controls, names), texts, strict=True):
        if texts.count(text) > 1 or len(text) > MAX_LABEL_LENGTH:
            text = f"{name}: {truncate_name(text, MAX_LABEL_LENGTH)}" if text else name
        labels.append(textwrap.fill(text, LABEL_WIDTH))
    return labels


def _read_curves(directory: RunDirectory, name: str = "") -> Curves:
    """Read the learning curves of `directory`, with `name` as the legend label in an overlay."""
    has_history = directory.is_finished or (directory.path / HISTORY).exists()
    history = read_history(directory) if has_history else create_empty_history()
    task = TASKS.get(str(directory.read_config().to_partial_config().dataset.task))
    is_regression = bool(task and not task.link.outputs_probabilities)
    best_epochs = directory.read_record_list("best_epochs", int | None)
    return Curves(name, history, best_epochs, is_regression, "diverged" in directory.record)
