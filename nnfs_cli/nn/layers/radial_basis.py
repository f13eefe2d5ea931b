"""The radial basis function layer."""

import math
from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.engine.compile.primitives import (
    clip_absolute_difference,
    load_vector_block,
    make_zero_block,
    multiply_add,
    store_vector_block,
)
from nnfs_cli.engine.maths import exp, sign
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, to_float32
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import Count, NonNegativeInt, kernel_component
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph

MAX_CENTERS = 20_000
SMALL_BATCH_ROWS, PREFETCH_COLUMNS = 4, 4
NO_CAP = 1e15
DISTANCE_EPSILON = 1e-4  # the square root amplifies rounding errors and has no derivative at 0


@kernel_component
class RadialBasis(KernelLayer):
    """y = exp(-sqrt(d + 0.0001)), where d = sum(scales * min(|x - centre|, caps)) is the distance
    to a unit's centre. Under `layers`, the centres are training rows, which the model file then
    stores. No parameter is trainable."""

    units: Annotated[Count, Field(le=MAX_CENTERS)]
    """The number of centres."""
    _: KW_ONLY
    columns: list[NonNegativeInt] | None = None
    """The zero-based indices of the input columns in the distance. By default, all."""

    def outputs(self, inputs: int) -> int:
        if (last := self._get_columns(inputs).max(initial=0)) >= inputs:
            raise InputError(f"columns has index {last}, out of range for input width {inputs}.")
        return self.units

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        count = len(self._get_columns(shape.size))
        adapt = RadialBasis._initialize_centers
        return {
            "centres": Parameter((count, self.units), trained=False, adapt=adapt),
            "scales": Parameter((count,), 1 / max(count, 1), trained=False),
            "caps": Parameter((count,), NO_CAP, trained=False),
        }

    def forward(self, x: Matrix, y: Matrix) -> None:
        columns = self._get_columns(x.shape[1])
        radial_basis_forward(x, columns, self.centres, self.scales, self.caps, out=y)

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        """dx = sum(dy * y / (2 log(y)) * scales * sign(x - centre)) over the units, excluding
        differences that exceed `caps`."""
        columns = self._get_columns(x.shape[1])
        radial_basis_backward(x, columns, self.centres, self.scales, self.caps, y, dy, out=dx)

    def export(self, graph: Graph, x: str) -> str:
        """Export one column at a time, to avoid a (rows, units, columns) tensor."""
        total: Any = to_float32(np.full(self.units, DISTANCE_EPSILON))
        for index, column in enumerate(self.columns or range(len(self.scales))):
            values = graph.slice_columns(x, column, column + 1)
            differences = graph("Sub", values, to_float32(self.centres[index]))
            capped = graph("Min", graph("Abs", differences), to_float32(self.caps[index]))
            total = graph("Add", total, graph("Mul", capped, to_float32(self.scales[index])))
        return graph("Exp", graph("Neg", graph("Sqrt", total)))

    def _get_columns(self, inputs: int) -> Vector:
        return np.array(self.columns or range(inputs), np.int64)

    def _initialize_centers(self, x: Matrix, rng: np.random.Generator) -> None:
        rows = x[np.arange(self.units) % len(x)][:, self._get_columns(x.shape[1])]
        self.centres[:] = rows.T + 1e-3  # avoids the non-differentiable centres


@kernel
def radial_basis_forward(
    x: Matrix, columns: Vector, centres: Matrix, scales: Vector, caps: Vector, y: Matrix
) -> None:
    """Compute y for one SIMD block of units at a time, accumulating distances in registers."""
    zeros = make_zero_block(y, 4)
    # Small batches are memory-bound, and the prefetcher follows only a few columns at once.
    step = columns.size + 1 if len(x) > SMALL_BATCH_ROWS else PREFETCH_COLUMNS
    for first in range(0, max(columns.size, 1), step):
        group, group_centers = columns[first : first + step], centres[first:]
        group_scales, group_caps = scales[first:], caps[first:]
        for left in range(0, y.shape[1], len(zeros)):
            for row in range(len(x)):
                distances = load_vector_block(y, row, left, zeros) if first else zeros
                for index in range(group.size):
                    center_block = load_vector_block(group_centers, index, left, zeros)
                    differences = clip_absolute_difference(
                        x[row, group[index]], center_block, group_caps[index]
                    )
                    distances = multiply_add(group_scales[index], differences, distances)
                store_vector_block(y, row, left, distances)
    for row in range(y.shape[0]):
        for unit in range(y.shape[1]):
            y[row, unit] = exp(-math.sqrt(y[row, unit] + DISTANCE_EPSILON))


@kernel
def radial_basis_backward(
    x: Matrix,
    columns: Vector,
    centres: Matrix,
    scales: Vector,
    caps: Vector,
    y: Matrix,
    dy: Matrix,
    dx: Matrix,
) -> None:
    """dy/dd = -y / (2 sqrt(d + 0.0001)) = y / (2 log(y))"""
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            dx[row, column] = 0.0
        for unit in range(y.shape[1]):
            output = y[row, unit]
            ddistance = dy[row, unit] * output / (2.0 * math.log(output)) if output > 0.0 else 0.0
            for index in range(columns.size):
                difference = x[row, columns[index]] - centres[index, unit]
                if abs(difference) < caps[index]:
                    dx[row, columns[index]] += ddistance * scales[index] * sign(difference)
