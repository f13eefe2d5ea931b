"""Metric learning for kernel ridge regression: a scale per column, and the noise variance.

With K the kernel matrix plus the noise on its diagonal, the dual coefficients are a = inverse(K) y,
and the leave-one-out residual of row i is a[i] / inverse(K)[i, i]. Adam minimizes these residuals
on mini-batches.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nnfs_cli.engine import Matrix, Vector, aligned_zeros, kernel
from nnfs_cli.nn.layers.radial_basis import radial_basis_forward
from nnfs_cli.nn.optimizers import Adam, Update

STEPS, BATCH_SIZE, CANDIDATE_FACTOR = 40, 192, 4
OPTIMIZER = Adam(0.25, beta1=0.7, beta2=0.9, epsilon=1e-3)
INITIAL_DISTANCE, INITIAL_NOISE, MIN_NOISE = 1.0, 0.1, 1e-3
MAX_COLUMNS, MAX_PRUNED_FRACTION = (200, 1e-3)  # of the distance, over all pruned columns


class Samples(NamedTuple):
    x: Matrix
    y: Matrix  # centred
    weights: Vector  # normalized to mean 1

    @classmethod
    def from_arrays(cls, x: Matrix, y: Matrix, weights: Vector) -> "Samples":
        parts = x, y, weights / weights.mean()
        return cls(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def take_rows(self, rows: Vector) -> "Samples":
        return Samples(*(array[rows] for array in self))


@dataclass
class Distance:
    columns: Vector
    scales: Vector
    caps: Vector
    noise: float

    def compute_kernel(self, x: Matrix, centres: Matrix) -> Matrix:
        by_column = np.ascontiguousarray(centres[:, self.columns].T)
        gram = aligned_zeros((len(x), len(centres)), np.float32)
        radial_basis_forward(x, self.columns, by_column, self.scales, self.caps, out=gram)
        return gram

    def solve_ridge(self, samples: Samples) -> Matrix:
        factor = self.compute_cholesky(self.compute_kernel(samples.x, samples.x), samples)
        return lapack.spotrs(factor, samples.y, lower=True)[0]

    def compute_cholesky(self, gram: Matrix, samples: Samples) -> Matrix:
        """Return the lower Cholesky factor of K, overwriting `gram`."""
        # Rounding error grows with the row count, so jitter keeps K positive definite.
        gram.flat[:: len(gram) + 1] += self.noise / samples.weights + MIN_NOISE + 1e-6 * len(gram)
        return lapack.spotrf(gram.T, lower=True, overwrite_a=True)[0]


def fit_distance(samples: Samples, caps: Vector, random: np.random.Generator) -> Distance:
    count, width = samples.x.shape
    caps = caps.astype(np.float32)
    differences = np.minimum(np.abs(samples.x - np.roll(samples.x, 1, axis=0)), caps).mean(axis=0)
    initial_scale = INITIAL_DISTANCE / (differences.sum() or 1)
    logs = np.log([initial_scale] * width + [INITIAL_NOISE], dtype=np.float32)  # the parameters
    moments = list(np.zeros((2, width + 1), np.float32))

    def build_distance() -> Distance:
        return Distance(np.arange(width), np.exp(logs[:-1]), caps, float(np.exp(logs[-1])))

    for step in range(STEPS):
        distance = build_distance()
        candidates = random.permutation(count)[: BATCH_SIZE * CANDIDATE_FACTOR]
        similarities = distance.compute_kernel(samples.x[candidates[:1]], samples.x[candidates])[0]
        batch = candidates[np.argsort(-similarities, kind="stable")[:BATCH_SIZE]]  # nearest rows
        gradient = _compute_gradient(distance, samples.take_rows(batch))
        gradient[:-1] += (logs[:-1] - logs[:-1].mean()) * min(BATCH_SIZE / count, 1)  # shrinkage
        rate = np.array(OPTIMIZER.learning_rate * (1 - 0.95 * step / STEPS))
        OPTIMIZER.update(logs, gradient, moments, Update(rate, np.array(step, np.int64), False))
    return _prune_columns(build_distance(), differences)


def _compute_gradient(distance: Distance, samples: Samples) -> Vector:
    """Return the gradient of n * log(leave-one-out squared error) w.r.t. log scales and noise."""
    gram, weights = distance.compute_kernel(samples.x, samples.x), samples.weights[:, None]
    cholesky = distance.compute_cholesky(gram.copy(), samples)
    lower = lapack.spotri(cholesky, lower=True, overwrite_c=True)[0]
    inverse = lower + np.tril(lower, -1).T
    a, diagonal = inverse @ samples.y, inverse.diagonal()[:, None]
    errors = a / diagonal
    squares = weights * (errors**2).sum(axis=1, keepdims=True)
    dk = inverse @ (inverse * (squares / diagonal) - (weights * errors / diagonal) @ a.T)
    dk *= 2 * len(gram) / (squares.sum() + 1e-9)

    gradient = np.empty(len(distance.scales) + 1, np.float32)
    ddistances = dk * gram / (2 * np.log(np.maximum(gram, 1e-30)))
    columns = np.ascontiguousarray(samples.x.T)
    sum_absolute_differences(columns, distance.caps, ddistances, out=gradient[:-1])
    gradient[:-1] *= distance.scales
    gradient[-1] = distance.noise * (dk.diagonal() / samples.weights).sum()
    return gradient


@kernel
def sum_absolute_differences(columns: Matrix, caps: Vector, factors: Matrix, out: Vector) -> None:
    """out[c] = sum over i, j of factors[i, j] * min(|columns[c, i] - columns[c, j]|, caps[c])."""
    for index in range(out.size):
        values, cap, total = columns[index], caps[index], 0.0
        for row in range(values.size):
            for other in range(values.size):
                difference = abs(values[row] - values[other])
                total += factors[row, other] * (difference if difference < cap else cap)
        out[index] = total


def _prune_columns(distance: Distance, differences: Vector) -> Distance:
    contributions = distance.scales * np.maximum(differences, 0.1)  # floor keeps rare indicators
    order = np.argsort(contributions, kind="stable")
    is_kept = np.cumsum(contributions[order]) > MAX_PRUNED_FRACTION * contributions.sum()
    kept = np.sort(order[is_kept][-MAX_COLUMNS:])
    return replace(distance, columns=kept, scales=distance.scales[kept], caps=distance.caps[kept])
