"""Hyperparameter sampling. The trials depend only on the seed and the scores, not on timing."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from nnfs_cli.model_selection.search_space import Range, Sweep

Values = dict[str, Any]

SIGNIFICANT_DIGITS = 4  # so that the printed value is exact


def generate_trials(sweep: Sweep, seed: int, get_cost: Callable[[int], float]) -> Iterator[Values]:
    """Yield each trial's values. `get_cost(n)` blocks until trial n (1-based) finishes."""
    if sweep.method == "grid":
        for point in itertools.product(*sweep.axes.values()):
            yield dict(zip(sweep.parameters, point, strict=True))
        return

    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    is_adaptive = sweep.method == "tpe"
    sampler = optuna.samplers.TPESampler if is_adaptive else optuna.samplers.RandomSampler
    study = optuna.create_study(sampler=sampler(seed=seed))
    for number in range(1, sweep.size + 1):
        # Report costs in order, exactly `parallel` trials later, regardless of completion time.
        if is_adaptive and (reported_number := number - sweep.parallel) >= 1:
            study.tell(reported_number - 1, get_cost(reported_number))
        trial = study.ask()
        yield {
            name: _sample_value(trial, name, values) for name, values in sweep.parameters.items()
        }


def _sample_value(trial: Any, name: str, values: list[Any] | Range) -> Any:
    if not isinstance(values, Range):  # by index, since a value may be a mapping or a list
        return values[trial.suggest_categorical(name, range(len(values)))]
    if values.integer:
        return trial.suggest_int(name, int(values.low), int(values.high), log=values.log)
    exact = trial.suggest_float(name, values.low, values.high, log=values.log)
    rounded = float(f"{exact:.{SIGNIFICANT_DIGITS}g}")
    is_coarse = abs(rounded - exact) > (values.high - values.low) / 1000
    return rounded if values.low <= rounded <= values.high and not is_coarse else exact
