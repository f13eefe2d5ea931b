"""Batch and layer normalization, which differ in the axis of the mean and variance."""

import math
from dataclasses import KW_ONLY

from nnfs_cli.engine import Matrix, Vector, flatten_to_matrix, kernel
from nnfs_cli.nn.batch_statistics import batch_moments, batch_sum
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, to_float32
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.nn.workspace import Workspace
from nnfs_cli.utils.components import Positive, UnitInterval, kernel_component
from nnfs_cli.utils.onnx_graph import Graph


@kernel_component
class LayerNorm(KernelLayer):
    """y = weights z + biases; z = (x - mean) / sqrt(variance + epsilon), across a row's units."""

    uses_work = True

    epsilon: Positive = 1e-5
    """The constant added to the variance for numerical stability."""

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        units = shape.dimensions[-1:]
        return {"weights": Parameter(units, 1.0), "biases": Parameter(units)}

    def forward(self, x: Matrix, y: Matrix, workspace: Workspace) -> None:
        workspace.saved = z, scale = workspace.array(*x.shape), workspace.array(len(x))
        layer_norm_forward(x, self.weights, self.biases, self.epsilon, scale, z, out=y)

    def backward(
        self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients, workspace: Workspace
    ) -> None:
        """dx = (dz - mean(dz) - z mean(dz z)) / sqrt(variance + epsilon), with dz = weights dy;
        dweights = sum(dy z); dbiases = sum(dy)"""
        z, scale = workspace.saved
        affine_backward(z, dy, grad.weights, grad.biases)
        layer_norm_backward(z, dy, self.weights, scale, out=dx)

    def export(self, graph: Graph, x: str) -> str:
        affine = to_float32(self.weights), to_float32(self.biases)
        return graph("LayerNormalization", x, *affine, epsilon=self.epsilon)


@kernel
def layer_norm_forward(
    x: Matrix, weights: Vector, biases: Vector, epsilon: float, scale: Vector, z: Matrix, y: Matrix
) -> None:
    units = x.shape[1]
    fraction = x.dtype.type(1 / units)
    for row in range(x.shape[0]):
        total = squares = 0.0
        for unit in range(units):
            total += x[row, unit]
        for unit in range(units):
            z[row, unit] = x[row, unit] - fraction * total
            squares += z[row, unit] * z[row, unit]
        scale[row] = factor = 1.0 / math.sqrt(fraction * squares + epsilon)
        for unit in range(units):
            z[row, unit] *= factor
            y[row, unit] = weights[unit] * z[row, unit] + biases[unit]


@kernel
def layer_norm_backward(z: Matrix, dy: Matrix, weights: Vector, scale: Vector, dx: Matrix) -> None:
    units = z.shape[1]
    fraction = z.dtype.type(1 / units)
    for row in range(z.shape[0]):
        sum_dz = sum_dz_z = 0.0
        for unit in range(units):
            sum_dz += weights[unit] * dy[row, unit]
            sum_dz_z += weights[unit] * dy[row, unit] * z[row, unit]
        for unit in range(units):
            dz = weights[unit] * dy[row, unit]
            dx[row, unit] = scale[row] * (dz - fraction * (sum_dz + z[row, unit] * sum_dz_z))


@kernel
def affine_backward(z: Matrix, dy: Matrix, dweights: Vector, dbiases: Vector) -> None:
    """dweights = sum(dy z) and dbiases = sum(dy), over the rows."""
    for unit in range(z.shape[1]):
        dweights[unit] = dbiases[unit] = 0.0
    for row in range(z.shape[0]):
        for unit in range(z.shape[1]):
            dweights[unit] += dy[row, unit] * z[row, unit]
            dbiases[unit] += dy[row, unit]


@kernel_component
class BatchNorm(KernelLayer):
    """y = weights z + biases; z = (x - mean) / sqrt(variance + epsilon), by unit across the batch.

    For images, the statistics are per channel. At inference, and for a batch of one flat row, the
    running averages are used instead.
    """

    mixes_rows = uses_work = takes_pictures = True

    momentum: UnitInterval = 0.1
    """The weight of each batch in the running averages."""
    _: KW_ONLY
    epsilon: Positive = 1e-5
    """The constant added to the variance for numerical stability."""

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        units = shape.dimensions[-1:]
        return {
            "weights": Parameter(units, 1.0),
            "biases": Parameter(units),
            "running_mean": Parameter(units, trained=False),
            "running_variance": Parameter(units, 1.0, trained=False),
        }

    def forward(self, x: Matrix, y: Matrix, workspace: Workspace) -> None:
        x, y, rows = flatten_to_matrix(x), flatten_to_matrix(y), workspace.batch_pixels
        mean, variance = self.running_mean, self.running_variance
        if workspace.training and rows > 1:
            mean, variance = batch_moments(x, workspace)
            unbiased = rows / (rows - 1)
            workspace.call_once(update_running_average, self.running_mean, mean, 1.0, self.momentum)
            workspace.call_once(
                update_running_average, self.running_variance, variance, unbiased, self.momentum
            )
        workspace.saved = z, scale = workspace.array(*x.shape), workspace.array(len(mean))
        batch_norm_forward(x, mean, variance, self.weights, self.biases, self.epsilon, scale, z, y)

    def backward(
        self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients, workspace: Workspace
    ) -> None:
        """dx = (dz - mean(dz) - z mean(dz z)) / sqrt(variance + epsilon), with dz = weights dy;
        dweights = sum(dy z); dbiases = sum(dy)"""
        (z, scale), dy, dx = workspace.saved, flatten_to_matrix(dy), flatten_to_matrix(dx)
        affine_backward(z, dy, grad.weights, grad.biases)
        sums = batch_sum(grad.weights, grad.biases, work=workspace)
        fraction = 1 / workspace.batch_pixels if workspace.batch_pixels > 1 else 0.0
        means = workspace.array(2, len(scale))
        batch_norm_backward(z, dy, self.weights, scale, *sums, fraction, means, out=dx)

    def export(self, graph: Graph, x: str) -> str:
        factor = self.weights / (self.running_variance + self.epsilon) ** 0.5
        centred = graph("Sub", x, to_float32(self.running_mean))
        return graph("Add", graph("Mul", centred, to_float32(factor)), to_float32(self.biases))


@kernel
def update_running_average(average: Vector, value: Vector, factor: float, fraction: float) -> None:
    for unit in range(average.size):
        average[unit] = (1.0 - fraction) * average[unit] + fraction * factor * value[unit]


@kernel
def batch_norm_forward(
    x: Matrix,
    mean: Vector,
    variance: Vector,
    weights: Vector,
    biases: Vector,
    epsilon: float,
    scale: Vector,
    z: Matrix,
    y: Matrix,
) -> None:
    for unit in range(x.shape[1]):
        scale[unit] = 1.0 / math.sqrt(variance[unit] + epsilon)
    for row in range(x.shape[0]):
        for unit in range(x.shape[1]):
            z[row, unit] = (x[row, unit] - mean[unit]) * scale[unit]
            y[row, unit] = weights[unit] * z[row, unit] + biases[unit]


@kernel
def batch_norm_backward(
    z: Matrix,
    dy: Matrix,
    weights: Vector,
    scale: Vector,
    sum_dy_z: Vector,
    sum_dy: Vector,
    fraction: float,
    means: Matrix,
    dx: Matrix,
) -> None:
    """Write the batch normalization input gradient to `dx`. `fraction` is 1 / sample count."""
    for unit in range(z.shape[1]):
        means[0, unit], means[1, unit] = fraction * sum_dy_z[unit], fraction * sum_dy[unit]
    for row in range(z.shape[0]):
        for unit in range(z.shape[1]):
            centred = dy[row, unit] - means[1, unit] - z[row, unit] * means[0, unit]
            dx[row, unit] = weights[unit] * scale[unit] * centred
