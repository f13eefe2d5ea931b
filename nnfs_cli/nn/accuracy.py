"""Accuracy metrics."""

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.engine.maths import exp
from nnfs_cli.utils.components import ComponentRegistry, NonNegative, kernel_component
from nnfs_cli.utils.errors import InputError

TOLERANCE = 1 / 250  # a fraction of the targets' standard deviation


class Accuracy(ComponentRegistry):
    def accumulate_correct_count(
        self, y: Matrix, targets: Matrix, logits: bool, total: Vector
    ) -> None:
        """Add each row's fraction of correct outputs `y` to `total[0]`."""
        raise NotImplementedError

    def fit_to_targets(self, targets: Matrix) -> None:
        """Fit data-dependent settings to the training `targets`."""


@kernel_component
class CategoricalAccuracy(Accuracy):
    """The fraction of rows whose largest output is at the target class."""

    def accumulate_correct_count(
        self, y: Matrix, targets: Matrix, logits: bool, total: Vector
    ) -> None:
        if y.shape[1] == 1:
            raise InputError("CategoricalAccuracy of 1 unit is always 100%. Use BinaryAccuracy.")
        count_argmax_matches(y, targets, total)


@kernel
def count_argmax_matches(y: Matrix, targets: Matrix, total: Vector) -> None:
    correct_count = 0
    for row in range(y.shape[0]):
        correct_count += _find_argmax(y[row]) == _find_argmax(targets[row])
    total[0] += correct_count


def _find_argmax(values: Vector) -> int:
    index, largest = 0, values[0]
    for unit in range(values.size):
        if values[unit] > largest:
            index, largest = unit, values[unit]
    return index


@kernel_component
class BinaryAccuracy(Accuracy):
    """The fraction of outputs that match their target when thresholded at 0.5."""

    def accumulate_correct_count(
        self, y: Matrix, targets: Matrix, logits: bool, total: Vector
    ) -> None:
        threshold = 0.0 if logits else 0.5
        count_threshold_matches(y.ravel(), targets.ravel(), threshold, y.shape[1], total)


@kernel
def count_threshold_matches(
    y: Vector, targets: Vector, threshold: float, width: int, total: Vector
) -> None:
    correct_count = 0
    for i in range(y.size):
        correct_count += (y[i] > threshold) == (targets[i] > 0.5)
    total[0] += correct_count / width


@kernel_component
class RegressionAccuracy(Accuracy):
    """The fraction of outputs within a tolerance of their target."""

    tolerance: NonNegative | None = None
    """The maximum absolute error. Default: the training targets' standard deviation / 250."""

    def accumulate_correct_count(
        self, y: Matrix, targets: Matrix, logits: bool, total: Vector
    ) -> None:
        tolerance = self.tolerance or 0.0
        count_within_tolerance(y.ravel(), targets.ravel(), tolerance, logits, y.shape[1], total)

    def fit_to_targets(self, targets: Matrix) -> None:
        if self.tolerance is None:
            vars(self)["tolerance"] = float(targets.std(dtype="float64")) * TOLERANCE


@kernel
def count_within_tolerance(
    y: Vector, targets: Vector, tolerance: float, are_logs: bool, width: int, total: Vector
) -> None:
    correct_count = 0
    for i in range(y.size):
        correct_count += abs((exp(y[i]) if are_logs else y[i]) - targets[i]) < tolerance
    total[0] += correct_count / width
