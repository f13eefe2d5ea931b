"""The schema of a table, which training infers once and prediction only applies."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from nnfs_cli.data.io.frames import to_table
from nnfs_cli.data.table import Table, has_scalar_dtype
from nnfs_cli.preprocessing.columns.base import Column
from nnfs_cli.preprocessing.columns.mixed import MixedColumn
from nnfs_cli.preprocessing.columns.number import NumberColumn
from nnfs_cli.utils.errors import InputError, quote_values

_HEADER_CACHE_SIZE = 64


@dataclasses.dataclass
class TableSchema:
    """Each input column's name, type and parsing options, as inferred by `columns.fitting`.

    Parsing a cell depends only on the schema and that cell, never on other rows.
    """

    columns: list[Column]
    missing: list[str]
    """The markers of a missing value in any column."""
    source_names: list[str]
    """All columns of the training table, in order."""
    target_names: list[str]
    weight_name: str | None

    def __post_init__(self) -> None:
        # A column of integers has no decimal mark, so it inherits the other columns' mark.
        styles = [c.style for c in self.columns if isinstance(c, NumberColumn | MixedColumn)]
        if len(marks := {style.decimal for style in styles} - {None}) == 1:
            for style in styles:
                (style.decimal,) = marks

    def apply_header(self, table: Table) -> Table:
        """Name the columns of a headerless `table` as in training. The target may be absent."""
        table = table.distinguish_names(self.source_names)
        if table.has_header:
            return table
        inputs = [name for name in self.source_names if name not in self.target_names]
        unweighted = [name for name in inputs if name != self.weight_name]
        widths = (table.frame.width, table.effective_width)
        for width, names in itertools.product(widths, (self.source_names, inputs, unweighted)):
            if len(names) == width:
                frame = table.frame[:, :width]
                frame.columns = names
                return dataclasses.replace(table, frame=frame, has_header=True)
        raise InputError(
            f"{table.name} has {table.frame.width} columns and no header, expected {len(inputs)} "
            f"input columns, optionally with the target. Input columns: {quote_values(inputs, 10)}."
        )

    def find_column_indices(self, header: Sequence[str], location: str) -> list[int]:
        """Return each column's index in `header`. `location` is the prefix of any error message."""
        indices = _match_names(
            tuple(header), tuple([c.name for c in self.columns]), tuple(self.source_names)
        )
        if len(indices) < len(self.columns):
            absent = [column.name for column in self.columns if column.name not in indices]
            raise InputError(
                f"{location} lacks {quote_values(absent, 10)}, which the model requires. "
                f"The available columns are {quote_values(header, 10)}."
            )
        return list(indices.values())

    def parse_column(self, column: Column, table: Table, name: str) -> np.ndarray:
        """Return the parsed values of `column`, whose name in `table` is `name`."""
        if not has_scalar_dtype(table.get_column(name)):
            cell = table.describe_cell(name, 0)
            raise InputError(f"{cell}, but the model expects a scalar {column.type_name} value.")
        return column.parse_cells(table, name, self.missing)


@functools.lru_cache(_HEADER_CACHE_SIZE)
def _match_names(
    header: tuple[str, ...], names: tuple[str, ...], source_names: tuple[str, ...]
) -> dict[str, int]:
    """Map each of `names` that is in `header`, after normalization, to its index in `header`."""
    table = to_table({key: [] for key in header}).distinguish_names(source_names)
    matches = {name: table.find_column_name(name) for name in names}
    return {
        name: header.index(name) if name in header else table.frame.get_column_index(match)
        for name, match in matches.items()
        if match is not None
    }
