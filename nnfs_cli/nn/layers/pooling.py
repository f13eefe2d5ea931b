"""Pooling downsamples a feature map by reducing each patch to one pixel, per channel.

The kernels accept one row per pixel, and process one SIMD vector of channels at a time.
"""

from typing import ClassVar

from nnfs_cli.engine import Array, Matrix, Vector, flatten_to_matrix, kernel
from nnfs_cli.engine.compile.primitives import (
    load_vector_block,
    make_zero_block,
    maximum,
    multiply_add,
    select_equal,
    store_vector_block,
)
from nnfs_cli.engine.patches import Window, compute_offsets
from nnfs_cli.nn.layers.base import Gradients, PictureLayer, export_channels_first
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import Count, kernel_component, settings
from nnfs_cli.utils.onnx_graph import Graph


@settings
class Pool(PictureLayer):
    """The stride equals the kernel size. Remaining pixels at the bottom and right are dropped."""

    operator: ClassVar[str]

    size: Count = 2
    """The kernel size and stride, in pixels."""

    def output_shape(self, shape: Shape) -> Shape:
        return shape.apply_window(Window(self.size, self.size), shape.dimensions[-1])

    def get_patch_indices(self, x: Array) -> tuple[Vector, Vector]:
        """Return the index of each patch's first pixel, and the pixel offsets within a patch."""
        window = Window(self.size, self.size)
        return window.compute_patch_offsets(x.shape[:3]), window.compute_pixel_offsets(x.shape)

    def export(self, graph: Graph, x: str) -> str:
        sides = [self.size] * 2
        return export_channels_first(graph, self.operator, x, kernel_shape=sides, strides=sides)


@kernel_component
class MaxPool(Pool):
    """y = the maximum of x in each patch"""

    operator, export = "MaxPool", Pool.export

    def forward(self, x: Array, y: Array) -> None:
        max_forward(flatten_to_matrix(x), *self.get_patch_indices(x), out=flatten_to_matrix(y))

    def backward(self, x: Array, y: Array, dy: Array, dx: Array, grad: Gradients) -> None:
        """dx = dy at the maximum of each patch, and 0 elsewhere."""
        matrices = map(flatten_to_matrix, (x, y, dy))
        max_backward(*matrices, *self.get_patch_indices(x), out=flatten_to_matrix(dx))


@kernel
def max_forward(x: Matrix, starts: Vector, offsets: Vector, y: Matrix) -> None:
    zeros = make_zero_block(y, 1)
    for patch in range(len(y)):
        for channel in range(0, y.shape[1], len(zeros)):
            best = load_vector_block(x, starts[patch], channel, zeros)
            for i in range(1, len(offsets)):
                values = load_vector_block(x, starts[patch] + offsets[i], channel, zeros)
                best = maximum(best, values)
            store_vector_block(y, patch, channel, best)


@kernel
def max_backward(
    x: Matrix, y: Matrix, dy: Matrix, starts: Vector, offsets: Vector, dx: Matrix
) -> None:
    """dx = dy at the maximum of each patch, and 0 elsewhere. Ties select the first pixel."""
    zeros = make_zero_block(y, 1)
    for patch in range(len(y)):
        for channel in range(0, y.shape[1], len(zeros)):
            best = load_vector_block(y, patch, channel, zeros)
            remaining = load_vector_block(dy, patch, channel, zeros)
            for i in range(len(offsets)):
                pixel = starts[patch] + offsets[i]
                values = load_vector_block(x, pixel, channel, zeros)
                store_vector_block(dx, pixel, channel, select_equal(values, best, remaining, zeros))
                remaining = select_equal(values, best, zeros, remaining)


@kernel_component
class AveragePool(Pool):
    """y = the mean of x in each patch"""

    operator, export = "AveragePool", Pool.export

    def forward(self, x: Array, y: Array) -> None:
        mean_forward(flatten_to_matrix(x), *self.get_patch_indices(x), out=flatten_to_matrix(y))

    def backward(self, x: Array, y: Array, dy: Array, dx: Array, grad: Gradients) -> None:
        """dx = dy / the number of pixels in the patch"""
        mean_backward(flatten_to_matrix(dy), *self.get_patch_indices(x), out=flatten_to_matrix(dx))


@kernel_component
class GlobalAveragePool(PictureLayer):
    """y = the mean of each channel of x, over the whole feature map"""

    forward, backward = AveragePool.forward, AveragePool.backward

    def output_shape(self, shape: Shape) -> Shape:
        return shape.with_dimensions(shape.dimensions[-1])

    def get_patch_indices(self, x: Array) -> tuple[Vector, Vector]:
        """Return the indices for a single patch that covers each feature map."""
        rows, height, width, _ = x.shape
        starts = compute_offsets((rows, height, width), range(rows))
        return starts, compute_offsets((height, width), range(height), range(width))

    def export(self, graph: Graph, x: str) -> str:
        return graph("ReduceMean", x, [1, 2], keepdims=0)


@kernel
def mean_forward(x: Matrix, starts: Vector, offsets: Vector, y: Matrix) -> None:
    zeros, fraction = make_zero_block(y, 1), y.dtype.type(1 / len(offsets))
    for patch in range(len(y)):
        for channel in range(0, y.shape[1], len(zeros)):
            mean = zeros
            for i in range(len(offsets)):
                values = load_vector_block(x, starts[patch] + offsets[i], channel, zeros)
                mean = multiply_add(fraction, values, mean)
            store_vector_block(y, patch, channel, mean)


@kernel
def mean_backward(dy: Matrix, starts: Vector, offsets: Vector, dx: Matrix) -> None:
    zeros, fraction = make_zero_block(dy, 1), dy.dtype.type(1 / len(offsets))
    for patch in range(len(dy)):
        for channel in range(0, dy.shape[1], len(zeros)):
            gradient = multiply_add(fraction, load_vector_block(dy, patch, channel, zeros), zeros)
            for i in range(len(offsets)):
                store_vector_block(dx, starts[patch] + offsets[i], channel, gradient)
