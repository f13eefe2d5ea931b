"""Each lesson shows its effect, and the overrides in its `# Cure:` comment remove it."""

import re

import polars as pl
import pytest

from nnfs_cli.commands.plot import inspect_first_member
from nnfs_cli.commands.saved_run import open_run
from nnfs_cli.store import RunDirectory


@pytest.fixture(params=range(3))
def train_lesson(request, train, configs):
    """Train a lesson without and with its fix, for each of three seeds."""

    def train_lesson(name):
        config, seed = configs / f"{name}.yaml", f"seed={request.param}"
        (fix,) = re.findall("(?m)^# Cure: (.*)", config.read_text())
        assert fix in (configs.parent / "docs/lessons.md").read_text(encoding="utf-8")
        runs = train(config, seed), train(config, seed, *fix.split())
        assert all((run / "snapshots.safetensors").exists() for run in runs)
        return runs

    return train_lesson


def inspect_run(run):
    return inspect_first_member(*open_run(RunDirectory.open(run))[1:])


def test_overfitting_lesson_fix_halves_test_loss(train_lesson, metrics_of):
    runs = train_lesson("overfitting")
    original, fixed = map(metrics_of, runs)
    losses = pl.read_csv(runs[0] / "history.csv")["validation_loss"]
    assert original["train"]["loss"] < 0.05 and losses[-1] > 3 * losses.min()
    assert fixed["test"]["loss"] < original["test"]["loss"] / 2


def test_learning_rate_lesson_fix_converges(train_lesson, metrics_of, nnet, configs):
    original, fixed = (metrics_of(run)["train"]["r2"] for run in train_lesson("learning_rate"))
    assert original < 0.6 and fixed > 0.95
    too_high = configs / "learning_rate.yaml", "optimizer.learning_rate=1"
    assert "diverged" in nnet("train", *too_high, status=1).stderr


def test_dead_relus_lesson_fix_reduces_dead_units(train_lesson, metrics_of):
    runs = train_lesson("dead_relus")
    original, fixed = (inspect_run(run).activations["3 relu"].dead_unit_count for run in runs)
    assert original >= 12 and fixed <= 6
    original, fixed = (metrics_of(run)["train"]["accuracy"] for run in runs)
    assert original < 0.85 and fixed > 0.95


def test_vanishing_gradients_lesson_fix_balances_gradients(train_lesson, metrics_of):
    runs = train_lesson("vanishing_gradients")
    original, fixed = (inspect_run(run).gradient_rms for run in runs)
    assert original["10 dense"][0] > 1000 * original["0 dense"][0]
    assert fixed["10 dense"][0] < 20 * fixed["0 dense"][0]
    original, fixed = (metrics_of(run)["train"]["accuracy"] for run in runs)
    assert original < 0.6 and fixed > 0.95
