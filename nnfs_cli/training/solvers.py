"""Solvers for small convex problems, such as calibration and baselines."""

from collections import deque
from collections.abc import Callable

import numpy as np

from nnfs_cli.engine import aligned_zeros
from nnfs_cli.nn.data_loader import Batch
from nnfs_cli.nn.losses import Deviance, Loss

MAX_STEPS, BISECTIONS = 80, 40

Array = np.ndarray
Objective = Callable[[Array], tuple[float, Array]]  # returns (value, gradient)


def make_loss_objective(loss: Loss, targets: Array, weights: Array) -> Objective:
    """Return the weighted sum of `loss` as a function of float64 outputs shaped like `targets`."""
    targets = np.ascontiguousarray(targets, np.float64)
    repeated = np.repeat(weights[:, None].astype(np.float64), targets.shape[1], axis=1)
    batch = Batch(targets, targets, repeated, 1)

    def objective(outputs: Array) -> tuple[float, Array]:
        gradient = aligned_zeros(outputs.shape, outputs.dtype)  # aligned, for reproducible rounding
        total = np.zeros(1)
        loss.differentiate(outputs, batch, gradient, total)
        return total.item(), gradient

    return objective


def fit_constant_output(loss: Loss, targets: Array, weights: Array) -> tuple[Array, float]:
    """Return the constant output that minimizes `loss` for each column, and its mean loss."""
    objective = make_loss_objective(loss, targets, weights)
    low, high = targets.min(0), targets.max(0)
    if isinstance(loss, Deviance):
        means = np.average(targets, axis=0, weights=weights)
        logs = np.log(np.maximum(means, np.finfo(np.float32).tiny))
        return logs, objective(np.tile(logs, (len(targets), 1)))[0] / weights.sum()
    for _ in range(BISECTIONS):
        middle = np.add(low, high, dtype=np.float64) / 2
        total, gradient = objective(np.tile(middle, (len(targets), 1)))
        is_high = gradient.sum(axis=0) > 0
        low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
    return middle, total / weights.sum()


def minimize(objective: Objective, point: Array, tolerance: float = 1e-5) -> Array:
    """Minimize a smooth convex `objective` by L-BFGS. Avoids the slow SciPy import."""
    value, gradient = objective(point)
    corrections: deque[tuple[Array, Array]] = deque(maxlen=8)
    for _ in range(MAX_STEPS):
        step = -_apply_inverse_hessian(gradient, corrections)
        new_value, new_gradient = objective(point + step)
        while new_value > value + 1e-4 * (gradient @ step) and np.abs(step).max() > 1e-12:
            step /= 2
            new_value, new_gradient = objective(point + step)
        if not value - new_value > tolerance * value:
            break
        if step @ (new_gradient - gradient) > 0:
            corrections.append((step, new_gradient - gradient))
        point, value, gradient = point + step, new_value, new_gradient
    return point


def _apply_inverse_hessian(vector: Array, corrections: deque[tuple[Array, Array]]) -> Array:
    """Apply the L-BFGS two-loop recursion over `corrections`, a list of (step, gradient change)."""
    factors = []
    for step, change in reversed(corrections):
        factors.append(step @ vector / (step @ change))
        vector = vector - factors[-1] * change
    if corrections:
        step, change = corrections[-1]
        vector = vector * (step @ change / (change @ change))
    for step, change in corrections:
        vector = vector + (factors.pop() - change @ vector / (step @ change)) * step
    return vector
