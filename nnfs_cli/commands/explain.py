"""Permutation importance and partial dependence of a run's columns, or one row's SHAP values."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnfs_cli.commands.evaluate import read_labeled_rows
from nnfs_cli.commands.predict import load_model, resolve_read_options
from nnfs_cli.commands.saved_run import open_run
from nnfs_cli.data.io.files import open_input_path, read_chunks
from nnfs_cli.data.table import Table
from nnfs_cli.inspection.attributions import RowAttributions, attribute_row
from nnfs_cli.inspection.permutation_importance import MAX_ROWS, ColumnInspector, Importance
from nnfs_cli.inspection.term_importance import TermImportance, rank_terms
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.preprocessing.columns import TextColumn
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.columns.image import NO_ATTRIBUTIONS_MESSAGE
from nnfs_cli.preprocessing.columns.numeric import NumericColumnBase
from nnfs_cli.reports.figures.attributions import plot_waterfalls
from nnfs_cli.reports.figures.importance import plot_importances, plot_partial_dependence
from nnfs_cli.reports.html import DEPENDENCE_FILE, IMPORTANCE_FILE
from nnfs_cli.store import RunDirectory
from nnfs_cli.store.run_directory import write_file
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT
from nnfs_cli.utils.errors import InputError, format_count

MAX_DEPENDENCE_COLUMNS = 6


class Explanation(NamedTuple):
    inspector: ColumnInspector
    importances: list[Importance]
    top_terms: dict[str, TermImportance]  # by text column
    figures: list[Path]


def explain_run(
    directory: RunDirectory,
    output_directory: Path | None = None,
    data_path: Path | None = None,
    overrides: Sequence[str] = (),
) -> Explanation:
    """Inspect the model on the labeled table at `data_path`, or else on held-out rows."""
    directory.check_finished()  # further training would make the figures stale
    config = directory.read_config().to_partial_config()
    if config.dataset.requires_images:
        raise InputError(NO_ATTRIBUTIONS_MESSAGE)
    if data_path:
        inspector, table, text_rows = _inspect_file(directory, data_path, overrides, config.seed)
    else:
        table, plan, predictor = open_run(directory)
        inspector = ColumnInspector.from_dataset(plan.data, predictor.ensemble, config.seed)
        text_rows = plan.data.source_rows[plan.data.splits["train"]]
    importances = inspector.compute_importances()
    columns = [importance.column for importance in importances]
    terms = {
        column.name: rank_terms(column, inspector.encoder.task, table, text_rows)
        for column in columns
        if isinstance(column, TextColumn)
    }
    if data_path:
        columns = [column for column in columns if _has_enough_values(column, inspector.features)]
    dependences = [
        inspector.compute_dependence(column, terms.get(column.name))
        for column in columns[:MAX_DEPENDENCE_COLUMNS]
    ]
    plots = {
        IMPORTANCE_FILE: plot_importances(inspector, importances),
        DEPENDENCE_FILE: plot_partial_dependence(inspector, dependences),
    }
    destination = output_directory or directory.path
    figures = [write_file(destination / name, plot.render()) for name, plot in plots.items()]
    return Explanation(inspector, importances, terms, figures)


def _inspect_file(
    directory: RunDirectory, path: Path, overrides: Sequence[str], seed: int
) -> tuple[ColumnInspector, Table, np.ndarray]:
    """Return an inspector of rows sampled from `path`, the table, and its positive-weight rows."""
    predictor = load_model(directory.path)
    data, encoder = read_labeled_rows(directory, predictor, path, overrides), predictor.encoder
    rows = np.flatnonzero(data.weights)
    sample = np.random.default_rng(seed).permutation(rows)[:MAX_ROWS]
    features, targets, weights = data.features[sample], data.targets[sample], data.weights[sample]
    if len(rows) < MIN_ROW_COUNT or not any(
        _has_enough_values(c, features) for c in encoder.columns
    ):
        raise InputError(
            f"{path}  has {format_count(len(rows), 'labeled row')}, but permutation importance "
            f"requires at least {MIN_ROW_COUNT} with values in the same input column. Add rows, or "
            "explain one row with --row N."
        )
    arrays = features, targets, weights, None, features
    return ColumnInspector(predictor.ensemble, encoder, "data", *arrays), data.table, rows


def _has_enough_values(column: Column, features: np.ndarray) -> bool:
    """Return True unless numeric `column` has under `MIN_ROW_COUNT` values in `features`.

    With fewer values, the partial dependence grid would disclose individual rows.
    """
    if not isinstance(column, NumericColumnBase):
        return True
    return len(column.decode_observed_values(features)) >= MIN_ROW_COUNT


def explain_row(
    run: Path,
    data: Path,
    row: int,
    output_directory: Path | None = None,
    overrides: Sequence[str] = (),
) -> tuple[list[RowAttributions], Path]:
    """Return the attributions of `row` and their figure's path. `run` may be a model file."""
    predictor = load_model(run, needs_background=True)
    table = _read_row(predictor, data, row, overrides)
    attributions = attribute_row(
        predictor.build_explainer(), table, predictor.encode_features(table)
    )
    destination = output_directory or (run if run.is_dir() else run.parent)
    image = plot_waterfalls(row, attributions).render()
    return attributions, write_file(destination / f"row_{row}.png", image)


def _read_row(predictor: Predictor, path: Path, row: int, overrides: Sequence[str]) -> Table:
    """Read data row `row` of `path`, numbered from 1 as in `nnet predict`."""
    if row < 1:
        raise InputError(f"--row is {row}, but must be at least 1.")
    offset = 0
    with open_input_path(path) as file:
        for chunk in read_chunks(file, *resolve_read_options(predictor, file, overrides)):
            if row <= offset + len(chunk):
                return predictor.encoder.apply_header(chunk).take_rows(np.array([row - offset - 1]))
            offset += len(chunk)
    raise InputError(f"--row is {row}, but {path} has only {format_count(offset, 'row')} of data.")
