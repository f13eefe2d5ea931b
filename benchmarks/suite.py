"""Test error and CPU time of the default model on a directory of tables, relative to a peer's.

table_directories.py describes the directory, and peers/bagged_catboost.py writes the peer's file.
Error is 1 - ROC AUC for two classes, log loss for more, and RMSE for regression.
"""

import argparse
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from table_directories import build_config, list_tables, read_splits

from nnfs_cli.config import RawConfig, apply_overrides
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan


def compute_error(entry, train, test, overrides):
    raw_config = apply_overrides(RawConfig(build_config(entry)), overrides)
    predictor = Fit(make_plan(raw_config, train)).run_to_completion()
    task = predictor.task
    is_labeled = ~np.isnan(targets := task.transform(task.parse_targets(test)))[:, 0]
    labeled = task.label_predictions(
        targets[is_labeled], predictor.predict_outputs(test)[is_labeled], np.ones(is_labeled.sum())
    )
    score = labeled.get_metrics()[entry["metric"]]
    return 1 - score if entry["metric"] == "roc_auc" else score


def measure_table(overrides, entry):
    warnings.simplefilter("ignore")
    pairs, start = read_splits(entry), time.process_time()
    errors = [compute_error(entry, *pair, overrides) for pair in pairs]
    return statistics.fmean(errors), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--group", default="tuning", help="tuning, aside, plain or text")
    parser.add_argument("--peers", type=Path, help="default: the directory's peers.csv")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()

    peers = pl.read_csv(options.peers or options.directory / "peers.csv").filter(peer="catboost")
    peers = peers.rows_by_key("table", named=True)
    tables = list_tables(options.directory, options.group)
    ratios, seconds = [], np.zeros(2)
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        results = pool.map(partial(measure_table, options.overrides), tables)
        for entry, (error, cpu_seconds) in zip(tables, results, strict=True):
            (peer,) = peers[entry["table"]]
            ratios.append(error / peer["error"])
            seconds += cpu_seconds, peer["cpu_seconds"]
            print(
                f"{entry['table']:24}{error:12.5g}{ratios[-1]:8.3f}{cpu_seconds:7.1f} s", flush=True
            )
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.4f}, worst {max(ratios):.3f}")
    print(f"{seconds[0]:.0f} CPU seconds, or {seconds[0] / seconds[1]:.2f} of the peer's")


if __name__ == "__main__":
    main()
