"""An encoded table: its feature and target arrays, splits, encoder and column summaries."""

import dataclasses
import functools

import numpy as np

from nnfs_cli.data.settings import Dataset, Split
from nnfs_cli.model_selection.splitting import Splitter
from nnfs_cli.preprocessing.columns.exposure import split_offsets
from nnfs_cli.preprocessing.columns.fitting import ColumnSummary
from nnfs_cli.preprocessing.encoder import Encoder, hash_rows
from nnfs_cli.preprocessing.tasks.regression import Rate


@dataclasses.dataclass
class EncodedDataset:
    features: np.ndarray
    """The feature matrix of shape (rows, features), excluding rows filtered out by training."""
    targets: np.ndarray
    weights: np.ndarray | None
    splits: dict[str, np.ndarray]
    """Row indices into `features`, keyed by train, validation and test."""
    source_rows: np.ndarray
    """The source table's row index for each row of `features`."""
    encoder: Encoder
    summaries: list[ColumnSummary]
    dataset: Dataset
    split: Split
    """Like `dataset`, the configured settings with every inferred value resolved."""
    fingerprint: str
    splitter: Splitter
    outlier_rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    """Indices of the rows with an outlier target.

    The training split and `Plan` folds exclude these rows, and the other splits keep them for
    scoring. Empty for a restored run, whose folds are read from disk.
    """

    def get_weights(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return `weights[rows]` in float64, or ones if there are no weights."""
        weights = np.broadcast_to(1, len(self.targets)) if self.weights is None else self.weights
        return weights[rows].astype(np.float64)

    @functools.cached_property
    def inputs(self) -> np.ndarray:
        """The network's input features: all columns except the offset."""
        inputs, offsets = split_offsets(self.features, self.encoder.offset_index)
        return inputs if offsets is None else np.ascontiguousarray(inputs)

    @property
    def offsets(self) -> np.ndarray | None:
        """log(exposure / mean training exposure), of shape (rows, 1). None without an exposure."""
        return split_offsets(self.features, self.encoder.offset_index)[1]

    @functools.cached_property
    def exposures(self) -> np.ndarray:
        """exp(offsets), or a column of ones without an exposure."""
        if self.offsets is None:
            return np.broadcast_to(self.targets.dtype.type(1), (len(self.targets), 1))
        return np.exp(np.ascontiguousarray(self.offsets))

    @functools.cached_property
    def rates(self) -> np.ndarray:
        """The targets per unit of exposure, used to fit a model of `inputs`."""
        return self.targets if self.offsets is None else self.targets / self.exposures

    @functools.cached_property
    def rate_weights(self) -> np.ndarray | None:
        """The sample weights of `rates`.

        For exposure e, target y and predicted rate m, deviance(y, e * m) equals e^(2 - power) *
        deviance(y / e, m).
        """
        if self.offsets is None or not isinstance(task := self.encoder.task, Rate):
            return self.weights
        weights = self.get_weights(slice(None)) * self.exposures[:, 0] ** (2 - task.power)
        return weights.astype(self.targets.dtype)

    def get_rate_weights(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return `rate_weights[rows]` in float64, or ones if there are no weights."""
        if self.rate_weights is None:
            return self.get_weights(rows)
        return self.rate_weights[rows].astype(np.float64)

    @functools.cached_property
    def row_hashes(self) -> np.ndarray:
        return hash_rows(self.features, self.targets)
