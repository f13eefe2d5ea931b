"""Evaluate a run's model on its splits, or on another labeled table."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnfs_cli.commands.predict import load_model, resolve_read_options
from nnfs_cli.commands.saved_run import evaluate_plan, open_run
from nnfs_cli.data.io.files import open_input_path, read_table
from nnfs_cli.data.table import Table
from nnfs_cli.evaluation.result import EvaluationResult
from nnfs_cli.evaluation.scoring import score_ensemble
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.pipeline.row_filtering import read_weights
from nnfs_cli.preprocessing.encoder import hash_rows
from nnfs_cli.store import RunDirectory
from nnfs_cli.store.evaluation import read_evaluation
from nnfs_cli.store.rows import read_rows
from nnfs_cli.store.run_directory import ROWS
from nnfs_cli.utils.errors import InputError, quote_values, warn


def evaluate_run(directory: RunDirectory, threshold: str | None = None) -> EvaluationResult:
    if directory.has_evaluation:
        return read_evaluation(directory, load_model(directory.path, threshold).task).result
    _, plan, predictor = open_run(directory)
    return evaluate_plan(plan, predictor.with_threshold(threshold))


class LabeledRows(NamedTuple):
    """The rows of a table that have a target, encoded for one model."""

    table: Table
    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    has_unknown_labels: bool


def evaluate_file(
    directory: RunDirectory, path: Path, threshold: str | None = None, overrides: Sequence[str] = ()
) -> EvaluationResult:
    """Score the table at `path`. The training data is loaded only if the run is unfinished."""
    if directory.is_finished:
        predictor = load_model(directory.path, threshold)
    else:
        predictor = open_run(directory).predictor.with_threshold(threshold)
    rows, ensemble = read_labeled_rows(directory, predictor, path, overrides), predictor.ensemble
    if rows.has_unknown_labels:  # the training loss is undefined for unseen classes
        outputs = ensemble.predict_outputs(rows.features)
        predictions = predictor.task.label_predictions(rows.targets, outputs, rows.weights)
    else:
        predictions = score_ensemble(ensemble, rows.features, rows.targets, rows.weights)
    return EvaluationResult({"data": predictions})


def read_labeled_rows(
    directory: RunDirectory, predictor: Predictor, path: Path, overrides: Sequence[str]
) -> LabeledRows:
    """Read and encode `path`. Warn if rows lack a target, or are training rows of the run."""
    encoder, task = predictor.encoder, predictor.encoder.task
    with open_input_path(path) as file:
        options = resolve_read_options(predictor, file, overrides)
        table = encoder.apply_header(read_table(file, *options))
    targets = task.transform(task.parse_targets(table))
    is_unknown = task.find_unknown_labels(table)
    targets[is_unknown] = task.class_count  # the index that `ClassPredictions` reserves
    labeled = np.flatnonzero(~np.isnan(targets).any(axis=1))
    if not len(labeled):
        raise InputError(
            f"{path}  has no value for the target {quote_values(task.columns)}. Use `nnet predict` "
            "for unlabeled rows."
        )
    if len(labeled) < len(table):
        warn(
            "missing_target",
            f"{len(table) - len(labeled):,} of {len(table):,} rows have no target to score.",
        )

    table, targets, weights = table.take_rows(labeled), targets[labeled], np.ones(len(labeled))
    features = predictor.encode_features(table)
    is_train = np.isin(hash_rows(features, targets), read_rows(directory.path / ROWS).train_hashes)
    if is_train.any():
        warn(
            "training_rows_scored",
            f"{is_train.sum():,} of {len(table):,} rows in {path} are training rows, "
            "which biases the score optimistically.",
        )
    if encoder.weight_name and (name := table.find_column_name(encoder.weight_name)):
        weights = read_weights(predictor.read_options.get_cells(table, name))
        if not weights.any():
            raise InputError(
                f"{path}  has 0 in every labeled row of the dataset.weight column {name!r}. At "
                "least one sample weight must be positive."
            )
    return LabeledRows(table, features, targets, weights, bool(is_unknown.any()))
