"""Test coverage and width of prediction intervals, by quintile of the prediction.

In split k, row i is a test row if i % 3 == k. Tables under 3,000 rows pool all three splits.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from nnfs_cli.config import RawConfig, apply_overrides
from nnfs_cli.data.io.frames import to_table
from nnfs_cli.pipeline.fit import Fit
from nnfs_cli.pipeline.plan import make_plan


def iterate_splits(table):
    """Yield each split's training rows, test rows and dataset settings."""
    path, target, categories = [*table.split(":"), "", ""][:3]
    frame = pl.read_csv(path, infer_schema_length=None)
    dataset = {"target": target or frame.columns[-1], "task": "regression"}
    dataset |= {"columns": dict.fromkeys(categories.split(","), "category")} if categories else {}
    for split in range(3 if len(frame) < 3000 else 1):
        is_test = np.arange(len(frame)) % 3 == split
        yield frame.filter(~is_test), frame.filter(is_test), dataset


def create_fit(train, dataset, overrides):
    config = {"dataset": dataset, "split": {"train": 1}, "preset": "balanced"}
    raw_config = apply_overrides(RawConfig(config | {"training": {"threads": 1}}), overrides)
    return Fit(make_plan(raw_config, to_table(train)))


def format_summary(predictions):
    is_covered = (
        predictions["y_true"].is_between(predictions["lower"], predictions["upper"]).to_numpy()
    )
    quintiles = np.array_split(np.argsort(predictions["prediction"].to_numpy(), kind="stable"), 5)
    by_quintile = " ".join(f"{100 * is_covered[rows].mean():.1f}" for rows in quintiles)
    width = predictions["upper"] - predictions["lower"]
    widths = f"mean width {width.mean():.5g}, median {width.median():.5g}"
    return f"coverage {is_covered.mean():.1%}, by quintile {by_quintile}, {widths}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", metavar="PATH[:TARGET[:CATEGORY,...]]")
    parser.add_argument("--interval", type=float, default=0.9)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    for table in options.tables:
        predictions = [
            create_fit(train, dataset, options.set)
            .run_to_completion()
            .predict_frame(test, interval=options.interval)
            .with_columns(y_true=test[dataset["target"]])
            for train, test, dataset in iterate_splits(table)
        ]
        print(Path(table).name, format_summary(pl.concat(predictions)), flush=True)


if __name__ == "__main__":
    main()
