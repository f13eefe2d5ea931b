"""The slices of the parameter buffer that one thread updates."""

import math
from collections.abc import Iterator

import numpy as np

from nnfs_cli.engine import Matrix, Scalar, Vector, aligned_zeros, barrier, kernel
from nnfs_cli.engine.arrays import pad_to_cache_line, split_range
from nnfs_cli.nn.optimizers import Update
from nnfs_cli.nn.parameters import Parameters


class ParameterShard:
    """One shard of the trainable parameters; by default, all parameters.

    `squares` is a shared buffer of each shard's squared gradient norm, for clipping. If
    `splits_each_parameter` is True, the shard contains a slice of every parameter array: the rows
    that its thread reads in a parallel matrix product.
    """

    def __init__(
        self,
        parameters: Parameters,
        shard: int = 0,
        squares: Matrix | None = None,
        splits_each_parameter: bool = False,
    ) -> None:
        self.parameters, self.shard = parameters, shard
        self.squares = np.zeros((1, 1), float) if squares is None else squares
        spans = [slice(0, parameters.trained_size)]
        if splits_each_parameter:
            spans = [parameters.spans[name] for name in parameters.trained_names]
        parts = (split_range(s.stop - s.start, len(self.squares), s.start)[shard] for s in spans)
        self.spans = [slice(pad_to_cache_line(p.start), pad_to_cache_line(p.stop)) for p in parts]

    def iterate_penalties(self) -> Iterator[tuple[slice, float, float]]:
        for span, l1, l2 in self.parameters.penalties:
            for shard_span in self._intersect_spans(span):
                yield shard_span, l1, l2

    def clip_gradients(self, g: Vector, limit: float) -> None:
        for index, span in enumerate(self.spans):
            sum_squares(g[span], index > 0, self.squares[self.shard])
        barrier()
        for span in self.spans:
            clip_by_norm(g[span], self.squares, limit)

    def iterate_groups(self, rate: Scalar, step: Scalar) -> Iterator[tuple[slice, Update]]:
        """Yield each parameter group's slice within this shard, with its `Update`."""
        for span, decays, factor in self.parameters.groups:
            if factor == 0:  # frozen: momentum would move the weights even at a rate of 0
                continue
            for shard_span in self._intersect_spans(span):
                group_rate = rate if factor == 1 else _scale_rate(rate, factor)
                yield shard_span, Update(group_rate, step, decays)

    def _intersect_spans(self, span: slice) -> Iterator[slice]:
        for shard_span in self.spans:
            start, stop = max(shard_span.start, span.start), min(shard_span.stop, span.stop)
            if start < stop:
                yield slice(start, stop)


def _scale_rate(rate: Scalar, factor: float) -> Scalar:
    multiply_scalars(rate, factor, out=(scaled := aligned_zeros((1,), np.float64)))
    return scaled.reshape(())


@kernel
def multiply_scalars(a: float, b: float, out: Vector) -> None:
    out[0] = a * b


@kernel
def sum_squares(g: Vector, accumulate: bool, total: Vector) -> None:
    squares = np.float64(0)  # exploding gradients would overflow float32
    for i in range(g.size):
        squares += np.float64(g[i]) ** 2
    total[0] = total[0] + squares if accumulate else squares


@kernel
def clip_by_norm(g: Vector, squares: Matrix, limit: float) -> None:
    """g *= min(1, limit / |g|), where |g| is the L2 norm over all shards."""
    total = np.float64(0)
    for shard in range(squares.shape[0]):
        total += squares[shard, 0]
    if math.sqrt(total) > limit:
        factor = g.dtype.type(limit / math.sqrt(total))
        for i in range(g.size):
            g[i] *= factor
