"""Detect target leakage: a single column that predicts the target almost perfectly.

Rows are sorted by the column, and each target is predicted from the previous target. This
nearest-neighbour test is leave-one-out, and detects nonlinear relationships too.
"""

from collections.abc import Iterator

import numpy as np

from nnfs_cli.data.cells import IDENTIFIER_NAME
from nnfs_cli.preprocessing.columns import CategoryColumn, NumberColumn, TextColumn
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.utils.errors import quote_values, warn

_SAMPLE_CELLS, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 300_000, 300, 10_000
_MIN_ROWS = 30
_MIN_MINORITY_ROWS = 12  # rows outside the majority class; fewer can be adjacent by chance
_MIN_GROUPS = 15
_MAX_SUM_COLUMNS = 200
# Errors relative to a random permutation. A valid feature can track a numeric target closely.
_MAX_CLASS_ERROR, _MAX_NUMERIC_ERROR = 0.02, 0.0005
_MAX_WITHIN_ERROR, _MIN_BETWEEN_ERROR = 0.05, 0.3


def warn_of_leakage(data: EncodedDataset, values: list[np.ndarray], targets: np.ndarray) -> None:
    """Warn of target and group leakage. `values` (per column) and `targets` are unscaled."""
    encoder, splitter = data.encoder, data.splitter
    train = splitter.drop_duplicates(data.splits["train"])  # duplicates predict each other
    values = [v if v.ndim == 1 else v[:, 0] for v in values]  # the first component
    size = _SAMPLE_CELLS // (len(values) * targets.shape[1])
    size = min(max(size, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS, len(train))
    rows = np.random.default_rng(0).choice(train, size, replace=False)
    inputs = {c.name: cells[rows] for c, cells in zip(encoder.columns, values, strict=True)}
    for column in encoder.columns:
        if isinstance(column, CategoryColumn):  # rare levels share code 0 but are distinct
            inputs[column.name] = np.where(inputs[column.name], inputs[column.name], np.nan)
        if isinstance(column, TextColumn):  # only text features are always out of fold
            inputs[column.name] = data.features[rows, column.feature_indices[0]]
    numbers = {c.name: inputs[c.name] for c in encoder.columns if isinstance(c, NumberColumn)}
    is_class = encoder.task.link.outputs_probabilities
    for name, target in zip(encoder.task.columns, targets[rows].T, strict=True):
        candidates: dict[tuple[str, ...], np.ndarray]
        candidates = {(column,): cells for column, cells in inputs.items()}
        if len(inputs) == 1:  # a single input counts as leakage only if it equals the target
            candidates = {(c,): x for c, x in numbers.items() if np.array_equal(x, target)}
        elif not is_class:
            candidates.update(_find_matching_sum(target, numbers, len(inputs)))
        detector = _LeakageDetector(target, is_class, len(rows) / len(train))
        findings = {names: detector.classify_column(cells) for names, cells in candidates.items()}
        if leaks := [column for names in findings if findings[names] == "leak" for column in names]:
            warn(
                "target_leakage",
                f"Possible target leakage: {quote_values([name])} is determined by "
                f"{quote_values(dict.fromkeys(leaks))}, which biases the score optimistically. "
                "Add columns that are unknown at prediction time to dataset.drop.",
            )
        keys = [names[0] for names in findings if findings[names] == "group"]
        if keys and splitter.strategy != "group":
            key = max(keys, key=lambda c: (bool(IDENTIFIER_NAME.search(c)), c not in numbers))
            warn(
                "group_leakage",
                f"Rows that share a value of {quote_values([key])} share their "
                f"{quote_values([name])} too, so the model can memorize these groups. To evaluate "
                f"on new groups, set split.kind: group and split.column: {key}.",
            )


class _LeakageDetector:
    """Tests columns for leakage of `target`, on a shuffled sample of `fraction` of the rows."""

    def __init__(self, target: np.ndarray, is_class: bool, fraction: float) -> None:
        _, codes, counts = np.unique(target, return_inverse=True, return_counts=True)
        self.y = codes if is_class else (2 * np.cumsum(counts) - counts)[codes]  # twice the rank
        self.is_class, self.fraction = is_class, fraction

    def classify_column(self, values: np.ndarray) -> str | None:
        """Return "leak" if `values` predict the target, "group" for a group key, or else None.

        Rows with an equal group key share a target.
        """
        is_missing = np.isnan(values)
        order = np.argsort(is_missing, kind="stable")
        if is_missing.any() and self._compute_error(self.y[order]) < _MAX_CLASS_ERROR:
            return "leak"
        known = np.argsort(values, kind="stable")[: len(values) - np.count_nonzero(is_missing)]
        if len(known) < len(values) / 2:
            return None
        x, y = values[known], self.y[known]
        is_tie = x[1:] == x[:-1]
        if is_tie.any() and self._is_group_key(y, is_tie):
            return "group"
        errors = [
            self._compute_error(y),
            self._compute_error(y, is_tie) if is_tie.mean() > 0.8 else 1,
        ]
        max_error = _MAX_CLASS_ERROR if self.is_class else _MAX_NUMERIC_ERROR
        return "leak" if min(errors) < max_error else None

    def _is_group_key(self, y: np.ndarray, is_tie: np.ndarray) -> bool:
        """Return True if most rows are in small groups, and `y` varies mainly between groups."""
        groups = np.cumsum(~is_tie)
        within = is_tie & (np.bincount(groups)[groups] < len(y) / _MIN_GROUPS)
        return bool(
            within.mean() > 0.4 * self.fraction
            and self._compute_error(y, within) < _MAX_WITHIN_ERROR
            and self._compute_error(y, ~is_tie) > _MIN_BETWEEN_ERROR
        )

    def _compute_error(self, y: np.ndarray, pairs: np.ndarray | None = None) -> float:
        """Return the relative error of predicting each `y` from the previous: 0 is perfect, 1 is
        chance or too few rows. `pairs` is a mask of the adjacent pairs to include."""
        before, after = (y[:-1], y[1:]) if pairs is None else (y[:-1][pairs], y[1:][pairs])
        if len(after) < _MIN_ROWS:
            return 1.0
        counts = np.bincount(after)
        if len(after) - counts.max() < _MIN_MINORITY_ROWS:
            return 1.0
        baseline = 1 - np.square(counts / len(after)).sum() if self.is_class else 2 * after.var()
        # Even when sorted by the target, adjacent rows differ wherever the target changes.
        best = self._compute_loss(np.diff(np.sort(y))) if pairs is None else 0.0
        loss = self._compute_loss(after - before)
        return (loss - best) / (baseline - best) if baseline > 2 * best else 1.0

    def _compute_loss(self, steps: np.ndarray) -> float:
        return float(np.count_nonzero(steps) if self.is_class else steps @ steps) / len(steps)


def _find_matching_sum(
    target: np.ndarray, numbers: dict[str, np.ndarray], column_count: int
) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """Yield (column names, signed sum) if `target` is a sum or difference of `numbers`."""
    if not 2 <= len(numbers) <= min(_MAX_SUM_COLUMNS, len(target) / 2):
        return
    matrix = np.column_stack([*numbers.values(), target])
    with np.errstate(all="ignore"):  # missing, constant or huge values produce NaN: no match
        centred = matrix - matrix.mean(axis=0)
        norms = np.linalg.norm(centred, axis=0)
        unit = np.nan_to_num(centred / norms, posinf=0, neginf=0)
        products = unit.T @ unit
        weights = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1])[0]
        parts = np.flatnonzero(np.abs(weights) > 1e-4)
        factors = (weights * norms[-1] / norms[:-1])[parts]
    if 1 < len(parts) < column_count and np.allclose(abs(factors), 1, 1e-3):
        yield tuple(np.array(list(numbers))[parts].tolist()), matrix[:, parts] @ np.sign(factors)
