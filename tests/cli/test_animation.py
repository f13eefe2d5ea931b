import re
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageSequence

from nnfs_cli.commands import plot
from nnfs_cli.commands.saved_run import open_run
from nnfs_cli.nn import Trainer
from nnfs_cli.reports.figures import inputs
from nnfs_cli.store import RunDirectory, load

SHORT_TRAINING = "training.epochs=30", "training.snapshots=4"


@pytest.fixture(autouse=True)
def disable_report(monkeypatch):
    monkeypatch.setattr(plot, "_render_report", lambda *_: ())


@pytest.mark.parametrize(
    ("example", "overrides", "frame_count"),
    [
        ("sine", [], 4),
        ("spiral", ["training.average_epochs=3"], 4),
        ("spiral", ["dataset.drop=x1", "training.class_weights={'0': 3}"], 4),
        ("overfitting", ["training.early_stopping.patience=1", "training.epochs=900"], 3),
    ],
)
def test_animation_spans_initial_to_saved_model(
    nnet, train, configs, monkeypatch, example, overrides, frame_count
):
    run, calls, predict_grid = (
        train(configs / f"{example}.yaml", *SHORT_TRAINING, *overrides),
        [],
        inputs._predict_grid,
    )

    def record_call(*arguments):
        calls.append((arguments[1:], predict_grid(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(inputs, "_predict_grid", record_call)
    assert nnet("plot", run, "--animate").stdout == f"{run / 'learning.gif'}\n"
    with Image.open(run / "learning.gif") as gif:
        images = [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    assert len(images) == frame_count and (images[0] != images[-1]).any()
    for image in images:  # the labels of both axes
        np.testing.assert_array_equal(image[:, :45], images[0][:, :45])
        np.testing.assert_array_equal(image[-35:], images[0][-35:])

    (grid, first), (_, last) = calls[-frame_count], calls[-1]
    np.testing.assert_array_equal(last, predict_grid(load(run), *grid))
    _, plan, predictor = open_run(RunDirectory.open(run))
    members = predictor.ensemble.members
    members[0] = replace(members[0], model=plan.members[0].create_model(plan.data.encoder))
    np.testing.assert_array_equal(first, predict_grid(predictor, *grid))


def test_resume_reproduces_snapshots_and_model(nnet, train, configs, monkeypatch):
    config, train_slice = configs / "dead_relus.yaml", Trainer.train_slice
    uninterrupted, without_snapshots = train(config), train(config, "training.snapshots=0")

    def train_and_interrupt(trainer, _):
        while trainer.epoch < 20:
            train_slice(trainer, 0)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_slice", train_and_interrupt)
        nnet("train", config, "--out", "run", status=130)
    assert "nnet resume run" in nnet("plot", "run", "--animate", status=2).stderr
    nnet("resume", "run")
    for reference, name in (
        (uninterrupted, "snapshots.safetensors"),
        (without_snapshots, "model.safetensors"),
    ):
        assert Path("run", name).read_bytes() == (reference / name).read_bytes()


@pytest.mark.parametrize(
    ("example", "overrides", "fix"),
    [
        ("iris", [], "there are 4. Add the other columns to dataset.drop"),
        ("spiral", ["ensemble.folds=2"], "Set ensemble=null"),
        ("spiral", ["dataset.columns.x1=category", "dataset.samples=9"], "'x1' is not"),
    ],
)
def test_animation_rejects_unsupported_runs_with_fix(nnet, train, configs, example, overrides, fix):
    arguments = configs / f"{example}.yaml", "training.epochs=2", *overrides
    assert fix in nnet("train", *arguments, "training.snapshots=5", status=2).stderr
    assert not Path("runs").exists()
    run = train(*arguments)
    assert not (run / "snapshots.safetensors").exists()
    assert fix in nnet("plot", run, "--animate", status=2).stderr


def test_train_checks_snapshot_limits_before_training(nnet, train, configs):
    config, wide = configs / "sine.yaml", ["layers.0.units=1000", "layers.2.units=1000"]
    assert "200" in nnet("train", config, "training.snapshots=201", status=2).stderr
    error = nnet("train", config, *wide, "training.snapshots=40", status=2).stderr
    assert "limit is 64 MB. Set it to 15" in error
    assert not (train(config, *wide, "training.epochs=1") / "snapshots.safetensors").exists()


def test_animation_without_snapshots_suggests_valid_command(nnet, train, configs):
    run = train(configs / "sine.yaml", "training.epochs=2", "training.snapshots=0")
    legacy_config = re.sub(r"snapshots:\s0,", "", (run / "config.yaml").read_text())
    assert "snapshots" not in legacy_config
    (run / "config.yaml").write_text(legacy_config)
    error = nnet("plot", run, "--animate", status=2).stderr
    config, override = re.findall("`nnet train (.*) (.*)`", error)[0]
    retrained = train(Path(config), override)
    nnet("plot", retrained, "--animate")
    assert "exactly one run" in nnet("plot", retrained, run, "--animate", status=2).stderr
    (retrained / "snapshots.safetensors").write_bytes(
        (retrained / "model.safetensors").read_bytes()
    )
    assert "is corrupt" in nnet("plot", retrained, "--animate", status=2).stderr


def test_animation_supports_preset_network(nnet, train, houses):
    houses.select(pl.col("area").alias("$\\bad$"), "price").write_csv("t.csv")
    run = train("dataset: {path: t.csv, target: price}\nensemble: null", *SHORT_TRAINING)
    assert "learning.gif" in nnet("plot", run, "--animate").stdout
