"""Select a log link for a right-skewed target with multiplicative effects.

Squared error would be dominated by the largest targets. Both losses estimate the mean.
"""

from dataclasses import replace

import numpy as np

from nnfs_cli.data.sampling import subsample_by_stride
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.tasks import Regression
from nnfs_cli.preprocessing.tasks.regression import Rate

MIN_ROWS, MAX_ROWS, MAX_COLUMNS = 100, 10_000, 100
MIN_SKEWNESS, MIN_LOG_STD, MAX_ERROR_RATIO, MIN_POSITIVE_FRACTION = 3.0, 1.0, 0.9, 0.9


def select_link(data: EncodedDataset, table: Table) -> EncodedDataset:
    task, train = data.encoder.task, data.splits["train"]
    if type(task) is not Regression or len(task.columns) > 1 or len(train) < MIN_ROWS:
        return data
    rows = subsample_by_stride(train, MAX_ROWS)
    if np.mean(data.targets[rows].astype(np.float64) ** 3) < MIN_SKEWNESS:
        return data
    values = task.parse_targets(table)[data.source_rows]
    width = min(data.encoder.shape.get_span("codes").start, MAX_COLUMNS, len(rows) // 10)
    positive_rows = rows[values[rows, 0] > 0]
    if values.min() < 0 or len(positive_rows) < MIN_POSITIVE_FRACTION * len(rows):
        return data
    if not _is_multiplicative(data.features[positive_rows, :width], values[positive_rows, 0]):
        return data
    rate = Rate(**vars(task), power=1).fit(values, train, "standard")
    encoder, targets = replace(data.encoder, task=rate), rate.transform(values)
    return replace(data, encoder=encoder, targets=targets.astype(data.targets.dtype))


def _is_multiplicative(features: np.ndarray, y: np.ndarray) -> bool:
    """Return True if `y` spans orders of magnitude and a log-linear fit outperforms linear."""
    x, logs = np.column_stack([features, np.ones(len(y))]), np.log(y)
    linear, log_linear = (x @ np.linalg.lstsq(x, np.column_stack([y, logs]))[0]).T
    error, log_error = (np.abs(y - fit).mean() for fit in (linear, np.exp(log_linear)))
    return bool(logs.std() > MIN_LOG_STD and log_error < MAX_ERROR_RATIO * error)
