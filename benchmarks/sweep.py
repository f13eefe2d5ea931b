"""A 64-trial grid on digits: nnet against scikit-learn's GridSearchCV, and two Dask workers
against one. Run it on an idle machine: `python benchmarks/sweep.py`.

Both sides train the same networks with Adam for the same epochs, on the same standardised float32
rows and the same cores, and score the same validation rows by log loss. Each time runs from the
call to its result, with imports done and kernels cached. nnet's includes reading and preparing
the data and writing its directory and figure; scikit-learn receives arrays and does not refit.
"""

import argparse
import logging
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from distributed import LocalCluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier

from nnfs_cli.commands.sweep import SweepRun
from nnfs_cli.config import RawConfig
from nnfs_cli.engine import count_available_cores
from nnfs_cli.pipeline.plan import make_plan

WIDTHS = [32, 64, 128, 256]
LEARNING_RATES = [0.0003, 0.001, 0.003, 0.01]
BATCH_SIZES = [16, 32, 64, 128]


def build_config(epochs):
    hidden = {"type": "dense", "units": WIDTHS[0], "init": "glorot"}
    grid = {
        "layers.0.units": WIDTHS,
        "optimizer.learning_rate": LEARNING_RATES,
        "training.batch_size": BATCH_SIZES,
    }
    return RawConfig(
        {
            "dataset": "digits",
            "layers": [hidden, "relu", hidden | {"units": 10}],
            "optimizer": "adam",
            "training": {"epochs": epochs},
            "sweep": {"parameters": grid},
        }
    )


def run_nnet_grid(epochs, cluster=None):
    """Return the best validation log loss."""
    with tempfile.TemporaryDirectory() as directory:
        with SweepRun.create(build_config(epochs), Path(directory, "sweep"), cluster) as run:
            trials = run.run_trials()
        assert [trial.status for trial in trials] == ["done"] * 64
        return trials[0].scores["log_loss"]


def run_sklearn_grid(epochs, data):
    network = MLPClassifier(
        alpha=0, epsilon=1e-7, max_iter=epochs, n_iter_no_change=epochs, random_state=0
    )
    grid = {
        "hidden_layer_sizes": [(width,) for width in WIDTHS],
        "learning_rate_init": LEARNING_RATES,
        "batch_size": BATCH_SIZES,
    }
    split = [(data.splits["train"], data.splits["validation"])]
    search = GridSearchCV(
        network, grid, scoring="neg_log_loss", cv=split, refit=False, n_jobs=count_available_cores()
    )
    return -search.fit(data.features, data.targets[:, 0].astype(np.int64)).best_score_


def time_search(name, grid, options):
    """Return the median time, after a one-epoch warm-up that starts processes and loads code."""
    grid(1)
    times = []
    for _ in range(options.repeats):
        start = time.perf_counter()
        best = grid(options.epochs)
        times.append(time.perf_counter() - start)
    all_times = ", ".join(f"{seconds:.2f}" for seconds in times)
    print(
        f"{name:<22}{statistics.median(times):7.2f} s ({all_times})  best log loss {best:.4f}",
        flush=True,
    )
    return statistics.median(times)


def time_on_dask(workers, options):
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
    ) as cluster:
        address = cluster.scheduler_address
        return time_search(
            f"nnet, Dask workers: {workers}", lambda n: run_nnet_grid(n, address), options
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200, help="default: as in MLPClassifier")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # the epoch count is fixed
    data = make_plan(build_config(1)).data

    print(f"64 trials of {options.epochs} epochs on {count_available_cores()} cores")
    sklearn_seconds = time_search(
        "GridSearchCV", lambda epochs: run_sklearn_grid(epochs, data), options
    )
    nnet_seconds = time_search("nnet, threads", run_nnet_grid, options)
    one_worker, two_workers = time_on_dask(1, options), time_on_dask(2, options)
    print(f"nnet is {sklearn_seconds / nnet_seconds:.1f} times as fast as GridSearchCV.")
    print(f"Two workers are {one_worker / two_workers:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
