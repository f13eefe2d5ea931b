"""A learned elementwise scale."""

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, to_float32
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import NonNegative, kernel_component
from nnfs_cli.utils.onnx_graph import Graph


@kernel_component
class Scale(KernelLayer):
    """y = weights * x, initialized to 1. As the first layer, performs soft feature selection."""

    learning_rate_factor: NonNegative = 1.0
    """Multiplies the learning rate for this layer."""

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        factor = self.learning_rate_factor
        return {"weights": Parameter((shape.size,), 1.0, learning_rate_factor=factor)}

    def forward(self, x: Matrix, y: Matrix) -> None:
        scale_columns(x, self.weights, out=y)

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        """dx = weights * dy; dweights = sum(x * dy) over the rows."""
        sum_products(dy, x, out=grad.weights)
        scale_columns(dy, self.weights, out=dx)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Mul", x, to_float32(self.weights))


@kernel
def scale_columns(x: Matrix, factors: Vector, out: Matrix) -> None:
    for row in range(x.shape[0]):
        for unit in range(x.shape[1]):
            out[row, unit] = factors[unit] * x[row, unit]


@kernel
def sum_products(a: Matrix, b: Matrix, out: Vector) -> None:
    for unit in range(out.size):
        out[unit] = 0.0
    for row in range(a.shape[0]):
        for unit in range(out.size):
            out[unit] += a[row, unit] * b[row, unit]
