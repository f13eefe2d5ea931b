"""Sums and moments over a whole batch, reduced across its shards."""

from nnfs_cli.engine import Array, Matrix, Vector, barrier, kernel
from nnfs_cli.engine.vectors import copy_vector, sum_rows
from nnfs_cli.nn.workspace import Workspace

COUNT, MEAN, SQUARES = range(3)


def batch_moments(x: Matrix, work: Workspace) -> tuple[Vector, Vector]:
    """Return the mean and variance of each column of `x` over the whole batch."""
    units = x.shape[1]
    moments, mean, variance = work.allocate_shared(3, units), work.array(units), work.array(units)
    compute_shard_moments(x, moments[work.context.shard])
    barrier()
    combine_moments(moments, work.batch_pixels, mean, variance)
    return mean, variance


def batch_sum(*sums: Vector, work: Workspace) -> list[Vector]:
    """Sum each vector of `sums` across all shards of the batch (an all-reduce)."""
    if work.context.shards == 1:
        return list(sums)
    parts = [work.allocate_shared(shard_sum.size) for shard_sum in sums]
    totals = [work.array(shard_sum.size) for shard_sum in sums]
    for shard_sum, part in zip(sums, parts, strict=True):
        copy_vector(shard_sum, out=part[work.context.shard])
    barrier()
    for part, total in zip(parts, totals, strict=True):
        sum_rows(part, out=total)
    return totals


@kernel
def compute_shard_moments(x: Matrix, moments: Matrix) -> None:
    """Compute each unit's count, mean and sum of squared deviations over one shard's rows."""
    rows = x.dtype.type(x.shape[0])
    for unit in range(x.shape[1]):
        moments[COUNT, unit], moments[MEAN, unit], moments[SQUARES, unit] = rows, 0.0, 0.0
    for row in range(x.shape[0]):
        for unit in range(x.shape[1]):
            moments[MEAN, unit] += x[row, unit] * (1.0 / rows)
    for row in range(x.shape[0]):
        for unit in range(x.shape[1]):
            moments[SQUARES, unit] += (x[row, unit] - moments[MEAN, unit]) ** 2


@kernel
def combine_moments(moments: Array, rows: int, mean: Vector, variance: Vector) -> None:
    """Combine the shards' moments: the variance is within-shard plus between-shard variance."""
    fraction = mean.dtype.type(1 / rows)
    for unit in range(mean.size):
        mean[unit] = variance[unit] = 0.0
    for shard in moments:
        for unit in range(mean.size):
            mean[unit] += fraction * shard[COUNT, unit] * shard[MEAN, unit]
    for shard in moments:
        for unit in range(mean.size):
            between = shard[COUNT, unit] * (shard[MEAN, unit] - mean[unit]) ** 2
            variance[unit] += fraction * (shard[SQUARES, unit] + between)
