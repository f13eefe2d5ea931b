"""Parse the date, time and time zone of one cell, and resolve two-digit years."""

import datetime
import functools
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from nnfs_cli.data.parsing.durations import DAY
from nnfs_cli.data.parsing.zones import UNIX, normalize_zone

Candidates = dict[bool | None, float]

POSIX_LAST_YEAR = 2068
BIRTH_NAME = re.compile(r"(?i:birth|(^|[ _.-])(dob|born)($|[ _.-]))")
_MAX_FUTURE_YEARS = 10  # non-birth dates may start this many years in the future
_MIN_BIRTH_YEAR_SPAN = 25
_EPOCH = datetime.datetime(1970, 1, 1)
_EPOCH_SERIAL = 25_569  # the spreadsheet serial number of 1970-01-01
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_TIME = re.compile(
    r"(?:^|t|,? (?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<meridiem>[ap]m)?"
    r" ?(?P<zone>(?:utc|gmt)?[-+][01]?\d(?::?[0-5]\d)?|z|utc|msk|[a-z]{1,4}t)?$"
)
_FIELD = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_FIELD}(?:[-/., 年]{{1,2}}{_FIELD})?[-/., 月]{{1,2}}{_FIELD}[日.]?"
)


class ParsedDate(NamedTuple):
    candidates: Candidates
    """Local seconds since 1970, keyed by `day_first`, or by None if the order is unambiguous."""
    zone: str = ""
    has_short_year: bool = False
    has_day: bool = True


def parse_date(cell: str) -> ParsedDate | None:
    if len(cell) > 60:
        return None
    text = " ".join(unicodedata.normalize("NFKC", cell).lower().split())
    seconds, zone = 0.0, ""
    if time := _TIME.search(text):
        text, seconds = text[: time.start()], _parse_time_of_day(time)
        zone = _parse_zone(time["zone"] or "")
        is_word = zone.isalpha() and zone not in cell  # an unknown zone must be upper case
        if is_word or np.isnan(seconds):
            return None
        if not text:
            return ParsedDate({None: seconds}, zone, has_day=False)
    days, has_short_year = _parse_day(text)
    candidates = {order: day + seconds for order, day in days.items()}
    return ParsedDate(candidates, zone, has_short_year) if candidates else None


@functools.lru_cache(256)
def _parse_zone(text: str) -> str:
    return normalize_zone(re.sub("^(utc|gmt)(?=.)", "", text).upper())


@functools.lru_cache(8192)
def _parse_day(text: str) -> tuple[Candidates, bool]:
    """Return the midnight timestamp candidates for `text`, and whether its year has two digits."""
    orders = _list_field_orders(*date.groups()) if (date := _DATE.fullmatch(text)) else {}
    days = {order: _compute_midnight(*fields) for order, fields in orders.items()}
    has_short_year = any(len(year) == 2 for year, _, _ in orders.values())
    return {order: day for order, day in days.items() if not np.isnan(day)}, has_short_year


def _list_field_orders(
    first: str, middle: str | None, last: str
) -> dict[bool | None, tuple[str, str, str]]:
    """Return each possible (year, month, day), keyed by `day_first`."""
    if middle is None:
        year, month = (first, last) if len(first) == 4 and first.isdigit() else (last, first)
        is_month = len(year) == 4 and (len(month) == 2 or month in _MONTHS)
        return {None: (year, month, "1")} if is_month else {}
    if first in _MONTHS:
        return {None: (last, first, middle)}
    if len(first) == 4:
        return {None: (first, middle, last)}
    if middle in _MONTHS:
        return {None: (last, middle, first)}
    return {True: (last, middle, first), False: (last, first, middle)}


def _compute_midnight(year: str, month: str, day: str) -> float:
    if len(year) == 2:
        year = ("19" if year > str(POSIX_LAST_YEAR % 100) else "20") + year
    try:
        date = datetime.datetime(int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return np.nan
    return (date - _EPOCH).total_seconds() if len(year) == 4 else np.nan


def _parse_time_of_day(time: re.Match[str]) -> float:
    hour, minute = int(time["hour"]), int(time["minute"])
    second = float((time["second"] or "0").replace(",", "."))
    if time["meridiem"] and hour <= 12:
        hour = hour % 12 + 12 * (time["meridiem"] == "pm")
    elif time["meridiem"] == "am":
        return np.nan
    seconds = 3600 * hour + 60 * minute + second
    is_leap_second = minute == 59 and second < 61
    is_valid = minute < 60 and (second < 60 or is_leap_second) and (hour < 24 or seconds == DAY)
    return seconds if is_valid else np.nan


def parse_numeric_date(cell: str) -> ParsedDate | None:
    """Parse 20240131, a spreadsheet serial number, or Unix time in seconds or milliseconds."""
    if re.fullmatch(r"(19|20)\d{6}", cell):
        return parse_date(f"{cell[:4]}-{cell[4:6]}-{cell[6:]}")
    if re.fullmatch(r"\d{5}(\.\d+)?", cell):
        return ParsedDate({None: round((float(cell) - _EPOCH_SERIAL) * DAY)})
    if re.fullmatch(r"\d{9,10}(\.\d+)?", cell):
        return ParsedDate({None: float(cell)}, UNIX)
    is_milliseconds = re.fullmatch(r"\d{12,13}", cell)
    return ParsedDate({None: float(cell) / 1000}, UNIX) if is_milliseconds else None


def find_last_year(name: str, full: np.ndarray, short: np.ndarray) -> int:
    """Return the last year of the 100-year window for two-digit years.

    The window is centered on the training dates, but excludes future dates of birth. `full`
    contains the timestamps of dates with four-digit years, and `short` those with two-digit years.
    """
    current_year, is_birth = _get_current_year(), BIRTH_NAME.search(name)
    full, years = full[~np.isnan(full)], np.unique(_get_years(short))
    if len(full) > len(short):
        first, last = _get_years(np.quantile(full, [0.01, 0.99]))
    elif not len(short):
        return POSIX_LAST_YEAR
    elif is_birth:
        first, last = _shift_years(years, current_year).min(), current_year
    else:  # the range starts after the widest circular interval between years
        intervals = np.diff(years, prepend=years[-1] - 100)
        first = _shift_years(years[intervals.argmax()], current_year + _MAX_FUTURE_YEARS)
        last = first + 100 - intervals.max()
    centered = int(first + last + 100) // 2
    # If the earliest birth is recent, later data may include births after training.
    last_birth_year = max(current_year, int(first) + _MIN_BIRTH_YEAR_SPAN)
    return min(centered, last_birth_year) if is_birth else centered


def shift_to_century(seconds: np.ndarray, last_year: int) -> np.ndarray:
    """Shift each date by whole centuries into the window that ends with `last_year`."""
    years, months = _get_years(seconds), np.floor(seconds).astype("M8[s]").astype("M8[M]")
    shifted = months + (12 * (_shift_years(years, last_year) - years)).astype("m8[M]")
    return seconds + (shifted.astype("M8[s]") - months.astype("M8[s]")).astype(np.float64)


def _get_current_year() -> int:
    return datetime.date.today().year


def _get_years(seconds: np.ndarray) -> np.ndarray:
    return np.floor(seconds).astype("M8[s]").astype("M8[Y]").astype(np.int64) + 1970


def _shift_years(years: np.ndarray, last_year: int) -> np.ndarray:
    return last_year - (last_year - years) % 100
