"""The disclosure rule: a shared file contains no input value found in under 3 training rows.

Ranges, class labels and residuals are exempt. docs/sharing.md lists each file's contents.
"""

import numpy as np
from numpy.typing import ArrayLike

MIN_ROW_COUNT = 3


def microaggregate_values(sorted_values: np.ndarray) -> np.ndarray:
    """Replace each infrequent value in `sorted_values` with the mean of its group.

    Groups have 3 to 5 adjacent values, and are disjoint so that the values cannot be recovered.
    """
    pooled = sorted_values.astype(np.float64)
    starts = np.flatnonzero(np.r_[True, sorted_values[1:] != sorted_values[:-1]])
    counts = np.diff(starts, append=len(sorted_values))
    is_infrequent = np.repeat(counts < MIN_ROW_COUNT, counts)
    infrequent = pooled[is_infrequent]
    if len(infrequent) < MIN_ROW_COUNT and len(frequent := pooled[~is_infrequent]):
        nearest = frequent.searchsorted(infrequent).clip(max=len(frequent) - 1)
        pooled[is_infrequent] = frequent[nearest]
    elif len(infrequent):
        starts = np.arange(max(len(infrequent) // MIN_ROW_COUNT, 1)) * MIN_ROW_COUNT
        sizes = np.diff(starts, append=len(infrequent))
        means = np.add.reduceat(infrequent / np.repeat(sizes, sizes), starts)  # cannot overflow
        pooled[is_infrequent] = np.repeat(means, sizes)
    return pooled


def pool_values(values: np.ndarray) -> np.ndarray:
    """Apply `microaggregate_values` to unsorted `values`, preserving their order. NaN stays NaN."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    pooled = values.astype(np.float64)
    if len(order):
        pooled[order] = microaggregate_values(values[order])
    return pooled


def compute_pooled_quantiles(values: np.ndarray, fractions: ArrayLike) -> np.ndarray:
    """Return nearest-rank quantiles of the microaggregated `values`, which disclose no row."""
    pooled = np.sort(microaggregate_values(np.sort(values)), kind="stable")  # almost sorted already
    return pooled[np.rint(np.multiply(fractions, len(pooled) - 1)).astype(np.int64)]
