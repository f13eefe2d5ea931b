"""The column interface: type detection, fitting, parsing, encoding, drift and ONNX export.

A column's features are ordered: numeric features, flags, category codes. `feature_indices` contains
the index of each feature in the feature matrix.
"""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.utils.errors import format_count, quote_values
from nnfs_cli.utils.onnx_graph import Graph

_MIN_MISSING_INCREASE, _MAX_P_VALUE = 0.2, 1e-3

OnnxParts = Iterator[tuple[str, list[int]]]  # ONNX matrices, each with its feature indices
EffectGrid = tuple[np.ndarray, np.ndarray]  # axis points, and the column's values at each


class FeatureCounts(NamedTuple):
    numbers: int = 0
    flags: int = 0
    codes: int = 0


class FittedColumn(NamedTuple):
    """A fitted column with the parsed values of all rows, so that cells are parsed only once."""

    column: "Column"
    values: np.ndarray
    details: str = ""  # appended to `ColumnSummary.reason`


@dataclasses.dataclass
class DriftStatistic:
    """The count of cells in new data that show one type of drift, with examples."""

    drift_type: str
    count: int = 0
    examples: list[str] = dataclasses.field(default_factory=list)


class ColumnTypeMismatch(Exception):
    """Raised by `Column.fit` if the cells have another `column_type`, such as "id" or "text"."""

    def __init__(self, column_type: str, reason: str) -> None:
        self.column_type, self.reason = column_type, reason


@dataclasses.dataclass(kw_only=True)
class Column(ABC):
    type_name: ClassVar[str]
    onnx_input: ClassVar[tuple[type, str]]  # the element type and description

    name: str
    feature_indices: list[int] = dataclasses.field(default_factory=list)
    missing_fraction: float = 0.0
    """The fraction of training rows with a missing value; 0 if unknown."""

    @classmethod
    def detect_type(cls, cells: Cells) -> str | None:
        """Return the reason why `cells` have this type, or None.

        Some types are detected only by another type's `fit`: `CategoryColumn.fit` detects text.
        """
        return None

    @classmethod
    @abstractmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> FittedColumn:
        """Fit to the training rows of `cells`, or raise `ColumnTypeMismatch`."""

    @property
    @abstractmethod
    def feature_counts(self) -> FeatureCounts: ...

    @property
    def cardinalities(self) -> list[int]:
        """The number of distinct values of each category code feature."""
        return []

    @property
    def input_shape(self) -> list[int]:
        """The shape of one row of the column's ONNX input."""
        return []

    @abstractmethod
    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        """Return one parsed value per row from column `name` of `table`."""

    @abstractmethod
    def transform(self, values: np.ndarray) -> list[np.ndarray]:
        """Encode parsed `values` as one array per feature."""

    def synthesize_features(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return synthetic rows distributed like `features`, which disclose no training row."""
        return features

    def measure_drift(
        self, table: Table, name: str, values: np.ndarray, missing: list[str]
    ) -> Iterator[DriftStatistic]:
        """Yield the drift statistics of `values`, parsed from a new table or a chunk of one."""
        yield from ()

    def format_drift_warning(self, statistic: DriftStatistic, row_count: int) -> str | None:
        """Return the warning for `statistic`, or None if it is insignificant."""
        text = self.describe_drift(statistic, row_count)
        return text and f"column {quote_values([self.name])} has {text}"

    def describe_drift(self, statistic: DriftStatistic, row_count: int) -> str | None:
        """Return the text after "column NAME has", or None if `statistic` is insignificant.

        This handles the drift type "missing". Subclasses handle their other types.
        """
        fraction, expected = statistic.count / row_count, self.missing_fraction
        if not expected or fraction - expected < min(_MIN_MISSING_INCREASE, (1 - expected) / 2):
            return None
        pairs = (fraction, expected), (1 - fraction, 1 - expected)
        # Chernoff bound on the p-value of this missing count
        if math.exp(-row_count * sum(p * math.log(p / q) for p, q in pairs if p)) > _MAX_P_VALUE:
            return None
        return (
            f"{format_count(statistic.count, 'missing value')} in {format_count(row_count, 'row')} "
            f"({fraction:.0%}), compared to {expected:.1%} in training."
        )

    @abstractmethod
    def build_effect_grid(self, features: np.ndarray, row_count: int) -> EffectGrid:
        """Return a partial dependence grid from training `features`: points and column values."""

    @classmethod
    @abstractmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> OnnxParts:
        """Add `transform` to `graph` as ONNX operators. `x` is one matrix for all `columns` of
        this type, which keeps the graph of a wide table small."""

    def sample_onnx_input(
        self, rng: np.random.Generator, row_count: int, missing: list[str]
    ) -> np.ndarray:
        """Return random ONNX inputs, including edge cases, with which to verify an export."""
        raise NotImplementedError  # the type does not support ONNX export

    def to_cells(self, onnx_input: np.ndarray) -> np.ndarray:
        """Convert `onnx_input` to the equivalent table cells."""
        return onnx_input
