import json
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import yaml

from nnfs_cli.commands import jobs
from nnfs_cli.commands import sweep as sweep_command
from nnfs_cli.pipeline import plan
from nnfs_cli.reports.figures import sweep as sweep_figures

NETWORK = """
dataset: iris
layers: [{type: dense, units: 8}, relu, {type: dense, units: 3}]
training: {epochs: 10}
"""
RATES = "{parameters: {optimizer.learning_rate: [0.001, 0.01, 0.1], layers.0.units: [4, 16]}}"
RANGES = """
  trials: 14
  parallel: 2
  parameters:
    optimizer.learning_rate: {low: 1e-4, high: 0.1, log: true}
    layers.0.units: {low: 2, high: 20, integer: true}
    layers.1: [relu, {type: leaky_relu}]
    optimizer.decay: {low: 0, high: 0.01}
"""


@pytest.fixture
def run_sweep(nnet, monkeypatch):
    """Run a sweep without its figure, which takes longer than the trials."""
    monkeypatch.setattr(sweep_figures, "plot_sweep", lambda *_: SimpleNamespace(render=bytes))

    def run_sweep(section, *arguments, network=NETWORK, status=0):
        Path("config.yaml").write_text(f"{network}\nsweep: {section}")
        return nnet("sweep", "config.yaml", *arguments, status=status)

    return run_sweep


def read_trials(result):
    directory = result if isinstance(result, str) else result.stdout.strip()
    return pl.read_csv(Path(directory, "trials.csv")).drop("seconds")


def test_sweep_example_best_config_reproduces_score(nnet, train, metrics_of):
    nnet("init", "sweep")
    result = nnet("sweep", "sweep.yaml", "training.epochs=2")
    directory, trials = Path(result.stdout.strip()), read_trials(result)
    assert len(trials) == result.stderr.count("\nTrial ") == 36
    assert trials["validation_log_loss"].is_sorted()
    assert (directory / "parameters.png").read_bytes().startswith(b"\x89PNG")
    assert not any("test" in name for name in [*trials.columns, *metrics_of(directory)])
    best = metrics_of(train(directory / "best.yaml"))["validation"]
    assert best == pytest.approx(metrics_of(directory)["validation"], rel=1e-6)
    assert "stores no model" in nnet("eval", directory, status=2).stderr
    assert "best.yaml" in nnet("predict", directory, "sweep.yaml", status=2).stderr


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_search_is_independent_of_thread_count_and_within_ranges(run_sweep, search):
    one_thread, three_threads, other_seed = (
        read_trials(run_sweep(RANGES, f"sweep.search={search}", override))
        for override in ("training.threads=1", "training.threads=3", "seed=1")
    )
    assert one_thread.equals(three_threads)
    rates = one_thread["optimizer.learning_rate"]
    assert rates.is_between(1e-4, 0.1).all()
    assert set(rates).isdisjoint(other_seed["optimizer.learning_rate"])
    assert one_thread["layers.0.units"].dtype.is_integer()
    assert set(one_thread["layers.1"]) == {"relu", "{type: leaky_relu}"}


def test_sweep_loads_table_once_and_prepares_once_per_scaling(run_sweep, monkeypatch):
    calls = []

    def record_calls(module, name):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, **k: calls.append(name) or original(*a, **k))

    record_calls(jobs, "load_dataset")
    record_calls(plan, "prepare_dataset")
    assert (
        len(read_trials(run_sweep(RATES, "sweep.parameters.preprocess.features=[standard, none]")))
        == 12
    )
    assert calls == ["load_dataset", "prepare_dataset", "prepare_dataset"]


def test_sweep_ranks_different_losses_and_scalings_in_target_units(run_sweep):
    network = (
        "dataset: diabetes\nlayers: [{type: dense, units: 1}]\noptimizer: {learning_rate: 0.02}"
    )
    section = "{parameters: {loss: [mae, mse], preprocess.target: [none, standard]}}"
    trials = read_trials(run_sweep(section, network=network))
    assert trials["validation_rmse"].is_sorted()
    assert trials["validation_rmse"].min() > 30


def test_sweep_sorts_higher_is_better_metric_descending(run_sweep):
    accuracy = read_trials(run_sweep(RATES, "sweep.metric=accuracy"))["validation_accuracy"]
    assert accuracy.is_sorted(descending=True)
    assert accuracy[0] > accuracy[-1]


def test_sweep_accepts_preset_and_null_value(run_sweep):
    section = "{parameters: {ensemble: [null, {folds: 2}]}}"
    result = run_sweep(section, network="dataset: iris\npreset: fast\ntraining: {epochs: 2}")
    assert set(read_trials(result)["status"]) == {"done"}
    assert "change the validation rows" in result.stderr


def test_sweep_records_diverged_trial_and_continues(run_sweep):
    network = "dataset: diabetes\nlayers: [{type: dense, units: 1}]\noptimizer: sgd"
    result = run_sweep("{parameters: {optimizer.learning_rate: [1000, 0.01]}}", network=network)
    assert read_trials(result)["status"].to_list() == ["done", "diverged"]
    best = yaml.safe_load(Path(result.stdout.strip(), "best.yaml").read_text())
    assert best["optimizer"]["learning_rate"] == 0.01
    all_diverged = run_sweep(
        "{parameters: {optimizer.learning_rate: [1000]}}", network=network, status=1
    )
    assert "No trial has a validation rmse" in all_diverged.stderr


def test_sweep_incompatible_values_fail_only_their_trial(run_sweep):
    section = "{parameters: {split.test: [0.1, 0.6], split.validation: [0.1, 0.6]}}"
    result = run_sweep(section)
    assert read_trials(result)["status"].to_list() == ["done", "done", "done", "failed"]
    assert "requires train > 0" in result.stderr


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("null", "has no `sweep` section"),
        ("{parameters: {optimizer.learning_rte: [1]}}", "yaml:6  optimizer.learning_rte is not"),
        ("{parameters: {layers.0.units: [4, x]}}", "must be an integer"),
        ("{parameters: {layers.2.units: [3, 4]}}", "iris has 3 classes"),
        ("{parameters: {layers.0.units: {low: 2, high: 8}}}", "`integer: true`"),
        ("{parameters: {seed: {low: 2, hihg: 8}}}", "of a range. Did you mean high?"),
        ("{parameters: {seed: {low: 0, high: 1, log: true}}}", "above 0 on a log scale"),
        ("{parameters: {seed: 3}}", "must be a list"),
        ("{parameters: {seed: [1]}, metric: rmse}", "the task is classification"),
        ("{parameters: {seed: [1]}, trials: 3}", "is invalid for a grid search"),
        ("{parameters: {seed: {low: 0, high: 1e30, integer: true}}, search: grid}", "limit"),
        ("{parameters: {dataset.target: [a, b]}}", "cannot be swept"),
        ("{parameters: {split.test: [0.2]}}", "requires validation rows to rank trials"),
    ],
)
def test_sweep_rejects_invalid_section_before_creating_directory(run_sweep, section, message):
    assert message in run_sweep(section, status=2).stderr
    assert not Path("runs").exists()


def test_sweep_rejects_override_of_swept_key(run_sweep):
    assert "would have no effect" in run_sweep(RATES, "layers.0.units=3", status=2).stderr


def test_sweep_without_extra_prints_install_command(run_sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[sweep]"' in run_sweep(RANGES, status=2).stderr
    assert 'pip install ".[cluster]"' in run_sweep(RATES, "--cluster", "unused", status=2).stderr


def test_killed_search_resumes_without_repeating_trials(run_sweep, nnet, monkeypatch):
    longer = ["training.epochs=1500", "training.batch_size=8"]
    uninterrupted = read_trials(run_sweep(RANGES, *longer))
    command = [sys.executable, "-m", "nnfs_cli", "sweep", "config.yaml", *longer, "--out", "cut"]
    log = Path("cut/trials.jsonl")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") >= 5):
            time.sleep(0.002)
        process.kill()
    logged = log.read_text()
    log.write_text(logged + '{"number": 14, "val')

    config = Path("cut/config.yaml")
    config.write_text((original := config.read_text()).replace("1500", "15"))
    assert "changed since the run started" in nnet("resume", "cut", status=2).stderr
    config.write_text(original)

    resumed_jobs, run_trial = [], sweep_command.run_trial
    monkeypatch.setattr(
        sweep_command, "run_trial", lambda *job: resumed_jobs.append(job) or run_trial(*job)
    )
    assert read_trials(nnet("resume", "cut")).equals(uninterrupted)
    assert 0 < len(resumed_jobs) == 14 - logged.count("\n") < 14
    assert sorted(json.loads(line)["number"] for line in log.read_text().splitlines()) == [
        *range(1, 15)
    ]
    assert "already finished" in nnet("resume", "cut").stderr
