"""Run a resumable hyperparameter sweep in a run directory."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from nnfs_cli.commands.jobs import run_trial
from nnfs_cli.commands.lifecycle import ResumableRun
from nnfs_cli.commands.sweep_space import SearchSpace
from nnfs_cli.config import RawConfig, dump_config
from nnfs_cli.evaluation.ranking import compute_costs
from nnfs_cli.model_selection.executors import open_executor
from nnfs_cli.model_selection.search import Values, generate_trials
from nnfs_cli.pipeline.plan import Plan
from nnfs_cli.store import trials
from nnfs_cli.store.experiment import create_experiment, read_experiment_config
from nnfs_cli.store.run_directory import BEST, METRICS, RunDirectory, encode_json
from nnfs_cli.store.trial import Trial
from nnfs_cli.training.trainer import Diverged
from nnfs_cli.utils.errors import InputError, JobError, warn
from nnfs_cli.utils.files import move_file

FIGURE = "parameters.png"
MAX_PENDING = 1000  # submitted trials that have not completed

ARCHIVED_LOG = "trials.earlier.jsonl"


def _archive_outdated_trials(directory: RunDirectory, plan: Plan) -> None:
    """Archive the trial log if its scores are not comparable with this version's scores."""
    log_path, capabilities = directory.path / trials.TRIAL_LOG, directory.capabilities
    has_other_preset = plan.preset and not capabilities.has_current_presets
    lacks_weights = plan.config.dataset.weight and not capabilities.has_weighted_scores
    if has_other_preset or lacks_weights:
        warn(
            "trials_restarted",
            f"An older nnet started {directory.path}. Its scores are not comparable with new "
            f"scores, so every trial is rerun. The earlier trials are archived in {ARCHIVED_LOG}.",
        )
        if log_path.exists():
            move_file(log_path, directory.path / ARCHIVED_LOG)
        directory.upgrade_record()


class SweepRun(ResumableRun):
    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self._pending: dict[Future, tuple[int, Values]] = {}

    @classmethod
    def from_config(cls, raw_config: RawConfig) -> Self:
        return cls(SearchSpace(raw_config))

    @classmethod
    def from_directory(cls, directory: RunDirectory) -> Self:
        space = SearchSpace(read_experiment_config(directory))
        directory.check_fingerprint(table := space.first_source.table)
        table.fingerprint = directory.record["fingerprint"]  # as in the logged row digests
        return cls(space)

    def _connect_workers(self, address: str | None, stack: ExitStack) -> None:
        threads = self.space.partial_config.training.threads
        self.executor = stack.enter_context(open_executor(address, threads))

    def _create_directory(self, raw_config: RawConfig, path: Path | None) -> RunDirectory:
        return create_experiment("sweep", path, raw_config, self.space.first_plan)

    def _attach_directory(self, directory: RunDirectory) -> None:
        super()._attach_directory(directory)
        _archive_outdated_trials(directory, self.space.first_plan)
        self.trials = {trial.number: trial for trial in trials.read_trials(directory)}

    def rank_trials(self) -> list[Trial]:
        """Return the completed trials, best first."""
        return sorted(self.trials.values(), key=self._get_sort_key)

    def run_trials(self, on_trial: Callable[[Trial], None] = lambda trial: None) -> list[Trial]:
        """Run the remaining trials, write the results, and return all trials, best first."""
        with trials.open_trial_log(self.directory) as log_trial:
            self._run_search(log_trial, on_trial)
        self._write_results(ranked := self.rank_trials())
        return ranked

    def _get_sort_key(self, trial: Trial) -> tuple[float, ...]:
        return (*compute_costs(trial.scores, self.space.ranking_metrics), trial.number)

    def _run_search(
        self, log_trial: Callable[[Trial], None], on_trial: Callable[[Trial], None]
    ) -> None:
        """Submit the trials. A resumed search replays the logged trials to restore the sampler."""

        def collect_trials() -> None:
            for trial in self._wait_for_trials():
                self._save_warnings()  # a logged trial is not run again
                self.trials[trial.number] = trial
                log_trial(trial)
                on_trial(trial)

        def wait_for_cost(number: int) -> float:
            while number not in self.trials:
                collect_trials()
            return self._get_sort_key(self.trials[number])[0]

        points = generate_trials(self.space.sweep, self.space.partial_config.seed, wait_for_cost)
        for number, values in enumerate(points, 1):
            if len(self._pending) >= MAX_PENDING:
                collect_trials()
            if number not in self.trials:
                self._pending[self._submit_trial(values)] = number, values
            elif values != self.trials[number].values:
                raise InputError(
                    f"{self.directory.path}  logged different values for trial {number} than the "
                    "sampler now returns. Use the original Optuna version, or start a new sweep."
                )
        while self._pending:
            collect_trials()

    def _submit_trial(self, values: Values) -> Future:
        try:
            raw_config = self.space.build_config(values)
            source = self.space.load_source(raw_config)
        except InputError as error:  # individually valid values may be incompatible
            failed: Future = Future()
            failed.set_exception(error)
            return failed
        # Scores under different sample weights are not comparable.
        is_weighted = "dataset.weight" not in values
        return self.executor.submit(run_trial, source, raw_config, is_weighted)

    def _wait_for_trials(self) -> Iterator[Trial]:
        """Block until at least one pending trial completes, and yield the completed trials."""
        for future in sorted(
            self.executor.wait(self._pending), key=lambda future: self._pending[future][0]
        ):
            number, values = self._pending.pop(future)
            try:
                trial = Trial(number, values, "done", *future.result())
            except Diverged as error:
                trial = Trial(number, values, "diverged", message=str(error))
            except InputError as error:
                trial = Trial(number, values, "failed", message=str(error))
            yield trial

    def _write_results(self, ranked: list[Trial]) -> None:
        from nnfs_cli.reports.figures.sweep import plot_sweep

        best, space, write = ranked[0], self.space, self.directory.write_file
        metric = space.ranking_metrics[0]
        table = write(trials.TRIAL_TABLE, trials.format_trials_csv(ranked, space.metrics))
        if best.scores.get(metric) is None:
            reason = best.message or "The metric is undefined on these rows. Change sweep.metric."
            raise JobError(
                f"No trial has a validation {metric}. See {table}.\nTrial {best.number}: {reason}"
            )
        if len({trial.rows_digest for trial in ranked if trial.rows_digest}) > 1:
            warn(
                "different_rows",
                "The swept keys change the validation rows, so part of the difference between "
                "trials is sampling variance.",
            )
        config = space.make_plan(best.values).config
        if not config.ensemble:  # ensemble members always use one thread each
            config = replace(config, training=replace(config.training, threads=1))
        write(BEST, dump_config(config).encode())
        write(FIGURE, plot_sweep(ranked, space.sweep, metric).render())
        counts = Counter(trial.status for trial in ranked)
        summary = {"metric": metric, "best_trial": best.number}
        self._save_warnings()
        write(METRICS, encode_json({**summary, "validation": best.scores, "trials": counts}))
        self.directory.remove_temporary_files()
