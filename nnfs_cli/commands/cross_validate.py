"""K-fold cross-validation. Each fold fits its preprocessing without its held-out rows."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

import numpy as np
import polars as pl

from nnfs_cli.commands.jobs import DataSource, run_fold
from nnfs_cli.commands.lifecycle import ResumableRun
from nnfs_cli.config import RawConfig
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions
from nnfs_cli.metrics.scores import Scores
from nnfs_cli.model_selection.executors import open_executor
from nnfs_cli.pipeline.plan import Plan, make_plan, resolve_data_settings
from nnfs_cli.reports.experiments import get_defined_scores
from nnfs_cli.store.experiment import create_experiment, read_experiment_config
from nnfs_cli.store.predictions import save_predictions
from nnfs_cli.store.run_directory import METRICS, RECORD, RunDirectory, encode_json
from nnfs_cli.utils.components import to_dict
from nnfs_cli.utils.errors import InputError, JobError

PREDICTIONS = "predictions.csv"
VALIDATION_FRACTION = 0.1  # of a fold's training rows, if `split.validation` is 0


class FoldedTable:
    """The table and each fold's row indices by split. The constructor validates the config."""

    def __init__(self, raw_config: RawConfig, fold_count: int) -> None:
        data_config = resolve_data_settings(raw_config)
        if data_config.split.test_path:  # never read
            raw_config = raw_config.with_value("split.test_path", None)
            data_config = resolve_data_settings(raw_config)
        self.raw_config, self.threads = raw_config, data_config.training.threads
        self.source = DataSource.from_config(data_config)
        self.plan = plan = make_plan(raw_config, self.source.table)
        if plan.config.loss and not plan.data.encoder.task.link.outputs_probabilities:
            # A preset may infer the loss from the rows, but all folds must use the same loss.
            self.raw_config = raw_config.with_defaults({"loss": to_dict(plan.config.loss)})
        # The folds include a random test split, but exclude rows that the data marks as test.
        data, rows = plan.data, np.arange(len(plan.data.targets))
        if data.split.kind == "column" or "test" in self.source.table.parts:
            rows = np.setdiff1d(rows, data.splits["test"])
        self.splits: list[dict[str, np.ndarray]] = []
        folds = data.splitter.draw_folds(rows, fold_count, plan.config.seed, "--folds")
        for train, held_out in folds:
            fold = _split_training_rows(plan, np.setdiff1d(train, data.outlier_rows))
            fold = fold | {"test": held_out}
            self.splits.append({name: data.source_rows[indices] for name, indices in fold.items()})


def _split_training_rows(plan: Plan, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Split validation from `rows` if early stopping, a schedule or a threshold requires it."""
    config = plan.config
    is_monitored = config.schedule and config.schedule.needs_validation
    is_needed = config.training.early_stopping or is_monitored or isinstance(config.threshold, str)
    if config.ensemble or not is_needed:  # an ensemble creates internal folds
        return {"train": rows}
    ratios = config.split.ratios
    fraction = ratios["validation"] / (1 - ratios["test"]) or VALIDATION_FRACTION
    inner_ratios = {"train": 1 - fraction, "validation": fraction, "test": 0.0}
    return plan.data.splitter.split(rows, inner_ratios, config.seed)


def _summarize_scores(folds: list[Scores]) -> dict[str, Any]:
    """Return metrics.json: each score's mean and sample `std` over the `folds` that define it."""
    defined = {name: get_defined_scores(folds, name) for name in folds[0]}
    mean = {name: fmean(scores) if scores else None for name, scores in defined.items()}
    std = {name: stdev(scores) if scores[1:] else None for name, scores in defined.items()}
    return {"folds": folds, "mean": mean, "std": std}


@dataclass
class CrossValidation(ResumableRun):
    folds: FoldedTable

    @classmethod
    def from_config(cls, raw_config: RawConfig, fold_count: int) -> Self:
        return cls(FoldedTable(raw_config, fold_count))

    @classmethod
    def from_directory(cls, directory: RunDirectory) -> Self:
        raw_config = read_experiment_config(directory)
        folds = FoldedTable(raw_config, directory.read_json(RECORD, folds=int)["folds"])
        directory.check_fingerprint(folds.source.table)
        return cls(folds)

    def _connect_workers(self, address: str | None, stack: ExitStack) -> None:
        self.executor = stack.enter_context(open_executor(address, self.folds.threads))

    def _create_directory(self, raw_config: RawConfig, path: Path | None) -> RunDirectory:
        folds = self.folds
        return create_experiment("cv", path, raw_config, folds.plan, folds=len(folds.splits))

    def run_folds(self, on_fold: Callable[[int, Scores], None]) -> dict[str, Any]:
        """Train every fold, call `on_fold(number, scores)` after each fold, and write results."""
        folds = self.folds
        pending = {
            self.executor.submit(run_fold, folds.source, folds.raw_config, splits): number
            for number, splits in enumerate(folds.splits, 1)
        }
        results: dict[int, LabeledPredictions] = {}
        scores: dict[int, Scores] = {}
        while pending:
            for future in sorted(self.executor.wait(pending), key=pending.__getitem__):
                number = pending.pop(future)
                try:
                    results[number] = future.result()
                except (InputError, JobError) as error:
                    error.add_note(f"The error occurred in fold {number} of {len(folds.splits)}.")
                    raise
                scores[number] = results[number].get_metrics()
                on_fold(number, scores[number])

        predictions = pl.concat(self._build_predictions(*fold) for fold in results.items())
        save_predictions([predictions.sort("row")], self.directory.path / PREDICTIONS)
        summary = _summarize_scores([scores[number] for number in sorted(scores)])
        self._save_warnings()
        self.directory.write_file(METRICS, encode_json(summary))
        return summary

    def _build_predictions(self, number: int, result: LabeledPredictions) -> pl.DataFrame:
        """Return a fold's held-out rows: identifiers, targets and the columns of `nnet predict`."""
        data, frame = self.folds.plan.data, self.folds.source.table.frame
        task, rows = data.encoder.task, self.folds.splits[number - 1]["test"]
        targets = (frame[name].gather(rows) for name in task.columns)
        actual = task.name_target_columns("actual", targets)
        identifiers = {"row": rows + 1, "fold": np.full(len(rows), number)}
        for name in data.encoder.identifier_columns:
            identifiers[name] = frame[name].gather(rows).to_numpy()
        task = replace(task, threshold=result.get_metrics().get("threshold"))  # per fold
        return pl.DataFrame(identifiers | actual | task.build_prediction_columns(result.outputs))
