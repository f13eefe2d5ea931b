"""Permutation importance and partial dependence of a model's input columns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nnfs_cli.ensemble.ensemble import Ensemble
from nnfs_cli.inspection.term_importance import TermImportance
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions
from nnfs_cli.metrics.scores import Z_95
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import Encoder
from nnfs_cli.utils.errors import warn

MAX_ROWS = 4000
PERMUTED_ROWS = 10_000  # per column, so a small sample uses more permutations
MAX_PERMUTATIONS = 50
WIDE_COLUMN_COUNT = 50  # above this column count, permutations are reduced


class Importance(NamedTuple):
    column: Column
    loss_increase: float  # in the mean row loss, when the column is permuted
    margin: float  # half-width of its 95% confidence interval; NaN for a single row


class PartialDependence(NamedTuple):
    column: Column
    points: np.ndarray  # grid of the column's values: numbers, dates or levels
    outputs: np.ndarray  # the mean outputs at each grid point


@dataclass
class ColumnInspector:
    """Held-out rows, on which one column at a time is perturbed."""

    ensemble: Ensemble
    encoder: Encoder
    split: str
    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    held_out_rows: np.ndarray | None  # if set, predictions are out-of-fold
    training_features: np.ndarray  # a sample, for building the grids

    @classmethod
    def from_dataset(cls, data: EncodedDataset, ensemble: Ensemble, seed: int) -> "ColumnInspector":
        """Build an inspector, preferring validation rows to keep the test score unbiased."""
        rng = np.random.default_rng(seed)
        splits = data.splits | {"validation": ensemble.held_out_rows}
        split = next(name for name in ("validation", "test", "train") if len(splits[name]))
        if split == "train":
            warn(
                "no_held_out_rows",
                "This run held out no rows, so overfitting can inflate a column's importance.",
            )
        rows = rng.permutation(np.sort(splits[split]))[:MAX_ROWS]
        held_out = rows if split == "validation" and len(ensemble.members) > 1 else None
        sample = data.features[rng.permutation(data.splits["train"])[:MAX_ROWS]]
        label = split if held_out is None else "out-of-fold"
        arrays = data.features[rows], data.targets[rows], data.get_weights(rows)
        return cls(ensemble, data.encoder, label, *arrays, held_out, sample)

    @property
    def permutation_count(self) -> int:
        rows = PERMUTED_ROWS * min(WIDE_COLUMN_COUNT / len(self.encoder.columns), 1)
        return min(math.ceil(rows / len(self.features)), MAX_PERMUTATIONS)

    def compute_importances(self) -> list[Importance]:
        """Return the importances in descending order. A column's features are permuted together.

        The interval is across rows, so it covers both permutation and sampling variance.
        """
        rows, rng = len(self.features), np.random.default_rng(0)
        permutations = [rng.permutation(rows) for _ in range(self.permutation_count)]
        base_losses = self.predictions.compute_row_losses()

        def compute_importance(column: Column) -> Importance:
            values = self.features[:, column.feature_indices]
            permuted = (self._predict_with_column(column, values[order]) for order in permutations)
            increases = sum(result.compute_row_losses() - base_losses for result in permuted)
            increases = increases * self.weights / (self.weights.mean() * len(permutations))
            margin = Z_95 * increases.std() / math.sqrt(rows - 1) if rows > 1 else math.nan
            return Importance(column, float(increases.mean()), float(margin))

        importances = self.ensemble.map_jobs(compute_importance, self.encoder.columns)
        return sorted(importances, key=lambda item: -item.loss_increase)

    def compute_dependence(
        self, column: Column, terms: TermImportance | None = None
    ) -> PartialDependence:
        points, grid_values = column.build_effect_grid(self.training_features, len(self.features))
        if terms:
            points, grid_values = terms.column.build_word_grid(terms.top_words)

        def predict_mean(values: Any) -> np.ndarray:
            features = np.column_stack(column.transform(values))
            outputs = self._predict_with_column(column, features).outputs
            return np.average(outputs, axis=0, weights=self.weights)

        means = self.ensemble.map_jobs(predict_mean, grid_values)
        return PartialDependence(column, points, np.array(means))

    @cached_property
    def predictions(self) -> LabeledPredictions:
        outputs = self._predict_outputs(self.features, np.arange(len(self.features)))
        return self.ensemble.task.label_predictions(self.targets, outputs, self.weights)

    def _predict_with_column(self, column: Column, values: np.ndarray) -> LabeledPredictions:
        """Predict with `values` as the features of `column`. Only changed rows are recomputed."""
        original = self.features[:, column.feature_indices]
        values = np.broadcast_to(values, original.shape)
        changed = np.flatnonzero((values != original).any(axis=1))
        features, outputs = self.features[changed], self.predictions.outputs.copy()
        features[:, column.feature_indices] = values[changed]
        outputs[changed] = self._predict_outputs(features, changed)
        return self.ensemble.task.label_predictions(self.targets, outputs, self.weights)

    def _predict_outputs(self, features: np.ndarray, positions: np.ndarray) -> np.ndarray:
        ensemble = self.ensemble
        if self.held_out_rows is None:
            logits = ensemble.iter_logits(features)
        else:
            logits = ensemble.iter_perturbed_logits(features, self.held_out_rows[positions])
        return ensemble.combine_logits(logits, len(features))
