"""Estimate the Shapley values of a table's columns by permutation sampling.

A path starts at a background row and substitutes the explained row's values column by column. A
column's marginal contribution is the change in the output at its step. The contributions
telescope, so the base value plus the estimates equals the prediction. To reduce variance and cost:

- Antithetic sampling: each permutation is also reversed, which is exact for pairwise interactions.
- Each background row has independent permutations, so their errors cancel.
- Members of one base learner are similar, so the background rows are partitioned by member.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from nnfs_cli.ensemble.ensemble import Ensemble
from nnfs_cli.preprocessing.columns.base import Column

# A round is one antithetic pair of paths per background row. With few columns, interactions matter
# more and paths are short, so there are ROUND_BUDGET / columns^2 rounds.
ROUND_BUDGET, MAX_ROUNDS = 768, 15
POINT_COST = 5000  # overhead per evaluated point, in multiplications
BLOCK_SIZE = 2**21  # feature or output values per block


class PermutationPaths(NamedTuple):
    """The sampled paths of one ensemble member."""

    model: Ensemble
    weight: float  # of each path in the estimate
    starts: np.ndarray  # paths x features
    start_outputs: np.ndarray  # paths x outputs
    steps: np.ndarray  # paths x columns: the step at which each column changes


@dataclass(frozen=True)
class ShapleyEstimator:
    """A SHAP estimator with fixed permutations, so a row's values do not depend on other rows."""

    ensemble: Ensemble
    columns: list[Column]
    background: np.ndarray

    @cached_property
    def base_values(self) -> np.ndarray:
        """Each output's mean over the background."""
        terms = [paths.weight * paths.start_outputs.sum(axis=0) for paths in self._paths]
        return np.sum(terms, axis=0)

    @property
    def row_cost(self) -> int:
        """The approximate number of multiplications to explain one row."""
        return sum(
            paths.steps.size * (paths.model.members[0].model.network.row_cost + POINT_COST)
            for paths in self._paths
        )

    def compute_values(self, features: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return (rows, columns, n) values, for the output indices `outputs` of shape (rows, n)."""
        values = np.zeros((len(features), len(self.columns), outputs.shape[1]))

        def add_values(paths: PermutationPaths, rows: slice) -> None:
            changes = np.diff(self._predict_paths(paths, features[rows], outputs[rows]), axis=2)
            by_column = np.take_along_axis(changes, paths.steps[None, :, :, None], axis=2)
            values[rows] += paths.weight * by_column.sum(axis=1)

        for paths in self._paths:
            blocks = _iterate_slices(len(features), self._block_points // paths.steps.size)
            self.ensemble.map_jobs(partial(add_values, paths), blocks)
        return values

    def _predict_paths(
        self, paths: PermutationPaths, features: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """Return the outputs along each path and at both ends: (rows, paths, columns + 1, n)."""
        (rows, width), (count, columns) = features.shape, paths.steps.shape
        predict = paths.model.predict_outputs
        result = np.empty((rows, count, columns + 1, outputs.shape[1]))
        result[:, :, 0] = paths.start_outputs[:, outputs].swapaxes(0, 1)
        result[:, :, -1] = np.take_along_axis(predict(features), outputs, 1)[:, None]
        path, step = np.indices((count, columns - 1)).reshape(2, -1)
        for block in _iterate_slices(len(path), self._block_points):
            is_changed = (paths.steps[path[block]] <= step[block, None])[:, self._feature_columns]
            points = np.where(is_changed, features[:, None], paths.starts[path[block]])
            y = predict(points.reshape(-1, width)).reshape(*points.shape[:2], -1)
            result[:, path[block], step[block] + 1] = np.take_along_axis(y, outputs[:, None], 2)
        return result

    @cached_property
    def _paths(self) -> list[PermutationPaths]:
        rng, active = np.random.default_rng(0), self.ensemble.active_members
        columns, rows = len(self.columns), len(self.background)
        total, results = sum(member.weight for member in active), []
        for base_learner, blend_weight in self.ensemble.blend_weights.items():
            members = [member for member in active if member.base_learner == base_learner]
            rounds = _count_rounds(blend_weight, columns, len(members), rows)
            steps = _sample_permutations(rng, rows, rounds, columns)
            round_index, row = np.indices((rounds, rows)).reshape(2, -1)
            assignments = (row + round_index) % len(members)
            for index, member in enumerate(members):
                is_assigned = assignments == index
                model = replace(self.ensemble, members=[replace(member, weight=1)])
                starts = np.tile(self.background[row[is_assigned]], (2, 1))
                antithetic = np.vstack([steps[is_assigned], columns - 1 - steps[is_assigned]])
                weight = member.weight / total / len(starts)
                start_outputs = model.predict_outputs(starts)
                results.append(PermutationPaths(model, weight, starts, start_outputs, antithetic))
        return results

    @cached_property
    def _feature_columns(self) -> np.ndarray:
        column_indices = np.empty(self.background.shape[1], int)
        for index, column in enumerate(self.columns):
            column_indices[column.feature_indices] = index
        return column_indices

    @property
    def _block_points(self) -> int:
        return BLOCK_SIZE // max(self.background.shape[1], len(self.ensemble.task.output_names))


def _count_rounds(weight: float, columns: int, members: int, rows: int) -> int:
    """Return a sampling round count proportional to `weight`, ideally divisible by `members`."""
    rounds = min(weight * ROUND_BUDGET / columns**2, MAX_ROUNDS)
    balanced = members * round(rounds / members)
    return max(balanced if rounds >= members else int(rounds), members - rows + 1, 1)


def _sample_permutations(
    rng: np.random.Generator, rows: int, rounds: int, columns: int
) -> np.ndarray:
    """Return `rounds * rows` column permutations, cyclically shifted between rounds to distribute
    each column evenly over the positions."""
    cycle = min(rounds, columns)
    order, rotation = np.divmod(np.arange(rounds), cycle)
    orders = rng.permuted(np.tile(np.arange(columns), (order[-1] + 1, rows, 1)), axis=2)
    shifts = rotation * columns // cycle
    return ((orders[order] + shifts[:, None, None]) % columns).reshape(-1, columns)


def _iterate_slices(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, count, size))
