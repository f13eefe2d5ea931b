"""The gated linear unit."""

from nnfs_cli.engine import Matrix, kernel
from nnfs_cli.engine.maths import sigmoid
from nnfs_cli.nn.layers.base import Gradients, KernelLayer
from nnfs_cli.utils.components import kernel_component
from nnfs_cli.utils.errors import InputError
from nnfs_cli.utils.onnx_graph import Graph


@kernel_component
class Gate(KernelLayer):
    """y = a * silu(b), where a and b are the two halves of x. After a dense layer this is SwiGLU,
    which models multiplicative interactions."""

    def outputs(self, inputs: int) -> int:
        if inputs % 2:
            raise InputError(f"gate requires an even input width, got {inputs}.")
        return inputs // 2

    def forward(self, x: Matrix, y: Matrix) -> None:
        gate_forward(x, out=y)

    def backward(self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients) -> None:
        """dx = [da, db]: da = dy b s and db = dy a s (1 + b (1 - s)), where s = sigmoid(b)."""
        gate_backward(x, dy, out=dx)

    def export(self, graph: Graph, x: str) -> str:
        halves = graph("Reshape", x, [0, 2, -1])
        a, b = (graph("Gather", halves, half, axis=1) for half in (0, 1))
        return graph("Mul", a, graph("Mul", b, graph("Sigmoid", b)))


@kernel
def gate_forward(x: Matrix, y: Matrix) -> None:
    for row in range(x.shape[0]):
        a, b = x[row], x[row, y.shape[1] :]
        for unit in range(y.shape[1]):
            y[row, unit] = a[unit] * b[unit] * sigmoid(b[unit])


@kernel
def gate_backward(x: Matrix, dy: Matrix, dx: Matrix) -> None:
    half = dy.shape[1]
    for row in range(x.shape[0]):
        a, b, da, db = x[row], x[row, half:], dx[row], dx[row, half:]
        for unit in range(half):
            da[unit] = sigmoid(b[unit])  # da temporarily stores s
        for unit in range(half):
            db[unit] = dy[row, unit] * a[unit] * da[unit] * (1.0 + b[unit] * (1.0 - da[unit]))
        for unit in range(half):
            da[unit] *= dy[row, unit] * b[unit]
