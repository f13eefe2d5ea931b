"""Weight initializers for dense and convolutional layers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnfs_cli.engine import Matrix, Vector, aligned_zeros, matmul
from nnfs_cli.nn.settings_guard import make_frozen_error
from nnfs_cli.utils.components import ComponentRegistry, NonNegative, component, get_setting_names


class Initializer(ComponentRegistry):
    # `adapt(layer, x, rng)` adjusts the weights and biases to a sample of the layer's inputs.
    adapt: Callable[..., None] | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if (label := vars(self).get("_frozen_label")) and name in get_setting_names(self):
            raise make_frozen_error(f"{label}.{name}")
        super().__setattr__(name, value)

    def compute_std(self, inputs: int, units: int) -> float:
        """Return the standard deviation of the weights."""
        raise NotImplementedError

    def draw_weights(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Matrix:
        return rng.normal(0, self.compute_std(*shape), shape)

    def draw_biases(self, rng: np.random.Generator, inputs: int, units: int) -> Vector:
        return np.zeros(units)


@component
class Uniform(Initializer):
    """Samples weights and biases uniformly within ±1/sqrt(inputs), as in PyTorch."""

    def draw_weights(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Matrix:
        return rng.uniform(-1, 1, shape) / math.sqrt(shape[0])

    def draw_biases(self, rng: np.random.Generator, inputs: int, units: int) -> Vector:
        return rng.uniform(-1, 1, units) / math.sqrt(inputs)


@component
class Normal(Initializer):
    """Normally distributed weights, and zero biases."""

    std: NonNegative = 0.01
    """The weights' standard deviation."""

    def compute_std(self, inputs: int, units: int) -> float:
        return self.std


@component
class He(Initializer):
    """Normally distributed weights with variance 2/inputs, and zero biases."""

    def compute_std(self, inputs: int, units: int) -> float:
        return math.sqrt(2 / inputs)


@component
class Glorot(Initializer):
    """Normally distributed weights with variance 2/(inputs + units), and zero biases."""

    def compute_std(self, inputs: int, units: int) -> float:
        return math.sqrt(2 / (inputs + units))


@component
class FromData(Initializer):
    """Data-dependent: each unit's output has a given standard deviation on the training rows, and
    is zero at one random row."""

    std: NonNegative = 1.0
    """The standard deviation of each unit's output."""

    def compute_std(self, inputs: int, units: int) -> float:
        return 1 / math.sqrt(inputs)

    def adapt(self, layer: Any, x: Matrix, rng: np.random.Generator) -> None:
        weights, biases = layer.weights, layer.biases
        y = aligned_zeros((len(x), len(biases)), x.dtype)
        matmul(x, weights, out=y)
        output_std = y.std(axis=0)
        scale = self.std / np.where(output_std > 1e-6, output_std, 1)
        weights *= scale
        biases[:] = -scale * y[rng.integers(len(y), size=len(biases)), np.arange(len(biases))]
