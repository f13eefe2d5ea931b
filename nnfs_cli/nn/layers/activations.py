"""Elementwise activation functions and their derivatives."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.engine.maths import exp, expm1, normal_cdf, normal_pdf, sigmoid, softplus, tanh
from nnfs_cli.engine.vectors import copy_vector
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, Link, to_float32
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import NonNegative, Positive, get_field_values, kernel_component
from nnfs_cli.utils.onnx_graph import Graph

Function = Callable[..., float]
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class Activation(KernelLayer):
    """`function(x, *fields)` returns y, and `derivative(x, y, *fields)` returns dy/dx."""

    takes_pictures = True
    function: ClassVar[Function]
    derivative: ClassVar[Function]

    def forward(self, x: Matrix, y: Matrix) -> None:
        activation_forward(x.ravel(), y.ravel(), type(self).function, *get_field_values(self))

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        flat = x.ravel(), y.ravel(), dy.ravel(), dx.ravel()
        activation_backward(*flat, type(self).derivative, *get_field_values(self))


@kernel
def activation_forward(x: Vector, y: Vector, function: Function, *fields: float) -> None:
    for i in range(x.size):
        y[i] = function(x[i], *fields)


@kernel
def activation_backward(
    x: Vector, y: Vector, dy: Vector, dx: Vector, derivative: Function, *fields: float
) -> None:
    for i in range(dx.size):
        dx[i] = dy[i] * derivative(x[i], y[i], *fields)


@kernel_component
class ReLU(Activation):
    """y = max(x, 0)"""

    name = "relu"

    @staticmethod
    def function(x: float) -> float:
        return 0.0 if x < 0.0 else x

    @staticmethod
    def derivative(x: float, y: float) -> float:
        """dx = dy where x > 0, and 0 elsewhere."""
        return 1.0 if y > 0.0 else 0.0

    def export(self, graph: Graph, x: str) -> str:
        return graph("Relu", x)


@kernel_component
class LeakyReLU(Activation):
    """y = x where x > 0, and slope * x elsewhere."""

    name = "leaky_relu"

    slope: NonNegative = 0.01
    """The slope for negative inputs."""

    @staticmethod
    def function(x: float, slope: float) -> float:
        return x if x > 0.0 else slope * x

    @staticmethod
    def derivative(x: float, y: float, slope: float) -> float:
        """dx = dy where x > 0, and slope * dy elsewhere."""
        return 1.0 if x > 0.0 else slope

    def export(self, graph: Graph, x: str) -> str:
        return graph("LeakyRelu", x, alpha=self.slope)


@kernel_component
class Sigmoid(Activation, Link):
    """y = 1 / (1 + exp(-x))"""

    outputs_probabilities = True

    @staticmethod
    def function(x: float) -> float:
        return sigmoid(x)

    @staticmethod
    def derivative(x: float, y: float) -> float:
        """dx = dy * y * (1 - y)"""
        return y * (1.0 - y)

    @staticmethod
    def decode_outputs(y: Matrix, threshold: float | None = None) -> Matrix:
        return (y > (0.5 if threshold is None else threshold)).astype(int)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Sigmoid", x)


@kernel_component
class Tanh(Activation):
    """y = tanh(x)"""

    @staticmethod
    def function(x: float) -> float:
        return tanh(x)

    @staticmethod
    def derivative(x: float, y: float) -> float:
        """dx = dy * (1 - y^2)"""
        return 1.0 - y * y

    def export(self, graph: Graph, x: str) -> str:
        return graph("Tanh", x)


@kernel_component
class ELU(Activation):
    """y = x where x > 0, and alpha * (exp(x) - 1) elsewhere."""

    alpha: NonNegative = 1.0
    """The magnitude of the saturation value for negative inputs."""

    @staticmethod
    def function(x: float, alpha: float) -> float:
        return x if x > 0.0 else alpha * expm1(x)

    @staticmethod
    def derivative(x: float, y: float, alpha: float) -> float:
        """dx = dy where x > 0, and dy * (y + alpha) elsewhere."""
        return 1.0 if x > 0.0 else y + alpha

    def export(self, graph: Graph, x: str) -> str:
        return graph("Elu", x, alpha=self.alpha)


@kernel_component
class SELU(Activation):
    """y = 1.0507 * elu(x) with alpha = 1.6733, which preserves mean 0 and variance 1."""

    @staticmethod
    def function(x: float) -> float:
        return SELU_SCALE * (x if x > 0.0 else SELU_ALPHA * expm1(x))

    @staticmethod
    def derivative(x: float, y: float) -> float:
        """dx = 1.0507 * dy where x > 0, and dy * (y + 1.7581) elsewhere."""
        return SELU_SCALE if y > 0.0 else y + SELU_SCALE * SELU_ALPHA

    def export(self, graph: Graph, x: str) -> str:
        return graph("Selu", x)


@kernel_component
class GELU(Activation):
    """y = x * P(N(0, 1) < x), the exact form rather than the tanh approximation."""

    @staticmethod
    def function(x: float) -> float:
        return x * normal_cdf(x)

    @staticmethod
    def derivative(x: float, y: float) -> float:
        """dx = dy * (P(N(0, 1) < x) + x * the normal density at x)"""
        return normal_cdf(x) + x * normal_pdf(x)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Gelu", x)


@kernel_component
class SiLU(Activation):
    """y = x * sigmoid(x)"""

    name = "silu"

    @staticmethod
    def function(x: float) -> float:
        return x * sigmoid(x)

    @staticmethod
    def derivative(x: float, y: float) -> float:
        """dx = dy * (y + sigmoid(x) * (1 - y))"""
        return y + sigmoid(x) * (1.0 - y)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Mul", x, graph("Sigmoid", x))


@kernel_component
class Softplus(Activation):
    """y = log(1 + exp(x))"""

    @staticmethod
    def function(x: float) -> float:
        return softplus(x)

    @staticmethod
    def derivative(x: float, y: float) -> float:
        """dx = dy * sigmoid(x)"""
        return sigmoid(x)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Softplus", x)


@kernel_component
class LogSoftplus(Activation):
    """y = log(softplus(x) + floor). Maps an approximate probability or count to a logit."""

    floor: Positive = 0.06
    """The offset that makes log(floor) the lower bound of y."""

    @staticmethod
    def function(x: float, floor: float) -> float:
        return math.log(softplus(x) + floor)

    @staticmethod
    def derivative(x: float, y: float, floor: float) -> float:
        """dx = dy * sigmoid(x) / exp(y)"""
        return sigmoid(x) * exp(-y)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Log", graph("Add", graph("Softplus", x), to_float32(self.floor)))


@kernel_component
class Mish(Activation):
    """y = x * tanh(softplus(x))"""

    # With e = exp(x) and n = e (e + 2), tanh(softplus(x)) = n / (n + 2). For x > 20 it is 1.
    @staticmethod
    def function(x: float) -> float:
        e = exp(20.0 if x > 20.0 else x)
        n = e * (e + 2.0)
        return x * (n / (n + 2.0))

    @staticmethod
    def derivative(x: float, y: float) -> float:
        """dx = dy * (s + x * (1 - s^2) * sigmoid(x)), where s = tanh(softplus(x))."""
        x = 20.0 if x > 20.0 else x
        e = exp(x)
        n = e * (e + 2.0)
        inverse = 1.0 / (n + 2.0)
        return inverse * (n + 4.0 * x * e * (e + 1.0) * inverse)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Mish", x)


@kernel_component
class Linear(Link):
    """y = x"""

    takes_pictures = True

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def forward(self, x: Matrix, y: Matrix) -> None:
        copy_vector(x.ravel(), out=y.ravel())

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        """dx = dy"""
        copy_vector(dy.ravel(), out=dx.ravel())

    @classmethod
    def transform(cls, logits: Matrix) -> Matrix:
        return np.asarray(logits, np.float64)

    def export(self, graph: Graph, x: str) -> str:
        return x


class Exp(Activation, Link):
    """y = exp(x): the inverse log link. Fused into deviance losses; not a config layer."""

    name, recordable = "exp", True

    @staticmethod
    def function(x: float) -> float:
        return exp(x)

    @staticmethod
    def derivative(x: float, y: float) -> float:
        return y

    def export(self, graph: Graph, x: str) -> str:
        return graph("Exp", x)
