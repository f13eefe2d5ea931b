"""The constant and linear baselines, fitted on the network's rows, row weights and loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnfs_cli.evaluation.scoring import EvaluationInputs
from nnfs_cli.metrics.labeled_predictions import LabeledPredictions
from nnfs_cli.model_selection.splitting import Fold
from nnfs_cli.nn.layers.activations import Exp
from nnfs_cli.nn.losses import Deviance, Loss
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.preprocessing.encoded_dataset import EncodedDataset
from nnfs_cli.training.solvers import Array, fit_constant_output, make_loss_objective, minimize

# The linear model is fitted on a sample of the rows, which bounds its cost.
MAX_COST = 6_000_000
COST_PER_OUTPUT = 20  # in units of one input column
MIN_ROWS = 1000
L2_PENALTY = 1.0  # scikit-learn's default
LEVEL_VARIANCE = 0.1  # prior under a log link: a level changes the mean by about a third
MIN_ROWS_PER_COLUMN = 3  # below this, unregularized least squares overfits


class Baselines(NamedTuple):
    constant: LabeledPredictions
    linear: LabeledPredictions


def get_comparison_loss(inputs: EvaluationInputs) -> Loss:
    """Return the configured loss for regression, and log loss for classification."""
    task, loss = inputs.data.encoder.task, inputs.loss
    return loss if loss and not task.link.outputs_probabilities else Loss.from_dict(task.loss)


def score_baselines(
    inputs: EvaluationInputs, split: str, threshold: float | None = None
) -> Baselines:
    data, loss = inputs.data, get_comparison_loss(inputs)
    task = replace(data.encoder.task, threshold=threshold)
    folds = [Fold(data.splits["train"], data.splits[split])]
    if split == "validation":
        distinct = {rows.tobytes(): Fold(train, rows) for train, rows in inputs.folds if len(rows)}
        *folds, (train, validation) = distinct.values()
        folds.append(Fold(train, np.union1d(validation, inputs.validation_outliers)))
    rows = np.sort(np.concatenate([fold.validation for fold in folds]))

    def predict_folds(
        model: Callable[[EncodedDataset, Fold, Loss], np.ndarray],
    ) -> LabeledPredictions:
        outputs = task.allocate_outputs(len(rows))
        for fold in folds:
            linked = model(data, fold, loss) * data.exposures[fold.validation]
            outputs[np.searchsorted(rows, fold.validation)] = task.inverse_transform(linked)
        return task.label_predictions(data.targets[rows], outputs, data.get_weights(rows))

    return Baselines(predict_folds(_predict_constant), predict_folds(_predict_linear))


def _predict_constant(data: EncodedDataset, fold: Fold, loss: Loss) -> np.ndarray:
    task = data.encoder.task
    targets, weights = data.rates[fold.train], data.get_rate_weights(fold.train)
    if task.class_count:
        totals = np.bincount(targets[:, 0].astype(np.int64), weights, task.class_count)
        return totals[None] / totals.sum()
    if loss.name == task.loss and loss.link is not Exp:
        return np.average(targets, axis=0, weights=weights)[None]
    return loss.link.transform(fit_constant_output(loss, targets, weights)[0][None])


def _predict_linear(data: EncodedDataset, fold: Fold, loss: Loss) -> np.ndarray:
    def get_features(rows: np.ndarray) -> np.ndarray:
        return data.encoder.compute_baseline_features(data.inputs[rows])

    task, shape = data.encoder.task, data.encoder.baseline_shape
    row_cost = shape.size + len(task.output_names) * (COST_PER_OUTPUT + 2 * len(shape.levels))
    max_rows = max(MAX_COST // row_cost, MIN_ROWS)
    rows = np.sort(np.random.default_rng(0).permutation(fold.train)[:max_rows])
    targets = task.expand_targets(data.rates[rows], len(task.output_names))
    model = LinearBaseline(get_features(rows), shape, loss, targets, data.get_rate_weights(rows))
    blocks = np.array_split(fold.validation, 1 + len(fold.validation) // max_rows)
    logits = (model.predict_logits(get_features(block)) for block in blocks)
    return np.concatenate(list(map(loss.link.transform, logits)))


class LinearBaseline:
    """Least squares, logistic regression or a GLM, with an L2 penalty.

    logits = standardized numeric features @ weights + bias + a coefficient per category level.
    """

    def __init__(self, features: Array, shape: Shape, loss: Loss, targets: Array, weights: Array):
        self.numeric_count, outputs = shape.get_span("codes").start, targets.shape[1]
        self.offsets = self.numeric_count + 1 + np.cumsum([0, *shape.levels])  # per column
        self.mean = features[:, : self.numeric_count].mean(axis=0, dtype=np.float64)
        std = features[:, : self.numeric_count].std(axis=0, dtype=np.float64)
        self.std = np.where(std > 0, std, 1)
        numeric, codes = self._split_features(features)
        compute_loss = make_loss_objective(loss, targets, weights / weights.mean())

        # L2_PENALTY assumes a loss of SSE / 2. This loss has no 1/2, and is a mean over outputs.
        penalty = np.full((self.offsets[-1], 1), L2_PENALTY)
        start = np.zeros((self.offsets[-1], outputs))
        penalty[self.numeric_count] = 0
        if isinstance(loss, Deviance):
            start[self.numeric_count], dispersion = fit_constant_output(loss, targets, weights)
            penalty[self.numeric_count + 1 :] = 2 * dispersion / LEVEL_VARIANCE / outputs
        elif not loss.link.outputs_probabilities:
            penalty *= 2 / outputs
            if len(features) > MIN_ROWS_PER_COLUMN * self.numeric_count:
                sqrt_weights, penalty[: self.numeric_count] = np.sqrt(weights)[:, None], 0
                x, y = numeric * sqrt_weights, targets * sqrt_weights
                start[: self.numeric_count + 1] = np.linalg.lstsq(x, y, 1e-6)[0]
            residuals = targets - self._compute_logits(numeric, codes, start)
            start[self.numeric_count] += fit_constant_output(loss, residuals, weights)[0]

        # Precondition each coefficient by its row count, or rare levels would converge slowly.
        row_counts = np.bincount(codes.ravel(), minlength=self.offsets[-1]).astype(np.float64)
        row_counts[: self.numeric_count + 1] = len(features)
        scale = 1 / np.sqrt(row_counts + L2_PENALTY)[:, None]

        def compute_objective(point: Array) -> tuple[float, Array]:
            coefficients = point.reshape(-1, outputs) * scale
            value, dy = compute_loss(self._compute_logits(numeric, codes, coefficients))
            gradient = penalty * coefficients
            value += float(np.vdot(gradient, coefficients)) / 2
            gradient[: self.numeric_count + 1] += numeric.T @ dy
            for column in codes:
                for output in range(outputs):
                    gradient[:, output] += np.bincount(column, dy[:, output], len(gradient))
            return value, (gradient * scale).ravel()

        solution = minimize(compute_objective, (start / scale).ravel())
        self.coefficients = solution.reshape(-1, outputs) * scale

    def predict_logits(self, features: Array) -> Array:
        return self._compute_logits(*self._split_features(features), self.coefficients)

    def _split_features(self, features: Array) -> tuple[Array, Array]:
        numeric = np.ones((len(features), self.numeric_count + 1))
        numeric[:, :-1] = (features[:, : self.numeric_count] - self.mean) / self.std
        codes = features[:, self.numeric_count :].astype(np.int64)
        codes = codes * (codes < np.diff(self.offsets)) + self.offsets[:-1]  # rare levels map to 0
        return numeric, np.ascontiguousarray(codes.T)

    def _compute_logits(self, numeric: Array, codes: Array, coefficients: Array) -> Array:
        outputs = numeric @ coefficients[: self.numeric_count + 1]
        for column in codes:
            outputs += coefficients.take(column, axis=0)
        return outputs
