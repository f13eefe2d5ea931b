"""Deterministic subsampling."""

from typing import TypeVar

import numpy as np

Items = TypeVar("Items", bound=np.ndarray | list)


def subsample_by_stride(items: Items, max_count: int) -> Items:
    """Return at most `max_count` items, in order: one from each block of equal length.

    The offset within each block is pseudorandom, because a fixed offset aliases with periodic rows.
    """
    if (stride := len(items) // max_count + 1) == 1:
        return items
    starts = np.arange(0, len(items), stride)
    indices = np.random.default_rng(0).integers(starts, np.minimum(starts + stride, len(items)))
    if isinstance(items, np.ndarray):
        return items[indices]  # type: ignore[return-value]
    return [items[index] for index in indices]  # type: ignore[return-value]
