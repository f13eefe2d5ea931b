"""Real Dask processes, which these tests start on the loopback interface."""

import json
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl
import pytest

import nnfs_cli
from nnfs_cli.commands.jobs import DataSource, run_trial
from nnfs_cli.config import load_raw_config
from nnfs_cli.utils.errors import ClusterError

pytest.importorskip("distributed")

CONFIG = """
dataset: {path: houses.csv, target: price, drop: [id, sold]}
layers: [{type: dense, units: 16}, relu, {type: dense, units: 1}]
optimizer: sgd
training: {epochs: 600, batch_size: 8}
sweep:
  parameters:
    optimizer.learning_rate: [0.001, 0.003, 0.01, 1000]
    layers.0.units: [8, 16, 24, 32]
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def start_process(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", *arguments], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_stderr(text, process):
    line = next((line for line in process.stderr if text in line), None)
    assert line, f"the process exited without printing {text!r}"
    return line


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two workers, in a directory where the table's path does not resolve."""
    options = {"cwd": tmp_path_factory.mktemp("cluster"), "stderr": subprocess.PIPE}
    with ExitStack() as stack:

        def start_dask(*arguments):
            return stack.enter_context(start_process("dask", *arguments, *LOOPBACK, **options))

        scheduler = start_dask("scheduler", "--port", "0")
        address = wait_for_stderr("Scheduler at:", scheduler).split()[-1]
        workers = [start_dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        for worker in workers:
            wait_for_stderr("Registered to:", worker)
        for process in scheduler, *workers:  # a full pipe blocks, and Windows pipes are small
            threading.Thread(target=process.stderr.read, daemon=True).start()
        yield address, scheduler, workers


def test_cluster_matches_local_results_after_worker_is_killed(nnet, houses, cluster):
    address, scheduler, workers = cluster
    Path("config.yaml").write_text(CONFIG)
    nnet("sweep", "config.yaml", "--out", "local")

    def start_remote_sweep(directory):
        command = "nnfs_cli", "sweep", "config.yaml", "--cluster", address, "--out", directory
        return start_process(*command, stderr=subprocess.PIPE)

    with start_remote_sweep("remote") as sweep:
        assert "on 2 workers" in wait_for_stderr("A grid search", sweep)
        wait_for_stderr("Trial", sweep)
        workers[0].kill()
        assert len(Path("remote/trials.jsonl").read_text().splitlines()) < 12
        messages = sweep.stderr.read()
        assert sweep.wait() == 0, messages
    local, remote = (
        pl.read_csv(f"{directory}/trials.csv").drop("seconds") for directory in ("local", "remote")
    )
    assert remote.equals(local)
    assert json.loads(Path("remote/metrics.json").read_text())["trials"] == {
        "done": 12,
        "diverged": 4,
    }
    assert Path("remote/best.yaml").read_text() == Path("local/best.yaml").read_text()

    nnet("cv", "config.yaml", "--folds", 2, "--out", "here")
    nnet("cv", "config.yaml", "--folds", 2, "--out", "there", "--cluster", address)
    assert Path("there/predictions.csv").read_text() == Path("here/predictions.csv").read_text()

    # With no held-out split of its own, the config raises this warning only inside the folds.
    pl.concat([houses, houses]).write_csv("twice.csv")
    overrides = "dataset.path=twice.csv", "split={train: 1, validation: 0, test: 0}"
    command = "cv", "config.yaml", *overrides, "training.epochs=1", "--folds", 2
    local_warnings, remote_warnings = (
        {line for line in nnet(*command, *cluster_option).stderr.splitlines() if "Warning" in line}
        for cluster_option in ([], ["--cluster", address])
    )
    assert local_warnings and remote_warnings == local_warnings
    local, remote = (
        {entry["message"] for entry in json.loads(path.read_text())["warnings"]}
        for path in Path("runs").glob("*/run.json")
    )
    assert local and remote == local

    with start_remote_sweep("orphan") as sweep:
        wait_for_stderr("Trial", sweep)
        scheduler.kill()
        messages = sweep.stderr.read()
        assert sweep.wait() == 1
    assert "connection to the scheduler was lost" in messages
    assert f"nnet resume orphan --cluster {address}" in messages
    assert "Traceback" not in messages


def test_cluster_unreachable_address_fails_without_output_directory(nnet, houses):
    Path("config.yaml").write_text(CONFIG)
    with socket.socket() as reserved:  # bound but not listening, so connections are refused
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        result = nnet("sweep", "config.yaml", "--cluster", address, status=1)
    assert f"{address}  no Dask scheduler responded within 3 s" in result.stderr
    assert not Path("runs").exists()
    assert "not an address" in nnet("cv", "config.yaml", "--cluster", "", status=2).stderr


def test_cluster_rejects_worker_with_different_code_version(nnet, houses, cluster, tmp_path):
    from nnfs_cli.model_selection import cluster as connection

    address, _, workers = cluster
    clone = tmp_path / "clone" / "nnfs_cli"
    shutil.copytree(Path(nnfs_cli.__file__).parent, clone)
    edited = clone / "utils" / "errors.py"
    edited.write_bytes(edited.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert connection.compute_code_version(clone) == connection.VERSION
    edited.write_bytes(edited.read_bytes() + b"EDITED = True")

    Path("config.yaml").write_text(CONFIG)
    raw_config = load_raw_config(Path("config.yaml"))
    command = "dask", "worker", address, "--no-nanny", *LOOPBACK
    with ExitStack() as stack:
        remote = stack.enter_context(connection.connect_cluster(address))
        for worker in workers:
            worker.kill()
        job = remote.submit(
            run_trial, DataSource.from_config(raw_config.to_partial_config()), raw_config
        )
        stack.enter_context(start_process(*command, cwd=clone.parent, stderr=subprocess.DEVNULL))
        remote.wait([job])
        with pytest.raises(ClusterError, match="Install the same commit"):
            job.result()
        result = nnet("sweep", "config.yaml", "--cluster", address, status=1)
    assert f"runs nnet {connection.compute_code_version(clone)}, expected" in result.stderr
    assert not Path("runs").exists()
