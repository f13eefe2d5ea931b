"""Convolution in about half the multiplications, by Winograd's minimal filtering.

A tile of m output rows needs n = m + size - 1 input rows. B transforms the input rows and G the
filter rows, each into n rows. These are multiplied pairwise, and A transforms the products back:
y = A'((Gw) * (Bx)). See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
Only the vertical axis is transformed, so every transform acts on whole rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from nnfs_cli.engine.arrays import Array, Matrix, Vector, split_range
from nnfs_cli.engine.compile.primitives import (
    load_vector_block,
    make_zero_block,
    multiply_add,
    store_vector_block,
)
from nnfs_cli.engine.matmul import Gathered, matmul
from nnfs_cli.engine.patches import (
    Allocate,
    Patches,
    Window,
    compute_offsets,
    gather_kernel_weights,
)
from nnfs_cli.engine.tape import kernel
from nnfs_cli.engine.vectors import add_in_place

POINTS = 1, -1, 0, 2, -2, 0.5, -0.5  # plus infinity. More points lose float32 precision
MIN_SAVING = 45  # multiplications saved per transformed value
MAX_CHUNK_VALUES = 100_000  # fits the cache
MIN_CHUNK_PATCHES = 192  # amortises weight packing


def make_patches(x: Array, window: Window, filters: int, allocate: Allocate) -> Patches:
    """Return the faster of `WinogradPatches` and `Patches` for `x`, regardless of batch size."""
    size, height, channels = window.size, window.compute_output_length(x.shape[1]), x.shape[3]
    if window.stride == 1 and 1 < size < len(POINTS):
        row_count = _count_transformed_rows(height, size, _select_tile_height(height, size))
        saved = size * (size - row_count / height)
        if saved * channels * filters / (channels + filters) >= MIN_SAVING:
            return WinogradPatches(x, window, allocate)
    return Patches(x, window, allocate)


def _select_tile_height(height: int, size: int) -> int:
    candidates = range(2, len(POINTS) + 3 - size)
    return min(candidates, key=lambda m: _count_transformed_rows(height, size, m) + m / 2)


def _count_transformed_rows(height: int, size: int, tile_height: int) -> int:
    return math.ceil(height / tile_height) * (tile_height + size - 1)


class WinogradPatches(Patches):
    def convolve(self, weights: Array, biases: Vector, *, out: Array) -> None:
        paddings = self.window.compute_paddings(self.x.shape)
        convolution = self._make_convolution(self.x, out, paddings)
        lines = weights.reshape(len(weights), -1, len(biases))
        convolution.convolve(convolution.transform_weights(lines), biases)

    def compute_weight_gradient(self, dy: Array, *, out: Array) -> None:
        paddings = self.window.compute_paddings(self.x.shape)
        self._make_convolution(self.x, dy, paddings).compute_weight_gradient(out)

    def compute_input_gradient(self, dy: Array, weights: Array, *, out: Array) -> None:
        if out.size:
            size, reversed_taps = len(weights), range(len(weights))[::-1]
            paddings = [size - 1 - padding for padding in self.window.compute_paddings(out.shape)]
            lines = self.allocate(size, out.shape[3], size * dy.shape[3])
            for line, tap in zip(lines, reversed_taps, strict=True):
                gather_kernel_weights(weights, range(tap, tap + 1), reversed_taps, out=line)
            convolution = self._make_convolution(dy, out, paddings)
            convolution.convolve([line.T for line in convolution.transform_weights(lines)], None)

    def _make_convolution(self, x: Array, y: Array, paddings: list[int]) -> "_Convolution":
        size, tile_height = self.window.size, _select_tile_height(y.shape[1], self.window.size)
        return _Convolution(x, y, size, tile_height, paddings[0], paddings[1], self.allocate)


class SparseTransform:
    """A small sparse matrix in CSR format, which computes linear combinations of array rows."""

    def __init__(self, matrix: Matrix) -> None:
        rows, columns = np.nonzero(np.abs(matrix) > 1e-12)
        ends = np.searchsorted(rows, np.arange(len(matrix) + 1))
        self._matrix = matrix
        self._entries = ends, np.ascontiguousarray(columns), matrix[rows, columns]

    @cached_property
    def T(self) -> "SparseTransform":
        return SparseTransform(self._matrix.T)

    def multiply_rows(self, source: Array, target: Array, left: int = 0, row_axes: int = 2) -> None:
        """Write this matrix times `source` to `target[:, left:]`, after flattening the first
        `row_axes` axes of both arrays into rows."""
        source, target = (a.reshape(math.prod(a.shape[:row_axes]), -1) for a in (source, target))
        _multiply_csr(source, *self._entries, left, target)


@kernel
def _multiply_csr(
    source: Matrix, ends: Vector, columns: Vector, factors: Vector, left: int, target: Matrix
) -> None:
    """Compute row r of `target` from the CSR entries ends[r] to ends[r + 1]."""
    zeros = make_zero_block(source, 4)
    for start in range(0, source.shape[1], len(zeros)):
        for row in range(len(target)):
            total = zeros
            for entry in range(np.uint64(ends[row]), np.uint64(ends[row + 1])):
                vector_block = load_vector_block(source, columns[entry], start, zeros)
                total = multiply_add(source.dtype.type(factors[entry]), vector_block, total)
            store_vector_block(target, row, left + start, total)


@dataclass
class _Convolution:
    """A convolution from `x`, with `top` and `left` zero padding, to `y`."""

    x: Array
    y: Array
    size: int
    tile_height: int
    top: int
    left: int
    allocate: Allocate

    def transform_weights(self, weights: Array) -> Array:
        transformed = self.allocate(self.tile_height + self.size - 1, *weights.shape[1:])
        g = _make_weight_transform(self.tile_height, self.size)
        g.multiply_rows(weights, transformed, row_axes=1)
        return transformed

    def convolve(self, weights: Array | Sequence[Matrix], biases: Vector | None) -> None:
        for y, patches, products, transform in self._iterate_chunks():
            for point, matrix in enumerate(patches):  # A adds product 0 to every row
                out = products[point].reshape(-1, y.shape[3])
                matmul(matrix, weights[point], bias=None if point else biases, out=out)
            transform.T.multiply_rows(products, y)

    def compute_weight_gradient(self, gradient: Array) -> None:
        """Write the weight gradient to `gradient`, with `y` as the output gradient."""
        shape = self.tile_height + self.size - 1, self.size * self.x.shape[3], self.y.shape[3]
        total, part = self.allocate(*shape), self.allocate(*shape)
        for index, (dy, patches, products, transform) in enumerate(self._iterate_chunks()):
            transform.multiply_rows(dy, products)
            outputs = part if index else total
            for matrix, product, out in zip(patches, products, outputs, strict=True):
                matmul(matrix.T, product.reshape(-1, dy.shape[3]), out=out)
            if index:
                add_in_place(total.ravel(), part.ravel())
        g = _make_weight_transform(self.tile_height, self.size)
        g.T.multiply_rows(total, gradient, row_axes=1)

    def _iterate_chunks(self) -> Iterator[tuple[Array, list[Gathered], Array, SparseTransform]]:
        """Yield (y, transformed patches, product buffer, A) for each chunk of images."""
        (rows, height, width, filters), channels = self.y.shape, self.x.shape[3]
        points, tile_count = self.tile_height + self.size - 1, math.ceil(height / self.tile_height)
        max_chunk_size = MAX_CHUNK_VALUES // (points * tile_count * width * (channels + filters))
        min_chunk_size = math.ceil(MIN_CHUNK_PATCHES / (tile_count * width))
        allocate = cache(lambda _, *shape: self.allocate(*shape))
        for subset in split_range(rows, max(rows // max(max_chunk_size, min_chunk_size), 1)):
            x, y, lines = self.x[subset], self.y[subset], (subset.stop - subset.start) * tile_count
            transformed = allocate("x", points, lines, width + self.size - 1, channels)
            a, b = _make_row_transforms(
                self.tile_height, self.size, len(x), x.shape[1], self.top, height
            )
            b.multiply_rows(x, transformed, left=self.left * channels)
            starts = compute_offsets(transformed.shape[1:], range(lines), range(width))
            steps = compute_offsets((self.size * channels,), range(self.size * channels))
            patches = [Gathered(values.ravel(), starts, steps) for values in transformed]
            yield y, patches, allocate("y", points, lines, width, filters), a


def _make_vandermonde(points: int, count: int) -> Matrix:
    """Return the Vandermonde matrix that evaluates `count` coefficients at each point."""
    finite = np.vander(np.array(POINTS[: points - 1], float), count, increasing=True)
    return np.vstack([finite, np.eye(count)[-1]])


@cache
def _make_weight_transform(tile_height: int, size: int) -> SparseTransform:
    return SparseTransform(_make_vandermonde(tile_height + size - 1, size))


@lru_cache(maxsize=64)
def _make_row_transforms(
    tile_height: int, size: int, image_count: int, x_height: int, top: int, y_height: int
) -> tuple[SparseTransform, SparseTransform]:
    """Return the Winograd transforms A and B for `image_count` images, without padding rows."""
    points, tile_starts = tile_height + size - 1, np.arange(0, y_height, tile_height)

    def expand_transform(matrix: Matrix, height: int, top: int) -> SparseTransform:
        lines = np.add.outer(tile_starts - top, np.arange(matrix.shape[1]))
        per_image = np.einsum("pk,bkl->pbl", matrix, lines[:, :, None] == np.arange(height))
        per_batch = np.einsum("pbl,nm->pnbml", per_image, np.eye(image_count))
        return SparseTransform(per_batch.reshape(-1, image_count * height))

    b = np.linalg.inv(_make_vandermonde(points, points)).T
    a = _make_vandermonde(points, tile_height)
    return expand_transform(a, y_height, 0), expand_transform(b, x_height, top)
