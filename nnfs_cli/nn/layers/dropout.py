"""Dropout."""

import numpy as np

from nnfs_cli.engine import Matrix, Vector, kernel
from nnfs_cli.engine.compile.primitives import hash24
from nnfs_cli.engine.random import hash64
from nnfs_cli.engine.vectors import copy_vector
from nnfs_cli.nn.layers.base import Gradients, KernelLayer
from nnfs_cli.nn.workspace import Workspace
from nnfs_cli.utils.components import BelowOne, kernel_component
from nnfs_cli.utils.onnx_graph import Graph


@kernel_component
class Dropout(KernelLayer):
    """In training, zeroes a random fraction of its inputs and scales the rest by 1/(1 - rate)."""

    uses_work = takes_pictures = True

    rate: BelowOne
    """The probability that an input is zeroed."""

    def forward(self, x: Matrix, y: Matrix, workspace: Workspace) -> None:
        if workspace.training:
            apply_dropout(x.ravel(), self.rate, *workspace.get_random_key(), out=y.ravel())
        else:
            copy_vector(x.ravel(), out=y.ravel())

    def backward(
        self, x: Matrix, y: Matrix, dy: Matrix, dx: Matrix, grad: Gradients, workspace: Workspace
    ) -> None:
        """dx = dy / (1 - rate) where x was kept, and 0 elsewhere."""
        apply_dropout(dy.ravel(), self.rate, *workspace.get_random_key(), out=dx.ravel())

    def export(self, graph: Graph, x: str) -> str:
        return x


@kernel
def apply_dropout(x: Vector, rate: float, seed: int, step: int, first: int, out: Vector) -> None:
    """Apply dropout to `x`. The mask is a deterministic hash of `seed`, `step` and the index."""
    key, threshold, scale = hash64(seed, step), np.int32(rate * 2**24), 1.0 / (1.0 - rate)
    for i in range(x.size):
        out[i] = x[i] * (scale if hash24(key, first + i) >= threshold else 0.0)
