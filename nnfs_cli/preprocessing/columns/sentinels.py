"""Detection of missing-value codes: definite sentinels, such as -9999, and suspected codes."""

import itertools
import re

import numpy as np

from nnfs_cli.data.cells import LOW_CARDINALITY

MIN_RECURRENCES = 3  # a value in fewer rows may be a typing error
_MIN_SENTINEL_RATIO = 100  # relative to any other negative value
_MAX_CODES_PER_END = 2
_is_nines = re.compile(r"-?99+(\.9*)?").fullmatch
# Nines, or the minimum of int16 or int32. -99.99 is excluded because it could be a refund.
_is_negative_code = re.compile(r"-(99|999+(\.9+)?|32768|2147483648)").fullmatch


def find_sentinels(observed: np.ndarray) -> list[float]:
    """Return the recurring codes in `observed`, like -9999, far below any other negative value."""
    codes = []
    while len(observed) and _is_negative_code(f"{(minimum := float(observed.min())):.15g}"):
        is_code = observed == minimum
        if np.count_nonzero(is_code) >= MIN_RECURRENCES:
            codes.append(minimum)
        observed = observed[~is_code]
    if not codes or not len(observed) or observed.min() == observed.max():
        return []
    # -99 and -999 could be refunds of a recurring price.
    codes = [c for c in codes if c < -1000 or np.count_nonzero(observed == -c) < MIN_RECURRENCES]
    return [code for code in codes if code / _MIN_SENTINEL_RATIO < observed.min()]


def find_suspected_codes(observed: np.ndarray) -> list[float]:
    """Return the recurring extremes of `observed` that are far from all other values."""
    sample = np.unique(observed)

    def is_suspected_code(value: float, inliers: np.ndarray) -> bool:
        magnitude = max(-float(inliers[0]), float(inliers[-1]))
        if _is_nines(f"{value:.15g}"):
            is_far = abs(value) > 3 * magnitude or value < 0 <= inliers[0]
            min_count = MIN_RECURRENCES
        else:  # the value may belong to a heavy tail, so the criteria are stricter
            is_far = len(inliers) > LOW_CARDINALITY and abs(value) > 10 * magnitude
            min_count = max(5, len(observed) // 100)
        return bool(is_far and np.count_nonzero(observed == value) >= min_count)

    for lows, highs in itertools.product(range(_MAX_CODES_PER_END, -1, -1), repeat=2):
        if len(sample) - lows - highs >= 2:
            stop = len(sample) - highs
            ends = sample[:lows].tolist() + sample[stop:].tolist()
            if all(is_suspected_code(value, sample[lows:stop]) for value in ends):
                return ends
    return []


def format_sentinels(sentinels: list[float]) -> str:
    return " and ".join(f"{value:.15g}" for value in sentinels)
