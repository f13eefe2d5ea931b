"""Commands that train into a run directory."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from nnfs_cli.cli.arguments import Cluster, ConfigFile, Out, Overrides, make_argument, make_option
from nnfs_cli.cli.boundary import suggest_resume_on_error
from nnfs_cli.cli.terminal import (
    format_blocks,
    format_command,
    get_terminal_width,
    print_lines,
    print_message,
    suggest_command,
)
from nnfs_cli.utils.errors import format_count

if TYPE_CHECKING:
    from nnfs_cli.commands.cross_validate import CrossValidation
    from nnfs_cli.commands.sweep import SweepRun
    from nnfs_cli.commands.train import TrainingRun
    from nnfs_cli.reports.figures.plot_process import PlotProcess
    from nnfs_cli.store.trial import Trial


def train(
    config: ConfigFile, overrides: Overrides = None, out: Out = None, cluster: Cluster = None
) -> None:
    """Train a network into a new run directory, and print its path."""
    from nnfs_cli.reports.figures.plot_process import start_plot_process

    with start_plot_process() as plot_process:
        from nnfs_cli.commands.train import TrainingRun
        from nnfs_cli.config import load_raw_config

        raw_config = load_raw_config(config, overrides or [])
        if raw_config.data.get("sweep"):
            print_message(f"Ignoring `sweep`. To run the search: {format_command('sweep', config)}")
        run_context = TrainingRun.create(raw_config.with_value("sweep", None), out, cluster)
        _run_training(run_context, cluster, plot_process)


def resume(
    run: Annotated[Path, make_argument("RUN", "A directory from `nnet train`, `cv` or `sweep`.")],
    cluster: Cluster = None,
) -> None:
    """Resume an interrupted run, with identical results."""
    from nnfs_cli.commands.cross_validate import CrossValidation
    from nnfs_cli.commands.sweep import SweepRun
    from nnfs_cli.commands.train import TrainingRun
    from nnfs_cli.store import RunDirectory

    directory = RunDirectory.open(run, allow_experiment=True)
    if directory.is_finished:
        print_message(f"{run} has already finished.")
        print(run)
    elif directory.command == "sweep":
        _run_sweep(SweepRun.resume(directory, cluster), cluster)
    elif directory.command == "cv":
        _run_cv(CrossValidation.resume(directory, cluster), cluster)
    else:
        _run_training(TrainingRun.resume(directory, cluster), cluster)


def _run_training(
    run_context: AbstractContextManager["TrainingRun"],
    cluster: str | None,
    plot_process: "PlotProcess | None" = None,
) -> None:
    from nnfs_cli.cli.progress import show_progress
    from nnfs_cli.reports import summary

    with run_context as run, suggest_resume_on_error(path := run.directory.path, cluster):
        plan = run.fit.plan
        network = summary.describe_network(plan.config, plan.data.encoder, plan.folds, plan.preset)
        print_lines(*summary.describe_data(plan.data), network)
        if run.cluster:
            print_lines(f"Training on {run.cluster.description}.")
        with show_progress(run.fit) as on_progress:
            result = run.run_training(on_progress, plot_process)
    duration = summary.describe_training(run.seconds, run.fit.best_epochs)
    print_message(f"\n{format_blocks(*summary.summarize_result(result), duration)}")
    print_message("`nnet eval` and the run's report.md list every score.")
    suggest_command("plot", path)
    print(path)


def cv(
    config: ConfigFile,
    overrides: Overrides = None,
    folds: Annotated[
        int, make_option("K", "The number of folds, from 2 to 100. Default: 5.", min=2, max=100)
    ] = 5,
    out: Out = None,
    cluster: Cluster = None,
) -> None:
    """Cross-validate a config, and report the scores per fold."""
    from nnfs_cli.commands.cross_validate import CrossValidation
    from nnfs_cli.config import load_raw_config

    _run_cv(
        CrossValidation.create(
            load_raw_config(config, overrides or []), out, cluster, fold_count=folds
        ),
        cluster,
    )


def _run_cv(run_context: AbstractContextManager["CrossValidation"], cluster: str | None) -> None:
    from nnfs_cli.commands.cross_validate import PREDICTIONS
    from nnfs_cli.evaluation.ranking import get_common_metrics
    from nnfs_cli.reports.experiments import tabulate_folds
    from nnfs_cli.reports.scores import format_scores

    with run_context as run, suggest_resume_on_error(run.directory.path, cluster):
        data, splits = run.folds.plan.data, run.folds.splits
        metrics = get_common_metrics(run.folds.plan.config)
        row_count = sum(len(fold["test"]) for fold in splits)
        task = f"{', '.join(data.dataset.targets)} ({data.dataset.task})"
        folds = f"{len(splits)} {data.splitter.strategy} folds that hold out {row_count:,} rows"
        print_lines(f"Predicting {task} in {folds}, on {run.executor.description}.")
        summary = run.run_folds(
            lambda fold, scores: print_message(f"Fold {fold}: {format_scores(scores, metrics[:2])}")
        )
    print_lines("", tabulate_folds(**summary, metrics=metrics))
    print_message(f"\nOut-of-fold predictions: {run.directory.path / PREDICTIONS}")
    print(run.directory.path)


def sweep(
    config: ConfigFile, overrides: Overrides = None, out: Out = None, cluster: Cluster = None
) -> None:
    """Search the hyperparameters in a config's `sweep` section."""
    from nnfs_cli.commands.sweep import SweepRun
    from nnfs_cli.config import load_raw_config

    _run_sweep(SweepRun.create(load_raw_config(config, overrides or []), out, cluster), cluster)


def _run_sweep(run_context: AbstractContextManager["SweepRun"], cluster: str | None) -> None:
    from nnfs_cli.store.run_directory import BEST

    with run_context as run, suggest_resume_on_error(run.directory.path, cluster):
        settings, start = run.space.sweep, time.perf_counter()
        search = f"A {settings.method} search of {format_count(settings.size, 'trial')}"
        resumed_note = f" {len(run.trials):,} ended earlier." if run.trials else ""
        print_lines(f"{search}, on {run.executor.description}.{resumed_note}")
        with _show_trials(run) as on_trial:
            ranked = run.run_trials(on_trial)
    seconds = time.perf_counter() - start
    print_message(f"\n{_format_leaderboard(run, ranked)} Took {seconds:,.1f} s.")
    if failed := next((trial for trial in ranked if trial.status == "failed"), None):
        print_message(f"Trial {failed.number} failed: {failed.message}", color="yellow")
    suggest_command("train", run.directory.path / BEST)
    print(run.directory.path)


def _format_leaderboard(run: "SweepRun", ranked: list["Trial"]) -> str:
    from nnfs_cli.reports.experiments import tabulate_trials

    counts = Counter(trial.status for trial in ranked)
    unscored = "".join(f", {n:,} {status}" for status, n in counts.items() if status != "done")
    progress = f"{len(ranked):,} of {run.space.sweep.size:,} trials{unscored}."
    if not ranked:
        return progress
    table = tabulate_trials(ranked, run.space.ranking_metrics, get_terminal_width(sys.stderr))
    return format_blocks(table, progress)


@contextmanager
def _show_trials(run: "SweepRun") -> Iterator[Callable[["Trial"], None]]:
    """Yield a trial callback: a live leaderboard on a terminal, or else one line per trial."""
    from nnfs_cli.reports.experiments import format_trial

    if not sys.stderr.isatty():
        yield lambda trial: print_message(format_trial(trial, run.space.ranking_metrics))
        return

    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    def render_leaderboard() -> Text:
        return Text(f"\n{_format_leaderboard(run, run.rank_trials())}")

    with Live(console=Console(stderr=True), get_renderable=render_leaderboard, transient=True):
        yield lambda trial: None
