"""Rescaling and flattening of images."""

from nnfs_cli.engine import Array, Matrix, Vector, kernel
from nnfs_cli.engine.vectors import copy_vector
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, to_float32
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import Positive, Real, kernel_component
from nnfs_cli.utils.onnx_graph import Graph


@kernel_component
class Rescale(KernelLayer):
    """y = (x - mean) / std. The defaults map pixel values from [0, 255] to [-1, 1]."""

    takes_pictures = True

    mean: Real = 127.5
    """The value subtracted from the input."""
    std: Positive = 127.5
    """The value that divides the centered input."""

    def forward(self, x: Array, y: Array) -> None:
        rescale_values(x.ravel(), self.mean, 1 / self.std, out=y.ravel())

    def backward(self, x: Array, y: Array, dy: Array, dx: Array, grad: Gradients) -> None:
        """dx = dy / std"""
        rescale_values(dy.ravel(), 0.0, 1 / self.std, out=dx.ravel())

    def export(self, graph: Graph, x: str) -> str:
        return graph("Div", graph("Sub", x, to_float32(self.mean)), to_float32(self.std))


@kernel
def rescale_values(x: Vector, centre: float, factor: float, out: Vector) -> None:
    for i in range(x.size):
        out[i] = (x[i] - centre) * factor


@kernel_component
class Flatten(KernelLayer):
    """y = the feature map as one row, in (height, width, channels) order"""

    takes_pictures = True

    def output_shape(self, shape: Shape) -> Shape:
        return shape.with_dimensions(shape.size) if shape.is_image else shape

    def forward(self, x: Array, y: Matrix) -> None:
        copy_vector(x.ravel(), out=y.ravel())

    def backward(self, x: Array, y: Matrix, dy: Matrix, dx: Array, grad: Gradients) -> None:
        """dx = dy, in the shape of x"""
        copy_vector(dy.ravel(), out=dx.ravel())

    def export(self, graph: Graph, x: str) -> str:
        return graph("Flatten", x)
