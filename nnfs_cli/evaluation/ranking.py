"""Ranking by validation score, shared by sweeps and comparisons."""

import math

from nnfs_cli.config import Config
from nnfs_cli.metrics.scores import DEVIANCE_METRICS, Scores
from nnfs_cli.preprocessing.tasks import METRICS, TASKS


def get_common_metrics(*configs: Config) -> list[str]:
    """Return the metrics that are comparable across `configs`, with the default metric first.

    `configs[0]` must be fully resolved.
    """
    powers = {config.task_hints.power for config in configs}
    shared = DEVIANCE_METRICS if len(powers) == 1 and None not in powers else {}
    return [*shared, *TASKS[str(configs[0].dataset.task)].metrics]


def select_ranking_metrics(metric: str | None, suitable: list[str]) -> list[str]:
    """Return the primary metric and a tie-breaker from `suitable`, with `metric` preferred."""
    return sorted(suitable, key=lambda name: name != metric)[:2]


def compute_costs(scores: Scores, metrics: list[str]) -> tuple[float, ...]:
    """Return a sort key that orders the best `scores` first, and missing scores last."""
    return tuple(_compute_cost(name, scores.get(name)) for name in metrics)


def _compute_cost(name: str, score: float | None) -> float:
    if score is None:
        return math.inf
    return score if METRICS[name].lower_is_better else -score
