"""Detect temporal leakage: a random split of a target that depends on a date column.

Rows are grouped into time blocks. If the blocks' targets differ, a held-out row benefits from later
training rows, which a forecast does not have.
"""

import math

import numpy as np
import yaml

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.parsing.dates import BIRTH_NAME
from nnfs_cli.data.table import Table
from nnfs_cli.model_selection.splitting import Splitter
from nnfs_cli.preprocessing.columns import DateColumn
from nnfs_cli.preprocessing.columns.fitting import infer_column_type
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.utils.errors import InputError, quote_values, warn

_SAMPLE_ROWS = 5000
_MAX_GROUP_COUNT, _MIN_ROWS = 10, 10  # `_MIN_ROWS` is per time block and per class
_MIN_EXPLAINED_VARIANCE, _MAX_P_VALUE = 0.03, 1e-3


def warn_of_random_split(table: Table, data: EncodedDataset) -> None:
    """Warn if the split is random and the target depends on a date column.

    Dropped date columns are also tested, since other inputs may encode the date.
    """
    if column := find_predictive_date(table, data):
        warn(
            "temporal_leakage",
            f"The target depends on the dates in {quote_values([column])}, so a random split "
            "overestimates forecast accuracy: each test row has earlier and later training rows. "
            f"To predict later dates, set `{format_time_split(column)}`.",
        )


def format_time_split(column: str) -> str:
    setting = {"kind": "time", "column": column}
    text = yaml.safe_dump(
        setting, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf
    )
    return f"split: {text.strip()}"


def find_predictive_date(table: Table, data: EncodedDataset) -> str | None:
    """Under a random split, return the date column that explains the most target variance."""
    names = [s.name for s in data.summaries if s.column_type in (DateColumn.type_name, "dropped")]
    names = [name for name in names if not BIRTH_NAME.search(name)]  # an age, not a row's time
    if not names or data.split.kind not in ("random", "stratified") or "test" in table.parts:
        return None
    train = data.splitter.drop_duplicates(data.splits["train"])  # duplicates add no evidence
    rows = np.random.default_rng(0).permutation(train)[:_SAMPLE_ROWS]
    sample = table.take_rows(data.source_rows[rows])
    signals = _build_signals(data.rates[rows], bool(data.encoder.task.class_count))
    times = {name: _parse_dates(data.dataset.get_cells(sample, name)) for name in names}
    explained = {name: _compute_explained_variance(times[name], signals) for name in names}
    best = max(explained, key=explained.__getitem__)
    return best if explained[best] >= _MIN_EXPLAINED_VARIANCE else None


def _parse_dates(cells: Cells) -> np.ndarray:
    """Return each row's timestamp, or NaN if unparsable, which a dropped column may be."""
    try:
        if infer_column_type(cells).column_type == DateColumn.type_name:
            return cells.dates.instants
    except InputError:
        pass
    return np.full(len(cells.table), np.nan)


def _build_signals(targets: np.ndarray, are_classes: bool) -> list[np.ndarray]:
    """Return an indicator per frequent class, or each target's ranks (robust to outliers)."""
    if are_classes:
        classes, counts = np.unique(targets, return_counts=True)
        return [targets[:, 0] == label for label in classes[counts >= _MIN_ROWS]]
    return [_compute_midranks(target) for target in targets.T]


def _compute_midranks(values: np.ndarray) -> np.ndarray:
    """Return the ranks of `values` as fractions of the row count. Ties get their mean rank."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[codes] / len(values)


def _compute_explained_variance(times: np.ndarray, signals: list[np.ndarray]) -> float:
    """Return the largest eta squared of `signals` between time blocks, or 0 if not significant."""
    known = ~np.isnan(times)
    row_count = int(known.sum())
    if (group_count := min(_MAX_GROUP_COUNT, row_count // _MIN_ROWS)) < 2:
        return 0.0
    groups = Splitter("time", times).assign_groups(np.flatnonzero(known), group_count)
    sizes = np.bincount(groups)
    if (dof := len(sizes) - 1) < 1:
        return 0.0
    explained = [0.0]
    for signal in signals:
        if np.ptp(values := signal[known].astype(float)):
            centred = values - values.mean()
            between = np.sum(np.bincount(groups, centred) ** 2 / sizes)
            explained.append(between / (centred @ centred))
    # Under the null hypothesis n * eta squared is about chi-squared. Chernoff bound on its tail:
    ratio = max(row_count * max(explained) / dof, 1)
    p_value = len(signals) * (ratio * math.exp(1 - ratio)) ** (dof / 2)
    return max(explained) if p_value < _MAX_P_VALUE else 0.0
