"""Rank finished runs by validation score, separately for each dataset."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnfs_cli.commands.jobs import hash_rows
from nnfs_cli.commands.saved_run import get_data_fingerprint
from nnfs_cli.config import Config
from nnfs_cli.config.differences import find_differences
from nnfs_cli.evaluation.ranking import compute_costs, get_common_metrics, select_ranking_metrics
from nnfs_cli.metrics.scores import Scores
from nnfs_cli.preprocessing import tasks
from nnfs_cli.reports.experiments import RankedRun, RunComparison
from nnfs_cli.store.rows import read_rows
from nnfs_cli.store.run_directory import METRICS, ROWS, RUNS, RunDirectory, make_corrupt_error
from nnfs_cli.utils.errors import InputError, suggest_choice, warn


@dataclass(frozen=True)
class _RunSummary:
    path: Path
    config: Config
    fingerprint: str
    rows_digest: str  # digest of the validation rows
    scores: Scores  # on the validation rows
    weight_column: str | None  # the sample weights of `scores`


def compare_runs(paths: list[Path], metric: str | None = None) -> list[RunComparison]:
    """Return one comparison per table and target. Empty `paths` means every directory in runs/."""
    if metric and metric not in tasks.METRICS:
        raise InputError(
            f"--metric {metric}  is not a ranking metric. {suggest_choice(metric, tasks.METRICS)}"
        )
    groups: dict[tuple, list[_RunSummary]] = {}
    for run in _read_runs(paths):
        dataset = run.config.dataset
        key = run.fingerprint, dataset.sheet, dataset.task, run.weight_column, *dataset.targets
        groups.setdefault(key, []).append(run)
    if not groups:
        subject = "None of the given paths is" if paths else f"No directory in {RUNS}/ is"
        raise InputError(f"{subject} a finished run. Run `nnet train CONFIG` first.")
    if len(groups) > 1:
        warn(
            "different_data",
            "These runs used different data or targets, or different sample weights, "
            "so each group is ranked separately.",
        )
    return [_rank_runs(runs, metric) for runs in groups.values()]


def _read_runs(paths: list[Path]) -> list[_RunSummary]:
    default_paths = sorted(path for path in RUNS.glob("[!.]*") if path.is_dir())
    runs = []
    for path in {path.resolve(): path for path in paths or default_paths}.values():
        try:
            if (
                directory := RunDirectory.open(path, allow_experiment=not paths)
            ).command == "train":
                runs.append(_read_run(directory))
        except InputError as error:
            warn("run_skipped", f"Skipped {path}: {str(error).removeprefix(f'{path}  ')}")
    return runs


def _read_run(directory: RunDirectory) -> _RunSummary:
    directory.check_finished()
    scores = directory.read_json(METRICS, train=dict).get("validation", {})
    if not (isinstance(scores, dict) and all(map(_is_score, scores.values()))):
        raise make_corrupt_error(directory.path / METRICS)
    fingerprint, folds = get_data_fingerprint(directory), read_rows(directory.path / ROWS).folds
    rows_digest = hash_rows(fingerprint, [fold.validation for fold in folds])
    config = directory.read_config().to_config()
    weight = config.dataset.weight if directory.capabilities.has_weighted_scores else None
    return _RunSummary(directory.path, config, fingerprint, rows_digest, scores, weight)


def _is_score(value: Any) -> bool:
    return value is None or (isinstance(value, int | float) and math.isfinite(value))


def _rank_runs(runs: list[_RunSummary], metric: str | None) -> RunComparison:
    dataset = runs[0].config.dataset
    label = f"{dataset.path.name if dataset.path else dataset.type} ({', '.join(dataset.targets)})"
    label += f", weighted by {runs[0].weight_column}" if runs[0].weight_column else ""
    metrics = select_ranking_metrics(metric, get_common_metrics(*(run.config for run in runs)))
    primary = metrics[0]
    if metric and metric != primary:
        predicate = "share no" if metric == "deviance" else "have no"
        warn(
            "metric_missing",
            f"Runs on {label} {predicate} {metric}, so they are ranked by {primary}.",
        )
    runs = sorted(runs, key=lambda run: compute_costs(run.scores, metrics))
    splits = list(dict.fromkeys(run.rows_digest for run in runs if run.scores))
    if splits[1:]:
        warn(
            "different_rows",
            f"Runs on {label} used different splits, so they were validated on different rows. "
            "Only runs with the same split number are comparable.",
        )
    settings = find_differences([run.config for run in runs])
    ranked_runs = [
        RankedRun(
            rank=None if run.scores.get(primary) is None else index + 1,
            run=str(run.path),
            split=splits.index(run.rows_digest) + 1 if run.scores else None,
            validation=run.scores,
            settings={name: values[index] for name, values in settings.items()},
        )
        for index, run in enumerate(runs)
    ]
    return RunComparison(label, runs[0].fingerprint, metrics, ranked_runs)
