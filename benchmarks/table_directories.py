"""Directories of benchmark tables, and their splits.

One layout has NAME.csv.gz for each table, and a tables.csv (table, group, target, task, metric,
rows, splits, code_columns). In split k, row i is a test row if i % 3 == k. Every third table of the
group `plain` is held out as the group `aside`, and the others form the group `tuning`.

The other has NAME.train.csv and NAME.test.csv, and a peers.csv (table, target, task). All of those
are for tuning.
"""

from pathlib import Path

import numpy as np
import polars as pl

from nnfs_cli.data.io.files import read_table


def list_tables(directory: Path, group: str):
    if not (directory / "tables.csv").exists():
        peers = pl.read_csv(directory / "peers.csv").select("table", "target", "task")
        tables = peers.unique(maintain_order=True).with_columns(splits=1, code_columns=None)
        return [entry | {"directory": directory} for entry in tables.to_dicts()]
    tables = pl.read_csv(directory / "tables.csv")
    if group in ("tuning", "aside"):
        is_held_out = pl.int_range(pl.len()) % 3 == 2
        tables = tables.filter(group="plain").filter(is_held_out == (group == "aside"))
    else:
        tables = tables.filter(group=group)
    return [
        entry | {"directory": directory}
        for entry in tables.sort("rows", descending=True).to_dicts()
    ]


def read_splits(entry):
    """Return a (training table, test table) pair per split of `entry`."""
    stem = entry["directory"] / entry["table"]
    if "group" not in entry:
        return [[read_table(Path(f"{stem}.{part}.csv")) for part in ("train", "test")]]
    table = read_table(Path(f"{stem}.csv.gz"))
    test_masks = [np.arange(len(table)) % 3 == split for split in range(entry["splits"])]
    return [
        [table.take_rows(np.flatnonzero(rows)) for rows in (~test, test)] for test in test_masks
    ]


def build_config(entry):
    """Return the settings that nnet is given for `entry`."""
    column_types = dict.fromkeys(filter(None, (entry["code_columns"] or "").split(";")), "category")
    dataset = {"target": entry["target"], "task": entry["task"], "columns": column_types}
    return {"dataset": dataset, "split": {"train": 1}, "training": {"threads": 1}}
