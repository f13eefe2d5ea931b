"""Tables of folds, trials and compared runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnfs_cli.config.differences import abbreviate_keys
from nnfs_cli.config.loading import format_value
from nnfs_cli.metrics.scores import Scores
from nnfs_cli.reports.scores import METRIC_NAMES, format_metric, format_scores
from nnfs_cli.reports.text import TextTable
from nnfs_cli.store.trial import Trial

MAX_TRIALS = 10


def format_settings(values: dict[str, Any]) -> str:
    """Format `values` as command-line overrides with abbreviated keys."""
    names = abbreviate_keys(values)
    return " ".join(f"{names[key]}={format_value(value)}" for key, value in values.items())


def get_defined_scores(folds: list[Scores], name: str) -> list[float]:
    return [score for fold in folds if (score := fold[name]) is not None]


def tabulate_folds(folds: list[Scores], mean: Scores, std: Scores, metrics: list[str]) -> TextTable:
    rows = []
    for name in metrics:
        defined = get_defined_scores(folds, name)
        statistics = mean[name], std[name], min(defined, default=None), max(defined, default=None)
        suffix = f" ({len(defined)} of {len(folds)} folds)" if len(defined) < len(folds) else ""
        rows.append([METRIC_NAMES[name] + suffix, *(format_metric(name, f) for f in statistics)])
    title = f"Held-out scores over {len(folds)} folds"
    return TextTable(title, ["", "mean", "std", "min", "max"], rows)


def format_trial(trial: Trial, metrics: list[str]) -> str:
    result = format_scores(trial.scores, metrics) if trial.scores else trial.status
    return f"Trial {trial.number}: {result}  {format_settings(trial.values)}"


def tabulate_trials(ranked: list[Trial], metrics: list[str], width: int) -> TextTable:
    """Tabulate the best trials of `ranked`. Merge the settings columns if `width` is exceeded."""
    best = ranked[:MAX_TRIALS]
    header = ["trial", *(METRIC_NAMES[name] for name in metrics)]
    scores = [[str(trial.number), *_format_score_cells(trial, metrics)] for trial in best]
    title = f"Best trials by validation {METRIC_NAMES[metrics[0]]}"

    names = list(abbreviate_keys(best[0].values).values())
    values = [list(map(format_value, trial.values.values())) for trial in best]
    rows = [[*left, *right] for left, right in zip(scores, values, strict=True)]
    widths = [max(map(len, column)) for column in zip([*header, *names], *rows, strict=True)]
    if sum(widths) + 2 * len(widths) <= width and max(widths) <= 32:
        return TextTable(title, [*header, *names], rows, text_columns=0)
    best = best[: MAX_TRIALS // 2]  # since each row now spans several lines
    rows = [[*left, format_settings(t.values)] for left, t in zip(scores, best, strict=False)]
    return TextTable(title, [*header, "settings"], rows, text_columns=len(header) + 1)


def _format_score_cells(trial: Trial, metrics: list[str]) -> list[str]:
    if not trial.scores:
        return [trial.status, *[""] * (len(metrics) - 1)]
    return [format_metric(name, trial.scores.get(name)) for name in metrics]


@dataclass(frozen=True)
class RankedRun:
    rank: int | None  # None for a run that has no validation score
    run: str
    split: int | None  # the same for runs that were validated on the same rows
    validation: Scores
    settings: dict[str, Any]  # only the settings that differ between runs


@dataclass(frozen=True)
class RunComparison:
    """Runs on one table and target, best first."""

    data: str
    fingerprint: str
    ranked_by: list[str]
    runs: list[RankedRun]


def tabulate_runs(comparison: RunComparison) -> TextTable:
    metrics, runs = comparison.ranked_by, comparison.runs
    names = [Path(run.run).resolve().name for run in runs]
    columns = {"": [str(run.rank or "-") for run in runs]}
    columns["run"] = names if len(set(names)) == len(names) else [run.run for run in runs]
    for name in metrics:
        scores = (run.validation.get(name) for run in runs)
        columns[METRIC_NAMES[name]] = [format_metric(name, score) for score in scores]
    if any(run.split not in (None, 1) for run in runs):
        columns["split"] = [str(run.split or "-") for run in runs]
    if runs[0].settings:
        columns["settings that differ"] = [format_settings(run.settings) for run in runs]
    title = f"{comparison.data}, by validation {METRIC_NAMES[metrics[0]]}"
    return TextTable.from_columns(title, columns, text_columns=len(columns))
