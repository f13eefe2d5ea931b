"""Prediction latency for one record of 48 mixed columns, with the table's default model.

    python benchmarks/one_record.py [--rows 20000] [--records 1000] [--directory DIR]

It trains once, or reuses the run in `--directory`. Each case reloads the model, and each call gets
a different record.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from tables import write_table

import nnfs_cli
from nnfs_cli.preprocessing.drift import DriftCollector

WARM_UP_CALLS, BATCH_ROWS = 200, 100_000


def train_model(directory, rows):
    write_table(directory / "table.csv", rows)
    score = (pl.col("real_0") - 50) * pl.col("nullable_0").fill_null(1) / 20 + pl.col("flag_0")
    score += pl.col("few_0").str.tail(1).cast(int) + pl.col("integer_0") / 500
    score += np.random.default_rng(1).normal(0, 0.5, rows)
    label = "level_" + (score / 1.5).clip(0, 2).cast(int).cast(pl.String)
    pl.read_csv(directory / "table.csv").with_columns(label=label).write_csv(
        directory / "table.csv"
    )
    for command in ("init table.csv --target label", "train table.yaml --out run"):
        subprocess.run(
            [sys.executable, "-m", "nnfs_cli", *command.split()], cwd=directory, check=True
        )


def measure_percentiles(predict, inputs):
    times = []
    for record in inputs:
        start = time.perf_counter()
        predict(record)
        times.append(1e6 * (time.perf_counter() - start))
    return np.percentile(times[WARM_UP_CALLS:], [0, 50, 99])


def print_latencies(directory, count):
    predictor = nnfs_cli.load(directory / "run")
    write_table(directory / "new.csv", BATCH_ROWS)
    table = pl.read_csv(directory / "new.csv").drop("id", "label")
    texts = pl.read_csv(directory / "new.csv", infer_schema=False).drop("id", "label")
    rows = iter(range(BATCH_ROWS - 1, 0, -1))

    def make_frames(source=table):
        return [source.slice(next(rows), 1) for _ in range(WARM_UP_CALLS + count)]

    def make_column_dicts():
        return [frame.to_dict(as_series=False) for frame in make_frames()]

    def make_currency_records():
        priced = table.with_columns(real_0=pl.format("${}", pl.col("real_0").abs()))
        return [frame.to_dicts() for frame in make_frames(priced)]

    def predict_record(record):
        predictor.predict(record)

    def predict_with_drift(record):
        predictor.predict_frame(record, drift=DriftCollector())

    cases = {
        "`predict`, a list of one dict": (predict_record, [f.to_dicts() for f in make_frames()]),
        "`predict`, a dict of columns": (predict_record, make_column_dicts()),
        "`predict`, a Polars frame": (predict_record, make_frames()),
        "`predict`, every cell as text": (
            predict_record,
            [f.to_dicts() for f in make_frames(texts)],
        ),
        "`predict`, with a new amount such as `$51.20`": (predict_record, make_currency_records()),
        "`predict_frame`, a dict of columns": (predict_with_drift, make_column_dicts()),
    }
    print(f"{len(predictor.ensemble.active_members)} members, {table.width} columns")
    print("| Call | Minimum µs | Median µs | 99th percentile |\n" + "|---" * 4 + "|")
    with warnings.catch_warnings(action="ignore"):
        for name, (predict, inputs) in cases.items():
            predictor = nnfs_cli.load(directory / "run")  # with an empty cell cache
            print(
                f"| {name} |",
                *(f"{value:,.0f} |" for value in measure_percentiles(predict, inputs)),
            )
        start = time.perf_counter()
        predictor.predict(table)
    print(f"{BATCH_ROWS:,} rows in one batch: {time.perf_counter() - start:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--records", type=int, default=1000)
    parser.add_argument("--directory", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = arguments.directory or Path(temporary)
        directory.mkdir(exist_ok=True)
        if not (directory / "run").exists():
            train_model(directory, arguments.rows)
        print_latencies(directory, arguments.records)


if __name__ == "__main__":
    main()
