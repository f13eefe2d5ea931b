"""Columns of numbers."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnfs_cli.data.cells import IDENTIFIER_NAME, LOW_CARDINALITY, Cells
from nnfs_cli.data.parsing import numbers
from nnfs_cli.data.parsing.normalization import is_text, to_text
from nnfs_cli.data.parsing.units import NumberStyle, is_plain_number
from nnfs_cli.data.settings import Scaling
from nnfs_cli.data.table import Table
from nnfs_cli.preprocessing.columns import base
from nnfs_cli.preprocessing.columns.category import has_padded_codes
from nnfs_cli.preprocessing.columns.numeric import (
    NumericColumnBase,
    ValueRange,
    get_observed_values,
)
from nnfs_cli.preprocessing.columns.scaling import Scaler
from nnfs_cli.preprocessing.columns.sentinels import find_sentinels, format_sentinels
from nnfs_cli.utils.onnx_graph import Graph

_MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this value
_UNBOUNDED = ValueRange(0, 0, -np.inf, np.inf, 0)
_ID_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|uuid|key)$|^id[ _.-]|^(index|idx|row|no|row_?(number|num|names?))$"
    r"|^unnamed|^__index|^level_0$)|[a-z](Id|ID)$"
)


@dataclasses.dataclass(kw_only=True)
class NumberColumn(NumericColumnBase):
    type_name = "number"
    onnx_input = np.float64, "a number; NaN if missing"

    style: NumberStyle

    @classmethod
    def detect_type(cls, cells: Cells) -> str | None:
        if not is_text(cells.series):
            return None if cells.is_stored_as_categories else "numbers"
        if not cells.non_missing_cells or has_padded_codes(cells):
            return None
        if cells.non_numeric_cells:  # parsing then reports the invalid cell
            return (
                "numbers"
                if _are_invalid_values(cells.non_numeric_cells, cells.non_missing_cells)
                else None
            )
        return (
            None if len(set(cells.non_missing_cells)) <= 2 and "None" in cells.sample else "numbers"
        )

    @classmethod
    def fit(cls, cells: Cells, scaling: Scaling) -> base.FittedColumn:
        try:
            values, style = cells.numbers
        except numbers.InvalidNumberError as error:
            if cells.declared_type or error.cell_count <= numbers.MAX_INVALID_CELLS:
                raise
            if has_identifier_name(cells):
                raise base.ColumnTypeMismatch("category", "alphanumeric codes") from None
            raise base.ColumnTypeMismatch("mixed", "mixed numeric and text values") from None
        if not cells.declared_type:
            _reject_long_codes(cells, values)
        observed = get_observed_values(cells, values)
        if not cells.declared_type:
            _reject_identifiers(cells, observed)
        if not cells.keep_outliers and (sentinels := find_sentinels(observed)):
            style = dataclasses.replace(style, sentinels=sentinels)
            values = numbers.mask_markers(values, sentinels)
            observed = get_observed_values(cells, values)
        return cls.from_values(cells, values, observed, scaling, style=style.fit_range(observed))

    @property
    def details(self) -> str:
        style = self.style
        unit = f"{style.currency or ''} {style.unit or ''}".strip()
        return (
            f" in {unit}" * bool(unit)
            + ", with magnitudes such as K and M" * style.has_magnitudes
            + ", with decimal commas" * (style.decimal == ",")
            + f"; {format_sentinels(style.sentinels)} read as missing" * bool(style.sentinels)
        )

    @property
    def feature_counts(self) -> base.FeatureCounts:
        return base.FeatureCounts(numbers=1, flags=self.has_missing_flag)

    def parse_cells(self, table: Table, name: str, missing: list[str]) -> np.ndarray:
        return numbers.parse_numbers(table, name, self.style, missing)

    @classmethod
    def export(cls, graph: Graph, columns: list[Any], x: str, missing: list[str]) -> base.OnnxParts:
        markers = (numbers.parse_numeric_markers(missing) + c.style.sentinels for c in columns)
        for row in itertools.zip_longest(*markers, fillvalue=np.nan):
            x = graph("Where", graph("Equal", x, row), np.nan, x)
        yield from super().export(graph, columns, x, missing)

    def sample_onnx_input(
        self, rng: np.random.Generator, row_count: int, missing: list[str]
    ) -> np.ndarray:
        values = super().sample_onnx_input(rng, row_count, missing)
        values[: len(self.style.sentinels)] = self.style.sentinels
        return values


class NumberBatch:
    """The number columns with their parameters stacked, to encode one row in a few NumPy calls."""

    def __init__(self, columns: Sequence[base.Column], missing: list[str]) -> None:
        batch = {
            index: column
            for index, column in enumerate(columns)
            if isinstance(column, NumberColumn) and not column.style.may_rescale
        }
        is_clipping = any(column.scaler.is_clipping for column in batch.values())
        self._indices = [i for i in batch if batch[i].scaler.is_clipping == is_clipping]
        self._other_indices = sorted(set(range(len(columns))) - set(self._indices))
        stacked = [batch[index] for index in self._indices]
        self._decimal_marks = [c.style.decimal for c in stacked]
        self._feature_indices = np.array([c.feature_indices[0] for c in stacked], np.intp)
        self._scaler = _stack_fields(Scaler, [c.scaler for c in stacked])
        self._scaler.is_clipping = is_clipping
        self._range = _stack_fields(ValueRange, [c.value_range or _UNBOUNDED for c in stacked])
        shared_markers = [np.nan, *numbers.parse_numeric_markers(missing)]
        markers = [shared_markers + c.style.sentinels for c in stacked]
        self._markers = np.array(list(itertools.zip_longest(*markers, fillvalue=np.nan)))

    def encode_row(self, row: np.ndarray, cells: Sequence[Any]) -> list[int]:
        """Encode unformatted, in-range `cells` into `row`. Return the other cells' indices."""
        batch_cells = [cells[index] for index in self._indices]
        values = np.array(list(map(_cast_cell, batch_cells, self._decimal_marks)), np.float64)
        row[self._feature_indices] = self._scaler.transform(values)
        is_skipped = ~np.isfinite(values) | (values == self._markers).any(axis=0)
        is_skipped |= self._range.is_outlier(values)
        skipped = [self._indices[index] for index in is_skipped.nonzero()[0].tolist()]
        return sorted(self._other_indices + skipped)


def _cast_cell(cell: Any, decimal: str | None) -> float:
    """Return the value of `cell`, or NaN if it requires `parse_numbers`."""
    if type(cell) is float or (type(cell) is int and abs(cell) < _MAX_EXACT_INTEGER):
        return cell
    if type(cell) is str and (decimal == "." or "." not in cell) and is_plain_number(cell):
        return float(cell)
    return np.nan


def _stack_fields(cls: type, instances: Sequence[Any]) -> Any:
    """Return an instance of the dataclass `cls` whose fields are arrays over `instances`."""
    names = (field.name for field in dataclasses.fields(cls))
    return cls(*(np.array([getattr(item, name) for item in instances], float) for name in names))


def _are_invalid_values(words: list[str], cells: list[str]) -> bool:
    """Return True if `words` are invalid cells of a numeric column, and not category levels."""
    number_count = len(cells) - len(words)
    if len(set(cells) - set(words)) <= LOW_CARDINALITY:  # 0, 1, 2, 3+ is a category if 3+ recurs
        return len(words) <= 2 and number_count >= 4 * len(words)
    return number_count >= (1 if len(set(words)) <= 3 else 19) * len(words)


def has_identifier_name(cells: Cells) -> bool:
    return bool(_ID_NAME.search(cells.name) or IDENTIFIER_NAME.search(cells.name))


def _reject_long_codes(cells: Cells, values: np.ndarray) -> None:
    """Raise `ColumnTypeMismatch` for category codes over 15 digits, which float64 would merge."""
    has_long_values = (np.abs(values) > _MAX_EXACT_INTEGER)[cells.train].any()
    if has_long_values and all(c.lstrip("-").isdecimal() for c in cells.non_missing_cells):
        codes = to_text(cells.series).gather(cells.train).filter(~np.isnan(values[cells.train]))
        if has_identifier_name(cells) or codes.n_unique() <= len(codes) / 2:
            raise base.ColumnTypeMismatch(
                "category", "integer codes above 2^53, which float64 rounds"
            )


def _reject_identifiers(cells: Cells, observed: np.ndarray) -> None:
    """Raise `ColumnTypeMismatch` for integers that are row ids, or codes such as store_id."""
    name, frame = cells.name, cells.table.frame
    is_id, is_code = _ID_NAME.search(name), IDENTIFIER_NAME.search(name)
    # pandas and R write their index as an unnamed first column.
    is_index = name == "column_1" and cells.table.has_header and "column_2" not in frame.columns
    # In a narrow table, a first column of 0, 1, 2 is as likely to be the x of a curve.
    is_first = frame.width > 3 and frame.get_column_index(name) == 0
    if not (is_id or is_code or is_index or is_first) or (observed != np.floor(observed)).any():
        return
    duplicates = len(observed) - len(np.unique(observed))
    if len(observed) >= LOW_CARDINALITY:
        if is_index and duplicates <= 0.8 * len(observed):  # concatenated tables repeat the index
            raise base.ColumnTypeMismatch("id", "an unnamed first column: a saved index")
        if is_id and duplicates <= len(observed) // 10:
            raise base.ColumnTypeMismatch(
                "id", "an identifier column name, and at least 90% distinct values"
            )
        if is_first and not is_id and not duplicates and _is_row_index(cells, observed):
            raise base.ColumnTypeMismatch("id", "a row index")
    if is_code and duplicates:
        raise base.ColumnTypeMismatch(
            "category", "a code column name, and integers with duplicates"
        )


def _is_row_index(cells: Cells, observed: np.ndarray) -> bool:
    return bool(np.nanmin(cells.numbers[0]) in (0, 1) and observed.max() <= 1.1 * len(cells.table))
