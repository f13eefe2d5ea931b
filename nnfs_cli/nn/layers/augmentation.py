"""Data augmentation: random transformations of the training images."""

from collections.abc import Callable
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from nnfs_cli.engine import Array, kernel
from nnfs_cli.engine.random import hash64
from nnfs_cli.engine.vectors import copy_vector
from nnfs_cli.nn.layers.base import Gradients, PictureLayer
from nnfs_cli.nn.workspace import Workspace
from nnfs_cli.utils.components import NonNegativeInt, get_field_values, kernel_component
from nnfs_cli.utils.onnx_graph import Graph

IndexMap = Callable[..., int]
HEIGHT_AXIS, WIDTH_AXIS = 0, 1


class Augmentation(PictureLayer):
    """In training, each pixel of y is copied from x. `map_index(index, length, axis, random_bits)`
    returns the source index along `axis`, given a random integer per image and axis."""

    uses_work = True
    map_index: ClassVar[IndexMap]

    def forward(self, x: Array, y: Array, workspace: Workspace) -> None:
        if workspace.training:
            remap_forward(x, y, *self._get_map_arguments(workspace))
        else:
            copy_vector(x.ravel(), out=y.ravel())

    def backward(
        self, x: Array, y: Array, dy: Array, dx: Array, grad: Gradients, workspace: Workspace
    ) -> None:
        """dx = the sum of dy over the output pixels copied from each input pixel"""
        remap_backward(dy, dx, *self._get_map_arguments(workspace))

    def _get_map_arguments(self, workspace: Workspace) -> tuple[object, ...]:
        return *workspace.get_random_key(), type(self).map_index, *get_field_values(self)

    def export(self, graph: Graph, x: str) -> str:
        return x


@kernel_component
class RandomShift(Augmentation):
    """In training, translates each image by a random offset, with edge padding."""

    export = Augmentation.export

    pixels: Annotated[NonNegativeInt, Field(le=1024)] = 2
    """The maximum offset along each axis."""

    @staticmethod
    def map_index(index: int, length: int, axis: int, random_bits: int, pixels: int) -> int:
        return min(max(index + random_bits % (2 * pixels + 1) - pixels, 0), length - 1)


@kernel_component
class RandomFlip(Augmentation):
    """In training, flips each image horizontally with probability 0.5. Unsuitable for text."""

    export = Augmentation.export

    @staticmethod
    def map_index(index: int, length: int, axis: int, random_bits: int) -> int:
        return length - 1 - index if axis == WIDTH_AXIS and random_bits % 2 else index


def draw_random_bits(seed: int, step: int, position: int) -> tuple[int, int]:
    """Return two 24-bit hashes of `seed`, `step` and `position`, reproducible in `backward`."""
    bits = np.int64(hash64(hash64(seed, step), position) >> np.uint64(16))
    return int(bits >> 24), int(bits & 0xFFFFFF)


@kernel
def remap_forward(
    x: Array, y: Array, seed: int, step: int, first: int, map_index: IndexMap, *fields: int
) -> None:
    rows, height, width, channels = x.shape
    for row in range(rows):
        vertical_bits, horizontal_bits = draw_random_bits(seed, step, first + row * x[0].size)
        for j in range(width):
            from_j = map_index(j, width, WIDTH_AXIS, horizontal_bits, *fields)
            for channel in range(channels):
                for i in range(height):
                    from_i = map_index(i, height, HEIGHT_AXIS, vertical_bits, *fields)
                    y[row, i, j, channel] = x[row, from_i, from_j, channel]


@kernel
def remap_backward(
    dy: Array, dx: Array, seed: int, step: int, first: int, map_index: IndexMap, *fields: int
) -> None:
    rows, height, width, channels = dx.shape
    for i in range(dx.size):
        dx.flat[i] = 0.0
    for row in range(rows):
        vertical_bits, horizontal_bits = draw_random_bits(seed, step, first + row * dx[0].size)
        for j in range(width):
            from_j = map_index(j, width, WIDTH_AXIS, horizontal_bits, *fields)
            for channel in range(channels):
                for i in range(height):
                    from_i = map_index(i, height, HEIGHT_AXIS, vertical_bits, *fields)
                    dx[row, from_i, from_j, channel] += dy[row, i, j, channel]
