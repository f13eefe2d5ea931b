"""Parse durations and times of day as seconds. A time of day counts from midnight."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nnfs_cli.data.parsing.normalization import find_positions, normalize_distinct_texts, to_text
from nnfs_cli.data.table import Table
from nnfs_cli.utils.errors import CellError

HOUR, DAY = 3600.0, 86_400.0
_AMOUNT = r"[0-9]+(?:[.,][0-9]+)?"
_UNITS = {
    "d(?:ays?)?": DAY,
    "h(?:ours?|rs?)?": HOUR,
    "m(?:inutes?|ins?)?": 60,
    "s(?:econds?|ecs?)?": 1,
}
_COLON_PATTERN = (  # 9:30 pm, 34:06, 1:02:03.5, and pandas' -1 days +23:00:00
    r"^(?:(?P<days>-?[0-9]+) days?,? \+?)?(?P<sign>-)?(?P<first>[0-9]+)"
    r":(?:(?P<middle>[0-5][0-9]):)?(?P<last>[0-5][0-9](?:[.,][0-9]+)?) ?(?P<meridiem>[ap]m)?$"
)
_UNIT_PATTERN = (  # 1h 30m, and ISO 8601's PT1H30M
    "^(-)?p?" + "t?".join(f"(?:({_AMOUNT}) ?{unit},? ?)?" for unit in _UNITS) + "$"
)
_NOT_ISO_PATTERN = r"^-?p[^t]*[hms]"  # P3M is 3 months, and P5S is a code


class Durations(NamedTuple):
    seconds: np.ndarray
    minutes_first: bool
    """Whether 12:30 is minutes and seconds, and not hours and minutes."""
    is_paired: np.ndarray
    """A mask of the cells with two fields, such as 12:30."""


def is_duration(cell: str) -> bool:
    """Return True if `cell` is a duration. One number with a unit, such as 5 m, is not."""
    text = cell.lower()
    if re.match(_COLON_PATTERN, text):
        return True
    parts = None if re.match(_NOT_ISO_PATTERN, text) else re.match(_UNIT_PATTERN, text)
    return parts is not None and sum(map(bool, parts.groups()[1:])) + ("p" in text) >= 2


def read_durations(
    table: Table, name: str, minutes_first: bool | None, missing: Sequence[str]
) -> Durations:
    """Parse a column, with NaN for missing values. `minutes_first` is inferred if it is None."""
    cells = table.get_column(name)
    if cells.dtype in (pl.Time, pl.Duration):
        seconds = cells.cast(pl.Duration("us")).dt.total_microseconds().to_numpy() / 1e6
        is_paired, excludes_hours = np.zeros(len(cells), bool), False
    else:
        seconds, is_paired, excludes_hours = _read_text(table, to_text(cells), missing)
    if minutes_first is None:
        unambiguous = seconds[~is_paired & ~np.isnan(seconds)]
        is_under_an_hour = (
            not is_paired.any() and len(unambiguous) > 0 and np.median(np.abs(unambiguous)) < HOUR
        )
        minutes_first = bool(excludes_hours or is_under_an_hour)
    seconds = np.where(is_paired & (not minutes_first), 60 * seconds, seconds)
    return Durations(seconds.round(6), minutes_first, is_paired)


def _read_text(
    table: Table, cells: pl.Series, missing: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Parse `cells`, reading 12:30 as MM:SS.

    Return the seconds, a mask of the two-field cells, and whether any is invalid as HH:MM.
    """
    distinct, clean = normalize_distinct_texts(cells, missing)
    rows = find_positions(cells, distinct)
    text = clean.extend_constant(None, 1).fill_null("").str.to_lowercase()  # last entry: nulls
    is_missing = (text == "").to_numpy()

    seconds, is_pair = _parse_colon_format(text)
    if (others := np.isnan(seconds) & ~is_missing).any():
        seconds[others] = _parse_unit_format(text.filter(others))
    if (is_invalid := np.isnan(seconds) & ~is_missing).any():
        raise CellError(
            f"{table.describe_cell(cells.name, int(is_invalid[rows].argmax()))}, which is not a "
            "time of day or a duration such as 1:02:03. Correct the cell, or leave it empty for a "
            "missing value.",
            "Or add the value to dataset.missing, or set another column type in dataset.columns.",
        )
    is_paired = is_pair & (seconds % 1 == 0)  # only seconds have a fraction
    excludes_hours = (is_pair & (~is_paired | (seconds > 24 * 60))).any()
    return seconds[rows], is_paired[rows], bool(excludes_hours)


def _parse_colon_format(text: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    parts = text.str.extract_groups(_COLON_PATTERN).struct.unnest()
    days, first, middle, last = map(_parse_amounts, parts["days", "first", "middle", "last"])
    has_meridiem = parts["meridiem"].is_not_null().to_numpy()
    is_pm = parts["meridiem"].eq_missing("pm").to_numpy()
    first = np.where(has_meridiem & (first > np.where(is_pm, 23, 12)), np.nan, first)
    first = np.where(has_meridiem, first % 12 + 12 * is_pm, first)
    is_pair = np.isnan(middle) & np.isnan(days) & ~has_meridiem & ~np.isnan(first)
    seconds = HOUR * first + np.where(np.isnan(middle), 60 * last, 60 * middle + last)
    seconds = np.where(is_pair, 60 * first + last, seconds) * _parse_signs(parts["sign"])
    return DAY * np.nan_to_num(days) + seconds, is_pair


def _parse_unit_format(text: pl.Series) -> np.ndarray:
    sign, *parts = text.str.extract_groups(_UNIT_PATTERN).struct.unnest()
    amounts = np.column_stack([_parse_amounts(part) for part in parts])
    seconds = _parse_signs(sign) * (np.nan_to_num(amounts) * list(_UNITS.values())).sum(axis=1)
    is_invalid = np.isnan(amounts).all(axis=1) | text.str.contains(_NOT_ISO_PATTERN).to_numpy()
    return np.where(is_invalid, np.nan, seconds)


def _parse_amounts(digits: pl.Series) -> np.ndarray:
    return digits.str.replace(",", ".", literal=True).cast(pl.Float64).to_numpy()


def _parse_signs(minus: pl.Series) -> np.ndarray:
    return np.where(minus.is_null().to_numpy(), 1, -1)
