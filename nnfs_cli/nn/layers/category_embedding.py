"""The embedding layer for categorical columns."""

import sys
from dataclasses import KW_ONLY, field
from functools import partial

import numpy as np

from nnfs_cli.engine import Array, Matrix, Vector, kernel
from nnfs_cli.nn.layers.base import Gradients, KernelLayer, to_float32
from nnfs_cli.nn.parameters import Parameter
from nnfs_cli.nn.shapes import Shape
from nnfs_cli.utils.components import Count, NonNegative, kernel_component
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph


@kernel_component
class CategoryEmbedding(KernelLayer):
    """Replaces the category code in each of the trailing columns with a learned embedding.

    Code 0, and any code out of range, represents a rare or unknown category.
    """

    levels: list[Count] = field(default_factory=list)
    """The cardinality of each categorical column. Inferred from the table."""
    _: KW_ONLY
    size: Count = 8
    """The embedding dimension."""
    std: NonNegative = 0.1
    """The initial standard deviation of the embeddings."""
    weight_l2: NonNegative = 0.0
    """Adds `weight_l2 * sum(weights^2)` to the loss, which shrinks rare categories towards 0."""
    learning_rate_factor: NonNegative = 1.0
    """Multiplies the learning rate for this layer."""

    def output_shape(self, shape: Shape) -> Shape:
        count, codes = len(self.levels), shape.count_columns("codes")
        if shape.has_column_types and count and not codes:
            raise InputError(
                f"levels has {count} entries, but the input has no category codes. Use a single "
                "category_embedding, before any layer that transforms the codes."
            )
        if shape.has_column_types and count != codes:
            raise InputError(f"levels has {count} entries, expected {codes}: one per code column.")
        if count > shape.size:
            raise InputError(f"levels has {count} entries, but the input width is {shape.size}.")
        return shape.with_dimensions(shape.size + count * (self.size - 1))

    def parameters_for(self, shape: Shape) -> dict[str, Parameter]:
        def initialize_embeddings(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
            vectors = rng.normal(0, self.std, shape)
            vectors[self._get_offsets()[:-1]] = 0  # code 0 may never occur in training
            return vectors

        parameter = partial(Parameter, decays=True, learning_rate_factor=self.learning_rate_factor)
        table_shape = sum(self.levels), self.size
        return {"weights": parameter(table_shape, initialize_embeddings, l2=self.weight_l2)}

    def estimate_row_cost(self, shape: Shape) -> int:
        return len(self.levels) * self.size

    def forward(self, x: Matrix, y: Matrix) -> None:
        embedding_forward(x, self._get_offsets(), self.weights, out=y)

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        """dweights = the sum of dy over the rows with each code. dx = dy, but 0 for codes."""
        embedding_backward(x, self._get_offsets(), dy, grad.weights, dx)

    def export(self, graph: Graph, x: str) -> str:
        if not (count := len(self.levels)):
            return x
        codes = graph.cast(graph.slice_columns(x, -count, sys.maxsize), np.int64)
        is_known = graph("And", graph("Greater", codes, 0), graph("Less", codes, self.levels))
        entries = graph("Add", graph("Where", is_known, codes, 0), self._get_offsets()[:-1])
        vectors = graph("Flatten", graph("Gather", to_float32(self.weights), entries))
        return graph("Concat", graph.slice_columns(x, 0, -count), vectors, axis=1)

    def _get_offsets(self) -> Vector:
        """Return each column's row offset in the embedding table, then the table's length."""
        return np.cumsum([0, *self.levels], dtype=np.int64)


def _find_table_row(code: float, offsets: Vector, column: int) -> int:
    known = 0.0 <= code < offsets[column + 1] - offsets[column]
    return offsets[column] + (int(code) if known else 0)


@kernel
def embedding_forward(x: Matrix, offsets: Vector, weights: Matrix, y: Matrix) -> None:
    numeric_count, size = x.shape[1] - (offsets.size - 1), weights.shape[1]
    for row in range(x.shape[0]):
        for unit in range(numeric_count):
            y[row, unit] = x[row, unit]
        for column in range(offsets.size - 1):
            vector = weights[_find_table_row(x[row, numeric_count + column], offsets, column)]
            out = y[row, numeric_count + column * size :]
            for unit in range(size):
                out[unit] = vector[unit]


@kernel
def embedding_backward(
    x: Matrix, offsets: Vector, dy: Matrix, dweights: Matrix, dx: Matrix
) -> None:
    """Sum dy into the embedding of each code. The codes have no gradient."""
    numeric_count, size = x.shape[1] - (offsets.size - 1), dweights.shape[1]
    for i in range(dweights.size):
        dweights.flat[i] = 0.0
    for row in range(dx.shape[0]):
        for unit in range(numeric_count):
            dx[row, unit] = dy[row, unit]
    for row in range(x.shape[0]):
        for column in range(offsets.size - 1):
            dvector = dweights[_find_table_row(x[row, numeric_count + column], offsets, column)]
            dout = dy[row, numeric_count + column * size :]
            for unit in range(size):
                dvector[unit] += dout[unit]
