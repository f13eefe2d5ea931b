"""Boolean columns."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import polars as pl

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.parsing.normalization import (
    BOOLEAN_VALUES,
    factorize_cells,
    find_case_variants,
    is_boolean_set,
    is_missing_marker,
    is_text,
    to_match_key,
)
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import base, numeric
from nnfs_cli.utils.errors import format_count, quote_values, warn
from nnfs_cli.utils.onnx_graph import Graph


@dataclasses.dataclass(kw_only=True)
class BooleanColumn(numeric.NumericColumnBase):
    type_name = "boolean"
    onnx_input = np.float64, "1 for yes, 0 for no; NaN if missing"

    @classmethod
    def detect_type(cls, cells: Cells) -> str | None:
        if cells.series.dtype == pl.Boolean:
            return "stored as true and false"
        words = set(cells.sample) if is_text(cells.series) else set()
        if not is_boolean_set(words) or (cells.is_exact and find_case_variants(words)):
            return None
        # The sample may have omitted an infrequent third letter.
        letters = [word for word in factorize_cells(cells.series, ())[0] if is_boolean_set([word])]
        return f"only {quote_values(sorted(words))}" if is_boolean_set(letters) else None

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        values, invalid_rows = parse_booleans(cells.table, cells.name, cells.missing)
        if len(invalid_rows):
            cell = cells.table.describe_cell(cells.name, invalid_rows[0])
            problem = _describe_invalid_cells(len(invalid_rows))
            redacted = f"Column {quote_values([cells.name])} has a value {problem}"
            warn("invalid_boolean", f"{cell}, {problem}", redacted=redacted)
        observed = numeric.get_observed_values(cells, values)
        mode = float(observed.mean() > 0.5)
        return cls.from_values(cells, values, observed, "none", fill_value=mode)

    @property
    def feature_counts(self) -> base.FeatureCounts:
        return base.FeatureCounts(flags=1 + self.has_missing_flag)

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        return parse_booleans(table, name, missing)[0]

    def measure_drift(
        self, table: Table, name: str, values: np.ndarray, missing: list[str]
    ) -> Iterator[base.DriftStatistic]:
        if np.isnan(values).any():
            yield from super().measure_drift(table, name, values, missing)
            _, invalid_rows = parse_booleans(table, name, missing)
            yield from numeric.count_drift_rows("invalid", table, name, invalid_rows)

    def describe_drift(self, statistic: base.DriftStatistic, row_count: int) -> str | None:
        if statistic.drift_type != "invalid":
            return super().describe_drift(statistic, row_count)
        return f"{statistic.examples[0]}, {_describe_invalid_cells(statistic.count)}"

    def build_effect_grid(self, features: np.ndarray, row_count: int) -> base.EffectGrid:
        return np.array(["no", "yes"]), np.array([[0.0], [1.0]])

    @staticmethod
    def export_missing_mask(graph: Graph, x: str) -> str:
        return graph("Not", graph("Or", graph("Equal", x, 0.0), graph("Equal", x, 1.0)))

    def sample_onnx_input(
        self, rng: np.random.Generator, row_count: int, missing: list[str]
    ) -> np.ndarray:
        return rng.choice([0, 1, np.nan], row_count)


def _describe_invalid_cells(count: int) -> str:
    cells = format_count(count, "such cell")
    return f"which is not a boolean. The value is treated as missing ({cells})."


def parse_booleans(table: Table, name: str, missing: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values as 1, 0 or NaN, and the indices of the rows with an invalid value."""
    words, codes = factorize_cells(table.get_column(name), missing)
    keys = map(to_match_key, words)
    values = np.array([BOOLEAN_VALUES.get(key, np.nan) for key in keys], np.float32)
    is_invalid = np.isnan(values) & ~np.array(list(map(is_missing_marker, words)), bool)
    return values[codes], np.flatnonzero(is_invalid[codes])
