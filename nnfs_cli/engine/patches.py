"""Convolution as a product with an implicit im2col matrix P, which has one row per patch.

Images have shape (rows, height, width, channels). The product reads each patch in place, through
offset tables computed at recording time.
"""

import itertools
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from nnfs_cli.engine.arrays import Array, Matrix, Vector, flatten_to_matrix
from nnfs_cli.engine.matmul import Gathered, matmul
from nnfs_cli.engine.tape import kernel

Allocate = Callable[..., Array]  # returns a zero-initialised array of the given shape


class Window(NamedTuple):
    """A square sliding window. If `padded`, the input is zero-padded."""

    size: int
    stride: int
    padded: bool = False

    def compute_output_length(self, length: int) -> int:
        """Return the number of window positions along an axis of `length` pixels."""
        return (length - (1 if self.padded else self.size)) // self.stride + 1

    def compute_padded_length(self, length: int) -> int:
        return (self.compute_output_length(length) - 1) * self.stride + self.size

    def compute_padding(self, length: int) -> int:
        """Return the leading padding of an axis. As in Keras, any odd pixel is trailing."""
        return max(self.compute_padded_length(length) - length, 0) // 2

    def compute_paddings(self, shape: tuple[int, ...]) -> list[int]:
        return [self.compute_padding(length) for length in shape[1:3]]

    def compute_patch_offsets(self, shape: tuple[int, ...]) -> Vector:
        """Return the flat offset of each patch in a padded image array of `shape`."""
        vertical, horizontal = (range(0, n - self.size + 1, self.stride) for n in shape[1:3])
        return compute_offsets(shape, range(shape[0]), vertical, horizontal)

    def compute_pixel_offsets(self, shape: tuple[int, ...]) -> Vector:
        """Return the offset of each pixel of a patch, relative to its first pixel."""
        return compute_offsets(shape[1:3], range(self.size), range(self.size))


@lru_cache(maxsize=64)  # all tiles and threads of a run use the same offsets
def compute_offsets(shape: tuple[int, ...], *indices: range) -> Vector:
    """Return the flat offset in `shape` of each combination of `indices`. Omitted indices are 0."""
    result = np.zeros(1, np.int64)
    for length, axis_indices in itertools.zip_longest(shape, indices, fillvalue=range(1)):
        result = np.add.outer(result * length, np.array(axis_indices, np.int64)).ravel()
    return result.astype(np.uint64)  # unsigned, so Numba omits the negative-index check


class Patches:
    """The patch matrix P of the images `x`. Weights are (size, size, channels, filters)."""

    def __init__(self, x: Array, window: Window, allocate: Allocate) -> None:
        self.x, self.window, self.allocate = x, window, allocate

    @cached_property
    def matrix(self) -> Gathered:
        window, kernel_indices = self.window, range(self.window.size)
        lengths = [window.compute_padded_length(length) for length in self.x.shape[1:3]]
        x = _pad_images(self.x, window.compute_paddings(self.x.shape), lengths, self.allocate)
        steps = compute_offsets(x.shape[1:], kernel_indices, kernel_indices, range(x.shape[3]))
        return Gathered(x.ravel(), window.compute_patch_offsets(x.shape), steps)

    def convolve(self, weights: Array, biases: Vector, *, out: Array) -> None:
        """Compute the convolution out = PW + b, where P is the patch matrix."""
        matmul(self.matrix, flatten_to_matrix(weights), bias=biases, out=flatten_to_matrix(out))

    def compute_weight_gradient(self, dy: Array, *, out: Array) -> None:
        """Compute the weight gradient out = P.T @ dy, where P is the patch matrix."""
        matmul(self.matrix.T, flatten_to_matrix(dy), out=flatten_to_matrix(out))

    def compute_input_gradient(self, dy: Array, weights: Array, *, out: Array) -> None:
        """Write to `out` the gradient of each pixel, summed over the overlapping patches.

        This is a convolution of `dy` with the filters rotated by 180 degrees, so dy W' is never
        materialised. With a stride, each phase (pixel index modulo stride) is a separate product.
        """
        if not out.size:
            return
        window, allocate, (size, _, channels, filters) = self.window, self.allocate, weights.shape
        border = (size - 1) // window.stride
        lengths = [
            border + (n - 1 + window.compute_padding(n)) // window.stride + 1
            for n in out.shape[1:3]
        ]
        dy, images = _pad_images(dy, [border, border], lengths, allocate), range(len(out))
        phases = [_compute_phases(window, n, border) for n in out.shape[1:3]]
        for vertical, horizontal in itertools.product(*phases):
            starts = compute_offsets(dy.shape, images, vertical.starts, horizontal.starts)
            patch_shape = len(vertical.taps), len(horizontal.taps), filters
            steps = compute_offsets(dy.shape[1:], *map(range, patch_shape))
            kernel_weights = allocate(channels, len(steps))
            gather_kernel_weights(weights, vertical.taps, horizontal.taps, out=kernel_weights)
            sums = flatten_to_matrix(out) if window.stride == 1 else allocate(len(starts), channels)
            matmul(Gathered(dy.ravel(), starts, steps), kernel_weights.T, out=sums)
            if window.stride > 1:
                offsets = compute_offsets(out.shape, images, vertical.pixels, horizontal.pixels)
                scatter_segments(sums, offsets, out.ravel())


def gather_kernel_weights(
    weights: Array, vertical: range, horizontal: range, *, out: Matrix
) -> None:
    """Gather `weights` at the `vertical` and `horizontal` kernel indices, one row per channel."""
    channels = compute_offsets(weights.shape[2:], range(weights.shape[2]))
    offsets = np.add.outer(channels, compute_offsets(weights.shape, vertical, horizontal)).ravel()
    gather_segments(weights.ravel(), offsets, out=out.reshape(len(offsets), -1))


class _Phase(NamedTuple):
    """One stride phase along an axis: its pixels, kernel taps, and start indices in dy."""

    pixels: range
    taps: range
    starts: range


def _compute_phases(window: Window, length: int, border: int) -> list[_Phase]:
    """Return the stride phases that have a kernel tap. Other pixels keep a zero gradient."""
    result, stride = [], window.stride
    for first in range(min(stride, length)):
        last_position, tap = divmod(first + window.compute_padding(length), stride)
        pixels, taps = range(first, length, stride), range(tap, window.size, stride)[::-1]
        start = border + last_position - (len(taps) - 1)
        result += [_Phase(pixels, taps, range(start, start + len(pixels)))] if taps else []
    return result


def _pad_images(x: Array, paddings: list[int], min_lengths: list[int], allocate: Allocate) -> Array:
    """Zero-pad `x` with leading `paddings`, and with trailing zeros up to `min_lengths`."""
    (rows, height, width, channels), (top, left) = x.shape, paddings
    lengths = max(min_lengths[0], top + height), max(min_lengths[1], left + width)
    if lengths == (height, width):
        return x
    padded = allocate(rows, *lengths, channels)
    starts = compute_offsets(
        padded.shape, range(rows), range(top, top + height), range(left, left + 1)
    )
    scatter_segments(x.reshape(len(starts), -1), starts, padded.ravel())
    return padded


@kernel
def gather_segments(values: Vector, starts: Vector, segments: Matrix) -> None:
    for row in range(segments.shape[0]):
        source = values[starts[row] :]
        for i in range(segments.shape[1]):
            segments[row, i] = source[i]


@kernel
def scatter_segments(segments: Matrix, starts: Vector, values: Vector) -> None:
    for row in range(segments.shape[0]):
        target = values[starts[row] :]
        for i in range(segments.shape[1]):
            target[i] = segments[row, i]
