"""Soft clipping, which limits extrapolation on outliers and out-of-range inputs."""

import math
import sys

import numpy as np

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, to_float32
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import NonNegativeInt, kernel_component
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph

UNBOUNDED = 1e15


@kernel_component
class Clip(KernelLayer):
    """y = z / sqrt(1 + (z/3)^2), with z = x clipped to the range of up to 4,096 training rows."""

    columns: NonNegativeInt | None = None
    """The number of leading columns to clip. Inferred from the table; otherwise all."""

    def output_shape(self, shape: Shape) -> Shape:
        if (count := self._count_columns(shape)) > shape.size:
            raise InputError(f"columns is {count}, which exceeds the input width {shape.size}.")
        return shape.require_numeric(self.name) if count > shape.get_span("codes").start else shape

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        count = (self._count_columns(shape),)
        return {
            "low": Parameter(count, -UNBOUNDED, trained=False, adapt=Clip._fit_range),
            "high": Parameter(count, UNBOUNDED, trained=False),
        }

    def forward(self, x: Matrix, y: Matrix) -> None:
        clip_forward(x, self.low, self.high, out=y)

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        """dx = dy * (1 + (x/3)^2)^-1.5 within the clipping range, and 0 elsewhere."""
        clip_backward(x, self.low, self.high, dy, out=dx)

    def export(self, graph: Graph, x: str) -> str:
        if not (count := len(self.low)):
            return x
        z, others = graph.slice_columns(x, 0, count), graph.slice_columns(x, count, sys.maxsize)
        z = graph("Min", graph("Max", z, to_float32(self.low)), to_float32(self.high))
        radicand = graph("Add", graph("Div", graph("Mul", z, z), to_float32(9)), to_float32(1))
        return graph("Concat", graph("Div", z, graph("Sqrt", radicand)), others, axis=1)

    def _count_columns(self, shape: Shape) -> int:
        return shape.size if self.columns is None else self.columns

    def _fit_range(self, x: Matrix, rng: np.random.Generator) -> None:
        low, high = x[:, : len(self.low)].min(axis=0), x[:, : len(self.low)].max(axis=0)
        margin = 1e-3 * (high - low)  # avoids the non-differentiable bounds
        self.low[:], self.high[:] = low - margin, high + margin


@kernel
def clip_forward(x: Matrix, low: Vector, high: Vector, out: Matrix) -> None:
    for row in range(x.shape[0]):
        for unit in range(x.shape[1]):
            out[row, unit] = x[row, unit]
        for unit in range(low.size):
            z = min(max(x[row, unit], low[unit]), high[unit])
            out[row, unit] = z / math.sqrt(1.0 + z * z * (1.0 / 9.0))


@kernel
def clip_backward(x: Matrix, low: Vector, high: Vector, dy: Matrix, out: Matrix) -> None:
    for row in range(x.shape[0]):
        for unit in range(x.shape[1]):
            out[row, unit] = dy[row, unit]
        for unit in range(low.size):
            z = x[row, unit]
            out[row, unit] *= (1.0 + z * z / 9.0) ** -1.5 if low[unit] <= z <= high[unit] else 0.0
