"""Key lookup in a sorted array. An unknown key has index -1, the last row of a lookup table."""

import numpy as np

from nnfs_cli.utils.onnx_graph import Graph


def find_indices(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each of `keys` in `sorted_keys`, or -1 if it is absent."""
    if not len(sorted_keys):
        return np.full(keys.shape, -1)
    index = sorted_keys.searchsorted(keys)
    index[sorted_keys.take(index, mode="clip") != keys] = -1
    return index


def export_lookup(graph: Graph, sorted_keys: np.ndarray, keys: str) -> str:
    table = {"keys_int64s": sorted_keys.tolist(), "values_int64s": range(len(sorted_keys))}
    return graph("LabelEncoder", keys, domain="ai.onnx.ml", default_int64=-1, **table)
