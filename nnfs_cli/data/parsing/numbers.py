"""Parse formatted numbers such as 1.5, 1,5, $1,200, (30), 12%, 66.6K and 3.4 kg."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from nnfs_cli.data.parsing.normalization import (
    MISSING_PATTERN,
    is_text,
    normalize_distinct_texts,
    to_text,
)
from nnfs_cli.data.parsing.units import (
    CURRENCY,
    DIGITS_PATTERNS,
    MAGNITUDES,
    NUMBER_PATTERN,
    SYMBOLS,
    NumberStyle,
    is_plain_number,
)
from nnfs_cli.data.table import Table
from nnfs_cli.utils.errors import CellError, quote_values, warn

MAX_INVALID_CELLS = 2  # a higher count indicates data, not typing errors
_AMBIGUOUS_PER_TYPO = 5
_POINT_CURRENCIES = ["$", "US$", "£", "¥", "₹"]  # currencies written with a decimal point
_BOOLEAN_DIGITS = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}
_AMBIGUOUS_POINT = r"^\s*[-+]?[1-9][0-9]{0,2}\.[0-9]{3}\s*$"
_DECIMAL_FIX = 'Set dataset.decimal to "." or ",", whichever is the decimal mark of the file.'


class InvalidNumberError(CellError):
    """`cell_count` cells of a column do not match its number format."""

    cell_count = 0


class AmbiguousDecimalError(CellError):
    """The separator in 1,234 or 1.234 could be a decimal mark or a thousands separator."""


def infer_number_style(
    table: Table,
    name: str,
    missing: Sequence[str],
    decimal: str | None = None,
    dropped: Collection[str] = (),
) -> tuple[np.ndarray, NumberStyle]:
    """Return a training column's values and style, neither of which depends on the row order.

    The decimal mark comes from the column's cells, else from `decimal`, else from the other
    columns that are not `dropped`.
    """
    cells, typed_values = _split_typed_numbers(table, name, NumberStyle())
    style, units = NumberStyle(decimal), None
    values = typed_values
    if cells is not None:
        cells = _clean_cells(cells, missing)
        nulls, plain = cells.null_count(), _to_float(cells)
        if plain.null_count() == nulls and not has_only_ambiguous_points(cells):
            values = plain.to_numpy()
            if cells.str.contains(".", literal=True).any():
                style.decimal = "."
        elif (
            _has_decimal_commas(cells)
            and (plain := _cast_unformatted_numbers(cells, ",")).null_count() == nulls
        ):
            values, style.decimal = plain.to_numpy(), ","
        else:
            formatted = _FormattedNumbers(table, cells)
            style.decimal = formatted.infer_decimal_mark(decimal, dropped)
            values, units = formatted.parse_values(style, is_training=True)
        values = _merge_values(values, typed_values)
    assert values is not None
    if style.decimal is None and _has_fractions(values):
        style.decimal = "."
    style.unit, style.currency = style.unit or "", style.currency or ""
    return _convert_values(table, name, values, units, style, missing), style


def parse_numbers(
    table: Table, name: str, style: NumberStyle, missing: Sequence[str]
) -> np.ndarray:
    """Return a column as float64 in the unit of `style`, with NaN for missing values.

    Each value is a function of `style` and one cell only.
    """
    cells, values = _split_typed_numbers(table, name, style)
    units = None
    if cells is not None:
        if table.overrides and table.overrides.decimal:
            style = dataclasses.replace(style, decimal=table.overrides.decimal)
        cells = _clean_cells(cells, missing)
        plain = _cast_unformatted_numbers(cells, style.decimal)
        values = _merge_values(plain.to_numpy(), values)
        if plain.null_count() > cells.null_count():
            formatted = _FormattedNumbers(table, cells.set(plain.is_not_null(), None))
            parsed, units = formatted.parse_values(style, is_training=False)
            values = _merge_values(parsed, values)
    assert values is not None
    return _convert_values(table, name, values, units, style, missing)


def _split_typed_numbers(
    table: Table, name: str, style: NumberStyle
) -> tuple[pl.Series | None, np.ndarray | None]:
    """Split column `name` into (text cells, values stored as numbers). Either may be None."""
    cells = table.get_column(name)
    # The unit is None in training, and in a stored model that does not record one.
    if cells.dtype.is_numeric() or (cells.dtype == pl.Boolean and style.unit is None):
        return None, cells.cast(pl.Float64).to_numpy()
    if cells.dtype == pl.Duration:
        return None, cells.dt.total_microseconds().to_numpy() / 1e6
    cells = to_text(cells).replace(_BOOLEAN_DIGITS) if style.is_binary else to_text(cells)
    if not (is_typed := table.get_typed_number_mask(name)).any():
        return cells, None
    typed_values = np.where(is_typed, _to_float(cells).to_numpy(), np.nan)
    return cells.set(pl.Series(is_typed), None), typed_values


def _merge_values(parsed: np.ndarray, fallback: np.ndarray | None) -> np.ndarray:
    return parsed if fallback is None else np.where(np.isnan(parsed), fallback, parsed)


def _convert_values(
    table: Table,
    name: str,
    values: np.ndarray,
    units: pl.Series | None,
    style: NumberStyle,
    missing: Sequence[str],
) -> np.ndarray:
    """Convert `values` to the unit of `style`, and replace missing-value markers with NaN."""
    markers, dtype = parse_numeric_markers(missing), table.get_column(name).dtype
    if markers and dtype.is_float():  # float32 rounds markers such as -999.9
        markers = pl.Series(markers).cast(dtype).to_list()
    values = mask_markers(values, [np.inf, -np.inf, *markers])
    if units is not None or style.may_rescale:
        values = style.convert_units(table, name, values, units)
    return mask_markers(values, style.sentinels)


def _to_float(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Float64, strict=False)


def parse_numeric_markers(missing: Sequence[str]) -> list[float]:
    return list(map(float, filter(is_plain_number, missing)))


def mask_markers(values: np.ndarray, markers: list[float]) -> np.ndarray:
    """Return `values` with every value in `markers` replaced by NaN."""
    return np.where(mask, np.nan, values) if (mask := np.isin(values, markers)).any() else values


def _clean_cells(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Normalize the `cells` that cannot be cast to float, and replace missing values with null."""
    if (plain := _to_float(cells)).null_count() == cells.null_count():
        return cells
    return cells.replace(*normalize_distinct_texts(cells.filter(plain.is_null()), missing))


def _cast_unformatted_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """Cast `cells` to floats, which is faster than regex parsing. Formatted cells become null."""
    if decimal != "." and (has_point := cells.str.contains(".", literal=True)).any():
        cells = cells.set(has_point.fill_null(False), None)
    return _to_float(cells.str.replace(",", ".", literal=True) if decimal == "," else cells)


def _has_fractions(values: np.ndarray) -> bool:
    return bool((np.trunc(values) < values).any() or (np.trunc(values) > values).any())


def _has_decimal_commas(cells: pl.Series) -> bool:
    """Return True if more than `MAX_INVALID_CELLS` distinct `cells` have a decimal comma (1,5)."""
    return cells.filter(cells.str.contains(r",[0-9]{1,2}$")).n_unique() > MAX_INVALID_CELLS


def has_only_ambiguous_points(cells: pl.Series) -> bool:
    """Return True if `cells` contain points, and all could be thousands separators (1.234)."""
    with_point = cells.filter(cells.str.contains(".", literal=True))
    parts = with_point.head(10), with_point  # the first cell rejects most columns
    return len(with_point) > 0 and all(part.str.contains(_AMBIGUOUS_POINT).all() for part in parts)


def _find_decimal_marks(table: Table, name: str) -> set[str]:
    """Return the decimal marks ("." or ",") that occur unambiguously in column `name`."""
    column = table.get_column(name)
    if column.dtype.is_float() and table.is_delimited:
        return {"."} if _has_fractions(column.to_numpy()) else set()
    if not is_text(column):
        return set()
    cells = to_text(column).set(pl.Series(table.get_typed_number_mask(name)), None)
    cells = cells.filter(cells.str.contains("[.,]")).str.strip_chars()
    numbers = _FormattedNumbers(table, cells)
    point, comma = numbers.is_valid["."], numbers.is_valid[","]
    if (numbers.parts["digits"].is_not_null() & ~point & ~comma).any():
        return set()  # such as 10.0.0.1 or 1,2,3: the column is not numeric
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


class _FormattedNumbers:
    """A column whose distinct cells are split into sign, currency, digits and unit."""

    def __init__(self, table: Table, cells: pl.Series) -> None:
        self.table, self.cells = table, cells
        self.distinct = cells.drop_nulls().unique(maintain_order=True)
        self.parts = self.distinct.str.extract_groups(NUMBER_PATTERN).struct.unnest()
        digits = self.parts["digits"]
        self.is_valid = {m: digits.str.contains(DIGITS_PATTERNS[m]).fill_null(False) for m in ".,"}
        self.is_ambiguous = self.is_valid["."] & self.is_valid[","] & digits.str.contains("[.,]")

    def parse_values(self, style: NumberStyle, is_training: bool) -> tuple[np.ndarray, pl.Series]:
        """Return each row's number and unit. With `is_training`, also update `style`."""
        currencies = self._parse_currencies()
        if is_training:
            style.currency = next(iter(currencies.drop_nulls()), "")
        self._check_currency(currencies, style, is_training)
        uses_comma = self._select_decimal_commas(style, is_training)
        digits = self.parts["digits"]
        with_comma = digits.str.replace_all("[.' ]", "").str.replace(",", ".")
        sizes = _to_float(with_comma.zip_with(uses_comma, digits.str.replace_all("[,' ]", "")))
        is_number = self.is_valid[","].zip_with(uses_comma, self.is_valid["."])
        units = self.parts["unit"].str.replace(f"^{CURRENCY}$", "")
        if is_training:
            style.fit_unit(units.filter(is_number), sizes.filter(is_number))
        if is_training and not style.has_magnitudes:
            accepted = ["", style.unit]
        else:
            accepted = [unit for unit in units.drop_nulls().unique() if style.accepts_unit(unit)]
        self._reject_invalid_cells((is_number & units.is_in(accepted)).fill_null(False))

        signs = self.parts["sign"] + self.parts["late_sign"] + self.parts["last_sign"]
        values = sizes * (1 - 2 * signs.str.contains("[-(\u2212]").cast(pl.Float64))
        return self._expand_to_rows(values).to_numpy(), self._expand_to_rows(units)

    def _select_decimal_commas(self, style: NumberStyle, is_training: bool) -> pl.Series:
        """Return a mask of the cells with a decimal comma. Reject cells that violate `style`."""
        point, comma = self.is_valid["."], self.is_valid[","]
        if style.decimal is None:
            has_point_currency = self.parts["currency"].is_in(_POINT_CURRENCIES)
            self._reject_ambiguous_cells(self.is_ambiguous & ~has_point_currency)
            return comma & ~point
        contradicts = (point | comma) & ~self.is_valid[style.decimal]
        if contradicts.any() and not is_training:
            raise CellError(
                f"{self._describe_first_cell(contradicts)}, which is not a number with the "
                f'column\'s decimal mark "{style.decimal}". Correct the cell. {_DECIMAL_FIX}'
            )
        return pl.repeat(style.decimal == ",", len(point), eager=True)

    def _reject_ambiguous_cells(self, is_ambiguous: pl.Series) -> None:
        if is_ambiguous.any():
            raise AmbiguousDecimalError(
                f"{self._describe_first_cell(is_ambiguous)}, where the separator could mark "
                f"thousands or decimals. {_DECIMAL_FIX}"
            )

    def _parse_currencies(self) -> pl.Series:
        suffixes = self.parts["unit"].str.extract(f"^{CURRENCY}$", 0).fill_null("")
        return (self.parts["currency"] + suffixes).str.extract(CURRENCY, 0).replace(SYMBOLS)

    def _check_currency(self, currencies: pl.Series, style: NumberStyle, is_training: bool) -> None:
        """Reject a currency other than that of `style`. A unitless column accepts any currency."""
        expected = style.currency
        if expected == "" and style.unit not in MAGNITUDES:
            expected = style.unit
        if expected and (is_other := currencies != expected).any():
            source = "earlier rows are" if is_training else "the training values were"
            raise CellError(
                f"{self._describe_first_cell(is_other)}, but {source} in {expected}. "
                "Convert the column to one currency or unit."
            )

    def infer_decimal_mark(self, declared: str | None, dropped: Collection[str]) -> str | None:
        """Return the column's decimal mark, or None if neither "." nor "," can be inferred."""
        point, comma = self.is_valid["."], self.is_valid[","]
        has_ambiguous_comma = self.is_ambiguous & self.distinct.str.contains(",")
        points, commas = int((point & ~comma).sum()), int((comma & ~point).sum())
        if commas > points:
            # One 12,34 may be a typing error, and must not silently divide every 1,234 by 1000.
            is_outnumbered = has_ambiguous_comma.sum() >= _AMBIGUOUS_PER_TYPO * commas
            if commas > MAX_INVALID_CELLS or not is_outnumbered:
                return ","
            if declared is None:
                explanation = (
                    "so the column's commas are read as decimal marks. For thousands separators, "
                    'correct that cell. Otherwise set dataset.decimal to ",".'
                )
                warn(
                    "decimal_mark",
                    f"{self._describe_first_cell(comma & ~point)}, {explanation}",
                    redacted=f"A cell of column {quote_values([self.cells.name])} has a decimal "
                    f"comma, {explanation}",
                )
            return declared or ","
        if points:
            return "."
        if declared or not self.is_ambiguous.any():
            return declared
        excluded = set(map(self.table.find_column_name, dropped))
        names = (name for name in self.table.frame.columns if name not in excluded)
        marks = {mark for name in names for mark in _find_decimal_marks(self.table, name)}
        if len(marks) == 1:
            return marks.pop()
        if self.parts["currency"].is_in(_POINT_CURRENCIES).any():
            return "."
        # 2.778 is a decimal, unless integers such as 746 make 2778 the more plausible value.
        integers = self.parts["digits"].filter(self.parts["digits"] != "999")
        if has_ambiguous_comma.any() or integers.str.contains("^[1-9][0-9]{2}$").any():
            self._reject_ambiguous_cells(self.is_ambiguous)
        return "."

    def _reject_invalid_cells(self, is_parsed: pl.Series) -> None:
        if (is_invalid := ~is_parsed & ~self.distinct.str.contains(MISSING_PATTERN)).any():
            error = InvalidNumberError(
                f"{self._describe_first_cell(is_invalid)}, which is not a number in the column's "
                "format. Correct the cell, or leave it empty for a missing value.",
                "Or add the value to dataset.missing, or set the column type to category in "
                "dataset.columns.",
            )
            error.cell_count = int(self._expand_to_rows(is_invalid).sum())
            raise error

    def _expand_to_rows(self, values: pl.Series) -> pl.Series:
        dtype = values.dtype
        return self.cells.replace_strict(self.distinct, values, default=None, return_dtype=dtype)

    def _describe_first_cell(self, mask: pl.Series) -> str:
        """Describe the first row whose distinct cell is selected by `mask`."""
        return self.table.describe_cell(self.cells.name, self._expand_to_rows(mask).arg_true()[0])
