"""The shape and column types of one sample, as inferred from layer to layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from nnfs_cli.engine.patches import Window
from nnfs_cli.utils.errors import InputError


class Block(NamedTuple):
    """Adjacent columns of one type: numeric values, binary flags or category codes."""

    block_type: Literal["numbers", "flags", "codes"]
    shape: tuple[int, ...]
    levels: tuple[int, ...] = ()  # for codes: the cardinality of each column

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Shape:
    """The shape of one sample, as a sequence of blocks."""

    blocks: tuple[Block, ...]
    has_column_types: bool = True  # False for a bare array, in which any column might contain codes

    @staticmethod
    def from_dimensions(source: "int | Sequence[int] | Shape") -> "Shape":
        """Create a shape from a feature count, or from (height, width, channels)."""
        if isinstance(source, Shape):
            return source
        dimensions = tuple(source) if isinstance(source, Sequence) else (source,)
        return Shape((Block("numbers", dimensions),), False)

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The array shape of one sample, which is `(size,)` if there are several blocks."""
        return self.blocks[0].shape if len(self.blocks) == 1 else (self.size,)

    @property
    def is_image(self) -> bool:
        return len(self.dimensions) == 3

    def __str__(self) -> str:
        return " x ".join(f"{length:,}" for length in self.dimensions)

    def apply_window(self, window: Window, channels: int) -> "Shape":
        """Return the shape of the feature map that sliding `window` over this shape produces."""
        height, width = (window.compute_output_length(length) for length in self.dimensions[:2])
        if min(height, width) < 1:
            raise InputError(
                f"kernel size {window.size} exceeds the input feature map of {self}. "
                "Reduce size, or remove an earlier pooling layer or stride."
            )
        return self.with_dimensions(height, width, channels)

    def with_dimensions(self, *dimensions: int) -> "Shape":
        """Return a shape with one numeric block of `dimensions`."""
        return replace(self, blocks=(Block("numbers", dimensions),))

    def require_numeric(self, layer_name: str) -> "Shape":
        """Return this shape, or raise InputError if it has category codes."""
        if self.count_columns("codes"):
            raise InputError(
                f"{layer_name} would treat category codes as numeric values. "
                "Insert category_embedding before this layer."
            )
        return self

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def get_span(self, block_type: str) -> slice:
        """Return the column slice of the `block_type` block, or an empty slice if absent."""
        start = 0
        for block in self.blocks:
            if block.block_type == block_type:
                return slice(start, start + block.size)
            start += block.size
        return slice(start, start)

    def count_columns(self, block_type: str) -> int:
        return sum(block.size for block in self.blocks if block.block_type == block_type)

    @property
    def levels(self) -> list[int]:
        return [count for block in self.blocks for count in block.levels]
