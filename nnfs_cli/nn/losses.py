"""Loss functions. Each kernel computes the loss and its gradient in one pass."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.engine.maths import exp, sigmoid, sign, softplus
from nnfs_cli.nn.accuracy import Accuracy
from nnfs_cli.nn.data_loader import Batch
from nnfs_cli.nn.layers.activations import Exp, Linear, Sigmoid
from nnfs_cli.nn.layers.base import Link
from nnfs_cli.nn.layers.softmax import Softmax, compute_shifted_exp, find_row_max
from nnfs_cli.utils import nnfs_book_aliases as book
from nnfs_cli.utils.components import (
    BelowOne,
    ComponentRegistry,
    Positive,
    get_field_values,
    kernel_component,
)
from nnfs_cli.utils.errors import InputError

LossAndGradient = Callable[..., tuple[float, float]]


class Loss(ComponentRegistry):
    """Base class of losses. The reduction is the weighted mean over the rows."""

    _book_attributes = book.LOSS_ATTRIBUTES
    # The activation fused into the loss, which then accepts logits for numerical stability.
    link: ClassVar[type[Link]] = Linear
    accuracy: ClassVar[type[Accuracy] | None] = None  # the default depends on the output layer
    # Maps (y, target, *fields) to the elementwise loss and its derivative with respect to y.
    function: ClassVar[LossAndGradient]

    def evaluate(self, y: Matrix, targets: Matrix) -> tuple[Matrix, Matrix]:
        """Return the elementwise loss and dloss/dy. Override this to write a loss in NumPy."""
        losses, dy, ones = np.zeros((len(y), 1), float), np.empty_like(y), np.ones_like(y[:1])
        for row in range(len(y)):
            row_batch = Batch(y[row, None], targets[row, None], ones, 1)
            self.run_kernel(y[row, None], row_batch, dy[row, None], losses[row])
        return losses.repeat(y.shape[1], axis=1), dy * y.shape[1]

    def compute_row_losses(self, y: Matrix, targets: Matrix) -> Vector:
        """Return the loss of each row. Valid for elementwise losses only."""
        if type(self).evaluate is not Loss.evaluate:
            return self.evaluate(y, targets)[0].mean(axis=1)
        losses = np.empty(y.shape)
        y, targets = (np.ravel(array).astype(np.float64) for array in (y, targets))
        fields = get_field_values(self)
        compute_elementwise_losses(y, targets, losses.ravel(), type(self).function, *fields)
        return losses.mean(axis=1)

    def differentiate(self, y: Matrix, batch: Batch, dy: Matrix, total: Vector) -> None:
        """Add the rows' losses to `total`, and write the gradient of the batch mean to `dy`."""
        if type(self).evaluate is Loss.evaluate:
            self.run_kernel(y, batch, dy, total)
            return
        losses, gradients = self.evaluate(y, batch.targets)
        if not np.shape(losses) == np.shape(gradients) == y.shape:
            raise InputError(
                f"{type(self).__name__}.evaluate returned shapes {np.shape(losses)} and "
                f"{np.shape(gradients)}, but both must be {y.shape}: one value per output."
            )
        total[0] += (batch.weights * losses).sum() / y.shape[1]
        dy[...] = batch.weights * gradients / (y.shape[1] * batch.size)

    def run_kernel(self, y: Matrix, batch: Batch, dy: Matrix, total: Vector) -> None:
        fractions = 1 / y.shape[1], 1 / batch.size
        flat = y.ravel(), batch.targets.ravel(), batch.weights.ravel(), dy.ravel()
        fields = get_field_values(self)
        apply_elementwise_loss(*flat, total, *fractions, type(self).function, *fields)


@kernel
def apply_elementwise_loss(
    y: Vector,
    targets: Vector,
    weights: Vector,
    dy: Vector,
    total: Vector,
    output_fraction: float,
    row_fraction: float,
    function: LossAndGradient,
    *fields: float,
) -> None:
    loss_sum = 0.0
    for i in range(y.size):
        loss, gradient = function(y[i], targets[i], *fields)
        loss_sum += weights[i] * loss
        dy[i] = weights[i] * gradient * output_fraction * row_fraction
    total[0] += loss_sum * output_fraction


@kernel
def compute_elementwise_losses(
    y: Vector, targets: Vector, losses: Vector, function: LossAndGradient, *fields: float
) -> None:
    for i in range(y.size):
        losses[i] = function(y[i], targets[i], *fields)[0]


@kernel_component
class MeanSquaredError(Loss):
    """(y - t)^2, averaged over rows and outputs."""

    name = "mse"

    @staticmethod
    def function(y: float, target: float) -> tuple[float, float]:
        """dy = 2 (y - t) / (rows * outputs)"""
        return (y - target) ** 2, 2.0 * (y - target)


@kernel_component
class MeanAbsoluteError(Loss):
    """abs(y - t), averaged over rows and outputs."""

    name = "mae"

    @staticmethod
    def function(y: float, target: float) -> tuple[float, float]:
        """dy = sign(y - t) / (rows * outputs)"""
        return abs(y - target), sign(y - target)


@kernel_component
class Huber(Loss):
    """e^2 / 2 up to `delta`, then delta (e - delta / 2), with e = abs(y - t). Outlier-robust."""

    delta: Positive = 1.0
    """The error at which the loss becomes linear, in units of the scaled target."""

    @staticmethod
    def function(y: float, target: float, delta: float) -> tuple[float, float]:
        """dy = clip(y - t, -delta, delta) / (rows * outputs)"""
        error = y - target
        gradient = delta if error > delta else -delta if error < -delta else error
        return gradient * (error - 0.5 * gradient), gradient


@kernel_component
class Quantile(Loss):
    """max(quantile (t - y), (1 - quantile) (y - t)): the pinball loss, which is minimal when y is
    the given quantile of the target."""

    quantile: Annotated[Positive, Field(lt=1)] = 0.5
    """The fraction of targets that should lie below the prediction."""

    @staticmethod
    def function(y: float, target: float, quantile: float) -> tuple[float, float]:
        """dy = (1 - quantile where y > t, and -quantile elsewhere) / (rows * outputs)"""
        gradient = 1.0 - quantile if y > target else -quantile
        return gradient * (y - target), gradient


class Deviance(Loss):
    """Base class for targets whose variance is a power of the mean m = exp(y).

    The loss is twice the negative log-likelihood, shifted to be 0 where m equals the target.
    """

    link = Exp
    power: float

    @staticmethod
    def from_power(power: float) -> "Deviance":
        return Poisson() if power == 1 else Gamma() if power == 2 else Tweedie(power)


@kernel_component
class Poisson(Deviance):
    """2 (t log(t / m) - t + m) with m = exp(y), for counts."""

    power = 1.0

    @staticmethod
    def function(y: float, target: float) -> tuple[float, float]:
        """dy = 2 (m - t) / (rows * outputs)"""
        error = exp(y) - target
        log_ratio_term = target * (math.log(target) - y) if target > 0.0 else 0.0
        return 2.0 * (log_ratio_term + error), 2.0 * error


@kernel_component
class Gamma(Deviance):
    """2 (log(m / t) + t / m - 1) with m = exp(y), for positive targets."""

    power = 2.0

    @staticmethod
    def function(y: float, target: float) -> tuple[float, float]:
        """dy = 2 (1 - t / m) / (rows * outputs)"""
        ratio = target * exp(-y)
        return 2.0 * (y - math.log(target) + ratio - 1.0), 2.0 * (1.0 - ratio)


@kernel_component
class Tweedie(Deviance):
    """2 (t^b / (a b) - t m^a / a + m^b / b) with m = exp(y), a = 1 - power and b = 2 - power, for
    non-negative targets with a point mass at 0."""

    power: Annotated[Positive, Field(gt=1, lt=2)] = 1.5
    """The variance power: the loss approaches `poisson` at 1 and `gamma` at 2."""

    @staticmethod
    def function(y: float, target: float, power: float) -> tuple[float, float]:
        """dy = 2 (m^b - t m^a) / (rows * outputs)"""
        a, b = 1.0 - power, 2.0 - power
        observed, expected = target * exp(a * y), exp(b * y)
        shift = exp(b * math.log(target)) / (a * b) if target > 0.0 else 0.0
        return 2.0 * (shift - observed / a + expected / b), 2.0 * (expected - observed)


@kernel_component
class BinaryCrossentropy(Loss):
    """-t log(p) - (1 - t) log(1 - p) with p = sigmoid(y), averaged over rows and outputs."""

    link = Sigmoid

    label_smoothing: BelowOne = 0.0
    """Replaces each target t by `(1 - label_smoothing) t + label_smoothing / 2`."""

    @staticmethod
    def function(y: float, target: float, smoothing: float) -> tuple[float, float]:
        """dy = (p - t) / (rows * outputs), after any smoothing of t."""
        target += smoothing * (0.5 - target)
        return softplus(y) - target * y, sigmoid(y) - target


@kernel_component
class CategoricalCrossentropy(Loss):
    """-sum(t log(p)) with p = softmax(y), averaged over rows."""

    link = Softmax

    label_smoothing: BelowOne = 0.0
    """The fraction of each target's probability that is distributed uniformly over the classes."""

    def run_kernel(self, y: Matrix, batch: Batch, dy: Matrix, total: Vector) -> None:
        """dy = (p - t) / rows, after any smoothing of t."""
        labels = batch.targets, batch.weights
        softmax_crossentropy(y, *labels, dy, total, 1 / batch.size, self.label_smoothing)


@kernel
def softmax_crossentropy(
    y: Matrix,
    targets: Matrix,
    weights: Matrix,
    dy: Matrix,
    total: Vector,
    row_fraction: float,
    smoothing: float,
) -> None:
    """Compute the loss -log(p) = log(sum(exp(y))) - y, and the logit gradient p - t."""
    compute_shifted_exp(y, dy)
    uniform, loss_sum = smoothing / y.dtype.type(y.shape[1]), 0.0
    for row in range(y.shape[0]):
        exp_sum = 0.0
        for unit in range(y.shape[1]):
            exp_sum += dy[row, unit]
        largest, log_exp_sum, weight = find_row_max(y, row), math.log(exp_sum), weights[row, 0]
        for unit in range(y.shape[1]):
            target = (1.0 - smoothing) * targets[row, unit] + uniform
            loss_sum += weight * target * (log_exp_sum + (largest - y[row, unit]))
            dy[row, unit] = weight * row_fraction * (dy[row, unit] * (1.0 / exp_sum) - target)
    total[0] += loss_sum
