"""2-D convolution, as a dense layer applied to every patch of an image (im2col).

Images are (rows, height, width, channels). With one row of P per patch, the equations are those of
`Dense`, except that dx sums over the overlapping patches.
"""

from dataclasses import KW_ONLY, field
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from nnfs_cli.engine import Array
from nnfs_cli.engine.patches import Window
from nnfs_cli.engine.vectors import sum_pixels
from nnfs_cli.engine.winograd import make_patches
from nnfs_cli.nn.layers.base import Gradients, PictureLayer, export_channels_first, to_float32
from nnfs_cli.nn.layers.initializers import Initializer, Uniform
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.nn.workspace import Workspace
from nnfs_cli.utils.components import Count, NonNegative, kernel_component
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph

MAX_FILTERS, MAX_SIZE = 4096, 255


@kernel_component
class Conv2D(PictureLayer):
    """y = PW + b, where each row of P is a patch of x."""

    name = "conv2d"
    uses_work = True

    filters: Annotated[Count, Field(le=MAX_FILTERS)]
    """The number of output channels."""
    _: KW_ONLY
    size: Annotated[Count, Field(le=MAX_SIZE)] = 3
    """The kernel size, in pixels."""
    stride: Annotated[Count, Field(le=MAX_SIZE)] = 1
    """The stride, in pixels."""
    padding: Literal["same", "valid"] = "same"
    """`same` zero-pads, so only the stride downsamples the feature map. `valid` does not pad."""
    init: Initializer = field(default_factory=Uniform)
    """The initializer of the weights and biases. The fan-in is `size^2 * input channels`."""
    weight_l2: NonNegative = 0.0
    """Adds `weight_l2 * sum(W^2)` to the loss."""

    @property
    def window(self) -> Window:
        return Window(self.size, self.stride, self.padding == "same")

    def output_shape(self, shape: Shape) -> Shape:
        if self.init.adapt:
            raise InputError(f"init {self.init.name} requires a dense layer. Use he or uniform.")
        return shape.apply_window(self.window, self.filters)

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        patch, init, filters = (self.size, self.size, shape.dimensions[-1]), self.init, self.filters
        inputs = int(np.prod(patch))

        def initialize_weights(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
            return init.draw_weights(rng, (inputs, filters)).reshape(shape)

        weights = Parameter((*patch, filters), initialize_weights, l2=self.weight_l2, decays=True)
        biases = Parameter((filters,), lambda rng, _: init.draw_biases(rng, inputs, filters))
        return {"weights": weights, "biases": biases}

    def estimate_row_cost(self, shape: Shape) -> int:
        return self.output_shape(shape).size * self.size**2 * shape.dimensions[-1]

    def forward(self, x: Array, y: Array, workspace: Workspace) -> None:
        patches = make_patches(x, self.window, self.filters, workspace.array)
        workspace.saved = (patches,)
        patches.convolve(self.weights, self.biases, out=y)  # y = PW + b

    def backward(
        self, x: Array, y: Array, dy: Array, dx: Array, grad: Gradients, workspace: Workspace
    ) -> None:
        """dW = P.T dy; db = the sum of dy's pixels; dx = the sum over the patches of dy W.T"""
        (patches,) = workspace.saved
        patches.compute_weight_gradient(dy, out=grad.weights)
        sum_pixels(dy, workspace.array, out=grad.biases)
        patches.compute_input_gradient(dy, self.weights, out=dx)

    def export(self, graph: Graph, x: str) -> str:
        tensors = to_float32(self.weights.transpose(3, 2, 0, 1)), to_float32(self.biases)
        padding = "SAME_UPPER" if self.padding == "same" else "VALID"
        options = {"strides": [self.stride] * 2, "auto_pad": padding}
        return export_channels_first(graph, "Conv", x, *tensors, **options)
