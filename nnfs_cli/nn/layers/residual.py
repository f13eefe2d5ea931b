"""The residual block."""

from collections.abc import Sequence

from nnfs_cli.engine import Matrix
from nnfs_cli.engine.vectors import add_vectors
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, Layer
from nnfs_cli.nn.layers.stack import backward, compute_output_shape, export_layers, forward
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.nn.workspace import Workspace
from nnfs_cli.utils.components import kernel_component
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph


@kernel_component
class Residual(KernelLayer):
    """y = x + layers(x)"""

    uses_work = takes_pictures = True

    layers: list[Layer]
    """The layers of the residual branch. The branch must preserve its input shape."""

    @property
    def sublayers(self) -> Sequence[Layer]:
        return self.layers

    def output_shape(self, shape: Shape) -> Shape:
        output_shape = compute_output_shape(self.layers, shape.require_numeric(self.name))
        if output_shape.dimensions != shape.dimensions:
            setting = "conv2d's filters" if shape.is_image else "dense layer's units"
            raise InputError(
                f"a residual block must preserve its input shape, but maps {shape} "
                f"to {output_shape}. Set its last {setting} to {shape.dimensions[-1]}"
                + (", and do not downsample the feature map." if shape.is_image else ".")
            )
        return shape

    def forward(self, x: Matrix, y: Matrix, workspace: Workspace) -> None:
        add_vectors(x.ravel(), forward(self.layers, x, workspace).ravel(), out=y.ravel())

    def backward(
        self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients, workspace: Workspace
    ) -> None:
        """dx = dy + the input gradient of the residual branch"""
        add_vectors(dy.ravel(), backward(self.layers, dy, workspace).ravel(), out=dx.ravel())

    def export(self, graph: Graph, x: str) -> str:
        return graph("Add", x, export_layers(graph, x, self.layers))
