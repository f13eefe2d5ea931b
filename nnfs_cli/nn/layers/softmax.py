"""The softmax activation."""

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.engine.maths import exp
from nnfs_cli.nn.layers.base import Gradients, Link
from nnfs_cli.utils.components import kernel_component
from nnfs_cli.utils.onnx_graph import Graph


@kernel_component
class Softmax(Link):
    """y = exp(x) / sum(exp(x)), along each row."""

    outputs_probabilities = True

    def forward(self, x: Matrix, y: Matrix) -> None:
        softmax_forward(x, out=y)

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        """dx = y * (dy - sum(dy * y)), along each row."""
        softmax_backward(y, dy, out=dx)

    def export(self, graph: Graph, x: str) -> str:
        return graph("Softmax", x)

    @staticmethod
    def decode_outputs(y: Matrix, threshold: float | None = None) -> Vector:
        """Return the argmax class or, for two classes, whether `y[:, 1]` exceeds `threshold`."""
        return y.argmax(axis=1) if threshold is None else (y[:, 1] > threshold).astype(int)


def compute_shifted_exp(x: Matrix, y: Matrix) -> None:
    """y = exp(x - max(x)) by row, which avoids overflow and leaves the softmax unchanged."""
    for row in range(x.shape[0]):
        row_max = find_row_max(x, row)
        for unit in range(x.shape[1]):
            y[row, unit] = x[row, unit] - row_max
    for i in range(y.size):  # one long loop vectorises even when rows are short
        y.flat[i] = exp(y.flat[i])


def find_row_max(x: Matrix, row: int) -> float:
    row_max = x[row, 0]
    for unit in range(x.shape[1]):
        row_max = x[row, unit] if x[row, unit] > row_max else row_max
    return row_max


@kernel
def softmax_forward(x: Matrix, y: Matrix) -> None:
    compute_shifted_exp(x, y)
    for row in range(x.shape[0]):
        total = 0.0
        for unit in range(x.shape[1]):
            total += y[row, unit]
        for unit in range(x.shape[1]):
            y[row, unit] /= total


@kernel
def softmax_backward(y: Matrix, dy: Matrix, dx: Matrix) -> None:
    for row in range(y.shape[0]):
        dot_product = 0.0
        for unit in range(y.shape[1]):
            dot_product += dy[row, unit] * y[row, unit]
        for unit in range(y.shape[1]):
            dx[row, unit] = y[row, unit] * (dy[row, unit] - dot_product)
