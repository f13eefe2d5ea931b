import numpy as np

from nnfs_cli.engine import aligned_zeros
from nnfs_cli.nn import MeanSquaredError
from nnfs_cli.nn.data_loader import Batch


def test_aligned_zeros_makes_sums_independent_of_address():
    random = np.random.default_rng(0)
    for _ in range(20):
        values, targets, weights = random.normal(size=(3, 1, 12)).astype(np.float32)
        buffers = [aligned_zeros((1, 12), np.float32) for _ in range(200)]
        totals = np.zeros((199, 1))
        for y, dy, total in zip(buffers, buffers[1:], totals, strict=False):
            y[:] = values
            MeanSquaredError().differentiate(y, Batch(y, targets, weights, 1), dy, total)
        assert len(np.unique(totals)) == 1
