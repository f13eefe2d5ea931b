"""Synthetic background rows, the reference distribution for SHAP values."""

import numpy as np

from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset

BACKGROUND_ROWS = 64  # divisible by the 4, 8 or 16 folds of a preset
SAMPLE_ROWS = 4096


def synthesize_background(data: EncodedDataset) -> np.ndarray | None:
    """Return synthetic rows from each column's evenly spaced quantiles, shuffled per column.

    The rows match every marginal distribution without disclosing a training row's values.
    """
    if not data.encoder.supports_column_inspection:
        return None
    rng = np.random.default_rng(0)
    rows = data.splits["train"]
    rows = rng.permutation(rows[data.get_weights(rows) > 0])[:SAMPLE_ROWS]
    sample, weights = data.features[rows], data.get_weights(rows)
    cumulative_weights = (np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS * weights.sum()
    background = np.empty((BACKGROUND_ROWS, sample.shape[1]), sample.dtype)
    for column in data.encoder.columns:
        values = column.synthesize_features(sample[:, column.feature_indices], rng)
        order = (
            np.lexsort(values.T) if values.shape[1] > 1 else values.ravel().argsort()
        )  # argsort is faster
        quantiles = order[np.searchsorted(weights[order].cumsum(), cumulative_weights)]
        background[:, column.feature_indices] = values[rng.permutation(quantiles)]
    return background
