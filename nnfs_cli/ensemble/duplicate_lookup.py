"""Duplicate lookup: blend a prediction with the training targets of identical inputs.

Duplicate rows stay in one fold, so the members are tuned for unseen rows. But if a table has
duplicates, a new row may equal a training row, whose targets are then the best predictor.
"""

from dataclasses import dataclass

import numpy as np

from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import get_hash_factors
from nnfs_cli.preprocessing.lookup import export_lookup, find_indices
from nnfs_cli.utils.onnx_graph import Graph

QUANTIZATION_SCALE, MAX_MAGNITUDE = (4096.0, 1e9)  # features are rounded to 1/QUANTIZATION_SCALE
PRIOR_WEIGHTS = 2.0 ** np.arange(-6, 7)
MAX_OUTPUTS = 2_000_000


@dataclass(frozen=True)
class DuplicateLookup:
    """Adjusts outputs to `model_weights[i] * outputs + target_terms[i]`, where i is the index of
    the input row's hash in `keys`. The last entry applies to hashes not in `keys`."""

    keys: np.ndarray  # ascending
    model_weights: np.ndarray
    target_terms: np.ndarray

    def adjust_outputs(self, features: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        index = find_indices(self.keys, _hash_features(features))
        return self.model_weights[index] * outputs + self.target_terms[index]

    def export(self, graph: Graph, features: str, outputs: str, width: int) -> str:
        clipped = graph("Clip", graph.cast(features, np.float64), -MAX_MAGNITUDE, MAX_MAGNITUDE)
        quantized = graph.cast(graph("Round", graph("Mul", clipped, QUANTIZATION_SCALE)), np.int64)
        keys = graph("MatMul", quantized, get_hash_factors(width).view(np.int64))
        index = export_lookup(graph, self.keys, keys)
        weighted = graph("Mul", graph("Gather", self.model_weights, index), outputs)
        return graph("Add", weighted, graph("Gather", self.target_terms, index))


def fit_duplicate_lookup(
    data: EncodedDataset, rows: np.ndarray, outputs: np.ndarray
) -> DuplicateLookup | None:
    """Fit the lookup with the out-of-fold `outputs` as a prior, weighted to minimize the
    leave-one-out loss. Return None if the largest prior weight is optimal."""
    task, targets = data.encoder.task, data.targets[rows]
    keys, index = np.unique(_hash_features(data.features[rows]), return_inverse=True)
    if len(keys) == len(rows) or outputs.size > MAX_OUTPUTS:
        return None
    weights = data.get_weights(rows) / data.get_weights(rows).mean()
    expanded = task.expand_targets(targets, len(task.output_names))
    weighted = task.inverse_transform(expanded) * weights[:, None]
    counts, totals = (
        np.bincount(index, weights)[:, None],
        np.zeros((len(keys), weighted.shape[1])),
    )
    np.add.at(totals, index, weighted)

    def compute_loss(prior: float) -> float:
        other_totals, other_counts = (totals[index] - weighted, counts[index] - weights[:, None])
        predictions = (other_totals + prior * outputs) / (other_counts + prior)
        labeled = task.label_predictions(targets, predictions, weights)
        return labeled.average_rows(labeled.compute_row_losses())

    if (prior := min(PRIOR_WEIGHTS, key=compute_loss)) == PRIOR_WEIGHTS[-1]:
        return None
    counts, totals = (np.vstack([array, 0 * array[:1]]) for array in (counts, totals))
    return DuplicateLookup(keys, prior / (counts + prior), totals / (counts + prior))


def _hash_features(features: np.ndarray) -> np.ndarray:
    clipped = features.astype(np.float64).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    quantized = np.rint(clipped * QUANTIZATION_SCALE).astype(np.int64)
    return quantized @ get_hash_factors(features.shape[1]).view(np.int64)
