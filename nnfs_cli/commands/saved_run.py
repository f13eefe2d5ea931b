"""Restore a run's plan and its current model from the run directory.

Rows are encoded by the stored encoder, so later changes to preprocessing have no effect.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.settings import SYNTHETIC_DATASETS
from nnfs_cli.data.table import Table
from nnfs_cli.evaluation.result import EvaluationResult, evaluate_predictor
from nnfs_cli.evaluation.scoring import EvaluationInputs, get_split_rows
from nnfs_cli.inspection.background import synthesize_background
from nnfs_cli.pipeline.fit import Fit, compute_threshold_curve
from nnfs_cli.pipeline.plan import Plan, plan_members
from nnfs_cli.pipeline.predictor import Predictor
from nnfs_cli.pipeline.preparation import prepare_dataset, restore_dataset
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.reports.summary import describe_data, describe_network
from nnfs_cli.reports.worst_rows import find_worst_rows, format_location
from nnfs_cli.store import RunDirectory, load
from nnfs_cli.store.checkpoint import read_checkpoint
from nnfs_cli.store.evaluation import StoredEvaluation
from nnfs_cli.store.migrations import migrate_config, migrate_dataset, migrate_refitted_encoder
from nnfs_cli.store.rows import read_rows, restore_folds
from nnfs_cli.store.run_directory import ROWS, make_corrupt_error
from nnfs_cli.utils.errors import InputError, warn


class SavedRun(NamedTuple):
    table: Table
    plan: Plan
    predictor: Predictor


def get_evaluation_inputs(plan: Plan) -> EvaluationInputs:
    return EvaluationInputs(
        data=plan.data,
        folds=[(fold.train, fold.validation) for fold in plan.folds],
        validation_outliers=plan.validation_outliers,
        loss=plan.config.loss,
        has_early_stopping=bool(plan.config.training.early_stopping),
        has_preset=bool(plan.preset),
        is_blend=plan.config.base_learner_count > 1,
    )


def evaluate_plan(plan: Plan, predictor: Predictor) -> EvaluationResult:
    return evaluate_predictor(get_evaluation_inputs(plan), predictor)


def describe_plan(plan: Plan) -> str:
    network = describe_network(plan.config, plan.data.encoder, plan.folds, plan.preset)
    return " ".join([*describe_data(plan.data), network])


def compute_evaluation(run: SavedRun) -> StoredEvaluation:
    """Score every split of `run`, and collect the source table details that reports require."""
    table, plan, predictor = run
    result = evaluate_plan(plan, predictor)
    rows = get_split_rows(get_evaluation_inputs(plan), predictor.ensemble)
    worst_rows = plan.data.source_rows[rows[result.main_split][find_worst_rows(result)]]
    return StoredEvaluation(
        result=result,
        targets={split: plan.data.targets[indices] for split, indices in rows.items()},
        description=describe_plan(plan),
        worst_row_locations=[format_location(table, row) for row in worst_rows],
    )


def open_run(directory: RunDirectory) -> SavedRun:
    """Return the training data and the final model, or the last checkpoint's if unfinished."""
    return restore_run(directory, load_training_table(directory))


def restore_run(directory: RunDirectory, table: Table) -> SavedRun:
    if not directory.is_finished:
        fit, _ = resume_fit(directory, table)
        warn(
            "unfinished_run",
            f"{directory.path} is unfinished, so the model is from {fit.fraction_done:.0%} of "
            f"training. {directory.resume_hint}",
        )
        return SavedRun(table, fit.plan, fit.build_predictor())
    predictor = load(directory.path)
    plan = _restore_plan(directory, table, predictor.encoder)
    ensemble = restore_folds(directory, predictor.ensemble, plan.folds, plan.data.features)
    predictor.ensemble = ensemble
    if not predictor.threshold_curve:
        predictor.threshold_curve = compute_threshold_curve(plan.data, ensemble)
    if predictor.background is None:
        predictor.background = synthesize_background(plan.data)
    return SavedRun(table, plan, predictor)


def resume_fit(directory: RunDirectory, table: Table) -> tuple[Fit, float]:
    """Return the `Fit` restored from the last checkpoint, if any, and the seconds trained."""
    checkpoint = read_checkpoint(directory)
    plan = _restore_plan(directory, table, checkpoint.encoder if checkpoint else None)
    fit = Fit(plan, cross_stopping=not checkpoint or checkpoint.has_cross_stopping)
    if checkpoint:
        fit.restore_state(checkpoint.state)
    return fit, checkpoint.seconds if checkpoint else 0.0


def load_training_table(
    directory: RunDirectory, data_path: Path | None = None, allow_appended: bool = False
) -> Table:
    """Reload the run's table, from `data_path` if set. Raise InputError if the data changed."""
    directory.check_not_diverged()
    raw_config = directory.read_config()
    config = raw_config.to_partial_config()
    if data_path and config.dataset.type:
        raise InputError(
            f"--data is {data_path}, but {directory.path} trained on the built-in dataset "
            f"{config.dataset.type}. Remove --data."
        )
    dataset = replace(config.dataset, path=data_path) if data_path else config.dataset
    is_raw = directory.capabilities.reads_raw_tables
    try:
        table = load_dataset(dataset, config.split, config.seed, is_raw)
    except InputError as error:
        error.add_note(f"If the run's data has moved, set its path in {raw_config.name}.")
        raise
    if not _matches_row_hashes(directory, table, allow_appended):
        directory.check_fingerprint(table)
    return table


def get_data_fingerprint(directory: RunDirectory) -> str:
    """Return the data fingerprint, recomputed for synthetic data, as older runs did not round."""
    with suppress(InputError):
        if directory.read_config().to_partial_config().dataset.type in SYNTHETIC_DATASETS:
            return load_training_table(directory).fingerprint
    return directory.record["fingerprint"]


def _matches_row_hashes(directory: RunDirectory, table: Table, allow_appended: bool) -> bool:
    """Return True if the fingerprint of `table` differs, but its training row hashes match.

    All hashes must equal the stored hashes for a table with appended rows. Over half must for a
    synthetic table, whose floating-point rounding depends on the platform.
    """
    if not (table.is_computed or allow_appended) or directory.matches_fingerprint(table):
        return False
    rows = read_rows(directory.path / ROWS)
    if table.is_computed and len(rows.source_rows) != len(table):
        return False
    saved = load(directory.path) if directory.is_finished else read_checkpoint(directory)
    try:
        data = _restore_plan(directory, table, saved.encoder if saved else None).data
    except InputError:
        return False
    is_match = data.row_hashes[data.splits["train"]] == rows.train_hashes
    return bool(is_match.mean() > 0.5 if table.is_computed else is_match.all())


def _restore_plan(directory: RunDirectory, table: Table, encoder: Encoder | None) -> Plan:
    raw_config, rows = directory.read_config(), read_rows(directory.path / ROWS)
    config, record = migrate_config(raw_config).to_config(), directory.record
    if rows.source_rows[-1] >= len(table):
        raise make_corrupt_error(directory.path / ROWS)
    fold_count = max(sum(len(fold.validation) > 0 for fold in rows.folds), 1)
    if fold_count != (config.ensemble.folds if config.ensemble else 1):
        problem = "has changed since the run was started. Revert the change."
        raise raw_config.make_error({("ensemble",): problem})
    if not (config.layers and config.loss):
        key = "loss" if config.layers else "layers"
        raise raw_config.make_error({(key,): "is missing. Restore the key."})
    dataset, split, dtype = config.dataset, config.split, config.training.precision
    if encoder is None:
        settings = migrate_dataset(dataset, record), split, config.preprocess, config.seed
        splits = {name: rows.source_rows[indices] for name, indices in rows.splits.items()}
        encoder = prepare_dataset(
            table, *settings, splits=splits, dtype=dtype, hints=config.task_hints
        ).encoder
        encoder = migrate_refitted_encoder(encoder, table, splits["train"], config, record)
    summaries = directory.read_column_summaries()
    data = restore_dataset(
        table, dataset, split, encoder, rows.source_rows, rows.splits, summaries, dtype
    )
    return plan_members(config, data, rows.folds, record.get("preset"))
