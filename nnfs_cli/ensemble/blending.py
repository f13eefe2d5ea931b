"""Blend weights for the base learners, fitted to out-of-fold predictions (stacking)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnfs_cli.ensemble.ensemble import Member
from nnfs_cli.nn.layers.activations import Exp
from nnfs_cli.nn.losses import MeanSquaredError
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.training.solvers import make_loss_objective

MAX_OUTPUTS = 200_000  # per fold; larger folds are subsampled by stride
PRIOR_ROWS, NEWTON_STEPS = 1.0, 25
# An out-of-fold prediction comes from one member, so any blend reduces its variance. The final
# model already averages over folds, so the exponent shrinks the weights of weaker base learners.
WEIGHT_EXPONENT = 1.5
MIN_BLEND_WEIGHT = 0.04


class FoldErrors(NamedTuple):
    """The error statistics of the base learners, summed over one fold's held-out rows."""

    quadratic_form: np.ndarray  # Q: the loss of weights w is w'Qw, exactly so for MSE
    square_sum: float  # of each row's minimum error over the base learners
    fourth_power_sum: float


def blend_members(learners: Sequence[Sequence[Member]], data: EncodedDataset) -> list[Member]:
    """Return the members with blend weights. `learners` has one member per base learner and fold.

    A fold's weights are fitted to the other folds, which keeps its score unbiased. Base learners
    below MIN_BLEND_WEIGHT are dropped, except the first.
    """
    if len(learners) == 1:
        return list(learners[0])
    errors = [_compute_fold_errors(fold, data) for fold in zip(*learners, strict=True)]
    overall = _solve_blend_weights(errors, range(len(learners)))
    kept = np.union1d([0], np.flatnonzero(overall >= MIN_BLEND_WEIGHT))
    other_folds = (errors[:index] + errors[index + 1 :] for index in range(len(errors)))
    fold_weights = [_solve_blend_weights(others, kept) for others in other_folds]
    return [
        replace(member, weight=float(weight))
        for learner, weights in zip(kept, np.transpose(fold_weights), strict=True)
        for member, weight in zip(learners[learner], weights, strict=True)
    ]


def _compute_fold_errors(fold: Sequence[Member], data: EncodedDataset) -> FoldErrors:
    assert fold[0].held_out
    rows, logits = fold[0].held_out
    task, loss = data.encoder.task, fold[0].model.loss
    if not len(rows):
        return FoldErrors(np.zeros((len(fold), len(fold))), 0, 0)
    sample, predictions = slice(None, None, logits.size // MAX_OUTPUTS + 1), []
    for member in fold:
        assert member.held_out
        linked = member.link.transform(member.calibration.transform(member.held_out.logits[sample]))
        # Regression outputs stay on the scale of the encoded targets.
        predictions.append(task.convert_outputs(linked) if task.class_count else linked)
    targets = task.expand_targets(data.targets[rows[sample]], len(task.output_names))
    weights = data.get_weights(rows[sample])
    blend_loss = MeanSquaredError() if task.link.outputs_probabilities else loss
    objective = make_loss_objective(blend_loss, targets, weights)

    def compute_pair_loss(a: np.ndarray, b: np.ndarray) -> float:
        mean = np.add(a, b, dtype=np.float64) / 2
        return objective(np.log(mean + 1e-300) if loss.link is Exp else mean)[0]

    losses = np.array([[compute_pair_loss(a, b) for a in predictions] for b in predictions])
    form = 2 * losses - (losses.diagonal() + losses.diagonal()[:, None]) / 2
    squares = weights * np.square(np.subtract(predictions, targets)).sum(axis=2).min(axis=0)
    return FoldErrors(form, squares.sum(), np.square(squares).sum())


def _solve_blend_weights(errors: list[FoldErrors], indices: Any) -> np.ndarray:
    """Minimize the loss of the base learners `indices`, with a prior towards equal weights."""
    form, square_sum, fourth_sum = (np.sum(field, axis=0) for field in zip(*errors, strict=True))
    form = form[np.ix_(indices, indices)]
    if not (0 < fourth_sum < np.inf and 0 < form.diagonal().min() <= form.max() < np.inf):
        return np.full(len(form), 1 / len(form))
    row_count = 3 * square_sum**2 / fourth_sum  # effective count; lower if heavy-tailed
    # An approximate form may be indefinite, so its eigenvalues are clipped to be positive.
    roots = np.sqrt(form.diagonal() / form.diagonal().min())
    scales = np.outer(roots, roots)  # the losses may differ by orders of magnitude
    eigenvalues, eigenvectors = np.linalg.eigh((form / form.diagonal().min() / scales).clip(-1, 1))
    form = eigenvectors * eigenvalues.clip(1e-9) @ eigenvectors.T * scales
    # Newton's method on the convex row_count * (w'Qw / 2 - sum(w)) - PRIOR_ROWS * sum(log(w)).
    weights = np.full(len(form), 1 / len(form))
    for _ in range(NEWTON_STEPS):
        gradient = row_count * (form @ weights - 1) - PRIOR_ROWS / weights
        step = -np.linalg.solve(row_count * form + np.diag(PRIOR_ROWS / weights**2), gradient)
        weights += step / max(1, *(-step / weights / 0.9))  # damped to stay positive
    return weights**WEIGHT_EXPONENT / np.sum(weights**WEIGHT_EXPONENT)
