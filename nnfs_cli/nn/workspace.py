"""Per-layer buffers, and the context of a forward and backward pass."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnfs_cli.engine import Array, Matrix, Scalar, Vector, aligned_zeros
from nnfs_cli.nn.parameters import Parameters


@dataclass
class Context:
    """The state that all layers share during a pass over part of a batch."""

    parameters: Parameters
    training: bool = False
    seed: int = 0
    step: Scalar = field(default_factory=lambda: np.array(0, np.int64))  # update count
    gradients: Vector = field(default_factory=lambda: np.zeros(0))
    batch_rows: int = 0
    first_row: int = 0  # the index in the batch of the first row of this pass
    shard: int = 0
    shards: int = 1
    shared: dict[Any, Array] = field(default_factory=dict)  # shared by the batch's shards
    before_layer: Callable[[str, Matrix], None] | None = None  # called with (path, input)
    computes_input_gradient: bool = False  # not required for training


class Workspace:
    """One layer's buffers, allocated in the first pass and reused in the same order."""

    x: Matrix  # the latest input and output, kept for the backward pass
    y: Matrix
    dx: Matrix  # in the root workspace: the input gradient, if the context requests it
    saved: tuple[Any, ...]  # other values that forward saves for backward

    def __init__(self, context: Context, path: str = "layers") -> None:
        self.context, self.path = context, path
        self.training, self.batch_rows = context.training, context.batch_rows
        trained_names = context.parameters.trained_names
        self._is_trainable = any(name.startswith(f"{path}.") for name in trained_names)
        self._needs_dx = context.computes_input_gradient  # set by the parent workspace
        self._arrays: dict[Any, Array] = {}
        self._buffer_index = 0
        self.children: dict[int, Workspace] = {}

    def enter_child(self, index: int, x: Matrix) -> "Workspace":
        """Return the workspace of the sublayer at `index`, reset for a pass with the input `x`."""
        if index not in self.children:
            self.children[index] = Workspace(self.context, f"{self.path}.{index}")
        child = self.children[index]
        child.x, child._buffer_index = x, 0
        if self.context.before_layer:
            self.context.before_layer(child.path, x)
        return child

    def iterate_children_reversed(self, count: int) -> Iterator[tuple[int, "Workspace"]]:
        """Yield the first `count` children in reverse, skipping those without gradients."""
        for index in reversed(range(count)):
            child = self.children[index]
            follows_trainable = any(self.children[i]._is_trainable for i in range(index))
            child._needs_dx = self._needs_dx or follows_trainable
            if child._needs_dx or child._is_trainable:
                yield index, child

    @property
    def batch_pixels(self) -> int:
        """The number of input pixels in the whole batch, or the row count for 2-D input."""
        return self.batch_rows * math.prod(self.x.shape[1:-1])

    def array(self, *shape: int) -> Array:
        self._buffer_index += 1
        return self._get_or_allocate(self._arrays, self._buffer_index, shape)

    def allocate_shared(self, *shape: int) -> Array:
        """Return a buffer of the shape (shards, *shape) that every shard can read."""
        self._buffer_index += 1
        key = self.path, self._buffer_index
        return self._get_or_allocate(self.context.shared, key, (self.context.shards, *shape))

    def allocate_dx(self) -> Matrix:
        """Allocate the input gradient dx. If no earlier layer is trainable, dx has zero rows, so
        that kernels called with `out=dx` are skipped."""
        return self.array(len(self.x) if self._needs_dx else 0, *self.x.shape[1:])

    def get_output_gradient(self, y: Matrix) -> Matrix:
        """Return the buffer for the gradient of the last layer's output `y`."""
        return self._get_or_allocate(self._arrays, "dy", y.shape)

    def gradient(self, name: str) -> Array:
        """Return the buffer for the gradient of the layer's parameter `name`."""
        parameters, name = self.context.parameters, f"{self.path}.{name}"
        is_trained = parameters.declared[name].trained
        return parameters.get_view(name, self.context.gradients) if is_trained else np.zeros(0)

    def get_random_key(self) -> tuple[int, Scalar, int]:
        """Return the layer's seed, the step, and the flat index of `x[0]` in the whole batch."""
        seed = zlib.crc32(f"{self.context.seed} {self.path}".encode())
        return seed, self.context.step, self.context.first_row * self.x[0].size

    def call_once(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call `function` once per batch, regardless of sharding and tiling."""
        if self.context.first_row == 0:
            function(*arguments)

    def _get_or_allocate(self, store: dict[Any, Array], key: Any, shape: tuple[int, ...]) -> Array:
        if (key, shape) not in store:
            store[key, shape] = aligned_zeros(shape, self.context.parameters.values.dtype)
        return store[key, shape]
