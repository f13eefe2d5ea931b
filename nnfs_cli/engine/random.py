"""Counter-based random numbers, which have no state to store in a checkpoint."""

import numpy as np

from nnfs_cli.engine.arrays import Vector
from nnfs_cli.engine.tape import kernel


def hash64(key: int | np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of the SplitMix64 generator seeded with `key`."""
    bits = np.uint64(key) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def shuffle_indices(order: Vector, seed: int, counter: int) -> None:
    """Shuffle `order` in place with the Fisher-Yates algorithm."""
    key = hash64(seed, counter)
    for last in range(order.size - 1, 0, -1):
        swap_index = (hash64(key, last) >> np.uint64(32)) * np.uint64(last + 1) >> np.uint64(32)
        order[last], order[swap_index] = order[swap_index], order[last]
