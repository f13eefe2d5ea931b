"""Split a number into sign, currency, digits and unit, and convert between scales such as K."""

import dataclasses
import re

import numpy as np
import polars as pl

from nnfs_cli.data.table import Table
from nnfs_cli.utils.errors import InputError

CURRENCY = r"(?:(?:US|[ACR])?\$|[£€¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|INR|Rs\.?)"
SYMBOLS = {"US$": "$", "USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}
SYMBOLS |= dict.fromkeys(("INR", "Rs", "Rs."), "₹")
MAGNITUDES = {
    word: size
    for size, words in (
        (1e3, "k K thousand"),
        (1e6, "m M mn Mn million Million"),
        (1e9, "b B bn Bn billion Billion"),
        (1e12, "T tn trillion Trillion"),
    )
    for word in words.split()
}
SCALES = {"": 1.0, "%": 0.01, **MAGNITUDES}
METRES = "m"
NUMBER_PATTERN = (
    rf"^(?P<sign>[-+(\u2212]?) ?(?P<currency>{CURRENCY}?) ?(?P<late_sign>[-(\u2212]?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][-+]?[0-9]+)?)(?P<last_sign>[-)]?) ?"
    rf"(?P<unit>{CURRENCY}|%|°?[A-Za-zμΩ]{{0,12}}(?:/[A-Za-z]+)?(?:/[a-z]+[23]|[23])?)\)?$"
)
_match_number = re.compile(NUMBER_PATTERN).match
_DIGITS = (  # in groups of three, or of two as in the Indian numbering system
    r"^(?:[1-9][0-9]{0,2}(?:[GROUP][0-9]{2,3})*[GROUP][0-9]{3}|[0-9]*)"
    r"(?:[MARK][0-9]*)?(?:[eE][-+]?[0-9]+)?$"
)
DIGITS_PATTERNS = {  # by decimal mark
    mark: _DIGITS.replace("MARK", mark).replace("GROUP", separators)
    for mark, separators in ((".", ",' "), (",", ".' "))
}
_match_digits = re.compile("|".join(DIGITS_PATTERNS.values())).match
is_plain_number = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?").fullmatch

SizeRange = tuple[float, float]


@dataclasses.dataclass
class NumberStyle:
    """The number format of a training column, which resolves ambiguous cells."""

    decimal: str | None = None
    """The decimal mark, or None if undetermined in training. An ambiguous cell is then an error."""
    unit: str | None = None
    """The unit of the parsed values, so that 12% is 12. None if it is unknown."""
    currency: str | None = None
    has_magnitudes: bool = False
    omits_unit: bool = False
    """Whether some training cells had no unit, in which case `unit` is the default."""
    size_range: SizeRange | None = None
    """The range of nonzero absolute values, which determines whether 0.2 is 20% or 0.2%."""
    sentinels: list[float] = dataclasses.field(default_factory=list)
    """Numbers that encode a missing value."""
    is_binary: bool = False
    """Whether all training values were 0 or 1. If so, false and true parse as 0 and 1."""

    def fit_range(self, values: np.ndarray) -> "NumberStyle":
        """Return a copy with `size_range` and `is_binary` fitted to the non-missing `values`."""
        sizes = np.abs(values)
        bounds = None
        if len(sizes := sizes[sizes > 0]):  # rounded, to avoid disclosing one row's value
            bounds = float(f"{sizes.min():.2g}"), float(sizes.max())
        is_binary = bool(np.isin(values, (0, 1)).all())
        return dataclasses.replace(self, size_range=bounds, is_binary=is_binary)

    def fit_unit(self, units: pl.Series, sizes: pl.Series) -> None:
        arrays = units.to_numpy(), sizes.to_numpy()
        self.has_magnitudes = _has_mixed_magnitudes(*arrays, has_currency=bool(self.currency))
        self.unit = "" if self.has_magnitudes else min(units.drop_nulls().mode(), default="")
        self.omits_unit = bool(self.unit) and bool(((units == "") & (sizes > 0)).any())

    @property
    def may_rescale(self) -> bool:
        """Whether a unitless number may require rescaling, as 0.2 does in a percentage column."""
        return bool(self.unit) and self.unit in SCALES

    def accepts_unit(self, unit: str) -> bool:
        """Return True if a cell in `unit` can be converted to the column's unit."""
        target = self.unit or ""
        if unit in ("", target) or (self.unit is None and unit not in SCALES):
            return True
        if METRES in (unit, target) and not (self.currency or self.has_magnitudes):
            return False
        if unit == "%":
            return not (target or self.currency or self.has_magnitudes)
        return unit in MAGNITUDES and (not target or target in MAGNITUDES)

    def convert_units(
        self, table: Table, name: str, values: np.ndarray, units: pl.Series | None
    ) -> np.ndarray:
        """Rescale `values` to `self.unit`. `size_range` determines the scale of unitless values."""
        unit = self.unit or ""
        if unit not in SCALES or (unit == METRES and not self.currency):
            return values
        scales = np.ones(len(values))
        if units is not None:
            scales = units.replace_strict(SCALES, default=1.0, return_dtype=pl.Float64).to_numpy()
        differs = (scales != SCALES[unit]) & (np.abs(values) > 0) & ~np.isin(values, self.sentinels)
        if self.omits_unit or self.size_range is None:
            differs &= scales != 1
        rows = np.flatnonzero(differs)
        literal, scales = values[rows], scales[rows]
        converted = _rescale_values(literal, scales / SCALES[unit])
        is_converted = (
            _is_closer_to_range(converted, literal, self.size_range) | self.has_magnitudes
        )
        is_converted |= (scales > 1) & (unit in MAGNITUDES)
        is_literal = _is_closer_to_range(literal, converted, self.size_range) & (scales <= 1)
        if len(ambiguous := np.flatnonzero(~(is_converted | is_literal))):
            first = ambiguous[0]
            raise InputError(
                f"{table.describe_cell(name, rows[first])}, which could mean "
                f"{literal[first]:.12g}{unit} or {converted[first]:.12g}{unit}. Use the training "
                f"format: {f'text that ends in {unit}' if unit else 'a plain number'}."
            )
        values = values.copy()
        values[rows] = np.where(is_converted, converted, literal)
        return values


def parse_unit(cell: str) -> str | None:
    """Return the suffix after the number: "" if there is none, None if `cell` is not a number."""
    if is_plain_number(cell):
        return ""
    parts = _match_number(cell.replace("\xa0", " ").replace("\u202f", " "))
    return parts["unit"] if parts and _match_digits(parts["digits"]) else None


def _has_mixed_magnitudes(units: np.ndarray, sizes: np.ndarray, has_currency: bool) -> bool:
    """Return True if `units` are magnitudes, as in 666, 66.6K and 1.2M, and not one fixed unit."""
    suffixes = set(units) & MAGNITUDES.keys()
    if len({MAGNITUDES[suffix] for suffix in suffixes}) != 1:
        return bool(suffixes)
    bare, suffixed = sizes[(units == "") & (sizes > 0)], sizes[np.isin(units, list(suffixes))]
    if not len(bare) or (suffixes == {METRES} and not has_currency):
        return False
    lacks_unit = 10 <= suffixed.min() <= np.median(bare) <= suffixed.max()  # 280 K, 295, 310 K
    is_disjoint = suffixed.min() * MAGNITUDES[suffixes.pop()] > 100 * bare.max()  # 3B among 1 to 9
    return not lacks_unit and (has_currency or not is_disjoint)


def _is_closer_to_range(
    values: np.ndarray, others: np.ndarray, bounds: SizeRange | None
) -> np.ndarray:
    """Return a mask of where `values` matches the range `bounds` better than `others`.

    True where only `values` is within `bounds`, or is at least 10 times closer to `bounds`.
    """
    if bounds is None:
        return np.zeros(len(values), bool)
    value_distance, other_distance = (
        np.maximum(np.maximum(bounds[0] / np.abs(x), np.abs(x) / bounds[1] / 2), 1)
        for x in (values, others)
    )
    return ((value_distance == 1) & (other_distance > 1)) | (other_distance >= 10 * value_distance)


def _rescale_values(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return `values * factors` without rounding error, so that 0.29 * 100 equals 29."""
    exact = values * factors
    with np.errstate(over="ignore"):
        rounded = np.where(factors > 100, exact.round(4), exact.round(10))
    return np.where(np.isclose(rounded, exact, rtol=1e-14, atol=0), rounded, exact)
