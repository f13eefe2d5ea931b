"""Detect non-data rows: empty rows, totals, and headers repeated in concatenated files."""

import re

import numpy as np
import polars as pl

from nnfs_cli.data.parsing.normalization import is_missing_marker, is_text, to_text
from nnfs_cli.data.parsing.units import parse_unit
from nnfs_cli.data.table import Table
from nnfs_cli.utils.errors import warn

_TOTAL = r"(?i)((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|合计|合計):?$"
_MEAN = r"(?i)(average|mean):?$"


def drop_non_data_rows(table: Table) -> Table:
    """Drop repeated headers and totals, with a warning."""
    if len(table) < 3:
        return table
    table = _drop_rows(table, _find_repeated_headers(table.frame), "a repeated header")
    return _drop_rows(table, _find_aggregate_rows(table.frame), "a row of totals")


def find_non_data_rows(table: Table) -> list[int]:
    """Return the indices of the non-data rows of `table`, which training would have dropped."""
    rows = set(np.flatnonzero(np.isin(np.asarray(table.lines), table.ambiguous_lines)).tolist())
    if len(table) >= 3 and all(map(is_text, table.frame)):
        nonempty = np.flatnonzero(_get_nonempty_mask(table.frame))
        if len(frame := table.frame[nonempty]):
            indices = _find_repeated_headers(frame) | _find_aggregate_rows(frame)
            rows.update(nonempty[list(indices)].tolist())
    return sorted(rows)


def is_empty(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().fill_null("") == ""


def may_have_empty_rows(frame: pl.DataFrame) -> bool:
    """Return False if the first and last columns prove that `frame` has no empty rows."""
    return all(is_empty(frame.to_series(index)).any() for index in (0, -1))


def drop_empty_rows(table: Table) -> Table:
    if not may_have_empty_rows(table.frame):
        return table
    return table.take_rows(np.flatnonzero(_get_nonempty_mask(table.frame)))


def _get_nonempty_mask(frame: pl.DataFrame) -> np.ndarray:
    is_nonempty = pl.any_horizontal(pl.all().str.strip_chars() != "").fill_null(False)
    return frame.select(is_nonempty).to_series().to_numpy()


def _drop_rows(table: Table, rows: set[int], reason: str) -> Table:
    if not rows:
        return table
    others = f" and {len(rows) - 1} more" * (len(rows) > 1)
    warn("non_data_row", f"{table.get_location(min(rows))}{others}: skipped as {reason}, not data.")
    return table.take_rows(np.delete(np.arange(len(table)), sorted(rows)))


def _find_repeated_headers(frame: pl.DataFrame) -> set[int]:
    """Return the indices of rows equal to the header, if no other row contains a column name."""
    matches = None
    for cells in frame:
        if cells.name.startswith("column_"):  # the column is unnamed in the header
            continue
        if not is_text(cells):
            return set()
        rows = (to_text(cells).str.strip_chars(" \ufeff") == cells.name).arg_true()
        if rows.is_empty() or (matches is not None and not rows.equals(matches)):
            return set()
        matches = rows
    return set() if matches is None else set(matches)


def _find_aggregate_rows(frame: pl.DataFrame) -> set[int]:
    """Return the indices of trailing total rows, and of subtotal rows at any position."""
    end = frame.height
    while end > 2 and _is_labeled_total(frame, end - 1):
        end -= 1
    rows = set(range(end, frame.height)) or ({end - 1} if _has_unlabeled_total(frame) else set())
    if is_text(labels := frame.to_series(0)):
        candidates = to_text(labels).str.contains(r"(?i)^\s*sub[ -]?total").arg_true()
        rows.update(row for row in candidates if _is_subtotal(frame.row(row)))
    return rows


def _is_label(cell: str) -> bool:
    return not is_missing_marker(cell) and parse_unit(cell) is None


def _is_subtotal(row: tuple) -> bool:
    """Return True if `row` is a subtotal, and not data such as "Subtotal colectomy"."""
    label, *cells = ("" if cell is None else str(cell).strip() for cell in row)
    has_text = any(map(_is_label, cells))
    return not has_text and bool(re.match(_TOTAL, label) or any(map(is_missing_marker, cells)))


def _is_labeled_total(frame: pl.DataFrame, row: int) -> bool:
    """Return True if `row` has only numbers and one label such as Total, unique in its column."""
    cells = [(index, str(cell).strip()) for index, cell in enumerate(frame.row(row)) if cell]
    labels = [(index, cell) for index, cell in cells if _is_label(cell)]
    if len(labels) != 1:
        return False
    index, label = labels[0]
    # In a later column, `average` is more likely a rating.
    if not (re.match(_TOTAL, label) or (index == 0 and re.match(_MEAN, label))):
        return False
    return (to_text(frame.to_series(index)).str.strip_chars() == label).sum() == 1


def _has_unlabeled_total(frame: pl.DataFrame) -> bool:
    """Return True if the numbers in the last row are the sums of their columns."""
    *above, last = frame.tail(6).rows()
    values = np.array(list(map(_parse_float, last)))
    numbers = np.flatnonzero(np.isfinite(values)).tolist()
    if len(above) < 5 or not numbers:
        return False
    # Summing is slow, so sum only columns whose last value is over twice the preceding values.
    large = [i for i in numbers if values[i] > 2 * max(_parse_float(row[i]) for row in above) > 0]
    if len(large) < len(numbers) / 2 or (len(large) == 1 and all(last)):
        return False
    columns = (to_text(cells) if is_text(cells) else cells for cells in frame[:-1, large])
    sums = [np.nansum(cells.cast(pl.Float64, strict=False).to_numpy()) for cells in columns]
    matches = np.isclose(np.array(sums, float), values[large], rtol=1e-6)
    return bool(matches.sum() >= len(numbers) / 2)


def _parse_float(cell: str | float | None) -> float:
    try:
        return np.nan if cell is None else float(cell)
    except ValueError:
        return np.nan
