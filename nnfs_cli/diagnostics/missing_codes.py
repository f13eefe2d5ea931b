"""Suggest recurring extreme values (suspected sentinels) for `dataset.missing`."""

import numpy as np

from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import NumberColumn
from nnfs_cli.preprocessing.columns.sentinels import find_suspected_codes
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.tasks import Regression


def suggest_missing_codes(table: Table, data: EncodedDataset) -> dict[str, list[str]]:
    """Return the suspected missing-value codes per numeric input or target column."""
    if data.dataset.keep_outliers:
        return {}
    table = table.take_rows(data.source_rows)
    encoder, suggestions = data.encoder, {}

    def add_codes(name: str, values: np.ndarray) -> None:
        if codes := find_suspected_codes(values[~np.isnan(values)]):
            suggestions[name] = [f"{code:.15g}" for code in codes]

    for column in encoder.columns:
        if isinstance(column, NumberColumn):
            add_codes(column.name, column.parse_cells(table, column.name, encoder.missing))
    if isinstance(encoder.task, Regression):
        for index, name in enumerate(encoder.task.columns):
            add_codes(name, encoder.task.parse_column(table, index, name))
    return suggestions
