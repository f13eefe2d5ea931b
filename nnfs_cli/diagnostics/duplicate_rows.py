"""Detect duplicate rows, which must not be on both sides of a split."""

import numpy as np

from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.preprocessing.encoder import hash_rows
from nnfs_cli.utils.errors import warn

_SAMPLE_ROWS = 2000
_MIN_DUPLICATE_FRACTION = 0.05  # fewer duplicated rows have a negligible effect on a score
_MIN_DISTINCT_ROWS = 10
_MIN_LEAKED_FRACTION = 0.05


def find_duplicates(data: EncodedDataset) -> np.ndarray | None:
    """Return the index of each row's first occurrence, or None if duplicates are insignificant."""
    encoder, features, hashes = data.encoder, data.features, data.row_hashes
    row_count, ordered = len(hashes), np.sort(hashes)
    if np.count_nonzero(ordered[1:] == ordered[:-1]) < max(
        3, _MIN_DUPLICATE_FRACTION * row_count / 2
    ):
        return None
    _, first, inverse, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    # A very frequent row, such as all zeros, is a mode of the data and not a duplicate.
    is_duplicate = (sizes > 1) & (sizes <= max(row_count / 100, 10 * np.median(sizes)))
    fraction = sizes[is_duplicate].sum() / row_count
    if len(first) < _MIN_DISTINCT_ROWS or fraction < _MIN_DUPLICATE_FRACTION:
        return None
    sample = np.random.default_rng(0).permutation(row_count)[:_SAMPLE_ROWS]
    inputs = features[sample]
    columns = [inputs[:, column.feature_indices] for column in encoder.columns]
    if len(np.unique(_hash_features(features[first]))) < len(first) / 2:
        columns.append(data.targets[sample])  # the inputs do not determine the target
    chance = np.prod([_estimate_match_probability(_hash_features(column)) for column in columns])
    if encoder.supports_column_inspection and fraction <= 2 * row_count * chance:
        return None
    return np.where(is_duplicate[inverse], first[inverse], np.arange(row_count))


def _hash_features(features: np.ndarray) -> np.ndarray:
    return hash_rows(features, features[:, :0])


def _estimate_match_probability(values: np.ndarray) -> float:
    """Return the probability that two distinct rows have equal `values`."""
    _, counts = np.unique(values, return_counts=True)
    return float((counts * (counts - 1)).sum() / (len(values) * (len(values) - 1)))


def warn_of_duplicates(data: EncodedDataset, is_drawn: bool) -> None:
    if (duplicates := data.splitter.duplicates) is None:
        return
    if is_drawn and data.splitter.groups_duplicates:
        warn(
            "duplicate_rows",
            f"{len(duplicates) - len(np.unique(duplicates)):,} of {len(duplicates):,} rows "
            "duplicate an earlier row, more than expected by chance. Random splits and folds keep "
            "duplicate rows together.",
        )
    held_out = duplicates[np.concatenate([data.splits["validation"], data.splits["test"]])]
    count = np.count_nonzero(np.isin(held_out, duplicates[data.splits["train"]]))
    if count >= max(3, _MIN_LEAKED_FRACTION * len(held_out)):
        warn(
            "duplicate_leakage",
            f"{count:,} of {len(held_out):,} held-out rows duplicate a training row, which biases "
            "their score optimistically. Remove unintended duplicates, or split by group.",
        )
