"""The fully connected layer."""

from dataclasses import KW_ONLY, field
from functools import partial
from typing import Annotated

from pydantic import Field

from nnfs_cli.engine import Matrix, matmul
from nnfs_cli.engine.vectors import sum_rows
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, to_float32
from nnfs_cli.nn.layers.initializers import Initializer, Uniform
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import Count, NonNegative, kernel_component
from nnfs_cli.utils.onnx_graph import Graph

MAX_UNITS = 100_000


@kernel_component
class Dense(KernelLayer):
    """y = xW + b"""

    units: Annotated[Count, Field(le=MAX_UNITS)]
    """The number of outputs."""
    _: KW_ONLY
    init: Initializer = field(default_factory=Uniform)
    """The initializer of the weights and biases."""
    weight_l1: NonNegative = 0.0
    """Adds `weight_l1 * sum(abs(W))` to the loss."""
    weight_l2: NonNegative = 0.0
    """Adds `weight_l2 * sum(W^2)` to the loss."""
    bias_l1: NonNegative = 0.0
    """Adds `bias_l1 * sum(abs(b))` to the loss."""
    bias_l2: NonNegative = 0.0
    """Adds `bias_l2 * sum(b^2)` to the loss."""
    learning_rate_factor: NonNegative = 1.0
    """Multiplies the learning rate for this layer; 0 freezes the layer."""

    def output_shape(self, shape: Shape) -> Shape:
        return shape.require_numeric(self.name).with_dimensions(self.units)

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        inputs, init = shape.size, self.init
        parameter = partial(Parameter, learning_rate_factor=self.learning_rate_factor)
        weights = partial(parameter, l1=self.weight_l1, l2=self.weight_l2, decays=True)
        biases = partial(parameter, l1=self.bias_l1, l2=self.bias_l2)
        return {
            "weights": weights((inputs, self.units), init.draw_weights, adapt=init.adapt),
            "biases": biases(
                (self.units,), lambda rng, _: init.draw_biases(rng, inputs, self.units)
            ),
        }

    def forward(self, x: Matrix, y: Matrix) -> None:
        matmul(x, self.weights, bias=self.biases, out=y)  # y = xW + b

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        """dx = dy W.T; dW = x.T dy; db = the sum of dy's rows"""
        matmul(dy, self.weights.T, out=dx)
        matmul(x.T, dy, out=grad.weights)
        sum_rows(dy, out=grad.biases)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Gemm", x, to_float32(self.weights), to_float32(self.biases))
