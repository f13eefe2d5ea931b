"""Embeddings for numeric features (Gorishniy, Rubachev and Babenko, 2022).

Embeddings help to fit sharp or local effects of a column. The output is the numeric columns,
then their embeddings, then the other columns.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from nnfs_cli.engine import Array, Matrix, Vector, kernel, matmul
from nnfs_cli.engine.maths import TAU, cos_2pi, sin_2pi
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, to_float32
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Block, Shape
from nnfs_cli.nn.workspace import Workspace
from nnfs_cli.utils.components import Count, NonNegative, NonNegativeInt, kernel_component, settings
from nnfs_cli.utils.disclosure import compute_pooled_quantiles
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph


@settings
class NumberEmbedding(KernelLayer):
    """Base class of numeric embeddings, whose internal arrays have rows on the last axis."""

    uses_work = True

    columns: NonNegativeInt | None = None
    """The number of leading columns to embed. Inferred from the table; otherwise all."""
    size: Count = 4
    """The embedding dimension of each column."""

    def embed_forward(self, x: Matrix, embedded: Array, workspace: Workspace) -> list[Matrix]:
        """Fill embedded[column, unit, row] from x[column, row]. Return the basis functions."""
        raise NotImplementedError

    def embed_backward(
        self, dembedded: Array, dx: Matrix, grad: Gradients, workspace: Workspace
    ) -> None:
        raise NotImplementedError

    def count_columns(self, inputs: int) -> int:
        if self.columns is not None and self.columns > inputs:
            raise InputError(f"columns is {self.columns}, which exceeds the input width {inputs}.")
        return inputs if self.columns is None else self.columns

    def output_shape(self, shape: Shape) -> Shape:
        count, numeric_count = self.count_columns(shape.size), shape.get_span("codes").start
        if count > numeric_count:
            shape.require_numeric(f"{self.name}, with {count} columns,")
        codes = [block for block in shape.blocks if block.block_type == "codes"]
        numbers = Block("numbers", (numeric_count + count * self.size,))
        return Shape((numbers, *codes), shape.has_column_types)

    def forward(self, x: Matrix, y: Matrix, workspace: Workspace) -> None:
        rows, count = len(x), self.count_columns(x.shape[1])
        numbers, embedded = workspace.array(count, rows), workspace.array(count, self.size, rows)
        transpose_columns(x, 0, out=numbers)
        workspace.saved = numbers, self.embed_forward(numbers, embedded, workspace)
        concatenate_forward(x, count, embedded.reshape(count * self.size, rows), out=y)

    def backward(
        self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients, workspace: Workspace
    ) -> None:
        """dweights = sum(dy * f(x)) over the rows, for the basis functions f. The other gradients
        follow by the chain rule through f."""
        rows, count = len(x), self.count_columns(x.shape[1])
        dnumbers = workspace.array(count, len(dx))
        dembedded = workspace.array(count, self.size, rows)
        transpose_columns(dy, count, out=dembedded.reshape(count * self.size, rows))
        self.embed_backward(dembedded, dnumbers, grad, workspace)
        concatenate_backward(dy, dnumbers, out=dx)

    def export_with_basis(self, basis: Callable[[str], str], graph: Graph, x: str) -> str:
        """Export to ONNX. `basis` maps shape (columns, rows, 1) to (columns, rows, functions)."""
        if not (count := len(self.weights)):
            return x
        numbers = graph.slice_columns(x, 0, count)
        others = graph.slice_columns(x, count, sys.maxsize)
        functions = basis(graph("Unsqueeze", graph("Transpose", numbers, perm=[1, 0]), [2]))
        embedded = graph("MatMul", functions, to_float32(self.weights.transpose(0, 2, 1)))
        by_row = graph("Flatten", graph("Transpose", embedded, perm=[1, 0, 2]))
        return graph("Concat", numbers, by_row, others, axis=1)


def _allocate_basis(x: Matrix, count: int, workspace: Workspace) -> list[Matrix]:
    """Allocate a basis matrix per column. At inference, share one matrix for cache reuse."""
    columns, rows = x.shape
    if workspace.training:
        return list(workspace.array(columns, count, rows))
    return [workspace.array(count, rows)] * columns


def _make_uniform_initializer(bound: float) -> Callable[..., Array]:
    return lambda rng, shape: rng.uniform(-bound, bound, shape)


@kernel
def transpose_columns(matrix: Matrix, first: int, columns: Matrix) -> None:
    for column in range(columns.shape[0]):
        source = matrix[:, first + column]
        for row in range(columns.shape[1]):
            columns[column, row] = source[row]


@kernel
def concatenate_forward(x: Matrix, count: int, embedded: Matrix, y: Matrix) -> None:
    for row in range(x.shape[0]):
        middle, others, end = y[row, count:], x[row, count:], y[row, count + len(embedded) :]
        for column in range(count):
            y[row, column] = x[row, column]
        for unit in range(len(embedded)):
            middle[unit] = embedded[unit, row]
        for column in range(others.size):
            end[column] = others[column]


@kernel
def concatenate_backward(dy: Matrix, dnumbers: Matrix, dx: Matrix) -> None:
    added = dy.shape[1] - dx.shape[1]
    for row in range(dx.shape[0]):
        for column in range(len(dnumbers)):
            dx[row, column] = dy[row, column] + dnumbers[column, row]
        others, end = dx[row, len(dnumbers) :], dy[row, len(dnumbers) + added :]
        for column in range(others.size):
            others[column] = end[column]


@kernel_component
class PeriodicEmbedding(NumberEmbedding):
    """Embeds each value x as `weights @ cos(2 pi (frequencies x + phases))`. All are learned."""

    waves: Count = 16
    """The number of frequencies per column."""
    std: NonNegative = 0.1
    """The initial standard deviation of the frequencies."""
    learning_rate_factor: NonNegative = 1.0
    """Multiplies the learning rate for this layer."""

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        count, bound = self.count_columns(shape.size), self.waves**-0.5
        parameter = partial(Parameter, learning_rate_factor=self.learning_rate_factor)
        basis_size = count, self.waves
        return {
            "frequencies": parameter(basis_size, lambda rng, size: rng.normal(0, self.std, size)),
            "phases": parameter(basis_size, _make_uniform_initializer(0.5)),
            "weights": parameter((count, self.size, self.waves), _make_uniform_initializer(bound)),
        }

    def embed_forward(self, x: Matrix, embedded: Array, workspace: Workspace) -> list[Matrix]:
        basis = _allocate_basis(x, self.waves, workspace)
        for column in range(len(x)):
            parameters = self.frequencies[column], self.phases[column]
            cosine_basis_forward(x[column], *parameters, basis[column])
            matmul(self.weights[column], basis[column], out=embedded[column])
        return basis

    def embed_backward(
        self, dembedded: Array, dx: Matrix, grad: Gradients, workspace: Workspace
    ) -> None:
        x, basis = workspace.saved
        dbasis = workspace.array(self.waves, x.shape[1])
        for column in range(len(x)):
            matmul(dembedded[column], basis[column].T, out=grad.weights[column])
            matmul(self.weights[column].T, dembedded[column], out=dbasis)
            parameters = self.frequencies[column], self.phases[column]
            gradients = grad.frequencies[column], grad.phases[column], dx[column]
            cosine_basis_backward(x[column], *parameters, dbasis, *gradients)

    def export(self, graph: Graph, x: str) -> str:
        def export_basis(numbers: str) -> str:
            cycles = graph("Mul", numbers, to_float32(self.frequencies[:, None]))
            cycles = graph("Add", cycles, to_float32(self.phases[:, None]))
            reduced = graph("Sub", cycles, graph("Round", cycles))
            return graph("Cos", graph("Mul", reduced, to_float32(TAU)))

        return self.export_with_basis(export_basis, graph, x)


@kernel
def cosine_basis_forward(x: Vector, frequencies: Vector, phases: Vector, basis: Matrix) -> None:
    for i in range(basis.shape[0]):
        frequency, phase = frequencies[i], phases[i]
        for row in range(x.size):
            basis[i, row] = cos_2pi(frequency * x[row] + phase)


@kernel
def cosine_basis_backward(
    x: Vector,
    frequencies: Vector,
    phases: Vector,
    dbasis: Matrix,
    dfrequencies: Vector,
    dphases: Vector,
    dx: Vector,
) -> None:
    for row in range(dx.size):
        dx[row] = 0.0
    for i in range(dbasis.shape[0]):
        frequency, phase = frequencies[i], phases[i]
        dfrequency = dphase = 0.0
        for row in range(x.size):
            dcycles = -TAU * sin_2pi(frequency * x[row] + phase) * dbasis[i, row]
            dfrequency += dcycles * x[row]
            dphase += dcycles
            if dx.size:
                dx[row] += dcycles * frequency
        dfrequencies[i], dphases[i] = dfrequency, dphase


@kernel_component
class PiecewiseLinearEmbedding(NumberEmbedding):
    """Embeds each value x as `weights @ f(x)`. Each basis function f rises linearly from -1/2 to
    1/2 across one bin.

    The bin edges are quantiles of the training rows.
    """

    bins: Annotated[Count, Field(le=1000)] = 32
    """The number of bins per column."""
    learning_rate_factor: NonNegative = 1.0
    """Multiplies the learning rate for this layer."""

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        count, bound = self.count_columns(shape.size), self.bins**-0.5
        parameter = partial(Parameter, decays=True, learning_rate_factor=self.learning_rate_factor)
        return {
            "weights": parameter((count, self.size, self.bins), _make_uniform_initializer(bound)),
            "centres": Parameter((count, self.bins), trained=False, adapt=type(self).fit_bins),
            "slopes": Parameter((count, self.bins), trained=False),
        }

    def fit_bins(self, x: Matrix, rng: np.random.Generator | None = None) -> Matrix:
        """Fit quantile bins to `x` and return their edges. A zero-width bin outputs 0."""
        levels = np.linspace(0, 1, self.bins + 1)
        edges = np.empty((self.count_columns(x.shape[1]), len(levels)), x.dtype)
        for column in range(len(edges)):
            edges[column] = compute_pooled_quantiles(x[:, column], levels)
        widths = np.diff(edges)
        self.centres = edges[:, :-1] + 0.501 * widths  # avoids the bin edges
        self.slopes = np.divide(1, widths, where=widths > 1e-6, out=np.zeros_like(widths))
        return edges

    def embed_forward(self, x: Matrix, embedded: Array, workspace: Workspace) -> list[Matrix]:
        basis = _allocate_basis(x, self.bins, workspace)
        for column in range(len(x)):
            bins = self.centres[column], self.slopes[column]
            linear_basis_forward(x[column], *bins, basis[column])
            matmul(self.weights[column], basis[column], out=embedded[column])
        return basis

    def embed_backward(
        self, dembedded: Array, dx: Matrix, grad: Gradients, workspace: Workspace
    ) -> None:
        (_, basis), dbasis = workspace.saved, workspace.array(self.bins, dx.shape[1])
        for column in range(len(basis)):
            matmul(dembedded[column], basis[column].T, out=grad.weights[column])
            matmul(self.weights[column].T, dembedded[column], out=dbasis)
            linear_basis_backward(basis[column], self.slopes[column], dbasis, out=dx[column])

    def export(self, graph: Graph, x: str) -> str:
        def export_basis(numbers: str) -> str:
            offsets = graph("Sub", numbers, to_float32(self.centres[:, None]))
            values = graph("Mul", offsets, to_float32(self.slopes[:, None]))
            return graph("Clip", values, to_float32(-0.5), to_float32(0.5))

        return self.export_with_basis(export_basis, graph, x)


@kernel
def linear_basis_forward(x: Vector, centres: Vector, slopes: Vector, basis: Matrix) -> None:
    for i in range(basis.shape[0]):
        centre, slope = centres[i], slopes[i]
        for row in range(x.size):
            value = (x[row] - centre) * slope
            basis[i, row] = -0.5 if value < -0.5 else 0.5 if value > 0.5 else value


@kernel
def linear_basis_backward(basis: Matrix, slopes: Vector, dbasis: Matrix, dx: Vector) -> None:
    for row in range(dx.size):
        dx[row] = 0.0
    for i in range(basis.shape[0]):
        for row in range(dx.size):
            dx[row] += dbasis[i, row] * slopes[i] if abs(basis[i, row]) < 0.5 else 0.0
