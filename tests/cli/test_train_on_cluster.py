"""`train --cluster`, on a LocalCluster that these tests start on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from nnfs_cli.cli.progress import EpochPrinter
from nnfs_cli.commands import remote_training
from nnfs_cli.config import load_raw_config
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan
from nnfs_cli.reports.figures import curves
from nnfs_cli.store import RunDirectory
from nnfs_cli.store.checkpoint import read_checkpoint
from nnfs_cli.store.model import pack_predictor

distributed = pytest.importorskip("distributed")
from nnfs_cli.model_selection import cluster as connection  # noqa: E402

CLASSIFICATION = "dataset: {path: houses.csv, target: sold, drop: [id, price]}\npreset: fast\n"
REGRESSION = "dataset: {path: houses.csv, target: price, drop: [id, sold]}\npreset: fast\n"
NETWORK = """
dataset: {path: houses.csv, target: price, drop: [id, sold]}
layers: [{type: dense, units: 16}, relu, {type: dropout, rate: 0.1}, {type: dense, units: 1}]
optimizer: {type: sgd, learning_rate: 0.01}
"""
# Enough epochs that the workers are still training when a test injects a failure.
LONG = NETWORK + "ensemble: {folds: 3}\ntraining: {epochs: 60, early_stopping: {patience: 60}}"
RUNS = {
    "classification": CLASSIFICATION,
    "regression": REGRESSION,
    "early stop": NETWORK + "ensemble: {folds: 3}\ntraining: {early_stopping: {patience: 2}}",
    "no stopping": NETWORK + "ensemble: {folds: 3}",
    "rates": "dataset: {path: houses.csv, target: price, drop: [id, sold], exposure: area}\n"
    "preset: fast\ntraining: {epochs: 4}",
    "snapshots": NETWORK.replace("sold]", "sold, town, garden]") + "training: {snapshots: 9}",
    "one network": NETWORK + "training: {early_stopping: {patience: 2}}",
}


@pytest.fixture(scope="module")
def scheduler():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback |= {
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster_option(scheduler, houses, monkeypatch):
    """The option that names a cluster with one worker, which its nanny restarts if it dies."""
    monkeypatch.setattr(curves, "plot_learning_curves", lambda *_: SimpleNamespace(render=bytes))
    monkeypatch.setattr(remote_training, "TASK_BYTES", 40_000)  # a few epochs of NETWORK
    scale_cluster(scheduler, 1)
    return "--cluster", scheduler.cluster.scheduler_address


def scale_cluster(client, worker_count):
    client.cluster.scale(worker_count)
    client.sync(client.cluster._correct_state)
    if worker_count:
        client.wait_for_workers(worker_count)


def read_artifacts(run):
    return [Path(run, name).read_bytes() for name in ("model.safetensors", "history.csv")]


def read_saved_epoch(run):
    return read_checkpoint(RunDirectory.open(Path(run))).state["0.epoch"][0]


@pytest.fixture
def schedule_action(monkeypatch):
    """Call `action` once, after the first slice of the next run that completes an epoch."""

    def schedule_action(action):
        pending, print_new_epochs = [action], EpochPrinter.print_new_epochs

        def run_action_and_print(printer):
            if pending and printer.epoch > printer.last_epoch:
                assert not any(trainer.is_finished for trainer in printer.trainers)
                pending.pop()()
            print_new_epochs(printer)

        monkeypatch.setattr(EpochPrinter, "print_new_epochs", run_action_and_print)
        monkeypatch.setattr("nnfs_cli.pipeline.fit.SLICE_SECONDS", 0.001)
        return pending

    return schedule_action


@pytest.mark.parametrize("name", RUNS)
def test_cluster_training_matches_local_model_and_epoch_lines(
    nnet, cluster_option, name, monkeypatch
):
    Path("config.yaml").write_text(RUNS[name])
    local = nnet("train", "config.yaml", "--out", "local").stderr
    monkeypatch.delattr("nnfs_cli.nn.Trainer.train_slice")  # the worker is another process
    remote = nnet("train", "config.yaml", "--out", "remote", *cluster_option).stderr
    assert "Training on 1 worker at" in remote
    assert read_artifacts("remote") == read_artifacts("local")
    lines = [[x for x in text.splitlines() if x[:8].strip().isdigit()] for text in (local, remote)]
    assert lines[0] and lines[0] == lines[1]


def test_remote_training_supports_heterogeneous_members(nnet, cluster_option):
    wider = "[{type: dense, units: 24}, tanh, {type: dense, units: 1}]"
    override = f"ensemble={{folds: 2, neighbours: 50, variants: [{{layers: {wider}, epochs: 2}}]}}"
    Path("config.yaml").write_text(RUNS["early stop"])
    plan = make_plan(load_raw_config(Path("config.yaml"), [override]))
    local, remote = Fit(plan), Fit(plan)
    with connection.connect_cluster(cluster_option[1]) as cluster:
        list(
            remote.iter_slices(
                remote_training.RemoteTraining(cluster, remote.trainers).advance_trainers
            )
        )
    assert pack_predictor(remote.build_predictor()) == pack_predictor(local.run_to_completion())
    assert len({trainer.epoch for trainer in remote.trainers}) == 2


def test_remote_task_can_end_within_epoch(train, cluster_option, monkeypatch):
    config = NETWORK + "ensemble: {folds: 2}\ntraining: {epochs: 2, early_stopping: {patience: 1}}"
    monkeypatch.setattr(remote_training, "TASK_SECONDS", 0)
    monkeypatch.setattr(remote_training, "BYTES_PER_SECOND", float("inf"))  # so one step each
    assert read_artifacts(train(config, *cluster_option)) == read_artifacts(train(config))


def test_cluster_training_recovers_from_loss_of_only_worker(
    nnet, train, cluster_option, scheduler, schedule_action
):
    expected = read_artifacts(train(LONG))
    [worker_pid] = scheduler.run(os.getpid).values()
    pending = schedule_action(
        lambda: os.kill(worker_pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    )
    assert read_artifacts(train(LONG, *cluster_option)) == expected
    assert not pending and worker_pid not in scheduler.run(os.getpid).values()


def test_interrupted_run_resumes_between_local_and_cluster(
    nnet, train, cluster_option, schedule_action
):
    expected = read_artifacts(train(LONG))
    for directory, first, second in [("leaves", cluster_option, ()), ("joins", (), cluster_option)]:
        schedule_action(lambda: signal.raise_signal(signal.SIGINT))
        messages = nnet("train", "config.yaml", "--out", directory, *first, status=130).stderr
        assert f"To resume: {' '.join(['nnet resume', directory, *first])}\n" in messages
        assert 0 < read_saved_epoch(directory) < 60
        nnet("resume", directory, *second)
        assert read_artifacts(directory) == expected


def test_cluster_training_saves_checkpoint_when_no_worker_remains(
    nnet, train, cluster_option, scheduler, schedule_action, monkeypatch
):
    expected = read_artifacts(train(LONG))
    monkeypatch.setattr("nnfs_cli.commands.train.CHECKPOINT_SECONDS", 1000)
    monkeypatch.setattr(connection, "WORKER_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(connection, "POLL_INTERVAL_SECONDS", 0.1)
    schedule_action(lambda: scale_cluster(scheduler, 0))
    messages = nnet("train", "config.yaml", "--out", "run", *cluster_option, status=1).stderr
    assert "has had no worker for" in messages and "To resume: nnet resume run" in messages
    assert 0 < read_saved_epoch("run") < 60
    nnet("resume", "run")
    assert read_artifacts("run") == expected


def test_cluster_divergence_matches_local_divergence(nnet, cluster_option):
    Path("config.yaml").write_text(NETWORK + "training: {batch_size: full}")
    for directory, options in [("local", ()), ("remote", cluster_option)]:
        command = "train", "config.yaml", "optimizer.learning_rate=3", "--out", directory, *options
        assert "Training diverged in epoch" in nnet(*command, status=1).stderr
    local, remote = (
        (json.loads((run / "run.json").read_text())["diverged"], (run / "history.csv").read_text())
        for run in map(Path, ("local", "remote"))
    )
    assert remote == local


def test_cluster_job_retries_if_worker_dies_during_transfer(cluster_option, tmp_path):
    (crash_flag := tmp_path / "crash_flag").touch()

    def unpickle_or_exit():
        if crash_flag.exists():
            crash_flag.unlink()
            os._exit(1)
        return remote_training.WorkerContext([])

    class CrashOnFirstUnpickle:
        def __reduce__(self):
            return unpickle_or_exit, ()

    with connection.connect_cluster(cluster_option[1]) as cluster:
        job = cluster.submit(getattr, CrashOnFirstUnpickle(), "specs")
        assert cluster.wait([job]).pop().result() == []
    assert not crash_flag.exists()


def test_train_with_invalid_address_creates_no_directory(nnet, houses, monkeypatch):
    Path("config.yaml").write_text(NETWORK)
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved:  # bound but not listening, so connections are refused
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        messages = nnet("train", "config.yaml", "--cluster", address, status=1).stderr
    assert f"{address}  no Dask scheduler responded" in messages
    assert "not an address" in nnet("train", "config.yaml", "--cluster", "", status=2).stderr
    assert not Path("runs").exists()


def test_local_training_does_not_import_dask(houses, tmp_path):
    (tmp_path / "config.yaml").write_text(NETWORK + "training: {epochs: 1}")
    script = "import sys; sys.modules['dask'] = None; from nnfs_cli.cli import main; main()"
    command = [sys.executable, "-c", script, "train", "config.yaml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
