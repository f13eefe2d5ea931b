"""A sweep's search space: its trial configs and their data sources."""

from typing import Any

from nnfs_cli.commands.jobs import DataSource, get_preparation_key
from nnfs_cli.config import Config, RawConfig
from nnfs_cli.config.loading import PATH_KEYS
from nnfs_cli.config.yaml_reader import format_key
from nnfs_cli.data.settings import SYNTHETIC_DATASETS
from nnfs_cli.evaluation.ranking import get_common_metrics, select_ranking_metrics
from nnfs_cli.model_selection.search import Values
from nnfs_cli.model_selection.search_space import Range, Sweep
from nnfs_cli.pipeline.plan import Plan, resolve_data_settings
from nnfs_cli.utils.errors import InputError, require_extra

EXAMPLE = "sweep: {parameters: {optimizer.learning_rate: [0.001, 0.01]}}"
FIXED_KEYS = {
    **dict.fromkeys(
        ["dataset", "dataset.type", "dataset.target", "dataset.task", *map(format_key, PATH_KEYS)],
        "scores on different tables, targets or tasks are not comparable",
    ),
    "training.threads": "each trial runs on one thread",
    "sweep": "the key configures the sweep itself",
}


class SearchSpace:
    """A sweep's search space. The constructor validates every swept key and value."""

    def __init__(self, raw_config: RawConfig) -> None:
        self.raw_config, self.partial_config = raw_config, raw_config.to_partial_config()
        if self.partial_config.sweep is None:
            raise InputError(
                f"{raw_config.name}  has no `sweep` section. Add a section such as\n{EXAMPLE}"
            )
        self.sweep: Sweep = self.partial_config.sweep
        self._base_config = raw_config.with_value("sweep", None)
        self._sources: dict[str, DataSource] = {}
        self._check_keys()
        parameters = self.sweep.parameters
        first_values = {name: _get_test_values(values)[0] for name, values in parameters.items()}
        self.first_plan = self.make_plan(first_values)
        self.first_source = self.load_source(self.build_config(first_values))
        # Trials with the same preprocessing also get the same loss from the preset.
        self.metrics = get_common_metrics(self.first_plan.config, *self._check_values(first_values))
        self.ranking_metrics = select_ranking_metrics(self.sweep.metric, self.metrics)
        self._check_metric()
        if self.sweep.method != "grid":
            require_extra("sweep", "optuna", f"A {self.sweep.method} search")

    def build_config(self, values: Values) -> RawConfig:
        raw_config = self._base_config
        for name in sorted(values, key=lambda name: name.count(".")):  # sections before their keys
            raw_config = raw_config.with_value(name, values[name], self._get_location(name))
        return raw_config

    def load_source(self, raw_config: RawConfig) -> DataSource:
        """Return the source of `raw_config`, cached by the settings that affect loading."""
        config = resolve_data_settings(raw_config)
        seed = config.seed if config.dataset.type in SYNTHETIC_DATASETS else None
        key = repr((config.dataset, config.split.paths, config.split.column, seed))
        if key not in self._sources:
            self._sources[key] = DataSource.from_config(config)
        return self._sources[key]

    def make_plan(self, values: Values) -> Plan:
        raw_config = self.build_config(values)
        plan = self.load_source(raw_config).make_plan(raw_config)
        if not len(plan.folds[0].validation):
            problem = "is 0, but a sweep requires validation rows to rank trials. Set it to 0.1."
            raise raw_config.make_error({("split", "validation"): problem})
        return plan

    def _get_location(self, name: str) -> str:
        locations = self.raw_config.source_locations
        return locations.get(("sweep", "parameters", name), self.raw_config.name)

    def _check_keys(self) -> None:
        for name in self.sweep.parameters:
            if reason := FIXED_KEYS.get("sweep" if name.startswith("sweep.") else name):
                raise InputError(f"{self._get_location(name)}  {name} cannot be swept: {reason}.")
            for location in self.raw_config.source_locations.values():
                if location.startswith(f"override {name}="):
                    raise InputError(
                        f"{location}  would have no effect, since {name} is swept. "
                        f"For a fixed value, pass 'sweep.parameters.{name}=[VALUE]'."
                    )

    def _check_values(self, first_values: Values) -> list[Config]:
        """Validate each value from `_get_test_values`, with the other keys at `first_values`.

        Return the configs that require different preprocessing, which are only partially resolved.
        """
        first_key, data_configs = get_preparation_key(self.build_config(first_values)), []
        for name, values in self.sweep.parameters.items():
            for value in _get_test_values(values)[1:]:
                trial_values = first_values | {name: value}
                try:
                    if (
                        get_preparation_key(raw_config := self.build_config(trial_values))
                        == first_key
                    ):
                        self.make_plan(trial_values)
                    else:
                        data_configs.append(resolve_data_settings(raw_config))
                except InputError as error:
                    if isinstance(values, Range) and "must be an integer" in str(error):
                        error.add_note("Add `integer: true` to the range.")
                    raise
        return data_configs

    def _check_metric(self) -> None:
        task, metric = self.first_plan.config.dataset.task, self.sweep.metric
        if metric and metric not in self.metrics:
            reason = "the trials' losses differ" if metric == "deviance" else f"the task is {task}"
            problem = f"is {metric}, but {reason}. Use {', '.join(self.metrics)}."
            raise self.raw_config.make_error({("sweep", "metric"): problem})
        primary = self.ranking_metrics[0]
        if "threshold" in self.sweep.parameters and primary not in ("accuracy", "f1"):
            problem = (
                f"is {primary}, which does not depend on the threshold. "
                "To sweep `threshold`, set sweep.metric to accuracy or f1."
            )
            raise self.raw_config.make_error({("sweep", "metric"): problem})


def _get_test_values(values: list[Any] | Range) -> list[Any]:
    """Return the `values` to validate: a whole list, or a range's bounds and an interior float."""
    if not isinstance(values, Range):
        return values
    if values.integer:
        return [int(values.low), int(values.high)]
    return [values.low, values.high, min(values.low + 0.5, (values.low + values.high) / 2)]
