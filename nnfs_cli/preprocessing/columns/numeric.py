"""The base of number, date and boolean columns: floats, with NaN for a missing value."""

import dataclasses
import math
import sys
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import base
from nnfs_cli.preprocessing.columns.scaling import Scaler, export_scalers
from nnfs_cli.utils.disclosure import MIN_ROW_COUNT, compute_pooled_quantiles, pool_values
from nnfs_cli.utils.errors import format_count, quote_values
from nnfs_cli.utils.onnx_graph import Graph

_TAIL_SIZE = 11  # extreme values per tail, from which the tail index is estimated
_SPACING_COUNT = 6  # mean log spacings from the most extreme value to the threshold
_MIN_FACTOR, _TIED_FACTOR, _MAX_FACTOR = 1.5, 3.0, 10.0
_MAX_LOG_FACTOR = 2.5
GRID_POINTS = 25
SAMPLED_MISSING_FRACTION = 0.05


@dataclasses.dataclass
class ValueRange:
    minimum: float
    maximum: float
    low_threshold: float
    high_threshold: float
    log_threshold: float
    """The low outlier threshold on a log scale if all values were positive, otherwise 0."""

    @classmethod
    def fit(cls, observed: np.ndarray) -> "ValueRange":
        sample = np.sort(observed)
        median = float(compute_pooled_quantiles(sample, 0.5))
        low, high = sample[:_TAIL_SIZE].tolist(), sample[::-1][:_TAIL_SIZE].tolist()
        below = _estimate_margin([median - x for x in low])
        above = _estimate_margin([x - median for x in high])
        # A zero margin falls back to the other tail's margin, and then to the median's magnitude.
        below, above = below or above or abs(median), above or below or abs(median)
        # One heavy tail suggests that the other tail may be heavy too.
        below, above = max(below, above / _MAX_FACTOR), max(above, below / _MAX_FACTOR)
        log_threshold = 0.0
        if 0 < low[0] < median:
            logs = [math.log(median) - math.log(x) for x in low]
            log_margin = min(_estimate_margin(logs), _MAX_LOG_FACTOR * logs[0])
            log_threshold = median * math.exp(-log_margin)
        low_threshold = max(median - below, -sys.float_info.max)
        high_threshold = min(median + above, sys.float_info.max)
        return cls(low[0], high[0], low_threshold, high_threshold, log_threshold)

    def extend_for_forecast(self, last_time: float) -> None:
        """Raise `high_threshold` to at least `last_time` plus the time span of the table."""
        limit = max(self.high_threshold, 2 * last_time - self.minimum)
        self.high_threshold = min(limit, sys.float_info.max)

    def is_outlier(self, values: np.ndarray) -> np.ndarray:
        is_small = (values > 0) & (values < self.log_threshold)
        return (values < self.low_threshold) | (values > self.high_threshold) | is_small


def _estimate_margin(distances: list[float]) -> float:
    """Return the outlier threshold's distance from the median, given descending `distances`."""
    logs = [math.log(min(distance, sys.float_info.max)) for distance in distances if distance > 0]
    if len(logs) < 3:
        return max(distances[0], 0) * _MAX_FACTOR
    spacing = sum(logs[:-1]) / (len(logs) - 1) - logs[-1]  # Hill estimator
    factor = math.exp(min(_SPACING_COUNT * spacing, math.log(_MAX_FACTOR)))
    # Ties have zero spacing, but the next integer must not be an outlier.
    return distances[0] * max(factor, _MIN_FACTOR if spacing > 1e-9 else _TIED_FACTOR)


@dataclasses.dataclass(kw_only=True)
class NumericColumnBase(base.Column):
    """A column of floats. The first feature is the imputed and scaled value."""

    likely_error: ClassVar[str] = "unit"

    fill_value: float
    """The imputation value for missing cells, before scaling."""
    has_missing_flag: bool
    """Whether the last feature is a missing indicator. True if training had missing values."""
    scaler: Scaler
    value_range: ValueRange | None

    @classmethod
    def from_values(
        cls, cells: Cells, values: np.ndarray, observed: np.ndarray, scaling: Scaling, **fields: Any
    ) -> base.FittedColumn:
        """Fit the scaler, fill value and range to `observed`, the non-missing training values."""
        scaler, has_missing = Scaler.fit(observed, scaling), len(observed) < len(cells.train)
        if "fill_value" not in fields:
            centering = Scaler.fit(observed, "standard") if scaling == "none" else scaler
            fields["fill_value"] = centering.center
        fields["value_range"] = ValueRange.fit(observed)
        fields["missing_fraction"] = 1 - len(observed) / len(cells.train)
        column = cls(name=cells.name, has_missing_flag=has_missing, scaler=scaler, **fields)
        details = column.details
        if missing_count := int(np.count_nonzero(np.isnan(values))):
            details += f"; {format_count(missing_count, 'missing value')} imputed"
        return base.FittedColumn(column, values, details)

    @property
    def details(self) -> str:
        return ""

    def derive_features(self, imputed: np.ndarray) -> list[np.ndarray]:
        return []

    def transform(self, values: np.ndarray) -> list[np.ndarray]:
        is_missing = np.isnan(values)
        imputed = np.where(is_missing, self.fill_value, values)
        features = [self.scaler.transform(imputed), *self.derive_features(imputed)]
        return [*features, is_missing] if self.has_missing_flag else features

    def inverse_transform(self, features: np.ndarray) -> np.ndarray:
        """Recover the column's values from the feature matrix, with NaN for missing ones."""
        values = self.scaler.inverse_transform(features[:, self.feature_indices[0]])
        is_missing = features[:, self.feature_indices[-1]] if self.has_missing_flag else False
        return np.where(is_missing, np.nan, values)

    def synthesize_features(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = self.scaler.inverse_transform(features[:, 0])
        is_missing = features[:, -1] > 0 if self.has_missing_flag else False
        pooled = pool_values(np.where(is_missing, np.nan, values))
        imputed = np.where(is_missing, self.fill_value, pooled)
        encoded = np.column_stack([self.scaler.transform(imputed), *self.derive_features(imputed)])
        return np.hstack([encoded, features[:, encoded.shape[1] :]])

    def decode_observed_values(self, features: np.ndarray) -> np.ndarray:
        values = self.inverse_transform(features)
        observed = values[~np.isnan(values)]
        return observed if len(observed) else np.array([self.fill_value])

    def build_effect_grid(self, features: np.ndarray, row_count: int) -> base.EffectGrid:
        values = self.decode_observed_values(features)
        points = np.unique(compute_pooled_quantiles(values, np.linspace(0.01, 0.99, GRID_POINTS)))
        return points, points[:, None]

    def measure_drift(
        self, table: Table, name: str, values: np.ndarray, missing: list[str]
    ) -> Iterator[base.DriftStatistic]:
        if missing_count := int(np.count_nonzero(np.isnan(values))):
            drift_type = "missing" if self.has_missing_flag else "new_missing"
            yield base.DriftStatistic(drift_type, missing_count)
        if self.value_range:
            outliers = self.value_range.is_outlier(values).nonzero()[0]
            yield from count_drift_rows("outlier", table, name, outliers)

    def describe_drift(self, statistic: base.DriftStatistic, row_count: int) -> str | None:
        if statistic.drift_type == "new_missing":
            count = format_count(statistic.count, "missing value")
            return f"{count}, and had none in training. A typical training value is imputed."
        if statistic.drift_type == "outlier" and (bounds := self.value_range):
            low, high = self.format_value(bounds.minimum), self.format_value(bounds.maximum)
            return (
                f"{format_count(statistic.count, 'value')} far outside the training range of "
                f"{low} to {high}, such as {statistic.examples[0]}. Check the {self.likely_error}: "
                "predictions there are extrapolations."
            )
        return super().describe_drift(statistic, row_count)

    def format_value(self, value: float) -> str:
        return f"{value:,.10g}"

    @classmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> base.OnnxParts:
        is_missing = cls.export_missing_mask(graph, x)
        imputed = graph("Where", is_missing, [column.fill_value for column in columns], x)
        scaled = export_scalers(graph, imputed, [column.scaler for column in columns])
        yield scaled, [column.feature_indices[0] for column in columns]
        if flagged := [index for index, column in enumerate(columns) if column.has_missing_flag]:
            indices = [columns[i].feature_indices[-1] for i in flagged]
            yield graph("Gather", is_missing, flagged, axis=1), indices
        for index, column in enumerate(columns):
            yield from column.export_derived_features(graph, imputed, index)

    @staticmethod
    def export_missing_mask(graph: Graph, x: str) -> str:
        return graph("Or", graph("IsNaN", x), graph("IsInf", x))

    def export_derived_features(self, graph: Graph, imputed: str, index: int) -> base.OnnxParts:
        yield from ()

    def sample_onnx_input(
        self, rng: np.random.Generator, row_count: int, missing: list[str]
    ) -> np.ndarray:
        values = self.fill_value + self.scaler.scale * rng.uniform(-1, 1, row_count)
        return np.where(rng.random(row_count) < SAMPLED_MISSING_FRACTION, np.nan, values)


def count_drift_rows(
    drift_type: str, table: Table, name: str, rows: np.ndarray
) -> Iterator[base.DriftStatistic]:
    """Yield a `DriftStatistic` that counts `rows`, unless empty. The first row is its example."""
    if len(rows):
        cell, location = table.get_column(name)[int(rows[0])], table.get_location(rows[0])
        yield base.DriftStatistic(drift_type, len(rows), [f"{quote_values([cell])} in {location}"])


def get_observed_values(cells: Cells, values: np.ndarray) -> np.ndarray:
    """Return non-missing training `values`. Raise `ColumnTypeMismatch` if too few or constant."""
    observed = values[cells.train]
    if (is_missing := np.isnan(observed)).any():
        observed = observed[~is_missing]
    if not len(observed):
        raise base.ColumnTypeMismatch("empty", "no values in the training rows")
    # The minimum and maximum are stored, so the mean must cover enough values besides those two.
    if len(observed) < (min_count := min(MIN_ROW_COUNT + 2, len(cells.train) // 2 + 1)):
        raise base.ColumnTypeMismatch("empty", f"fewer than {min_count} training values")
    if len(observed) == len(cells.train) and observed.min() == observed.max():
        raise base.ColumnTypeMismatch("constant", "one value in all training rows")
    return observed
