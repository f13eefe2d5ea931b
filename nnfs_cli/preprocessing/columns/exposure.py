"""The exposure column, such as policy years, which multiplies the predicted rate."""

import dataclasses
from typing import Any

import numpy as np

from nnfs_cli.data.cells import Cells
from nnfs_cli.data.parsing.numbers import parse_numbers
from nnfs_cli.data.parsing.units import NumberStyle
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import base
from nnfs_cli.preprocessing.columns.numeric import GRID_POINTS
from nnfs_cli.utils.disclosure import pool_values
from nnfs_cli.utils.onnx_graph import Graph


@dataclasses.dataclass(kw_only=True)
class Exposure(base.Column):
    """An exposure column. Its only feature is an offset added to the network's outputs."""

    type_name = "exposure"
    onnx_input = np.float64, "the exposure: a number above 0"

    style: NumberStyle
    mean: float
    """The training mean. The offset is log(exposure / mean)."""

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        values, style = cells.numbers
        train = _validate_exposures(cells.table, cells.name, values)[cells.train]
        column = cls(name=cells.name, style=style.fit_range(train), mean=float(train.mean()))
        return base.FittedColumn(column, values)

    @property
    def feature_counts(self) -> base.FeatureCounts:
        return base.FeatureCounts()

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        return _validate_exposures(table, name, parse_numbers(table, name, self.style, missing))

    def transform(self, values: np.ndarray) -> list[np.ndarray]:
        return [np.log(values / self.mean)]

    def synthesize_features(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return pool_values(features[:, 0])[:, None]

    def build_effect_grid(self, features: np.ndarray, row_count: int) -> base.EffectGrid:
        offsets = features[:, self.feature_indices]
        low, high = self.mean * np.exp(np.quantile(offsets, [0.01, 0.99]))
        points = np.unique(np.linspace(low, high, GRID_POINTS))
        return points, np.repeat(points[:, None], row_count, axis=1)

    @classmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> base.OnnxParts:
        (column,) = columns
        yield graph("Log", graph("Div", x, column.mean)), column.feature_indices

    def sample_onnx_input(
        self, rng: np.random.Generator, row_count: int, missing: list[str]
    ) -> np.ndarray:
        return self.mean * rng.uniform(0.01, 2, row_count)


def split_offsets(
    features: np.ndarray, offset_index: int | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return views of the network inputs and of the offsets, given `Encoder.offset_index`."""
    if offset_index is None:
        return features, None
    return features[:, :offset_index], features[:, offset_index : offset_index + 1]


def _validate_exposures(table: Table, name: str, values: np.ndarray) -> np.ndarray:
    rule = "but an exposure must be a number above 0. Correct the cell, or remove the row."
    table.reject_cells(name, ~((values > 0) & (values < 1e30)), rule)
    return values
