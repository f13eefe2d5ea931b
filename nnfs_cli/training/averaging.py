"""A moving average of the weights, which reduces mini-batch noise."""

from collections.abc import Iterator
from contextlib import contextmanager

from nnfs_cli.engine import Scalar, Vector, kernel
from nnfs_cli.engine.vectors import swap_vectors
from nnfs_cli.nn.parameters import Parameters


class WeightAverage:
    """A moving average of the weights over about `steps` updates. Disabled if `steps` is 0."""

    def __init__(self, parameters: Parameters, steps: float, first_step: int) -> None:
        self.weights, self.steps, self.first_step = parameters.values, steps, first_step
        self.values = parameters.allocate_buffers(1 if steps else 0).ravel()

    def update(self, span: slice, step: Scalar) -> None:
        if self.steps:
            update_average(self.values[span], self.weights[span], step, self.first_step, self.steps)

    def swap_weights(self) -> None:
        """Exchange the averaged and the current weights in place."""
        if self.steps:
            swap_vectors(self.values, self.weights)

    @contextmanager
    def swap_weights_temporarily(self) -> Iterator[None]:
        self.swap_weights()
        try:
            yield
        finally:
            self.swap_weights()


@kernel
def update_average(average: Vector, w: Vector, step: int, first_step: int, steps: float) -> None:
    """Update the average: arithmetic for the first `steps` updates, then exponential."""
    fraction = 1.0 / max(min(w.dtype.type(step - first_step + 1), steps), 1.0)
    for i in range(w.size):
        average[i] += fraction * (w[i] - average[i])
