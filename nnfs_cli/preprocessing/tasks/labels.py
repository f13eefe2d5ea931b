"""The type of a target's labels, which does not depend on the file format."""

import re
from decimal import Decimal

import numpy as np
import polars as pl

from nnfs_cli.utils.onnx_graph import Graph

Label = str | int | float | bool

# Within int64, and with no sign or leading zero that the conversion would lose.
_is_integer = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?").fullmatch


def convert_labels(labels: list[str], dtype: pl.DataType) -> list[Label]:
    """Convert `labels` to integers if all are distinct integers, or else to values of `dtype`."""
    if dtype == pl.Boolean:
        return [label == "true" for label in labels]
    if dtype.is_decimal():
        labels = [f"{Decimal(label).normalize():f}" for label in labels]
    if dtype.is_integer() or all(map(_is_integer, labels)):
        integers: list[Label] = [int(label.removesuffix(".0")) for label in labels]
        if len(set(integers)) == len(labels):  # dataset.exact keeps 1 and 1.0 distinct
            return integers
    return [float(label) if dtype.is_numeric() else label for label in labels]


def export_labels(graph: Graph, labels: np.ndarray, indices: str) -> tuple[str, np.dtype]:
    """Add a lookup of `indices` in `labels` to `graph`. Both have a column per target."""
    if labels.dtype.kind in "UO":
        labels = labels.astype(str).astype(object)
    return graph("GatherElements", labels, indices), labels.dtype
