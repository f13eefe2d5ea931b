"""Cross-fitted ridge regression and truncated SVD of a sparse TF-IDF matrix.

scikit-learn's equivalents reach the same error, but its import time exceeds these functions' run
time, and its `Ridge` solves one fold at a time.
"""

import numpy as np

from nnfs_cli.preprocessing.text.terms import Sparse

ALPHA, MAX_ITERATIONS, MAX_NO_IMPROVEMENT, MIN_IMPROVEMENT = 0.3, 30, 2, 0.002
MAX_SVD_ROWS, POWER_ITERATIONS, OVERSAMPLE_COUNT = 10_000, 2, 8


def fit_cross_fitted_ridge(
    x: Sparse, y: np.ndarray, weights: np.ndarray, folds: np.ndarray, fold_count: int
) -> np.ndarray:
    """Return coefficients (terms, folds, outputs) for centered `y`, each fitted without its fold.

    Conjugate gradients solve all folds at once. Early stopping on the out-of-fold error adds
    regularization. The network learns the scale of the scores.
    """
    shape, held_out = (x.shape[1], fold_count, y.shape[1]), (np.arange(len(y)), folds)
    training_weights = np.repeat(weights.astype(np.float32)[:, None, None], fold_count, axis=1)
    training_weights[held_out] = 0

    def multiply_sparse_dense(matrix: Sparse, dense: np.ndarray) -> np.ndarray:
        return (matrix @ dense.reshape(len(dense), -1)).reshape(-1, *shape[1:])

    def compute_dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("tfo,tfo->fo", a, b) + np.float32(1e-30)

    scores, coefficients = np.zeros(y.shape), np.zeros(shape, np.float32)
    residual = multiply_sparse_dense(x.T, training_weights * y.astype(np.float32)[:, None])
    direction, squared_norm = residual.copy(), compute_dot(residual, residual)
    best, best_error = coefficients.copy(), _compute_scaled_error(y, scores, weights)
    no_improvement_count = 0
    for _ in range(MAX_ITERATIONS):
        projected = multiply_sparse_dense(x, direction)
        hessian_product = (
            multiply_sparse_dense(x.T, training_weights * projected) + ALPHA * direction
        )
        step = squared_norm / compute_dot(direction, hessian_product)
        coefficients += step * direction
        residual -= step * hessian_product
        scores += step[folds] * projected[held_out]
        squared_norm, previous_norm = compute_dot(residual, residual), squared_norm
        direction = residual + squared_norm / previous_norm * direction
        error = _compute_scaled_error(y, scores, weights)
        has_improved = error < (1 - MIN_IMPROVEMENT) * best_error
        no_improvement_count = 0 if has_improved else no_improvement_count + 1
        if error < best_error:
            best[:], best_error = coefficients, error
        if no_improvement_count > MAX_NO_IMPROVEMENT:
            break
    return best


def _compute_scaled_error(y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """Return the squared error against `y` after optimal non-negative scaling of `scores`."""
    y_squared, y_dot_score, score_squared = (weights @ v for v in (y**2, y * scores, scores**2))
    return float(np.sum(y_squared - y_dot_score.clip(0) ** 2 / (score_squared + 1e-300)))


def compute_svd_components(x: Sparse, component_count: int) -> np.ndarray:
    """Return the leading right singular vectors (terms, components), by randomized SVD."""
    rng = np.random.default_rng(0)
    x = x[np.sort(rng.permutation(x.shape[0])[:MAX_SVD_ROWS])]
    basis = rng.standard_normal((x.shape[0], component_count + OVERSAMPLE_COUNT), np.float32)
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(x @ (x.T @ basis))[0]
    projection = x.T @ basis
    eigenvalues, eigenvectors = np.linalg.eigh((projection.T @ projection).astype(np.float64))
    leading = np.flatnonzero(eigenvalues > 1e-4 * eigenvalues[-1])[::-1][:component_count]
    rotation = eigenvectors[:, leading] / np.sqrt(eigenvalues[leading])
    return projection @ rotation.astype(np.float32)
