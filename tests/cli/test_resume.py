"""Runs stopped by a signal or a full disk. NNET_TEST_KILLS sets the number of kills."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nnfs_cli.commands import train as train_command
from nnfs_cli.store import RunDirectory, run_directory
from nnfs_cli.training.trainer import Trainer

KILL_COUNT = int(os.environ.get("NNET_TEST_KILLS", 3))
CONFIG = """
dataset: {path: houses.csv, target: sold, drop: [id]}
layers:
  - {type: dense, units: 32}
  - batch_norm
  - relu
  - {type: dropout, rate: 0.2}
  - {type: dense, units: 2}
optimizer: adam
schedule: cosine
training: {epochs: 1500, batch_size: 8, print_every: 1}
"""
CHECKPOINT_EVERY_SLICE = (
    "from nnfs_cli.commands import train;"
    "train.CHECKPOINT_SECONDS = train.INTERVAL_PER_SAVE_TIME = 0;"
    "from nnfs_cli.cli import main; main()"
)


def start_nnet(*arguments):
    command = [sys.executable, "-c", CHECKPOINT_EVERY_SLICE, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_stderr(text, process):
    assert any(text in line for line in process.stderr), "the process exited early"


def wait_for_checkpoint(process):
    while not Path("run/checkpoint.safetensors").exists():
        assert process.poll() is None, "the process exited early"
        time.sleep(0.005)


def read_artifacts(run):
    return [(Path(run) / name).read_bytes() for name in ("model.safetensors", "history.csv")]


@pytest.fixture
def train_until_disk_full(nnet, houses, monkeypatch):
    """Train `run` until its second checkpoint fails with ENOSPC, leaving the first intact."""

    def train_until_disk_full(*overrides, config=CONFIG):
        write, train_slice, saves = run_directory.write_file_atomically, Trainer.train_slice, []

        def train_five_epochs(trainer, _):  # so that no machine finishes before the second slice
            last_epoch = trainer.epoch + 5
            while trainer.epoch < last_epoch and trainer.can_advance:
                train_slice(trainer, 1e-6)

        def write_or_fail(path, content):
            saves.append(path.name)
            if saves.count("checkpoint.safetensors") == 2:
                raise OSError(errno.ENOSPC, "")
            write(path, content)

        Path("config.yaml").write_text(config)
        with monkeypatch.context() as patch:
            patch.setattr(train_command, "CHECKPOINT_SECONDS", 0)
            patch.setattr(train_command, "INTERVAL_PER_SAVE_TIME", 0)
            patch.setattr("nnfs_cli.pipeline.fit.SLICE_SECONDS", 0)
            patch.setattr(Trainer, "train_slice", train_five_epochs)
            patch.setattr(run_directory, "write_file_atomically", write_or_fail)
            return nnet("train", "config.yaml", *overrides, "--out", "run", status=1)

    return train_until_disk_full


def test_resume_of_randomly_killed_run_matches_uninterrupted_run(nnet, train, houses):
    # Few lines are printed, because an unread pipe would fill and block the process.
    settings = f"training.epochs={8000 * KILL_COUNT}", "training.print_every=1000"
    uninterrupted, delays = train(CONFIG, *settings), random.Random(0)
    for kill_index in range(KILL_COUNT):
        train_arguments = ["train", "config.yaml", *settings, "--out", "run"]
        with start_nnet(*(["resume", "run"] if kill_index else train_arguments)) as process:
            wait_for_stderr("Predicting", process)
            if kill_index:  # the first kill comes before any checkpoint
                wait_for_checkpoint(process)
                time.sleep(delays.uniform(0, 0.1))
            process.kill()
        assert process.returncode == (-signal.SIGKILL if os.name == "posix" else 1)
    assert Path("run/checkpoint.safetensors").exists()
    nnet("resume", "run")
    assert read_artifacts("run") == read_artifacts(uninterrupted)
    assert not list(Path("run").glob("*.tmp")) + list(Path("run").glob("checkpoint*"))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigint_and_sigterm_save_checkpoint_and_print_resume_command(nnet, train, houses):
    settings = "ensemble.folds=3", "training.epochs=6000"
    uninterrupted = train(CONFIG, *settings)
    train_arguments = ["train", "config.yaml", *settings, "--out", "run"]
    for signal_number, arguments in (
        (signal.SIGINT, train_arguments),
        (signal.SIGTERM, ["resume", "run"]),
    ):
        with start_nnet(*arguments) as process:
            wait_for_stderr("epoch", process)
            process.send_signal(signal_number)
            output, messages = process.communicate()
        assert (process.returncode, output) == (130, "")
        assert messages.endswith("Interrupted.\nTo resume: nnet resume run\n")
    assert nnet("resume", "run").stdout == "run\n"
    assert read_artifacts("run") == read_artifacts(uninterrupted)
    assert "already finished" in nnet("resume", "run").stderr


def test_full_disk_keeps_last_checkpoint(nnet, train, train_until_disk_full):
    messages = train_until_disk_full().stderr
    assert "checkpoint.safetensors  cannot be written: No space left on device" in messages
    assert "nnet resume run" in messages
    nnet("resume", "run")
    assert read_artifacts("run") == read_artifacts(train(CONFIG))


def test_resume_reproduces_image_augmentation(nnet, train, train_until_disk_full):
    pixels = np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8)
    np.savez("noise.npz", X=pixels, y=np.arange(60) % 2)
    config = """
dataset: {path: noise.npz}
layers: [random_shift, random_flip, {type: conv2d, filters: 4}, batch_norm, {type: dense, units: 2}]
training: {epochs: 20, batch_size: 8}
"""
    train_until_disk_full(config=config)
    nnet("resume", "run")
    assert read_artifacts("run") == read_artifacts(train(config))


def test_eval_and_plot_accept_unfinished_run(nnet, train_until_disk_full):
    train_until_disk_full("ensemble.folds=2")
    result = nnet("eval", "run")
    assert "unfinished" in result.stderr and "out-of-fold" in result.stdout
    assert f"run{os.sep}roc.png" in nnet("plot", "run").stdout
    error = nnet("predict", "run", "houses.csv", status=2).stderr
    assert "run  is unfinished. To finish training, run `nnet resume run`." in error


def test_resume_rejects_locked_run_changed_settings_and_changed_data(nnet, train_until_disk_full):
    train_until_disk_full()
    with RunDirectory(Path("run")).acquire_lock():
        assert "another process" in nnet("resume", "run", status=2).stderr

    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("rate: 0.2", "rate: 0.3"))
    assert "layers changed since the checkpoint" in nnet("resume", "run", status=2).stderr

    Path("run/checkpoint.safetensors").write_bytes(b"")
    assert f"Delete run{os.sep}checkpoint.safetensors" in nnet("resume", "run", status=2).stderr

    Path("houses.csv").write_text(Path("houses.csv").read_text().replace("Small", "Tiny", 1))
    assert "houses.csv  has changed" in nnet("resume", "run", status=2).stderr


def test_closed_pipes_keep_run_and_print_no_traceback(nnet, houses):
    Path("config.yaml").write_text(CONFIG)
    with start_nnet("train", "config.yaml", "training.epochs=5", "--out", "run") as process:
        process.stderr.close()
        assert (process.stdout.read(), process.wait()) == ("run\n", 0)
    with start_nnet("predict", "run", "houses.csv") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 1)


def test_resume_is_independent_of_preprocessing_changes(
    nnet, train, train_until_disk_full, monkeypatch
):
    uninterrupted = train(CONFIG)
    train_until_disk_full()
    monkeypatch.setattr("nnfs_cli.preprocessing.columns.category.MAX_LEVELS", 5)
    nnet("resume", "run")
    assert read_artifacts("run") == read_artifacts(uninterrupted)


def test_eval_scores_unfinished_run_at_best_epoch(nnet, train_until_disk_full):
    train_until_disk_full("training.average_epochs=2", "training.early_stopping.patience=50")
    best = pl.read_csv("run/history.csv")["validation_loss"].min()
    scores = json.loads(nnet("eval", "run", "--json").stdout)
    assert scores["validation"]["loss"] == pytest.approx(best, rel=1e-5)
