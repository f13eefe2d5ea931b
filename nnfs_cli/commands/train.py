"""Train into a run directory, with checkpoints from which an interrupted run resumes."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nnfs_cli import __version__
from nnfs_cli.commands import saved_run
from nnfs_cli.commands.lifecycle import ResumableRun
from nnfs_cli.commands.remote_training import RemoteTraining
from nnfs_cli.config import RawConfig, dump_config
from nnfs_cli.data.io.files import load_dataset
from nnfs_cli.data.table import Table
from nnfs_cli.evaluation.result import EvaluationResult
from nnfs_cli.metrics.thresholds import ThresholdError
from nnfs_cli.model_selection.executors import open_cluster
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan, resolve_data_settings
from nnfs_cli.pipeline.stored_rows import warn_if_config_stores_rows
from nnfs_cli.reports.figures.plot_process import PlotProcess
from nnfs_cli.reports.markdown import render_markdown
from nnfs_cli.reports.summary import describe_result, has_leakage, label_warnings, tabulate_details
from nnfs_cli.store import run_directory as files
from nnfs_cli.store.checkpoint import save_checkpoint
from nnfs_cli.store.evaluation import save_evaluation
from nnfs_cli.store.history import save_history
from nnfs_cli.store.model import pack_predictor
from nnfs_cli.store.rows import pack_held_out_logits, pack_rows
from nnfs_cli.store.run_directory import RunDirectory, create_record, encode_json
from nnfs_cli.store.serialization import serialize
from nnfs_cli.store.snapshots import pack_snapshots
from nnfs_cli.training.trainer import Diverged
from nnfs_cli.utils.errors import ClusterError, InputError, quote_argument, warn
from nnfs_cli.utils.files import FileInUse
from nnfs_cli.utils.interrupts import defer_interrupts

if TYPE_CHECKING:
    from nnfs_cli.model_selection.cluster import Cluster

CHECKPOINT_SECONDS = 2.0
INTERVAL_PER_SAVE_TIME = 50  # limits checkpointing of a large model to 2% of the time


@dataclass
class TrainingRun(ResumableRun):
    table: Table
    fit: Fit
    seconds: float = 0.0  # spent on epochs and checkpoints, in this process and earlier processes
    cluster: "Cluster | None" = None

    @classmethod
    def from_config(cls, raw_config: RawConfig) -> Self:
        settings = resolve_data_settings(raw_config)
        table = load_dataset(settings.dataset, settings.split, settings.seed)
        plan = make_plan(raw_config, table)
        warn_if_config_stores_rows(plan.config)
        return cls(table, Fit(plan))

    @classmethod
    def from_directory(cls, directory: RunDirectory) -> Self:
        """Restore the last checkpoint, or the initial state if there is none."""
        if directory.is_finished:
            raise InputError(f"{directory.path}  has already finished.")
        if (version := directory.record["versions"].get("nnet")) != __version__:
            warn(
                "version_mismatch",
                f"nnet {version} started this run, so the results of {__version__} may differ.",
            )
        table = saved_run.load_training_table(directory)
        fit, seconds = saved_run.resume_fit(directory, table)
        warn_if_config_stores_rows(fit.plan.config)
        return cls(table, fit, seconds)

    def _connect_workers(self, address: str | None, stack: ExitStack) -> None:
        if address is not None:
            self.cluster = stack.enter_context(open_cluster(address))

    def _create_directory(self, raw_config: RawConfig, path: Path | None) -> RunDirectory:
        plan = self.fit.plan
        record = create_record(plan.data.fingerprint, plan.preset)
        contents = {
            files.CONFIG: dump_config(plan.config).encode(),
            files.ROWS: pack_rows(plan),
            files.RECORD: encode_json(record | {"columns": serialize(plan.data.summaries)}),
        }
        return RunDirectory.create(path, Path(raw_config.name).stem, contents)

    def run_training(
        self,
        on_progress: Callable[[], None] = lambda: None,
        plot_process: PlotProcess | None = None,
    ) -> EvaluationResult:
        """Finish training and write the results. `on_progress` is called after each time slice."""
        try:
            self._train_members(on_progress)
        except Diverged as error:
            self.directory.add_to_record(diverged=str(error))
            save_history(self.directory, self.fit.history)
            raise
        except ClusterError:
            save_checkpoint(self.directory, self.fit, self.seconds)
            raise
        try:
            return self._write_results(plot_process or PlotProcess())
        except (KeyboardInterrupt, FileInUse):
            save_checkpoint(self.directory, self.fit, self.seconds)
            raise

    def _train_members(self, on_progress: Callable[[], None]) -> None:
        remote = RemoteTraining(self.cluster, self.fit.trainers) if self.cluster else None
        with defer_interrupts() as interrupt:
            origin = time.perf_counter() - self.seconds
            next_save = self.seconds + CHECKPOINT_SECONDS
            for _ in self.fit.iter_slices(remote.advance_trainers if remote else None):
                self.seconds = time.perf_counter() - origin
                on_progress()
                is_interrupted = interrupt.is_set()
                if is_interrupted or self.seconds >= next_save:
                    self._save_warnings()
                    save_checkpoint(self.directory, self.fit, self.seconds)
                    now = time.perf_counter() - origin
                    interval = INTERVAL_PER_SAVE_TIME * (now - self.seconds)
                    next_save = now + max(CHECKPOINT_SECONDS, interval)
                if is_interrupted:
                    break

    def _write_results(self, plot_process: PlotProcess) -> EvaluationResult:
        fit, write, name = self.fit, self.directory.write_file, self.directory.path.resolve().name
        is_regression = not fit.plan.data.encoder.task.link.outputs_probabilities
        plot_process.submit_curves(name, fit.history, fit.best_epochs, is_regression)
        save_history(self.directory, fit.history)
        started = time.perf_counter()
        if fit.plan.config.threshold is not None:  # the threshold goal may be infeasible
            save_checkpoint(self.directory, fit, self.seconds)
        try:
            predictor = fit.build_predictor()
        except ThresholdError as error:
            path = self.directory.path
            error.add_note(
                f"Change `threshold` in {path / files.CONFIG}, "
                f"then `nnet resume {quote_argument(path)}`."
            )
            raise
        self.seconds += time.perf_counter() - started
        write(files.MODEL, pack_predictor(predictor))
        write(files.HELD_OUT, pack_held_out_logits(predictor.ensemble))
        if fit.trainers[0].snapshots.epochs.size:
            write(files.SNAPSHOTS, pack_snapshots(fit.trainers[0]))

        evaluation = saved_run.compute_evaluation(
            saved_run.SavedRun(self.table, fit.plan, predictor)
        )
        save_evaluation(self.directory, evaluation)
        result = evaluation.result
        images = plot_process.collect_images()
        for image, content in images.items():
            write(image, content)
        warnings = self._save_warnings()
        scores = describe_result(result, has_leakage(warnings))
        blocks = [evaluation.description, *scores, *tabulate_details(result)]
        report = render_markdown(name, label_warnings(warnings), blocks, list(images))
        write(files.REPORT, report.encode())

        assert result.baselines and result.comparison
        baselines = {key: value.get_metrics() for key, value in result.baselines._asdict().items()}
        self.directory.upgrade_record()
        self.directory.add_to_record(
            best_epochs=fit.best_epochs,
            blend=result.blend_weights,
            baselines={"split": result.main_split, **baselines},
            verdict=result.comparison.results,
        )
        write(files.METRICS, encode_json({**result.scores, "train_seconds": self.seconds}))
        self.directory.remove_temporary_files()
        return result
